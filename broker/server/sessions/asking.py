"""A session's requests, and its replies to those of others."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher
from broker.server.routing.outlet import Outlet
from broker.server.sessions.intake import Steps
from broker.server.sessions.publishing import Publishing
from station_protocol import frames
from station_protocol.errors import ProtocolError, StationError, TooLarge, TooMany
from station_protocol.headers import check_headers
from station_protocol.limits import ERROR_CHARS, MIB
from station_protocol.runs import Run

_UNREAD_REPLY_BYTES = 24 * MIB


class Asking:
    def __init__(
        self,
        dispatcher: Dispatcher,
        caller: Caller,
        outlet: Outlet,
        publishing: Publishing,
        answer: Callable[[frames.Frame], None],
    ) -> None:
        self._dispatcher = dispatcher
        self._limits = dispatcher.limits
        self._caller = caller
        self.outlet = outlet
        self._publishing = publishing
        self.answer = answer
        self.open: dict[int, bytes] = {}
        """The reply address of each request in flight."""

    def request(self, frame: frames.Request) -> None:
        run = self._publishing.run_of(frame.topic, frame)
        if run.count != 1:
            raise ProtocolError("a request holds one payload")
        if frame.id in self.open:
            raise ProtocolError(f"call {frame.id} is already in flight")
        if len(self.open) >= self._limits.calls:
            raise TooMany(f"the limit is {self._limits.calls} calls in flight on one connection")
        run.reply_to = self.open[frame.id] = self._dispatcher.new_reply_address()
        try:
            if (meter := self._publishing.meter).is_bounded:
                meter.charge(run)
            self._dispatcher.request(
                run,
                _Asker(self, frame.id, frame.many),
                many=frame.many,
                only=self._publishing.only,
            )
        except StationError:
            self.cancel(frame.id)
            raise

    def requests(self, frame: frames.Requests) -> Steps:
        """Unless all can go together, each is handled as if it had come alone."""
        run = _batch_of(frame.payloads, len(frame.ids))
        with suppress(StationError):
            if self._request_together(frame):
                return
        for call, part in zip(frame.ids, run.parts([at] for at in range(run.count)), strict=True):
            try:
                self.request(frames.Request(call, frame.topic, part.payloads, frame.headers))
            except ProtocolError:
                raise
            except StationError as error:
                self.answer(frames.Failure.of(call, error))
            yield

    def replies(self, frame: frames.Replies) -> Steps:
        """Those for one asker go on together, if it can take them so."""
        run = _batch_of(frame.payloads, len(frame.reply_to))
        waiting, grants = self._dispatcher.requests.open, self._caller.grants
        small, anywhere = len(run.payloads) <= self._limits.payload_bytes, ">" in grants.serve
        shares: dict[Asking, tuple[list[int], list[int]]] = {}
        alone: list[int] = []
        for position, reply_to in enumerate(frame.reply_to):
            request = waiting.get(reply_to)
            asker = (
                request.asker
                if request and small and (anywhere or grants.may_serve(request.topic))
                else None
            )
            if (
                type(asker) is _Asker
                and not asker.many
                and (asker.asking in shares or asker.asking.takes_batch())
            ):
                calls, positions = shares.setdefault(asker.asking, ([], []))
                calls.append(asker.call)
                positions.append(position)
                del waiting[reply_to], asker.asking.open[asker.call]
            else:
                alone.append(position)
        self.outlet.unanswered.count -= run.count - len(alone)
        parts = run.parts(positions for _, positions in shares.values())
        for (asking, (calls, _)), part in zip(shares.items(), parts, strict=True):
            answers = frames.Answers(calls, self._caller.author.id, part.payloads)
            asking.outlet.answer(answers, len(part.payloads))
        for position, part in zip(alone, run.parts([at] for at in alone), strict=True):
            try:
                self.reply(frames.Reply(frame.reply_to[position], part.payloads))
            except StationError as error:
                self.answer(frames.Failure(0, error.code, error.message, {"count": 1}))
            yield

    def cancel(self, call: int) -> None:
        if reply_to := self.open.pop(call, None):
            self._dispatcher.forget(reply_to)

    def reply(self, frame: frames.Reply) -> None:
        run = Run.checked("", "", frame.payloads, self._limits.payload_bytes)
        if run.count != 1:
            raise ProtocolError("a reply holds one payload")
        if frame.error is not None and max(map(len, frame.error)) > ERROR_CHARS:
            raise TooLarge(f"an error's type and message may each have {ERROR_CHARS} characters")
        frame.payloads = run.payloads
        if frame.headers is not None:
            frame.headers = check_headers(frame.headers)
        caller, frame.source = self._caller, None
        self.outlet.unanswered.count -= 1
        self._dispatcher.reply(frame, caller.author.id, self.outlet.owner, caller.grants)

    def decline(self, frame: frames.Decline) -> None:
        self.outlet.unanswered.count -= 1
        self._dispatcher.decline(frame.reply_to, self.outlet.owner, frame.reason)

    def close(self) -> None:
        for call in list(self.open):
            self.cancel(call)

    def _request_together(self, frame: frames.Requests) -> bool:
        calls, publishing = frame.ids, self._publishing
        if publishing.meter.is_bounded or len(self.open) + len(calls) > self._limits.calls:
            return False
        if len({call for call in calls if call not in self.open}) < len(calls):
            return False
        askers = [_Asker(self, call, False) for call in calls]
        addresses = self._dispatcher.request_together(publishing.run_of(frame.topic, frame), askers)
        for call, reply_to in zip(calls, addresses or (), strict=False):
            if reply_to in self._dispatcher.requests.open:
                self.open[call] = reply_to
        return addresses is not None

    def takes_batch(self) -> bool:
        return self.outlet.reports and self.outlet.queue.answer_bytes <= _UNREAD_REPLY_BYTES


def _batch_of(payloads: frames.Buffer, count: int) -> Run:
    run = Run.checked("", "", payloads, len(payloads))
    if run.count != count:
        raise ProtocolError(f"a frame names {count} requests, and holds {run.count} payloads")
    return run


class _Asker(msgspec.Struct, gc=False):
    asking: Asking
    call: int
    many: bool

    def answered(self, sender: str, reply: frames.Reply) -> None:
        asking = self.asking
        if asking.outlet.queue.answer_bytes > _UNREAD_REPLY_BYTES:
            asking.cancel(self.call)
            refusal = TooMany(f"{_UNREAD_REPLY_BYTES // MIB} MiB of replies are unread")
            asking.answer(frames.Failure.of(self.call, refusal))
        else:
            fields = (reply.payloads, reply.headers, reply.error, reply.source)
            asking.outlet.answer(frames.Answer(self.call, sender, *fields), len(reply.payloads))

    def ended(self, error: StationError | None) -> None:
        self.asking.open.pop(self.call, None)
        if error is not None:
            self.asking.answer(frames.Failure.of(self.call, error))
        elif self.many:
            self.asking.answer(frames.Result(self.call))
