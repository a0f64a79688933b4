"""End-to-end tests of the MCP server, the hooks, auto memory and the commands that read the memory."""

import asyncio
import json
import os
import re
import shutil
import subprocess

import pytest
from mcp import Client, StdioServerParameters

from tests.repo import BASE_FILES, DREAMD, run

NOTE_TEXT = "Release tags start with v."


def call_mcp_tools(repo, *calls):
    async def run_session():
        parameters = StdioServerParameters(
            command=DREAMD[0], args=[*DREAMD[1:], "mcp"], cwd=repo.path, env=dict(os.environ)
        )
        async with Client(parameters) as client:
            assert {tool.name for tool in (await client.list_tools()).tools} == {"remember", "forget", "search", "read"}
            return [await client.call_tool(name, arguments) for name, arguments in calls]

    return [("error: " if result.is_error else "") + result.content[0].text for result in asyncio.run(run_session())]


def test_mcp_server_describes_only_closed_world_tools(repo):
    async def describe_server():
        parameters = StdioServerParameters(command=DREAMD[0], args=[*DREAMD[1:], "mcp"], env=dict(os.environ))
        async with Client(parameters) as client:
            return client.server_info, client.server_capabilities, (await client.list_tools()).tools

    server_info, capabilities, tools = asyncio.run(describe_server())

    assert server_info.version
    assert list(capabilities.model_dump(exclude_none=True)) == ["tools"]
    assert [(tool.annotations.open_world_hint, tool.output_schema) for tool in tools] == [(False, None)] * 4
    assert '"enum": ["OBSERVED", "HUNCH"]' in json.dumps(tools[0].input_schema)


def test_mcp_and_auto_memory_notes_appear_in_search_and_brief_after_approval(repo, ollama, home, monkeypatch):
    directory = home / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(repo.path)) / "memory"
    directory.mkdir(parents=True)
    front_matter = (
        "---\nname: n\ndescription: the shared cache\nmodified: 2026-03-19T10:00:00Z\nmetadata:\n  type: {}\n---\n"
    )
    (directory / "cache.md").write_text(
        front_matter.format("project") + "Compile packages with the shared cache.\n\n**Why:** It is faster.\n"
    )
    (directory / "me.md").write_text(front_matter.format("user") + "The user has two children.\n")
    (directory / "MEMORY.md").write_text("- [Cache](cache.md) — the cache\n")
    assert "--source" in repo.run("init").stdout
    with monkeypatch.context() as patch:
        patch.setattr("dreamd.cli.output.is_interactive", lambda: True)
        repo.run("init", stdin="y\n")

    remember_reply, unapproved_search_reply = call_mcp_tools(
        repo, ("remember", {"text": NOTE_TEXT, "why": None}), ("search", {"query": "release tags"})
    )
    assert remember_reply.startswith("Noted")
    assert unapproved_search_reply.endswith(f" [unreviewed note] {NOTE_TEXT}")
    assert repo.get_outcomes(model=True) == ["added", "added"]
    repo.run("approve")

    hit, topic, outside_path_reply = call_mcp_tools(
        repo, ("search", {"query": "release tags"}), ("read", {"topic": "build"}), ("read", {"topic": "../README.md"})
    )
    assert re.match(rf"\w{{8}} memory/build.md:\d+ .*{NOTE_TEXT}", hit)
    assert "- why: It is faster." in topic
    assert outside_path_reply.startswith("error:")
    assert b"children" not in repo.read_all_objects()
    quotation, file, line_number = re.search(
        r"\t- “(Compile.*)” \[.*\]\((.*)#L(\d+)\)", repo.run("brief").stdout
    ).groups()
    assert quotation[:-1] in (repo.path / file).read_text().splitlines()[int(line_number)]


def test_mcp_accepts_the_cli_fields_and_rejects_unknown_arguments(repo):
    repo.commit({"memory/ops.md": "## Lift\n- rule: The lift is closed.\n- expires: 2020-01-01\n"})
    fields = {"replaces": "Postgres 15", "title": "Postgres", "type": "project", "check": "test -f README.md"}
    misspelt_reply, remember_reply, forget_reply, search_reply, topic = call_mcp_tools(
        repo,
        ("remember", {"text": NOTE_TEXT, "replace": "npm"}),
        ("remember", {"text": "Integration tests need Postgres 17.", "expires": "2099-01-01", **fields}),
        ("forget", {"what": "install packages with npm", "why": "Nix does."}),
        ("search", {"query": "lift"}),
        ("read", {"topic": "ops"}),
    )
    repo.dream()

    assert misspelt_reply.startswith("error:")
    assert "Unknown argument: replace." in misspelt_reply
    assert remember_reply.startswith("Noted")
    assert forget_reply.startswith("Proposed to retire")
    assert "[expired: 2020-01-01]" in search_reply
    assert "2020-01-01 (expired)" in topic
    assert not any(text in repo.read_live_text() for text in (NOTE_TEXT, "Postgres 15", "npm"))
    assert all(
        text in repo.read_live_text() for text in ("Postgres 17", "check: ", "expires: 2099-01-01", "type: project")
    )


