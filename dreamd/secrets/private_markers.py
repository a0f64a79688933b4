"""Finds the lines of a file that a private marker applies to. An ambiguous marker gets the wider scope."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from dreamd.markdown.front_matter import read_front_matter
from dreamd.markdown.parser import MAX_HEADING_LEVEL, Block, OutlineItem, build_outline, find_code_lines
from dreamd.text import CODE_SPAN

_PRIVATE = r"(?:privat[eo]?|privé|privado|confidential|vertraulich|приватно|非公開|私密|機密)"
_SENSITIVE = rf"(?:{_PRIVATE}|secret|sensitive)(?![\w-])"
_ASSIGNMENT = r"[\"'*_]{0,3} ?[:=：]{1,2}"
_OPENERS, _CLOSERS = r"\[({（【", r"\])}）】"
_MARKER = re.compile(
    "|".join(
        (
            rf"(?<![\w/&#])(?<!\]\()[#＃](?:\[\[)?{_SENSITIVE}",  # a tag, and not a link's fragment
            rf"\[\[{_PRIVATE}\]\]|(?:<!--|%%)\W{{0,3}}{_PRIVATE}\W{{0,3}}(?:-->|%%)",
            # A label that opens or closes a line.
            rf"^[\W\d_]*+(?<=[{_OPENERS}]){_PRIVATE}[{_CLOSERS}](?!\()|[{_OPENERS}]{_PRIVATE}[{_CLOSERS}][\W_]*+$",
            rf"(?:^[-*+ ]*+@|\s@(?=\w++\W*+$)){_PRIVATE}(?![\w/-])|^[\W\d_]*+(?-i:PRIVATE|CONFIDENTIAL)\*\*",
            # A heading or a line by itself, and then a label.
            rf"^[\W\d_]*+{_PRIVATE}(?: (?:notes?|info|information|stuff|only|section))?(?:[^\w.]|_)*+$",
            rf"^[\W\d_]*+{_PRIVATE}(?: notes?)?[*_ ]*+(?:[:：!—–]|- )(?!\W*(?:true|yes|on|false|no|off|0)\b)",
            rf"(?<![^\W_])(?:sensitivity|privacy|classification|tags?|labels?){_ASSIGNMENT}.{{0,200}}?\b{_SENSITIVE}",
            rf"(?<![^\W_])(?:visibility|access|scope){_ASSIGNMENT}\W{{0,5}}{_SENSITIVE}",
            rf"(?<![^\W_])(?:is_?)?{_SENSITIVE}{_ASSIGNMENT}\W{{0,5}}(?:true|yes|y|on|1)(?!\w| \w)",
        )
    ),
    re.IGNORECASE,
)
_PRIVATE_ELEMENT = re.compile(r"<\s?(/?)\s?private(?: [^<>]{0,200})?>", re.IGNORECASE)
_HASHTAG = re.compile(r"#[\w/-]+")
# A cheap test that every marker passes.
_KEYWORDS = "privat privé privad confidential vertraulich приватно 非公開 私密 機密 secret sensitive".split()


def find_private_lines(lines: Sequence[str], blocks: Sequence[Block]) -> set[int]:
    if not _has_keyword("".join(lines)):
        return set()
    # The archive keeps retired markdown in fences. In any other code, a marker is an example.
    code_lines = find_code_lines(lines, except_language="markdown")
    prose = {
        index: CODE_SPAN.sub("code", line).strip()
        for index, line in enumerate(lines)
        if index not in code_lines and _has_keyword(line)
    }
    marked_lines = {index: line for index, line in prose.items() if _MARKER.search(_PRIVATE_ELEMENT.sub("", line))}
    fields = (f"{key}: {value}" for _, key, value in read_front_matter(lines))
    if any(map(_MARKER.search, fields)):
        return set(range(len(lines)))
    private_blocks = _find_private_blocks(list(build_outline(lines, blocks)), marked_lines) if marked_lines else []
    return {*range(block.start, block.end) for block in private_blocks} | _find_enclosed_lines(prose, len(lines))


def strip_markers(text: str) -> str:
    return "\n".join(_MARKER.sub("", _PRIVATE_ELEMENT.sub("", line)) for line in text.splitlines())


def _has_keyword(text: str) -> bool:
    folded_text = text.casefold()
    return any(keyword in folded_text for keyword in _KEYWORDS)


def _find_private_blocks(outline: list[OutlineItem], marked_lines: dict[int, str]) -> Iterator[Block]:
    """Yield each marked block and its descendants. A standalone marker applies to its section or the previous item."""
    scope_starts: set[int] = set()  # the first line of each block whose descendants are private too
    for index, (block, _, parents) in enumerate(outline):
        markers = [marked_lines[line] for line in range(block.start, block.end) if line in marked_lines]
        if not markers:
            continue
        scope_starts.add(block.start)
        is_standalone = any(map(_is_only_marker, markers))
        follows_text = index > 0 and outline[index - 1].block.kind not in ("heading", "front_matter")
        if block.kind == "bullet":
            first_line = marked_lines.get(block.start, "")
            is_standalone = bool(first_line) and _is_only_marker(first_line)
            if is_standalone and follows_text and not first_line.endswith(":"):
                scope_starts.add(outline[index - 1].block.start)
                continue
        if block.kind == "front_matter" or (is_standalone and block.kind not in ("heading", "code")):
            sections = [parent for parent in parents if 1 < parent.level <= MAX_HEADING_LEVEL]
            if not sections or index == len(outline) - 1:  # at the end of a file, it may tag the file
                yield from (item.block for item in outline)
                return
            scope_starts.add(sections[-1].start)
    is_introduced = False  # by a private paragraph
    for block, _, parents in outline:
        is_introduced &= block.kind in ("bullet", "code", "other", "row")
        if is_introduced or not scope_starts.isdisjoint([block.start, *(parent.start for parent in parents)]):
            is_introduced |= block.kind == "paragraph"
            yield block


def _is_only_marker(line: str) -> bool:
    remainder = _HASHTAG.sub("", _MARKER.sub("", line))
    return not re.search(r"[^\W\d_]", remainder) or bool(re.match(r"\W*(?:tags?|labels?)\W*:", line, re.IGNORECASE))


def _find_enclosed_lines(prose: dict[int, str], line_count: int) -> set[int]:
    """Return the lines within <private> tags. An unmatched tag extends to the end, or the start, of the file."""
    depth_changes = [0] * (line_count + 1)
    depth = 0
    for index, line in prose.items():
        for slash in _PRIVATE_ELEMENT.findall(line):
            if not slash:
                depth_changes[index] += 1
                depth += 1
            else:
                depth_changes[index + 1] -= 1
                depth_changes[0] += depth == 0
                depth = max(depth - 1, 0)
    return {index for index, open_count in enumerate(accumulate(depth_changes[:-1])) if open_count}
