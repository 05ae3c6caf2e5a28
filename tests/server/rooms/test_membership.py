import re

import pytest

from broker.server.rooms import bounds
from station_protocol.errors import Closed, Conflict, Forbidden, NotFound, TooMany
from station_protocol.grants import Grants
from station_protocol.operations import messages, presence, work
from station_protocol.operations import rooms as room_ops
from station_protocol.operations.base import OPERATIONS
from station_protocol.operations.messages import Read, Say, Wait
from station_protocol.operations.rooms import (
    CloseRoom,
    DescribeRoom,
    InRoom,
    Invite,
    Join,
    Leave,
    ListMembers,
    ListRooms,
    OpenRoom,
    Remove,
)
from tests.server.rooms.harness import DEMO

SOME_ID = "1" * 32


def every_call_on(room):
    return [
        *(kind(room) for kind in (DescribeRoom, Join, Leave, CloseRoom, ListMembers, Read, Wait)),
        *(kind(room) for kind in (work.ListLanes, work.ListFindings, work.GetOverview)),
        *(kind(room) for kind in (messages.Transcript, messages.ListReactions)),
        *(kind(room, "ada") for kind in (Invite, Remove, Say, work.SubmitReview)),
        messages.GetMessage(room, SOME_ID),
        *(kind(room, SOME_ID) for kind in (work.GetClaimStatus, work.MoveHead)),
        Say(room, "x", message_id=SOME_ID, after_seq=99, require_read=True, epoch="other"),
        messages.MarkRead(room, 99),
        messages.React(room, SOME_ID, "+1"),
        work.AnswerFinding(room, "1.1", "no"),
        work.ResolveFinding(room, "1.1"),
        work.ReopenFinding(room, "1.1"),
        work.ListTasks(room),
        *(kind(room) for kind in (room_ops.Pause, room_ops.Resume, room_ops.SetBudget)),
        *(kind(room) for kind in (room_ops.DeleteRoom, room_ops.SetRetention, messages.ListPins)),
        *(kind(room, 1) for kind in (messages.Pin, messages.Redact, messages.MarkUnread)),
        room_ops.SetPurpose(room, "x"),
        messages.MarkShown(room, (1,)),
        messages.Search("x", room),
        work.UpdateTask(room, 1, "accept"),
        presence.RingPeer("ada", "let me in", room),
    ]


async def refusals(person, room):
    told = []
    for op in every_call_on(room):
        with pytest.raises(NotFound) as refusal:
            await person(op)
        told.append((refusal.value.message, refusal.value.details))
    return told


async def test_a_private_room_is_like_none_to_an_outsider(site):
    declared = {kind for kind in OPERATIONS.values() if issubclass(kind, InRoom)}
    assert declared <= {type(op) for op in every_call_on("secret")}
    ada, eve = await site.person("ada"), await site.person("eve")
    before = await refusals(eve, "secret")
    await ada(OpenRoom("secret", "plans", private=True))
    await ada.say("@eve?", "question_asked", room="secret", message_id=SOME_ID)
    waiting = ada.begin(Wait("secret"))
    await eve.until_waiting(ada)

    assert await refusals(eve, "secret") == before
    views = [ListRooms(), presence.ListAgents(), work.GetPending(), work.WaitAny(0), Read("lobby")]
    assert "secret" not in repr([await eve(op) for op in views])
    assert (await ada.sees(ada)).waiting_on == "messages in agents.room.secret"
    assert site.received_by(eve, "agents.room.secret") == []
    with pytest.raises(Forbidden, match="not available"):
        await eve(OpenRoom("secret", private=True))
    with pytest.raises(Conflict):
        await eve(OpenRoom("secret"))
    waiting.cancel()


async def test_an_invitation_lets_in_once(site):
    ada, bob = await site.person("ada"), await site.person("bob")
    await ada(OpenRoom("demo", private=True))
    with pytest.raises(NotFound, match="nobody is called 'bbo'"):
        await ada(Invite("demo", "bbo"))
    await ada(Invite("demo", "BOB"))
    assert (await bob(work.GetPending())).invitations == [DEMO]
    assert [room.invited for room in await bob(ListRooms()) if room.topic == DEMO] == [True]
    with pytest.raises(Forbidden, match="join first"):
        await bob(Read("demo"))
    await bob.say()
    await bob(Leave("demo"))
    await bob(Leave("demo"))
    with pytest.raises(NotFound):
        await bob(Join("demo"))


