"""Generates a topic's description, "When PURPOSE: SUBJECTS", and adds, updates and removes its index line."""

import re
from functools import lru_cache

from dreamd.errors import StaleChangeError
from dreamd.markdown.escaping import escape_link_text, unescape_text
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory
from dreamd.memory.titles import build_opening_title, extract_subject
from dreamd.text import make_short_id, truncate_text

MAX_DESCRIPTION_WIDTH = 160
_MAX_DESCRIBED_ENTRIES = 100  # far more than fit in a line
_MIN_EXCERPT_WORDS = 5
_MAX_PURPOSE_CHARACTERS = 60
_PURPOSE = re.compile(r"[^\W\d_]+(?:(?:,? |[/'-])[^\W\d_]+)*")
# A gerund phrase can follow "When" in place of any word that introduces it. Another clause must come with its "when".
_WHEN_CLAUSE = re.compile(
    r"(?:when )?(?:(?:when\w*|while|if|before|after|during|for|on) )?(?!during)(?P<gerund>\w+ing\b)(?P<object>.*)"
    r"|(?:when\w*|if) (?!before|after|during|while)(?P<clause>.+)",
    re.IGNORECASE,
)
_NUMERIC_VALUE = re.compile(r"(?<!\S)[^\w\s]*v?\d\S*")


def describe_entries(entries: list[Entry], purpose: str = "") -> str:
    """Return "When PURPOSE: SUBJECTS", the subjects alone without a `purpose`, or "" if no entry has a title."""
    sections = [entry for entry in entries[-_MAX_DESCRIBED_ENTRIES:] if entry.format == "section"]
    titled_entries = [entry for entry in sections if not entry.is_sensitive and _get_subject(entry)]
    if not titled_entries:
        return ""
    reliable = [entry for entry in titled_entries if entry.confidence != "HUNCH" and "conflict" not in entry.fields]
    subjects = join_subjects([_get_subject(entry) for entry in reliable or titled_entries])
    if not reliable:
        subjects = f"unsettled: {subjects}"
    return f"When {purpose}: {subjects}" if purpose else subjects


def join_subjects(titles: list[str]) -> str:
    """Join `titles` in order. Beyond `MAX_DESCRIPTION_WIDTH`, keep those with the largest share of new words."""
    subjects = [*_clean_title(title).split(", ") for title in titles]
    candidates = {subject: set(re.findall(r"\w+", subject.lower())) for subject in subjects if subject}
    selected_subjects: set[str] = set()
    used_words: set[str] = set()
    remaining_width = MAX_DESCRIPTION_WIDTH
    while candidates:
        scores = {subject: len(words - used_words) / max(len(words), 1) for subject, words in candidates.items()}
        best_subject = max(scores, key=scores.__getitem__)
        selected_subjects.add(best_subject)
        used_words |= candidates.pop(best_subject)
        remaining_width -= len(best_subject) + len(", ")
        candidates = {
            subject: words
            for subject, words in candidates.items()
            if words - used_words and len(subject) <= remaining_width
        }
    return ", ".join(subject for subject in dict.fromkeys(subjects) if subject in selected_subjects)


def extract_purpose(response: str) -> str:
    """Return the part of a model's `response` that can follow "When", or "" if it has none."""
    if not (match := _WHEN_CLAUSE.fullmatch(response.strip().removesuffix("."))):
        return ""
    purpose = match["clause"] or match["gerund"].lower() + match["object"]
    return purpose if _is_valid_purpose(purpose) else ""


def _is_valid_purpose(purpose: str) -> bool:
    """Return whether `purpose` names a task, such as "writing or running tests", with no value, path or sentence."""
    return len(purpose) <= _MAX_PURPOSE_CHARACTERS and bool(_PURPOSE.fullmatch(purpose))


def parse_purpose(description: str) -> str:
    clause, separator, _ = description.partition(": ")
    purpose = clause.removeprefix("When ")
    return purpose if separator and purpose != clause and _is_valid_purpose(purpose) else ""


