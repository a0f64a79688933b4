"""An update replaces the outdated sentence in every entry that has it, and changes nothing else."""

import os

import pytest

from tests.repo import BASE_FILES

DHL, GLS = "Parcels are shipped with DHL.", "Parcels are shipped with GLS."
PARAGRAPH = "Labels are printed at the depot. {} Returns go to the Leeds office."
RECORD = "---\nname: parcel-carrier\ndescription: {0}\ntype: project\nowner: mara\ntags:\n  - post\n---\n\n{0}\n"


def make_post_repo(make_repo, topic, **other_topics):
    return make_repo(
        BASE_FILES | {"memory/post.md": topic} | {f"memory/{name}.md": text for name, text in other_topics.items()}
    )


@pytest.mark.parametrize(
    "topic",
    [
        f"# Post\n\n## Depot\n- rule: {PARAGRAPH}\n- why: Agreed with Mara.\n",
        f"# Post\n\n- {PARAGRAPH}\n- Stamps are in the drawer.\n",
        "# Post\r\n\r\nLabels are printed at the\r\ndepot. {} Returns go to\r\nthe Leeds office.\r\n",
        "# Post\n\n## Sending\n- rule: To send:\n  1. Print the label.\n  2. {}\n  3. Note the number.\n",
        "# Post\n\n## Sending\n- rule: To send:\n  ```text\n  1. Print the label.\n  2. {}\n  ```\n",
    ],
    ids=["section", "bullet", "wrapped", "steps", "steps-of-format-1"],
)
def test_only_the_outdated_sentence_changes(make_repo, ollama, topic):
    repo = make_post_repo(make_repo, topic.format(DHL))
    ollama.says("outdates", DHL, GLS)
    (decision,) = repo.dream(GLS, model=True)["notes"]

    assert (decision["outcome"], decision["entry"]) == ("replaced", DHL)
    assert repo.read_text("memory/post.md") == topic.format(GLS)
    assert DHL in repo.read_text("memory/archive/post.md")


def test_update_changes_every_copy_the_title_and_the_index_line(make_repo, ollama):
    index = BASE_FILES["memory/MEMORY.md"] + "- [Post](post.md) — sending parcels by DHL\n- [Shop](shop.md) — orders\n"
    topic, shop = f"# Post\n\n## Parcels go with DHL\n- rule: {DHL}\n", f"# Shop\n\n- Orders close at noon. {DHL}\n"
    repo = make_post_repo(make_repo, topic, MEMORY=index, shop=shop)
    ollama.says("outdates", DHL, GLS)

    assert repo.get_outcomes(GLS, model=True) == ["replaced"]
    assert "DHL" not in repo.read_live_text()
    assert f"- Orders close at noon. {GLS}\n" in repo.read_text("memory/shop.md")
    assert "(post.md) — sending parcels by GLS\n" in repo.read_text("memory/MEMORY.md")


def test_reworded_copy_is_updated_or_marked(make_repo):
    repo = make_post_repo(
        make_repo, f"# Post\n\n- {DHL}\n", shop="# Shop\n\n- All our parcels are now shipped with DHL from the depot.\n"
    )
    repo.remember(GLS, "--replaces", "shipped with DHL")

    assert repo.get_outcomes() == ["replaced"]
    assert repo.read_text("memory/post.md").startswith(f"# Post\n\n- {GLS}")
    assert (
        "DHL" not in repo.read_live_text()
        or f"conflict: may be outdated by “{GLS[:-1]}” in post.md" in repo.read_text("memory/shop.md")
    )


def test_repeated_note_with_a_changed_or_added_sentence_is_not_a_duplicate(make_repo, ollama):
    repo = make_post_repo(make_repo, f"# Post\n\n- {PARAGRAPH.format(DHL)}\n")
    ollama.says("outdates", DHL, GLS)
    longer = f"{PARAGRAPH.format(GLS)} They need a printed slip."

    for note, expected_outcome in ((PARAGRAPH.format(GLS), "replaced"), (longer, "added")):
        assert set(repo.get_outcomes(note, model=True)) - {"duplicate"} == {expected_outcome}
        repo.run("approve")
    assert repo.read_text("memory/post.md", "main") == f"# Post\n\n- {longer}\n"


