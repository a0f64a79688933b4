"""Withdraws or amends an unapproved note, and removes its claims from the review branch and the log."""

from collections.abc import Mapping, Sequence, Set
from contextlib import ExitStack, suppress
from copy import replace
from datetime import datetime
from itertools import dropwhile, islice
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.git.history import is_referenced
from dreamd.git.objects import erase_unreachable, resolve_commit, write_tree
from dreamd.inbox.ingest import IngestResult, ingest_notes, scan_inbox
from dreamd.inbox.models import Note, QuarantinedNote, get_note_id
from dreamd.inbox.parser import format_note_file, parse_notes
from dreamd.inbox.store import NoteStore, is_remember_file_name
from dreamd.inbox.writer import delete_merged_files, update_withdrawals, write_note
from dreamd.memory.changes import Add
from dreamd.project import Project
from dreamd.review.event_log import LogEvent, create_event, list_decisions, write_events
from dreamd.review.journal import move_refs
from dreamd.review.models import Decision
from dreamd.review.state import ReviewState, include_note_ids, list_unreviewed_notes, resolve_ids
from dreamd.storage import hold_lock, write_atomic
lazy from dreamd.review.proposal import BranchInUseError, Plan, require_free_branch
lazy from dreamd.review.redaction import (
    merge_manual_edits,
    redact_topic_names,
    remove_new_receipts,
    squash_edited_branch,
)
lazy from dreamd.review.revision import build_revised_plan, get_sentence_keys

_NOTE_FIELDS = ("title", "topic", "why", "confidence", "check", "source", "type", "expires", "replaces")
_MAX_LISTED_IDS = 10
_REMNANTS_FILE = "remnants.txt"  # unreachable commits that contain a private note
_REMNANTS_NOTICE = (
    "A note that is now private is still in git's packed objects or reflogs. "
    "To erase it, run `git reflog expire --expire-unreachable=now --all && git gc --prune=now`."
)


def list_unapproved_notes(review_state: ReviewState) -> list[Note]:
    """Return the pending notes, and every claim on the branch, including those that change nothing."""
    return [*review_state.list_pending_notes(), *(decision.note for decision in review_state.proposal if decision.note)]


def resolve_note(prefix: str, notes: Sequence[Note]) -> Note:
    """Return the first of the unapproved `notes` that `prefix` selects."""
    notes_by_id = {note.id: note for note in notes}
    return notes_by_id[resolve_ids([prefix], notes_by_id, "pending or proposed")[0]]


def withdraw_note(review_state: ReviewState, prefix: str) -> Note:
    """Withdraw the pending or proposed note whose id starts with `prefix`. The caller holds `run_lock`.

    A claim's id selects its whole note. Unlike a rejection, this does not suppress a later note with the same text.
    The text stays in the store, for `show` and `retry`.
    """
    project, store = review_state.project, NoteStore(review_state.project)
    ingest_notes(project)
    unapproved = list_unapproved_notes(review_state)
    selected = resolve_note(prefix, unapproved)
    note_id = get_note_id(selected.id)
    note = store.get_note(note_id)
    if note is None:  # another clone proposed it, so only the log has its text
        text = "\n\n".join(claim.text for claim in unapproved if get_note_id(claim.id) == note_id)
        note = replace(selected, id=note_id, text=text)
        store.save_note(note)
    update_withdrawals(project, {note_id: "asked"})
    ingest_result = ingest_notes(project)
    review_state = apply_withdrawals(ReviewState(project), ingest_result)
    delete_merged_files(project, ingest_result, review_state.merged_ids)
    return note


