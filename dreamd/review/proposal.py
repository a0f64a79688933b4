"""Chooses the parent commit of the next proposal, and commits its decisions to the review branch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from msgspec.structs import replace  # mypy cannot apply copy.replace to the union `Change`

from dreamd.errors import DreamdError, StaleChangeError
from dreamd.git.history import is_ancestor
from dreamd.git.objects import merge_trees, require_unfiltered, write_commit, write_tree
from dreamd.git.worktree import find_worktree_using
from dreamd.inbox.ingest import IngestResult
from dreamd.inbox.writer import list_finished_committed_files
from dreamd.memory.apply import apply_changes
from dreamd.memory.changes import Add, Amend, Change, Replace, Retire, Rewrite, SetFields
from dreamd.memory.index_lines import get_line_key, is_line_current
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory
from dreamd.project import is_another_memory
from dreamd.review.commit_message import format_commit_message
from dreamd.review.event_log import LogEvent, create_event, write_events
from dreamd.review.journal import move_refs
from dreamd.review.models import Decision
from dreamd.review.receipts import format_receipt
from dreamd.review.state import ReviewState, include_note_ids


class BranchInUseError(DreamdError):
    """The review branch cannot be moved now, so the notes stay pending."""


@dataclass
class Plan:
    """An uncommitted proposal. A dry run builds one and discards it."""

    review_state: ReviewState
    parent: str
    parent_memory: Memory
    memory: Memory  # after `decisions`
    decisions: list[Decision] = field(default_factory=list)
    requeued: list[Decision] = field(default_factory=list)  # were on the branch, and are to be decided again

    @classmethod
    def from_commit(cls, review_state: ReviewState, parent: str) -> Self:
        memory = review_state.project.load_memory(parent)
        if not memory.live_paths and parent == review_state.fork_commit:
            memory = review_state.load_branch_memory(parent)
        memory.generated_line_keys = review_state.generated_line_keys
        return cls(review_state, parent, memory, memory)

    @property
    def is_on_top(self) -> bool:
        """Whether the plan extends the open proposal."""
        return self.parent == self.review_state.tip and bool(self.review_state.proposed_ids)

    def add_decision(self, decision: Decision) -> None:
        self.memory = apply_changes(self.memory, decision.changes)
        self.decisions.append(decision)

    def replay_decisions(self, decisions: Iterable[Decision]) -> None:
        """Add earlier `decisions`, and requeue each one whose target no longer exists."""
        for decision in decisions:
            try:
                self.add_decision(decision)
            except StaleChangeError:
                self.requeued.append(decision)

    def build_receipt(self) -> dict[str, bytes]:
        """Return the receipt's content by its path in the repository."""
        path, receipt = format_receipt(self.decisions, f"{self.parent} {self.review_state.log_tip}")
        return {self.memory.get_repo_path(path): receipt}

    def write_tree(self, ingest_result: IngestResult) -> str:
        """Write `parent`'s tree with the changes and the receipt, and without the fully decided inbox files."""
        review_state, memory = self.review_state, self.memory
        files = {memory.get_repo_path(path): data for path, data in memory.diff_files(self.parent_memory).items()}
        decided_ids = review_state.merged_ids | include_note_ids(decision.id for decision in self.decisions)
        if self.is_on_top:
            decided_ids |= include_note_ids(review_state.proposed_ids)
        inbox_paths = list_finished_committed_files(review_state.project, ingest_result, self.parent, decided_ids)
        return write_tree(review_state.git, self.parent, files | dict.fromkeys(inbox_paths) | self.build_receipt())

    def write_commit(self, ingest_result: IngestResult, footer: str | None = None) -> str | None:
        """Write the commit and return its id, or None if there are no decisions. No ref moves."""
        if not self.decisions:
            return None
        message = format_commit_message(self.decisions, footer)
        return write_commit(self.review_state.git, self.write_tree(ingest_result), [self.parent], message)

    def build_events(self, commit: str | None) -> list[LogEvent]:
        """Return the log events that record this plan as `commit`."""
        review_state, memory = self.review_state, self.memory
        paths = {change.path for decision in self.decisions for change in decision.changes}
        topic_paths = sorted(paths.union(memory.diff_files(self.parent_memory)).intersection(memory.topic_paths))
        event = create_event(
            commit=commit or "",
            base=review_state.fork_commit if self.is_on_top else self.parent,
            decisions=tuple(self.decisions),
            # No run makes an edit or an undo again, so a stale one stays in the log, where `status` and `show` find it.
            requeued_ids=tuple(stale.id for stale in self.requeued if not stale.is_edit_or_undo),
            # Logged so that these index lines still count as generated after a person edits their topics.
            line_keys=tuple(get_line_key(memory, path) for path in topic_paths if is_line_current(memory, path)),
        )
        # An edit that cannot be applied now is logged first, so that the claim is decided again from its new text.
        reviewed = [decision for decision in self.requeued if decision.is_reviewed]
        edits = tuple(decision for decision in reviewed if decision != review_state.logged_decisions.get(decision.id))
        return [create_event(decisions=edits), event] if edits else [event]


