"""Tasks, addressees, lanes, rings and removals, against a model that holds a few dicts."""

import asyncio
import secrets
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from broker.server.store.open import open_store
from station_protocol.errors import StationError
from station_protocol.operations.messages import Say
from station_protocol.operations.presence import AnswerRing, RingPeer
from station_protocol.operations.rooms import Invite, Join, Leave, ListMembers, OpenRoom, Remove
from station_protocol.operations.work import GetOverview, ListTasks, UpdateTask
from tests.server.rooms.harness import Site

NAMES = ("ada", "bob", "cy", "dee")
"""The first opens the room and stays. The last is a human."""
registry = st.sampled_from(NAMES[1:])
picks = st.integers(0, 11)


@dataclass
class Task:
    author: str
    holders: set
    exclusive: bool
    state: str = "open"
    result: int | None = None


class Team(RuleBasedStateMachine):
    def __init__(self, run, site, people, seen):
        super().__init__()
        self.run, self.site, self.people, self.seen = run, site, people, seen
        self.room = secrets.token_hex(4)
        self.members, self.removed = set(NAMES), set()
        """`removed` holds those who have had no invitation, and accepted no ring made, since."""
        self.rings, self.tasks, self.questions, self.results = [], {}, {}, []
        self.lanes, self.keys = {}, {}
        self.call("ada", OpenRoom(self.room))
        for who in NAMES[1:]:
            self.call(who, Join(self.room))

    def teardown(self):
        self.run(self.site.pass_time(86_400))

    def call(self, who, op, allowed=True):
        async def call():
            return await self.people[who](op)

        self.seen[type(op).__name__, bool(allowed)] += 1
        try:
            result = self.run(call())
        except StationError as error:
            assert not allowed, error
            return None
        assert allowed, (who, op)
        return result

    def member(self, pick):
        return sorted(self.members)[pick % len(self.members)]

    def put_out(self, who):
        self.members.discard(who)
        self.lanes = {path: lane for path, lane in self.lanes.items() if lane[0] != who}
        for task in self.tasks.values():
            if task.state in ("open", "accepted") and who in task.holders:
                self.drop(task, who)

    def drop(self, task, who):
        task.holders -= {who}
        task.state = task.state if task.holders else "declined"

    @rule(who=registry, speaks=st.booleans())
    def come(self, who, speaks):
        op = Say(self.room, "hello") if speaks else Join(self.room)
        if self.call(who, op, who not in self.removed):
            self.members.add(who)

    @rule(who=registry, how=st.sampled_from(["leave", "remove", "remove", "invite"]))
    def go(self, who, how):
        if how == "leave":
            self.call(who, Leave(self.room))
            self.put_out(who)
        elif how == "remove":
            self.call("ada", Remove(self.room, who))
            self.put_out(who)
            self.removed.add(who)
            self.rings = [
                (ring, callee, void or callee == who) for ring, callee, void in self.rings
            ]
        else:
            self.call("ada", Invite(self.room, who))
            self.removed.discard(who)

    @precondition(lambda self: len(self.rings) < 8)
    @rule(who=registry, removes=st.booleans())
    def ring(self, who, removes):
        self.rings.append((self.call("ada", RingPeer(who, "come", self.room)).id, who, False))
        if removes:
            self.go(who, "remove")

    @precondition(lambda self: self.rings)
    @rule(pick=picks)
    def accept_ring(self, pick):
        ring, who, void = self.rings.pop(pick % len(self.rings))
        if self.call(who, AnswerRing(ring, True), not void):
            self.members.add(who)
            self.removed.discard(who)

    @rule(pick=picks, to=st.sets(registry, max_size=2), task=st.booleans())
    def ask(self, pick, to, task):
        who = self.member(pick)
        op = Say(self.room, "do", "task_handed_over" if task else "question_asked", to=tuple(to))
        if sent := self.call(who, op, to <= self.members and (task or who not in to)):
            asked = Task(who, set(to), bool(to))
            (self.tasks if task else self.questions)[sent.message.seq] = asked

    @precondition(lambda self: self.questions)
    @rule(pick=picks, which=picks, answers=st.booleans())
    def reply(self, pick, which, answers):
        who, seq = self.member(pick), list(self.questions)[which % len(self.questions)]
        self.call(who, Say(self.room, "so", "answer_given" if answers else "remark_made", seq))
        question = self.questions[seq]
        question.holders.discard(who)
        if question.exclusive:
            settled = not question.holders or (answers and who == question.author)
        else:
            settled = answers
        if settled:
            del self.questions[seq]

    @precondition(lambda self: self.tasks)
    @rule(
        pick=picks,
        which=picks,
        to=picks,
        action=st.sampled_from(["accept", "decline", "cancel", "reassign"]),
    )
    def update_task(self, pick, which, to, action):
        who, (seq, task) = self.member(pick), list(self.tasks.items())[which % len(self.tasks)]
        live, directs = task.state in ("open", "accepted"), who in (task.author, "dee")
        allowed = {
            "accept": live and who in (task.holders or {who}),
            "decline": live and who in task.holders,
            "cancel": directs and task.state != "done",
            "reassign": directs,
        }[action]
        to = (self.member(to),) * (action == "reassign")
        if not self.call(who, UpdateTask(self.room, seq, action, to), allowed):
            return
        if action == "decline":
            self.drop(task, who)
        elif action == "cancel":
            task.state, task.holders = "cancelled", set()
        else:
            task.state, task.holders = ("open", set(to)) if to else ("accepted", {who})
            task.exclusive = True

    @precondition(lambda self: self.tasks)
    @rule(pick=picks, which=picks)
    def report(self, pick, which):
        who, (seq, task) = self.member(pick), list(self.tasks.items())[which % len(self.tasks)]
        result = self.call(who, Say(self.room, "done", "result_reported", seq)).message.seq
        self.results.append((result, who, task))
        own = who in ({task.author} if task.state == "declined" else task.holders)
        if task.state == "cancelled" or (task.state == "done" and not own):
            return
        if own or not task.exclusive:
            task.state, task.result, task.holders = "done", result, {who}
        elif who == "dee":
            task.state, task.result = "done", result

    @precondition(lambda self: self.results)
    @rule(pick=picks, which=picks)
    def dispute(self, pick, which):
        who, (result, reporter, task) = self.member(pick), self.results[which % len(self.results)]
        self.call(who, Say(self.room, "no", "claim_disputed", result))
        if who != reporter and task.exclusive and (task.state, task.result) == ("done", result):
            task.holders &= self.members
            task.state = "open" if task.holders else "declined"
            self.seen["reopened", True] += 1

    @rule(
        pick=picks,
        path=st.sampled_from(["a", "a/x", "b"]),
        ttl=st.sampled_from([None, 10]),
        keyed=st.booleans(),
    )
    def claim(self, pick, path, ttl, keyed):
        who, now = self.member(pick), self.site.clock()
        op = Say(
            self.room,
            "",
            "lane_claimed",
            lane=path,
            ttl=ttl,
            idempotency_key=path if keyed else None,
        )
        holder, seq, old_ttl, _ = self.lanes.get(path, (None,) * 4)
        if keyed and (who, path) in self.keys:
            allowed = seq == self.keys[who, path]
            self.seen["repeat", allowed] += 1
        else:
            rivals = [p for p, lane in self.lanes.items() if p[0] == path[0] and lane[0] != who]
            allowed = not rivals
        if sent := self.call(who, op, allowed):
            assert sent.duplicate == (holder == who)
            ttl = ttl or old_ttl
            self.lanes[path] = (who, sent.message.seq, ttl, ttl and now + ttl)
            if keyed and not sent.duplicate:
                self.keys[who, path] = sent.message.seq

    @precondition(lambda self: self.lanes)
    @rule(pick=picks, which=picks)
    def release(self, pick, which):
        who, path = self.member(pick), sorted(self.lanes)[which % len(self.lanes)]
        op = Say(self.room, "", "lane_released", lane=path)
        if self.call(who, op, who in (self.lanes[path][0], "dee")):
            del self.lanes[path]

    @rule(sweeps=st.booleans())
    def pass_time(self, sweeps):
        self.site.clock.seconds += 6
        if sweeps:
            self.run(self.site.rooms.sweep())
        now = self.site.clock()
        self.lanes = {path: lane for path, lane in self.lanes.items() if (lane[3] or now + 1) > now}

    @invariant()
    def nobody_who_was_removed_is_back_without_a_later_invitation(self):
        members = {member.name for member in self.call("ada", ListMembers(self.room))}
        assert not members & self.removed
        assert members == self.members

    @invariant()
    def the_work_is_as_the_model_has_it(self):
        view = self.call("ada", GetOverview(self.room))
        assert {each.lane: (each.holder.name, each.seq) for each in view.lanes} == {
            path: lane[:2] for path, lane in self.lanes.items()
        }
        assert {each.seq: set(each.waiting_on) for each in view.questions} == {
            seq: question.holders for seq, question in self.questions.items()
        }
        listed = self.call("ada", ListTasks(self.room))
        assert {each.seq: (each.state, set(each.waiting_on)) for each in listed} == {
            seq: (t.state, {"declined": {t.author}, "done": set()}.get(t.state, t.holders))
            for seq, t in self.tasks.items()
        }


def test_the_rules_of_work_agree_with_the_model(tmp_path):
    async def start(stack):
        store = await open_store(tmp_path)
        stack.push_async_callback(store.close)
        site = await stack.enter_async_context(Site(store))
        people = {n: await site.person(n, "human" if n == "dee" else "agent") for n in NAMES}
        for person in people.values():
            person.attend()
        return site, people

    seen, stack = Counter(), AsyncExitStack()
    with asyncio.Runner() as runner:
        try:
            site, people = runner.run(start(stack))
            run_state_machine_as_test(
                lambda: Team(runner.run, site, people, seen),
                settings=settings(
                    max_examples=15,
                    stateful_step_count=60,
                    derandomize=True,
                    deadline=None,
                    phases=[Phase.generate],
                    suppress_health_check=list(HealthCheck),
                ),
            )
        finally:
            runner.run(stack.aclose())
    tried = ("Say", "Join", "AnswerRing", "UpdateTask", "repeat")
    assert {(what, ok) for what in tried for ok in (True, False)} <= set(seen)
    assert seen["reopened", True]
