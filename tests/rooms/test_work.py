import asyncio
import time

import pytest

from broker.rooms import bounds
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound, TooMany
from station_protocol.operations.messages import Read, Say, Wait
from station_protocol.operations.rooms import CloseRoom, Leave
from station_protocol.operations.work import (
    AnswerFinding,
    GetClaimStatus,
    GetOverview,
    GetPending,
    ListFindings,
    ListLanes,
    MoveHead,
    NewFinding,
    ResolveFinding,
    SubmitReview,
)
from tests.rooms.harness import Site

SOME_ID = "1" * 32
OLD, NEW = "9fceb02d0ae598e95dc970b74767f19372d61af8", "1a2b3c4d5e"


def claim(lane, ttl=None):
    return Say("demo", "mine", "lane_claimed", lane=lane, ttl=ttl)


async def open_lanes(person):
    """What `lanes()` lists, once a scan of the log has agreed with it."""
    log = await person.log()
    released = [entry.in_reply_to for entry in log if entry.kind == "lane_released"]
    assert len(released) == len(set(released))
    scanned = [e.seq for e in log if e.kind == "lane_claimed" and e.message_id not in released]
    lanes = await person(ListLanes("demo"))
    assert [lane.seq for lane in lanes] == scanned
    return [lane.lane for lane in lanes]


async def test_a_lane_is_exclusive_until_its_holder_or_a_human_releases_it(site, monkeypatch):
    ada, bob = await site.team("ada", "bob")
    grace = await site.joiner("grace", "human")
    held = (await ada(claim("src/api/"))).message
    for lane in ("src/api", "src", "./src/api/auth.py"):
        with pytest.raises(Conflict, match="ada holds") as refusal:
            await bob(claim(lane))
        assert refusal.value.holder == ada.author
    inner = (await ada(claim("src/api/auth.py"))).message
    for lane in ("src/apiary", None, None):
        await bob(claim(lane))
    assert await open_lanes(ada) == ["src/api", "src/api/auth.py", "src/apiary", None, None]

    with pytest.raises(Forbidden, match="only ada"):
        await bob.say("stop", "lane_released", held)
    release = Say("demo", "done", "lane_released", held.message_id, message_id=SOME_ID)
    assert [(await ada(release)).duplicate for _ in range(2)] == [False, True]
    with pytest.raises(Conflict, match="already released"):
        await ada.say("done", "lane_released", held)
    await grace.say("stop", "lane_released", inner)
    assert (await bob(claim("src"))).message.seq > held.seq

    monkeypatch.setattr(bounds, "LANES_PER_HOLDER", 4)
    with pytest.raises(TooMany):
        await bob(claim("docs"))
    await ada(claim("docs"))
    await bob(Leave("demo"))
    assert await open_lanes(ada) == ["docs"]
    await ada(CloseRoom("demo"))
    assert await open_lanes(ada) == []


async def test_a_lane_lapses_unless_it_is_renewed(site):
    ada, bob = await site.team("ada", "bob")
    held = (await ada(claim("src", ttl=100))).message
    for ttl in (100, None):
        await site.pass_time(60)
        renewed = await ada(claim("src", ttl))
        assert (renewed.message, renewed.duplicate) == (held, True)
    (lane,) = await bob(ListLanes("demo"))
    assert (lane.holder, lane.expires_at) == (ada.author, (site.clock() + 100) * 1000)

    await site.pass_time(100)
    note = await ada.last()
    assert (note.type, note.in_reply_to, note.about) == ("note", held.message_id, ada.id)
    assert (await ada(Say("demo", "x", after_seq=held.seq))).unseen_before_send == 1

    await ada(claim("src", ttl=100))
    site.clock.seconds += 100  # A claim does not wait for the sweep.
    await bob(claim("src"))
    assert await open_lanes(ada) == ["src"]


async def test_a_lane_lapses_by_itself_after_a_restart(store):
    async with Site(store) as site:
        (ada,) = await site.team("ada")
        site.clock.seconds = time.time()
        held = (await ada(claim("src", ttl=0.2))).message
    async with Site(store, time.time) as site:
        page = await ada.at(site)(Wait("demo", held.seq, timeout_seconds=30))
        assert [entry.kind for entry in page.messages] == ["lane_released"]


