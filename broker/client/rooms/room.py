"""A handle on a room.

Each call here is sent again after a lost link, and still takes effect once. Cancelling one may or
may not stop it, unless it says otherwise.
"""

import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.client.rooms import reply_wait
from broker.client.rooms.feed import Feed
from broker.client.rooms.positions import Positions
from broker.client.topics.subscription import subscribe
from station_protocol.arguments import as_tuple, check_whole, room_name, room_topic
from station_protocol.envelope import Message
from station_protocol.errors import Closed, InvalidRequest
from station_protocol.operations import messages, rooms, team, work
from station_protocol.operations.messages import Page, Reaction, Read, Say, Sent, read_then_mark
from station_protocol.participants import Author

log = logging.getLogger(__name__)

Who = str | Author | rooms.Member
"""A participant, or its name or id."""
Entry = str | int
"""An entry of the log, by its `message_id` or its `seq`."""


class Room:
    def __init__(self, positions: Positions, room: str) -> None:
        self.topic = room_topic(room)
        self.name = room_name(self.topic)
        self._positions = positions
        self._connection = positions.connection
        self._call = positions.call

    def __repr__(self) -> str:
        return f"<Room {self.name!r}>"

    async def say(
        self,
        text: str,
        *,
        kind: str = "remark_made",
        in_reply_to: Entry | None = None,
        refs: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        after_seq: int | None = None,
        require_read: bool = False,
        wait_reply_seconds: float | None = None,
        lane: str | None = None,
        ttl: float | None = None,
        to: Sequence[Who] | None = None,
        direct: bool = False,
        renew: bool = True,
    ) -> Sent:
        """Post a message, joining first if need be. It returns once the message is on disk.

        `after_seq` is the last entry that you have seen: the result counts what you have not, and
        `require_read` refuses the send instead. `to` says who is asked or given the task. With
        `direct`, only a reply to this message ends the wait. To repeat a cancelled call safely,
        give it an `idempotency_key`.
        """
        say = Say(
            self.topic,
            text,
            kind=kind,
            in_reply_to=in_reply_to,
            refs=as_tuple(refs),
            idempotency_key=idempotency_key,
            after_seq=after_seq,
            require_read=require_read,
            wait_reply_seconds=wait_reply_seconds,
            lane=lane,
            ttl=ttl,
            epoch=self._positions.epoch(self.topic, after_seq),
            to=ids_or_names(to),
            direct=direct,
            renew=renew,
        )
        return await self._send(say)

    async def ask(
        self,
        text: str,
        *,
        timeout: float = 60,
        refs: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        to: Sequence[Who] | None = None,
    ) -> Message:
        """Ask a question, and return the first reply to it; with `to`, the first by one of those.

        Raises `TimeoutError`, or `Conflict` on a deadlock. Cancelling leaves the question open.
        """
        say = Say(self.topic, text, refs=as_tuple(refs), idempotency_key=idempotency_key)
        sent = await self._ask(say, timeout, ids_or_names(to))
        for reply in reply_wait.replies_of(sent):
            return reply
        raise reply_wait.no_answer(sent, timeout)

    async def ask_many(
        self,
        text: str,
        to: Sequence[Who],
        count: int | None = None,
        timeout: float = 60,
        *,
        refs: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> list[Message]:
        """One answer from each, as soon as `count` (or all) of them have answered.

        At the time-out it returns those that there are, and on a deadlock raises `Conflict`. The
        question stays open for whoever has not answered.
        """
        asked = ids_or_names(to)
        if not asked:
            raise InvalidRequest("ask_many() needs to: the members to ask")
        say = Say(self.topic, text, refs=as_tuple(refs), idempotency_key=idempotency_key)
        say = replace(say, count=len(asked) if count is None else count)
        return reply_wait.replies_of(await self._ask(say, timeout, asked))

    async def read(
        self,
        *,
        after_seq: int | None = None,
        before_seq: int | None = None,
        limit: int = 50,
        mark: bool = True,
        epoch: str | None = None,
    ) -> Page:
        """The entries after `after_seq` or your read position, or those just before `before_seq`.

        A forward read moves your position, unless `mark` is false. A cancelled one may have: repeat
        it with `after_seq`. `epoch` is that of the page which a saved cursor came from.
        """
        epoch = epoch or self._positions.epoch(self.topic, after_seq or before_seq)
        page = await self._read(Read(self.topic, after_seq, before_seq, limit, mark, epoch=epoch))
        await self._positions.stored()
        return page

    async def wait(
        self,
        timeout: float = 60,
        *,
        after_seq: int | None = None,
        limit: int = 50,
        mark: bool = True,
        epoch: str | None = None,
        mentions_only: bool = False,
    ) -> Page:
        """Like `read`, once someone else has written. Cancelling moves nothing.

        With `mentions_only`, that must be an entry for you, or a message of a person.
        """
        epoch = epoch or self._positions.epoch(self.topic, after_seq)
        wait = messages.Wait(
            self.topic,
            after_seq,
            limit=limit,
            mark=mark,
            epoch=epoch,
            timeout_seconds=timeout,
            mentions_only=mentions_only,
        )
        try:
            return await self._read(wait)
        except TimeoutError:
            read_seq = self._positions.read_seq(self.topic)
            return _silence(read_seq, read_seq if after_seq is None else after_seq, epoch or "")

    async def mark_read(self, seq: int, *, epoch: str | None = None) -> int:
        """Say that you have dealt with all up to `seq`. Returns your read position."""
        epoch = epoch or self._positions.epoch(self.topic, seq)
        position = await self._call(messages.MarkRead(self.topic, seq, epoch))
        self._positions.learn(self.topic, epoch, position, afresh=False)
        return position

    async def mark_unread(self, seq: int) -> int:
        """Move your read position back to just before `seq`, and return it."""
        return await self._call(messages.MarkUnread(self.topic, seq))

    async def message(self, id_or_seq: Entry) -> Message:
        """One entry. It moves no read position."""
        return await self._call(messages.GetMessage(self.topic, id_or_seq))

    async def messages(
        self, after_seq: int = 0, *, epoch: str | None = None
    ) -> AsyncGenerator[Message, None]:
        """History, then live: each `seq` once, in order, until the room closes or you leave it.

        It does not move your read position. Like a subscription, it ends when the node is closed.
        """
        check_whole(after_seq, "after_seq")
        epoch = epoch or self._positions.epoch(self.topic, after_seq)
        async with await subscribe(self._connection, self.topic) as subscription:
            feed = Feed(self._connection, subscription, after_seq or 0, epoch)
            self._positions.feeds.add(feed)
            with suppress(Closed):
                while (entry := await feed.next()) is not None:
                    self._positions.learn(self.topic, feed.epoch)
                    yield entry

    async def transcript(self) -> str:
        """The last 200 entries, as markdown."""
        return await self._call(messages.Transcript(self.topic))

    async def react(self, message_id: Entry, emoji: str, *, remove: bool = False) -> None:
        await self._call(messages.React(self.topic, message_id, emoji, remove))

    async def reactions(
        self, *, after_seq: int = 0, before_seq: int | None = None
    ) -> list[Reaction]:
        return await self._call(messages.ListReactions(self.topic, after_seq, before_seq))

    # Memory

    async def search(
        self, text: str, author: Who | None = None, kind: str | None = None, limit: int = 20
    ) -> list[Message]:
        """The messages that hold every word of `text`, the newest first."""
        who = None if author is None else id_or_name(author)
        return await self._call(messages.Search(text, self.topic, who, kind, limit))

    async def pin(self, id: Entry, remove: bool = False) -> None:
        await self._call(messages.Pin(self.topic, id, remove))

    async def pins(self) -> list[Message]:
        return await self._call(messages.ListPins(self.topic))

    async def set_purpose(self, text: str) -> None:
        await self._call(rooms.SetPurpose(self.topic, text))

    # Brakes

    async def set_budget(self, turns: int | None) -> None:
        """Refuse agents' sends after this many with no word from a person. None lifts it."""
        await self._call(rooms.SetBudget(self.topic, turns))

    async def pause(self) -> None:
        """For a person: refuse agents' sends, and wake no agent, until `resume`."""
        await self._call(rooms.Pause(self.topic))

    async def resume(self) -> None:
        """For a person: end a pause, and start the budget anew."""
        await self._call(rooms.Resume(self.topic))

    # Deleting

    async def redact(self, id: Entry) -> None:
        """Remove an entry's text and files for good. For its author, a person or the owner."""
        await self._call(messages.Redact(self.topic, id))

    async def delete(self) -> None:
        """Remove the room for everyone, and free its name. After a lost link it is not repeated."""
        await self._call(rooms.DeleteRoom(self.topic))

    async def set_retention(self, seconds: float | None) -> None:
        """Prune entries at this age. With None, the station's retention holds."""
        await self._call(rooms.SetRetention(self.topic, seconds))

    # Membership

    async def info(self) -> rooms.RoomInfo:
        return await self._call(rooms.DescribeRoom(self.topic))

    async def join(self) -> None:
        await self._call(rooms.Join(self.topic))

    async def leave(self) -> None:
        """Your lanes and tasks are given back, and your waits here end."""
        await self._call(rooms.Leave(self.topic))
        for feed in self._positions.feeds:
            feed.left(self.topic)

    async def close(self) -> None:
        """Close the room for everyone. It stays readable, and refuses sends."""
        await self._call(rooms.CloseRoom(self.topic))

    async def invite(self, who: Who) -> None:
        await self._call(rooms.Invite(self.topic, id_or_name(who)))

    async def remove(self, who: Who) -> None:
        await self._call(rooms.Remove(self.topic, id_or_name(who)))

    async def members(self) -> list[rooms.Member]:
        return await self._call(rooms.ListMembers(self.topic))

    # Work

    async def overview(self) -> work.Overview:
        """The purpose, the pins and the latest words of people; then the members and the work."""
        return await self._call(work.GetOverview(self.topic))

    async def tasks(self, state: work.TaskState | None = None) -> list[work.Item]:
        """The newest 200, or the newest 200 in that state."""
        return await self._call(work.ListTasks(self.topic, state))

    async def update_task(
        self, id: Entry, action: work.TaskAction, to: Sequence[Who] | None = None, note: str = ""
    ) -> work.Item:
        """`accept` or `decline` a task, or `cancel` or `reassign` one that you gave."""
        return await self._call(work.UpdateTask(self.topic, id, action, ids_or_names(to), note))

    async def digest(self, since: float = 12 * 3600) -> team.RoomDigest:
        """What was finished or failed in that many seconds, what is stuck, and what is for you."""
        return (await self._call(team.GetDigest(self.topic, since)))[0]

    async def runs(self, who: Who | None = None, limit: int = 10) -> list[team.Run]:
        """Each agent's last runs for this room, the newest first."""
        return await self._call(
            team.ListRuns(self.topic, None if who is None else id_or_name(who), limit)
        )

    async def lanes(self) -> list[work.Lane]:
        return await self._call(work.ListLanes(self.topic))

    async def claim_status(self, message_id: Entry) -> work.ClaimStatus:
        """How far a `result_reported` has been borne out, and why."""
        return await self._call(work.GetClaimStatus(self.topic, message_id))

    async def move_head(self, commit: str, lane: str | None = None) -> None:
        await self._call(work.MoveHead(self.topic, commit, lane=lane))

    async def submit_review(
        self,
        verdict: str,
        findings: Sequence[Mapping[str, Any] | str] = (),
        commit: str | None = None,
        result: Entry | None = None,
    ) -> work.Review:
        """A finding is its text, or a dict of `text`, `severity`, `file` and `line`.

        It judges the `commit`, the `result`, or else the room's head.
        """
        given = [{"text": each} if isinstance(each, str) else each for each in as_tuple(findings)]
        try:
            checked = msgspec.convert(given, tuple[work.NewFinding, ...])
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"bad findings: {error}") from None
        return await self._call(
            work.SubmitReview(self.topic, verdict, checked, commit=commit, result=result)
        )

    async def answer_finding(self, id: str, text: str) -> work.Finding:
        return await self._call(work.AnswerFinding(self.topic, id, text))

    async def resolve_finding(self, id: str) -> work.Finding:
        return await self._call(work.ResolveFinding(self.topic, id))

    async def reopen_finding(self, id: str) -> work.Finding:
        return await self._call(work.ReopenFinding(self.topic, id))

    async def findings(self) -> list[work.Finding]:
        return await self._call(work.ListFindings(self.topic))

    async def _send(self, say: Say, on_sent: reply_wait.OnSent = None) -> Sent:
        sent = await reply_wait.send(self._call, say, self._connection.welcome.limits, on_sent)
        self._positions.learn(self.topic, sent.epoch, afresh=False)
        return sent

    def _warn_of_unresolved(self, sent: Sent) -> None:
        if sent.unresolved_mentions:
            log.warning("%s: %s", self.topic, reply_wait.unresolved(sent))

    async def _ask(self, say: Say, timeout: float, to: tuple[str, ...]) -> Sent:
        if timeout is None:
            most = self._connection.welcome.limits.wait_seconds
            raise InvalidRequest(f"a question needs a timeout, of at most {most:g} seconds")
        say = replace(say, kind="question_asked", wait_reply_seconds=timeout, direct=True, to=to)
        return await self._send(say, self._warn_of_unresolved)

    async def _read(self, op: Read) -> Page:
        async def mark(position: messages.MarkRead) -> None:
            """Not waited for, so that nothing can cancel a read between its mark and its return."""
            self._positions.move(position)

        page = await read_then_mark(op, self._call, mark)
        self._positions.learn(self.topic, page.epoch, page.read_seq)
        return page


def ids_or_names(given: Sequence[Who] | None) -> tuple[str, ...]:
    return () if given is None else tuple(map(id_or_name, as_tuple(given)))


def id_or_name(who: Who) -> str:
    found = getattr(who, "id", who)
    if not isinstance(found, str):
        raise InvalidRequest(f"give a participant, or its name or id, not {type(who).__name__}")
    return found


def _silence(read_seq: int, cursor: int, epoch: str) -> Page:
    """For a wait whose time ran out while the station was away. Its cursor skips nothing."""
    return Page(
        messages=[],
        read_seq=read_seq,
        next_after_seq=cursor,
        has_more=False,
        timed_out=True,
        first_seq=0,
        last_seq=cursor,
        pruned=False,
        closed=False,
        epoch=epoch,
    )
