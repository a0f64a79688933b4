"""Parses the index's references to topics, and formats new ones in the same style."""

import posixpath
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import pairwise, takewhile
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Literal, NamedTuple, cast
from urllib.parse import unquote

from dreamd.clock import parse_log_date
from dreamd.markdown.escaping import escape_link_text
from dreamd.markdown.parser import BULLET, Block, split_cells, strip_bullet
from dreamd.memory.models import Topic
from dreamd.text import collapse_whitespace, make_short_id

# Claude Code loads no more of an index than this.
MAX_LOADED_LINES, MAX_LOADED_BYTES = 200, 25_000
# The last group that matches is the reference's form. No group matches a code span that names no file.
_REFERENCE = re.compile(
    r"(?<!\\)\[\[(?P<wiki>[^\[\]|#]+)[^\[\]]*\]\]"
    r"|(?<!\\)\[(?P<label>(?:\\.|[^\[\]\\])*)\]\(<?(?P<link>[^()<>#\n]+?\.md)(?:#[^()]*)?>?(?: \"[^\"]*\")?\)"
    r"|`(?P<code>[^`*<>{}\n]+\.md)`|`[^`\n]*`"
    r"|(?<![\w/.@~:-])(?P<bare>[\w./-]+\.md)\b",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"\**(\s*(?:[—–:→]|->|--?)\s+)")
_TOP_RULE = re.compile(r"(?P<text>.+) \(\[pinned entry\]\((?P<path>[^()# ]+)(?:#(?P<anchor>[^()\s]*))?\)\)")
_LETTER = re.compile(r"[^\W\d]")

type ReferenceForm = Literal["link", "wiki", "code", "bare"]


class IndexEntry(NamedTuple):
    """A reference to a file, on lines `start:end` of the index `file`."""

    file: Topic
    start: int
    end: int
    form: ReferenceForm
    target: str  # as written
    path: str | None  # the resolved `target`, or None if there is no such file
    is_listing: bool  # False for a fact that only mentions the file
    description: str
    match: re.Match[str]

    @property
    def raw(self) -> str:
        return "".join(self.file.lines[self.start : self.end])

    @property
    def is_row(self) -> bool:
        return self.raw.lstrip().startswith("|")


class TopRule(NamedTuple):
    """The generated line of a pinned entry, on lines `start:end` of the index. It is neither a fact nor a listing."""

    start: int
    end: int
    content: str  # all that follows the bullet
    text: str  # `content` without its link
    path: str  # of the entry's topic
    anchor: str

    @property
    def key(self) -> str:
        return make_short_id(self.content)


