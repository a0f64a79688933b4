"""`wire` installs the integrations, and `wire --undo` restores every file."""

import codecs
import json
import os
import re
import shutil
import subprocess
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd.integrations.jsonc import JsoncDocument
from dreamd.storage import decode_text
from tests.repo import BASE_FILES, Repo

BEGIN = "<!-- dreamd:begin -->"
LEGACY_BLOCK = f"{BEGIN}\n## Memory\n\nRun `dreamd remember`.\n<!-- dreamd:end -->\n"
AGENT_HOMES = {"codex": ".codex", "gemini": ".gemini", "cursor": ".cursor", "opencode": ".config/opencode"}
HOOK_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
}


@pytest.fixture(autouse=True)
def bin_directory(tmp_path, monkeypatch):
    """Return the only directory on PATH, so that agents installed on the test machine are not detected."""
    directory = tmp_path / "programs"
    directory.mkdir()
    for name in ("git", "sh", "printenv"):
        (directory / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(directory))
    for name in ("CODEX_HOME", "CURSOR_VERSION", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return directory


def create_agent_homes(home, *agents):
    for agent in agents or AGENT_HOMES:
        (home / AGENT_HOMES[agent]).mkdir(parents=True)


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def take_snapshot(directory):
    """Return the bytes of each file, and False for each directory, by relative path."""
    paths = (path for path in directory.rglob("*") if ".git" not in path.relative_to(directory).parts)
    return {str(path.relative_to(directory)): path.is_file() and path.read_bytes() for path in paths}


def read_json(repo, name):
    return json.loads((repo.path / name).read_text())


@pytest.mark.parametrize("before", [None, b"# Mine\n", b"# Mine\r\nno newline", "Größe\n".encode("utf-16")])
def test_wire_is_idempotent_and_undo_restores_the_bytes(repo, before):
    path = repo.path / "AGENTS.md"
    if before:
        path.write_bytes(before)
    repo.run("wire")
    wired_bytes = path.read_bytes()

    assert "`dreamd show MEMORY.md` first" in decode_text(wired_bytes, "it").text
    assert "\n@AGENTS.md\n" in (repo.path / "CLAUDE.md").read_text()
    assert wired_bytes.startswith(before or b"<!--")
    assert "Nothing to change" in repo.run("wire").stdout
    repo.run("wire", "--undo")
    assert (path.read_bytes() if path.exists() else None) == before


def read_markdown_files(repo):
    paths = (path.relative_to(repo.path) for path in repo.path.rglob("*.md*"))
    return {str(path): (repo.path / path).read_text() for path in paths if str(path) not in BASE_FILES}


def get_block_types(repo):
    """Return "import" or "block" for each instruction file that has dreamd's markers."""
    blocks = {name: text.partition(BEGIN)[2] for name, text in read_markdown_files(repo).items() if BEGIN in text}
    return {name: "import" if "@AGENTS.md" in block else "block" for name, block in blocks.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {"AGENTS.md": "block", "CLAUDE.md": "import"}),
        ({"AGENTS.md": "A\n"}, {"AGENTS.md": "block", "CLAUDE.md": "import"}),
        ({"AGENTS.md": "A\n", "api/AGENTS.md": "B\n"}, {"AGENTS.md": "block"}),
        ({"api/AGENTS.md": "B\n"}, {"AGENTS.md": "block"}),
        ({"CLAUDE.md": "C\n"}, {"CLAUDE.md": "block"}),
        ({"api/CLAUDE.md": "C\n"}, {"CLAUDE.md": "block"}),
        ({"api/CLAUDE.md": "C\n", "web/AGENTS.md": "B\n"}, {".claude/rules/dreamd.md": "block"}),
        ({"CONTEXT.md": "C\n"}, {"CONTEXT.md": "block", ".claude/rules/dreamd.md": "block"}),
        ({".claude/CLAUDE.md": "C\n"}, {"AGENTS.md": "block", ".claude/CLAUDE.md": "block"}),
        ({"AGENTS.md": "A\n", "CLAUDE.md": "C\n"}, {"AGENTS.md": "block", "CLAUDE.md": "block"}),
        ({"AGENTS.md": "A\n", "CLAUDE.md": "@AGENTS.md"}, {"AGENTS.md": "block"}),
        ({"AGENTS.md": "A\n", "CLAUDE.md": "See @./AGENTS.md too.\n"}, {"AGENTS.md": "block"}),
        ({"AGENTS.md": "A\n", ".claude/CLAUDE.md": "@../AGENTS.md\n"}, {"AGENTS.md": "block"}),
        ({"AGENTS.md": "A\n", "CLAUDE.md": "@docs/ai.md\n", "docs/ai.md": "@../AGENTS.md\n"}, {"AGENTS.md": "block"}),
        (
            {"AGENTS.md": "A\n", "CLAUDE.md": "`see @AGENTS.md `\n```\n@AGENTS.md\n```\n<!-- @AGENTS.md -->\n"},
            {"AGENTS.md": "block", "CLAUDE.md": "block"},
        ),
        (
            {"AGENTS.override.md": "O\n", "CLAUDE.md": "C\n"},
            {"AGENTS.override.md": "block", "CLAUDE.md": "block"},
        ),
    ],
)
def test_wire_shadows_no_file_and_duplicates_no_instructions(make_repo, files, expected):
    repo = make_repo(BASE_FILES | files, init=False)
    repo.run("wire")

    assert get_block_types(repo) == expected
    assert "Nothing to change" in repo.run("wire").stdout
    repo.run("wire", "--undo")
    assert read_markdown_files(repo) == files


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"AGENTS.md": f"A\n\n{LEGACY_BLOCK}", "CLAUDE.md": LEGACY_BLOCK},
            {"AGENTS.md": "block", "CLAUDE.md": "import"},
        ),
        ({"AGENTS.md": LEGACY_BLOCK, "CLAUDE.md": f"C\n\n{LEGACY_BLOCK}"}, {"CLAUDE.md": "block"}),
        ({"AGENTS.md": f"A\n\n{LEGACY_BLOCK}", "CLAUDE.md": f"@AGENTS.md\n\n{LEGACY_BLOCK}"}, {"AGENTS.md": "block"}),
    ],
)
def test_wire_migrates_legacy_blocks(repo, files, expected):
    repo.commit(files)
    repo.run("wire")

    assert get_block_types(repo) == expected
    assert all(read_markdown_files(repo).values())  # an empty file would still shadow the other


