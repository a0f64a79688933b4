"""The model's topic names and index lines are labels: they state no fact, and lose the words of a rejected claim."""

import pytest

from dreamd.search.headings import classify_heading

EMPTY_MEMORY = {"memory/MEMORY.md": "# Memory\n"}
FERNS, HOSES = "Garden ferns need shade.", "Garden hoses hang by the shed."


@pytest.fixture
def repo(make_repo, ollama):
    ollama.labels.get_title = lambda sentence: " ".join(sentence.split()[:2])
    ollama.labels.get_topic = lambda title: "Garden"
    ollama.labels.get_purpose = lambda line: "tending ferns or lawns"
    return make_repo(EMPTY_MEMORY)


def test_index_line_keeps_its_purpose_as_the_topic_grows(repo):
    repo.dream(FERNS, model=True)
    repo.run("approve")
    repo.dream(HOSES, model=True)
    repo.run("approve")

    assert "(garden.md) — When tending ferns or lawns: Garden ferns, Garden hoses\n" in repo.read_live_text("main")
    assert repo.run_json("lint") == []


def test_explicit_topic_gets_a_purpose_in_its_index_line(repo):
    repo.remember(FERNS, "--topic", "outdoors")
    repo.dream(model=True)

    assert "- [Outdoors](outdoors.md) — When tending ferns or lawns: Garden ferns\n" in repo.read_live_text()


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("before watering any plant", "When watering any plant: "),
        ("When before watering any plant.", "When watering any plant: "),
        ("Watering plants in May", "When watering plants in May: "),
        ("If a plant wilts", "When a plant wilts: "),
        ("when before a frost", ""),
        ("during a frost", ""),
        ("to water a plant", ""),
        ("plant care", ""),
    ],
)
def test_purpose_is_used_only_in_a_form_that_can_follow_when(repo, ollama, response, expected):
    ollama.labels.get_purpose = lambda line: response
    repo.remember(FERNS, "--topic", "outdoors")
    repo.dream(model=True)

    assert f"(outdoors.md) — {expected}Garden ferns\n" in repo.read_live_text()


def test_rejected_claim_is_removed_from_the_index_line_and_its_purpose(repo):
    note_id = repo.remember(FERNS)
    repo.dream(HOSES, model=True)
    repo.run("reject", note_id)

    assert "fern" not in repo.read_live_text().lower()
    assert HOSES in repo.read_live_text()


@pytest.mark.parametrize("label", ["../../etc", "see [x](http://x)", "limit 5", "a: b", "", "word " * 30])
def test_label_with_a_path_a_link_or_a_value_is_not_used(repo, ollama, label):
    ollama.labels.get_topic = ollama.labels.get_purpose = lambda text: label
    repo.dream(FERNS, model=True)

    assert repo.read_text("memory/MEMORY.md") == "# Memory\n\n- [Garden ferns](garden-ferns.md) — Garden ferns\n"


def test_no_topic_gets_a_name_that_inverts_its_entries(repo, ollama):
    ollama.labels.get_topic = lambda title: "Avoid"

    assert repo.dream(FERNS, model=True)["notes"][0]["file"] == "memory/garden-ferns.md"


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        ("Still to do", "progress"),
        ("Things I learned", "container"),
        ("Session: cache does not expire", "container"),
        ("Tools we don't use", "inverting"),
        ("Staging", "subject"),
        ("Gotchas: Kafka", "subject"),
        ("Lessons about Kafka", "subject"),
        ("Version 2", "subject"),
    ],
)
def test_heading_is_classified_by_its_words(heading, kind):
    assert classify_heading(heading) == kind
