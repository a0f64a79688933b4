"""The effect of each `dreamd review` key on the memory."""

import pytest

from tests.repo import BASE_FILES

OLD, NEW = "Integration tests need Postgres 15.", "Integration tests need Postgres 16."
TAGS, CACHE = "Release tags start with v.", "Compile with the shared cache."
ENTER, CLEAR_LINE = "\r", "\x15"


def test_drop_edit_and_accept(repo, review):
    for note in (TAGS, "Builds run nightly.", CACHE):
        repo.remember(note, "--topic", "build")
    repo.dream()
    review(repo, "jdeay", "shared", "remote")

    assert all(text in repo.read_live_text("main") for text in (TAGS, "remote cache"))
    assert not any(text in repo.git("log", "-p", "main") for text in ("nightly", "shared"))
    assert repo.get_states() == {"rejected": ["Builds run nightly."]}


@pytest.mark.parametrize("is_merged", [False, True])
@pytest.mark.parametrize(("key", "expected"), [("o", [OLD]), ("n", [NEW]), ("b", [OLD, NEW])])
def test_conflict_resolves_to_the_old_side_the_new_side_or_both(repo, review, key, expected, is_merged):
    repo.dream(NEW)
    if is_merged:
        repo.git("merge", "dream/review")
    review(repo, f"{key}y")

    assert [text for text in (OLD, NEW) if text in repo.read_live_text("main")] == expected
    assert "conflict" not in repo.read_live_text("main")
    assert repo.dream(options=["--tidy"])["commit"] is None


@pytest.mark.parametrize(("key", "expected"), [(ENTER, [NEW]), ("o", [OLD]), ("b", [OLD, NEW])])
def test_replacement_requires_a_decision(repo, review, key, expected):
    repo.remember(NEW, "--replaces", "Postgres 15")
    assert repo.dream()["decisions_waiting"] == 1
    review(repo, f"{key}y")

    assert [text for text in (OLD, NEW) if text in repo.read_live_text("main")] == expected
    assert "conflict" not in repo.read_live_text("main")


def test_approval_is_refused_while_a_decision_is_pending(repo, review):
    repo.dream(NEW, TAGS)
    initial_tip = repo.get_tip("main")

    assert "1 decision waits" in review(repo, "ayq").stdout
    assert repo.get_tip("main") == initial_tip
    assert repo.run_json("status")["decisions_waiting"] == 1


def test_conflict_left_marked_does_not_block_the_next_review(repo, review):
    repo.dream(NEW)
    review(repo, "my")
    repo.dream(TAGS)
    review(repo, "ay")

    assert "- conflict: " in repo.read_live_text("main")
    assert TAGS in repo.read_live_text("main")


def test_undo_reverts_one_choice_at_a_time(repo, review):
    repo.dream(NEW, TAGS)
    review(repo, "oduunay")

    assert NEW in repo.read_live_text("main")
    assert TAGS in repo.read_live_text("main")


def test_title_and_topic_can_be_changed(repo, review):
    repo.dream(TAGS)
    review(repo, f"t{CLEAR_LINE}Tag names{ENTER}fVersion numbers{ENTER}ay")

    assert f"# Version numbers\n\n## Tag names\n- rule: {TAGS}\n" in repo.read_text("memory/version-numbers.md", "main")
    assert "(version-numbers.md) — Tag names\n" in repo.read_text("memory/MEMORY.md", "main")
    assert repo.read_live_text("main").count(TAGS) == 1


def test_edit_with_a_secret_is_refused(repo, review):
    repo.dream(TAGS)
    review(repo, "eay", "start with v", "need password=Xk9(2mP!q7vL")

    assert TAGS in repo.read_live_text("main")
    assert b"Xk9" not in repo.read_all_objects()


def test_left_out_note_can_be_restored(repo, ollama, review):
    ollama.labels.mark_transient("Lunch is at noon.")
    repo.dream("Lunch is at noon.", model=True)
    review(repo, "ry")

    assert "rule: Lunch is at noon." in repo.read_live_text("main")


def test_review_resumes_after_the_branch_is_rebuilt(repo, review):
    repo.dream(NEW, TAGS)
    review(repo, "nq")
    repo.commit({"memory/testing.md": repo.read_text("memory/testing.md", "main") + "\n## Mine\n- rule: By hand.\n"})
    repo.dream()
    assert repo.run_json("status")["decisions_waiting"] == 0
    review(repo, "dy")

    assert NEW in repo.read_live_text("main")
    assert OLD not in repo.read_live_text("main")
    assert repo.get_states() == {"rejected": [TAGS]}


def test_dropping_a_claim_turns_its_conflict_into_an_addition(repo, review):
    repo.dream("The lift carries 6 people.", "The lift carries 8 people.")
    # The conflict comes first, and the claim that it contradicts is the next row.
    review(repo, f"jd{ENTER}y")

    assert "8 people" in repo.read_live_text("main")
    assert "conflict" not in repo.read_live_text("main")
    assert "6 people" not in repo.git("log", "-p", "main")


@pytest.mark.parametrize(("key", "is_kept"), [("r", True), (ENTER, False)])
def test_dropping_a_claim_reopens_its_duplicate(repo, review, key, is_kept):
    note = repo.dream("Ferns need shade.", "Ferns need shade.", TAGS)["notes"][0]
    review(repo, f"da{key}y", at=note["id"])

    assert TAGS in repo.read_live_text("main")
    assert ("Ferns" in repo.git("log", "-p", "main")) == is_kept


def test_keeping_the_new_side_preserves_other_facts_in_a_dated_record(make_repo, review):
    log = "# Log\n\n## 2026-01-05\n- The depot accepts parcels of up to 20 kg. Olga has the spare key.\n"
    repo = make_repo(BASE_FILES | {"memory/log.md": log})
    assert repo.get_outcomes("The depot now accepts parcels of up to 30 kg.") == ["conflict"]
    review(repo, "ny")

    assert "Olga has the spare key." in repo.read_live_text("main")
    assert "20 kg" not in repo.read_live_text("main")


def test_concurrent_run_adds_nothing_to_the_approval(repo, review, monkeypatch):
    repo.dream(TAGS, NEW)
    monkeypatch.setattr("click.edit", lambda *_, **__: repo.spawn("run-now", "--no-model").communicate() and None)
    repo.remember(CACHE)

    assert "changed during your review" in review(repo, "oeay").stdout
    assert TAGS not in repo.read_live_text("main")
    assert repo.get_states()["rejected"] == [NEW]


def test_commit_message_starts_with_the_overview_and_quotes_only_text_absent_from_the_diff(repo):
    repo.remember(TAGS, "--title", "Tag names", "--topic", "build")
    repo.remember(NEW, "--title", "Postgres version")
    ids = [note["id"] for note in repo.dream("Install packages with npm.")["notes"]]
    message = repo.git("log", "-1", "--format=%b", "dream/review")

    assert message == (
        f"1 decision waits:\n* {ids[1]} conflict in testing.md: Postgres version\n\n"
        f"Added to build.md\n* {ids[0]} Tag names\n\n"
        f"Left out (1)\n* {ids[2]} memory already says it\n"
        "  note: Install packages with npm.\n  memory: Install packages with npm."
    )
    assert repo.run("review").stdout.startswith(f"{message}\n\ndiff --git")
