"""Topic assignment and regrouping: index lines stay current, and entries move byte for byte."""

import re

import pytest

from tests.repo import BASE_FILES

EMPTY_MEMORY = {"memory/MEMORY.md": "# Memory\n"}
SUBJECTS = {
    "Billing": [
        "invoice numbers restart each January",
        "invoice totals include tax",
        "invoice reminders go out weekly",
    ],
    "Garden": ["garden ferns need shade", "garden hoses hang by the shed", "garden compost is turned monthly"],
}


def format_entry(title, rule):
    return f"\n## {title}\n- rule: {rule}\n- confidence: OBSERVED\n- added: 2026-01-05\n- source: note 1a2b3c4d\n"


@pytest.fixture
def scripted_labels(ollama):
    """Make the model title a note with its second and third words, and choose its topic by keyword."""
    ollama.labels.get_title = lambda sentence: " ".join(sentence.split()[1:3])
    ollama.labels.get_topic = lambda title: "Billing" if "invoice" in title.lower() else "Garden"


def test_notes_create_named_topics_whose_index_lines_list_their_subjects(make_repo, scripted_labels):
    repo = make_repo(EMPTY_MEMORY)
    repo.dream(*(f"The {fact}." for facts in SUBJECTS.values() for fact in facts[:2]), model=True)
    repo.run("approve")
    repo.dream("The invoice reminders go out weekly.", "The garden compost might attract rats.", model=True)

    assert repo.read_text("memory/MEMORY.md") == (
        "# Memory\n\n- [Billing](billing.md) — Invoice numbers, Invoice totals, Invoice reminders\n"
        "- [Garden](garden.md) — Garden ferns, Garden hoses\n"
    )
    repo.run("approve")
    assert repo.dream(model=True, options=["--tidy"])["commit"] is None


def test_edited_index_line_is_preserved_and_lint_reports_missing_subjects(make_repo, scripted_labels):
    repo = make_repo(EMPTY_MEMORY)
    repo.dream("The garden ferns need shade.", model=True)
    repo.run("approve")
    index = "# Memory\n\n- [Outside](garden.md) — my ferns\n"
    repo.commit({"memory/MEMORY.md": index})
    repo.remember("The lawn mower takes diesel.", "--topic", "garden")
    repo.dream(model=True)
    repo.run("approve")

    assert repo.read_text("memory/MEMORY.md", "main") == index
    assert "does not cover Lawn mower" in repo.run("lint").stdout


def test_rejected_claim_is_removed_from_the_index_line(make_repo, scripted_labels):
    repo = make_repo(EMPTY_MEMORY)
    first_id = repo.remember("The garden ferns need shade.")
    repo.dream("The garden hoses hang by the shed.", model=True)
    repo.run("reject", first_id)

    assert repo.read_text("memory/MEMORY.md") == "# Memory\n\n- [Garden](garden.md) — Garden hoses\n"


def test_colliding_names_get_distinct_files_and_anchors(repo):
    for topic, text in (
        ("C++", "Headers end in hpp."),
        ("C#", "Projects use nullable types."),
        ("C#", "Tabs are banned."),
    ):
        repo.remember(text, "--topic", topic, "--title", "House style")

    assert [note["file"] for note in repo.dream()["notes"]] == ["memory/c-plus-plus.md", *["memory/c-sharp.md"] * 2]
    assert re.findall("## .*", repo.read_text("memory/c-sharp.md")) == ["## House style", "## House style (Tabs)"]


@pytest.fixture
def crowded_memory(make_repo, scripted_labels):
    """Return a repository whose one generated topic mixes two subjects, and the entries of that topic."""
    entries = [
        format_entry(f"The {fact} at site {n}", f"The {fact} at site {n}.")
        for n in "ABC"
        for facts in SUBJECTS.values()
        for fact in facts
    ]
    files = {
        "memory/MEMORY.md": "# Memory\n\n- [Notes](notes.md) — invoice, numbers\n",
        "memory/notes.md": "# Notes\n" + "".join(entries),
    }
    return make_repo(files), entries


def test_crowded_topic_is_split_by_subject_in_a_separate_commit(crowded_memory):
    repo, entries = crowded_memory
    repo.remember("The lift is slow.", "--topic", "building")
    repo.dream(model=True, options=["--unattended"])

    assert repo.git("log", "--format=%s", "main..dream/review").splitlines() == ["dream: 1 tidied", "dream: 1 added"]
    assert "memory/notes.md" not in repo.list_files()
    assert "notes.md" not in repo.read_text("memory/MEMORY.md")
    assert all(
        entry in repo.read_text("memory/billing.md" if "invoice" in entry else "memory/garden.md") for entry in entries
    )
    repo.run("approve")
    assert repo.dream(model=True, options=["--tidy"])["commit"] is None