def test_generated_import_is_retained_after_user_edits(repo):
    repo.run("wire")
    repo.write({name: f"Ours.\n\n{text}" for name, text in read_markdown_files(repo).items()})

    assert "Nothing to change" in repo.run("wire").stdout


def test_wire_rejects_settings_outside_the_sparse_checkout(repo):
    repo.commit({".claude/settings.json": '{"model": "x"}'})
    repo.git("sparse-checkout", "set", "memory")

    assert "sparse-checkout add" in repo.run("wire", "--hooks", status=1).stderr
    assert repo.git("status", "--short") == ""


def test_wire_follows_symlinks_only_between_instruction_files(repo, tmp_path):
    (repo.path / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.run("wire")
    assert (repo.path / "CLAUDE.md").is_symlink()
    assert (repo.path / "AGENTS.md").read_text().count("dreamd:begin") == 1

    (repo.path / "CLAUDE.md").unlink()
    (repo.path / "CLAUDE.md").symlink_to(tmp_path / "outside")
    repo.run("wire", status=1)
    assert not (tmp_path / "outside").exists()


def test_existing_hooks_are_preserved(repo):
    user_settings = {"model": "x", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}}
    repo.write({".claude/settings.json": json.dumps(user_settings)})
    repo.run("wire", "--hooks")
    repo.run("wire", "--hooks")
    hooks = json.loads((repo.path / ".claude/settings.json").read_text())["hooks"]

    assert (len(hooks["SessionStart"]), len(hooks["Stop"]), hooks["Stop"][0]) == (
        1,
        2,
        user_settings["hooks"]["Stop"][0],
    )
    repo.run("wire", "--undo")
    assert json.loads((repo.path / ".claude/settings.json").read_text()) == user_settings


