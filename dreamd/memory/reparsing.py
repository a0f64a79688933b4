"""Incremental parsing, so that the cost of an edit does not grow with the size of its topic."""

from bisect import bisect_left
from collections.abc import Iterable
from operator import attrgetter

from dreamd.markdown.front_matter import count_front_matter_lines
from dreamd.markdown.parser import Block
from dreamd.memory.models import Entry, Topic

_MIN_ENTRY_COUNT = 8
_MARGIN = 2  # entries that are parsed again on each side of the edit


def reuse_parse(old: Topic, new: Topic) -> None:
    """Fill the cache of `new` from its previous version `old`, parsing only a window around the changed lines.

    The window is parsed alone, below its headings. Nothing is reused if an entry at its boundary parses differently,
    or if an id or the front matter could change.
    """
    entries = old.cached_entries or []
    if len(entries) < _MIN_ENTRY_COUNT:
        return
    prefix_count = _count_equal_lines(old.lines, new.lines)
    suffix_count = _count_equal_lines(reversed(old.lines[prefix_count:]), reversed(new.lines[prefix_count:]))
    front_matter_count = count_front_matter_lines(old.lines)
    if prefix_count < front_matter_count or count_front_matter_lines(new.lines) != front_matter_count:
        return
    first_index = max(bisect_left(entries, prefix_count, key=attrgetter("end")) - _MARGIN, 0)
    last_index = bisect_left(entries, len(old.lines) - suffix_count, key=attrgetter("start")) + _MARGIN
    has_suffix = last_index < len(entries)
    start, context_lines = 0, []
    if first_index:
        start = entries[first_index].start
        context_lines = [*old.lines[:front_matter_count], *(parent.source for parent in entries[first_index].parents)]
    end = entries[last_index].end if has_suffix else len(old.lines)

    line_delta = len(new.lines) - len(old.lines)
    window = Topic(new.path, "".join(["\ufeff", *context_lines, *new.lines[start : end + line_delta]]).encode())
    offset = end + line_delta - len(window.lines)
    reparsed = [entry.shift_lines(offset) for entry in window.entries if entry.start + offset >= start]
    if len(reparsed) < _MARGIN:
        return
    if first_index and not _is_boundary_unchanged(entries[first_index], reparsed[0], 0):
        return
    if has_suffix and not _is_boundary_unchanged(entries[last_index], reparsed[-1], line_delta):
        return
    entries_above, entries_below = entries[:first_index], entries[last_index + 1 :]
    window_identities = set(map(_get_identity, entries[first_index : last_index + 1] + reparsed))
    if not window_identities.isdisjoint(map(_get_identity, entries_above + entries_below)):
        return

    start_index, end_index = (bisect_left(old.blocks, line, key=attrgetter("start")) for line in (start, end))
    window_blocks = _shift_blocks((block for block in window.blocks if block.start + offset >= start), offset)
    new.cached_blocks = old.blocks[:start_index] + window_blocks + _shift_blocks(old.blocks[end_index:], line_delta)
    new.cached_entries = entries_above + reparsed + [entry.shift_lines(line_delta) for entry in entries_below]


def _count_equal_lines(old_lines: Iterable[str], new_lines: Iterable[str]) -> int:
    return [*map(str.__eq__, old_lines, new_lines, strict=False), False].index(False)


def _is_boundary_unchanged(old: Entry, new: Entry, offset: int) -> bool:
    """Return whether `new` is `old`, shifted by `offset`. A private marker can extend past the window, so it fails."""
    old_key, new_key = (
        (entry.id, entry.raw, entry.heading, entry.headings, [parent[:2] for parent in entry.parents])
        for entry in (old, new)
    )
    return not (old.is_private or new.is_private) and old.start + offset == new.start and old_key == new_key


def _get_identity(entry: Entry) -> str:
    return entry.fields.get("note") or entry.text


def _shift_blocks(blocks: Iterable[Block], offset: int) -> list[Block]:
    return [Block(kind, start + offset, end + offset, level, text) for kind, start, end, level, text in blocks]
