"""One run, end to end: its outcomes, and what it must not change."""

import pytest

from bench.oracle import get_prompt
from tests.repo import BASE_FILES, run

POSTGRES_15, POSTGRES_16 = "Integration tests need Postgres 15.", "Integration tests need Postgres 16."


def test_note_becomes_an_entry_on_a_branch_that_merges(repo):
    options = (
        "--title",
        "Mock order",
        "--why",
        "They share a port.",
        "--source",
        "PR 412",
        "--check",
        "test -f README.md",
        "--expires",
        "2 May 2026",
    )
    note_id = repo.remember("Mock servers start one after the other, in the order of their names.", *options)
    report = repo.dream()

    assert report["commit"] == repo.get_tip()
    assert report["model"]["name"] is None
    assert [(note["id"], note["outcome"], note["file"]) for note in report["notes"]] == [
        (note_id, "added", "memory/testing.md")
    ]
    assert repo.read_text("memory/testing.md") == BASE_FILES["memory/testing.md"] + (
        "\n## Mock order\n- rule: Mock servers start one after the other, in the order of their names.\n- why: They share a port.\n"
        f"- confidence: OBSERVED\n- added: 2026-03-20\n- source: note {note_id}, PR 412\n- check: test -f README.md\n"
        "- expires: 2026-05-02\n"
    )
    repo.git("merge", "dream/review")
    assert repo.get_states() == {}


def test_run_does_not_change_a_dirty_feature_branch(repo):
    repo.git("switch", "-c", "feature")
    repo.commit({"feature.txt": "one"})
    repo.write({"staged.txt": "two", "memory/build.md": "edited"})
    repo.git("add", "staged.txt")

    def capture_git_state():
        index = (repo.path / ".git/index").read_bytes()
        return (
            index,
            repo.git("symbolic-ref", "HEAD"),
            repo.get_tip("HEAD"),
            repo.get_tip("main"),
            repo.git("diff", "HEAD"),
        )

    before = capture_git_state()
    repo.dream("Release tags start with v.")

    assert capture_git_state() == before
    assert repo.get_tip("dream/review^") == repo.get_tip("main")


def test_second_run_makes_no_commit_and_an_empty_inbox_no_call(repo, ollama):
    first = repo.dream("Release tags start with v.", model=True)
    ollama.requests.clear()

    assert repo.dream(model=True)["commit"] is None
    assert repo.get_tip() == first["commit"]
    assert ollama.requests == []


def test_dry_run_prints_the_diff_and_proposes_nothing(repo):
    repo.remember("Release tags start with v.")

    assert "+- rule: Release tags start with v." in repo.run("run-now", "--dry-run", "--no-model").stdout
    assert repo.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert repo.get_states() == {"pending": ["Release tags start with v."]}


def test_one_run_reports_all_seven_outcomes(repo, ollama, configure):
    configure("max_changes = 3")
    paraphrase, hunch = "Billing tests use the real clock.", "Maybe we install packages with yarn."
    ollama.says("repeats", "Never mock the clock in billing tests.", paraphrase)
    ollama.says("outdates", POSTGRES_15, POSTGRES_16)
    ollama.says("outdates", "Install packages with npm.", hunch)
    ollama.labels.mark_transient("thanks, done")
    notes = (
        paraphrase,
        "thanks, done",
        POSTGRES_16,
        hunch,
        "Release tags start with v.",
        "One more.",
        "password=hunter22",
    )
    report = repo.dream(*notes, model=True)

    expected_outcomes = ["duplicate", "skipped", "replaced", "conflict", "added", "deferred", "held"]
    assert [note["outcome"] for note in report["notes"]] == expected_outcomes
    assert report["notes"][-1]["text"] is None
    assert POSTGRES_15 not in repo.read_live_text()
    assert POSTGRES_15 in repo.read_text("memory/archive/testing.md")
    message = repo.git("log", "-1", "--format=%B", "dream/review")
    assert all(
        text in message for text in (paraphrase, "thanks, done", "replaces in testing.md", "Still pending: 1 note")
    )
    assert repo.get_states()["pending"] == ["One more."]


def test_later_note_reverts_an_earlier_note_of_the_same_run(repo, ollama):
    ollama.says("outdates", POSTGRES_15, POSTGRES_16)
    ollama.says("outdates", POSTGRES_16, POSTGRES_15)

    assert repo.get_outcomes(POSTGRES_16, POSTGRES_15, model=True) == ["replaced", "replaced"]
    assert POSTGRES_15 in repo.read_live_text()
    assert POSTGRES_16 not in repo.read_live_text()


