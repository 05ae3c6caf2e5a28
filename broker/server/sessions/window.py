"""A session's event stream: what is sent and not yet credited, kept for the next link."""

from collections.abc import Callable

from broker.server.routing.memory import Budget
from broker.transport import shared
from broker.transport.link import Link
from broker.transport.replay import Replay
from station_protocol.frames import EVENT_STREAM, Frame, Ping
from station_protocol.limits import KIB, Limits

_NARROW_BYTES = 64 * KIB
_STALE_BYTES = 128 * KIB
_ASK_FOR_CREDIT = Ping()


class Window:
    """A link takes any amount, so it is the client's credit that holds the station back."""

    def __init__(self, limits: Limits, budget: Budget, *, shares: bool = False) -> None:
        self.congested = False
        """While this is set, no frame may be sent."""
        self._wants_newest = False
        self.on_open: Callable[[], None] = lambda: None
        self._replay = Replay(EVENT_STREAM, limits.frame_bytes)
        self._replay.share = shared.pass_on if shares else None
        self._budget = budget
        self._frame_bytes = limits.frame_bytes
        self._wide = limits.event_window
        self._narrow = min(self._wide, _NARROW_BYTES)
        self._next_link: Link | None = None

    @property
    def uncredited(self) -> int:
        return self._replay.written - self._replay.credited

    @property
    def shared(self) -> list[Frame]:
        """What the client may yet read from shared memory."""
        return self._replay.shared

    def want_newest(self, wanted: bool) -> None:
        """If so, it also shuts while the link is behind, since nothing there can be discarded."""
        self._wants_newest = wanted

    def attach(self, link: Link | None, *, resumed: bool = False) -> None:
        """A resumed stream goes on once the client's first credit has said from where."""
        if link is not None:
            link.largest_frame = self._frame_bytes
        self._replay.link, self._next_link = (None, link) if resumed else (link, None)

    def send(self, frame: Frame) -> None:
        """Raises `TooLarge`, and then has sent nothing."""
        replay = self._replay
        is_behind = self._wants_newest and replay.link and replay.link.backlog() >= _STALE_BYTES
        self._budget.in_windows += replay.write(frame)
        if replay.written - replay.credited >= self._narrow and not self.congested:
            self._judge(bool(is_behind))

    def credit(self, offset: int) -> None:
        replay, before = self._replay, self._replay.credited
        if self._next_link is not None:
            link, self._next_link = self._next_link, None
            replay.resume(link, offset)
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
        self._replay.link = self._next_link = None
        self.congested, self.on_open = True, lambda: None

    def _judge(self, is_behind: bool = False) -> None:
        waiting = self._replay.written - self._replay.credited
        if waiting >= self._wide:
            self.congested = True
        elif waiting >= self._narrow and (
            is_behind or self._budget.in_windows > self._budget.windows_limit
        ):
            self.congested = True
            self.send(_ASK_FOR_CREDIT)
        if self.congested:
            self._budget.mind_windows()
