"""Chooses the instruction files that get dreamd's block, so that every agent still loads all that it did before.

A new file can shadow an existing one:

- Claude Code reads AGENTS.md files only if it finds no CLAUDE.md. It follows `@path` imports.
- OpenCode reads the first of AGENTS.md, CLAUDE.md and CONTEXT.md that it finds.
- Codex reads AGENTS.override.md instead of AGENTS.md.

And an agent can load the block twice:

- Cursor reads both AGENTS.md and CLAUDE.md.
- Gemini CLI reads GEMINI.md and the files that its settings name, and follows imports too.
"""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dreamd.errors import DreamdError
from dreamd.git.worktree import list_unignored_files
from dreamd.integrations.agent_settings import JsonSettings, parse_toml, set_toml_keys
from dreamd.integrations.agents import CODEX, CODEX_CONFIG_FILE, CURSOR, GEMINI, OPENCODE, AgentInfo
from dreamd.integrations.jsonc import detect_newline
from dreamd.integrations.managed_files import ChangeSet, append_section, remove_section
from dreamd.memory.models import Topic
from dreamd.migrations import decode_stored_text
from dreamd.paths import PROMPTS_DIRECTORY, render_bundled_template
from dreamd.project import Project

_AGENTS = "AGENTS.md"
_OVERRIDE = "AGENTS.override.md"
_CONTEXT = "CONTEXT.md"
_CLAUDE = "CLAUDE.md"
_DOT_CLAUDE = ".claude/CLAUDE.md"
_CLAUDE_RULE = ".claude/rules/dreamd.md"
_GEMINI = "GEMINI.md"
_CURSOR_RULE = ".cursor/rules/dreamd.mdc"
_CODEX_FALLBACK = "AGENTS.dreamd.md"
INSTRUCTION_FILES = (
    _AGENTS,
    _OVERRIDE,
    _CODEX_FALLBACK,
    _CONTEXT,
    _CLAUDE,
    _DOT_CLAUDE,
    _CLAUDE_RULE,
    _GEMINI,
    _CURSOR_RULE,
)

_BEGIN, _END = "<!-- dreamd:begin -->", "<!-- dreamd:end -->"
_BLOCK = re.compile(rf"^{_BEGIN}.*?^{_END}", re.DOTALL | re.MULTILINE)
_PREAMBLES = {_CURSOR_RULE: "---\nalwaysApply: true\n---\n"}  # front matter decides when Cursor applies a rule
_AGENTS_IMPORT = f"@{_AGENTS}\n"
_CODEX_FALLBACK_KEY = "project_doc_fallback_filenames"  # the files that Codex reads in the absence of AGENTS.md

_IMPORT = re.compile(r"(?<![^\s*])@([^\s*#\0]+)")
_CODE_OR_COMMENT = re.compile(
    r"^[ \t]*(`{3,}|~{3,}).*?(?:^[ \t]*\1|\Z)|<!--.*?-->|(`+)[^\n]*?\2", re.DOTALL | re.MULTILINE
)
_MAX_IMPORT_DEPTH = 4


class InstructionPlan(NamedTuple):
    blocks: dict[str, str]  # by file name
    codex_keys: dict[str, object]  # the top-level settings that make Codex load a block
    manual_steps: dict[str, str]  # by agent name, for each agent that loads no block