def test_change_to_half_a_sentence_is_a_conflict_that_quotes_it(make_repo, ollama):
    compound = "Backups run at 02:00, and are copied to tape."
    repo = make_post_repo(make_repo, f"# Post\n\n- {compound}\n")
    ollama.says("outdates", compound, "Backups run at 04:00.")

    assert repo.get_outcomes("Backups run at 04:00.", model=True) == ["conflict"]
    assert f"conflict: may disagree with “{compound[:-1]}”. Suggestion: " in repo.read_text("memory/post.md")
    assert f"- {compound}\n" in repo.read_text("memory/post.md")


def test_keeping_the_new_side_preserves_the_other_sentences_of_the_entry(make_repo, review):
    repo = make_post_repo(make_repo, f"# Post\n\n- {PARAGRAPH.format('The depot accepts parcels of up to 20 kg.')}\n")
    assert repo.get_outcomes("The depot now accepts parcels of up to 30 kg.") == ["conflict"]
    review(repo, "ny")

    assert (
        repo.read_text("memory/post.md", "main")
        == f"# Post\n\n- {PARAGRAPH.format('The depot now accepts parcels of up to 30 kg.')}\n"
    )


@pytest.mark.parametrize(
    ("topic", "replaces", "note", "expected"),
    [
        ("- Queue with rq.\n", "rq", "Queue with Celery.", ["Queue with Celery."]),
        (
            "- The site is on port 80.\n- The proxy is on port 8080.\n",
            "port 80",
            "The site is on port 443.",
            ["The site is on port 443.", "The proxy is on port 8080."],
        ),
        (f"- {DHL}\n- {GLS}\n", "DHL", GLS, [GLS]),
        (f"- {PARAGRAPH.format(DHL)}\n", "with DHL", GLS, [PARAGRAPH.format(GLS)]),
    ],
    ids=["short-words", "whole-words", "already-there", "one-sentence"],
)
def test_replaces_is_applied_without_a_model(make_repo, topic, replaces, note, expected):
    repo = make_post_repo(make_repo, topic)
    repo.remember(note, "--replaces", replaces)

    assert repo.get_outcomes() == ["replaced"]
    repo.run("approve")
    assert [entry["text"] for entry in repo.run_json("show", "post")] == expected


def test_replaces_does_not_match_a_prefix_of_a_number(make_repo):
    repo = make_post_repo(make_repo, "- The proxy is on port 8080.\n")
    repo.remember("The site moved to HTTPS.", "--replaces", "port 80")

    assert repo.get_outcomes() == ["added"]


def test_replaces_by_id_changes_only_the_matching_sentence_without_a_comparison(make_repo, ollama):
    repo = make_post_repo(make_repo, f"- {PARAGRAPH.format(DHL)}\n")
    repo.remember(GLS, "--replaces", repo.run_json("show", "post")[0]["id"])
    repo.dream(model=True)

    assert repo.read_text("memory/post.md") == f"- {PARAGRAPH.format(GLS)}\n"
    assert not [prompt for prompt in ollama.prompts if DHL in prompt]


@pytest.mark.parametrize("name", ["2026_03_02.md", "2026-03-02.md", "20260302.md", "2026.03.02 Monday.md"])
def test_old_journal_does_not_replace_a_newer_entry(make_repo, ollama, name):
    repo = make_post_repo(make_repo, f"## Carrier\n- rule: {GLS}\n- added: 2026-03-10\n")
    ollama.says("outdates", GLS, DHL)
    repo.write({f"memory/inbox/{name}": f"- {DHL}\n"})

    assert repo.get_outcomes(model=True) == ["conflict"]
    assert "+- added: 2026-03-02" in repo.list_changed_lines()


def test_utc_timestamp_is_converted_to_the_local_date(repo):
    repo.write({"memory/inbox/n.md": "---\ncreated: 2026-03-02T23:30:00Z\n---\nLunch is at noon.\n"})

    repo.spawn("run-now", "--no-model", env=os.environ | {"TZ": "Asia/Tokyo"}).communicate()

    assert "+- added: 2026-03-03" in repo.list_changed_lines()