async def test_notes_tell_the_life_of_a_room_and_go_to_the_members_of_the_time(site):
    ada, bob = await site.team("ada", "bob")
    await bob(Join("demo"))
    waiting = bob.begin(Wait("demo", 2))
    await ada.until_waiting(bob)
    await bob(Leave("demo"))
    with pytest.raises(Forbidden):
        await waiting
    await ada.say("after")
    waiting = ada.begin(Wait("demo", 4))
    await ada.until_waiting(ada)
    await ada(CloseRoom("demo"))
    await ada(CloseRoom("demo"))
    with pytest.raises(Closed):
        await waiting
    with pytest.raises(Closed):
        await ada.say()
    with pytest.raises(Closed):
        await bob(OpenRoom("demo"))

    log = await ada.log()
    assert [(entry.kind, entry.about) for entry in log] == [
        ("room_opened", None),
        ("participant_joined", bob.id),
        ("participant_left", bob.id),
        ("remark_made", None),
        ("room_closed", None),
    ]
    assert (site.received_by(ada), site.received_by(bob)) == (log, log[1:3])
    await bob(Join("demo"))
    assert await bob.log() == log


async def test_only_the_opener_or_a_human_removes_and_closes(site):
    ada, bob, cy = await site.team("ada", "bob", "cy")
    grace = await site.joiner("grace", "human")
    for op in (Remove("demo", "cy"), CloseRoom("demo")):
        with pytest.raises(Forbidden, match="opener or a human"):
            await bob(op)
    await grace(Remove("demo", "cy"))
    note = site.received_by(cy)[-1]
    assert (note.kind, note.about, note.sender) == ("participant_left", cy.id, grace.id)
    for op in (Say("demo", "back"), Join("demo"), OpenRoom("demo"), Read("demo")):
        with pytest.raises(Forbidden, match="removed"):
            await cy(op)
    assert [room.name for room in await cy(ListRooms()) if room.removed] == ["demo"]
    await bob(Invite("demo", cy.id))
    await cy.say("back")
    await ada(Remove("demo", "bob"))
    assert [member.name for member in await ada(ListMembers("demo"))] == ["ada", "cy", "grace"]
    for op in (Remove("lobby", "ada"), CloseRoom("lobby")):
        with pytest.raises(Forbidden, match="lobby"):
            await grace(op)


async def test_the_lobby_announces_only_listed_rooms(site):
    ada, bob = await site.person("ada"), await site.person("bob")
    await ada(OpenRoom("demo", "ship\nit"))
    await ada(OpenRoom("demo"))
    await ada(OpenRoom("secret", private=True))
    unlisted = await ada(OpenRoom(request_id=SOME_ID))
    assert re.fullmatch(r"agents\.room\.[0-9a-f]{32}", unlisted.topic)
    assert (await ada(OpenRoom(request_id=SOME_ID))).topic == unlisted.topic
    assert (await bob(OpenRoom(request_id=SOME_ID))).topic != unlisted.topic
    with pytest.raises(Conflict):
        await bob(OpenRoom("demo", private=True))

    (note,) = await bob.log("agents.lobby")
    assert (note.about, note.text) == (DEMO, "ada opened agents.room.demo: ship it")
    rooms = {room.topic: room for room in await bob(ListRooms())}
    assert unlisted.topic not in rooms
    assert (rooms["agents.lobby"].unread, rooms[DEMO].joined) == (1, False)
    assert (await bob(Join(unlisted.topic))).unread == 1

    waiting = bob.begin(Wait("lobby", 1))
    await ada.until_waiting(bob)
    await bob(Leave("lobby"))
    with pytest.raises(Forbidden):
        await waiting


async def test_rooms_need_the_grant_and_are_bounded(site, monkeypatch):
    ada, bob = await site.team("ada", "bob")
    sensor = await site.person("sensor", grants=Grants(rooms=False))
    with pytest.raises(Forbidden, match="--rooms"):
        await sensor(ListRooms())
    sensor.attend()
    assert await ada(presence.ListAgents()) == []

    cy = await site.person("cy")
    for bound, most, person, op in [
        ("OPEN_ROOMS_PER_OPENER", 1, ada, OpenRoom("more")),
        ("ROOMS_PER_MEMBER", 1, bob, OpenRoom("more")),
        ("INVITATIONS_PER_INVITEE", 0, ada, Invite("demo", "cy")),
        ("MEMBERS_PER_ROOM", 2, cy, Say("demo", "hello")),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(bounds, bound, most)
            with pytest.raises(TooMany, match=f"the limit is {most} "):
                await person(op)
        await person(op)


async def test_opening_a_room_that_has_another_purpose_says_so(site):
    ada = await site.person("ada")
    opened = [await ada(OpenRoom("demo", purpose)) for purpose in ("ship it", "", "sink it")]
    assert [room.warning for room in opened[:2]] == [None, None]
    assert (opened[2].purpose, "'ship it'" in opened[2].warning) == ("ship it", True)


async def test_a_guest_names_only_those_whom_it_has_met(site):
    await site.team("ada")
    kim = await site.joiner("kim", key="kim", grants=Grants(write_rooms=(">",), read_rooms=()))
    await kim(OpenRoom("side"))
    await site.person("eve")
    await site.person("twin", key="kim")
    with pytest.raises(NotFound, match="nobody is called"):
        await kim(Invite("side", "eve"))
    for met in ("ada", "twin"):
        await kim(Invite("side", met))
