"""Applies changes to a memory snapshot."""

import posixpath
from collections.abc import Iterable
from itertools import pairwise
from pathlib import PurePosixPath

from dreamd.errors import StaleChangeError
from dreamd.markdown.escaping import escape_link_text
from dreamd.memory import changes
from dreamd.memory.archive import append_to_archive, archive_lines, get_archive_path
from dreamd.memory.conflicts import find_conflict_target, find_conflict_target_among, list_conflict_entries
from dreamd.memory.edit import add_entry, amend_entry, replace_entry, rewrite_entry, set_fields
from dreamd.memory.index_lines import (
    add_index_line,
    describe_entries,
    has_generated_line,
    join_subjects,
    refresh_index_line,
    replace_in_index_line,
)
from dreamd.memory.models import Entry
from dreamd.memory.move import apply_move, apply_rename
from dreamd.memory.render import detect_memory_style, list_log_dates, render_record, render_topic
from dreamd.memory.revert import apply_revert
from dreamd.memory.snapshot import Memory
from dreamd.memory.titles import build_opening_title, describe_fact, extract_subject
from dreamd.memory.top_rules import apply_pin_change, follow_pinned_entries


def apply_changes(memory: Memory, planned_changes: Iterable[changes.Change]) -> Memory:
    for change in planned_changes:
        updated = _apply_change(memory, change)
        paths = [change.path]
        if isinstance(change, changes.Replace | changes.Amend | changes.Rewrite | changes.Retire):
            updated = _clear_stale_markers(updated, [memory.get_entry(change.path, change.entry_id)])
        elif isinstance(change, changes.Move):
            paths.append(change.target_path)
        elif isinstance(change, changes.Revert):
            paths = sorted({hunk.path for hunk in change.hunks}.intersection(memory.topic_paths))
            updated = _clear_stale_markers(updated, [*memory.list_entries(path) for path in paths])
        for path in paths:
            updated = refresh_index_line(memory, updated, path)
        memory = follow_pinned_entries(memory, updated)
    return memory


def _apply_change(memory: Memory, change: changes.Change) -> Memory:  # noqa: C901 (one case for each type)
    match change:
        case changes.Add():
            return add_entry(memory, change) if change.path in memory.files else _create_topic(memory, change)
        case changes.Replace():
            return replace_entry(memory, change)
        case changes.Amend():
            return amend_entry(memory, change)
        case changes.Rewrite():
            return rewrite_entry(memory, change)
        case changes.Revert():
            return apply_revert(memory, change)
        case changes.Retire():
            return _retire_entry(memory, change)
        case changes.SetFields():
            return set_fields(memory, memory.get_entry(change.path, change.entry_id), change.fields)
        case changes.Move():
            return apply_move(memory, change)
        case changes.Rename():
            return apply_rename(memory, change)
        case changes.ArchiveTopic():
            return _archive_topic(memory, change)
        case changes.ArchiveTail():
            return _archive_tail(memory, change)
        case changes.ConvertToUtf8():
            return memory.replace_file(change.path, memory.get_topic(change.path).source.text.encode())
        case changes.AddIndexLine():
            return add_index_line(memory, change.path, memory.get_topic(change.path).title, change.description)
        case changes.EditIndexLine():
            return _edit_index_line(memory, change)
        case changes.RemoveIndexLine():
            return _remove_dead_index_line(memory, change)
        case changes.Pin() | changes.Unpin():
            return apply_pin_change(memory, change)


def _clear_stale_markers(memory: Memory, old_entries: list[Entry]) -> Memory:
    """Remove each conflict marker that quotes text just removed from `old_entries`, to hide the old value."""
    for entry in reversed(list_conflict_entries(memory)):
        marker = entry.fields["conflict"]
        if find_conflict_target_among(old_entries, marker) and not find_conflict_target(memory, marker, entry):
            memory = set_fields(memory, entry, {"conflict": ""})
    return memory


