"""`dreamd edit`."""

import shlex

import pytest

from tests.repo import BASE_FILES, DREAMD
from tests.review.common import LAYOUTS, NPM, TAGS
from tests.review.test_undo import (
    CLOCK,
    NEW_POSTGRES,
    POSTGRES,
    approve_branch,
    approve_notes,
    approve_undo,
    find_entry_id,
    propose_replacement,
    read_memory,
)

TESTING = BASE_FILES["memory/testing.md"]


@pytest.fixture
def edit(install_stub, monkeypatch):
    """Runs `dreamd edit` with an editor that applies the sed `script`, and then runs the shell command `then`."""

    def edit(repo, entry_id, script, then="true", status=0):
        install_stub("edit", f'#!/bin/sh\nsed {shlex.quote(script)} "$1" > "$1.new" && mv "$1.new" "$1"\n{then}\n')
        monkeypatch.setenv("VISUAL", "edit")
        return repo.run("edit", entry_id, status=status).output

    return edit


def read_drafts(repo):
    return [path.read_text() for path in repo.path.glob(".git/dreamd/drafts/*")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "topic",
    [
        TESTING,
        f"# Testing\n\n- {CLOCK}\n- {POSTGRES}\n  - A nested *item*.\n- {TAGS}\n",
        f"# Testing\n\n{POSTGRES}\nIt is a second line.\n\n{CLOCK}\n",
        f"# Testing\n\n| Rule | Owner |\n|---|---|\n| {POSTGRES} | Ada |\n| {CLOCK} | Bo |\n",
    ],
    ids=["section", "bullet", "prose", "row"],
)
def test_an_edit_changes_only_its_entry_and_can_be_undone(repo, edit, topic, newline):
    topic = topic.replace("\n", newline)
    repo.commit({"memory/testing.md": topic})
    original = read_memory(repo)
    assert "Proposed to edit" in edit(repo, find_entry_id(repo, POSTGRES), "s/15/16/")
    assert read_memory(repo) == original
    assert repo.run_json("status")["proposed"][0]["reason"] == "edited by the reviewer"
    approve_branch(repo)
    assert repo.read_text("memory/testing.md", "main") == topic.replace("15", "16")
    assert POSTGRES in repo.read_text("memory/archive/testing.md", "main")
    assert read_drafts(repo) == []
    approve_undo(repo)
    assert read_memory(repo) == original


def test_an_entry_id_undoes_the_edit_that_wrote_it(repo, edit):
    original = read_memory(repo)
    edit(repo, find_entry_id(repo, POSTGRES), "s/15/16/")
    approve_branch(repo)
    repo.run("undo", find_entry_id(repo, NEW_POSTGRES))
    approve_branch(repo)
    assert read_memory(repo) == original


def test_an_edit_cannot_nest_the_later_entries_and_doctor_names_its_draft(repo, edit, ollama):
    repo.commit({"memory/testing.md": f"# Testing\n\n## Database\n- rule: {POSTGRES}\n\n## Time\n- rule: {CLOCK}\n"})
    assert "neighbours" in edit(repo, find_entry_id(repo, POSTGRES), "s/^## /# /", status=1)
    assert repo.get_tip() is None
    (detail,) = (check["detail"] for check in repo.run_json("doctor") if check["name"] == "draft")
    assert ".git/dreamd/drafts/" in detail


@pytest.mark.parametrize(("script", "message"), [("", "unchanged"), ("d", "cancelled")])
def test_an_unchanged_or_empty_edit_proposes_nothing(repo, edit, script, message):
    assert message in edit(repo, find_entry_id(repo, POSTGRES), script)
    assert repo.get_tip() is None
    assert read_drafts(repo) == []


@pytest.mark.parametrize(
    ("editor", "message"), [("no-such-editor", "Editing failed"), ("'", "quot"), ("", "no terminal")]
)
def test_an_editor_that_cannot_start(repo, monkeypatch, editor, message):
    monkeypatch.setenv("VISUAL", editor)
    monkeypatch.delenv("EDITOR", raising=False)
    assert message in repo.run("edit", find_entry_id(repo, POSTGRES), status=1).output
    assert read_drafts(repo) == []


@pytest.mark.parametrize(
    ("addition", "then", "message"),
    [
        ("Unsaved thought.", "exit 1", "Editing failed"),
        ("password: hunter2hunter2X9", "true", "The edit holds"),
        ("<private>Zanzibar</private>", "true", "private text"),
        ("```", "true", "neighbours"),
    ],
)
def test_a_failed_edit_keeps_the_draft_and_reopens_it(repo, edit, addition, then, message):
    entry_id = find_entry_id(repo, POSTGRES)
    output = edit(repo, entry_id, f"s/15/16/;s|CONFIRMED|&\\\n{addition}|", then, status=1)
    assert message in output
    assert "Your text is kept in" in output
    assert addition in read_drafts(repo)[0]
    assert addition not in output
    assert addition.encode() not in repo.read_all_objects()

    edit(repo, entry_id, "$d")
    assert repo.read_text("memory/testing.md") == TESTING.replace("15", "16")
    assert read_drafts(repo) == []


