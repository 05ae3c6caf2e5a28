"""The rules of appending: what is refused, what is a repeat, and which numbers the rest gets."""

from functools import lru_cache
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.store.base import PLENTY, Transaction
from broker.server.streams import rights, slices
from broker.server.streams.context import Context
from broker.server.streams.log import Log, matches
from broker.server.streams.sql import repeats, runs
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, InvalidRequest, StationError, TooLarge, TooMany
from station_protocol.framing import MALFORMED
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.limits import Limits
from station_protocol.operations.streams import (
    CALL_RECORDS,
    Append,
    Appended,
    Batch,
    Refusal,
    StoredRun,
)
from station_protocol.runs import declared_count

_LONGEST_PREFIX = 5
"""What msgpack puts before bytes or text, which the payload limit does not count."""
_check_publish = lru_cache(maxsize=4096)(Grants.check_publish)
_refusal = attrgetter("refusal")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Appended]).decode


class Checked(msgspec.Struct, gc=False):
    batch: Batch
    rows: list[StoredRun]
    records: int
    topics: set[str]
    key: str | None
    """A key counts within its topic, so that none can suppress an append to another's topic."""


def check(caller: Caller, op: Append, limits: Limits) -> list[Checked | Appended]:
    """Each batch, or its refusal, as far as that needs no look at the store."""
    checked: list[Checked | Appended] = []
    records = 0
    for batch in op.batches:
        if (records := records + declared_count(batch.payloads)) > CALL_RECORDS:
            raise TooMany(f"the limit is {CALL_RECORDS} records in one call")
        try:
            checked.append(_check(caller, batch, limits))
        except StationError as error:
            checked.append(_refused(error))
    return checked


def append(context: Context, op: Append, checked: list[Checked | Appended]) -> list[Appended]:
    tx, log = context.tx, Log.existing(context.tx, op.stream)
    if log.stream.uplink:
        rights.check_writable(log.stream)
    if tx.free_bytes <= 0:
        if op.writer and (before := repeats.receipt(tx, op.writer, log.stream.id, op.number)):
            return _decode(before)
        log.check_space()
    answers = _decide(context, log, checked)
    if all(map(_refusal, answers)):
        rights.check_see(context.caller, log.stream)
    if op.writer is not None:
        call = (op.writer, log.stream.id, op.number)
        if not repeats.save_receipt(tx, *call, context.now, _encode(answers)):
            return _decode(repeats.receipt(tx, *call) or b"")
    for each, answer in zip(checked, answers, strict=True):
        if type(each) is Checked and not (answer.refusal or answer.duplicate):
            for run in each.rows:
                run.stored_at = context.now
                if each.batch.delay:
                    run.due_at = context.steady + round(each.batch.delay * 1000)
            log.add(each.rows, each.key)
    return answers


def record(tx: Transaction, name: str, run: StoredRun) -> None:
    """Store those events of a published run that the stream holds, as its patterns are now."""
    if log := Log.find(tx, name):
        patterns = log.stream.own_patterns
        for part in slices.where(run, lambda topic: matches(patterns, topic)):
            if log.stream.queue and log.room_for([part]) < runs.size_of(part):
                raise full(log.stream)
            log.add(slices.rows(replace(part)), live=False)


def _check(caller: Caller, batch: Batch, limits: Limits) -> Checked:
    batch.check(limits)
    topics = {batch.topics} if isinstance(batch.topics, str) else set(batch.topics)
    for topic in topics:
        _check_publish(caller.grants, topic)
    try:
        payloads = slices.split_payloads(batch.payloads)
    except MALFORMED as error:
        raise InvalidRequest(f"a batch's payloads must be a msgpack array: {error}") from None
    if not payloads or not (isinstance(batch.topics, str) or len(batch.topics) == len(payloads)):
        raise InvalidRequest("a batch needs at least one payload, and one topic or one for each")
    limit = limits.payload_bytes + _LONGEST_PREFIX
    if len(batch.payloads) > limit and max(map(len, payloads)) > limit:
        raise TooLarge(f"a payload is past the limit of {limits.payload_bytes} bytes")
    key = batch.idempotency_key and f"{batch.topics} {batch.idempotency_key}"
    run = StoredRun(0, len(payloads), batch.topics, batch.payloads, caller.author.id, 0)
    if batch.headers is not None:
        run.headers = check_headers(batch.headers)
    return Checked(batch, slices.rows(run, payloads), run.count, topics, key)


