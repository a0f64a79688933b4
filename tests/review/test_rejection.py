"""A rejected, reverted or deleted fact stays out of memory until `retry`."""

import pytest

from tests.repo import BASE_FILES, Repo
from tests.review.common import (
    CACHE,
    DOOR,
    LAYOUTS,
    NPM,
    TAGS,
    find_topic_with,
    merge_branch,
    move_memory,
    parametrize_product,
    rename_topic,
    squash_branch,
)

POSTGRES = "Integration tests need Postgres 15."


def test_a_rejection_persists_until_retry(repo):
    repo.dream(TAGS)
    repo.git("branch", "-D", "dream/review")

    assert repo.get_states() == {"rejected": [TAGS]}
    assert repo.dream()["commit"] is None
    assert repo.get_outcomes(TAGS, "All release tags start with v.") == ["skipped", "conflict"]
    repo.run("reject")
    repo.run("retry", repo.run_json("status")["rejected"][0]["id"][:5])
    assert repo.get_outcomes() == ["added"]  # the retry outranks the near-duplicate that was rejected since


@pytest.mark.parametrize("merge", [merge_branch, squash_branch])
def test_reverting_the_merge_rejects_even_if_the_branch_remains(repo, merge):
    repo.dream(TAGS)
    merge(repo)
    repo.dream()
    repo.git("revert", "--no-edit", *(["-m", "1"] if merge is merge_branch else []), "HEAD")

    assert repo.get_states() == {"rejected": [TAGS]}
    repo.dream(CACHE)
    assert TAGS not in repo.read_live_text()


def test_an_entry_deleted_on_the_branch_counts_as_merged_and_is_not_proposed_again(repo):
    repo.dream(TAGS)
    repo.edit_branch({"memory/build.md": BASE_FILES["memory/build.md"]})
    merge_branch(repo)

    assert repo.get_states() == {}
    assert repo.get_outcomes(TAGS) == ["skipped"]


def test_retry_restores_a_skipped_note(repo, ollama):
    ollama.labels.mark_transient("Lunch is at noon.")
    (note,) = repo.dream("Lunch is at noon.", model=True)["notes"]
    repo.run("approve")
    repo.run("retry", note["id"])

    assert (note["outcome"], repo.get_outcomes(model=True)) == ("skipped", ["added"])


def test_an_unknown_id_changes_nothing(repo):
    tip = repo.dream(TAGS)["commit"]

    assert "zzz" in repo.run("reject", "zzz", status=1).stderr
    assert repo.get_tip() == tip


@parametrize_product(files=LAYOUTS, method=["reject", "key", "git", "reject under a manual commit"])
def test_a_dropped_note_reaches_neither_the_base_nor_its_history(make_repo, review, files, method):
    repo = make_repo(files)
    dropped_id = repo.dream(DOOR, "Contractors sign in at the staging desk.")["notes"][0]["id"]
    if method == "key":
        review(repo, "dq", at=dropped_id)
    elif method == "git":
        path = find_topic_with(repo, DOOR)
        remaining_text = "\n## ".join(part for part in repo.read_text(path).split("\n## ") if DOOR not in part)
        repo.edit_branch({path: remaining_text or None})
    else:
        if method != "reject":
            repo.edit_branch({"memory/MEMORY.md": repo.read_text("memory/MEMORY.md").replace("# Memory", "# Ours")})
        repo.run("reject", dropped_id)
    repo.run("approve")
    assert "Contractors sign in" in repo.read_live_text("main")
    assert repo.get_outcomes(DOOR) == ["skipped"]
    repo.run("approve")

    assert "zanzibar" not in repo.read_history().lower()


@pytest.mark.parametrize("has_manual_commit", [True, False])
def test_rejecting_a_replacement_restores_the_old_entry(repo, has_manual_commit):
    replacement_id = repo.remember("Tests need MySQL.", "--replaces", "Postgres 15")
    repo.dream(TAGS)
    if has_manual_commit:
        repo.edit_branch({"README.md": "Theirs"})
    repo.run("reject", replacement_id)

    assert repo.read_text("memory/testing.md") == BASE_FILES["memory/testing.md"]
    assert "memory/archive/testing.md" not in repo.list_files()
    assert repo.get_states() == {"proposed": [TAGS], "rejected": ["Tests need MySQL."]}
    assert (repo.read_text("README.md") == "Theirs") == has_manual_commit


