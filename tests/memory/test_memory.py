"""Properties of parsing and splicing, on generated files. DREAMD_TEST_EXAMPLES sets the example count."""

import re

import pytest
from hypothesis import example, given, reject
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from dreamd.errors import DreamdError, StaleChangeError
from dreamd.inbox.models import Note
from dreamd.inbox.parser import parse_notes
from dreamd.memory.apply import apply_changes
from dreamd.memory.archive import iter_archive_records
from dreamd.memory.changes import Add, Amend, ArchiveTail, Fact, Replace, Retire
from dreamd.memory.models import Topic
from dreamd.memory.snapshot import Memory
from dreamd.text import split_lines

COMMON_LINES = [
    "",
    "",
    "# Title",
    "## Section",
    "### Größe",
    "- A bullet é",
    "  wrapped",
    "* Star",
    "1. One",
    "Prose here.",
    "```",
    "~~~",
    "日本語です。",
]
EDGE_CASE_LINES = [
    *(
        "- rule: Do it.",
        "- Why: Because.",
        "**Why:** So.",
        "- confidence: hunch",
        "## 2026-01-02 — Day",
        "- 2026-01-02: Logged",
    ),
    *(
        "---",
        "===",
        "name: x",
        "description: a: b",
        "type: feedback",
        "| a | b |",
        "|---|---|",
        "<!-- note",
        "-->",
        "> Quote",
    ),
    *("- [T](t.md) — hook", "[[t]]", "• Dot", "-", "##", "\t- tab", "a\u2028b\x0cc", "  ```", "expires: soon", "`"),
]
line_lists = st.lists(
    st.sampled_from(COMMON_LINES + EDGE_CASE_LINES)
    | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=8),
    max_size=14,
)
ENCODINGS = [("utf-8", b""), ("utf-8", b"\xef\xbb\xbf"), ("utf-16-le", b"\xff\xfe"), ("utf-16-be", b"\xfe\xff")]


@st.composite
def draw_file(draw):
    newline, (codec, bom) = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.sampled_from(ENCODINGS))
    return bom + (
        newline.join(["", *draw(line_lists)]).removeprefix(newline).lstrip("\ufeff")
        + draw(st.sampled_from(["", newline]))
    ).encode(codec)


def make_fact(text="Zebra crossing rule.", title="Zebra"):
    return Fact(text, title, "2026-03-20", "OBSERVED", note_id="abcd1234")


def is_subsequence(items, sequence):
    remaining = iter(sequence)
    return all(item in remaining for item in items)


@given(draw_file() | st.binary(max_size=40))
def test_an_empty_splice_preserves_the_bytes(data):
    try:
        topic = Topic("t.md", data)
    except DreamdError:
        return
    assert topic.splice_lines(0, 0, []) == data
    assert all(entry.raw == "".join(topic.lines[entry.start : entry.end]) for entry in topic.entries)


@given(draw_file(), st.integers(0, 9), st.booleans())
@example(b"\n0\r\r", 0, False)
@example(b"- rule: Do it.\ntype: feedback\n  ```", 0, False)
def test_add_preserves_existing_lines_and_writes_a_parsable_entry(data, near_index, is_conflict):
    memory = Memory("memory", {"t.md": data, "other.md": b"- Other.\n"})
    before = memory.get_topic("t.md")
    near_id = before.entries[near_index].id if near_index < len(before.entries) else ""
    fact = Fact(
        "Zebra crossing rule.", "Zebra", "2026-03-20", "OBSERVED", conflict="may disagree" if is_conflict else ""
    )
    changed = apply_changes(memory, [Add("t.md", fact, near_id)])
    after = changed.get_topic("t.md")

    assert changed.diff_files(memory).keys() == {"t.md"}
    assert after.source.bom == before.source.bom
    assert is_subsequence(before.lines[:-1], after.lines)
    assert is_subsequence([line.rstrip("\r\n") for line in before.lines], [line.rstrip("\r\n") for line in after.lines])
    assert any("Zebra crossing rule." in entry.text for entry in after.entries)


