"""Lint rules for the index, and for the instruction files that agents load with it."""

import os
import posixpath
import re
from collections.abc import Iterator
from copy import replace

from dreamd.clock import parse_log_date
from dreamd.git.worktree import is_ignored
from dreamd.lint.file_rules import is_generated_entry
from dreamd.lint.findings import Finding, LintContext, build_finding, find_parent_directories
from dreamd.memory import index_lines
from dreamd.memory.changes import AddIndexLine, EditIndexLine, RemoveIndexLine, Unpin
from dreamd.memory.index import MAX_LOADED_BYTES, MAX_LOADED_LINES, Index, IndexEntry
from dreamd.memory.models import Entry, Topic
from dreamd.memory.snapshot import Memory
from dreamd.memory.titles import extract_subject
from dreamd.memory.top_rules import build_pin, count_rule_characters, find_outdated_rules
from dreamd.search.tokenizer import find_uncommon_stems, is_filler, split_stems
from dreamd.text import truncate_text

# These could describe any file, so they do not tell an agent when to open one.
_VAGUE_STEMS = split_stems(
    "misc miscellaneous stuff things notes info information general various other details about related useful"
)


def lint_index(context: LintContext) -> Iterator[Finding]:
    if index := context.memory.index:
        for linter in (_lint_size, _lint_links, _lint_generated_lines, _lint_manual_lines, _lint_unlisted_topics):
            yield from linter(context, index)


def lint_top_rules(context: LintContext) -> Iterator[Finding]:
    """No finding quotes a rule, since a person may have deleted its words or made them private."""
    memory, max_characters = context.memory, context.settings.top_rules_characters
    if not (index := memory.index):
        return
    for rule, entry in find_outdated_rules(memory).items():
        if entry:
            problem, pin = f"top rule {rule.key} differs from its entry", build_pin(entry, rule)
            yield replace(context.flag_line(index.file.path, rule.start, "outdated-pin", problem, pin), entry=entry)
        else:
            problem = f"the entry of top rule {rule.key} is deleted or can no longer be pinned"
            yield context.flag_line(index.file.path, rule.start, "outdated-pin", problem, Unpin(rule.path, rule.key))
    if (character_count := count_rule_characters(memory)) > max_characters:
        problem = f"the top rules have {character_count:,} characters, and the budget is {max_characters:,}"
        yield context.flag_line(index.file.path, index.top_rules[0].start, "top-rules-size", problem)


def lint_instruction_files(context: LintContext) -> Iterator[Finding]:
    max_lines = context.settings.instruction_lines
    paths = [path for path in ("CLAUDE.md", "AGENTS.md") if path in context.repo.files]
    for path, text in context.repo.read_texts(paths).items():
        if (line_count := text.count("\n")) > max_lines:
            problem = f"{line_count} lines are loaded into every conversation, and the budget is {max_lines}"
            yield build_finding(path, max_lines, "instructions-size", problem)


def _lint_size(context: LintContext, index: Index) -> Iterator[Finding]:
    path, line_count, max_lines = index.file.path, len(index.file.lines), context.settings.index_lines
    if (cutoff := index.find_first_unloaded_line()) is not None:
        limit = f"{MAX_LOADED_LINES} lines or {MAX_LOADED_BYTES // 1000} KB"
        problem = f"lines {cutoff + 1} to {line_count} are past the {limit} that Claude Code loads"
        yield context.flag_line(path, cutoff, "index-cut-off", problem)
    elif line_count > max_lines:
        yield context.flag_line(path, max_lines, "index-size", f"{line_count} lines, and the budget is {max_lines}")


def _lint_links(context: LintContext, index: Index) -> Iterator[Finding]:
    memory = context.memory
    for link in index.entries:
        if link.path is None and _is_dead_link(context, index, link):
            remove = RemoveIndexLine(link.target, context.today) if _may_remove_line(memory, index, link) else None
            yield context.flag_line(index.file.path, link.start, "dead-link", f"{link.target} does not exist", remove)
        elif link.is_listing and link.path in memory.topic_paths:
            names = f"{memory.get_topic(link.path).stem.replace('_', ' ')} {link.target}"
            if _is_vague(f"{link.description} {link.match['label'] or ''}", names):
                problem = f"the line for {link.path} says no more than its name"
                yield context.flag_line(index.file.path, link.start, "vague-index-line", problem)


def _is_dead_link(context: LintContext, index: Index, link: IndexEntry) -> bool:
    """Return whether the target of `link` is missing. Outside the memory, only a deleted file is known to be."""
    memory, repo = context.memory, context.repo
    target = posixpath.normpath(link.target)
    repo_path = memory.get_repo_path(target)
    # A target can be relative to the memory directory or to the repository root.
    if target in memory.reserved_paths or repo.has_path(repo_path) or repo.has_path(target.lstrip("/")):
        return False
    if target.startswith(("..", "/", "~")):
        return link.form == "link" and posixpath.normpath(repo_path) in repo.deleted_paths
    markdown_path = memory.get_repo_path(f"{target.removesuffix('.md')}.md")
    if os.path.lexists(repo.git.directory / markdown_path) or is_ignored(repo.git, markdown_path):
        return False  # not committed yet, or local to each clone
    if link.form == "wiki":
        name = posixpath.basename(markdown_path).lower()
        return all(posixpath.basename(path).lower() != name for path in (*repo.files, *memory.reserved_paths))
    # A bare name is a link only in an index that lists its topics in that form.
    is_form_used = any(other.form == link.form for other in index.entries_by_path.values())
    return link.form == "link" or (link.is_listing and is_form_used and "/" not in target)


