"""Against a real Ollama. However poor its model, the wire format works and nothing is lost."""

import os

import pytest

from bench import labelled
from bench.merge import group_outcomes_by_note
from tests.repo import run

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]


@pytest.fixture(autouse=True)
def real_ollama(home, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", os.environ["DREAMD_TEST_OLLAMA"])
    monkeypatch.setenv("DREAMD_MODEL", os.environ.get("DREAMD_TEST_MODEL", ""))


@pytest.mark.parametrize(("host_suffix", "note_count"), [("", 16), ("/v1", 4)])
def test_a_night_loses_nothing_and_merges(make_repo, monkeypatch, host_suffix, note_count):
    monkeypatch.setenv("OLLAMA_HOST", os.environ["DREAMD_TEST_OLLAMA"] + host_suffix)
    case = labelled.load_case("shop-api")
    notes = case["notes"][:note_count]
    repo = make_repo(labelled.build_repo_files(case))
    repo.write({"memory/inbox/notes.md": "".join(f"- {note['text']}\n" for note in notes)})
    report = repo.dream(model=True)
    repo.git("merge", "dream/review")
    topics = {path.name: path.read_text() for path in (repo.path / "memory").glob("*.md")}

    # A very small model may never finish a response. Its note then waits.
    pending_texts = repo.get_states().get("pending", [])
    decided_notes = [note for note in notes if note["text"] not in pending_texts]
    results = [result for result in group_outcomes_by_note(report) if result[0] != "deferred"]
    assert decided_notes
    assert labelled.score_case(case | {"notes": decided_notes}, topics, results)["lost"] == 0
    assert report["model"]["prompt_tokens"] > 0


def test_search_finds_by_meaning(repo):
    assert repo.run_json("search", "which database version")[0]["text"] == "Integration tests need Postgres 15."


def test_a_model_that_is_not_pulled(repo, monkeypatch):
    monkeypatch.setenv("DREAMD_MODEL", "absent:1b")
    assert "ollama pull absent:1b" in run("doctor", status=1).stdout
