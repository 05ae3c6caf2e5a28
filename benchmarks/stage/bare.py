"""The floor: a server on the station's links, with no frames, keys, topics or sessions.

What comes on the publish stream goes on, unread, to each link that has said `READ`. Each piece on
the stream of records is acknowledged once it is synced. As a program: `TRANSPORT ADDRESS CERT KEY`.
"""

import asyncio
import os
import sqlite3
import sys
import zlib
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import uvloop

from broker.transport.certificates import load_certificate
from broker.transport.heartbeat import Heartbeat
from broker.transport.link import Link
from broker.transport.local import LocalLink
from broker.transport.pending_logins import PendingLogins
from broker.transport.quic.engine import choose_engine
from broker.transport.quic.listener import QuicListener
from broker.transport.tcp import TcpListener
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Buffer
from station_protocol.limits import Limits
from station_protocol.urls import parse_address

READ, HELLO, BEAT = b"r", b"h", b"."
RECORD_STREAM = CONTROL_STREAM + 4


class Log:
    """All records that wait share one row, with a checksum, and one commit on a thread."""

    def __init__(self, path: Path) -> None:
        self._waiting: list[tuple[Link, Buffer]] = []
        self._busy = False
        self._rows: SimpleQueue[list[tuple[Link, Buffer]]] = SimpleQueue()
        self._loop = asyncio.get_running_loop()
        Thread(target=self._write, args=(path,), daemon=True).start()

    def add(self, link: Link, record: Buffer) -> None:
        self._waiting.append((link, record))
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._next)

    def _next(self) -> None:
        row, self._waiting, self._busy = self._waiting, [], bool(self._waiting)
        if row:
            self._rows.put(row)

    def _write(self, path: Path) -> None:
        database = sqlite3.connect(path, isolation_level=None)
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            " CREATE TABLE log (records, content, checksum)"
        )
        while row := self._rows.get():
            content = b"".join(record for _, record in row)
            values = (len(row), content, zlib.crc32(content))
            database.execute("INSERT INTO log VALUES (?, ?, ?)", values)
            self._loop.call_soon_threadsafe(self._stored, row)

    def _stored(self, row: list[tuple[Link, Buffer]]) -> None:
        for link, _ in row:
            link.send_now(RECORD_STREAM, (HELLO,))
        self._loop.call_soon(self._next)


class Peer:
    def __init__(self, link: Link, readers: list[Link], log: Log) -> None:
        self._link, self._readers, self._log = link, readers, log
        self._heartbeat = Heartbeat(link, Limits(), lambda: link.send_now(CONTROL_STREAM, (BEAT,)))

    def on_data(self, stream: int, data: Buffer, end: bool) -> None:
        if stream == PUBLISH_STREAM:
            for reader in self._readers:
                reader.send_frame(EVENT_STREAM, (data,))
        elif stream == RECORD_STREAM:
            self._log.add(self._link, data)
        elif data != BEAT:
            if data == READ:
                self._readers.append(self._link)
            self._link.send_now(CONTROL_STREAM, (HELLO,))

    def on_lost(self, reason: str) -> None:
        self._heartbeat.stop()
        if self._link in self._readers:
            self._readers.remove(self._link)


async def serve(transport: str, address: str, cert: str, key: str) -> None:
    directory, certificate = Path(cert).parent, load_certificate(cert, key)
    pending, log = PendingLogins(), Log(directory / "bare.db")
    readers: list[Link] = []

    def accept(link: Link) -> None:
        pending.admit(link)
        link.receiver = Peer(link, readers, log)

    if transport == "local":
        await asyncio.get_running_loop().create_unix_server(lambda: LocalLink(accept), address)
    elif transport == "tcp":
        tcp = TcpListener(certificate, directory, pending, accept)
        await tcp.bind(parse_address(address))
        tcp.start()
    else:
        quic = QuicListener(choose_engine().acceptor(certificate), os.urandom(32), pending, accept)
        await quic.bind(parse_address(address))
        quic.accepting = True
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
