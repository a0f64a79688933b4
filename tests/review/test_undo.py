"""`dreamd undo`."""

import pytest

from tests.aged_memory import format_entry
from tests.repo import BASE_FILES, Repo
from tests.review.common import (
    CACHE,
    DOOR,
    LAYOUTS,
    NPM,
    TAGS,
    merge_branch,
    move_memory,
    parametrize_product,
    squash_branch,
)

POSTGRES = "Integration tests need Postgres 15."
NEW_POSTGRES = "Integration tests need Postgres 16."
CLOCK = "Never mock the clock in billing tests."


def read_memory(repo, revision="main"):
    return {path: repo.read_blob(path, revision) for path in repo.list_files(revision) if path.endswith(".md")}


def find_entry_id(repo, text, topic="testing"):
    return next(hit["id"] for hit in repo.run_json("show", topic) if text in hit["text"])


def approve_branch(repo):
    repo.run("review")
    repo.run("approve")


def rebase_branch(repo):
    repo.commit({"README.md": "# Other\n"})
    repo.git("cherry-pick", "main..dream/review")


def approve_notes(repo, *texts, topic="build"):
    note_ids = [repo.remember(text, "--topic", topic) for text in texts]
    repo.dream()
    approve_branch(repo)
    return note_ids


def approve_undo(repo, *ids):
    result = repo.run("undo", *ids)
    approve_branch(repo)
    return result


def propose_replacement(repo):
    note_id = repo.remember(NEW_POSTGRES, "--replaces", find_entry_id(repo, POSTGRES))
    assert repo.get_outcomes() == ["replaced"]
    return note_id


def propose_mixed_dream(repo):
    repo.remember(TAGS, "--topic", "releases")
    repo.dream(CACHE)
    propose_replacement(repo)
    repo.run("retire", find_entry_id(repo, CLOCK))


CHANGES = {
    "add": lambda repo: repo.dream(TAGS, CACHE, DOOR),
    "replace": propose_replacement,
    "conflict": lambda repo: repo.dream(NEW_POSTGRES),
    "retire": lambda repo: repo.run("retire", find_entry_id(repo, POSTGRES)),
    "promote": lambda repo: repo.run("promote", find_entry_id(repo, CLOCK)),
    "move": lambda repo: repo.run("move", find_entry_id(repo, POSTGRES), "build"),
    "move to new topic": lambda repo: repo.run("move", find_entry_id(repo, POSTGRES), "databases"),
    "rename": lambda repo: repo.run("topic", "rename", "testing", "Quality"),
    "merge": lambda repo: repo.run("topic", "merge", "testing", "build"),
    "pin": lambda repo: repo.run("pin", find_entry_id(repo, CLOCK)),
    "unpin": lambda repo: repo.run("unpin", find_entry_id(repo, POSTGRES)),
    "mixed": propose_mixed_dream,
}


@parametrize_product(propose=CHANGES, newline={"lf": "\n", "crlf": "\r\n"})
def test_undo_restores_every_byte(make_repo, propose, newline):
    repo = make_repo({path: text.replace("\n", newline) for path, text in BASE_FILES.items()})
    repo.run("pin", find_entry_id(repo, POSTGRES))
    approve_branch(repo)
    expected = read_memory(repo)
    propose(repo)
    approve_branch(repo)
    approved = read_memory(repo)
    assert approved != expected

    assert "Skipped" not in repo.run("undo").output
    assert read_memory(repo) == approved
    approve_branch(repo)
    assert read_memory(repo) == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_undo_in_each_layout(make_repo, layout):
    repo = make_repo(LAYOUTS[layout])
    expected = read_memory(repo)
    repo.dream(TAGS, CACHE, DOOR)
    approve_branch(repo)
    approve_undo(repo)
    assert read_memory(repo) == expected


@pytest.mark.parametrize("merge", [merge_branch, squash_branch, rebase_branch])
def test_undo_after_a_plain_git_merge(repo, merge):
    expected = read_memory(repo)
    propose_mixed_dream(repo)
    merge(repo)
    assert "to undo 4 changes" in approve_undo(repo).output
    assert read_memory(repo) | {"README.md": b""} == expected | {"README.md": b""}


@pytest.mark.parametrize("index", range(3))
def test_undo_of_one_change_keeps_the_others_and_their_new_topic(repo, index):
    expected, texts = read_memory(repo), [TAGS, CACHE, DOOR]
    note_ids = approve_notes(repo, *texts, topic="releases")
    listing = repo.run("undo", "--dry-run").output
    assert all(note_id in listing for note_id in note_ids)
    assert repo.get_tip() is None

    approve_undo(repo, note_ids[index])
    topic = repo.read_text("memory/releases.md", "main")
    assert topic.startswith("# Releases\n\n## ")
    assert [text in topic for text in texts] == [other != index for other in range(3)]
    assert "releases.md" in repo.read_text("memory/MEMORY.md", "main")
    approve_undo(repo)
    assert read_memory(repo) == expected


