"""The `wire`, `hook`, `mcp` and `prompt` commands."""

import sys
from contextlib import suppress
from pathlib import Path
lazy import shlex
lazy import shutil

import click

from dreamd.cli import output
from dreamd.cli.options import (
    format_command,
    get_directory_option,
    get_start_directory,
    is_global,
    location_options,
    open_current_project,
)
from dreamd.integrations.agents import (
    CLAUDE_SETTINGS_FILE,
    HOOK_PROTOCOLS,
    HOOK_TIMEOUT_SECONDS,
    HookEvent,
    find_auto_memory,
    is_auto_memory_enabled,
)
lazy from dreamd.cli.commands.init import add_sources
lazy from dreamd.errors import DreamdError
lazy from dreamd.git.runner import NotARepositoryError
lazy from dreamd.integrations.hooks import format_hook_output, parse_hook_input, run_hook_event
lazy from dreamd.integrations.installer import install_integrations, remove_integrations
lazy from dreamd.integrations.mcp_server import create_server
lazy from dreamd.lint.map_rules import list_files_to_map
lazy from dreamd.paths import PROMPTS_DIRECTORY, get_global_repo_path, render_bundled_template
lazy from dreamd.project import Project, open_project

_AUTO_MEMORY_NOTICE = "Claude Code's auto memory is on, and saves notes that nobody reviews."


@click.command("wire")
@click.option("--hooks", is_flag=True, help="Also install hooks, for each agent that supports them.")
@click.option("--no-auto-memory", is_flag=True, help="Also switch off Claude Code's auto memory in this repository.")
@click.option("--undo", is_flag=True, help="Remove the integrations, and restore each file.")
@location_options
def configure_agents(hooks: bool, no_auto_memory: bool, undo: bool) -> None:
    """Configure agents to read and write the memory.

    It sets up Claude Code, and Codex, Gemini CLI, Cursor and OpenCode if you or the repository use them. It writes
    only inside the repository, and never adds a file that would shadow another for an agent. Claude Code may then run
    remember, forget, search, show and status without asking.

    \b
    Example:
      dreamd wire --hooks
    """
    if is_global():
        raise DreamdError(
            "`wire` does not accept --global.", "Run `dreamd wire --hooks` in a project: its hook shows both memories."
        )
    if undo:
        changed_paths, retained_paths = remove_integrations(open_current_project())
        _print_changed_paths(changed_paths)
        for path in retained_paths:
            output.print_warnings(
                f"The dreamd server stays in {path}, because its entry was edited. Remove it by hand."
            )
        return

    project = open_current_project()
    is_disabling = no_auto_memory or _offer_auto_memory_choices(project)
    changed_paths, setups = install_integrations(project, hooks=hooks, disable_auto_memory=is_disabling)
    _print_changed_paths(changed_paths)
    for setup in setups:
        output.print_text(f"  {setup.title:<12} {', '.join(setup.integrations)}")
        for step in setup.manual_steps:
            output.print_text(f"  {'':<12} {step}")
    if is_disabling and is_auto_memory_enabled(project):
        output.print_warnings("Auto memory stays on, because a Claude Code settings file sets autoMemoryEnabled.")
    elif not output.is_interactive() and _is_auto_memory_competing(project):
        _print_auto_memory_commands(project)
    if not shutil.which("dreamd"):
        output.print_warnings(f"Agents will not find dreamd until {Path(sys.executable).parent} is on PATH.")


