"""What one end knows of an uplink, across its sessions: its state, its losses, its last error."""

import logging
import time
from dataclasses import dataclass, field
from typing import Literal

from station_protocol.limits import ERROR_CHARS
from station_protocol.operations.uplinks import UplinkInfo, UplinkState
from station_protocol.uplinks import Report, StreamUplink

log = logging.getLogger("broker.uplink")

_QUIET_SECONDS = 5


@dataclass(eq=False)
class Standing:
    name: str
    side: Literal["above", "below"]
    state: UplinkState = "down"
    since: float = field(default_factory=time.time)
    round_trip: float | None = None
    lost: int = 0
    unconfirmed: int = 0
    missed: int = 0
    """Records of streams that were deleted before they had crossed."""
    error: str | None = None
    streams: dict[str, StreamUplink] = field(default_factory=dict)
    heard: Report = field(default_factory=lambda: Report(0, None))
    """What the other end last said."""
    _logged_at: float = 0

    def become(self, state: UplinkState, why: str | None = None) -> None:
        if state != self.state:
            self.state, self.since, self.error, self._logged_at = state, time.time(), None, 0
            log.info("%s is %s", self._label, state)
            if state == "down":
                self.error = "the link was lost"
        if why is not None:
            self.fail(why)

    def fail(self, error: str) -> None:
        error = error[:ERROR_CHARS]
        if error != self.error:
            self._warn(error)
        self.error = error

    def note_streams(self, streams: dict[str, StreamUplink]) -> None:
        """From the leaf's sweep or, above it, from its report. What has got worse is logged."""
        for name, now in streams.items():
            before = self.streams.get(name, StreamUplink(now.mode))
            if self.state == "up" and now.error not in (None, before.error):
                self._warn(f"{name}: {now.error}")
            if now.missed > before.missed:
                self._warn(f"{name}: {now.missed} records in all were missed")
        self.streams = streams

    def report(self) -> Report:
        error = self.error if self.state == "up" else None
        return Report(self.lost, error, self.missed, self.streams if self.side == "above" else {})

    def info(self) -> UplinkInfo:
        heard, streams = self.heard, self.streams
        of_streams = (f"{name}: {each.error}" for name, each in streams.items() if each.error)
        return UplinkInfo(
            name=self.name,
            side=self.side,
            state=self.state,
            since=int(self.since * 1000),
            round_trip=self.round_trip if self.state == "up" else None,
            backlog=sum(each.lag for each in streams.values()),
            missed=self.missed + heard.missed + sum(each.missed for each in streams.values()),
            lost=self.lost + heard.lost,
            unconfirmed=self.unconfirmed,
            error=self.error or next(of_streams, heard.error),
            streams=streams,
        )

    def _warn(self, words: str) -> None:
        if abs(time.time() - self._logged_at) > _QUIET_SECONDS:
            self._logged_at = time.time()
            log.warning("%s: %r", self._label, words)

    @property
    def _label(self) -> str:
        return f"the uplink {'to' if self.side == 'above' else 'of'} {self.name}"
