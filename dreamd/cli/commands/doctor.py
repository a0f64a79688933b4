"""The `doctor` command."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from dreamd.cli import output
from dreamd.cli.checks import Check, catch_error
from dreamd.cli.options import get_start_directory, json_option, location_options
lazy from dreamd.cli.model_checks import check_models
lazy from dreamd.config import Settings, load_settings
lazy from dreamd.daemon.service import build_service, list_service_warnings
lazy from dreamd.errors import DreamdError
lazy from dreamd.git.pull_requests import Forge
lazy from dreamd.git.runner import MIN_GIT_VERSION, Git
lazy from dreamd.inbox.ingest import ingest_notes
lazy from dreamd.inbox.transcripts import TranscriptReader
lazy from dreamd.paths import get_claude_home, get_codex_home, get_config_path, get_daemon_lock_path
lazy from dreamd.progress import Progress
lazy from dreamd.project import Project, open_project
lazy from dreamd.review.proposal import start_plan
lazy from dreamd.review.state import ReviewState
lazy from dreamd.storage import get_lock_owner
lazy from dreamd.text import format_count

_STATE_COLOURS = {"ok": "green", "note": "yellow", "fault": "red"}


@click.command("doctor")
@click.option("--pull", is_flag=True, help="Have Ollama download the models that are missing.")
@json_option
@location_options
def check_installation(pull: bool, as_json: bool) -> None:
    """Check git, the config, the models and the service.

    \b
    Example:
      dreamd doctor --pull
    """
    with output.show_progress() as progress:
        checks = list(_run_checks(progress, pull=pull))
    if as_json:
        output.print_json([check._asdict() for check in checks])
    else:
        for name, state, detail, fix in checks:
            output.print_labelled(f"{state:<6}{name:<9}", f"{detail} {fix}", _STATE_COLOURS[state])
    if any(check.state == "fault" for check in checks):
        click.get_current_context().exit(1)


def _run_checks(progress: Progress, *, pull: bool) -> Iterator[Check]:
    yield from catch_error("git", _check_git())
    try:
        settings = load_settings()
    except DreamdError as error:
        yield Check("config", "fault", error.cause, error.fix)
        return
    yield Check("config", "ok", str(get_config_path()) if get_config_path().exists() else "the defaults")
    yield from _check_memories(settings)
    yield from check_models(settings, progress, pull=pull)
    yield from _check_service(settings)


def _check_git() -> Iterator[Check]:
    major, minor = Git(Path("/")).get_version()
    if (major, minor) < MIN_GIT_VERSION:
        raise DreamdError(f"git {major}.{minor} is too old.", "Install git 2.38 or later.")
    yield Check("git", "ok", f"{major}.{minor}")


def _check_memories(settings: Settings) -> Iterator[Check]:
    """Check every registered memory, and that of the start directory."""
    roots = [memory.root for memory in settings.memories]
    try:
        root = open_project(get_start_directory()).registration.root
        if root not in roots:
            yield Check("memory", "note", f"{root} is not registered, so the daemon skips it.", "Run `dreamd init`.")
            roots.insert(0, root)
    except DreamdError as error:
        if not roots:
            yield Check("memory", "note", error.cause, error.fix)
    for root in roots:
        yield from catch_error("memory", _check_memory(root))


def _check_memory(root: Path) -> Iterator[Check]:
    project = open_project(root)
    entry_count = sum(1 for _ in start_plan(ReviewState(project)).memory.iter_entries())
    detail = f"{root / project.memory_directory} on {project.base}, {format_count(entry_count, 'entry')}"
    yield Check("memory", "ok", detail)
    for note in ingest_notes(project).quarantined:
        fix = "" if note.is_unreadable else "Edit or delete it."
        yield Check("inbox", "note", f"{note.file} is held: {note.reason.removesuffix('.')}.", fix)
    for path in sorted(project.drafts_directory.glob("*.md")):
        yield Check("draft", "note", f"{path} is an edit that was not proposed.", "Edit its entry again, or delete it.")
    if project.registration.transcripts:
        yield from _check_transcripts(project)
    if project.registration.pull_request:
        Forge(root)  # raises if the forge's command-line client is not installed


def _check_transcripts(project: Project) -> Iterator[Check]:
    reader = TranscriptReader(project)
    paths_by_error = defaultdict(list)
    for transcript in reader.transcripts:
        if error := reader.find_format_error(transcript):
            paths_by_error[transcript.agent, error].append(transcript.path)
        if count := reader.cursors[transcript.key].quarantined_count:
            detail = f"{transcript.path}: {format_count(count, 'message')} held, for a secret or a private marker."
            yield Check("sessions", "note", detail)
    for (agent, error), paths in paths_by_error.items():
        detail = f"Nothing is read from {format_count(len(paths), f'{agent} transcript')}. The newest is {paths[0]}:"
        yield Check("sessions", "note", f"{detail} {error}", f"If {agent} has changed its format, upgrade dreamd.")
    if not reader.transcripts:
        detail = f"No transcript of {project.root} is in {get_claude_home()} or {get_codex_home()}."
        yield Check("sessions", "note", detail, "If they are elsewhere, set CLAUDE_CONFIG_DIR or CODEX_HOME.")
    elif not paths_by_error:
        yield Check("sessions", "ok", f"{format_count(len(reader.list_changed()), 'transcript')} for the next dream")


def _check_service(settings: Settings) -> Iterator[Check]:
    unit_path = build_service().path
    if lock_owner := get_lock_owner(get_daemon_lock_path()):
        yield Check("daemon", "ok", lock_owner)
    elif unit_path.exists():
        detail = f"{unit_path} is installed, but not running."
        yield Check("daemon", "fault", detail, "Run `dreamd service install` again.")
    else:
        detail = "It is not running, so nothing dreams by itself."
        yield Check("daemon", "note", detail, "Run `dreamd service install`.")
    if unit_path.exists():
        yield from (Check("service", "note", warning) for warning in list_service_warnings(settings))
