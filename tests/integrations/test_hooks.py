"""What the hooks send, and what they record as shown."""

import json

import pytest

from dreamd.integrations.hooks import HookInput, run_hook_event
from dreamd.paths import get_global_repo_path
from dreamd.project import open_project
from tests.repo import BASE_FILES, Repo, run

PROMPT = "Which Postgres do the integration tests need?"
TOP_RULE = "絶対に金曜日にデプロイしない。" * 95


def get_context(repo, event, agent="claude", **fields):
    """Return the context in the hook's output, which is empty or JSON unless it is Claude Code's start hook."""
    output = repo.run("hook", event, "--agent", agent, stdin=json.dumps({"session_id": "s", **fields})).stdout
    return json.loads(output)["hookSpecificOutput"]["additionalContext"] if output.startswith("{") else output


def commit_global_preferences(text):
    run("init", "--global")
    Repo(get_global_repo_path()).commit({"memory/preferences.md": f"# Preferences\n\n{text}"})


@pytest.mark.parametrize("event", ["start", "subagent"])
def test_approved_global_entries_are_sent_unless_sensitive_or_expired(repo, event):
    token = "ghp_" + "aB3dE6gH9" * 4
    commit_global_preferences(
        "## Style\n- rule: Answer briefly.\n\n## Health\n- rule: I have asthma.\n- private: true\n\n"
        f"## Token\n- rule: Use {token}.\n\n## Trip\n- rule: I am abroad.\n- expires: 2020-01-01\n"
    )
    run("--global", "remember", "Not approved yet.")
    context = get_context(repo, event)

    assert "Answer briefly." in context
    assert not any(text in context for text in ("asthma", token, "abroad", "Not approved"))


@pytest.mark.parametrize("event", ["start", "subagent"])
@pytest.mark.parametrize(
    ("agent", "encoding", "max_bytes"), [("claude", "utf-16-le", 20_000), ("codex", "utf-8", 10_000)]
)
def test_truncation_retains_the_top_rules_and_fits_the_agent(repo, event, agent, encoding, max_bytes):
    filler = "".join(f"- Правило 🚀 номер {number}.\n" for number in range(600))
    commit_global_preferences(filler)
    repo.commit({"memory/MEMORY.md": f"# Memory\n\n## Top rules\n- {TOP_RULE}\n\n## Topics\n{filler}"})
    repo.write({"memory/inbox/notes.md": filler[:3000]})
    context = get_context(repo, event, agent)

    assert TOP_RULE in context
    assert "preferences.md:3 Правило" in context
    assert max_bytes * 0.9 < len(context.encode(encoding)) < max_bytes


def test_start_hook_warns_only_if_the_checkout_has_other_memory_files(repo):
    repo.git("branch", "feature")
    repo.commit({"README.md": "Newer.\n"})
    repo.git("switch", "feature")
    assert "differ from the approved" not in get_context(repo, "start")

    repo.git("switch", "main")
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"].replace("npm", "pnpm")})
    repo.git("switch", "feature")
    assert "differ from the approved" in get_context(repo, "start")


def test_resume_sends_only_the_sections_that_changed(repo):
    get_context(repo, "start", "codex", source="startup")
    assert get_context(repo, "start", "codex", source="resume") == ""

    repo.remember("Release tags start with v.")
    assert get_context(repo, "start", "codex", source="resume").startswith("Unreviewed notes")
    assert get_context(repo, "start", "codex", source="compact").startswith("Approved memory")


def test_entries_are_sent_again_if_the_agent_has_closed_the_pipe(repo):
    def send_context(context):
        assert "Postgres 15" in context
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        run_hook_event("claude", "prompt", HookInput("s", prompt=PROMPT), open_project(repo.path), send_context)

    assert "Postgres 15" in get_context(repo, "prompt", prompt=PROMPT)


def test_entries_are_sent_again_after_the_timeout(repo, monkeypatch):
    for timeout_seconds in (0, 3600):
        monkeypatch.setattr("dreamd.integrations.hooks.HOOK_TIMEOUT_SECONDS", {"prompt": timeout_seconds})
        assert "Postgres 15" in get_context(repo, "prompt", prompt=PROMPT)

    assert get_context(repo, "prompt", prompt=PROMPT) == ""


@pytest.mark.parametrize(
    ("header", "is_reminded"),
    [('{"payload": {"source": "exec"}}', False), ('{"payload": {"source": "cli"}}', True), ("[", True)],
)
def test_stop_hook_skips_codex_exec(repo, tmp_path, header, is_reminded):
    (tmp_path / "transcript").write_text(f"{header}\n{{}}\n")
    payload = json.dumps({"session_id": "s", "transcript_path": str(tmp_path / "transcript")})

    assert any(repo.run("hook", "stop", "--agent", "codex", stdin=payload).stdout for _ in range(4)) == is_reminded
