"""The station at the other end of one uplink, for one session. There is no I/O here.

It is a sink in this station's router, with a subscription for each interest that the other end has
told of. What it sends is routed here by topic, to every side but its own.
"""

from asyncio import Future
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import msgspec

from broker.server.access.meters import Meters
from broker.server.core.caller import Caller
from broker.server.routing.dispatcher import Dispatcher, End, Then
from broker.server.routing.subscription import ANYONE, UNTOLD, Subscription, Vacancy
from broker.server.uplink.interest import Interests, common
from broker.server.uplink.lane import Lane
from broker.server.uplink.relays import Asked, Relays
from broker.server.uplink.standing import Standing
from broker.transport.clock import Alarm
from station_protocol import uplinks
from station_protocol.errors import Conflict, Forbidden, ProtocolError, StationError, TooMany
from station_protocol.frames import Buffer, Reason, Reply, Topics
from station_protocol.framing import MALFORMED
from station_protocol.grants import Grants
from station_protocol.headers import check_headers
from station_protocol.participants import Origin
from station_protocol.runs import Hold, Run, compact
from station_protocol.session import State
from station_protocol.topics import check_group, check_pattern
from station_protocol.uplinks import STORED, Interest

GRACE_SECONDS = 1.0
"""A link that was closed, and did not just go silent, is back by then or is down."""
SETTLE_SECONDS = 0.5
"""The longest that a new subscription waits to be known across the uplinks."""
_TAKEN_OVER = "a station with the same key and the same data took over its uplink"
_PREFIX_BYTES = 6
"""What msgpack puts before the one payload of a run."""
_decode = msgspec.msgpack.Decoder(list[uplinks.Message]).decode
_owners = count(1)


class Bridges:
    """All those of one station. `holds` says whether a stream here stores any of some topics."""

    def __init__(
        self, dispatcher: Dispatcher, meters: Meters, holds: Callable[[Topics], bool]
    ) -> None:
        self.dispatcher, self.meters, self.holds = dispatcher, meters, holds
        self.interests = Interests()
        self.open: dict[Standing, Bridge] = {}
        self.leaves: dict[str, dict[str, Standing]] = {}
        """By key, and then by station, as many may share a key."""

    def accept(self, caller: Caller, send: Callable[[bytes], None], refuse: End) -> "Bridge":
        caller.grants.check_leaf()
        return Bridge(self, caller.grants, send, refuse, caller)

    def settle(self, then: Then, but: "Bridge | None" = None) -> None:
        """Call `then` once the other stations know all interest. A late one is not waited for."""
        waiting = {each for each in self.open.values() if each.lacks_interest and each is not but}
        if not waiting:
            then()
            return

        def heard(*settled: Bridge) -> None:
            if waiting:
                waiting.difference_update(settled)
                if not waiting:
                    timer.cancel()
                    then()

        timer = self.dispatcher.clock.call_later(SETTLE_SECONDS, lambda: heard(*waiting))
        for bridge in waiting:
            bridge.lane.mark(partial(heard, bridge))

    def greeted(self, leaf: Caller, station: str) -> Standing:
        known = self.leaves.get(leaf.key_id, {})
        standing = known.get(station) or Standing(leaf.author.name, "below")
        if older := self.open.get(standing):
            older.end(Conflict(_TAKEN_OVER))
        linked = {name: each for name, each in known.items() if each in self.open}
        self.leaves[leaf.key_id] = linked | {station: standing}
        return standing


