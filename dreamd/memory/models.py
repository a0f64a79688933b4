"""`Topic`, a parsed markdown file, and `Entry`, one fact in it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from functools import cached_property, partial
from itertools import accumulate, groupby
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from msgspec import Struct

from dreamd.clock import parse_log_date
from dreamd.markdown.escaping import unescape_text
from dreamd.markdown.fields import (
    FIELD,
    METADATA_SUFFIX,
    Confidence,
    match_field,
    normalise_field_name,
    parse_confidence,
    read_fields,
)
from dreamd.markdown.front_matter import FrontMatterField, read_front_matter
from dreamd.markdown.parser import BULLET, TABLE_HEADER_LEVEL, Block, Heading, build_outline, parse_blocks, strip_bullet
from dreamd.markdown.sentences import Sentence, split_sentences, strip_date_prefix
from dreamd.migrations import decode_stored_text
from dreamd.secrets.private_markers import find_private_lines
from dreamd.secrets.scanner import find_secret, find_secrets_by_line, mask_secret_name
from dreamd.text import collapse_whitespace, make_short_id, make_slug, normalise_text, split_lines, unwrap_lines

TYPES = ("feedback", "project", "reference", "user")
LEADING_DATE = re.compile(r"\W{0,6}(\d{4}-\d\d-\d\d)")
_STATEMENT_FIELDS = ("rule", "note")
# These fields always belong to the text before them.
_DEPENDENT_FIELDS = {
    *("why", "how_to_apply", "confidence", "added", "check", "expires", "conflict", "failing", "note"),
    *("private", "description", "updated"),
}
# A status counts as a field, a heading or a tag, and never in prose.
_DONE = r"(?:done|shipped|completed?|finished|released|closed|cancell?ed)"
_DONE_TAG = re.compile(
    rf"\[[xX]\]|✅|~~.*~~\W*$|\W*{_DONE}\W{{0,3}}[:\])]|.*[(\[]{_DONE}(?: [\d-]+)?[)\]]\.?$", re.IGNORECASE
)
DONE_LABEL = re.compile(rf"\W*(?:recently )?{_DONE}\W*", re.IGNORECASE)

type EntryFormat = Literal["section", "bullet", "paragraph", "row", "file"]
type LineRange = tuple[int, int]
# An ambiguous field, such as "Status: shipped" or "Source: the bucket", can be an entry by itself.
type _BlockRole = Literal["text", "text with metadata", "code", "rule", "field", "ambiguous field"]
# What the current group of blocks contains. A closed group accepts no further block.
type _GroupState = Literal["closed", "fields", "text", "rule"]


class _EntryCache(Struct):
    """Lazily computed values that do not depend on an entry's position, so that its shifted copies share them."""

    normalised_text: str | None = None
    sentences: list[Sentence] | None = None
    has_secret: bool | None = None


