"""Pinned entries are listed under the index's Top rules, and each line follows its entry."""

import pytest

from tests.repo import BASE_FILES

INDEX, TESTING = "memory/MEMORY.md", "memory/testing.md"
POSTGRES = "Integration tests need Postgres 15."
POSTGRES_RULE = f"Testing: {POSTGRES} ([pinned entry](testing.md#database))"
FEEDBACK = "Ask Marguerite before any force push."
LIMITS = (
    "# Limits\n\n## Never\n\n- Deploy on a Friday.\n- Store more than 15 backups.\n\n## Staging\n\n- Debug is on.\n"
)
LIMITS_FILES = {"memory/limits.md": LIMITS, INDEX: BASE_FILES[INDEX] + "- [Limits](limits.md) — deploys and backups\n"}


def get_entry_id(repo, text, topic="testing"):
    return next(entry["id"] for entry in repo.run_json("show", topic) if text in entry["text"])


def pin_entry(repo, text=POSTGRES, topic="testing"):
    repo.run("pin", get_entry_id(repo, text, topic))
    repo.run("approve")


def list_rules(repo, revision="dream/review"):
    return [line[2:] for line in repo.read_text(INDEX, revision).splitlines() if "[pinned entry]" in line]


def list_pin_reasons(report):
    return [decision["reason"] for decision in report["tidied"]]


def replace_text(repo, path, old, new):
    repo.commit({path: repo.read_text(path, "main").replace(old, new)})


def propose_feedback(repo, text=FEEDBACK):
    """Return the ids of the note and of its pin."""
    note_id = repo.remember(text, "--type", "feedback", "--topic", "build")
    return note_id, repo.dream()["tidied"][0]["id"]


# The commands


def test_pin_adds_a_section_and_unpin_restores_the_index(repo):
    entry_id = get_entry_id(repo, POSTGRES)
    repo.run("pin", entry_id)

    assert repo.read_text(INDEX, "main") == BASE_FILES[INDEX]
    assert repo.read_text(INDEX).startswith(
        f"# Memory\n\n## Top rules\n\n- {POSTGRES_RULE}\n\n## All topics\n\n- [Test"
    )
    assert f"pinned by the reviewer: {POSTGRES}" in repo.git("log", "-1", "dream/review")
    repo.run("approve")
    assert "CONFIRMED, pinned" in repo.run("show", "testing").stdout
    assert "pinned already" in repo.run("pin", entry_id, status=1).stderr

    repo.run("unpin", entry_id)
    assert repo.read_text(INDEX) == BASE_FILES[INDEX]
    assert "is not pinned" in repo.run("unpin", entry_id, status=1).stderr


@pytest.mark.parametrize(
    "index",
    [
        "# Memory\n\nOpen a topic only when its line applies.\n",
        "# Memory\r\n\r\n## Code\r\n\r\n- [Testing](testing.md) — mocks\r\n",
        "---\ntitle: Index\n---\n\n| Topic | When |\n|---|---|\n| [Testing](testing.md) | mocks |\n",
        "# Memory\n\nRead these:\n\n1. [[testing]] — mocks\n",
        "- [Testing](testing.md) — mocks\n",
        "# Memory\n\n## TOP RULES\n\n- Be brief.\n- [Build](build.md) — npm\n\n## Other\n\n- [Testing](testing.md) — mocks\n",
    ],
)
def test_pin_only_adds_lines_and_unpin_undoes_it_in_any_index(repo, index):
    repo.commit({INDEX: index})
    entry_id = get_entry_id(repo, POSTGRES)
    repo.run("pin", entry_id)

    assert all(line.startswith("+") for line in repo.list_changed_lines())
    assert repo.read_text(INDEX).lower().count("top rules") == 1
    assert list_rules(repo) == [POSTGRES_RULE]
    repo.run("unpin", entry_id)
    assert repo.read_text(INDEX) == index


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("## Never\n\n- Run `a | b` twice.", "Ops: Never: Run `a | b` twice. ([pinned entry](ops.md))"),
        ("- Run it first:\n  ```\n  make a\n  make b\n  ```", "Ops: Run it first: `make a`; `make b` ([pinned"),
        ("- Run @docs/setup.md <b>first</b>.", "Ops: Run `@docs/setup.md` \\<b>first\\</b>. ([pinned"),
        (
            "## Freeze\n- rule: Run no deploy.\n- confidence: HUNCH\n- expires: 2026-05-01",
            "Hunch: Ops: Run no deploy. (expires 2026-05-01) ([pinned entry](ops.md#freeze))",
        ),
    ],
)
def test_a_rule_keeps_the_scope_and_qualifiers_of_its_entry(repo, entry, expected):
    repo.commit({"memory/ops.md": f"# Ops\n\n{entry}\n"})
    pin_entry(repo, "Run", "ops")

    assert list_rules(repo, "main")[0].startswith(expected)
    assert "outdated-pin" not in repo.run("lint").stdout


