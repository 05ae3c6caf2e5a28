"""Who is asked, and whose a task is."""

import asyncio

import pytest

from broker.server.rooms import waits
from station_protocol.errors import Closed, Conflict, Forbidden, InvalidRequest, NotFound
from station_protocol.operations.messages import Say
from station_protocol.operations.rooms import Join, Leave, Remove
from station_protocol.operations.work import GetOverview, GetPending, ListTasks, UpdateTask
from tests.server.rooms.harness import outcomes

SOME_ID = "1" * 32


async def give(person, *to, text="fix it", kind="task_handed_over"):
    return (await person(Say("demo", text, kind, to=to))).message


def update(task, action, *to, **options):
    return UpdateTask("demo", task.seq, action, to, **options)


async def owing(people, what="tasks"):
    return [p.author.name for p in people if getattr(await p(GetPending()), what)]


async def standing(person):
    return (await person(ListTasks("demo")))[-1].standing


async def test_a_question_stays_open_for_each_addressee_until_that_one_replies(site):
    ada, bob, cy, dee, eve = team = await site.team("ada", "bob", "cy", "dee", "eve")
    question = await give(ada, "bob", "@CY", dee.id, text="as @eve said?", kind="question_asked")
    assert (question.to, question.mentions) == ([bob.id, cy.id, dee.id], [eve.id])
    assert await owing(team, "mentions") == ["bob", "cy", "dee", "eve"]
    for person, kind, left in [
        (eve, "answer_given", ["bob", "cy", "dee"]),
        (bob, "answer_given", ["cy", "dee"]),
        (cy, "remark_made", ["dee"]),
    ]:
        await person.say("yes", kind, question)
        assert await owing(team, "questions") == left
        assert (await ada(GetPending())).owed[0].waiting_on == left
    await ada.say("never mind", "answer_given", question)
    assert (await ada(GetOverview("demo"))).questions == []

    mentioning = await ada.say("@bob @cy port?", "question_asked")
    await eve.say("no idea", to=mentioning)
    assert await owing(team, "questions") == ["bob", "cy"]
    await cy.say("4433", to=mentioning)
    assert await owing(team, "questions") == []


async def test_to_names_other_members_only(site):
    (ada,) = await site.team("ada")
    await site.person("bob")
    for to, error, words in [
        ("bob", NotFound, "bob is not a member"),
        ("bbo", NotFound, "nobody is called"),
        ("ada", InvalidRequest, "yourself"),
    ]:
        with pytest.raises(error, match=words):
            await give(ada, to, kind="question_asked")
    assert (await ada.last()).seq == 1


async def test_only_addressees_end_a_wait_and_a_quorum_counts_each_once(site):
    ada, bob, cy, dee, eve = await site.team("ada", "bob", "cy", "dee", "eve")
    asked = {"to": ("bob", "cy", "dee"), "message_id": SOME_ID, "wait_reply_seconds": 60}
    quorum = ada.begin(Say("demo", "ship?", "question_asked", count=2, **asked))
    await bob.until_waiting(ada)
    question = await bob.last()
    await eve.say("yes, delete it", "answer_given", question)
    await dee.say("unrelated")
    for person, text in [(bob, "yes"), (bob, "really"), (cy, "no")]:
        await person.say(text, "answer_given", question)
    sent = await quorum
    assert ([each.text for each in sent.replies], sent.timed_out) == (["yes", "no"], False)

    again = Say("demo", "ship?", count=3, **asked | {"wait_reply_seconds": 0.01})
    assert ((await ada(again)).replies, (await ada(again)).timed_out) == (sent.replies, True)
    for direct, text in [(False, "unrelated"), (True, "yes")]:
        sent = await ada(Say("demo", "ship?", direct=direct, **asked))
        assert (sent.reply.text, sent.answered) == (text, direct)

    leaving = ada.begin(Say("demo", "hm?", wait_reply_seconds=60, direct=True))
    await bob.until_waiting(ada)
    await ada(Leave("demo"))
    with pytest.raises(Closed, match="you left"):
        await leaving


