"""The same calls as `broker`, blocking and thread-safe. Each node runs its link on one thread."""

from typing import TYPE_CHECKING

from broker.sync.node import Node, Room, connect
from broker.sync.reading import Event, PresenceWatch, Subscription
from broker.sync.service import Service
from broker.sync.stream import Consumer, Job, Queue, Reader, Stream, Ticket, Worker

if TYPE_CHECKING:
    from broker.sync.station import Station

__all__ = [
    "Consumer",
    "Event",
    "Job",
    "Node",
    "PresenceWatch",
    "Queue",
    "Reader",
    "Room",
    "Service",
    "Station",
    "Stream",
    "Subscription",
    "Ticket",
    "Worker",
    "connect",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, as `broker.Station` is.
        if name == "Station":
            from broker.sync.station import Station

            return Station
        raise AttributeError(f"module 'broker.sync' has no attribute {name!r}")
