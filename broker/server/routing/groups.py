"""A queue group: each event goes to one member, in turn among those that have room.

When none has, the choice is put off for a moment, so that a burst goes to whoever makes room
first. After that the events are given out all the same, and the inboxes discard and count them.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from broker.server.routing.memory import Budget
from broker.server.routing.subscription import Subscription
from broker.transport.clock import Alarm, Clock
from station_protocol.limits import MIB
from station_protocol.runs import Run

PATIENCE_SECONDS = 0.25
BACKLOG_BYTES = 16 * MIB
_LOOK_SECONDS = 0.05

Members = tuple[Subscription, ...]
"""Those of a group whose patterns match an event."""


@dataclass(slots=True)
class _Waiting:
    run: Run
    members: Members
    since: float
    weight: int


class Group:
    def __init__(self, clock: Clock, budget: Budget, stall_seconds: float) -> None:
        self.size = self.far = 0
        self._clock = clock
        self._budget = budget
        self._stall_seconds = stall_seconds
        self._turn = 0
        # By `Run.wait`, so that a publisher who waits holds up none that does not.
        self._backlogs: tuple[deque[_Waiting], ...] = (deque(), deque())
        self._bytes = 0
        self._moved_at = 0.0
        self._stalled = False
        self._alarm = Alarm(clock)

    def pick(self, members: Members) -> Subscription:
        """The member for one event that cannot wait."""
        members = _nearest(members) if self.far else members
        return self._next_with_room(members) or self._in_turn(self._least_full(members))[0]

    def offer(self, run: Run, members: Members) -> None:
        members = _nearest(members) if self.far else members
        backlog = self._backlogs[run.wait]
        if not backlog:
            rest = self._deal(run, members)
            if rest is None:
                return
            run = rest
        run.hold.count += 1
        backlog.append(_Waiting(run, members, self._clock.now(), run.weight))
        self._account(run.weight)
        wants_newest = all(each.discards_oldest for each in members)
        while backlog and (wants_newest or self._bytes > BACKLOG_BYTES or self._budget.spent):
            self._force_oldest(backlog)
        self._expire()

    def retry(self) -> None:
        """A member has made room."""
        self._stalled = False
        for backlog in self._backlogs:
            while backlog:
                oldest = backlog[0]
                rest = self._deal(oldest.run, oldest.members)
                if rest is not oldest.run:
                    self._moved_at = self._clock.now()
                if rest is not None:
                    oldest.run = rest
                    break
                self._forget(backlog.popleft())

    def leave(self, member: Subscription) -> None:
        """Events that only this member can take are given to it now, while it can still read."""
        self.size -= 1
        self.far -= member.far
        for backlog in self._backlogs:
            must_go = len(backlog) if self.size <= 1 else 0
            for place, waiting in enumerate(backlog, 1):
                if others := tuple(each for each in waiting.members if each is not member):
                    waiting.members = others
                else:
                    must_go = max(must_go, place)
            for _ in range(must_go):
                self._force_oldest(backlog)
        if not self._bytes:
            self._alarm.cancel()

    def _deal(self, run: Run, members: Members) -> Run | None:
        """Give out the events that there is room for, and return the rest."""
        if run.count == 1 and (member := self._next_with_room(members)):
            member.sink.deliver((member,), run)
            return None
        vacancies = {each: each.sink.vacancy(each) for each in members}
        shares: dict[Subscription, list[int]] = {each: [] for each in members}
        dealt = 0
        for in_burst in (False, True):
            room = {
                each: free + spare * in_burst - len(shares[each])
                for each, (linked, free, spare) in vacancies.items()
                if linked
            }
            while dealt < run.count and (takers := [each for each in room if room[each] > 0]):
                rounds = min(room[each] for each in takers)
                stop = min(run.count, dealt + rounds * len(takers))
                for first, each in enumerate(self._in_turn(takers, stop - dealt), dealt):
                    shares[each] += range(first, stop, len(takers))
                    room[each] -= rounds
                dealt = stop
        return _deliver(run, shares, range(dealt, run.count))

    def _force_oldest(self, backlog: deque[_Waiting]) -> None:
        oldest = backlog.popleft()
        run = replace(oldest.run, wait=False) if self._stalled else oldest.run
        takers = self._in_turn(self._least_full(oldest.members), run.count)
        shares = {each: range(first, run.count, len(takers)) for first, each in enumerate(takers)}
        _deliver(run, shares, ())
        self._forget(oldest)

    def _expire(self) -> None:
        hasty, patient = self._backlogs
        now = self._clock.now()
        while hasty and now - hasty[0].since >= PATIENCE_SECONDS:
            self._force_oldest(hasty)
        if patient and now - max(patient[0].since, self._moved_at) >= self._stall_seconds:
            self._stalled = True
        while patient and self._stalled:
            self._force_oldest(patient)
        if self._bytes:
            self._alarm.set(_LOOK_SECONDS, self._expire)

    def _next_with_room(self, members: Members) -> Subscription | None:
        for _ in members:
            self._turn += 1
            member = members[self._turn % len(members)]
            linked, free, _ = member.sink.vacancy(member)
            if linked and free > 0:
                return member
        return None

    def _least_full(self, members: Members) -> list[Subscription]:
        """Those that are reading, else those with a link, else all."""
        vacancies = [each.sink.vacancy(each) for each in members]
        ranks = [(each.linked, each.spare > 0) for each in vacancies]
        best = max(ranks)
        return [each for each, rank in zip(members, ranks, strict=True) if rank == best]

    def _in_turn(self, members: list[Subscription], events: int = 1) -> list[Subscription]:
        first = (self._turn + 1) % len(members)
        self._turn += events
        return members[first:] + members[:first]

    def _forget(self, waiting: _Waiting) -> None:
        self._account(-waiting.weight)
        waiting.run.hold.release()

    def _account(self, size: int) -> None:
        self._bytes += size
        self._budget.in_queues += size


def _nearest(members: Members) -> Members:
    """Those on this side of any uplink, unless none of them has a link."""
    near = tuple(each for each in members if not each.far)
    return near if any(each.sink.vacancy(each).linked for each in near) else members


def _deliver(
    run: Run, shares: Mapping[Subscription, Sequence[int]], rest: Sequence[int]
) -> Run | None:
    takers = [each for each, positions in shares.items() if positions]
    parts = run.parts([*(shares[each] for each in takers), *[rest] * bool(rest)])
    for member, part in zip(takers, parts, strict=False):
        member.sink.deliver((member,), part)
    return parts[-1] if rest else None
