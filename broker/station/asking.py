"""A session's requests, and its replies to those of others."""

from collections.abc import Callable
from dataclasses import dataclass

from broker.rooms.caller import Caller
from broker.station.dispatcher import Dispatcher
from broker.station.outlet import Outlet
from broker.station.publishing import Publishing
from station_protocol import frames
from station_protocol.errors import ProtocolError, RemoteError, StationError, TooLarge, TooMany
from station_protocol.framing import pack
from station_protocol.headers import check_headers
from station_protocol.limits import ERROR_CHARS, MIB
from station_protocol.runs import Run

_UNREAD_REPLY_BYTES = 24 * MIB


class Asking:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        version: int,
        outlet: Outlet,
        publishing: Publishing,
        answer: Callable[[frames.Frame], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._limits = dispatcher.limits.told_to(version)
        self._caller = caller
        self._version = version
        self._outlet = outlet
        self._publishing = publishing
        self._answer = answer
        self._open: dict[int, bytes] = {}
        """The reply address of each request in flight."""

    def request(self, frame: frames.Request, *, one_member: bool = False) -> None:
        run = self._publishing.run_of(frame.topic, frame)
        if run.count != 1:
            raise ProtocolError("a request holds one payload")
        if frame.id in self._open:
            raise ProtocolError(f"call {frame.id} is already in flight")
        if len(self._open) >= self._limits.calls:
            raise TooMany(f"the limit is {self._limits.calls} calls in flight on one connection")
        run.reply_to = self._open[frame.id] = self._dispatcher.new_reply_address()
        try:
            if meter := self._publishing.meter:
                meter.charge(run)
            self._dispatcher.request(
                run,
                _Asker(self, frame.id, frame.many),
                many=frame.many,
                one_member=one_member,
                skip=self._publishing.skip,
            )
        except StationError:
            self.cancel(frame.id)
            raise

    def cancel(self, call: int) -> None:
        if reply_to := self._open.pop(call, None):
            self._dispatcher.forget(reply_to)

    def reply(self, frame: frames.Reply) -> None:
        run = Run.checked("", "", frame.payloads, self._limits.payload_bytes)
        if run.count != 1:
            raise ProtocolError("a reply holds one payload")
        if frame.error is not None and max(map(len, frame.error)) > ERROR_CHARS:
            raise TooLarge(f"an error's type and message may each have {ERROR_CHARS} characters")
        frame.payloads, frame.headers = run.payloads, check_headers(frame.headers)
        caller = self._caller
        self._dispatcher.reply(frame, caller.author.id, self._outlet.owner, caller.grants)

    def decline(self, frame: frames.Decline) -> None:
        self._dispatcher.decline(frame.reply_to, self._outlet.owner, frame.reason)

    def close(self) -> None:
        for call in list(self._open):
            self.cancel(call)

    def _pass_on(self, call: int, sender: str, reply: frames.Reply) -> None:
        size = len(reply.payloads)
        refusal: StationError | None = None
        if self._outlet.queue.answer_bytes > _UNREAD_REPLY_BYTES:
            refusal = TooMany(f"{_UNREAD_REPLY_BYTES // MIB} MiB of replies are unread")
        elif self._version > 1:
            answer = frames.Answer(call, sender, reply.payloads, reply.headers, reply.error)
            self._outlet.answer(answer, size)
        elif reply.error is not None:
            refusal = RemoteError.of(*reply.error)
        elif size > self._limits.payload_bytes + 16:
            refusal = TooLarge(
                f"the reply of {size} bytes is too large for this client; upgrade it"
            )
        else:
            self._outlet.answer(frames.Result(call, pack(reply.payloads)), size)
        if refusal is not None:
            self.cancel(call)
            self._answer(frames.Failure.of(call, refusal))


@dataclass(slots=True)
class _Asker:
    asking: Asking
    call: int
    many: bool

    def answered(self, sender: str, reply: frames.Reply) -> None:
        self.asking._pass_on(self.call, sender, reply)

    def ended(self, error: StationError | None) -> None:
        self.asking._open.pop(self.call, None)
        if error is not None:
            self.asking._answer(frames.Failure.of(self.call, error))
        elif self.many:
            self.asking._answer(frames.Result(self.call))
