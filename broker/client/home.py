"""What a client keeps on its machine: identities, and the way to the local station."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from platformdirs import user_data_path

from broker import system
from station_protocol.errors import InvalidRequest, Unauthorized, Unreachable
from station_protocol.names import check_name, fold
from station_protocol.urls import Url, parse_url

RUN_NAME = "STATION_RUN_NAME"
"""The variable by which `station run` gives its program a name, whatever the set-up says."""
_FILE = "file:"


def home() -> Path:
    chosen = os.environ.get("STATION_HOME")
    return Path(chosen).expanduser() if chosen else user_data_path("quic-station", appauthor=False)


def default_data_dir() -> Path:
    return home() / "data"


def find_url(given: str | None = None) -> Url:
    """The URL given, else `STATION_URL`, else that of the station in the default data directory.

    `file:PATH` stands for the URL that the file holds just now.
    """
    text = given if given is not None else os.environ.get("STATION_URL") or None
    if isinstance(text, str) and text.startswith(_FILE):
        text = _read_url(Path(text.removeprefix(_FILE)))
    url = local_url() if text is None else parse_url(text)
    if not url.key:
        raise Unauthorized("the URL holds no access key; `station url` prints one that does")
    return url


def _read_url(path: Path) -> str:
    try:
        return path.expanduser().read_text("utf-8-sig", "replace")
    except OSError as error:
        raise InvalidRequest(f"cannot read a URL from {path}: {error.strerror}") from None


def local_url(data_dir: Path | None = None, key: Literal["local", "owner"] = "local") -> Url:
    directory = data_dir or default_data_dir()
    try:
        address = (directory / "address").read_text("utf-8-sig", "replace")
        secret = (directory / f"{key}.key").read_text("utf-8-sig", "replace")
    except (FileNotFoundError, NotADirectoryError):
        raise Unreachable(
            f"no station has run in {directory}; start one with `station serve`, "
            "or set STATION_URL to another's URL"
        ) from None
    except OSError as error:
        kind = Unauthorized if isinstance(error, PermissionError) else Unreachable
        raise kind(f"cannot read the station in {directory}: {error.strerror}") from None
    return replace(parse_url(address), key=secret.strip())


def identity(name: str, given: str | bytes | None = None) -> Ed25519PrivateKey:
    """The key that proves `name`: the one given, else `STATION_IDENTITY`, else a file's.

    The file is made at first use. With `STATION_NAME` set, the variable is that name's alone.
    """
    check_name(name)
    if given is None and fold(os.environ.get("STATION_NAME") or name) == fold(name):
        given = os.environ.get("STATION_IDENTITY") or None
    if given is not None:
        try:
            raw = bytes.fromhex(given) if isinstance(given, str) else given
            return Ed25519PrivateKey.from_private_bytes(raw)
        except (TypeError, ValueError):
            raise InvalidRequest(
                "an identity, as an argument or in STATION_IDENTITY, is 64 hex digits or 32 bytes; "
                f"`station names identity {name}` prints one"
            ) from None
    # A name may be in any script, and too long for a file's name.
    path = home() / "identities" / f"{hashlib.sha256(fold(name).encode()).hexdigest()[:32]}.key"
    try:
        if not path.exists():
            _create(path)
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(path.read_text("utf-8-sig")))
    except OSError as error:
        raise InvalidRequest(
            f"cannot keep the identity of {name!r} in {path.parent}: {error.strerror}; "
            "set STATION_HOME to a directory that this account may write to, or STATION_IDENTITY"
        ) from None
    except ValueError:
        raise InvalidRequest(
            f"{path}, the identity of {name!r}, is damaged; restore it, "
            "or delete it and have the owner run `station names release`"
        ) from None


def _create(path: Path) -> None:
    system.private_directory(path.parent)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "identity")
        draft.touch(0o600)
        with draft.open("w") as file:
            file.write(Ed25519PrivateKey.generate().private_bytes_raw().hex() + "\n")
            file.flush()
            os.fsync(file.fileno())
        # Linking is whole or nothing, and two processes that race both get the winner's.
        with suppress(FileExistsError):
            os.link(draft, path)
