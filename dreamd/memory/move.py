"""Moves entries verbatim between topics, renames topics, and redirects the links to them."""

import posixpath
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import groupby, zip_longest
from operator import attrgetter
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from dreamd.errors import StaleChangeError
from dreamd.markdown.escaping import escape_inline, escape_link_text
from dreamd.markdown.parser import find_links
from dreamd.memory.archive import append_to_archive
from dreamd.memory.changes import Move, Rename
from dreamd.memory.edit import insert_log_entry
from dreamd.memory.index_lines import (
    add_index_line,
    describe_entries,
    join_subjects,
    remove_index_line,
    replace_in_index_line,
)
from dreamd.memory.models import Entry, Topic
from dreamd.memory.render import list_log_dates
from dreamd.memory.snapshot import Memory
from dreamd.text import split_bare_lines


def apply_move(memory: Memory, change: Move) -> Memory:
    path, target_path = change.path, change.target_path
    source = memory.get_topic(path)
    entries = sorted((memory.get_entry(path, entry_id) for entry_id in change.entry_ids), key=attrgetter("start"))
    lines = _copy_entry_lines(entries, source, include_headings=not change.date)
    memory = memory.replace_file(path, source.remove_lines(*((entry.start, entry.end) for entry in entries)))
    if change.date:
        return _move_to_log(memory, change, lines)

    headings = [entry.heading for entry in entries]
    memory = _remove_empty_headings(memory, path, set(headings))
    if target_path in memory.files:
        memory = memory.replace_file(target_path, memory.get_topic(target_path).append_lines(lines))
    else:
        header = [*_copy_front_matter(source, change), f"# {escape_inline(change.title)}", ""]
        memory = memory.create_file(target_path, header + lines)
        description = change.description or describe_entries(memory.list_entries(target_path), change.purpose)
        # The index lists the parts of a split in order, below the topic that they came from.
        previous_path = change.after if memory.get_index_entry(change.after) else path
        memory = add_index_line(
            memory, target_path, change.title, description or join_subjects(headings), previous_path
        )

    source = memory.get_topic(path)
    if source.entries or not change.close_date:
        return _redirect_links(memory, path, target_path, set(headings) - {block.text for block in source.headings})
    if len(source.blocks) > 1:  # more than the title is left
        memory = append_to_archive(memory, path, source.source.text, f"merged into {target_path}", change.close_date)
    return _redirect_links(remove_index_line(memory, path).replace_file(path, None), path, target_path)


def apply_rename(memory: Memory, change: Rename) -> Memory:
    path, target_path = change.path, change.target_path
    topic = memory.get_topic(path)
    if target_path != path and memory.find_free_path(target_path) != target_path:
        raise StaleChangeError(f"{memory.get_repo_path(target_path)} exists already.", "Merge the two topics instead.")
    data = memory.files[path]
    if heading := topic.title_heading:
        data = topic.splice_lines(heading.start, heading.end, [f"# {escape_inline(change.title)}"])
    entry = memory.get_index_entry(path)
    if entry and entry.match["label"] in (escape_link_text(topic.title), topic.stem, path):
        memory = replace_in_index_line(memory, path, f"[{entry.match['label']}]", f"[{escape_link_text(change.title)}]")
    elif entry and entry.form in ("code", "bare"):
        memory = replace_in_index_line(memory, path, path, target_path)
    return _redirect_links(memory.replace_file(path, None).replace_file(target_path, data), path, target_path)


