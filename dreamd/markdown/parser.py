"""Parses markdown into blocks, text runs, links and an outline, each with its source range."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, NamedTuple

lazy import pyromark

from dreamd.markdown.front_matter import count_front_matter_lines
from dreamd.text import SENTENCE_TERMINATORS, collapse_whitespace, replace_lone_returns, split_lines

_UNICODE_BULLET = r"[•◦▪‣●・]|–(?=\s)"  # as word processors write them
BULLET = re.compile(
    rf"( {{0,3}})(?:[-*+]|\d{{1,9}}[.)])(?:[ \t\xa0]+|(?=[\r\n])|$)|( {{0,3}})(?:{_UNICODE_BULLET})[ \t\xa0]*"
)
ORDERED_ITEM = re.compile(r" {0,3}(\d{1,9})[.)]\s")

_INLINE_TAGS = frozenset(("Emphasis", "Strong", "TableCell"))
_KIND_BY_TAG: dict[str, BlockKind] = {"Item": "bullet", "TableRow": "row", "Rule": "other"}

_UNICODE_SPACE = re.compile(r"[^\S \t\r\n]")
_UNICODE_BULLET_LINE = re.compile(rf"^([ \t]*)(?:{_UNICODE_BULLET})[^\r\n]", re.MULTILINE)
_REFERENCE_OR_HTML_START = re.compile(r"\[|<(?!!--)")
_SENTENCE_END = (*SENTENCE_TERMINATORS, ":")
_LINK_DESTINATION = re.compile(rb"\][(:]\s*<?((?<=<)[^>]*|[^\s)]*)")
_IMPORT_OR_HREF_DESTINATION = re.compile(rb'(?:(?<!\S)@|\bhref=")([\w./%-]+\.md)\b')
_WIKI_DESTINATION = re.compile(rb"\[\[([^\]|\\]*)")

MAX_HEADING_LEVEL = 6
BOLD_LEVEL, LEAD_IN_LEVEL, TABLE_HEADER_LEVEL = 7, 8, 9
_MAX_BOLD_WORDS = 4
_BOLD_LINE = re.compile(r"(\*\*|__)([^*_\r\n]*[^*_\r\n.!?。:：])[:：]?\1[:：]?")

type BlockKind = Literal["front_matter", "heading", "bullet", "paragraph", "row", "code", "unclosed", "other"]
type RunKind = Literal["prose", "item", "row", "code"]


class Block(NamedTuple):
    """A top-level block, list item or table row, on lines `start:end`."""

    kind: BlockKind
    start: int
    end: int
    level: int = 0  # of a heading
    text: str = ""  # of a heading


class TextRun(NamedTuple):
    """A paragraph, an item's own text, a table row or a line of code, at characters `start:end`."""

    kind: RunKind
    start: int
    end: int
    lead_in: str | None = None  # the text before the colon that introduces the item's list
    language: str | None = None  # of code


class Link(NamedTuple):
    """The destination of a link, at UTF-8 bytes `start:end`."""

    start: int
    end: int
    is_wiki: bool


class Heading(NamedTuple):
    level: int
    text: str  # empty for a table's header
    source: str
    start: int  # its first line


class OutlineItem(NamedTuple):
    block: Block
    heading: Heading | None  # if the block is itself a heading
    parents: tuple[Heading, ...]  # outermost first


@dataclass(slots=True)
class _Node:
    tag: str
    data: Any
    start: int
    end: int
    parent: _Node | None


def parse_blocks(lines: Sequence[str]) -> list[Block]:
    """Return blocks that cover every line that is not blank, in order."""
    first_line = count_front_matter_lines(lines)
    blocks = [Block("front_matter", 0, first_line)] if first_line else []
    body = lines[first_line:]
    line_ends = list(accumulate(map(len, body)))
    text = _mask_text("".join(body))
    for node in _parse_nodes(text, include_nested=False):
        start, end = _strip_range(text, node.start, node.end)
        start, end = first_line + bisect_right(line_ends, start), first_line + bisect_right(line_ends, end - 1) + 1
        if blocks and _is_nested(lines, blocks[-1], start):
            blocks[-1] = blocks[-1]._replace(end=end)
        else:
            blocks += _build_blocks(node, lines, start, end)
    return blocks


