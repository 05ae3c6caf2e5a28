"""The tables of consumer groups. `due_at`, `held_at` and `rate_at` go by the steady clock."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import NamedTuple

import msgspec

from broker.server.store.base import Row, Transaction
from broker.server.store.damage import CURE, checksum
from broker.server.streams.sql.runs import SIZE
from station_protocol.errors import Damaged
from station_protocol.operations.streams import StoredRun

FOREVER = 10**18
"""The `due_at` of jobs that a worker holds with no deadline."""
PARKED = FOREVER + 1
"""That of jobs behind another of their key."""


@dataclass(slots=True)
class Group:
    """Each record up to `taken_seq` is done, unless it is among the jobs or the dead letters."""

    id: int
    stream: int
    name: str
    maker: str
    pattern: str | None
    max_deliveries: int
    taken_seq: int
    missed: int = 0
    missed_told: int = 0
    jobs: int = 0
    dead_letters: int = 0
    copied_bytes: int = 0
    moved_at: int = 0
    # The rest is for the group of a queue.
    rate: float | None = None
    rate_at: int = 0
    """When the next job may start, in microseconds."""
    keep_results_ms: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0
    """Jobs past `taken_seq` that were cancelled, and so cut out of the log."""


class Jobs(NamedTuple):
    """Jobs that are taken from the log and not done. A row is a range of numbers.

    Any member may take them from `due_at` on. Until one does, their `lease` may settle them.
    """

    first_seq: int = 0
    last_seq: int = 0
    deliveries: int = 0
    due_at: int = 0
    lease: str | None = None
    reason: str = ""
    """Why they came back, or will have if their lease is never settled."""
    begun_seq: int = 0
    held_at: int = 0
    # The rest is for the jobs of a queue.
    topic: str | None = None
    job_key: str | None = None
    stored_at: int = 0
    wake_at: int = 0
    """What `due_at` will be once they are parked no longer."""
    cancelled: int = 0

    @property
    def seqs(self) -> range:
        return range(self.first_seq, self.last_seq + 1)

    def waiting(self, deliveries: int, due_at: int = 0, reason: str = "") -> "Jobs":
        return Jobs(0, 0, deliveries, due_at, None, reason, 0, 0, *self[8:11])


class DeadLetter(NamedTuple):
    seq: int
    deliveries: int
    reason: str


_GROUP = [each.name for each in fields(Group)]
_GROUPS = f"SELECT {', '.join(_GROUP)} FROM stream_groups"
_SAVE = f"UPDATE stream_groups SET {' = ?, '.join(_GROUP[5:])} = ? WHERE id = ?"
_JOBS = ", ".join(Jobs._fields)
_ADD_JOBS = f"INSERT INTO stream_jobs (group_id, {_JOBS}) VALUES (?{', ?' * len(Jobs._fields)})"
COPY = "group_id, seq, topic, size, record, checksum"
_OWN_TABLES = "stream_jobs stream_dead_letters stream_copies queue_tickets queue_schedules"
_decode_run = msgspec.msgpack.Decoder(StoredRun).decode

progress = attrgetter(*_GROUP[5:])
"""All of a group that can change."""


def find_group(tx: Transaction, stream: int, name: str) -> Group | None:
    row = tx.one(f"{_GROUPS} WHERE stream = ? AND name = ?", stream, name)
    return None if row is None else Group(*row)


def groups_of(tx: Transaction, stream: int) -> list[Group]:
    return [Group(*row) for row in tx.all(f"{_GROUPS} WHERE stream = ? ORDER BY name", stream)]


def add_group(tx: Transaction, group: Group) -> None:
    sql = f"INSERT INTO stream_groups ({', '.join(_GROUP)}) VALUES (?{', ?' * (len(_GROUP) - 1)})"
    tx.change(sql, *attrgetter(*_GROUP)(group))


def save_group(tx: Transaction, group: Group) -> None:
    tx.change(_SAVE, *progress(group), group.id)


def remove_group(tx: Transaction, group: int) -> None:
    for table in (*_OWN_TABLES.split(), "stream_workers"):
        tx.change(f"DELETE FROM {table} WHERE group_id = ?", group)
    tx.change("DELETE FROM stream_groups WHERE id = ?", group)


# Jobs


def add_jobs(tx: Transaction, group: Group, jobs: Jobs) -> None:
    tx.insert(_ADD_JOBS, group.id, *jobs)
    group.jobs += jobs.last_seq - jobs.first_seq + 1


def remove_jobs(tx: Transaction, group: Group, rows: list[Jobs]) -> None:
    sql = "DELETE FROM stream_jobs WHERE group_id = ? AND first_seq IN"
    tx.change_among(sql, group.id, values=[each.first_seq for each in rows])
    group.jobs -= sum([each.last_seq - each.first_seq + 1 for each in rows])


def _by(tx: Transaction, index: str) -> str:
    """SQLite would rather scan all of a group's rows than look each up from an index."""
    return "stream_jobs" + f" INDEXED BY stream_jobs_by_{index}" * (tx.dialect == "sqlite")


