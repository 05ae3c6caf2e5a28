"""Makes, changes, describes, purges and deletes streams."""

from msgspec import UNSET

from broker.server.access import audit
from broker.server.store.base import PLENTY, Transaction
from broker.server.streams import pruning, rights
from broker.server.streams.context import (
    CHANGED,
    NEW_PATTERNS,
    TICKETS,
    Context,
    fresh_number,
    reads,
)
from broker.server.streams.groups import retention
from broker.server.streams.groups.group import GroupJobs
from broker.server.streams.groups.sql import groups_of, remove_group
from broker.server.streams.log import Log, current, matches
from broker.server.streams.reading import epoch_of
from broker.server.streams.sql import catalog, repeats, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, TooMany
from station_protocol.operations.streams import (
    PATTERNS,
    STREAMS,
    DeleteStream,
    DescribeStream,
    ListStreams,
    OpenStream,
    Purge,
    RemoveTopic,
    StoredRun,
    StreamInfo,
    UpdateStream,
    unless_unset,
)
from station_protocol.topics import overlap

_NIL = b"\x91\xc0"


def open_stream(context: Context, op: OpenStream) -> StreamInfo:
    """Runs in the scope of all streams, so it writes nothing that an append does."""
    tx, caller = context.tx, context.caller
    patterns = tuple(dict.fromkeys(op.patterns))
    if log := Log.find(tx, op.stream):
        stream = log.stream
        rights.check_open(caller, stream, patterns)
        if op.uplink not in (None, stream.uplink):
            raise Conflict(
                f"the stream {stream.name!r} exists, and was not made with {op.uplink}=True; "
                + ("change it with update" if op.forward else "choose another name")
            )
        held, max_age = _describe(context, stream), _ms(op.max_age)
        check_same(
            f"the stream {stream.name!r}",
            patterns=(
                None if set(patterns) in (set(), set(stream.patterns)) else list(patterns),
                held.patterns,
            ),
            max_age=(max_age and max_age / 1000, held.max_age),
            max_bytes=(op.max_bytes, held.max_bytes),
            keep_last=(op.keep_last, held.keep_last),
        )
        return held
    patterns = patterns or (f"{op.stream}.>",)
    stream = Stream(fresh_number(), op.stream, caller.author.id, context.now, patterns)
    stream.uplink = op.uplink
    if op.mirror:  # It has any topic, until the station above has said which.
        rights.check_may_hold(caller, caller.grants.subscribe or patterns)
        stream.patterns = (">",)
    _check_may_hold(context, op.stream, stream.own_patterns)
    stream.max_age_ms, stream.max_bytes = _ms(op.max_age), op.max_bytes
    stream.keep_last = bool(op.keep_last)
    catalog.add(tx, stream)
    audited(context, "create", stream, " ".join(patterns))
    tx.announce(NEW_PATTERNS, stream.name)
    return _describe(context, stream)


def update_stream(context: Context, op: UpdateStream) -> StreamInfo:
    """Runs in the scope of all streams, like `open_stream`."""
    tx, stream = context.tx, Log.existing(context.tx, op.stream).stream
    rights.check_manage(context.caller, stream, "change it")
    rights.check_no_queue(stream, "change its patterns or its retention")
    if patterns := tuple(dict.fromkeys(op.patterns)):
        rights.check_writable(stream)
        former = _former_patterns(stream, patterns)
        _check_may_hold(context, stream.name, patterns)
        stream.patterns, stream.former_patterns = patterns, former
    if op.forward is not None:
        rights.check_writable(stream)
        stream.uplink = "forward" if op.forward else None
    stream.max_age_ms = stream.max_age_ms if op.max_age is UNSET else _ms(op.max_age)
    stream.max_bytes = unless_unset(op.max_bytes, stream.max_bytes)
    catalog.save_settings(tx, stream)
    audited(context, "change", stream, " ".join(stream.patterns))
    tx.announce(NEW_PATTERNS, stream.name)
    return _describe(context, stream)


def check_same(what: str, **settings: tuple[object, object]) -> None:
    """Each is what an `open` gave, or None, and what is held."""
    differences = [
        f"{name}={held!r}, not {given!r}"
        for name, (given, held) in settings.items()
        if given not in (None, held)
    ]
    if differences:
        fixed = " (keep_last is fixed)" * differences[-1].startswith("keep_last")
        raise Conflict(
            f"{what} has {', and '.join(differences)}; leave that out to use it as it is, "
            f"or change it with update{fixed}",
            reason="settings",
        )


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else max(1, round(seconds * 1000))


@reads
def describe(context: Context, op: DescribeStream) -> StreamInfo:
    stream = current(context.tx, op.stream)
    rights.check_see(context.caller, stream)
    return _describe(context, stream)


@reads
def list_streams(context: Context, op: ListStreams) -> list[StreamInfo]:
    streams = catalog.every(context.tx)
    return [_describe(context, each) for each in streams if rights.may_see(context.caller, each)]


def purge(context: Context, op: Purge, removed: int) -> tuple[int, Purge | None]:
    """One step: how many records are `removed` with it, and the purge that is left to do."""
    stream = current(context.tx, op.stream)
    rights.check_manage(context.caller, stream, "purge it")
    rights.check_no_queue(stream, "be purged; cancel its jobs, or delete it")
    end, before = stream.last_seq + 1, stream.records
    if op.before_seq is not None:
        end = min(end, op.before_seq)
    more = pruning.prune(context.tx, stream, through_seq=end - 1)
    retention.erase(context.tx, stream, end - 1)
    if not removed and stream.records < before:
        audited(context, "purge", stream, f"before seq {end}")
    return removed + before - stream.records, Purge(op.stream, end) if more else None


