"""An edit reuses what was already parsed, and the result equals that of a full parse."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dreamd.memory.models import Topic
from dreamd.memory.reparsing import reuse_parse
from dreamd.memory.snapshot import Memory
from tests.markdown.strategies import BLOCK_TEMPLATES, documents

INSERTIONS = [*BLOCK_TEMPLATES, "", "```", "<!--", "<private>", "</private>", "#private", "- Password:\n- Xk9mP2q7vLzz"]


def describe_topic(topic):
    names = "id format start body_start end heading headings raw field_spans is_sensitive table_header".split()
    return topic.blocks, [[getattr(entry, name) for name in names] for entry in topic.entries]


@settings(max_examples=settings().max_examples * 2)
@given(documents(min_blocks=15, max_blocks=25), st.sampled_from(INSERTIONS), st.integers(0, 80), st.integers(0, 3))
def test_a_reused_parse_equals_a_full_parse(text, insertion, position, removed_count):
    old = Topic("t.md", text.encode())
    describe_topic(old)
    start = position % (len(old.lines) + 1)
    data = old.splice_lines(start, start + removed_count, insertion.replace("@", "word").splitlines())
    new = Topic("t.md", data)
    reuse_parse(old, new)

    assert describe_topic(new) == describe_topic(Topic("t.md", data))


def test_entries_far_above_an_edit_are_not_parsed_again():
    old = Topic("t.md", "".join(f"- Shelf {number} is full.\n" for number in range(30)).encode())
    new = Topic("t.md", old.splice_lines(15, 15, ["- A new shelf."]))
    first_entry = old.entries[0]
    reuse_parse(old, new)

    assert new.entries[0] is first_entry
    assert [entry.start for entry in new.entries] == list(range(31))


def test_entries_below_an_edit_keep_their_cached_sentences():
    memory = Memory("memory", {"t.md": "".join(f"- Shelf {number} is full.\n" for number in range(30)).encode()})
    topic = memory.get_topic("t.md")
    sentences = topic.entries[-1].sentences
    updated = memory.replace_file("t.md", topic.splice_lines(15, 15, ["- A new shelf."]))

    assert updated.get_topic("t.md").entries[-1].sentences is sentences
    assert topic.entries[-1].start == 29


def test_the_index_is_parsed_again_only_if_its_file_or_the_paths_change():
    memory = Memory("memory", {"MEMORY.md": b"- [A](a.md)\n- [B](b.md)\n", "a.md": b"- One.\n"})
    index = memory.index
    edited = memory.replace_file("a.md", b"- Two.\n")

    assert edited.index is index
    assert edited.topic_paths is memory.topic_paths
    assert list(memory.replace_file("b.md", b"- Two.\n").index.entries_by_path) == ["a.md", "b.md"]
    assert memory.replace_file("a.md", None).topic_paths == []
    assert memory.replace_file("MEMORY.md", b"").index.entries == []
    assert list(memory.index.entries_by_path) == memory.topic_paths == ["a.md"]
