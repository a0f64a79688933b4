"""Renders the templates in prompts/consolidation/, or the user's overrides, into chat messages."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

lazy import jinja2
lazy from jinja2.sandbox import SandboxedEnvironment

from dreamd.errors import DreamdError
from dreamd.paths import PROMPTS_DIRECTORY
from dreamd.text import collapse_whitespace, escape_invisible

MAX_TEXT_BYTES = 1200  # a longer variable is truncated, so that each prompt fits the context window
_BUNDLED_DIRECTORY = PROMPTS_DIRECTORY / "consolidation"
_ROLE_LINE = re.compile(r"^--- (user|assistant)[ \t]*$", re.MULTILINE)

type Variables = Mapping[str, str | Sequence[str]]


class Message(TypedDict):
    role: str
    content: str


def fits_in_prompt(text: str) -> bool:
    """Return whether a model sees all of `text`."""
    return len(_escape_text(text)) <= MAX_TEXT_BYTES


def list_unused_overrides(override_directory: str) -> list[Path]:
    paths = sorted(Path(override_directory).expanduser().glob("*.j2")) if override_directory else []
    return [path for path in paths if not (_BUNDLED_DIRECTORY / path.name).exists()]


class PromptRenderer:
    def __init__(self, override_directory: str) -> None:
        directories = [_BUNDLED_DIRECTORY]
        if override_directory:
            directories.insert(0, Path(override_directory).expanduser())
            if not directories[0].is_dir():
                cause = f"The prompts directory {directories[0]} does not exist."
                raise DreamdError(cause, "Correct `prompts` in your config.")
        loader = jinja2.FileSystemLoader(directories, encoding="utf-8-sig")
        self._environment = SandboxedEnvironment(loader=loader, undefined=jinja2.StrictUndefined)

    def render_messages(self, template_name: str, variables: Variables) -> list[Message]:
        """Return the system message, then one message for each "--- user" or "--- assistant" line of the template."""
        escaped_variables = {
            name: _prepare_text(value) if isinstance(value, str) else list(map(_prepare_text, value))
            for name, value in variables.items()
        }
        try:
            text = self._environment.get_template(f"{template_name}.j2").render(escaped_variables)
        except (jinja2.TemplateError, UnicodeDecodeError) as error:
            cause = f"The prompt {template_name}.j2 is broken: {error}."
            raise DreamdError(cause, "Correct it, or remove your override.") from None
        parts = ["system", *_ROLE_LINE.split(text)]
        messages = [
            Message(role=role, content=part.strip()) for role, part in zip(parts[::2], parts[1::2], strict=True)
        ]
        if messages[-1]["role"] != "user":
            raise DreamdError(
                f"The prompt {template_name}.j2 does not end with a `--- user` section.",
                f"Write it again from {_BUNDLED_DIRECTORY / template_name}.j2, or remove your override.",
            )
        return messages


def _escape_text(text: str) -> bytes:
    # On one line, and without role lines and chat template markers, a note cannot pose as part of the prompt.
    return collapse_whitespace(escape_invisible(text)).replace("<|", "< |").replace("--- ", "-- ").encode()


def _prepare_text(text: str) -> str:
    return _escape_text(text)[:MAX_TEXT_BYTES].decode(errors="ignore")