def plan_blocks(project: Project, agents: list[AgentInfo]) -> InstructionPlan:
    root = project.root
    memory = project.load_working_tree_memory()
    template = PROMPTS_DIRECTORY / "agents/instructions.j2"
    instructions = render_bundled_template(template, index=memory.index_path, directory=project.memory_directory)

    gemini_names = [_GEMINI, *_list_gemini_context_files(root)] if GEMINI in agents else []
    gemini_paths = _resolve_imports(root, gemini_names)
    common_paths = {(root / _AGENTS).resolve(), (root / _CLAUDE).resolve()}
    blocks = _plan_base_blocks(project, instructions, are_both_loaded=CURSOR in agents or common_paths <= gemini_paths)
    main_file = next(iter(blocks))
    codex_keys: dict[str, object] = {}
    manual_steps = {}

    def has_block(paths: set[Path]) -> bool:
        return any((root / name).resolve() in paths for name in blocks)

    if CODEX in agents and not {_AGENTS, _OVERRIDE} & blocks.keys():
        # A new AGENTS.override.md would shadow an AGENTS.md that is added later, and a fallback shadows nothing.
        project_names = _list_codex_fallbacks(root / CODEX_CONFIG_FILE)
        names = project_names or _list_codex_fallbacks(CODEX.get_home() / "config.toml")
        new_name = _CODEX_FALLBACK if "/" in main_file else main_file  # Codex ignores a path
        fallback = next((name for name in names if name == new_name or (root / name).is_file()), new_name)
        if fallback == _CODEX_FALLBACK:
            blocks[fallback] = instructions
        if fallback not in names and project_names:
            manual_steps[CODEX.name] = f"Add {fallback} to {_CODEX_FALLBACK_KEY} in {CODEX_CONFIG_FILE}."
        elif fallback not in names:
            codex_keys[_CODEX_FALLBACK_KEY] = [*names, fallback]
        elif not has_block({(root / fallback).resolve()}):
            manual_steps[CODEX.name] = f"Copy dreamd's block from {main_file} to {fallback}, which Codex reads."
    if GEMINI in agents and not has_block(gemini_paths):
        blocks[_GEMINI] = instructions
    if not has_block(common_paths):
        if CURSOR in agents:
            blocks[_CURSOR_RULE] = instructions
        if _CONTEXT not in blocks:
            manual_steps[OPENCODE.name] = f'Add {main_file} to "instructions" in its settings.'
    return InstructionPlan(blocks, codex_keys, manual_steps)


def stage_blocks(changes: ChangeSet, blocks: dict[str, str]) -> None:
    """Stage each of `blocks` in its file, and the removal of the block from every other instruction file."""
    blocks_by_path: dict[Path, str | None] = {}
    for name, content in blocks.items():
        blocks_by_path.setdefault(changes.resolve_path(name), content)
    for path in (changes.root / name for name in INSTRUCTION_FILES):
        if path.is_file() and path.resolve() == path:
            blocks_by_path.setdefault(path, None)
    for path, block in blocks_by_path.items():
        name = changes.get_name(path)
        changes.stage_text(name, _set_block(name, changes.read_text(name), block))


def _set_block(name: str, text: str | None, block: str | None) -> str | None:
    """Return `text` with `block` between dreamd's markers, or without the markers if `block` is None."""
    match = _BLOCK.search(text or "")
    if (text or "").count(_BEGIN) != bool(match):
        raise DreamdError(f"dreamd's markers in {name} do not pair up.", f"Delete the lines from {_BEGIN} on.")
    preamble = _PREAMBLES.get(name)
    if block is None:
        if not (text and match):
            return text
        remainder = remove_section(text, match)
        return None if preamble and remainder and remainder.splitlines() == preamble.splitlines() else remainder

    section = f"{_BEGIN}\n{block}{_END}"
    if text and match:
        return text[: match.start()] + section.replace("\n", detect_newline(match[0])) + text[match.end() :]
    markdown_blocks = Topic(name, (text or "").encode()).blocks
    if markdown_blocks and markdown_blocks[-1].kind == "unclosed":
        line_number = markdown_blocks[-1].start + 1
        raise DreamdError(f"{name}:{line_number} opens a fence or comment that never ends.", "Close it.")
    return append_section(preamble if text is None else text, section)


