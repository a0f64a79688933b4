"""Finds the sentences in markdown, with their offsets, so that one can be spliced alone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

lazy import sentencex

from dreamd.markdown.escaping import unescape_text
from dreamd.markdown.parser import BULLET, RunKind, TextRun, parse_text_runs
from dreamd.text import CODE_SPAN, SENTENCE_TERMINATORS, normalise_text, split_lines, unwrap_lines

# Up to three words and a colon, as in "Staging: Debug is on."
_LABEL = re.compile(r"\**+((?:[^\s:`*,;]++ ){0,2}[^\s:`*,;]++)\**+:\**+ (?=\S)")
_DATE_PREFIX = re.compile(r"^\W{0,6}\d{4}-\d\d-\d\d(?:[^\w\s]+\s+|\s+[—–-]\s+)")
_QUOTE_MARKERS = re.compile(r"(?<=[\r\n])[ \t]*>[ \t>]*")
_CLOSING_EMPHASIS = re.compile(rf"([{SENTENCE_TERMINATORS}])([*_~]{{1,3}})(?!\w)")
_EMPHASIS_MARK = re.compile(r"~~|\*\*|\*|(?<!\w)_|_(?!\w)")
_POSSIBLE_ORDINAL = re.compile(r"\b\d\d?\. $")
# These precede a quantity far more often than they end a sentence.
_QUANTITY_ABBREVIATION = re.compile(
    r"\b(?:approx|appx|ca|max|min|avg|incl|excl|nr|no|ver|rev|vs|ок)\. $", re.IGNORECASE
)
_POSSIBLE_ABBREVIATION = re.compile(r"(?<![\w`-])[^\W\d_]{1,7}\.$")
_BREAK_BEFORE_LABEL = re.compile(r"[\r\n][ \t>]*+(?=\*\*[^*\r\n]{1,40}(?:[:：]\*\*|\*\*[:：]))")
_LINE_BREAK = re.compile(r"(?<![\s,、，])[ \t]*+[\r\n]++[ \t>]*+")
_THAI_OR_LAO_WORDS = re.compile(r"[\u0e00-\u0eff]+")  # a space is all that ends a sentence in these scripts
_MIN_WRAPPED_LINE_CHARACTERS = 40
_CONTEXT_CHARACTERS = 12


class Sentence(NamedTuple):
    text: str  # on one line, and without the escapes that dreamd adds
    start: int
    end: int
    kind: RunKind  # a line of code and a table row each count as one sentence
    lead_in: str | None = None  # of its list
    has_clear_boundaries: bool = True

    @property
    def key(self) -> str:
        """The normalised text without any label or date prefix, by which sentences are compared."""
        return self.text if self.kind == "code" else normalise_text(split_labels(self.text)[1])

    @property
    def labels(self) -> list[str]:
        """The prefixes that scope the sentence, such as "Staging:" or "Never:"."""
        return [*filter(None, [self.lead_in]), *split_labels(self.text)[0]]


def split_sentences(markdown: str, excluded_ranges: Sequence[tuple[int, int]] = ()) -> list[Sentence]:
    """Return the sentences of `markdown`, outside the character ranges in `excluded_ranges`."""
    sentences = []
    for parsed_run in parse_text_runs(markdown):
        for run in _exclude_ranges(_unwrap_fenced_item(markdown, parsed_run), sorted(excluded_ranges)):
            source = markdown[run.start : run.end]
            if run.kind == "code":
                sentences.append(Sentence(source, run.start, run.end, "code"))
                continue
            spans = [(0, len(source), True)] if run.kind == "row" else _split_spans(source)
            for start, end, is_clear in spans:
                text = unwrap_lines(unescape_text(_QUOTE_MARKERS.sub("", source[start:end])))
                if re.search(r"\w", text):
                    sentences.append(
                        Sentence(text, run.start + start, run.start + end, run.kind, run.lead_in, is_clear)
                    )
    return sentences


def split_labels(text: str) -> tuple[list[str], str]:
    """Return the labels that open a sentence, and the rest of it. A date prefix is dropped."""
    text = strip_date_prefix(text)
    labels, start = [], 0
    while label := _LABEL.match(text, start):
        labels.append(label[1])
        start = label.end()
    return labels, text[start:]


def strip_date_prefix(text: str) -> str:
    return _DATE_PREFIX.sub("", text)


def _unwrap_fenced_item(markdown: str, run: TextRun) -> TextRun:
    """Return a list item in a `text` fence as an "item". Entry formats that cannot nest a list use such a fence."""
    bullet = BULLET.match(markdown, run.start, run.end) if run.language == "text" else None
    return TextRun("item", bullet.end(), run.end) if bullet else run


def _exclude_ranges(run: TextRun, ranges: list[tuple[int, int]]) -> Iterator[TextRun]:
    for start, end in ranges:
        if start <= run.start <= end and run.kind == "item":  # without its marker or label, an item is prose
            run = run._replace(kind="prose")
        if start < run.end and end > run.start:
            if start > run.start:
                yield run._replace(end=start)
            run = run._replace(start=end)
    if run.start < run.end:
        yield run


def _split_spans(source: str) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end of each sentence, and whether both are certain."""
    # No sentence ends inside a code span, or at the end of a wrapped line. One that ends in bold takes its markers.
    masked = re.sub(r"\s", " ", CODE_SPAN.sub(lambda span: "X" * len(span[0]), source))
    masked = _CLOSING_EMPHASIS.sub(lambda match: "X" * len(match[2]) + match[1], masked)
    boundaries = _find_boundaries("en", masked)
    german_boundaries = set(_find_boundaries("de", masked)) if re.search(r"\d\. ", masked) else set()
    boundaries = [boundary for boundary in boundaries if not _is_false_boundary(masked, boundary, german_boundaries)]
    boundaries = sorted({*boundaries, *(match.end() for match in _BREAK_BEFORE_LABEL.finditer(source))})
    for start, end in pairwise([0, *boundaries, len(masked)]):
        text = masked[start:end]
        is_balanced = not boundaries or _has_balanced_markup(CODE_SPAN.sub("code", source[start:end]))
        is_clear = is_balanced and not any(_is_ambiguous_boundary(masked, offset) for offset in (start, end))
        start, end = end - len(text.lstrip()), start + len(text.rstrip())
        yield start, end, is_clear and not _may_be_several_statements(source, start, end)