def test_a_rule_is_neither_an_entry_nor_the_line_of_its_topic(repo):
    pin_entry(repo)

    assert repo.run("search", "Postgres").stdout.count(POSTGRES) == 1
    assert "MEMORY.md" not in repo.run("lint").stdout
    replace_text(repo, INDEX, "- [Testing](testing.md) — integration tests, mocks and the clock\n", "")
    assert "unlisted-topic" in repo.run("lint").stdout


def test_deleting_a_rule_by_hand_does_not_reject_its_words(repo):
    pin_entry(repo)
    repo.commit({INDEX: BASE_FILES[INDEX]})
    repo.remember("Integration tests need Postgres 16.", "--replaces", "Postgres 15")

    assert repo.get_outcomes() == ["replaced"]


def test_the_budget_limits_new_pins_and_lint_reports_an_excess(repo):
    repo.commit({".dreamd.toml": "top_rules_characters = 100\n"})
    pin_entry(repo)

    assert "the budget is 100" in repo.run("pin", get_entry_id(repo, "clock"), status=1).stderr
    repo.remember(FEEDBACK, "--type", "feedback")
    repo.dream()
    assert list_rules(repo) == [POSTGRES_RULE]
    repo.commit({".dreamd.toml": "top_rules_characters = 50\n"})
    assert "top-rules-size" in repo.run("lint").stdout


def test_a_memory_without_an_index_gets_a_clear_error_and_no_proposal(make_repo):
    repo = make_repo({path: text for path, text in BASE_FILES.items() if path != INDEX})

    assert "commit a memory/MEMORY.md" in repo.run("pin", get_entry_id(repo, POSTGRES), status=1).stderr
    repo.remember(FEEDBACK, "--type", "feedback")
    assert repo.get_outcomes() == ["added"]


def test_a_private_entry_is_never_pinned(repo):
    entry_id = get_entry_id(repo, POSTGRES)
    replace_text(repo, TESTING, "- confidence: CONFIRMED", "- type: feedback\n- sensitivity: private")

    assert "private or has a secret" in repo.run("pin", entry_id, status=1).stderr
    assert list_pin_reasons(repo.dream("Release tags start with v.")) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [("- confidence: CONFIRMED", "- sensitivity: private"), ("# Testing", "# Testing #private"), ("15.", "17.")],
)
def test_a_rule_is_hidden_from_agents_once_its_entry_is_edited_or_made_private(repo, old, new):
    def list_outputs():
        return [repo.run("show", "MEMORY.md").stdout, repo.run("hook", "start", stdin="{}").stdout]

    pin_entry(repo)
    assert all(POSTGRES in output for output in list_outputs())
    replace_text(repo, TESTING, old, new)

    assert all("(build.md)" in output and POSTGRES not in output for output in list_outputs())


# A rule follows its entry


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (("move", "ID", "build"), [f"Build: {POSTGRES} ([pinned entry](build.md#database))"]),
        (("topic", "merge", "testing", "build"), [f"Build: {POSTGRES} ([pinned entry](build.md#database))"]),
        (("topic", "rename", "testing", "QA"), [f"QA: {POSTGRES} ([pinned entry](qa.md#database))"]),
        (("retire", "ID"), []),
        (("forget", "ID"), []),
    ],
)
def test_a_rule_follows_a_command(repo, command, expected):
    pin_entry(repo)
    repo.run(*(get_entry_id(repo, POSTGRES) if argument == "ID" else argument for argument in command))

    assert list_rules(repo) == expected
    assert ("Top rules" in repo.read_text(INDEX)) == bool(expected)


def test_a_rule_follows_a_replacement_and_keeps_its_position(repo):
    pin_entry(repo)
    pin_entry(repo, "clock")
    repo.remember("CI starts a MariaDB container.", "--replaces", get_entry_id(repo, POSTGRES))
    repo.dream()

    assert [rule.partition(" ([")[0] for rule in list_rules(repo)] == [
        "Testing: CI starts a MariaDB container.",
        "Testing: Never mock the clock in billing tests.",
    ]


def test_retiring_a_bullet_does_not_pin_its_neighbour(repo):
    repo.commit(LIMITS_FILES)
    pin_entry(repo, "Friday", "limits")
    repo.run("retire", get_entry_id(repo, "Friday", "limits"))

    assert list_rules(repo) == []


