"""What each format version wrote still opens whole. The directories in stored/ are never edited."""

import shutil
from pathlib import Path

import pytest

from tests.repo import Repo

STORED = Path(__file__).with_name("stored")
PROPOSED = ["Browser tests time out after 45 seconds.", "The pager rota changes weekly."]
STEPS = ["Stop the worker.", "Stop the scheduler.", "Start the scheduler.", "Start the worker."]


@pytest.fixture
def open_stored(home, configure):
    def open_stored(name):
        repo = Repo(home / "repo")
        repo.path.mkdir()
        repo.git("init", "-b", "main")
        repo.git("fetch", "--update-head-ok", STORED / name / "repo.bundle", "refs/*:refs/*")
        repo.git("reset", "--hard")
        shutil.copytree(STORED / name / "state", repo.path / ".git/dreamd")
        shutil.copytree(STORED / name / "inbox", repo.path / "memory/inbox", dirs_exist_ok=True)
        configure((STORED / name / "config.toml").read_text())
        return repo

    return open_stored


@pytest.mark.parametrize(("name", "rejected_count"), [("1", 1), ("1-steps", 5), ("2", 2)])
def test_each_note_keeps_its_state_and_the_proposal_can_be_answered(open_stored, name, rejected_count):
    repo = open_stored(name)
    states = repo.get_states()
    rejected = states.pop("rejected")

    assert states == {"pending": ["Bookings end at midnight."], "proposed": PROPOSED}
    assert (len(rejected), rejected[-1]) == (rejected_count, "Rooms are named after rivers.")
    assert repo.run_json("status")["next_run"]
    assert any("3 days" in hit["text"] for hit in repo.run_json("search", "preview 3", "--archive", "--no-model"))
    repo.run("reject", repo.run_json("status")["proposed"][0]["id"])
    repo.dream()
    repo.run("approve")
    assert all(text in repo.read_live_text("main") for text in ("after 10 days", "pager rota", "end at midnight"))
    assert "rivers" not in repo.read_live_text("main")


@pytest.mark.parametrize("name", ["1-steps", "2"])
def test_retry_restores_every_rejected_step_and_a_legacy_topic_is_converted(open_stored, name):
    repo = open_stored(name)
    repo.run("retry")
    repo.dream()
    repo.run("approve")
    entries = [
        entry["text"] for topic in repo.run_json("show")["project"] for entry in repo.run_json("show", topic["file"])
    ]

    assert [step for step in STEPS if not any(step in text for text in entries)] == []
    assert repo.read_text("memory/ops.md", "main").startswith("# Größen und Ops\n")
    assert "10 days → then purged" in repo.read_text("memory/ops.md", "main")


def test_logged_pins_can_be_replayed_and_a_rejected_pin_stays_out(open_stored):
    repo = open_stored("2-pins")
    pager_id = next(note["id"] for note in repo.run_json("status")["proposed"] if "pager" in note["text"])
    repo.run("reject", pager_id)  # rebuilds the proposal from the log
    repo.dream()
    repo.run("approve")
    top_rules = [line for line in repo.read_text("memory/MEMORY.md", "main").splitlines() if "pinned entry" in line]

    assert [line.partition(" ([")[0] for line in top_rules] == [
        "- Ops: Preview environments are deleted after 3 days.",
        "- Ops: Browser tests time out after 30 seconds.",
    ]
    assert "Bookings end at midnight." in repo.read_live_text("main")
    assert "pager rota" not in repo.read_live_text("main")


def test_logged_edits_and_undos_can_be_replayed_and_undone(open_stored):
    repo = open_stored("2-undo")
    repo.commit({"memory/rooms.md": "# Rooms\n\n- A room has eight seats.\n"})  # rebuilds the proposal from the log
    repo.dream()
    repo.run("approve")
    live_text = repo.read_live_text("main")
    assert all(text in live_text for text in ("after 10 days", "after 45 seconds", "pager rota", "end at midnight"))
    assert "rivers" not in live_text

    first_edit_id = repo.git("log", "--reverse", "--format=%b", "main").split("* ")[1].split()[0]
    repo.run("undo", first_edit_id)
    assert "after 30 seconds" in repo.read_live_text()
