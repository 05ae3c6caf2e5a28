"""The rules of a queue and its jobs: its settings, and each job's status, result and cancelling."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import cast
from zlib import crc32

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from broker.server.core.caller import Caller
from broker.server.store.base import PLENTY, Transaction
from broker.server.streams import appending, managing, pruning, rights, slices
from broker.server.streams.context import FREED, Context, Moment, fresh_number, reads, writes
from broker.server.streams.groups import leasing, sql
from broker.server.streams.groups.group import GroupJobs
from broker.server.streams.groups.sql import FOREVER, Group, Ticket
from broker.server.streams.log import Log, current
from broker.server.streams.reading import PAGE_BYTES, Budget
from broker.server.streams.sql import catalog, repeats, runs, topics
from broker.server.streams.sql.catalog import Stream
from station_protocol.errors import Conflict, NotFound
from station_protocol.operations import queues as ops
from station_protocol.operations.groups import MAX_DELIVERIES, TAKE_JOBS
from station_protocol.operations.queues import FINISHED, GROUP, seq_of, ticket_id
from station_protocol.operations.streams import Appended, OpenStream, unless_unset


def find(at: Moment, name: str) -> GroupJobs | None:
    log = Log.find(at.tx, name)
    if log and log.stream.queue and (group := sql.find_group(at.tx, log.stream.id, GROUP)):
        return GroupJobs(at, current(at.tx, name), group)
    return None


def existing(context: Context, name: str) -> GroupJobs:
    _check_queue(context, name)
    return GroupJobs.existing(context, name, GROUP)


def _check_queue(context: Context, name: str) -> None:
    """A key that has no right to a queue cannot tell whether it is there."""
    rights.check_see(context.caller, Stream(0, name, "", 0, (f"{name}.>",)))
    if not ((log := Log.find(context.tx, name)) and log.stream.queue):
        raise NotFound(f"there is no queue {name!r}; open it first")


def may_follow(caller: Caller, topic: str) -> bool:
    return bool(rights.usable(caller, [topic]))


def open_queue(context: Context, op: ops.OpenQueue) -> ops.QueueInfo:
    """Runs in the scope of all streams."""
    tx = context.tx
    is_new = Log.find(tx, op.queue) is None
    managing.open_stream(context, OpenStream(op.queue))
    stream = Log.existing(tx, op.queue).stream
    if is_new:
        stream.queue_bytes = PLENTY
        group = Group(fresh_number(), stream.id, GROUP, stream.maker, None, MAX_DELIVERIES, 0)
        group.moved_at, group.keep_results_ms = context.now, ops.KEEP_RESULTS * 1000
        sql.add_group(tx, group)
        return _set(context, GroupJobs(context, stream, group), op)
    if not stream.queue:
        raise Conflict(f"{op.queue!r} is a stream, and no queue; choose another name")
    info = _describe(context, GroupJobs(context, stream, sql.groups_of(tx, stream.id)[0]))
    names = ("max_bytes", "max_deliveries", "rate", "keep_results")
    given = {name: (unless_unset(getattr(op, name)), getattr(info, name)) for name in names}
    managing.check_same(f"the queue {op.queue!r}", **given)
    return info


@writes
def update(context: Context, op: ops.UpdateQueue) -> ops.QueueInfo:
    jobs = existing(context, op.queue)
    rights.check_manage(context.caller, jobs.stream, "change it")
    managing.audited(context, "change", jobs.stream)
    return _set(context, jobs, op)


def _set(context: Context, jobs: GroupJobs, op: ops.OpenQueue | ops.UpdateQueue) -> ops.QueueInfo:
    stream, group = jobs.stream, jobs.group
    if op.max_bytes is not UNSET:
        stream.queue_bytes = min(op.max_bytes or PLENTY, PLENTY)
    catalog.save_queue_bytes(jobs.tx, stream)
    group.max_deliveries = op.max_deliveries or group.max_deliveries
    if op.keep_results is not None:
        group.keep_results_ms = round(op.keep_results * 1000)
    if (rate := unless_unset(op.rate, group.rate)) != group.rate:
        group.rate, group.rate_at, jobs.freed = rate and float(rate), 0, True
    jobs.save()
    return _describe(context, jobs)


@reads
def describe(context: Context, op: ops.DescribeQueue) -> ops.QueueInfo:
    return _describe(context, existing(context, op.queue))


@reads
def list_queues(context: Context, op: ops.ListQueues) -> list[ops.QueueInfo]:
    return [
        _describe(context, GroupJobs(context, stream, sql.groups_of(context.tx, stream.id)[0]))
        for stream in catalog.every(context.tx)
        if stream.queue and rights.may_see(context.caller, stream)
    ]


def _describe(context: Context, jobs: GroupJobs) -> ops.QueueInfo:
    stream, group = jobs.stream, jobs.group
    settings = ops.QueueInfo(
        name=stream.name,
        max_bytes=None if stream.queue_bytes == PLENTY else stream.queue_bytes,
        max_deliveries=group.max_deliveries,
        rate=group.rate,
        keep_results=group.keep_results_ms / 1000,
        maker=stream.maker,
    )
    if not rights.may_count(context.caller, stream):
        return replace(settings, partial=True)
    info = jobs.describe()
    return replace(
        settings,
        waiting=info.lag - info.held,
        running=info.held,
        oldest_held=info.oldest_held,
        dead_letters=group.dead_letters,
        done=group.done,
        failed=group.failed,
        cancelled=group.cancelled,
        bytes=stream.bytes + group.copied_bytes,
        moved_at=group.moved_at,
        workers=info.workers,
    )


def submit(
    context: Context, op: ops.Submit, checked: list[appending.Checked | Appended]
) -> list[Appended]:
    if not ((log := Log.find(context.tx, op.stream)) and log.stream.queue):
        _check_queue(context, op.stream)
    answers = appending.append(context, op, checked)
    for at, (each, answer) in enumerate(zip(checked, answers, strict=True)):
        if isinstance(each, appending.Checked) and each.rows[0].seqs == answer.seq != 0:
            answers[at] = replace(answer, stored_at=each.rows[0].stored_at)
        elif answer.seq and (ticket := _ticket(existing(context, op.stream), answer.seq)):
            answers[at] = replace(answer, stored_at=ticket.stored_at)
    return answers


def _ticket(jobs: GroupJobs, seq: int) -> Ticket | None:
    """As it would be stored, if it is not."""
    tx, group = jobs.tx, jobs.group
    stored = sql.tickets(tx, group.id, [seq], PLENTY).get(seq)
    if (stored and stored.state in FINISHED) or not 0 < seq <= jobs.stream.last_seq:
        return stored
    for row in sql.from_seq(tx, group.id, seq, seq, 1):
        held = row.lease is not None and row.due_at > jobs.steady
        deliveries = row.deliveries - (row.lease is not None and not held and seq > row.begun_seq)
        state, error = ("running", "") if held else ("waiting", row.reason)
        facts = (row.topic or "", row.job_key, row.stored_at, 0, deliveries, error)
        progress = stored and stored.progress
        return None if row.cancelled else Ticket(seq, state, *facts, progress=progress)
    letters = sql.dead_letters(tx, group.id, seq - 1, 1, seq)
    if (letters or seq > group.taken_seq) and (run := jobs.record(seq)):
        topic, key = run.each_topic()[0], leasing.key_of(run)
        found = Ticket(seq, "waiting", topic, key, run.stored_at, 0, 0)
        for _, deliveries, reason in letters:
            found = found._replace(state="failed", deliveries=deliveries, error=reason)
        return found
    return None


def _known(context: Context, jobs: GroupJobs, id: str) -> Ticket:
    ticket = _ticket(jobs, seq_of(id))
    if not (ticket and id == _id_of(ticket) and may_follow(context.caller, ticket.topic)):
        raise ops.no_job(jobs.stream.name, id)
    return ticket


def _id_of(ticket: Ticket) -> str:
    return ticket_id(ticket.seq, ticket.stored_at)


def _status(context: Context, jobs: GroupJobs, ticket: Ticket) -> ops.JobStatus:
    grants, record = context.caller.grants, None
    if ticket.state not in ("done", "cancelled") and (
        grants.may_read(ticket.topic) or grants.may_serve(ticket.topic)
    ):
        record = jobs.record(ticket.seq)
    error, traceback = ops.split_reason(ticket.error)
    return ops.JobStatus(
        id=_id_of(ticket),
        state=cast(ops.State, ticket.state),
        topic=ticket.topic,
        key=ticket.job_key,
        deliveries=ticket.deliveries,
        submitted_at=ticket.stored_at,
        finished_at=ticket.finished_at or None,
        error=error,
        traceback=traceback,
        payload=bytes(slices.split_payloads(record.payloads)[0]) if record else None,
        progress=ticket.progress,
        result=ticket.result,
        version=crc32(msgspec.msgpack.encode(ticket)),
    )


def describe_job(context: Context, op: ops.DescribeJob) -> ops.JobStatus:
    jobs = existing(context, op.queue)
    return _status(context, jobs, _known(context, jobs, op.id))


def outcomes(
    caller: Caller, ids: dict[int, list[str]], found: Iterable[Ticket]
) -> list[ops.Outcome]:
    """Of those that are finished, until a page is full."""
    told: list[ops.Outcome] = []
    room, allowed = PAGE_BYTES, dict[str, bool]()
    for ticket in found:
        if ticket.state in FINISHED:
            if ticket.topic not in allowed:
                allowed[ticket.topic] = may_follow(caller, ticket.topic)
            own = allowed[ticket.topic] and ticket_id(ticket.seq, ticket.stored_at)
            ending = (cast(ops.State, ticket.state), ticket.result, ticket.error)
            for id in ids[ticket.seq]:
                told.append(ops.Outcome(id, *ending) if id == own else ops.Outcome(id))
            if (room := room - len(ticket.result or ticket.error) - 64) <= 0:
                break
    return told


def await_jobs(context: Context, name: str, ids: dict[int, list[str]]) -> list[ops.Outcome]:
    jobs = existing(context, name)
    tx, group = jobs.tx, jobs.group
    stored = sql.tickets(tx, group.id, list(ids), PAGE_BYTES)
    if told := outcomes(context.caller, ids, stored.values()):
        return told
    row = sql.Jobs(1)
    for seq in sorted(ids):  # Is any of them gone, or a dead letter that has outlived its ticket?
        if not (seq <= row.last_seq or group.taken_seq < seq <= jobs.stream.last_seq):
            row = next(iter(sql.from_seq(tx, group.id, seq, seq, 1)), row)
            if seq > row.last_seq:
                if ticket := _ticket(jobs, seq):
                    told += outcomes(context.caller, ids, [ticket])
                else:
                    told += map(ops.Outcome, ids[seq])
                if len(told) >= ops.LISTED_JOBS // 4:
                    break
    return told


@writes
def cancel(context: Context, op: ops.CancelJob) -> bool:
    """A running job stays its worker's, and keeps its key busy, until the handler has ended."""
    jobs = existing(context, op.queue)
    tx, stream, ticket = jobs.tx, jobs.stream, _known(context, jobs, op.id)
    seq = ticket.seq
    context.caller.grants.check_publish(ticket.topic)
    if ticket.state in FINISHED:
        return ticket.state == "cancelled"
    rows = sql.from_seq(tx, jobs.group.id, seq, seq, 1)
    untaken = sql.Jobs(topic=ticket.topic, job_key=ticket.job_key, stored_at=ticket.stored_at)
    row = rows[0] if rows else untaken
    jobs.conclude(row._replace(deliveries=ticket.deliveries), [seq], "cancelled")
    if rows:
        jobs.take_out(row, seq)
        if ticket.state == "running":
            jobs.put([seq], row._replace(cancelled=1))
            tx.announce(FREED, f"{stream.name} {GROUP} {(row.lease or '')[:16]}")
        else:
            jobs.finish(row, [seq], None)
    elif run := runs.holding(tx, stream.id, seq):
        kept = [at for at, each in enumerate(run.numbers()) if each != seq]
        pruning.rewrite(tx, stream, run, slices.parts(run, [kept]))
        topics.remove(tx, stream.id, ticket.topic, seq)
        catalog.save_extent(tx, stream)
        jobs.group.skipped += 1
    jobs.save()
    return True