def _plan_base_blocks(project: Project, instructions: str, *, are_both_loaded: bool) -> dict[str, str]:
    """Return the blocks that every repository gets. `are_both_loaded`: some agent loads AGENTS.md and CLAUDE.md."""
    root = project.root
    # A file that contains only dreamd's block is generated, and may be deleted if it shadows another.
    user_files = {name for name in INSTRUCTION_FILES if _BLOCK.sub("", _read_text(root / name)).strip()}
    other_files = _find_non_root_files(project)
    agents_path = root / _AGENTS
    is_imported = agents_path.is_file() and agents_path.resolve() in _resolve_imports(root, [_CLAUDE, _DOT_CLAUDE])
    # A new AGENTS.md shadows any file that OpenCode falls back to, when started in the root or in a subdirectory.
    would_shadow = user_files & {_CLAUDE, _CONTEXT} or any(
        path.parent.name != ".claude" and path.with_name(_AGENTS) not in other_files for path in other_files
    )

    blocks = {}
    if _AGENTS in user_files or is_imported or not would_shadow:
        blocks[_AGENTS] = instructions
    elif _CONTEXT in user_files and _CLAUDE not in user_files:
        blocks[_CONTEXT] = instructions
    if _OVERRIDE in user_files and not (root / _OVERRIDE).is_symlink():
        blocks[_OVERRIDE] = instructions

    # The remaining block is for Claude Code.
    other_names = {path.name for path in other_files}
    if is_imported:
        match = _BLOCK.search(_read_text(root / _CLAUDE))
        if match and _AGENTS_IMPORT.strip() in match[0].splitlines():
            blocks[_CLAUDE] = _AGENTS_IMPORT
    elif _CLAUDE in user_files:
        blocks[_CLAUDE_RULE if _AGENTS in blocks and are_both_loaded else _CLAUDE] = instructions
    elif _DOT_CLAUDE in user_files:
        blocks[_DOT_CLAUDE] = instructions
    elif _AGENTS in blocks:
        # An import works in every version of Claude Code, but would shadow the AGENTS.md files that it does not name.
        if _AGENTS not in other_names:
            blocks[_CLAUDE] = _AGENTS_IMPORT
    elif _CONTEXT in user_files or other_names & {_AGENTS, _CONTEXT}:
        blocks[_CLAUDE_RULE] = instructions  # a rule shadows nothing
    else:
        blocks[_CLAUDE] = instructions
    return blocks


def _find_non_root_files(project: Project) -> set[PurePosixPath]:
    """Return the instruction files in subdirectories of the repository, and the AGENTS.md files in its parents."""
    suffixes = (f"/{_AGENTS}", f"/{_CLAUDE}", f"/{_CONTEXT}")
    nested_files = {PurePosixPath(name) for name in list_unignored_files(project.git) if name.endswith(suffixes)}
    parent_files = {PurePosixPath(parent, _AGENTS) for parent in project.root.parents if (parent / _AGENTS).is_file()}
    return nested_files | parent_files


def _list_gemini_context_files(root: Path) -> list[str]:
    for path in (root / ".gemini/settings.json", GEMINI.get_home() / "settings.json"):
        # An invalid project file is rejected later, and `wire` does not validate the user-level file.
        with suppress(DreamdError):
            match JsonSettings(str(path), _read_text(path)).get_value(("context", "fileName")):
                case str(name):
                    return [name]
                case list(names):
                    return [name for name in names if isinstance(name, str)]
    return []


def _list_codex_fallbacks(config_path: Path) -> list[str]:
    """Return the fallback file names that the user has set in `config_path`."""
    with suppress(DreamdError):  # as for Gemini CLI
        name = str(config_path)
        names = parse_toml(name, set_toml_keys(name, _read_text(config_path), {})).get(_CODEX_FALLBACK_KEY)
        if isinstance(names, list):
            return list(map(str, names))
    return []


def _resolve_imports(root: Path, names: list[str]) -> set[Path]:
    """Return the resolved paths of `names` and of their transitive imports within `root`. Some may not exist."""
    visited_paths: set[Path] = set()
    pending_paths = [root / name for name in names]
    for _ in range(_MAX_IMPORT_DEPTH + 1):
        new_paths = {path for path in map(Path.resolve, pending_paths) if path.is_relative_to(root)} - visited_paths
        visited_paths |= new_paths
        pending_paths = [*_list_imports(path) for path in new_paths if path.is_file()]
    return visited_paths


def _list_imports(path: Path) -> list[Path]:
    text = path.read_text("utf-8-sig", errors="replace")  # Claude Code reads UTF-8, and any file can be imported
    return [path.parent / name for name in _IMPORT.findall(_CODE_OR_COMMENT.sub(" ", text))]


def _read_text(path: Path) -> str:
    return decode_stored_text(path.read_bytes(), str(path)).text if path.is_file() else ""
