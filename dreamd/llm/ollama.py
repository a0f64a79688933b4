"""The client for Ollama's native API, which can also set the context size, and pull and unload models."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import override

import msgspec
from msgspec import Struct, field
lazy import httpx

from dreamd.llm.client import (
    CONTEXT_TOKENS,
    SAMPLING_OPTIONS,
    THINKING_TOKENS,
    Completion,
    InstalledModel,
    ModelClient,
    ModelList,
    ModelServerError,
    RequestFailedError,
    Schema,
    Token,
    require_local_model,
)
lazy from dreamd.llm.prompts import Message

_UNLOAD_TIMEOUT_SECONDS = 2
_CHAT_SCHEMA_VERSION = (0, 31, 2)  # earlier versions of /api/chat drop the schema when thinking is switched off


class LoadedModel(Struct):
    name: str
    size: int = 0
    size_vram: int = 0
    context_length: int = 0


class _Thinking(Struct):
    values: list[bool | str] = []


class _Details(Struct):
    family: str = ""


class ModelInfo(Struct):
    capabilities: list[str] = []
    details: _Details = field(default_factory=_Details)
    thinking: _Thinking | None = None  # from Ollama 0.34.3


class _Version(Struct):
    version: str


class _Embeddings(Struct):
    embeddings: list[list[float]]


class _PullStep(Struct):
    status: str = ""
    completed: int = 0
    total: int = 0
    error: str = ""


class _Message(Struct):
    content: str = ""


class _ChatResponse(Struct):
    """The response of /api/chat or /api/generate."""

    message: _Message = field(default_factory=_Message)
    response: str = ""
    thinking: str = ""
    done: bool = False
    done_reason: str = ""
    logprobs: list[Token] | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


class OllamaClient(ModelClient):
    server_name = "Ollama"
    start_advice = "Start it with `ollama serve`"

    def __init__(self, host: str, api_key_variable: str, timeout_seconds: float) -> None:
        super().__init__(host, api_key_variable, timeout_seconds)
        self._used_models: set[str] = set()
        self._think_settings: dict[str, bool | str | None] = {}  # by model name

    @cached_property
    def version(self) -> tuple[int, ...] | None:
        """None for a source build, which reports 0.0.0, or a server that reports nothing."""
        try:
            text = self._send_request("/api/version", None, _Version).version
        except RequestFailedError:
            return None
        version = tuple(map(int, re.findall(r"\d+", text)[:3]))
        return version if any(version) else None

    @cached_property
    def preloaded_models(self) -> list[LoadedModel]:
        """The models that were in memory before this client loaded any. They belong to the user."""
        try:
            return self._send_request("/api/ps", None, ModelList[LoadedModel]).models
        except RequestFailedError:
            return []

    def find_preloaded(self, name: str) -> LoadedModel | None:
        return next((model for model in self.preloaded_models if model.name == name), None)

    def get_model_info(self, name: str) -> ModelInfo:
        return self._send_request("/api/show", {"model": name}, ModelInfo)

    def pull_model(self, name: str) -> Iterator[tuple[str, int, int]]:
        """Download a model, and yield each step's status, completed bytes and total bytes."""
        require_local_model(InstalledModel(name, digest=""))
        try:
            with self._http.stream("POST", "/api/pull", json={"model": name}) as response:
                for line in response.iter_lines():
                    step = msgspec.json.decode(line, type=_PullStep)
                    if step.error:  # it can arrive after HTTP 200
                        raise ValueError(step.error)
                    yield step.status, step.completed, step.total
                response.raise_for_status()
        except (httpx.HTTPError, ValueError) as error:
            cause = f"Could not pull {name}: {self._sanitise_message(str(error))}."
            raise ModelServerError(cause, "Check the name and the network.") from None
        vars(self).pop("installed_models", None)  # invalidate the cached property

    @override
    def complete_chat(self, model_name: str, messages: list[Message], schema: Schema, max_tokens: int) -> Completion:
        think = self._get_think_setting(model_name)
        extra_tokens = THINKING_TOKENS if think else 0
        options = SAMPLING_OPTIONS | {"num_predict": max_tokens + extra_tokens}
        body: dict[str, object] = {
            "format": schema,
            "think": think or False,
            "stream": False,
            "truncate": False,
            "logprobs": True,
            "top_logprobs": 1,
            "options": options,
        }
        context_tokens = CONTEXT_TOKENS + extra_tokens
        preloaded = self.find_preloaded(model_name)
        if preloaded and preloaded.context_length >= context_tokens:
            options["num_ctx"] = preloaded.context_length  # any other load-time option would reload the user's model
        else:
            options |= {"num_ctx": context_tokens, "draft_num_predict": 0}
            body["shift"] = False

        if think is False and (self.version or ()) < _CHAT_SCHEMA_VERSION:
            *context, question = (message["content"] for message in messages)
            path, body = "/api/generate", body | {"system": "\n\n".join(context), "prompt": question}
        else:
            path, body = "/api/chat", body | {"messages": messages}
        response = self._run_model(path, model_name, body, _ChatResponse)
        return Completion(
            # Where a model cannot stop thinking, /api/generate returns the JSON in `thinking`.
            text=response.message.content or response.response or response.thinking,
            is_complete=response.done and response.done_reason == "stop",
            tokens=response.logprobs or [],
            prompt_token_count=response.prompt_eval_count,
            output_token_count=response.eval_count,
        )

    @override
    def unload_models(self) -> None:
        """Unloading affects every client, so the user's models are left alone."""
        for name in self._used_models:
            with suppress(httpx.HTTPError):
                self._http.post("/api/generate", json={"model": name, "keep_alive": 0}, timeout=_UNLOAD_TIMEOUT_SECONDS)

    @override
    def _request_models(self) -> list[InstalledModel]:
        return self._send_request("/api/tags", None, ModelList[InstalledModel]).models

    @override
    def _request_embeddings(self, model_name: str, texts: Sequence[str]) -> list[list[float]]:
        return self._run_model("/api/embed", model_name, {"input": texts}, _Embeddings).embeddings

    def _run_model[Response](
        self, path: str, name: str, body: Mapping[str, object], response_type: type[Response]
    ) -> Response:
        """Send a request that loads the model `name`. It has no `keep_alive`, so a pinned model stays pinned."""
        if self.find_preloaded(name) is None:
            self._used_models.add(name)
        return self._send_request(path, {"model": name, **body}, response_type)

    def _get_think_setting(self, name: str) -> bool | str | None:
        """Return None if the model cannot think, False if it can stop, and otherwise its lowest level."""
        if name not in self._think_settings:
            info = self.get_model_info(name)
            setting: bool | str | None = None
            if "thinking" in info.capabilities:
                # Before 0.34.3 the values are not listed, and gpt-oss is the one family that ignores `false`.
                listed_values = info.thinking.values if info.thinking else []
                values = listed_values or ["low" if info.details.family == "gptoss" else False]
                setting = next(value for value in (False, "low", values[0]) if value in values)
            self._think_settings[name] = setting
        return self._think_settings[name]