def test_start_hook_prints_the_base_branch_index_and_unreviewed_notes(repo):
    repo.git("branch", "feature")
    repo.commit({"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"] + "- Newer line.\n" + "- filler\n" * 2000})
    repo.git("switch", "feature")
    repo.dream("A proposed note.")
    repo.remember(NOTE_TEXT)
    output = repo.run("hook", "start").stdout
    approved, _, unreviewed = output.partition("Unreviewed")

    assert "Newer line." in approved
    assert unreviewed.endswith(f"- {NOTE_TEXT}\n- A proposed note.\n")
    assert len(output) < 10_000


def run_stop_hook(repo, session_id, **fields):
    return repo.run("hook", "stop", stdin=json.dumps({"session_id": session_id, **fields})).stdout


def test_stop_hook_adds_a_reminder_as_context_on_the_fourth_reply_only(repo):
    outputs = [run_stop_hook(repo, session_id) for session_id in "aabaaab"]

    assert [bool(output) for output in outputs] == [False, False, False, False, True, False, False]
    reminder = json.loads(outputs[4])["hookSpecificOutput"]["additionalContext"]
    assert json.loads(outputs[4]) == {"hookSpecificOutput": {"hookEventName": "Stop", "additionalContext": reminder}}
    assert "dreamd remember" in reminder


def test_stop_hook_skips_sdk_sessions_and_continued_turns(repo, monkeypatch):
    assert not any(run_stop_hook(repo, "a", stop_hook_active=True) for _ in range(5))
    monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", "sdk-cli")
    assert not any(run_stop_hook(repo, "a") for _ in range(5))


def test_hooks_use_the_project_directory_instead_of_the_working_directory(repo, make_repo, monkeypatch):
    other_repo = make_repo({"memory/MEMORY.md": "# Another project\n"}, name="other")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(repo.path))
    assert "testing.md" in run("hook", "start").stdout
    assert any(run("hook", "stop", stdin="{}").stdout for _ in range(4))

    monkeypatch.chdir(other_repo.path)
    assert "testing.md" in run("hook", "start").stdout
    assert "Another project" in other_repo.run("hook", "start").stdout


def test_init_finds_the_configured_auto_memory_directory(repo, home):
    for name in ("user", "local"):
        (home / name).mkdir()
        (home / name / "tags.md").write_text(NOTE_TEXT)
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"autoMemoryDirectory": "~/user"}')
    repo.write({".claude/settings.json": "[not JSON"})
    assert f"{home}/user/*.md" in repo.run("init").stdout

    repo.write({".claude/settings.local.json": json.dumps({"autoMemoryDirectory": str(home / "local")})})
    assert f"{home}/local/*.md" in repo.run("init").stdout

    repo.write({".claude/settings.local.json": json.dumps({"autoMemoryDirectory": str(repo.path / "memory")})})
    assert "--source" not in repo.run("init").stdout


