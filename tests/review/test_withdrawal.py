"""Withdrawing a note: by marking it private, by deleting it, or by its id."""

import shutil

import pytest

from dreamd.errors import DreamdError
from dreamd.project import open_project
from dreamd.review.state import ReviewState
from dreamd.review.withdrawal import withdraw_note
from tests.repo import Repo
from tests.review.common import CACHE, TAGS, parametrize_product

PRIVATE = "Marguerite earns 91000 a year."
NOTE_PATH = "memory/inbox/n.md"
MARKED_PRIVATE = f"---\nsensitivity: private\n---\n{PRIVATE}\n"


def assert_erased(repo, note_id):
    stored_bytes = (repo.read_all_objects() + repo.read_state_files()).lower()
    assert b"marguerite" not in stored_bytes
    assert b"91000" not in stored_bytes
    assert note_id not in repo.git("log", "-p", "--all")


def withdraw_by_id(repo, prefix):
    return withdraw_note(ReviewState(open_project(repo.path)), prefix)


@parametrize_product(
    command={"status": ("status",), "run": ("run-now", "--no-model"), "review": ("review",), "approve": ("approve",)},
    marked_text={
        "nested": f"- {TAGS}\n- {PRIVATE}\n  - private: true\n",
        "below": f"- {TAGS}\n- {PRIVATE}\n- private: true\n",
        "tag": f"- {TAGS}\n- {PRIVATE} #private\n",
    },
)
def test_a_proposed_note_marked_private_is_erased_from_the_branch_the_log_and_the_store(repo, marked_text, command):
    repo.write({NOTE_PATH: f"- {TAGS}\n- {PRIVATE}\n"})
    note_id = repo.dream()["notes"][1]["id"]
    repo.dream(CACHE)
    repo.write({NOTE_PATH: marked_text})
    repo.run(*command)

    assert_erased(repo, note_id)
    assert all(text in repo.read_live_text(repo.get_tip() or "main") for text in (TAGS, CACHE))
    assert len(repo.run_json("status")["held"]) == 1
    repo.git("fsck", "--strict")


@pytest.mark.parametrize(
    "scenario", ["rejected", "renamed", "corrected", "beside a manual edit", "repeated", "contradicted"]
)
def test_a_private_note_is_erased_whatever_its_history(repo, scenario):
    if scenario == "corrected":
        repo.write({NOTE_PATH: PRIVATE.replace("earns", "eanrs")})
        repo.get_states()
    repo.write({NOTE_PATH: PRIVATE})
    note_id = repo.dream()["notes"][0]["id"]
    repo.dream(TAGS)
    if scenario == "rejected":
        repo.run("reject", note_id)
    elif scenario == "renamed":
        (repo.path / NOTE_PATH).unlink()
    elif scenario == "beside a manual edit":
        repo.edit_branch({"README.md": "Theirs"})
    elif scenario in ("repeated", "contradicted"):
        repo.dream(PRIVATE if scenario == "repeated" else PRIVATE.replace("91000", "50000"))
    repo.write({"memory/inbox/m.md" if scenario == "renamed" else NOTE_PATH: MARKED_PRIVATE})
    repo.dream()

    assert TAGS in repo.read_live_text()
    if scenario == "repeated":  # the second note is not private, and now has its own entry
        assert repo.read_live_text().count(f"rule: {PRIVATE}") == 1
        assert note_id not in repo.read_history("dream/review")
    elif scenario == "contradicted":
        assert "50000" in repo.read_live_text()
        assert b"91000" not in repo.read_all_objects()
    elif scenario == "corrected":  # the first version may be another note, so it is kept for `retry`
        assert b"marguerite" not in repo.read_all_objects().lower()
        assert repo.get_states()["withdrawn"] == [PRIVATE.replace("earns", "eanrs")]
    elif scenario == "beside a manual edit":
        assert repo.read_text("README.md") == "Theirs"
        assert "marguerite" not in repo.git("log", "-p", "--all").lower()
    else:
        assert_erased(repo, note_id)


