"""Loads, validates and updates the user's config, and loads the few settings that a repository may set."""

import os
import re
import tomllib
from pathlib import Path, PurePosixPath
from typing import Annotated
lazy from difflib import get_close_matches

import msgspec
from msgspec import Meta, Struct
lazy import tomlkit

from dreamd.clock import find_cron_error
from dreamd.errors import DreamdError
from dreamd.migrations import decode_stored_text
from dreamd.paths import SAMPLE_CONFIG_DIRECTORY, get_config_path, get_xdg_home
from dreamd.storage import hold_lock, write_atomic

REPO_FILE = ".dreamd.toml"
_MAX_BYTES = 1_000_000
VARIABLE_BY_SETTING = {"host": "OLLAMA_HOST", "model": "DREAMD_MODEL", "embed_model": "DREAMD_EMBED_MODEL"}

type Count = Annotated[int, Meta(gt=0)]
type Duration = Annotated[float, Meta(gt=0, le=100_000)]


class Registration(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[memories]]` table."""

    repo: str
    memory: str = ""
    base: str = ""
    schedule: str = ""
    dream_at_notes: Count | None = None
    push: bool = False
    pull_request: bool = False
    runner: bool = False
    sources: tuple[str, ...] = ()
    transcripts: bool = False
    brief_folder: str = ""
    brief_schedule: str = "0 8 * * *"

    @property
    def root(self) -> Path:
        return Path(self.repo).expanduser().resolve()


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1:11434"
    model: str = ""
    embed_model: str = ""
    embed_host: str = ""
    api_key_env: str = ""
    embed_api_key_env: str = ""
    timeout_seconds: Duration = 300
    prompts: str = ""
    schedule: str = "0 3 * * *"
    max_changes: Count = 50
    time_budget_minutes: Duration = 60
    notify: bool = True
    memories: tuple[Registration, ...] = ()

    @property
    def embedder_host(self) -> str:
        return self.embed_host or self.host


class RepoSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """Layout and budgets only: the repository may be a stranger's."""

    memory: str = ""
    inbox: str = ""
    max_changes: Count | None = None
    index_lines: Count = 60
    instruction_lines: Count = 200
    active_context_lines: Count = 60
    top_rules_characters: Count = 1500
    topic_kilobytes: Count = 32
    unconfirmed_days: Count = 90


def load_settings() -> Settings:
    path = get_config_path()
    settings = _load_config(path, Settings)
    schedules = {"schedule": settings.schedule}
    for index, memory in enumerate(settings.memories):
        if not Path(memory.repo).expanduser().is_absolute():
            raise DreamdError(f"{path}: memories[{index}].repo is relative.", "Give the full path.")
        schedules[f"memories[{index}].schedule"] = memory.schedule or settings.schedule
        schedules[f"memories[{index}].brief_schedule"] = memory.brief_schedule
    for key, cron in schedules.items():
        if error := find_cron_error(cron):
            raise DreamdError(f"{path}: bad value for {key}: {error}.", 'Use crontab syntax, such as "0 3 * * *".')
    overrides = {key: os.environ[name].strip() for key, name in VARIABLE_BY_SETTING.items() if os.environ.get(name)}
    if settings.api_key_env or is_openai_host(settings.host):
        overrides.pop("host", None)  # OLLAMA_HOST must not divert an API key, or the requests for another server
    return msgspec.structs.replace(settings, **overrides)


def is_openai_host(host: str) -> bool:
    return host.rstrip("\"' /").endswith("/v1")


def load_repo_settings(root: Path) -> RepoSettings:
    path = root / REPO_FILE
    if path.is_symlink():
        raise DreamdError(f"{path} is a symbolic link.", "Replace it with a regular file.")
    return _load_config(path, RepoSettings)


def normalise_repo_path(directory: str, setting: str) -> str:
    """Return `directory` in git's form. Raise if it leaves the working tree."""
    path = PurePosixPath(directory.replace("\\", "/"))
    if path.is_absolute() or {"..", ".git"} & {part.lower() for part in path.parts}:
        raise DreamdError(f"{setting} = {directory!r} leaves the repository.", "Name a directory inside it.")
    return str(path)


def register_memory(root: Path, **values: object) -> None:
    """Add or update the table for `root` in the user's config, keeping its comments and layout."""
    path = get_config_path().resolve()
    with hold_lock(get_xdg_home("STATE") / "dreamd" / "config.lock", "dreamd init", wait=True):
        roots = [memory.root for memory in load_settings().memories]
        text = _read_config_text(path if path.exists() else SAMPLE_CONFIG_DIRECTORY / "config.toml")
        # Without a final line break, tomlkit would start the new table on the last line.
        document = tomlkit.parse(text.removesuffix("\n") + "\n")
        if not roots:
            document["memories"] = tomlkit.aot()
        if root not in roots:
            roots.append(root)
            document["memories"].append({"repo": str(root)})
        document["memories"][roots.index(root)].update(values)
        write_atomic(path, tomlkit.dumps(document).encode(), 0o600)


def _read_config_text(path: Path) -> str:
    if path.stat().st_size > _MAX_BYTES:
        raise DreamdError(f"{path} is over 1 MB.", "Check that it is the right file.")
    return re.sub(r"\r\n?", "\n", decode_stored_text(path.read_bytes(), str(path)).text)


def _load_config[Model: (Settings, RepoSettings)](path: Path, model: type[Model]) -> Model:
    if not path.exists():
        return model()
    try:
        return msgspec.convert(tomllib.loads(_read_config_text(path)), model)
    except tomllib.TOMLDecodeError as error:
        raise DreamdError(f"{path} is not valid TOML: {error}.", "Correct that line.") from None
    except msgspec.ValidationError as error:
        raise _explain_validation_error(path, str(error), model) from None


def _explain_validation_error(path: Path, message: str, model: type[Struct]) -> DreamdError:
    """msgspec gives the location and the unknown key only in its `message`."""
    cause, _, location = message.removesuffix("`").partition(" - at `$.")
    match = re.search(r"unknown field `([^`]*)", cause)
    if not match:
        return DreamdError(f"{path}: bad value for {location}: {cause}.", "Correct it, or remove the line.")
    key, valid_keys = match[1], (Registration if location else model).__struct_fields__
    if key in Settings.__struct_fields__:
        fix = "Move it above the first [[memories]]." if location else f"It belongs in {get_config_path()}."
    elif similar_keys := get_close_matches(key.lower(), valid_keys, n=1):
        fix = f"Did you mean {similar_keys[0]!r}?"
    else:
        fix = f"Remove it. The keys are: {', '.join(valid_keys)}."
    suffix = f" in {location}" if location else ""
    return DreamdError(f"{path}: unknown key {key!r}{suffix}.", fix)
