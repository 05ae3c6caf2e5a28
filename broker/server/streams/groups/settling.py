"""What becomes of jobs: workers' verdicts, the loss of a worker, and dead letters."""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import msgspec

from broker.server.streams import rights
from broker.server.streams.context import Context, Moment, writes
from broker.server.streams.groups import leasing, sql
from broker.server.streams.groups.group import GroupJobs
from broker.server.streams.groups.sql import FOREVER, PARKED, Jobs, Ticket, Worker
from broker.server.streams.log import Log, current
from broker.server.streams.reading import Budget
from broker.server.streams.sql import repeats, runs
from station_protocol.errors import Forbidden
from station_protocol.operations import groups as ops
from station_protocol.operations.streams import StoredRun

WORKER_LOST = "WorkerLost: its worker died or was cut off, with no ack"
FIRST_PAUSE_MS, LONGEST_PAUSE_MS = 1000, 600_000

_LISTED_AT_ONCE = 256
_decode_seqs = msgspec.msgpack.Decoder(list[int]).decode


def _as_member(context: Context, stream: str, group: str) -> GroupJobs:
    jobs = GroupJobs.existing(context, stream, group)
    jobs.check_member(context.caller)
    return jobs


def settle(context: Context, op: ops.Settle) -> list[int]:
    tx, jobs = context.tx, _as_member(context, op.stream, op.group)
    if op.writer and (answer := repeats.receipt(tx, op.writer, jobs.group.id, op.number)):
        return _decode_seqs(answer)
    jobs.worker = context.caller.author.id
    late = [seq for verdict in op.verdicts for seq in _apply(jobs, verdict)]
    jobs.save()
    if op.writer:
        answer = msgspec.msgpack.encode(late)
        repeats.save_receipt(tx, op.writer, jobs.group.id, op.number, context.now, answer)
    return late


def _apply(jobs: GroupJobs, verdict: ops.Verdict) -> list[int]:
    """Returns the jobs that the lease holds no longer."""
    tx, action, named = jobs.tx, verdict.action, verdict.jobs()
    if verdict.begun:
        sql.begin(tx, jobs.group.id, verdict.lease, verdict.begun, jobs.steady)
    rows = sql.of_lease(tx, jobs.group.id, verdict.lease)
    if action == "release" and not named:
        named = [seq for row in rows for seq in row.seqs]
    elif action == "extend":
        rows = [row for row in rows if row.reason != WORKER_LOST]
    found, late, stop = [], list[int](), 0
    for row in rows:
        late += named[stop : (start := bisect_left(named, row.first_seq))]
        if seqs := named[start : (stop := bisect_right(named, row.last_seq))]:
            found.append((row, seqs))
    values = dict(zip(verdict.seqs, verdict.values or (), strict=False))
    if action != "report":
        jobs.remove(*[row for row, _ in found])
    for row, seqs in found:
        if action == "report":
            _report(jobs, row, seqs, values)
        else:
            jobs.put_all_but(seqs, row)
            _decide(jobs, row, seqs, verdict, values)
    return [*late, *named[stop:]]


def _decide(
    jobs: GroupJobs, row: Jobs, seqs: Sequence[int], verdict: ops.Verdict, results: dict[int, bytes]
) -> None:
    if verdict.seconds is not None:
        later = jobs.steady + round(verdict.seconds * 1000)
    else:
        pause = min(FIRST_PAUSE_MS << min(row.deliveries - 1, 20), LONGEST_PAUSE_MS)
        later = jobs.steady + round(pause * random.uniform(1, 1.2))
    jobs.freed |= verdict.action != "ack"
    match verdict.action:
        case "extend":
            jobs.put(seqs, row if row.due_at == FOREVER else row._replace(due_at=later))
        case action if action == "ack" or row.cancelled:
            jobs.finish(row, seqs, "done", results)
        case "release":
            jobs.put(seqs, row.waiting(row.deliveries - 1))
        case "retry" if row.deliveries < jobs.group.max_deliveries:
            jobs.put(seqs, row.waiting(row.deliveries, later, verdict.reason))
        case "retry":
            why = f"retried on delivery {row.deliveries}, which was the last"
            jobs.give_up(row, seqs, verdict.reason or why)
        case _:
            jobs.give_up(row, seqs, verdict.reason or "rejected")


def _report(jobs: GroupJobs, row: Jobs, seqs: Sequence[int], values: dict[int, bytes]) -> None:
    if row.topic is not None and not row.cancelled:
        for seq in seqs:
            facts = (seq, "running", row.topic, row.job_key, row.stored_at, 0, row.deliveries)
            ticket = Ticket(*facts, progress=values[seq], worker=jobs.worker)
            sql.save_ticket(jobs.tx, jobs.group.id, ticket)
        jobs.note_change(seqs)