def test_an_entry_id_selects_the_change_that_wrote_it(repo):
    approve_notes(repo, TAGS, CACHE)
    approve_undo(repo, find_entry_id(repo, TAGS, "build"))
    assert TAGS not in repo.read_live_text("main")
    assert CACHE in repo.read_live_text("main")


def test_each_undo_goes_one_dream_further_back(repo):
    assert "No approved change" in repo.run("undo", status=1).output
    assert "Nothing approved has the id" in repo.run("undo", "ffff", status=1).output
    original = read_memory(repo)
    approve_notes(repo, TAGS)
    expected = read_memory(repo)
    (note_id,) = approve_notes(repo, CACHE)
    (duplicate_id,) = approve_notes(repo, NPM)
    assert "changed nothing" in repo.run("undo", duplicate_id, status=1).output

    repo.run("undo")
    tip = repo.get_tip()
    assert "waiting for review" in repo.run("undo", status=1).output
    assert repo.get_tip() == tip
    approve_branch(repo)
    assert read_memory(repo) == expected
    assert "undone already" in repo.run("undo", note_id, status=1).output
    approve_undo(repo)
    assert read_memory(repo) == original
    assert "No approved change" in repo.run("undo", status=1).output


@pytest.mark.parametrize(
    ("old", "new"), [("start with v.", "start with r."), (f"{TAGS}\n", f"{TAGS}\n- why: The installer needs it.\n")]
)
def test_a_change_that_was_edited_since_is_skipped(repo, old, new):
    edited_id, _ = approve_notes(repo, TAGS, CACHE)
    edited = repo.read_text("memory/build.md", "main").replace(old, new) + "\n## Linker\n- rule: Link with mold.\n"
    repo.commit({"memory/build.md": edited})
    assert f"Skipped {edited_id}: That part of memory/build.md has changed" in approve_undo(repo).output
    topic = repo.read_text("memory/build.md", "main")
    assert new in topic
    assert topic.endswith("\n\n## Linker\n- rule: Link with mold.\n")
    assert CACHE not in topic


def test_a_new_topic_stays_if_a_person_rewrote_its_index_line(repo):
    approve_notes(repo, TAGS, topic="releases")
    repo.commit({"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"] + "- [Releases](releases.md) — ask Ada first\n"})
    assert "index line of memory/releases.md has changed" in repo.run("undo", status=1).output


def test_a_rename_is_undone_with_the_entries_added_since(repo):
    repo.run("topic", "rename", "build", "Shipping")
    rename_id = repo.run_json("review")["notes"][0]["id"]
    repo.run("approve")
    approve_notes(repo, TAGS, topic="shipping")
    approve_undo(repo, rename_id)
    assert TAGS in repo.read_text("memory/build.md", "main")
    assert "shipping" not in repo.read_live_text("main").lower()


def test_an_entry_that_a_person_restored_is_not_restored_twice(repo):
    repo.run("retire", find_entry_id(repo, CLOCK))
    approve_branch(repo)
    repo.commit({"memory/testing.md": BASE_FILES["memory/testing.md"]})
    assert "has changed since" in repo.run("undo", status=1).output


@pytest.mark.parametrize(
    ("old", "new", "is_restored"),
    [("## Never\n", "", False), ("## Never\n", "## Always\n", False), ("## Never\n", "## Never\n- Skip CI.\n", True)],
)
def test_an_entry_is_restored_only_under_its_own_heading(repo, old, new, is_restored):
    repo.commit({"memory/testing.md": "# Testing\n\n## Do\n- Run the linter.\n\n## Never\n- Mock the clock.\n"})
    repo.run("retire", find_entry_id(repo, "Mock the clock"))
    approve_branch(repo)
    repo.commit({"memory/testing.md": repo.read_text("memory/testing.md", "main").replace(old, new)})
    repo.run("undo", status=0 if is_restored else 1)
    if is_restored:
        assert repo.read_text("memory/testing.md").endswith("## Never\n\n- Mock the clock.\n- Skip CI.\n")


def test_undo_of_a_dream_that_was_squashed_on_the_remote(repo, configure, tmp_path):
    expected = read_memory(repo)
    repo.git("clone", "-q", repo.path, tmp_path / "remote")
    remote = Repo(tmp_path / "remote")
    repo.git("remote", "add", "origin", remote.path)
    repo.git("fetch", "-q", "origin")
    repo.git("branch", "-u", "origin/main")
    configure(memory="push = true")
    branch = repo.dream(TAGS, CACHE)["branch"]
    remote.git("merge", "--squash", branch)
    remote.git("commit", "-m", "Squash")
    remote.git("branch", "-D", branch)
    assert "to undo 2 changes" in repo.run("undo").output
    assert read_memory(remote, branch) == expected


