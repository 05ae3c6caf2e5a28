import hashlib
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from broker.transport.certificates import load_certificate, make_certificate, renewed
from station_protocol.errors import InvalidRequest

MADE = make_certificate(["Bücher.example", "[2001:db8::1]", "::"])
OTHER = make_certificate([])
KEY = serialization.load_pem_private_key(MADE.key_pem, None)
PLAIN = serialization.NoEncryption()


@pytest.fixture
def load(tmp_path):
    def load(cert, key):
        (tmp_path / "cert").write_bytes(cert)
        (tmp_path / "key").write_bytes(key)
        return load_certificate(tmp_path / "cert", tmp_path / "key")

    return load


def test_a_made_certificate():
    assert MADE.hosts == ("xn--bcher-kva.example", "2001:db8::1", "localhost", "127.0.0.1", "::1")
    p256_prefix = bytes.fromhex("3059301306072a8648ce3d020106082a8648ce3d030107034200")
    der = ssl.PEM_cert_to_DER_cert(MADE.chain_pem.decode())
    assert MADE.pin == hashlib.sha256(der[der.index(p256_prefix) :][:91]).hexdigest()
    assert MADE.self_signed
    assert "PRIVATE" not in repr(MADE)
    with pytest.raises(InvalidRequest, match="without a port"):
        make_certificate(["example.org:4433"])


def test_a_certificate_near_its_end_is_renewed_under_the_same_pin():
    old = make_certificate([], days=30)
    new = renewed(old, [])
    assert new.pin == old.pin
    assert (new.expires - old.expires).days > 3000


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: pem.replace(b"\n", b"\r"),
        lambda pem: pem.replace(b"\n", b"  \n\n    "),
        lambda pem: pem.decode().encode("utf-8-sig"),
        lambda pem: pem.decode().encode("utf-16"),
        lambda pem: b"Bag Attributes\n    friendlyName: caf\xe9\n" + pem.rstrip(),
        lambda pem: MADE.key_pem + MADE.chain_pem,
    ],
)
def test_pem_loads_however_it_was_saved(load, saved):
    assert load(saved(MADE.chain_pem), saved(MADE.key_pem)) == MADE


def test_other_encodings_and_orders_load(load):
    der = x509.load_pem_x509_certificate(MADE.chain_pem).public_bytes(Encoding.DER)
    assert load(der, KEY.private_bytes(Encoding.DER, PrivateFormat.PKCS8, PLAIN)) == MADE
    traditional = KEY.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, PLAIN)
    assert load(MADE.chain_pem, traditional) == MADE
    backwards = load(OTHER.chain_pem + MADE.chain_pem, MADE.key_pem)
    assert backwards.chain_pem == MADE.chain_pem + OTHER.chain_pem


def test_each_mistake_has_its_own_error(load, tmp_path):
    password = serialization.BestAvailableEncryption(b"password")
    unfit = ec.generate_private_key(ec.SECP256K1())
    for cert, key, cause in [
        (MADE.chain_pem, OTHER.key_pem, "does not belong"),
        (MADE.chain_pem, KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, password), "encrypt"),
        (MADE.chain_pem, unfit.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, PLAIN), "P-256"),
        (MADE.key_pem, MADE.chain_pem, "no whole certificate"),
        (MADE.chain_pem[:-90], MADE.key_pem, "no whole certificate"),
        (MADE.chain_pem, b"", "no whole private key"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            load(cert, key)
    with pytest.raises(InvalidRequest, match=r"cannot read .*missing"):
        load_certificate(tmp_path / "missing")
