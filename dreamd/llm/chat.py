"""Asks the chat model for JSON under a schema. Each response is validated, and cached so that a run can resume."""

import hashlib
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from dreamd.config import Settings
from dreamd.errors import InvalidResponseError
from dreamd.llm.client import (
    Completion,
    InstalledModel,
    ModelClient,
    ModelServerError,
    RequestFailedError,
    Schema,
    Token,
)
from dreamd.llm.model_selection import list_chat_models
from dreamd.llm.prompts import Message, PromptRenderer, Variables
from dreamd.storage import Cache
lazy from dreamd.logs import log

_PROBE_MESSAGES = [Message(role="user", content='Is ice colder than steam? Answer in JSON, as {"colder":true}.')]
_PROBE_TOKENS = 100  # a grammar lets a model pad its JSON with white space


class _ProbeSchema(Struct):
    checksum: Literal["x7"]  # the prompt does not mention it, so only an enforced schema produces it
    colder: bool


class _ProbeResponse(Struct):
    colder: bool
    checksum: str = ""


class ServerFeatures(NamedTuple):
    enforces_schema: bool
    reports_probabilities: bool


class Response[Value](NamedTuple):
    value: Value
    tokens: list[Token]

    def get_probability(self, key: str) -> float | None:
        """Return the probability of the first word of the value at `key`, or None if the server did not report it."""
        text = "".join(token.token for token in self.tokens)
        # Tokens are found by their text, since some have no entry. Thinking may come first, so take the last match.
        matches = list(re.finditer(rf'"{re.escape(key)}"\s*:\s*"?(\w)', text))
        if not matches:
            return None
        offset = 0
        for token in self.tokens:
            offset += len(token.token)
            if offset > matches[-1].start(1):
                # A token from speculative decoding claims probability 1, and has no alternatives.
                return math.exp(min(token.logprob, 0)) if token.top_logprobs else None
        return None


@dataclass
class Usage:
    calls: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0


class ChatModel:
    """A chat model that is selected on first use, so constructing it sends no request."""

    def __init__(self, client: ModelClient, settings: Settings, cache: Cache) -> None:
        self._client = client
        self._settings = settings
        self._cache = cache
        self._renderer = PromptRenderer(settings.prompts)
        self.usage = Usage()
        self.valid_count = 0
        self.invalid_count = 0

    @cached_property
    def model(self) -> InstalledModel:
        """The only candidate, or the best one that passes a probe."""
        candidates = list_chat_models(self._client, self._settings, self._cache)
        errors: list[ModelServerError] = []
        for model in candidates:
            try:
                if len(candidates) > 1:
                    self.probe_model(model)
                return model
            except RequestFailedError as error:  # such as a model that is too large to load
                log.info("model.skipped", model=model.name)
                errors.append(error)
        raise ModelServerError(errors[0].cause, errors[0].fix)

    def probe_model(self, model: InstalledModel) -> ServerFeatures:
        """Raise RequestFailedError unless `model` loads and answers a trivial question in JSON."""
        try:
            completion = self._complete(model, _PROBE_MESSAGES, _ProbeSchema, _PROBE_TOKENS)
            response = _parse_completion(completion, _ProbeResponse)
        except InvalidResponseError as error:
            cause = f"{model.name} failed a test question. {error.cause}"
            raise RequestFailedError(cause, "Upgrade the server, or set `model` to another one.") from None
        return ServerFeatures(bool(response.value.checksum), response.get_probability("colder") is not None)

    def ask[Value](
        self, template_name: str, variables: Variables, response_type: type[Value], max_tokens: int
    ) -> Response[Value]:
        """Return the model's response to a template. Raise InvalidResponseError if it is cut off or invalid."""
        messages = self._renderer.render_messages(template_name, variables)
        request = msgspec.json.encode([self.model.digest, messages, _build_schema(response_type), max_tokens])
        key = hashlib.sha256(request).hexdigest()
        try:
            if cached := self._cache.get_value(key):
                response = _parse_completion(msgspec.json.decode(cached, type=Completion), response_type)
            else:
                completion = self._complete_or_diagnose(messages, response_type, max_tokens)
                response = _parse_completion(completion, response_type)
                self._cache.put_values({key: msgspec.json.encode(completion)})
        except InvalidResponseError:
            self.invalid_count += 1
            raise
        self.valid_count += 1
        return response

    def _complete_or_diagnose(self, messages: list[Message], response_type: type, max_tokens: int) -> Completion:
        try:
            return self._complete(self.model, messages, response_type, max_tokens)
        except RequestFailedError as error:
            self.probe_model(self.model)  # if this fails too, the cause is the model and not the note
            raise InvalidResponseError(error.cause) from None

    def _complete(
        self, model: InstalledModel, messages: list[Message], response_type: type, max_tokens: int
    ) -> Completion:
        completion = self._client.complete_chat(model.name, messages, _build_schema(response_type), max_tokens)
        self.usage.calls += 1
        self.usage.prompt_tokens += completion.prompt_token_count
        self.usage.output_tokens += completion.output_token_count
        return completion


def _build_schema(response_type: type) -> Schema:
    """Return the JSON schema of a Struct that has no nested Struct, with no reference and no annotation."""
    (definition,) = msgspec.json.schema(response_type)["$defs"].values()
    return {key: definition[key] for key in ("type", "properties", "required")}


def _parse_completion[Value](completion: Completion, response_type: type[Value]) -> Response[Value]:
    if not completion.is_complete:
        raise InvalidResponseError("The model's response was cut off.")
    text = completion.text
    try:
        # A server that ignores the schema lets the model put a code fence around the object.
        value = msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=response_type)
    except msgspec.DecodeError:
        raise InvalidResponseError("The model's response did not match its schema.") from None
    return Response(value, completion.tokens)