def run_remember_in_sandbox(repo, text):
    """Run `remember` while .git is read-only, as it is for Codex."""
    command = [*DREAMD, "-C", repo.path, "remember", "--json", text]
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root can write anywhere")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    subprocess.run(["chmod", "-R", "a-w", repo.path / ".git"], check=True)
    result = subprocess.run(command, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", repo.path / ".git"], check=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_remember_succeeds_with_a_read_only_git_directory(repo):
    result = run_remember_in_sandbox(repo, NOTE_TEXT)

    assert not list((repo.path / ".git").glob("dreamd/notes/*"))
    assert [(note["id"], note["text"]) for note in repo.run_json("status")["pending"]] == [(result["id"], NOTE_TEXT)]


def test_secret_is_not_added_to_git_with_a_read_only_git_directory(repo):
    repo.commit({"memory/inbox/.gitignore": "# The team commits its notes.\n"})
    token = "ghp_" + "aB3dE6gH9" * 4
    result = run_remember_in_sandbox(repo, f"The token is {token}.")
    repo.git("add", ".")

    assert token.encode() not in repo.read_all_objects()
    assert [note["id"] for note in repo.run_json("status")["held"]] == [result["id"]]


def test_show_and_start_hook_include_the_global_memory(repo):
    run("init", "--global")
    run("init", "--global")
    run("--global", "remember", "I like to be answered in short sentences.")
    run("run-now", "--all", "--no-model")
    run("approve", "--global")
    scopes = repo.run_json("show")

    assert [(topic["file"], topic["entries"]) for topic in scopes["global"]] == [("memory/preferences.md", 1)]
    assert scopes["project"][1]["confidence"] == {"CONFIRMED": 1, "OBSERVED": 1}
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", scopes["project"][1]["updated"])
    assert "preferences.md" in repo.run("hook", "start").stdout


def test_show_prints_note_provenance_and_search_finds_archived_entries(repo):
    old_entry = repo.run_json("search", "postgres", "--no-model")[0]
    note_id = repo.remember("Integration tests need MySQL.", "--replaces", old_entry["id"], "--source", "PR 9")
    repo.dream()
    repo.git("merge", "--squash", "dream/review")
    repo.git("commit", "-m", "Squash")
    provenance = repo.run_json("show", note_id)

    assert (old_entry["file"], old_entry["line"]) == ("memory/testing.md", 3)
    assert (provenance["state"], provenance["outcome"], provenance["replaced"]) == (
        "settled",
        "replaced",
        old_entry["text"],
    )
    assert "PR 9" in provenance["source"]
    assert repo.get_tip("main").startswith(provenance["commit"])
    assert repo.run_json("show", provenance["entry"])["note"] == note_id
    assert note_id in repo.run_json("show", old_entry["id"])["archived"]
    assert repo.run_json("search", "postgres", "--no-model") == []
    assert repo.run_json("search", "postgres", "--archive")[0]["file"] == "memory/archive/testing.md"
    assert "words alone" in repo.run("search", "mysql").stderr


def test_brief_ranks_quotations_in_sections(make_repo):
    files = {
        "active-context.md": "# Now\n\n- [x] Shipped the logo.\n- [ ] Finish the Atlas import.\n\n## Open questions\n- Who signs off\n",
        "projects.md": "## Borealis\n- Paused.\n\n## Atlas\n- The import needs a dry run.\n- The demo is on 2026-03-23.\n",
        "people.md": "## Mara\n- Owns the Atlas import.\n",
        "daily.md": "## 2026-03-19\n- Called the vendor.\n\n## 2026-01-01\n- Long ago.\n",
    }
    repo = make_repo({f"memory/{name}": text for name, text in files.items()})
    repo.dream(NOTE_TEXT)
    brief = repo.run_json("brief", "--no-model")

    assert brief["review"] == "1 added"
    assert {title: [hit["text"] for hit in hits] for title, hits in brief["sections"].items()} == {
        "Due this week": ["The demo is on 2026-03-23."],
        "In progress": ["[ ] Finish the Atlas import."],
        "Open questions": ["Who signs off"],
        "Daily notes": ["Called the vendor."],
        "Projects": ["The import needs a dry run.", "Paused."],
        "People": ["Owns the Atlas import."],
    }


@pytest.mark.parametrize("label", ["Directory", "Folder"])
def test_lint_validates_map_coverage_and_citations(repo, label):
    repo.commit({"src/a.py": "import os\nRETRIES = 3\n", "src/b.py": "pass\n"})
    assert "- `src/b.py`" in repo.run("prompt", "map", "src").stdout
    assert "dreamd remember" in repo.run("prompt", "bootstrap").stdout
    valid_map = f'# Map\n{label}: `src`\n\n## FOUND\n- It retries. `src/a.py:2` "RETRIES = 3" and `src/a.py:1` "import os"\n\n## GUESSED\n- src/b.py is empty.\n\n## MISSING\n'
    repo.write({"MAP.md": valid_map})
    assert repo.run_json("lint", "MAP.md") == []

    repo.write(
        {
            "MAP.md": valid_map.replace(":2", ":1")
            .replace("src/b.py is", "Others are")
            .replace("\n\n## G", "\n- Bare.\n\n## G")
        }
    )
    problems = [finding["problem"] for finding in repo.run_json("lint", "MAP.md", status=1)]
    assert problems[:2] == ["src/b.py is not mentioned", "src/a.py:1 does not say that; line 2 does"]
    assert "no citation" in problems[2]
