import asyncio
import time

import pytest

from broker.server.rooms import bounds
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
    ReopenFinding,
    ResolveFinding,
    SubmitReview,
)
from tests.server.rooms.harness import Clock, Site, outcomes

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
    assert [each.preview for each in owes.mentions] == ["now"]
    assert (seqs(owes.questions), owes.tasks) == ([for_anyone.seq], [])
    assert (owes.owed, owes.unread[0].unread) == ([], 2)

    await asyncio.gather(*(bob.say(kind="task_handed_over") for _ in range(60)))
    view = await cy(GetOverview("demo"))
    assert (len(view.questions), len(view.tasks), view.left_out) == (2, 50, {"tasks": 10})
    assert (len(view.members), len(view.lanes), len(view.claims)) == (4, 1, 2)


async def test_the_repeat_of_a_claim_renews_a_held_lane_and_never_passes_for_a_lost_one(site):
    ada, bob = await site.team("ada", "bob")
    keyed = Say("demo", "mine", "lane_claimed", lane="src", ttl=100, idempotency_key="k")
    await ada(keyed)
    for _ in range(2):
        await site.pass_time(60)
        assert (await ada(keyed)).duplicate
    site.clock.seconds += 100  # Neither a list nor a repeat waits for the sweep.
    assert await ada(ListLanes("demo")) == []
    with pytest.raises(Conflict, match="has lapsed"):
        await ada(keyed)
    await bob(claim("src/api"))
    with pytest.raises(Conflict, match="bob holds") as refusal:
        await ada(keyed)
    assert refusal.value.holder == bob.author


@pytest.mark.parametrize(
    ("one", "other", "clash"),
    [
        ("lib/**", "lib/a.js", True),
        ("lib/*.js", "lib/a.js", True),
        ("**", "docs", True),
        ("/home/ada/repo/lib/a.js", "lib/a.js", True),
        ("C:\\repo\\lib\\a.js", "lib", True),
        ("/lib", "lib/a.js", True),
        ("lib/**", "library/a.js", False),
        ("/home/ada/repo/lib/**", "docs", False),
        ("app/[id].js", "app/new.js", False),
    ],
)
@pytest.mark.parametrize("store_url", [None])
async def test_patterns_and_absolute_paths_exclude_what_they_may_cover(site, one, other, clash):
    ada, bob = await site.team("ada", "bob")
    for first, second in [(one, other), (other, one)]:
        await ada(claim(first))
        _, refused = await outcomes([bob(claim(second))])
        assert [type(error) for error in refused] == [Conflict] * clash
        await ada(Say("demo", "", "lane_released", lane=first))
        await bob(Leave("demo"))


async def test_a_second_process_of_one_identity_can_tell_that_it_did_not_take_the_lane(site):
    (ada,) = await site.team("ada")
    assert [(await ada(claim("src"))).duplicate for _ in range(2)] == [False, True]
    for lane in ("src", "src/api"):
        with pytest.raises(Conflict, match="ada holds"):
            await ada(Say("demo", "mine", "lane_claimed", lane=lane, renew=False))


async def test_a_lane_is_released_by_its_name(site):
    ada, bob = await site.team("ada", "bob")
    held = (await ada(claim("src/api"))).message
    release = Say("demo", "", "lane_released", lane="./src/api/")
    with pytest.raises(Forbidden, match="only ada"):
        await bob(release)
    assert (await ada(release)).message.in_reply_to == held.message_id
    with pytest.raises(NotFound, match="nobody holds"):
        await ada(release)
    assert await open_lanes(ada) == []