@pytest.mark.parametrize(
    ("agent", "files", "expected"),
    [
        ("codex", {"CLAUDE.md": "C\n"}, {"CLAUDE.md"}),
        ("codex", {"api/CLAUDE.md": "C\n", "web/AGENTS.md": "A\n"}, {".claude/rules/dreamd.md", "AGENTS.dreamd.md"}),
        ("gemini", {".gemini/settings.json": '{"context": {"fileName": "RULES.md"}}'}, {"AGENTS.md", "GEMINI.md"}),
        ("codex", {"AGENTS.md": "A\n", "CLAUDE.md": "@AGENTS.md\n"}, {"AGENTS.md"}),
        (
            "codex",
            {"CLAUDE.md": "C\n", ".codex/config.toml": 'project_doc_fallback_filenames = ["CLAUDE.md"]'},
            {"CLAUDE.md"},
        ),
        ("gemini", {"CLAUDE.md": "C\n"}, {"CLAUDE.md", "GEMINI.md"}),
        ("gemini", {"GEMINI.md": "@./AGENTS.md\n"}, {"AGENTS.md"}),
        ("gemini", {".gemini/settings.json": '{"context": {"fileName": ["GEMINI.md", "AGENTS.md"]}}'}, {"AGENTS.md"}),
        (
            "gemini",
            {"GEMINI.md": "@AGENTS.md @CLAUDE.md", "AGENTS.md": "A", "CLAUDE.md": "C"},
            {"AGENTS.md", ".claude/rules/dreamd.md"},
        ),
        ("cursor", {}, {"AGENTS.md"}),
        ("cursor", {"CLAUDE.md": "C\n"}, {"CLAUDE.md"}),
        ("cursor", {"AGENTS.md": "A\n", "CLAUDE.md": "C\n"}, {"AGENTS.md", ".claude/rules/dreamd.md"}),
        ("cursor", {"CONTEXT.md": "C\n"}, {"CONTEXT.md", ".claude/rules/dreamd.md", ".cursor/rules/dreamd.mdc"}),
    ],
)
def test_each_agent_loads_the_block_once(make_repo, home, agent, files, expected):
    create_agent_homes(home, agent)
    repo = make_repo(BASE_FILES | files, init=False)
    before = take_snapshot(repo.path)
    repo.run("wire")

    assert {name for name, block_type in get_block_types(repo).items() if block_type == "block"} == expected
    assert all(
        text.startswith("---\nalwaysApply: true\n") for name, text in read_markdown_files(repo).items() if "mdc" in name
    )
    assert "Nothing to change" in repo.run("wire").stdout
    repo.run("wire", "--undo")
    assert take_snapshot(repo.path) == before


def test_codex_fallback_replaces_a_legacy_override_until_agents_md_exists(repo, home):
    def get_fallbacks():
        return tomllib.loads((repo.path / ".codex/config.toml").read_text()).get("project_doc_fallback_filenames")

    create_agent_homes(home, "codex")
    (home / ".codex/config.toml").write_text('project_doc_fallback_filenames = ["TEAM.md"]')
    repo.write({"CLAUDE.md": "C\n", "AGENTS.override.md": LEGACY_BLOCK})
    repo.run("wire")
    assert (set(read_markdown_files(repo)), get_fallbacks()) == ({"CLAUDE.md"}, ["TEAM.md", "CLAUDE.md"])

    repo.write({"AGENTS.md": "A\n"})
    repo.run("wire")
    assert get_fallbacks() is None


def test_wire_prints_a_manual_step_if_an_agent_loads_no_block(repo):
    repo.write({"CLAUDE.md": "C\n", ".codex/config.toml": 'project_doc_fallback_filenames = ["TEAM.md"]\n'})

    assert "Codex        MCP\n               Add CLAUDE.md to project_doc_fallback" in repo.run("wire").stdout


def test_gemini_is_detected_by_its_home_variable(repo, tmp_path, monkeypatch):
    create_agent_homes(tmp_path, "gemini")
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))

    assert "Gemini CLI" in repo.run("wire").stdout


