"""Collects the history of a note, a claim or an entry, for `show ID`."""

from dreamd.git.history import blame_line, find_last_commit_with
from dreamd.inbox.models import CONVERSATION_ORIGIN, Note, get_note_id
from dreamd.inbox.store import NoteStore
from dreamd.memory.archive import iter_archive_records
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import RECEIPTS_DIRECTORY, Memory
from dreamd.review.manual_changes import get_opening_key, index_entries
from dreamd.review.models import Decision
from dreamd.review.state import ReviewState, resolve_ids
from dreamd.text import escape_invisible, normalise_text

# The key for a decision's `existing_text`, by outcome.
_RELATIONS = {"replaced": "replaced", "conflict": "disagrees with", "duplicate": "repeats"}


def build_provenance(review_state: ReviewState, memory: Memory, prefix: str) -> dict[str, str]:
    """Return the non-empty details of the id that `prefix` selects, in chronological order."""
    store = NoteStore(review_state.project)
    entries = index_entries(review_state, memory)
    archived = {entry.id: (entry, record) for record in iter_archive_records(memory) for entry in record.entries}
    candidate_ids = [*entries, *_index_decisions(review_state), *store.list_ids(), *archived]
    if prefix in store:  # `list_ids` omits a note that an edit has replaced
        candidate_ids.append(prefix)
    selected_ids = resolve_ids([prefix], candidate_ids, "in memory or the inbox")
    subject_id = selected_ids[0]
    if len(selected_ids) > 1:
        details = _describe_claims(review_state, sorted(selected_ids))
    elif subject_id in entries:
        details = _describe_live_entry(review_state, memory, subject_id, entries[subject_id])
    else:
        details = _describe_origin(
            review_state, subject_id, archived[subject_id][0] if subject_id in archived else None
        )
        text = normalise_text(escape_invisible(details["text"]))
        for entry, record in archived.values():
            if entry.normalised_text == text:
                details["archived"] = f"{record.date}, {record.reason}"
                details["where"] = f"{memory.get_repo_path(record.path)}:{record.line}"
    return {name: value for name, value in details.items() if value}


def _index_decisions(review_state: ReviewState) -> dict[str, Decision]:
    """Return the logged decisions and the retried fixes, by id. A retried edit that no longer applies stays one."""
    return {fix.id: fix for fix in review_state.list_retried_fixes()} | review_state.logged_decisions


def _describe_claims(review_state: ReviewState, claim_ids: list[str]) -> dict[str, str]:
    """Return the details of a note that was split into `claim_ids`, and one line per claim."""
    note_id = get_note_id(claim_ids[0])
    details = {"id": note_id}
    if note := NoteStore(review_state.project).get_note(note_id):
        note_details = _describe_note(note)
        details |= {name: note_details[name] for name in ("text", "captured", "inbox file", "source", "why", "context")}
    for decision in filter(None, map(review_state.logged_decisions.get, claim_ids)):
        text = decision.note.text if decision.note else ""
        details[decision.id] = f"{review_state.get_note_state(decision.id)}, {decision.outcome}: {text}"
    return details


def _describe_live_entry(review_state: ReviewState, memory: Memory, subject_id: str, entry: Entry) -> dict[str, str]:
    path, line = memory.get_repo_path(entry.path), entry.start + 1
    details = _describe_origin(review_state, subject_id, entry) | {"entry": entry.id, "where": f"{path}:{line}"}
    if not entry.is_sensitive:
        for name in ("confidence", "why", "source", "check"):
            details[name] = entry.fields.get(name) or details.get(name, "")
    if "commit" not in details:
        base_tip = review_state.base_tip or review_state.start_commit
        details["commit"] = blame_line(review_state.git, base_tip, path, line)
    return details


def _describe_origin(review_state: ReviewState, subject_id: str, entry: Entry | None) -> dict[str, str]:
    """Return the details of the note behind `subject_id` or `entry`, and of the decision on that note."""
    details = {"id": subject_id, "text": ""}
    if entry and entry.is_sensitive:
        return details
    store = NoteStore(review_state.project)
    decision = _index_decisions(review_state).get(subject_id)
    if decision is None and entry:
        decision = _find_decision(review_state, entry)
    if note := decision.note if decision else store.get_note(subject_id):
        is_current = decision or get_note_id(note.id) in store.list_ids()
        details |= _describe_note(note)
        details["state"] = review_state.get_note_state(note.id) if is_current else "replaced by an edit"
    elif decision and not entry:
        details |= {"text": decision.edited_text, "state": review_state.get_note_state(decision.id)}
    elif entry:
        details["text"] = entry.text
    if decision:
        relation = _RELATIONS.get(decision.outcome, "about")
        details |= {"outcome": decision.outcome, "reason": decision.reason, relation: decision.existing_text}
        details["commit"] = _find_commit(review_state, decision)
    return details


def _describe_note(note: Note) -> dict[str, str]:
    return {
        "text": note.text,
        "note": note.id,
        "captured": note.captured,
        "inbox file": "" if note.origin == CONVERSATION_ORIGIN else note.origin,
        "source": note.source,
        "why": note.why,
        "how to apply": note.how_to_apply,
        "context": note.context,
    }


def _find_decision(review_state: ReviewState, entry: Entry) -> Decision | None:
    """Return the newest decision that wrote the first sentence of `entry`."""
    decisions = reversed(review_state.logged_decisions.values())
    return next((decision for decision in decisions if get_opening_key(decision) == entry.sentences[0].key), None)


def _find_commit(review_state: ReviewState, decision: Decision) -> str:
    """Return the commit that merged `decision`, or else the one that proposed it. After a squash the two differ."""
    if decision.id in review_state.merged_ids:
        directory = review_state.project.get_repo_path(RECEIPTS_DIRECTORY)
        return find_last_commit_with(review_state.git, decision.id, review_state.base_tips, directory)
    return next(event.commit[:7] for event in reversed(review_state.events) if decision in event.decisions)
