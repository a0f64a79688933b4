"""The `init` command."""

import copy
import glob
import os
import shlex
from pathlib import Path

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, get_start_directory, is_global, location_options
lazy from dreamd.config import register_memory
lazy from dreamd.errors import DreamdError
lazy from dreamd.git.objects import list_tree, require_unfiltered, resolve_commit
lazy from dreamd.git.remote import fetch_default_branch
lazy from dreamd.git.runner import Git, NotARepositoryError
lazy from dreamd.git.worktree import commit_paths, init_repository, is_ignored, is_on_branch
lazy from dreamd.inbox.ingest import QUARANTINE_PATTERN, ingest_notes
lazy from dreamd.integrations.agents import find_auto_memory
lazy from dreamd.memory.snapshot import INDEX_INTRODUCTION, Memory
lazy from dreamd.paths import get_global_repo_path
lazy from dreamd.project import (
    SUFFIXES_FILE,
    Project,
    find_memory_directories,
    is_another_memory,
    load_suffixes,
    open_project,
)
lazy from dreamd.search.index import update_search_index
lazy from dreamd.storage import save_json, write_atomic
lazy from dreamd.text import format_count, make_short_id, make_slug

COMMIT_MESSAGE = "Add the agent memory"
_PREFERENCES_INDEX_LINE = "- [Preferences](preferences.md) — how I like to work, write and be answered\n"
_PRIVATE_INBOX_RULES = "# Notes wait here for the next dream.\n*\n!.gitignore\n"
_SHARED_INBOX_COMMENT = "# The team commits its notes, except those that dreamd holds back.\n"


@click.command("init")
@click.option(
    "--memory", "directory", metavar="DIR", help="The memory directory. Default: the existing one, or memory/."
)
@click.option("--base", metavar="BRANCH", help="The branch with the approved memory.")
@click.option(
    "--source", "sources", metavar="GLOB", multiple=True, help="Also read these files as notes, without changing them."
)
@click.option(
    "--transcripts/--no-transcripts",
    default=None,
    help="Take lessons from your Claude Code and Codex conversations in this repository.",
)
@click.option("--commit-inbox", is_flag=True, help="Let the team commit its notes.")
@click.option("--push", is_flag=True, help="Push the review branch.")
@click.option("--pull-request", is_flag=True, help="Push it, and keep a pull request open.")
@click.option("--runner", is_flag=True, help="Push it, and consolidate the team's committed notes here.")
@location_options
def initialise_memory(
    directory: str | None,
    base: str | None,
    sources: tuple[str, ...],
    transcripts: bool | None,
    commit_inbox: bool,
    **sharing_flags: bool,
) -> None:
    """Create a memory, or adopt an existing one.

    It is safe to repeat, and does not touch your staged or unstaged changes.

    \b
    Example:
      dreamd init --memory .claude/memory
    """
    sharing = {name: True for name, is_enabled in sharing_flags.items() if is_enabled}
    if sharing:
        sharing["push"] = True  # every sharing mode needs it
    if is_global():
        if directory or base or transcripts:
            raise click.UsageError("--global cannot be combined with --memory, --base or --transcripts.")
        project, uncommitted_paths = _adopt_global_memory(commit_inbox, sharing)
    else:
        repository = _open_repository()
        if sharing:
            # Ask the remote: a CI checkout has no origin/HEAD, and a branch named main need not be the default.
            base = base or repository.registration.base or fetch_default_branch(repository.git, "origin")
        project, uncommitted_paths = _adopt_memory(repository.root, directory, base, commit_inbox, **sharing)
    add_sources(project, sources)
    if transcripts is not None:
        register_memory(project.registration.root, transcripts=transcripts)
    if transcripts:
        output.print_text(
            "Each dream now takes lessons from what you type to Claude Code and Codex in this repository."
        )
    _print_other_memories(open_project(project.root))  # reopened, to include the sources that were just added
    if uncommitted_paths:
        _offer_commit(project, uncommitted_paths)
    update_search_index(project)
    _print_next_steps()


def _ask_confirmation(question: str) -> bool:
    return output.is_interactive() and click.confirm(question, default=True)


def _open_repository() -> Project:
    """Open the project before its memory directory and base are known. Offer to create a missing repository."""
    try:
        return open_project(get_start_directory(), directory=".", base="HEAD", may_be_new=True)
    except NotARepositoryError as error:
        if not _ask_confirmation(f"{error.cause} Create one?"):
            raise
    init_repository(Git(get_start_directory()))
    return _open_repository()


