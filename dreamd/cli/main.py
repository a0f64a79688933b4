"""The entry point: the root command, its subcommands, and the reporting of errors and crashes."""

import errno
import os
import signal
import sys
from collections import UserDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from dreamd.cli.options import location_options
from dreamd.errors import DreamdError
lazy from dreamd.cli.commands import (
    agents,
    brief,
    demo,
    doctor,
    init,
    lint,
    manual_changes,
    remember,
    review,
    run_now,
    search,
    service,
    show,
    status,
)
lazy from dreamd.logs import format_traceback, record_crash
lazy from dreamd.paths import get_crash_log_path
lazy from dreamd.text import escape_invisible

_SUMMARY_WIDTH = 66
_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

# In the order of `dreamd --help`. A lambda defers the lazy import of its module until the command is looked up.
_LOADERS_BY_SECTION: dict[str, dict[str, Callable[[], click.Command]]] = {
    "Set up": {
        "demo": lambda: demo.run_demo,
        "init": lambda: init.initialise_memory,
        "wire": lambda: agents.configure_agents,
        "service": lambda: service.manage_service,
        "doctor": lambda: doctor.check_installation,
    },
    "Each day": {
        "remember": lambda: remember.save_note,
        "forget": lambda: remember.forget_note_or_entry,
        "run-now": lambda: run_now.consolidate_notes,
        "review": lambda: review.review_proposal,
        "approve": lambda: review.merge_proposal,
        "reject": lambda: review.reject_claims,
        "retry": lambda: review.requeue_claims,
        "status": lambda: status.show_status,
    },
    "Read": {
        "show": lambda: show.show_memory,
        "search": lambda: search.search_entries,
        "brief": lambda: brief.show_brief,
    },
    "Maintain": {
        "lint": lambda: lint.run_lint,
        "edit": lambda: manual_changes.edit_entry,
        "undo": lambda: manual_changes.undo_changes,
        "promote": lambda: manual_changes.propose_promotion,
        "retire": lambda: manual_changes.propose_retirement,
        "pin": lambda: manual_changes.propose_pin,
        "unpin": lambda: manual_changes.propose_unpin,
        "move": lambda: manual_changes.propose_move,
        "topic": lambda: manual_changes.manage_topics,
    },
    "For agents and services": {
        "prompt": lambda: agents.print_prompt,
        "mcp": lambda: agents.serve_mcp,
        "hook": lambda: agents.run_hook,
        "serve": lambda: service.start_daemon,
    },
}


class _CommandMapping(UserDict[str, Any]):
    """Stores a loader for each command name, and calls it on lookup."""

    def __getitem__(self, name: str) -> Any:
        return self.data[name]()


class _RootGroup(click.Group):
    """Lists the commands in sections, and prints an expected error without a traceback."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for title, names in _LOADERS_BY_SECTION.items():
            rows = [(name.ljust(name_width), self.commands[name].get_short_help_str(_SUMMARY_WIDTH)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DreamdError as error:
            message = str(error)
        except BrokenPipeError:
            raise  # click exits silently when the reader has closed the pipe
        except OSError as error:
            cause = f"{error.strerror}: {error.filename}" if error.filename else error.strerror
            fix = "Free some disk space" if error.errno in _OUT_OF_SPACE_ERRNOS else "Fix this error"
            message = f"{cause}. {fix}, and try again."
        click.echo(f"dreamd: {escape_invisible(message)}", err=True)
        raise click.exceptions.Exit(1)


@click.group(
    cls=_RootGroup,
    commands=_CommandMapping({**loaders for loaders in _LOADERS_BY_SECTION.values()}),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="dreamd", message="dreamd %(version)s")
@location_options
def dreamd() -> None:
    """Keeps an AI agent's markdown memory true, one reviewed diff a night.

    \b
    Example:
      dreamd init
      dreamd remember "Release tags start with v."
      dreamd run-now && dreamd review
    """


def main() -> None:
    # Exit through SystemExit, so that temporary files are removed and the model is unloaded.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    # The matrices are small, and a BLAS thread pool would only take memory and cores from the model.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        dreamd(prog_name="dreamd")
    except Exception as error:  # a bug, since _RootGroup handles every expected error
        click.echo(format_traceback(error), err=True)
        click.echo("dreamd: This is a bug. Please report it with the traceback, which holds no note.", err=True)
        # Nobody reads the output of a scheduled run, so the traceback goes to a file too.
        with suppress(OSError):  # the home directory is read-only in some sandboxes
            record_crash(error, get_crash_log_path())
            click.echo(f"dreamd: It is saved in {get_crash_log_path()}.", err=True)
        sys.exit(1)
