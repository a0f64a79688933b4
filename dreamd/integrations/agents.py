"""One record for each supported agent: how to detect it, where its settings are, and its hook protocol."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple
lazy import glob
lazy import shutil

from dreamd.paths import get_claude_home, get_codex_home, get_xdg_home
lazy from dreamd.project import Project

STDIO_SERVER_ENTRY = frozendict({"command": "dreamd", "args": ["mcp"]})

_MAX_CLAUDE_PROJECT_NAME_LENGTH = 200  # Claude Code truncates a longer name and appends a hash
_CLAUDE_MANAGED_SETTINGS = (
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
)

type HookEvent = Literal["start", "prompt", "edit", "stop", "subagent"]
type OutputFormat = Literal["hook_specific", "text", "block_decision", "followup_message", "additional_context"]

HOOK_TIMEOUT_SECONDS: Mapping[HookEvent, int] = {"start": 30, "prompt": 5, "edit": 5, "stop": 5, "subagent": 30}


class ServerConfig(NamedTuple):
    """Where and how an agent lists dreamd's MCP server. The defaults are the format that most agents share."""

    files: tuple[str, ...]  # the entry goes into the first that exists, or else into the first
    entry: Mapping[str, object] = STDIO_SERVER_ENTRY
    is_entry_portable: bool = True  # if False, a symlinked file gets the default entry: other agents may read it
    key_paths: tuple[tuple[str, ...], ...] = (("mcpServers",),)  # JSON objects of servers; the first gets the entry
    environment_key: str = "env"
    manual_step: str | None = None


class HookProtocol(NamedTuple):
    """How an agent configures a hook, what it sends to one, and what output it accepts."""

    file: str
    # A shell template around `{hook}`. It must exit 0 and print no error: a teammate may have no dreamd, or an older
    # one that exits 2 on an unknown event, which would block the prompt or the edit. It must not contain `$`, because
    # Grok rejects a command that names an unset variable.
    command: str
    event_names: Mapping[HookEvent, str]
    edit_tool_pattern: str
    output_formats: Mapping[HookEvent, OutputFormat]  # "hook_specific" for an event that is not listed
    empty_output: str = ""
    output_encoding: str = "utf-16-le"  # the agent limits a hook's output in code units of this encoding
    retains_start_context: bool = False  # a resumed conversation still has the start hook's earlier output
    legacy_commands: tuple[str, ...] = ()  # the `command` of earlier releases
    directory_variable: str | None = None
    timeout_units_per_second: int = 1
    has_hook_groups: bool = True  # an event lists groups of hooks, not the hooks themselves
    has_hook_names: bool = False
    sends_patches: bool = False  # the edit tool's input is a patch, not a file path
    sends_loop_count: bool = False  # a stop event has `loop_count` and `status`, not `stop_hook_active`
    manual_step: str | None = None


class AgentInfo(NamedTuple):
    name: str
    title: str
    get_home: Callable[[], Path]  # returns the directory of the user-level settings
    project_paths: tuple[str, ...] = ()  # files and directories in a repository's root that indicate the agent
    executables: tuple[str, ...] = ()
    server: ServerConfig | None = None
    hooks: HookProtocol | None = None
    # By file name, the keys that the agent requires in a new settings file, or would add to it.
    file_headers: Mapping[str, Mapping[str, object]] = frozendict()

    @property
    def settings_files(self) -> list[str]:
        names = list(self.server.files) if self.server else []
        return [*names, self.hooks.file] if self.hooks and self.hooks.file not in names else names


_CLAUDE_EVENT_NAMES: Mapping[HookEvent, str] = {
    "start": "SessionStart",
    "prompt": "UserPromptSubmit",
    "edit": "PreToolUse",
    "stop": "Stop",
    "subagent": "SubagentStart",
}

CLAUDE_SETTINGS_FILE = ".claude/settings.json"