@click.command("hook")
@click.argument("event", type=click.Choice(list(HOOK_TIMEOUT_SECONDS)))
@click.option(
    "--agent",
    type=click.Choice(list(HOOK_PROTOCOLS)),
    default="claude",
    help="The agent whose input and output format to use. Default: claude.",
)
@location_options
def run_hook(event: HookEvent, agent: str) -> None:
    """Run a hook that `wire --hooks` installed.

    start and subagent print the approved index, the global preferences and the unreviewed notes. prompt prints the
    entries relevant to the user's prompt, and edit those that mention the file. stop asks, once a conversation and
    after its fourth reply, whether anything should be remembered. Each reads the agent's JSON on stdin, and always
    exits 0.

    \b
    Example:
      echo '{"prompt": "How do we roll back?"}' | dreamd hook prompt
    """
    payload = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
    hook_input = parse_hook_input(agent, payload.decode(errors="replace"))

    def send_context(context: str) -> None:
        click.echo(format_hook_output(agent, event, context), nl=False)

    try:
        run_hook_event(agent, event, hook_input, _open_hook_project(hook_input.directory), send_context)
    except Exception as error:  # no error in the memory justifies stopping the agent
        output.print_warnings(f"dreamd: {error}")
        send_context("")


@click.command("mcp")
@location_options
def serve_mcp() -> None:
    """Serve remember, forget, search and read over MCP, on stdio.

    \b
    Example:
      claude mcp add dreamd -- dreamd mcp
    """
    create_server(get_global_repo_path() if is_global() else get_start_directory()).run()


@click.group("prompt")
def print_prompt() -> None:
    """Print a prompt for your own agent.

    \b
    Example:
      claude "$(dreamd prompt bootstrap)"
    """


@print_prompt.command("bootstrap")
@location_options
def print_bootstrap_prompt() -> None:
    """Ask it to read the repository, and remember what that does not state.

    \b
    Example:
      dreamd prompt bootstrap
    """
    _print_template("bootstrap.j2", directory=open_current_project().memory_directory)


@print_prompt.command("map")
@click.argument("directory", type=click.Path(path_type=Path))
@location_options
def print_map_prompt(directory: Path) -> None:
    """Ask it to read every file in DIRECTORY, and write MAP.md with citations.

    \b
    Example:
      dreamd prompt map src/billing
    """
    git = open_project(get_start_directory(), may_be_new=True).git
    path = (get_start_directory() / directory).resolve()
    if not path.is_dir() or not path.is_relative_to(git.directory):
        raise DreamdError(f"{directory} is not a directory of this repository.", f"Name one in {git.directory}.")
    _print_template("map.j2", target=path.relative_to(git.directory).as_posix(), files=list_files_to_map(git, path))


def _print_changed_paths(paths: list[str]) -> None:
    output.print_text(f"Updated {', '.join(paths)}. Commit the change to share it." if paths else "Nothing to change.")


def _is_auto_memory_competing(project: Project) -> bool:
    """Return whether Claude Code saves notes of its own that dreamd does not read."""
    return is_auto_memory_enabled(project) and find_auto_memory(project) not in project.registration.sources


def _offer_auto_memory_choices(project: Project) -> bool:
    """On a terminal, offer to add Claude Code's auto memory as a source. Return whether to switch it off."""
    if not output.is_interactive() or not _is_auto_memory_competing(project):
        return False
    if project.is_registered:
        add_sources(project, ())
    return click.confirm(f"{_AUTO_MEMORY_NOTICE} Switch it off in {CLAUDE_SETTINGS_FILE}?", default=False)


def _print_auto_memory_commands(project: Project) -> None:
    output.print_text(f"{_AUTO_MEMORY_NOTICE} To switch it off:\n  {format_command('wire --no-auto-memory')}")
    if pattern := find_auto_memory(project):
        command = format_command(f"init --source {shlex.quote(pattern)}")
        output.print_text(f"To take its notes in, read-only:\n  {command}")


def _open_hook_project(agent_directory: str | None) -> Project:
    """Open the project in which the agent was started. A hook's working directory follows the agent's last `cd`."""
    if not is_global() and not get_directory_option() and agent_directory and Path(agent_directory).is_dir():
        with suppress(NotARepositoryError):
            return open_project(Path(agent_directory))
    return open_current_project()


def _print_template(name: str, **values: object) -> None:
    output.print_text(render_bundled_template(PROMPTS_DIRECTORY / "agents" / name, **values).rstrip())
