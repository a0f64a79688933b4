"""Parses an agent's hook input, selects the memory to show it, and formats the hook's output.

The agent blocks on each hook, so whatever the prompt hook does not need is imported lazily.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dreamd.integrations.agents import HOOK_PROTOCOLS, HOOK_TIMEOUT_SECONDS, HookEvent, HookProtocol
from dreamd.paths import PROMPTS_DIRECTORY, get_xdg_home
from dreamd.text import escape_invisible, make_short_id, truncate_text
lazy from dreamd.git.objects import list_tree, read_blobs, resolve_commit
lazy from dreamd.memory.snapshot import INDEX_NAMES, Memory
lazy from dreamd.project import Project, find_global_project
lazy from dreamd.review.state import list_unreviewed_notes
lazy from dreamd.search.browse import get_shareable_text
lazy from dreamd.search.index import open_search_index, update_search_index
lazy from dreamd.search.query import MAX_HOOK_ENTRIES, find_mentions_of_path, find_relevant_hits
lazy from dreamd.search.records import UNREVIEWED_ADVICE, SearchRecord, build_search_record, has_expired
lazy from dreamd.secrets.scanner import mask_secret_name

_PATCHED_FILE = re.compile(r"^\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)", re.MULTILINE)
# Only in a scripted run, Gemini CLI prepends the start hook's output to the prompt, with its angle brackets escaped.
_START_CONTEXT = re.compile(r"<hook_context>[^<]*</hook_context>\s*")
_MACHINE_PROMPT_SOURCES = ("system", "loop_wakeup", "schedule_wakeup")  # Claude Code's notifications and timers

# How much of a changed memory a hook may index, so that it finishes well within its timeout.
_MAX_INDEX_BYTES_AT_START, _MAX_INDEX_BYTES = 2_000_000, 100_000

# In code units of `output_encoding`. Claude Code truncates a hook's output at 10,000 characters, Codex at 10,000 bytes.
_MAX_OUTPUT_LENGTH = 9_500
_MAX_NOTES_LENGTH, _MAX_GLOBAL_INDEX_LENGTH, _MAX_GLOBAL_ENTRIES_LENGTH = 1_500, 800, 2_200
_ENTRY_WIDTH = 600  # three entries are about 500 tokens
_NOTE_WIDTH = 240
_PREFERENCES_TOPIC = "preferences.md"
_GLOBAL_ENTRIES_HEADING = "The user's approved preferences, which hold in every project:\n"
_STALE_CHECKOUT_WARNING = "The memory files in this checkout differ from the approved ones, so use that command."

_REPLIES_BEFORE_REMINDER = 4  # a correction takes a few turns to occur
_REPLY_LINE = "reply"
_MAX_TRANSCRIPT_HEADER_BYTES = 1_000_000
_STARTUP_ALLOWANCE_SECONDS = 1.5  # the part of a hook's timeout that passes before and after `run_hook_event`
_LOG_RETENTION_SECONDS = 30 * 24 * 3600


class HookInput(NamedTuple):
    conversation_id: str = ""  # differs between an agent and its subagents
    directory: str = ""
    prompt: str = ""
    edited_files: tuple[str, ...] = ()  # absolute, or relative to `directory`
    is_context_reset: bool = False  # after a clear or a compaction, the model no longer has what it was shown
    is_stop_final: bool = False  # a hook has already continued this turn, or the user aborted it
    is_resumed: bool = False  # the model still has the start hook's earlier output
    is_scripted: bool = False  # a program reads the last reply
    transcript_path: str = ""


class _HookResult(NamedTuple):
    context: str = ""
    log_lines: Iterable[str] = ()  # to append to the conversation's log once the agent has `context`


class _ConversationLog:
    """A cache file with a line for each reply, and each entry or section shown. Concurrent hooks only append to it."""

    def __init__(self, project: Project, conversation_id: str) -> None:
        name = make_short_id(project.common_directory, project.memory_directory, conversation_id)
        self._path = get_xdg_home("CACHE") / "dreamd" / "conversations" / name

    def read_lines(self) -> list[str]:
        try:
            return self._path.read_text(errors="replace").split()
        except OSError:
            return []

    def append_lines(self, lines: Iterable[str]) -> None:
        with suppress(OSError):  # in a sandbox, showing an entry twice is better than never
            self._path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path.parent.mkdir(exist_ok=True, mode=0o700)
            with self._path.open("a") as file:
                file.write("".join(f"{line}\n" for line in lines))

    def delete_file(self) -> None:
        with suppress(OSError):
            self._path.unlink()

    def delete_expired_logs(self) -> None:
        with suppress(OSError):
            for path in self._path.parent.iterdir():
                if path.stat().st_mtime < time.time() - _LOG_RETENTION_SECONDS:  # mtime does not follow dreamd.clock
                    path.unlink()


def parse_hook_input(agent: str, text: str) -> HookInput:
    """Parse the JSON `text` that `agent` sent on stdin. A field that is missing or has the wrong type stays empty."""
    protocol = HOOK_PROTOCOLS[agent]
    try:
        fields = _coerce_to_dict(json.loads(text.removeprefix("\ufeff")))
    except ValueError, RecursionError:
        fields = {}

    # Grok runs Claude Code's hooks, and sends the field names in camel case.
    session_id = _find_string(*map(fields.get, ("conversation_id", "session_id", "sessionId")))
    subagent_id = _find_string(fields.get("agent_id"))

    variable_value = protocol.directory_variable and os.environ.get(protocol.directory_variable)
    roots = fields.get("workspace_roots")
    first_root = roots[0] if isinstance(roots, list) and roots else None

    tool_input = _coerce_to_dict(fields.get("tool_input") or fields.get("toolInput"))
    if protocol.sends_patches:
        files = [name.strip() for name in _PATCHED_FILE.findall(_find_string(tool_input.get("command")))]
    else:
        files = [_find_string(*map(tool_input.get, ("file_path", "notebook_path", "path")))]

    if protocol.sends_loop_count:
        is_stop_final = bool(fields.get("loop_count")) or fields.get("status") in ("aborted", "error")
    else:
        is_stop_final = fields.get("stop_hook_active") is True or fields.get("stopHookActive") is True

    prompt, context_count = _START_CONTEXT.subn("", _find_string(fields.get("prompt")))
    if fields.get("source") in _MACHINE_PROMPT_SOURCES:
        prompt = ""

    return HookInput(
        conversation_id=f"{session_id}/{subagent_id}" if subagent_id else session_id,
        directory=variable_value or _find_string(first_root, fields.get("cwd")),
        prompt=prompt,
        edited_files=tuple(name for name in dict.fromkeys(files) if name),
        is_context_reset=fields.get("source") in ("clear", "compact"),
        is_stop_final=is_stop_final,
        is_resumed=protocol.retains_start_context and fields.get("source") == "resume",
        is_scripted=bool(context_count) or os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk-"),
        transcript_path=_find_string(fields.get("transcript_path")),
    )


def run_hook_event(
    agent: str, event: HookEvent, hook_input: HookInput, project: Project, send_context: Callable[[str], None]
) -> None:
    """Pass the text for the model's context, which may be empty, to `send_context`. Then record what was shown."""
    deadline = time.monotonic() + HOOK_TIMEOUT_SECONDS[event] - _STARTUP_ALLOWANCE_SECONDS
    log = _ConversationLog(project, hook_input.conversation_id)
    match event:
        case "start" | "subagent":
            result = _handle_start(hook_input, project, log, HOOK_PROTOCOLS[agent])
        case "prompt":
            result = _handle_prompt(hook_input, project, log)
        case "edit":
            result = _handle_edit(hook_input, project, log)
        case "stop":
            result = _HookResult(_handle_stop(hook_input, log))
    send_context(result.context)
    # The agent discards the output of a hook that exceeds its timeout, so those entries must be shown again.
    if result.log_lines and hook_input.conversation_id and time.monotonic() < deadline:
        log.append_lines(result.log_lines)


