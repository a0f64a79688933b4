"""Derives the review's rows, and the decisions to commit, from the proposal and the reviewer's choices."""

import copy
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dreamd import clock
from dreamd.consolidation.pipeline import restore_claim
from dreamd.consolidation.planner import plan_index_updates
from dreamd.consolidation.relations import find_disputed_sentences
from dreamd.errors import StaleChangeError
from dreamd.inbox.models import Note
from dreamd.markdown.sentences import split_sentences
from dreamd.memory.apply import apply_changes
from dreamd.memory.changes import Pin
from dreamd.memory.conflicts import ConflictTarget, find_conflict_target, list_conflict_entries, parse_suggestion
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory
from dreamd.memory.top_rules import plan_pin
from dreamd.review.manual_changes import PINNED_REASON, get_opening_key
from dreamd.review.models import SECTIONS_TO_DECIDE, Decision, Section, get_section
from dreamd.review.revision import (
    get_sentence_keys,
    keep_both_sides,
    keep_new_side,
    move_decision_to_topic,
    resolve_merged_conflict,
    retarget_pin,
    retitle_decision,
    reword_decision,
    update_fact,
)
from dreamd.text import make_short_id

# "accept" applies a change as proposed, so a conflict keeps its marker.
type Action = Literal["accept", "drop", "new", "old", "both"]

_ACTION_BY_SUGGESTION: dict[str | None, Action] = {"new": "new", "repeat": "old", "old": "accept", "outdated": "accept"}


@dataclass(frozen=True)
class Choice:
    action: Action | None = None
    text: str | None = None
    title: str | None = None
    topic: str | None = None
    is_restored: bool = False
    is_pinned: bool = False


@dataclass(frozen=True)
class Item:
    """One row of a review."""

    id: str
    section: Section | Literal["still marked"]
    choice: Choice
    memory: Memory  # with the results of all earlier items applied
    # A proposed decision with the reviewer's edits but not their action, or an approved entry with a conflict marker.
    source: Decision | Entry
    conflict_target: ConflictTarget | None
    result: Decision | None  # the decision to commit
    notice: str | None = None

    @property
    def decision(self) -> Decision | None:
        return self.source if isinstance(self.source, Decision) else None

    @property
    def is_open(self) -> bool:
        return self.choice.action is None and self.section != "still marked"

    @property
    def needs_decision(self) -> bool:
        return self.is_open and self.section in SECTIONS_TO_DECIDE

    @property
    def has_fact(self) -> bool:
        return self.decision is not None and self.decision.fact is not None

    @property
    def is_left_out(self) -> bool:
        return self.decision is not None and not self.decision.changes

    @property
    def is_discarded(self) -> bool:
        return self.choice.action in ("drop", "old")

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.source.path if isinstance(self.source, Entry) else self.source.file or "")

    @property
    def conflict_marker(self) -> str | None:
        if isinstance(self.source, Entry):
            return self.source.fields["conflict"]
        return self.source.fact.conflict if self.source.fact else None

    @property
    def suggested_action(self) -> Action:
        """The action of the Enter key. It removes a sentence only if the model clearly favoured that."""
        if not self.conflict_marker:
            return "accept"
        if self.conflict_target is None:  # the other side was removed, or the reviewer rejected this text earlier
            return "drop" if self.decision else "both"
        return _ACTION_BY_SUGGESTION.get(parse_suggestion(self.conflict_marker), "both")

    def preview_memory(self) -> Memory:
        """Return `memory` after the chosen action or, if there is none yet, the suggested one."""
        result = self.result
        if self.choice.action is None:
            result = _apply_action(self.source, self.suggested_action, self.conflict_target, self.memory)
        return _try_apply(self.memory, result) or self.memory