def _may_remove_line(memory: Memory, index: Index, link: IndexEntry) -> bool:
    """Return whether the line of `link` has no other link and is not a sentence, and its file has not moved."""
    is_only_link = all(other is link or other.start != link.start for other in index.entries)
    is_sentence = re.match(r"\**\s*[^\W\d]", link.match.string[link.match.end() :])
    has_moved = _get_file_stem(link.target) in map(_get_file_stem, memory.topic_paths)
    return link.is_listing and is_only_link and not is_sentence and not has_moved


def _lint_generated_lines(context: LintContext, index: Index) -> Iterator[Finding]:
    """A generated line becomes outdated when a person adds, retitles or deletes an entry."""
    memory = context.memory
    for path, link in index.entries_by_path.items():
        is_generated = index_lines.get_line_key(memory, path) in memory.generated_line_keys
        if not is_generated or index_lines.is_line_current(memory, path):
            continue
        if description := index_lines.build_current_description(memory, path):
            problem = f"the line for {path} no longer lists what is in it"
            edit = EditIndexLine(path, link.description, description, context.today)
            yield context.flag_line(index.file.path, link.start, "outdated-line", problem, edit)


def _lint_manual_lines(context: LintContext, index: Index) -> Iterator[Finding]:
    """dreamd does not update a person's line, so report the generated entries that share no word with it."""
    memory = context.memory
    for path, link in index.entries_by_path.items():
        if path not in memory.topic_paths or index_lines.has_generated_line(memory, path):
            continue
        line_stems = find_uncommon_stems(link.match.string)
        entries = [entry for entry in memory.list_entries(path) if is_generated_entry(entry) and _may_list(entry)]
        uncovered = [entry for entry in entries if line_stems.isdisjoint(split_stems(f"{entry.heading} {entry.text}"))]
        if uncovered:
            subjects = index_lines.join_subjects([entry.heading for entry in uncovered])
            problem = f"the line for {path} does not cover {subjects}"
            yield context.flag_line(index.file.path, link.start, "uncovered-entries", problem)


def _lint_unlisted_topics(context: LintContext, index: Index) -> Iterator[Finding]:
    memory = context.memory
    linked_paths = {link.path for link in index.entries if link.path}
    # A dead link with the right file name is reported as that.
    dead_stems = {_get_file_stem(link.target) for link in index.entries if link.path is None}
    paths = [path for path in memory.topic_paths if path not in linked_paths and _get_file_stem(path) not in dead_stems]
    if not paths:
        return
    indirect_paths = {*_iter_listed_paths(memory, path) for path in linked_paths}
    lists_daily_logs = any(map(parse_log_date, index.entries_by_path))
    for path in paths:
        topic = memory.get_topic(path)
        if path in indirect_paths or _is_mentioned(path, index) or not _needs_line(memory, topic, lists_daily_logs):
            continue
        description = _describe_topic(memory, topic)
        add = None if _is_vague(description) else AddIndexLine(path, description)
        yield context.flag_line(path, 0, "unlisted-topic", "the index does not list this topic", add)


def _iter_listed_paths(memory: Memory, path: str) -> Iterator[str]:
    """Yield the files that the topic at `path` lists in turn, as an index of decisions does."""
    for link in Index(memory.get_topic(path), memory.files.keys(), memory.directory).entries:
        if link.is_listing:
            yield link.path or posixpath.normpath(posixpath.join(posixpath.dirname(path), link.target))


def _is_mentioned(path: str, index: Index) -> bool:
    """Return whether `index` has an `@` import of `path`, a link to it without `.md`, or one of its directories."""
    patterns = [rf"@(?:\./)?{re.escape(path)}", rf"\]\((?:\./)?{re.escape(path.removesuffix('.md'))}\)"]
    patterns += [rf"(?<![\w-]){re.escape(directory)}/(?![\w-])" for directory in find_parent_directories([path])]
    return bool(re.search("|".join(patterns), index.file.source.text))


def _needs_line(memory: Memory, topic: Topic, lists_daily_logs: bool) -> bool:
    stem = _get_file_stem(topic.path)
    is_exempt = stem.strip("_") == "template" or (parse_log_date(topic.path) and not lists_daily_logs)
    if is_exempt or topic.is_private or not topic.entries:
        return False
    # At the repository root, files such as INSTALL.md are beside the topics.
    return memory.directory != "." or any(entry.format == "file" or entry.confidence for entry in topic.entries)


def _describe_topic(memory: Memory, topic: Topic) -> str:
    """Return the description of `topic`, or else its entries' titles, headings or subjects, or else its title."""
    description = truncate_text(memory.get_shareable_description(topic.path), index_lines.MAX_DESCRIPTION_WIDTH)
    if description := description or index_lines.describe_entries(topic.entries):
        return description
    entries = filter(_may_list, topic.entries)
    subjects = [entry.headings[-1] if entry.headings else extract_subject(entry.text) for entry in entries]
    return index_lines.join_subjects(subjects) if subjects else topic.title


def _is_vague(description: str, names: str = "") -> bool:
    """Return whether `description` has only filler, vague words and the words of `names`."""
    stems = {stem for stem in split_stems(description) if not is_filler(stem)}
    return stems <= {*_VAGUE_STEMS, *split_stems(names)}


def _may_list(entry: Entry) -> bool:
    return entry.confidence != "HUNCH" and "conflict" not in entry.fields and not entry.is_sensitive


def _get_file_stem(path: str) -> str:
    return posixpath.basename(path).lower().removesuffix(".md")
