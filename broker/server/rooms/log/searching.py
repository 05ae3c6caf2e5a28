"""Search, and the janitor that keeps its index up with the logs.

Indexing a batch costs far less than indexing each message as it is sent. The janitor waits for a
pause in the writes, so that it does not hold up a burst. A search first has the index catch up with
its rooms, so it finds all that was sent before it.
"""

from contextlib import suppress
from functools import partial

from broker.server.core.caller import Caller
from broker.server.core.janitor import Janitor
from broker.server.core.table import rule
from broker.server.rooms.log import entries, search
from broker.server.rooms.membership import admission, membership, rooms
from broker.server.rooms.membership.members import MEMBER
from broker.server.rooms.runner import ENTRIES, Context, RuleRunner
from station_protocol.envelope import Message
from station_protocol.errors import StationError
from station_protocol.operations.messages import Search

PAUSE_SECONDS = 0.25
_MOST_PAUSES = 20
"""For how many of those the index may fall behind, which bounds a search's wait."""


class Searching:
    def __init__(self, runner: RuleRunner) -> None:
        self._runner = runner
        self._written, self._pauses = True, 0
        self.janitor = Janitor(self._index)
        runner.store.listen(ENTRIES, self._heard)

    @rule
    async def search(self, caller: Caller, op: Search) -> list[Message]:
        """Safe to cancel."""
        behind, found = await self._runner.read(caller, _search, op, if_current=True)
        if behind:
            with suppress(StationError):  # While writes fail, what is indexed can still be found.
                await self._catch_up(behind)
            _, found = await self._runner.read(caller, _search, op, if_current=False)
        return found

    def _heard(self, _topic: str | None, local: object) -> None:
        # Each station of a mesh indexes after its own writes.
        if local is not None and not self._written:
            self._written = True
            self.janitor.expect(PAUSE_SECONDS)

    async def _index(self) -> float | None:
        busy, self._written = self._written, False
        self._pauses = (self._pauses + 1) % _MOST_PAUSES if busy else 0
        if self._pauses:
            return PAUSE_SECONDS
        with suppress(StationError):  # The next write or search tries again.
            await self._catch_up(await self._runner.store.read(search.behind))
        return None

    async def _catch_up(self, behind: list[tuple[str, int]]) -> None:
        for topic, room in behind:
            while await self._runner.store.write(topic, partial(search.index_more, room=room)):
                pass


def _search(
    ctx: Context, op: Search, *, if_current: bool
) -> tuple[list[tuple[str, int]], list[Message]]:
    """The rooms whose index is behind, or else what was found."""
    tx = ctx.tx
    if op.room is None:
        mine = [room.id for room, _ in rooms.of_participant(tx, ctx.me.id, MEMBER)]
    else:
        mine = [admission.as_member(ctx, op.room)[0].room.id]
    sender = None if op.author is None else membership.participant(ctx, op.author).id
    wanted = search.phrases(op.text)
    if not mine or (op.text.strip() and not wanted):
        return [], []
    if if_current and (behind := search.behind(tx, mine)):
        return behind, []
    hits = [
        (when, seq, room)
        for room in mine
        for when, seq in entries.stored_at(
            tx, room, search.find(tx, room, wanted, sender, op.kind, op.offset + op.limit)
        )
    ]
    newest = sorted(hits, reverse=True)[op.offset : op.offset + op.limit]
    return [], [entries.at(tx, room, [seq])[0] for _, seq, room in newest]
