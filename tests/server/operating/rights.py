"""What each operation needs of a key, and what each kind of key has."""

NEEDS = {
    "any key": "station.describe streams.list queues.list me uplinks.list metrics",
    "leaf": "uplink.trace uplink.holders uplink.forward",
    "owner": """keys.create keys.rotate keys.list keys.revoke names.list names.release
        keys.set_bounds sign_in.create audit.read audit.prune station.backup
        station.verify station.stats station.history station.trouble
        mesh.list topics.list topics.watch connections.list connections.end""",
    "rooms": """room.list presence.list presence.set_status ring.set_policy ring.hear ring.answer
        ring.mark_outcomes ring.list work.pending work.wait_any artifact.put artifact.get
        artifact.label artifact.list artifact.remove room.search work.wait_until_wanted
        run.become_runner run.start run.end run.list work.digest""",
    "rooms or any subscribe": "presence.watch",
    "any room": "ring.start",
    "read room": """room.open room.describe room.join room.leave room.members room.read room.wait
        room.events room.subscribe room.mark_read room.message room.transcript room.reactions
        work.lanes work.tasks work.claim_status work.findings work.overview room.mark_unread
        room.mark_shown room.pins""",
    "write room": """room.say room.send room.give room.lane room.react room.invite room.remove
        work.update_task work.move_head work.submit_review work.answer_finding
        work.resolve_finding work.reopen_finding room.set_retention room.set_purpose
        room.set_budget room.pause room.resume room.redact room.pin room.close room.delete""",
    "publish": """topic.publish topic.request topic.request_many stream.append
        queue.submit queue.schedule""",
    "subscribe": "stream.read stream.events stream.latest",
    "subscribe or serve": "topic.events stream.dead_letters queue.jobs",
    "serve": """topic.group stream.take stream.settle stream.redrive stream.discard_dead_letters
        stream.begin stream.keep_alive queue.redrive queue.discard""",
    "a topic": """stream.describe stream.open queue.describe queue.open queue.job
        queue.job_events queue.results queue.cancel queue.schedules queue.unschedule""",
    "stream's maker": """stream.update queue.update stream.delete_group stream.purge queue.delete
        stream.delete stream.remove""",
}
NEED_OF = {name: need for need, names in NEEDS.items() for name in names.split()}

_TOPICS = {"publish", "subscribe", "serve", "subscribe or serve", "a topic"}
_WATCH = "rooms or any subscribe"
_ROOM = {"rooms", _WATCH, "read room", "write room"}
_ALL = {*_TOPICS, *_ROOM, "any room"}

KINDS = {
    # How it is made, and the needs that it meets beside "any key".
    "owner": (None, {*_ALL, "owner", "stream's maker"}),
    "local": (None, {*_ALL, "stream's maker"}),
    "agent": ({}, _ALL),
    "user": ({"human": True}, _ALL),
    "bounded": ({"max_events": 999, "max_sends": 999, "max_stored": 2**30}, _ALL),
    "publisher": ({"publish": ["jobs.>"]}, {"publish", "a topic"}),
    "subscriber": (
        {"subscribe": ["jobs.>"]},
        {"subscribe", "subscribe or serve", "a topic", _WATCH},
    ),
    "server": ({"serve": ["jobs.>"]}, {"serve", "subscribe or serve", "a topic"}),
    "elsewhere": ({use: ["other.>"] for use in ("publish", "subscribe", "serve")}, {_WATCH}),
    "all-rooms": ({"rooms": True}, {*_ROOM, "any room"}),
    "writer": ({"write_rooms": ["team.*"]}, _ROOM),
    "reader": ({"read_rooms": ["team.*"]}, {"rooms", _WATCH, "read room"}),
    "other-rooms": ({"write_rooms": ["other.>"]}, {"rooms", _WATCH}),
}

SAMPLES = {
    # A value for each field that some operation requires.
    "accept": True,
    "action": "accept",
    "age": 86_400,
    "body": "x",
    "commit": "abc1234",
    "connection": "0",
    "emoji": "👍",
    "group": "workers",
    "ids": [],
    "lease": "0" * 32,
    "message_id": "0" * 32,
    "name": "not a name",
    "path": "\0",
    "pattern": "jobs.a",
    "policy": "open",
    "program": "x",
    "purpose": "x",
    "queue": "jobs",
    "room": "team.a",
    "seq": 1,
    "seqs": [1],
    "stream": "jobs",
    "text": "x",
    "topic": "jobs.a",
    "verdict": "approve",
    "who": "nobody",
    "worker": "0" * 16,
}
_IDS = {"queue": "1-1", "work": "1.1", "ring": "0" * 32, "run": "0" * 32, "artifact": "0" * 64}
_SPECIAL = {
    "uplink.trace": {"path": [["a", "b"]]},
    "uplink.holders": {"source": "a", "patterns": ["jobs.>"]},
    "uplink.forward": {"source": "a", "cursor": {}, "runs": []},
    "room.open": {"name": "team.a"},
    "room.set_budget": {"turns": 1000},
    "room.search": {"text": "x"},
    "room.wait": {"timeout_seconds": 0.001},
    "work.wait_any": {"timeout_seconds": 0.001},
    "work.wait_until_wanted": {"timeout_seconds": 0.001},
    "stream.open": {"patterns": ["jobs.>"]},
    "stream.append": {"batches": [{"topics": "jobs.a", "payloads": b"\x91\x01"}]},
    "queue.submit": {"batches": [{"topics": "jobs.a", "payloads": b"\x91\x01"}]},
    "queue.schedule": {"name": "a", "payload": b"\x01", "every": 600},
    "queue.unschedule": {"name": "none"},
    "stream.settle": {"verdicts": [{"lease": "0" * 32, "action": "ack", "seqs": [1]}]},
}


def arguments(name, required):
    """Well-formed, so that nothing but the key stands between the call and its rule."""
    values = SAMPLES | {"id": _IDS.get(name.split(".")[0])} | _SPECIAL.get(name, {})
    return {field: values[field] for field in (*required, *_SPECIAL.get(name, ()))}