@pytest.mark.parametrize("kind", ["project", "feedback"])
def test_editing_a_memory_file_updates_the_entry_that_came_from_it(repo, tmp_path, kind):
    source = tmp_path / "claude/parcel-carrier.md"
    source.parent.mkdir()
    repo.run("init", "--source", tmp_path / "claude/*.md")
    for carrier, why in ((DHL, "cheapest"), ("We hand everything to GLS.", "fastest")):
        source.write_text(
            f"---\nname: parcel-carrier\ndescription: Who takes the post\ntype: {kind}\n---\n{carrier} Keep the receipt.\n\n**Why:** {why}\n"
        )
        outcomes = repo.get_outcomes()
        repo.run("approve")

    assert outcomes == ["replaced"]
    assert "- rule: We hand everything to GLS. Keep the receipt.\n- why: fastest\n" in repo.read_live_text("main")
    assert repo.read_live_text("main").count("Keep the receipt") == (2 if kind == "feedback" else 1)  # it is pinned


def test_record_file_keeps_its_name_and_custom_front_matter(make_repo):
    repo = make_repo(
        {"memory/MEMORY.md": f"- [Carrier](carrier.md) — {DHL}\n", "memory/carrier.md": RECORD.format(DHL)}
    )
    repo.remember(GLS, "--replaces", "DHL")
    repo.dream()

    assert repo.read_text("memory/carrier.md").startswith(RECORD.format(GLS))
    assert repo.read_text("memory/MEMORY.md") == f"- [Carrier](carrier.md) — {GLS}\n"


def replace_by_id(repo, note):
    repo.remember(note, "--replaces", repo.run_json("show", "post")[0]["id"])
    return repo.dream()["notes"]


def test_replaces_by_id_finds_the_step_that_the_note_names(make_repo):
    steps = "# Post\n\n## Sending\n- rule: To send:\n  1. Print the label.\n  2. Weigh the box.\n  3. Ring the depot.\n"
    repo = make_post_repo(make_repo, steps)
    (decision,) = replace_by_id(repo, "The third step is now to book a courier online.")

    assert (decision["outcome"], decision["entry"]) == ("replaced", "Ring the depot.")
    assert "1. Print the label.\n  2. Weigh the box.\n" in repo.read_text("memory/post.md")


def test_replaces_by_id_is_a_conflict_where_no_sentence_of_the_entry_fits(make_repo):
    repo = make_post_repo(make_repo, f"# Post\n\n## Depot\n- rule: {PARAGRAPH.format(DHL)}\n")
    (decision,) = replace_by_id(repo, "Mara has cancelled that contract.")

    assert decision["outcome"] == "conflict"
    assert PARAGRAPH.format(DHL) in repo.read_text("memory/post.md")


def test_replaces_applies_to_the_most_similar_claim(make_repo):
    repo = make_post_repo(make_repo, f"# Post\n\n## Carrier\n- rule: {DHL}\n")
    notes = replace_by_id(repo, f"## Stamps\n\nStamps are kept in the top drawer.\n\n## Parcels\n\n{GLS}")

    assert [note["outcome"] for note in notes] == ["added", "replaced"]
    assert f"## Carrier\n- rule: {GLS}\n" in repo.read_text("memory/post.md")


@pytest.mark.parametrize("note", [(GLS, "--replaces", "shipped with DHL"), (f"Forget that {DHL}",)])
def test_only_the_marker_that_quotes_the_outdated_sentence_is_removed(make_repo, note):
    marked = (
        "## Pallets\n- rule: Pallets go by rail.\n- conflict: may disagree with “{}”. Suggestion: both may be true.\n"
    )
    repo = make_post_repo(
        make_repo,
        f"# Post\n\n## Depot\n- rule: {PARAGRAPH.format(DHL)}\n\n{marked.format(DHL.rstrip('.'))}",
        freight="# Freight\n\n" + marked.replace("rail", "road").format("Returns go to the Leeds office"),
    )
    repo.remember(*note)
    repo.dream()

    assert repo.read_text("memory/post.md").endswith("## Pallets\n- rule: Pallets go by rail.\n")
    assert "Returns go to the Leeds office”" in repo.read_text("memory/freight.md")
