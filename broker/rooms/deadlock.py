"""Cycles among waits on questions, in which each waiter mentions the next."""

from collections import defaultdict, deque

import msgspec

from broker.rooms import admission
from broker.rooms.caller import Caller
from broker.rooms.log import Log
from broker.rooms.peers import Peers
from broker.rooms.runner import Context, RuleRunner
from broker.rooms.watches import Waiting, Watches
from broker.store.rooms import entries

_QUESTION = "rooms.questions"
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
        peers.answer(_QUESTION, lambda _: msgspec.msgpack.encode(self._questions()))

    async def closed_by(self, caller: Caller, wait: Waiting) -> str | None:
        """Who waits on whom, if this wait is the newest of a cycle. Safe to cancel."""
        elsewhere = await self._peers.ask(_QUESTION, b"")
        waits = self._questions() + [other for answer in elsewhere for other in _decode(answer)]
        older = [w for w in waits if (w.since, w.who.id) < (wait.since, wait.who.id)]
        if find_cycle(wait, older) is None:
            return None
        return await self._runner.read(caller, _report, wait, older)

    def _questions(self) -> list[Waiting]:
        return [wait for wait in self._watches.shown() if wait.question is not None]


def _report(ctx: Context, newest: Waiting, older: list[Waiting]) -> str | None:
    """A wait may have had its reply and not yet have woken, so the log has the last word."""
    while (cycle := find_cycle(newest, older)) is not None:
        over = [wait for wait in cycle if _is_over(ctx, wait)]
        if newest in over:
            break
        if not over:
            links = [
                f"{wait.who.name} waits on {awaited.who.name}{_where(ctx, wait)}"
                for wait, awaited in zip(cycle, [*cycle[1:], newest], strict=True)
            ]
            return (
                f"deadlock: {'; '.join(links)}. Your wait was the newest, so it was ended: "
                "answer what you were asked (pending() lists it), then wait again"
            )
        older = [wait for wait in older if wait not in over]
    return None


def _is_over(ctx: Context, wait: Waiting) -> bool:
    log = Log.find(ctx, wait.topic or "")
    if log is None or wait.question is None or log.room.closed:
        return True
    named = wait.question.message_id if wait.question.direct else None
    reply = entries.first_reply(ctx.tx, log.room.id, wait.who.id, wait.question.seq, named)
    return reply is not None or wait.who.id not in log.roster()


def _where(ctx: Context, wait: Waiting) -> str:
    if wait.topic and wait.question and admission.may_name(ctx, wait.topic):
        return f" (seq {wait.question.seq} in {wait.topic})"
    return ""