@pytest.mark.parametrize(
    ("entry", "note", "reason"),
    [
        ("- rule: Backups run at 02:00.\n- confidence: OBSERVED", "Backups probably run at 04:00.", "a hunch"),
        ("- rule: Backups run at 02:00.\n- type: feedback", "Backups run at 04:00.", "feedback rule"),
        ("- rule: Backups run at 02:00.\n- added: 2026-04-01", "Backups run at 04:00.", "older than"),
    ],
)
def test_policy_makes_a_confident_update_a_conflict(make_repo, ollama, entry, note, reason):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"# Ops\n\n## Backups\n{entry}\n"})
    rule = entry.splitlines()[0].removeprefix("- rule: ")
    ollama.says("outdates", rule, note)
    (decision,) = repo.dream(note, model=True)["notes"]

    assert decision["outcome"] == "conflict"
    assert reason in decision["reason"]
    assert rule in repo.read_text("memory/ops.md")
    assert "“Backups run at 02:00”. Suggestion: " in repo.read_text("memory/ops.md")


def test_note_can_name_the_entry_that_it_replaces(repo):
    repo.remember("Use pnpm.", "--replaces", "packages with npm")

    assert repo.get_outcomes() == ["replaced"]
    assert "with npm" not in repo.read_live_text()


def test_new_topic_reason_preserves_the_quoted_replaces_text(repo):
    repo.remember("Ferns need shade.", "--topic", "garden", "--replaces", "a new entry")
    (decision,) = repo.dream()["notes"]

    assert decision["reason"] == "a new topic; no other sentence in memory matches 'a new entry'"


def test_duplicate_adds_its_reason_but_does_not_raise_confidence(repo):
    repo.remember("Install packages with npm.", "--why", "The lock file is npm's.", "--confidence", "confirmed")
    repo.dream()

    assert repo.list_changed_lines() == ["+- why: The lock file is npm's."]


def test_duplicate_clears_a_past_expiry_and_merges_reasons(make_repo):
    repo = make_repo(
        BASE_FILES | {"memory/build.md": BASE_FILES["memory/build.md"] + "- why: Habit.\n- expires: 2026-01-01\n"}
    )
    repo.remember("Install packages with npm.", "--why", "The lock file.")
    repo.dream(options=["--tidy"])

    assert repo.read_text("memory/build.md") == BASE_FILES["memory/build.md"] + "- why: Habit. The lock file.\n"


@pytest.mark.parametrize("topic", ["On call", "on-call.md"])
def test_new_topic_gets_an_index_line(repo, topic):
    repo.remember("The pager rota changes on Wednesdays.", "--topic", topic)
    repo.dream()

    assert repo.read_text("memory/MEMORY.md").endswith("- [On call](on-call.md) — pager rota\n")
    assert repo.read_text("memory/on-call.md").startswith("# On call\n\n## The pager rota changes on Wednesdays\n")


def test_model_names_a_topic_where_nothing_fits(make_repo, ollama):
    repo = make_repo({"memory/MEMORY.md": "# Memory\n"})
    ollama.labels.get_title = lambda sentence: "Lunch orders"
    ollama.labels.get_topic = lambda title: "Catering"
    ollama.labels.get_purpose = lambda line: "ordering food"
    repo.dream("Lunch orders close by ten.", model=True)

    assert "- [Catering](catering.md) — When ordering food: Lunch orders\n" in repo.read_text("memory/MEMORY.md")


def test_notes_are_deferred_when_the_time_budget_is_spent(repo, ollama, clock, configure):
    configure("time_budget_minutes = 1")
    ollama.intercept = lambda path, request: (
        clock.advance(minutes=2) if "run one at a time" in get_prompt(request) else None
    )
    report = repo.dream("Integration tests need to run one at a time.", "Release tags start with v.", model=True)

    assert [note["outcome"] for note in report["notes"]] == ["added", "deferred"]
    assert "time budget" in report["warnings"][0]


def test_run_now_all_continues_after_one_memory_fails(make_repo):
    broken, working = make_repo(name="broken"), make_repo(name="working")
    broken.git("branch", "-m", "main", "trunk")
    working.remember("Release tags start with v.")

    assert "broken" in run("run-now", "--all", "--no-model", status=1).stderr
    assert working.get_tip()


@pytest.mark.parametrize("has_ollama", [True, False])
def test_demo_reports_whether_it_used_a_model_and_registers_nothing(request, home, tmp_path, monkeypatch, has_ollama):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    if has_ollama:
        request.getfixturevalue("ollama")
    output = run("demo").stdout

    assert ("uses your model" if has_ollama else "by words alone") in output
    assert "+- rule: A booking that crosses midnight" in output
    assert not (home / ".config").exists()