def _decide(context: Context, log: Log, checked: list[Checked | Appended]) -> list[Appended]:
    """The answers that the batches would get. It changes nothing, as the call may be a repeat."""
    stream, next_seq = log.stream, log.stream.last_seq + 1
    wanted: set[str] = set()
    watched: set[str] = set()
    rows: list[StoredRun] = []
    for each in checked:
        if type(each) is Checked:
            rows += each.rows
            if each.key:
                wanted.add(each.key)
            if each.batch.expect_seq is not None:
                watched |= each.topics
    keys = log.known_keys(wanted) if wanted else {}
    newest = log.newest_seqs(watched) if watched else {}
    room = log.room_for(rows) if stream.queue_bytes else PLENTY
    answers = []
    for each in checked:
        if isinstance(each, Appended):
            answers.append(each)
        elif each.key in keys:
            answers.append(_repeated(each, keys[each.key]))
        elif error := _objection(context.caller, stream, each, newest):
            answers.append(_refused(error))
        elif room < PLENTY and (size := sum(map(runs.size_of, each.rows))) > room:
            answers.append(_refused(full(stream)))
        else:
            room -= size if room < PLENTY else 0
            answers.append(Appended(next_seq, each.records))
            seqs = range(next_seq, next_seq + each.records)
            next_seq = seqs.stop
            if each.key:
                keys[each.key] = seqs
            if watched:
                topics = each.batch.topics
                newest.update(
                    {topics: seqs[-1]}
                    if isinstance(topics, str)
                    else zip(topics, seqs, strict=True)
                )
    return answers


def _repeated(checked: Checked, earlier: range) -> Appended:
    if len(earlier) == checked.records:
        return Appended(earlier[0], len(earlier), duplicate=True)
    message = (
        f"this idempotency_key was used for a batch of {len(earlier)}, and now comes with one of "
        f"{checked.records}; nothing was stored, so give this batch a key of its own"
    )
    return _refused(Conflict(message, reason="idempotency_key"))


def _objection(
    caller: Caller, stream: Stream, checked: Checked, newest: dict[str, int]
) -> StationError | None:
    for topic in checked.topics:
        if not matches(stream.patterns, topic):
            held = f", which holds {' '.join(rights.usable(caller, stream.patterns))}"
            return InvalidRequest(f"{topic!r} is not a topic of the stream {stream.name!r}{held}")
    if (delay := checked.batch.delay) and stream.max_age_ms and delay * 1000 >= stream.max_age_ms:
        return InvalidRequest(
            f"a delay of {delay:g} s is not below the stream's max_age of "
            f"{stream.max_age_ms / 1000:g} s, so no group would ever get the record"
        )
    expected = checked.batch.expect_seq
    if expected is not None and (found := newest.get(topic, 0)) != expected:
        return Conflict(
            f"the last seq of {topic!r} is {found}, not {expected}; read it again with last()",
            reason="expect_seq",
            last_seq=found,
        )
    return None


def full(stream: Stream) -> TooLarge:
    return TooLarge(
        f"the queue {stream.name!r} is full at its max_bytes of {stream.queue_bytes}; "
        "wait for its workers, discard its dead letters, or raise the limit with update()"
    )


def _refused(error: StationError) -> Appended:
    return Appended(refusal=Refusal(error.code, error.message, error.details))