def test_a_topic_remains_when_the_note_that_created_it_is_rejected(repo):
    first_id = repo.remember("The pager rota changes weekly.", "--topic", "pager")
    repo.remember("Escalate after ten minutes.", "--topic", "pager")
    repo.dream()
    repo.run("reject", first_id)

    assert "Escalate" in repo.read_text("memory/pager.md")
    assert "weekly" not in repo.read_live_text()


def test_a_resolved_conflict_does_not_quote_its_rejected_target(repo, review):
    assert repo.get_outcomes("The gate code is 4471.", "The gate code is 9902.") == ["added", "conflict"]
    review(repo, "bq")
    repo.run("reject", repo.run_json("status")["proposed"][0]["id"])
    repo.run("approve")

    assert "9902" in repo.read_live_text("main")
    assert "4471" not in repo.read_history()


def test_a_repeat_of_a_rejected_two_line_note_is_not_reported_as_a_duplicate(repo):
    note = "Release tags start with v.\nThey are signed by the release bot."
    first, *_ = repo.dream(note, note, CACHE)["notes"]
    repo.run("reject", first["id"].partition(".")[0])

    assert "duplicate" not in [claim["outcome"] for claim in repo.run_json("status")["proposed"]]
    assert set(repo.get_outcomes()) == {"skipped"}


@parametrize_product(
    repeat=["renamed", "copied", "reworded"],
    field=["expires: 2026-04-01", "check: test -f package.json", "why: It is the default."],
    removal=["rejected", "deleted manually"],
)
def test_a_rejected_field_is_not_proposed_again(repo, repeat, field, removal):
    note = f"---\n{field}\n---\n{NPM}\n"
    repo.write({"memory/inbox/n.md": note})
    assert repo.get_outcomes() == ["added"]
    if removal == "rejected":
        repo.run("reject")
    else:
        repo.run("approve")
        repo.commit({"memory/build.md": BASE_FILES["memory/build.md"]})
    if repeat == "renamed" and removal == "rejected":
        (repo.path / "memory/inbox/n.md").rename(repo.path / "memory/inbox/m.md")
    else:
        repo.write({"memory/inbox/m.md": note if repeat == "copied" else note.replace("with npm.", "with npm")})
    repo.dream(TAGS)

    assert field.partition(":")[0] not in repo.read_live_text()
    repo.remember(NPM, "--expires", "2026-09-09")
    assert repo.get_outcomes() == ["added"]


def test_a_rejected_replacement_by_existing_text_is_not_proposed_again(repo):
    for expected in ("replaced", "skipped"):
        repo.remember(NPM, "--replaces", "Postgres 15")
        assert repo.get_outcomes() == [expected]
        assert (POSTGRES in repo.read_live_text()) == (expected == "skipped")
        repo.run("reject")


@pytest.mark.parametrize("change", ["renamed topic", "moved memory"])
def test_a_rejected_autofix_stays_rejected_when_its_file_moves(repo, change):
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + "- expires: 2026-01-01\n"})
    assert repo.dream(options=["--tidy"])["tidied"]
    repo.run("reject")
    if change == "renamed topic":
        rename_topic(repo, "build", "compiling")
    else:
        move_memory(repo, "docs/memory")

    assert repo.dream(options=["--tidy"])["tidied"] == []


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_reverted_entry_is_flagged_in_another_clone(repo, tmp_path, is_moved):
    repo.dream(TAGS)
    repo.run("approve")
    repo.git("revert", "--no-edit", "HEAD")
    if is_moved:
        move_memory(repo, "docs/memory")
    repo.git("clone", ".", tmp_path / "other")
    clone = Repo(tmp_path / "other")

    assert clone.get_outcomes(TAGS, CACHE) == ["conflict", "added"]
    assert "resembles an entry that was deleted" in clone.read_live_text()


@pytest.mark.parametrize("author", ["a note", "a person"])
@pytest.mark.parametrize("note", ["Release labels begin with v.", "All release tags start with v."])
def test_a_near_duplicate_of_a_manually_deleted_entry_is_a_conflict(repo, author, note):
    if author == "a note":
        repo.remember(TAGS, "--topic", "build")
        repo.dream()
        repo.run("approve")
    else:
        repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + f"\n## Tags\n- rule: {TAGS}\n"})
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"]})

    assert repo.get_outcomes(note) == ["conflict"]


def test_a_manual_edit_does_not_block_a_later_replacement(repo):
    repo.commit({"memory/testing.md": BASE_FILES["memory/testing.md"].replace("15", "16")})
    repo.remember("Integration tests need Postgres 17.", "--replaces", "Postgres 16")

    assert repo.get_outcomes() == ["replaced"]