def parse_text_runs(markdown: str) -> list[TextRun]:
    text = _mask_text(markdown)
    runs: list[TextRun] = []
    lead_ins: dict[int, str | None] = {}  # by the start offset of a list
    for node in _parse_nodes(text, include_nested=True):
        start, end = _strip_range(text, node.start, node.end)
        match node.tag:
            case "List" if runs and runs[-1].kind != "code":
                lead_ins[node.start] = read_lead_in(markdown[runs[-1].start : runs[-1].end])
            case "CodeBlock":
                runs += _split_code_lines(markdown, node)
            case "TableHead" | "TableRow":
                runs.append(TextRun("row", start, end))
            case "Heading" | "HtmlBlock":
                runs.append(TextRun("prose", start, end))
            case "Text":
                # The parser leaves out an escape, and the mask hides the letter after a bullet that has no space.
                if start and (text[start - 1] == "\\" or text[start - 1].isspace() != markdown[start - 1].isspace()):
                    start -= 1
                runs += _split_rows(markdown, _classify_text(node, start, end, text, lead_ins))
    return runs


def build_outline(
    lines: Sequence[str], blocks: Sequence[Block], is_accepted: Callable[[Heading], bool] = lambda _: True
) -> Iterator[OutlineItem]:
    """Yield each block with its ancestors. A bold line or a lead-in is a heading only if it `is_accepted`."""
    parents: tuple[Heading, ...] = ()
    for block, next_block in zip(blocks, [*blocks[1:], None], strict=False):
        heading = None
        if block.kind not in ("bullet", "row", "code"):
            heading = _read_heading("".join(lines[block.start : block.end]), block, next_block)
            if heading and block.kind != "heading" and not is_accepted(heading):
                heading = None
            end_level = heading.level if heading else LEAD_IN_LEVEL
            parents = tuple(parent for parent in parents if parent.level < end_level)
        elif block.kind != "row" and parents and parents[-1].level == TABLE_HEADER_LEVEL:
            parents = parents[:-1]
        yield OutlineItem(block, heading, parents)
        if heading:
            parents = (*parents, heading)


def find_code_lines(lines: Sequence[str], *, except_language: str | None = None) -> set[int]:
    """Return the index of each line in a fenced code block, however deeply nested, with the fences."""
    text = "".join(lines)
    if "```" not in text and "~~~" not in text:
        return set()
    line_ends = list(accumulate(map(len, lines)))
    return {
        *range(bisect_right(line_ends, node.start), bisect_right(line_ends, node.end - 1) + 1)
        for node in _parse_nodes(_mask_text(text), include_nested=True)
        if node.tag == "CodeBlock" and node.data != "Indented" and node.data["Fenced"] != except_language
    }


def find_links(markdown: str) -> list[Link]:
    """Return inline links, wikilinks, reference definitions, HTML links and `@file.md` imports, in order."""
    data = markdown.encode()
    ranges = [definition["span"] for definition in pyromark.reference_definitions(markdown).values()]
    wiki_ranges = []
    prose = bytearray(data)  # with code blanked
    for event, source in pyromark.events_with_range(markdown, options=pyromark.Options.ENABLE_WIKILINKS):
        match event:
            case {"Start": {"Link": {"link_type": "Inline"}}}:
                ranges.append(source)
            case {"Start": {"Link": {"link_type": {"WikiLink": _}}} | {"Image": {"link_type": {"WikiLink": _}}}}:
                wiki_ranges.append(source)
            case {"Code": _} | {"Start": {"CodeBlock": _}}:
                prose[source["start"] : source["end"]] = b" " * (source["end"] - source["start"])
    links = [Link(*match.span(1), False) for match in _IMPORT_OR_HREF_DESTINATION.finditer(prose)]
    for pattern, sources in ((_LINK_DESTINATION, ranges), (_WIKI_DESTINATION, wiki_ranges)):
        for source in sources:
            matches = list(pattern.finditer(data, source["start"], source["end"]))
            links += [Link(*match.span(1), pattern is _WIKI_DESTINATION) for match in matches[-1:]]
    return sorted(links)