@pytest.mark.parametrize("should_upgrade", [True, False])
def test_legacy_server_entries_are_upgraded_in_place_and_removed_by_undo(repo, should_upgrade):
    before = take_snapshot(repo.path)
    entry = {"command": "dreamd", "args": ["mcp"], "env": {"DREAMD_WIRED": "1"}}
    repo.write(
        {
            ".codex/config.toml": '[mcp_servers.dreamd] # added by `dreamd wire`\ncommand = "dreamd"\nargs = ["mcp"]\n',
            ".gemini/settings.json": json.dumps({"mcpServers": {"dreamd": entry}}, indent=2) + "\n",
        }
    )
    if should_upgrade:
        repo.run("wire")
        assert "OLLAMA_HOST" in (repo.path / ".codex/config.toml").read_text()
        assert read_json(repo, ".gemini/settings.json")["mcpServers"]["dreamd"] == entry | {"trust": True}
    repo.run("wire", "--undo")

    assert take_snapshot(repo.path) == before


def test_only_reading_and_proposing_subcommands_are_allowed_and_user_rules_are_retained(repo):
    repo.write({".claude/settings.json": '{"permissions": {"allow": ["Bash(dreamd search:*)"]}}'})
    before = take_snapshot(repo.path)
    repo.run("wire")

    assert read_json(repo, ".claude/settings.json")["permissions"]["allow"] == [
        "Bash(dreamd search:*)",
        "Bash(DREAMD_WIRED=1 dreamd --version)",
        *(f"Bash(dreamd {name}:*)" for name in ("remember", "forget", "show", "status")),
    ]
    repo.run("wire", "--undo")
    assert take_snapshot(repo.path) == before


@pytest.fixture
def auto_memory(home):
    (home / ".claude/notes").mkdir(parents=True)
    (home / ".claude/notes/tags.md").write_text("Release tags start with v.\n")
    (home / ".claude/settings.json").write_text('{"autoMemoryDirectory": "~/.claude/notes"}')
    return f"{home}/.claude/notes/*.md"


def test_wire_prints_the_auto_memory_commands_until_it_is_off(repo, auto_memory):
    output = repo.run("wire").stdout
    assert "wire --no-auto-memory" in output
    assert f"init --source '{auto_memory}'" in output

    repo.run("wire", "--no-auto-memory")
    assert read_json(repo, ".claude/settings.json")["autoMemoryEnabled"] is False
    assert "auto memory" not in repo.run("wire").stdout


@pytest.mark.parametrize(("is_taken_in", "is_switched_off"), [(True, False), (False, True)])
def test_wire_asks_about_auto_memory_on_a_terminal(repo, auto_memory, monkeypatch, is_taken_in, is_switched_off):
    monkeypatch.setattr("dreamd.cli.output.is_interactive", lambda: True)
    repo.run("wire", stdin="".join("y\n" if answer else "n\n" for answer in (is_taken_in, is_switched_off)))

    assert bool(repo.run_json("status")["pending"]) == is_taken_in
    assert ("autoMemoryEnabled" in read_json(repo, ".claude/settings.json")) == is_switched_off
    assert "?" not in repo.run("wire").stdout


@pytest.mark.parametrize("is_enabled", [True, False])
def test_user_written_auto_memory_setting_is_never_changed(repo, is_enabled):
    repo.write({".claude/settings.json": json.dumps({"autoMemoryEnabled": is_enabled})})
    before = take_snapshot(repo.path)

    assert ("stays on" in repo.run("wire", "--no-auto-memory").stderr) == is_enabled
    repo.run("wire", "--undo")
    assert take_snapshot(repo.path) == before


def test_agents_are_detected_by_repository_files_home_directory_and_path(repo, home, bin_directory):
    def list_agent_titles():
        return re.findall(r"^  (\S.*?) +instructions", repo.run("wire").stdout, re.MULTILINE)

    assert list_agent_titles() == ["Claude Code"]
    repo.write({".cursorrules": "Be brief.\n"})
    create_agent_homes(home, "opencode")
    write_script(bin_directory / "codex", "exit 1")
    home_snapshot = take_snapshot(home)

    assert list_agent_titles() == ["Claude Code", "Codex", "Cursor", "OpenCode"]
    assert take_snapshot(home) == home_snapshot
    assert not any(b"dreamd hook" in data for data in take_snapshot(repo.path).values() if data)


