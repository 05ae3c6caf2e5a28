"""The morning's view of a room: what was finished, what is stuck and why, and what failed."""

from typing import NamedTuple

from msgspec.structs import replace

from broker.server.rooms import bounds
from broker.server.rooms.log import entries, mentions
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import admission, brakes, members, rooms
from broker.server.rooms.runner import Context
from broker.server.rooms.team import runners
from broker.server.rooms.team.runners import may_wake
from broker.server.rooms.work import asks
from broker.server.rooms.work.results import status_of
from broker.server.store import participants
from station_protocol.operations.team import Finished, GetDigest, RoomDigest, Run, Unfinished
from station_protocol.operations.work import Item
from station_protocol.participants import Author

_SHOWN, _COUNTED = bounds.SHOWN_IN_OVERVIEW, 10 * bounds.COUNTED_PER_ROOM
_ROOMS = 20


def digests(ctx: Context, op: GetDigest, present: set[str]) -> list[RoomDigest]:
    since = ctx.now - round(op.since * 1000)
    runs, standings, found = runners.runs_since(ctx.tx, since), runners.standings(ctx.tx), []
    for room in admission.overseen(ctx, op.room):
        view = _View(ctx, room, present, standings).digest(since, runs)
        lists = (view.finished, view.working, view.stuck, view.failed, view.waiting)
        if op.room or any(lists) or (room.last_at >= since and brakes.is_on(room, automated=True)):
            found.append(view)
        if len(found) == _ROOMS:
            break
    return found


class _View(NamedTuple):
    ctx: Context
    room: rooms.Room
    present: set[str]
    standings: dict[str, runners.Standing]

    def digest(self, since: int, all_runs: list[Run]) -> RoomDigest:
        ctx, tx, room = self.ctx, self.ctx.tx, self.room
        runs = [
            run for run in all_runs if room.topic in run.news and run.started_at >= room.opened_at
        ]
        done = tx.all(
            "SELECT t.seq, result_seq FROM tasks t JOIN entries e ON e.room = t.room"
            " AND e.seq = result_seq WHERE t.room = ? AND state = 'done' AND stored_at >= ?"
            " ORDER BY result_seq DESC LIMIT ?",
            *(room.id, since, _COUNTED),
        )
        seqs = [] if room.closed else [seq for seq, _ in asks.newest(tx, room.id, _COUNTED)]
        audiences = asks.audiences(tx, room.id, seqs) if seqs else {}
        known = members.authors(tx, room.id, {who for each in audiences.values() for who in each})
        working, stuck, waiting = [], [], []
        for item in asks.items(ctx, room.id, seqs):
            whose = [known[who] for who in audiences[item.seq] if who in known]
            if any(map(self._is_reader, whose)):
                waiting.append(item)
            elif busy := [who.name for who in whose if self._standing(who).running]:
                working.append(Unfinished(item, f"{busy[0]} is running"))
            else:
                stuck.append(Unfinished(item, self._why_stuck(item, whose)))
        unread: set[int] = set()
        for reader in (ctx.me.id, *members.people(tx, room.id, _SHOWN * ctx.caller.operator)):
            read_seq = members.seat(tx, room.id, reader).read_seq
            unread.update(mentions.addressed(tx, room.id, reader, read_seq, 0, None, 2 * _SHOWN))
        waiting += [
            item
            for item in asks.items(ctx, room.id, [seq for seq in unread if seq not in audiences])
            if item.kind not in ("result_reported", "run_failed", "run_held", "budget_spent")
        ]
        failed = [run for run in runs if run.outcome not in ("done", "running")]
        counts = (len(done), len(working), len(stuck), len(failed), len(waiting))
        names = ("finished", "working", "stuck", "failed", "waiting")
        return RoomDigest(
            room_topic=room.topic,
            brake=brakes.brake(ctx, room),
            finished=self._finished(dict(done[:_SHOWN])),
            working=working[:_SHOWN],
            stuck=stuck[:_SHOWN],
            failed=[_in_room(run, room.topic) for run in failed[:_SHOWN]],
            waiting=waiting[:_SHOWN],
            run_count=len(runs),
            left_out={n: c - _SHOWN for n, c in zip(names, counts, strict=True) if c > _SHOWN},
        )

    def _finished(self, result_seqs: dict[int, int]) -> list[Finished]:
        ctx, room = self.ctx, self.room
        log = Log.find(ctx, room.topic) or Log(ctx, room)
        results = {each.seq: each for each in entries.at(ctx.tx, room.id, [*result_seqs.values()])}
        return [
            Finished(task, status_of(ctx, log, results[result_seqs[task.seq]]))
            for task in asks.items(ctx, room.id, [*result_seqs])
        ]

    def _is_reader(self, who: Author) -> bool:
        """Whoever runs the station stands for the people in it."""
        return who.id == self.ctx.me.id or (who.kind == "human" and self.ctx.caller.operator)

    def _standing(self, who: Author) -> runners.Standing:
        return self.standings.get(who.id, runners.Standing())

    def _why_stuck(self, item: Item, whose: list[Author]) -> str:
        if item.state == "declined":
            return f"it was declined, and is back with {item.author.name}"
        if not whose:
            absent = ", ".join(item.waiting_on)
            return f"{absent} has not joined" if absent else "nobody has taken it"
        who = whose[0]
        tx = self.ctx.tx
        authors, sleeper = runners.runner(tx, who.id).authors, participants.get(tx, who.id) or who
        if authors is not None and not may_wake(self.ctx, item.author, sleeper, authors):
            return f"{item.author.label} may not start {who.name}; see its --from"
        if self._standing(who).state == "failed":
            return f"{who.name}'s last run: {self._standing(who).problem}"
        if who.kind != "human" and brakes.is_on(self.room, automated=True):
            return "the room is paused" if self.room.paused else "the budget is spent"
        if who.id not in self.present:
            return f"{who.name} is offline"
        asked = asks.asked_by(tx, self.room.id, who.id, 1)
        if asked and asked[0] > item.seq:
            return f"{who.name} waits for #{asked[0]}"
        problem = self._standing(who).problem
        return f"{who.name}'s last run: {problem}" if problem else f"{who.name} has it, and is idle"


def _in_room(run: Run, topic: str) -> Run:
    return replace(run, news={topic: run.news[topic]})