class Index:
    def __init__(self, file: Topic, paths: Collection[str], directory: str) -> None:
        self.file = file
        self._paths = paths
        self._directory = directory

    @cached_property
    def entries(self) -> list[IndexEntry]:
        rule_starts = {rule.start for rule in self.top_rules}
        return [*self._parse_item(start, end) for start, end in self._iter_item_ranges() if start not in rule_starts]

    @cached_property
    def top_rules(self) -> list[TopRule]:
        if "[pinned" not in self.file.source.text:  # each change to the index parses it again
            return []
        lines = self.file.lines
        rules = (parse_top_rule("".join(lines[start:end]), start, end) for start, end in self._iter_item_ranges())
        return list(filter(None, rules))

    @cached_property
    def entries_by_path(self) -> dict[str, IndexEntry]:
        return {entry.path: entry for entry in self.entries if entry.is_listing and entry.path}

    def find_first_unloaded_line(self) -> int | None:
        """Return the index of the first line that an agent does not load. It strips front matter and comments first."""
        lines = self.file.lines
        stripped_lines = {
            *range(block.start, block.end)
            for block in self.file.blocks
            if block.kind == "front_matter"
            or (block.kind == "other" and lines[block.start].lstrip().startswith("<!--"))
        }
        line_count = byte_count = 0
        for line_index, line in enumerate(lines):
            if line_index not in stripped_lines:
                line_count += 1
                byte_count += len(line.encode())
                if line_count > MAX_LOADED_LINES or byte_count > MAX_LOADED_BYTES:
                    return line_index
        return None

    def insert_entry(self, topic: Topic, title: str, description: str, previous_path: str | None) -> bytes:
        """Return the index with a line for `topic`: in date order, under its type, or below `previous_path`."""
        line_index, template = self._find_dated_position(topic.path) or self._find_position(topic.type, previous_path)
        line = _format_line(template, topic.path, escape_link_text(title), escape_link_text(description))
        if not template or line_index not in (template.start, template.end):
            return self.file.insert_lines(line_index, [line])
        indent = "" if line.startswith(" ") else template.raw.removesuffix(template.raw.lstrip())
        return self.file.splice_lines(line_index, line_index, [indent + line])

    def find_heading(self, name: str) -> Block | None:
        """Return the first heading below the title that starts with `name`, in any letter case."""
        headings = (heading for heading in self.file.headings if heading.level > 1)
        pattern = rf"\W*{re.escape(name)}"
        return next((heading for heading in headings if re.match(pattern, heading.text, re.IGNORECASE)), None)

    def find_section_end(self, heading: Block) -> int:
        later_blocks = (block for block in self.file.blocks if block.start > heading.start)
        section = takewhile(lambda block: block.kind not in ("heading", "unclosed"), later_blocks)
        return max(block.end for block in (heading, *section))

    def _find_dated_position(self, path: str) -> tuple[int, IndexEntry] | None:
        """Return the line index that keeps dated files in order, whether or not they exist, and a template entry."""
        new_date = parse_log_date(path)
        dates = {entry: date for entry in self.entries if entry.is_listing and (date := parse_log_date(entry.target))}
        if not new_date or not dates:
            return None
        first_entry, last_entry = next(iter(dates)), next(reversed(dates))
        is_descending = dates[first_entry] > dates[last_entry]
        next_entry = next((entry for entry, date in dates.items() if (date < new_date) == is_descending), None)
        return (next_entry.start, next_entry) if next_entry else (last_entry.end, last_entry)

    def _find_position(self, topic_type: str, previous_path: str | None) -> tuple[int, IndexEntry | None]:
        """Return the line index for a new entry, and the entry to use as its template."""
        entries = sorted(self.entries_by_path.values(), key=attrgetter("start"))
        last_entry = entries[-1] if entries else None
        heading = self._find_type_heading(topic_type)
        if not heading:
            template = self.entries_by_path.get(previous_path or "", last_entry)
            return (template.end, template) if template else (self.file.append_index, None)
        section_end = self.find_section_end(heading)
        if section_entries := [entry for entry in entries if heading.start < entry.start < section_end]:
            return section_entries[-1].end, section_entries[-1]
        if last_entry and last_entry.is_row:  # a row is valid only in its table
            return section_end, None
        return section_end, last_entry

    def _find_type_heading(self, topic_type: str) -> Block | None:
        """Return the heading of the section that lists topics of `topic_type`."""
        if topic_type == "feedback" and (heading := self.find_heading("top rules")):
            section = range(heading.start, self.find_section_end(heading))
            # A section that has only pinned entries is not a list of topics.
            if not self.top_rules or any(entry.start in section for entry in self.entries_by_path.values()):
                return heading
        return self.find_heading(topic_type) if topic_type else None

    def _iter_item_ranges(self) -> Iterator[tuple[int, int]]:
        """Yield each line range that can list a file. A nested bullet and a line of prose are separate items."""
        for block in self.file.blocks:
            if block.kind in ("bullet", "row", "paragraph", "heading"):
                boundaries = [
                    line_index
                    for line_index in range(block.start + 1, block.end)
                    if block.kind == "paragraph" or BULLET.match(self.file.lines[line_index].lstrip())
                ]
                yield from pairwise([block.start, *boundaries, block.end])

    def _parse_item(self, start: int, end: int) -> Iterator[IndexEntry]:
        text = strip_bullet(collapse_whitespace("".join(self.file.lines[start:end])))
        may_be_listing = not text.startswith("#")
        for match in _REFERENCE.finditer(text):
            form = cast("ReferenceForm | None", match.lastgroup)
            if form is None or "://" in match[form]:
                continue
            prefix, suffix = text[: match.start()], text[match.end() :]
            is_at_boundary = not _LETTER.search(prefix) or (prefix.endswith("(") and suffix == ")")
            is_listing = may_be_listing and (text.startswith("|") or is_at_boundary)
            description = collapse_whitespace(f"{prefix} {suffix}".replace("|", " ")).strip(" —–-:*()→>")
            target = unquote(match[form]).strip().rstrip("\\")
            path = self._resolve_target(target, form)
            yield IndexEntry(self.file, start, end, form, target, path, is_listing, description, match)
            may_be_listing = False  # only the item's first reference

    def _resolve_target(self, target: str, form: ReferenceForm) -> str | None:
        if form == "wiki" and not target.lower().endswith(".md"):
            target += ".md"
        path = posixpath.normpath(target)
        for candidate in (path, path.lstrip("/").removeprefix(f"{self._directory}/")):
            if candidate in self._paths:
                return candidate
        return None if form == "link" else self._paths_by_name.get(path.lower())

    @cached_property
    def _paths_by_name(self) -> dict[str, str]:
        return {posixpath.basename(path).lower(): path for path in self._paths}


