"""The `demo` command."""

from pathlib import Path
lazy import shlex
lazy import shutil
lazy import tempfile

import click

from dreamd.cli import output
from dreamd.cli.commands.init import COMMIT_MESSAGE
from dreamd.cli.commands.run_now import print_report
from dreamd.cli.options import no_model_option
lazy from dreamd.config import Settings
lazy from dreamd.consolidation.pipeline import RunOptions, run_consolidation
lazy from dreamd.errors import DreamdError
lazy from dreamd.git.history import diff_commits
lazy from dreamd.git.runner import Git
lazy from dreamd.git.worktree import commit_paths, disable_signing, init_repository
lazy from dreamd.llm.client import ModelServerError
lazy from dreamd.llm.model_selection import list_chat_models, open_client
lazy from dreamd.project import Project, open_project
lazy from dreamd.storage import open_cache, write_atomic

_SAMPLE_DIRECTORY = Path(__file__).parents[2] / "sample"


@click.command("demo")
@no_model_option
def run_demo(no_model: bool) -> None:
    """Consolidate sample notes in a temporary repository.

    It uses your model if that is available, and otherwise lexical matching only.

    \b
    Example:
      dreamd demo
    """
    project = _create_sample_project()
    no_model_reason = "You asked for no model." if no_model else _find_model_error(project.settings)
    output.print_text(f"A sample memory with a day of notes is in {project.root}.")
    if no_model_reason:
        output.print_text(f"{no_model_reason} This dream goes by words alone: it files and flags.\n")
    else:
        output.print_text("This dream uses your model.\n")
    with output.show_progress() as progress:
        report = run_consolidation(project, RunOptions(no_model=bool(no_model_reason)), progress)
    if report.commit:
        output.print_diff(f"{diff_commits(project.git, project.base, report.commit)}\n")
    print_report(report, f"dreamd -C {shlex.quote(str(project.root))} review")
    if report.error:
        raise DreamdError(report.error)


def _create_sample_project() -> Project:
    """Create the project without registering it, so that the daemon ignores it."""
    root = Path(tempfile.mkdtemp(prefix="dreamd-demo-"))
    init_repository(Git(root))
    disable_signing(Git(root))
    shutil.copytree(_SAMPLE_DIRECTORY / "memory", root / "memory", copy_function=shutil.copyfile)
    project = open_project(root)
    inbox = root / project.inbox
    write_atomic(inbox / ".gitignore", b"*\n")
    commit_paths(project.git, [project.memory_directory], COMMIT_MESSAGE)
    shutil.copytree(_SAMPLE_DIRECTORY / "inbox", inbox, copy_function=shutil.copyfile, dirs_exist_ok=True)
    return project


def _find_model_error(settings: Settings) -> str | None:
    """Return the reason why no chat model is usable, or None if one is."""
    try:
        with open_client(settings, "completion") as client, open_cache() as cache:
            list_chat_models(client, settings, cache)
    except ModelServerError as error:
        return error.cause
    return None
