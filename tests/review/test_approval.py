"""Merging a proposal, with `approve` or with git."""

import errno
import os

import pytest

from dreamd.git.runner import Git
from tests.review.common import (
    CACHE,
    DOOR,
    TAGS,
    merge_branch,
    parametrize_product,
    squash_branch,
)


def rebase_branch(repo):
    repo.commit({"other.txt": "moved on"})
    repo.git("cherry-pick", "main..dream/review")


@parametrize_product(
    merge={"merge": merge_branch, "squash": squash_branch, "rebase": rebase_branch},
    keeps_branch={"kept": True, "deleted": False},
)
def test_any_merge_completes_the_notes_and_the_next_run_starts_from_the_base(repo, merge, keeps_branch):
    repo.dream(TAGS)
    merge(repo)
    if not keeps_branch:
        repo.git("branch", "-D", "dream/review")

    assert repo.get_states() == {}
    assert repo.get_outcomes(CACHE) == ["added"]
    assert repo.get_tip("dream/review^") == repo.get_tip("main")
    assert len(list((repo.path / "memory/inbox").glob("*.md"))) == 1


def test_a_merge_on_the_remote_completes_the_notes_before_it_is_pulled(repo, tmp_path):
    repo.git("clone", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    repo.dream(TAGS)
    repo.git("push", "origin", "dream/review:main")

    assert repo.get_states() == {}
    assert repo.get_outcomes(TAGS, CACHE) == ["duplicate", "added"]
    assert "Pull it" in repo.run("approve", status=1).stderr


def test_a_partly_merged_branch_keeps_only_the_unmerged_notes(repo):
    repo.dream(TAGS)
    repo.dream(CACHE)
    repo.git("cherry-pick", "-x", "dream/review^")
    repo.dream()

    assert repo.get_states() == {"proposed": [CACHE]}
    assert repo.read_live_text().count(f"rule: {TAGS}") == 1


def test_a_commit_made_after_the_squash_stays_reachable(repo):
    repo.dream(TAGS)
    squash_branch(repo)
    repo.edit_branch({"README.md": "Late work"})
    manual_commit = repo.get_tip()
    repo.dream(CACHE)

    assert manual_commit in repo.git("for-each-ref", "refs/dreamd/kept")


def test_a_fact_can_return_to_its_first_value(repo, ollama):
    first, second = "Builds use 4 workers.", "Builds use 8 workers."
    ollama.says("outdates", first, second)
    ollama.says("outdates", second, first)
    for note, outcome in ((first, "added"), (second, "replaced"), (first, "replaced")):
        repo.write({"memory/inbox/note.md": note})
        assert repo.get_outcomes(model=True) == [outcome]
        repo.run("approve")

    assert first in repo.read_live_text("main")
    assert second not in repo.read_live_text("main")


@pytest.mark.parametrize("is_on_feature_branch", [True, False])
@pytest.mark.parametrize("has_base_moved", [True, False])
def test_approve_merges_the_reviewed_commit_from_any_branch(repo, is_on_feature_branch, has_base_moved):
    reviewed = repo.dream(TAGS)["commit"]
    if has_base_moved:
        repo.commit({"code.py": "pass"})
    if is_on_feature_branch:
        repo.git("switch", "-c", "feature")
    repo.write({"README.md": "Uncommitted", "staged.txt": "Staged"})
    repo.git("add", "staged.txt")
    repo.run("approve")

    assert repo.git("diff", reviewed, "main", "--name-only") == ("code.py" if has_base_moved else "")
    assert repo.git("status", "--short").split() == ["M", "README.md", "A", "staged.txt"]
    assert (repo.get_tip(), repo.get_states()) == (None, {})


def test_approve_never_overwrites_an_uncommitted_edit(repo):
    repo.git("config", "merge.autostash", "true")
    repo.dream(TAGS)
    repo.write({"memory/build.md": "Mine"})

    assert "memory/build.md" in repo.run("approve", status=1).stderr
    assert (repo.path / "memory/build.md").read_text() == "Mine"
    assert repo.get_states() == {"proposed": [TAGS]}


@pytest.mark.parametrize("change", ["a dream", "a commit", "another proposal"])
def test_approve_refuses_changes_made_after_the_review(repo, change):
    repo.dream(TAGS)
    assert f"+- rule: {TAGS}" in repo.run("review").stdout
    if change == "another proposal":
        repo.git("branch", "-D", "dream/review")
    if change == "a commit":
        repo.edit_branch({"README.md": "Unseen"})
    else:
        repo.dream(CACHE)

    assert "since you reviewed" in repo.run("approve", status=1).stderr
    repo.run("review")
    repo.run("approve")


@pytest.mark.parametrize("stage", ["files", "index"])
@pytest.mark.parametrize("stays_full", [False, True])
def test_approve_recovers_from_a_full_disk(repo, monkeypatch, stage, stays_full):
    repo.remember(TAGS, "--topic", "build")
    repo.remember(DOOR, "--topic", "doors")
    repo.dream()
    repo.write({"README.md": "Mine"})
    execute = Git.execute

    def execute_on_full_disk(git, *arguments, **options):
        if arguments[0] == "merge" and stage == "files":
            repo.write({"memory/build.md": "# Bui", "memory/doors.md": repo.read_text("memory/doors.md")})
        elif arguments[0] == "merge":
            repo.git("update-index", "--refresh", check=False)
            repo.git("read-tree", "-um", "HEAD", arguments[-1])
        elif not (stays_full and arguments[0] == "reset"):
            return execute(git, *arguments, **options)
        return 128, b"", os.strerror(errno.ENOSPC)

    with monkeypatch.context() as patch:
        patch.setattr(Git, "execute", execute_on_full_disk)
        assert "Free some disk space" in repo.run("approve", status=1).stderr
    if not stays_full:
        assert repo.git("status", "--short") == "M README.md"
    repo.run("approve")

    assert repo.git("status", "--short") == "M README.md"
    assert TAGS in (repo.path / "memory/build.md").read_text()
    assert repo.get_states() == {}
