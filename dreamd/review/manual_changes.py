"""The maintenance commands (promote, retire, pin, move, merge, rename), each proposed on the review branch."""

import posixpath
from collections.abc import Sequence

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.inbox.ingest import ingest_notes
from dreamd.markdown.fields import Confidence
from dreamd.markdown.sentences import split_sentences
from dreamd.memory.archive import RETIRED_REASON
from dreamd.memory.changes import Change, Move, Rename, Retire, SetFields, Unpin
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory, find_topic_path, make_file_stem, make_topic_title
from dreamd.memory.top_rules import find_top_rule, plan_pin
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan, commit_plan, start_plan
from dreamd.review.state import ReviewState, resolve_ids
from dreamd.secrets.scanner import find_secret
from dreamd.text import escape_invisible, make_short_id

PINNED_REASON = "pinned by the reviewer"


def promote_entry(review_state: ReviewState, prefix: str, confidence: Confidence, reason: str) -> Decision:
    plan = start_plan(review_state)
    entry = resolve_entry(plan, prefix)
    if entry.confidence in (confidence, "CONFIRMED"):
        raise DreamdError(f"Entry {entry.id} is {entry.confidence} already.")
    reason = _append_reason(f"promoted to {confidence} by the reviewer", reason)
    return _propose_entry_change(plan, reason, SetFields(entry.path, entry.id, {"confidence": confidence}), entry)


def retire_entry(review_state: ReviewState, prefix: str, reason: str) -> Decision:
    plan = start_plan(review_state)
    entry = resolve_entry(plan, prefix)
    reason = _append_reason(RETIRED_REASON, reason)
    return _propose_entry_change(plan, reason, Retire(entry.path, entry.id, reason, clock.get_today()), entry)


def pin_entry(review_state: ReviewState, prefix: str) -> Decision:
    plan = start_plan(review_state)
    entry = resolve_entry(plan, prefix)
    pin = plan_pin(plan.memory, entry, review_state.project.repo_settings.top_rules_characters)
    return _propose_entry_change(plan, PINNED_REASON, pin, entry)


def unpin_entry(review_state: ReviewState, prefix: str) -> Decision:
    plan = start_plan(review_state)
    entry = resolve_entry(plan, prefix)
    if not (rule := find_top_rule(plan.memory, entry)):
        raise DreamdError(f"Entry {entry.id} is not pinned.", "`dreamd show TOPIC` marks the entries that are.")
    return _propose_entry_change(plan, "unpinned by the reviewer", Unpin(entry.path, rule.key), entry)


def move_entry(review_state: ReviewState, prefix: str, topic_name: str) -> Decision:
    """Propose to move an entry to the topic `topic_name`, which is created if it does not exist."""
    plan = start_plan(review_state)
    entry, memory = resolve_entry(plan, prefix), plan.memory
    target = find_topic_path(memory, topic_name) or memory.find_free_path(make_sibling_path(entry.path, topic_name))
    if target == entry.path:
        raise DreamdError(f"Entry {entry.id} is in {memory.get_repo_path(target)} already.")
    change = _plan_move(memory, [entry], target, topic_name)
    return _propose_entry_change(plan, f"moved to {target} by the reviewer", change, entry)


def merge_topics(review_state: ReviewState, name: str, target_name: str) -> Decision:
    plan = start_plan(review_state)
    path, target = _require_topic(plan.memory, name), _require_topic(plan.memory, target_name)
    if path == target:
        raise DreamdError(f"{name!r} and {target_name!r} are the same topic.")
    if not (entries := plan.memory.list_entries(path)):
        raise DreamdError(f"The topic {name!r} has no entries.", "Delete its file and its index line.")
    change = _plan_move(plan.memory, entries, target, target_name)
    return propose_changes(plan, f"merged into {target} by the reviewer", [change], path)


def rename_topic(review_state: ReviewState, name: str, new_name: str) -> Decision:
    plan = start_plan(review_state)
    path = _require_topic(plan.memory, name)
    change = Rename(path, make_sibling_path(path, new_name), make_topic_title(new_name))
    return propose_changes(plan, f"renamed to {change.target_path} by the reviewer", [change], path)