@lru_cache(maxsize=100_000)  # each new entry is checked against every title of its topic
def make_anchor(heading: str) -> str:
    """Return the URL fragment that GitHub and most editors generate for `heading`."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def _copy_entry_lines(entries: list[Entry], source: Topic, *, include_headings: bool) -> list[str]:
    """Return the lines of `entries`. With `include_headings`, untitled entries keep the heading that scopes them."""
    lines: list[str] = []
    for heading, group in groupby(entries, key=attrgetter("heading")):
        for index, entry in enumerate(group):
            if include_headings and index == 0 and entry.format != "section" and heading not in ("", source.title):
                lines += ["", f"## {heading}"]
            if entry.format != "bullet" or index == 0:
                lines.append("")
            lines += split_bare_lines(entry.raw)
    return lines[1:]


def _copy_front_matter(source: Topic, change: Move) -> list[str]:
    """Return the front matter of `source`, with the name and title of the new topic."""
    if not source.front_matter:
        return []
    stem, title = PurePosixPath(change.target_path).stem, escape_inline(change.title)
    new_values = {"name": stem, "id": stem, "title": title, "description": title}
    lines = []
    for line in source.lines[: source.blocks[0].end]:
        key = line.partition(":")[0]
        lines.append(f"{key}: {new_values[key]}" if key in new_values else line.rstrip("\r\n"))
    return [*lines, ""]


def _move_to_log(memory: Memory, change: Move, lines: list[str]) -> Memory:
    path, date = change.target_path, change.date
    if path not in memory.files:
        memory = memory.create_file(path, [f"# {escape_inline(change.title)}", "", f"## {date}", "", *lines])
        return add_index_line(memory, path, change.title, change.description, change.path)
    log = memory.get_topic(path)
    if list_log_dates(log):
        return memory.replace_file(path, insert_log_entry(log, date, "Shipped", lines))
    return memory.replace_file(path, log.append_lines([f"## {date} — Shipped", "", *lines]))


def _remove_empty_headings(memory: Memory, path: str, titles: set[str]) -> Memory:
    topic = memory.get_topic(path)
    line_ranges = [
        (block.start, block.end)
        for block, next_block in zip_longest(topic.blocks, topic.blocks[1:])
        if block.level > 1 and block.text in titles and (next_block is None or 0 < next_block.level <= block.level)
    ]
    return memory.replace_file(path, topic.remove_lines(*line_ranges)) if line_ranges else memory


def _redirect_links(memory: Memory, old_path: str, new_path: str, headings: Collection[str] | None = None) -> Memory:
    """Point links to `old_path` at `new_path`: all of them, or only those to `headings`."""
    anchors = None if headings is None else set(map(make_anchor, headings))
    old_name = _normalise_wiki_name(posixpath.basename(old_path))
    for path in memory.live_paths:
        source = memory.get_topic(path).source
        if path != old_path and old_name not in unquote(source.text).casefold():
            continue
        data = source.text.encode()
        for link in reversed(find_links(source.text)):
            target, hash_sign, anchor = data[link.start : link.end].decode().partition("#")
            if anchors is not None and make_anchor(unquote(anchor)) not in anchors:
                continue
            redirect_target = _redirect_wiki_target if link.is_wiki else _redirect_path_target
            if new_target := redirect_target(target, path, old_path, new_path, memory.directory):
                data = data[: link.start] + f"{new_target}{hash_sign}{anchor}".encode() + data[link.end :]
        if data.decode() != source.text:
            memory = memory.replace_file(path, source.encode_text(data.decode()))
    return memory


def _redirect_wiki_target(target: str, path: str, old_path: str, new_path: str, memory_directory: str) -> str | None:
    """Return the new target of a wikilink to `old_path`. Editors resolve one by path suffix, in any letter case."""
    if not _normalise_wiki_name(f"/{memory_directory}/{old_path}").endswith(f"/{_normalise_wiki_name(target or path)}"):
        return None
    return posixpath.basename(new_path).removesuffix(".md")


def _redirect_path_target(target: str, path: str, old_path: str, new_path: str, memory_directory: str) -> str | None:
    """Return the new target of a link in the file at `path`, if `target` resolves to `old_path`."""
    directory, old_target, new_target = (
        posixpath.normpath(f"/{memory_directory}/{name}") for name in (posixpath.dirname(path), old_path, new_path)
    )
    resolved_target = posixpath.normpath(posixpath.join(directory, unquote(target) or posixpath.basename(path)))
    if old_target not in (resolved_target, f"{resolved_target}.md"):
        return None
    return quote(new_target if target.startswith("/") else posixpath.relpath(new_target, directory))


def _normalise_wiki_name(path: str) -> str:
    return path.strip().casefold().removesuffix(".md")
