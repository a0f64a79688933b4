"""The archive, which stores retired text verbatim, with its date and reason."""

from collections.abc import Iterator
from copy import replace
from typing import NamedTuple

from dreamd.markdown.escaping import escape_inline, wrap_in_fence
from dreamd.markdown.fields import normalise_field_name, read_fields
from dreamd.memory.models import Entry, LineRange, Topic
from dreamd.memory.snapshot import ARCHIVE_DIRECTORY, MAX_TOPIC_BYTES, Memory, is_archive_path
from dreamd.text import split_bare_lines

EDITED_REASON = "edited by the reviewer"
REPLACED_REASON = "replaced by note"
RETIRED_REASON = "retired by the reviewer"


class ArchiveRecord(NamedTuple):
    path: str
    line: int
    date: str
    reason: str
    entries: list[Entry]


def format_forget_reason(explanation: str) -> str:
    """Return the archive reason for a forget request. It reaches the archive only if the reviewer approves."""
    return f"{RETIRED_REASON}, on request: {explanation}" if explanation else f"{RETIRED_REASON}, on request"


def get_archive_path(memory: Memory, path: str) -> str:
    """Return the archive file for `path`. A half-full file is skipped, so that none exceeds `MAX_TOPIC_BYTES`."""
    archive_path, suffix = f"{ARCHIVE_DIRECTORY}/{path}", 1
    while archive_path in memory.reserved_paths or len(memory.files.get(archive_path, b"")) > MAX_TOPIC_BYTES // 2:
        suffix += 1
        archive_path = f"{ARCHIVE_DIRECTORY}/{path.removesuffix('.md')}.{suffix}.md"
    return archive_path


def append_to_archive(memory: Memory, path: str, raw: str, reason: str, date: str) -> Memory:
    """Append a record of `raw`, which is text from the file at `path`."""
    archive_path = get_archive_path(memory, path)
    if archive_path in memory.files:
        archive = memory.get_topic(archive_path)
    else:
        archive = Topic(archive_path, f"# Archive of {escape_inline(path)}\n".encode())
    header = [f"## {date}", f"- reason: {escape_inline(reason)}", f"- source: {escape_inline(path)}"]
    if any(entry.is_private and entry.raw in raw for entry in memory.get_topic(path).entries):
        header.insert(1, "- sensitivity: private")  # the private marker can be outside `raw`
    code_block = wrap_in_fence(split_bare_lines(raw), "markdown")
    return memory.replace_file(archive_path, archive.append_lines([*header, "", *code_block]))


def archive_lines(memory: Memory, path: str, line_ranges: list[LineRange], reason: str, date: str) -> Memory:
    """Move `line_ranges` of the file at `path` to one archive record."""
    topic = memory.get_topic(path)
    raw = "".join([*topic.lines[start:end] for start, end in line_ranges])
    return append_to_archive(memory, path, raw, reason, date).replace_file(path, topic.remove_lines(*line_ranges))


def iter_archive_records(memory: Memory) -> Iterator[ArchiveRecord]:
    for path in sorted(filter(is_archive_path, memory.files)):
        archive = memory.get_topic(path)
        heading = None
        for block in archive.blocks:
            if block.kind == "heading":
                heading = block
            elif block.kind == "code" and heading:
                fields = read_fields(archive.lines, heading.end, block.start).values
                raw = "".join(archive.lines[block.start + 1 : block.end - 1])
                entries = Topic(fields.get("source", path), raw.encode()).entries
                if "sensitivity" in fields:
                    entries = [replace(entry, is_private=True) for entry in entries]
                yield ArchiveRecord(
                    path, block.start + 1, heading.text, fields.get(normalise_field_name("reason"), ""), entries
                )
