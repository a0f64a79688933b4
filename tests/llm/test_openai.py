"""The OpenAI-style API over the wire: model selection, each server's quirks, API keys and `doctor`."""

import json

import pytest

from bench.oracle import get_prompt
from dreamd.config import load_settings
from dreamd.llm.model_selection import open_client
from dreamd.progress import ignore_progress
from dreamd.search.similarity import Embedder
from dreamd.storage import open_cache
from tests.llm.test_client import NOTE, OTHER_NOTE, encode_response, get_failure_message
from tests.llm.test_models import OLD_ENTRY
from tests.scripted_openai import ScriptedOpenAI

CHAT_PATH, EMBEDDINGS_PATH = "/v1/chat/completions", "/v1/embeddings"
API_KEY = "sk-test-4f9a"


@pytest.fixture
def server(repo, configure, monkeypatch):
    monkeypatch.setattr("dreamd.llm.client.RETRY_DELAYS_SECONDS", (0, 0))
    with ScriptedOpenAI() as server:
        configure(f'host = "{server.url}"')
        server.says("outdates", OLD_ENTRY, NOTE)
        yield server


@pytest.fixture
def embed_server(configure):
    with ScriptedOpenAI() as server:
        server.listed_models = [{"id": "minilm.gguf"}]
        configure(f'embed_host = "{server.url}/"')
        yield server


def get_checks(repo, status=0):
    checks = repo.run_json("doctor", status=status)
    return {check["name"]: f"{check['state']}: {check['detail']} {check['fix']}".strip() for check in checks}


def rewrite_choices(server, rewrite):
    """`rewrite` maps a response's choice and its content to the keys to replace."""

    def intercept(path, request):
        if path != CHAT_PATH:
            return None
        (choice,) = server.build_response(path, request)["choices"]
        return encode_response({"choices": [choice | rewrite(choice, choice["message"]["content"])]})

    server.intercept = intercept


def list_authorizations(server):
    return {headers.get("Authorization") for *_, headers in server.requests}


def test_an_update_is_applied_with_the_only_model_and_no_embedder(repo, server):
    report = repo.dream(NOTE, model=True, options=["--unattended"])

    assert [note["outcome"] for note in report["notes"]] == ["replaced"]
    assert (report["model"]["name"], report["model"]["embedder"]) == ("judge.gguf", None)
    assert report["model"]["prompt_tokens"] == 7 * report["model"]["calls"]
    assert {path for path, _, _ in server.requests} == {"/v1/models", CHAT_PATH}
    assert "words alone" in repo.run("search", "Postgres").stderr


