"""The options that commands share, and the project that -C and --global select."""

import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click

lazy from dreamd.project import Project, is_global_root, open_global_project, open_project
lazy from dreamd.review.state import ReviewState
lazy from dreamd.review.sync import lock_review_branch

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
no_model_option = click.option("--no-model", is_flag=True, help="Use lexical matching only, without a model.")


def location_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add -C and --global. Their values go in the shared `ctx.meta`, so they work before or after the command name."""

    def store_value(ctx: click.Context, option: click.Parameter, value: object) -> None:
        if value:
            ctx.meta[f"dreamd.{option.name}"] = value

    global_option = click.option(
        "--global", "is_global", is_flag=True, expose_value=False, callback=store_value, help="Use your global memory."
    )
    directory_option = click.option(
        "-C",
        "start_directory",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="PATH",
        expose_value=False,
        callback=store_value,
        help="Run as if started in PATH.",
    )
    return directory_option(global_option(command))


def is_global() -> bool:
    return bool(click.get_current_context().meta.get("dreamd.is_global"))


def select_memory(root: Path) -> None:
    """Make the rest of the command act on the memory at `root`, as if -C or --global had named it."""
    click.get_current_context().meta.update({"dreamd.start_directory": root, "dreamd.is_global": is_global_root(root)})


def get_directory_option() -> Path | None:
    """Return the value of -C, unresolved."""
    return click.get_current_context().meta.get("dreamd.start_directory")


def get_start_directory() -> Path:
    return (get_directory_option() or Path()).resolve()


def format_command(arguments: str) -> str:
    """Return a dreamd command line with `arguments` that acts on the same memory as the current command."""
    if is_global():
        return f"dreamd --global {arguments}"
    if directory := get_directory_option():
        return f"dreamd -C {shlex.quote(str(directory))} {arguments}"
    return f"dreamd {arguments}"


def open_current_project() -> Project:
    return open_global_project() if is_global() else open_project(get_start_directory())


def lock_current_review_branch() -> AbstractContextManager[ReviewState]:
    return lock_review_branch(open_current_project(), f"dreamd {click.get_current_context().info_name}")