def test_a_private_note_is_removed_from_the_remote(repo, tmp_path):
    repo.git("clone", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    repo.run("init", "--push")
    repo.write({NOTE_PATH: PRIVATE})
    repo.dream(TAGS)
    repo.write({NOTE_PATH: MARKED_PRIVATE})
    repo.get_states()
    repo.dream()
    repo.dream()

    published = Repo(tmp_path / "origin.git").git("log", "-p", "--all")
    assert TAGS in published
    assert "91000" not in published
    assert repo.get_states() == {"proposed": [TAGS]}


def test_removing_the_private_marker_restores_the_note(repo):
    for text in (PRIVATE, MARKED_PRIVATE, PRIVATE):
        repo.write({NOTE_PATH: text})
        repo.dream()

    assert repo.get_states() == {"proposed": [PRIVATE]}


def test_a_note_reworded_and_marked_private_in_one_edit_is_not_proposed(repo):
    repo.write({NOTE_PATH: "Marguerite earns about 90000 a year."})
    repo.dream()
    repo.write({NOTE_PATH: MARKED_PRIVATE})
    repo.dream()

    assert "Marguerite" not in repo.git("log", "-p", "--all")


@pytest.mark.parametrize("quarantined_text", [MARKED_PRIVATE, "The token is ghp_" + "aB3dE6gH9" * 4])
def test_overwriting_a_note_with_a_quarantined_one_does_not_withdraw_it(repo, quarantined_text):
    repo.write({NOTE_PATH: TAGS})
    repo.get_states()
    repo.write({NOTE_PATH: quarantined_text})

    assert repo.get_states() == {"pending": [TAGS]}


@parametrize_product(
    source=["file", "bullet", "remembered", "committed"], commits_inbox={"ignored": False, "tracked": True}
)
def test_deleting_a_pending_note_withdraws_it_until_retry(repo, source, commits_inbox):
    if commits_inbox:
        repo.run("init", "--commit-inbox")
    if source == "remembered":
        repo.remember(TAGS)
    else:
        (repo.commit if source == "committed" else repo.write)({NOTE_PATH: f"- {TAGS}\n"})
    note_id = repo.run_json("status")["pending"][0]["id"]
    assert ".seen" not in repo.git("status", "--short", "-uall")
    if source == "bullet":
        repo.write({NOTE_PATH: "# Notes\n"})
    else:
        next((repo.path / "memory/inbox").glob("*.md")).unlink()
    if source == "committed":
        repo.git("commit", "-am", "Take it back")

    assert repo.get_outcomes() == []
    assert repo.get_states() == {"withdrawn": [TAGS]}
    assert repo.run_json("show", note_id)["state"] == "withdrawn"
    repo.run("retry", note_id)
    assert repo.get_outcomes() == ["added"]


@pytest.mark.parametrize("commits_inbox", [False, True])
@pytest.mark.parametrize(
    "git_command", [("clean", "-fdx"), ("clean", "-fd"), ("clean", "-fX"), ("stash", "--all"), None]
)
def test_a_note_removed_by_git_clean_or_stash_is_not_withdrawn(repo, git_command, commits_inbox):
    repo.run("init", *(["--commit-inbox"] if commits_inbox else []))
    repo.commit({"memory/inbox/.gitignore": (repo.path / "memory/inbox/.gitignore").read_text()})
    repo.remember(TAGS)
    if git_command:
        repo.git(*git_command)
    else:
        shutil.rmtree(repo.path / "memory/inbox")

    assert repo.get_states() == {"pending": [TAGS]}
    repo.remember(CACHE)
    assert repo.get_states() == {"pending": [TAGS, CACHE]}


def test_a_note_committed_to_a_feature_branch_survives_a_switch(repo):
    repo.git("switch", "-c", "feature")
    repo.commit({NOTE_PATH: TAGS})
    repo.get_states()
    repo.git("switch", "main")

    assert repo.get_states() == {"pending": [TAGS]}


@pytest.mark.parametrize("is_scanned_while_absent", [False, True])
def test_a_renamed_file_has_the_same_notes(repo, tmp_path, is_scanned_while_absent):
    repo.write({NOTE_PATH: f"- {TAGS}\n"})
    repo.dream()
    repo.write({NOTE_PATH: f"- {TAGS}\n- {CACHE}\n"})
    before = repo.run_json("status")
    (repo.path / NOTE_PATH).rename(tmp_path / "away.md")
    if is_scanned_while_absent:
        assert repo.get_states() == {"withdrawn": [TAGS, CACHE]}
    (tmp_path / "away.md").rename(repo.path / "memory/inbox/other.md")

    after = repo.run_json("status")
    assert [note["id"] for note in after["proposed"] + after["pending"]] == [
        note["id"] for note in before["proposed"] + before["pending"]
    ]
    assert after["withdrawn"] == []


@pytest.mark.parametrize("is_proposed", [False, True])
def test_a_note_is_withdrawn_by_its_id(repo, is_proposed):
    note_id = repo.remember(PRIVATE)
    repo.remember(TAGS)
    if is_proposed:
        repo.dream()

    assert withdraw_by_id(repo, note_id[:5]).text == PRIVATE
    repo.dream()
    assert repo.get_states() == {"proposed": [TAGS], "withdrawn": [PRIVATE]}
    assert "Marguerite" not in repo.git("log", "-p", "--all")
    assert len(list((repo.path / "memory/inbox").glob("*.md"))) == 1
    assert repo.run_json("show", note_id)["text"] == PRIVATE
    assert repo.get_outcomes(PRIVATE) == ["added"]


def test_withdrawing_the_only_proposed_note_deletes_the_branch_and_an_approved_note_is_refused(repo):
    approved_id = repo.dream(TAGS)["notes"][0]["id"]
    repo.run("approve")
    repo.write({NOTE_PATH: f"- {PRIVATE}\n"})
    withdraw_by_id(repo, repo.dream()["notes"][0]["id"])

    assert repo.get_tip() is None
    assert repo.get_outcomes() == []
    with pytest.raises(DreamdError, match="Nothing pending or proposed"):
        withdraw_by_id(repo, approved_id)


def test_a_topic_named_after_a_private_note_is_renamed(make_repo):
    repo = make_repo({"memory/MEMORY.md": "# Memory\n"})
    repo.write({NOTE_PATH: PRIVATE})
    note_id = repo.run_json("status")["pending"][0]["id"]
    repo.dream("Salaries are reviewed once a year.")
    assert "marguerite" in repo.read_live_text().lower()
    repo.write({NOTE_PATH: MARKED_PRIVATE})
    repo.dream()

    assert "Salaries" in repo.read_live_text()
    assert_erased(repo, note_id)


def test_every_version_of_a_named_source_file_is_purged(repo, tmp_path):
    source = tmp_path / "theirs/pay.md"
    repo.write({source: ""})
    repo.run("init", "--source", source)
    for note_type, text in (("project", PRIVATE), ("project", "Pay is secret now."), ("user", "Ask the office.")):
        source.write_text(f"---\nname: pay\ndescription: who gets what\ntype: {note_type}\n---\n{text}\n")
        repo.dream()

    assert repo.get_states() == {}
    assert b"91000" not in repo.read_all_objects() + repo.read_state_files()