class Bridge:
    standing: Standing

    def __init__(
        self,
        home: Bridges,
        key: Grants,
        write: Callable[[bytes], None],
        end: End,
        leaf: Caller | None = None,
    ) -> None:
        """`key` is the leaf's. If that is the other end, `leaf` is the sender of all from there."""
        self.end, self._key, self._leaf = end, key, leaf
        self._meter = leaf and home.meters.of(leaf)
        self.state = State.NEW
        self.on_up: Then = lambda: None
        self.on_streams: Then = lambda: None
        """Called when the streams above hold other topics."""
        self._home, self._dispatcher = home, home.dispatcher
        self._limits, self._clock = home.dispatcher.limits, home.dispatcher.clock
        behind = TooMany("the other end of the uplink takes nothing")
        self.lane = Lane(home.dispatcher, write, partial(end, behind))
        self._owner = f"uplink {next(_owners)}"
        self._below = leaf is not None
        self._sends = key.publish if self._below else key.subscribe + key.serve
        self._numbers = count(1)
        self._wanted: dict[Interest, list[Subscription]] = {}
        self._interest_of: dict[int, Interest] = {}
        self._losses: Counter[Interest] = Counter()
        self._interrupted: set[Interest] = set()
        self._holds: dict[int, Hold] = {}
        self._relays = Relays(home.dispatcher, self.lane, self._owner, self._pass_back)
        self._storing: Future[Any] | None = None
        self._reported: uplinks.Report | None = None
        self._told_at = self._payload_bytes = 0
        self.down = self._has_news = False
        self._beat, self._grace, self._stall = (Alarm(self._clock) for _ in range(3))

    def open(self, standing: Standing, payload_bytes: int) -> None:
        """`payload_bytes` is the other station's limit."""
        self.standing, self.state = standing, State.LINKED
        self._payload_bytes = min(payload_bytes, self._limits.payload_bytes)
        self._home.open[standing] = self
        self._home.interests.meet(self, self._tell)
        self.lane.mark(self._confirmed_up)
        self._tick()

    def follow(self, state: State) -> None:
        """Take the state of the session."""
        if self.state in (state, State.NEW, State.ENDED):
            return
        self.state = state
        self._grace.cancel()
        if state is State.LINKED:
            self.down = False
            self.lane.mark(self._confirmed_up)
            self._tell_vacancies()
        elif state is State.HELD:
            self._grace.set(GRACE_SECONDS, self._go_down)
        else:
            self._close()

    def _tell(self, interest: Interest, wanted: bool) -> None:
        if self._reaches(interest.pattern) and (self._below or interest.group != STORED):
            self.lane.send(uplinks.Want(interest, wanted))
            self._told_at = self.lane.queued

    def _reaches(self, pattern: str) -> bool:
        """Whether the other end may send anything that matches."""
        return bool(common((pattern,), self._sends))

    @property
    def lacks_interest(self) -> bool:
        behind = self.state is State.LINKED and self._told_at > self.lane.reached
        return behind and not self.lane.is_late(SETTLE_SECONDS)

    def report(self) -> None:
        """Send what this end has to show, if that has changed."""
        if (report := self.standing.report()) != self._reported and not self.lane.congested:
            self._reported = report
            self.lane.send(report, 256 * len(report.streams))

    # The router's side

    def deliver(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        plain = [each for each in subscriptions if each.group != STORED]
        if len(plain) < len(subscriptions) and run.reply_to is None:
            # The first stream on an event's way up stores it, and no other.
            topics = [run.topics] * run.count if isinstance(run.topics, str) else run.topics
            held = set(filter(self._home.holds, set(topics)))
            if not held:
                plain = list(subscriptions)
            elif free := [at for at, topic in enumerate(topics) if topic not in held]:
                storing = [each for each in subscriptions if each.group == STORED]
                self._carry(storing, *run.parts([free]))
        if plain:
            self._carry(plain, run)

    def vacancy(self, subscription: Subscription) -> Vacancy:
        return Vacancy(self.state is State.LINKED, 0 if self.lane.congested else UNTOLD)

    def lose(self, subscription: int, count: int) -> None:
        if interest := self._interest_of.get(subscription):
            self._losses[interest] += count
            self._tell_losses()

    def interrupt(self, subscription: int) -> None:
        if interest := self._interest_of.get(subscription):
            self._interrupted.add(interest)
            self._tell_losses()

    def _carry(self, subscriptions: Sequence[Subscription], run: Run) -> None:
        groups, same = {each.group for each in subscriptions}, run.reply_to or run
        if self.lane.fresh and self.lane.fresh[0] is same:
            events = self.lane.fresh[1]  # So it crosses once, however many groups want it.
            events.groups += groups
        elif run.count > 1 and run.weight > self._payload_bytes:
            for half in run.parts([range(run.count // 2), range(run.count // 2, run.count)]):
                self._carry(subscriptions, half)
            return
        elif reason := self._obstacle(run):
            self._discard(subscriptions, run, reason)
            return
        else:
            payloads = bytes(run.payloads) if self.lane.congested else run.payloads
            fields = (run.sender, run.topics, payloads, run.headers, run.source)
            events = uplinks.Events(list(groups), *fields, everyone=run.everyone)
            if run.reply_to is not None:
                events.request = self._relays.expect(run.reply_to)
            elif run.wait and not (self.down or self.lane.is_late(self._limits.stall_seconds)):
                events.hold = next(self._numbers)
                self._holds[events.hold] = run.hold
                run.hold.count += 1
                self._stall.set(GRACE_SECONDS, self._mind_holds)
            self.lane.send(events, run.weight, run.count)
            self.lane.fresh = (same, events)
        if asked := self._relays.asked.get(events.request):
            asked.responders += _responders(subscriptions, run)

    def _obstacle(self, run: Run) -> Reason | None:
        if len(run.payloads) > self._payload_bytes + _PREFIX_BYTES:
            self.standing.fail(
                f"an event on {run.topics!r} has {len(run.payloads)} bytes, and only "
                f"{self._payload_bytes} can cross; raise --max-payload at both stations"
            )
            return "large"
        if run.reply_to is not None and self.down:
            return "away"
        return "full" if self.lane.full else None

    def _discard(self, subscriptions: Sequence[Subscription], run: Run, reason: Reason) -> None:
        self.standing.lost += run.count
        for number in {self._interest_of.get(each.id): each.id for each in subscriptions}.values():
            self.lose(number, run.count)
        if run.reply_to is not None:
            self._relays.decline(Asked(run.reply_to, _responders(subscriptions, run)), reason)

    def _tell_losses(self) -> None:
        """While the lane is full they add up, and they leave before any event that follows them."""
        if not self.lane.full:
            for interest, lost in self._losses.items():
                self.lane.send(uplinks.Lost(interest, lost))
            for interest in self._interrupted:
                self.lane.send(uplinks.Lost(interest, None))
            self._losses.clear()
            self._interrupted.clear()

    def _tell_vacancies(self) -> None:
        for subscriptions in list(self._wanted.values()):
            for member in subscriptions:
                if member.group:
                    self._dispatcher.vacancy_changed(member)

    def _mind_holds(self) -> None:
        """Publishers wait no longer for a silent station than for a reader that takes nothing."""
        if self.down or self.lane.is_late(self._limits.stall_seconds):
            while self._holds:
                self._holds.popitem()[1].release()
        elif self._holds:
            self.lane.ping()
            self._stall.set(GRACE_SECONDS, self._mind_holds)

    # What the other end says

    def receive(self, messages: Buffer) -> None:
        """Raises `ProtocolError`, which ends the session."""
        try:
            decoded = _decode(messages)
        except MALFORMED as error:
            raise ProtocolError(f"malformed message on an uplink: {str(error)[:200]}") from None
        for message in decoded:
            if self.state is State.ENDED:
                return
            if (type(message) is uplinks.Greeting) != (self.state is State.NEW):
                raise ProtocolError("an uplink begins with the leaf's greeting, and has only one")
            try:
                self._handle(message)
            except ProtocolError:
                raise
            except StationError as error:
                self.standing.fail(error.message)

    def _handle(self, message: uplinks.Message) -> None:
        match message:
            case uplinks.Events():
                self._route(message)
            case uplinks.Answer(number) if asked := self._relays.asked.get(number):
                run = self._run_of("", message)
                reply = Reply(asked.reply_to, run.payloads, run.headers, message.error, run.source)
                with suppress(Forbidden):
                    rights = self._key if self._below else ANYONE
                    self._dispatcher.reply(reply, run.sender, None, rights)
            case uplinks.Done(number, reason) if asked := self._relays.asked.pop(number, None):
                self._relays.decline(asked, reason)
            case uplinks.Forget(number):
                self._relays.forget(number)
            case uplinks.Released(number) if hold := self._holds.pop(number, None):
                hold.release()
            case uplinks.Mark(position):
                self._answer_mark(position)
            case uplinks.Reached(position):
                was_congested = self.lane.congested
                self.lane.confirm(position)
                self.standing.round_trip = self.lane.round_trip
                self._tell_losses()
                if was_congested:
                    self._tell_vacancies()
            case uplinks.Want(interest, wanted):
                self._has_news = True
                self._want(interest) if wanted else self._unwant(interest)
                if interest.group == STORED:
                    self.on_streams()
            case uplinks.Lost(interest, lost) if self._reaches(interest.pattern):
                self._pass_on_loss(interest, lost)
            case uplinks.Report():
                self.standing.heard = message
                if self._below:
                    self.standing.note_streams(message.streams)
            case uplinks.Greeting(station, payload_bytes) if self._leaf:
                self.open(self._home.greeted(self._leaf, station), payload_bytes)

    def _run_of(self, topics: Topics, message: uplinks.Events | uplinks.Answer) -> Run:
        sender = self._leaf.author.id if self._leaf else message.sender
        run = Run.checked(sender, topics, message.payloads, self._limits.payload_bytes)
        if run.count > 1 and (isinstance(message, uplinks.Answer) or message.request):
            raise ProtocolError("a request, like an answer, holds one payload")
        run.payloads, run.headers = compact(run.payloads), check_headers(message.headers)
        run.source = message.source or Origin(self.standing.name, message.sender)
        return run

    def _route(self, events: uplinks.Events) -> None:
        run = self._run_of(events.topics, events)
        run.wait, run.hold = bool(events.hold), Hold(1)
        if events.hold:
            run.hold.on_release = partial(self.lane.send, uplinks.Released(events.hold))
        passed: Run | None = run
        try:
            if self._below:
                for topic in [run.topics] if isinstance(run.topics, str) else set(run.topics):
                    self._key.check_publish(topic)
            if self._meter:
                passed, refusal = self._meter.cut(run)
                if refusal is not None and passed is None:
                    raise refusal
                if refusal is not None:
                    self._lose(refusal.details["count"], refusal.message)
            self._hand_over(events, passed or run)
        except ProtocolError:
            raise
        except StationError as error:
            self._lose(run.count, error.message)
            if events.request:
                self._relays.finish(events.request, "full")
        finally:
            run.hold.release()

    def _hand_over(self, events: uplinks.Events, run: Run) -> None:
        groups, unmet = set(events.groups), set(filter(None, events.groups))

        def only(each: Subscription) -> bool:
            if wanted := each.group in groups and each.owner != self._owner:
                unmet.discard(each.group or "")
            return wanted

        if events.request:
            self._relays.serve(events, run, only)
        elif STORED not in groups or not self._below:
            self._dispatcher.forward(run, only)
        elif storing := self._dispatcher.publish(run, only):
            self._storing = storing
            storing.add_done_callback(partial(self._stored, run.count))
        if unmet and not events.request:  # A group's last member left while they were on their way.
            self.standing.lost += run.count

    def _lose(self, events: int, why: str) -> None:
        self.standing.lost += events
        self.standing.fail(why)

    def _pass_back(self, request: int, sender: str, reply: Reply) -> None:
        payloads, error = reply.payloads, reply.error
        if len(payloads) > self._payload_bytes + _PREFIX_BYTES:
            words = f"only {self._payload_bytes} bytes can cross the uplink; raise --max-payload"
            payloads, error = b"\x91\xc0", ("TooLarge", f"the reply is too large: {words}")
        if self.lane.full:
            self.standing.lost += 1
        else:
            answer = uplinks.Answer(
                request, sender, bytes(payloads), reply.headers, error, reply.source
            )
            self.lane.send(answer, len(payloads))

    def _stored(self, events: int, storing: Future[Any]) -> None:
        if not storing.cancelled() and (error := storing.exception()):
            self._lose(events, f"events could not be stored: {error}")

    def _answer_mark(self, position: int) -> None:
        """It waits for the store, which paces the sender, and for its interest to spread."""
        then: Then = partial(self.lane.answer, position)
        if self._has_news:
            self._has_news = False
            then = partial(self._dispatcher.settle, None, partial(self._home.settle, then, self))
        if self._storing is None or self._storing.done():
            then()
        else:
            self._storing.add_done_callback(lambda _: then())

    def _want(self, interest: Interest) -> None:
        """The key narrows it, so that nothing else can be routed to a leaf."""
        key, group, read, serve = self._key, interest.group, interest.read, interest.serve
        if interest in self._wanted or (self._below and group == STORED):
            return
        allowed = key.publish
        if self._below:
            for pattern in (interest.pattern, *read, *serve):
                check_pattern(pattern)
            if group is not None:
                check_group(group)
            if len(self._interest_of) >= (most := self._limits.subscriptions):
                self.lane.send(uplinks.Lost(interest, None))
                raise TooMany(f"the limit is {most} different subscriptions below one uplink")
            allowed = key.serve if group else key.subscribe + key.serve
            read, serve = common(read, key.subscribe), common(serve, key.serve)
        grants = Grants(subscribe=read, serve=serve)
        made = self._wanted[interest] = [
            Subscription(next(self._numbers), self, pattern, group, grants, self._owner, far=True)
            for pattern in common((interest.pattern,), allowed)
        ]
        if not made:
            del self._wanted[interest]
        for subscription in made:
            subscription.watches = interest.watches
            self._interest_of[subscription.id] = interest
            self._dispatcher.subscribe(subscription)

    def _unwant(self, interest: Interest) -> None:
        for subscription in self._wanted.pop(interest, ()):
            self._dispatcher.unsubscribe(subscription)
            del self._interest_of[subscription.id]
        self._losses.pop(interest, None)
        self._interrupted.discard(interest)

    def _pass_on_loss(self, interest: Interest, lost: int | None) -> None:
        subscriptions = list(self._home.interests.behind(interest, self))
        if lost is None:
            for each in subscriptions:
                each.sink.interrupt(each.id)
        else:  # Only one member of a group would have had each event.
            for each in subscriptions[: 1 if interest.group else None]:
                each.sink.lose(each.id, lost)

    # Its life

    def _tick(self) -> None:
        self._beat.set(self._limits.heartbeat_seconds, self._tick)
        self._relays.sweep()
        if self.state is State.LINKED:
            self.lane.ping()
            self.report()

    def _confirmed_up(self) -> None:
        if self.state is State.LINKED:
            self.standing.become("up")
            self.on_up()

    def _go_down(self) -> None:
        """While the session is held, events still wait for the link, as they do for any client."""
        if not self.down:
            self.down = True
            self.standing.become("down")
            self._relays.give_up(self._relays.asked)
            for interest in list(self._home.interests):
                if self._reaches(interest.pattern):
                    self._pass_on_loss(interest, None)
        self._mind_holds()

    def _close(self) -> None:
        self._go_down()
        for interest in list(self._wanted):
            self._unwant(interest)
        self._home.interests.part(self)
        self._relays.forget()
        self._beat.cancel()
        self._stall.cancel()
        unsent, unconfirmed = self.lane.close()
        self.standing.lost += unsent
        self.standing.unconfirmed += unconfirmed
        self._home.open.pop(self.standing, None)


def _responders(subscriptions: Sequence[Subscription], request: Run) -> int:
    return sum(each.grants.may_serve(str(request.topics)) for each in subscriptions)
