"""The rules that store another station's records, each in one transaction with its cursor."""

import msgspec
from msgspec.structs import replace

from broker.server.store.base import Transaction
from broker.server.streams import appending, pruning, rights, slices
from broker.server.streams.context import CHANGED, NEW_PATTERNS, Context, fresh_number, reads
from broker.server.streams.log import Log, current, matches
from broker.server.streams.sql import catalog, gaps, repeats
from broker.server.streams.sql.catalog import Stream
from broker.server.streams.sql.runs import size_of
from broker.server.uplink.interest import common
from station_protocol.errors import Conflict, NotFound
from station_protocol.limits import Limits
from station_protocol.operations.streams import Append, Batch, StoredRun, StreamInfo
from station_protocol.operations.uplinks import TERMS, Cursor, FindHolders, Forward, Holder
from station_protocol.participants import Origin

_OWN = ""
"""The source under which a stream keeps its own `Position`."""
_encode = msgspec.msgpack.Encoder().encode
_decode_cursor = msgspec.msgpack.Decoder(Cursor).decode


class Position(msgspec.Struct, frozen=True):
    """How far a leaf's stream has crossed.

    `seq` is the last that was forwarded or, for a mirror, the last that the stream above was seen
    to have, in `epoch`.
    """

    seq: int = 0
    missed: int = 0
    epoch: str | None = None


def position(tx: Transaction, stream: Stream) -> Position:
    saved = repeats.cursor(tx, stream.id, _OWN)
    return msgspec.msgpack.decode(saved, type=Position) if saved else Position()


def save_position(context: Context, stream: Stream, reached: Position) -> None:
    repeats.set_cursor(context.tx, _log_of(context.tx, stream).stream.id, _OWN, _encode(reached))


def recent_terms(tx: Transaction, stream: Stream) -> list[tuple[str, int]]:
    """Newest first, each with the stream's last seq in it. The present one has no end yet."""
    return tx.all(
        "SELECT id, COALESCE(seq, ?) FROM stream_terms"
        " LEFT JOIN stream_term_ends ON term = number AND log = ?"
        " WHERE seq IS NOT NULL OR number = (SELECT MAX(number) FROM stream_terms)"
        " ORDER BY number DESC LIMIT ?",
        *(2**62, stream.id, TERMS),
    )


# Above a leaf that forwards


@reads
def find_holders(context: Context, op: FindHolders) -> list[Holder]:
    caller, found = context.caller, []
    for stream in catalog.every(context.tx):
        allowed = common(stream.own_patterns, caller.grants.publish)
        if patterns := tuple(each for each in allowed if common((each,), op.patterns)):
            rows = context.tx.all(
                "SELECT source, position FROM stream_cursors"
                " WHERE stream = ? AND source > ? AND source < ? LIMIT 64",
                *(stream.id, f"{op.source} ", f"{op.source}!"),
            )
            source = f"{op.source} {caller.author.name}"
            others = [_decode_cursor(saved) for name, saved in rows if name != source]
            found.append(Holder(stream.name, patterns, _cursor(context.tx, stream, source), others))
    return found


def forward(context: Context, op: Forward, limits: Limits) -> None:
    """The sender of each record is the leaf's key, and where it was before is the leaf's word."""
    tx, caller, log = context.tx, context.caller, Log.existing(context.tx, op.stream)
    stream, source = log.stream, f"{op.source} {caller.author.name}"
    rights.check_see(caller, stream)
    before = _cursor(tx, stream, source)
    if op.cursor.number != before.number + 1:
        raise Conflict(f"the cursor in the stream {stream.name!r} is not the one that was expected")
    batches = [Batch(run.topics, run.payloads, run.headers) for run in op.runs]
    rows: list[StoredRun] = []
    checked = appending.check(caller, Append(op.stream, batches), limits)
    for run, each in zip(op.runs, checked, strict=True):
        if not isinstance(each, appending.Checked):
            assert each.refusal is not None
            raise each.refusal.error()
        if not all(matches(stream.own_patterns, topic) for topic in each.topics):
            raise Conflict(f"the stream {stream.name!r} holds other topics now")
        for row in each.rows if stream.keep_last or not run.removed else ():
            row.stored_at, row.due_at, row.removed = context.now, run.due_at, run.removed
            row.origin = origin_of(run, caller.author.name)
            rows.append(row)
    if log.room_for(rows) < sum(map(size_of, rows)):
        raise appending.full(stream)
    if rows:
        log.add(rows, live=False)  # Its subscribers have had them from the leaf itself.
    cursor = replace(op.cursor, terms=op.cursor.terms or before.terms)
    repeats.set_cursor(tx, stream.id, source, _encode(cursor))