def _jobs(tx: Transaction, where: str, *params: object, by: str | None = None) -> list[Jobs]:
    sql = f"SELECT {_JOBS} FROM {_by(tx, by) if by else 'stream_jobs'} WHERE group_id = ?"
    return list(map(Jobs._make, tx.all(f"{sql} AND {where}", *params)))


def of_lease(tx: Transaction, group: int, lease: str) -> list[Jobs]:
    return sorted(_jobs(tx, "lease = ?", group, lease, by="lease"))


def leased(tx: Transaction, group: int, worker: str = "") -> list[Jobs]:
    """Those of a worker, whose leases begin with its id, or of all."""
    return _jobs(tx, "lease > ? AND lease < ?", group, worker, worker + "g", by="lease")


def from_seq(tx: Transaction, group: int, seq: int, last_seq: int, limit: int) -> list[Jobs]:
    """The rows that hold any of these numbers, in order."""
    first = _jobs(tx, "first_seq <= ? ORDER BY first_seq DESC LIMIT 1", group, seq)
    where = "first_seq > ? AND first_seq <= ? ORDER BY first_seq LIMIT ?"
    rest = _jobs(tx, where, group, seq, last_seq, limit) if last_seq > seq else []
    return [each for each in first if each.last_seq >= seq] + rest


def due(tx: Transaction, group: int, by: int, limit: int, topic: str | None = None) -> list[Jobs]:
    order = "ORDER BY due_at, first_seq LIMIT ?"
    if topic is None:
        return _jobs(tx, f"due_at <= ? {order}", group, by, limit, by="due")
    rows = _jobs(tx, f"topic = ? AND due_at < {FOREVER} {order}", group, topic, limit, by="topic")
    return [each for each in rows if each.due_at <= by]


def waiting_topics(tx: Transaction, group: int, prefix: str) -> Iterator[str]:
    sql = f"SELECT topic FROM stream_jobs WHERE group_id = ? AND due_at < {FOREVER} AND topic > ?"
    topic = prefix
    while topic := tx.value(f"{sql} ORDER BY topic LIMIT 1", group, topic):
        if not topic.startswith(prefix):
            return
        yield topic


def busy_keys(tx: Transaction, group: int, keys: Iterable[str]) -> set[str]:
    """Those of which a job is running, or is the next to run."""
    sql = "SELECT job_key FROM stream_jobs WHERE group_id = ? AND due_at <= ? AND job_key IN"
    return {key for (key,) in tx.among(sql, group, FOREVER, values=keys)}


def first_parked(tx: Transaction, group: int, key: str) -> list[Jobs]:
    return _jobs(
        tx, "job_key = ? AND due_at = ? ORDER BY first_seq LIMIT 1", group, key, PARKED, by="key"
    )


def begin(tx: Transaction, group: int, lease: str, seq: int, now: int) -> bool:
    sql = f"UPDATE {_by(tx, 'lease')} SET begun_seq = ? WHERE group_id = ? AND lease = ?"
    return tx.change(f"{sql} AND due_at > ? AND begun_seq <= ?", seq, group, lease, now, seq) > 0


