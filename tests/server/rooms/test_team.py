"""Unattended agents: who is woken, the default brake, runs that fail, and the digest."""

import asyncio
import secrets

import pytest

from broker.server.rooms.membership import brakes
from station_protocol.errors import Conflict, Forbidden
from station_protocol.operations.messages import Read, Say, Wait
from station_protocol.operations.presence import AnswerRing, RingPeer
from station_protocol.operations.rooms import Join, OpenRoom, Pause, Resume, SetBudget
from station_protocol.operations.team import (
    BecomeRunner,
    EndRun,
    GetDigest,
    ListRuns,
    StartRun,
    WaitUntilWanted,
)
from station_protocol.operations.work import (
    AnswerFinding,
    GetClaimStatus,
    ListLanes,
    ListTasks,
    NewFinding,
    ResolveFinding,
    SubmitReview,
    UpdateTask,
    WaitAny,
)
from tests.server.rooms.harness import DEMO

TASK, RESULT = "task_handed_over", "result_reported"


@pytest.fixture
async def team(site):
    """Two models and a person."""
    grace = await site.person("grace", "human")
    await grace(OpenRoom("demo"))
    return *[await site.joiner(name, automated=True) for name in ("ada", "bob")], grace


async def wanted(person, **options):
    return [each.seq for each in (await person(WaitUntilWanted(0, **options))).messages]


async def start(person):
    person.site.clock.seconds += 1
    run = StartRun(secrets.token_hex(16), "claude", {DEMO: await wanted(person)})
    await person(run)
    return run.id


def crash(run, will_retry=False):
    return EndRun(run, "failed", 1, "ended with 1", will_retry)


async def notes(person):
    return [each for each in await person.log() if each.kind.startswith("run_")]


async def test_whoever_asked_is_woken_by_the_answer_with_no_mention(team):
    ada, bob, _ = team
    task, question = await ada.say("@bob do it", TASK), await ada.say("port?", "question_asked")
    finding = (await ada(SubmitReview("demo", "comment", (NewFinding("why?"),)))).findings[0]
    waiting = ada.begin(WaitUntilWanted())
    await bob.say("on it", to=task)
    replies = [
        await bob.say("done", RESULT, task),
        await bob.say("4433", "answer_given", question),
        (await bob(AnswerFinding("demo", finding.id, "because"))).answers[0],
    ]
    assert (await waiting).messages[0] == replies[0]
    assert await wanted(ada) == [each.seq for each in replies]


async def test_an_answer_that_a_wait_returned_or_a_ring_that_was_told_wakes_nobody_again(team):
    ada, bob, _ = team
    asking = ada.begin(Say("demo", "?", "question_asked", to=("bob",), wait_reply_seconds=30))
    await bob.say("yes", "answer_given", (await bob(WaitUntilWanted())).messages[0])
    assert ((await asking).reply.text, await wanted(ada)) == ("yes", [])
    bob.attend()
    ring = await ada(RingPeer("bob", "a word"))
    await bob(AnswerRing(ring.id, False))
    assert [each.answer for each in (await ada(WaitUntilWanted(0))).rings] == ["declined"]
    await ada(WaitAny(0))
    assert (await ada(WaitUntilWanted(0))).timed_out


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_a_task_belongs_to_those_whom_it_starts_with(team, site):
    ada, bob, grace = team
    for text, whose in [
        ("@ada review @bob's patch", ["ada"]),
        ("@ada: ask @bob", ["ada"]),
        ("**@ada** and @bob, pair on it", ["ada", "bob"]),
        ("Please, @ada, review @bob\u2019s patch", ["ada"]),
        ("Review @bob's patch", []),
        ("@cy ask @bob", ["cy"]),
        ("@ada write it", ["ada"]),
    ]:
        task = await grace.say(text, TASK)
        assert (await grace(ListTasks("demo")))[-1].waiting_on == whose, text
    await bob.say("done", RESULT, task)
    assert (await grace(ListTasks("demo")))[-1].standing == "open, with ada"
    await bob.say("it fails", "claim_disputed", await ada.say("done", RESULT, task))
    assert (await grace(ListTasks("demo")))[-1].standing == "open, with ada"


async def test_the_status_of_a_result_names_its_open_blocker(team):
    ada, bob, grace = team
    result = await ada.say("done in 1a2b3c4", RESULT, await grace.say("@ada do it", TASK))
    findings = (NewFinding("a nit", "nit"), NewFinding("it leaks", "Blocker"))
    review = await bob(SubmitReview("demo", "request_changes", findings, result=result.seq))
    status = await ada(GetClaimStatus("demo", result.seq))
    assert status.blockers == [review.findings[1].id]
    assert status.reason.endswith(f"blocker {status.blockers[0]} is unresolved, by bob: it leaks")
    await bob(ResolveFinding("demo", status.blockers[0]))
    assert (await ada(GetClaimStatus("demo", result.seq))).blockers == []


async def test_the_default_budget_stops_models_alone_and_no_model_gets_round_it(team, site):
    ada, bob, grace = team
    script = await site.joiner("script")
    await grace.say("mine", "lane_claimed", lane="docs")
    await asyncio.gather(*(each.say() for each in (ada, bob, script) * 100))
    assert (await grace(GetDigest("demo")))[0].brake.left == 0
    await grace.say("free", "lane_released", lane="docs")
    assert (await script(Say("demo", "still fine"))).brake.left is None
    for op in (Say("demo", "thanks"), OpenRoom("next"), RingPeer("bob", "over here")):
        with pytest.raises(Conflict, match="budget of 200"):
            await ada(op)
    for op in (SetBudget("demo", 100_000), Resume("demo")):
        with pytest.raises(Forbidden, match="only a person"):
            await ada(op)
    assert [e.to for e in await grace.log(after_seq=250) if e.kind == "budget_spent"] == [
        [grace.id]
    ]
    await grace.say("go on")
    assert (await ada(WaitUntilWanted(0))).messages[0].kind == "brake_released"
    await ada.say()


