"""A run's decisions about the index's top rules: repair the lines that are out of date, and propose new ones."""

from collections import defaultdict
from collections.abc import Iterator

from dreamd.consolidation.budget import Budget
from dreamd.errors import DreamdError
from dreamd.git.history import list_removal_hunks
from dreamd.lint.duplicates import is_free_standing
from dreamd.lint.runner import Autofix
from dreamd.markdown.escaping import unescape_text
from dreamd.memory.changes import Pin, Unpin
from dreamd.memory.conflicts import find_conflict_target, list_conflict_entries
from dreamd.memory.index import parse_top_rule
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory
from dreamd.memory.top_rules import plan_pin
from dreamd.review.manual_changes import get_opening_key
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan
from dreamd.review.revision import get_sentence_keys
from dreamd.search.records import has_expired
from dreamd.text import normalise_text

_MIN_REPEAT_DAYS = 2
_MAX_PINS_PER_RUN = 3  # each needs a decision, and an adopted memory can have dozens of feedback rules


def add_pin_proposals(autofix: Autofix, budget: Budget) -> None:
    """Propose to pin the lessons that agents keep writing again, and the feedback rules."""
    plan = autofix.plan
    requeued_ids = {decision.id for decision in plan.requeued}
    logged = [decision for decision in plan.review_state.logged_decisions.values() if decision.id not in requeued_ids]
    decisions = [*logged, *plan.decisions]
    if not plan.memory.index or not (candidates := list(_iter_candidates(plan, decisions))):
        return
    decided_keys = {
        *get_sentence_keys(decision.existing_text)
        for decision in decisions
        if any(isinstance(change, Pin | Unpin) for change in decision.changes)
    }
    removed_text = _read_removed_rules(plan)
    pin_count = 0
    for entry, reason in candidates:
        if pin_count >= _MAX_PINS_PER_RUN or budget.changes_left <= 0:
            return
        keys = get_sentence_keys(entry.text)
        if keys & decided_keys or any(key.lower() in removed_text for key in keys):
            continue
        context = autofix.context
        try:
            pin = plan_pin(plan.memory, entry, context.settings.top_rules_characters)
        except DreamdError:  # it is pinned already, cannot be pinned, or does not fit
            continue
        finding = context.build_entry_finding(entry, "top-rule", "info", reason, "", pin)
        if decision := autofix.build_decision(finding, once=True):
            plan.add_decision(decision)
            decided_keys |= keys
            budget.changes_left -= 1
            pin_count += 1


def _iter_candidates(plan: Plan, decisions: list[Decision]) -> Iterator[tuple[Entry, str]]:
    """Yield each entry to pin, with the reason: the repeated lessons, and then the feedback rules, newest first."""
    added_dates: dict[str, str] = {}  # these three are by sentence key
    repeat_dates: dict[str, set[str]] = defaultdict(set)
    feedback_keys = set()  # an entry in a list does not record its type
    for decision in decisions:
        if not (note := decision.note):
            continue
        keys: set[str] = set()
        if decision.outcome in ("added", "duplicate") and decision.existing_text:
            keys = get_sentence_keys(decision.existing_text)
            for key in keys:
                repeat_dates[key].add(note.captured[:10])
        elif opening_key := get_opening_key(decision):
            keys = {opening_key}
            added_dates[opening_key] = note.captured[:10]
        if note.type == "feedback":
            feedback_keys |= keys

    for note in plan.review_state.list_withdrawn_notes():  # `remember` tells an agent to withdraw a duplicate
        for key in get_sentence_keys(note.text):
            repeat_dates[key].add(note.captured[:10])

    memory, feedback_dates = plan.memory, {}
    targets = (find_conflict_target(memory, entry.fields["conflict"], entry) for entry in list_conflict_entries(memory))
    disputed_entries = {target.entry for target in targets if target}
    for entry in memory.iter_entries():
        if entry in disputed_entries:
            continue
        keys = {sentence.key for sentence in entry.sentences}
        added_date = added_dates.get(entry.sentences[0].key) or entry.fields.get("added", "")[:10]
        later_dates = {date for key in keys & repeat_dates.keys() for date in repeat_dates[key] if date > added_date}
        if len(later_dates) >= _MIN_REPEAT_DAYS and _may_propose(memory, entry):
            yield entry, f"written again on {len(later_dates)} later days"
        elif (entry.type == "feedback" or keys & feedback_keys) and _may_propose(memory, entry):
            feedback_dates[entry] = added_date
    for entry in sorted(feedback_dates, key=feedback_dates.__getitem__, reverse=True):
        yield entry, "a feedback rule"


def _may_propose(memory: Memory, entry: Entry) -> bool:
    """Return whether `entry` is reliable, stands alone, and is not stated by the index already."""
    is_doubtful = entry.confidence == "HUNCH" or entry.fields.keys() & {"conflict", "failing"}
    if is_doubtful or has_expired(entry.fields.get("expires")) or not is_free_standing(entry):
        return False
    if not memory.index or not (listing := memory.get_index_entry(entry.path)):
        return True
    heading = memory.index.find_heading("top rules")
    if entry.format == "file" and heading and heading.start < listing.start < memory.index.find_section_end(heading):
        return False
    return normalise_text(entry.text).lower() not in normalise_text(unescape_text(listing.raw)).lower()


def _read_removed_rules(plan: Plan) -> str:
    """Return the lower-case text of the top rules that commits have removed. Unlike the log, every clone has them."""
    review_state, memory = plan.review_state, plan.memory
    index_path = memory.get_repo_path(memory.index_path or "")
    hunks = list_removal_hunks(review_state.git, plan.parent, [index_path])
    rules = filter(None, (parse_top_rule(line) for hunk in hunks for line in hunk.removed))
    return "\n".join(normalise_text(unescape_text(rule.text)).lower() for rule in rules)
