"""Extending and rebuilding the review branch as the base, the memory directory and the branch itself change."""

import shutil
from pathlib import Path

import pytest

from tests.repo import BASE_FILES, Repo
from tests.review.common import (
    CACHE,
    DOOR,
    TAGS,
    move_memory,
    parametrize_product,
)

needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")


def test_an_open_branch_is_extended_if_only_code_changed_on_the_base(repo):
    first_commit = repo.dream(TAGS)["commit"]
    repo.commit({"code.py": "pass"})
    repo.dream(CACHE)

    assert repo.get_tip("dream/review^") == first_commit
    assert repo.get_states() == {"proposed": [TAGS, CACHE]}


@pytest.mark.parametrize("edited_path", ["memory/testing.md", "memory/build.md"])
def test_a_memory_change_rebuilds_the_branch_and_prompts_only_about_the_new_entry(repo, ollama, edited_path):
    repo.dream("Install packages before the release.", model=True)
    repo.commit({edited_path: BASE_FILES[edited_path] + "\n## Mine\n- rule: Written by hand.\n"})
    ollama.requests.clear()
    repo.dream(model=True)

    assert repo.get_tip("dream/review^") == repo.get_tip("main")
    assert "Written by hand." in repo.read_live_text()
    assert "before the release" in repo.read_live_text()
    assert all("Written by hand." in prompt for prompt in ollama.prompts)


def test_a_rebuild_detects_that_the_base_now_has_the_fact(repo):
    repo.dream(TAGS)
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + f"\n## Tags\n- rule: {TAGS}\n"})

    assert repo.get_outcomes() == ["duplicate"]


@pytest.mark.parametrize("options", [(), ("--amend",)])
def test_a_rebuild_never_discards_manual_commits(repo, options):
    repo.dream(TAGS)
    repo.edit_branch({"memory/build.md": repo.read_text("memory/build.md").replace("with v.", "with a v.")}, *options)
    manual_commit = repo.get_tip()
    repo.commit({"memory/testing.md": BASE_FILES["memory/testing.md"] + "\n## Mine\n- rule: By hand.\n"})
    repo.dream(CACHE)
    assert repo.get_tip("dream/review^") == manual_commit

    tip = repo.get_tip()
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + "\n## Clash\n- rule: Same place.\n"})
    assert "no longer merges" in repo.dream("One more note.")["waiting"]
    assert (repo.get_tip(), repo.get_states()["pending"]) == (tip, ["One more note."])


@pytest.mark.parametrize("rewrite", [("reset", "--hard", "HEAD~"), ("commit", "--amend", "-am", "Without it")])
def test_commits_that_the_base_dropped_are_never_merged_back(repo, rewrite):
    repo.commit({"oops.env": "x", "code.py": "pass"})
    repo.dream(TAGS)
    repo.git("rm", "oops.env")
    repo.git(*rewrite)

    assert "oops.env" not in repo.run("review").stdout
    assert "rebuild" in repo.run("approve", status=1).stderr
    assert repo.dream()["summary"] == "rebuilt on the changed base"
    repo.run("approve")
    assert "oops.env" not in repo.list_files("main")
    assert TAGS in repo.read_live_text("main")


@pytest.mark.parametrize("usage", ["here", "worktree", "rebase"])
def test_a_branch_in_use_is_reported_and_its_notes_stay_pending(repo, tmp_path, usage):
    tip = repo.dream(TAGS)["commit"]
    if usage == "worktree":
        repo.git("worktree", "add", tmp_path / "other", "dream/review")
    else:
        repo.git("switch", "dream/review")
    if usage == "rebase":
        repo.git("rebase", "--exec", "false", "main", check=False)
    report = repo.dream(CACHE)

    assert "checked out or being rebased" in report["waiting"]
    assert (repo.get_tip(), repo.get_states()["pending"]) == (tip, [CACHE])


def test_notes_survive_worktree_removal_git_clean_and_cache_deletion(repo, tmp_path, home):
    repo.git("worktree", "add", "-b", "feature", tmp_path / "other")
    Repo(tmp_path / "other").remember(TAGS)
    repo.git("worktree", "remove", "--force", tmp_path / "other")
    repo.remember(CACHE)
    repo.git("clean", "-fdx")
    repo.dream()
    shutil.rmtree(home / ".cache")

    assert repo.get_states() == {"proposed": [TAGS, CACHE]}
    assert repo.dream()["commit"] is None


