"""Selects the entries that the morning brief quotes. No model writes any of its text."""

import re
from collections.abc import Callable, Iterable
from datetime import date, timedelta
from functools import cache
from typing import NamedTuple

from dreamd.markdown.parser import is_ordered_item
from dreamd.markdown.sentences import split_labels
from dreamd.memory.models import LEADING_DATE, Entry, is_active_context, is_shipped
from dreamd.memory.snapshot import Memory
from dreamd.text import make_slug

_MAX_SECTION_ITEMS, _MAX_RELATED_ITEMS = 5, 3
_WEEK = timedelta(days=7)
_RULE_FORMATS = ("bullet", "section", "file")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_OPEN_TASK = re.compile(r"\[ \]|TODO\b|DOING\b|NOW\b")
_QUESTIONS_HEADING = re.compile(r"\W*(?:open |unresolved |outstanding |pending )?questions?\W*", re.IGNORECASE)
_CHECKLIST_OR_MEETING = re.compile(r"check|review|\bask\b|before|meeting|minutes|transcript|faq", re.IGNORECASE)


class BriefItem(NamedTuple):
    entry: Entry
    file: str
    line: int


class BriefSection(NamedTuple):
    title: str
    items: list[BriefItem]


def build_brief(memory: Memory, today: date, search: Callable[[str], list[str]]) -> list[BriefSection]:
    """Return the non-empty sections, most urgent first. `search` maps a query to entry ids, best first."""
    remaining = [entry for entry in memory.iter_entries() if not (entry.is_sensitive or is_shipped(entry))]
    active_paths = {topic.path for topic in memory.iter_topics() if is_active_context(topic)}
    last_week, iso_today = (today - _WEEK).isoformat(), today.isoformat()
    sections = []

    def add_section(title: str, candidates: list[Entry]) -> list[Entry]:
        """Return the selected entries, and remove them from `remaining` so that none is quoted twice."""
        if entries := candidates[:_MAX_SECTION_ITEMS]:
            remaining[:] = _exclude_entries(remaining, entries)
            items = [BriefItem(entry, memory.get_repo_path(entry.path), entry.start + 1) for entry in entries]
            sections.append(BriefSection(title, items))
        return entries

    due = add_section("Due this week", _list_due_entries(remaining, today))
    tasks = add_section("In progress", _list_tasks(entry for entry in remaining if entry.path in active_paths))
    questions = _sort_newest_first(filter(_is_question, remaining))
    add_section("Open questions", sorted(questions, key=_is_urgent, reverse=True))
    recent_daily_notes = [entry for entry in remaining if _is_daily_note(entry) and _get_date(entry) >= last_week]
    daily_notes = add_section("Daily notes", _sort_newest_first(recent_daily_notes))

    query = " ".join(entry.text for entry in (*due, *tasks, *daily_notes))
    get_relevant_ids = cache(lambda: search(query) if query else [])

    def select_relevant(entries: list[Entry], limit: int) -> list[Entry]:
        entries_by_id = {entry.id: entry for entry in entries}
        return [entries_by_id[entry_id] for entry_id in get_relevant_ids() if entry_id in entries_by_id][:limit]

    for title, is_in_section in (("Projects", _is_about_project), ("People", _is_about_person)):
        entries = list(filter(is_in_section, remaining))
        relevant = select_relevant(entries, _MAX_SECTION_ITEMS)
        add_section(title, relevant + _sort_newest_first(_exclude_entries(entries, relevant)))
    recent = [entry for entry in remaining if last_week <= _get_date(entry) <= iso_today and not _is_daily_note(entry)]
    add_section("New this week", _sort_newest_first(recent))
    rules = [
        entry for entry in remaining if not (entry.log_date or entry.path in active_paths or _is_daily_note(entry))
    ]
    add_section("Bears on the work", select_relevant(rules, _MAX_RELATED_ITEMS))
    if not sections:  # nothing is current, so fall back to feedback, then other rules, then prose
        rules = _sort_newest_first(rules)
        rules.sort(key=lambda entry: (entry.type != "feedback", entry.format not in _RULE_FORMATS))
        add_section("Keep in mind", rules)
    return sections


def _list_due_entries(entries: list[Entry], today: date) -> list[Entry]:
    """Return the entries that contain a date within a week from `today`, earliest first."""
    first_date, last_date = today.isoformat(), (today + _WEEK).isoformat()

    def find_due_date(entry: Entry) -> str:
        text = LEADING_DATE.sub("", entry.text, 1) if entry.log_date else entry.text
        dates = _ISO_DATE.findall(f"{entry.fields.get('expires', '')} {text}")
        return min((due_date for due_date in dates if first_date <= due_date <= last_date), default="")

    return sorted(filter(find_due_date, entries), key=find_due_date)


def _list_tasks(entries: Iterable[Entry]) -> list[Entry]:
    """Return `entries` without introductions and questions. Undated ones come first, and open tasks among them."""
    tasks = [entry for entry in entries if not (_is_introduction(entry) or _is_question(entry))]
    return sorted(tasks, key=lambda entry: (bool(entry.log_date), not _OPEN_TASK.match(entry.text)))


def _exclude_entries(entries: list[Entry], excluded: list[Entry]) -> list[Entry]:
    excluded_identities = set(map(id, excluded))
    return [entry for entry in entries if id(entry) not in excluded_identities]


def _sort_newest_first(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: (_get_date(entry), bool(_OPEN_TASK.match(entry.text))), reverse=True)


def _get_file_slug(entry: Entry) -> str:
    return make_slug(entry.path.rpartition("/")[2][:-3])


def _get_date(entry: Entry) -> str:
    """Return the ISO date of `entry`, or "", which sorts before every date."""
    text = entry.log_date or entry.fields.get("updated") or entry.fields.get("added") or _get_file_slug(entry)
    return match[0] if (match := _ISO_DATE.match(text)) else ""


def _is_introduction(entry: Entry) -> bool:
    return entry.format == "paragraph" and entry.text[:1] in ">_"


def _is_about_project(entry: Entry) -> bool:
    return entry.type == "project" or _get_file_slug(entry) in ("project", "projects")


def _is_about_person(entry: Entry) -> bool:
    return _get_file_slug(entry) == "people" or entry.path.startswith("people/")


def _is_daily_note(entry: Entry) -> bool:
    slug = _get_file_slug(entry)
    return slug == "daily" or bool(_ISO_DATE.match(slug))


def _is_urgent(entry: Entry) -> bool:
    return "conflict" in entry.fields or "failing" in entry.fields


def _is_question(entry: Entry) -> bool:
    if _is_urgent(entry) or entry.confidence == "HUNCH" or _QUESTIONS_HEADING.fullmatch(entry.heading):
        return True
    if not entry.text.endswith(("?", "？")) or len(entry.sentences) > 1 or entry.format in ("file", "row"):
        return False
    # A question in a dialogue, a checklist, a dated record or a quotation needs no answer.
    labels = split_labels(entry.text)[0]
    has_speaker = bool(labels) and not _QUESTIONS_HEADING.fullmatch(labels[0])
    is_in_checklist = is_ordered_item(entry.raw) or any(
        map(_CHECKLIST_OR_MEETING.search, (entry.path, *entry.headings))
    )
    return not (has_speaker or is_in_checklist or entry.log_date or entry.text.startswith(("[", ">", '"', "“")))
