"""The client for the OpenAI-style API of LM Studio, llama.cpp, vLLM and others."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from operator import attrgetter
from typing import Annotated, override

from msgspec import Meta, Struct, field

from dreamd.llm.client import (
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
)
lazy from dreamd.llm.prompts import Message

_FENCE_TOKENS = 8  # llama-server's grammar lets a model put a code fence around the JSON
# llama-server refuses an input of more than 512 tokens, where Ollama truncates it. A token has at least one byte.
_MAX_EMBEDDING_BYTES = 500


class _ModelMetadata(Struct):
    size: int = 0
    n_ctx: int | None = None


class _Model(Struct):
    id: str
    meta: _ModelMetadata | None = None  # llama-server
    status: object = None  # llama-server's router, which gives `meta` only while the model is loaded
    root: str | None = None  # vLLM: the path of the weights
    max_model_len: int | None = None  # vLLM


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _DataList[Item](Struct):
    data: list[Item] | None  # Ollama gives null if it has no model


class _Message(Struct):
    content: str | None = None
    reasoning: str | None = None  # vLLM and Ollama
    reasoning_content: str | None = None  # llama-server and LM Studio

    @property
    def has_thinking(self) -> bool:
        return bool(self.reasoning or self.reasoning_content or "<think>" in (self.content or ""))


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    message: _Message = field(default_factory=_Message)
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class _ChatResponse(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class OpenAIClient(ModelClient):
    server_name = "The model server"
    start_advice = "Start it"
    _must_think = False  # this API does not list it, so it is inferred from a response

    @cached_property
    def ollama_models(self) -> list[InstalledModel]:
        """The native list if the server is Ollama. Its /v1 list does not say which models run in the cloud."""
        if all(":" in model.id for model in self._listed_models):  # Ollama's names always have a tag
            with suppress(ModelServerError):
                return self._send_request("../api/tags", None, ModelList[InstalledModel]).models
        return []

    @cached_property
    def _listed_models(self) -> list[_Model]:
        return self._send_request("/models", None, _DataList[_Model]).data or []

    @override
    def complete_chat(self, model_name: str, messages: list[Message], schema: Schema, max_tokens: int) -> Completion:
        json_schema = {"name": "response", "strict": True, "schema": schema | {"additionalProperties": False}}

        def request_completion(*, think: bool) -> _ChatResponse:
            body = SAMPLING_OPTIONS | {
                "model": model_name,
                "messages": messages,
                "response_format": {"type": "json_schema", "json_schema": json_schema},
                "max_tokens": max_tokens + _FENCE_TOKENS + (THINKING_TOKENS if think else 0),
                "logprobs": True,
                "top_logprobs": 1,
                # Each server and chat template obeys a different one of these.
                "reasoning_effort": "low" if think else "none",
                "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
            }
            return self._send_request("/chat/completions", body, _ChatResponse)

        try:
            response = request_completion(think=self._must_think)
        except RequestFailedError as error:
            if self._must_think or error.status_code != HTTPStatus.BAD_REQUEST:
                raise
            try:  # a model that cannot stop thinking may refuse "none"
                response = request_completion(think=True)
            except RequestFailedError:
                raise error from None
            self._must_think = True
        choice = response.choices[0]
        if choice.finish_reason == "length" and choice.message.has_thinking and not self._must_think:
            self._must_think = True
            response = request_completion(think=True)
        return _convert_response(response)

    @override
    def _request_models(self) -> list[InstalledModel]:
        return self.ollama_models or list(map(self._convert_model, self._listed_models))

    @override
    def _request_embeddings(self, model_name: str, texts: Sequence[str]) -> list[list[float]]:
        inputs = [text.encode()[:_MAX_EMBEDDING_BYTES].decode(errors="ignore") for text in texts]
        response = self._send_request("/embeddings", {"model": model_name, "input": inputs}, _DataList[_Embedding])
        return [item.embedding for item in sorted(response.data or [], key=attrgetter("index"))]

    def _convert_model(self, model: _Model) -> InstalledModel:
        metadata = model.meta if model.meta and not model.status else _ModelMetadata()
        # This API has no digest, and a server can give other weights the same id.
        digest = f"{self.address} {model.id} {metadata.size} {model.root}"
        return InstalledModel(model.id, digest, context_tokens=metadata.n_ctx or model.max_model_len)


def _convert_response(response: _ChatResponse) -> Completion:
    choice, usage = response.choices[0], response.usage or _Usage()
    # LM Studio can return the JSON as the reasoning. A server without a reasoning parser leaves that in the content.
    text = choice.message.content or choice.message.reasoning_content or choice.message.reasoning or ""
    return Completion(
        text=text.rpartition("</think>")[2],
        is_complete=choice.finish_reason == "stop",
        tokens=(choice.logprobs and choice.logprobs.content) or [],
        prompt_token_count=usage.prompt_tokens,
        output_token_count=usage.completion_tokens,
    )
