"""Each agent's last runs, how things stand with it now, and whose words may start it."""

from typing import Literal, NamedTuple

import msgspec

from broker.server.rooms.runner import Context
from broker.server.store import participants
from broker.server.store.base import Transaction
from station_protocol.names import fold
from station_protocol.operations.team import ANY_MEMBER, KEPT_RUNS, Run
from station_protocol.participants import Author

_LISTED = 5000


class Position(NamedTuple):
    """Where a member stood in a room as its run began."""

    read_seq: int = 0
    last_seq: int = 0
    kept: tuple[int, ...] = ()
    """The mentions before `read_seq` that were pending."""


class Runner(msgspec.Struct):
    authors: tuple[str, ...] | None = None
    """Who may wake it, if `station run` has ever served it."""
    run: Run | None = None
    """The latest."""
    summons: bool = False
    positions: dict[int, Position] = {}
    """By room id."""


class Standing(NamedTuple):
    running: int = 0
    state: Literal["", "failed", "held"] = ""
    problem: str = ""


def runner(tx: Transaction, participant: str) -> Runner:
    found = tx.bodies(Runner, "SELECT body FROM runners WHERE participant = ?", participant)
    return found[0] if found else Runner()


def put_runner(tx: Transaction, participant: str, runner: Runner) -> None:
    running = runner.run is not None and runner.run.ended_at is None
    tx.change(
        "INSERT INTO runners VALUES (?, ?, '', '', ?) ON CONFLICT (participant)"
        " DO UPDATE SET running = excluded.running, body = excluded.body",
        *(participant, int(running), msgspec.json.encode(runner).decode()),
    )


def standings(tx: Transaction) -> dict[str, Standing]:
    """Of those who are running, or have a problem."""
    rows = tx.all(
        "SELECT participant, running, state, problem FROM runners"
        " WHERE running = 1 OR state <> '' ORDER BY running DESC LIMIT ?",
        _LISTED,
    )
    return {participant: Standing(*rest) for participant, *rest in rows}


def put_run(tx: Transaction, run: Run) -> None:
    who = run.agent.id
    row = {"participant": who, "id": run.id, "started_at": run.started_at, "body": run}
    tx.put("runs", "participant, id", **row)
    tx.change(
        "DELETE FROM runs WHERE participant = ? AND started_at <= (SELECT started_at FROM runs"
        " WHERE participant = ? ORDER BY started_at DESC LIMIT 1 OFFSET ?)",
        *(who, who, KEPT_RUNS),
    )


def runs_since(tx: Transaction, since: int) -> list[Run]:
    """The newest first."""
    sql = "SELECT body FROM runs WHERE started_at >= ? ORDER BY started_at DESC LIMIT ?"
    return tx.bodies(Run, sql, since, _LISTED)


def may_wake(ctx: Context, who: Author, sleeper: Author, authors: tuple[str, ...]) -> bool:
    """A guest chooses its own names, so only its key's name counts."""
    named = [each.removeprefix("@") for each in authors]
    if who.guest is not None and who.guest != sleeper.guest:
        return fold(who.guest) in map(fold, named) or who.id in named
    if not named or ANY_MEMBER in named or who.kind == "system":
        return True
    return any((found := participants.find(ctx.tx, each)) and found.id == who.id for each in named)


def may_ring(ctx: Context, who: Author) -> bool:
    """Whether the caller takes a ring of theirs. It would otherwise show in its next run."""
    authors = runner(ctx.tx, ctx.me.id).authors if who.guest else None
    return authors is None or may_wake(ctx, who, ctx.me, authors)
