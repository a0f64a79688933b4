"""Requests to Ollama, over the wire: failures, privacy and limits."""

import json
import math
import time

import pytest

from bench.oracle import build_completion, get_prompt
from dreamd.llm.hosts import parse_host
from tests.repo import BASE_FILES
from tests.scripted_ollama import COMPLETION_PATHS, ScriptedOllama

NOTE = "Integration tests need Postgres 16."
OTHER_NOTE = "Release tags start with v."


def get_failure_message(repo):
    """Return the error message of a run that must fail, and assert that its note is still pending."""
    repo.remember(NOTE)
    message = repo.run("run-now", status=1).stderr.splitlines()[-1]
    assert repo.get_tip() is None
    assert repo.get_states() == {"pending": [NOTE]}
    assert repo.run_json("status")["last_error"]["summary"] in message
    return message


def encode_response(response):
    return 200, json.dumps(response).encode()


def test_unreachable_ollama_is_reported(repo):
    assert "not answering" in (message := get_failure_message(repo))
    assert "ollama serve" in message


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ('"0.0.0.0:11434"', "http://0.0.0.0:11434"),
        ("gpu-box", "http://gpu-box:11434"),
        (":8000", "http://127.0.0.1:8000"),
        ("[::1]", "http://[::1]:11434"),
        ("http://gpu-box", "http://gpu-box:80"),
        ("https://ada:pw@gpu-box/ollama/", "https://ada:pw@gpu-box:443/ollama"),
    ],
)
def test_host_is_parsed_like_ollama(host, url):
    assert parse_host(host).geturl() == url


@pytest.mark.parametrize("host", ["box:port", "ftp://box", "[::1"])
def test_invalid_host_is_reported(repo, monkeypatch, host):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert "is not a server's address" in get_failure_message(repo)
    assert repo.run_json("status")["remote_hosts"] == []


BAD_RESPONSES = {
    "empty": (200, b""),
    "not JSON": (200, b"Sure!"),
    "cut-off body": (200, b'{"message": {"content": "sa'),
    "wrong type": (200, b'{"message": {"content": {}}, "done": true}'),
    "not done": encode_response(build_completion('{"1": "status"}') | {"done": False}),
    "out of tokens": encode_response(build_completion('{"1": "status"}') | {"done_reason": "length"}),
    "prose": encode_response(build_completion("Well, it depends")),
    "unknown label": encode_response(build_completion('{"1": "delete entry 12"}')),
    "missing key": encode_response(build_completion('{"12": "status"}')),
    "server error": (500, b'{"error": "NaN"}'),
    "bad request": (400, b'{"error": "the input length exceeds the context length"}'),
    "broken connection": "drop",
}
# One for each way in which a response is rejected. The others are marked as slow.
REPRESENTATIVE_NAMES = (
    "not JSON",
    "out of tokens",
    "unknown label",
    "server error",
    "bad request",
    "broken connection",
)
BAD_RESPONSE_CASES = [
    pytest.param(response, id=name, marks=() if name in REPRESENTATIVE_NAMES else pytest.mark.slow)
    for name, response in BAD_RESPONSES.items()
]


@pytest.mark.parametrize("response", BAD_RESPONSES.values(), ids=BAD_RESPONSES)
def test_bad_responses_to_every_request_fail_the_run(repo, ollama, response):
    ollama.intercept = lambda path, request: response if path in COMPLETION_PATHS else None

    assert "doctor" in get_failure_message(repo)
    assert len(ollama.prompts) <= 3


@pytest.mark.parametrize("response", BAD_RESPONSE_CASES)
def test_a_bad_response_defers_only_its_note_and_is_not_cached(repo, ollama, response):
    ollama.intercept = lambda path, request: response if NOTE in get_prompt(request) else None
    note_id = repo.remember(NOTE)
    report = repo.dream(OTHER_NOTE, model=True)

    assert [note["outcome"] for note in report["notes"]] == ["added", "deferred"]
    assert note_id in report["warnings"][0]
    assert report["notes"][1]["reason"].startswith(("the model's response", "Ollama failed"))
    ollama.intercept = lambda path, request: None
    assert repo.get_outcomes(model=True) == ["added"]


@pytest.mark.parametrize("key", ["relation", "kind"])
def test_a_bad_response_in_a_later_step_defers_its_note_too(repo, ollama, key):
    note = "Postgres 15 is what integration tests need. Lost an hour."
    ollama.says("repeats", "Integration tests need Postgres 15.", note)
    ollama.override_answer(key, 7)

    assert repo.get_outcomes(note, OTHER_NOTE, model=True) == ["added", "deferred"]
    assert "Postgres 15" in repo.read_live_text()


