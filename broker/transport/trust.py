"""Whether the station is the one that the URL names. Nothing turns this check off on a network."""

import ssl

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from broker.transport.certificates import load_chain, pin_of
from station_protocol.errors import InvalidRequest, Unauthorized
from station_protocol.frames import NO_PIN
from station_protocol.urls import Url


def verify(url: Url, host: str, certificates: list[bytes] | None) -> str:
    """Check the certificates that a link was shown, and return the station's pin."""
    if certificates is None:
        return NO_PIN
    leaf, *chain = map(x509.load_der_x509_certificate, certificates)
    pin = pin_of(leaf)
    if url.pins and pin not in url.pins:
        raise Unauthorized(
            f"the station at {url.where} has the pin {pin}, which is not the URL's; "
            "if its certificate was changed on purpose, get a new URL with `station url`"
        )
    if url.ca or not url.pins:
        _verify_chain(url, host, leaf, chain)
    return pin


def _verify_chain(
    url: Url, host: str, leaf: x509.Certificate, chain: list[x509.Certificate]
) -> None:
    """With aioquic's check, since `cryptography.x509.verification` refuses Ed25519 authorities."""
    from aioquic import tls  # Slow to import, and a pinned qh3 client has no other use for it.

    if url.ca:
        authorities, cafile = _read_authorities(url.ca), None
    else:
        authorities, cafile = None, ssl.get_default_verify_paths().cafile
    try:
        tls.verify_certificate(leaf, chain, host, cadata=authorities, cafile=cafile)
    except tls.Alert as error:
        raise Unauthorized(
            f"the certificate of {host} is not trusted ({error}); "
            "put the station's pin=HEX or its ca=FILE in the URL"
        ) from None


def _read_authorities(path: str) -> bytes:
    try:
        return b"".join(each.public_bytes(Encoding.PEM) for each in load_chain(path))
    except InvalidRequest as error:
        raise InvalidRequest(f"the URL's ca file is unfit: {error.message}") from None
