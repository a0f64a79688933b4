"""Model selection, and the request format for each kind of model and each Ollama version."""

import json

import pytest

from bench.oracle import build_completion
from tests.llm.test_client import NOTE, OTHER_NOTE, encode_response, get_failure_message

GIB = 2**30
OLD_ENTRY = "Integration tests need Postgres 15."


@pytest.fixture(autouse=True)
def set_memory_size(monkeypatch):
    def set_memory_size(gibibytes):
        monkeypatch.setattr("dreamd.llm.model_selection.get_memory_bytes", lambda host: gibibytes * GIB)

    set_memory_size(16)
    return set_memory_size


def add_model(ollama, name, size, **info):
    ollama.models.append({"name": name, "digest": name, "size": size})
    if info:
        ollama.model_info[name] = info


def list_unloaded_names(ollama):
    return {request["model"] for _, request, _ in ollama.requests if "keep_alive" in request}


def get_selected_names(repo):
    checks = {check["name"]: check["detail"] for check in repo.run_json("doctor")}
    return checks["judge"], checks["embedder"]


def test_missing_model_is_reported(repo, ollama, monkeypatch):
    monkeypatch.setenv("DREAMD_MODEL", "absent:1b")
    assert "ollama pull absent:1b" in get_failure_message(repo)


@pytest.mark.parametrize("is_listed_in_tags", [False, True])
def test_models_are_chosen_by_capability_and_not_by_name(repo, ollama, is_listed_in_tags):
    capabilities = {"robert/llama3:8b": "completion", "e5-mistral": "embedding", "d3": "decision", "whisper": "audio"}
    for size, (name, capability) in enumerate(capabilities.items(), 10):
        if is_listed_in_tags:
            ollama.models.append({"name": name, "digest": name, "size": size, "capabilities": [capability]})
        else:
            add_model(ollama, name, size, capabilities=[capability])

    assert get_selected_names(repo) == ("robert/llama3:8b", "e5-mistral")


def test_the_recommended_model_comes_first_and_then_the_largest_that_fits(repo, ollama):
    add_model(ollama, "large:9b", 6 * GIB)
    add_model(ollama, "oversized:70b", 40 * GIB)
    add_model(ollama, "qwen3.5:9b-q2", 3 * GIB)
    add_model(ollama, "embeddinggemma-2", 9)
    add_model(ollama, "embeddinggemma:latest", 3)
    assert get_selected_names(repo) == ("large:9b", "embeddinggemma:latest")
    add_model(ollama, "qwen3.5:9b", 5 * GIB)
    assert get_selected_names(repo)[0] == "qwen3.5:9b"


@pytest.mark.parametrize(("gibibytes", "name"), [(8, "qwen3.5:4b"), (16, "qwen3.5:9b"), (64, "qwen3.5:27b")])
def test_doctor_recommends_and_pulls_a_size_for_the_machine(repo, ollama, set_memory_size, gibibytes, name):
    set_memory_size(gibibytes)
    ollama.models.clear()
    assert f"ollama pull {name}" in " ".join(repo.run("doctor", status=1).stdout.split())

    repo.run("doctor", "--pull")
    assert [model["name"] for model in ollama.models] == [name, "embeddinggemma"]


def test_doctor_pulls_nothing_beside_the_configured_models(repo, ollama, monkeypatch):
    monkeypatch.setenv("DREAMD_MODEL", "judge")
    monkeypatch.setenv("DREAMD_EMBED_MODEL", "minilm")
    repo.run("doctor", "--pull")
    assert len(ollama.models) == 2


UNUSABLE_MODELS = {
    "ignores the schema": encode_response(build_completion("Hmm, the user is asking")),
    "never finishes": encode_response({"message": {"content": ""}, "done": True, "done_reason": "length"}),
    "does not fit": (500, b'{"error": "model requires more system memory"}'),
}


@pytest.mark.parametrize("response", UNUSABLE_MODELS.values(), ids=UNUSABLE_MODELS)
def test_an_unusable_model_is_skipped_unless_it_is_configured(repo, ollama, monkeypatch, response):
    add_model(ollama, "large:12b", 7 * GIB)
    ollama.intercept = lambda path, request: response if path == "/api/chat" and "large" in request["model"] else None

    assert repo.dream(OTHER_NOTE, model=True)["model"]["name"] == "judge:latest"
    assert {request["model"] for request in ollama.completion_requests} == {"judge:latest"}
    monkeypatch.setenv("DREAMD_MODEL", "large:12b")
    assert [check["name"] for check in repo.run_json("doctor", status=1) if check["state"] == "fault"] == ["judge"]


THINKING = {"capabilities": ["completion", "thinking"]}