def test_request_sets_the_schema_the_sampling_and_each_thinking_switch(repo, server):
    repo.dream(NOTE, model=True)
    request = server.list_requests("/chat/completions")[0]

    assert request["response_format"]["type"] == "json_schema"
    assert request["response_format"]["json_schema"]["schema"]["additionalProperties"] is False
    assert (request["temperature"], request["logprobs"], request["reasoning_effort"]) == (0, True, "none")
    assert request["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False}
    assert request["max_tokens"] < 1000


@pytest.mark.parametrize("embedder_kind", ["own server", "ollama", "listed"])
def test_the_embedder_is_found(repo, server, configure, request, embedder_kind):
    if embedder_kind == "listed":
        server.listed_models.append({"id": "text-embedding-nomic-v1.5"})
    elif embedder_kind == "ollama":
        configure(f'embed_host = "{request.getfixturevalue("ollama").host}"')
    else:
        request.getfixturevalue("embed_server")
    usage = repo.dream(NOTE, model=True)["model"]

    expected_names = {"own server": "minilm.gguf", "ollama": "minilm:latest", "listed": "text-embedding-nomic-v1.5"}
    assert (usage["name"], usage["embedder"]) == ("judge.gguf", expected_names[embedder_kind])
    assert usage["embedded_texts"] > 0
    assert not repo.run("search", "Postgres").stderr


def test_ollama_without_an_embedder_still_applies_an_update(repo, ollama):
    del ollama.models[1]
    ollama.says("outdates", OLD_ENTRY, NOTE)
    repo.remember(NOTE)

    assert "with no embedder" in repo.run("run-now").stdout
    assert NOTE in repo.read_live_text()
    assert get_checks(repo)["embedder"].startswith("note: Ollama has no local embedding model.")


@pytest.mark.parametrize("setting", ['embed_model = "absent"', 'embed_host = "http://127.0.0.1:9/v1"'])
def test_a_configured_embedder_that_is_missing_fails_the_run(repo, server, configure, setting):
    configure(setting)
    message = get_failure_message(repo)
    assert "absent is not installed" in message or "not answering at http://127.0.0.1:9/v1" in message


def test_several_chat_models_need_a_choice(repo, server, configure):
    server.listed_models.append({"id": "Org/Large-70B"})
    assert "Set model to one of: judge.gguf, Org/Large-70B." in get_failure_message(repo)
    assert server.list_requests("/chat/completions") == []

    configure('model = "org/large-70b"')
    assert repo.dream(model=True)["model"]["name"] == "Org/Large-70B"


def test_a_host_that_lacks_the_suffix_names_it(repo, monkeypatch):
    with ScriptedOpenAI() as server:
        monkeypatch.setenv("OLLAMA_HOST", server.host)
        assert "need /v1" in get_failure_message(repo)


QUIRKS = {
    "no probabilities": lambda choice, text: {"logprobs": None},
    "probabilities in another shape": lambda choice, text: {"logprobs": {"token_logprobs": [0], "tokens": [5]}},
    "code fence": lambda choice, text: {"message": {"content": f"```json\n{text}\n```"}},
    "JSON in reasoning_content": lambda choice, text: {"message": {"content": "", "reasoning_content": text}},
    "JSON in reasoning": lambda choice, text: {"message": {"content": None, "reasoning": text}},
    "thinking in content": lambda choice, text: {"message": {"content": f'<think>{{"draft": 1}}</think>{text}'}},
}


@pytest.mark.parametrize("quirk", QUIRKS)
def test_an_update_is_applied_despite_a_servers_quirk(repo, server, quirk):
    server.says("outdates", NOTE, OLD_ENTRY)
    rewrite_choices(server, QUIRKS[quirk])
    assert repo.get_outcomes(NOTE, model=True) == ["replaced"]


def test_without_probabilities_one_answer_replaces_nothing(repo, server):
    rewrite_choices(server, QUIRKS["no probabilities"])
    assert repo.get_outcomes(NOTE, model=True) == ["conflict"]


ALWAYS_THINKING = {
    "refuses none": (400, b'{"object": "error", "message": "Input should be low, medium or high"}'),
    "ignores none": encode_response({"choices": [{"message": {"reasoning": "Hmm"}, "finish_reason": "length"}]}),
}


@pytest.mark.parametrize("response", ALWAYS_THINKING.values(), ids=ALWAYS_THINKING)
def test_a_model_that_cannot_stop_thinking_gets_tokens_for_it(repo, server, response):
    server.intercept = lambda path, request: response if request.get("reasoning_effort") == "none" else None

    assert repo.get_outcomes(NOTE, model=True) == ["replaced"]
    _, *later_requests = server.list_requests("/chat/completions")
    assert all(request["reasoning_effort"] == "low" and request["max_tokens"] > 4000 for request in later_requests)


BAD_RESPONSES = {
    "exceeds the context": (400, b'{"error": {"code": 400, "message": "the request exceeds the context size"}}'),
    "No models loaded": (404, b'{"error": "No models loaded."}'),
    "could not be read": encode_response({"choices": []}),
    "cut off": encode_response({"choices": [{"message": {"content": '{"1":"status"}'}, "finish_reason": "length"}]}),
}


@pytest.mark.parametrize("expected_reason", BAD_RESPONSES)
def test_a_bad_response_defers_only_its_note(repo, server, expected_reason):
    server.intercept = lambda path, request: BAD_RESPONSES[expected_reason] if NOTE in get_prompt(request) else None
    added, deferred = repo.dream(NOTE, OTHER_NOTE, model=True)["notes"]

    assert (added["outcome"], deferred["outcome"]) == ("added", "deferred")
    assert expected_reason in deferred["reason"]
    assert server.list_requests("/chat/completions")[-1]["reasoning_effort"] == "none"


def test_a_long_text_is_cut_to_fit_the_embedding_batch(repo, server, embed_server):
    def refuse_long_input(path, request):
        is_too_long = any(len(text.encode()) > 510 for text in request.get("input", ()))
        return (500, b'{"error": {"message": "input is too large to process"}}') if is_too_long else None

    embed_server.intercept = refuse_long_input
    assert repo.get_outcomes("デプロイは" + "長い説明" * 80, model=True) == ["added"]


def test_vectors_may_be_unordered_and_unnormalised(repo, server, embed_server):
    def embed_notes():
        settings = load_settings()
        with open_client(settings, "embedding") as client, open_cache() as cache:
            return Embedder(client, settings, cache, ignore_progress)([NOTE, OTHER_NOTE]).ravel().tolist()

    def scale_and_reverse(path, request):
        if path != EMBEDDINGS_PATH:
            return None
        data = embed_server.build_response(path, request)["data"]
        for item in data:
            item["embedding"] = [value * (item["index"] + 30) for value in item["embedding"]]
        return encode_response({"data": data[::-1]})

    expected_values = embed_notes()
    embed_server.listed_models, embed_server.intercept = [{"id": "other.gguf"}], scale_and_reverse
    assert embed_notes() == pytest.approx(expected_values, abs=1e-5)


def test_other_weights_under_the_same_id_do_not_meet_cached_vectors(repo, server, embed_server):
    def return_short_vectors(path, request):
        data = [{"embedding": [1, len(text)]} for text in request.get("input", ())]
        return encode_response({"data": data}) if data else None

    repo.run("search", "Postgres")
    embed_server.intercept = return_short_vectors
    assert "vectors of another size" in repo.run("search", "Postgres").stderr
    embed_server.listed_models[0]["meta"] = {"size": 5}
    assert not repo.run("search", "Postgres").stderr


@pytest.mark.parametrize("model", [{"name": "big:cloud"}, {"name": "innocent:latest", "remote_host": "elsewhere"}])
def test_a_cloud_model_behind_ollamas_v1_gets_no_request(repo, server, configure, model):
    tags = encode_response({"models": [model | {"digest": "c"}]})
    server.listed_models = [{"id": model["name"]}]
    server.intercept = lambda path, request: tags if path == "/api/tags" else None
    assert "No chat model" in repo.run("demo").stdout
    configure(f'model = "{model["name"]}"')

    assert "cloud" in get_failure_message(repo)
    assert "Remove /v1" in get_checks(repo, status=1)["server"]
    assert server.list_requests("/chat/completions") == []


def test_each_api_key_goes_only_to_its_host(repo, server, embed_server, ollama, configure, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unrelated")
    monkeypatch.setenv("CHAT_KEY", f"{API_KEY}\n")
    configure('api_key_env = "CHAT_KEY"')
    repo.dream(NOTE, model=True)

    assert list_authorizations(server) == {f"Bearer {API_KEY}"}
    assert list_authorizations(embed_server) == {None}
    assert ollama.requests == []  # it is at OLLAMA_HOST

    embed_server.requests.clear()
    monkeypatch.setenv("EMBED_KEY", "second")
    configure('embed_api_key_env = "EMBED_KEY"')
    repo.run("search", "Postgres")
    assert list_authorizations(embed_server) == {"Bearer second"}


@pytest.mark.parametrize("value", [None, "", "clé", "two\nlines"])
def test_an_unusable_key_variable_is_reported_without_its_name(repo, server, configure, monkeypatch, value):
    if value is not None:
        monkeypatch.setenv(API_KEY, value)
    configure(f'api_key_env = "{API_KEY}"')

    assert "api_key_env" in (message := get_failure_message(repo))
    assert API_KEY not in message
    assert server.requests == []


def test_a_refused_key_fails_the_run_and_is_not_printed(repo, server, configure, monkeypatch):
    monkeypatch.setenv("CHAT_KEY", API_KEY)
    configure('api_key_env = "CHAT_KEY"')
    body = json.dumps({"error": {"message": f"Invalid API Key {API_KEY}"}}).encode()
    server.intercept = lambda path, request: (401, body) if path == CHAT_PATH else None

    assert "Invalid API Key [API key]. Set api_key_env" in get_failure_message(repo)


@pytest.mark.parametrize("key", ["host", "embed_host", "api_key_env", "embed_api_key_env"])
def test_a_repository_cannot_name_a_host_or_a_key(repo, server, key):
    (repo.path / ".dreamd.toml").write_text(f'{key} = "x"\n')
    assert "It belongs in" in repo.run("run-now", status=1).stderr
    assert server.requests == []


def test_a_remote_host_is_stated_without_its_credentials(repo, configure):
    assert "Network" not in repo.run("status").stdout
    # The unset variable stops `doctor` before it connects.
    configure('embed_host = "http://ada:hunter2@gpu-box:8080/v1"\nembed_api_key_env = "UNSET_KEY"')
    notice = "Notes go to http://gpu-box:8080/v1, which is not on this machine."

    assert repo.run_json("status")["remote_hosts"] == ["http://gpu-box:8080/v1"]
    for arguments in (["status"], ["status", "--all"]):
        assert notice in " ".join(repo.run(*arguments).stdout.split())
    assert get_checks(repo, status=1)["network"] == f"note: {notice}"


def test_doctor_passes_a_full_server(repo, server, embed_server):
    checks = get_checks(repo)
    rows = [checks[name] for name in ("judge", "schema", "logprobs", "embedder")]
    assert rows == ["ok: judge.gguf", "ok: enforced", "ok: reported", "ok: minilm.gguf"]
    assert "network" not in checks


def test_doctor_names_each_missing_feature(repo, server):
    rewrite_choices(server, lambda choice, text: {"message": {"content": '{"colder":true}'}, "logprobs": None})
    checks = get_checks(repo)

    assert checks["schema"].startswith("note: The server ignores the JSON schema")
    assert checks["logprobs"].startswith("note: The server reports no probabilities")
    assert "embed_host" in checks["embedder"]


def test_doctor_reports_a_small_context_and_a_server_that_does_not_embed(repo, server, embed_server):
    server.listed_models = [{"id": "judge", "max_model_len": 2048}]
    body = b'{"error": {"code": 501, "message": "This server does not support embeddings."}}'
    embed_server.intercept = lambda path, request: (501, body) if path == EMBEDDINGS_PATH else None
    checks = get_checks(repo, status=1)

    assert checks["judge"].startswith("fault: judge has a context of 2048 tokens")
    assert checks["embedder"].startswith("fault:")
    assert "--embeddings" in checks["embedder"]
