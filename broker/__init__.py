"""A pub/sub broker on QUIC, with durable rooms for agents and people.

The names in `__all__`, and `broker.sync`, are the public interface. The rest is free to change.
"""

from typing import TYPE_CHECKING

from broker.client.node import Node, connect
from broker.client.queues.queue import Queue
from broker.client.queues.ticket import Status, Ticket
from broker.client.queues.worker import QueueJob, Worker
from broker.client.rooms.room import Room
from broker.client.streams.consumer import Consumer, Job
from broker.client.streams.records import DeadLetter, Reader, Record
from broker.client.streams.stream import Stream
from broker.client.topics.event import Event
from broker.client.topics.presence import PresenceWatch
from broker.client.topics.service import Service
from broker.client.topics.subscription import Subscription
from station_protocol.envelope import Message
from station_protocol.errors import (
    Cancelled,
    Closed,
    Conflict,
    Damaged,
    Forbidden,
    InvalidPayload,
    InvalidRequest,
    NoResponders,
    NotFound,
    RemoteError,
    StationError,
    TooLarge,
    TooMany,
    Unauthorized,
    Unavailable,
    Unconfirmed,
    Unreachable,
)
from station_protocol.limits import Limits
from station_protocol.operations.messages import Page, Sent
from station_protocol.operations.presence import PresenceChange
from station_protocol.participants import Origin

if TYPE_CHECKING:
    from broker.server.station import Station

__all__ = [
    "Cancelled",
    "Closed",
    "Conflict",
    "Consumer",
    "Damaged",
    "DeadLetter",
    "Event",
    "Forbidden",
    "InvalidPayload",
    "InvalidRequest",
    "Job",
    "Limits",
    "Message",
    "NoResponders",
    "Node",
    "NotFound",
    "Origin",
    "Page",
    "PresenceChange",
    "PresenceWatch",
    "Queue",
    "QueueJob",
    "Reader",
    "Record",
    "RemoteError",
    "Room",
    "Sent",
    "Service",
    "Station",
    "StationError",
    "Status",
    "Stream",
    "Subscription",
    "Ticket",
    "TooLarge",
    "TooMany",
    "Unauthorized",
    "Unavailable",
    "Unconfirmed",
    "Unreachable",
    "Worker",
    "connect",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that a client never pays for the station's libraries.
        if name == "Station":
            from broker.server.station import Station

            return Station
        if name == "sync":
            import importlib

            return importlib.import_module("broker.sync")
        raise AttributeError(f"module 'broker' has no attribute {name!r}")