def start_plan(review_state: ReviewState) -> Plan:
    """Return a plan that starts a proposal, extends the open one, or rebuilds it if the base's memory has changed."""
    project, start_commit, tip = review_state.project, review_state.start_commit, review_state.tip
    if not tip or not review_state.proposed_ids:
        return _create_plan(review_state, start_commit)
    if review_state.branch_directory != project.memory_directory:
        plan = _create_plan(review_state, start_commit)
        _require_relocatable(review_state)
        return _rebuild_proposal(plan)
    needs_rebase = review_state.needs_rebase
    if not needs_rebase and not review_state.has_memory_changes(review_state.fork_commit, start_commit):
        return _create_plan(review_state, tip)
    if not review_state.edited_tip:
        return _rebuild_proposal(_create_plan(review_state, start_commit))
    if needs_rebase:
        raise BranchInUseError(
            f"{project.branch} has a person's commits, and is based on commits that {project.base} no longer has.",
            f"Run `git rebase --onto {project.base} {review_state.fork_commit[:10]} {project.branch}`; "
            "the notes will wait.",
        )
    if merge_trees(review_state.git, start_commit, tip) is None:
        raise BranchInUseError(
            f"{project.branch} has a person's commits, and no longer merges with {project.base}.",
            "Merge it by hand; new notes will wait. Deleting it rejects the notes on it, until `dreamd retry`.",
        )
    return _create_plan(review_state, tip)


def commit_plan(plan: Plan, ingest_result: IngestResult, footer: str | None = None) -> ReviewState:
    """Commit `plan` to the review branch and the log, in one ref transaction. Return the new state."""
    if not plan.decisions and not plan.requeued:
        return plan.review_state
    commit = plan.write_commit(ingest_result, footer)
    return move_branch(plan.review_state, commit, plan.build_events(commit))


def move_branch(review_state: ReviewState, commit: str | None, events: Sequence[LogEvent] = ()) -> ReviewState:
    """Move the review branch to `commit`, or delete it for None, and log `events`. Return the new state."""
    require_free_branch(review_state)
    git, edited_tip = review_state.git, review_state.edited_tip
    targets = {review_state.branch_ref: commit}
    if events:
        targets[review_state.project.log_ref] = write_events(git, review_state.log_tip, events)
    if edited_tip and not (commit and is_ancestor(git, edited_tip, commit)):
        targets[f"refs/dreamd/kept/{edited_tip[:12]}"] = edited_tip  # a person's commits never become unreachable
    return move_refs(review_state, targets)


def require_free_branch(review_state: ReviewState) -> None:
    branch = review_state.project.branch
    if worktree := find_worktree_using(review_state.git, branch):
        raise BranchInUseError(
            f"{branch} is checked out or being rebased in {worktree.path}.",
            "Switch to another branch there; the notes will wait.",
        )