def _has_balanced_markup(text: str) -> bool:
    has_paired_brackets = all(text.count(opening) == text.count(closing) for opening, closing in ("()", "[]"))
    return has_paired_brackets and all(count % 2 == 0 for count in Counter(_EMPHASIS_MARK.findall(text)).values())


def _may_be_several_statements(source: str, start: int, end: int) -> bool:
    """Return whether the span could hold statements with no terminator, such as one on each line."""
    has_terminator = source[start:end].rstrip("\"'”’)*_").endswith(tuple(SENTENCE_TERMINATORS))
    for line_break in _LINE_BREAK.finditer(source, start, end):
        line_start = max(0, line_break.start() - _MIN_WRAPPED_LINE_CHARACTERS)
        previous_line = split_lines(source[line_start : line_break.start()])[-1]
        is_short = len(previous_line) < _MIN_WRAPPED_LINE_CHARACTERS
        if is_short or (source[line_break.end() : line_break.end() + 1].isupper() and not has_terminator):
            return True
    return len(_THAI_OR_LAO_WORDS.findall(source, start, end)) > 1


def _find_boundaries(language: str, text: str) -> list[int]:
    ends = {boundary["end_index"] for boundary in sentencex.get_sentence_boundaries(language, text)}
    return sorted(end for end in ends if 0 < end < len(text))


def _is_false_boundary(text: str, boundary: int, german_boundaries: set[int]) -> bool:
    """Return whether the dot is that of "approx. 200", "am 15. des Monats" or "1. August", which German rules know."""
    preceding_text = text[max(0, boundary - _CONTEXT_CHARACTERS) : boundary]
    if _POSSIBLE_ORDINAL.search(preceding_text):
        return text[boundary].islower() or boundary not in german_boundaries
    return text[boundary].isdigit() and bool(_QUANTITY_ABBREVIATION.search(preceding_text))


def _is_ambiguous_boundary(text: str, boundary: int) -> bool:
    """Return whether the dot may end an abbreviation, in any language: a short word that no capital follows."""
    preceding_text = text[max(0, boundary - _CONTEXT_CHARACTERS) : boundary].rstrip()
    next_word = text[boundary : boundary + _CONTEXT_CHARACTERS].partition(" ")[0]
    return (next_word.islower() or next_word[:1].isdigit()) and bool(_POSSIBLE_ABBREVIATION.search(preceding_text))
