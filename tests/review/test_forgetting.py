"""A request to forget retires only the text that it matches, and is never added to memory itself."""

import pytest

from dreamd.storage import hold_lock
from tests.repo import BASE_FILES

OPS = (
    "# Ops\n\n## Parcels\n- rule: Parcels go out with DHL. The depot closes at 17:00.\n- confidence: OBSERVED\n\n"
    "## Staging pool\n- rule: The staging pool is capped at 12 connections.\n- confidence: OBSERVED\n\n"
    "## Production pool\n- rule: The production pool is capped at 80 connections.\n- confidence: OBSERVED\n"
)


@pytest.fixture
def repo(make_repo):
    return make_repo(BASE_FILES | {"memory/ops.md": OPS})


def find_entry_id(repo, query):
    return repo.run_json("search", query, "--no-model")[0]["id"]


def test_an_id_proposes_to_retire_the_entry(repo):
    repo.run("forget", find_entry_id(repo, "staging pool"), "--why", "Staging is gone.")

    assert repo.read_text("memory/ops.md", "main") == OPS
    assert "staging" not in repo.read_live_text()
    assert "Staging is gone." in repo.read_text("memory/archive/ops.md")
    assert "The staging pool is capped at 12 connections." in repo.read_text("memory/archive/ops.md")


def test_a_query_retires_only_the_matching_sentence(repo):
    repo.run("forget", "parcels", "go", "with", "DHL")

    assert "- rule: The depot closes at 17:00.\n" in repo.read_text("memory/ops.md")
    assert "DHL" in repo.read_text("memory/archive/ops.md")


def test_an_ambiguous_query_lists_its_matches_and_changes_nothing(repo):
    stderr = repo.run("forget", "pool connections", status=1).stderr

    assert find_entry_id(repo, "staging") in stderr
    assert find_entry_id(repo, "production") in stderr
    assert repo.get_tip() is None


@pytest.mark.parametrize("query", ["the lift is slow", "staging pool is capped at 40 connections", "deadbeef"])
def test_a_query_without_a_match_changes_nothing(repo, query):
    assert "Nothing in memory" in repo.run("forget", query, status=1).stderr
    assert repo.get_tip() is None


@pytest.mark.parametrize("is_proposed", [False, True])
@pytest.mark.parametrize("by_id", [False, True])
def test_an_unapproved_note_is_withdrawn(repo, is_proposed, by_id):
    note_id = repo.remember("The lift is serviced in May.")
    repo.remember("Ferns need shade.")
    if is_proposed:
        repo.dream()
    assert repo.run_json("forget", note_id if by_id else "lift serviced")["state"] == "withdrawn"
    repo.dream()

    assert "Ferns need shade." in repo.read_live_text()
    assert "lift" not in repo.git("log", "-p", "main..dream/review")


def test_a_query_that_matches_part_of_a_pending_note_keeps_its_other_fact(repo):
    repo.remember("The lift is serviced in spring. Visitors sign the book at the front desk.")
    repo.run("forget", "lift is serviced")
    repo.dream()

    assert "Visitors sign the book" in repo.read_live_text()
    assert "serviced" not in repo.read_live_text()


def test_a_request_during_a_run_is_deferred_to_the_next_run(repo):
    with hold_lock(repo.path / ".git/dreamd/dream.lock", "a dream"):
        assert repo.run_json("forget", find_entry_id(repo, "staging pool"))["state"] == "pending"

    assert repo.get_outcomes() == ["replaced"]
    assert "staging" not in repo.read_live_text()


@pytest.mark.parametrize(
    "note",
    [
        "Forget that parcels go out with DHL.",
        "Please forget what I said about DHL. That was wrong.",
        "forget the note about DHL parcels",
        "Vergiss, dass Parcels mit DHL go out.",
    ],
)
def test_a_forget_note_retires_the_sentence_and_is_not_added(repo, note):
    assert repo.get_outcomes(note) == ["replaced"]
    assert [line for line in repo.list_changed_lines() if "rule" in line] == [
        "-- rule: Parcels go out with DHL. The depot closes at 17:00.",
        "+- rule: The depot closes at 17:00.",
    ]
    assert "orget" not in repo.read_live_text()


def test_a_fact_in_the_same_note_as_the_request_is_added(repo):
    repo.dream("Forget that parcels go out with DHL. Returns are collected by GLS on Mondays.")

    assert "DHL" not in repo.read_live_text()
    assert "Returns are collected by GLS on Mondays." in repo.read_live_text()


@pytest.mark.parametrize("note", ["Forget that the lift is slow.", "Forget about the pool connections."])
def test_a_forget_note_with_no_match_or_several_changes_nothing(repo, note):
    assert repo.get_outcomes(note) == ["skipped"]
    assert repo.list_changed_lines() == []


@pytest.mark.parametrize(
    "note", ["Don't forget that parcels need a customs label.", "Forget to seed, and login fails."]
)
def test_other_uses_of_the_word_forget_are_facts(repo, note):
    repo.dream(note)

    assert note in repo.read_live_text()
    assert "DHL" in repo.read_live_text()


def test_a_note_forgotten_in_the_same_run_is_never_added(repo):
    assert (
        repo.get_outcomes("The lift is serviced in May.", "Forget that the lift is serviced in May.") == ["skipped"] * 2
    )
    assert repo.list_changed_lines() == []


def test_a_forgotten_fact_is_not_added_again_unflagged(repo):
    repo.run("forget", find_entry_id(repo, "staging pool"))
    repo.run("approve")

    assert repo.get_outcomes("The staging pool is capped at 12 connections.") != ["added"]