def test_retiring_a_bullet_does_not_pin_the_same_words_under_another_heading(repo):
    repo.commit(LIMITS_FILES | {"memory/limits.md": f"{LIMITS}\n## Production\n\n- Debug is on.\n"})
    pin_entry(repo, "Debug", "limits")
    repo.run("retire", get_entry_id(repo, "Debug", "limits"))

    assert list_rules(repo) == []


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_rule_follows_the_resolution_of_a_conflict(repo, review, is_merged):
    pin_entry(repo)
    repo.dream("Integration tests need Postgres 16.")
    if is_merged:
        repo.git("merge", "dream/review")
    review(repo, "ny")

    (rule,) = list_rules(repo, "main")
    assert rule.startswith("Testing: Integration tests need Postgres 16.")


def test_a_pin_passes_from_a_retired_duplicate_to_the_retained_entry(repo):
    repo.commit({TESTING: f"{BASE_FILES[TESTING]}\n## Databases\n- rule: {POSTGRES}\n- confidence: OBSERVED\n"})
    repo.run("pin", repo.run_json("show", "testing")[-1]["id"])
    repo.dream(options=["--tidy"])

    assert list_rules(repo) == [POSTGRES_RULE]


@pytest.mark.parametrize(
    ("text", "topic", "old", "new", "expected"),
    [
        (POSTGRES, "testing", POSTGRES, "Use MariaDB.", "Testing: Use MariaDB. ([pinned entry](testing.md#database))"),
        (POSTGRES, "testing", "## Database", "## Storage", POSTGRES_RULE.replace("#database", "#storage")),
        (POSTGRES, "testing", f"## Database\n- rule: {POSTGRES}\n- confidence: CONFIRMED\n\n", "", None),
        (POSTGRES, "testing", "- confidence: CONFIRMED", "- sensitivity: private", None),
        ("backups", "limits", "15", "20", "Limits: Never: Store more than 20 backups. ([pinned entry](limits.md))"),
        ("backups", "limits", "- Store more than 15 backups.\n", "", None),
    ],
)
def test_the_next_dream_follows_a_manual_edit(repo, text, topic, old, new, expected):
    repo.commit(LIMITS_FILES)
    pin_entry(repo, text, topic)
    replace_text(repo, f"memory/{topic}.md", old, new)

    assert "outdated-pin" in repo.run("lint").stdout
    repo.dream()
    assert list_rules(repo) == ([expected] if expected else [])
    if not expected:
        assert text not in repo.git("log", "-1", "dream/review") + repo.git("log", "-1", "refs/dreamd/log")
        assert not any("archive/" in path for path in repo.list_files())
    repo.run("approve")
    assert repo.dream()["commit"] is None


def test_a_rule_follows_a_file_that_a_person_renamed(repo):
    pin_entry(repo)
    repo.git("mv", TESTING, "memory/qa.md")
    repo.git("commit", "-m", "Rename")
    repo.dream()

    assert list_rules(repo) == [POSTGRES_RULE.replace("testing.md", "qa.md")]


# What a dream proposes


def test_a_feedback_note_is_proposed_as_a_pin_that_needs_a_decision(repo):
    _, pin_id = propose_feedback(repo)

    assert list_rules(repo)[0].startswith(f"Build: {FEEDBACK}")
    assert f"1 decision waits:\n* {pin_id} pins in build.md" in repo.git("log", "-1", "--format=%b", "dream/review")


def test_a_lesson_is_proposed_once_it_is_written_again_on_two_later_days(repo, clock):
    lesson = "Release tags start with v."
    reasons = []
    for days in (0, 0, 1, 0, 1):
        clock.advance(days=days, minutes=1)
        reasons += [list_pin_reasons(repo.dream(lesson))]
        repo.run("approve")

    assert reasons == [[], [], [], [], ["top-rule: written again on 2 later days"]]
    assert lesson in list_rules(repo, "main")[0]


def test_a_duplicate_that_its_writer_withdrew_counts_as_written_again(repo, clock):
    repo.run("forget", repo.remember(POSTGRES))
    clock.advance(days=1)
    repo.dream(POSTGRES)

    assert list_rules(repo) == [POSTGRES_RULE]