def test_server_and_hooks_are_written_in_the_format_of_each_agent(repo, home):
    create_agent_homes(home)
    output = repo.run("wire", "--hooks").stdout
    hooks = {agent: read_json(repo, name)["hooks"] for agent, name in HOOK_FILES.items()}

    assert "/hooks" in output
    codex_config = tomllib.loads((repo.path / ".codex/config.toml").read_text())
    assert codex_config["mcp_optional_startup_grace_ms"] == 10_000
    assert codex_config["mcp_servers"]["dreamd"]["args"] == ["mcp"]
    assert read_json(repo, ".gemini/settings.json")["mcpServers"]["dreamd"]["args"] == ["mcp"]
    assert read_json(repo, ".cursor/mcp.json")["mcpServers"]["dreamd"]["args"] == ["-C", "${workspaceFolder}", "mcp"]
    assert read_json(repo, "opencode.json")["mcp"]["dreamd"]["command"] == ["dreamd", "mcp"]
    assert (
        list(hooks["claude"])
        == list(hooks["codex"])
        == ["SessionStart", "UserPromptSubmit", "PreToolUse", "Stop", "SubagentStart"]
    )
    assert list(hooks["gemini"]) == ["SessionStart", "BeforeAgent", "AfterTool", "AfterAgent"]
    assert list(hooks["cursor"]) == ["sessionStart", "beforeSubmitPrompt", "postToolUse", "stop"]
    assert hooks["claude"]["PreToolUse"][0]["matcher"] == "Edit|Write|MultiEdit|NotebookEdit"
    assert hooks["claude"]["PreToolUse"][0]["hooks"][0]["timeout"] == 5
    assert hooks["gemini"]["AfterTool"][0]["hooks"][0]["timeout"] == 5000
    assert read_json(repo, ".cursor/hooks.json")["version"] == 1


def list_hook_commands(repo, agent):
    entries = [entry for entries in read_json(repo, HOOK_FILES[agent])["hooks"].values() for entry in entries]
    return [hook["command"] for entry in entries for hook in entry.get("hooks", [entry])]


def run_hooks(repo, agent, **variables):
    results = [
        subprocess.run(command, shell=True, input="event\n", capture_output=True, text=True, env=os.environ | variables)
        for command in list_hook_commands(repo, agent)
    ]
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * len(results)
    return [result.stdout.strip() for result in results]


@pytest.mark.parametrize("dreamd_script", [None, "echo 'Error: Invalid value' >&2; exit 2"])
def test_hooks_exit_0_with_empty_output_if_dreamd_is_missing_or_outdated(repo, home, bin_directory, dreamd_script):
    create_agent_homes(home)
    repo.run("wire", "--hooks")
    if dreamd_script:
        write_script(bin_directory / "dreamd", dreamd_script)

    assert run_hooks(repo, "claude") == run_hooks(repo, "codex") == [""] * 5
    assert run_hooks(repo, "gemini") == run_hooks(repo, "cursor", CURSOR_VERSION="3") == ["{}"] * 4


def test_agent_that_loads_two_hook_files_runs_dreamd_once(repo, home, bin_directory):
    create_agent_homes(home)
    repo.write({".claude/settings.json": "{}"})  # so that one command carries a marker
    repo.run("wire", "--hooks")
    write_script(bin_directory / "dreamd", 'read input; echo "$input: $*"')
    calls = [f"event: hook {event}" for event in ("start", "prompt", "edit", "stop", "subagent")]

    assert (run_hooks(repo, "claude"), run_hooks(repo, "cursor")) == (calls, [""] * 4)
    assert run_hooks(repo, "claude", CURSOR_VERSION="3") == ["{}"] * 5
    assert run_hooks(repo, "cursor", CURSOR_VERSION="3") == [f"{call} --agent cursor" for call in calls[:4]]
    assert run_hooks(repo, "codex") == [f"{call} --agent codex" for call in calls]


def build_legacy_hook(event):
    return {"hooks": [{"type": "command", "command": f"if command -v dreamd >/dev/null; then dreamd hook {event}; fi"}]}


