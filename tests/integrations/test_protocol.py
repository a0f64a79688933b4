"""Parsing of each agent's hook input, and formatting of its hook output."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd.integrations.agents import HOOK_PROTOCOLS
from dreamd.integrations.hooks import HookInput, format_hook_output, parse_hook_input

PATCH = (
    "*** Begin Patch\n*** Update File: src/a.py\n*** Move to: src/b c.py\n@@\n-old\n+*** Add File: quoted.py\n"
    " *** Add File: context.py\n*** Add File: new.py\r\n+x\n*** Delete File: src/a.py\n*** End Patch\n"
)


@pytest.fixture(autouse=True)
def clear_directory_variables(monkeypatch):
    for name in ("GEMINI_PROJECT_DIR", "CURSOR_PROJECT_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("agent", "fields", "expected"),
    [
        ("claude", {"session_id": "s", "cwd": "/app", "prompt": "Why?"}, HookInput("s", "/app", "Why?")),
        ("claude", {"session_id": "s", "agent_id": "a"}, HookInput("s/a")),
        ("claude", {"tool_input": {"file_path": "/app/a.py"}}, HookInput(edited_files=("/app/a.py",))),
        ("claude", {"tool_input": {"notebook_path": "/a.ipynb"}}, HookInput(edited_files=("/a.ipynb",))),
        ("claude", {"source": "compact"}, HookInput(is_context_reset=True)),
        ("claude", {"source": "resume"}, HookInput(is_resumed=True)),
        ("gemini", {"source": "resume"}, HookInput()),
        ("claude", {"source": "user", "prompt": "Why?"}, HookInput(prompt="Why?")),
        ("claude", {"source": "system", "prompt": "A task has ended."}, HookInput()),
        ("gemini", {"prompt": "<hook_context>a\nb</hook_context>\n\nWhy?"}, HookInput(prompt="Why?", is_scripted=True)),
        ("claude", {"stop_hook_active": True}, HookInput(is_stop_final=True)),
        ("claude", {"sessionId": "grok", "stopHookActive": True}, HookInput("grok", is_stop_final=True)),
        ("claude", {"prompt": "Half \ud83d"}, HookInput(prompt="Half ?")),
        ("codex", {"tool_input": {"command": PATCH}}, HookInput(edited_files=("src/a.py", "src/b c.py", "new.py"))),
        ("gemini", {"source": "clear"}, HookInput(is_context_reset=True)),
        ("gemini", {"tool_input": {"file_path": "a.py"}}, HookInput(edited_files=("a.py",))),
        ("cursor", {"conversation_id": "c", "workspace_roots": ["/app"], "cwd": "/app/src"}, HookInput("c", "/app")),
        ("cursor", {"status": "completed", "loop_count": 0}, HookInput()),
        ("cursor", {"status": "completed", "loop_count": 1}, HookInput(is_stop_final=True)),
        ("cursor", {"status": "aborted", "loop_count": 0}, HookInput(is_stop_final=True)),
    ],
)
def test_hook_input_is_parsed(agent, fields, expected):
    assert parse_hook_input(agent, json.dumps(fields)) == expected


def test_directory_variable_takes_precedence_over_cwd(monkeypatch):
    for name in ("claude", "gemini", "cursor"):
        monkeypatch.setenv(f"{name.upper()}_PROJECT_DIR", f"/{name}")

    directories = [parse_hook_input(agent, '{"cwd": "/cwd"}').directory for agent in HOOK_PROTOCOLS]
    assert directories == ["/claude", "/cwd", "/gemini", "/cursor"]


@pytest.mark.parametrize("text", ["", "[]", "null", "{", "[" * 100_000, "9" * 10_000], ids=lambda text: text[:4])
def test_non_object_input_is_parsed_as_empty(text):
    assert {parse_hook_input(agent, text) for agent in HOOK_PROTOCOLS} == {HookInput()}


FIELD_NAMES = st.sampled_from(
    "session_id agent_id cwd workspace_roots prompt tool_input file_path command source status loop_count".split()
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=2) | st.dictionaries(FIELD_NAMES, children, max_size=3),
    max_leaves=4,
)


@given(st.sampled_from(list(HOOK_PROTOCOLS)), st.dictionaries(FIELD_NAMES, JSON_VALUES))
def test_arbitrary_field_values_are_parsed_to_the_declared_types(agent, fields):
    hook_input = parse_hook_input(agent, json.dumps(fields))

    assert list(map(type, hook_input)) == [str, str, str, tuple, bool, bool, bool, bool, str]
    assert all(isinstance(name, str) for name in hook_input.edited_files)


def build_hook_specific_output(event_name):
    return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": "Hi"}}


@pytest.mark.parametrize(
    ("agent", "event", "expected"),
    [
        ("claude", "prompt", build_hook_specific_output("UserPromptSubmit")),
        ("claude", "edit", build_hook_specific_output("PreToolUse")),
        ("claude", "stop", build_hook_specific_output("Stop")),
        ("claude", "subagent", build_hook_specific_output("SubagentStart")),
        ("codex", "start", build_hook_specific_output("SessionStart")),
        ("codex", "prompt", build_hook_specific_output("UserPromptSubmit")),
        ("codex", "edit", build_hook_specific_output("PreToolUse")),
        ("codex", "stop", {"decision": "block", "reason": "Hi"}),
        ("gemini", "start", build_hook_specific_output("SessionStart")),
        ("gemini", "prompt", build_hook_specific_output("BeforeAgent")),
        ("gemini", "edit", build_hook_specific_output("AfterTool")),
        ("gemini", "stop", {"decision": "block", "reason": "Hi"}),
        ("cursor", "start", {"additional_context": "Hi"}),
        ("cursor", "prompt", {"additional_context": "Hi"}),
        ("cursor", "edit", {"additional_context": "Hi"}),
        ("cursor", "stop", {"followup_message": "Hi"}),
    ],
)
def test_output_has_the_format_of_the_agent_and_event(agent, event, expected):
    assert json.loads(format_hook_output(agent, event, "Hi")) == expected


def test_claude_start_output_is_plain_text_and_empty_output_depends_on_the_agent():
    assert format_hook_output("claude", "start", "Hi\n") == "Hi\n"
    assert [format_hook_output(agent, "stop", "") for agent in HOOK_PROTOCOLS] == ["", "", "{}", "{}"]