def amend_note(project: Project, prefix: str, text: str, fields: Mapping[str, str]) -> Note:
    """Edit the unapproved note whose id starts with `prefix`. An empty `text` and omitted `fields` stay unchanged."""
    with ExitStack() as stack:
        with suppress(OSError):  # with a read-only .git, the note's file can still be changed
            stack.enter_context(hold_lock(project.run_lock, "dreamd remember"))
        selected = resolve_note(prefix, list_unreviewed_notes(project))
        original = NoteStore(project).get_note(get_note_id(selected.id)) or selected
        text = text.strip() or original.text
        fields = {name: value for name in _NOTE_FIELDS if (value := getattr(original, name))} | dict(fields)
        content = format_note_file(text, datetime.fromisoformat(original.captured), fields)
        (parsed,) = parse_notes(content)
        if isinstance(parsed, QuarantinedNote):
            raise DreamdError(f"The note is unchanged, because with this change {parsed.reason.rstrip('.')}.")

        path = _find_remembered_file(project, original)
        review_state = ReviewState(project)
        if path and original.id not in map(get_note_id, review_state.logged_decisions):
            return _overwrite_note(project, path, content, replace(parsed, id=original.id, origin=original.origin))
        # A run has decided it, or it shares its file. The new note is written first, so that a crash loses neither.
        note = write_note(project, text, **fields)
        assert isinstance(note, Note)  # the same text and fields were parsed above
        withdraw_note(review_state, get_note_id(selected.id))
        return note


def apply_withdrawals(review_state: ReviewState, ingest_result: IngestResult) -> ReviewState:
    """Remove `ids_to_withdraw` from the branch's history and `ids_to_erase` from the log. Return the new state."""
    project, git, withdrawn_ids = review_state.project, review_state.git, review_state.ids_to_withdraw
    if not withdrawn_ids:
        return review_state
    erased_ids, old_tip, old_log_tip = review_state.ids_to_erase, review_state.tip, review_state.log_tip
    old_events = list(dropwhile(lambda event: not _decides_any(event, erased_ids), review_state.events))
    events = _erase_claims(review_state, old_events)
    tip = old_tip
    if not withdrawn_ids.isdisjoint(review_state.proposed_ids):
        require_free_branch(review_state)
        tip, event = _rewrite_branch(review_state, ingest_result)
        events.append(event)
    unchanged_log_tip = old_log_tip and resolve_commit(git, f"{old_log_tip}~{len(old_events)}")
    targets = {project.log_ref: write_events(git, unchanged_log_tip, events), review_state.branch_ref: tip}
    new_state = move_refs(review_state, targets)

    note_ids = set(map(get_note_id, withdrawn_ids))
    ingest_result.newly_withdrawn |= note_ids
    if any(ingest_result.withdrawn[note_id] == "private" for note_id in note_ids):
        commits = [commit for commit in (old_log_tip, old_tip, *(event.commit for event in old_events)) if commit]
        with suppress(DreamdError):
            erase_unreachable(git, commits, review_state.start_commit, list(targets))
        # Packed objects are only reported, since repacking could destroy the user's own unreachable work.
        remnants = [*_list_remnants(project), *(commit for commit in commits if not is_referenced(git, commit))]
        write_atomic(project.state_directory / _REMNANTS_FILE, "\n".join(remnants).encode())
    return new_state


def list_notices(ingest_result: IngestResult, review_state: ReviewState) -> list[str]:
    """Return the messages for the user about newly withdrawn notes and about remnants of private ones."""
    notices = []
    withdrawn_notes = review_state.list_withdrawn_notes() if ingest_result.newly_withdrawn else []
    if note_ids := sorted(ingest_result.newly_withdrawn & include_note_ids(note.id for note in withdrawn_notes)):
        ids = ", ".join(note_ids[:_MAX_LISTED_IDS]) + (", …" if len(note_ids) > _MAX_LISTED_IDS else "")
        notices.append(f"Withdrawn, since the inbox no longer has their text: {ids}. `dreamd retry ID` restores one.")
    if _list_remnants(review_state.project):
        notices.append(_REMNANTS_NOTICE)
    return notices


def _rewrite_branch(review_state: ReviewState, ingest_result: IngestResult) -> tuple[str | None, LogEvent]:
    """Return a tip whose history has none of `ids_to_withdraw`, and the event that records it."""
    withdrawn_ids = review_state.ids_to_withdraw
    plan = build_revised_plan(review_state, dict.fromkeys(withdrawn_ids))
    requeued_ids = (*(decision.id for decision in plan.requeued), *sorted(withdrawn_ids - review_state.ids_to_erase))
    event = create_event(base=plan.parent, decisions=tuple(plan.decisions), requeued_ids=requeued_ids)
    if tip := review_state.edited_tip:
        tree = merge_manual_edits(plan, tip, ingest_result) or _accept_manual_removal(plan, tip)
        # The event does not name this commit, so that it still counts as a person's and no rebuild discards it.
        return squash_edited_branch(review_state, tree, plan.decisions), event
    commit = plan.write_commit(ingest_result)
    return commit, replace(event, commit=commit or "")


