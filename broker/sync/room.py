"""A room whose calls block."""

from collections.abc import AsyncIterator, Generator

from broker.client.rooms.room import Room as AsyncRoom
from broker.sync.portal import Blocking, Portal, blocking
from station_protocol.envelope import Message
from station_protocol.errors import Closed


class Room(Blocking[AsyncRoom]):
    def __init__(self, inner: AsyncRoom, portal: Portal) -> None:
        super().__init__(inner, portal)
        self.topic, self.name = inner.topic, inner.name

    say = blocking(AsyncRoom.say)
    ask = blocking(AsyncRoom.ask)
    ask_many = blocking(AsyncRoom.ask_many)
    read = blocking(AsyncRoom.read)
    wait = blocking(AsyncRoom.wait)
    mark_read = blocking(AsyncRoom.mark_read)
    message = blocking(AsyncRoom.message)
    reactions = blocking(AsyncRoom.reactions)
    transcript = blocking(AsyncRoom.transcript)
    react = blocking(AsyncRoom.react)
    search = blocking(AsyncRoom.search)
    pin = blocking(AsyncRoom.pin)
    pins = blocking(AsyncRoom.pins)
    set_purpose = blocking(AsyncRoom.set_purpose)
    set_budget = blocking(AsyncRoom.set_budget)
    pause = blocking(AsyncRoom.pause)
    resume = blocking(AsyncRoom.resume)
    mark_unread = blocking(AsyncRoom.mark_unread)
    redact = blocking(AsyncRoom.redact)
    delete = blocking(AsyncRoom.delete)
    set_retention = blocking(AsyncRoom.set_retention)
    info = blocking(AsyncRoom.info)
    join = blocking(AsyncRoom.join)
    leave = blocking(AsyncRoom.leave)
    close = blocking(AsyncRoom.close)
    invite = blocking(AsyncRoom.invite)
    remove = blocking(AsyncRoom.remove)
    members = blocking(AsyncRoom.members)
    lanes = blocking(AsyncRoom.lanes)
    claim_status = blocking(AsyncRoom.claim_status)
    move_head = blocking(AsyncRoom.move_head)
    submit_review = blocking(AsyncRoom.submit_review)
    answer_finding = blocking(AsyncRoom.answer_finding)
    resolve_finding = blocking(AsyncRoom.resolve_finding)
    reopen_finding = blocking(AsyncRoom.reopen_finding)
    overview = blocking(AsyncRoom.overview)
    tasks = blocking(AsyncRoom.tasks)
    update_task = blocking(AsyncRoom.update_task)
    findings = blocking(AsyncRoom.findings)

    def messages(
        self, after_seq: int = 0, *, epoch: str | None = None
    ) -> Generator[Message, None, None]:
        """History, then live: each `seq` once, in order, until the room closes or you leave it."""
        entries = self._inner.messages(after_seq, epoch=epoch)
        try:
            while (entry := self._run(_next(entries))) is not None:
                yield entry
        except Closed:
            return
        finally:
            # Not waited for: the garbage collector may close a generator on the loop's own thread.
            self._portal.start(entries.aclose)


async def _next(entries: AsyncIterator[Message]) -> Message | None:
    return await anext(entries, None)
