# Made by `make reference`.
from typing import Final

import broker.client.node
import broker.client.queues.queue
import broker.client.queues.ticket
import broker.client.queues.worker
import broker.client.rooms.room
import broker.client.streams.stream
import broker.server.station
import station_protocol.limits
from broker.sync.portal import blocking

class Consumer:
    cancelled: Final[bool]

class Node:
    agents = blocking(broker.client.node.Node.agents)
    answer_ring = blocking(broker.client.node.Node.answer_ring)
    artifacts = blocking(broker.client.node.Node.artifacts)
    connected: Final[bool]
    flush = blocking(broker.client.node.Node.flush)
    id: Final[str]
    limits: Final[station_protocol.limits.Limits]
    name: Final[str]
    pending = blocking(broker.client.node.Node.pending)
    put = blocking(broker.client.node.Node.put)
    queues = blocking(broker.client.node.Node.queues)
    remove_artifact = blocking(broker.client.node.Node.remove_artifact)
    request = blocking(broker.client.node.Node.request)
    request_event = blocking(broker.client.node.Node.request_event)
    request_many = blocking(broker.client.node.Node.request_many)
    rings = blocking(broker.client.node.Node.rings)
    rooms = blocking(broker.client.node.Node.rooms)
    search = blocking(broker.client.node.Node.search)
    set_contact_policy = blocking(broker.client.node.Node.set_contact_policy)
    set_status = blocking(broker.client.node.Node.set_status)
    streams = blocking(broker.client.node.Node.streams)
    transport: Final[str]
    unconfirmed: Final[int]
    wait_any = blocking(broker.client.node.Node.wait_any)

class Queue:
    dead_letters = blocking(broker.client.queues.queue.Queue.dead_letters)
    delete = blocking(broker.client.queues.queue.Queue.delete)
    discard_dead_letters = blocking(broker.client.queues.queue.Queue.discard_dead_letters)
    info = blocking(broker.client.queues.queue.Queue.info)
    jobs = blocking(broker.client.queues.queue.Queue.jobs)
    redrive = blocking(broker.client.queues.queue.Queue.redrive)
    schedule = blocking(broker.client.queues.queue.Queue.schedule)
    schedules = blocking(broker.client.queues.queue.Queue.schedules)
    unschedule = blocking(broker.client.queues.queue.Queue.unschedule)
    update = blocking(broker.client.queues.queue.Queue.update)

class Room:
    answer_finding = blocking(broker.client.rooms.room.Room.answer_finding)
    ask = blocking(broker.client.rooms.room.Room.ask)
    ask_many = blocking(broker.client.rooms.room.Room.ask_many)
    claim_status = blocking(broker.client.rooms.room.Room.claim_status)
    close = blocking(broker.client.rooms.room.Room.close)
    delete = blocking(broker.client.rooms.room.Room.delete)
    digest = blocking(broker.client.rooms.room.Room.digest)
    findings = blocking(broker.client.rooms.room.Room.findings)
    info = blocking(broker.client.rooms.room.Room.info)
    invite = blocking(broker.client.rooms.room.Room.invite)
    join = blocking(broker.client.rooms.room.Room.join)
    lanes = blocking(broker.client.rooms.room.Room.lanes)
    leave = blocking(broker.client.rooms.room.Room.leave)
    mark_read = blocking(broker.client.rooms.room.Room.mark_read)
    mark_unread = blocking(broker.client.rooms.room.Room.mark_unread)
    members = blocking(broker.client.rooms.room.Room.members)
    message = blocking(broker.client.rooms.room.Room.message)
    move_head = blocking(broker.client.rooms.room.Room.move_head)
    overview = blocking(broker.client.rooms.room.Room.overview)
    pause = blocking(broker.client.rooms.room.Room.pause)
    pin = blocking(broker.client.rooms.room.Room.pin)
    pins = blocking(broker.client.rooms.room.Room.pins)
    react = blocking(broker.client.rooms.room.Room.react)
    reactions = blocking(broker.client.rooms.room.Room.reactions)
    read = blocking(broker.client.rooms.room.Room.read)
    redact = blocking(broker.client.rooms.room.Room.redact)
    remove = blocking(broker.client.rooms.room.Room.remove)
    reopen_finding = blocking(broker.client.rooms.room.Room.reopen_finding)
    resolve_finding = blocking(broker.client.rooms.room.Room.resolve_finding)
    resume = blocking(broker.client.rooms.room.Room.resume)
    runs = blocking(broker.client.rooms.room.Room.runs)
    say = blocking(broker.client.rooms.room.Room.say)
    search = blocking(broker.client.rooms.room.Room.search)
    set_budget = blocking(broker.client.rooms.room.Room.set_budget)
    set_purpose = blocking(broker.client.rooms.room.Room.set_purpose)
    set_retention = blocking(broker.client.rooms.room.Room.set_retention)
    submit_review = blocking(broker.client.rooms.room.Room.submit_review)
    tasks = blocking(broker.client.rooms.room.Room.tasks)
    transcript = blocking(broker.client.rooms.room.Room.transcript)
    update_task = blocking(broker.client.rooms.room.Room.update_task)
    wait = blocking(broker.client.rooms.room.Room.wait)

class Service:
    dropped: Final[int]
    pending: Final[int]

class Station:
    address: Final[tuple[str, int]]
    audit = blocking(broker.server.station.Station.audit)
    backup = blocking(broker.server.station.Station.backup)
    create_key = blocking(broker.server.station.Station.create_key)
    http_address: Final[tuple[str, int] | None]
    http_url: Final[str | None]
    list_keys = blocking(broker.server.station.Station.list_keys)
    list_names = blocking(broker.server.station.Station.list_names)
    nats_address: Final[tuple[str, int] | None]
    nats_url: Final[str | None]
    owner_url: Final[str]
    release_name = blocking(broker.server.station.Station.release_name)
    reload_certificate = blocking(broker.server.station.Station.reload_certificate)
    revoke_key = blocking(broker.server.station.Station.revoke_key)
    rotate_key = blocking(broker.server.station.Station.rotate_key)
    set_key_bounds = blocking(broker.server.station.Station.set_key_bounds)
    uplinks = blocking(broker.server.station.Station.uplinks)
    url: Final[str]

class Stream:
    append = blocking(broker.client.streams.stream.Stream.append)
    append_many = blocking(broker.client.streams.stream.Stream.append_many)
    dead_letters = blocking(broker.client.streams.stream.Stream.dead_letters)
    delete = blocking(broker.client.streams.stream.Stream.delete)
    delete_group = blocking(broker.client.streams.stream.Stream.delete_group)
    discard_dead_letters = blocking(broker.client.streams.stream.Stream.discard_dead_letters)
    info = blocking(broker.client.streams.stream.Stream.info)
    last = blocking(broker.client.streams.stream.Stream.last)
    latest = blocking(broker.client.streams.stream.Stream.latest)
    purge = blocking(broker.client.streams.stream.Stream.purge)
    redrive = blocking(broker.client.streams.stream.Stream.redrive)
    remove = blocking(broker.client.streams.stream.Stream.remove)
    update = blocking(broker.client.streams.stream.Stream.update)

class Subscription:
    capacity: Final[int]
    dropped: Final[int]
    interruptions: Final[int]
    invalid: Final[int]
    pending: Final[int]

class Ticket:
    cancel = blocking(broker.client.queues.ticket.Ticket.cancel)
    result = blocking(broker.client.queues.ticket.Ticket.result)
    status = blocking(broker.client.queues.ticket.Ticket.status)

class Worker:
    active: Final[int]
    close = blocking(broker.client.queues.worker.Worker.close)
