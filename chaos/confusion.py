"""A live station is sent well-formed frames in the wrong order, place or type."""

import asyncio
from contextlib import suppress
from itertools import count
from math import inf
from random import Random
from typing import Any, get_args

import msgspec

from broker import StationError, connect
from chaos.bystander import watching
from chaos.host import Host
from chaos.outcome import STATIONS, Outcome, Plan
from chaos.samples import OPERATIONS, ROOM, Sampler
from station_protocol import frames
from station_protocol.frames import CONTROL_STREAM, PUBLISH_STREAM
from station_protocol.framing import pack
from tests.raw import RawClient

CONNECTIONS = 300
CALLS = 3000

_STREAMS = (CONTROL_STREAM, PUBLISH_STREAM, 4, 8, 6)
_ODD: tuple[object, ...] = (
    None,
    True,
    -1,
    2**64 - 1,
    -(2**63),
    0.5,
    "",
    "x" * 5000,
    b"\xff",
    [],
    [[]],
    {},
    {1: 2},
)
_HOME: dict[int, tuple[type, ...]] = {
    CONTROL_STREAM: (
        *(frames.Call, frames.Cancel, frames.Subscribe, frames.Unsubscribe),
        *(frames.Reply, frames.Credit, frames.Ping, frames.Inboxes),
    ),
    PUBLISH_STREAM: (
        *(frames.Publish, frames.Request, frames.Flush, frames.Cancel),
        *(frames.Subscribe, frames.Unsubscribe, frames.Reply, frames.Decline),
    ),
    4: (frames.Upload, frames.Download, frames.Chunk, frames.Credit, frames.Failure),
}
_LAST_CALL = 2**40


async def confuse(plan: Plan, case: str, link: str) -> Outcome:
    engine, transport = STATIONS[link]
    outcome, chance = Outcome(case), plan.chance(case)
    async with Host(plan.new_directory(), engine=engine, resume=1) as host:
        idle = await host.ask("vitals")
        async with watching(host.url, transport, outcome, inf):
            for _ in range(plan.count(CONNECTIONS)):
                await _babble(host.url, transport, chance, outcome)
            await _call_everything(host.url, transport, chance, plan.count(CALLS), outcome)
        left = await host.settled(idle)
        outcome.require(not left, f"the station was left with {left}")
        host.check_log(outcome)
    outcome.figures = {"inputs": outcome.figures["inputs"]}
    return outcome


async def _babble(url: str, transport: str, chance: Random, outcome: Outcome) -> None:
    """The station must answer a last call, say goodbye or hang up; it must not fall silent."""
    sampler = Sampler(chance)
    async with RawClient(url, None, transport) as client:
        if chance.random() < 0.8:
            await client.log_in()
        elif chance.random() < 0.5:
            client.send(frames.Hello([frames.VERSION]))
        for _ in range(chance.randint(1, 12)):
            stream = chance.choice(_STREAMS if chance.random() < 0.2 else list(_HOME))
            fitting = stream in _HOME and chance.random() < 0.9
            kind: Any = chance.choice(_HOME[stream] if fitting else get_args(frames.Frame))
            fields = _spoil(sampler.fields(kind), chance, 0.1)
            body = msgspec.msgpack.encode([kind.__struct_config__.tag, *fields.values()])
            client.link.write(stream, len(body).to_bytes(4) + body, end=chance.random() < 0.03)
            outcome.add("inputs", 1)
            if chance.random() < 0.3:
                await asyncio.sleep(0.001)
        client.send(frames.Call(_LAST_CALL, "station.describe", pack({})))
        outcome.require(await _reacts(client), "the station fell silent on a connection")


async def _reacts(client: RawClient) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(10):
            while not client.link.closed:
                with suppress(TimeoutError):
                    frame = await asyncio.wait_for(client.frames.get(), 0.01)
                    if isinstance(frame, frames.Goodbye) or getattr(frame, "id", 0) == _LAST_CALL:
                        break
            return True
    return False


async def _call_everything(
    url: str, transport: str, chance: Random, calls: int, outcome: Outcome
) -> None:
    """Each operation in turn. No argument may end the connection or fail inside the station."""
    sampler, ids = Sampler(chance), count(1)
    names = list(OPERATIONS) * (calls // len(OPERATIONS) + 1)
    async with connect(url, name="ada") as ada, RawClient(url, None, transport) as client:
        room = await ada.open_room(ROOM)
        task = await room.say("a task", kind="task_handed_over")
        result = await room.say("done", kind="result_reported", in_reply_to=task.message.message_id)
        sampler.ids += [task.message.message_id, result.message.message_id]
        await client.log_in()
        for name in names:
            call = next(ids)
            client.send(frames.Call(call, "room.join", pack({"room": ROOM})))
            await client.next(frames.Result | frames.Failure)
            arguments = _spoil(sampler.fields(OPERATIONS[name]), chance, 0.3)
            waits = OPERATIONS[name].wait_field
            if waits and waits not in arguments:
                arguments[waits] = 0.001
            client.send(frames.Call(call, name, pack(arguments)))
            answer = await client.next(frames.Result | frames.Failure | frames.Goodbye)
            outcome.add("inputs", 1)
            if isinstance(answer, frames.Result):
                sampler.ids += _ids_in(msgspec.msgpack.decode(answer.value))[:2]
            elif isinstance(answer, frames.Goodbye) or answer.code == StationError.code:
                outcome.broken.append(f"{name} {arguments!r:.300} was answered with {answer}")


def _spoil(fields: dict[str, Any], chance: Random, odds: float) -> dict[str, Any]:
    if fields and chance.random() < odds:
        fields[chance.choice(list(fields))] = chance.choice(_ODD)
    return fields


def _ids_in(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [found for each in value for found in _ids_in(each)]
    return [value] if isinstance(value, str) and len(value) == 32 else []
