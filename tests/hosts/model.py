"""A scripted model on loopback, which speaks enough of Anthropic's and OpenAI's APIs for a host."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

SCRIPT = [
    # What the newest turn holds, and the tool that is then called.
    (r"Post a greeting", lambda _: ("send_message", {"room": "team", "body": "hello"})),
    (
        r"is wanted at the station: (\w+) #.*?after_seq=(\d+)",
        lambda found: ("read_messages", {"room": found[1], "after_seq": int(found[2])}),
    ),
    (
        r"#(\d+) grace[^:]*: @\w+ ping",
        lambda found: ("send_message", {"room": "team", "body": "pong", "reply_to": found[1]}),
    ),
]
TEAM = [
    # A run of a team makes one call, for the first of these that its news holds.
    (r"#(\d+) grace \(human\) task_handed_over", lambda found: ("mesh_say", RESULT | _re(found))),
    (
        r"#(\d+) ada result_reported",
        lambda found: ("mesh_review", {"room": "team", "verdict": "approve", "result": found[1]}),
    ),
    (
        r"#\d+ (?:-- )?(ada|bob)(?: reviewed|: @\w+ thanks)",
        lambda found: ("send_message", {"room": "team", "body": f"@{found[1]} thanks"}),
    ),
]
RESULT = {"room_topic": "team", "kind": "result_reported", "text": "@bob done in 1a2b3c4"}


def _re(found):
    return {"in_reply_to": found[1]}


class Model(ThreadingHTTPServer):
    """It acts once on each cue. `idle` counts the turns in which it found none."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.idle, self._acted = [], 0, set()

    def __enter__(self):
        Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def forget(self):
        self._acted.clear()

    def next_call(self, request):
        self.requests.append(request)
        if not request.get("tools"):
            return None  # The host asks for a title, or the like.
        conversation = json.dumps(request.get("messages") or request["input"])
        if "You work in the room team" in conversation and '"call_' not in conversation:
            for cue, call in TEAM:
                if found := re.search(cue, conversation):
                    return call(found)
        for cue, call in SCRIPT:
            for found in re.finditer(cue, conversation):
                if found[0] not in self._acted:
                    self._acted.add(found[0])
                    return call(found)
        self.idle += 1
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        speak = {"/v1/messages": _anthropic, "/v1/responses": _openai}.get(path)
        if speak is None:
            self.send_error(404)
            return
        call = self.server.next_call(request)
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in speak(call, f"call_{len(self.server.requests)}"):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def _anthropic(call, call_id):
    usage = {"input_tokens": 1, "output_tokens": 1}
    if call:
        block = {"type": "tool_use", "id": call_id, "name": f"mcp__station__{call[0]}", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    message = {"id": call_id, "role": "assistant", "model": "scripted", "content": []}
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"type": "message", "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(call, call_id):
    if call:
        item = {"type": "function_call", "call_id": call_id, "namespace": "mcp__station"}
        item |= {"name": call[0], "arguments": json.dumps(call[1])}
    else:
        content = [{"type": "output_text", "text": "Done."}]
        item = {"type": "message", "role": "assistant", "id": call_id, "content": content}
    return [
        {"type": "response.created", "response": {"id": call_id}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": call_id}},
    ]
