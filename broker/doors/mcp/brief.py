"""Results as short text.

Only an entry's heading starts with `#`, and only the server's own notices with `!`. Each further
line of a member's text stands behind `|`, so no text can pose as either.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import singledispatch
from time import time

from station_protocol.arguments import room_name
from station_protocol.envelope import PREVIEW_CHARS, Message
from station_protocol.errors import Conflict, StationError
from station_protocol.operations import work
from station_protocol.operations.messages import Sent
from station_protocol.operations.presence import Agent, Ring
from station_protocol.operations.rooms import RoomInfo
from station_protocol.participants import Author

RESULT_BYTES = 9000
"""Codex cuts a result at 10,000 bytes for a model that it does not know, and Claude Code a hook's
output at 10,000 characters. The rest is for notices."""
LONG_ROOM = 50
"""With more unread entries than this, a newcomer is better off with the room's state."""
WHOLE = "[cut] marks a cut text: read_messages(after_seq=SEQ-1, limit=1) has it whole"

_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_CUT = " [cut]"
_LISTED_MEMBERS = 50


@dataclass
class Section:
    title: str
    blocks: list[str]
    left_out: int = 0
    rest: str = "they follow as these are dealt with"
    """How to get those that are left out."""


def size(text: str) -> int:
    return len(text.encode())


def quoted(text: str) -> str:
    return "\n| ".join(_UNSEEN.sub("\ufffd", line) for line in text.splitlines())


def entry(
    message: Message, seqs: Mapping[str, int] | None = None, names: Mapping[str, str] | None = None
) -> str:
    """`seqs` and `names` say, by id, what it may reply to and whom it may be addressed to."""
    if message.type != "message":
        return f"#{message.seq} -- {quoted(message.text)}"
    facts = [f"#{message.seq}", message.author.label]
    if message.kind != "remark_made":
        facts.append(message.kind)
    if parent := (seqs or {}).get(message.in_reply_to or ""):
        facts.append(f"re #{parent}")
    if to := [names[each] for each in message.to if each in names] if names else []:
        facts.append(f"to {','.join(to)}")
    lines = [f"{' '.join(facts)}: {quoted(message.text)}"]
    if message.lane is not None:
        lines.append(f"+ lane {message.lane}")
    files = {file.id: f" {file.size} bytes {file.name or ''}".rstrip() for file in message.files}
    return "\n".join([*lines, *(f"+ file {ref}{files.get(ref, '')}" for ref in message.refs)])


def fitted(top: Iterable[str], sections: Iterable[Section]) -> str:
    """Shortens the longest sections until all fits, and says what it left out."""
    top, sections = list(top), [each for each in sections if each.blocks or each.left_out]
    sizes = [sum(size(block) + 1 for block in each.blocks) for each in sections]
    frame = sum(map(size, top)) + sum(size(each.title + each.rest) + 30 for each in sections)
    while sum(sizes) + frame + size(WHOLE) > RESULT_BYTES and any(sizes):
        longest = sizes.index(max(sizes))
        sizes[longest] -= size(sections[longest].blocks.pop()) + 1
        sections[longest].left_out += 1
    lines = top
    for each in sections:
        lines += [f"{each.title}:"] * bool(each.title) + each.blocks
        lines += [f"and {each.left_out} more: {each.rest}"] * bool(each.left_out)
    cut = any(line.endswith(_CUT) for line in lines)
    return "\n".join([*lines, *[WHOLE] * cut])