@pytest.mark.parametrize("step", [3600, -3600])
async def test_a_ttl_is_elapsed_time_when_the_wall_clock_is_set(store, step):
    elapsed, stepped = Clock(), [0]

    def wall():
        return elapsed() + stepped[0]

    async with Site(store, elapsed, wall) as site:
        ada, bob = await site.team("ada", "bob")
        await ada(claim("old", ttl=100))
        stepped[0] = step
        await site.pass_time(60)
        await ada(claim("fresh", ttl=100))
        deadlines = [lane.expires_at / 1000 - wall() for lane in await bob(ListLanes("demo"))]
        assert deadlines == [40, 100]
        await site.pass_time(50)
        assert await open_lanes(ada) == ["fresh"]
    if not store.shared:
        async with Site(store, elapsed, wall) as site:
            await site.pass_time(40)
            assert await open_lanes(ada.at(site)) == ["fresh"]
            await site.pass_time(10)
            assert await open_lanes(ada.at(site)) == []


async def test_a_confirmation_of_another_commit_or_count_verifies_nothing(site):
    (ada,) = await site.team("ada")
    ci = await site.joiner("ci", key="ci", trusted=True)
    task = await ada.say("fix it", "task_handed_over")
    result = await ada.say("done at aaaaaaa1, 12/12", "result_reported", task)
    for text, status, reason in [
        ("12/12 at bbbbbbb2", "unconfirmed", "ci confirmed bbbbbbb2, but the result has aaaaaaa1"),
        ("green at aaaaaaa1c0ffee", "verified", "repeated aaaaaaa1"),
        ("11/12 at aaaaaaa1", "unconfirmed", "11/12, but the result has 12/12"),
    ]:
        await ci.say(text, "claim_confirmed", result)
        found = await ada(GetClaimStatus("demo", result.seq))
        assert (found.status, reason in found.reason) == (status, True), found


async def test_each_lane_has_a_head_of_its_own_and_a_review_goes_to_its_results_author(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    task = await cy.say("fix it", "task_handed_over")
    await cy(MoveHead("demo", OLD))
    results = []
    for person, lane, commit in [(ada, "api", "aaaaaaa1"), (bob, "ui", "bbbbbbb1")]:
        await person(claim(lane))
        await person(MoveHead("demo", commit, lane=lane))
        results.append(await person.say(f"{commit}, on {OLD}", "result_reported", task))
    with pytest.raises(Conflict, match="ada holds"):
        await bob(MoveHead("demo", NEW, lane="api"))
    await bob(MoveHead("demo", "bbbbbbb2", lane="ui"))
    view = await cy(GetOverview("demo"))
    assert [each.status for each in view.claims] == ["unconfirmed", "stale"]
    assert "the head of ui has moved to bbbbbbb2" in view.claims[1].reason
    assert (view.room.head, view.heads) == (OLD, {"api": "aaaaaaa1", "ui": "bbbbbbb2"})

    by_commit = await cy(SubmitReview("demo", "no", (NewFinding("leaks"),), commit="AAAAAAA1"))
    by_result = await cy(SubmitReview("demo", "approve", result=results[1].seq))
    assert (by_commit.message.to, by_result.message.to) == ([ada.id], [bob.id])
    assert (by_commit.findings[0].commit, by_result.commit) == ("aaaaaaa1", "bbbbbbb1")
    assert [len((await p(GetPending())).findings) for p in (ada, bob, cy)] == [1, 0, 1]
    assert [item.kind for item in (await bob(GetPending())).mentions] == ["review_submitted"]
    await cy(SubmitReview("demo", "approve", result=results[0].message_id))
    verdicts = (await cy(GetOverview("demo"))).verdicts
    assert [(v.commit, v.verdict) for v in verdicts] == [
        ("aaaaaaa1", "approve"),
        ("bbbbbbb1", "approve"),
    ]
    with pytest.raises(InvalidRequest, match="result_reported"):
        await cy(SubmitReview("demo", "approve", result=task.seq))

    finding = by_commit.findings[0]
    await cy(ResolveFinding("demo", finding.id))
    with pytest.raises(Forbidden, match="may reopen"):
        await ada(ReopenFinding("demo", finding.id))
    assert [await cy(ReopenFinding("demo", finding.id)) for _ in range(2)] == [finding] * 2
    assert [entry.kind for entry in await cy.log()].count("finding_reopened") == 1
