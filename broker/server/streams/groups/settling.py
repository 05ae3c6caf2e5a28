"""What becomes of jobs: workers' verdicts, the end of a session, and dead letters."""

import msgspec

from broker.server.store.base import Transaction
from broker.server.streams import reading, rights
from broker.server.streams.context import FREED, Context, writes
from broker.server.streams.groups.queue import Queue
from broker.server.streams.log import Log
from broker.server.streams.sql import dead_letters, groups, jobs, repeats
from broker.server.streams.sql.jobs import Jobs
from station_protocol.errors import Forbidden
from station_protocol.operations.groups import (
    TAKE_JOBS,
    DeleteGroup,
    ListDeadLetters,
    OnDeadLetters,
    Redrive,
    Settle,
    Verdict,
)
from station_protocol.operations.streams import StoredRun

SESSION_ENDED = "its worker's session ended with no ack"

_LISTED_AT_ONCE = 256
_decode_seqs = msgspec.msgpack.Decoder(list[int]).decode


def settle(context: Context, op: Settle) -> list[int]:
    tx, queue = context.tx, Queue.existing(context, op)
    rights.check_work(context.caller, queue.stream, queue.group.pattern)
    if op.writer and (answer := repeats.receipt(tx, op.writer, queue.group.id, op.number)):
        return _decode_seqs(answer)
    late = [seq for verdict in op.verdicts for seq in _apply(queue, verdict)]
    if any(verdict.action != "ack" for verdict in op.verdicts):
        queue.wake_members()
    if op.writer:
        answer = msgspec.msgpack.encode(late)
        repeats.save_receipt(tx, op.writer, queue.group.id, op.number, context.now, answer)
    return late


def _apply(queue: Queue, verdict: Verdict) -> list[int]:
    """Returns the jobs that the lease holds no longer."""
    named = set(verdict.seqs)
    later = queue.now + round(verdict.seconds * 1000)
    for held in jobs.of_lease(queue.tx, queue.group.id, verdict.lease):
        if verdict.action == "release" and not verdict.seqs:
            named = set(held.seqs)
        seqs = sorted(named.intersection(held.seqs))
        if not seqs:
            continue
        queue.remove(held)
        queue.put([seq for seq in held.seqs if seq not in named], held)
        named.difference_update(seqs)
        match verdict.action:
            case "extend":
                queue.put(seqs, held._replace(due_at=later))
            case "release":
                queue.put(seqs, Jobs(0, 0, held.deliveries - 1, due_at=0))
            case "retry" if held.deliveries < queue.group.max_deliveries:
                queue.put(seqs, Jobs(0, 0, held.deliveries, due_at=later))
            case "retry":
                why = f"retried on delivery {held.deliveries}, which was the last"
                queue.give_up(seqs, held.deliveries, verdict.reason or why)
            case "reject":
                queue.give_up(seqs, held.deliveries, verdict.reason or "rejected")
    return sorted(named)


def end_session(tx: Transaction, stream: str, name: str, session: str, now: int) -> None:
    log = Log.find(tx, stream)
    group = log and groups.find(tx, log.stream.id, name)
    if group and jobs.end_session(tx, group.id, session, now, SESSION_ENDED):
        tx.announce(FREED, f"{stream} {name}")


@writes
def list_dead_letters(context: Context, op: ListDeadLetters) -> list[StoredRun]:
    queue = Queue.existing(context, op)
    try:
        rights.check_read(context.caller, queue.stream, queue.group.pattern)
    except Forbidden:
        rights.check_work(context.caller, queue.stream, queue.group.pattern)
    queue.give_up_lapsed()
    letters = dead_letters.after(queue.tx, queue.group.id, op.after_seq, _LISTED_AT_ONCE)
    found = reading.at(queue.tx, queue.stream, [letter.seq for letter in letters])
    return [
        msgspec.structs.replace(run, deliveries=letter.deliveries, reason=letter.reason)
        for run, letter in zip(found, letters, strict=False)
    ]


def clear_dead_letters(context: Context, op: OnDeadLetters, after_seq: int) -> list[int]:
    """One step of a redrive or a discard. Returns the numbers that it took off the list."""
    tx, queue = context.tx, Queue.existing(context, op)
    rights.check_work(context.caller, queue.stream, queue.group.pattern)
    queue.give_up_lapsed()
    if op.seqs is None:
        wanted = [each.seq for each in dead_letters.after(tx, queue.group.id, after_seq, TAKE_JOBS)]
    else:
        wanted = [seq for seq in op.seqs if seq > after_seq]
    seqs = sorted(dead_letters.remove(tx, queue.group.id, wanted))
    if seqs and isinstance(op, Redrive):
        queue.put(seqs, Jobs(0, 0, 0, context.now))
        queue.wake_members()
    return seqs


@writes
def delete_group(context: Context, op: DeleteGroup) -> None:
    queue = Queue.existing(context, op)
    if context.caller.author.id != queue.group.maker:
        rights.check_manage(context.caller, queue.stream, "delete a group that another made")
    groups.remove(context.tx, queue.group.id)
    queue.wake_members()