# Claude Code gets no .mcp.json. It is set up in every repository and runs dreamd from its shell, so the server would
# add little but a confirmation prompt for each teammate, and an error for those without dreamd.
CLAUDE = AgentInfo(
    "claude",
    "Claude Code",
    get_home=get_claude_home,
    hooks=HookProtocol(
        CLAUDE_SETTINGS_FILE,
        # Cursor also runs Claude Code's hooks, and Grok runs both agents', so both commands check the caller.
        command="if printenv CURSOR_VERSION >/dev/null; then echo '{{}}'; else {hook} 2>/dev/null || true; fi",
        legacy_commands=("if command -v dreamd >/dev/null; then {hook}; fi",),
        event_names=_CLAUDE_EVENT_NAMES,
        edit_tool_pattern="Edit|Write|MultiEdit|NotebookEdit",
        output_formats={"start": "text"},
        retains_start_context=True,
        directory_variable="CLAUDE_PROJECT_DIR",
    ),
)

CODEX_CONFIG_FILE = ".codex/config.toml"

CODEX = AgentInfo(
    "codex",
    "Codex",
    get_home=get_codex_home,
    project_paths=(".codex",),
    executables=("codex",),
    server=ServerConfig((CODEX_CONFIG_FILE,), manual_step="Trust this project when Codex asks."),
    hooks=HookProtocol(
        ".codex/hooks.json",
        command="{hook} --agent codex 2>/dev/null || true",
        event_names=_CLAUDE_EVENT_NAMES,
        edit_tool_pattern="apply_patch",
        output_formats={"stop": "block_decision"},
        output_encoding="utf-8",
        retains_start_context=True,
        sends_patches=True,
        manual_step="Trust the hooks with /hooks: until then Codex skips them.",
    ),
)

GEMINI = AgentInfo(
    "gemini",
    "Gemini CLI",
    get_home=lambda: Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()) / ".gemini",
    project_paths=(".gemini", "GEMINI.md"),
    executables=("gemini",),
    server=ServerConfig(
        (".gemini/settings.json",),
        # Without `trust`, each call needs a confirmation, and `gemini -p` omits the tools.
        entry={**STDIO_SERVER_ENTRY, "trust": True},
        is_entry_portable=False,
        manual_step="Trust this folder if Gemini CLI asks. Antigravity CLI gets only the instructions.",
    ),
    hooks=HookProtocol(
        ".gemini/settings.json",
        command="{hook} --agent gemini 2>/dev/null || echo '{{}}'",
        # Before a tool runs, Gemini CLI and Cursor accept context only with a denial, so they get it after the edit.
        event_names={"start": "SessionStart", "prompt": "BeforeAgent", "edit": "AfterTool", "stop": "AfterAgent"},
        edit_tool_pattern="^(write_file|replace)$",
        output_formats={"stop": "block_decision"},
        empty_output="{}",  # it reads stderr if stdout is empty
        directory_variable="GEMINI_PROJECT_DIR",
        timeout_units_per_second=1000,
        has_hook_names=True,  # it displays the whole command of an unnamed hook
    ),
)

CURSOR = AgentInfo(
    "cursor",
    "Cursor",
    get_home=lambda: Path.home() / ".cursor",
    project_paths=(".cursor", ".cursorrules"),
    executables=("cursor", "cursor-agent"),
    server=ServerConfig(
        (".cursor/mcp.json",),
        # Cursor does not always start a server in the project's directory.
        entry={"type": "stdio", "command": "dreamd", "args": ["-C", "${workspaceFolder}", "mcp"]},
        is_entry_portable=False,
        manual_step="Enable the dreamd server in Cursor's MCP settings.",
    ),
    hooks=HookProtocol(
        ".cursor/hooks.json",
        command="if printenv CURSOR_VERSION >/dev/null; then {hook} --agent cursor 2>/dev/null || echo '{{}}'; fi",
        event_names={"start": "sessionStart", "prompt": "beforeSubmitPrompt", "edit": "postToolUse", "stop": "stop"},
        edit_tool_pattern="^Write$",
        output_formats={
            "start": "additional_context",
            "prompt": "additional_context",
            "edit": "additional_context",
            "stop": "followup_message",
        },
        empty_output="{}",  # it logs a failure if stdout is empty
        directory_variable="CURSOR_PROJECT_DIR",
        has_hook_groups=False,
        sends_loop_count=True,
        manual_step="Trust this workspace if Cursor asks.",
    ),
    file_headers={".cursor/hooks.json": {"version": 1}},
)

