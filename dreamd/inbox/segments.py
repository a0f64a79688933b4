"""Split markdown into self-contained segments. A list retains its introductory text and its headings."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from copy import replace
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from dreamd.inbox.models import Note
from dreamd.markdown.fields import match_field, read_fields
from dreamd.markdown.parser import (
    BOLD_LEVEL,
    LEAD_IN_LEVEL,
    Block,
    BlockKind,
    Heading,
    OutlineItem,
    build_outline,
    is_ordered_item,
    parse_blocks,
    read_lead_in,
    strip_bullet,
)
from dreamd.memory.models import group_blocks
from dreamd.memory.render import fence_commands
from dreamd.search.headings import affects_meaning, classify_heading
from dreamd.search.tokenizer import has_negation, split_stems
from dreamd.text import escape_invisible, split_lines, split_plain_words, unwrap_lines

_MAX_SCOPE_WORDS = 3
_GENERIC_WORD = re.compile(
    r"\b(?:notes?|inbox|memory|log|daily|session|today|learnings?|misc|my|new|for|from|of|notizen|notas"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|\d{4}-\d\d-\d\d|\d\d?:\d\d)\b",
    re.IGNORECASE,
)
_LIST_REFERENCE = re.compile(r"^\W*\(|\b(?:this|these|those|they|them|both|above|dies|diese)\b", re.IGNORECASE)
# In a note, unlike in a topic, a comment, a table's header and an unclosed fence are content.
_CONTENT_KINDS: dict[BlockKind, BlockKind] = {"other": "paragraph", "unclosed": "code"}


class Segment(NamedTuple):
    """Some paragraphs, one bullet, or a list with its introductory text, on lines `start:end`."""

    markdown: str  # a single bullet has no marker
    headings: tuple[str, ...]
    heading_starts: tuple[int, ...] = ()  # the line index of each heading in the same text
    start: int = 0
    end: int = 0
    is_bullet: bool = False


def split_file_body(lines: list[str], *, is_single_fact: bool) -> list[Segment]:
    """Return one segment for each note. A single-fact file is one note, and so is prose with at most one section."""
    blocks = [
        block._replace(kind="paragraph") if block.kind == "front_matter" else block for block in parse_blocks(lines)
    ]
    first_kind = next((block.kind for block in blocks if block.kind not in ("heading", "other")), None)
    section_count = sum(block.level > 1 for block in blocks)
    if first_kind and (is_single_fact or (first_kind != "bullet" and section_count <= 1)):
        title = outline_note(lines, blocks[:1])[0].heading if blocks[0].kind == "heading" else None
        headings = [title] if title else []
        if content := [block for block in blocks[len(headings) :] if split_plain_words(_join_lines(lines, [block]))]:
            return [_make_segment(_join_lines(lines, content).strip(), headings, content)]
    return list(_iter_segments(lines, blocks))


def split_segments(note: Note) -> list[Segment]:
    markdown = fence_commands(note.text)
    segments = []
    # An earlier run, a title or a negating description makes the note indivisible.
    if not (note.is_claim or note.title or classify_heading(note.description) == "inverting"):
        lines = split_lines(markdown)
        segments = list(_iter_segments(lines, parse_blocks(lines)))
    segments = segments or [Segment(markdown, ())]
    return [segment._replace(headings=note.headings + segment.headings) for segment in segments]


def extract_note_fields(note: Note) -> Note:
    """Return `note` with only its body in `text`, and its title, Why and How to apply in their fields."""
    text = note.text.removeprefix(f"{note.heading}:") if note.heading else note.text
    headings = tuple(heading for heading in note.headings if heading not in (note.title, note.description))
    note = replace(note, text=escape_invisible(text).strip(), headings=headings)
    if note.is_claim:
        return note
    note = _infer_title(_extract_reasons(note))
    stems = set(split_stems(f"{note.title} {note.text} {note.why} {note.how_to_apply}"))
    is_description_redundant = stems.issuperset(split_stems(note.description))
    return replace(note, description="") if is_description_redundant else note


def get_scope_headings(segment: Segment, *, is_in_summary: bool) -> tuple[str, ...]:
    """Return the headings that affect the meaning of `segment`. A session summary's top heading never does."""
    headings = segment.headings[1:] if is_in_summary and len(segment.headings) > 1 else segment.headings
    stems = set(split_stems(segment.markdown))
    return tuple(
        heading.rstrip(".:")
        for heading in dict.fromkeys(headings)
        if affects_meaning(heading) and not is_generic_heading(heading)
        if classify_heading(heading) == "inverting" or not stems.issuperset(split_stems(heading))
    )


