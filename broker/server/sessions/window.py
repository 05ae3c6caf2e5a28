"""A session's event stream: what is sent and not yet credited, kept for the next link."""

from collections.abc import Callable

from broker.server.routing.memory import Budget
from broker.transport import shared
from broker.transport.link import Link
from station_protocol.frames import EVENT_STREAM, Frame, Ping
from station_protocol.limits import KIB, Limits
from station_protocol.session import Replay

_NARROW_BYTES = 64 * KIB
_ASK_FOR_CREDIT = Ping()


class Window:
    """A link takes any amount, so it is the client's credit that holds the station back."""

    def __init__(self, limits: Limits, budget: Budget, *, shares: bool = False) -> None:
        self._shares = shares
        self.congested = False
        """While this is set, no frame may be sent."""
        self.on_open: Callable[[], None] = lambda: None
        self._replay = Replay(limits.frame_bytes)
        self._budget = budget
        self._frame_bytes = limits.frame_bytes
        self._wide = limits.event_window
        self._narrow = min(self._wide, _NARROW_BYTES)
        self._link: Link | None = None
        self._next_link: Link | None = None

    @property
    def uncredited(self) -> int:
        return self._replay.written - self._replay.credited

    @property
    def shared(self) -> list[object]:
        """What the client may yet read from shared memory."""
        return self._replay.shared

    def attach(self, link: Link | None, *, resumed: bool = False) -> None:
        """A resumed stream goes on once the client's first credit has said from where."""
        if link is not None:
            link.largest_frame = self._frame_bytes
        self._link, self._next_link = (None, link) if resumed else (link, None)

    def send(self, frame: Frame) -> None:
        """Raises `TooLarge`, and then has sent nothing."""
        replay, link, before = self._replay, self._link, self._replay.written
        if self._shares and (named := shared.pass_on(frame)):
            pieces = replay.add(named, shared=frame)
        else:
            pieces = replay.add(frame)
        if link is not None:
            (link.send_now if link.turn.leaves_now() else link.send_later)(EVENT_STREAM, pieces)
        self._budget.in_windows += replay.written - before
        if replay.written - replay.credited >= self._narrow and not self.congested:
            self._judge()

    def credit(self, offset: int) -> None:
        replay, before = self._replay, self._replay.credited
        if self._next_link is not None:
            self._link, self._next_link = self._next_link, None
            for piece in replay.since(offset):
                self._link.write(EVENT_STREAM, piece)
        replay.credit(offset)
        self._budget.in_windows -= replay.credited - before
        if self.congested:
            self._budget.freed(replay.credited - before)
            self.congested = False
            self._judge()
            self.on_open()

    def close(self) -> None:
        size = self.uncredited
        self._budget.in_windows -= size
        link_buffer = min(self._replay.written, self._wide)
        self._budget.freed(size + link_buffer)
        self._replay.credit(self._replay.written)
        self._link = self._next_link = None
        self.congested, self.on_open = True, lambda: None

    def _judge(self) -> None:
        waiting = self._replay.written - self._replay.credited
        if waiting >= self._wide:
            self.congested = True
        elif waiting >= self._narrow and self._budget.in_windows > self._budget.windows_limit:
            self.congested = True
            self.send(_ASK_FOR_CREDIT)
        if self.congested:
            self._budget.mind_windows()
