"""The sessions that may hold jobs, so that those go to other members when a session ends."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from broker.server.store.base import Store
from broker.server.streams.context import scope_of
from broker.server.streams.groups import settling

_GROUPS = 1024
"""Of one session. The jobs of any further group come back at their `ack_wait`."""


class _Member(NamedTuple):
    id: str
    groups: set[tuple[str, str]]


class Members:
    def __init__(self, store: Store, now: Callable[[], int]) -> None:
        self._store, self._now = store, now
        self._members: dict[ExitStack, _Member] = {}

    def enter(self, session: ExitStack, stream: str, group: str) -> str:
        """The id under which the session holds jobs."""
        member = self._members.get(session)
        if member is None:
            member = self._members[session] = _Member(secrets.token_hex(8), set())
            session.callback(self._members.pop, session)
            session.callback(self.let_go, session)
        if len(member.groups) < _GROUPS:
            member.groups.add((stream, group))
        return member.id

    def has_groups(self, session: ExitStack) -> bool:
        return session in self._members and bool(self._members[session].groups)

    def let_go(self, session: ExitStack) -> None:
        if member := self._members.get(session):
            end = partial(settling.end_session, session=member.id, now=self._now())
            for stream, group in member.groups:
                ending = self._store.write(
                    scope_of(stream), partial(end, stream=stream, name=group)
                )
                # If that fails, the jobs come back at their `ack_wait`.
                asyncio.ensure_future(ending).add_done_callback(asyncio.Future.exception)
            member.groups.clear()
