"""Finds the approved proposals in the base's history, and plans the decisions that take their changes back."""

import posixpath
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from dreamd.errors import DreamdError, StaleChangeError
from dreamd.git.history import list_added_files
from dreamd.git.objects import read_blobs
from dreamd.memory.apply import apply_changes
from dreamd.memory.changes import Change, Rename, Unpin
from dreamd.memory.models import Entry
from dreamd.memory.revert import plan_revert
from dreamd.memory.snapshot import RECEIPTS_DIRECTORY, Memory
from dreamd.memory.top_rules import build_pin, find_pin_obstacle, list_top_rules, match_top_rules
from dreamd.review.manual_changes import index_entries
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan, start_plan
from dreamd.review.receipts import parse_receipt_ids
from dreamd.review.state import ReviewState, resolve_ids
from dreamd.text import make_short_id


class _Receipt(NamedTuple):
    commit: str  # that added it: the proposed commit, or its squashed or rebased copy
    parent: str
    memory_directory: str
    decision_ids: list[str]


class _Step(NamedTuple):
    """The memory around one approved decision, or around a whole commit if `decision` is None."""

    decision_ids: tuple[str, ...]
    before: Memory
    after: Memory
    decision: Decision | None = None


@dataclass
class UndoResult:
    plan: Plan
    decisions: list[Decision] = field(default_factory=list)  # those that were added to `plan`
    skip_reasons: dict[str, str] = field(default_factory=dict)  # by the id of the approved decision


def plan_undo(review_state: ReviewState, prefixes: Sequence[str]) -> UndoResult:
    """Plan to undo the approved decisions that `prefixes` select, or else the last proposal that is still in effect."""
    result = UndoResult(start_plan(review_state))
    proposals = _list_approved_proposals(review_state)
    approved_ids = {*receipt.decision_ids for receipts in proposals for receipt in receipts} & review_state.merged_ids
    selected_ids = _resolve_decision_ids(result.plan, prefixes, approved_ids)
    # An undo's id is derived from its target's, so a clone that has receipts and no log recognises both.
    undo_ids = {_make_undo_id(decision_id): decision_id for decision_id in approved_ids}
    undone_ids = review_state.undone_ids | {undo_ids[undo_id] for undo_id in approved_ids & undo_ids.keys()}
    result.skip_reasons |= dict.fromkeys(selected_ids & undo_ids.keys(), "It is an undo. Retry what it took back.")
    result.skip_reasons |= dict.fromkeys(selected_ids & undone_ids, "It has been undone already.")
    open_ids = (selected_ids or approved_ids) - undone_ids - undo_ids.keys()
    for receipts in proposals:
        if decision_ids := [key for key in _list_decision_ids(receipts) if key in open_ids]:
            is_complete = not prefixes and decision_ids == _list_decision_ids(receipts)
            _undo_proposal(result, receipts, decision_ids, may_undo_commit=is_complete)
            if not prefixes and (result.decisions or result.skip_reasons):
                break
    if not result.decisions and not result.skip_reasons:
        raise DreamdError("That changed nothing in memory." if prefixes else "No approved change is left to undo.")
    return result


def _resolve_decision_ids(plan: Plan, prefixes: Sequence[str], approved_ids: Collection[str]) -> set[str]:
    """Return the `approved_ids` that `prefixes` select. An entry's id selects the last claim or edit that wrote it."""
    if not prefixes:
        return set()
    entries = index_entries(plan.review_state, plan.memory)
    entries_by_lines = {tuple(entry.raw.splitlines()): entry for entry in entries.values()}
    writer_ids = {
        entry.id: key
        for key, decision in plan.review_state.logged_decisions.items()
        if key in approved_ids
        and (entry := entries.get(key) or entries_by_lines.get(tuple(decision.edited_text.splitlines())))
    }
    return {writer_ids.get(key, key) for key in resolve_ids(prefixes, {*approved_ids, *writer_ids}, "approved")}


def _list_approved_proposals(review_state: ReviewState) -> list[list[_Receipt]]:
    """Return the receipts of each proposal, the newest proposal first. The commits of one share a base in the log."""
    git = review_state.git
    directories = [posixpath.normpath(f"{root}/{RECEIPTS_DIRECTORY}") for root in review_state.memory_directories]
    added_files = list_added_files(git, review_state.start_commit, directories)
    # Moving the memory adds each receipt again, so only the oldest file of each name counts.
    files = {posixpath.basename(file.path): file for file in added_files}
    added_files = [file for file in added_files if files[posixpath.basename(file.path)] is file]
    receipts = [
        _Receipt(file.commit, file.parent, posixpath.normpath(f"{file.path}/../.."), decision_ids)
        for file, blob in zip(added_files, read_blobs(git, [file.blob_id for file in added_files]), strict=True)
        if (decision_ids := parse_receipt_ids(blob))
    ]
    bases = {decision.id: event.base for event in review_state.events for decision in event.decisions}
    groups = groupby(receipts, key=lambda receipt: bases.get(receipt.decision_ids[0]) or receipt.commit)
    return [list(group)[::-1] for _, group in groups]


def _list_decision_ids(receipts: list[_Receipt]) -> list[str]:
    return list(dict.fromkeys([*receipt.decision_ids for receipt in receipts]))


