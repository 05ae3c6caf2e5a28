"""Events as MSG and HMSG. There is no I/O here."""

from collections.abc import Sequence

from broker.doors.nats.headers import header_block
from broker.doors.nats.subjects import to_subject
from station_protocol.frames import Buffer, Events, Headers, Topics
from station_protocol.json_payloads import to_body
from station_protocol.runs import unpack_payloads

Template = list[bytes]
"""Messages, cut wherever a sid belongs: `sid.join(template)` is what one subscription is sent."""


def template(
    subjects: Topics, bodies: Sequence[bytes], headers: bytes = b"", reply: str | None = None
) -> Template:
    verb = "HMSG" if headers else "MSG"
    if isinstance(subjects, str):
        starts = [f"{verb} {to_subject(subjects)} ".encode()] * len(bodies)
    else:
        starts = [f"{verb} {to_subject(subject)} ".encode() for subject in subjects]
    first, *following = *starts, b""
    size = len(headers)
    middle = ((f" {reply}" if reply else "") + (f" {size}" if size else "")).encode()
    return [first] + [
        b"%b %d\r\n%b%b\r\n%b" % (middle, size + len(body), headers, body, start)
        for body, start in zip(bodies, following, strict=True)
    ]


def bodies_of(payloads: Buffer) -> list[bytes]:
    return [each if type(each) is bytes else to_body(each) for each in unpack_payloads(payloads)]


def events_template(
    frame: Events, reply: str | None, *, headers: bool, notes: Headers | None = None
) -> Template:
    """`notes` are more headers, for the first event alone."""
    topics, bodies = frame.topics, bodies_of(frame.payloads)
    block = header_block(frame.headers) if headers else b""
    whole = template(topics, bodies, block, reply)
    if headers and notes:
        topics = [topics] * len(bodies) if isinstance(topics, str) else topics
        noted = header_block((frame.headers or {}) | notes)
        start, end = template(topics[:1], bodies[:1], noted, reply)
        whole[:2] = start, end + template(topics[1:2], bodies[1:2], block)[0]
    return whole


class Templates:
    """Remembers the last run's, since the router offers a run to one connection after another."""

    def __init__(self) -> None:
        self._key: object = None
        self._payloads: Buffer | None = None
        self._template: Template = []

    def of(self, frame: Events, reply: str | None, *, headers: bool) -> Template:
        key = (frame.topics, reply, frame.headers if headers else None)
        if frame.payloads is not self._payloads or key != self._key:
            self._template = events_template(frame, reply, headers=headers)
            self._key, self._payloads = key, frame.payloads
        return self._template
