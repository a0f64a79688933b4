"""Reads front matter as YAML or, since much of it is not valid YAML, line by line."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

lazy import yaml

from dreamd.text import join_with_commas

_FIELD = re.compile(r"(\s*+)[\"']?((?i:how to apply)|[\w-]++)[\"']?\s*+[:=](?:\s++|$|(?=\w))(.*)")
_MAX_YAML_CHARACTERS = 20_000  # deep nesting takes the library quadratic time
# YAML would read "fixes #12" and "tags: #private" as comments.
_HASH_BEFORE_WORD, _HASH_PLACEHOLDER = re.compile(r"(?<=\S )#(?=\S)"), "\ue000"


class FrontMatterField(NamedTuple):
    line_index: int | None  # None within {braces}, where the field has no line of its own
    key: str  # in lower case, with underscores
    value: str  # a list's items are joined by commas


def count_front_matter_lines(lines: Sequence[str]) -> int:
    start = next((index for index, line in enumerate(lines) if not line.isspace()), 0)
    delimiter = lines[start].strip() if lines else ""
    if delimiter in ("---", "+++"):
        for index in range(start + 1, len(lines)):
            if lines[index].rstrip() in (delimiter, "..."):
                # Prose between two thematic breaks is content, and not front matter.
                return index + 1 if any(map(_FIELD.match, lines[start:index])) else 0
    return 0


def read_front_matter(lines: Sequence[str]) -> list[FrontMatterField]:
    """Return each field of a file's front matter, nested or not, with every value as text."""
    line_count = count_front_matter_lines(lines)
    if not line_count:
        return []
    start = next(index for index, line in enumerate(lines) if not line.isspace()) + 1
    field_lines = [line.rstrip() for line in lines[start : line_count - 1]]
    fields = _read_yaml("\n".join(field_lines)) or _read_lines(field_lines)
    return [
        FrontMatterField(None if index is None else start + index, re.sub("[- ]", "_", key.lower()), value.strip())
        for index, key, value in fields
    ]


def _read_yaml(text: str) -> list[FrontMatterField]:
    """Return no fields unless `text` is a YAML mapping. Read only events, to expand no alias and build no object."""
    if len(text) > _MAX_YAML_CHARACTERS or _HASH_PLACEHOLDER in text:
        return []
    fields: list[FrontMatterField] = []
    collections: list[yaml.CollectionStartEvent] = []
    key_expected: list[bool] = []  # for each open collection
    try:
        for event in yaml.parse(_HASH_BEFORE_WORD.sub(_HASH_PLACEHOLDER, text), yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionEndEvent):
                del collections[-1], key_expected[-1]
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = getattr(event, "value", "").replace(_HASH_PLACEHOLDER, "#")
            if event.anchor or getattr(event, "tag", None):  # as in "rule: *never* do it", which is prose
                return []
            if collections and key_expected[-1] and event.start_mark:
                line_index = None if collections[-1].flow_style else event.start_mark.line
                fields.append(FrontMatterField(line_index, value, ""))
            elif fields and value:
                fields[-1] = fields[-1]._replace(value=join_with_commas(fields[-1].value, value))
            if collections and isinstance(collections[-1], yaml.MappingStartEvent):
                key_expected[-1] = not key_expected[-1]
            if isinstance(event, yaml.CollectionStartEvent):
                collections.append(event)
                key_expected.append(isinstance(event, yaml.MappingStartEvent))
    except yaml.YAMLError, UnicodeError:
        return []
    return fields


def _read_lines(lines: list[str]) -> Iterator[FrontMatterField]:
    """Yield the fields of front matter that is not YAML. A line without a key continues the previous value."""
    matches = {index: match for index, line in enumerate(lines) if (match := _FIELD.match(line))}
    for start, end in pairwise([*matches, len(lines)]):
        match = matches[start]
        first_value = "" if match[3].rstrip("+-") in ("|", ">") else _strip_quotes(match[3])
        yield FrontMatterField(start, match[2], " ".join([first_value, *map(str.strip, lines[start + 1 : end])]))


def _strip_quotes(value: str) -> str:
    if len(value) > 1 and value[0] == value[-1] == '"':
        return re.sub(r'\\(["\\])', r"\1", value[1:-1])
    if len(value) > 1 and value[0] == value[-1] == "'":
        return value[1:-1].replace("''", "'")
    return value