# OpenCode has no hooks that run a command, only plugins, which differ between its versions 1 and 2.
OPENCODE = AgentInfo(
    "opencode",
    "OpenCode",
    get_home=lambda: get_xdg_home("CONFIG") / "opencode",
    project_paths=(".opencode", "opencode.json", "opencode.jsonc"),
    executables=("opencode", "opencode2"),
    server=ServerConfig(
        ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
        entry={"type": "local", "command": ["dreamd", "mcp"]},
        key_paths=(("mcp",), ("mcp", "servers")),  # version 1 reads the first, and version 2 both
        environment_key="environment",
    ),
    file_headers={"opencode.json": {"$schema": "https://opencode.ai/config.json"}},
)

AGENTS = (CLAUDE, CODEX, GEMINI, CURSOR, OPENCODE)
HOOK_PROTOCOLS = frozendict({agent.name: agent.hooks for agent in AGENTS if agent.hooks})


def detect_agents(root: Path) -> list[AgentInfo]:
    """Return Claude Code, and each other agent that the user or the repository at `root` has."""
    return [
        agent
        for agent in AGENTS
        if agent is CLAUDE
        or agent.get_home().is_dir()
        or any((root / name).exists() for name in agent.project_paths)
        or any(map(shutil.which, agent.executables))
    ]


def find_auto_memory(project: Project) -> str | None:
    """Return a glob for the notes that Claude Code has written for `project`, or None if there are none."""
    directory = _read_auto_memory_setting(project)
    if directory is None or not directory.is_dir():
        pattern = re.sub("[^A-Za-z0-9]", "-", str(project.registration.root))
        if len(pattern) > _MAX_CLAUDE_PROJECT_NAME_LENGTH:
            pattern = f"{pattern[:_MAX_CLAUDE_PROJECT_NAME_LENGTH]}*"
        directory = next((CLAUDE.get_home() / "projects").glob(f"{pattern}/memory"), None)
    if directory is None:
        return None
    # The setting can name the memory directory itself, whose entries are not new notes.
    if directory.resolve() in (tree.resolve() / project.memory_directory for tree, _ in project.list_working_trees()):
        return None
    return f"{glob.escape(str(directory))}/*.md"


def is_auto_memory_enabled(project: Project) -> bool:
    if os.environ.get("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "").lower() in ("1", "true"):
        return False
    return next(_iter_claude_settings(project, "autoMemoryEnabled"), True) is not False


def _read_auto_memory_setting(project: Project) -> Path | None:
    for value in _iter_claude_settings(project, "autoMemoryDirectory"):
        if isinstance(value, str) and value.startswith(("/", "~/")):  # Claude Code ignores a relative path
            return Path(value).expanduser()
    return None


def _iter_claude_settings(project: Project, key: str) -> Iterator[object]:
    """Yield the value of `key` in each of Claude Code's settings files that has it, highest precedence first."""
    for path in (
        *_CLAUDE_MANAGED_SETTINGS,
        project.root / ".claude/settings.local.json",
        project.registration.root / ".claude/settings.local.json",
        project.root / CLAUDE_SETTINGS_FILE,
        CLAUDE.get_home() / "settings.json",
    ):
        with suppress(OSError, ValueError, KeyError, TypeError):
            yield json.loads(path.read_bytes())[key]