@pytest.mark.parametrize("path", ["/api/tags", "/api/embed"])
def test_a_bad_response_from_another_endpoint_is_reported(repo, ollama, path):
    ollama.intercept = lambda request_path, request: (200, b'{"embeddings": [[]]}') if request_path == path else None
    assert "does not list its models" in (message := get_failure_message(repo)) or "no usable embeddings" in message


@pytest.mark.parametrize(("status", "request_count"), [(401, 1), (403, 1), (404, 1), (500, 3), (503, 4)])
def test_only_a_transient_error_is_retried(repo, ollama, monkeypatch, status, request_count):
    monkeypatch.setattr("dreamd.llm.client.QUEUE_FULL_DELAYS_SECONDS", (0, 0, 0))
    ollama.intercept = lambda path, request: (status, b"{}") if path == "/api/tags" else None

    assert f"HTTP {status}" in get_failure_message(repo)
    assert [path for path, _, _ in ollama.requests].count("/api/tags") == request_count


def test_a_timeout_names_its_setting(repo, ollama, configure):
    configure("timeout_seconds = 0.1")
    ollama.intercept = lambda path, request: time.sleep(0.5) if path == "/api/embed" else None
    assert "timeout_seconds" in get_failure_message(repo)


@pytest.mark.parametrize("path", ["/api/chat", "/api/embed"])
def test_server_error_message_is_included(repo, ollama, path):
    ollama.intercept = lambda request_path, request: (
        (400, b'{"error": "runner has died"}') if request_path == path else None
    )
    assert "runner has died" in get_failure_message(repo)


@pytest.mark.parametrize(
    "model", [{"name": "big:cloud"}, {"name": "big:120b-CLOUD"}, {"name": "innocent", "remote_host": "elsewhere"}]
)
def test_a_cloud_model_gets_no_request(repo, ollama, monkeypatch, model):
    ollama.models.append(model | {"digest": "c", "size": 99})
    assert repo.dream(OTHER_NOTE, model=True)["model"]["name"] == "judge:latest"
    repo.run("approve")
    monkeypatch.setenv("DREAMD_MODEL", model["name"])

    assert "cloud" in get_failure_message(repo)
    assert model["name"] not in [request.get("model") for _, request, _ in ollama.requests]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_proxies_and_api_keys_are_ignored(repo, ollama, monkeypatch, scheme):
    repo.remember(NOTE)
    with ScriptedOllama() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, f"{scheme}://{proxy.host}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("OLLAMA_API_KEY", "k")
        repo.run("run-now")
    assert proxy.requests == []
    assert not any("authorization" in map(str.lower, headers) for *_, headers in ollama.requests)


def test_a_redirect_is_not_followed(repo, ollama):
    with ScriptedOllama() as redirect_target:
        ollama.intercept = lambda path, request: (
            (307, f"http://{redirect_target.host}{path}".encode()) if "input" in request else None
        )
        assert "307" in get_failure_message(repo)
    assert redirect_target.requests == []


def test_prompts_are_bounded_and_never_truncated_by_the_server(make_repo, ollama):
    long_entry = "Deploys " + "長い説明 " * 3000
    topic = f"# Ops\n\n- {long_entry}\n" + "".join(f"- Deploy rule {n} holds for region {n}.\n" for n in range(4500))
    repo = make_repo(BASE_FILES | {"memory/ops.md": topic})
    ollama.override_answer("relation", "outdates")
    repo.dream(long_entry[:9000] + " too", model=True)

    requests = ollama.completion_requests
    limits = {(request["options"]["num_ctx"], request["truncate"], request["shift"]) for request in requests}
    assert limits == {(4096, False, False)}
    assert max(len(json.dumps(request["messages"], ensure_ascii=False).encode()) for request in requests) < 4500
    assert not [line for line in repo.list_changed_lines() if line.startswith("-")]


def test_embedding_failure_defers_only_its_note(repo, ollama):
    ollama.intercept = lambda path, request: (500, b'{"error": "NaN"}') if NOTE in request.get("input", ()) else None
    note_id = repo.remember(NOTE)
    report = repo.dream(OTHER_NOTE, model=True)

    assert [note["outcome"] for note in report["notes"]] == ["added", "deferred"]
    assert note_id in report["warnings"][0]


def test_nan_embedding_defers_its_note(repo, ollama):
    def return_nan_vectors(path, request):
        if NOTE in request.get("input", ()):
            return encode_response({"embeddings": [[math.nan] * 256 for _ in request["input"]]})
        return None

    ollama.intercept = return_nan_vectors
    assert repo.get_outcomes(OTHER_NOTE, NOTE, model=True) == ["added", "deferred"]


def test_error_during_a_pull_is_reported(repo, ollama):
    steps = b'{"status": "pulling manifest"}\n{"error": "disk full"}\n'
    ollama.intercept = lambda path, request: (200, steps) if path == "/api/pull" else None
    assert "disk full" in repo.run("doctor", "--pull", status=1).stdout
