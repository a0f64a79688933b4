"""The topic and the headings of a text limit what it can repeat or replace."""

import pytest

from tests.repo import BASE_FILES

EARLY, LATE = "The gate closes at 18:00.", "The gate closes at 20:00."
DEPOTS = BASE_FILES | {
    "memory/leeds.md": f"# Leeds\n\n- {EARLY}\n",
    "memory/cardiff.md": "# Cardiff\n\n- Parking is free.\n",
}


@pytest.mark.parametrize("model", [True, False])
@pytest.mark.parametrize("note", [EARLY, LATE])
@pytest.mark.parametrize("topic", ["cardiff", "bristol"])
def test_note_for_another_topic_neither_repeats_nor_replaces(make_repo, ollama, model, note, topic):
    repo = make_repo(DEPOTS)
    ollama.says("outdates", EARLY, LATE)
    repo.remember(note, "--topic", topic)

    assert repo.get_outcomes(model=model) == ["added"]
    assert repo.read_text("memory/leeds.md") == DEPOTS["memory/leeds.md"]
    assert note in repo.read_text(f"memory/{topic}.md")


def test_note_for_the_same_topic_replaces_only_in_that_topic(make_repo, ollama):
    repo = make_repo(DEPOTS | {"memory/cardiff.md": f"# Cardiff\n\n- {EARLY}\n"})
    ollama.says("outdates", EARLY, LATE)
    repo.remember(LATE, "--topic", "leeds")

    assert repo.get_outcomes(model=True) == ["replaced"]
    assert EARLY not in repo.read_text("memory/leeds.md")
    assert EARLY in repo.read_text("memory/cardiff.md")


@pytest.mark.parametrize("note", ["Debug logging is on.", "Debug logging is off."])
def test_heading_scopes_a_note_and_is_stored_with_it(make_repo, ollama, note):
    repo = make_repo(BASE_FILES | {"memory/staging.md": "# Staging\n\n- Debug logging is on.\n"})
    ollama.says("outdates", "Debug logging is on.", "Debug logging is off.")
    repo.write({"memory/inbox/n.md": f"## Production\n- {note}\n"})

    assert repo.get_outcomes(model=True) == ["added"]
    assert f"Production: {note}" in repo.read_live_text()
    assert "\n- Debug logging is on.\n" in repo.read_live_text()


def test_stored_heading_scopes_later_comparisons(repo):
    repo.write(
        {"memory/inbox/n.md": "## Staging\n- Debug is on.\n## Production\n- Debug is on.\n## Staging\n- Debug is on.\n"}
    )

    assert repo.get_outcomes() == ["added", "added", "duplicate"]


@pytest.mark.parametrize("heading", ["Never do", "Don't", "Avoid", "Things that did not work"])
def test_equal_text_under_an_inverting_heading_is_a_conflict(make_repo, heading):
    repo = make_repo(
        BASE_FILES | {"memory/git.md": f"# Git\n\n## Habits\n- Sign tags.\n\n## {heading}\n- Rebase shared branches.\n"}
    )
    (decision,) = repo.dream("Rebase shared branches.")["notes"]

    assert decision["outcome"] == "conflict"
    assert heading in decision["reason"]
    assert repo.read_text("memory/git.md").endswith(f"## {heading}\n- Rebase shared branches.\n")


def test_new_entry_is_not_inserted_under_an_inverting_heading(make_repo):
    repo = make_repo(
        {"memory/git.md": "# Git\n\n## Habits\n- Sign tags.\n\n## Never do\n- Rebase shared branches onto main.\n"}
    )
    repo.remember("Delete merged branches from main's remote each Friday.", "--topic", "git")
    repo.dream()

    assert repo.read_text("memory/git.md").index("Delete merged") < repo.read_text("memory/git.md").index("## Never do")


def test_explicit_topic_overrides_a_similar_entry_in_another_topic(make_repo):
    repo = make_repo(
        BASE_FILES | {"memory/style.md": "# Style\n\n- Lines in source files are at most 100 characters.\n"}
    )
    repo.remember("Lines in test files are at most 120 characters.", "--topic", "testing")

    assert [(note["outcome"], note["file"]) for note in repo.dream()["notes"]] == [("added", "memory/testing.md")]


def test_replacing_a_note_field_preserves_the_rule_field(make_repo, ollama):
    repo = make_repo(
        BASE_FILES | {"memory/ops.md": f"# Ops\n\n## Depot\n- rule: Visitors sign in at the desk.\n- note: {EARLY}\n"}
    )
    ollama.says("outdates", EARLY, LATE)

    assert repo.get_outcomes(LATE, "Visitors sign in at the desk.", model=True) == ["replaced", "duplicate"]
    assert (
        repo.read_text("memory/ops.md") == f"# Ops\n\n## Depot\n- rule: Visitors sign in at the desk.\n- note: {LATE}\n"
    )


def test_template_introduction_is_not_compared_and_its_empty_section_is_filled(make_repo):
    template = "# Pitfalls\n\nThis file lists pitfalls.\n\n## Gotchas\n\n<!-- add them here -->\n\n## Links\n"
    repo = make_repo({"memory/pitfalls.md": template})

    assert repo.get_outcomes("One of the pitfalls: this file cache lists stale paths.") == ["added"]
    assert "<!-- add them here -->\n\n- One of the pitfalls" in repo.read_text("memory/pitfalls.md")