@pytest.mark.parametrize(
    ("version", "info", "expected_path", "expected_think"),
    [
        ("0.24.0", {"capabilities": ["completion"]}, "/api/chat", False),
        ("0.24.0", THINKING, "/api/generate", False),
        ("0.0.0", THINKING, "/api/generate", False),
        ("0.31.2", THINKING, "/api/chat", False),
        ("0.40.16", THINKING | {"thinking": {"values": [False, True], "default": True}}, "/api/chat", False),
        ("0.24.0", THINKING | {"details": {"family": "gptoss"}}, "/api/chat", "low"),
        ("0.40.16", THINKING | {"thinking": {"values": ["high", "medium", "low"]}}, "/api/chat", "low"),
        ("0.40.16", THINKING | {"thinking": {"values": [True]}}, "/api/chat", True),
    ],
)
def test_endpoint_and_think_setting_depend_on_model_and_version(
    repo, ollama, version, info, expected_path, expected_think
):
    ollama.version = version
    ollama.model_info["judge:latest"] = info
    ollama.says("outdates", OLD_ENTRY, NOTE)

    assert repo.get_outcomes(NOTE, model=True) == ["replaced"]
    for path, request, _ in ollama.requests:
        if "format" in request:
            options, keys = request["options"], list(request["format"]["properties"])
            assert (path, request["think"], options["draft_num_predict"]) == (expected_path, expected_think, 0)
            assert (options["num_predict"] > 4000) == bool(expected_think)
            assert options["num_predict"] < options["num_ctx"]
            assert keys == sorted(keys) == request["format"]["required"]


QUIRKS = {
    "no probabilities": lambda completion: completion | {"logprobs": None},
    "speculative decoding": lambda completion: (
        completion | {"logprobs": [token | {"top_logprobs": []} for token in completion["logprobs"]]}
    ),
    "schema ignored": lambda completion: build_completion(f"```json\n{completion['message']['content']}\n```"),
    "content in thinking": lambda completion: (
        completion | {"message": {}, "thinking": completion["message"]["content"]}
    ),
}


def add_quirk(ollama, name):
    ollama.intercept = lambda path, request: (
        encode_response(QUIRKS[name](ollama.build_response(path, request))) if path == "/api/chat" else None
    )


@pytest.mark.parametrize("quirk", QUIRKS)
def test_an_update_is_applied_despite_a_servers_quirk(repo, ollama, quirk):
    ollama.says("outdates", OLD_ENTRY, NOTE)
    ollama.says("outdates", NOTE, OLD_ENTRY)
    add_quirk(ollama, quirk)

    assert repo.get_outcomes(NOTE, model=True) == ["replaced"]


@pytest.mark.parametrize("quirk", ["no probabilities", "speculative decoding"])
def test_without_probabilities_one_answer_replaces_nothing(repo, ollama, quirk):
    ollama.says("outdates", OLD_ENTRY, NOTE)
    add_quirk(ollama, quirk)

    assert repo.get_outcomes(NOTE, model=True) == ["conflict"]


def test_unsupported_ollama_version_receives_no_prompt(repo, ollama):
    ollama.version = "0.21.3-rc1"
    assert "Upgrade it to 0.22.1" in get_failure_message(repo)
    assert "0.21.3" in repo.run("doctor", status=1).stdout
    assert ollama.prompts == []


@pytest.mark.parametrize("version", ["0.22.1", "0.100.0", "1.0.0", "0.0.0", "dev", None])
def test_a_newer_or_unknown_version_is_used(repo, ollama, version):
    ollama.version = version
    assert repo.get_outcomes(OTHER_NOTE, model=True) == ["added"]


def test_unattended_run_unloads_the_models_that_it_loaded(repo, ollama):
    repo.dream(NOTE, model=True, options=["--unattended"])
    assert list_unloaded_names(ollama) == {"judge:latest", "minilm:latest"}


def test_a_model_that_the_user_loaded_is_neither_reloaded_nor_unloaded(repo, ollama):
    ollama.loaded_models = [{"name": "judge:latest", "size": 9 * GIB, "context_length": 32768}]
    repo.dream(NOTE, model=True, options=["--unattended"])

    assert list_unloaded_names(ollama) == {"minilm:latest"}
    assert {request["options"]["num_ctx"] for request in ollama.completion_requests} == {32768}
    assert "shift" not in json.dumps(ollama.completion_requests)
    assert "draft_num_predict" not in json.dumps(ollama.completion_requests)


def test_no_model_is_loaded_if_it_would_evict_a_preloaded_model(repo, ollama, monkeypatch):
    add_model(ollama, "qwen3.5:9b", 6 * GIB)
    add_model(ollama, "coder:14b", 9 * GIB)
    ollama.loaded_models = [{"name": "coder:14b", "size": 10 * GIB, "context_length": 8192}]
    assert repo.dream(OTHER_NOTE, model=True)["model"]["name"] == "coder:14b"
    repo.run("approve")

    monkeypatch.setenv("DREAMD_MODEL", "qwen3.5:9b")
    assert "beside the loaded coder:14b" in get_failure_message(repo)
    assert {request["model"] for request in ollama.completion_requests} == {"coder:14b"}
