"""Whom a message is for: those that its text mentions, and those that `to` names."""

import re
import unicodedata
from collections.abc import Iterator

from broker.server.rooms import bounds
from broker.server.rooms.log import markdown, mentions
from broker.server.rooms.log.log import Log
from broker.server.rooms.membership import members
from broker.server.rooms.runner import Context
from broker.server.rooms.work import asks
from broker.server.store import participants
from station_protocol.envelope import ASKING_KINDS, UNSPACED, Message
from station_protocol.errors import NotFound, TooLarge
from station_protocol.hints import with_hint
from station_protocol.names import INNER_PUNCTUATION, NAME_CHARS, fold, is_name_char
from station_protocol.participants import Author

# A bare link ends at a space, or at the punctuation of a script that has none.
_URL = re.compile(r"://[^\s|\u3000-\u303f\uff01-\uff0f\uff1a-\uff20]+")
# After one of these, an @ is inside an e-mail address.
_AT = re.compile(r"(?<![A-Za-z0-9_@\\+=%])(?<![A-Za-z0-9][.-])[@\uff20]([^\s@\uff20]+)")
_DOMAIN = re.compile(r"\.[A-Za-z]{2,}$")
_HANDLE = r"[@\uff20][^\s@\uff20,'\u2019]++"
_POSSESSIVE = re.compile(rf"{_HANDLE}['\u2019]s\b")
_LEADING = re.compile(rf"(?:[\s,&*]*+(?:(?:and|or)\s+)?{_HANDLE})+")


def handles(text: str) -> list[str]:
    """Each distinct one as a reader sees it, with an `@`, outside code, addresses and links."""
    found: dict[str, None] = {}
    for piece in _prose(text):
        prose = _URL.sub(" ", piece)
        for match in _AT.finditer(prose):
            name = _name_at_start(match[1])
            # Scripts without spaces put a letter right before a mention, as an address does.
            glued = match.start() > 0 and prose[match.start() - 1].isalnum()
            if name and not (glued and _DOMAIN.search(name)):
                found[f"@{name}"] = None
    return list(found)


def readings(handle: str) -> list[str]:
    """The folded names that a handle may stand for, the longest first.

    In a script without spaces the sentence goes on right after the name. A handle that hides an
    invisible character names nobody.
    """
    name = handle[1 : NAME_CHARS + 2]
    if not all(map(is_name_char, name)):
        return []
    ends = {at for char in UNSPACED.finditer(name) for at in char.span() if at}
    return [fold(name[:end]) for end in sorted(ends | {len(name)}, reverse=True)]


def _prose(text: str) -> Iterator[str]:
    """The runs of text that a reader sees outside code."""
    tokens = markdown.tokens(text.replace("\\@", " "))
    if tokens is None:
        yield text
        return
    for token in tokens:
        yield from (each.content for each in token.children or () if each.type == "text")


def _name_at_start(word: str) -> str:
    end = next((at for at, char in enumerate(word) if not _continues(char)), len(word))
    return word[:end].rstrip(INNER_PUNCTUATION.replace("_", ""))


def _continues(char: str) -> bool:
    category = unicodedata.category(char)
    return char in INNER_PUNCTUATION or category[0] in "LMN" or category in ("Cf", "Cc")


def find(ctx: Context, who: str) -> Author | None:
    """By name or id. For a guest, there is nobody whom it has not met."""
    found = participants.find(ctx.tx, who)
    if found and ctx.caller.grants.some_rooms and not members.has_met(ctx.tx, ctx.me.id, found.id):
        return None
    return found


def mentioned(
    ctx: Context, log: Log, text: str, among: list[str] | None = None
) -> tuple[list[str], list[str]]:
    """The ids of the members that a text mentions, and the handles that match nobody."""
    if ("@" not in text and "\uff20" not in text) or not (written := handles(text)):
        return [], []
    typed = {handle: readings(handle) for handle in written}
    if len(typed) > bounds.HANDLES_PER_MESSAGE:
        raise TooLarge(
            f"the text has {len(typed)} @handles; the limit is {bounds.HANDLES_PER_MESSAGE}. "
            "Put those that mean nobody in a code block"
        )
    known = _by_name(ctx, log, [name for names in typed.values() for name in names])
    found: dict[str, None] = {}
    unresolved = []
    for handle, names in typed.items():
        longest = next((known[name] for name in names if name in known), [])
        ids = [each.id for each in longest if among is None or each.id in among]
        found.update(dict.fromkeys(ids))
        if not ids:
            unresolved.append(handle)
    return list(found), unresolved


def named(ctx: Context, log: Log, to: tuple[str, ...]) -> list[Author]:
    """The members that `to` gives by name or id."""
    given = [who.removeprefix("@") for who in to]
    known = _by_name(ctx, log, [fold(who) for who in given])
    found: dict[str, Author] = {}
    for who in given:
        namesakes = known.get(fold(who), [])
        person = namesakes[0] if len(namesakes) == 1 else find(ctx, who)
        if person is None:
            refusal = NotFound(f"nobody is called {who!r}")
            raise with_hint(refusal, "room.members", "{} lists who is in the room")
        if person.id not in log.roster() and person.id != ctx.me.id:
            refusal = NotFound(f"{person.name} is not a member of {log.room.topic}")
            raise with_hint(refusal, "room.invite", "have them join first, or use {}")
        found[person.id] = person
    return list(found.values())


def audiences(ctx: Context, log: Log, message: Message, unresolved: list[str]) -> list[str]:
    """Whose a new question or task is. One that names only absent people is kept for them.

    A task is for those whom it starts with or, if there are none, for all who are not merely
    named as owners of something.
    """
    found = message.addressees
    if message.kind == "task_handed_over" and not message.to:
        text = _POSSESSIVE.sub("", message.text)
        leading = _LEADING.match(text)
        found, unresolved = mentioned(ctx, log, leading[0] if leading else text)
        found = [each for each in found if each != message.sender]
    return found or list({_absent(ctx, handle): None for handle in unresolved}) or [asks.ANYONE]


def hand_over_waiting(ctx: Context, log: Log, newcomer: Author) -> None:
    tx, room, handle = ctx.tx, log.room.id, f"@{fold(newcomer.name)}"
    for kind in ASKING_KINDS:
        for seq, asker in asks.all_for(tx, room, kind, handle):
            asks.settle_for(tx, room, seq, handle)
            asks.add(tx, room, seq, kind, asker, newcomer.id)
            mentions.add(tx, room, seq, asker, newcomer.id)
            tx.change("UPDATE tasks SET exclusive = 1 WHERE room = ? AND seq = ?", room, seq)


def _absent(ctx: Context, handle: str) -> str:
    names = readings(handle)
    if len(names) <= 1:
        return fold(handle)
    known = (name for name in names if find(ctx, name))
    return f"@{next(known, None) or next(filter(str.isascii, names), names[0])}"


def _by_name(ctx: Context, log: Log, names: list[str]) -> dict[str, list[Author]]:
    found = {fold(ctx.me.name): [ctx.me]}  # The sender may be joining with this very message.
    for name, member in members.with_handles(ctx.tx, log.room.id, names) if names else ():
        if member.id != ctx.me.id:
            found.setdefault(name, []).append(member)
    return found
