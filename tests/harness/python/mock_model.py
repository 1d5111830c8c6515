"""Usage: mock_model.py CALLS LOG

A model for real clients, on loopback. It makes the calls in the JSON list CALLS one after another, and
then says "Done.". It prints its port, and adds each request to LOG as a line.
"""

import json
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

CALLS: list[Json] = json.loads(sys.argv[1])
LOG = Path(sys.argv[2])
USAGE = {"input_tokens": 1, "output_tokens": 1}


def anthropic(request: Json) -> Iterator[Json]:
    """The events of the Messages API."""
    parts = [part for it in request["messages"] if isinstance(it["content"], list) for part in it["content"]]
    made = sum(part["type"] == "tool_result" for part in parts)
    if made < len(CALLS) and request.get("tools"):
        call = CALLS[made]
        block: Json = {
            "type": "tool_use",
            "id": f"toolu_{made}",
            "name": f"mcp__dsh__{call['name']}",
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["arguments"])}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "Done."}
    message = {"id": f"msg_{made}", "type": "message", "role": "assistant", "content": [], "usage": USAGE}
    reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
    yield {"type": "message_start", "message": message | {"model": request["model"]}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": USAGE}
    yield {"type": "message_stop"}


def openai(request: Json) -> Iterator[Json]:
    """The events of the Responses API."""
    made = sum(item.get("type") == "function_call_output" for item in request["input"])
    item: Json = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Done."}],
    }
    if made < len(CALLS):
        call = CALLS[made]
        item = {
            "type": "function_call",
            "call_id": f"call_{made}",
            "namespace": "mcp__dsh",
            "name": call["name"],
        }
        item["arguments"] = json.dumps(call["arguments"])
    yield {"type": "response.created", "response": {"id": f"response_{made}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {
        "type": "response.completed",
        "response": {"id": f"response_{made}", "usage": USAGE | {"total_tokens": 2}},
    }


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = {"/v1/messages": anthropic, "/v1/responses": openai}.get(self.path.partition("?")[0])
        if events is None:
            self.send_error(404)
            return
        with LOG.open("a") as log:
            print(json.dumps(request), file=log)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(request):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
print(server.server_port, flush=True)
server.serve_forever()