def propose_changes(
    plan: Plan, reason: str, changes: Sequence[Change], subject: str, text: str = "", *, needs_review: bool = False
) -> Decision:
    """Commit `changes` as one decision. `subject` is the changed entry's id or topic's path, and `text` quotes it."""
    require_no_secret(reason, "reason")
    decision_id = make_short_id(reason, subject, plan.review_state.log_tip)
    file = plan.memory.get_repo_path(changes[0].path)
    decision = Decision(
        decision_id,
        "tidied",
        reason,
        tuple(changes),
        file,
        existing_text=text,
        is_reviewed=True,
        needs_review=needs_review,
    )
    plan.add_decision(decision)
    commit_plan(plan, ingest_notes(plan.review_state.project))
    return decision


def index_entries(review_state: ReviewState, memory: Memory) -> dict[str, Entry]:
    """Return each entry of `memory` under its own id, and under the id of each claim that wrote part of it."""
    entries = {entry.id: entry for entry in memory.iter_entries()}
    claim_ids = {
        key: decision.id for decision in review_state.logged_decisions.values() if (key := get_opening_key(decision))
    }
    if not claim_ids:  # so no entry needs to be split into sentences
        return entries
    sentences = [(sentence.key, entry) for entry in entries.values() for sentence in entry.sentences]
    return {claim_ids[key]: entry for key, entry in sentences if key in claim_ids} | entries


def resolve_entry(plan: Plan, prefix: str) -> Entry:
    """Return the one entry in `plan.memory` that the id `prefix` selects."""
    entries = index_entries(plan.review_state, plan.memory)
    selected_ids = resolve_ids([prefix], entries, "in memory")
    if len({entries[selected_id] for selected_id in selected_ids}) > 1:
        raise DreamdError(f"Note {prefix} became several entries.", f"Name one: {', '.join(selected_ids)}.")
    return entries[selected_ids[0]]


def get_opening_key(decision: Decision) -> str | None:
    """Return the key of the first sentence that `decision` writes."""
    sentences = split_sentences(escape_invisible(decision.fact.text)) if decision.fact else []
    return sentences[0].key if sentences else None


def make_sibling_path(path: str, topic_name: str) -> str:
    """Return the path of a topic named `topic_name` in the directory of `path`."""
    require_no_secret(topic_name, "topic name")
    if not (stem := make_file_stem(topic_name)):
        raise DreamdError(f"{topic_name!r} is not a valid topic name.", "Use a few plain words.")
    return posixpath.join(posixpath.dirname(path), f"{stem}.md")


def require_no_secret(text: str, description: str, fix: str = "Leave it out.") -> None:
    """Raise if `text` contains a secret. The error calls it `description`, and does not quote it."""
    if secret := find_secret(text):
        raise DreamdError(f"The {description} holds {secret}.", fix)


def _propose_entry_change(plan: Plan, reason: str, change: Change, entry: Entry) -> Decision:
    return propose_changes(plan, reason, [change], entry.id, entry.shareable_text)


def _append_reason(action: str, reason: str) -> str:
    return f"{action}: {reason}" if reason else action


def _require_topic(memory: Memory, name: str) -> str:
    if path := find_topic_path(memory, name):
        return path
    raise DreamdError(f"There is no topic {name!r}.", "`dreamd show` lists them.")


def _plan_move(memory: Memory, entries: list[Entry], target: str, topic_name: str) -> Move:
    is_record = target in memory.files and memory.get_topic(target).is_record and len(memory.list_entries(target)) == 1
    if is_record or any(entry.format in ("file", "row") for entry in entries):
        raise DreamdError("A table row or a file of one fact cannot be moved or added to.", "Edit the files with git.")
    if any(entry.is_private for entry in entries):
        raise DreamdError("Outside their topic, a private entry may no longer be private.", "Edit the files with git.")
    entry_ids, title = tuple(entry.id for entry in entries), make_topic_title(topic_name)
    return Move(entries[0].path, entry_ids, target, title, description="", date="", close_date=clock.get_today())
