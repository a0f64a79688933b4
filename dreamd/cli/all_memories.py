"""Runs a command on every registered memory, for `--all`."""

from collections.abc import Callable
from pathlib import Path

import click

from dreamd.cli import output
from dreamd.cli.options import select_memory
from dreamd.daemon.status import format_error
from dreamd.errors import DreamdError
from dreamd.project import is_global_root, list_memory_roots


def run_on_all_memories(run_command: Callable[[Path], dict[str, object] | None], *, as_json: bool) -> int:
    """Return the number of results. Raise the errors together at the end, so that none stops the other memories.

    `run_command` takes a memory's root, and returns its JSON fields, or None to leave the memory out.
    """
    results: list[dict[str, object]] = []
    for root in list_memory_roots():
        select_memory(root)
        try:
            fields = run_command(root)
        except BrokenPipeError, click.Abort:
            raise
        except Exception as error:
            fields = {"error": format_error(error)}
        if fields is not None:
            results.append({"repo": str(root), "global": is_global_root(root), "error": None} | fields)
    if as_json:
        output.print_json(results)
    if errors := [f"{result['repo']}: {result['error']}" for result in results if result["error"]]:
        raise DreamdError("\n".join(errors))
    return len(results)
