"""Makes and loads the station's certificate, and works out its pin."""

import codecs
import hashlib
import ipaddress
import os
import ssl
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from station_protocol.errors import InvalidRequest

DAYS = 3650
WARNING_DAYS = 30
_FILE_BYTES = 1024 * 1024
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CURVES = ("secp256r1", "secp384r1")
_SUBJECT = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "quic-station")])

_Key = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True, slots=True)
class Certificate:
    chain_pem: bytes = field(repr=False)
    """The station's own certificate first."""
    key_pem: bytes = field(repr=False)
    pin: str
    self_signed: bool
    hosts: tuple[str, ...]
    expires: datetime


def pin_of(certificate: x509.Certificate) -> str:
    """The hash of the public key alone, so a renewal that keeps the key keeps the pin."""
    return _pin(certificate.public_key())


def server_context(certificate: Certificate, private_dir: Path, alpn: str) -> ssl.SSLContext:
    """For TLS on TCP. The ssl module reads keys from files only, so it is given one briefly."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols([alpn])
    with _scratch_file(private_dir) as bundle:
        bundle.write_bytes(certificate.key_pem + certificate.chain_pem)
        context.load_cert_chain(bundle)
    return context


@contextmanager
def _scratch_file(private_dir: Path) -> Iterator[Path]:
    """In memory where the system can, so that a station starts on a full disk too."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("tls"), "wb") as file:  # noqa: PTH123
            yield Path(f"/proc/self/fd/{file.fileno()}")
    else:
        with tempfile.TemporaryDirectory(dir=private_dir) as scratch:
            yield Path(scratch, "tls.pem")


def expiry_warning(expires: datetime) -> str | None:
    left = expires - datetime.now(UTC)
    if left > timedelta(days=WARNING_DAYS):
        return None
    if left > timedelta():
        when = f"expires on {expires:%Y-%m-%d at %H:%M} UTC"
    else:
        when = f"expired on {expires.date()}, so clients with no pin refuse it"
    return f"the station's certificate {when}; renew it, and send the station SIGHUP"


def load_chain(path: Path | str) -> list[x509.Certificate]:
    """Certificates in PEM or DER."""
    return _parse_chain(_read(path), path)


def make_certificate(hosts: Sequence[str], days: int = DAYS) -> Certificate:
    """A self-signed certificate with a new key, for `hosts` and loopback."""
    return _self_sign(ec.generate_private_key(ec.SECP256R1()), hosts, days)


def renewed(certificate: Certificate, hosts: Sequence[str]) -> Certificate:
    """The same key signed again, if we made the certificate and it lacks a host or soon expires."""
    if x509.load_pem_x509_certificate(certificate.chain_pem).issuer != _SUBJECT:
        return certificate
    covered = {str(name.value) for name in _names(hosts)} <= set(certificate.hosts)
    if covered and certificate.expires > datetime.now(UTC) + timedelta(days=365):
        return certificate
    key = _parse_key(certificate.key_pem, "the certificate")
    return _self_sign(key, [*certificate.hosts, *hosts], DAYS)


def load_certificate(cert_path: Path | str, key_path: Path | str | None = None) -> Certificate:
    """Read a chain, in any order, and its key, as PEM or DER. One PEM file may hold both."""
    key_path = key_path or cert_path
    chain = load_chain(cert_path)
    key = _parse_key(_read(key_path), key_path)
    pin = _pin(key.public_key())
    leaf = next((each for each in chain if pin_of(each) == pin), None)
    if leaf is None:
        raise InvalidRequest(
            f"the key in {key_path} does not belong to the certificate in {cert_path}; "
            "give the key that the certificate was made for"
        )
    return _bundle([leaf, *(each for each in chain if each != leaf)], key)


def _pin(key: PublicKeyTypes) -> str:
    der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(der).hexdigest()


def _self_sign(key: _Key, hosts: Sequence[str], days: int) -> Certificate:
    if not 1 <= days <= 10 * DAYS:
        raise InvalidRequest(f"a certificate lasts from 1 to {10 * DAYS} days, not {days}")
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(_SUBJECT)
        .issuer_name(_SUBJECT)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # Some clients' clocks are behind.
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectAlternativeName(_names([*hosts, *_LOOPBACK])), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, None if isinstance(key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
    )
    return _bundle([certificate], key)


def _names(hosts: Sequence[str]) -> list[x509.GeneralName]:
    names: list[x509.GeneralName] = []
    for host in filter(None, hosts):
        try:
            address = ipaddress.ip_address(host.strip("[]").partition("%")[0])
        except ValueError:
            names.append(x509.DNSName(_ascii_host(host)))
        else:
            if not address.is_unspecified:
                names.append(x509.IPAddress(address))
    return list(dict.fromkeys(names))


def _ascii_host(host: str) -> str:
    try:
        encoded = host.rstrip(".").encode("idna").decode().lower()
    except UnicodeError:
        encoded = ""
    if not encoded or not all(char.isalnum() or char in "-_.*" for char in encoded):
        raise InvalidRequest(f"{host!r} is not a host name or an address; give it without a port")
    return encoded


def _bundle(chain: list[x509.Certificate], key: _Key) -> Certificate:
    leaf = chain[0]
    hosts = [
        str(name.value)
        for extension in leaf.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    return Certificate(
        chain_pem=b"".join(each.public_bytes(Encoding.PEM) for each in chain),
        key_pem=key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption()),
        pin=pin_of(leaf),
        self_signed=leaf.issuer == leaf.subject,
        hosts=tuple(hosts),
        expires=leaf.not_valid_after_utc,
    )


def _read(path: Path | str) -> bytes:
    """DER as it is, and PEM cleared of what editors and shells add to it."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_FILE_BYTES)
    except OSError as error:
        raise InvalidRequest(f"cannot read {path}: {error.strerror}; check the path") from None
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if wide else "utf-8", errors="ignore").replace("\ufeff", "")
    if "-----BEGIN" not in text:
        return content
    lines = filter(None, (line.strip() for line in text.splitlines()))
    return "\n".join([*lines, ""]).encode()


def _parse_chain(content: bytes, path: Path | str) -> list[x509.Certificate]:
    try:
        if b"-----BEGIN" in content:
            return x509.load_pem_x509_certificates(content)
        return [x509.load_der_x509_certificate(content)]
    except (ValueError, x509.InvalidVersion):
        raise InvalidRequest(
            f"{path} holds no whole certificate; give a PEM file with 'BEGIN CERTIFICATE', or DER"
        ) from None


def _parse_key(content: bytes, path: Path | str) -> _Key:
    pem = b"-----BEGIN" in content
    load = serialization.load_pem_private_key if pem else serialization.load_der_private_key
    try:
        key = load(content, None)
    except TypeError:
        key_problem = "is encrypted; write a plain copy with `openssl pkey -in KEY -out PLAIN`"
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidRequest(
            f"{path} holds no whole private key; give a PEM file with 'PRIVATE KEY', or DER"
        ) from None
    else:
        if isinstance(key, ed25519.Ed25519PrivateKey):
            return key
        if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
            return key
        if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
            return key
        key_problem = "is of an unfit kind; use ECDSA P-256 or P-384, Ed25519, or RSA of 2048+ bits"
    raise InvalidRequest(f"the key in {path} {key_problem}")
