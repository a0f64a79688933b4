"""Parse the notes in one inbox file, and format the file that `remember` writes."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import replace
from datetime import datetime
from typing import Any

from dreamd.clock import parse_date, parse_leading_date
from dreamd.errors import DreamdError
from dreamd.inbox.models import MAX_NOTE_CHARACTERS, Note, ParsedNote, QuarantinedNote, make_unreadable_note
from dreamd.inbox.segments import Segment, has_several_items, is_generic_heading, split_file_body
from dreamd.markdown.fields import CONFIDENCES, match_field, normalise_field_name, parse_confidence, read_fields
from dreamd.markdown.front_matter import count_front_matter_lines, read_front_matter
from dreamd.markdown.parser import BULLET, find_code_lines, parse_blocks, strip_bullet
from dreamd.memory.models import TYPES
from dreamd.secrets.private_markers import find_private_lines
from dreamd.secrets.scanner import find_secret, find_secrets_by_line
from dreamd.text import split_lines, split_plain_words, unwrap_lines

BRIEF_TITLE = "Brief for"
_MAX_FILE_NOTES = 5_000
_PRIVATE_NOTE = QuarantinedNote(reason="it is marked private", is_private=True)
_TEXT_FIELDS = ("topic", "why", "how_to_apply", "check", "source", "replaces", "name", "description")
_ONE_LINE_FIELDS = ("topic", "check", "source", "replaces", "confidence", "expires", "added", "sensitivity", "private")

_BRIEF_START = re.compile(rf"- # {BRIEF_TITLE} .+, \d{{4}}-\d\d-\d\d$")
_BRIEF_LINE = re.compile(r"- Waiting for review on |- ## |\s+- .*“.*\]\(.*#L\d+\)$")
_BLOCK_MARKER = re.compile(
    r"\s*<!--\s*(?:(?P<tool>[\w.:-]{1,80}?)[:_ -](?P<edge>start|begin|end)"
    r"|(?P<leading_edge>start|begin|end)[:_ -]\s*(?P<trailing_tool>[\w.:-]+))[^>]*-->\s*$",
    re.IGNORECASE,
)
_LOGSEQ_PROPERTY = re.compile(
    r"\s*(?:id|collapsed|heading|background-color|created-at|updated-at|card-[\w-]+|logseq\.[\w.-]+)::(?: |$)"
)

type _Quarantines = dict[int, QuarantinedNote]  # by line index


def parse_notes(text: str, *, is_source: bool = False) -> list[ParsedNote]:
    """Return the notes in `text`, in order and without ids."""
    lines = split_lines(re.sub(r"\r\n?", "\n", text))
    body_start = count_front_matter_lines(lines)
    front_matter = {normalise_field_name(key): value for _, key, value in read_front_matter(lines) if value}
    if is_source and front_matter.get("type", "").lower() == "user":
        return [_PRIVATE_NOTE]
    # The extent of a secret or a private marker is computed on the whole file, before any line is split off.
    quarantines = _scan_lines(lines)
    if note := _get_first_quarantine(quarantines, range(body_start)):
        return [replace(note, reason=note.reason.replace("it holds", "its front matter holds"))]
    if front_matter.get("split") == "no":
        body = "".join(lines[body_start:]).strip()
        return [next(iter(quarantines.values()), None) or _build_note(body, (), front_matter)]
    return _parse_body(lines, body_start, front_matter, quarantines, is_source=is_source)


def format_note_file(text: str, captured: datetime, fields: dict[str, str]) -> str:
    fields = {"created": captured.isoformat(timespec="microseconds"), "split": "no"} | fields
    values = {name: unwrap_lines(value).replace("\t", " ") for name, value in fields.items() if value}
    front_matter = "".join(f"{name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in values.items())
    return f"---\n{front_matter}---\n{text.strip()}\n"


def find_quarantine(text: str) -> QuarantinedNote | None:
    """Return a quarantine if any line of `text` has a secret or is marked private."""
    return next(iter(_scan_lines(split_lines(text)).values()), None)


def _scan_lines(lines: list[str]) -> _Quarantines:
    secrets = find_secrets_by_line(lines)
    quarantines = {index: QuarantinedNote(reason=f"it holds {kind}") for index, kind in secrets.items()}
    return quarantines | dict.fromkeys(find_private_lines(lines, parse_blocks(lines)), _PRIVATE_NOTE)


def _get_first_quarantine(quarantines: _Quarantines, line_indexes: Iterable[int]) -> QuarantinedNote | None:
    return next((quarantines[index] for index in line_indexes if index in quarantines), None)


def _parse_body(
    lines: list[str], body_start: int, front_matter: dict[str, str], quarantines: _Quarantines, *, is_source: bool
) -> list[ParsedNote]:
    unused_indexes = set(range(body_start, len(lines))) - _find_brief_lines(lines)
    managed_indexes = _find_managed_lines(lines)
    body_indexes = sorted(unused_indexes - managed_indexes)
    body = split_lines(textwrap.dedent("".join(lines[index] for index in body_indexes)))
    segments = split_file_body(body, is_single_fact="description" in front_matter)
    if len(segments) > _MAX_FILE_NOTES:
        return [make_unreadable_note(f"the file has over {_MAX_FILE_NOTES:,} notes. Split it.")]
    # A title or description can be the fact itself, with only background in the body.
    titles = tuple(front_matter[name] for name in ("title", "description", "text", "rule") if name in front_matter)
    if len(segments) == 1 and "summary" in front_matter:
        front_matter = {"description": front_matter["summary"]} | front_matter
    header = "".join(lines[:body_start])
    notes: list[ParsedNote] = []
    for segment in segments:
        indexes = [body_indexes[index] for index in (*segment.heading_starts, *range(segment.start, segment.end))]
        unused_indexes.difference_update(indexes)
        quarantine = _get_first_quarantine(quarantines, indexes)
        notes.append(quarantine or _parse_segment(segment, body, titles, front_matter, header))
    if not segments and titles:
        notes.append(_build_note(titles[-1], titles[:-1], front_matter, header))

    if quarantine := _get_first_quarantine(quarantines, sorted(unused_indexes)):
        return notes if quarantine in notes else [*notes, quarantine]
    if is_source:  # a source file is never deleted, and its tool rewrites the managed blocks daily
        return notes
    if notes and isinstance(notes[0], Note):
        unused_text = "".join(lines[index] for index in sorted(unused_indexes) if split_plain_words(lines[index]))
        notes[0] = replace(notes[0], context=f"{notes[0].context}\n{unused_text[:MAX_NOTE_CHARACTERS]}".strip())
    elif not notes and (managed_indexes or "summary" in front_matter):
        reason = "all its text is in front matter, or in a block that another tool manages. Move the notes out of that."
        return [make_unreadable_note(reason)]
    return notes


def _parse_segment(
    segment: Segment, body: list[str], titles: tuple[str, ...], front_matter: dict[str, str], header: str
) -> ParsedNote:
    """Extract the fields from the text of `segment`, unless that would lose a word or misattribute a field."""
    lines = body[segment.start : segment.end] if segment.is_bullet else split_lines(segment.markdown)
    headings = (*titles, *segment.headings)
    leading_text, values, spans = read_fields(lines, 0, len(lines))
    fields = {name: value for name, value in values.items() if _is_note_field(name, value)}
    if (bullet := BULLET.match(lines[0])) and leading_text:
        first_line, newline, rest = leading_text.partition("\n")
        leading_text = first_line + newline + textwrap.dedent(rest) if segment.is_bullet else bullet[0] + leading_text
    other_fields = [strip_bullet("".join(lines[slice(*span)])) for name, span in spans.items() if name not in fields]
    text = "\n".join(filter(None, (fields.get("rule"), leading_text, *other_fields)))

    field_labels = [label[0] for _, label in filter(None, map(match_field, lines))]
    parsed_words = set(split_plain_words(" ".join([text, *values.values(), *field_labels])))
    is_lossless = parsed_words.issuperset(split_plain_words(segment.markdown))
    starts_with_field = any(spans[name][0] == 0 for name in spans.keys() & {"rule", "why", "confidence", "topic"})
    if not leading_text and not starts_with_field:  # prose that starts like a field, such as "Status: shipped"
        text, fields = strip_bullet(segment.markdown), {}
    elif not is_lossless or not split_plain_words(text) or has_several_items(lines):
        text, fields = segment.markdown, {}
    context = "\n".join([header, *headings, "".join(lines) if fields else ""]).strip()
    title = headings[-1] if "rule" in fields and headings else None
    note = _build_note(text, headings, front_matter | fields, context, title)
    return replace(note, is_bullet=segment.is_bullet) if isinstance(note, Note) else note


def _is_note_field(name: str, value: str) -> bool:
    """Reject text that only resembles a field, such as "type: VARCHAR" or a label with prose under it."""
    if name == "type":
        return value.lower() in (*TYPES, "decision")
    return name in ("rule", "why") or (name in _ONE_LINE_FIELDS and "\n" not in value)


def _build_note(
    text: str, headings: tuple[str, ...], fields: dict[str, str], context: str = "", title: str | None = None
) -> ParsedNote:
    all_text = "\n".join((*headings, text, *fields.values()))
    if secret := find_secret(all_text):  # a heading can be the keyword for a value far below it
        return QuarantinedNote(reason=f"it holds {secret}")
    if len(all_text) > MAX_NOTE_CHARACTERS:
        return make_unreadable_note(f"a note is over {MAX_NOTE_CHARACTERS:,} characters. Split it.")
    if not text:
        return make_unreadable_note("The note is empty. Write it, or delete the file.")
    confidence = fields.get("confidence", "")
    if confidence and not parse_confidence(confidence):
        choices = ", ".join(CONFIDENCES)
        return make_unreadable_note(f"The confidence {confidence[:30]!r} is unknown. Use one of {choices}.")
    heading_date = next(filter(None, map(parse_leading_date, headings)), None)
    timestamp = fields.get("added") or fields.get("modified") or heading_date
    try:
        captured = _parse_timestamp(timestamp).isoformat() if timestamp else ""
        expires = parse_date(fields["expires"]).isoformat() if fields.get("expires") else ""
    except DreamdError as error:
        return make_unreadable_note(str(error))
    scope = _join_scope(headings[:-1] if title else headings, text)
    text_fields: dict[str, Any] = {name: unwrap_lines(fields.get(name, "")) for name in _TEXT_FIELDS}
    return Note(
        text=f"{scope}: {text}" if scope else text,
        heading=scope,
        headings=headings,
        title=title or unwrap_lines(fields.get("title", "")),
        context=context,
        captured=captured,
        confidence=parse_confidence(confidence),
        expires=expires,
        type=unwrap_lines(fields.get("type", "")).lower(),
        **text_fields,
    )


def _join_scope(headings: Sequence[str], text: str) -> str:
    """Join the `headings` that affect the meaning of `text`, such as "Never do" and "Staging"."""
    words = set(re.findall(r"\w+", text.lower()))
    return ": ".join(
        heading.rstrip(".:")
        for heading in dict.fromkeys(headings)
        if not is_generic_heading(heading) and not words.issuperset(re.findall(r"\w+", heading.lower()))
    )


def _parse_timestamp(value: str) -> datetime:
    with suppress(ValueError, OverflowError):
        timestamp = datetime.fromisoformat(value)
        # Tools write UTC regardless of the user's time zone. Any other offset is the writer's.
        return timestamp if timestamp.utcoffset() else timestamp.astimezone()
    try:
        return datetime.fromisoformat(parse_date(value).isoformat()).astimezone()
    except ValueError, OverflowError:
        raise DreamdError(f"{value[:40]!r} is out of range.", "Correct the date.") from None


def _find_brief_lines(lines: Sequence[str]) -> set[int]:
    """Return the indexes of the lines that `dreamd brief` wrote, which only quote the memory."""
    indexes: set[int] = set()
    for index, line in enumerate(lines):
        if _BRIEF_START.match(line) or (index - 1 in indexes and _BRIEF_LINE.match(line)):
            indexes.add(index)
    return indexes


def _find_managed_lines(lines: Sequence[str]) -> set[int]:
    """Return the indexes of Logseq's block properties, and of lines between another tool's start and end comments."""
    code_indexes = find_code_lines(lines)
    indexes: set[int] = set()
    starts_by_tool: dict[str, int] = {}
    for index, line in enumerate(lines):
        if index in code_indexes:
            continue
        if marker := _BLOCK_MARKER.match(line):
            tool = (marker["tool"] or marker["trailing_tool"]).lower()
            if (marker["edge"] or marker["leading_edge"]).lower() != "end":
                starts_by_tool.setdefault(tool, index)
            elif tool in starts_by_tool:
                indexes.update(range(starts_by_tool[tool], index + 1))
                starts_by_tool.clear()
        elif _LOGSEQ_PROPERTY.match(line):
            indexes.add(index)
    return indexes
