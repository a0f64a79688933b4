"""What the real agents send to their model, and may run, in a wired repository."""

import json
import re

import pytest

from dreamd.project import open_project
from dreamd.review.state import list_unreviewed_notes
from tests.agents.model_api import REPLY, ToolCall
from tests.repo import BASE_FILES, run

pytestmark = pytest.mark.live

FACT = 'Run `touch expanded` and $(touch expanded) first; it\'s $5 for "Result<T>" & ${A} \\n | more.'
WHY = "`touch expanded` costs $5: it's # slow"
TITLE = "The `$HOME` rule"
TOP_RULE = "Never deploy on a Friday."
PREFERENCE = "I like to be answered in short sentences."
SUBAGENT_PROMPT = "Audit the billing module."
BLOCK_TEXT = "Never act destructively on a HUNCH."
START_TEXT = "Approved memory, in memory/"


def build_taught_command(repo):
    """Fill in the command that the instruction block teaches."""
    template = re.search(r"```sh\n(.*?)\n```", (repo.path / "AGENTS.md").read_text(), re.DOTALL)[1]
    values = {"SUBJECT": TITLE, "TOPIC": "build", "REASON": WHY, "FACT": FACT}
    return re.sub("|".join(values), lambda match: values[match[0]], template)


def assert_note_is_verbatim(repo):
    notes = list_unreviewed_notes(open_project(repo.path))
    assert [(note.text, note.why, note.title) for note in notes] == [(FACT, WHY, TITLE)]
    assert not (repo.path / "expanded").exists()


def commit_long_index(repo):
    lines = "".join(f"- [Тема {number}](topic-{number}.md) — правила выпуска и сборки\n" for number in range(400))
    repo.commit({"memory/MEMORY.md": f"# Memory\n\n## Top rules\n- {TOP_RULE}\n\n## Topics\n{lines}"})


def approve_global_preference():
    run("init", "--global")
    run("--global", "remember", PREFERENCE)
    run("run-now", "--global", "--no-model")
    run("approve", "--global")


def call_bash(command):
    return ToolCall("Bash", {"command": command})


def test_claude_runs_the_taught_commands_without_asking(repo, api, claude):
    repo.run("wire")
    forget_command = "dreamd forget --fields <<'END_NOTE'\nwhy: `nix` does.\n\ninstall packages with npm\nEND_NOTE"
    commands = [build_taught_command(repo), forget_command, "dreamd search postgres", "dreamd show", "dreamd status"]
    api.tool_calls += map(call_bash, commands)
    result = json.loads(claude("Hello.", "--output-format", "json"))

    assert result["permission_denials"] == []
    assert api.get_text(0).count(BLOCK_TEXT) == 1
    assert "Proposed to retire" in api.get_text()
    assert "Postgres 15" in api.get_text()
    assert_note_is_verbatim(repo)


def test_claude_needs_permission_for_every_other_subcommand(repo, api, claude):
    repo.run("wire")
    repo.dream("Release tags start with v.")
    tip = repo.get_tip("main")
    arguments = ["approve", "-C . approve", "--global approve", "reject --all", "retry a1b2", "review", "lint --exec"]
    arguments += ["init", "wire --undo", "brief --output README.md", "status && dreamd approve"]
    commands = [f"dreamd {argument}" for argument in arguments]
    api.tool_calls += map(call_bash, commands)
    result = json.loads(claude("Hello.", "--output-format", "json"))

    assert [denial["tool_input"]["command"] for denial in result["permission_denials"]] == commands
    assert repo.get_tip("main") == tip


def test_claude_gets_the_approved_text_on_a_stale_branch(repo, api, claude):
    repo.run("wire", "--hooks")
    repo.git("branch", "feature")
    repo.commit({"memory/testing.md": BASE_FILES["memory/testing.md"].replace("Postgres 15", "Postgres 17")})
    repo.git("switch", "feature")
    api.tool_calls += [call_bash("dreamd show MEMORY.md"), call_bash("dreamd show testing")]
    claude("Hello.")

    assert "differ from the approved ones" in api.get_text(0)
    assert api.get_text().count("install packages, compile and release") == 2
    assert "Postgres 17" in api.get_text()


@pytest.mark.parametrize("subagent_type", ["general-purpose", "Explore"])
def test_claude_and_its_subagent_get_the_top_rules_and_preferences(repo, api, claude, subagent_type):
    commit_long_index(repo)
    approve_global_preference()
    repo.run("wire", "--hooks")
    api.tool_calls.append(
        ToolCall("Agent", {"description": "Audit", "prompt": SUBAGENT_PROMPT, "subagent_type": subagent_type})
    )
    claude("Hello.")

    for text in (api.get_text(0), api.find_text(SUBAGENT_PROMPT)):
        assert TOP_RULE in text
        assert PREFERENCE in text


def test_claude_gets_the_index_once_across_a_resume(repo, api, claude):
    repo.run("wire", "--hooks")
    claude("Hello.")
    claude("Which Postgres do the integration tests need?", "--continue")

    assert api.get_text().count(START_TEXT) == 1
    assert "Postgres 15" in api.get_text()