async def test_past_the_budget_a_result_is_stored_and_wakes_nobody_until_a_resume(
    team, monkeypatch
):
    ada, bob, grace = team
    await grace(SetBudget("demo", 1))
    task = await ada.say("@bob do it", TASK)
    assert await wanted(bob) == [task.seq]
    await ada(Read("demo"))
    result = await bob.say("@ada done", RESULT, task)
    for op in (Wait("demo", timeout_seconds=0), WaitAny(0), WaitUntilWanted(0)):
        assert (await ada(op)).timed_out
    monkeypatch.setattr(brakes, "_RESULTS_PAST_BUDGET", 1)
    with pytest.raises(Conflict):
        await ada.say("thanks", RESULT, result)
    waiting = ada.begin(WaitUntilWanted())
    await grace(Resume("demo"))
    assert (await waiting).messages[0] == result


@pytest.mark.parametrize("brake", [Pause("demo"), SetBudget("demo", 0)])
async def test_a_run_that_a_brake_refused_is_taken_up_again(team, brake):
    ada, _, grace = team
    mention = await grace.say("@ada go")
    run = await start(ada)
    await ada(Read("demo"))
    await grace(brake)
    with pytest.raises(Conflict):
        await ada.say()
    assert (await ada(EndRun(run))).outcome == "held"
    assert (await wanted(ada), len(await notes(grace))) == ([], 1)
    await grace(SetBudget("demo", 5))
    await grace(Resume("demo"))
    assert (await wanted(ada))[0] == mention.seq


async def test_a_failed_run_uses_up_nothing_and_is_noted_once(team):
    ada, bob, grace = team
    ada.attend()
    task = await bob.say("@ada do it", TASK)
    for will_retry in (True, False, False):
        run = await start(ada)
        if will_retry:
            meanwhile = await grace.say("@ada also this")
        await ada(Read("demo"))
        await ada.say("mine", "lane_claimed", lane="src")
        await ada(crash(run, will_retry))
        assert {task.seq, meanwhile.seq} <= {*await wanted(ada)}
        assert bool(await grace(ListLanes("demo"))) == will_retry
    (note,) = await notes(grace)
    assert note.text.endswith("claude ended with 1")
    assert (set(note.to), await wanted(bob)) == ({bob.id, grace.id}, [note.seq])
    seen = await grace.sees(ada)
    assert (seen.state, seen.problem) == ("failed", "claude ended with 1")
    (digest,) = await grace(GetDigest())
    assert [each.reason for each in digest.stuck] == ["ada's last run: claude ended with 1"]
    assert [each.exit_status for each in digest.failed] == [1, 1, 1]

    run = await start(ada)
    assert (await grace(GetDigest()))[0].working[0].item.seq == task.seq
    await ada.say("done", RESULT, task)
    await ada(EndRun(run))
    assert ((await grace.sees(ada)).state, await wanted(ada)) == ("online", [])
    assert (await grace(GetDigest()))[0].finished[0].task.seq == task.seq
    assert [each.outcome for each in await grace(ListRuns(limit=2))] == ["done", "failed"]


async def test_a_run_that_leaves_its_task_lying_is_noted_unless_it_waits_for_someone(team):
    ada, bob, grace = team
    task = await bob.say("@ada do it", TASK)
    run = await start(ada)
    await ada(UpdateTask("demo", task.seq, "accept"))
    question = await ada.say("@grace which?", "question_asked")
    assert (await ada(EndRun(run))).outcome == "done"
    (digest,) = await grace(GetDigest())
    assert digest.waiting[0].seq == question.seq
    plea, owner = await bob.say("@grace I am lost"), await ada.site.person("root", owner=True)
    assert [each.seq for each in (await owner(GetDigest()))[0].waiting] == [question.seq, plea.seq]

    await grace.say("that one", "answer_given", question)
    run = await start(ada)
    later = await bob.say("@ada and this", TASK)
    await ada(Read("demo"))
    assert (await ada(EndRun(run, "done", 0, "ended with 0"))).outcome == "silent"
    (note,) = await notes(grace)
    assert note.text.endswith(f"ended with 0, and left task #{task.seq} unfinished")
    assert (await wanted(ada), await wanted(bob)) == ([later.seq], [note.seq])


async def test_a_run_whose_runner_is_gone_is_ended_by_the_station_or_the_next_runner(team, site):
    ada, bob, grace = team
    task = await bob.say("@ada do it", TASK)
    for ending in (site.rooms.sweep, lambda: ada(BecomeRunner())):
        await start(ada)
        await ada(Read("demo"))
        await site.rooms.sweep()
        assert await wanted(ada) == []
        await ending()
        assert (await wanted(ada), (await ada(ListRuns()))[0].outcome) == ([task.seq], "lost")
    assert await wanted(bob) == [each.seq for each in await notes(grace)] != []


async def test_runs_and_the_digest_show_only_the_rooms_of_the_reader(team, site):
    ada, bob, _ = team
    await bob.say("@ada do it", TASK)
    await ada(crash(await start(ada)))
    eve = await site.person("eve")
    assert (await eve(ListRuns()), await eve(GetDigest())) == ([], [])
    with pytest.raises(Forbidden):
        await eve(GetDigest("demo"))
    await eve(Join("demo"))
    assert len(await eve(ListRuns("demo", "ada"))) == 1
