"""Lint rules for whole files: their encoding, their size and their finished work."""

from collections import Counter
from collections.abc import Iterator
from copy import replace

from dreamd.lint.findings import Finding, LintContext
from dreamd.markdown.parser import is_ordered_item
from dreamd.memory.changes import ArchiveTail, ArchiveTopic, ConvertToUtf8, Move
from dreamd.memory.models import DONE_LABEL, Entry, Topic, is_active_context, is_shipped
from dreamd.memory.render import list_log_dates
from dreamd.memory.snapshot import Memory
from dreamd.migrations import LEGACY_CODEC

_MAX_TOPIC_ENTRIES = 40
_MAX_DOMINANT_TOPIC_ENTRIES = 15  # for a topic that has over a third of all entries


def find_unreadable_files(context: LintContext) -> Iterator[Finding]:
    for path, error in context.memory.read_errors.items():
        yield replace(context.flag_line(path, 0, "unreadable", "dreamd leaves this file out"), fix=error)


def find_legacy_encodings(context: LintContext) -> Iterator[Finding]:
    problem = "it is not UTF-8, and is read as Windows-1252"
    for path, data in context.memory.files.items():
        if not data.isascii() and context.memory.get_topic(path).source.codec == LEGACY_CODEC:
            yield context.flag_line(path, 0, "legacy-encoding", problem, ConvertToUtf8(path))


def lint_topics(context: LintContext) -> Iterator[Finding]:
    max_bytes = context.settings.topic_kilobytes * 1000
    for topic in context.memory.iter_topics():
        if _is_finished_project(topic):
            archive = ArchiveTopic(topic.path, "the project is finished", context.today)
            yield context.flag_line(topic.path, 0, "finished-project", "this project is finished", archive)
        elif is_active_context(topic):
            yield from _lint_active_context(context, topic)
        elif len(context.memory.files[topic.path]) > max_bytes:
            rule = "heavy-log" if list_log_dates(topic) else "topic-size"
            # Half the budget, so that the log is not trimmed again next week.
            cutoff_date = _find_cutoff_date(topic, max_bytes // 2)
            trim = ArchiveTail(topic.path, cutoff_date, context.today) if cutoff_date else None
            yield context.flag_line(topic.path, 0, rule, f"it is over the budget of {max_bytes // 1000} KB", trim)
        elif is_generated_topic(topic) and is_crowded(context, topic):
            yield build_crowded_finding(context, topic)


def is_generated_entry(entry: Entry) -> bool:
    return entry.format == "section" and entry.fields.get("source", "").startswith("note ")


def is_generated_topic(topic: Topic) -> bool:
    """Return whether dreamd wrote every entry of `topic`, so that regrouping it loses no person's order."""
    return bool(topic.entries) and all(map(is_generated_entry, topic.entries))


def is_crowded(context: LintContext, topic: Topic) -> bool:
    entry_count = len(topic.entries)
    is_dominant = entry_count > _MAX_DOMINANT_TOPIC_ENTRIES and entry_count * 3 > len(context.entries)
    is_too_large = len(context.memory.files[topic.path]) > context.settings.topic_kilobytes * 1000
    return is_dominant or is_too_large or entry_count > _MAX_TOPIC_ENTRIES


def build_crowded_finding(context: LintContext, topic: Topic) -> Finding:
    return context.flag_line(topic.path, 0, "crowded-topic", "it holds too much for one index line")


def _is_finished_project(topic: Topic) -> bool:
    entry_status = topic.entries[0].fields.get("status", "") if len(topic.entries) == 1 else ""
    return topic.type == "project" and bool(DONE_LABEL.fullmatch(topic.front_matter.get("status") or entry_status))


def _lint_active_context(context: LintContext, topic: Topic) -> Iterator[Finding]:
    if shipped := [entry for entry in topic.entries if is_shipped(entry) and _may_move(entry, topic)]:
        entry_ids = tuple(entry.id for entry in shipped)
        description = "what was decided and shipped, and when"
        move = Move(topic.path, entry_ids, _find_decision_log(context.memory), "Decisions", description, context.today)
        problem = f"entry {shipped[0].id} has shipped, and so have any others that are ticked off"
        yield context.flag_line(topic.path, shipped[0].start, "shipped-items", problem, move)
    max_lines = context.settings.active_context_lines
    if len(topic.lines) > max_lines:
        problem = f"{len(topic.lines)} lines, and a page is {max_lines}"
        yield context.flag_line(topic.path, max_lines, "active-context-size", problem)


def _may_move(entry: Entry, topic: Topic) -> bool:
    """A step belongs to its list, and a ✅ beside a ❌ means "do this", not "done"."""
    if entry.format in ("row", "file"):
        return False
    if DONE_LABEL.fullmatch(entry.heading):
        return True
    has_prohibition = any(other.heading == entry.heading and other.text.startswith("❌") for other in topic.entries)
    return not is_ordered_item(entry.raw) and not (has_prohibition and entry.text.startswith("✅"))


def _find_decision_log(memory: Memory) -> str:
    """Return the path of the decision log, or a free path for a new one."""
    paths = (path for path in memory.topic_paths if "decision" in path.lower() and not memory.get_topic(path).is_record)
    return next(paths, None) or memory.find_free_path("decisions.md")


def _find_cutoff_date(topic: Topic, max_bytes: int) -> str | None:
    """Return the newest log date that does not fit in `max_bytes` with all later ones. The latest always fits."""
    sizes: Counter[str] = Counter()
    end = len(topic.lines)
    for start, date in reversed(list_log_dates(topic)):
        sizes[date] += len("".join(topic.lines[start:end]).encode())
        end = start
    total_bytes = 0
    for index, date in enumerate(sorted(sizes, reverse=True)):
        total_bytes += sizes[date]
        if index and total_bytes > max_bytes:
            return date
    return None
