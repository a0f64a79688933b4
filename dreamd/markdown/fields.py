"""Parses an entry's fields, such as `- why: …` or `**Why:** …`, in any of their spellings."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from dreamd.markdown.parser import BULLET, find_code_lines

Confidence = Literal["HUNCH", "OBSERVED", "CONFIRMED"]
CONFIDENCES: tuple[Confidence, ...] = get_args(Confidence)  # weakest first

_FIELD_NAMES = frozenset(
    """rule note why how_to_apply confidence added source check expires conflict failing type status sensitivity topic
    replaces updated description private""".split()
)
_ALIASES = {
    "decision": "rule",
    "reason": "why",
    "date": "added",
    "created": "added",
    "created_at": "added",
    "provenance": "source",
    "trust_tier": "confidence",
    "topic_hint": "topic",
    "visibility": "sensitivity",
}
FIELD = re.compile(r"(\s*+(?:[-*+•]\s+)?(?:\*\*)?)([A-Za-z][A-Za-z_ -]{1,12}?)((?:\*\*)? ?:(?:\*\*)?(?:\s+|$))")
METADATA_SUFFIX = re.compile(
    r"\s\((HUNCH|OBSERVED|CONFIRMED)(?:, (\d{4}-\d\d-\d\d))?\)(?=[ \t]*(?:[\r\n]|$))", re.IGNORECASE
)
_CONFIDENCE_PREFIX = re.compile(r"^\**\[(HUNCH|OBSERVED|CONFIRMED)\]\**:?\s+", re.IGNORECASE)


class Fields(NamedTuple):
    text: str  # that belongs to no field
    values: dict[str, str]
    spans: dict[str, tuple[int, int]]  # the line range of each field


def normalise_field_name(spelling: str) -> str:
    name = spelling.lower().replace(" ", "_").replace("-", "_")
    return _ALIASES.get(name, name)


def match_field(line: str) -> tuple[str, re.Match[str]] | None:
    """Return the normalised name and the match of `FIELD`, if `line` starts a known field."""
    match = FIELD.match(line)
    if not match or METADATA_SUFFIX.search(line):  # with that suffix, even "Decision: …" is an entry
        return None
    name = normalise_field_name(match[2])
    if name == "private" and line[match.end() :].strip().lower() not in ("true", "yes", "false", "no"):
        return None
    return (name, match) if name in _FIELD_NAMES else None


def parse_confidence(value: str) -> Confidence | None:
    first_word = re.findall(r"\w+", value.upper())[:1]
    return next((confidence for confidence in CONFIDENCES if confidence in first_word), None)


def read_fields(lines: Sequence[str], start: int, end: int) -> Fields:
    """Split `lines[start:end]` into text and fields. A line in a code fence is never a field."""
    lines_by_field: dict[str | None, list[str]] = {None: []}
    spans: dict[str, tuple[int, int]] = {}
    name = None  # of the current field
    code_lines = find_code_lines(lines[start:end])
    for index, line in enumerate(lines[start:end], start):
        is_code = index - start in code_lines
        if not is_code and (field := match_field(line)) and field[0] not in spans:
            name, match = field
            lines_by_field[name] = [line[match.end() :]]
            spans[name] = (index, index + 1)
            continue
        if index == start and (bullet := BULLET.match(line)):
            line = line[bullet.end() :]
        elif name and not is_code and not line[0].isspace() and (BULLET.match(line) or lines[index - 1].isspace()):
            name = None  # an unindented list item or paragraph ends the field
        lines_by_field[name].append(line)
        if name and not line.isspace():
            spans[name] = (spans[name][0], index + 1)
    text, metadata = _split_metadata("".join(lines_by_field[None]).strip())
    values = {name: "".join(lines_by_field[name]).strip() for name in spans}
    return Fields(text, values | {name: value for name, value in metadata.items() if name not in values}, spans)


def _split_metadata(text: str) -> tuple[str, dict[str, str]]:
    """Return `text` without a trailing `(HUNCH, 2027-01-02)` or a leading `[HUNCH]`, and the fields that it states."""
    if suffix := METADATA_SUFFIX.search(text):
        added = {"added": suffix[2]} if suffix[2] else {}
        return text[: suffix.start()] + text[suffix.end() :], {"confidence": suffix[1], **added}
    if prefix := _CONFIDENCE_PREFIX.match(text):
        return text[prefix.end() :], {"confidence": prefix[1]}
    return text, {}
