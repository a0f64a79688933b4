"""Each claim has its own outcome and state, and a note's id selects all of its claims."""

import pytest

TAGS, ROTA, LUNCH = "Release tags start with v.", "The pager rota changes on Wednesdays.", "Off to lunch now."
NOTE = f"- {TAGS}\n- {ROTA}\n- {LUNCH}"


@pytest.fixture
def note_id(repo, ollama):
    ollama.labels.mark_transient(LUNCH)
    note_id = repo.remember(NOTE)
    claims = [(claim["id"], claim["outcome"], claim["text"]) for claim in repo.dream(model=True)["notes"]]
    assert claims == [
        (f"{note_id}.1", "added", TAGS),
        (f"{note_id}.2", "added", ROTA),
        (f"{note_id}.3", "skipped", LUNCH),
    ]
    return note_id


def test_one_claim_is_rejected_and_retried_alone(repo, note_id):
    repo.run("reject", f"{note_id}.2")
    repo.run("approve")
    assert repo.get_states() == {"rejected": [ROTA]}
    assert repo.get_outcomes(ROTA) == ["skipped"]
    repo.run("approve")

    repo.run("retry", f"{note_id}.2")
    assert [(claim["id"], claim["outcome"]) for claim in repo.dream()["notes"]] == [(f"{note_id}.2", "added")]
    repo.run("approve")
    assert [repo.read_live_text("main").count(text) for text in (TAGS, ROTA, LUNCH)] == [1, 1, 0]
    assert repo.get_states() == {}


def test_note_id_rejects_and_retries_all_its_claims(repo, note_id):
    assert "3 claims" in repo.run("reject", note_id).stdout
    assert repo.get_states() == {"rejected": [TAGS, ROTA, LUNCH]}
    assert repo.dream()["commit"] is None

    repo.run("retry", note_id[:5])
    assert repo.get_outcomes(model=True) == ["added", "added", "skipped"]


def test_skipped_claim_is_added_on_retry(repo, note_id):
    repo.run("approve")
    repo.run("retry", f"{note_id}.3")

    assert repo.get_outcomes(model=True) == ["added"]
    assert LUNCH in repo.read_live_text()


def test_show_finds_the_whole_note_and_each_claim(repo, note_id):
    repo.run("approve")

    assert list((repo.path / "memory/inbox").glob("*.md")) == []
    assert repo.run_json("show", note_id)["text"] == NOTE
    assert repo.run_json("show", note_id)[f"{note_id}.3"] == f"settled, skipped: {LUNCH}"
    assert repo.run_json("show", f"{note_id}.2")["text"] == ROTA


def test_branch_rebuild_does_not_duplicate_claims(repo, note_id):
    for path in repo.git("diff", "--name-only", "main", "dream/review", "--", "*.md").split():
        repo.commit({path: "# Mine\n\n- By hand.\n"})
    repo.dream()

    assert [repo.read_live_text().count(text) for text in (TAGS, ROTA)] == [1, 1]
    assert sorted(repo.get_states()["proposed"]) == sorted([TAGS, ROTA, LUNCH])


def test_duplicate_of_a_rejected_claim_becomes_pending(repo):
    first_id = repo.remember("The pager rota\nchanges on Wednesdays. It is kept in the wiki.")
    assert repo.get_outcomes(ROTA) == ["added", "duplicate"]
    repo.run("reject", first_id)

    assert repo.get_states()["pending"] == [ROTA]