def strip_bullet(text: str) -> str:
    text = text.strip()
    bullet = BULLET.match(text)
    return text[bullet.end() :] if bullet else text


def is_ordered_item(line: str) -> bool:
    """Return whether `line` opens an item of a numbered list."""
    return bool(ORDERED_ITEM.match(line))


def split_cells(row: str) -> list[str]:
    """Return the parts between a table row's borders, with their padding. Joined by "|", they give `row`."""
    return re.split(r"(?<!\\)\|(?![^\[|]*\]\])", row)


def read_lead_in(paragraph: str) -> str | None:
    """Return the last sentence of `paragraph` without its colon, or None if it does not end in one."""
    text = collapse_whitespace(paragraph.replace("**", ""))
    return text[:-1].rpartition(". ")[2].strip() if text.endswith((":", "：")) else None


def _mask_text(text: str) -> str:
    """Return ASCII of the same length, so that the parser's byte offsets are character offsets.

    Agents read the source, so an HTML block or a reference definition is text like any other.
    """
    text = _UNICODE_SPACE.sub(" ", replace_lone_returns(text))
    if not text.isascii():
        text = _UNICODE_BULLET_LINE.sub(r"\1- ", text).encode("ascii", "replace").decode()
    return _REFERENCE_OR_HTML_START.sub("x", text)


def _parse_nodes(text: str, *, include_nested: bool) -> list[_Node]:
    """Return the blocks in order. A "Text" node is a whole run of inline content."""
    nodes: list[_Node] = []
    open_node: _Node | None = None
    skipped_depth = 0  # of the tags that are open within `open_node`, and have no node
    for event, source in pyromark.events_with_range(text, options=pyromark.Options.ENABLE_TABLES, merge_text=True):
        kind, value = (event, None) if isinstance(event, str) else next(iter(event.items()))
        is_in_container = open_node is None or open_node.tag in ("List", "Table")
        if kind == "End" and skipped_depth:
            skipped_depth -= 1
        elif kind == "End" and open_node:
            open_node = open_node.parent
        elif skipped_depth or not (include_nested or is_in_container):
            skipped_depth += kind == "Start"
        else:
            tag, data = next(iter(value.items())) if isinstance(value, dict) else (value, None)
            node = _Node(str(tag) if kind == "Start" else kind, data, source["start"], source["end"], open_node)
            if kind == "Rule" or (kind == "Start" and tag not in _INLINE_TAGS):
                nodes.append(node)
                open_node = node if kind == "Start" else open_node
                continue
            skipped_depth += kind == "Start"
            if nodes[-1].tag == "Text" and nodes[-1].parent is open_node:
                nodes[-1].end = node.end
            elif open_node and open_node.tag in ("Paragraph", "Item", "CodeBlock"):
                node.tag = "Text"
                nodes.append(node)
    if include_nested:
        return [node for node in nodes if not (node.parent and node.parent.tag == "CodeBlock")]
    return [node for node in nodes if node.tag not in ("List", "Table")]


def _strip_range(text: str, start: int, end: int) -> tuple[int, int]:
    source = text[start:end]
    return end - len(source.lstrip()), start + len(source.rstrip())


def _is_nested(lines: Sequence[str], previous: Block, start: int) -> bool:
    """Return whether line `start` belongs to `previous`. Accept two spaces under "1. ", unlike CommonMark."""
    indents = [len(lines[index]) - len(lines[index].lstrip(" ")) for index in (previous.start, start)]
    return start < previous.end or (previous.kind == "bullet" and indents[1] >= indents[0] + 2)


