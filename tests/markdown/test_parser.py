"""Properties of the parsers, on generated markdown and on random syntax. DREAMD_TEST_EXAMPLES makes this a long fuzz."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd.inbox.parser import parse_notes
from dreamd.markdown.front_matter import read_front_matter
from dreamd.markdown.parser import find_links, parse_blocks
from dreamd.markdown.sentences import split_sentences
from dreamd.memory.models import Topic
from dreamd.text import split_lines
from tests.markdown.strategies import WORD, documents, random_syntax

any_text = documents() | random_syntax | st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=30)


@given(any_text)
def test_blocks_cover_each_line_that_is_not_blank_once(text):
    lines = split_lines(text)
    covered_indexes = [index for block in parse_blocks(lines) for index in range(block.start, block.end)]

    assert covered_indexes == sorted(set(covered_indexes))
    assert {index for index, line in enumerate(lines) if line.strip()} <= set(covered_indexes) <= set(range(len(lines)))


@given(documents(has_front_matter=False))
def test_sentences_have_every_word_once_and_in_order(text):
    sentences = split_sentences(text)

    assert WORD.findall(" ".join(text[sentence.start : sentence.end] for sentence in sentences)) == WORD.findall(text)
    assert WORD.findall(" ".join(sentence.text for sentence in sentences)) == WORD.findall(text)


@given(any_text | random_syntax.map("---\nkey: {}\n---\n".format))
def test_any_text_parses_to_ranges_within_it(text):
    assert all(0 <= link.start <= link.end <= len(text.encode()) for link in find_links(text))
    assert all(note.text if hasattr(note, "text") else note.reason for note in parse_notes(text))
    for entry in Topic("t.md", text.encode()).entries:
        assert all(0 <= sentence.start <= sentence.end <= len(entry.raw) for sentence in entry.sentences)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("tags:\n- a\n- b", {"tags": "a, b"}),
        ("metadata: {type: feedback}", {"metadata": "", "type": "feedback"}),
        ('"why": "a\n  b"', {"why": "a b"}),
        ("why: it fixes #12 # a comment", {"why": "it fixes #12"}),
        ("expires: 2027-01-02\nflag: no", {"expires": "2027-01-02", "flag": "no"}),
        ("description: a: b\n  and more\nHow to apply: `x`", {"description": "a: b and more", "how_to_apply": "`x`"}),
        ("rule: *never* do it", {"rule": "*never* do it"}),
        ("a: &a [x, x]\nb: [*a, *a]", {"a": "&a [x, x]", "b": "[*a, *a]"}),
    ],
)
def test_front_matter_values_are_text_whether_or_not_it_is_yaml(source, expected):
    assert {key: value for _, key, value in read_front_matter(split_lines(f"---\n{source}\n---\n"))} == expected


@pytest.mark.parametrize(
    ("line", "expected"), [("# C#", "C#"), ("## F# ##", "F#"), ("# Issue #", "Issue"), ("C++\n===", "C++")]
)
def test_a_heading_keeps_a_hash_that_is_part_of_a_word(line, expected):
    assert Topic("t.md", line.encode()).headings[0].text == expected


@pytest.mark.parametrize(
    "sentences",
    [
        ["Refunds over approx. 200 EUR need a signature.", "Cash is never refunded."],
        ["**Never format the whole repo.**", "It takes an hour."],
        ["Run `make all. Then` twice.", "Wait."],
        ["Der Lauf ist am 15. des Monats.", "Er dauert lange."],
        ["सर्वर चालू है।", "ग्राहक बंद है।"],
        ["هل يعمل الخادم؟", "العميل متوقف."],
        ["سرور چل رہا ہے۔", "کلائنٹ بند ہے۔"],
        ["Սերվերն աշխատում է։", "Հաճախորդը սպասում է։"],
        ["አገልጋዩ ይሰራል።", "ደንበኛው ይጠብቃል።"],
        ["サーバーは停止した。", "次に起動する。"],
        ["服务器已停止！", "请重新启动。"],
    ],
)
def test_sentence_boundaries(sentences):
    assert [sentence.text for sentence in split_sentences(" ".join(sentences))] == sentences
