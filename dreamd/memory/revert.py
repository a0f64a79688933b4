"""Plans and applies the inverse of any change to a memory, as hunks of whole entries that are located by content."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from dreamd.errors import StaleChangeError
from dreamd.memory.changes import Hunk, Revert
from dreamd.memory.index_lines import get_line_key, has_generated_line, remove_index_line
from dreamd.memory.models import Entry, Topic, group_blocks
from dreamd.memory.snapshot import Memory, is_archive_path
from dreamd.text import make_short_id


class _Chunk(NamedTuple):
    """An entry's text with its fields, or any other non-blank line. An empty `key` is the start or end of the file."""

    key: str
    start: int
    end: int


def plan_revert(current: Memory, expected: Memory, paths: Iterable[str]) -> list[Revert]:
    """Return the change, if any, that makes the files at `paths` in `current` equal to those in `expected`."""
    hunks = [*_diff_file(current, expected, path) for path in sorted(paths, key=is_archive_path)]
    return [Revert(hunks[0].path, tuple(hunks))] if hunks else []


def apply_revert(memory: Memory, change: Revert) -> Memory:
    """Raise `StaleChangeError` unless each hunk's old text is unchanged. A person may have pruned the archive."""
    lines = [*_load_topic(memory, hunk.path).lines for hunk in change.hunks]
    lines_by_hash = {_hash_line(line): line.rstrip("\r\n") for line in lines}
    for hunk in change.hunks:
        with suppress(*[StaleChangeError] * is_archive_path(hunk.path)):
            memory = _apply_hunk(memory, hunk, lines_by_hash)
    return memory


