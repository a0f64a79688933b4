"""Selects the client for a host, and the chat model and the embedder on it."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

import msgspec

from dreamd.config import Settings, is_openai_host
from dreamd.llm.client import InstalledModel, ModelClient, ModelServerError, RequestFailedError, require_local_model
from dreamd.llm.hosts import is_loopback
from dreamd.llm.ollama import OllamaClient
from dreamd.storage import Cache
from dreamd.text import truncate_text
lazy from dreamd.llm.openai import OpenAIClient

RECOMMENDED_EMBEDDER = "embeddinggemma"
_GIB = 2**30
# By minimum memory. A machine reports a little less than its nominal 48 or 16 GiB.
_RECOMMENDED_CHAT_MODELS = ((45 * _GIB, "qwen3.5:27b"), (15 * _GIB, "qwen3.5:9b"), (0, "qwen3.5:4b"))
_ASSUMED_REMOTE_MEMORY_BYTES = 32 * _GIB
_MAX_MEMORY_SHARE = 0.7  # of all loaded models together
_MIN_OLLAMA_VERSION = (0, 22, 1)  # earlier versions omit the probabilities of some tokens

type Capability = Literal["completion", "embedding"]


class NoEmbedderError(ModelServerError):
    """No embedder is configured, and the server has none. A run can proceed without one."""


@contextmanager
def open_client(settings: Settings, capability: Capability, *, unload: bool = False) -> Iterator[ModelClient]:
    """Yield a client for the host that serves `capability`. An API key goes only to the host that it is set for."""
    host, api_key_variable = settings.host, settings.api_key_env
    if capability == "embedding" and settings.embed_host:
        host, api_key_variable = settings.embed_host, settings.embed_api_key_env
    client_type = OpenAIClient if is_openai_host(host) else OllamaClient
    with closing(client_type(host, api_key_variable, settings.timeout_seconds)) as client:
        try:
            yield client
        finally:
            if unload:
                client.unload_models()


def get_memory_bytes(host: str) -> int:
    """Return the physical memory of the machine at `host`. Ollama does not report it, so a remote one's is assumed."""
    if not is_loopback(host):
        return _ASSUMED_REMOTE_MEMORY_BYTES
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def recommend_chat_model(host: str) -> str:
    memory_bytes = get_memory_bytes(host)
    return next(name for min_bytes, name in _RECOMMENDED_CHAT_MODELS if memory_bytes >= min_bytes)


def list_chat_models(client: ModelClient, settings: Settings, cache: Cache) -> list[InstalledModel]:
    """Return the configured chat model, or else the usable ones, best first. Raise if there is none."""
    if isinstance(client, OllamaClient):
        return _list_ollama_chat_models(client, settings, cache)
    if settings.model:
        return [_get_configured_model(client, settings.model, "model")]
    models = [model for model in _list_local_models(client) if not _is_named_as_embedder(model)]
    if len(models) != 1:  # sizes are not listed, and a request could make the server load a huge model
        raise ModelServerError(f"No chat model is chosen at {client.address}.", _advise_choice(client, "model"))
    return models


def select_embedder(client: ModelClient, settings: Settings, cache: Cache) -> InstalledModel:
    if settings.embed_model:
        return _get_configured_model(client, settings.embed_model, "embed_model")
    if isinstance(client, OllamaClient):
        models = _iter_ranked_models(client, cache, "embedding", RECOMMENDED_EMBEDDER)
        cause, fix = "Ollama has no local embedding model.", _advise_pull(RECOMMENDED_EMBEDDER)
    else:
        local_models = _list_local_models(client)
        is_dedicated_server = bool(settings.embed_host) and len(local_models) == 1
        models = (model for model in local_models if is_dedicated_server or _is_named_as_embedder(model))
        cause = f"No embedding model is chosen at {client.address}."
        fix = "Set embed_model to one that it serves, or embed_host to a server that embeds."
    if model := next(models, None):
        return model
    raise (ModelServerError if settings.embed_host else NoEmbedderError)(cause, fix)


def _list_local_models(client: ModelClient) -> list[InstalledModel]:
    return [model for model in client.installed_models if not model.is_cloud]