def test_undo_of_a_dream_that_was_edited_and_partly_rejected(repo, review):
    expected = read_memory(repo)
    edited_id, rejected_id = repo.remember(DOOR), repo.remember(TAGS)
    repo.dream(CACHE)
    repo.run("reject", rejected_id)
    review(repo, "eay", "Zanzibar", "Security", at=edited_id)
    assert "Security opens" in repo.read_live_text("main")
    assert "to undo 2 changes" in approve_undo(repo).output
    assert read_memory(repo) == expected
    assert "Zanzibar" not in repo.read_history()


def test_undo_of_a_dream_that_was_edited_with_git(repo):
    expected = read_memory(repo)
    repo.remember(DOOR, "--topic", "build")
    repo.dream(CACHE)
    repo.edit_branch({"memory/build.md": repo.read_text("memory/build.md").replace("Zanzibar opens", "Security opens")})
    approve_branch(repo)
    approve_undo(repo)
    assert read_memory(repo) == expected
    assert "Zanzibar" not in repo.read_history()
    assert "No approved change" in repo.run("undo", status=1).output


def test_undo_in_a_clone_without_the_log(repo, tmp_path):
    expected = read_memory(repo)
    approve_notes(repo, TAGS, CACHE)
    approve_notes(repo, DOOR)
    approve_undo(repo)
    repo.git("clone", "-q", repo.path, tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    clone.run("init")
    approve_undo(clone)
    assert read_memory(clone) == expected


def test_undo_after_the_memory_has_moved(repo):
    approve_notes(repo, TAGS)
    move_memory(repo, "docs/memory")
    approve_undo(repo)
    assert repo.read_text("docs/memory/build.md", "main") == BASE_FILES["memory/build.md"]


def test_an_undone_note_stays_out_until_it_is_retried(repo):
    note_id = propose_replacement(repo)
    approve_branch(repo)
    approve_undo(repo)
    details = repo.run_json("show", note_id)
    assert (details["state"], details["text"]) == ("undone", NEW_POSTGRES)
    assert repo.get_outcomes() == []
    assert repo.get_outcomes(NEW_POSTGRES) == ["skipped"]
    approve_branch(repo)

    repo.run("retry", note_id)
    assert repo.get_outcomes() == ["replaced"]
    approve_branch(repo)
    assert NEW_POSTGRES in repo.read_live_text("main")
    approve_undo(repo)
    assert POSTGRES in repo.read_live_text("main")
    repo.run("retry", note_id)
    assert repo.get_outcomes() == ["replaced"]


def test_an_undone_fix_stays_out_until_it_is_retried(repo):
    entry = format_entry("Freeze", "Deploys are frozen.", expires="2026-01-01")
    repo.commit({"memory/build.md": f"{BASE_FILES['memory/build.md']}\n{entry}"})
    (fix,) = repo.dream(options=["--tidy"])["tidied"]
    approve_branch(repo)
    approve_undo(repo)
    assert repo.dream(options=["--tidy"])["tidied"] == []
    repo.run("retry", fix["id"])
    repo.dream()
    assert "frozen" not in repo.read_live_text()


def test_an_undo_beside_a_waiting_dream_survives_a_rebuild(repo, review):
    approve_notes(repo, TAGS)
    waiting_id = repo.remember(CACHE, "--topic", "build")
    repo.dream()
    repo.run("undo")
    repo.commit({"memory/build.md": repo.read_text("memory/build.md", "main").replace("npm", "pnpm")})
    repo.dream(DOOR)
    repo.run("reject", waiting_id)
    review(repo, " ay")
    text = repo.read_live_text("main")
    assert [part in text for part in (TAGS, CACHE, DOOR, "pnpm")] == [False, False, True, True]


def test_a_rejected_undo_changes_nothing_and_can_be_proposed_again(repo):
    (note_id,) = approve_notes(repo, TAGS)
    repo.run("undo")
    repo.run("reject")
    assert repo.run_json("show", note_id)["state"] == "settled"
    approve_undo(repo)
    assert TAGS not in repo.read_live_text("main")


def test_private_text_is_restored_without_reaching_the_log_or_the_output(repo):
    entry_id = find_entry_id(repo, NPM, "build")
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + "- sensitivity: private\n"})
    expected = read_memory(repo)
    repo.run("retire", entry_id)
    approve_branch(repo)
    output = approve_undo(repo).output
    assert read_memory(repo) == expected
    assert NPM not in output + repo.git("log", "refs/dreamd/log", "main")
