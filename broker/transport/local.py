"""The link on a Unix socket in the data directory, which only the station's account can open.

A client that has just a URL finds the directory through a *signpost*: a symbolic link, named
after the URL's pin and port, in a directory of the account's own.
"""

import asyncio
import logging
import os
import socket
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from broker.transport import shared
from broker.transport.dialer import Target
from broker.transport.link import Link, LinkLost
from broker.transport.multiplex import SocketLink
from broker.transport.pending_logins import PendingLogins
from station_protocol.errors import Unreachable
from station_protocol.limits import MIB
from station_protocol.urls import Url

log = logging.getLogger(__name__)

AVAILABLE = hasattr(socket, "AF_UNIX")
SOCKET_NAME = "station.sock"
_LONGEST_PATH = 100
"""Systems allow a socket's path 104 to 108 bytes."""
_SHORT_PLACE = Path("/tmp")
_BUFFER_BYTES = 2 * MIB
_BACKLOG = 1024


class LocalLink(SocketLink):
    def __init__(self, on_open: Callable[[SocketLink], None] | None = None) -> None:
        super().__init__("local", on_open)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        with suppress(OSError):
            options = transport.get_extra_info("socket")
            options.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        super().connection_made(transport)

    def neighbour(self) -> int | None:
        return shared.neighbour(self.socket.get_extra_info("socket"))

    def whence(self) -> str:
        with suppress(OSError, AttributeError):  # Only Linux has this option.
            options = self.socket.get_extra_info("socket")
            return f"pid {options.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)}"
        return "this machine"


@dataclass(frozen=True)
class LocalEndpoint:
    directory: Path
    target: Target
    transport = "local"

    async def open(self, answered: Callable[[], None]) -> Link:
        with ExitStack() as cleanup:
            own = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            own.setblocking(False)
            try:
                with _short_path(self.directory) as path:
                    own.connect(path)  # It never waits: the station's queue has room, or has not.
            except BlockingIOError:
                raise LinkLost("the station's socket is busy") from None
            except OSError as error:
                raise Unreachable(
                    f"cannot open the station's socket in {self.directory}: {error.strerror}; "
                    "start a station with `station serve`"
                ) from None
            cleanup.pop_all()
        _, link = await asyncio.get_running_loop().create_unix_connection(LocalLink, sock=own)
        answered()
        return link


class LocalListener:
    def __init__(self, pending_logins: PendingLogins, on_link: Callable[[Link], None]) -> None:
        self._pending_logins = pending_logins
        self._on_link = on_link
        self._cleanup = ExitStack()

    async def start(self, directory: Path, url: Url) -> None:
        """Raises `OSError`. The caller holds the directory's lock, so a socket there is stale."""
        if not AVAILABLE:
            return
        file = directory / SOCKET_NAME
        file.unlink(missing_ok=True)
        own = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        with _short_path(directory) as path:
            own.bind(path)
        self._cleanup.callback(file.unlink, missing_ok=True)
        file.chmod(0o600)  # Nobody can connect before it listens.
        server = await asyncio.get_running_loop().create_unix_server(
            partial(LocalLink, self._accept), sock=own.dup(), backlog=_BACKLOG
        )
        self._cleanup.callback(server.close)
        self.signpost(directory, url)

    def signpost(self, directory: Path, url: Url) -> None:
        """Let clients that have this URL find the socket."""
        try:
            if AVAILABLE:
                self._put_up(_signposts(url)[0], directory)
        except OSError as error:
            log.info("only clients with no URL will find the local socket: %s", error.strerror)

    def close(self) -> None:
        with suppress(OSError):
            self._cleanup.close()

    def _accept(self, link: Link) -> None:
        self._pending_logins.add(link, "local")
        self._on_link(link)

    def _put_up(self, signpost: Path, directory: Path) -> None:
        signpost.parent.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(signpost.parent):
            raise PermissionError(0, f"{signpost.parent} is not this account's alone")
        for each in signpost.parent.iterdir():
            if each == signpost or not os.path.lexists(each / SOCKET_NAME):
                each.unlink(missing_ok=True)
        signpost.symlink_to(directory)
        self._cleanup.callback(signpost.unlink, missing_ok=True)


def directory_of(url: Url) -> Path:
    """The data directory of the station at `url`, if it runs here under this account."""
    for signpost in _signposts(url):
        with suppress(OSError):
            if _is_private(signpost.parent):
                return signpost.readlink()
    raise Unreachable(
        f"no station of this account on this machine has the pin and the port of {url.where}; "
        "the local socket needs one"
    )


def _signposts(url: Url) -> list[Path]:
    place = _SHORT_PLACE / f"quic-station-{os.getuid()}"
    return [place / f"{pin}-{port}" for pin in url.pins for _, port in url.addresses]


def _is_private(directory: Path) -> bool:
    found = directory.lstat()
    return (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)


@contextmanager
def _short_path(directory: Path) -> Iterator[str]:
    """A path to the directory's socket that is short enough to bind or to connect to."""
    if len(bytes(directory / SOCKET_NAME)) <= _LONGEST_PATH:
        yield str(directory / SOCKET_NAME)
        return
    with tempfile.TemporaryDirectory(dir=_SHORT_PLACE) as place:
        Path(place, "data").symlink_to(directory.absolute())
        yield str(Path(place, "data", SOCKET_NAME))
