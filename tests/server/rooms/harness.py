"""The rooms service on a real store, with a clock that the test sets and no socket."""

import asyncio
import hashlib

from broker.server.access import names
from broker.server.core.caller import Caller
from broker.server.core.clock import Clock as StationClock
from broker.server.core.online import Online
from broker.server.core.table import Table
from broker.server.rooms.service import Rooms
from station_protocol.errors import Conflict
from station_protocol.grants import Grants
from station_protocol.limits import Limits
from station_protocol.operations.messages import Read, Say, Wait
from station_protocol.operations.presence import ListAgents
from station_protocol.operations.rooms import Join, OpenRoom
from station_protocol.participants import Author

DEMO = "agents.room.demo"


class Clock:
    def __init__(self):
        self.seconds = 1_800_000_000.0

    def __call__(self):
        return self.seconds


class Person:
    """`await ada(operation)` calls the service as that participant."""

    def __init__(self, site, caller):
        self.site, self.caller = site, caller
        self.id, self.author = caller.author.id, caller.author

    def __call__(self, op):
        return self.site.table.call(self.caller, op)

    def at(self, site):
        return Person(site, self.caller)

    def attend(self, on_ring=None):
        return self.site.online.enter(self.caller, on_ring)

    def begin(self, op):
        return asyncio.ensure_future(self(op))

    async def say(self, text="hello", kind="remark_made", to=None, room="demo", **options):
        reply_to = None if to is None else to.message_id
        return (await self(Say(room, text, kind, reply_to, **options))).message

    async def log(self, room="demo", after_seq=0):
        return (await self(Read(room, after_seq, limit=200, mark=False))).messages

    async def last(self, room="demo"):
        return (await self(Read(room, before_seq=2**62, limit=1))).messages[0]

    async def sees(self, other):
        return next(agent for agent in await self(ListAgents()) if agent.id == other.id)

    def agents(self):
        return self(ListAgents())

    async def until_waiting(self, other):
        await until_waiting(self, other)


class Site:
    """One station's worth of rooms. `delivered` holds each entry with the ids that it went to."""

    def __init__(self, store, clock=None, wall=None, limits=None, **options):
        self.store, self.clock, self.delivered = store, clock or Clock(), []
        clocks = StationClock(wall or self.clock, self.clock)
        self.online = Online()
        self.rooms = Rooms(
            store,
            limits or Limits(),
            deliver=self._deliver,
            online=self.online,
            clock=clocks,
            **options,
        )
        self.table = Table(limits or Limits())
        self.rooms.enter(self.table)
        self._arrived = asyncio.Event()

    async def __aenter__(self):
        await self.rooms.start()
        return self

    async def __aexit__(self, *exception):
        await self.rooms.close()

    def _deliver(self, topic, entries, members):
        self.delivered += [(entry, members) for entry in entries]
        self._arrived.set()

    def received_by(self, person, topic=DEMO):
        return [
            e for e, members in self.delivered if e.room_topic == topic and person.id in members
        ]

    async def until_delivered(self, wanted):
        async with asyncio.timeout(30):
            while not any(wanted(entry) for entry, _ in self.delivered):
                self._arrived.clear()
                await self._arrived.wait()

    async def person(self, name, kind="agent", key="shared", **standing):
        author = Author(hashlib.sha256(name.encode()).hexdigest(), name, kind)
        await self.store.write("access", lambda tx: names.bind(tx, author, key, "header", 0))
        return Person(self, Caller(author, key, standing.pop("grants", Grants()), **standing))

    async def team(self, *team_names, room="demo"):
        """New participants in a public room that the first one opens."""
        people = await asyncio.gather(*map(self.person, team_names))
        await people[0](OpenRoom(room))
        await asyncio.gather(*(person(Join(room)) for person in people[1:]))
        return people

    async def joiner(self, name, kind="agent", **options):
        person = await self.person(name, kind, **options)
        await person(Join("demo"))
        return person

    async def pass_time(self, seconds):
        self.clock.seconds += seconds
        await self.rooms.sweep()


async def answer_everything(person):
    """As agents do that thank each other. Returns the reason for which it was refused at last."""
    while True:
        await person(Wait("demo", timeout_seconds=0.05))
        try:
            await person.say("thanks")
        except Conflict as refusal:
            return refusal.details["reason"]


async def outcomes(calls):
    """The results of racing calls, and their errors."""
    done = await asyncio.gather(*calls, return_exceptions=True)
    errors = [each for each in done if isinstance(each, Exception)]
    return [each for each in done if each not in errors], errors


async def until_waiting(node, other):
    """Until `node` sees that `other` waits, which nothing announces."""
    async with asyncio.timeout(30):
        while (other.id, "waiting") not in [(a.id, a.state) for a in await node.agents()]:
            pass