def _adopt_global_memory(commit_inbox: bool, sharing: dict[str, bool]) -> tuple[Project, list[str]]:
    """Adopt the global memory, which has a dedicated repository. If that is new, commit without asking."""
    root = get_global_repo_path()
    if (root / ".git").exists() and resolve_commit(Git(root), "HEAD"):
        return _adopt_memory(root, None, None, commit_inbox, **sharing)
    root.mkdir(parents=True, exist_ok=True)
    init_repository(Git(root))
    project, uncommitted_paths = _adopt_memory(root, None, None, commit_inbox, **sharing)
    commit_paths(project.git, uncommitted_paths, COMMIT_MESSAGE)
    return project, []


def _adopt_memory(
    root: Path, directory: str | None, base: str | None, commit_inbox: bool, **sharing: bool
) -> tuple[Project, list[str]]:
    """Create or adopt a memory in the repository at `root`, register it, and print a summary.

    Return the project, and the paths that must be committed to the base branch before the first run.
    """
    previous = open_project(root, base=base, may_be_new=True)
    tip = previous.get_approved_tip()
    if not tip and resolve_commit(previous.git, "HEAD"):
        raise DreamdError(f"There is no branch {previous.base}.", "Name the base with `dreamd init --base BRANCH`.")
    if directory:
        project = open_project(root, directory=_resolve_repo_path(root, directory), base=base, may_be_new=True)
    else:
        project = _follow_moved_memory(previous, tip)
    if previous.memory_directory != project.memory_directory and previous.is_registered:
        ingest_notes(previous)  # a pull that moves the memory leaves the untracked notes in the old inbox

    is_second_memory = is_another_memory(project, previous.memory_directory)
    suffixes = _compute_suffixes(project, previous.memory_directory, is_second_memory=is_second_memory)
    project = copy.replace(project, suffix=suffixes.get(project.memory_directory, ""))
    summary, uncommitted_paths = _prepare_files(project, tip, commit_inbox=commit_inbox)
    if suffixes != load_suffixes(project.common_directory):
        save_json(project.common_directory / SUFFIXES_FILE, suffixes)
    register_memory(project.registration.root, memory=project.memory_directory, base=project.base, **sharing)

    output.print_text(summary)
    if is_second_memory and previous.memory_directory in suffixes:
        output.print_text(
            f"The notes and the proposal of {previous.memory_directory}/ wait as they are, until you run:"
        )
        _print_init_command("--memory", str(project.root / previous.memory_directory))
    return open_project(root), uncommitted_paths


def _resolve_repo_path(root: Path, directory: str) -> str:
    """Convert `directory`, which is relative to the start directory, to a path relative to `root`."""
    path = (get_start_directory() / Path(directory).expanduser()).resolve()
    if not path.is_relative_to(root):
        raise DreamdError(f"{directory} is outside the repository.", "Name a directory inside it.")
    return path.relative_to(root).as_posix()


def _follow_moved_memory(project: Project, tip: str | None) -> Project:
    """If the registered directory has no memory any more, switch to the first default directory that has one."""
    if not tip or not project.is_registered:
        return project
    if project.load_memory(tip).live_paths or project.load_working_tree_memory().live_paths:
        return project
    candidates = (copy.replace(project, memory_directory=name) for name in find_memory_directories(project.root))
    return next((candidate for candidate in candidates if candidate.load_memory(tip).live_paths), project)


def _compute_suffixes(project: Project, previous_directory: str, *, is_second_memory: bool) -> dict[str, str]:
    """Return the suffixes by directory. A moved memory retains its notes, branch and log; a second gets new ones."""
    suffixes = load_suffixes(project.common_directory)
    directory = project.memory_directory
    has_state = project.is_registered or (project.common_directory / "dreamd").exists()
    if directory == previous_directory or directory in suffixes or not has_state:
        return suffixes
    if is_second_memory:
        suffixes.setdefault(previous_directory, "")
        suffixes[directory] = f"-{make_slug(directory)}-{make_short_id(directory)[:4]}"
    elif previous_directory in suffixes:
        suffixes[directory] = suffixes.pop(previous_directory)
    return suffixes