@reads
def list_jobs(context: Context, op: ops.ListJobs) -> ops.JobPage:
    jobs = existing(context, op.queue)
    if not context.caller.grants.may_read(jobs.stream.patterns[0]):
        rights.check_work(context.caller, jobs.stream, None)
    found: list[ops.JobStatus] = []
    budget, cursor = Budget(), op.after
    for seq, time in islice(_in_state(jobs, op), op.limit):
        if (ticket := _ticket(jobs, seq)) and ticket.state == op.state:
            status = _status(context, jobs, ticket)
            if not budget.spend(len(msgspec.msgpack.encode(status))):
                return ops.JobPage(found, cursor)
            found.append(status)
        cursor = ticket_id(seq, time)
    more = next(_in_state(jobs, replace(op, after=cursor)), None)
    return ops.JobPage(found, cursor if more else None)


def _in_state(jobs: GroupJobs, op: ops.ListJobs) -> Iterator[tuple[int, int]]:
    """Each one's seq and, where they go by that, the time of its end."""
    tx, group, after = jobs.tx, jobs.group, seq_of(op.after) if op.after else 0
    if op.state in ("done", "cancelled"):
        before = (int(op.after.partition("-")[2], 16) if op.after else FOREVER, after)
        yield from ((seq, at) for at, seq in sql.ended(tx, group.id, op.state, before, op.limit))
    elif op.state == "failed":
        yield from ((each.seq, 0) for each in sql.dead_letters(tx, group.id, after, op.limit))
    elif op.state == "running":
        held = sorted(row for row in sql.leased(tx, group.id) if row.due_at > jobs.steady)
        yield from ((seq, 0) for row in held for seq in row.seqs if seq > after)
    else:
        while rows := sql.from_seq(tx, group.id, after + 1, FOREVER, op.limit):
            for row in rows:
                if row.lease is None or row.due_at <= jobs.steady:
                    yield from ((seq, 0) for seq in row.seqs[max(0, after + 1 - row.first_seq) :])
            after = rows[-1].last_seq
        after = max(after, group.taken_seq)
        for run in jobs.records(after, jobs.stream.last_seq, op.limit, Budget())[0]:
            yield from ((seq, 0) for seq in run.numbers())