def test_rejected_regrouping_stays_rejected(crowded_memory):
    repo, _ = crowded_memory
    assert repo.dream(model=True, options=["--tidy"])["commit"]
    repo.run("reject")

    assert repo.dream(model=True, options=["--tidy"])["commit"] is None


def test_hand_edited_topic_is_split_only_with_the_regroup_option(crowded_memory):
    repo, _ = crowded_memory
    repo.commit(
        {"memory/notes.md": repo.read_text("memory/notes.md", "main") + "\n## Mine\n- rule: The garden gate sticks.\n"}
    )

    assert repo.dream(model=True, options=["--tidy"])["commit"] is None
    assert repo.dream(model=True, options=["--regroup"])["tidied"]


LINKED_FILES = BASE_FILES | {
    "memory/build.md": BASE_FILES["memory/build.md"] + "- why: See [the clock](testing.md#clock) and [[testing]].\n"
}


def test_move_relocates_one_entry_and_updates_links_to_it(make_repo):
    repo = make_repo(LINKED_FILES)
    repo.run("move", repo.run_json("show", "testing")[1]["id"], "Time")

    assert (
        repo.read_text("memory/time.md")
        == "# Time\n\n## Clock\n- rule: Never mock the clock in billing tests.\n- confidence: OBSERVED\n"
    )
    assert "[the clock](time.md#clock) and [[testing]]" in repo.read_text("memory/build.md")
    assert "- [Time](time.md) — Clock\n" in repo.read_text("memory/MEMORY.md")
    assert repo.read_text("memory/testing.md", "main") == BASE_FILES["memory/testing.md"]


def test_topic_rename_updates_the_index_line_and_links(make_repo):
    repo = make_repo(LINKED_FILES)
    repo.run("topic", "rename", "testing", "Test suites")

    assert repo.read_text("memory/test-suites.md") == BASE_FILES["memory/testing.md"].replace(
        "# Testing", "# Test suites"
    )
    assert "- [Test suites](test-suites.md) — integration tests, mocks and the clock\n" in repo.read_text(
        "memory/MEMORY.md"
    )
    assert "(test-suites.md#clock) and [[test-suites]]" in repo.read_text("memory/build.md")
    assert "exists already" in repo.run("topic", "rename", "build", "test-suites", status=1).stderr


def test_topics_are_merged(make_repo):
    repo = make_repo(LINKED_FILES)
    repo.run("topic", "merge", "testing", "build")
    repo.run("approve")

    assert BASE_FILES["memory/testing.md"].removeprefix("# Testing\n") in repo.read_text("memory/build.md", "main")
    assert "testing" not in repo.read_live_text("main")


def test_todays_note_goes_into_todays_log(make_repo):
    repo = make_repo({"memory/2026_03_01.md": "- The lift was fixed.\n", "memory/2026_03_02.md": "- Rain.\n"})

    assert repo.dream("The lift is slow again.")["notes"][0]["file"] == "memory/2026_03_20.md"


def test_new_list_item_gets_an_unused_number(make_repo):
    repo = make_repo(
        {"memory/rules.md": "## Lifts\n1. Lifts are serviced in May.\n2. Sign the book.\n\n## Doors\n3. Lock up.\n"}
    )
    repo.remember("Lifts carry six people.", "--topic", "rules")
    repo.dream()

    assert "2. Sign the book.\n4. Lifts carry six people." in repo.read_text("memory/rules.md")


def test_entry_is_wrapped_as_its_neighbours_are(make_repo):
    repo = make_repo(
        {
            "memory/ops.md": "- The exporter reads the ledger in pages of five hundred rows,\n  so that it never holds a year in memory.\n"
        }
    )
    note = "Backups of the staging cluster are copied to tape each Friday - and checked with `tape verify --all` on Monday."
    repo.remember(note, "--topic", "ops")
    repo.dream()

    assert max(map(len, repo.read_text("memory/ops.md").splitlines())) <= 62
    assert repo.get_outcomes(note) == ["duplicate"]


def test_synonym_of_an_existing_topic_creates_no_topic(make_repo, ollama):
    repo = make_repo(EMPTY_MEMORY)
    for note, name in (("Fixtures are frozen.", "Testing"), ("The mutation run is slow.", "Tests")):
        ollama.labels.get_topic = lambda title, name=name: name
        repo.dream(note, model=True)
        repo.run("approve")

    assert [path for path in repo.list_files("main") if path.startswith("memory/t")] == ["memory/testing.md"]


def test_topic_may_be_called_security(repo):
    repo.remember("Sessions last a day.", "--topic", "security")

    assert repo.dream()["notes"][0]["file"] == "memory/security.md"


def test_name_keeps_its_capital_in_the_index(make_repo):
    repo = make_repo(EMPTY_MEMORY)
    repo.remember("Payouts from Acme arrive on Fridays.", "--topic", "money", "--title", "Acme payouts")
    repo.remember("Refunds take a week.", "--topic", "money", "--title", "Refund delay")
    repo.dream()

    assert "— Acme payouts, Refund delay\n" in repo.read_text("memory/MEMORY.md")