def put_off_deadlines(tx: Transaction, due_at: int) -> None:
    sql = "UPDATE stream_jobs SET due_at = ? WHERE lease IS NOT NULL AND due_at + 0 < ?"
    tx.change(f"{sql} AND due_at > 0", due_at, due_at)


# Dead letters


def add_dead_letters(tx: Transaction, group: Group, letters: Iterable[DeadLetter]) -> None:
    for letter in letters:
        tx.insert("INSERT INTO stream_dead_letters VALUES (?, ?, ?, ?)", group.id, *letter)
        group.dead_letters += 1


def dead_letters(
    tx: Transaction, group: int, after_seq: int, limit: int, last_seq: int = FOREVER
) -> list[DeadLetter]:
    rows = tx.all(
        "SELECT seq, deliveries, reason FROM stream_dead_letters"
        " WHERE group_id = ? AND seq > ? AND seq <= ? ORDER BY seq LIMIT ?",
        *(group, after_seq, last_seq, limit),
    )
    return list(map(DeadLetter._make, rows))


def remove_dead_letters(tx: Transaction, group: Group, seqs: Collection[int]) -> list[int]:
    """Returns those that were there."""
    rows = "stream_dead_letters WHERE group_id = ? AND seq IN"
    found = tx.pop_among("seq", rows, group.id, values=seqs)
    group.dead_letters -= len(found)
    return sorted(found)


# Copies of records


def add_copy(tx: Transaction, group: Group, record: StoredRun, size: int) -> None:
    seq, topic = record.numbers()[0], record.each_topic()[0]
    row = (group.id, seq, topic, size, msgspec.msgpack.encode(record))
    sql = "INSERT INTO stream_copies VALUES (?, ?, ?, ?, ?, ?, ?)"
    tx.insert(sql, *row, checksum(row), record.sender)
    group.copied_bytes += size


def copies(tx: Transaction, group: int, after_seq: int, last_seq: int) -> Iterator[StoredRun]:
    sql = f"SELECT {COPY} FROM stream_copies WHERE group_id = ? AND seq > ? AND seq <= ?"
    sql += " ORDER BY seq LIMIT 16"
    while after_seq < last_seq and (rows := tx.all(sql, group, after_seq, last_seq)):
        for row in rows:
            if checksum(row[:-1]) != row[-1]:
                raise Damaged(f"the copy of the record {row[1]} is damaged; discard or cancel it")
            yield _decode_run(row[4])
        after_seq = rows[-1][1]


def copied(tx: Transaction, group: int, last_seq: int, topic: str | None = None) -> list[int]:
    sql = "SELECT seq FROM stream_copies WHERE group_id = ? AND seq <= ?"
    return tx.column(f"{sql} AND topic = COALESCE(?, topic)", group, last_seq, topic)


def remove_copies(tx: Transaction, group: Group, seqs: Collection[int]) -> None:
    if group.copied_bytes:
        rows = "stream_copies WHERE group_id = ? AND seq IN"
        group.copied_bytes -= sum(tx.pop_among(SIZE, rows, group.id, values=seqs))


# Workers


class Worker(NamedTuple):
    id: str
    session: str
    name: str
    label: str
    since: int


def add_worker(tx: Transaction, group: int, worker: Worker, *, alive: bool) -> None:
    """With `alive`, this is also a sign of life of one that is known."""
    sql = "INSERT INTO stream_workers (group_id, beat, id, session, name, label, since)"
    beat = "UPDATE SET beat = stream_workers.beat + 1, session = excluded.session"
    then = f"ON CONFLICT (group_id, id) DO {beat if alive else 'NOTHING'}"
    tx.change(f"{sql} VALUES (?, ?, ?, ?, ?, ?, ?) {then}", group, worker.since, *worker)


def workers_of(tx: Transaction, group: int, limit: int) -> list[Worker]:
    sql = "SELECT id, session, name, label, since FROM stream_workers WHERE group_id = ?"
    return list(map(Worker._make, tx.all(f"{sql} ORDER BY since LIMIT ?", group, limit)))


