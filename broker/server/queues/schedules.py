"""Schedules. A tick stores its job and the time of the next together, so it happens once."""

from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from broker.server.core.caller import Caller
from broker.server.queues import tickets
from broker.server.store.base import Transaction
from broker.server.streams import appending
from broker.server.streams.context import Context, Moment, reads, writes
from broker.server.streams.log import Log, matches
from broker.server.streams.sql import runs
from station_protocol.errors import InvalidRequest, StationError, TooMany
from station_protocol.operations import queues as ops
from station_protocol.operations.groups import KEY_HEADER
from station_protocol.operations.streams import StoredRun
from station_protocol.participants import Author

_DUE_AT_ONCE = 1024


class Row(NamedTuple):
    """`next_at` goes by the wall clock for cron, and by the steady one for an interval."""

    next_at: int
    plan: ops.Schedule
    author: Author
    last_job: str | None = None
    error: str = ""


def _find(tx: Transaction, group: int, name: str | None = None) -> list[Row]:
    """The one of that name, or all."""
    which, named = ("AND name = ?", [name]) if name else ("ORDER BY name", [])
    sql = f"SELECT {', '.join(Row._fields)} FROM queue_schedules WHERE group_id = ? {which}"
    decode = msgspec.msgpack.decode
    return [
        Row(at, decode(plan, type=ops.Schedule), decode(author, type=Author), *rest)
        for at, plan, author, *rest in tx.all(sql, group, *named)
    ]


def _remove(tx: Transaction, group: int, name: str) -> None:
    tx.change("DELETE FROM queue_schedules WHERE group_id = ? AND name = ?", group, name)


def next_tick(plan: ops.Schedule, at: Moment, last: int | None = None) -> int:
    """The first that is still to come."""
    if plan.every is not None:
        step, last = round(plan.every * 1000), at.steady if last is None else last
        return last + step * (max(0, at.steady - last) // step + 1)
    try:
        zone = ZoneInfo(plan.timezone or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidRequest(
            f"{plan.timezone!r} is no time zone; name one like 'Europe/Berlin'"
        ) from None
    try:
        ticks = CronSim(plan.cron or "", datetime.fromtimestamp(at.now // 1000, zone))
        return next(time for each in ticks if (time := int(each.timestamp() * 1000)) > at.now)
    except (CronSimError, StopIteration) as error:
        raise InvalidRequest(
            f"cannot use the cron line {plan.cron!r}: {str(error) or 'it never comes'}; "
            "give minute, hour, day, month and weekday, like '0 3 * * *'"
        ) from None


def schedule(context: Context, op: ops.Schedule) -> ops.ScheduleInfo:
    tx, caller, jobs = context.tx, context.caller, tickets.existing(context, op.queue)
    group = jobs.group.id
    if not matches(jobs.stream.patterns, op.topic):
        raise InvalidRequest(f"{op.topic!r} is not a topic of the queue, which has {op.queue}.>")
    row = Row(next_tick(op, context), op, caller.author)
    for old in _find(tx, group, op.name):
        caller.grants.check_publish(old.plan.topic)
        row = row._replace(last_job=old.last_job)
        if (old.plan.cron, old.plan.timezone, old.plan.every) == (op.cron, op.timezone, op.every):
            row = row._replace(next_at=old.next_at)
        _remove(tx, group, op.name)
    if tx.value("SELECT COUNT(*) FROM queue_schedules WHERE group_id = ?", group) >= ops.SCHEDULES:
        raise TooMany(f"the limit is {ops.SCHEDULES} schedules on one queue; unschedule one")
    plan, author = map(msgspec.msgpack.encode, (op, caller.author))
    when = (row.next_at, plan, int(op.every is None))
    sql = "INSERT INTO queue_schedules VALUES (?, ?, ?, ?, ?, ?, ?, ?, '')"
    tx.change(sql, group, op.name, *when, author, caller.key_id, row.last_job)
    return _describe(context, row)


@writes
def unschedule(context: Context, op: ops.Unschedule) -> bool:
    jobs = tickets.existing(context, op.queue)
    for row in _find(context.tx, jobs.group.id, op.name):
        if tickets.may_follow(context.caller, row.plan.topic):
            context.caller.grants.check_publish(row.plan.topic)
            _remove(context.tx, jobs.group.id, op.name)
            return True
    return False


@reads
def list_schedules(context: Context, op: ops.ListSchedules) -> list[ops.ScheduleInfo]:
    rows = _find(context.tx, tickets.existing(context, op.queue).group.id)
    caller = context.caller
    return [_describe(context, row) for row in rows if tickets.may_follow(caller, row.plan.topic)]


def _describe(at: Moment, row: Row) -> ops.ScheduleInfo:
    plan = row.plan
    return ops.ScheduleInfo(
        name=plan.name,
        topic=plan.topic,
        cron=plan.cron,
        timezone=plan.cron and (plan.timezone or "UTC"),
        every=plan.every,
        key=(plan.headers or {}).get(KEY_HEADER),
        maker=row.author.name,
        next_at=row.next_at + (0 if plan.cron else round(at.now - at.steady, -2)),
        last_job=row.last_job,
        error=row.error,
    )


def coming(tx: Transaction, now: int, steady: int, within: int) -> list[tuple[str, str, str, int]]:
    """The queue, name and key of those that are due soon, and in how many milliseconds."""
    return tx.all(
        "SELECT s.name, p.name, p.key_id,"
        " p.next_at - CAST(CASE WHEN by_cron = 1 THEN ? ELSE ? END AS BIGINT) AS due"
        " FROM queue_schedules p JOIN stream_groups g ON g.id = p.group_id"
        " JOIN streams s ON s.id = g.stream WHERE p.next_at <= ? AND s.name IS NOT NULL"
        " ORDER BY due LIMIT ?",
        *(now, steady, max(now, steady) + within, _DUE_AT_ONCE),
    )


def tick(at: Moment, queue: str, name: str, key: Caller | StationError) -> bool:
    """`key` is what its maker's key is now. False if a full queue leaves the tick still due."""
    jobs = tickets.find(at, queue)
    if jobs is None or not (found := _find(at.tx, jobs.group.id, name)):
        return True
    due_at, plan, author, last_job, last_error = found[0]
    if due_at > (at.now if plan.cron else at.steady):
        return True
    log, next_at, error = Log.existing(at.tx, queue), next_tick(plan, at, due_at), ""
    run = StoredRun(0, 1, plan.topic, ops.as_run(plan.payload), author.id, at.now, plan.headers)
    try:
        if isinstance(key, StationError):
            raise key
        key.grants.check_publish(plan.topic)
    except StationError as refusal:
        error = f"it is stopped: {refusal.message}"
    else:
        if log.room_for([run]) < runs.size_of(run):
            error, next_at = appending.full(log.stream).message, due_at
        else:
            log.add([run])
            last_job = ops.ticket_id(run.numbers()[0], run.stored_at)
    if (next_at, error) != (due_at, last_error):
        at.tx.change(
            "UPDATE queue_schedules SET next_at = ?, last_job = ?, error = ?"
            " WHERE group_id = ? AND name = ?",
            *(next_at, last_job, error, jobs.group.id, name),
        )
    return next_at > due_at
