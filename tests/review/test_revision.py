"""The reviewer's edits persist, and the words that they remove stay out of memory and its history."""

import pytest

from tests.repo import BASE_FILES
from tests.review.common import (
    DOOR,
    LAYOUTS,
    TAGS,
    find_topic_with,
    parametrize_product,
    rename_topic,
)


@parametrize_product(
    files=LAYOUTS,
    options={"plain": (), "title": ("--title", "Zanzibar door"), "why": ("--why", "Zanzibar is easy to spell.")},
    method=["approve", "merge"],
)
def test_a_word_removed_in_review_reaches_neither_the_base_nor_its_history(make_repo, review, files, options, method):
    repo = make_repo(files)
    repo.remember(DOOR, *options)
    repo.dream()
    review(repo, "eq", "Zanzibar", "The keycard")
    if method == "approve":
        repo.run("approve")
    else:
        repo.git("merge", "dream/review")

    assert "The keycard opens the staging door" in repo.read_live_text("main")
    assert "zanzibar" not in repo.read_history().lower()


@parametrize_product(files=LAYOUTS, options={"commit": (), "amend": ("--amend",)})
def test_a_word_removed_with_git_reaches_neither_the_base_nor_its_history(make_repo, files, options):
    repo = make_repo(files)
    repo.dream(DOOR)
    path = find_topic_with(repo, DOOR)
    before, _, after = repo.read_text(path).rpartition("Zanzibar opens")
    repo.edit_branch({path: f"{before}The keycard opens{after}"}, *options)
    repo.dream(TAGS)
    repo.commit({"code.py": "pass"})
    repo.run("approve")

    assert all(text in repo.read_live_text("main") for text in ("The keycard opens the staging door", TAGS))
    assert "zanzibar" not in repo.read_history().lower()
    assert repo.get_states() == {}
    assert "dead-link" not in repo.run("lint", "--json", status=None).stdout
    assert repo.git("status", "--short") == ""


def test_a_duplicate_note_does_not_restore_a_removed_word(repo, review):
    assert repo.get_outcomes(DOOR, DOOR) == ["added", "duplicate"]
    review(repo, "eq", "Zanzibar", "The keycard")
    assert repo.get_outcomes() == ["skipped"]
    repo.run("review")
    repo.run("approve")

    assert "zanzibar" not in repo.read_history().lower()


def test_a_skipped_claim_with_a_removed_word_is_not_quoted(repo, ollama, review):
    progress_report = "I spent an hour typing Zanzibar today."
    ollama.labels.mark_transient(progress_report)
    assert repo.get_outcomes(f"{DOOR} {progress_report}", model=True) == ["added", "skipped"]
    review(repo, "eq", "Zanzibar", "The keycard")
    repo.run("approve")

    assert "zanzibar" not in repo.read_history().lower()


def test_text_removed_from_the_open_branch_is_not_proposed_again(repo):
    repo.remember(DOOR, "--topic", "build")
    repo.dream()
    repo.edit_branch(
        {"memory/build.md": repo.read_text("memory/build.md").replace("Zanzibar opens", "The keycard opens")}
    )

    assert repo.get_outcomes(DOOR) == ["skipped"]


@pytest.mark.parametrize("method", ["review", "git"])
def test_editing_a_replacement_removes_its_old_word_from_a_manual_index_line(repo, review, method):
    repo.commit({"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"].replace("install packages", "npm packages")})
    repo.remember("Install packages with zanzibar.", "--replaces", "with npm")
    repo.dream()
    assert "zanzibar" in repo.read_text("memory/MEMORY.md")
    if method == "review":
        review(repo, "eq", "zanzibar", "pnpm")
    else:
        repo.edit_branch({"memory/build.md": repo.read_text("memory/build.md").replace("with zanzibar", "with pnpm")})
    repo.run("approve")

    assert "with pnpm" in repo.read_live_text("main")
    assert "zanzibar" not in repo.read_history().lower()


@pytest.mark.parametrize("change", ["renamed", "deleted"])
def test_an_edit_persists_when_its_topic_is_renamed_or_deleted(repo, review, change):
    repo.remember(DOOR, "--topic", "build")
    repo.dream()
    review(repo, "eq", "Zanzibar", "The keycard")
    if change == "renamed":
        rename_topic(repo, "build", "compiling")
    else:
        repo.git("rm", "memory/build.md")
        repo.commit({"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"].partition("- [Build]")[0]})
    repo.dream()

    assert "The keycard opens" in repo.read_text("memory/compiling.md" if change == "renamed" else "memory/build.md")
    assert "zanzibar" not in repo.read_history("dream/review").lower()


def test_an_edit_persists_when_its_topic_was_deleted_before_the_review(repo, review):
    repo.remember(DOOR, "--topic", "build")
    repo.dream()
    repo.git("rm", "memory/build.md")
    repo.commit({"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"].partition("- [Build]")[0]})
    review(repo, "eq", "Zanzibar", "The keycard")
    repo.dream()

    assert "The keycard opens" in repo.read_live_text()
    assert "zanzibar" not in repo.read_history("dream/review").lower()


def test_a_conflict_resolution_and_a_retirement_follow_a_renamed_topic(repo, review):
    repo.dream("Integration tests need Postgres 16.")
    review(repo, "nq")
    repo.run("retire", repo.run_json("search", "billing clock", "--no-model")[0]["id"])
    rename_topic(repo, "testing", "tests")
    repo.dream()

    topic = repo.read_text("memory/tests.md")
    assert "Postgres 16" in topic
    assert not any(text in topic for text in ("Postgres 15", "conflict", "Never mock"))