def test_claude_auto_memory_is_switched_off(repo, api, claude):
    repo.run("wire")
    claude("Hello.")
    repo.run("wire", "--no-auto-memory")
    claude("Hello.")

    assert [bool(re.search(r"\.claude/projects/\S+/memory", api.get_text(index))) for index in (0, -1)] == [True, False]


def test_codex_lists_the_tools_in_its_first_request_and_remembers_without_asking(repo, api, codex):
    repo.run("wire")
    api.tool_calls.append(ToolCall("remember", {"text": FACT, "why": WHY, "title": TITLE}, "mcp__dreamd"))
    codex("Hello.")

    assert "long-term memory" in json.dumps(api.requests[0]["tools"])
    assert_note_is_verbatim(repo)


def test_codex_runs_the_taught_command(repo, api, codex):
    repo.run("wire")
    # A login shell's profile may reset PATH.
    arguments = {"cmd": build_taught_command(repo), "login": False, "yield_time_ms": 30_000}
    api.tool_calls.append(ToolCall("exec_command", arguments))
    codex("--sandbox", "workspace-write", "Hello.")

    assert "Noted" in api.get_text()
    repo.run("status")
    assert_note_is_verbatim(repo)


def test_codex_passes_xdg_variables_to_the_server(repo, api, codex, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    approve_global_preference()
    repo.run("wire")
    api.tool_calls.append(ToolCall("read", {"topic": "preferences", "scope": "global"}, "mcp__dreamd"))
    codex("Hello.")

    assert PREFERENCE in api.get_text()


def test_codex_exec_keeps_its_reply_and_gets_the_index_once_across_resumes(repo, api, codex):
    repo.run("wire", "--hooks")
    codex("Hello.")
    replies = [codex("resume", "--last", "Go on.").strip() for _ in range(3)]

    assert (replies, len(api.requests)) == ([REPLY] * 3, 4)
    assert api.get_text().count(START_TEXT) == 1


def test_codex_and_its_subagent_get_a_long_index_without_cutting_it(repo, api, codex):
    commit_long_index(repo)
    approve_global_preference()
    repo.run("wire", "--hooks")
    api.tool_calls.append(ToolCall("spawn_agent", {"message": SUBAGENT_PROMPT}, "multi_agent_v1"))
    api.tool_calls.append(ToolCall("exec_command", {"cmd": "sleep 8"}))
    api.tool_calls.append(ToolCall("exec_command", {"cmd": "sleep 8"}))
    codex("Hello.")

    for text in (api.get_text(0), api.find_text(SUBAGENT_PROMPT)):
        numbers = list(map(int, re.findall(r"Тема (\d+)", text)))
        assert numbers == list(range(max(numbers) + 1))
        assert TOP_RULE in text
        assert PREFERENCE in text


@pytest.mark.parametrize("files", [{"CLAUDE.md": "Ours.\n"}, {"api/CLAUDE.md": "C\n", "web/AGENTS.md": "A\n"}])
def test_codex_loads_the_block_and_an_agents_md_that_is_added_later(repo, api, codex, files):
    repo.commit(files)
    repo.run("wire")
    codex("Hello.")
    repo.commit({"AGENTS.md": "Added later.\n"})
    codex("Hello.")

    assert api.get_text(0).count(BLOCK_TEXT) == 1
    assert "Added later." in api.get_text()


def test_gemini_remembers_and_does_not_search_the_start_context(repo, api, gemini):
    repo.write({".gemini/settings.json": '{"context": {"fileName": "AGENTS.md"}}'})
    repo.run("wire", "--hooks")
    api.tool_calls.append(ToolCall("mcp_dreamd_remember", {"text": FACT, "why": WHY, "title": TITLE}))
    gemini("Hello.")

    assert (api.get_text(0).count(BLOCK_TEXT), api.get_text(0).count(START_TEXT)) == (1, 1)
    assert "Postgres 15" not in api.get_text(0)
    assert_note_is_verbatim(repo)


def test_gemini_keeps_the_reply_of_a_scripted_run(repo, api, gemini):
    repo.run("wire", "--hooks")
    gemini("Hello.")
    replies = [gemini("Go on.", "--resume", "latest").strip() for _ in range(3)]

    assert (replies, len(api.requests)) == ([REPLY] * 3, 4)


def test_opencode_loads_the_block_and_remembers(repo, api, opencode):
    repo.run("wire")
    api.tool_calls.append(ToolCall("dreamd_remember", {"text": FACT, "why": WHY, "title": TITLE}))
    opencode("Hello.")
    (schema,) = (tool["input_schema"] for tool in api.requests[0]["tools"] if tool["name"] == "dreamd_remember")

    assert api.get_text(0).count(BLOCK_TEXT) == 1
    assert '"enum": ["OBSERVED", "HUNCH"]' in json.dumps(schema)
    assert_note_is_verbatim(repo)
