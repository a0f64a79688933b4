"""Text is removed only where the model's answers and the code's checks agree."""

import math

import pytest

from tests.repo import BASE_FILES

OLD, NEW = "Avatar uploads are capped at 2 MB.", "Avatar uploads are capped at 5 MB."
LESSON = "Resize avatar uploads in the worker."


@pytest.fixture
def run_against_entry(make_repo):
    def run_against_entry(entry, *notes, model=True):
        repo = make_repo(BASE_FILES | {"memory/uploads.md": f"# Uploads\n\n## Uploads\n- rule: {entry}\n"})
        return repo.get_outcomes(*notes, model=model), repo.read_live_text()

    return run_against_entry


@pytest.mark.parametrize(
    ("earlier", "later", "relation", "expected_outcome"),
    [
        ("avatar cap = 2 MB", "avatar cap = 5 MB", "outdates", "replaced"),
        ("avatar cap: 2 MB", "avatar size cap: 5 MB", "repeats", "replaced"),
        ("avatar cap = 2 MB", "avatar cap = 5 MB", "separate", "conflict"),
        ("avatar cap = 2 MB", "upload limit = 5 MB", "outdates", "conflict"),
        ("avatar cap = 2 MB", "banner cap = 5 MB", "separate", "added"),
        ("a cap", "a cap", "outdates", "conflict"),
    ],
)
def test_summaries_and_the_relation_decide_together(
    run_against_entry, ollama, earlier, later, relation, expected_outcome
):
    for key, value in {"earlier": earlier, "later": later, "relation": relation}.items():
        ollama.override_answer(key, value)
    outcomes, live_text = run_against_entry(OLD, NEW)

    assert outcomes == [expected_outcome]
    assert NEW in live_text
    assert (f"- rule: {OLD}" in live_text) == (expected_outcome != "replaced")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (OLD, "Banner uploads are capped at 5 MB."),
        ("The upload cap on staging is 2 MB.", "The upload cap on production is 5 MB."),
    ],
)
def test_statement_about_a_sibling_subject_never_replaces(run_against_entry, ollama, old, new):
    ollama.says("outdates", old, new)

    assert f"- rule: {old}" in run_against_entry(old, new)[1]


def test_low_probability_update_is_a_conflict(run_against_entry, ollama):
    ollama.says("outdates", OLD, NEW)
    ollama.logprob = math.log(0.6)

    assert run_against_entry(OLD, NEW)[0] == ["conflict"]


@pytest.mark.parametrize(
    ("note", "is_dropped"),
    [
        ("The worker is where avatar uploads get resized.", True),
        ("The worker resizes avatar uploads to 200 px.", False),
        ("The worker resizes avatar uploads with `vips`.", False),
        ("Don't resize avatar uploads in the worker.", False),
    ],
)
def test_repeat_with_a_new_number_code_or_negation_is_never_dropped(run_against_entry, ollama, note, is_dropped):
    ollama.says("repeats", LESSON, note)
    outcomes, live_text = run_against_entry(LESSON, note)

    assert (outcomes == ["duplicate"], note not in live_text) == (is_dropped, is_dropped)
    assert f"- rule: {LESSON}" in live_text


def test_repeat_that_the_entry_does_not_cover_is_kept(run_against_entry, ollama):
    note = "The worker resizes avatar uploads. Animated ones keep every frame."
    ollama.says("repeats", LESSON, note)

    assert "Animated ones keep every frame." in run_against_entry(LESSON, note)[1]


@pytest.mark.parametrize("options", [[], ["--title", "Worker logs"]])
def test_claim_is_kept_if_only_its_supporting_sentence_repeats_an_entry(make_repo, ollama, options):
    repo = make_repo(BASE_FILES | {"memory/uploads.md": f"# Uploads\n\n## Uploads\n- rule: {LESSON}\n"})
    fact, anecdote = "Logs rotate nightly.", "I saw it while the worker resized avatar uploads."
    ollama.says("repeats", LESSON, anecdote)
    ollama.override_answer("kind", "diary")
    repo.remember(f"{fact} {anecdote}", "--why", "The disk filled up.", *options)
    repo.dream(model=True)

    assert fact in repo.read_live_text()


def test_number_is_not_replaced_where_the_note_lacks_its_name(run_against_entry, ollama):
    old, new = "Avatar uploads are capped at 9 MB for Enterprise.", "Trial users get 5 MB for avatar uploads."
    for key, value in {"earlier": "cap = 9 MB", "later": "cap = 5 MB", "relation": "outdates"}.items():
        ollama.override_answer(key, value)

    assert old in run_against_entry(old, new)[1]


def test_update_that_would_falsify_the_next_sentence_is_a_conflict(run_against_entry, ollama):
    old, new = "Avatar uploads are resized by Pillow.", "Avatar uploads are resized by libvips."
    ollama.says("outdates", old, new)

    assert run_against_entry(f"{old} It hangs on animated files.", new)[0] == ["conflict"]


def test_transient_claim_that_updates_an_entry_is_applied(run_against_entry, ollama):
    old, new = "Avatar uploads are frozen for the audit.", "Avatar uploads are open again after the audit."
    ollama.says("outdates", old, new)
    ollama.labels.mark_transient(new)

    assert run_against_entry(old, new)[0] == ["replaced"]


def test_sentence_is_skipped_only_if_the_second_prompt_agrees(repo, ollama):
    ollama.labels.mark_transient("Keep them off the sill.")
    ollama.override_answer("kind", "rule")

    assert repo.get_outcomes("Ferns need shade. Keep them off the sill.", model=True) == ["added"]
    assert "- rule: Ferns need shade. Keep them off the sill.\n" in repo.read_live_text()


def test_dependent_sentence_keeps_the_one_before_it(repo, ollama):
    note = "Spent the morning on the PDF export. It needs the font cache."
    ollama.labels.mark_transient("Spent the morning on the PDF export.")
    ollama.override_answer("2", "fact: Font cache")

    assert repo.get_outcomes(note, model=True) == ["added"]
    assert f"- rule: {note}\n" in repo.read_live_text()


def test_note_with_two_subjects_becomes_two_titled_entries(repo, ollama):
    ollama.override_answer("1", "fact: Fern shade")
    ollama.override_answer("3", "fact: Hose storage")
    repo.dream("Ferns need shade. Leaves scorch fast. Hoses hang by the shed.", model=True)

    assert "## Fern shade\n- rule: Ferns need shade. Leaves scorch fast.\n" in repo.read_live_text()
    assert "## Hose storage\n- rule: Hoses hang by the shed.\n" in repo.read_live_text()


def test_every_sentence_of_a_long_note_is_kept_in_order(repo, ollama):
    note = " ".join(f"Depot {number} stocks crates." for number in range(25))

    assert " ".join(claim["text"] for claim in repo.dream(note, model=True)["notes"]) == note
    assert repo.read_live_text().count("stocks crates.") == 25


@pytest.mark.parametrize(
    ("note", "expected_outcome"),
    [
        (OLD, "duplicate"),
        (NEW, "conflict"),
        ("Avatar uploads are not capped at 2 MB.", "conflict"),
        ("Banner uploads are capped at 5 MB.", "added"),
    ],
)
def test_without_a_model_only_lexical_matches_are_duplicates_or_conflicts(run_against_entry, note, expected_outcome):
    assert run_against_entry(OLD, note, model=False)[0] == [expected_outcome]


def test_without_a_model_the_title_is_a_prefix_of_the_note(repo):
    repo.dream("Never, under any circumstances, run migrations by hand on production.")

    assert "## Never, under any circumstances, run migrations by hand on…\n" in repo.read_live_text()
