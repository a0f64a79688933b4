"""A real model's responses on one weeks case and on the demo.

`python -m tests.recording` records them again from DREAMD_MODEL and DREAMD_EMBED_MODEL at OLLAMA_HOST.
"""

import base64
import gzip
import hashlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np

from bench import weeks, weeks_score
from bench.baselines import send_request
from bench.workspace import Workspace
from tests.scripted_ollama import ScriptedOllama

RECORDING = Path(__file__).with_name("recording.json.gz")
CASE_NAME = "clinic-app"


class ReplayOllama(ScriptedOllama):
    def __init__(self, recording, *, is_recording=False):
        super().__init__()
        self.recording = recording
        self.missing_requests = []
        self._is_recording = is_recording
        self._used_keys = set()

    def build_response(self, path, request):
        if path == "/api/embed":
            packed_vectors = [self._get_recorded("vectors", text, fetch_vector) for text in request["input"]]
            return {"embeddings": [np.frombuffer(base64.b64decode(each), "<f2").tolist() for each in packed_vectors]}
        if path == "/api/chat":
            return self._get_recorded("responses", request | {"model": ""}, fetch_response)
        return super().build_response(path, request)

    def get_used_recording(self):
        kinds = ("vectors", "responses")
        return {
            kind: {key: value for key, value in self.recording[kind].items() if key in self._used_keys}
            for kind in kinds
        }

    def _get_recorded(self, kind, request, fetch):
        question = request if kind == "vectors" else [request["messages"], request["format"]]
        key = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:16]
        if key not in self.recording[kind]:
            if self._is_recording:
                self.recording[kind][key] = fetch(request)
            else:
                self.missing_requests.append(request)
        self._used_keys.add(key)
        return self.recording[kind][key]


def fetch_vector(text):
    (vector,) = send_request("/api/embed", {"model": os.environ["DREAMD_EMBED_MODEL"], "input": [text]})["embeddings"]
    return base64.b64encode(np.array(vector, "<f2").tobytes()).decode()


def fetch_response(request):
    response = send_request("/api/chat", request | {"model": os.environ["DREAMD_MODEL"]})
    tokens = [{"token": each["token"], "logprob": round(each["logprob"], 4)} for each in response["logprobs"]]
    logprobs = [token | {"top_logprobs": [token]} for token in tokens]
    return {key: response[key] for key in ("message", "done", "done_reason")} | {"logprobs": logprobs}


def load_recording():
    return json.loads(gzip.decompress(RECORDING.read_bytes()))


def create_workspace(server, directory):
    workspace = Workspace(directory, weeks.EMPTY, host=server.host)
    workspace.env |= {"DREAMD_MODEL": "judge", "DREAMD_EMBED_MODEL": "minilm", "TMPDIR": str(directory)}
    return workspace


def play_case(workspace, log=None):
    """Return the counts of `weeks_score`."""
    case = weeks_score.load_case(CASE_NAME)
    live_text, conflicts, _ = weeks.run_dreamd(case, workspace)
    return weeks_score.score_case(case, live_text, conflicts, log)


def main():
    """Responses that are still needed are kept. Delete the file first to record another model."""
    recording = load_recording() if RECORDING.exists() else {"vectors": {}, "responses": {}}
    with ReplayOllama(recording, is_recording=True) as server, tempfile.TemporaryDirectory() as directory:
        workspace = create_workspace(server, directory)
        print(weeks_score.format_measures(play_case(workspace, print)))
        print(workspace.dreamd("demo"))
    recording = {"model": os.environ["DREAMD_MODEL"]} | server.get_used_recording()
    RECORDING.write_bytes(gzip.compress(json.dumps(recording).encode(), mtime=0))


if __name__ == "__main__":
    main()
