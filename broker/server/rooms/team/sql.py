"""Each agent's last runs, and in `runners` how things stand with it now."""

from typing import Literal, NamedTuple

import msgspec

from broker.server.store.base import Transaction
from station_protocol.operations.team import KEPT_RUNS, Run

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
    row = tx.one("SELECT body FROM runners WHERE participant = ?", participant)
    return Runner() if row is None else msgspec.json.decode(row[0], type=Runner)


def put_runner(tx: Transaction, participant: str, runner: Runner) -> None:
    running = runner.run is not None and runner.run.ended_at is None
    tx.change(
        "INSERT INTO runners VALUES (?, ?, '', '', ?) ON CONFLICT (participant)"
        " DO UPDATE SET running = excluded.running, body = excluded.body",
        *(participant, int(running), msgspec.json.encode(runner).decode()),
    )


def set_problem(tx: Transaction, participant: str, state: str, problem: str) -> None:
    sql = "UPDATE runners SET state = ?, problem = ? WHERE participant = ?"
    tx.change(sql, state, problem, participant)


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
    tx.change(
        "INSERT INTO runs VALUES (?, ?, ?, ?)"
        " ON CONFLICT (participant, id) DO UPDATE SET body = excluded.body",
        *(who, run.id, run.started_at, msgspec.json.encode(run).decode()),
    )
    tx.change(
        "DELETE FROM runs WHERE participant = ? AND started_at <= (SELECT started_at FROM runs"
        " WHERE participant = ? ORDER BY started_at DESC LIMIT 1 OFFSET ?)",
        *(who, who, KEPT_RUNS),
    )


def runs_since(tx: Transaction, since: int) -> list[Run]:
    """The newest first."""
    sql = "SELECT body FROM runs WHERE started_at >= ? ORDER BY started_at DESC LIMIT ?"
    return [msgspec.json.decode(body, type=Run) for (body,) in tx.all(sql, since, _LISTED)]


def drop_runs_before(tx: Transaction, moment: int) -> None:
    tx.change("DELETE FROM runs WHERE started_at < ?", moment)