def origin_of(run: StoredRun, station: str) -> Origin:
    if run.origin is None:
        return Origin(station, run.sender, run.stored_at)
    return run.origin if run.origin.stored_at else replace(run.origin, stored_at=run.stored_at)


def _cursor(tx: Transaction, stream: Stream, source: str) -> Cursor:
    saved = repeats.cursor(tx, stream.id, source)
    return _decode_cursor(saved) if saved else Cursor()


# At a mirror


def mirrored(context: Context, mirror: Stream) -> tuple[int, Position]:
    stream = _log_of(context.tx, mirror).stream
    return stream.last_seq, position(context.tx, stream)


def resemble(context: Context, mirror: Stream, above: StreamInfo) -> bool:
    """Take the settings of the stream above. True if there is more to remove.

    A mirror with no limits of its own also lets go of what that stream has let go.
    """
    tx, stream = context.tx, _log_of(context.tx, mirror).stream
    if (tuple(above.patterns), above.keep_last) != (stream.patterns, stream.keep_last):
        held = (*stream.former_patterns, *stream.patterns) if stream.records else ()
        stream.patterns, stream.keep_last = tuple(above.patterns), above.keep_last
        stream.former_patterns = tuple({e: 0 for e in held if not matches(stream.patterns, e)})
        catalog.save_settings(tx, stream)
        tx.announce(NEW_PATTERNS, stream.name)
    if stream.max_age_ms or stream.max_bytes or above.first_seq <= stream.first_seq:
        return False
    return pruning.prune(tx, current(tx, stream.name), through_seq=above.first_seq - 1)


def copy(
    context: Context, mirror: Stream, runs: list[StoredRun], through: int, reached: Position
) -> None:
    """Any number up to `through` that the runs lack is missed, unless `keep_last` replaced it."""
    tx, log = context.tx, _log_of(context.tx, mirror)
    stream = log.stream
    if runs:
        log.check_space()
    known = (*stream.patterns, *stream.former_patterns)
    if not all(matches(known, topic) for run in runs for topic in set(run.each_topic())):
        stream.former_patterns = (">",)  # Of topics that it once held, so any key may not do.
        catalog.save_settings(tx, stream)
    for run in runs:
        for stretch in slices.stretches(run):
            _skip_to(tx, stream, stretch.numbers()[0] - 1)
            log.copy(stretch)
    log.write()
    if _skip_to(tx, stream, through):
        catalog.save_extent(tx, stream)
        tx.announce(CHANGED, stream.name)
    save_position(context, stream, reached)


def start_over(context: Context, mirror: Stream) -> None:
    """As a new stream, so that its readers and groups hear that their numbers mean nothing now."""
    tx, log = context.tx, _log_of(context.tx, mirror)
    old = log.stream
    catalog.mark_deleted(tx, old.id)
    log.forget()
    new = Stream(fresh_number(), old.name, old.maker, context.now, old.patterns, uplink="mirror")
    new.max_age_ms, new.max_bytes, new.keep_last = old.max_age_ms, old.max_bytes, old.keep_last
    catalog.add(tx, new)
    tx.announce(NEW_PATTERNS, old.name)
    tx.announce(CHANGED, old.name)


def _skip_to(tx: Transaction, stream: Stream, seq: int) -> bool:
    if seq <= stream.last_seq:
        return False
    if stream.first_seq > stream.last_seq:
        stream.first_seq = seq + 1
    elif not stream.keep_last:
        gaps.add(tx, stream.id, stream.last_seq + 1, seq)
    stream.last_seq = seq
    return True


def _log_of(tx: Transaction, stream: Stream) -> Log:
    log = Log.existing(tx, stream.name)
    if log.stream.id != stream.id:
        raise NotFound(f"the stream {stream.name!r} was made anew")
    return log
