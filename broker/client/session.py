"""One link to a station: the login, the calls in flight, and what arrives."""

import asyncio
import logging
from collections.abc import Callable
from itertools import count
from typing import Any, Protocol

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.transport import trust
from broker.transport.dialer import LinkLost
from broker.transport.heartbeat import Heartbeat
from broker.transport.quic.link import Link
from broker.transport.transfer import Transfer
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, from_wire
from station_protocol.frames import CONTROL_STREAM, EVENT_STREAM, PUBLISH_STREAM, Frame
from station_protocol.framing import FrameReader, encode, pack
from station_protocol.operations.presence import HearRing
from station_protocol.urls import Url

log = logging.getLogger(__name__)


class Listener(Protocol):
    """Takes the frames that concern the node's subscriptions, which outlive a link."""

    def on_events(self, frame: frames.Events) -> None: ...

    def on_dropped(self, subscription: int, total: int) -> None: ...

    def on_interrupted(self, subscription: int) -> None: ...

    def report(self) -> list[tuple[int, int, int]]: ...


class Session:
    welcome: frames.Welcome

    def __init__(
        self,
        link: Link,
        host: str,
        url: Url,
        identity: tuple[str, Ed25519PrivateKey] | None,
        origin: int,
        listener: Listener,
    ) -> None:
        self.link = link
        self.error: StationError | None = None
        """Why it ended."""
        self.published = self.credited = 0
        """Offsets in the publish stream: what was written, and what the station has."""
        self.on_credit: Callable[[], None] = lambda: None
        self.on_refused: Callable[[int], None] = lambda _: None
        self.on_end: Callable[[], None] = lambda: None
        self._host, self._url, self._identity = host, url, identity
        self._origin = origin
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._welcomed = asyncio.Event()
        self._control, self._events = FrameReader(), FrameReader()
        self._granted = 0
        self._calls: dict[int, asyncio.Future[msgspec.Raw]] = {}
        self._call_ids = count(1)
        self._transfers: dict[int, Transfer] = {}
        self._transfer_streams = count(CONTROL_STREAM + 4, 4)
        self._heartbeat: Heartbeat | None = None
        self._pin = ""
        link.receiver = self

    async def logged_in(self) -> "Session":
        await self._welcomed.wait()
        if self.error is not None:
            raise self.error
        return self

    def send(self, frame: Frame) -> None:
        self.link.write(CONTROL_STREAM, encode(frame))

    def send_published(self, data: bytes) -> None:
        self.published += len(data)
        self.link.write(PUBLISH_STREAM, data)

    def start(self, kind: Callable[..., Frame], *fields: Any) -> asyncio.Future[msgspec.Raw]:
        """Send the frame `kind(id, *fields)`. The answer, or `LinkLost`, comes in the future."""
        return self._start(kind, fields)[1]

    async def ask(self, kind: Callable[..., Frame], *fields: Any) -> msgspec.Raw:
        """Like `start`, but cancelling tells the station to forget the call."""
        call, answer = self._start(kind, fields)
        try:
            return await answer
        except asyncio.CancelledError:
            if self._calls.pop(call, None) is not None:
                cancel = encode(frames.Cancel(call))
                if kind is frames.Request:  # On its own stream, or it could overtake the request.
                    self.send_published(cancel)
                else:
                    self.link.write(CONTROL_STREAM, cancel)
            raise

    def tell(self, kind: Callable[..., Frame], *fields: Any) -> None:
        """Make a call whose answer does not matter."""
        self.send(kind(next(self._call_ids), *fields))

    def open_transfer(self) -> Transfer:
        self._check_alive()
        stream = next(self._transfer_streams)
        transfer = self._transfers[stream] = Transfer(self.link, stream)
        return transfer

    def ping(self) -> None:
        self.send(frames.Ping(self._listener.report()))

    def end(self, error: StationError) -> None:
        self.error = self.error or error
        self.link.close()

    # The link's receiver

    def on_ready(self) -> None:
        try:
            self._pin = trust.verify(self._url, self._host, self.link.quic.peer_certificates())
        except StationError as error:
            self.end(error)
        else:
            self.send(frames.Hello([frames.VERSION]))

    def on_data(self, stream: int, data: bytes, end: bool) -> None:
        try:
            if not self._pin:
                raise ProtocolError("the station spoke before its certificate was checked")
            if stream == EVENT_STREAM:
                for frame in self._events.feed(data):
                    if isinstance(frame, frames.Events):
                        self._listener.on_events(frame)
                    else:
                        self._handle(frame)
                self._give_credit()
            elif stream == CONTROL_STREAM:
                for frame in self._control.feed(data):
                    self._handle(frame)
            elif stream in self._transfers:
                (self._transfers.pop if end else self._transfers.__getitem__)(stream).feed(
                    data, end
                )
        except StationError as error:
            self.end(error)

    def on_reset(self, stream: int) -> None:
        self.link.close("the station reset a stream")

    def on_lost(self, reason: str) -> None:
        self.error = self.error or LinkLost(f"the link was lost: {reason}")
        if self._heartbeat is not None:
            self._heartbeat.stop()
        self._welcomed.set()
        self.on_end()
        calls, self._calls = self._calls, {}
        for answer in calls.values():
            if not answer.done():
                answer.set_exception(LinkLost(self.error.message))
        for transfer in self._transfers.values():
            transfer.abort(LinkLost(self.error.message))

    def _start(
        self, kind: Callable[..., Frame], fields: tuple[Any, ...]
    ) -> tuple[int, asyncio.Future[msgspec.Raw]]:
        self._check_alive()
        call = next(self._call_ids)
        frame = kind(call, *fields)
        if isinstance(frame, frames.Request | frames.Flush):
            self.send_published(encode(frame))
        else:
            self.send(frame)
        answer = self._calls[call] = self._loop.create_future()
        return call, answer

    def _check_alive(self) -> None:
        if self.error is not None:
            raise LinkLost(self.error.message)

    def _handle(self, frame: Frame) -> None:
        match frame:
            case frames.Result(call, value):
                answer = self._calls.pop(call, None)
                if answer is not None and not answer.done():
                    answer.set_result(value)
            case frames.Failure(0):
                log.warning("the station refused an event or a reply: %r", frame.message)
                self.on_refused(frame.details.get("count", 0))
            case frames.Failure(call):
                answer = self._calls.pop(call, None)
                if answer is not None and not answer.done():
                    answer.set_exception(frame.error())
            case frames.Credit(offset):
                self.credited = max(self.credited, offset)
                self.on_credit()
            case frames.Dropped(subscription, total):
                self._listener.on_dropped(subscription, total)
            case frames.Interrupted(subscription):
                self._listener.on_interrupted(subscription)
            case frames.Ringing(ring):
                self.tell(frames.Call, HearRing.op, pack(HearRing(ring)))
            case frames.Challenge(_, nonce):
                self._log_in(nonce)
            case frames.Welcome():
                self._settle_in(frame)
            case frames.Goodbye(code, message, redial):
                raise LinkLost(message) if redial else from_wire(code, message, {})
            case frames.Ping():
                pass
            case _:
                raise ProtocolError(f"the station sent {type(frame).__name__.upper()}")

    def _log_in(self, nonce: bytes) -> None:
        login = frames.Login(self._url.key, origin=self._origin)
        if self._identity is not None:
            login.name, key = self._identity
            login.identity = key.public_key().public_bytes_raw()
            login.signature = key.sign(frames.login_proof(nonce, self._pin))
        self.send(login)

    def _settle_in(self, welcome: frames.Welcome) -> None:
        if self._welcomed.is_set():
            raise ProtocolError("the station sent WELCOME twice")
        self.welcome = welcome
        self.link.reset_tokens = welcome.reset_tokens
        self._heartbeat = Heartbeat(self.link, welcome.limits, self.ping)
        self._welcomed.set()

    def _give_credit(self) -> None:
        offset = self._events.offset
        if self._heartbeat and offset - self._granted >= self.welcome.limits.event_window // 8:
            self._granted = offset
            self.send(frames.Credit(offset))
