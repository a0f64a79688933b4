"""Console output. All text passes through `escape_output`, so that a note cannot send terminal control sequences."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
lazy import json
lazy import shutil

import click
lazy import msgspec
lazy from rich import console, progress

lazy from dreamd.progress import Progress, SlowStep
lazy from dreamd.project import is_global_root
lazy from dreamd.review.models import Decision
lazy from dreamd.search.records import SearchRecord
lazy from dreamd.text import collapse_whitespace, escape_invisible, wrap_text

_MAX_WIDTH = 110
_MIN_TEXT_WIDTH = 30
_DIFF_HEADERS = ("diff ", "index ", "+++ ", "--- ", "new file", "deleted file")
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def get_width() -> int:
    return min(shutil.get_terminal_size().columns, _MAX_WIDTH) if sys.stdout.isatty() else _MAX_WIDTH


def escape_output(text: str) -> str:
    return escape_invisible(text.replace("\r\n", "\n"))


def style_text(text: str, colour: str | None = None, *, bold: bool = False, dim: bool = False) -> str:
    if os.environ.get("NO_COLOR"):
        return escape_output(text)
    return click.style(escape_output(text), fg=colour, bold=bold or None, dim=dim or None)


def print_text(text: str = "") -> None:
    click.echo(escape_output(text))


def print_labelled(label: str, text: str, colour: str | None = None) -> None:
    """Print `text` after `label`: wrapped on a terminal, and on one line in a pipe."""
    text = collapse_whitespace(escape_output(text))
    if sys.stdout.isatty():
        indent = " " * len(label)
        text = f"\n{indent}".join(wrap_text(text, max(get_width() - len(label), _MIN_TEXT_WIDTH)))
    click.echo(style_text(label, colour, dim=not colour) + text)


def print_memory_heading(root: Path) -> None:
    click.echo(style_text(f"{root} (global)" if is_global_root(root) else str(root), bold=True))


def print_warnings(*warnings: str) -> None:
    for warning in warnings:
        click.echo(style_text(warning, "yellow"), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value), indent=2))


def print_diff(diff: str) -> None:
    for line in escape_output(diff).removesuffix("\n").split("\n"):
        if line.startswith(_DIFF_HEADERS):
            click.echo(style_text(line, bold=True))
        else:
            click.echo(style_text(line, _DIFF_COLOURS.get(line[:1])))


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a callback that draws a bar if stderr is a terminal, and otherwise prints each `SlowStep` label once."""
    bar: progress.Progress | None = None
    printed_labels: set[str] = set()

    def update_bar(label: str, done: int, total: int) -> None:
        nonlocal bar
        if bar is None:  # not before the first report: rich is slow to import, and most searches report nothing
            bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            stack.enter_context(bar).add_task(escape_output(label))
        bar.update(bar.task_ids[0], description=escape_output(label), completed=done, total=total or None)

    def print_slow_step(label: str, done: int, total: int) -> None:
        if isinstance(label, SlowStep) and label not in printed_labels:
            printed_labels.add(label)
            click.echo(label, err=True)

    with ExitStack() as stack:
        yield update_bar if sys.stderr.isatty() else print_slow_step


def serialise_decision(decision: Decision) -> dict[str, object]:
    return {
        "id": decision.id,
        "text": decision.note.text if decision.note else None,
        "outcome": decision.outcome,
        "file": decision.file,
        "reason": decision.reason,
        "entry": decision.existing_text or None,
        "left_out": decision.omitted,
    }


def serialise_record(record: SearchRecord) -> dict[str, object]:
    fields = {"id": record.id, "approved": record.is_approved, "heading": record.heading, "text": record.text}
    optional_names = ("file", "line", "confidence", "why", "added", "conflict", "failing", "expires", "archived")
    return fields | {name: getattr(record, name) or None for name in optional_names} | {"marks": record.list_flags()}
