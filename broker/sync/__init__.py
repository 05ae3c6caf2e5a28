"""The same calls as `broker`, blocking and thread-safe. Each node runs its link on one thread."""

from broker.sync.node import Node, connect
from broker.sync.room import Room
from broker.sync.stream import Consumer, Job, Reader, Stream
from broker.sync.subscription import Event, Subscription

__all__ = [
    "Consumer",
    "Event",
    "Job",
    "Node",
    "Reader",
    "Room",
    "Stream",
    "Subscription",
    "connect",
]
