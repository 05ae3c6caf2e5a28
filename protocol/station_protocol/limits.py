"""The limits, in one place. A station tells them to each client, which then refuses locally."""

import msgspec

from station_protocol.errors import InvalidRequest

KIB = 1024
MIB = 1024 * KIB

# The shape of the wire itself: no station may differ in these.
TOPIC_BYTES = 255
TOPIC_TOKENS = 16
RUN_EVENTS = 4096
RUN_CALLS = 64
PAYLOAD_DEPTH = 256
HELLO_FRAME_BYTES = 4 * KIB
FRAME_BYTES = 2 * MIB
"""Of any station whose payloads are no larger than the default."""
LARGEST_PAYLOAD = 16 * MIB
LARGEST_FRAME = LARGEST_PAYLOAD + MIB
HEADERS = 32
HEADER_BYTES = 8 * KIB
ERROR_CHARS = 2000
CHUNK_BYTES = 64 * KIB
TRANSFER_WINDOW = 512 * KIB

_ABOVE_ZERO = {
    *("inbox_events", "inbox_bytes", "payload_bytes", "publish_window", "event_window"),
    *("calls", "auth_seconds", "heartbeat_seconds"),
}


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """What one station allows. Sizes are in bytes, and times in seconds."""

    inbox_events: int = 256
    max_inbox_events: int = 1_000_000
    inbox_bytes: int = 64 * MIB
    payload_bytes: int = MIB
    publish_window: int = 2 * MIB
    event_window: int = 4 * MIB
    memory_bytes: int = 512 * MIB

    text_bytes: int = 16_384
    refs: int = 16
    idempotency_key_chars: int = 200
    page_messages: int = 200
    page_bytes: int = MIB
    wait_seconds: float = 3600
    artifact_bytes: int = 256 * MIB
    artifact_quota: int = 10 * 1024 * MIB

    subscriptions: int = 10_000
    calls: int = 1024
    transfers: int = 16
    connections: int = 10_000
    auth_seconds: float = 5
    heartbeat_seconds: float = 5
    silence_seconds: float = 15
    resume_seconds: float = 120
    stall_seconds: float = 5
    """How long publishers wait for a reader that takes nothing."""

    @property
    def unread_answers(self) -> int:
        """How many answers may wait for one client. One that keeps to its limits has fewer."""
        return 2 * (self.calls + self.subscriptions)

    @property
    def frame_bytes(self) -> int:
        return max(FRAME_BYTES, self.payload_bytes + MIB)

    def check(self) -> None:
        """Refuse limits under which a station could not work."""
        for field in msgspec.structs.fields(self):
            value, least = getattr(self, field.name), "above 0" * (field.name in _ABOVE_ZERO)
            fits = isinstance(value, int | field.type) and (value > 0 if least else value >= 0)
            if not fits or isinstance(value, bool):
                kind = "a whole number" if field.type is int else "a number of seconds"
                raise InvalidRequest(
                    f"the limit {field.name} must be {kind} {least or 'from 0'}, not {value!r:.40}"
                )
        if self.payload_bytes > LARGEST_PAYLOAD:
            raise InvalidRequest(
                f"a payload may have at most {LARGEST_PAYLOAD // MIB} MiB, not "
                f"{self.payload_bytes} bytes; put larger content in an artifact"
            )
        if self.memory_bytes < 4 * self.payload_bytes:
            raise InvalidRequest("the memory for waiting events must hold four largest payloads")