def _is_named_as_embedder(model: InstalledModel) -> bool:
    """The OpenAI-style API lists no capabilities. LM Studio starts each embedder's id with `text-embedding`."""
    return "embed" in model.name.lower()


def _get_configured_model(client: ModelClient, name: str, setting: str) -> InstalledModel:
    model = client.find_installed(name)
    require_local_model(model or InstalledModel(name, digest=""))
    if model is None:
        fix = _advise_pull(name) if isinstance(client, OllamaClient) else _advise_choice(client, setting)
        raise ModelServerError(f"The model {name} is not installed.", fix)
    return model


def _advise_pull(name: str) -> str:
    return f"Run `ollama pull {name}`, or `dreamd doctor --pull`."


def _advise_choice(client: ModelClient, setting: str) -> str:
    names = truncate_text(", ".join(model.name for model in _list_local_models(client)), 300)
    return f"Set {setting} to one of: {names}." if names else "Load one in the server."


def _list_ollama_chat_models(client: OllamaClient, settings: Settings, cache: Cache) -> list[InstalledModel]:
    """Return only models that evict none of the user's."""
    if client.version and client.version < _MIN_OLLAMA_VERSION:
        raise ModelServerError(
            f"Ollama {'.'.join(map(str, client.version))} does not report the probability of each answer.",
            "Upgrade it to 0.22.1 or later, then run `dreamd doctor`.",
        )
    recommended_name = recommend_chat_model(client.host)
    if settings.model:
        models = [_get_configured_model(client, settings.model, "model")]
    elif not (models := list(_iter_ranked_models(client, cache, "completion", recommended_name))):
        raise ModelServerError("Ollama has no local chat model.", _advise_pull(recommended_name))
    if evicted_names := _list_evicted_models(client, models[0]):
        cause = f"{models[0].name} does not fit in memory beside the loaded {', '.join(evicted_names)}."
        models = [model for model in models if model.name in evicted_names]
        if not models:
            raise ModelServerError(cause, "The notes will wait until that is unloaded, as by `ollama stop`.")
    return models


def _iter_ranked_models(
    client: OllamaClient, cache: Cache, capability: Capability, recommended_name: str
) -> Iterator[InstalledModel]:
    """Yield the recommended model first, then the largest that fits in memory, then the least oversized."""
    recommended_model = client.find_installed(recommended_name)
    max_bytes = _MAX_MEMORY_SHARE * get_memory_bytes(client.host)

    def get_rank(model: InstalledModel) -> tuple[bool, int]:
        return model is recommended_model, model.size if model.size <= max_bytes else -model.size

    for model in sorted(_list_local_models(client), key=get_rank, reverse=True):
        if capability in _get_capabilities(client, cache, model):
            yield model


def _list_evicted_models(client: OllamaClient, model: InstalledModel) -> list[str]:
    """Return the names of the user's loaded models, if `model` does not fit in memory beside them."""
    if client.find_preloaded(model.name) or not is_loopback(client.host):
        return []
    # On Apple silicon, GPU memory is main memory. The size of a discrete GPU's memory is not reported.
    used_bytes = sum(
        loaded.size if sys.platform == "darwin" else loaded.size - loaded.size_vram
        for loaded in client.preloaded_models
    )
    max_bytes = _MAX_MEMORY_SHARE * get_memory_bytes(client.host)
    if used_bytes < _GIB or used_bytes + model.size <= max_bytes:  # ignore a small model, such as an embedder
        return []
    return [loaded.name for loaded in client.preloaded_models]


def _get_capabilities(client: OllamaClient, cache: Cache, model: InstalledModel) -> list[str]:
    """Return the capabilities of `model`. Cache them: an older Ollama needs one request each, and a hook waits."""
    if model.capabilities:
        return model.capabilities
    key = f"capabilities {model.digest}"
    if cached := cache.get_value(key):
        return msgspec.json.decode(cached, type=list[str])
    try:
        capabilities = client.get_model_info(model.name).capabilities
    except RequestFailedError:  # one damaged model must not hide the others
        return []
    cache.put_values({key: msgspec.json.encode(capabilities)})
    return capabilities
