"""One stream's log within one transaction, which all the appends of a group commit share."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Self

from msgspec.structs import replace

from broker.server.store.base import PLENTY, Transaction
from broker.server.store.damage import cut_short
from broker.server.streams import pruning, rights, slices
from broker.server.streams.context import CHANGED
from broker.server.streams.groups import retention
from broker.server.streams.groups.sql import groups_of
from broker.server.streams.sql import catalog, repeats, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Unavailable
from station_protocol.operations.streams import StoredRun
from station_protocol.topics import covers

KEYS_OF_STATE = 100_000
"""With `keep_last` no record need ever be pruned, so keys last for this many later records."""


@lru_cache(maxsize=65_536)
def matches(patterns: tuple[str, ...], topic: str) -> bool:
    return any(covers(pattern, topic) for pattern in patterns)


class Log:
    """Appends wait here, and are written together: before the commit, or before a read."""

    def __init__(self, tx: Transaction, stream: Stream) -> None:
        self.stream = stream
        self._tx = tx
        self._appended: list[StoredRun] | None = None
        self._unwritten: list[StoredRun] = []
        self._live = True
        self._newest: dict[str, int] = {}
        self._removed: set[str] = set()
        self._keys: dict[str, range] = {}

    @classmethod
    def find(cls, tx: Transaction, name: str) -> Self | None:
        log: Self | None = tx.memo.get((cls, name))
        if log is None and (stream := catalog.find(tx, name)):
            log = tx.memo[cls, name] = cls(tx, stream)
        return log

    @classmethod
    def existing(cls, tx: Transaction, name: str) -> Self:
        if log := cls.find(tx, name):
            return log
        raise rights.no_stream(name)

    def forget(self) -> None:
        """The stream is deleted, so later jobs of this transaction must not find it."""
        del self._tx.memo[type(self), self.stream.name]

    def newest_seqs(self, wanted: set[str]) -> dict[str, int]:
        found = topics.newest(self._tx, self.stream.id, wanted - self._newest.keys())
        fresh = (wanted & self._newest.keys()) - self._removed
        return found | {topic: self._newest[topic] for topic in fresh}

    def known_keys(self, wanted: set[str]) -> dict[str, range]:
        found = repeats.keys(self._tx, self.stream.id, wanted - self._keys.keys())
        return found | {name: self._keys[name] for name in wanted & self._keys.keys()}

    def check_space(self) -> None:
        """A stream that is near its `max_bytes` frees what it takes, and so may go on."""
        limit = self.stream.max_bytes
        if self._tx.free_bytes <= 0 and (limit is None or self.stream.bytes < 0.9 * limit):
            raise Unavailable(
                "the station's disk is nearly full, and what is left is kept for rooms and keys; "
                "free some space, purge a stream, or give it a max_bytes"
            )

    def room_for(self, rows: Iterable[StoredRun]) -> int:
        """How many bytes it can take. If a queue is too full for these, it drops finished jobs."""
        stream = self.stream
        if stream.queue_bytes in (0, PLENTY):
            return PLENTY
        self.write()
        wanted, more = sum(map(runs.size_of, rows)), True
        while True:
            (group,) = groups_of(self._tx, stream.id)
            room = stream.queue_bytes - stream.bytes - group.copied_bytes
            if room >= wanted or not more or group.taken_seq < stream.first_seq:
                return room
            more = pruning.prune(self._tx, stream, through_seq=group.taken_seq)

    def add(self, rows: list[StoredRun], key: str | None = None, *, live: bool = True) -> None:
        """Give these runs the next numbers. With `live`, subscribers get them after the commit."""
        stream, first = self.stream, self.stream.last_seq + 1
        if self._tx.free_bytes <= 0 and not rows[0].removed:
            self.check_space()
        if live != self._live:
            self.write()
            self._live = live
        if self._appended is None:
            if runs.any_after(self._tx, stream.id, stream.last_seq):
                raise cut_short("stream", stream.name, stream.last_seq)
            self._appended = []
            self._tx.before_commit(self.write)
            self._tx.announce(CHANGED, stream.name, self._appended)
        for run in rows:
            run.seqs = stream.last_seq + 1
            stream.last_seq += run.count
            # A search by time needs times that never fall, whatever the stations' clocks do.
            run.stored_at = stream.last_at = max(run.stored_at, stream.last_at)
            if isinstance(run.topics, str):
                self._newest[run.topics] = stream.last_seq
            else:
                self._newest.update(zip(run.topics, run.numbers(), strict=True))
            if run.removed:
                self._removed.update(run.each_topic())
            elif self._removed:
                self._removed.difference_update(run.each_topic())
        if key is not None:
            self._keys[key] = range(first, stream.last_seq + 1)
        self._unwritten += rows

    def copy(self, run: StoredRun) -> None:
        """Add a run with the numbers that it has, which are past the end. Nobody gets it live."""
        for stretch in slices.stretches(run):
            self.stream.last_seq = stretch.numbers()[0] - 1
            self.add(slices.rows(replace(stretch)), live=False)

    def write(self) -> None:
        if not self._unwritten:
            return
        tx, stream = self._tx, self.stream
        if not stream.records:
            stream.first_at = self._unwritten[0].stored_at
        self._unwritten = slices.joined(self._unwritten)
        if self._live and self._appended is not None:
            self._appended += self._unwritten
        for run in self._supersede() if stream.keep_last else self._unwritten:
            stream.bytes += runs.add(tx, stream.id, run)
            stream.records += run.count
        tx.reached[stream.id] = stream.last_seq
        topics.save(tx, stream.id, self._newest, self._removed)
        repeats.save_keys(tx, stream.id, self._keys)
        if stream.keep_last and self._keys:
            repeats.remove_keys_through(tx, stream.id, stream.last_seq - KEYS_OF_STATE)
        self._unwritten, self._newest, self._removed, self._keys = [], {}, set(), {}
        if stream.max_bytes is not None and stream.bytes > stream.max_bytes:
            pruning.prune(tx, stream)
        else:
            catalog.save_extent(tx, stream)

    def _supersede(self) -> Iterable[StoredRun]:
        """Remove the older record of each topic. Each that stays gets a row to itself."""
        tx, stream = self._tx, self.stream
        older = topics.newest(tx, stream.id, self._newest, removed=True).values()
        stream.bytes -= runs.remove(tx, stream.id, older)
        stream.records -= len(older)
        retention.drop_dead_letters(tx, stream, older)
        kept = set(self._newest.values())
        for run in self._unwritten:
            positions = [[at] for at, seq in enumerate(run.numbers()) if seq in kept]
            yield from slices.parts(run, positions)


def current(tx: Transaction, name: str) -> Stream:
    """The stream, with all that this transaction has appended to it in the tables."""
    log = Log.existing(tx, name)
    log.write()
    return log.stream
