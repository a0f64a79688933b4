"""Proposes a person's edit of an approved entry, for `dreamd edit`."""

from copy import replace
from typing import NamedTuple

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.markdown.escaping import escape_link_text
from dreamd.memory.apply import apply_changes
from dreamd.memory.archive import EDITED_REASON
from dreamd.memory.changes import Change, EditIndexLine, Rewrite
from dreamd.memory.edit import get_raw_key
from dreamd.memory.index_lines import has_generated_line
from dreamd.memory.models import Entry, Topic
from dreamd.memory.snapshot import Memory
from dreamd.review.approval import revise_proposal
from dreamd.review.manual_changes import propose_changes, require_no_secret, resolve_entry
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan, start_plan
from dreamd.review.revision import SECRET_HINT
from dreamd.review.state import ReviewState
from dreamd.text import escape_invisible, split_bare_lines, split_lines


class EditTarget(NamedTuple):
    entry: Entry  # as approved
    text: str  # for the editor: that of the entry's waiting edit, if it has one


def find_edit_target(review_state: ReviewState, prefix: str) -> EditTarget:
    approved = Plan.from_commit(review_state, review_state.start_commit)
    plan = start_plan(review_state)
    try:
        entry = resolve_entry(approved, prefix)
    except DreamdError:
        entry_id = resolve_entry(plan, prefix).id
        raise DreamdError(f"Entry {entry_id} is not approved yet.", "Press e on it in `dreamd review`.") from None
    if entry.is_sensitive:  # the event log stores the edit
        file = plan.memory.get_repo_path(entry.path)
        raise DreamdError(f"Entry {entry.id} is private or has a secret.", f"Edit {file}, and commit it.")
    if waiting := _find_waiting_edit(review_state, entry):
        return EditTarget(entry, waiting.edited_text + "\n")
    _require_unchanged(plan.memory, entry)
    return EditTarget(entry, "".join(line + "\n" for line in split_bare_lines(entry.raw)))


def propose_edit(review_state: ReviewState, entry: Entry, text: str) -> Decision:
    """Propose to replace `entry` with the markdown `text`. This supersedes an edit of it that is still waiting."""
    require_no_secret(text, "edit", SECRET_HINT)
    text = escape_invisible("\n".join(split_bare_lines(text)).strip("\n").rstrip())
    if waiting := _find_waiting_edit(review_state, entry):
        approved_memory = Plan.from_commit(review_state, review_state.start_commit).memory
        decision = replace(waiting, changes=_plan_rewrite(approved_memory, entry, text))
        revise_proposal(review_state, {waiting.id: decision})
        return decision
    plan = start_plan(review_state)
    return propose_changes(plan, EDITED_REASON, _plan_rewrite(plan.memory, entry, text), entry.id, entry.text)


def _plan_rewrite(memory: Memory, entry: Entry, text: str) -> tuple[Change, ...]:
    """Return the `Rewrite`, and the updates of a hand-written index line that has the old title or description."""
    path, today, entry = entry.path, clock.get_today(), _require_unchanged(memory, entry)
    changes: list[Change] = [Rewrite(path, entry.id, get_raw_key(entry), text, today)]
    topic, end = apply_changes(memory, changes).get_topic(path), entry.start + len(split_lines(text))
    if Topic(path, text.encode()).sensitive_lines or topic.sensitive_lines.intersection(range(entry.start, end)):
        raise DreamdError(
            "The edit has private text, which no proposal may store.",
            f"Take out the marker, or edit {memory.get_repo_path(path)} and commit it.",
        )
    if not (edited := next((other for other in topic.entries if entry.start <= other.start < end), None)):
        raise DreamdError("The edit leaves no statement.", f"`dreamd retire {entry.id}` archives the entry.")
    if entry.is_titled and not has_generated_line(memory, path):
        descriptions = entry.fields.get("description", ""), edited.fields.get("description", "")
        for old, new in (descriptions, (entry.heading, edited.heading)):
            if old and new and old != new:
                changes.append(EditIndexLine(path, escape_link_text(old), new, today))
    return tuple(changes)


def _find_waiting_edit(review_state: ReviewState, entry: Entry) -> Decision | None:
    for decision in review_state.proposal:
        for change in decision.changes:
            if isinstance(change, Rewrite) and (change.entry_id, change.raw_key) == (entry.id, get_raw_key(entry)):
                return decision
    return None


def _require_unchanged(memory: Memory, entry: Entry) -> Entry:
    """Return `entry` as it is in `memory`. An edit on top of a waiting change would fail if that were rejected."""
    for current in memory.list_entries(entry.path) if entry.path in memory.files else ():
        if (current.id, get_raw_key(current)) == (entry.id, get_raw_key(entry)):
            return current
    raise DreamdError(f"Entry {entry.id} has another change, waiting or just committed.", "Run `dreamd review` first.")