@parametrize_product(
    directory=["docs/memory", ".claude/memory"], action=["run", "approve", "reject one", "manual edit"]
)
def test_every_note_keeps_its_state_when_the_memory_moves(repo, directory, action):
    repo.dream("The pager rota changes weekly.")
    repo.run("approve")
    repo.dream("Rooms are named after rivers.")
    repo.run("reject")
    repo.write({"memory/inbox/n.md": f"- {TAGS}\n- {DOOR}\n"})
    repo.dream()
    if action == "manual edit":
        repo.edit_branch({"README.md": "Theirs"})
    repo.write({"memory/inbox/m.md": CACHE})
    before = repo.get_states()
    move_memory(repo, directory)

    assert repo.get_states() == before
    if action == "run":
        repo.dream()
    elif action == "reject one":
        repo.run("reject", repo.run_json("status")["proposed"][1]["id"])
    repo.run("approve")
    repo.dream()
    repo.run("approve", status=None)
    assert all(repo.read_live_text("main").count(f"rule: {text}") == 1 for text in (TAGS, CACHE))
    assert not [path for path in repo.list_files("main") if path.startswith("memory/")]
    assert repo.get_states() == {
        "rejected": ["Rooms are named after rivers.", *([DOOR] if action == "reject one" else [])]
    }


def test_init_follows_a_pulled_move_and_ingests_the_old_inbox(repo, tmp_path):
    repo.dream(TAGS)
    repo.write({"memory/inbox/n.md": CACHE})
    repo.git("clone", ".", tmp_path / "other")
    move_memory(Repo(tmp_path / "other"), "docs/memory")
    repo.git("pull", "--ff-only", tmp_path / "other", "main")

    assert "Using docs/memory/" in repo.run("init").stdout
    repo.dream()
    assert repo.get_states() == {"proposed": [TAGS, CACHE]}


@pytest.mark.parametrize(
    "directories", [("api/memory", "web/memory"), (".claude/agent-memory/a", ".claude/agent-memory/b")]
)
def test_a_second_memory_neither_rejects_nor_ingests_the_notes_of_the_first(make_repo, directories):
    files = {
        path.replace("memory/", f"{directory}/"): text for path, text in BASE_FILES.items() for directory in directories
    }
    repo = make_repo(files, init=False)
    repo.run("init", "--memory", directories[0])
    repo.dream(TAGS)
    repo.remember(CACHE)

    assert "wait as they are" in repo.run("init", "--memory", directories[1]).stdout
    assert repo.get_states() == {}
    assert repo.get_outcomes(DOOR) == ["added"]
    repo.run("approve")
    repo.run("init", "--memory", directories[0])
    assert repo.get_states() == {"pending": [CACHE], "proposed": [TAGS]}
    repo.dream()
    repo.run("approve")
    for text, directory in ((TAGS, directories[0]), (CACHE, directories[0]), (DOOR, directories[1])):
        assert repo.git("grep", "-l", text, "main").startswith(f"main:{directory}/")


@needs_dev_full
@pytest.mark.parametrize("ref", ["refs/dreamd/log", "refs/heads/dream/review"])
def test_a_run_recovers_from_a_full_disk_between_the_log_and_the_branch(repo, ref):
    repo.dream(TAGS)
    reflog = repo.path / ".git/logs" / ref
    reflog.unlink()
    reflog.symlink_to("/dev/full")
    repo.remember(CACHE)
    before = repo.get_tip(), repo.get_tip("refs/dreamd/log")
    stderr = repo.run("run-now", "--no-model", status=1).stderr
    reflog.unlink()

    assert "Free some disk space" in stderr
    assert ("Nothing was changed" in stderr) == (before == (repo.get_tip(), repo.get_tip("refs/dreamd/log")))
    assert "rejected" not in repo.get_states()
    repo.dream()
    repo.run("reject")
    assert repo.get_states() == {"rejected": [TAGS, CACHE]}
    assert repo.dream()["commit"] is None


@needs_dev_full
def test_a_note_that_never_reached_the_branch_is_not_rejected_with_it(repo):
    repo.dream(TAGS)
    reflog = repo.path / ".git/logs/refs/heads/dream/review"
    reflog.unlink()
    reflog.symlink_to("/dev/full")
    repo.remember(CACHE)
    repo.run("run-now", "--no-model", status=1)
    reflog.unlink()
    repo.git("branch", "-D", "dream/review")

    assert repo.get_states() == {"pending": [CACHE], "rejected": [TAGS]}