def has_generated_line(memory: Memory, path: str) -> bool:
    """Return whether dreamd wrote the index line of `path`, or would write the same. Any other line is a user's."""
    if not memory.get_index_entry(path):
        return False
    return is_line_current(memory, path) or get_line_key(memory, path) in memory.generated_line_keys


def is_line_current(memory: Memory, path: str) -> bool:
    """Return whether dreamd would write the same line now. Letter case is ignored, since format 2 differs in it."""
    description = _get_line_description(memory, path)
    return (
        bool(description) and description.lower() == escape_link_text(build_current_description(memory, path)).lower()
    )


def build_current_description(memory: Memory, path: str) -> str:
    """Return a description with the index line's existing purpose and the topic's current subjects."""
    return describe_entries(memory.list_entries(path), parse_purpose(_get_line_description(memory, path)))


def get_line_key(memory: Memory, path: str) -> str:
    """Return a hash that identifies the index line in the event log without revealing its text."""
    return make_short_id(_get_line_description(memory, path))


def add_index_line(memory: Memory, path: str, title: str, description: str, previous_path: str | None = None) -> Memory:
    if not memory.index:
        return memory
    if memory.get_index_entry(path):
        raise StaleChangeError(f"{memory.get_repo_path(path)} is listed already.")
    data = memory.index.insert_entry(memory.get_topic(path), title, description, previous_path)
    return memory.replace_file(memory.index.file.path, data)


def remove_index_line(memory: Memory, path: str) -> Memory:
    if not (entry := memory.get_index_entry(path)):
        return memory
    return memory.replace_file(entry.file.path, entry.file.remove_lines((entry.start, entry.end)))


def replace_in_index_line(memory: Memory, path: str, old_text: str, new_text: str) -> Memory:
    """Replace the last `old_text` outside link targets in the index line of `path`. With none, return `memory`."""
    if not (entry := memory.get_index_entry(path)):
        return memory
    old_pattern = r"\s+".join(map(re.escape, old_text.split()))
    pattern = rf"(?P<old>(?<!\w){old_pattern}(?!\w|\.md\b))|(?<=\])\([^()]*\)|\[\[[^\]]*\]\]"
    spans = [match.span() for match in re.finditer(pattern, entry.raw) if match["old"]]
    if not spans:
        return memory
    start, end = spans[-1]
    lines = (entry.raw[:start] + new_text + entry.raw[end:]).splitlines()
    return memory.replace_file(entry.file.path, entry.file.splice_lines(entry.start, entry.end, lines))


def refresh_index_line(before: Memory, after: Memory, path: str) -> Memory:
    """Regenerate the index line of `path` in `after`, if it was a generated line in `before`."""
    if path not in after.files or not has_generated_line(before, path) or is_line_current(after, path):
        return after
    if not (description := build_current_description(after, path)):
        return after
    return replace_in_index_line(after, path, _get_line_description(before, path), escape_link_text(description))


def _get_line_description(memory: Memory, path: str) -> str:
    entry = memory.get_index_entry(path)
    return entry.description if entry else ""


@lru_cache(maxsize=4 * _MAX_DESCRIBED_ENTRIES)
def _get_subject(entry: Entry) -> str:
    """Return the entry's title, or only its subject if it is an excerpt, which can mislead out of context."""
    title = unescape_text(entry.heading)
    key = title.removesuffix("…").lower()
    is_prefix = key == build_opening_title(entry.text).removesuffix("…").lower()
    is_excerpt = is_prefix or (len(key.split()) >= _MIN_EXCERPT_WORDS and key in entry.text.lower())
    return extract_subject(title) if is_excerpt else title


def _clean_title(title: str) -> str:
    """Remove markup and numeric values from `title`. Its capital stays, since the first word can be a name."""
    plain_title = re.sub(r"[\[\]|()*]", " ", title)
    return truncate_text(_NUMERIC_VALUE.sub("", plain_title), MAX_DESCRIPTION_WIDTH).strip(" —–-:")
