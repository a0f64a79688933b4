"""Derives each note's state from git alone: the receipts on the base, the receipts on the branch, and the log."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from dreamd.errors import DreamdError
from dreamd.git.history import find_merge_base, is_ancestor, list_changed_paths, list_commits
from dreamd.git.objects import read_refs
from dreamd.inbox.ingest import ingest_notes, scan_inbox
from dreamd.inbox.models import Note, get_note_id
from dreamd.inbox.store import NoteStore, Withdrawal
from dreamd.markdown.sentences import split_sentences
from dreamd.memory.snapshot import RECEIPTS_DIRECTORY, Memory
from dreamd.project import Project
from dreamd.review.event_log import FETCHED_LOGS_PREFIX, LogEvent, list_decisions, read_events
from dreamd.review.models import Decision
from dreamd.review.receipts import find_receipts, find_unmerged_receipts, read_receipt_ids

type NoteState = Literal["settled", "undone", "proposed", "rejected", "withdrawn", "pending"]

_ID_HINT = "`dreamd status` and `dreamd show` list the ids."


class BranchState:
    """The commits, receipts and log of the review branch, at one snapshot of the refs."""

    def __init__(self, project: Project, refs: Mapping[str, str] | None = None) -> None:
        if (project.common_directory / "shallow").exists():
            raise DreamdError(
                "This is a shallow clone, so dreamd cannot tell what was merged or reverted.",
                "Run `git fetch --unshallow` (in GitHub Actions, set fetch-depth: 0).",
            )
        self.project = project
        self.git = project.git
        self.refs = read_refs(self.git) if refs is None else refs
        self.base_tip, self.upstream_tip = project.get_tips(self.refs)
        self.base_tips = [tip for tip in dict.fromkeys((self.base_tip, self.upstream_tip)) if tip]
        self.branch_ref = f"refs/heads/{project.branch}"
        self.tip = self.refs.get(self.branch_ref)
        self.log_tip = self.refs.get(project.log_ref)

    @cached_property
    def events(self) -> list[LogEvent]:
        return read_events(self.git, self.log_tip)

    @cached_property
    def generated_commits(self) -> set[str]:
        return {event.commit for event in self.events}

    @cached_property
    def generated_line_keys(self) -> frozenset[str]:
        """The keys of the index lines that dreamd wrote."""
        return frozenset([*event.line_keys for event in self.events])

    @cached_property
    def memory_directories(self) -> list[str]:
        """The memory directory, then its earlier locations."""
        logged_directories = [
            decision.file.removesuffix(decision.changes[0].path).rstrip("/") or "."
            for decision in list_decisions(reversed(self.events))
            if decision.note and decision.changes and decision.file
        ]
        return list(dict.fromkeys([self.project.memory_directory, *logged_directories]))

    @cached_property
    def branch_directory(self) -> str:
        """The memory directory on the branch, which may predate a move of the directory."""
        receipts = find_unmerged_receipts(self.project, self.tip, self.base_tips)
        directories = [posixpath.dirname(posixpath.dirname(path)) or "." for path in receipts]
        if not directories or self.project.memory_directory in directories:
            return self.project.memory_directory
        return directories[0]

    @cached_property
    def merged_ids(self) -> set[str]:
        """The ids in the base's receipts. A note is merged with its first claim; the log keeps its other claims."""
        blob_ids = {*self.find_receipts(tip).values() for tip in self.base_tips}
        return include_note_ids(read_receipt_ids(self.git, blob_ids))

    @cached_property
    def proposed_ids(self) -> list[str]:
        return [decision_id for decision_id in self.read_unmerged_ids(self.tip) if decision_id not in self.merged_ids]

    @cached_property
    def start_commit(self) -> str:
        """The parent commit of a new proposal."""
        project, base, upstream = self.project, self.base_tip, self.upstream_tip
        if upstream and (project.registration.push or not base):
            return upstream
        if not base:
            raise DreamdError(
                f"{project.root} has no commit on {project.base}.", "Run `dreamd init` for the next step."
            )
        # A review that was merged on the remote must not be proposed, or contradicted, again.
        if upstream and is_ancestor(self.git, base, upstream) and self.has_memory_changes(base, upstream):
            return upstream
        return base

    @cached_property
    def fork_commit(self) -> str:
        """The commit at which the branch forked, even if the base has been amended or rebased since."""
        if not self.tip:
            return self.start_commit
        merge_base = find_merge_base(self.git, self.tip, self._merge_targets)
        proposed_ids = set(self.proposed_ids)
        events = [event for event in self.events if any(decision.id in proposed_ids for decision in event.decisions)]
        logged_base = events[-1].base if events else None
        if logged_base and is_ancestor(self.git, logged_base, self.tip):
            is_in_base = merge_base and is_ancestor(self.git, logged_base, merge_base)
            if not is_in_base:
                return logged_base
        return merge_base or self.start_commit

    @cached_property
    def edited_tip(self) -> str | None:
        """`tip` if a person has committed to the branch or amended it, otherwise None."""
        if self.tip and not self.generated_commits.issuperset(list_commits(self.git, self.tip, [self.fork_commit])):
            return self.tip
        return None

    @property
    def needs_rebase(self) -> bool:
        """Whether merging the branch would bring in commits that its base lacks: dropped ones, or unpushed ones."""
        return not any(is_ancestor(self.git, self.fork_commit, target) for target in self._merge_targets)

    def has_memory_changes(self, old_commit: str, new_commit: str) -> bool:
        paths = (self.project.memory_directory, self.branch_directory, self.project.inbox)
        return old_commit != new_commit and bool(list_changed_paths(self.git, old_commit, new_commit, paths))

    def load_branch_memory(self, revision: str) -> Memory:
        """Return the memory in `revision`, a commit or tree of the branch, falling back to `branch_directory`."""
        memory = self.project.load_memory(revision)
        if self.branch_directory == self.project.memory_directory or memory.live_paths:
            return memory
        return replace(self.project, memory_directory=self.branch_directory).load_memory(revision)

    def find_receipts(self, revision: str, *extra_directories: str) -> dict[str, str]:
        """Return the blob id, by path, of each receipt under `memory_directories` or `extra_directories`."""
        roots = (*self.memory_directories, *extra_directories)
        return find_receipts(self.git, revision, {posixpath.normpath(f"{root}/{RECEIPTS_DIRECTORY}") for root in roots})

    def read_unmerged_ids(self, tip: str | None) -> list[str]:
        """Return the ids in the receipts of `tip` that the base never had."""
        return read_receipt_ids(self.git, find_unmerged_receipts(self.project, tip, self.base_tips).values())

    @property
    def _merge_targets(self) -> list[str]:
        return [commit for commit in (self.start_commit, self.upstream_tip) if commit]