def _undo_proposal(
    result: UndoResult, receipts: list[_Receipt], decision_ids: list[str], *, may_undo_commit: bool
) -> None:
    """Add an undo for each of `decision_ids` to `result`, the last one first, or else the reason to skip it."""
    review_state, first, last = result.plan.review_state, receipts[0], receipts[-1]
    project = replace(review_state.project, memory_directory=first.memory_directory)
    before, after = project.load_memory(first.parent), project.load_memory(last.commit)
    if not before.live_paths or before.files == after.files:  # the commit imported the memory, or changed nothing
        return
    before.generated_line_keys = after.generated_line_keys = review_state.generated_line_keys
    steps = {step.decision_ids[0]: step for step in _replay_proposal(review_state, receipts, before)}
    replayed = next(reversed(steps.values())).after if steps else before
    # The log does not explain the commit if a person edited the branch, or if another clone made the proposal.
    if may_undo_commit and first.commit == last.commit and replayed.files != after.files:
        with suppress(StaleChangeError):
            _add_undo(result, _Step(tuple(decision_ids), before, after))
            return
    for decision_id in reversed(decision_ids):
        try:
            if decision_id not in steps:
                raise StaleChangeError("This clone's log cannot replay it.", f"Its commit is {last.commit[:7]}.")
            _add_undo(result, steps[decision_id])
        except StaleChangeError as error:
            result.skip_reasons[decision_id] = str(error)


def _replay_proposal(review_state: ReviewState, receipts: list[_Receipt], memory: Memory) -> Iterator[_Step]:
    for decision_id in _list_decision_ids(receipts):
        if decision_id in review_state.merged_ids and (decision := review_state.logged_decisions.get(decision_id)):
            with suppress(StaleChangeError):
                before, memory = memory, apply_changes(memory, decision.changes)
                yield _Step((decision_id,), before, memory, decision)


def _add_undo(result: UndoResult, step: _Step) -> None:
    plan, undo_id = result.plan, _make_undo_id(step.decision_ids[0])
    waiting = {*decision.undone_ids for decision in plan.review_state.proposal if decision not in plan.requeued}
    if waiting.intersection(step.decision_ids):
        raise StaleChangeError("Its undo is waiting for review.")
    if not (changes := _invert_step(step)):
        return
    reason, text = _describe_undo(step, plan.memory, apply_changes(plan.memory, changes))
    file = plan.memory.get_repo_path(changes[0].path)
    decision = Decision(
        undo_id, "tidied", reason, changes, file, existing_text=text, is_reviewed=True, undone_ids=step.decision_ids
    )
    plan.add_decision(decision)
    result.decisions.append(decision)


def _invert_step(step: _Step) -> tuple[Change, ...]:
    """Return the changes that turn `step.after` into `step.before`.

    Each stage is planned on the result of the previous ones. So no hunk covers the generated index lines, top rules
    and links, which `apply_changes` keeps current, and which later proposals may have rewritten.
    """
    expected, memory = step.before, step.after
    changes: list[Change] = []

    def add_changes(new_changes: Sequence[Change]) -> None:
        nonlocal memory
        memory = apply_changes(memory, new_changes)
        changes.extend(new_changes)

    for change in step.decision.changes if step.decision else ():
        if isinstance(change, Rename):
            add_changes([Rename(change.target_path, change.path, expected.get_topic(change.path).title)])
    add_changes(plan_revert(memory, expected, sorted(memory.diff_files(expected).keys() - {memory.index_path})))
    expected_rules, keys = match_top_rules(expected), {rule.key for rule in list_top_rules(memory)}
    expected_keys = {rule.key for rule in expected_rules}
    add_changes([Unpin(rule.path, rule.key) for rule in list_top_rules(memory) if rule.key not in expected_keys])
    unpinned_entries = [entry for rule, entry in expected_rules.items() if entry and rule.key not in keys]
    add_changes([build_pin(entry) for entry in unpinned_entries if not find_pin_obstacle(memory, entry)])
    add_changes(plan_revert(memory, expected, memory.diff_files(expected)))
    return tuple(changes)


def _describe_undo(step: _Step, before: Memory, after: Memory) -> tuple[str, str]:
    """Return the undo's reason and quotation. It quotes memory, since the log has text that a person may have cut."""
    reason = f"undoes {', '.join(step.decision_ids)}"
    if not step.decision:
        return f"{reason}, as one commit", ""
    paths = sorted(after.diff_files(before))
    old_entries, new_entries = (_index_by_text(memory, paths) for memory in (before, after))
    for verb, entries, others in (("restores", new_entries, old_entries), ("removes", old_entries, new_entries)):
        if entry := next((entry for text, entry in entries.items() if text not in others), None):
            return f"{reason}, and {verb} this text", entry.shareable_text
    entry = _index_by_text(after, after.live_paths).get(step.decision.existing_text)
    return f"{reason} ({step.decision.reason})", entry.shareable_text if entry else ""


def _index_by_text(memory: Memory, paths: Sequence[str]) -> dict[str, Entry]:
    return {entry.text: entry for path in paths if path in memory.live_paths for entry in memory.list_entries(path)}


def _make_undo_id(decision_id: str) -> str:
    return make_short_id("undo", decision_id)