def build_items(
    proposal: Sequence[Decision],
    memory: Memory,
    choices: Mapping[str, Choice],
    approved_memory: Memory,
    max_rule_characters: int,
) -> list[Item]:
    """Return the items in the order in which they apply to `memory`, which is the base of `proposal`."""
    items = []
    removed_keys: set[str] = set()  # of the proposed sentences that earlier choices removed
    writers: dict[str, Item] = {}  # by the key of each sentence that they proposed
    for proposed in proposal:
        choice = choices.get(proposed.id, Choice())
        if proposed.changes and isinstance(proposed.changes[0], Pin):
            item = _build_pin_item(proposed, memory, choice, writers)
        else:
            item = _build_item(proposed, memory, choice, removed_keys)
        items.append(item)
        writers |= dict.fromkeys(_get_fact_keys(proposed), item)
        memory = _try_apply(memory, item.result) or memory
        removed_keys = (removed_keys | _get_fact_keys(proposed)) - _get_fact_keys(item.result)

    approved_ids = {entry.id for entry in list_conflict_entries(approved_memory)}
    marked_entries = [entry for entry in list_conflict_entries(memory) if entry.id in approved_ids]
    for marked_entry in marked_entries:
        # Resolving an earlier conflict may have moved or removed this entry.
        matches = (entry for entry in memory.list_entries(marked_entry.path) if entry.id == marked_entry.id)
        if entry := next(matches, None):
            choice = choices.get(entry.id, Choice())
            target = find_conflict_target(memory, entry.fields["conflict"], entry)
            result = _apply_action(entry, choice.action, target, memory)
            items.append(Item(entry.id, "still marked", choice, memory, entry, target, result))
            memory = _try_apply(memory, result) or memory

    for item in [item for item in items if item.choice.is_pinned]:
        if entry := _find_item_entry(item, memory):
            pin_id = make_short_id("pin", item.id, len(proposal))
            changes, file = (plan_pin(memory, entry, max_rule_characters),), memory.get_repo_path(entry.path)
            pin = Decision(pin_id, "tidied", PINNED_REASON, changes, file, existing_text=entry.text, is_reviewed=True)
            items.append(_build_item(pin, memory, choices.get(pin_id, Choice("accept")), set()))
            memory = _try_apply(memory, items[-1].result) or memory
    return items


def _build_pin_item(proposed: Decision, memory: Memory, choice: Choice, writers: Mapping[str, Item]) -> Item:
    """A pin follows the reviewer's edits of the item that writes its entry, and is dropped with that item."""
    keys = sorted(get_sentence_keys(proposed.existing_text) & writers.keys())
    if keys and (entry := _find_item_entry(writers[keys[0]], memory)):
        proposed = retarget_pin(proposed, entry, memory)
    if _try_apply(memory, proposed) is None:
        proposed, choice = copy.replace(proposed, existing_text=""), Choice("drop")
    return _build_item(proposed, memory, choice, set())


def _find_item_entry(item: Item, memory: Memory) -> Entry | None:
    """Return the entry of `memory` that `item` writes, repeats or changes, if the reviewer has kept it."""
    if isinstance(item.source, Entry):
        keys, file = get_sentence_keys(item.source.text), memory.get_repo_path(item.source.path)
    elif item.result:
        opening_key = get_opening_key(item.result)
        keys = {opening_key} if opening_key else get_sentence_keys(item.result.existing_text)
        file = item.result.file or ""
    else:
        return None
    paths = (path for path in memory.live_paths if memory.get_repo_path(path) == file)
    entries = reversed([*memory.list_entries(path) for path in paths])
    return next((entry for entry in entries if any(sentence.key in keys for sentence in entry.sentences)), None)


def _build_item(proposed: Decision, memory: Memory, choice: Choice, removed_keys: set[str]) -> Item:
    decision, notice = proposed, None
    if proposed.note and _is_stale(proposed, memory, removed_keys):
        if not proposed.changes:
            return _build_orphaned_duplicate_item(proposed, memory, choice)
        decision = _reclassify_decision(proposed, proposed.note, memory)
        notice = "It rested on words that you have dropped or replaced, so it was decided again."
    elif proposed.is_edit_or_undo and _try_apply(memory, proposed) is None:
        choice, notice = Choice("drop"), "Your choice on another item changed its text, so it no longer applies."
    section = get_section(decision)
    decision = _apply_edits(decision, choice, memory)
    target = _find_decision_target(decision, memory)
    result = _apply_action(decision, choice.action, target, memory)
    return Item(proposed.id, section, choice, memory, decision, target, result, notice)


def _build_orphaned_duplicate_item(proposed: Decision, memory: Memory, choice: Choice) -> Item:
    """A duplicate of text that the reviewer removed is added only if they restore it."""
    notice = "It repeated words that you have dropped or changed. Restore it if it should be in memory."
    decision = _apply_edits(copy.replace(proposed, existing_text=""), choice, memory)
    if choice.is_restored:
        result = _apply_action(decision, choice.action, None, memory)
    else:
        result = None if choice.action else proposed  # without an action, the next run classifies it again
    return Item(proposed.id, "doubts", choice, memory, decision, None, result, notice)


def _is_stale(decision: Decision, memory: Memory, removed_keys: set[str]) -> bool:
    """Return whether `decision` depends on text that is no longer in `memory`."""
    if removed_keys & get_sentence_keys(decision.existing_text) or _try_apply(memory, decision) is None:
        return True
    has_target = decision.outcome == "conflict" and bool(decision.existing_text and decision.fact)
    return has_target and _find_decision_target(decision, memory) is None