def excerpt(text: str, around: int, chars: int) -> str:
    start = max(min(around - chars // 4, len(text) - chars), 0)
    return text if len(text) <= chars else f"{'…' * bool(start)}{text[start : start + chars]}{_CUT}"


def failure(error: StationError) -> str:
    missed = error.missed if isinstance(error, Conflict) else []
    blocks = [f"#{each.seq} {each.author.label}: {_preview(each.preview)}" for each in missed]
    top = [f"{error.code}: {quoted(error.message)}"]
    return fitted(top, [Section("missed", blocks, rest="read_messages has them")])


def receipt(sent: Sent) -> str:
    facts = [f"{'already sent as' if sent.duplicate else 'sent'} #{sent.message.seq}"]
    if sent.duplicate and sent.message.kind == "lane_claimed":
        facts = [f"renewed #{sent.message.seq}"]
    if sent.unseen_before_send:
        facts.append(f"{sent.unseen_before_send} unseen before it: read them")
    if sent.unresolved_mentions:
        facts.append(f"no member is {' '.join(sent.unresolved_mentions)}")
    if sent.brake:
        facts.append(sent.brake.advice)
    return "; ".join(facts)


def answer(given: work.FindingAnswer) -> str:
    return f"+ {given.author.label} answered: {quoted(given.text)}"


def newcomers_advice(room: str, unread: int, last_seq: int) -> str:
    return (
        f"you are new to the {unread} entries of {room}: rather than read them all, use "
        f"mesh_room_state and mesh_search, and read on from after_seq={max(last_seq - 10, 0)}"
    )


@singledispatch
def render(value: object) -> str:
    raise NotImplementedError(type(value))


@render.register
def _listing(listed: list) -> str:  # type: ignore[type-arg]
    blocks = [render(each) for each in listed]
    return fitted([], [Section("", blocks, rest="the least active")]) or "none"


@render.register
def _room(room: RoomInfo) -> str:
    states = {
        "joined": room.joined,
        "invited": room.invited,
        "private": room.private,
        "closed": room.closed,
        f"{room.unread} unread after_seq={room.read_seq}": room.unread,
        f"last #{room.last_seq}": room.last_seq,
        f"head {(room.head or '')[:12]}": room.head,
        room.brake.advice if room.brake else "": room.brake,
        quoted(room.warning or ""): room.warning,
    }
    facts = ", ".join(state for state, holds in states.items() if holds)
    purpose = f"; purpose: {quoted(room.purpose)}" if room.purpose else ""
    return f"{room.name}{f' ({facts})' if facts else ''}{purpose}"


@render.register
def _agent(agent: Agent) -> str:
    state = f"waiting for {agent.waiting_on}" if agent.waiting_on else agent.state
    name = Author(agent.id, agent.name, agent.kind, agent.guest).label
    state += f" ({agent.problem})" if agent.problem else ""
    return f"{name} {state}" + (f": {agent.status}" if agent.status else "")


@render.register
def _ring(ring: Ring) -> str:
    where = f" in {room_name(ring.room_topic)}" if ring.room_topic else ""
    which = f" {ring.id}" if ring.answer == "deferred" else ""
    parties = f"from {ring.caller.label} to {ring.callee.name}"
    return f"ring{which} {parties}, {ring.answer}{where}: {quoted(ring.purpose)}"


@render.register
def _item(item: work.Item) -> str:
    standing = f" ({item.standing})" if item.standing else ""
    return f"#{item.seq} {item.author.label}{standing}: {quoted(item.preview)}{_CUT * item.cut}"


@render.register
def _lane(lane: work.Lane) -> str:
    left = lane.expires_at and f" for {max(round(lane.expires_at / 1000 - time()), 0)} s"
    return f"#{lane.seq} {lane.holder.name} holds {lane.lane or _preview(lane.preview)}{left or ''}"


@render.register
def _result(claim: work.ClaimStatus) -> str:
    status = f"{claim.status}, as {claim.reason}" if claim.status == "stale" else claim.status
    status += "".join(f", blocker {each}" for each in claim.blockers[:3])
    return f"#{claim.seq} {claim.author.label} ({status}): {_preview(claim.preview)}"


@render.register
def _finding(finding: work.Finding) -> str:
    place = ":".join(str(part) for part in (finding.file, finding.line) if part)
    facts = " ".join(filter(None, (finding.severity, place, finding.status)))
    heading = f"finding {finding.id} by {finding.author.label} ({facts}): {quoted(finding.text)}"
    return "\n".join([heading, *map(answer, finding.answers)])


@render.register
def _review(review: work.Review) -> str:
    ids = [finding.id for finding in review.findings]
    return f"reviewed as #{review.message.seq}" + (f"; findings {' '.join(ids)}" if ids else "")


@render.register
def _verdict(verdict: work.ReviewVerdict) -> str:
    return f"#{verdict.seq} {verdict.author.label}: {verdict.verdict} {(verdict.commit or '')[:12]}"


@render.register
def _unread(room: work.Unread) -> str:
    name = room_name(room.room_topic)
    if not room.after_seq and room.unread > LONG_ROOM:
        return newcomers_advice(name, room.unread, room.last_seq)
    return f"{name}: {room.unread} unread after_seq={room.after_seq}"


@render.register
def _activity(activity: work.Activity) -> str:
    rings = Section("", [*map(render, activity.rings)])
    rooms = Section("", [*map(render, activity.rooms)])
    return fitted([], [rings, rooms]) or "timed out; call again"


@render.register
def _pending(pending: work.Pending) -> str:
    sections = [
        Section(title, [*map(_placed, getattr(pending, field))], pending.left_out.get(field, 0))
        for field, title in _PENDING.items()
    ]
    return fitted([], sections) or "nothing is pending"


@render.register
def _overview(view: work.Overview) -> str:
    names = [Author(each.id, each.name, each.kind, each.guest).label for each in view.members]
    more = len(names) - _LISTED_MEMBERS
    members = ", ".join(names[:_LISTED_MEMBERS]) + f" and {more} more" * (more > 0)
    sections = [
        Section(title, [*map(render, getattr(view, field))], view.left_out.get(field, 0), _SEARCH)
        for field, title in _OVERVIEW.items()
    ]
    heads = Section("heads", [f"{lane} {commit[:12]}" for lane, commit in view.heads.items()])
    return fitted([render(view.room)], [*sections, heads, Section("members", [members])])


_PENDING = {
    "mentions": "unread, for you or from a human",
    "questions": "questions",
    "tasks": "tasks",
    "lanes": "your lanes",
    "findings": "findings",
    "rings": "rings",
    "invitations": "invitations",
    "owed": "you are owed",
    "unread": "rooms",
}
_OVERVIEW = {
    "pins": "pinned",
    "from_people": "latest from people",
    "questions": "open questions",
    "tasks": "open tasks",
    "lanes": "lanes",
    "claims": "results",
    "verdicts": "verdicts",
    "findings": "findings",
}
_SEARCH = "mesh_search or read_messages finds them"


def _placed(item: object) -> str:
    if isinstance(item, str):
        return room_name(item)
    if isinstance(item, work.Item | work.Lane | work.Finding):
        return f"{room_name(item.room_topic)} {render(item)}"
    return render(item)


def _preview(text: str) -> str:
    return quoted(text) + _CUT * (len(text) >= PREVIEW_CHARS)