class ReviewState(BranchState):
    """The state of each note and decision. It is a snapshot, so `journal.move_refs` returns its successor."""

    @cached_property
    def logged_decisions(self) -> dict[str, Decision]:
        """The latest decision for each id, in chronological order."""
        inactive_ids, inactive_commits = self._scan_inactive_branch()
        logged: dict[str, Decision] = {}
        for event in self.events:
            for decision_id in (*event.requeued_ids, *(decision.id for decision in event.decisions)):
                logged.pop(decision_id, None)
            pending_ids = inactive_ids if event.commit in inactive_commits else set()
            logged |= {decision.id: decision for decision in event.decisions if decision.id not in pending_ids}
        return logged

    @property
    def proposal(self) -> list[Decision]:
        proposed_ids = set(self.proposed_ids)
        return [decision for decision in self.logged_decisions.values() if decision.id in proposed_ids]

    @cached_property
    def rejected_decisions(self) -> list[Decision]:
        receipt_ids = self.merged_ids.union(self.proposed_ids)
        return [decision for decision in self.logged_decisions.values() if decision.id not in receipt_ids]

    @cached_property
    def undone_ids(self) -> set[str]:
        """The merged decisions that a merged undo has taken back."""
        return {*decision.undone_ids for decision in self.logged_decisions.values() if decision.id in self.merged_ids}

    @cached_property
    def superseded_rewordings(self) -> list[Decision]:
        """The earlier versions of each decision whose text the reviewer has edited."""
        claims = [(decision, decision.note) for decision in list_decisions(self.events) if decision.note]
        edited_texts = {decision.id: note.text for decision, note in claims if note.is_reworded}
        return [decision for decision, note in claims if edited_texts.get(decision.id, note.text) != note.text]

    @cached_property
    def proposed_elsewhere(self) -> dict[str, Decision]:
        """The decisions of a runner or a teammate on unmerged notes of the committed inbox. They hold here too."""
        user_log_ref = f"{FETCHED_LOGS_PREFIX}/{self.project.shared_branch.removeprefix('dream/')}"
        log_refs = [ref for ref in self.refs if ref.startswith(f"{FETCHED_LOGS_PREFIX}/") and ref != user_log_ref]
        known_ids = self._decided_ids | self._retried_ids
        store = NoteStore(self.project)
        events = [*read_events(self.git, self.refs[ref]) for ref in log_refs]
        return {
            decision.id: decision
            for decision in list_decisions(events)
            if known_ids.isdisjoint(include_note_ids([decision.id])) and get_note_id(decision.id) in store
        }

    @cached_property
    def ids_to_withdraw(self) -> set[str]:
        """The claims of withdrawn notes that are still on the branch, and `ids_to_erase`."""
        if not self._withdrawals:
            return set()
        return self.ids_to_erase.union(
            claim_id for claim_id in self.proposed_ids if get_note_id(claim_id) in self._withdrawals
        )

    @cached_property
    def ids_to_erase(self) -> set[str]:
        """The claims to remove from the log. A deleted note stays there, so that its rejected claims stay rejected."""
        note_ids = {note_id for note_id, reason in self._withdrawals.items() if reason != "deleted"}
        return {claim_id for claim_id in self._latest_decisions if get_note_id(claim_id) in note_ids} - self.merged_ids

    def get_note_state(self, note_id: str) -> NoteState:
        if note_id in self.merged_ids:
            return "undone" if note_id in self.undone_ids else "settled"
        if note_id in self.proposed_ids:
            return "proposed"
        if note_id in self.logged_decisions:
            return "rejected"
        return "withdrawn" if get_note_id(note_id) in self._withdrawals else "pending"

    def list_pending_notes(self) -> list[Note]:
        """Return the notes that the next run decides, oldest first."""
        return [note for note in self._list_undecided_notes() if get_note_id(note.id) not in self._withdrawals]

    def list_withdrawn_notes(self) -> list[Note]:
        """Return the notes that would be pending had they not been withdrawn, except private and superseded ones."""
        note_ids = {note_id for note_id, reason in self._withdrawals.items() if reason != "private"}
        note_ids &= NoteStore(self.project).list_ids()
        return [note for note in self._list_undecided_notes() if get_note_id(note.id) in note_ids]

    def list_retried_fixes(self) -> list[Decision]:
        return [decision for decision in self._requeued if not decision.note and decision.id in self._retried_ids]

    def _list_undecided_notes(self) -> list[Note]:
        store = NoteStore(self.project)
        notes = {note.id: note for note in store.iter_notes(store.list_ids() - self.handled_ids)}
        # Only the log has a single claim, a note that another clone proposed, and the reviewer's rewording.
        for decision in self._requeued:
            if decision.note and (decision.id not in store or decision.note.is_reworded):
                notes[decision.id] = decision.note
        return sort_notes(
            replace(note, is_retried=True) if note.id in self._retried_ids else note for note in notes.values()
        )

    def _scan_inactive_branch(self) -> tuple[set[str], set[str]]:
        """Return the ids proposed only on the branch that toggling `push` left behind, and that branch's commits."""
        project = self.project
        name = project.local_branch if project.registration.push else project.shared_branch
        tip = self.refs.get(f"refs/heads/{name}")
        if tip and (decision_ids := set(self.read_unmerged_ids(tip)).difference(self.merged_ids, self.proposed_ids)):
            return decision_ids, set(list_commits(self.git, tip, [self.start_commit]))
        return set(), set()

    @cached_property
    def _withdrawals(self) -> dict[str, Withdrawal]:
        return NoteStore(self.project).load_withdrawals()

    @cached_property
    def _latest_decisions(self) -> dict[str, Decision]:
        """`logged`, together with the decisions that have been requeued since."""
        return {decision.id: decision for decision in list_decisions(self.events)}

    @cached_property
    def _decided_ids(self) -> set[str]:
        """The merged and logged ids, and the notes that were split into claims, which have states of their own."""
        split_note_ids = include_note_ids(self._latest_decisions) - self._latest_decisions.keys()
        return self.merged_ids | self.logged_decisions.keys() | split_note_ids

    @cached_property
    def handled_ids(self) -> set[str]:
        return self._decided_ids | include_note_ids([*self.proposed_ids, *self.proposed_elsewhere])

    @cached_property
    def _retried_ids(self) -> set[str]:
        return {*event.requeued_ids for event in self.events if event.is_retry}

    @cached_property
    def _requeued(self) -> list[Decision]:
        """The decisions that are pending again: on request, or because their branch is inactive."""
        return [decision for decision in self._latest_decisions.values() if decision.id not in self.handled_ids]


