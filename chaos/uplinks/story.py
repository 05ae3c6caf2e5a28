"""A plant below a region below a centre: rounds of work and faults, each with its audit."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from itertools import count, cycle
from pathlib import Path
from random import Random
from typing import Protocol

from broker import Node, NoResponders, StationError, Subscription
from chaos.outcome import Outcome
from station_protocol.operations.admin import CreateKey
from station_protocol.operations.uplinks import ListUplinks, UplinkInfo

LEVELS = ("centre", "region", "plant")
LEAVES = LEVELS[1:]
PATIENCE = 120


class Stage(Protocol):
    """Where the stations run. Each has its data in `directory`, under its name."""

    directory: Path
    longest_cut: float

    async def start(self, name: str, above: str | None, secret: str | None) -> None: ...

    async def kill(self, name: str) -> None: ...

    async def connect(self, name: str) -> Node:
        """With the owner's key, on a way that no fault touches."""

    async def partition(self, leaf: str, seconds: float) -> None: ...

    async def move(self, leaf: str) -> None:
        """Give it another address."""


class Story:
    def __init__(self, stage: Stage, chance: Random, outcome: Outcome) -> None:
        self._stage, self._chance, self._outcome = stage, chance, outcome
        self._uplinks: dict[str, tuple[str | None, str | None]] = {"centre": (None, None)}
        self._nodes: dict[str, Node] = {}
        self._numbers = count()
        self._appended: list[int] = []
        self._published: dict[str, list[int]] = {"centre": [], "plant": []}
        self._readers: dict[str, Subscription] = {}
        self._served: Counter[int] = Counter()
        faults: list[Callable[[], Awaitable[None]]] = [self._restore, self._remake]
        for leaf in LEAVES:
            faults += [lambda leaf=leaf: self._partition(leaf), lambda leaf=leaf: self._move(leaf)]
        faults += [lambda name=name: self._kill(name) for name in LEVELS]
        self._faults = cycle(chance.sample(faults, len(faults)))

    async def play(self, rounds: int, faults_in_a_round: int = 3) -> None:
        async with AsyncExitStack() as stack:
            await self._set_up(stack)
            for number in range(1, rounds + 1):
                await self._round(faults_in_a_round)
                if self._outcome.broken:
                    self._outcome.broken.append(f"that was round {number}")
                    return
            await self._close_a_cycle()

    async def _set_up(self, stack: AsyncExitStack) -> None:
        nodes = self._nodes
        for above, name in zip((None, *LEVELS), LEVELS, strict=False):
            if above is not None:
                await self._make_key(above, name)
            await self._stage.start(name, *self._uplinks[name])
            stack.push_async_callback(self._stage.kill, name)
            nodes[name] = await self._stage.connect(name)
            stack.push_async_callback(nodes[name].close)
        await self._open_at_centre()
        for name in LEAVES:
            await nodes[name].open_stream("readings", forward=True)
            await nodes[name].open_stream("config", mirror=True)
        for sender, reader in (("centre", "plant"), ("plant", "centre")):
            self._readers[sender] = await nodes[reader].subscribe(sender, capacity=1_000_000)
        await nodes["centre"].serve("echo", self._echo)
        await self._calm()
        await self._kill("centre", copy=True)
        await self._calm()

    async def _make_key(self, above: str, name: str) -> None:
        made = await self._nodes[above]._connection.call(CreateKey(name, leaf=True))
        self._uplinks[name] = (above, made.secret)

    async def _open_at_centre(self) -> None:
        await self._nodes["centre"].open_stream("readings")
        await self._nodes["centre"].open_stream("config")

    def _echo(self, request: object) -> int:
        self._served[number := request.payload] += 1
        return number

    # Work

    async def _round(self, faults: int) -> None:
        told = {name: self._notices(name) for name in self._readers}
        working, pace = True, self._stage.longest_cut / 400
        now = asyncio.get_running_loop().time
        struck = now()

        async def keep(step: Callable[[], Awaitable[None]]) -> None:
            while working:
                with suppress(StationError, TimeoutError):
                    await step()
                # Busy around each fault, and ever quieter in a long one.
                await asyncio.sleep(self._chance.expovariate(1) * max(pace, (now() - struck) / 4))

        steps = (self._append, self._configure, self._publish, self._ask, self._pass_by)
        async with asyncio.TaskGroup() as tasks:
            for step in steps:
                tasks.create_task(keep(step))
            for _ in range(faults):
                await asyncio.sleep(self._chance.uniform(1, 40) * pace)
                struck = now()
                await next(self._faults)()
                struck = now()
            await asyncio.sleep(10 * pace)
            working = False
        await self._calm()
        await self._audit_streams()
        await self._audit_live(told)

    async def _append(self) -> None:
        numbers = [next(self._numbers) for _ in range(self._chance.choice((1, 1, 5, 100)))]
        await self._nodes["plant"].stream("readings").append_many("readings.a", numbers)
        self._appended += numbers

    async def _configure(self) -> None:
        await self._nodes["centre"].stream("config").append("config.a", next(self._numbers))

    async def _publish(self) -> None:
        name, number = self._chance.choice(list(self._published)), next(self._numbers)
        await self._nodes[name].publish(name, number)
        self._published[name].append(number)

    async def _ask(self) -> None:
        number = next(self._numbers)
        answer = await self._nodes["plant"].request("echo", number, timeout=2)
        self._outcome.require(answer == number, "a request got the answer to another")
        self._outcome.add("requests answered", 1)

    async def _pass_by(self) -> None:
        node, group = self._nodes[self._chance.choice(LEVELS)], self._chance.choice((None, "g"))
        async with await node.subscribe("passing", group=group):
            await asyncio.sleep(self._chance.expovariate(40 / self._stage.longest_cut))

    # Faults

    async def _partition(self, leaf: str) -> None:
        self._outcome.add("partitions", 1)
        seconds = self._stage.longest_cut * self._chance.choice((0.01, 0.2, 1))
        await self._stage.partition(leaf, seconds)

    async def _move(self, leaf: str) -> None:
        self._outcome.add("changes of address", 1)
        await self._stage.move(leaf)

    async def _kill(self, name: str, *, copy: bool = False, restore: bool = False) -> None:
        self._outcome.add("kills", 1)
        await self._stage.kill(name)
        data, kept = self._stage.directory / name, self._stage.directory / "copy"
        if restore:
            shutil.rmtree(data)
            shutil.copytree(kept, data)
        elif name == "centre" and (copy or self._chance.random() < 0.5):
            shutil.rmtree(kept, ignore_errors=True)
            shutil.copytree(data, kept, ignore=shutil.ignore_patterns("*.sock"))
        await self._stage.start(name, *self._uplinks[name])

    async def _restore(self) -> None:
        self._outcome.add("restores", 1)
        await self._kill("centre", restore=True)

    async def _remake(self) -> None:
        self._outcome.add("streams made again", 2)
        centre = self._nodes["centre"]
        await centre.streams()  # Deleting is not repeated, so it needs a link that is up.
        for name in ("readings", "config"):
            await centre.stream(name).delete()
        await asyncio.sleep(self._chance.random())
        await self._open_at_centre()

    # The audit

    async def _until(self, holds: Callable[[], Awaitable[object]], otherwise: str) -> None:
        try:
            async with asyncio.timeout(PATIENCE + self._stage.longest_cut):
                while True:
                    with suppress(StationError):
                        if await holds():
                            return
                    await asyncio.sleep(0.25)
        except TimeoutError:
            shown = [await self._uplink(name) for name in LEAVES]
            self._outcome.broken.append(f"{otherwise}: {shown}")

    async def _uplink(self, name: str) -> UplinkInfo:
        return (await self._nodes[name]._connection.call(ListUplinks()))[0]

    async def _calm(self) -> None:
        async def answered() -> bool:
            with suppress(TimeoutError):
                await self._ask()
                return True
            return False

        await self._until(answered, "the tree did not heal")

    async def _records(self, name: str, stream: str) -> list[tuple[int, int]]:
        reader = self._nodes[name].stream(stream).records(follow=False)
        return [(record.seq, record.payload) async for record in reader]

    async def _audit_streams(self) -> None:
        """The leaves have no limits, so they can make up for a centre that was restored."""
        ours, config = (
            await self._records("plant", "readings"),
            await self._records("centre", "config"),
        )
        numbers = [number for _, number in ours]
        sound = set(self._appended) <= set(numbers) and numbers == sorted(set(numbers))
        self._outcome.require(sound, "the plant's own stream is wrong")
        wanted = {("region", "readings"): ours, ("centre", "readings"): ours}
        for (name, stream), records in (wanted | {(n, "config"): config for n in LEAVES}).items():

            async def agrees(
                name: str = name, stream: str = stream, records: object = records
            ) -> bool:
                return await self._records(name, stream) == records

            await self._until(agrees, f"the stream {stream} at the {name} is wrong")
        for name in LEAVES:

            async def drained(name: str = name) -> bool:
                return (uplink := await self._uplink(name)).backlog == uplink.missed == 0

            await self._until(drained, f"the {name} reports a backlog or a loss")
        self._outcome.peak("records forwarded", len(ours))

    def _notices(self, sender: str) -> int:
        reader = self._readers[sender]
        return reader.interruptions + reader.dropped + self._nodes[sender].unconfirmed

    async def _audit_live(self, told: dict[str, int]) -> None:
        require = self._outcome.require
        for sender, reader in self._readers.items():
            got: list[int] = []

            async def ended(sender: str = sender, got: list[int] = got) -> bool:
                await self._nodes[sender].publish(sender, None)
                with suppress(TimeoutError):
                    while (number := (await self._readers[sender].get(1)).payload) is not None:
                        got.append(number)
                    return True
                return False

            await self._until(ended, f"no event comes from the {sender}")
            await asyncio.sleep(1)
            while reader.pending:  # More of those that mark the end.
                await reader.get()
            published, self._published[sender] = self._published[sender], []
            require(got == sorted(set(got)), f"events of the {sender} came twice, or out of order")
            missing = len(set(published) - set(got))
            require(
                not missing or self._notices(sender) > told[sender], f"{missing} went unreported"
            )
            self._outcome.add("events delivered", len(got))
            self._outcome.add("events reported", missing)
        require(max(self._served.values()) == 1, "a request was served twice")
        for name in LEVELS:

            async def nobody_wants(name: str = name) -> bool:
                try:
                    await self._nodes[name].request("passing", None, timeout=2)
                except NoResponders as error:
                    return "reason" not in error.details  # With one, it was sent somewhere.
                except TimeoutError:
                    pass
                return False

            await self._until(nobody_wants, f"an interest outlived its subscriber at the {name}")

    async def _close_a_cycle(self) -> None:
        async def refused() -> bool:
            found = [await self._uplink(name) for name in LEVELS]
            errors = [each.error or "" for each in found if each.state == "refused"]
            named = len(errors) == 1 and all(word in errors[0] for word in ("cycle", *LEVELS))
            return named and sum(each.state == "up" for each in found) == 2

        await self._make_key("plant", "centre")
        await self._kill("centre")
        await self._until(refused, "a cycle was not refused by name")
        self._outcome.add("cycles refused", not self._outcome.broken)