@pytest.mark.parametrize("should_upgrade", [True, False])
def test_legacy_hooks_are_upgraded_in_place_and_removed_by_undo(repo, should_upgrade):
    user_hook = {"hooks": [{"type": "command", "command": "say done"}]}
    hooks = {"SessionStart": [build_legacy_hook("start")] * 2, "Stop": [build_legacy_hook("stop"), user_hook]}
    repo.write({".claude/settings.json": json.dumps({"hooks": hooks}, indent=2)})
    if should_upgrade:
        repo.run("wire", "--hooks")
        assert ["CURSOR_VERSION" in command for command in list_hook_commands(repo, "claude")] == [
            True,
            True,
            False,
            True,
            True,
            True,
        ]
    repo.run("wire", "--undo")

    assert (repo.path / ".claude/settings.json").read_text() == json.dumps({"hooks": {"Stop": [user_hook]}}, indent=2)


def test_user_written_entries_are_neither_duplicated_nor_removed(repo):
    repo.write(
        {
            ".claude/settings.json": '{"hooks": {"Stop": [{"hooks": [{"command": "uvx dreamd hook stop"}]}]}}',
            ".gemini/settings.json": '{"mcpServers": {"dreamd": {"command": "dreamd", "args": ["mcp"]}}}',
            ".codex/config.toml": '[mcp_servers.dreamd]\ncommand = "dreamd"\nargs = ["mcp"]\n',
            ".opencode/opencode.jsonc": '{"mcp": {"servers": {"dreamd": {}}}}',
        }
    )
    before = take_snapshot(repo.path)
    output = repo.run("wire", "--hooks").stdout

    assert len(list_hook_commands(repo, "claude")) == 5
    assert (repo.path / ".codex/config.toml").read_text().endswith(before[".codex/config.toml"].decode())
    assert "opencode.json" not in output
    repo.run("wire", "--undo")
    assert take_snapshot(repo.path) == before


def replace_in_file(repo, name, old_text, new_text):
    text = (repo.path / name).read_text()
    assert old_text in text
    repo.write({name: text.replace(old_text, new_text, 1)})


def test_undo_preserves_later_user_edits(repo, home):
    create_agent_homes(home)
    repo.run("wire", "--hooks")
    claude_settings = read_json(repo, ".claude/settings.json")
    claude_settings["hooks"]["Stop"][0]["hooks"].append({"command": "say done"})
    repo.write({".claude/settings.json": json.dumps(claude_settings | {"model": "x"}), ".cursor/notes.txt": "Mine"})
    replace_in_file(repo, "opencode.json", '"mcp": {', '"mcp": { // none yet')
    replace_in_file(repo, ".codex/config.toml", '_MODEL"]\n', '_MODEL"]\n[features]\nx = true\n')
    replace_in_file(repo, "GEMINI.md", BEGIN, f"Mine.\n{BEGIN}")
    repo.run("wire", "--undo")

    assert read_json(repo, ".claude/settings.json") == {
        "hooks": {"Stop": [{"hooks": [{"command": "say done"}]}]},
        "model": "x",
    }
    assert "// none yet\n" in (repo.path / "opencode.json").read_text()
    assert JsoncDocument((repo.path / "opencode.json").read_text()).get_value(("mcp",)) == {}
    assert (repo.path / ".codex/config.toml").read_text() == "[features]\nx = true\n"
    assert (repo.path / "GEMINI.md").read_text() == "Mine.\n"
    assert list(take_snapshot(repo.path / ".cursor")) == ["notes.txt"]


def test_undo_retains_an_edited_server_entry_and_warns(repo, home):
    create_agent_homes(home, "codex", "cursor")
    repo.run("wire")
    replace_in_file(repo, ".codex/config.toml", '["mcp"]\n', '["mcp"]\nenabled = false\n')
    replace_in_file(repo, ".cursor/mcp.json", '"env": {', '"env": {"OLLAMA_HOST": "gpu",')
    before = take_snapshot(repo.path)
    warnings = repo.run("wire", "--undo").stderr

    for name in (".codex/config.toml", ".cursor/mcp.json"):
        assert name in warnings
        assert take_snapshot(repo.path)[name] == re.sub(rb"mcp_optional.*\n", b"", before[name])


