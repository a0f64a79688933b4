"""The interface to a model server, and its HTTP transport: no proxy, no redirect, and every error translated."""

import math
import os
import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import msgspec
from msgspec import Struct
lazy import httpx

from dreamd.errors import DreamdError
from dreamd.llm.hosts import InvalidHostError, is_loopback, parse_host, remove_credentials
from dreamd.text import escape_invisible, truncate_text
lazy from dreamd.llm.prompts import Message
lazy from dreamd.logs import log

CONTEXT_TOKENS = 4096  # every prompt and its response fit
THINKING_TOKENS = 4096  # added to the limits for a model that cannot stop thinking
# Some models ship with penalties, which would discourage copying a word from the note.
SAMPLING_OPTIONS = {"temperature": 0, "seed": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
RETRY_DELAYS_SECONDS = (0.2, 0.4)
QUEUE_FULL_DELAYS_SECONDS = (5.0, 30.0)
_CONNECT_TIMEOUT_SECONDS = 5
_CLOUD_NAME = re.compile(r"[:-]cloud$", re.IGNORECASE)

type Schema = dict[str, object]


class ModelServerError(DreamdError):
    """The model server cannot serve this run."""


class RequestFailedError(ModelServerError):
    """The server answered one request with an error. Another request may succeed."""

    status_code: int | None = None


class InstalledModel(Struct):
    name: str
    digest: str  # the key of its cached responses and vectors
    size: int = 0
    remote_host: str = ""
    capabilities: list[str] | None = None  # listed from Ollama 0.30.0
    context_tokens: int | None = None  # if the server fixes it at launch

    @property
    def is_cloud(self) -> bool:
        return bool(self.remote_host or _CLOUD_NAME.search(self.name))


class ModelList[Model](Struct):
    models: list[Model]


class _Alternative(Struct):
    logprob: float


class Token(Struct):
    token: str = ""
    logprob: float = 0
    top_logprobs: list[_Alternative] | None = None


class Completion(Struct):
    text: str
    is_complete: bool
    tokens: list[Token]  # empty if the server reports no probabilities
    prompt_token_count: int
    output_token_count: int


class _ErrorBody(Struct):
    """Servers put the text in `error`, in `error.message` or in `message`."""

    error: str | _ErrorBody = ""
    message: str = ""

    @property
    def text(self) -> str:
        return self.message or (self.error if isinstance(self.error, str) else self.error.text)


class ModelClient(ABC):
    server_name: str  # starts a sentence in an error message
    start_advice: str

    def __init__(self, host: str, api_key_variable: str, timeout_seconds: float) -> None:
        self.host = host
        self.address = remove_credentials(host)  # for messages
        self._api_key = _read_api_key(api_key_variable, self.address) if api_key_variable else ""
        headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        timeout = httpx.Timeout(timeout_seconds, connect=_CONNECT_TIMEOUT_SECONDS)
        try:
            base_url = parse_host(host).geturl()
            self._http = httpx.Client(base_url=base_url, headers=headers, timeout=timeout, trust_env=False)
        except httpx.InvalidURL:
            raise InvalidHostError(host) from None

    def close(self) -> None:
        self._http.close()

    @abstractmethod
    def complete_chat(self, model_name: str, messages: list[Message], schema: Schema, max_tokens: int) -> Completion:
        """Return the model's response under the JSON `schema`, with as little thinking as the model allows."""

    @abstractmethod
    def _request_models(self) -> list[InstalledModel]: ...

    @abstractmethod
    def _request_embeddings(self, model_name: str, texts: Sequence[str]) -> list[list[float]]: ...

    def unload_models(self) -> None:  # noqa: B027
        """Unload the models that this client loaded, if the API can."""

    @cached_property
    def installed_models(self) -> list[InstalledModel]:
        try:
            return self._request_models()
        except RequestFailedError as error:
            cause = f"{self.address} does not list its models. {error.cause}"
            fix = "Check the host: LM Studio, llama.cpp and vLLM need /v1 at its end, and Ollama does not."
            raise ModelServerError(cause, fix) from None

    def find_installed(self, name: str) -> InstalledModel | None:
        model_by_name = {model.name.lower().removesuffix(":latest"): model for model in self.installed_models}
        return model_by_name.get(name.lower().removesuffix(":latest"))

    def embed_texts(self, model_name: str, texts: Sequence[str]) -> list[list[float]]:
        vectors = self._request_embeddings(model_name, texts)
        are_finite = all(vector and math.isfinite(sum(vector)) for vector in vectors)
        if len(vectors) != len(texts) or len(set(map(len, vectors))) != 1 or not are_finite:
            cause = f"{model_name} gave no usable embeddings."
            raise RequestFailedError(cause, "Set embed_model to an embedding model.")
        return vectors

    def _send_request[Response](
        self, path: str, body: Mapping[str, object] | None, response_type: type[Response]
    ) -> Response:
        """POST `body`, or GET if it is None. Retry a server error, a broken connection and an unreadable response."""
        attempt = 0
        while True:
            delays: Sequence[float] = RETRY_DELAYS_SECONDS
            status_code = None
            try:
                response = self._http.request("GET" if body is None else "POST", path, json=body)
                if response.is_success:
                    return msgspec.json.decode(response.content, type=response_type)
                status_code = response.status_code
                cause = f"HTTP {status_code}, {self._read_error_message(response)}"
                if status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
                    fix = "Set api_key_env, or embed_api_key_env for embed_host, to the variable that holds its key."
                    raise ModelServerError(f"{self.address} refused the request: {cause}.", fix)
                if status_code in (httpx.codes.SERVICE_UNAVAILABLE, httpx.codes.TOO_MANY_REQUESTS):
                    delays = QUEUE_FULL_DELAYS_SECONDS
                elif not response.is_server_error:  # the same request would be refused again
                    delays = ()
            except httpx.ConnectError, httpx.ConnectTimeout:
                fix = self.start_advice
                if sys.platform == "darwin" and not is_loopback(self.host):
                    fix += ", or forward its port to localhost, since macOS denies a service the local network"
                cause = f"{self.server_name} is not answering at {self.address}."
                raise ModelServerError(cause, f"{fix}; the notes will wait.") from None
            except httpx.TimeoutException:
                cause = f"{self.server_name} did not answer in {self._http.timeout.read:g} s."
                raise ModelServerError(cause, "Use a smaller model, or raise timeout_seconds.") from None
            except httpx.TransportError:
                cause = "the connection broke"
            except msgspec.DecodeError, UnicodeDecodeError, httpx.DecodingError:
                cause = "its response could not be read"
            log.info("model.request_failed", path=path, attempt=attempt)
            if attempt >= len(delays):
                error = RequestFailedError(
                    f"{self.server_name} failed: {cause}.", "See its log, then run `dreamd doctor`."
                )
                error.status_code = status_code
                raise error
            time.sleep(delays[attempt])
            attempt += 1

    def _read_error_message(self, response: httpx.Response) -> str:
        try:
            return self._sanitise_message(msgspec.json.decode(response.content, type=_ErrorBody).text)
        except ValueError:
            return response.reason_phrase

    def _sanitise_message(self, message: str) -> str:
        if self._api_key:
            message = message.replace(self._api_key, "[API key]")
        return truncate_text(escape_invisible(message), 200).removesuffix(".")


def require_local_model(model: InstalledModel) -> None:
    if model.is_cloud:
        cause = f"{model.name} runs in Ollama's cloud, and notes may not go there."
        raise ModelServerError(cause, "Choose a local model.")


def _read_api_key(variable: str, address: str) -> str:
    api_key = os.environ.get(variable, "").strip()
    if not (api_key and api_key.isascii() and api_key.isprintable()):
        # `variable` is not quoted, since a user may have typed the key in its place.
        raise ModelServerError(
            f"The variable that your config names for {address} is not set, or holds no API key.",
            "api_key_env and embed_api_key_env take a variable's name. Export it, and run `dreamd service install`.",
        )
    return api_key
