"""What waits behind one client's shut window: events, and among them answers, in their order."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from broker.server.routing.inbox import Inbox
from broker.server.routing.memory import Budget
from station_protocol.frames import Frame
from station_protocol.runs import Run


class Parked(NamedTuple):
    inbox: Inbox
    run: Run


Answer = Frame | Callable[[], Frame]
"""A frame, or what makes it when its turn has come."""


class OutQueue:
    def __init__(self, budget: Budget, on_shed: Callable[[Inbox, Run], None]) -> None:
        self.items: deque[tuple[Parked | Answer, int]] = deque()
        """Each with its weight in bytes."""
        self.queued_bytes = self.answers = self.answer_bytes = 0
        self._budget = budget
        self._on_shed = on_shed

    def add(self, item: Parked | Answer, weight: int) -> None:
        self.items.append((item, weight))
        self._account(item, weight, 1)
        self._budget.holders[self] = None

    def take(self) -> Parked | Answer:
        item, weight = self.items.popleft()
        self._account(item, weight, -1)
        if not self.items:
            self._budget.holders.pop(self, None)
        return item

    def shed(self, size: int) -> bool:
        kept, shed, goal = [], [], self.queued_bytes - max(size, 1)
        while self.items and self.queued_bytes > goal:
            item, weight = entry = self.items.pop()
            if isinstance(item, Parked):
                self._account(item, weight, -1)
                shed.append(item)
            else:
                kept.append(entry)
        self.items += reversed(kept)
        for parked in shed:
            self._on_shed(*parked)
        return bool(shed)

    def close(self) -> None:
        while self.items:
            self.take()
        self._budget.holders.pop(self, None)

    def _account(self, item: Parked | Answer, weight: int, sign: int) -> None:
        self.queued_bytes += sign * weight
        self._budget.in_queues += sign * weight
        if sign < 0:
            self._budget.freed(weight)
        if isinstance(item, Parked):
            item.inbox.waiting += sign * item.run.count
        else:
            self.answers += sign
            self.answer_bytes += sign * weight