def _create_topic(memory: Memory, change: changes.Add) -> Memory:
    """Create a topic and its index line. The line is derived now, so it has no text that a reviewer removed."""
    path, fact = change.path, change.fact
    if not change.title:
        raise StaleChangeError(f"{memory.get_repo_path(path)} does not exist.")
    style = detect_memory_style(memory)
    if style.format == "file":
        records = [topic for topic in memory.iter_topics() if topic.is_record]
        template = next((record for record in records if record.type == fact.type), records[0])
        memory = memory.create_file(path, render_record(fact, template, PurePosixPath(path).stem))
    else:
        memory = memory.create_file(path, render_topic(fact, change.title, style))
    if memory.get_index_entry(path):  # a user deleted the topic, but not its index line
        return memory
    if style.format == "file":
        return add_index_line(memory, path, fact.title, describe_fact(fact), change.near_id)
    subject = extract_subject(fact.title) if fact.title == build_opening_title(fact.text) else fact.title
    description = describe_entries(memory.list_entries(path), change.purpose) or join_subjects(
        [subject or change.title]
    )
    return add_index_line(memory, path, change.title, description, change.near_id)


def _retire_entry(memory: Memory, change: changes.Retire) -> Memory:
    entry = memory.get_entry(change.path, change.entry_id)
    if entry.format == "file":
        return _archive_topic(memory, change)
    return archive_lines(memory, change.path, [(entry.start, entry.end)], change.reason, change.date)


def _archive_topic(memory: Memory, change: changes.ArchiveTopic | changes.Retire) -> Memory:
    path, date = change.path, change.date
    memory = append_to_archive(memory, path, memory.get_topic(path).source.text, change.reason, date)
    if entry := memory.get_index_entry(path):
        memory = archive_lines(memory, entry.file.path, [(entry.start, entry.end)], "its topic was archived", date)
    return memory.replace_file(path, None)


def _archive_tail(memory: Memory, change: changes.ArchiveTail) -> Memory:
    log = memory.get_topic(change.path)
    dates = dict(list_log_dates(log))
    level = min((heading.level for heading in log.headings if heading.start in dates), default=0)
    sections = pairwise([*(heading.start for heading in log.headings if heading.level <= level), len(log.lines)])
    old_sections = [(start, end) for start, end in sections if start in dates and dates[start] <= change.before]
    if not old_sections:
        raise StaleChangeError(f"{memory.get_repo_path(log.path)} has no entries dated {change.before} or earlier.")
    link = posixpath.relpath(get_archive_path(memory, log.path), posixpath.dirname(log.path) or ".")
    memory = archive_lines(memory, log.path, old_sections, "the old tail of a long log", change.date)
    log = memory.get_topic(log.path)
    link_line = f"Older entries are in [the archive](<{link}>)."
    if link_line in log.source.text:
        return memory
    return memory.replace_file(log.path, log.insert_lines(min(*dates, len(log.lines)), [link_line]))


def _edit_index_line(memory: Memory, change: changes.EditIndexLine) -> Memory:
    """Edit an index line and archive its old text, unless it is a generated line, which contains no fact."""
    entry = memory.get_index_entry(change.path)
    updated = replace_in_index_line(memory, change.path, change.old, escape_link_text(change.new))
    if not entry or updated is memory or has_generated_line(memory, change.path):
        return updated
    return append_to_archive(updated, entry.file.path, entry.raw, "its topic changed", change.date)


def _remove_dead_index_line(memory: Memory, change: changes.RemoveIndexLine) -> Memory:
    for entry in memory.index.entries if memory.index else ():
        if entry.is_listing and entry.path is None and entry.target == change.path:
            reason = "it listed a file that does not exist"
            return archive_lines(memory, entry.file.path, [(entry.start, entry.end)], reason, change.date)
    raise StaleChangeError(f"The index has no dead line for {change.path}.")
