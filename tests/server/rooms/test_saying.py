import asyncio
import sys
from collections import Counter

import pytest

from broker.server.rooms.artifacts.artifacts import Artifacts
from broker.server.rooms.log import tallies
from broker.server.store import threaded
from station_protocol.errors import Conflict, Forbidden, InvalidRequest, NotFound
from station_protocol.limits import Limits
from station_protocol.operations.messages import ListReactions, MarkRead, React, Read, Say, Wait
from station_protocol.operations.presence import SetStatus
from station_protocol.operations.rooms import (
    CloseRoom,
    DescribeRoom,
    Join,
    Leave,
    ListMembers,
    OpenRoom,
)
from station_protocol.operations.work import (
    AnswerFinding,
    MoveHead,
    NewFinding,
    ResolveFinding,
    SubmitReview,
    WaitAny,
)

SOME_ID = "1" * 32


async def test_each_row_of_the_rule_for_unseen(site):
    ada, bob = await site.team("ada", "bob")
    cy = await site.person("cy")
    first = await ada.say()
    review = SubmitReview("demo", "comment", (NewFinding("why?"),))
    ours, theirs = [(await person(review)).findings[0].id for person in (ada, bob)]
    rows = [
        (bob, Say("demo", "another's message"), 1),
        (ada, Say("demo", "your own message"), 0),
        (cy, Join("demo"), 1),
        (cy, Leave("demo"), 1),
        (bob, MoveHead("demo", "1111111"), 1),
        (ada, MoveHead("demo", "2222222"), 1),
        (bob, review, 1),
        (ada, review, 0),
        (bob, AnswerFinding("demo", ours, "because"), 1),
        (ada, AnswerFinding("demo", theirs, "because"), 0),
        (bob, ResolveFinding("demo", theirs), 1),
        (ada, ResolveFinding("demo", ours), 0),
        (bob, SetStatus("busy"), 0),
        (bob, React("demo", first.message_id, "+1"), 0),
        (bob, React("demo", first.message_id, "+1", remove=True), 0),
    ]
    for person, op, unseen in rows:
        cursor = await ada(MarkRead("demo", (await ada.last()).seq))
        await person(op)
        assert (await ada(DescribeRoom("demo"))).unread == unseen, op
        assert (await ada(Wait("demo", timeout_seconds=0, mark=False))).timed_out != unseen, op
        assert (await ada(WaitAny(0))).timed_out != unseen, op
        assert (await ada(Say("demo", "x", after_seq=cursor))).unseen_before_send == unseen, op

    cursor = (await ada.last()).seq
    await ada(Leave("demo"))
    own_notes = await ada(Say("demo", "x", after_seq=cursor, require_read=True))
    assert (own_notes.message.seq, own_notes.unseen_before_send) == (cursor + 3, 0)
    assert (await ada(Say("demo", "x"))).unseen_before_send is None


async def test_unseen_counts_agree_with_a_scan_across_blocks(site, monkeypatch):
    monkeypatch.setattr(tallies, "BLOCK", 4)
    ada, bob = people = await site.team("ada", "bob")
    first = await ada.say()
    for turn in "aabbbbbbbbbarbaaaaaaaaabrrrrrrab":
        person = ada if turn == "a" else bob
        emoji = str((await ada.last()).seq)
        await (person(React("demo", first.message_id, emoji)) if turn == "r" else person.say())
    log = await ada.log()
    for person in people:
        for cursor in range(len(log) + 1):
            unseen = [e for e in log[cursor:] if e.sender != person.id and e.type != "event"]
            rooms = (await person(WaitAny(0, {"demo": cursor}))).rooms
            assert sum(room.unread for room in rooms) == len(unseen)


async def test_a_stale_send_is_refused_with_what_it_missed(site):
    ada, bob = await site.team("ada", "bob")
    cy = await site.person("cy")
    said = await asyncio.gather(*(bob.say(f"{n} " + "x" * 300) for n in range(25)))
    await ada.say("mine")
    stale = Say("demo", "all quiet", require_read=True, idempotency_key="k")
    with pytest.raises(Conflict) as refusal:
        await ada(stale)
    assert refusal.value.unseen == 26
    assert [(m.seq, m.author, m.preview) for m in refusal.value.missed] == [
        (message.seq, bob.author, message.text[:200]) for message in said[5:]
    ]
    with pytest.raises(Conflict):
        await cy(stale)
    assert len(await ada(ListMembers("demo"))) == 2
    with pytest.raises(Forbidden, match="join first"):
        await cy(Read("demo"))

    assert (await ada(DescribeRoom("demo"))).read_seq == 0
    await ada(Read("demo"))
    sent = await ada(stale)
    assert (sent.duplicate, sent.message.seq) == (False, 29)