@pytest.mark.parametrize(
    ("description", "is_kept"), [("Water ferns, or leaves scorch", False), ("Fern care, as agreed with Odile", True)]
)
def test_description_is_kept_only_if_it_adds_to_the_note(repo, description, is_kept):
    note = f"---\nname: fern-watering\ndescription: {description}\n---\nWater the ferns at dusk.\n\n**Why:** or the leaves scorch.\n"
    repo.write({"memory/inbox/ferns.md": note})
    repo.dream()

    assert (description in repo.read_live_text()) == is_kept


def test_durable_fact_is_not_assigned_to_a_status_page(make_repo):
    repo = make_repo(
        {
            "memory/progress.md": "# Progress\n\n- The invoice exporter and its retry queue shipped.\n",
            "memory/design.md": "# Design\n\n- The exporter is one process.\n- Files are UTF-8.\n",
        }
    )

    assert (
        repo.dream("The invoice exporter must drain its retry queue first.")["notes"][0]["file"] == "memory/design.md"
    )


RECORD_FILES = {
    "memory/MEMORY.md": "# Memory\n\n- [project_lift.md](project_lift.md) — The lift\n- [project_map.md](project_map.md) — Maps\n",
    "memory/project_lift.md": "---\nname: Lift\ndescription: The lift\ntype: project\n---\n\nThe lift is old.\n",
    "memory/project_map.md": "---\nname: Maps\ndescription: Maps\ntype: reference\n---\n\nTile maps are on the wiki.\n",
}


@pytest.mark.parametrize(
    ("note", "expected_description"),
    [
        ("Tile builds for arm64 take 25 minutes under QEMU.", "Tile build time: arm64, QEMU"),
        (f"Tile builds are slow, {'and slower again, ' * 8}under QEMU.", "Tile build time: QEMU"),
        ("Tile builds are slow. Start them early.", "Tile builds are slow."),
    ],
)
def test_index_line_of_a_new_record_has_no_value_and_is_not_truncated(make_repo, note, expected_description):
    repo = make_repo(RECORD_FILES)
    repo.remember(note, "--title", "Tile build time")
    repo.dream()

    assert f"(project_tile_build_time.md) — {expected_description}\n" in repo.read_text("memory/MEMORY.md")
    assert "type: project\n" in repo.read_text("memory/project_tile_build_time.md")


def test_possibly_transient_claim_creates_no_topic(make_repo, ollama):
    repo = make_repo(EMPTY_MEMORY)
    progress = "Halfway through the payroll export, picking it up after lunch."
    ollama.labels.mark_transient(progress)
    ollama.override_answer("kind", "rule")
    notes = repo.dream("Ferns need shade.", progress, model=True)["notes"]

    assert notes[1]["outcome"] == "added"
    assert notes[1]["file"] == notes[0]["file"]


@pytest.mark.parametrize("has_a_note", [False, True])
def test_generated_index_line_is_refreshed_after_a_manual_deletion(make_repo, scripted_labels, has_a_note):
    repo = make_repo(EMPTY_MEMORY)
    repo.dream("The garden ferns need shade.", "The garden hoses hang by the shed.", model=True)
    repo.git("merge", "--squash", "dream/review")
    garden = (repo.path / "memory/garden.md").read_text()
    repo.commit({"memory/garden.md": garden.partition("\n## Garden hoses")[0]})
    assert "outdated-line" in repo.run("lint").stdout

    repo.dream(*["The garden compost is turned monthly."] * has_a_note, model=True, options=["--unattended"])

    assert f"— Garden ferns{', Garden compost' * has_a_note}\n" in repo.read_text("memory/MEMORY.md")


def test_recreated_topic_reuses_its_index_line(repo):
    repo.git("rm", "-q", "memory/build.md")
    repo.git("commit", "-qm", "Drop the topic")
    repo.remember("Builds run nightly.", "--topic", "build")

    assert repo.get_outcomes() == ["added"]
    assert repo.read_text("memory/MEMORY.md") == BASE_FILES["memory/MEMORY.md"]


@pytest.mark.parametrize("topic", ["Agents", "Memory", "README"])
def test_reserved_file_name_gets_a_notes_suffix(make_repo, topic):
    repo = make_repo(EMPTY_MEMORY)
    repo.remember("The garden ferns need shade.", "--topic", topic)
    (decision,) = repo.dream()["notes"]

    assert decision["file"] == f"memory/{topic.lower()}-notes.md"


def test_single_note_joins_a_slightly_similar_topic(make_repo):
    repo = make_repo(EMPTY_MEMORY)
    for topic, facts in SUBJECTS.items():
        for fact in facts:
            repo.remember(f"The {fact}.", "--topic", topic)
    repo.dream()
    repo.run("approve")
    (decision,) = repo.dream("Mara brings compost for the garden ferns.")["notes"]

    assert decision["file"] == "memory/garden.md"
