"""The lint rule for duplicate facts. Repeated structure, history and navigation are not duplicates."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from copy import replace
from functools import lru_cache

from dreamd.lint.findings import Finding, LintContext
from dreamd.markdown.parser import is_ordered_item
from dreamd.memory.changes import Retire
from dreamd.memory.models import Entry, Topic
from dreamd.memory.snapshot import Memory
from dreamd.memory.top_rules import plan_pin_transfer
from dreamd.search.tokenizer import is_frequent, split_stems

_MIN_FACT_CHARACTERS = 11
_MIN_CLAUSE_CHARACTERS = 30
_MAX_CANDIDATES = 20
_TASK_OR_LINK = re.compile(r"\[[ xX]\]|\W*\[.*(?:\]\]|\]\(.*\))\W*$")
# Matches a heading or file name whose bullets are a procedure or a history.
_SEQUENCE_NAME = re.compile(
    r"\b(?:steps?|procedures?|checklists?|runbooks?|how.to|(?:change|work)?logs?|history|journal|sessions?|20\d\d)\b",
    re.IGNORECASE,
)


def lint_duplicates(context: LintContext) -> Iterator[Finding]:
    memory = context.memory
    entries_by_text: dict[str, list[Entry]] = defaultdict(list)
    for entry in context.entries:
        if not is_free_standing(entry) or _may_recur(entry) or len(entry.text) < _MIN_FACT_CHARACTERS:
            continue
        candidates = entries_by_text[entry.normalised_text]
        in_scope = (other for other in candidates[-_MAX_CANDIDATES:] if have_same_scope(memory, entry, other))
        if original := next((other for other in in_scope if not _have_distinct_headings(entry, other)), None):
            weaker, stronger = sort_by_strength(original, entry)
            retire = Retire(weaker.path, weaker.id, f"it repeats {stronger.path}", context.today)
            problem = f"{_format_location(memory, stronger)} says the same"
            changes = (retire, *plan_pin_transfer(memory, weaker, stronger)) if may_merge(weaker, stronger) else ()
            yield replace(context.flag_entry(weaker, "repeat", problem), changes=changes)
            continue
        if candidates and entry.is_titled and candidates[0].is_titled:  # only a person can tell if both are needed
            problem = f"{_format_location(memory, candidates[0])} has the same words"
            fix = "Keep one, unless each holds for its own topic."
            yield context.build_entry_finding(entry, "repeat", "info", problem, fix)
        candidates.append(entry)


def is_free_standing(entry: Entry) -> bool:
    """Return False for a step, a table row, a lead-in, a log record or bare code, which depend on their context."""
    is_dependent = entry.format == "row" or is_ordered_item(entry.raw) or entry.text.endswith(":")
    return not is_dependent and not entry.log_date and (entry.is_titled or entry.sentences[0].kind != "code")


def have_same_scope(memory: Memory, first: Entry, second: Entry) -> bool:
    """Return whether equal text in both entries has the same subject. In leeds.md and cardiff.md, it does not."""
    if first.path == second.path and first.headings == second.headings:
        if first.format == second.format == "bullet":
            boundaries = _find_list_boundaries(memory.get_topic(first.path))
            return bisect_right(boundaries, first.start) == bisect_right(boundaries, second.start)
        return first.is_titled
    if not first.is_titled or not second.is_titled:
        return False
    stems = {stem for stem in split_stems(f"{first.text} {second.text}") if not is_frequent(stem)}

    def names_subject(entry: Entry) -> bool:
        subject = f"{memory.get_topic(entry.path).title} {memory.get_description(entry.path)}"
        return not stems.isdisjoint(split_stems(f"{subject} {' '.join(entry.headings)}"))

    # A text that names the subject of only one of the two topics is about that subject in both.
    return names_subject(first) != names_subject(second) or first.format == second.format == "file"


def sort_by_strength(first: Entry, second: Entry) -> tuple[Entry, Entry]:
    """Return the weaker entry, then the stronger. On a tie, `first` is the stronger."""
    return (first, second) if _get_strength(first) < _get_strength(second) else (second, first)


def may_merge(weaker: Entry, stronger: Entry) -> bool:
    """Return whether `weaker` can be retired without losing a reason, a check, a scope or a step."""
    if _may_recur(weaker) or _have_distinct_headings(weaker, stronger):
        return False
    names = ("why", "check", "how_to_apply", "status")
    loses_field = any(weaker.fields.get(name, "") not in ("", stronger.fields.get(name)) for name in names)
    return not loses_field and weaker.type != "feedback" and "expires" not in stronger.fields


def _get_strength(entry: Entry) -> tuple[bool, int, int]:
    confidence_rank = {"HUNCH": 0, "CONFIRMED": 2}.get(entry.confidence or "", 1)
    return entry.type == "feedback", confidence_rank, len({"why", "check", "how_to_apply"} & entry.fields.keys())


def _format_location(memory: Memory, entry: Entry) -> str:
    return f"{memory.get_repo_path(entry.path)}:{entry.start + 1}"


def _may_recur(entry: Entry) -> bool:
    """Return whether `entry` is a task, a link, a fragment or part of a sequence, which a list can have twice."""
    if entry.is_titled or entry.confidence:
        return False
    is_fragment = len(entry.text) < _MIN_CLAUSE_CHARACTERS and not entry.text.endswith((".", "!", "。"))
    names = " ".join((entry.path.replace("_", " "), *entry.headings, entry.heading))
    return is_fragment or bool(_TASK_OR_LINK.match(entry.text) or _SEQUENCE_NAME.search(names))


def _have_distinct_headings(first: Entry, second: Entry) -> bool:
    """Return whether the headings distinguish the entries, as Staging and Production, or Never do, would."""
    text_stems = set(split_stems(f"{first.text} {second.text}"))

    def get_extra_stems(*headings: str) -> set[str]:
        return set(split_stems(" ".join(headings).replace("_", " "))) - text_stems

    if get_extra_stems(*first.headings) != get_extra_stems(*second.headings):
        return True
    first_title, second_title = get_extra_stems(first.heading), get_extra_stems(second.heading)
    return bool(first_title - second_title and second_title - first_title)


@lru_cache(maxsize=64)
def _find_list_boundaries(topic: Topic) -> list[int]:
    """Return the line indexes that end a list. A bold label or a sentence gives the next list another subject."""
    return [block.start for block in topic.blocks if block.kind not in ("bullet", "code")]