def _build_blocks(node: _Node, lines: Sequence[str], start: int, end: int) -> list[Block]:
    match node.tag:
        case "Heading" if end - start == 1:
            return [Block("heading", start, end, int(node.data["level"][1]), _strip_hashes(lines[start]))]
        case "Heading" if end - start == 2 and not lines[start].rstrip().endswith(_SENTENCE_END):
            return [Block("heading", start, end, int(node.data["level"][1]), lines[start].strip())]
        case "Heading":  # "---" below a sentence is meant as a thematic break
            return [Block("paragraph", start, end - 1), Block("other", end - 1, end)]
        case "TableHead":
            return [Block("other", start, end + 1)]  # with its delimiter row
        case "CodeBlock" if node.data != "Indented" and not _is_closed(lines[start:end]):
            return [Block("unclosed", start, len(lines))]
        case "CodeBlock":
            return [Block("code", start, end)]
        case "HtmlBlock":
            return [Block("other", start, end) if "-->" in lines[end - 1] else Block("unclosed", start, len(lines))]
    return [Block(_KIND_BY_TAG.get(node.tag, "paragraph"), start, end)]


def _strip_hashes(line: str) -> str:
    """Return the text of an ATX heading. A closing sequence follows a space, so "C#" is unchanged."""
    text = line.strip().lstrip("#")
    without_closing = text.rstrip("#")
    return (without_closing if without_closing[-1:].isspace() else text).strip()


def _is_closed(fence_lines: Sequence[str]) -> bool:
    """Return whether text after the fenced block would be outside it."""
    return len(_parse_nodes(_mask_text("".join(fence_lines)) + "\ntext", include_nested=False)) > 1


def _split_code_lines(markdown: str, node: _Node) -> Iterator[TextRun]:
    lines = split_lines(markdown[node.start : node.end])
    starts = accumulate(map(len, lines), initial=node.start)
    ranges = [_strip_range(markdown, start, start + len(line)) for start, line in zip(starts, lines, strict=False)]
    language = None
    if node.data != "Indented":
        language = node.data["Fenced"]
        has_closing_fence = len(lines) > 1 and not lines[-1].strip().strip("`~> ")
        ranges = ranges[1 : len(ranges) - has_closing_fence]
    return (TextRun("code", start, end, language=language) for start, end in ranges if start < end)


def _classify_text(node: _Node, start: int, end: int, text: str, lead_ins: dict[int, str | None]) -> TextRun:
    """Return an "item" for the first text of a list item and for a quotation, which must both keep their markers."""
    container = node.parent.parent if node.parent and node.parent.tag == "Paragraph" else node.parent
    if container is None or (container.tag == "Item" and "\n" in text[container.start : start].lstrip()):
        return TextRun("prose", start, end)
    lead_in = None
    while container and not lead_in:
        lead_in = lead_ins.get(container.start) if container.tag == "List" else None
        container = container.parent
    return TextRun("item", start, end, lead_in)


def _split_rows(markdown: str, run: TextRun) -> Iterator[TextRun]:
    """Yield `run`, with each line that starts with "|" as a row. It may come from a table without a header."""
    start = run.start
    for row in re.finditer(r"(?<![^\r\n])[ \t]*(\|[^\r\n]*)", markdown[run.start : run.end]):
        yield run._replace(start=start, end=run.start + row.start())
        yield TextRun("row", run.start + row.start(1), run.start + row.end(1))
        start = run.start + row.end()
    yield run._replace(start=start)


def _read_heading(source: str, block: Block, next_block: Block | None) -> Heading | None:
    if block.kind == "heading":
        return Heading(block.level, block.text, source, block.start)
    next_kind = next_block.kind if next_block else None
    if block.kind == "other" and next_kind == "row":
        return Heading(TABLE_HEADER_LEVEL, "", source, block.start)
    if block.kind != "paragraph":
        return None
    bold = _BOLD_LINE.fullmatch(source.strip())
    if bold and len(bold[2].split()) <= _MAX_BOLD_WORDS:
        return Heading(BOLD_LEVEL, bold[2], source, block.start)
    if next_kind in ("bullet", "other") and (lead_in := read_lead_in(source)):
        return Heading(LEAD_IN_LEVEL, lead_in, source, block.start)
    return None
