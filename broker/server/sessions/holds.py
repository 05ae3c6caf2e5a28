"""What a publisher's earlier runs still wait for, and what is to happen once they all are free."""

from collections import deque
from collections.abc import Callable

from station_protocol.runs import Hold


class Holds:
    def __init__(self) -> None:
        self._queue: deque[Hold | Callable[[], None]] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, hold: Hold) -> None:
        hold.on_release = self._advance
        self._queue.append(hold)

    def then(self, call: Callable[[], None]) -> None:
        """Call it once each hold that was added so far is released."""
        if self._queue:
            self._queue.append(call)
        else:
            call()

    def clear(self) -> None:
        self._queue.clear()

    def _advance(self) -> None:
        queue = self._queue
        while queue and not (isinstance(queue[0], Hold) and queue[0].count):
            if not isinstance(head := queue.popleft(), Hold):
                head()
