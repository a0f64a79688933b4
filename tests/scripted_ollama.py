"""A scripted Ollama on loopback. Its chat model answers from labels, which a test can add to."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bench.oracle import Labels, build_completion, get_prompt

COMPLETION_PATHS = ("/api/chat", "/api/generate")


def embed_text(text):
    vector = [0.0] * 256
    for word in re.findall(r"\w{3,}", text.lower()):
        vector[zlib.crc32(word[:5].encode()) % 256] += 1
    length = sum(value * value for value in vector) ** 0.5 or 1
    return [value / length for value in vector]


def is_probe(request):
    return "colder" in request.get("format", {}).get("properties", {})


class ScriptedOllama:
    def __init__(self):
        self.labels = Labels()
        self.answer = self.labels.answer  # from a prompt and its schema's keys to the response's text
        self.logprob = 0.0  # of each token
        self.intercept = lambda path, request: None  # to (status, bytes), or "drop" to close in mid-response
        self.requests = []
        self.version = "0.24.0"
        self.models = [
            {"name": "judge:latest", "digest": "j1", "size": 2},
            {"name": "minilm:latest", "digest": "e1", "size": 1},
        ]
        self.model_info = {}  # what /api/show says, by name, where that is not the default
        self.loaded_models = []

    def says(self, relation, entry, note):
        """The model knows that `note` "repeats" or "outdates" `entry`."""
        self.labels.relate(relation, entry, note)

    def override_answer(self, key, value):
        """Give `key` this value in each response that has it."""
        previous_answer = self.answer

        def answer(prompt, keys):
            response = json.loads(previous_answer(prompt, keys))
            return json.dumps(response | {key: value} if key in keys else response)

        self.answer = answer

    @property
    def completion_requests(self):
        """Without the probe that tests a model."""
        return [request for _, request, _ in self.requests if "format" in request and not is_probe(request)]

    @property
    def prompts(self):
        return list(map(get_prompt, self.completion_requests))

    def build_response(self, path, request):
        match path:
            case "/api/version":
                return {"version": self.version}
            case "/api/tags":
                return {"models": self.models}
            case "/api/ps":
                return {"models": self.loaded_models}
            case "/api/show":
                capability = "embedding" if request["model"].startswith(("minilm", "embeddinggemma")) else "completion"
                return self.model_info.get(request["model"], {"capabilities": [capability]})
            case "/api/embed":
                return {"embeddings": list(map(embed_text, request["input"]))}
            case "/api/pull":
                self.models.append({"name": request["model"], "digest": request["model"]})
                return {"status": "success"}
        if "format" not in request:  # it unloads the model
            return {"done": True}
        answer = self.labels.answer if is_probe(request) else self.answer
        completion = build_completion(answer(get_prompt(request), request["format"]["properties"]), self.logprob)
        if path == "/api/generate":
            completion["response"] = completion.pop("message")["content"]
        return completion | {"prompt_eval_count": len(get_prompt(request)) // 4, "eval_count": 1}

    def __enter__(self):
        script = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers.get("Content-Length") or 0)) or "{}")
                script.requests.append((self.path, request, dict(self.headers)))
                fault = script.intercept(self.path, request)
                if isinstance(fault, tuple):
                    status, body = fault
                else:
                    status, body = 200, json.dumps(script.build_response(self.path, request)).encode()
                self.send_response(status)
                if 300 <= status < 400:  # the body is the address to go to
                    self.send_header("Location", body.decode())
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body[:5] if fault == "drop" else body)

            do_GET = do_POST  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # a killed client closes its connection
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
