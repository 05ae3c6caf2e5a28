"""The requests, or the replies, that one turn of the loop sends together as one frame."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from broker.client.connection.session import Session
from broker.client.topics.backlog import Backlog
from station_protocol import frames
from station_protocol.framing import encode, encode_pieces
from station_protocol.limits import KIB, LARGEST_FRAME
from station_protocol.runs import Packed, join_payloads

BATCH_CALLS = 32
"""Few enough that the station works on one batch while the client makes the next."""
SMALL_BYTES = 4 * KIB
"""Copying a larger payload costs more than a frame of its own."""


class Batch(ABC):
    """More may join it while it is the outbox's open batch, if they have its `key`."""

    __slots__ = ("key", "names", "payloads")

    def __init__(self, key: Hashable, name: Any, payload: Packed) -> None:
        self.key = key
        self.names = [name]
        """The id of each request, or the address of each reply."""
        self.payloads = [payload]

    def takes(self, key: Hashable, payload: Packed) -> bool:
        return key == self.key and len(self.names) < BATCH_CALLS and len(payload) <= SMALL_BYTES

    @abstractmethod
    def send(self, at_once: bool) -> None: ...


class RequestBatch(Batch):
    """They share a topic and a time-out, and so one timer."""

    __slots__ = ("_headers", "_seconds", "_timer", "_topic", "_waiting", "session")

    def __init__(
        self,
        session: Session,
        key: tuple[str, float | None],
        call: int,
        payload: Packed,
        headers: frames.Headers | None,
        seconds: float | None,
    ) -> None:
        super().__init__(key, call, payload)
        self.session = session
        self._topic, self._headers, self._seconds = key[0], headers, seconds
        self._timer: asyncio.TimerHandle | None = None
        self._waiting = 0

    def send(self, at_once: bool) -> None:
        calls, payloads, session = self.names, join_payloads(self.payloads), self.session
        if len(calls) == 1:
            request = frames.Request(calls[0], self._topic, payloads, self._headers)
            session.write(encode_pieces(request, session.frame_bytes), 0, at_once)
        else:
            session.write((encode(frames.Requests(calls, self._topic, payloads)),), 0, at_once)
        self.payloads = []
        self._waiting += len(calls)
        if self._waiting and self._seconds is not None:
            self._timer = asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def one_ended(self) -> None:
        self._waiting -= 1
        if not self._waiting and self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        for call in self.names:
            self.session.time_out(call)


class ReplyBatch(Batch):
    __slots__ = ("_backlog", "_error", "_headers")

    def __init__(
        self,
        backlog: Backlog,
        reply_to: bytes,
        payload: Packed,
        headers: frames.Headers | None,
        error: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(None, reply_to, payload)
        self._backlog, self._headers, self._error = backlog, headers, error

    def send(self, at_once: bool) -> None:
        addresses, payloads = self.names, join_payloads(self.payloads)
        if len(addresses) == 1:
            reply = frames.Reply(addresses[0], payloads, self._headers, self._error)
            frame = encode_pieces(reply, LARGEST_FRAME)
        else:
            frame = (encode(frames.Replies(addresses, payloads)),)
        self._backlog.add(frame, len(addresses), at_once)