def _accept_manual_removal(plan: Plan, tip: str) -> str:
    """Return the tree of `tip` with the receipt of `plan`. Raise unless a person has deleted the withdrawn text."""
    review_state, withdrawn_ids = plan.review_state, plan.review_state.ids_to_withdraw
    withdrawn_keys = {*get_sentence_keys(text) for text in _list_fact_texts(review_state.proposal, withdrawn_ids)}
    entries = review_state.load_branch_memory(tip).iter_entries()
    if any(sentence.key in withdrawn_keys for entry in entries for sentence in entry.sentences):
        raise BranchInUseError(
            f"{', '.join(sorted(withdrawn_ids))} must leave {review_state.project.branch}, "
            "and a person edited the same lines.",
            "Delete that entry on the branch, and dreamd does the rest.",
        )
    return write_tree(review_state.git, remove_new_receipts(review_state, tip), plan.build_receipt())


def _erase_claims(review_state: ReviewState, events: list[LogEvent]) -> list[LogEvent]:
    """Return `events` without `ids_to_erase`, and without the quotations and topic names derived from those claims."""
    decisions, erased_ids = list_decisions(events), review_state.ids_to_erase
    erased_keys = get_sentence_keys("\n\n".join(_list_fact_texts(decisions, erased_ids)))
    retained = [_remove_quotation(decision, erased_keys) for decision in decisions if decision.id not in erased_ids]
    redacted = iter(
        redact_topic_names(retained, decisions, review_state.project.load_memory(review_state.start_commit))
    )
    rewritten_events = []
    for event in events:
        retained_count = sum(decision.id not in erased_ids for decision in event.decisions)
        rewritten_events.append(replace(event, decisions=tuple(islice(redacted, retained_count))))
    return rewritten_events


def _decides_any(event: LogEvent, claim_ids: Set[str]) -> bool:
    return any(decision.id in claim_ids for decision in event.decisions)


def _list_fact_texts(decisions: list[Decision], claim_ids: Set[str]) -> list[str]:
    return [decision.fact.text for decision in decisions if decision.id in claim_ids and decision.fact]


def _remove_quotation(decision: Decision, sentence_keys: Set[str]) -> Decision:
    """If `decision` quotes one of `sentence_keys`, reduce it to a plain addition of its own fact."""
    if sentence_keys.isdisjoint(get_sentence_keys(decision.existing_text)):
        return decision
    changes = (Add(decision.changes[0].path, replace(decision.fact, conflict="")),) if decision.fact else ()
    return replace(decision, existing_text="", changes=changes)


def _find_remembered_file(project: Project, note: Note) -> Path | None:
    """Return the inbox file that `remember` wrote for `note`, if it holds no other note."""
    for file, file_state in scan_inbox(project).files.items():
        if file_state.notes == (note.id,) and file.inbox_path and is_remember_file_name(file.name):
            return file.path
    return None


def _overwrite_note(project: Project, path: Path, content: str, note: Note) -> Note:
    """Write `content` to `path`. Return `note`, or with a read-only .git the same note under its future id."""
    data = content.encode("utf-8", "replace")
    try:
        # The store is written first, so that the changed file is ingested as the same note and keeps its id.
        NoteStore(project).save_note(note)
    except OSError:
        write_atomic(path, data, 0o600)
        return next(new_note for new_note in scan_inbox(project).new_notes if new_note.origin == note.origin)
    write_atomic(path, data, 0o600)
    ingest_notes(project)
    return note


def _list_remnants(project: Project) -> list[str]:
    """Return the recorded commits that still exist."""
    path = project.state_directory / _REMNANTS_FILE
    commits = path.read_text().split() if path.exists() else []
    return [commit for commit in commits if resolve_commit(project.git, commit)]