def parse_top_rule(item: str, start: int = 0, end: int = 0) -> TopRule | None:
    if not (match := _TOP_RULE.fullmatch(strip_bullet(collapse_whitespace(item)))):
        return None
    return TopRule(start, end, match[0], match["text"], unquote(match["path"]), unquote(match["anchor"] or ""))


def format_top_rule(text: str, path: str, anchor: str) -> str:
    """Return the `content` of a `TopRule`."""
    target = f"{_quote_path(path)}#{anchor}" if anchor else _quote_path(path)
    return f"{text} ([pinned entry]({target}))"


def _format_line(template: IndexEntry | None, path: str, title: str, description: str) -> str:
    """Return a line that lists `path` in the style of `template`."""
    if template is None:
        return f"- [{title}]({_quote_path(path)}) — {description}"
    reference = _format_reference(template, path, title)
    line, match = template.file.lines[template.start].rstrip(), template.match
    if template.is_row:
        return _format_row(line, match[0], reference, title, description)
    bullet = BULLET.match(line)
    marker = re.sub(r"\d+", lambda digits: str(int(digits[0]) + 1), bullet[0]) if bullet else ""
    prefix = match.string[: match.start()]
    if _LETTER.search(prefix):
        return f"{marker}**{title}** — {description} ({reference})"
    if prefix.endswith("**"):
        reference = f"**{reference}**"
    separator = _SEPARATOR.match(match.string, match.end())
    return f"{marker}{reference}{separator[1] if separator else ' — '}{description}"


def _format_reference(template: IndexEntry, path: str, title: str) -> str:
    if template.form == "wiki":
        return f"[[{path.removesuffix('.md') if '/' in template.target else PurePosixPath(path).stem}]]"
    template_path = template.path or ""
    target = template.target.removesuffix(template_path) + path if template.target.endswith(template_path) else path
    if template.form == "link":
        return f"[{_format_link_text(template.match['label'], template_path, path, title)}]({_quote_path(target)})"
    return f"`{target}`" if template.form == "code" else target


def _format_link_text(template_text: str, template_path: str, path: str, title: str) -> str:
    """Return `path`, its name or its stem if `template_text` shows that part of `template_path`, or else `title`."""
    name = template_text.strip("`")
    if name not in (template_path, PurePosixPath(template_path).name, PurePosixPath(template_path).stem):
        return title
    if "/" in name:
        return template_text.replace(name, path)
    return template_text.replace(name, PurePosixPath(path).name if "." in name else PurePosixPath(path).stem)


def _format_row(template_row: str, template_reference: str, reference: str, title: str, description: str) -> str:
    """Return a row with `reference` in the column of `template_reference`, and `description` in the widest other."""
    cells = [cell.strip() for cell in split_cells(template_row.strip().strip("|"))]
    reference_column = next((column for column, cell in enumerate(cells) if template_reference in cell), 0)
    row = [title] + [""] * (len(cells) - 1)
    row[reference_column] = reference
    if other_columns := [column for column in range(len(cells)) if column != reference_column]:
        row[max(other_columns, key=lambda column: len(cells[column]))] = description
    return f"| {' | '.join(row)} |"


def _quote_path(path: str) -> str:
    return re.sub(r"[ ()<>%#]", lambda match: f"%{ord(match[0]):02X}", path)