def beats(tx: Transaction) -> list[tuple[str, str, str, int]]:
    """The stream, group, id and beat of every worker."""
    return tx.all(
        "SELECT s.name, g.name, w.id, w.beat FROM stream_workers w"
        " JOIN stream_groups g ON g.id = w.group_id JOIN streams s ON s.id = g.stream"
        " WHERE s.name IS NOT NULL"
    )


def remove_worker(tx: Transaction, group: int, worker: str, last: int | str) -> bool:
    """Unless it has given a sign of life since that beat, or in another session than that."""
    sql = f"DELETE FROM stream_workers WHERE {'beat' if isinstance(last, int) else 'session'} = ?"
    return tx.change(f"{sql} AND group_id = ? AND id = ?", last, group, worker) > 0


# Tickets


class Ticket(NamedTuple):
    seq: int
    state: str
    topic: str
    job_key: str | None
    stored_at: int
    finished_at: int
    deliveries: int
    error: str = ""
    result: bytes | None = None
    progress: bytes | None = None
    worker: str | None = None
    """The participant whose result, progress and error these are."""


OUTCOME = ("state", "finished_at", "deliveries", "error", "result")
"""What a ticket's checksum covers, after its key."""
_outcome = attrgetter("seq", *OUTCOME)
_TICKETS = f"SELECT {', '.join(Ticket._fields)}, checksum FROM queue_tickets WHERE group_id = ?"
_ADD_TICKET = (
    f"INSERT INTO queue_tickets (group_id, {', '.join(Ticket._fields)}, checksum)"
    f" VALUES (?, ?{', ?' * len(Ticket._fields)})"
    " ON CONFLICT (group_id, seq) DO UPDATE SET "
)
_REPORT = _ADD_TICKET + "progress = excluded.progress, worker = excluded.worker"
_FINISH = _ADD_TICKET + ", ".join(
    f"{each} = excluded.{each}" for each in (*OUTCOME, "worker", "checksum")
)


def save_ticket(tx: Transaction, group: int, ticket: Ticket) -> None:
    sql = _REPORT if ticket.state == "running" else _FINISH
    tx.insert(sql, group, *ticket, checksum((group, *_outcome(ticket))))


def _ticket(group: int, row: Row) -> Ticket:
    ticket = Ticket._make(row[:-1])
    if checksum((group, *_outcome(ticket))) != row[-1]:
        raise Damaged(f"the result of the job with seq {ticket.seq} is damaged; {CURE}")
    return ticket


def tickets(tx: Transaction, group: int, seqs: list[int], most_bytes: int) -> dict[int, Ticket]:
    """It stops once their values pass `most_bytes`."""
    size = "COALESCE(LENGTH(result), 0) + COALESCE(LENGTH(progress), 0) + LENGTH(error)"
    sql = f"SELECT seq, {size} FROM queue_tickets WHERE group_id = ? AND seq IN"
    # A lone one is returned whatever its size, so that need not be asked for.
    sizes = tx.among(sql, group, values=seqs) if len(seqs) > 1 else [(seq, 0) for seq in seqs]
    fitting = []
    for seq, length in sizes:
        if most_bytes > 0:
            fitting.append(seq)
        most_bytes -= length
    rows = tx.among(f"{_TICKETS} AND seq IN", group, values=fitting)
    return {row[0]: _ticket(group, row) for row in rows}


def ended(
    tx: Transaction, group: int, state: str, before: tuple[int, int], limit: int
) -> list[tuple[int, int]]:
    """The time and seq of those that ended before that time and seq, the latest first."""
    return tx.all(
        "SELECT finished_at, seq FROM queue_tickets WHERE group_id = ? AND state = ?"
        " AND (finished_at, seq) < (?, ?) ORDER BY finished_at DESC, seq DESC LIMIT ?",
        *(group, state, *before, limit),
    )


def remove_tickets(tx: Transaction, group: int, seqs: Iterable[int]) -> None:
    tx.change_among("DELETE FROM queue_tickets WHERE group_id = ? AND seq IN", group, values=seqs)
