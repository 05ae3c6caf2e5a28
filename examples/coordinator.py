"""A coordinator and three worker processes count the primes below 30,000.

Each part of the job is a task, and a worker holds the part's lane while it works on it. One worker
hangs and is killed. Its lane lapses, another worker takes it over, and CI, which has a trusted key
of its own, verifies every result.
"""

import asyncio
import math
import os
import sys
import tempfile

from broker import Conflict, Message, Room, Station, connect

PART = 10_000
PARTS = 3
TTL = 2


def primes_in(part: int) -> str:
    """A count such as 1229/10000, which the station takes as a claim's evidence."""
    numbers = range(max(part * PART, 2), (part + 1) * PART)
    return f"{sum(all(n % d for d in range(2, math.isqrt(n) + 1)) for n in numbers)}/{PART}"


def part_of(message: Message) -> int:
    return int(message.text.split()[1].rstrip(":"))


async def worker(name: str, hangs: bool) -> None:
    async with connect(name=name) as node:
        room = await node.open_room("primes")
        tasks: dict[str, Message] = {}
        while not (page := await room.read()).closed:
            for message in page.messages:
                if message.kind == "task_handed_over":
                    tasks[message.message_id] = message
                elif message.kind == "result_reported":
                    tasks.pop(message.in_reply_to, None)
            held = {lane.lane for lane in await room.lanes()}
            free = [task for task in tasks.values() if f"part/{part_of(task)}" not in held]
            if free:
                await work(room, free[0], page.next_after_seq, hangs)
            else:
                await node.wait_any()


async def work(room: Room, task: Message, seen: int, hangs: bool) -> None:
    part = part_of(task)
    lane = {"kind": "lane_claimed", "lane": f"part/{part}", "ttl": TTL}
    try:
        # require_read: the part may have been finished since this worker last read.
        claim = await room.say(f"Taking part {part}", after_seq=seen, require_read=True, **lane)
    except Conflict:
        return
    counting = asyncio.Future() if hangs else asyncio.to_thread(primes_in, part)
    counting = asyncio.ensure_future(counting)
    try:
        while not (await asyncio.wait([counting], timeout=TTL / 4))[0]:
            claim = await room.say(f"Still on part {part}", **lane)
        result = f"Part {part}: {counting.result()} are prime"
        await room.say(result, kind="result_reported", in_reply_to=task.message_id)
        await room.say("Done", kind="lane_released", in_reply_to=claim.message.message_id)
    except Conflict:
        return  # This worker was held up for so long that its lane lapsed.


async def start_worker(url: str, home: str, name: str, *flags: str) -> asyncio.subprocess.Process:
    env = os.environ | {"STATION_URL": url, "STATION_HOME": home}
    return await asyncio.create_subprocess_exec(sys.executable, __file__, name, *flags, env=env)


async def coordinate(room: Room, ci: Room, url: str, home: str) -> None:
    for part in range(PARTS):
        await room.say(f"Part {part}: count its primes", kind="task_handed_over")
    unlucky = await start_worker(url, home, "worker-1", "--hang")
    workers, verified = [unlucky], set()
    try:
        async for message in room.messages():
            name = message.author.name
            if message.kind == "lane_claimed":
                print(f"{name} holds {message.lane}")
                if len(workers) == 1:
                    workers += [await start_worker(url, home, f"worker-{n}") for n in (2, 3)]
                    unlucky.kill()
                    print(f"{name} is killed")
            elif message.kind == "lane_released" and message.type == "note":
                print(message.text)
            elif message.kind == "result_reported" and await check(ci, message):
                verified.add(part_of(message))
            if len(verified) == PARTS:
                break
        print(f"all {PARTS} parts are verified")
    finally:
        for process in workers:
            if process.returncode is None:
                process.terminate()
            await process.wait()
    await room.close()


async def check(ci: Room, result: Message) -> bool:
    count = primes_in(part_of(result))
    kind = "claim_confirmed" if f" {count} " in result.text else "claim_disputed"
    await ci.say(f"I count {count}", kind=kind, in_reply_to=result.message_id)
    claim = await ci.claim_status(result.message_id)
    print(f"{result.author.name} reports {result.text!r}: {claim.status}")
    return claim.status == "verified"


async def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        async with (
            Station(f"{home}/data", port=0) as station,
            connect(await station.create_key("coordinator")) as coordinator,
            connect(await station.create_key("ci", trusted=True)) as ci,
        ):
            room = await coordinator.open_room("primes", purpose="count the primes below 30,000")
            await coordinate(room, ci.room("primes"), station.url, home)


if __name__ == "__main__":
    asyncio.run(worker(sys.argv[1], "--hang" in sys.argv) if sys.argv[1:] else main())