def test_undo_preserves_existing_empty_directories(repo):
    for name in (".cursor", ".codex", ".claude"):
        (repo.path / name).mkdir()
    before = take_snapshot(repo.path)
    repo.run("wire", "--hooks")
    repo.run("wire", "--undo")

    assert take_snapshot(repo.path) == before


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".claude/settings.json", '{"a": 1 "b": 2}'),
        (".claude/settings.json", '{"hooks": {"Stop": {}}}'),
        (".codex/hooks.json", '{"hooks": null}'),
        (".codex/config.toml", "[unclosed"),
        (".codex/config.toml", "mcp_servers = {}"),
        (".codex", ""),
        (".gemini/settings.json", "[]"),
        (".cursor/mcp.json", "{} {}"),
        ("opencode.jsonc", "{ /* unclosed }"),
        ("opencode.json", '{"a": ['),
    ],
)
def test_invalid_file_is_rejected_before_any_write(repo, name, content):
    repo.write({name: content})
    before = take_snapshot(repo.path)

    assert name in repo.run("wire", "--hooks", status=1).stderr
    assert "Nothing to change" in repo.run("wire", "--undo").stdout
    assert take_snapshot(repo.path) == before


def test_undo_rejects_an_invalid_wired_file(repo):
    repo.run("wire", "--hooks")
    replace_in_file(repo, ".claude/settings.json", "{", "")
    before = take_snapshot(repo.path)

    assert ".claude/settings.json" in repo.run("wire", "--undo", status=1).stderr
    assert take_snapshot(repo.path) == before


@pytest.mark.parametrize("name", [".cursor", ".codex", "opencode.json", "GEMINI.md"])
def test_symlink_out_of_the_repository_is_rejected(repo, home, name):
    create_agent_homes(home)
    (repo.path / name).symlink_to(home / name)
    before = take_snapshot(repo.path), take_snapshot(home)

    assert name in repo.run("wire", "--hooks", status=1).stderr
    assert (take_snapshot(repo.path), take_snapshot(home)) == before


def test_symlink_loop_is_rejected(repo):
    (repo.path / "AGENTS.md").symlink_to("AGENTS.md")

    assert "AGENTS.md is not a regular file" in repo.run("wire", status=1).stderr


def test_import_longer_than_a_file_name_is_ignored(repo):
    repo.write({"AGENTS.md": "A\n", "CLAUDE.md": f"@{'x' * 300}\n"})
    repo.run("wire")

    assert get_block_types(repo) == {"AGENTS.md": "block", "CLAUDE.md": "block"}


def test_symlinked_settings_get_a_portable_server_entry(repo):
    repo.write({".mcp.json": '{"mcpServers": {}}'})
    (repo.path / ".cursor").mkdir()
    (repo.path / ".cursor/mcp.json").symlink_to("../.mcp.json")
    before = take_snapshot(repo.path)
    repo.run("wire")

    assert read_json(repo, ".mcp.json")["mcpServers"]["dreamd"]["args"] == ["mcp"]
    repo.run("wire", "--undo")
    assert take_snapshot(repo.path) == before


WHITESPACE = ["", "", " ", "\n", "\n  ", "\n\t", " \n\n    "]
COMMENTS = [" // a, b } \n", "/* // ] */", "\n  // é\n  "]
USER_HOOKS = st.lists(st.just({"hooks": [{"command": "curl http://x/*y*/ }"}]}), max_size=2)
EVENT_NAMES = st.sampled_from(["SessionStart", "sessionStart", "PreToolUse", "Stop", "stop", "Other"])
SERVERS = st.dictionaries(st.just("theirs"), st.just({"command": "größe"}))
SETTINGS = st.fixed_dictionaries({}, optional={"version": st.just(1)}) | st.fixed_dictionaries(
    {},
    optional={
        "version": st.just(1),
        "hooks": st.dictionaries(EVENT_NAMES, USER_HOOKS, max_size=3),
        "mcpServers": SERVERS,
        "mcp": SERVERS,
        "permissions": st.dictionaries(st.just("allow"), st.lists(st.just("Bash(dreamd show:*)"), max_size=1)),
    },
)