@pytest.mark.parametrize("method", ["reject", "unpin", "delete", "delete without a log"])
def test_a_refused_pin_is_not_proposed_again_even_after_its_entry_moves(repo, method):
    note_id, pin_id = propose_feedback(repo)
    if method == "reject":
        repo.run("reject", pin_id)
    repo.run("approve")
    if method == "unpin":
        repo.run("unpin", note_id)
    elif method != "reject":
        repo.commit({INDEX: BASE_FILES[INDEX]})
    if method == "delete without a log":
        repo.git("update-ref", "-d", "refs/dreamd/log")
    repo.run("move", get_entry_id(repo, FEEDBACK, "build"), "testing")
    repo.run("approve")
    repo.dream("Release tags start with v.", options=["--tidy"])

    assert list_rules(repo) == []


def test_retry_restores_a_rejected_pin(repo):
    _, pin_id = propose_feedback(repo)
    repo.run("reject", pin_id)
    repo.run("retry", pin_id)
    repo.dream()

    assert len(list_rules(repo)) == 1


def test_a_pin_survives_a_rebuild_on_a_changed_base(repo):
    propose_feedback(repo)
    replace_text(repo, "memory/build.md", "npm", "pnpm")
    repo.dream()

    assert len(list_rules(repo)) == 1


def test_a_disputed_feedback_rule_is_not_proposed(repo):
    repo.commit({"memory/feedback_tabs.md": "Makefiles are indented with 2 tabs.\n"})
    repo.remember("Makefiles are indented with 4 tabs.", "--replaces", "2 tabs")

    assert repo.get_outcomes() == ["conflict"]
    assert list_rules(repo) == []


def test_a_dream_proposes_at_most_three_pins(repo):
    repo.commit({"memory/feedback_style.md": "".join(f"- Name {noun} well.\n" for noun in "abcde")})

    assert len(list_pin_reasons(repo.dream("Release tags start with v."))) == 3


def test_a_generated_section_does_not_collect_the_lines_of_feedback_records(make_repo):
    record = "---\nname: tabs\ndescription: Indentation\ntype: feedback\n---\n\nMakefiles are indented with tabs.\n"
    index = "# Index\n\n## Feedback\n\n- [Tabs](feedback_tabs.md) — Indentation\n"
    repo = make_repo({INDEX: index, "memory/feedback_tabs.md": record})
    pin_entry(repo, "Makefiles", "feedback_tabs")
    repo.remember(FEEDBACK, "--type", "feedback")
    repo.dream()

    assert FEEDBACK in repo.read_text(INDEX).partition("## Feedback")[2]
    assert len(list_rules(repo)) == 1  # the new record's index line states its rule already


# Removed words


@pytest.mark.parametrize("command", ["forget", "reject"])
def test_a_pin_leaves_with_its_note(repo, command):
    note_id, _ = propose_feedback(repo)
    repo.dream("Release tags start with v.")
    repo.run(command, note_id)
    repo.run("approve")

    assert "marguerite" not in repo.read_history().lower()
    assert "Top rules" not in repo.read_text(INDEX, "main")
    assert command == "reject" or "marguerite" not in repo.git("log", "refs/dreamd/log").lower()


def test_words_that_are_removed_on_the_branch_leave_the_rule(repo):
    propose_feedback(repo)
    repo.edit_branch({"memory/build.md": repo.read_text("memory/build.md").replace(FEEDBACK, "Ask before any push.")})
    repo.run("approve")

    assert list_rules(repo, "main")[0].startswith("Build: Ask before any push.")
    assert "marguerite" not in repo.read_history().lower()


@pytest.mark.parametrize(("keys", "rule_count"), [("e", 1), ("ftesting\re", 1), ("d", 0)])
def test_a_proposed_pin_follows_the_review_of_its_note(repo, review, keys, rule_count):
    note_id, _ = propose_feedback(repo)
    repo.dream("Release tags start with v.")
    review(repo, f"{keys}a\ry", "Marguerite", "the owner", at=note_id)

    assert repo.get_tip() is None
    assert ["Ask the owner before" in rule for rule in list_rules(repo, "main")] == [True] * rule_count
    assert "marguerite" not in repo.read_history().lower()


# The review screen's key


@pytest.mark.parametrize(("keys", "rule_count"), [("pe", 1), ("ep", 1), ("ppe", 0), ("pue", 0)])
def test_p_toggles_a_pin_of_the_edited_text(repo, review, keys, rule_count):
    repo.dream(FEEDBACK)
    review(repo, f"{keys}ay", "Marguerite", "the owner")

    assert repo.get_tip() is None
    assert ["Ask the owner before" in rule for rule in list_rules(repo, "main")] == [True] * rule_count
    assert "marguerite" not in repo.read_history().lower()


def test_p_on_a_duplicate_pins_the_existing_entry(repo, review):
    repo.dream(POSTGRES)
    review(repo, "pay")

    assert list_rules(repo, "main") == [POSTGRES_RULE]
