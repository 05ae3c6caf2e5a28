"""A watch on who comes and goes, for threads."""

from broker.client.topics import presence
from broker.sync.reading import Poller
from station_protocol.operations.online import PresenceChange


class PresenceWatch(Poller[presence.PresenceWatch, PresenceChange]):
    """Read it with `for` or `get`."""
