"""Cycles among waits on questions, in which each waiter has asked the next."""

from collections import defaultdict, deque

import msgspec

from broker.server.core.caller import Caller
from broker.server.core.peers import Peers
from broker.server.rooms.log.log import Log
from broker.server.rooms.log.sql import entries
from broker.server.rooms.membership import admission
from broker.server.rooms.runner import Context, RuleRunner
from broker.server.rooms.watches import Waiting, Watches

_QUESTION = "rooms.questions"
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Waiting]).decode


def find_cycle(newest: Waiting, others: list[Waiting]) -> list[Waiting] | None:
    """The shortest chain of waits that starts with `newest` and leads back to its waiter."""
    by_waiter: dict[str, list[Waiting]] = defaultdict(list)
    for wait in others:
        by_waiter[wait.who.id].append(wait)
    chains = deque([[newest]])
    while chains:
        chain = chains.popleft()
        question = chain[-1].question
        for awaited in question.put_to if question else ():
            if awaited == newest.who.id:
                return chain
            chains.extend([*chain, wait] for wait in by_waiter.pop(awaited, ()))
    return None


class Deadlocks:
    def __init__(self, runner: RuleRunner, watches: Watches, peers: Peers) -> None:
        self._runner = runner
        self._watches = watches
        self._peers = peers
        peers.answer(_QUESTION, lambda ids: _encode(watches.questions_of(ids.decode().split())))

    async def closed_by(self, caller: Caller, wait: Waiting) -> str | None:
        """Who waits on whom, if this wait is the newest of a cycle. Safe to cancel."""
        waits = await self._reached_from(wait)
        older = [w for w in waits if (w.since, w.who.id) < (wait.since, wait.who.id)]
        if find_cycle(wait, older) is None:
            return None
        return await self._runner.read(caller, _report, wait, older)

    async def _reached_from(self, start: Waiting) -> list[Waiting]:
        """The waits of those whom `start` waits on, and so on. No other can be in its cycle."""
        found: list[Waiting] = []
        newest, seen = [start], {start.who.id}
        while ids := {who for w in newest if w.question for who in w.question.put_to} - seen:
            seen |= ids
            elsewhere = await self._peers.ask(_QUESTION, " ".join(ids).encode())
            newest = self._watches.questions_of(ids)
            newest += (other for answer in elsewhere for other in _decode(answer))
            found += newest
        return found


def _report(ctx: Context, newest: Waiting, older: list[Waiting]) -> str | None:
    """A wait may have had its reply and not yet have woken, so the log has the last word."""
    while (cycle := find_cycle(newest, older)) is not None:
        pairs = list(zip(cycle, [*cycle[1:], newest], strict=True))
        over = [wait for wait, awaited in pairs if _is_over(ctx, wait, awaited.who.id)]
        if newest in over:
            break
        if not over:
            links = [
                f"{wait.who.name} waits on {awaited.who.name}{_where(ctx, wait)}"
                for wait, awaited in pairs
            ]
            return (
                f"deadlock: {'; '.join(links)}. Your wait was the newest, so it was ended: "
                "answer what you were asked (it is among what is pending), then wait again"
            )
        older = [wait for wait in older if wait not in over]
    return None


def _is_over(ctx: Context, wait: Waiting, awaited: str) -> bool:
    log, question = Log.find(ctx, wait.topic or ""), wait.question
    if log is None or question is None or log.room.closed or wait.who.id not in log.roster():
        return True
    sent = entries.find(ctx.tx, log.room.id, question.seq)
    if sent is None:
        return True
    replies = entries.replies(
        ctx.tx, log.room.id, sent, sent.seq, direct=question.direct, count=question.count
    )
    return len(replies) == question.count or any(reply.sender == awaited for reply in replies)


def _where(ctx: Context, wait: Waiting) -> str:
    if wait.topic and wait.question and admission.may_name(ctx, wait.topic):
        return f" (seq {wait.question.seq} in {wait.topic})"
    return ""
