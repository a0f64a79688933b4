"""Logs go to stderr: readable on a terminal, JSON elsewhere. Events carry ids and counts, never note text.

Take `log` from here, and not from structlog, which prints to stdout until it is configured.
"""

import logging
import os
import sys
import traceback
from contextlib import AbstractContextManager
from pathlib import Path
lazy import platform
lazy from importlib.metadata import version

import structlog

from dreamd import clock

_MAX_CRASH_BYTES = 200_000

log = structlog.get_logger()


def configure_logging(*, verbose: bool) -> None:
    level = logging.INFO if verbose else logging.WARNING
    structlog.configure(
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *_build_formatters()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )


def _build_formatters() -> list[structlog.typing.Processor]:
    if sys.stderr.isatty():
        return [
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(colors=not os.environ.get("NO_COLOR")),
        ]
    return [structlog.processors.TimeStamper("iso", utc=True), structlog.processors.JSONRenderer()]


def bind_log_context(**ids: object) -> AbstractContextManager[None]:
    """Add `ids` to each event that is logged within the context."""
    return structlog.contextvars.bound_contextvars(**ids)


def format_traceback(error: BaseException) -> str:
    """Return the frames and types of `error` and its causes, without their messages, which can quote a note."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    parts = []
    for exception in reversed(chain):
        frames = "".join(traceback.format_tb(exception.__traceback__))
        parts.append(f"Traceback (most recent call last):\n{frames}{type(exception).__name__}\n")
    return "\n".join(parts)


def record_crash(error: BaseException, path: Path) -> None:
    """Add the traceback to the file at `path`, and drop its oldest part once it is large."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.touch(0o600)
    versions = f"dreamd {version('dreamd')}, Python {platform.python_version()}, {sys.platform}"
    entry = f"{clock.get_now():%Y-%m-%d %H:%M:%S %z}, {versions}\n{format_traceback(error)}\n"
    path.write_bytes(path.read_bytes()[-_MAX_CRASH_BYTES:] + entry.encode(errors="replace"))


configure_logging(verbose=False)
