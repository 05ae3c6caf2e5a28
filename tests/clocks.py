"""A clock that moves only when a test says so."""

import heapq
from dataclasses import dataclass, field
from itertools import count

from broker import Limits
from broker.server.routing.dispatcher import Dispatcher
from broker.transport.clock import Clock


@dataclass(order=True)
class _Timer:
    due: float
    number: int
    call: object = field(compare=False)

    def cancel(self):
        self.call = None


class ManualClock:
    def __init__(self):
        self.time, self._timers, self._numbers = 1.0, [], count()
        self.clock = Clock(lambda: self.time, lambda call: self._later(0, call), self._later)

    def advance(self, seconds):
        end = self.time + seconds
        while self._timers and self._timers[0].due <= end:
            timer = heapq.heappop(self._timers)
            self.time = timer.due
            if timer.call is not None:
                timer.call()
        self.time = end

    def _later(self, seconds, call):
        heapq.heappush(
            self._timers, timer := _Timer(self.time + seconds, next(self._numbers), call)
        )
        return timer


def new_dispatcher():
    return Dispatcher(Limits(), ManualClock().clock)


def new_router():
    return new_dispatcher().router