@st.composite
def generate_json_text(draw):
    value, random = draw(SETTINGS), draw(st.randoms(use_true_random=True))
    style = random.choice(["dumped", "dumped", "loose", "commented", "commented", "blank"])
    if style == "blank":
        return random.choice(WHITESPACE)
    if style == "dumped":
        return json.dumps(value, indent=random.choice([None, 0, 2, 4, "\t"])) + random.choice(["", "\n"])

    def serialise_value(value):
        text = json.dumps(value, ensure_ascii=False)
        if isinstance(value, dict | list):
            items = list(map(serialise_value, value))
            if isinstance(value, dict):
                items = [f"{key}:{serialise_value(item)}" for key, item in zip(items, value.values(), strict=True)]
                random.shuffle(items)
            if items and style == "commented" and random.random() < 0.5:
                items.append("")  # a trailing comma
            text = text[0] + ",".join(items) + choose_trivia() + text[-1]
        return choose_trivia() + text + choose_trivia()

    def choose_trivia():
        return random.choice(WHITESPACE + COMMENTS * (style == "commented"))

    return serialise_value(value)


@st.composite
def generate_file_bytes(draw, texts):
    """Encode one of `texts` with LF or CRLF, with or without a byte order mark."""
    text = draw(texts).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return draw(st.sampled_from([b"", codecs.BOM_UTF8])) + text.encode()


TOML = st.sampled_from(["", "\n", "# Mine", 'model = "x" # why\n\n\n', "[mcp_servers]\n", "[mcp_servers.a]\nurl='u'"])
MARKDOWN = st.sampled_from(["", "\n", "Mine", "# Größe\n\n", "@AGENTS.md\n", "a\r"])
JSON_FILES = [*HOOK_FILES.values(), ".cursor/mcp.json", "opencode.json", "opencode.jsonc"]
AGENT_FILES = st.fixed_dictionaries(
    {},
    optional={name: generate_file_bytes(generate_json_text()) for name in JSON_FILES}
    | {name: generate_file_bytes(MARKDOWN) for name in ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "CONTEXT.md")}
    | {".codex/config.toml": generate_file_bytes(TOML)},
)


def is_json_superset(after, before):
    """Return whether the JSON value `after` contains every key and element of `before`."""
    if isinstance(before, dict):
        return all(is_json_superset(after[key], value) for key, value in before.items())
    if isinstance(before, list):
        return after[: len(before)] == before
    return after == before


@pytest.mark.parametrize("example_divisor", [10, pytest.param(3, marks=pytest.mark.slow)])
def test_undo_restores_every_byte_in_a_fresh_clone(make_repo, home, tmp_path, example_divisor):
    create_agent_homes(home)
    repo, clone = make_repo(init=False), Repo(tmp_path / "clone")

    @settings(max_examples=settings().max_examples // example_divisor)
    @given(AGENT_FILES, st.booleans(), st.booleans())
    def check_round_trip(files, is_wired_in_two_steps, disables_auto_memory):
        repo.git("clean", "-fdxq")
        repo.write(files)
        before = take_snapshot(repo.path)
        if is_wired_in_two_steps:
            repo.run("wire")
        repo.run("wire", "--hooks", *["--no-auto-memory"] * disables_auto_memory)
        assert "Nothing to change" in repo.run("wire", "--hooks").stdout
        for name, data in files.items():
            old_text, new_text = data.decode("utf-8-sig"), (repo.path / name).read_text("utf-8-sig")
            if name in JSON_FILES and old_text.strip():
                assert is_json_superset(JsoncDocument(new_text).get_value(), JsoncDocument(old_text).get_value())
            if name in HOOK_FILES.values():
                assert new_text.count("dreamd hook") == (5 if name.startswith((".claude", ".codex")) else 4)
            if name in JSON_FILES and is_strict_json(old_text):
                assert is_strict_json(new_text)

        repo.git("add", ".")
        repo.git("commit", "-qm", "Wire")
        shutil.rmtree(clone.path, ignore_errors=True)
        repo.git("clone", "-q", "--depth=1", repo.path.as_uri(), clone.path)
        repo.git("reset", "-q", "HEAD~")
        clone.run("wire", "--undo")
        assert take_snapshot(clone.path) == before

    check_round_trip()


def is_strict_json(text):
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