def include_note_ids(claim_ids: Iterable[str]) -> set[str]:
    """Return `claim_ids` together with the ids of their notes."""
    return {*(claim_id, get_note_id(claim_id)) for claim_id in claim_ids}


def sort_notes(notes: Iterable[Note]) -> list[Note]:
    return sorted(notes, key=lambda note: (datetime.fromisoformat(note.captured), note.origin, note.position, note.id))


def list_unreviewed_notes(project: Project, *, read_only: bool = False) -> list[Note]:
    """Return the proposed notes and then the pending ones, oldest first. This works with a read-only .git too."""
    try:
        ingest_result = scan_inbox(project) if read_only else ingest_notes(project)
    except OSError:
        ingest_result = scan_inbox(project)
    review_state = ReviewState(project)
    proposed = [decision.note for decision in _list_intact_decisions(review_state) if decision.note]
    # After `scan_inbox` the store is out of date, so `ingest_result` corrects it.
    pending = {note.id: note for note in ingest_result.new_notes if note.id not in review_state.handled_ids}
    pending |= {note.id: note for note in review_state.list_pending_notes()}
    edited_ids = set(ingest_result.edited_ids)
    unedited = sort_notes(note for note in pending.values() if get_note_id(note.id) not in edited_ids)
    return [note for note in (*proposed, *unedited) if get_note_id(note.id) not in ingest_result.withdrawn]