def format_hook_output(agent: str, event: HookEvent, context: str) -> str:
    """Return the output that makes `agent` show `context` to its model. It never allows or denies a tool or prompt."""
    protocol = HOOK_PROTOCOLS[agent]
    if not context:
        return protocol.empty_output
    match protocol.output_formats.get(event, "hook_specific"):
        case "text":
            return context
        case "block_decision":
            # For such an agent, the only way to continue a turn: it blocks the stop, and `reason` is the next prompt.
            return json.dumps({"decision": "block", "reason": context})
        case "additional_context" | "followup_message" as key:
            return json.dumps({key: context})
        case "hook_specific":
            output = {"hookEventName": protocol.event_names[event], "additionalContext": context}
            return json.dumps({"hookSpecificOutput": output})


def _coerce_to_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _find_string(*values: object) -> str:
    """Return the first non-empty string in `values`, or an empty string."""
    text = next((value for value in values if isinstance(value, str) and value), "")
    return text.encode(errors="replace").decode()  # JSON allows a lone surrogate, which no file or database accepts


def _handle_start(
    hook_input: HookInput, project: Project, log: _ConversationLog, protocol: HookProtocol
) -> _HookResult:
    """Return the approved index, the global memory and the unreviewed notes. After a resume, only what has changed."""
    if hook_input.is_context_reset or not hook_input.conversation_id:
        log.delete_file()
    log.delete_expired_logs()

    encoding, sections = protocol.output_encoding, []
    if global_project := find_global_project(project):
        heading = "Global memory. `dreamd show --global TOPIC` prints a topic.\n\n"
        sections.append(
            _truncate_lines(heading + _read_approved_index(global_project), _MAX_GLOBAL_INDEX_LENGTH, encoding)
        )
        if entries := _format_global_entries(global_project):
            sections.append(_truncate_lines(_GLOBAL_ENTRIES_HEADING + entries, _MAX_GLOBAL_ENTRIES_LENGTH, encoding))
    if notes := list_unreviewed_notes(project):
        lines = (f"- {truncate_text(escape_invisible(note.text), _NOTE_WIDTH)}\n" for note in reversed(notes))
        heading = f"Unreviewed notes, newest first. {UNREVIEWED_ADVICE}\n"
        sections.append(_truncate_lines(heading + "".join(lines), _MAX_NOTES_LENGTH, encoding))
    remaining_length = _MAX_OUTPUT_LENGTH - _measure_text("".join(sections), encoding)
    sections.insert(0, _truncate_lines(_format_index(project), remaining_length, encoding))
    update_search_index(project, _MAX_INDEX_BYTES_AT_START)

    shown_ids = log.read_lines() if hook_input.is_resumed else []
    new_sections = {key: section for section in sections if (key := make_short_id(section)) not in shown_ids}
    return _HookResult("\n".join(new_sections.values()), new_sections.keys())


