"""A scripted model API on loopback, in the formats of Anthropic, OpenAI's Responses and Gemini."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from uuid import uuid4

REPLY = "Scripted reply."


class ToolCall(NamedTuple):
    name: str
    arguments: dict
    namespace: str | None = None


class ModelApi(ThreadingHTTPServer):
    """Records each request that offers tools, and answers it with the next of `tool_calls`, or else with REPLY.

    `choose_call` overrides that: it maps a request to a ToolCall or None.
    """

    def __init__(self, choose_call=None):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.tool_calls = []
        self.choose_call = choose_call or (lambda _: self.tool_calls.pop(0) if self.tool_calls else None)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get_text(self, index=-1):
        """Return every string in one request."""
        return "\n".join(iter_strings(self.requests[index]))

    def find_text(self, prompt):
        """Return the strings of the first request that contains `prompt`, other than in a tool call."""
        for request in self.requests:
            messages = request.get("messages") or request["input"]
            if prompt in "\n".join(iter_strings([message for message in messages if message.get("role") == "user"])):
                return "\n".join(iter_strings(request))
        raise AssertionError(f"No request has the prompt {prompt!r}.")


def write_codex_config(home, repo_path, url):
    """Point Codex at `url`, and switch off everything that would contact another host."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(
        'model = "scripted"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
        "[analytics]\nenabled = false\n[feedback]\nenabled = false\n[features]\nplugins = false\napps = false\n"
        "daemon_auto_start = false\ndaemon_updates = false\n"
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{url}/v1"\nwire_api = "responses"\n'
        f'[projects."{repo_path}"]\ntrust_level = "trusted"\n'
    )


def iter_strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_strings(item)


class RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        build_events = next((builder for suffix, builder in EVENT_BUILDERS.items() if path.endswith(suffix)), None)
        if build_events is None:
            self.send_error(404)
            return
        call = None
        if request.get("tools"):  # the other requests generate titles and summaries
            self.server.requests.append(request)
            call = self.server.choose_call(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in build_events(call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def build_anthropic_events(call):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": REPLY}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def build_responses_events(call):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": REPLY}]}
    if call:
        item = {"type": "function_call", "call_id": uuid4().hex, "name": call.name, "namespace": call.namespace}
        item["arguments"] = json.dumps(call.arguments)
    return [
        {"type": "response.created", "response": {"id": "response"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "response"}},
    ]


def build_gemini_events(call):
    part = {"functionCall": {"name": call.name, "args": call.arguments}} if call else {"text": REPLY}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


EVENT_BUILDERS = {
    "/messages": build_anthropic_events,
    "/responses": build_responses_events,
    ":streamGenerateContent": build_gemini_events,
}