async def test_a_claims_status_follows_its_replies_and_the_head(site):
    (ada,) = await site.team("ada")
    ada = await site.joiner("reporter", key="team", trusted=True)
    puppet = await site.joiner("puppet", key="team", trusted=True)
    bob = await site.joiner("bob", key="bobs")
    ci = await site.joiner("ci", key="ci", trusted=True)
    await ada(MoveHead("demo", OLD))
    task = await bob.say("fix it", "task_handed_over")
    result = await ada.say(f"283/283 pass at {OLD[:8]}", "result_reported", task)

    async def status(message=result):
        return await bob(GetClaimStatus("demo", message.message_id))

    assert (await status()).evidence == [OLD[:8], "283/283"]
    for person, kind, text, expected, reason in [
        (ada, "claim_confirmed", "283/283", "unconfirmed", "no other member"),
        (ada, "claim_disputed", "oops", "unconfirmed", "no other member"),
        (ci, "claim_confirmed", "looks good, 1283/2830", "unconfirmed", "without repeating"),
        (puppet, "claim_confirmed", "283/283", "corroborated", "puppet repeated 283/283"),
        (bob, "claim_confirmed", "283/283", "corroborated", "trusted key"),
        (ci, "claim_confirmed", f"green at {OLD[:8].upper()}.", "verified", "ci, admitted"),
        (ci, "claim_confirmed", "as I said", "verified", "ci, admitted"),
        (bob, "claim_disputed", "flaky", "disputed", "by bob"),
        (ci, "claim_confirmed", "283/283 again", "disputed", "by bob"),
        (bob, "claim_confirmed", "283/283 after all", "verified", "ci"),
    ]:
        await person.say(text, kind, result)
        found = await status()
        assert (found.status, reason in found.reason) == (expected, True), (text, found)

    bare = await ada.say("done, trust me", "result_reported", task)
    await ci.say("done, trust me", "claim_confirmed", bare)
    assert (await status(bare)).status == "unconfirmed"

    move = MoveHead("demo", NEW, SOME_ID)
    for op in (move, MoveHead("demo", NEW[:7])):
        await bob(op)
    assert [entry.kind for entry in await bob.log()].count("head_moved") == 2
    current = await ada.say(f"{NEW}, on top of {OLD}", "result_reported", task)
    unrelated = await ada.say("see 7777777", "result_reported", task)
    statuses = [(await status(each)).status for each in (result, current, unrelated)]
    assert statuses == ["stale", "unconfirmed", "unconfirmed"]
    for op in (MoveHead("demo", OLD), move):
        await bob(op)
    assert (await status()).status == "verified"
    with pytest.raises(InvalidRequest, match="task_handed_over"):
        await status(task)


async def test_findings_are_answered_by_anyone_and_resolved_by_their_author(site, monkeypatch):
    ada, bob = await site.team("ada", "bob")
    grace = await site.joiner("grace", "human")
    await ada(MoveHead("demo", OLD))
    points = (NewFinding("off\nby one", "major", "src/a.py", 7), NewFinding("typo"))
    submit = SubmitReview("demo", "request_changes", points, SOME_ID)
    review = await bob(submit)
    assert await bob(submit) == review
    first, second = review.findings
    assert (first.file, first.line, first.commit, first.status) == ("src/a.py", 7, OLD, "open")

    answer = AnswerFinding("demo", first.id, "fixed\nnow", "2" * 32)
    await ada(answer)
    assert [a.text for a in (await ada(answer)).answers] == ["fixed\nnow"]
    assert [f.id for f in (await ada(GetPending())).findings] == [second.id, first.id]
    with pytest.raises(Forbidden, match="only bob"):
        await ada(ResolveFinding("demo", first.id))
    with pytest.raises(NotFound):
        await bob(ResolveFinding("demo", "1.1"))
    monkeypatch.setattr(bounds, "UNRESOLVED_FINDINGS", 3)
    with pytest.raises(TooMany):
        await ada(SubmitReview("demo", "comment", points))
    for person, finding in ((bob, first), (bob, first), (grace, second)):
        await person(ResolveFinding("demo", finding.id))

    assert [f.resolved_by for f in await ada(ListFindings("demo"))] == [bob.author, grace.author]
    assert await ada(ListFindings("demo", resolved=False)) == []
    assert [entry.text for entry in await ada.log() if entry.type == "event"] == [
        f"bob reviewed {OLD[:12]}: request_changes, with 2 findings",
        "ada answered finding 5.1: fixed now",
        "bob resolved finding 5.1: off by one",
        "grace resolved finding 5.2: typo",
    ]


async def test_pending_lists_what_is_owed_and_says_what_it_left_out(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    grace = await site.joiner("grace", "human")
    for_ada = await bob.say("@ada port?", "question_asked")
    await bob.say("@cy port?", "question_asked")
    for_anyone = await cy.say("why?", "question_asked")
    task = await bob.say("@ada @cy fix it", "task_handed_over")
    steering = await grace.say("@ada stop")
    own = await ada.say("@bob @cy when?", "question_asked")
    await ada(claim("src"))

    def seqs(items):
        return [item.seq for item in items]

    owes = await ada(GetPending())
    assert seqs(owes.mentions) == seqs([for_ada, task, steering])
    assert (seqs(owes.questions), seqs(owes.tasks)) == (seqs([for_ada, for_anyone]), [task.seq])
    assert (seqs(owes.owed), owes.lanes[0].lane, owes.left_out) == ([own.seq], "src", {})
    short = await ada(GetPending(limit=1))
    assert (seqs(short.mentions), seqs(short.questions)) == ([steering.seq], [for_ada.seq])
    assert short.left_out == {"mentions": 2, "questions": 1}

    await ada(Read("demo"))
    await ada.say("a remark settles nothing", to=for_anyone)
    await ada.say("nor does the wrong kind", "result_reported", for_anyone)
    await ada.say("4433", "answer_given", for_ada)
    await cy.say("done", "result_reported", task)
    await bob.say("now", "answer_given", own)
    owes = await ada(GetPending())
    assert (owes.mentions, seqs(owes.questions), owes.tasks) == ([], [for_anyone.seq], [])
    assert (owes.owed, owes.unread[0].unread) == ([], 2)

    await asyncio.gather(*(bob.say(kind="task_handed_over") for _ in range(60)))
    view = await cy(GetOverview("demo"))
    assert (len(view.questions), len(view.tasks), view.left_out) == (2, 50, {"tasks": 10})
    assert (len(view.members), len(view.lanes), len(view.claims)) == (4, 1, 2)