def _handle_prompt(hook_input: HookInput, project: Project, log: _ConversationLog) -> _HookResult:
    hits = []
    for searched_project in filter(None, (project, find_global_project(project))):
        with open_search_index(searched_project, _MAX_INDEX_BYTES) as search_index:
            hits += find_relevant_hits(hook_input.prompt, search_index, project.settings)
    hits.sort(key=lambda hit: hit.score, reverse=True)
    records = [hit.record for hit in hits[:MAX_HOOK_ENTRIES]]
    return _format_new_records("Approved memory that may bear on this:", records, log)


def _handle_edit(hook_input: HookInput, project: Project, log: _ConversationLog) -> _HookResult:
    directory = Path(hook_input.directory or project.root)
    paths = [path for name in hook_input.edited_files if (path := _find_repo_path(project, directory / name))]
    if not paths:
        return _HookResult()
    with open_search_index(project, _MAX_INDEX_BYTES) as search_index:
        records = [*find_mentions_of_path(path, search_index) for path in paths]
    heading = f"Approved memory that names {escape_invisible(', '.join(paths[:3]))}:"
    return _format_new_records(heading, records, log)


def _handle_stop(hook_input: HookInput, log: _ConversationLog) -> str:
    """Count this reply, and return the reminder to save notes once in a conversation."""
    reply_count = log.read_lines().count(_REPLY_LINE) + 1
    if hook_input.is_stop_final or reply_count > _REPLIES_BEFORE_REMINDER:
        return ""
    # In a scripted run, the answer to the reminder would replace the reply that a program reads.
    if hook_input.is_scripted or _is_codex_exec(hook_input.transcript_path):
        return ""
    log.append_lines([_REPLY_LINE])
    if reply_count < _REPLIES_BEFORE_REMINDER:
        return ""
    return (PROMPTS_DIRECTORY / "agents/closing.txt").read_text().strip()