def remove_topic(context: Context, op: RemoveTopic, left: range | None) -> tuple[int, range]:
    """One step: how many records it removed, and the numbers that are left to look through."""
    tx, stream = context.tx, current(context.tx, op.stream)
    if stream.keep_last:  # Whoever may replace a value may remove it.
        context.caller.grants.check_publish(op.topic)
        rights.check_writable(stream)
    else:
        rights.check_manage(context.caller, stream, "remove its records")
    rights.check_no_queue(stream, "lose records; cancel its jobs instead")
    if left is None:
        retention.erase(tx, stream, stream.last_seq, op.topic)
        left = range(topics.newest(tx, stream.id, [op.topic]).get(op.topic, 0))
        if left and not stream.keep_last:
            audited(context, "remove", stream, op.topic)
    if not left:
        return 0, left
    if stream.keep_last:
        mark = StoredRun(0, 1, op.topic, _NIL, context.caller.author.id, context.now, removed=True)
        repeats.remove_keys_of(tx, stream.id, op.topic, left.stop)
        Log.existing(tx, op.stream).add([mark], live=False)
        return 1, range(0)
    before = stream.records
    reached = pruning.remove_topic(tx, stream, op.topic, left.start, left.stop)
    return before - stream.records, range(reached, left.stop)


def apply_retention(tx: Transaction, name: str, now: int) -> bool:
    """One step. True if there is more to do."""
    if Log.find(tx, name) is None:
        return False
    stream = current(tx, name)
    expired = -1 if stream.max_age_ms is None else now - stream.max_age_ms
    return pruning.prune(tx, stream, through_time=expired)


def delete(context: Context, op: DeleteStream) -> int:
    """Free the name and the topics at once. Returns the id, for `clear_deleted`."""
    tx, stream = context.tx, current(context.tx, op.stream)
    rights.check_manage(context.caller, stream, "delete it")
    catalog.mark_deleted(tx, stream.id)
    audited(context, "delete", stream)
    Log.existing(tx, op.stream).forget()
    tx.announce(NEW_PATTERNS, stream.name, stream)
    tx.announce(CHANGED, stream.name)
    if stream.queue:
        tx.announce(TICKETS, f"{stream.name} 0 {PLENTY} 1")
    return stream.id


def clear_deleted(tx: Transaction, stream: int) -> bool:
    """One step. True if there is more to do."""
    if end := pruning.end_of_step(tx, stream, 0, PLENTY):
        pruning.forget_through(tx, stream, end)
        runs.remove_through(tx, stream, end)
    elif left := groups_of(tx, stream):
        remove_group(tx, left[0].id)
    else:
        repeats.remove_keys_through(tx, stream, PLENTY)
        catalog.remove(tx, stream)
        return False
    return True


def audited(context: Context, deed: str, stream: Stream, detail: str = "") -> None:
    author = context.caller.author
    audit.record(context.tx, author, f"stream.{deed}", stream.name, context.now, detail)


def _check_may_hold(context: Context, name: str, patterns: tuple[str, ...]) -> None:
    rights.check_may_hold(context.caller, patterns)
    others = [other for other in catalog.every(context.tx) if other.name != name]
    if len(others) >= STREAMS:
        raise TooMany(f"the limit is {STREAMS} streams; delete one")
    for other in others:
        for theirs in other.own_patterns:
            for ours in patterns:
                if shared := overlap(ours, theirs):
                    raise Conflict(
                        f"the stream {other.name!r} holds {shared!r} already, and a topic belongs "
                        "to one stream; read that one, or choose other topics",
                        stream=other.name,
                    )


def _former_patterns(stream: Stream, patterns: tuple[str, ...]) -> tuple[str, ...]:
    # The present patterns stay even in an empty stream, as another station may be appending.
    held = (*stream.patterns, *(stream.former_patterns if stream.records else ()))
    former = tuple(each for each in dict.fromkeys(held) if not matches(patterns, each))
    if len(former) > PATTERNS:
        raise TooMany(f"the stream has records of over {PATTERNS} former patterns; purge it first")
    return former


def _describe(context: Context, stream: Stream) -> StreamInfo:
    whole = rights.may_count(context.caller, stream)
    removed = stream.keep_last and topics.count_removed(context.tx, stream.id)
    return StreamInfo(
        name=stream.name,
        patterns=rights.usable(context.caller, stream.patterns),
        max_age=None if stream.max_age_ms is None else stream.max_age_ms / 1000,
        max_bytes=stream.max_bytes,
        keep_last=stream.keep_last,
        maker=stream.maker,
        created_at=stream.created_at,
        epoch=epoch_of(context, stream),
        first_seq=stream.first_seq,
        last_seq=stream.last_seq,
        records=stream.records - removed if whole else 0,
        bytes=stream.bytes if whole else 0,
        partial=not whole,
        uplink=context.progress(context.tx, stream) if stream.uplink else None,
        queue=stream.queue,
        groups=[
            GroupJobs(context, stream, each).describe()
            for each in groups_of(context.tx, stream.id)
            if rights.may_count(context.caller, stream, each.pattern)
        ],
    )