async def test_an_addressee_who_has_answered_is_in_no_deadlock(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    quorum = ada.begin(
        Say("demo", "?", "question_asked", to=("bob", "cy"), count=2, wait_reply_seconds=60)
    )
    await bob.until_waiting(ada)
    await bob.say("yes", "answer_given", await bob.last())
    back = Say("demo", "?", "question_asked", to=("ada",), direct=True, wait_reply_seconds=0.01)
    assert (await bob(back)).deadlock is None
    assert "cy waits on ada" in (await cy(back)).deadlock
    quorum.cancel()


async def test_the_first_to_accept_has_it_and_a_decline_goes_back_to_the_author(site):
    ada, *others = team = await site.team("ada", "bob", "cy", "dee")
    task = await give(ada)
    with pytest.raises(Conflict, match="only someone who has it"):
        await others[0](update(task, "decline"))
    (won,), lost = await outcomes(person(update(task, "accept")) for person in others)
    assert [error.holder for error in lost] == [won.assignee] * 2
    bob, cy, _ = sorted(others, key=lambda person: person.author != won.assignee)
    assert await owing(team) == [bob.author.name]
    assert await bob(update(task, "accept")) == won

    decline = update(task, "decline", note="no\ntime", event_id=SOME_ID)
    assert await bob(decline) == await bob(decline)
    owes = await ada(GetPending())
    assert (await owing(team), owes.owed[0].standing) == ([], "declined, with ada")
    assert [item.preview for item in owes.mentions] == [
        f"{bob.author.name} declined task #{task.seq}: no time"
    ]
    for action, to in [("reassign", ["cy"]), ("cancel", [])]:
        with pytest.raises(Forbidden, match="only ada"):
            await bob(update(task, action, *to))
    assert (await ada(update(task, "reassign", cy.id))).assignee == cy.author
    with pytest.raises(Conflict):
        await bob(update(task, "accept"))
    await ada(update(task, "cancel"))
    await cy.say("done anyway", "result_reported", task)
    assert (await owing(team), await standing(ada)) == ([], "cancelled")
    assert [(entry.type, entry.kind) for entry in await ada.log(after_seq=task.seq)][:4] == [
        ("event", f"task_{deed}") for deed in ("accepted", "declined", "reassigned", "cancelled")
    ]


async def test_only_its_assignee_or_a_human_finishes_a_task_and_a_dispute_reopens_it(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    grace = await site.joiner("grace", "human")
    task = await give(ada, "bob", text="mend what @cy broke")
    results = []
    for person, state in [(cy, "open, with bob"), (ada, "open, with bob"), (bob, "done")]:
        results.append(await person.say("done", "result_reported", task))
        assert await standing(ada) == state
    await ada.say("no", "claim_disputed", results[0])
    await bob.say("my own word does not count", "claim_disputed", results[2])
    assert await standing(ada) == "done"
    with pytest.raises(Conflict, match="nothing to cancel"):
        await ada(update(task, "cancel"))

    await ada.say("it fails", "claim_disputed", results[2])
    assert ((await ada.last()).kind, await standing(ada)) == ("task_reopened", "open, with bob")
    by_human = await grace.say("I did it", "result_reported", task)
    assert [each.assignee for each in await ada(ListTasks("demo", "done"))] == [bob.author]
    await bob(Leave("demo"))
    await cy.say("it fails", "claim_disputed", by_human)
    assert await standing(ada) == "declined, with ada"

    loose = await give(ada, text="somebody fix it")
    await grace.say("no", "claim_disputed", await ada.say("done", "result_reported", loose))
    assert await standing(ada) == "done"


async def test_the_task_of_a_member_who_leaves_goes_back(site):
    ada, bob, _ = await site.team("ada", "bob", "cy")
    await give(ada, "bob", "cy")
    await bob(Leave("demo"))
    assert await standing(ada) == "open, with cy"
    await ada(Remove("demo", "cy"))
    await bob(Join("demo"))
    assert (await owing([bob]), await standing(ada)) == ([], "declined, with ada")
    assert [item.kind for item in (await ada(GetPending())).mentions] == ["task_returned"]


@pytest.mark.parametrize("text", ["@Bob do this", "请@bob看看"])
async def test_a_task_for_someone_who_has_yet_to_join_is_kept_for_them(site, text):
    ada, cy = await site.team("ada", "cy")
    task = await give(ada, text=text)
    assert (await owing([cy]), await standing(ada)) == ([], "open, with bob")
    with pytest.raises(Conflict, match="with bob"):
        await cy(update(task, "accept"))
    bob = await site.joiner("bob")
    assert await owing([cy, bob]) == await owing([cy, bob], "mentions") == ["bob"]


async def test_an_entry_costs_the_waits_for_other_replies_nothing(site, monkeypatch):
    """So that concurrent questions cost in proportion to their number."""
    ada, bob = await site.team("ada", "bob")
    looked, reads, ends_wait, read = [], [], waits.ends_wait, site.store.read
    monkeypatch.setattr(waits, "ends_wait", lambda *each: looked.append(0) or ends_wait(*each))
    monkeypatch.setattr(site.store, "read", lambda job: reads.append(0) or read(job))
    ask = Say("demo", "@bob?", "question_asked", direct=True, wait_reply_seconds=60)
    asking = [ada.begin(ask) for _ in range(100)]
    await site.until_delivered(lambda entry: entry.seq == 102)
    for question in await bob.log(after_seq=2):
        await bob.say("yes", "answer_given", question)
    assert all(sent.answered for sent in await asyncio.gather(*asking))
    assert len(looked) <= 100
    assert len(reads) <= 210