async def test_a_repeat_returns_the_original_whatever_has_happened_since(site):
    ada, bob = await site.team("ada", "bob")
    keyed = await ada(Say("demo", "one @nobody", idempotency_key="k", after_seq=0))
    plain = Say("demo", "two", message_id=SOME_ID, after_seq=3, require_read=True)
    first, second = await asyncio.gather(ada(plain), ada(plain))
    assert (first.message, first.duplicate, second.duplicate) == (second.message, False, True)
    assert not (await bob(Say("demo", "mine", idempotency_key="k"))).duplicate
    await ada(OpenRoom("other"))
    assert not (await ada(Say("other", "x", idempotency_key="k", message_id=SOME_ID))).duplicate
    for thief in (bob, await site.person("cy")):
        with pytest.raises(Conflict, match="taken"):
            await thief.say(message_id=SOME_ID)
    assert (await ada(plain)).message == first.message

    await ada(CloseRoom("demo"))
    changed = Say("demo", "?", idempotency_key="k", after_seq=0, require_read=True)
    again = await ada(changed)
    assert (again.message, again.duplicate) == (keyed.message, True)
    assert (again.unseen_before_send, again.unresolved_mentions) == (1, ["@nobody"])
    waited = await ada(Say("demo", "?", idempotency_key="k", wait_reply_seconds=30))
    assert waited.reply.text == "mine"
    assert [entry.seq for entry in await ada.log()] == [1, 2, 3, 4, 5, 6]


async def test_replies_and_refs_must_name_what_exists(site, tmp_path):
    (ada,) = await site.team("ada")
    await ada(OpenRoom("other"))
    remark, elsewhere = await ada.say(), await ada.say(room="other")
    for kind, to, words in [
        ("answer_given", elsewhere, "no message of"),
        ("remark_made", elsewhere, "no message of"),
        ("lane_released", remark, "must reply to a lane_claimed"),
        ("claim_confirmed", remark, "must reply to a result_reported"),
        ("claim_disputed", remark, "must reply to a result_reported"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            await ada.say(kind=kind, to=to)
    with pytest.raises(InvalidRequest, match="past the end"):
        await ada.say(after_seq=3)
    with pytest.raises(NotFound, match="no artifact"):
        await ada.say(refs=("f" * 64,))
    with pytest.raises(NotFound):
        await ada.say(room="dmeo")

    async def content():
        yield b"log"

    artifacts = Artifacts(site.store, Limits(), tmp_path / "spool")
    await artifacts.start()
    ref = await artifacts.put(ada.caller, content())
    await artifacts.close()
    stored = await ada.say("nul \0 and \\0", refs=(ref,))
    assert (stored.seq, stored.refs, await ada.last()) == (3, [ref], stored)


async def test_mentions_resolve_to_members_only(site):
    ada, bob, asa = await site.team("ada", "bob", "Åsa")
    await site.person("outsider")
    sent = await ada(Say("demo", "@BOB, @åsa: @bob? Not @bbo, @b\u200bob, @outsider or `@ada`."))
    assert sent.message.mentions == [bob.id, asa.id]
    assert sent.unresolved_mentions == ["@bbo", "@b\u200bob", "@outsider"]
    assert len(await ada(ListMembers("demo"))) == 3


async def test_a_reaction_stands_once_for_each_member(site):
    ada, bob = await site.team("ada", "bob")
    said = await ada.say()
    for person, emoji, remove in [
        (bob, "🎉", False),
        (bob, "🎉", False),
        (ada, "🎉", False),
        (ada, "👀", False),
        (ada, "👀", True),
        (ada, "👀", True),
    ]:
        await person(React("demo", said.message_id, emoji, remove))
    (reaction,) = await ada(ListReactions("demo"))
    assert (reaction.seq, reaction.emoji, reaction.authors) == (3, "🎉", [ada.author, bob.author])
    assert await ada(ListReactions("demo", after_seq=3)) == []
    assert [event.type for event in await ada.log(after_seq=3)] == ["event"] * 4


async def test_mentions_are_found_in_markdown_and_in_scripts_without_spaces(site):
    ada, bob, ming, _ = await site.team("ada", "bob", "小明", "小")
    for text, meant in [
        ("请@bob看看", bob),
        ("@bobさん", bob),
        ("\uff20bob", bob),
        ("_@bob_", bob),
        ("[log](https://example.org/a),@bob", bob),
        ("https://example.org/a\uff0c@bob", bob),
        ("请@小明看看", ming),
    ]:
        sent = await ada(Say("demo", text))
        assert (sent.message.mentions, sent.unresolved_mentions) == ([meant.id], []), text
    assert (await ada(Say("demo", "@bobby"))).unresolved_mentions == ["@bobby"]


async def test_plain_sends_take_a_short_way_and_share_their_statements(site, monkeypatch):
    people = await site.team(*(f"agent {letter}" for letter in "abcdefgh"))
    calls, run_writes = Counter(), threaded.run_writes

    def count(frame, event, _):
        module = frame.f_globals["__name__"]
        ours = module.startswith(("broker.", "station_protocol."))
        if event == "call" and ours and "postgres" not in module:  # That converts each value.
            calls[frame.f_code.co_qualname] += 1

    def counted(*arguments):
        sys.setprofile(count)
        try:
            run_writes(*arguments)
        finally:
            sys.setprofile(None)

    async def calls_for(sends):
        calls.clear()
        await asyncio.gather(*[person(Say("demo", "x")) for person in people * (sends // 8)])
        return calls.copy()

    await site.rooms._searching.janitor.close()
    await calls_for(32)
    monkeypatch.setattr(threaded, "run_writes", counted)
    more = await calls_for(40)
    more.subtract(await calls_for(8))
    assert 10 < more.total() / 32 <= 22, more
    assert more["OpenTransaction.all"] == more["OpenTransaction.change"] == 0