def untidy(tx: Transaction, now: int) -> list[tuple[str, int, bool]]:
    """Each queue, how far its log has been taken, and whether it has tickets that are too old."""
    return tx.all(
        "SELECT s.name, g.taken_seq, EXISTS (SELECT 1 FROM queue_tickets WHERE group_id = g.id"
        "  AND state IN ('done', 'failed', 'cancelled') AND finished_at <= ? - g.keep_results_ms)"
        " FROM streams s JOIN stream_groups g ON g.stream = s.id"
        " WHERE s.queue_bytes > 0 AND s.name IS NOT NULL",
        now,
    )


def tidy(at: Moment, name: str, through_seq: int) -> bool:
    """One step of removing finished jobs from the log, and old tickets. True if there is more."""
    if (jobs := find(at, name)) is None:
        return False
    tx, stream, group = at.tx, jobs.stream, jobs.group
    before = (at.now - group.keep_results_ms, FOREVER)
    old = [
        seq for state in FINISHED for _, seq in sql.ended(tx, group.id, state, before, TAKE_JOBS)
    ]
    sql.remove_tickets(tx, group.id, old)
    repeats.remove_keys_at(tx, stream.id, old)
    through_seq = min(through_seq, group.taken_seq)
    more = through_seq >= stream.first_seq and pruning.prune(tx, stream, through_seq=through_seq)
    return more or len(old) >= TAKE_JOBS