def is_under_progress(segment: Segment) -> bool:
    return bool(segment.headings) and classify_heading(segment.headings[-1]) == "progress"


def is_generic_heading(heading: str) -> bool:
    """Return whether `heading` only names the file, as "Notes for Monday" does, and says nothing of its notes."""
    return not _has_content(_GENERIC_WORD.sub(" ", heading))


def has_several_items(lines: Sequence[str]) -> bool:
    """Return whether a field in `lines` may belong to only one of several bullets or sections."""
    blocks = [block for block in parse_blocks(lines) if not match_field(lines[block.start])]
    bullet_lines = [*lines[block.start : block.end] for block in blocks if block.kind == "bullet"]
    has_nested_field = any(map(match_field, bullet_lines))
    return (len(blocks) > 1 and has_nested_field) or sum(block.kind == "heading" for block in blocks) > 1


def outline_note(lines: Sequence[str], blocks: Sequence[Block]) -> list[OutlineItem]:
    return list(build_outline(lines, blocks, _is_section_label))


def _is_section_label(heading: Heading) -> bool:
    """Accept a bold line, and a lead-in such as "Next steps:". Any other lead-in stays in the text, with its list."""
    if heading.level == LEAD_IN_LEVEL:
        is_short = len(heading.source.split()) <= _MAX_SCOPE_WORDS and "." not in heading.source
        return is_short and not affects_meaning(heading.text) and not match_field(heading.source)
    return heading.level == BOLD_LEVEL and not match_field(heading.source)


def _has_content(text: str) -> bool:
    """Return whether `text` has a word, or a symbol such as ❌ that negates what follows it."""
    return bool(re.search(r"\w", text)) or has_negation(text)


def _join_lines(lines: Sequence[str], blocks: Sequence[Block]) -> str:
    return "".join(lines[blocks[0].start : blocks[-1].end])


def _make_segment(markdown: str, headings: Sequence[Heading], blocks: Sequence[Block]) -> Segment:
    texts, starts = tuple(heading.text for heading in headings), tuple(heading.start for heading in headings)
    return Segment(markdown, texts, starts, blocks[0].start, blocks[-1].end)


def _iter_segments(lines: Sequence[str], blocks: Sequence[Block]) -> Iterator[Segment]:
    """Yield segments such that each line with content is in one segment, or is a heading of one."""
    outline = [item for item in outline_note(lines, blocks) if _has_content(_join_lines(lines, [item.block]))]
    childless_headings = {
        item.heading
        for item, next_item in pairwise([*outline, None])
        if item and item.heading and (next_item is None or item.heading not in next_item.parents)
    }
    for (heading, parents), items in groupby(outline, key=lambda item: (item.heading, item.parents)):
        section = [item.block for item in items]
        if heading is None:
            is_progress = bool(parents) and classify_heading(parents[-1].text) == "progress"
            for group in _group_section(lines, section, is_progress):
                yield _join_group(lines, group, parents)
        elif heading in childless_headings and not is_generic_heading(heading.text):  # it is a statement
            yield _make_segment(heading.text, parents, section[:1])