@given(draw_file(), st.integers(0, 9), st.booleans())
def test_replace_and_retire_change_one_entry_and_archive_it_verbatim(data, entry_index, is_replacement):
    memory = Memory("memory", {"t.md": data})
    before = memory.get_topic("t.md")
    if not before.entries:
        return
    entry = before.entries[entry_index % len(before.entries)]
    change = (
        Replace("t.md", entry.id, make_fact(), "2026-03-20")
        if is_replacement
        else Retire("t.md", entry.id, "old", "2026-03-20")
    )
    try:
        changed = apply_changes(memory, [change])
    except StaleChangeError:  # the splice would join or open a neighbour's block
        reject()
    after = changed.get_topic("t.md").lines if "t.md" in changed.files else []

    other_lines = [
        line.rstrip("\r\n") for line in before.lines[: entry.start] + before.lines[entry.end :] if line.strip()
    ]
    assert is_subsequence(other_lines, [line.rstrip("\r\n") for line in after])
    assert re.sub("\r\n?", "\n", entry.raw) in changed.files["archive/t.md"].decode()
    assert [record.date for record in iter_archive_records(changed)] == ["2026-03-20"]


@given(
    line_lists.map("\n".join).filter(lambda text: re.search("[a-z]", text)),
    st.sampled_from([b"## A\n- rule: B.\n", b"- B.\n", b"B.\n\nC.\n"]),
)
def test_any_note_becomes_one_entry_and_injects_no_fields(text, topic):
    memory = Memory("memory", {"t.md": topic})
    *before, added = apply_changes(memory, [Add("t.md", make_fact(text))]).get_topic("t.md").entries

    assert [entry.text for entry in before] == [entry.text for entry in memory.get_topic("t.md").entries]
    assert (added.confidence, added.fields["added"]) == ("OBSERVED", "2026-03-20")
    assert added.fields.keys() <= {"rule", "confidence", "added", "source"}
    assert is_subsequence(re.findall("[a-z]{3,}", text), re.findall("[a-z]{3,}", added.text))


@given(line_lists.map("\n".join))
@example("> Quote\n-")
@example("- A bullet é\n- confidence: hunch\n> Quote")
@example("`\n- Why: Because.")
def test_parsing_an_inbox_file_drops_no_prose(text):
    notes = parse_notes(text)
    if all(isinstance(note, Note) for note in notes) and not text.lstrip().startswith("---"):
        parsed_text = " ".join(f"{note.heading} {note.text} {note.why}" for note in notes)
        assert all(
            sentence in parsed_text for sentence in ("A bullet é", "Do it.", "Because.", "Quote") if sentence in text
        )


@given(draw_file(), st.integers(0, 9), st.integers(0, 9))
def test_amend_archives_the_outdated_sentence_and_preserves_the_others(data, entry_index, sentence_index):
    memory = Memory("memory", {"t.md": data})
    entries = [entry for entry in memory.get_topic("t.md").entries if len(entry.sentences) > 1]
    if not entries:
        return
    entry = entries[entry_index % len(entries)]
    outdated = entry.sentences[sentence_index % len(entry.sentences)]
    changed = apply_changes(memory, [Amend("t.md", entry.id, (outdated.text,), make_fact(title=""), "2026-03-20")])
    after = " ".join(changed.get_topic("t.md").source.text.split())

    assert "Zebra crossing rule." in after
    for sentence in entry.sentences:
        assert sentence.key == outdated.key or " ".join(entry.raw[sentence.start : sentence.end].split()) in after
    assert outdated.text in changed.files["archive/t.md"].decode()


@given(
    st.lists(st.sampled_from([line for line in COMMON_LINES if not line.startswith(("1.", " "))]), max_size=20).map(
        "\n".join
    )
)
def test_heading_positions_match_a_commonmark_parser(text):
    tokens = MarkdownIt().parse(text)
    expected = [token.map[0] for token in tokens if token.type == "heading_open" and token.level == 0]

    assert [heading.start for heading in Topic("t.md", text.encode()).headings] == expected


def test_lines_break_only_where_git_and_markdown_break_them():
    assert split_lines("a\u2028b\x0cc\r\nd\re\n") == ["a\u2028b\x0cc\r\n", "d\r", "e\n"]


def test_archiving_the_tail_of_a_topic_that_is_no_longer_a_log_is_a_stale_change():
    memory = Memory("memory", {"log.md": b"# Log\n\n## Releases\n\n- They go out on Tuesdays.\n"})
    with pytest.raises(StaleChangeError):
        apply_changes(memory, [ArchiveTail("log.md", before="2026-01-01", date="2027-01-01")])