def relocate_decisions(decisions: list[Decision], old: Memory, new: Memory) -> list[Decision]:
    """Return `decisions`, which were made in this order on `old`, with the paths and entry ids that `new` has."""
    if old.directory == new.directory and old.files == new.files:
        return decisions
    relocated = []
    for decision in decisions:
        changes = []
        for change in decision.changes:
            changes.append(_relocate_change(change, old, new))
            with suppress(StaleChangeError):  # `Plan.replay_decisions` will requeue the decision
                old = apply_changes(old, [change])
                new = apply_changes(new, changes[-1:])
        file = decision.file
        if file and changes and file == old.get_repo_path(decision.changes[0].path):
            file = new.get_repo_path(changes[0].path)
        elif file:
            file = new.get_repo_path(file.removeprefix(f"{old.directory}/"))
        relocated.append(replace(decision, changes=tuple(changes), file=file))
    return relocated


def _create_plan(review_state: ReviewState, parent: str) -> Plan:
    """Return an empty plan on `parent`. Raise if the memory is not committed there, or goes through a git filter."""
    project, plan = review_state.project, Plan.from_commit(review_state, parent)
    if not plan.memory.live_paths or plan.memory.directory != project.memory_directory:
        raise DreamdError(
            f"{project.memory_directory}/ is not committed on {project.base}.", "Run `dreamd init` for the command."
        )
    require_unfiltered(project.git, [project.get_repo_path(path) for path in plan.memory.live_paths])
    return plan


def _require_relocatable(review_state: ReviewState) -> None:
    """Raise unless the branch, whose memory is in another directory, can be rebuilt in the current one."""
    project = review_state.project
    if is_another_memory(project, review_state.branch_directory):
        raise BranchInUseError(
            f"{project.branch} has a proposal for another memory, {review_state.branch_directory}/.",
            "Approve or reject it; new notes will wait.",
        )
    if review_state.edited_tip:
        raise BranchInUseError(
            f"{project.branch} has a person's commits from before the memory moved.",
            "Run `dreamd approve`; new notes will wait.",
        )


def _rebuild_proposal(plan: Plan) -> Plan:
    """Replay the open proposal into the empty `plan`. Only the claims in changed topics go to the model again."""
    review_state = plan.review_state
    fork_memory = review_state.load_branch_memory(review_state.fork_commit)
    changed_paths = {plan.memory.get_repo_path(path) for path in plan.memory.diff_files(fork_memory)}
    for decision in relocate_decisions(review_state.proposal, fork_memory, plan.memory):
        if decision.note and not decision.is_reviewed and decision.file in changed_paths:
            plan.requeued.append(decision)
        else:
            plan.replay_decisions([decision])
    return plan


def _relocate_change(change: Change, old: Memory, new: Memory) -> Change:
    if change.path not in old.files:
        return change
    entries = {entry.id: entry for entry in old.list_entries(change.path)}
    if isinstance(change, Replace | Amend | Rewrite | Retire | SetFields) and change.entry_id in entries:
        if change.path in new.files and any(entry.id == change.entry_id for entry in new.list_entries(change.path)):
            return change
        moved = _find_moved_entries([entries[change.entry_id]], old, new)
        if len(moved) == 1:
            return replace(change, path=moved[0].path, entry_id=moved[0].id)
    if isinstance(change, Add) and change.path not in new.files:
        path_counts = Counter(entry.path for entry in _find_moved_entries(entries.values(), old, new))
        if path_counts:
            return replace(change, path=path_counts.most_common(1)[0][0], title="")
    return change


def _find_moved_entries(entries: Iterable[Entry], old: Memory, new: Memory) -> list[Entry]:
    """Return the entries of `new` that have the text of one of `entries`, under an id that `old` does not have."""
    texts = {entry.normalised_text for entry in entries}
    old_ids = {entry.id for entry in old.iter_entries()}
    return [entry for entry in new.iter_entries() if entry.normalised_text in texts and entry.id not in old_ids]