def begin(context: Context, op: ops.Begin) -> bool:
    jobs = _as_member(context, op.stream, op.group)
    return sql.begin(jobs.tx, jobs.group.id, op.lease, op.seq, jobs.steady)


def keep_alive(context: Context, op: ops.KeepAlive, worker: Worker) -> ops.WorkerNews:
    jobs = _as_member(context, op.stream, op.group)
    sql.add_worker(jobs.tx, jobs.group.id, worker, alive=True)
    rows = [
        row for row in sql.leased(jobs.tx, jobs.group.id, worker.id) if row.reason != WORKER_LOST
    ]
    held = {row.lease for row in rows if row.lease}
    for lease in held.difference(op.leases):
        if lease <= op.last_lease:
            _apply(jobs, ops.Verdict(lease, "release", []))
    jobs.save()
    lost = [lease for lease in op.leases if lease not in held]
    return ops.WorkerNews(lost, [row.first_seq for row in rows if row.cancelled])


def lose_worker(at: Moment, stream: str, name: str, worker: str, last: int | str) -> None:
    """Its jobs are due at once, but its verdicts still count until another takes them."""
    log = Log.find(at.tx, stream)
    group = log and sql.find_group(at.tx, log.stream.id, name)
    if group and sql.remove_worker(at.tx, group.id, worker, last):
        jobs = GroupJobs(at, current(at.tx, stream), group)
        for row in sql.leased(at.tx, group.id, worker):
            lost = row._replace(due_at=0, reason=WORKER_LOST)
            jobs.remove(row)
            jobs.put(row.seqs, lost)
            jobs.end_lapsed(lost)
            jobs.freed = True
        jobs.save()


@writes
def list_dead_letters(context: Context, op: ops.ListDeadLetters) -> list[StoredRun]:
    jobs = GroupJobs.existing(context, op.stream, op.group)
    try:
        rights.check_read(context.caller, jobs.stream, jobs.group.pattern)
    except Forbidden:
        rights.check_work(context.caller, jobs.stream, jobs.group.pattern)
    jobs.end_all_lapsed()
    jobs.save()
    found, budget = [], Budget()
    for letter in sql.dead_letters(jobs.tx, jobs.group.id, op.after_seq, _LISTED_AT_ONCE):
        if record := jobs.record(letter.seq):
            if not budget.spend(runs.size_of(record) + len(letter.reason)):
                break
            record.deliveries, record.reason = letter.deliveries, letter.reason
            found.append(record)
    return found


def clear_dead_letters(context: Context, op: ops.OnDeadLetters, after_seq: int) -> list[int]:
    """One step of a redrive or a discard. Returns the numbers that it took off the list."""
    jobs = GroupJobs.existing(context, op.stream, op.group)
    tx, group = jobs.tx, jobs.group
    rights.check_work(context.caller, jobs.stream, group.pattern)
    jobs.end_all_lapsed()
    jobs.save()
    jobs = GroupJobs(context, jobs.stream, group)
    if op.seqs is None:
        wanted = [each.seq for each in sql.dead_letters(tx, group.id, after_seq, ops.TAKE_JOBS)]
    else:
        wanted = [seq for seq in op.seqs if seq > after_seq]
    seqs = sql.remove_dead_letters(tx, group, wanted)
    if not isinstance(op, ops.Redrive):
        sql.remove_copies(tx, group, seqs)
    elif not jobs.stream.queue:
        jobs.put(seqs, Jobs(due_at=jobs.steady))
    else:
        sql.remove_tickets(tx, group.id, seqs)
        for seq in seqs:
            for _, like in leasing.pieces(jobs.stream, list(filter(None, [jobs.record(seq)]))):
                busy = like.job_key and sql.busy_keys(tx, group.id, [like.job_key])
                jobs.put([seq], like._replace(due_at=PARKED if busy else jobs.steady))
    jobs.freed = bool(seqs)
    jobs.save()
    return seqs


@writes
def delete_group(context: Context, op: ops.DeleteGroup) -> None:
    jobs = GroupJobs.existing(context, op.stream, op.group)
    if context.caller.author.id != jobs.group.maker:
        rights.check_manage(context.caller, jobs.stream, "delete a group that another made")
    rights.check_no_queue(jobs.stream, "lose its group")
    sql.remove_group(context.tx, jobs.group.id)
    jobs.freed = True
    jobs.save()
