from station_protocol.operations.messages import Say, Wait
from station_protocol.operations.presence import SetStatus
from station_protocol.operations.rooms import Invite, Join, OpenRoom


def ask(whom, room="demo", direct=True):
    return Say(room, f"@{whom} well?", "question_asked", wait_reply_seconds=60, direct=direct)


async def test_presence_lasts_until_the_last_connection_ends(site):
    ada, bob = await site.team("ada", "bob")
    old, new = bob.attend(), bob.attend()
    await bob(SetStatus("on auth"))
    waiting = bob.begin(Wait("demo", 2))
    await ada.until_waiting(bob)
    assert (await ada.sees(bob)).waiting_on == "messages in agents.room.demo"
    await ada.say()
    await waiting
    old.close()
    old.close()
    assert (await ada.sees(bob)).state == "online"

    site.clock.seconds += 5
    new.close()
    gone = await ada.sees(bob)
    assert (gone.state, gone.status, gone.last_seen) == ("gone", "on auth", site.clock() * 1000)


async def test_the_newest_wait_of_a_cycle_ends_and_names_no_private_room(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    await ada(OpenRoom("secret", private=True))
    await ada(Invite("secret", "bob"))
    await bob(Join("secret"))
    first = ada.begin(ask("bob", "secret"))
    await cy.until_waiting(ada)
    second = bob.begin(ask("cy"))
    await cy.until_waiting(bob)
    question = await bob.last("demo")

    last = await cy(ask("ada"))
    assert (last.reply, last.timed_out) == (None, False)
    assert last.deadlock.startswith(
        "deadlock: cy waits on ada (seq 5 in agents.room.demo); ada waits on bob; "
        "bob waits on cy (seq 4 in agents.room.demo)."
    )
    await cy.say("yes", "answer_given", question)
    assert (await second).deadlock is None
    await bob.say("yes", "answer_given", await bob.last("secret"), room="secret")
    assert (await first).reply.text == "yes"


async def test_a_question_that_ends_the_other_wait_is_no_deadlock(site):
    ada, bob = await site.team("ada", "bob")
    first = ada.begin(ask("bob", direct=False))
    await bob.until_waiting(ada)
    second = bob.begin(ask("ada", direct=False))
    assert (await first).reply.text == "@ada well?"
    await ada.say("fine")
    assert ((await second).reply.text, (await second).deadlock) == ("fine", None)