def _prepare_files(project: Project, tip: str | None, *, commit_inbox: bool) -> tuple[str, list[str]]:
    """Write the initial files if there is no memory, and the inbox's .gitignore.

    Return a one-line summary, and the paths to commit.
    """
    directory = project.root / project.memory_directory
    location = f"{directory if is_global() else project.memory_directory}/ on {project.base}"
    memory = project.load_memory(tip) if tip else Memory(project.memory_directory, {})
    is_committed = bool(memory.live_paths)
    if not is_committed:
        memory = project.load_working_tree_memory()
    if memory.live_paths:
        entry_count = sum(1 for _ in memory.iter_entries())
        summary = (
            f"Using {location}: {format_count(len(memory.topic_paths), 'topic')}, {format_count(entry_count, 'entry')}."
        )
    else:
        index = f"# Memory\n\n{INDEX_INTRODUCTION}\n"
        if is_global():
            index += f"\n{_PREFERENCES_INDEX_LINE}"
            write_atomic(directory / "preferences.md", b"# Preferences\n")
        write_atomic(directory / "MEMORY.md", index.encode())
        memory = project.load_working_tree_memory()
        summary = f"Created {location}."
    require_unfiltered(project.git, [project.get_repo_path(path) for path in memory.live_paths])

    ignore_file = project.get_real_directory(project.root, project.inbox) / ".gitignore"
    is_inbox_shared = bool(tip and list_tree(project.git, tip, project.inbox))
    if commit_inbox:
        write_atomic(ignore_file, f"{_SHARED_INBOX_COMMENT}{QUARANTINE_PATTERN}\n".encode())
    elif not ignore_file.exists() and not is_inbox_shared:
        # Adopting a committed memory must need no commit, so in that case the file ignores itself too.
        write_atomic(ignore_file, b"*\n" if is_committed else _PRIVATE_INBOX_RULES.encode())

    uncommitted_paths = [] if is_committed else [project.memory_directory]
    is_inbox_outside = not project.inbox.startswith(f"{project.memory_directory}/")
    if (commit_inbox and not is_inbox_shared) or (is_inbox_outside and not is_committed):
        uncommitted_paths.append(f"{project.inbox}/.gitignore")
    return summary, uncommitted_paths


def add_sources(project: Project, patterns: tuple[str, ...]) -> None:
    """Register `patterns` as sources, and offer to add Claude Code's auto memory."""
    registration = project.registration
    sources = [
        *registration.sources,
        *(str(get_start_directory() / Path(pattern).expanduser()) for pattern in patterns),
    ]
    auto_memory = find_auto_memory(project)
    if auto_memory and auto_memory not in sources:
        notice = f"Claude Code keeps notes of its own in {auto_memory}."
        if not output.is_interactive():
            output.print_text(f"{notice} To take them in, read-only:")
            _print_init_command("--source", auto_memory)
        elif click.confirm(f"{notice} Take them in, read-only?", default=False):
            sources.append(auto_memory)
    if added_sources := [source for source in sources if source not in registration.sources]:
        register_memory(registration.root, sources=list(dict.fromkeys(sources)))
        output.print_text(f"Also reading {', '.join(added_sources)}.")


def _print_other_memories(project: Project) -> None:
    """Print how to use each memory directory that neither overlaps the project's nor is one of its sources."""
    managed_directory = Path(project.memory_directory)
    for name in find_memory_directories(project.root):
        # A memory at the repository root includes no subdirectories.
        is_inside = project.memory_directory != "." and Path(name).is_relative_to(managed_directory)
        is_source = any(f"{name}/" in source for source in project.registration.sources)
        if is_inside or is_source or managed_directory.is_relative_to(name):
            continue
        relative_path = os.path.relpath(project.root / name, get_start_directory())
        output.print_text(f"There is another memory in {name}/. To take its notes in, read-only:")
        _print_init_command("--source", f"{glob.escape(relative_path)}/**/*.md")
        if not is_ignored(project.git, name):
            output.print_text("To use it in place of this one:")
            _print_init_command("--memory", relative_path)


def _print_init_command(option: str, value: str) -> None:
    output.print_text(f"  {format_command(f'init {option} {shlex.quote(value)}')}")


def _offer_commit(project: Project, paths: list[str]) -> None:
    """Commit only `paths` if the user confirms, or else print the git commands that do so."""
    is_on_base = is_on_branch(project.git, project.base)
    if is_on_base and _ask_confirmation(f"Commit {' and '.join(paths)} to {project.base}?"):
        commit_paths(project.git, paths, COMMIT_MESSAGE)
        return
    git = "git" if get_start_directory() == project.root == Path.cwd() else f"git -C {shlex.quote(str(project.root))}"
    commands = [f"{git} add {shlex.join(paths)}", f'{git} commit -m "{COMMIT_MESSAGE}" -- {shlex.join(paths)}']
    if not is_on_base:
        commands.insert(0, f"{git} switch {shlex.quote(project.base)}")
    output.print_text(f"Dreams start from {project.base}, so commit it there:\n  {' && '.join(commands)}")


def _print_next_steps() -> None:
    purposes = {format_command('remember "..."'): "drop a note", format_command("run-now"): "dream now"}
    if not is_global():
        purposes[format_command("wire")] = "have your agents read and write it"
    purposes["dreamd service install"] = "dream every night"
    width = max(map(len, purposes))
    output.print_text("\nNext:")
    for command, purpose in purposes.items():
        output.print_text(f"  {command:<{width}}  {purpose}")
