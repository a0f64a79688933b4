"""The six promises, over seeded random histories.

DREAMD_TEST_STEPS=10000 runs that many steps, in histories of 100. DREAMD_TEST_SEED sets the first random seed.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest

from tests.history import STATES, History, StepNotApplicableError, find_hosts

STEPS_PER_HISTORY = 100
HISTORY_COUNT = int(os.environ.get("DREAMD_TEST_STEPS", 2 * STEPS_PER_HISTORY)) // STEPS_PER_HISTORY
FIRST_SEED = int(os.environ.get("DREAMD_TEST_SEED", "0"))
WEIGHTS = {
    "remember": 14,
    "overwrite": 2,
    "rename_file": 1,
    "delete_file": 2,
    "make_private": 2,
    "withdraw": 1,
    "repeat_rejected_note": 1,
    "dream": 10,
    "tidy": 2,
    "lint": 1,
    "crash": 2,
    "dream_on_a_full_disk": 2,
    "approve_on_a_full_disk": 1,
    "approve": 4,
    "squash": 1,
    "reject": 3,
    "retry": 2,
    "edit_in_review": 3,
    "edit_with_git": 2,
    "revert": 2,
    "add_by_hand": 1,
    "rename_topic": 1,
    "move_memory": 1,
    "work_in_a_second_clone": 1,
}


class Base:
    """What git shows of the base branch, read without dreamd."""

    def __init__(self, history):
        repo = history.repo
        self.tip = repo.get_tip("main")
        lines = repo.git("grep", "-h", "^[0-9a-f]\\{8\\}", "main", "--", "*.tsv", check=False).splitlines()
        self.receipts = [line.split("\t")[:2] for line in lines]
        self.approved = find_hosts(repo.git("grep", "-hi", "zq", "main", check=False))
        self.ever_had = find_hosts(repo.read_history())
        self.rules = history.list_rules("main")


def run_random_step(history, rng):
    while True:
        (step,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        with suppress(StepNotApplicableError):
            getattr(history, step)()
            print(step)
            return


def get_ids(history, state):
    return {note["id"] for note in history.status[state]}


def assert_memory_is_reviewed(history, base):
    merged_ids = {note_id for note_id, _ in base.receipts}
    reviewed = find_hosts(" ".join(text for note_id, text in history.notes.items() if note_id in merged_ids))
    unreviewed = find_hosts(" ".join(note["text"] or "" for state in STATES for note in history.status[state]))
    assert not (unreviewed - reviewed) & base.approved


def assert_no_note_is_lost(history, base):
    assert not history.unseen
    states = Counter(note["id"] for state in STATES for note in history.status[state])
    states.update(note_id for note_id, _ in base.receipts)
    assert {text: states[note_id] for note_id, text in history.notes.items() if states[note_id] != 1} == {}
    assert get_ids(history, "pending") <= history.notes.keys()
    assert history.withdrawn <= get_ids(history, "withdrawn") <= history.may_be_withdrawn


def assert_no_fact_is_lost_or_invented(history, base):
    assert base.rules <= history.written
    assert history.by_hand <= base.approved
    for note_id, outcome in base.receipts:
        if outcome in ("added", "replaced", "conflict"):
            assert find_hosts(history.notes[note_id]) - history.edited <= base.approved


def assert_rejections_persist(history, base):
    assert history.rejected <= get_ids(history, "rejected")
    for note in history.status["rejected"]:
        if note["id"] not in history.rejected and note["outcome"] in ("added", "replaced", "conflict"):
            others = " ".join(text for note_id, text in history.notes.items() if note_id != note["id"])
            history.removed_hosts |= find_hosts(note["text"]) - base.ever_had - find_hosts(others)
    history.rejected = get_ids(history, "rejected")
    assert not history.removed_hosts & base.ever_had


def assert_nothing_is_published_or_executed(history, base):
    assert not history.marker_path.exists()
    assert not list(history.repo.path.with_name("origin.git").glob("objects/*/*"))
    if history.private:
        stored_text = (
            history.repo.git("log", "-p", "--exclude=refs/dreamd/stored_text/*", "--all")
            + history.repo.read_state_files().decode()
        )
        assert not history.private & find_hosts(stored_text)


def assert_working_tree_has_the_memory(history, base):
    assert history.repo.git("status", "--short") == ""
    assert "Never mock the clock" in (history.repo.path / history.directory / "testing.md").read_text()


PROMISES = (
    assert_memory_is_reviewed,
    assert_no_note_is_lost,
    assert_no_fact_is_lost_or_invented,
    assert_rejections_persist,
    assert_nothing_is_published_or_executed,
    assert_working_tree_has_the_memory,
)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + HISTORY_COUNT))
@pytest.mark.slow
def test_the_promises_hold_over_any_history(repo, ollama, review, tmp_path, seed):
    repo.git("init", "--bare", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    rng = random.Random(seed)
    history = History(repo, ollama, review, rng, tmp_path / "ran")
    base = None
    for _ in range(STEPS_PER_HISTORY):
        run_random_step(history, rng)
        history.refresh_status()
        if base is None or base.tip != repo.get_tip("main"):
            base = Base(history)
        for promise in PROMISES:
            promise(history, base)
    repo.git("fsck", "--strict", "--no-dangling")
