"""`station digest` and `station runs`: how the agents have done."""

from collections import Counter
from typing import Annotated

from broker.cli import jsonlines, terminal
from broker.cli.client import Client
from broker.cli.command import command
from broker.cli.plain import lists
from broker.cli.quantities import ago, counted, show_duration
from broker.cli.tables import Styled
from broker.cli.terminal import paint
from station_protocol.arguments import room_name
from station_protocol.operations.team import GetDigest, ListRuns, RoomDigest, Run
from station_protocol.operations.work import Item

_ROOM = "[ROOM]  Default: all of yours."
_LINES = 30
_TEXT_CHARS = 50


@command("digest", room=_ROOM, since="How far to look back. Default: 12h.")
async def digest(
    client: Client, op: GetDigest, all: Annotated[bool, "Also what does not fit a screen."] = False
) -> None:
    """Show what was finished, what is stuck and why, what failed, and what waits for you."""
    found = await client.call(op)
    if client.json:
        jsonlines.emit_each(found)
        return
    if not found:
        terminal.note(f"nothing is open, and nothing ended in the last {show_duration(op.since)}")
    rooms = [(each, _sections(each)) for each in found]
    lengths = [len(lines) for _, sections in rooms for lines in sections.values()]
    most = max(lengths, default=0)
    while most > 3 and not all and sum(min(length, most) for length in lengths) > _LINES:
        most -= 1
    for each, sections in rooms:
        runs = f"{counted(each.run_count, 'run')} in the last {show_duration(op.since)}"
        terminal.out(f"{paint(room_name(each.room_topic), 'bold')}: {runs}")
        if each.brake and (each.brake.paused or each.brake.left == 0):
            why = "it is paused" if each.brake.paused else "the budget is spent"
            resume = f"station room resume {room_name(each.room_topic)}"
            terminal.out(paint(f"The agents have stopped: {why}. To go on: {resume}", "yellow"))
        for (field, title, colour), lines in sections.items():
            more = max(len(lines) - most, 0) + each.left_out.get(field, 0)
            if lines:
                terminal.out(paint(title, f"bold {colour}"))
            for line in lines[:most] + [f"and {more} more"] * bool(more):
                terminal.out(f"  {terminal.clean(line)}")


@lists(
    ListRuns,
    "AGENT|STARTED|TOOK|FOR|OUTCOME|HOW",
    "no runs",
    room=_ROOM,
    who="NAME  Only this agent's.",
    limit="N  For each agent.",
)
def _run(run: Run) -> tuple[object, ...]:
    """List the agents' last runs, and how each ended."""
    news = "; ".join(f"{room_name(topic)} {_seqs(seqs)}" for topic, seqs in run.news.items())
    took = run.ended_at and show_duration((run.ended_at - run.started_at) / 1000)
    outcome = Styled(run.outcome, "green" if run.outcome in ("done", "running") else "red")
    return Styled(run.agent.name, "bold"), ago(run.started_at), took, news, outcome, run.summary


def _sections(room: RoomDigest) -> dict[tuple[str, str, str], list[str]]:
    failures = Counter((run.agent.name, run.outcome) for run in room.failed)
    last = {(run.agent.name, run.outcome): run for run in reversed(room.failed)}
    return {
        ("waiting", "Waiting for you", "yellow"): [
            f"{_item(each)} (from {each.author.label})" for each in room.waiting
        ],
        ("stuck", "Stuck", "red"): [f"{_item(each.item)}: {each.reason}" for each in room.stuck],
        ("failed", "Failed runs", "red"): [
            f"{key[0]}, {counted(count, 'run')}, the last {ago(last[key].started_at)} "
            f"for {_seqs(last[key].news[room.room_topic])}: {last[key].summary}"
            for key, count in failures.items()
        ],
        ("working", "Under way", "cyan"): [f"{_item(e.item)}: {e.reason}" for e in room.working],
        ("finished", "Finished", "green"): [
            f"{_item(each.task)}: #{each.result.seq} by {each.result.author.label}, "
            f"{_short(each.result.preview)} ({each.result.status}"
            f"{''.join(f', blocker {id}' for id in each.result.blockers[:3])})"
            for each in reversed(room.finished)
        ],
    }


def _item(item: Item) -> str:
    return f"#{item.seq} {_short(item.preview)}"


def _short(text: str) -> str:
    line = " ".join(text.split())
    return f'"{line}"' if len(line) <= _TEXT_CHARS else f'"{line[: _TEXT_CHARS - 3]}..."'


def _seqs(seqs: list[int]) -> str:
    return " ".join(f"#{seq}" for seq in seqs[-3:])