class Entry(Struct, frozen=True, eq=False):
    """One fact, on lines `start:end` of the topic at `path`."""

    id: str  # a hash of the content, since line numbers shift
    path: str
    format: EntryFormat
    start: int
    body_start: int  # the first line after its heading or front matter
    end: int
    heading: str
    text: str
    raw: str
    type: str
    is_private: bool
    fields: dict[str, str]
    field_spans: dict[str, LineRange]
    headings: tuple[str, ...]  # enclosing headings and lead-ins, except the topic's title and a section's heading
    parents: tuple[Heading, ...]  # the same, with the topic's title and a table's header
    _scan_secrets: Callable[[], bool]  # deferred, since the scan is slow and often not needed
    _cache: _EntryCache

    @property
    def confidence(self) -> Confidence | None:
        return parse_confidence(self.fields.get("confidence", ""))

    @property
    def is_titled(self) -> bool:
        """Whether the entry has a title and fields, unlike a line under a shared heading."""
        return self.format in ("section", "file")

    @property
    def log_date(self) -> str | None:
        """The date that starts the entry, one of its headings or its file name."""
        for text in (self.heading, self.text, *self.headings):
            if match := LEADING_DATE.match(text):
                return match[1]
        if self.format == "file":
            return None
        return parse_log_date(self.path)

    @property
    def table_header(self) -> str:
        return "".join(parent.source for parent in self.parents if parent.level == TABLE_HEADER_LEVEL)

    @property
    def normalised_text(self) -> str:
        """The key under which exact duplicates are equal. It excludes a log's date prefix."""
        if self._cache.normalised_text is None:
            self._cache.normalised_text = normalise_text(strip_date_prefix(self.text))
        return self._cache.normalised_text

    @property
    def sentences(self) -> list[Sentence]:
        """The sentences of the statement, without fields. Their offsets are relative to `raw`."""
        if self._cache.sentences is None:
            self._cache.sentences = self._split_sentences()
        return self._cache.sentences

    @property
    def is_sensitive(self) -> bool:
        """Whether the entry is private or has a secret, which excludes it from prompts, commit messages and search."""
        if self._cache.has_secret is None and not self.is_private:
            self._cache.has_secret = self._scan_secrets()
        return self.is_private or bool(self._cache.has_secret)

    @property
    def shareable_text(self) -> str:
        return "" if self.is_sensitive else self.text

    def has_in_front_matter(self, name: str) -> bool:
        return name in self.field_spans and self.field_spans[name][0] < self.body_start

    def shift_lines(self, offset: int) -> Entry:
        """Return a copy that is `offset` lines further down and shares this entry's cache."""
        return replace(
            self,
            start=self.start + offset,
            body_start=self.body_start + offset,
            end=self.end + offset,
            field_spans={name: (start + offset, end + offset) for name, (start, end) in self.field_spans.items()},
        )

    def _split_sentences(self) -> list[Sentence]:
        if self.format == "row":
            return [Sentence(unescape_text(self.raw.strip()), 0, len(self.raw.rstrip()), "row")]
        offsets = dict(enumerate(accumulate(map(len, split_lines(self.raw)), initial=0), self.start))
        body_offset = offsets[self.body_start]
        markdown = "\n" * body_offset + self.raw[body_offset:]
        markup_ranges = [match.span() for match in METADATA_SUFFIX.finditer(markdown)]
        if bullet := BULLET.match(markdown, body_offset):
            markup_ranges.append(bullet.span())
        field_ranges = []
        for name, (start, end) in self.field_spans.items():
            is_statement = name in _STATEMENT_FIELDS and start >= self.body_start
            prefix = FIELD.match(markdown, offsets[start]) if is_statement else None
            field_ranges.append(prefix.span() if prefix else (offsets[start], offsets[end]))
        sentences = split_sentences(markdown, markup_ranges + field_ranges)
        if not sentences and not self.is_titled:  # in "- Status: shipped", the first field is the statement
            sentences = split_sentences(markdown, markup_ranges + field_ranges[1:])
        return sentences or [Sentence(self.text, 0, 0, "prose")]


class _BlockGroup(NamedTuple):
    """The blocks of one entry."""

    format: EntryFormat
    heading: str
    start: int
    blocks: list[Block]


