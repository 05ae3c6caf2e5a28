"""Fills a room through the public API, the way a team would: the same mix at any length."""

import asyncio
import secrets
from contextlib import AsyncExitStack

from benchmarks.job import Figures, Job
from broker import Room, connect

ROOM = "history"
MEMBERS = [f"member-{number}" for number in range(8)]
_EPISODE = 12
_OPEN_ITEMS = 10
_UNREAD = 200
_AT_ONCE = 256
_TEXT = "The parser now keeps the position of each token, and the tests for it pass. " * 3


async def run(job: Job) -> Figures:
    async with AsyncExitStack() as cleanup:
        rooms = []
        for name in MEMBERS:
            node = await cleanup.enter_async_context(connect(job.site.addresses[0], name=name))
            rooms.append(await node.open_room(ROOM))
        wanted = job.work.count - 3 * _OPEN_ITEMS - _UNREAD - (await rooms[0].info()).last_seq
        episodes = iter(range(wanted // _EPISODE))

        async def work() -> None:
            for number in episodes:
                await _episode(rooms[number % len(rooms)], rooms[(number + 1) % len(rooms)], number)

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        for _ in range(wanted % _EPISODE):
            await rooms[1].say(_TEXT)
        await rooms[0].read(after_seq=(await rooms[0].info()).last_seq - 1)
        await _leave_open_work(rooms)
        return {"messages": (await rooms[0].info()).last_seq}


async def _episode(lead: Room, helper: Room, number: int) -> None:
    """Twelve messages, which leave nothing open."""
    commit = secrets.token_hex(20)
    task = await lead.say(_TEXT, kind="task_handed_over")
    lane = await helper.say(_TEXT, kind="lane_claimed", lane=f"src/part-{number}")
    question = await helper.say(_TEXT, kind="question_asked")
    await lead.say(_TEXT, kind="answer_given", in_reply_to=question.message.message_id)
    for room in (lead, helper, lead, helper):
        await room.say(_TEXT)
    await lead.say(f"@{MEMBERS[(number + 1) % len(MEMBERS)]} {_TEXT}")
    result = await helper.say(
        f"Done in commit {commit}", kind="result_reported", in_reply_to=task.message.message_id
    )
    await lead.say(
        f"Checked commit {commit}", kind="claim_confirmed", in_reply_to=result.message.message_id
    )
    await helper.say(_TEXT, kind="lane_released", in_reply_to=lane.message.message_id)


async def _leave_open_work(rooms: list[Room]) -> None:
    for number in range(_OPEN_ITEMS):
        await rooms[number % len(rooms)].say(_TEXT, kind="lane_claimed", lane=f"open/{number}")
        await rooms[1].say(f"@{MEMBERS[0]} {_TEXT}", kind="question_asked")
        await rooms[2].say(_TEXT, kind="task_handed_over")
    await asyncio.gather(*(rooms[3].say(_TEXT) for _ in range(_UNREAD)))
