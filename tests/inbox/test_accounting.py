"""Every word of a note is in the proposal or is listed as left out, and a list item retains its lead-in."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from dreamd.consolidation.budget import Budget
from dreamd.consolidation.claims import Segmenter
from dreamd.consolidation.pipeline import decide_notes
from dreamd.consolidation.schemas import Models
from dreamd.inbox.models import Note
from dreamd.inbox.parser import parse_notes
from dreamd.memory.snapshot import Memory
from dreamd.review.commit_message import format_overview
from tests.markdown.strategies import WORD, documents
from tests.repo import BASE_FILES

TOPICS = [
    "# T\n\n## A\n- rule: Ramps are salted.\n",
    "# T\n\n- Ramps are salted.\n",
    "# T\n\nRamps are salted.\n\nSo it goes.\n",
]


def consolidate_text(text, topic=TOPICS[0]):
    drafts = parse_notes(text)
    assert all(isinstance(draft, Note) for draft in drafts)
    notes = [replace(draft, id=f"{index:08}", captured="2026-03-20") for index, draft in enumerate(drafts)]
    memory = Memory("memory", {"t.md": topic.encode()})
    return decide_notes(notes, memory, Models(), lambda *_: None, Budget(1000, 60))


@given(documents().filter(lambda text: WORD.search(text.rpartition("\n---\n")[2])), st.sampled_from(TOPICS))
def test_every_word_is_in_memory_or_listed(text, topic):
    result = consolidate_text(text, topic)
    proposal = b"".join(result.memory.files.values()).decode() + format_overview(result.decisions, 1000)

    assert set(WORD.findall(text)) <= set(WORD.findall(proposal))


@given(
    documents(min_blocks=0, max_blocks=3, has_front_matter=False).map(lambda text: text.partition("\n\n")[2]),
    st.sampled_from(
        [
            "Never:",
            "**Never**",
            "**Never:**",
            "## Never",
            "Things that we must never do:",
            "Never do these.",
            "- Never:",
        ]
    ),
    st.sampled_from(["\n", "\n\n"]),
    st.sampled_from(["- ", "1. ", "• "]),
    st.sampled_from(["", "- Ramps thaw in spring.\n\n", "## Done\n\n"]),
)
@example("1. Stop\n2. Start", "Never:", "\n", "- ", "")
@example("- Ramps thaw.", "Never do these.", "\n", "- ", "## Done\n\n")
def test_a_list_item_retains_its_lead_in(preceding_text, lead_in, separator, marker, prefix):
    indent = "  " * lead_in.startswith("-")
    result = consolidate_text(
        f"{prefix}{preceding_text}\n\n{lead_in}{separator}{indent}{marker}Melt glaciers.\n{indent}{marker}Drain oceans.\n"
    )
    entries = [entry for entry in result.memory.iter_entries() if "glaciers" in entry.text or "oceans" in entry.text]

    assert entries
    assert all("never" in entry.text.lower() for entry in entries)


@pytest.mark.parametrize(
    "qualifier",
    ["These apply only in winter.", "All of the above is for winter.", "Never do this in summer.", "(only in winter)"],
)
@pytest.mark.parametrize("topic", TOPICS)
def test_a_list_retains_a_trailing_qualifier(qualifier, topic):
    result = consolidate_text(f"- Salt the piers.\n- Heat the cranes.\n\n{qualifier}\n", topic)
    (entry,) = [entry for entry in result.memory.iter_entries() if "piers" in entry.raw or "cranes" in entry.raw]

    assert qualifier in entry.raw


@pytest.mark.parametrize(
    ("prefix", "negation"),
    [
        ("- Ramps thaw.\n- Never:\n", "Never"),
        ("---\ndescription: Things to never do\n---\n", "never"),
        ("# Notes\n\n## ❌\n", "❌"),
        ("- Ramps thaw.\n\n❌\n", "❌"),
    ],
)
def test_each_item_retains_the_preceding_negation(prefix, negation):
    result = consolidate_text(f"{prefix}- Melt glaciers.\n- Drain oceans.\n")

    for word in ("glaciers", "oceans"):
        assert [negation in entry.raw for entry in result.memory.iter_entries() if word in entry.raw] == [True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\nhow to apply: only in billing\n---\nUse Decimal.\n", "- how to apply: only in billing\n"),
        ("---\nsummary: Invoices need two signatures.\n---\nSee the handbook.\n", "Invoices need two signatures."),
        (
            "# Redis notes\n\n## How to reset a stuck queue\n1. Stop it.\n2. Flush it.\n\n## Ports\n- It is on 6380.\n",
            "reset a stuck queue",
        ),
        ("The tachograph is read weekly.\n---\nThe fuel card is in the van.\n", "read weekly. The fuel card"),
        ("---\ntitle: Style for C#\n---\nUse records.\n", "## Style for C#\n"),
        ("Rules:\n- Use uv.\n- Pin numpy.\n  - why: It broke twice.\n", "Pin numpy."),
    ],
)
def test_text_reaches_memory(text, expected):
    assert expected in b"".join(consolidate_text(text).memory.files.values()).decode()


def test_a_nested_why_field_does_not_apply_to_the_whole_list():
    result = consolidate_text(
        "The exporter has two habits:\n- It retries.\n- It skips blanks.\n  - why: They crashed it.\n"
    )

    assert [decision.fact.why for decision in result.decisions] == [""]


def test_unused_front_matter_is_listed_in_the_commit_and_the_report(repo):
    repo.write(
        {"memory/inbox/n.md": "---\nauthor: Ingrid\ntopic: build\n---\n- Ramps are salted.\n- Cranes are oiled.\n"}
    )

    assert [note["left_out"] for note in repo.dream()["notes"]] == [["author: Ingrid"]] * 2
    assert repo.git("log", "-1", "dream/review").count("author: Ingrid") == 1


def test_a_note_is_added_unsplit_if_its_claims_omit_a_word(monkeypatch):
    split_claim = Segmenter._split_claim
    monkeypatch.setattr(Segmenter, "_split_claim", lambda *arguments, **options: split_claim(*arguments, **options)[:1])
    (decision,) = consolidate_text("Cranes are oiled weekly. Forget that the hoist is red.").decisions

    assert decision.fact.text == "Cranes are oiled weekly. Forget that the hoist is red."


def test_a_file_with_only_a_managed_block_is_reported(repo):
    repo.write({"memory/inbox/n.md": "<!-- x:start -->\n- Webhooks arrive out of order.\n<!-- x:end -->\n"})

    assert [(note["outcome"], note["file"]) for note in repo.dream()["notes"]] == [("deferred", "memory/inbox/n.md")]


@pytest.mark.parametrize("journal", ["", "- Ramps are salted.\n"])
def test_a_brief_is_not_ingested(repo, journal):
    repo.write({"memory/inbox/day.md": repo.run("brief", "--no-model").stdout + journal})

    assert [note["text"] for note in repo.dream()["notes"]] == ["Ramps are salted."] * bool(journal)


@pytest.mark.parametrize("lead_in", ["Never:", "**Never**", "We must not do the following:"])
def test_a_bullet_in_memory_is_read_with_its_lead_in(make_repo, lead_in):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"# Ops\n\n{lead_in}\n- Deploy on Fridays.\n"})

    assert repo.get_outcomes("Deploy on Fridays.") == ["conflict"]
    assert lead_in.strip("*:") in repo.run("search", "Fridays", "--no-model").stdout


@pytest.mark.parametrize("uses_model", [False, True])
@pytest.mark.parametrize(
    ("entry", "note"),
    [
        ("Weekend dispatch is allowed.", "Weekend dispatch is not allowed."),
        ("Weekend dispatch is not allowed.", "Weekend dispatch is allowed."),
        ("The freezer is kept at 18 degrees.", "The freezer is kept at -18 degrees."),
        ("Retry when status == 503.", "Retry when status != 503."),
        ("Alert when the queue depth > 50.", "Alert when the queue depth < 50."),
    ],
)
def test_a_changed_negation_or_operator_is_never_a_duplicate(make_repo, ollama, entry, note, uses_model):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"# Ops\n\n- {entry}\n"})
    ollama.says("repeats", entry, note)

    assert repo.get_outcomes(note, model=uses_model)[0] in ("conflict", "replaced")
    assert note in repo.read_live_text()
    assert "may repeat" not in repo.read_live_text()
