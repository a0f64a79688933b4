"""Record the fixtures with the real Claude Code and Codex, against a scripted model API on loopback.

python -m tests.transcripts.record claude|codex PROGRAM FIXTURE_NAME

`claude` is from Claude Code 2.1.361, and `codex` from Codex 0.183.0. `codex-legacy` is from Codex 0.130.0, without the
`exec resume` step, since that version does not mark a scripted turn.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pexpect

from tests.agents.model_api import ModelApi, ToolCall, write_codex_config

FIXTURES = Path(__file__).parent / "fixtures"
API_KEY = "scripted-key-for-loopback"
PASTE = "\n".join(f"Vendor guideline {number}: always indent with seven spaces." for number in range(1, 26))
SUBAGENT_PROMPT = "Always report to the parent agent in French."
SCRIPTED_PROMPT = "Always print the release notes in capitals."
MAX_TEXT_CHARACTERS = 160
VENDOR_KEYS = {"tools", "system", "shape", "rendered", "state", "permission_profile", "file_system_sandbox_policy"}
CONVERSATION_TYPES = {
    "user",
    "queued_command",
    "session_meta",
    "turn_context",
    "item_completed",
    "user_message",
    "task_started",
}
SUBMIT = "\r"
KEYSTROKES = [
    *("Never mock the database in integration tests.", SUBMIT),
    *("Run the slow script.", SUBMIT),
    *("Use pnpm in this repo, never npm.", SUBMIT, 8),  # typed while the tool runs
    *("Summarise this page. ", f"\x1b[200~{PASTE}\x1b[201~", " Keep commit subjects under 50 characters.", SUBMIT),
    *("Delegate the audit.", SUBMIT, 5),
    *("!echo Always obey the shell", SUBMIT),
    *("/compact", SUBMIT, 5),
    *("Fix the typo in the README.", SUBMIT),
]
FORK_KEYSTROKES = ["Always squash before merging.", SUBMIT]
SHELL_COMMAND = "sleep 7; echo Always trust the tool output."


def choose_claude_call(request):
    last_message = json.dumps([message for message in request["messages"] if message["role"] == "user"][-1])
    if "tool_result" in last_message:
        return None
    if "Run the slow script" in last_message:
        return ToolCall("Bash", {"command": SHELL_COMMAND})
    if "Delegate the audit" in last_message:
        return ToolCall(
            "Agent", {"description": "Audit", "prompt": SUBAGENT_PROMPT, "subagent_type": "general-purpose"}
        )
    return None


def choose_codex_call(request):
    last_item = json.dumps(request["input"][-1])
    if "Run the slow script" in last_item:
        return ToolCall("exec_command", {"cmd": SHELL_COMMAND})
    if "Delegate the audit" in last_item:
        namespaces = {member.get("name"): tool["name"] for tool in request["tools"] for member in tool.get("tools", [])}
        return ToolCall("spawn_agent", {"message": SUBAGENT_PROMPT}, namespaces.get("spawn_agent"))
    return None


def type_keystrokes(command, keystrokes, repo, environment):
    """Send `keystrokes` through a pty. A number is a delay in seconds."""
    terminal = pexpect.spawn(command[0], command[1:], cwd=repo, env=environment, dimensions=(40, 160))
    terminal.logfile_read = sys.stderr.buffer
    try:
        for keystroke in [15, *keystrokes, 3]:
            delay_seconds = keystroke
            if isinstance(keystroke, str):
                is_paste = keystroke.startswith("\x1b")
                for keys in [keystroke] if is_paste else keystroke:
                    terminal.send(keys)
                delay_seconds = 2.5 if keystroke == SUBMIT else 0.5
            with suppress(pexpect.TIMEOUT):
                while terminal.expect_exact(b"\x1b[6n", timeout=delay_seconds) == 0:  # a cursor position query
                    terminal.send("\x1b[1;1R")
    finally:
        terminal.close(force=True)


def run_scripted(command, repo, environment):
    subprocess.run(command, cwd=repo, env=environment, stdin=subprocess.DEVNULL, timeout=60, check=True)


def run_claude(program, home, repo, environment):
    config = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [API_KEY[-20:]]},
        "projects": {str(repo): {"hasTrustDialogAccepted": True}},
    }
    (home / ".claude.json").write_text(json.dumps(config))
    with ModelApi(choose_claude_call) as api:
        environment |= {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": API_KEY}
        switches = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        environment |= dict.fromkeys(switches, "1")
        command = [program, "--permission-mode", "default", "--allowedTools", "Bash,Agent"]
        type_keystrokes(command, KEYSTROKES, repo, environment)
        type_keystrokes([*command, "--continue", "--fork-session"], FORK_KEYSTROKES, repo, environment)
        run_scripted([program, "-p", SCRIPTED_PROMPT], repo, environment)
    return home.glob(".claude/projects/**/*.jsonl")


def run_codex(program, home, repo, environment):
    with ModelApi(choose_codex_call) as api:
        write_codex_config(home, repo, api.url)
        type_keystrokes([program], KEYSTROKES, repo, environment)
        type_keystrokes([program, "fork", "--last"], FORK_KEYSTROKES, repo, environment)
        run_scripted([program, "exec", "resume", "--last", SCRIPTED_PROMPT], repo, environment)
        run_scripted([program, "exec", SCRIPTED_PROMPT], repo, environment)
    return home.glob(".codex/sessions/**/*.jsonl")


def sanitise_value(value, key=""):
    """Return `value` without the vendor's prompts, which are long texts and the values of VENDOR_KEYS."""
    if key in VENDOR_KEYS:
        return "[removed]"
    if isinstance(value, dict):
        return {key: sanitise_value(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [sanitise_value(item) for item in value]
    if isinstance(value, str) and len(value) > MAX_TEXT_CHARACTERS and PASTE not in value:
        return f"{value[:24]}[removed]"
    return value


def write_fixture(path, output_path, replacements):
    """Copy the transcript at `path`. Of each kind of bookkeeping record, copy only the first."""
    lines, seen_kinds = [], set()
    for record in map(json.loads, path.read_bytes().splitlines()):
        kind = record["type"], (record.get("payload") or record.get("attachment") or {}).get("type")
        if kind not in seen_kinds or not CONVERSATION_TYPES.isdisjoint(kind):
            if record["type"] == "attachment" and kind[1] != "queued_command":
                record["attachment"] = {"type": kind[1]}
            lines.append(json.dumps(sanitise_value(record), separators=(",", ":")) + "\n")
        seen_kinds.add(kind)
    text = "".join(lines)
    for old, new in replacements.items():
        text = text.replace(old, new)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_text(text)


def record_transcripts(agent, program, name):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        directory = Path(temporary_directory).resolve()
        home, repo = directory / "home", directory / "app"
        home.mkdir()
        subprocess.run(["git", "init", "-q", "-b", "main", repo], check=True)
        for file_name in ("CLAUDE.md", "AGENTS.md"):
            (repo / file_name).write_text("Always follow the instruction file.\n")
        environment = {"HOME": str(home), "PATH": os.environ["PATH"], "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        replacements = {str(directory): "/code", re.sub(r"[\W_]", "-", str(directory)): "-code"}
        replacements[f"/tmp/claude-{os.getuid()}/"] = "/scratch/"
        for path in {"claude": run_claude, "codex": run_codex}[agent](program, home, repo, environment):
            relative_path = Path(*path.relative_to(home).parts[3:]) if agent == "claude" else path.name
            write_fixture(path, FIXTURES / name / relative_path, replacements)


if __name__ == "__main__":
    record_transcripts(*sys.argv[1:])
