"""`doctor`'s checks of the model servers, the chat model and the embedder."""

from collections.abc import Iterator
from dataclasses import dataclass

from dreamd.cli.checks import Check, catch_error
from dreamd.config import Settings, is_openai_host
from dreamd.llm.chat import ChatModel
from dreamd.llm.client import CONTEXT_TOKENS, ModelClient, RequestFailedError
from dreamd.llm.hosts import format_remote_notice, list_remote_hosts
from dreamd.llm.model_selection import (
    RECOMMENDED_EMBEDDER,
    NoEmbedderError,
    open_client,
    recommend_chat_model,
    select_embedder,
)
from dreamd.llm.ollama import OllamaClient
from dreamd.llm.openai import OpenAIClient
from dreamd.llm.prompts import list_unused_overrides
from dreamd.progress import Progress
from dreamd.storage import Cache, open_cache
from dreamd.text import format_count


def check_models(settings: Settings, progress: Progress, *, pull: bool) -> Iterator[Check]:
    for host in list_remote_hosts(settings):
        yield Check("network", "note", format_remote_notice(host))
    with open_cache() as cache:
        checker = _ModelChecker(settings, cache, progress, should_pull=pull)
        yield from catch_error(_get_row_name(settings.host), checker.check_chat_server())
        if settings.embed_host:
            yield from catch_error("embedder", checker.check_embedding_server())
    for path in list_unused_overrides(settings.prompts):
        yield Check("prompts", "note", f"{path} is not used.", "No bundled prompt has that name.")


def _get_row_name(host: str) -> str:
    return "server" if is_openai_host(host) else "ollama"


def _check_server(client: ModelClient) -> Check:
    detail = f"{client.address}, {format_count(len(client.installed_models), 'model')}"
    if isinstance(client, OpenAIClient) and client.ollama_models:
        fix = "Remove /v1, so that dreamd can set the context size and Ollama cannot truncate a prompt."
        return Check("server", "note", f"{detail}. This is Ollama.", fix)
    return Check(_get_row_name(client.host), "ok", detail)


@dataclass(frozen=True)
class _ModelChecker:
    settings: Settings
    cache: Cache
    progress: Progress
    should_pull: bool

    def check_chat_server(self) -> Iterator[Check]:
        with open_client(self.settings, "completion") as client:
            yield _check_server(client)
            yield from catch_error("judge", self._check_chat_model(client))
            if not self.settings.embed_host:
                yield from catch_error("embedder", self._check_embedder(client))

    def check_embedding_server(self) -> Iterator[Check]:
        with open_client(self.settings, "embedding") as client:
            yield _check_server(client)
            yield from self._check_embedder(client)

    def _check_chat_model(self, client: ModelClient) -> Iterator[Check]:
        recommended_name = recommend_chat_model(client.host)
        self._pull_missing_model(client, self.settings.model or recommended_name)
        chat = ChatModel(client, self.settings, self.cache)
        model = chat.model
        if model.context_tokens and model.context_tokens < CONTEXT_TOKENS:
            detail = f"{model.name} has a context of {model.context_tokens} tokens, and needs {CONTEXT_TOKENS}."
            yield Check("judge", "fault", detail, "Raise llama-server's --ctx-size, or vLLM's --max-model-len.")
            return
        features = chat.probe_model(model)
        yield Check("judge", "ok", model.name)
        if isinstance(client, OllamaClient) and not (self.settings.model or client.find_installed(recommended_name)):
            detail = f"{recommended_name} is recommended for this machine's memory."
            yield Check("model", "note", detail, "`dreamd doctor --pull` fetches it.")
        if features.enforces_schema:
            yield Check("schema", "ok", "enforced")
        else:
            detail = "The server ignores the JSON schema, so a note waits whenever its response is invalid."
            yield Check("schema", "note", detail, "Upgrade the server, or serve a GGUF model with llama.cpp or Ollama.")
        if features.reports_probabilities:
            yield Check("logprobs", "ok", "reported")
        else:
            detail = "The server reports no probabilities, so each comparison is asked twice."
            yield Check("logprobs", "note", detail, "llama.cpp, vLLM and Ollama report them if no draft model is set.")

    def _check_embedder(self, client: ModelClient) -> Iterator[Check]:
        self._pull_missing_model(client, self.settings.embed_model or RECOMMENDED_EMBEDDER)
        try:
            model = select_embedder(client, self.settings, self.cache)
            client.embed_texts(model.name, ["Ice is colder than steam."])
        except NoEmbedderError as error:
            yield Check("embedder", "note", f"{error.cause} Entries are matched by words alone.", error.fix)
        except RequestFailedError as error:
            fix = "Set embed_model to an embedding model. llama-server also needs --embeddings."
            yield Check("embedder", "fault", error.cause, fix)
        else:
            yield Check("embedder", "ok", model.name)

    def _pull_missing_model(self, client: ModelClient, name: str) -> None:
        if self.should_pull and isinstance(client, OllamaClient) and not client.find_installed(name):
            for status, completed_bytes, total_bytes in client.pull_model(name):
                self.progress(f"{name}: {status}", completed_bytes, total_bytes)
