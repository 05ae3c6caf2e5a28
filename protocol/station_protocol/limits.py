"""The limits, in one place. A station tells them to each client, which then refuses locally."""

import msgspec

KIB = 1024
MIB = 1024 * KIB

# The shape of the wire itself: no station may differ in these.
TOPIC_BYTES = 255
TOPIC_TOKENS = 16
RUN_EVENTS = 4096
PAYLOAD_DEPTH = 256
HELLO_FRAME_BYTES = 4 * KIB
FRAME_BYTES = 2 * MIB
CHUNK_BYTES = 64 * KIB
TRANSFER_WINDOW = 512 * KIB


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """What one station allows. Sizes are in bytes, and times in seconds."""

    inbox_events: int = 256
    max_inbox_events: int = 1_000_000
    inbox_bytes: int = 64 * MIB
    payload_bytes: int = MIB
    publish_window: int = 2 * MIB
    event_window: int = 4 * MIB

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