def test_a_run_is_not_blocked_by_the_editor_and_its_change_is_not_overwritten(repo, edit):
    entry_id = find_entry_id(repo, POSTGRES)
    repo.remember(NEW_POSTGRES, "--replaces", entry_id)
    run_now = shlex.join([*DREAMD, "-C", str(repo.path), "run-now", "--no-model"])
    assert "has another change" in edit(repo, entry_id, "s/15/17/", run_now, status=1)
    assert NEW_POSTGRES in repo.read_live_text()
    assert "Postgres 17" in read_drafts(repo)[0]


def test_a_private_entry_or_one_with_a_waiting_change_is_not_opened(repo, edit):
    private_id, changed_id = find_entry_id(repo, NPM, "build"), find_entry_id(repo, POSTGRES)
    repo.commit({"memory/build.md": BASE_FILES["memory/build.md"] + "- sensitivity: private\n"})
    note_id = propose_replacement(repo)
    for entry_id, message in ((private_id, "is private"), (changed_id, "another change"), (note_id, "not approved")):
        assert message in edit(repo, entry_id, "s/e/E/", status=1)
    assert read_drafts(repo) == []


def test_a_second_edit_continues_the_waiting_one(repo, edit):
    entry_id = find_entry_id(repo, POSTGRES)
    edit(repo, entry_id, "s/15/16/")
    edit(repo, entry_id, "s/16/17/")
    assert len(repo.run_json("review")["notes"]) == 1
    assert repo.read_text("memory/testing.md") == TESTING.replace("15", "17")
    assert "Postgres 16" not in repo.read_history("dream/review")


def test_a_new_title_reaches_the_index_line_and_the_top_rule(repo, edit):
    note_id = repo.remember(TAGS, "--topic", "releases", "--title", "Tag prefix")
    repo.dream()
    repo.run("pin", note_id)
    approve_branch(repo)
    edit(repo, note_id, "s/Tag prefix/Version names/;s/with v/with r/")
    index = repo.read_text("memory/MEMORY.md")
    assert "Release tags start with r. ([pinned entry](releases.md#version-names))" in index
    assert "(releases.md) — Version names" in index


def test_a_new_description_reaches_the_index_line_of_a_record(make_repo, edit):
    repo = make_repo(LAYOUTS["records"])
    edit(repo, find_entry_id(repo, NPM, "project_npm"), "s/which installer/how to install/")
    assert "(project_npm.md) — how to install" in repo.read_text("memory/MEMORY.md")


def test_the_old_text_does_not_come_back(repo, edit):
    (note_id,) = approve_notes(repo, TAGS)
    edit(repo, note_id, "s/with v/with r/")
    approve_branch(repo)
    assert repo.get_outcomes(TAGS) == ["skipped"]


def test_an_edit_survives_a_rebuild_beside_a_dream(repo, edit, review):
    repo.dream(TAGS)
    edit(repo, find_entry_id(repo, POSTGRES), "s/15/16/")
    repo.commit({"memory/testing.md": TESTING.replace("billing", "payment")})
    repo.dream()
    review(repo, "j ay")
    assert all(text in repo.read_live_text("main") for text in (NEW_POSTGRES, "payment", TAGS))


def test_an_edit_is_dropped_if_a_conflict_resolution_replaces_its_entry(repo, edit, review):
    assert repo.get_outcomes(NEW_POSTGRES) == ["conflict"]
    edit(repo, find_entry_id(repo, POSTGRES), "s/CONFIRMED/HUNCH/")
    review(repo, "ny")
    assert POSTGRES not in repo.read_live_text("main")
    (dropped,) = repo.run_json("status")["rejected"]
    assert "HUNCH" in repo.run_json("show", dropped["id"])["text"]


def test_an_edit_whose_entry_changed_on_the_base_can_still_be_read(repo, edit):
    edit(repo, find_entry_id(repo, POSTGRES), "s/15/16/")
    repo.commit({"memory/testing.md": TESTING.replace("CONFIRMED", "HUNCH")})
    (warning,) = repo.dream()["warnings"]
    (stale,) = repo.run_json("status")["rejected"]
    assert f"dreamd show {stale['id']}" in warning
    assert NEW_POSTGRES in repo.run_json("show", stale["id"])["text"]
    repo.run("retry")
    assert repo.dream()["commit"] is None
    assert NEW_POSTGRES in repo.run_json("show", stale["id"])["text"]
