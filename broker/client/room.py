"""A handle on a room.

Each call here is sent again after a lost link, and still takes effect once. Cancelling one may or
may not stop it, unless it says otherwise.
"""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import suppress
from time import time
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.client.feed import Feed
from broker.client.positions import Positions
from broker.client.reply_wait import say_and_wait
from broker.client.topics import subscribe
from station_protocol.arguments import as_tuple, check_whole, room_name, room_topic
from station_protocol.envelope import Message, fresh_id
from station_protocol.errors import Closed, Conflict, InvalidRequest
from station_protocol.operations import messages, rooms, work
from station_protocol.operations.messages import Page, Sent
from station_protocol.participants import Author

Who = str | Author | rooms.Member
"""A participant, or its name or id."""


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
        in_reply_to: str | None = None,
        refs: Sequence[str] | None = None,
        idempotency_key: str | None = None,
        after_seq: int | None = None,
        require_read: bool = False,
        wait_reply_seconds: float | None = None,
        lane: str | None = None,
        ttl: float | None = None,
    ) -> Sent:
        """Post a message, joining first if need be. It returns once the message is on disk.

        `after_seq` is the last entry that you have seen: the result counts what you have not, and
        `require_read` refuses the send instead. To repeat a cancelled call safely, give it an
        `idempotency_key`.
        """
        return await self._say(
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
        )

    async def ask(
        self,
        text: str,
        *,
        timeout: float = 60,
        refs: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Message:
        """Ask a question, and return the first message that replies to it.

        Raises `TimeoutError`, or `Conflict` on a deadlock. Cancelling leaves the question open.
        """
        if timeout is None:
            most = self._connection.welcome.limits.wait_seconds
            raise InvalidRequest(f"ask() needs a timeout, of at most {most:g} seconds")
        sent = await self._say(
            text,
            kind="question_asked",
            refs=as_tuple(refs),
            idempotency_key=idempotency_key,
            wait_reply_seconds=timeout,
            direct=True,
        )
        if sent.deadlock is not None:
            raise Conflict(sent.deadlock, reason="deadlock", message_id=sent.message.message_id)
        if sent.reply is None:
            raise TimeoutError(f"nobody answered in {self.name!r} within {timeout:g} s")
        return sent.reply

    async def read(
        self, *, after_seq: int | None = None, before_seq: int | None = None, limit: int = 50
    ) -> Page:
        """The entries after `after_seq` or your read position, or those just before `before_seq`.

        A forward read moves your position. A cancelled one may have: repeat it with `after_seq`.
        """
        epoch = self._positions.epoch(self.topic, after_seq or before_seq)
        read = messages.Read(self.topic, after_seq, before_seq, limit, mark=False, epoch=epoch)
        page = self._take(await self._call(read), forward=before_seq is None)
        await self._positions.stored()
        return page

    async def wait(
        self, timeout: float = 60, *, after_seq: int | None = None, limit: int = 50
    ) -> Page:
        """Like `read`, once someone else has written. Cancelling moves nothing."""
        epoch = self._positions.epoch(self.topic, after_seq)
        wait = messages.Wait(
            self.topic, after_seq, limit=limit, mark=False, epoch=epoch, timeout_seconds=timeout
        )
        try:
            return self._take(await self._call(wait), forward=True)
        except TimeoutError:
            read_seq = self._positions.read_seq(self.topic)
            return _silence(read_seq, read_seq if after_seq is None else after_seq, epoch or "")

    async def messages(self, after_seq: int = 0) -> AsyncGenerator[Message, None]:
        """History, then live: each `seq` once, in order, until the room closes or you leave it.

        It does not move your read position. Like a subscription, it ends when the node is closed.
        """
        check_whole(after_seq, "after_seq")
        epoch = self._positions.epoch(self.topic, after_seq)
        async with await subscribe(self._connection, self.topic) as subscription:
            feed = Feed(self._connection, subscription, after_seq or 0, epoch, current=False)
            self._positions.feeds.add(feed)
            with suppress(Closed):
                while (entry := await feed.next()) is not None:
                    self._positions.learn(self.topic, feed.epoch)
                    yield entry

    async def transcript(self) -> str:
        """The last 200 entries, as markdown."""
        return await self._call(messages.Transcript(self.topic))

    async def react(self, message_id: str, emoji: str, *, remove: bool = False) -> None:
        await self._call(messages.React(self.topic, message_id, emoji, remove))

    # Membership

    async def info(self) -> rooms.RoomInfo:
        return await self._call(rooms.DescribeRoom(self.topic))

    async def join(self) -> None:
        await self._call(rooms.Join(self.topic))

    async def leave(self) -> None:
        """Your lanes are released, and your waits here end."""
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

    async def lanes(self) -> list[work.Lane]:
        return await self._call(work.ListLanes(self.topic))

    async def claim_status(self, message_id: str) -> work.ClaimStatus:
        """How far a `result_reported` has been borne out, and why."""
        return await self._call(work.GetClaimStatus(self.topic, message_id))

    async def move_head(self, commit: str) -> None:
        await self._call(work.MoveHead(self.topic, commit))

    async def submit_review(
        self, verdict: str, findings: Sequence[Mapping[str, Any] | str] = ()
    ) -> work.Review:
        """A finding is its text, or a dict of `text`, `severity`, `file` and `line`."""
        given = [{"text": each} if isinstance(each, str) else each for each in as_tuple(findings)]
        try:
            checked = msgspec.convert(given, tuple[work.NewFinding, ...])
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"bad findings: {error}") from None
        return await self._call(work.SubmitReview(self.topic, verdict, checked))

    async def answer_finding(self, id: str, text: str) -> work.Finding:
        return await self._call(work.AnswerFinding(self.topic, id, text))

    async def resolve_finding(self, id: str) -> work.Finding:
        return await self._call(work.ResolveFinding(self.topic, id))

    async def findings(self) -> list[work.Finding]:
        return await self._call(work.ListFindings(self.topic))

    async def _say(self, text: str, **options: Any) -> Sent:
        now = int(time() * 1000)
        say = messages.Say(
            self.topic,
            text,
            message_id=fresh_id(now),
            sent_at=now,
            epoch=self._positions.epoch(self.topic, options.get("after_seq")),
            **options,
        )
        if say.wait_reply_seconds:
            say.check(self._connection.welcome.limits)
            sent = await say_and_wait(self._positions, say, say.wait_reply_seconds)
        else:
            sent = await self._call(say)
        self._positions.learn(self.topic, sent.epoch, afresh=False)
        # Our own repeat after a lost link is still the caller's first try.
        if sent.duplicate and sent.message.message_id == say.message_id:
            return replace(sent, duplicate=False)
        return sent

    def _take(self, page: Page, *, forward: bool) -> Page:
        if forward and page.messages and page.next_after_seq > page.read_seq:
            self._positions.move(messages.MarkRead(self.topic, page.next_after_seq, page.epoch))
            page = replace(page, read_seq=page.next_after_seq)
        self._positions.learn(self.topic, page.epoch, page.read_seq)
        return page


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