def _list_intact_decisions(review_state: ReviewState) -> list[Decision]:
    """Return the proposed decisions that have changes, except those whose fact a person's commit removed or hid."""
    decisions = [decision for decision in review_state.proposal if decision.changes]
    if not decisions or not review_state.edited_tip:
        return decisions
    entries = review_state.load_branch_memory(review_state.edited_tip).iter_entries()
    keys = {sentence.key for entry in entries if not entry.is_sensitive for sentence in entry.sentences}
    return [
        decision
        for decision in decisions
        if not decision.fact or all(sentence.key in keys for sentence in split_sentences(decision.fact.text))
    ]


def resolve_ids(prefixes: Sequence[str], candidate_ids: Collection[str], description: str) -> list[str]:
    """Return the `candidate_ids` that `prefixes` select. A note's id selects all of its claims.

    `description` describes the candidates in the error for a prefix that selects none.
    """
    selected_ids: list[str] = []
    for prefix in prefixes:
        matches = [candidate for candidate in candidate_ids if prefix and candidate.startswith(prefix.lower())]
        if "." in prefix:
            matches = [match for match in matches if match == prefix.lower()]
        if not matches:
            raise DreamdError(f"Nothing {description} has the id {prefix!r}.", _ID_HINT)
        if len(set(map(get_note_id, matches))) > 1:
            raise DreamdError(f"{prefix!r} is the start of several ids.", _ID_HINT)
        selected_ids += matches
    return list(dict.fromkeys(selected_ids))
