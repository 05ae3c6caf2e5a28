"""The same calls as `broker`, blocking and thread-safe. Each node runs its link on one thread."""

from broker.sync.node import Node, connect
from broker.sync.room import Room
from broker.sync.subscription import Event, Subscription

__all__ = ["Event", "Node", "Room", "Subscription", "connect"]