def _is_codex_exec(transcript_path: str) -> bool:
    """Return whether `codex exec` started the conversation, which only the transcript's first record shows."""
    with suppress(OSError, ValueError, KeyError, TypeError), Path(transcript_path).open("rb") as file:
        return bool(json.loads(file.readline(_MAX_TRANSCRIPT_HEADER_BYTES))["payload"]["source"] == "exec")
    return False


def _format_new_records(heading: str, records: list[SearchRecord], log: _ConversationLog) -> _HookResult:
    """Format the first few of `records` that are not in `log`."""
    shown_ids = set(log.read_lines())
    new_records = list({record.id: record for record in records if record.id not in shown_ids}.values())
    new_records = new_records[:MAX_HOOK_ENTRIES]
    if not new_records:
        return _HookResult()
    lines = [heading, *(f"- {record.format_for_agent(_ENTRY_WIDTH)}" for record in new_records)]
    return _HookResult("\n".join(lines), [record.id for record in new_records])


def _find_repo_path(project: Project, path: Path) -> str | None:
    """Return `path` relative to the innermost working tree that contains it, since working trees can be nested."""
    path = path.resolve()
    trees = {tree.resolve() for tree, _ in project.list_working_trees()}
    return next((path.relative_to(tree).as_posix() for tree in (path, *path.parents) if tree in trees), None)


def _format_global_entries(project: Project) -> str:
    """Return a line for each approved entry that is current and may be shared, with the preferences topic first."""
    if not project.get_approved_tip():
        return ""
    memory = project.load_approved_memory()
    paths = sorted(memory.topic_paths, key=lambda path: path != _PREFERENCES_TOPIC)
    entries = [entry for path in paths for entry in memory.list_entries(path) if not entry.is_sensitive]
    return "".join(
        f"- {build_search_record(memory, entry).format_for_agent(_ENTRY_WIDTH, with_reasons=False)}\n"
        for entry in entries
        if not has_expired(entry.fields.get("expires"))
    )


def _format_index(project: Project) -> str:
    heading = f"Approved memory, in {project.memory_directory}/ on {project.base}. `dreamd show TOPIC` prints a topic."
    tip, head = project.get_approved_tip(), resolve_commit(project.git, "HEAD")
    if tip and tip != head and (not head or project.list_memory_files(head) != project.list_memory_files(tip)):
        heading += f" {_STALE_CHECKOUT_WARNING}"
    return f"{heading}\n\n{_read_approved_index(project)}"


def _read_approved_index(project: Project) -> str:
    """Return the index, or else a list of topic files, from the base branch: a feature branch's may be stale."""
    if not (tip := project.get_approved_tip()):
        return ""
    files = list_tree(project.git, tip, project.memory_directory, recursive=False)
    files_by_name = {path.rpartition("/")[2].lower(): file for path, file in files.items() if file.is_regular}
    for name in INDEX_NAMES:
        if name in files_by_name:
            (data,) = read_blobs(project.git, [files_by_name[name].sha])
            memory = Memory(project.memory_directory, {name: data})
            if memory.index and (pinned_paths := {rule.path for rule in memory.index.top_rules}):
                pinned_files = {
                    path: file for path, file in project.list_memory_files(tip).items() if path in pinned_paths
                }
                memory = Memory.from_files(project.memory_directory, project.read_files(pinned_files) | {name: data})
            return escape_invisible(get_shareable_text(memory, name).replace("\r", ""))
    return "".join(f"- {escape_invisible(mask_secret_name(path))}\n" for path in files if path.endswith(".md"))


def _measure_text(text: str, encoding: str) -> int:
    """Return the length of `text` in code units of `encoding`."""
    return len(text.encode(encoding, "replace")) // len(" ".encode(encoding))


def _truncate_lines(text: str, max_length: int, encoding: str) -> str:
    """Return the leading lines of `text` that fit in `max_length` code units of `encoding`."""
    if _measure_text(text, encoding) <= max_length:
        return text
    notice = "\n(There is more: use `dreamd show` or `dreamd search`.)\n"
    max_bytes = (max_length - len(notice)) * len(" ".encode(encoding))
    return text.encode(encoding, "replace")[:max_bytes].decode(encoding, "ignore").rpartition("\n")[0] + notice
