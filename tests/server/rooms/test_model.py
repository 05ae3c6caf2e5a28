"""Sends, reads, joins and restarts, through the library, against a model that only scans a list."""

import asyncio
import secrets
import tempfile
from collections import Counter
from typing import NamedTuple
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from broker import Conflict, Forbidden, InvalidRequest, Station, connect
from broker.server.rooms.log import tallies

NAMES = ("ada", "bob", "cy")
people = st.sampled_from(NAMES)
cursors = st.none() | st.integers(-1, 6)
"""How far before the end of the log."""


class Entry(NamedTuple):
    sender: str
    kind: str
    text: str | None = None


class Conversation(RuleBasedStateMachine):
    def __init__(self, run, deployment, seen):
        super().__init__()
        self.run, self.deployment, self.seen = run, deployment, seen
        self.name = secrets.token_hex(4)
        run(deployment.nodes["ada"].open_room(self.name))
        self.log = [Entry("ada", "room_opened")]
        self.members, self.positions, self.keys = {"ada"}, Counter(), {}

    def room(self, who):
        return self.deployment.nodes[who].room(self.name)

    def cursor(self, back):
        return None if back is None else max(len(self.log) - back, 0)

    def unseen(self, who, after):
        return [
            seq
            for seq, entry in enumerate(self.log, 1)
            if seq > after and entry.sender != who and entry.kind != "reaction_added"
        ]

    def refused(self, error, call):
        self.seen[error.__name__] += 1
        with pytest.raises(error) as refusal:
            self.run(call)
        return refusal.value

    def enter(self, who):
        if who not in self.members:
            self.members.add(who)
            self.log.append(Entry(who, "participant_joined"))

    @rule(who=people)
    def join(self, who):
        self.run(self.room(who).join())
        self.enter(who)

    @rule(who=people)
    def leave(self, who):
        self.run(self.room(who).leave())
        if who in self.members:
            self.members.remove(who)
            self.log.append(Entry(who, "participant_left"))

    @rule(who=people, key=st.sampled_from([None, "a", "b"]), back=cursors, careful=st.booleans())
    def say(self, who, key, back, careful):
        text, after = f"said at {len(self.log)}", self.cursor(back)
        call = self.room(who).say(text, idempotency_key=key, after_seq=after, require_read=careful)
        unseen = self.unseen(who, self.positions[who] if after is None else after)
        if (who, key) in self.keys:
            sent = self.run(call)
            assert (sent.duplicate, sent.message.seq) == (True, self.keys[who, key])
            self.seen["duplicate"] += 1
        elif back == -1:
            self.refused(InvalidRequest, call)
        elif careful and unseen:
            refusal = self.refused(Conflict, call)
            assert (refusal.unseen, [m.seq for m in refusal.missed]) == (len(unseen), unseen[-20:])
        else:
            sent = self.run(call)
            self.enter(who)
            self.log.append(Entry(who, "remark_made", text))
            assert (sent.duplicate, sent.message.seq) == (False, len(self.log))
            assert sent.unseen_before_send == (None if after is None else len(unseen))
            if key is not None:
                self.keys[who, key] = len(self.log)

    @rule(who=people)
    def react(self, who):
        if who in self.members:
            (first,) = self.run(self.room(who).read(before_seq=2)).messages
            self.run(self.room(who).react(first.message_id, str(len(self.log))))
            self.log.append(Entry(who, "reaction_added"))

    @rule(who=people, back=cursors, limit=st.integers(1, 5), waits=st.booleans())
    def read(self, who, back, limit, waits):
        room, after = self.room(who), self.cursor(back)
        options = {"after_seq": after, "limit": limit}
        call = room.wait(0, **options) if waits else room.read(**options)
        if who not in self.members or back == -1:
            self.refused(InvalidRequest if who in self.members else Forbidden, call)
            return
        after = self.positions[who] if after is None else after
        quiet = waits and not self.unseen(who, after)
        expected = [] if quiet else self.log[after : after + limit]
        end = after + len(expected)
        if expected:
            self.positions[who] = max(self.positions[who], end)
        page = self.run(call)
        assert [
            Entry(m.author.name, m.kind, m.text if m.type == "message" else None)
            for m in page.messages
        ] == expected
        assert (page.next_after_seq, page.read_seq) == (end, self.positions[who])
        assert (page.timed_out, page.has_more) == (quiet, not quiet and end < len(self.log))

    @rule(dice=st.integers(0, 5))
    def restart(self, dice):
        if dice == 3:
            self.run(self.deployment.restart())
            self.seen["restart"] += 1

    @invariant()
    def everyone_knows_where_they_stand(self):
        for who in NAMES:
            info = self.run(self.room(who).info())
            assert (info.last_seq, info.joined) == (len(self.log), who in self.members)
            if info.joined:
                position = self.positions[who]
                assert (info.read_seq, info.unread) == (position, len(self.unseen(who, position)))


class Deployment:
    def __init__(self, data_dir):
        self.station, self.nodes = Station(data_dir, port=0), {}

    async def start(self):
        await self.station.start()
        self.nodes = {name: await connect(self.station.url, name=name) for name in NAMES}

    async def stop(self):
        await asyncio.gather(*(node.close() for node in self.nodes.values()))
        await self.station.close()

    async def restart(self):
        await self.stop()
        await self.start()


def test_the_station_agrees_with_the_model():
    seen = Counter()
    with (
        tempfile.TemporaryDirectory() as data_dir,
        mock.patch.object(tallies, "BLOCK", 4),
        asyncio.Runner() as runner,
    ):
        deployment = Deployment(data_dir)
        runner.run(deployment.start())
        try:
            run_state_machine_as_test(
                lambda: Conversation(runner.run, deployment, seen),
                settings=settings(
                    max_examples=20,
                    stateful_step_count=40,
                    derandomize=True,
                    deadline=None,
                    suppress_health_check=list(HealthCheck),
                ),
            )
        finally:
            runner.run(deployment.stop())
    assert set(seen) == {"restart", "duplicate", "Conflict", "Forbidden", "InvalidRequest"}