def _diff_file(current: Memory, expected: Memory, path: str) -> Iterator[Hunk]:
    topic = _load_topic(expected, path)
    old_keys, new_chunks = [chunk.key for chunk in _split_chunks(_load_topic(current, path))], _split_chunks(topic)
    matcher = SequenceMatcher(None, old_keys[1:-1], [chunk.key for chunk in new_chunks[1:-1]], autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            line_range = range(new_chunks[new_start].end, new_chunks[new_end + 1].start)
            scope_keys = tuple(
                _get_scope_key(entry)
                for entry in topic.entries
                if entry.end > line_range.start and entry.start < line_range.stop
            )
            new_lines = tuple(
                _hash_line(topic.lines[index]) if index in topic.sensitive_lines else topic.lines[index].rstrip("\r\n")
                for index in line_range
            )
            yield Hunk(
                path, tuple(old_keys[old_start : old_end + 2]), new_lines, get_line_key(current, path), scope_keys
            )


def _apply_hunk(memory: Memory, hunk: Hunk, lines_by_hash: Mapping[int, str]) -> Memory:
    path, topic = hunk.path, _load_topic(memory, hunk.path)
    error = StaleChangeError(f"That part of {memory.get_repo_path(path)} has changed since.")
    hashes = {line for line in hunk.new_lines if isinstance(line, int)}
    if not hashes <= lines_by_hash.keys():
        raise StaleChangeError("It restores private text that the archive does not have.")
    new_lines = [lines_by_hash[line] if isinstance(line, int) else line for line in hunk.new_lines]
    if not (chunks := _locate_hunk(topic, hunk.keys)):
        raise error
    if (chunks[0].key, chunks[-1].key) == (hunk.keys[0], hunk.keys[-1]):
        if path not in memory.files:
            return memory.create_file(path, new_lines)
        data = topic.splice_lines(chunks[0].end, chunks[-1].start, new_lines)
        is_empty = not Topic(path, data).blocks
    else:
        spliced = _splice_between_new_neighbours(topic, chunks, new_lines)
        # Between other neighbours, sensitive lines could be outside the scope of their private marker.
        if hashes or spliced is None or not _keeps_scopes(memory, memory.replace_file(path, spliced), hunk):
            raise error
        data, is_empty = (
            spliced,
            all(block.kind in ("heading", "front_matter") for block in Topic(path, spliced).blocks),
        )
    if not is_empty or path == memory.index_path:
        return memory.replace_file(path, data)
    if get_line_key(memory, path) != hunk.line_key and not has_generated_line(memory, path):
        raise StaleChangeError(f"The index line of {memory.get_repo_path(path)} has changed since.")
    return remove_index_line(memory, path).replace_file(path, None)


def _locate_hunk(topic: Topic, keys: tuple[str, ...]) -> list[_Chunk] | None:
    """Return the chunks that match `keys[1:-1]` and the chunk on each side, preferring sides that match too."""
    chunks = _split_chunks(topic)

    def count_matching_sides(window: list[_Chunk]) -> int:
        return (window[0].key == keys[0]) + (window[-1].key == keys[-1])

    windows = (chunks[index : index + len(keys)] for index in range(len(chunks) - len(keys) + 1))
    matches = [window for window in windows if tuple(chunk.key for chunk in window[1:-1]) == keys[1:-1]]
    if len(keys) == 2:  # an insertion has only its sides to match, and an empty file's sides match anywhere
        min_sides = 1 if any(keys) and topic.blocks else 2
        matches = [window for window in matches if count_matching_sides(window) >= min_sides]
    return max(matches, key=count_matching_sides, default=None)


def _splice_between_new_neighbours(topic: Topic, chunks: list[_Chunk], new_lines: list[str]) -> bytes | None:
    """Replace `chunks[1:-1]`, and derive the blank lines around them again. Return None if that is not safe."""
    new_text = "\n".join(new_lines).strip("\n")
    new_lines = new_text.split("\n") if new_text.strip() else []
    if len(chunks) == 2:
        is_restored = f"\n{new_text}\n" in "\n".join(["", *(line.rstrip("\r\n") for line in topic.lines), ""])
        return None if is_restored else topic.insert_lines(chunks[1].start, new_lines)
    start, end = chunks[1].start, chunks[-2].end
    if new_lines:
        return topic.splice_lines(start, end, new_lines)
    # A heading stays if a later entry is under it. A lead-in or a table header is a part of the text to remove.
    parent_starts = {parent.start for entry in topic.entries if entry.start >= end for parent in entry.parents}
    for block in topic.blocks:
        if start <= block.start < end and (block.start in parent_starts or block.kind == "front_matter"):
            if block.kind not in ("heading", "front_matter"):
                return None
            start = next(chunk.start for chunk in chunks if chunk.start >= block.end)
    return topic.remove_lines((start, end)) if start < end else None


def _keeps_scopes(before: Memory, after: Memory, hunk: Hunk) -> bool:
    """Return whether each entry is under the heading that it had. Under "Never", it would mean the opposite."""
    scope_keys: dict[str, set[str]] = defaultdict(set)
    for entry in before.list_entries(hunk.path):
        scope_keys[entry.text].add(_get_scope_key(entry))
    entries = after.list_entries(hunk.path)
    return all(_get_scope_key(entry) in scope_keys.get(entry.text, hunk.scope_keys) for entry in entries)


def _get_scope_key(entry: Entry) -> str:
    return make_short_id(entry.heading, entry.is_private)


def _split_chunks(topic: Topic) -> list[_Chunk]:
    group_ends = {group[0].start: group[-1].end for group in group_blocks(topic.lines, topic.blocks)}
    chunks = [_Chunk("", 0, 0)]
    for index, line in enumerate(topic.lines):
        if index >= chunks[-1].end and not line.isspace():
            end = group_ends.get(index, index + 1)
            chunks.append(_Chunk(make_short_id(*map(str.rstrip, topic.lines[index:end])), index, end))
    return [*chunks, _Chunk("", len(topic.lines), len(topic.lines))]


def _load_topic(memory: Memory, path: str) -> Topic:
    return memory.get_topic(path) if path in memory.files else Topic(path, b"")


def _hash_line(line: str) -> int:
    return int(make_short_id(line.rstrip("\r\n")), 16)
