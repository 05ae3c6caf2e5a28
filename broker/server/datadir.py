"""The files of one station."""

import contextlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from cryptography import x509

from broker.server.access.tokens import KEY_PREFIX, is_token, new_token
from broker.server.store.base import Store
from broker.server.store.lock import DirectoryLock
from broker.server.store.sqlite.database import FILE_NAME
from broker.system import private_directory, replace_file, sync_directory
from broker.transport.certificates import (
    Certificate,
    load_certificate,
    load_chain,
    make_certificate,
    renewed,
)
from station_protocol.errors import Conflict, InvalidRequest, NotFound, Unavailable

# A certificate shares a file with its key, so that one rename replaces both.
_CERTIFICATE = "certificate.pem"
_NEXT_CERTIFICATE = "next-certificate.pem"
_BACKED_UP = (_CERTIFICATE, _NEXT_CERTIFICATE, "local.key", "owner.key")
_ON_POSTGRESQL = "on-postgresql"
_SERVED = "served.pem"
_UNFINISHED = "unfinished-backup"


class DataDir:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock: DirectoryLock | None = None

    def lock(self) -> None:
        """Claim the directory. The system ends the claim with the process, however that ends."""
        if (self.path / _UNFINISHED).exists():
            raise Conflict(f"{self.path} is a backup that was not finished; use another one")
        with _writing(self.path):
            private_directory(self.path)
            self._lock = DirectoryLock(self.path)

    def unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.close()

    def secret(self, key: Literal["local", "owner"]) -> str:
        """The secret of one of the first two keys, made if its file is missing."""
        name = f"{key}.key"
        secret = self._read_or_make(name, new_token(KEY_PREFIX))
        if not is_token(secret, KEY_PREFIX):
            raise InvalidRequest(f"{self.path / name} holds no key; delete it to get a new one")
        return secret

    def replace_secret(self, key: str, secret: str) -> None:
        self._write(f"{key}.key", f"{secret}\n".encode())

    def home(self) -> str:
        """Tells this directory from those of other stations on the same database."""
        return self._read_or_make("id", secrets.token_hex(16))

    def write_address(self, public_url: str) -> None:
        self._update("address", f"{public_url}\n".encode())

    def note_served(self, certificate: Certificate) -> None:
        """For the owner's commands, which cannot know what `--cert` named."""
        self._update(_SERVED, certificate.chain_pem)

    def served(self) -> x509.Certificate | None:
        return load_chain(self.path / _SERVED)[0] if (self.path / _SERVED).exists() else None

    @property
    def on_postgresql(self) -> bool:
        """Whether it was last used with PostgreSQL, so that any SQLite store here is out of use."""
        return (self.path / _ON_POSTGRESQL).exists()

    @property
    def has_store(self) -> bool:
        return (self.path / FILE_NAME).exists()

    def note_store(self, *, on_postgresql: bool) -> None:
        if on_postgresql:
            self._update(_ON_POSTGRESQL, b"")
        else:
            (self.path / _ON_POSTGRESQL).unlink(missing_ok=True)

    def check_store(self) -> None:
        """Before SQLite is opened. A new store would silently take the place of a lost one."""
        file, mark = self.path / FILE_NAME, self.path / "id"
        lost = not file.exists() or not file.stat().st_size
        if lost and mark.exists() and not self.on_postgresql:
            state = "empty" if file.exists() else "missing"
            raise Conflict(
                f"{file} is {state}, but a station has run here; "
                "restore a backup, or give the --store that it used. To start again with "
                f"nothing but the certificate and the first two keys, delete {mark}"
            )

    def certificate(self, hosts: Sequence[str] = ()) -> Certificate:
        """The certificate, made or renewed for `hosts` if need be. Renewal keeps its pin."""
        stored = self._load(_CERTIFICATE)
        current = make_certificate(hosts) if stored is None else renewed(stored, hosts)
        if current is not stored:
            self._save(_CERTIFICATE, current)
        return current

    def replace_certificate(self, certificate: Certificate) -> None:
        """Serve this from the next start or reload, which shuts out clients with the old pin."""
        self._save(_CERTIFICATE, certificate)

    def stage_certificate(self, hosts: Sequence[str] = ()) -> Certificate:
        """Make the next certificate. One that is staged stays: its pin may be handed out."""
        staged = self._load(_NEXT_CERTIFICATE)
        if staged is None:
            staged = make_certificate([*self.certificate().hosts, *hosts])
            self._save(_NEXT_CERTIFICATE, staged)
        return staged

    def next_pin(self) -> str | None:
        staged = self._load(_NEXT_CERTIFICATE)
        return None if staged is None else staged.pin

    def promote_certificate(self) -> Certificate:
        """Serve the staged certificate from the next start or reload."""
        staged = self._load(_NEXT_CERTIFICATE)
        if staged is None:
            raise NotFound("no next certificate is staged; run `station certs rotate` first")
        with _writing(self.path):
            replace_file(self.path / _NEXT_CERTIFICATE, self.path / _CERTIFICATE)
            sync_directory(self.path)
        return staged

    async def backup(self, store: Store, to: Path | str) -> None:
        """Make `to` a data directory, ready to serve. Cancelling removes what was written."""
        if "\0" in str(to):
            raise InvalidRequest("the backup's path holds a NUL character")
        target = DataDir(to)
        with _writing(target.path), target._unfinished():
            await store.backup(target.path)
            for name in _BACKED_UP:
                if (self.path / name).exists():
                    target._write(name, (self.path / name).read_bytes())

    @contextlib.contextmanager
    def _unfinished(self) -> Iterator[None]:
        """Fill an empty directory wholly or not at all. After a crash, a mark says which."""
        existed = self.path.exists()
        if existed and (not self.path.is_dir() or any(self.path.iterdir())):
            raise Conflict(f"{self.path} is not an empty directory; back up to a new one")
        private_directory(self.path)
        (self.path / _UNFINISHED).touch(exist_ok=False)
        try:
            yield
            (self.path / _UNFINISHED).unlink()
            sync_directory(self.path)
        except BaseException:
            if existed:
                for file in self.path.iterdir():
                    file.unlink()
            else:
                shutil.rmtree(self.path)
            raise

    def _load(self, name: str) -> Certificate | None:
        return load_certificate(self.path / name) if (self.path / name).exists() else None

    def _save(self, name: str, certificate: Certificate) -> None:
        self._write(name, certificate.chain_pem + certificate.key_pem)

    def _read_or_make(self, name: str, fresh: str) -> str:
        with _writing(self.path):
            if not (self.path / name).exists():
                self._write(name, f"{fresh}\n".encode())
            return (self.path / name).read_text("utf-8-sig", errors="replace").strip()

    def _update(self, name: str, content: bytes) -> None:
        """What is there already needs no free space."""
        with contextlib.suppress(OSError):
            if (self.path / name).read_bytes() == content:
                return
        self._write(name, content)

    def _write(self, name: str, content: bytes) -> None:
        """Replace a file in one step, durably, readable by this account alone."""
        with _writing(self.path):
            private_directory(self.path)
            descriptor, draft = tempfile.mkstemp(dir=self.path, prefix=f".{name}.")
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(descriptor)
                replace_file(Path(draft), self.path / name)
            finally:
                Path(draft).unlink(missing_ok=True)
            sync_directory(self.path)


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"cannot use {path}: {error.strerror}; it must be a directory that this account "
            "may write to, with free space"
        ) from None
