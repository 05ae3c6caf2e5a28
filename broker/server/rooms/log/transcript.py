"""A log as markdown, in which no member's text can pose as another's entry."""

import re
from datetime import UTC, datetime

from broker.server.rooms.log import markdown
from station_protocol.envelope import Message

_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_TAG = re.compile(r"<(?=[A-Za-z/!?])")
_MARKUP = re.compile(r"[\\`*<\[]|(?<![^\W_])_|_(?![^\W_])")
_FRAME_BYTES = 100  # for the line that says what is left out


def render(topic: str, purpose: str, entries: list[Message], max_bytes: int) -> str:
    """As many of the last entries as fit, but at least one."""
    top = [heading(topic, purpose)]
    max_bytes -= len("\n\n".join(top).encode()) + _FRAME_BYTES
    seqs = {entry.message_id: entry.seq for entry in entries}
    blocks: list[str] = []
    for entry in reversed(entries):
        shown = block(entry, seqs)
        max_bytes -= len(shown.encode()) + 2
        if max_bytes < 0 and blocks:
            break
        blocks.append(shown)
    if blocks and (first := entries[-len(blocks)].seq) > 1:
        top.append(left_out(first))
    return "\n\n".join([*top, *reversed(blocks)]) + "\n"


def heading(topic: str, purpose: str) -> str:
    return f"# {_plain(topic)}" + (f"\n\n{_quoted(purpose)}" if purpose.strip() else "")


def left_out(first_seq: int) -> str:
    return f"The entries before #{first_seq} are left out."


def block(entry: Message, seqs: dict[str, int]) -> str:
    """`seqs` gives the `seq` of the entries that it may reply to, by `message_id`."""
    if entry.type != "message":
        return f"- #{entry.seq} {entry.kind}: {_plain(entry.text)}"
    facts = [
        f"#{entry.seq} {_plain(entry.author.name)} ({entry.author.kind})",
        *[f"guest of {_plain(guest)}" for guest in filter(None, [entry.author.guest])],
        entry.kind,
        f"{datetime.fromtimestamp(entry.sent_at // 1000, UTC):%Y-%m-%d %H:%M:%S} UTC",
    ]
    if entry.in_reply_to is not None:
        parent = seqs.get(entry.in_reply_to)
        facts.append(f"in reply to {f'#{parent}' if parent else entry.in_reply_to}")
    if entry.lane is not None:
        facts.append(f"lane {_plain(entry.lane)}")
    refs = "".join(
        f"\n\nArtifact: {file.id}" + (f" ({_plain(file.name)})" if file.name else "")
        for file in entry.files
    )
    return f"## {' · '.join(facts)}\n\n{_quoted(entry.text)}{refs}"


def _quoted(text: str) -> str:
    """Every line stays inside the quotation. A text whose raw HTML could close that is fenced."""
    lines = [_UNSEEN.sub("\ufffd", line) for line in text.splitlines()]
    quoted = _as_quotation(lines)
    if not _has_raw_html(quoted):
        return quoted
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return _as_quotation([fence, *lines, fence])


def _as_quotation(lines: list[str]) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in lines)


def _has_raw_html(text: str) -> bool:
    """Outside code. Renderers disagree on where code ends in a table, so there any tag counts."""
    if not _TAG.search(text):
        return False
    tokens = markdown.tokens(text)
    if tokens is None or any(token.type == "table_open" for token in tokens):
        return True
    inline = (each for token in tokens for each in token.children or ())
    return any(each.type == "text" and _TAG.search(each.content) for each in inline)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _UNSEEN.sub("\ufffd", " ".join(text.split())))