def _find_decision_target(decision: Decision, memory: Memory) -> ConflictTarget | None:
    if not (decision.fact and decision.fact.conflict):
        return None
    return find_conflict_target(memory, decision.fact.conflict, near=decision.changes[0].path)


def _reclassify_decision(decision: Decision, note: Note, memory: Memory) -> Decision:
    """Classify `note` again without a model, so that the reviewer, who confirms the result, need not wait."""
    title = note.title or (decision.fact.title if decision.fact else "")
    result = restore_claim(copy.replace(note, replaces="", title=title), memory)
    if decision.fact:
        result = update_fact(result, has_explicit_title=decision.fact.has_explicit_title)
    return copy.replace(result, note=note, is_reviewed=True, needs_review=result.outcome == "added")


def _apply_edits(decision: Decision, choice: Choice, memory: Memory) -> Decision:
    """Apply everything in `choice` except its action."""
    needs_restoring = choice.is_restored and not decision.changes
    if needs_restoring and decision.note and (addition := _plan_addition(decision.note, memory)):
        decision = copy.replace(addition, reason="the reviewer restored it", existing_text="")
    if not decision.fact:
        return decision
    if choice.text:
        decision = reword_decision(decision, choice.text)
    if choice.title:
        decision = retitle_decision(decision, choice.title)
    if choice.topic:
        decision = move_decision_to_topic(decision, choice.topic, memory)
    return decision


def _apply_action(
    source: Decision | Entry, action: Action | None, target: ConflictTarget | None, memory: Memory
) -> Decision | None:
    """Return the decision to commit for `source`, if any."""
    if isinstance(source, Entry):
        return _resolve_marked_entry(source, action, target, memory)
    match action:
        case "drop":
            return None
        case "old":
            return _keep_undisputed_sentences(source, memory)
        case "both" if source.outcome == "replaced" and source.note:
            # There is no addition if the memory already has the new text elsewhere.
            addition = _plan_addition(copy.replace(source.note, replaces="", revises=""), memory)
            reason = "the reviewer kept both"
            return addition or copy.replace(source, outcome="duplicate", reason=reason, changes=(), is_reviewed=True)
        case "new" if target:
            return _add_index_updates(keep_new_side(source, target), target, memory)
        case "both" | "new" if source.outcome == "conflict":
            return keep_both_sides(source)
    return source


def _resolve_marked_entry(
    entry: Entry, action: Action | None, target: ConflictTarget | None, memory: Memory
) -> Decision | None:
    match action:
        case "drop":
            return resolve_merged_conflict(memory, entry, target, "old", entry.sentences)
        case "old" | "new" | "both":
            disputed = find_disputed_sentences(entry.sentences, target.text if target else "")
            return resolve_merged_conflict(memory, entry, target, action, disputed)
    return None


def _keep_undisputed_sentences(decision: Decision, memory: Memory) -> Decision | None:
    """Drop the sentences that contradict the memory, and add the claim's other sentences."""
    if not decision.note or not decision.fact:
        return None
    sentences = split_sentences(decision.fact.text.removeprefix(f"{decision.note.heading}: "))
    disputed = find_disputed_sentences(sentences, decision.existing_text)
    text = " ".join(sentence.text for sentence in sentences if sentence not in disputed)
    field_names = ("title", "description", "why", "how_to_apply", "check", "replaces", "revises", "context")
    cleared_fields: dict[str, Any] = dict.fromkeys(field_names, "")
    note = copy.replace(decision.note, text=text, is_reworded=True, **cleared_fields)
    if text and (addition := _plan_addition(note, memory)):
        return copy.replace(addition, reason="the reviewer kept the old one, and the note's other facts")
    return None


def _plan_addition(note: Note, memory: Memory) -> Decision | None:
    """Return a decision that adds `note` without a conflict marker, or None if it has no new fact."""
    decision = restore_claim(note, memory)
    return keep_both_sides(decision) if decision.fact else None


def _add_index_updates(decision: Decision, target: ConflictTarget, memory: Memory) -> Decision:
    if not decision.fact:
        return decision
    updated_memory = apply_changes(memory, decision.changes)
    updates = plan_index_updates(updated_memory, target.entry.path, target.text, decision.fact, clock.get_today())
    return copy.replace(decision, changes=(*decision.changes, *updates))


def _try_apply(memory: Memory, decision: Decision | None) -> Memory | None:
    """Return None if `decision` refers to an entry or a file that is not in `memory`."""
    try:
        return apply_changes(memory, decision.changes) if decision else memory
    except StaleChangeError:
        return None


def _get_fact_keys(decision: Decision | None) -> set[str]:
    return get_sentence_keys(decision.fact.text) if decision and decision.fact else set()