class Topic:
    """A markdown file, parsed on demand. Each edit returns the file's new bytes, in its original encoding."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.source = decode_stored_text(data, path)
        self.lines = split_lines(self.source.text)
        # None until first use, unless `reuse_parse` derives them from the previous version of the file.
        self.cached_blocks: list[Block] | None = None
        self.cached_entries: list[Entry] | None = None

    @property
    def blocks(self) -> list[Block]:
        if self.cached_blocks is None:
            self.cached_blocks = parse_blocks(self.lines)
        return self.cached_blocks

    @property
    def entries(self) -> list[Entry]:
        if self.cached_entries is None:
            self.cached_entries = self._parse_entries()
        return self.cached_entries

    @cached_property
    def headings(self) -> list[Block]:
        return [block for block in self.blocks if block.kind == "heading"]

    @cached_property
    def front_matter(self) -> dict[str, str]:
        return {normalise_field_name(key): value for _, key, value in self._front_matter_fields}

    @property
    def front_matter_lines(self) -> list[tuple[int, str, str]]:
        """The line index, key and value of each front matter field that is on a separate line."""
        return [(index, key, value) for index, key, value in self._front_matter_fields if index is not None]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem

    @property
    def title_heading(self) -> Block | None:
        return self.headings[0] if self.headings and self.headings[0].level == 1 else None

    @property
    def title(self) -> str:
        if self.title_heading:
            return self.title_heading.text
        return self.front_matter.get("title") or self.front_matter.get("name") or self.stem

    @property
    def shareable_title(self) -> str:
        is_sensitive = bool(self.headings) and self.headings[0].start in self.sensitive_lines
        return mask_secret_name(self.stem) if is_sensitive or self.is_private or find_secret(self.title) else self.title

    @cached_property
    def type(self) -> str:
        """The type from the front matter, or from a file name such as `feedback_tests.md`."""
        declared_type = self.front_matter.get("type", "").lower()
        prefix, separator, _ = self.stem.lower().partition("_")
        return prefix if declared_type not in TYPES and separator and prefix in TYPES else declared_type

    @cached_property
    def is_record(self) -> bool:
        """Whether the front matter is that of the one-fact-per-file format."""
        keys = self.front_matter.keys()
        has_record_keys = {"name", "description"} <= keys or bool({"source", "confidence", "sensitivity"} & keys)
        return bool(keys) and (has_record_keys or self.type in TYPES)

    @cached_property
    def is_private(self) -> bool:
        """Whether a private marker covers the whole file."""
        return bool(self._private_lines) and all(block.start in self._private_lines for block in self.blocks)

    @cached_property
    def sensitive_lines(self) -> set[int]:
        """The line indexes of every sensitive entry or block. They must reach no agent, prompt or cache."""
        flagged_lines = self._private_lines | self._secret_lines.keys()
        if not flagged_lines:
            return set()
        block_ranges = [range(block.start, block.end) for block in self.blocks]
        entry_lines = {*range(entry.start, entry.end) for entry in self.entries if entry.is_sensitive}
        return entry_lines.union(*(lines for lines in block_ranges if not flagged_lines.isdisjoint(lines)))

    @property
    def append_index(self) -> int:
        """The line index at which to append. It precedes an unclosed fence, which would make new lines code."""
        if not self.blocks:
            return len(self.lines)
        if self.blocks[-1].kind != "unclosed":
            return self.blocks[-1].end
        if self.headings and self.headings[-1].level > 1:
            return self.headings[-1].start
        return self.blocks[-1].start

    def splice_lines(self, start: int, end: int, new_lines: Sequence[str]) -> bytes:
        """Replace lines `start:end` with `new_lines`, which have no line endings."""
        # A file can mix line endings, so take that of the nearest line above, or else of the first line.
        endings = (line[len(line.rstrip("\r\n")) :] for line in (*reversed(self.lines[:start]), *self.lines[:1]))
        newline = next(filter(None, endings), "\n")
        prefix, suffix = "".join(self.lines[:start]), "".join(self.lines[end:])
        if new_lines and prefix and prefix[-1] not in "\r\n":
            prefix += newline
        return self.source.encode_text(prefix + "".join(line + newline for line in new_lines) + suffix)

    def insert_lines(self, line_index: int, new_lines: list[str]) -> bytes:
        """Insert `new_lines` before `line_index`, with a blank line on each side that needs one."""
        block_index = bisect_left(self.blocks, line_index, key=attrgetter("start"))
        previous_block = self.blocks[block_index - 1] if block_index else None
        next_block = self.blocks[block_index] if block_index < len(self.blocks) else None
        if self._has_text(line_index - 1) and not _is_same_list(previous_block, new_lines[0]):
            new_lines = ["", *new_lines]
        has_text_below = self._has_text(line_index) and not (previous_block and previous_block.end > line_index)
        if has_text_below and not _is_same_list(next_block, next(filter(None, new_lines))):
            new_lines = [*new_lines, ""]
        return self.splice_lines(line_index, line_index, new_lines)

    def append_lines(self, new_lines: list[str]) -> bytes:
        return self.insert_lines(self.append_index, new_lines)

    def remove_lines(self, *line_ranges: LineRange) -> bytes:
        """Remove `line_ranges`, and one of any two blank lines that become adjacent."""
        lines = list(self.lines)
        for start, end in sorted(line_ranges, reverse=True):
            has_blank_above = start > 0 and lines[start - 1].isspace()
            if has_blank_above and end >= len(lines):
                start -= 1
            elif (has_blank_above or start == 0) and end < len(lines) and lines[end].isspace():
                end += 1
            del lines[start:end]
        return self.source.encode_text("".join(lines))

    @cached_property
    def _front_matter_fields(self) -> list[FrontMatterField]:
        return read_front_matter(self.lines)

    @cached_property
    def _parents_by_line(self) -> dict[int, tuple[Heading, ...]]:
        outline = build_outline(self.lines, self.blocks, lambda heading: not match_field(heading.source))
        return {item.block.start: item.parents for item in outline}

    @cached_property
    def _private_lines(self) -> set[int]:
        return find_private_lines(self.lines, self.blocks)

    @cached_property
    def _secret_lines(self) -> dict[int, str]:
        return find_secrets_by_line(self.lines)

    def _has_secret(self, line_indexes: Iterable[int]) -> bool:
        return any(index in self._secret_lines for index in line_indexes)

    def _has_text(self, line_index: int) -> bool:
        return 0 <= line_index < len(self.lines) and not self.lines[line_index].isspace()

    def _parse_entries(self) -> list[Entry]:
        groups = list(self._iter_groups())
        identity_counts: Counter[str] = Counter()
        if self.is_record and len(groups) == 1:
            return [self._build_entry(_BlockGroup("file", self.title, 0, groups[0].blocks), identity_counts)]
        entries = [self._build_entry(group, identity_counts) for group in groups]
        return [entry for entry in entries if re.search(r"\w", entry.text)]

    def _iter_groups(self) -> Iterator[_BlockGroup]:
        heading = Block("heading", 0, 0)  # a placeholder for the blocks before the first heading
        for is_heading, run in groupby(self.blocks, key=lambda block: block.kind == "heading"):
            if is_heading:
                *_, heading = run
                continue
            groups = group_blocks(self.lines, list(run))
            is_only_group = heading.level > 1 and len(groups) == 1
            for blocks in groups:
                if is_only_group and any(match_field(self.lines[block.start]) for block in blocks):
                    yield _BlockGroup("section", heading.text, heading.start, blocks)
                else:
                    kind, start = blocks[0].kind, blocks[0].start
                    yield _BlockGroup(kind if kind in ("bullet", "row") else "paragraph", heading.text, start, blocks)

    def _build_entry(self, group: _BlockGroup, identity_counts: Counter[str]) -> Entry:
        """Build an entry and count it in `identity_counts`, so that equal entries get different ids."""
        start, body_start, end = group.start, group.blocks[0].start, group.blocks[-1].end
        body = read_fields(self.lines, body_start, end)
        values, spans = body.values, body.spans
        if group.format == "file":
            end = len(self.lines)
            values = self.front_matter | values
            spans = {normalise_field_name(key): (index, index + 1) for index, key, _ in self.front_matter_lines} | spans
        raw = "".join(self.lines[start:end])
        statement = "\n".join(filter(None, (values.get("rule"), body.text, values.get("note"))))
        if not statement:  # the entry has only fields
            statement = group.heading if group.format in ("section", "file") else strip_bullet(raw)
        text = collapse_whitespace(unescape_text(statement))
        # Stored proposals identify an entry that has a `note` by that field alone.
        identity = collapse_whitespace(unescape_text(values["note"])) if values.get("note") else text
        identity_counts[identity] += 1
        parents = self._parents_by_line.get(start, ())
        title_start = self.title_heading.start if self.title_heading else None
        return Entry(
            id=make_short_id(self.path, identity, identity_counts[identity]),
            path=self.path,
            format=group.format,
            start=start,
            body_start=body_start,
            end=end,
            heading=group.heading,
            text=text,
            raw=raw,
            type=values.get("type", "").lower() or self.type,
            is_private=not self._private_lines.isdisjoint(range(start, end)),
            fields={name: unwrap_lines(value) for name, value in values.items()},
            field_spans=spans,
            headings=tuple(parent.text for parent in parents if parent.text and parent.start != title_start),
            parents=parents,
            _scan_secrets=partial(self._has_secret, [*range(start, end), *(parent.start for parent in parents)]),
            _cache=_EntryCache(),
        )


def group_blocks(lines: Sequence[str], blocks: Sequence[Block]) -> list[list[Block]]:
    """Group each block of text with the fields and code that follow it."""
    groups: list[list[Block]] = []
    state: _GroupState = "closed"
    for block in blocks:
        if block.kind not in ("bullet", "paragraph", "row", "code"):
            state = "closed"
            continue
        role = _classify_block(lines, block)
        if role == "ambiguous field" and state != "closed" and _is_field_of_group(lines, groups[-1], block):
            role = "field"
        joins_group, state = _advance_state(state, role)
        if joins_group:
            groups[-1].append(block)
        else:
            groups.append([block])
    return groups


def is_active_context(topic: Topic) -> bool:
    return make_slug(topic.stem, "") == "activecontext"


def is_shipped(entry: Entry) -> bool:
    has_done_status = any(map(DONE_LABEL.fullmatch, (entry.heading, entry.fields.get("status", ""))))
    return "[ ]" not in entry.text and (has_done_status or bool(_DONE_TAG.match(entry.text)))


def _classify_block(lines: Sequence[str], block: Block) -> _BlockRole:
    if block.kind == "code":
        return "code"
    field = match_field(lines[block.start])
    if not field:
        return "text with metadata" if any(map(METADATA_SUFFIX.search, lines[block.start : block.end])) else "text"
    if field[0] == "rule":
        return "rule"
    return "field" if field[0] in _DEPENDENT_FIELDS else "ambiguous field"


def _is_field_of_group(lines: Sequence[str], group: list[Block], block: Block) -> bool:
    """Return whether `block` is a field of `group`, and not the next item of a plain list."""
    if block.kind != "bullet" or group[0].kind != "bullet":
        return True
    field = match_field(lines[group[-1].start])
    return field is not None and (len(group) > 1 or field[0] == "rule" or field[0] in _DEPENDENT_FIELDS)


def _advance_state(state: _GroupState, role: _BlockRole) -> tuple[bool, _GroupState]:
    """Return whether a block with `role` joins the current group, and the next state."""
    match role:
        case "code" | "field" if state != "closed":
            return True, state
        case "field":
            return False, "fields"
        case "rule":
            return state == "fields", "rule"
        case "text" | "ambiguous field" if state == "rule":
            return True, "rule"
        case "text" | "ambiguous field":
            return state == "fields", "text"
    return False, "text"


def _is_same_list(block: Block | None, line: str) -> bool:
    """Return whether `line` is another item of the list or table that contains `block`."""
    kind = block.kind if block else None
    return (kind == "bullet" and bool(BULLET.match(line))) or (kind == "row" and line.startswith("|"))