def _group_section(lines: Sequence[str], section: list[Block], is_progress: bool) -> list[list[Block]]:
    section = [block._replace(kind=_CONTENT_KINDS.get(block.kind, block.kind)) for block in section]
    groups: list[list[Block]] = []
    opener = None  # the first bullet of the current list, or the text above it
    for group in group_blocks(lines, section):
        if opener and _continues_group(lines, opener, groups[-1][-1], group[0], is_progress):
            groups[-1] += group
            opener = opener if group[0].kind == "bullet" else group[0]
            continue
        opener = group[0]
        is_statement = opener.kind == "paragraph" and not read_lead_in(lines[opener.end - 1])
        if is_statement and not is_progress and _LIST_REFERENCE.search(lines[opener.start]):
            # A sentence such as "These apply only to CI." joins the bullets above it.
            while groups and groups[-1][0].kind == "bullet":
                group = groups.pop() + group
        groups.append(group)
    return groups


def _continues_group(lines: Sequence[str], opener: Block, previous: Block, block: Block, is_progress: bool) -> bool:
    """Separate only the bullets that have no introductory text, and never the steps of a procedure."""
    if opener.kind == "bullet":
        if opener.end - opener.start == 1 and read_lead_in(lines[opener.start]):  # its items are not indented
            return True
        return is_ordered_item(lines[opener.start]) and (block.kind != "bullet" or is_ordered_item(lines[block.start]))
    if block.kind != "bullet" or not is_progress or previous.kind == "bullet":
        return True
    line_above = lines[previous.end - 1]  # a progress list is split into items, unless this line qualifies it
    return bool(read_lead_in(line_above)) or classify_heading(line_above) == "inverting"


def _join_group(lines: Sequence[str], group: list[Block], headings: Sequence[Heading]) -> Segment:
    markdown = textwrap.dedent(_join_lines(lines, group)).strip()
    later_bullets = [block for block in group[1:] if block.kind == "bullet"]
    has_items = not all(match_field(lines[block.start]) for block in later_bullets)
    is_list = has_items and (is_ordered_item(markdown) or any(block.kind == "paragraph" for block in group))
    is_bullet = group[0].kind == "bullet" and not is_list
    if is_bullet and not later_bullets:
        first_line, newline, rest = strip_bullet(markdown).partition("\n")
        markdown = first_line + newline + textwrap.dedent(rest)
    return _make_segment(markdown, headings, group)._replace(is_bullet=is_bullet)


def _extract_reasons(note: Note) -> Note:
    """Move the Why and How to apply from the text of `note` into their fields."""
    lines = split_lines(note.text)
    _, values, spans = read_fields(lines, 0, len(lines))
    names = [name for name in ("why", "how_to_apply") if name in spans and not getattr(note, name)]
    reason_indexes = {*range(*spans[name]) for name in names}
    text = "".join(line for index, line in enumerate(lines) if index not in reason_indexes).strip()
    if not names or not text or has_several_items(lines) or not all(_can_unwrap(values[name]) for name in names):
        return note
    reasons: dict[str, Any] = {name: unwrap_lines(values[name]) for name in names}
    return replace(note, text=text, **reasons)


def _can_unwrap(text: str) -> bool:
    """Return whether `text` has no list or code, whose line breaks a field would lose."""
    blocks = parse_blocks(split_lines(fence_commands(text))) if "\n" in text else []
    return all(block.kind == "paragraph" for block in blocks)


def _infer_title(note: Note) -> Note:
    """Give an untitled `note` the title in its only heading, or in its file's name."""
    if note.title:
        return note
    if len(note.headings) == 1 and _is_title(note.headings[0], note):
        return replace(note, title=note.headings[0], headings=())
    title = re.sub(r"[-_]+", " ", re.sub(r"^(?:feedback|project|reference|user)_", "", note.name))
    return replace(note, title=title[:1].upper() + title[1:])


def _is_title(heading: str, note: Note) -> bool:
    """Return whether `heading` is a long heading over prose. A short one, such as "Staging", is a scope."""
    lines = split_lines(note.text)
    has_sections = any(item.heading for item in outline_note(lines, parse_blocks(lines)))
    is_long = len(heading.split()) > _MAX_SCOPE_WORDS
    return is_long and not has_sections and not note.is_bullet and classify_heading(heading) != "inverting"
