"""Applies the reviewer's edits and conflict resolutions to decisions, and builds the proposal that results."""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace  # mypy cannot apply copy.replace to the union `Change`

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.git.history import list_changed_paths
from dreamd.git.objects import write_commit
from dreamd.inbox.models import Note
from dreamd.inbox.title_checks import is_grounded, is_stale_title
from dreamd.markdown.sentences import Sentence, split_sentences
from dreamd.memory.archive import RETIRED_REASON
from dreamd.memory.changes import Add, Amend, Change, EditIndexLine, Fact, Retire, SetFields
from dreamd.memory.conflicts import ConflictTarget, find_conflict_target, format_conflict_marker, parse_suggestion
from dreamd.memory.edit import plan_replacement
from dreamd.memory.models import Entry
from dreamd.memory.render import detect_memory_style
from dreamd.memory.snapshot import Memory, find_topic_path, make_topic_title
from dreamd.memory.titles import build_opening_title, describe_fact
from dreamd.memory.top_rules import build_pin, plan_pin_transfer
from dreamd.review.event_log import create_event
from dreamd.review.manual_changes import make_sibling_path, require_no_secret
from dreamd.review.models import FACT_CHANGES, Decision
from dreamd.review.proposal import Plan, move_branch, relocate_decisions
from dreamd.review.redaction import RemovedWords, redact_quotations, redact_topic_names, redact_tree
from dreamd.review.state import ReviewState
from dreamd.search.headings import find_inverting_heading
from dreamd.search.tokenizer import find_literals
from dreamd.text import collapse_whitespace, make_short_id, unwrap_lines

_EDITABLE_FIELDS = {"Why": "why", "How to apply": "how_to_apply", "Check": "check", "Source": "source"}  # by label
_REASON_FIELDS = ("why", "how_to_apply")
SECRET_HINT = "Say where it is kept instead."


def build_revised_plan(review_state: ReviewState, revisions: Mapping[str, Decision | None]) -> Plan:
    """Return the proposal with `revisions` applied by id, where None drops a decision.

    A decision that refers to a sentence which is no longer written is requeued, unless the reviewer made it.
    """
    proposal, fork_commit = review_state.proposal, review_state.fork_commit
    plan = Plan.from_commit(review_state, fork_commit if review_state.edited_tip else review_state.start_commit)
    retained = [decision for original in proposal if (decision := revisions.get(original.id, original))]
    retained = relocate_decisions(retained, review_state.load_branch_memory(fork_commit), plan.memory)
    retained = redact_topic_names(redact_quotations(retained, proposal), proposal, plan.memory)
    retained_by_id = {decision.id: decision for decision in retained}
    removed_keys: set[str] = set()
    for original in proposal:
        decision = retained_by_id.get(original.id)
        if decision and get_sentence_keys(decision.existing_text) & removed_keys:
            if decision.is_reviewed:
                has_conflict = decision.fact and decision.fact.conflict
                decision = replace(keep_both_sides(decision) if has_conflict else decision, existing_text="")
            else:
                plan.requeued.append(decision)
                decision = None
        if decision:
            plan.replay_decisions([decision])
        if original.fact:
            removed_keys |= get_sentence_keys(original.fact.text)
        if decision and decision.fact and plan.decisions[-1:] == [decision]:
            removed_keys -= get_sentence_keys(decision.fact.text)
    return plan


def refresh_generated_titles(review_state: ReviewState) -> ReviewState:
    """Commit `redact_tree` on top of a person's commit, ready for a plain merge. Return the new state."""
    git = review_state.git
    if not review_state.proposed_ids or not (tip := review_state.edited_tip) or tip in review_state.generated_commits:
        return review_state
    tree = redact_tree(review_state, tip)
    if not list_changed_paths(git, tip, tree):
        return review_state
    commit = write_commit(git, tree, [tip], "dream: renew the titles and index lines of edited entries\n")
    return move_branch(review_state, commit, [create_event(commit=commit, base=review_state.fork_commit)])


def get_sentence_keys(text: str) -> set[str]:
    return {sentence.key for sentence in split_sentences(text)}


def update_fact(decision: Decision, **values: object) -> Decision:
    """Return `decision`, marked as reviewed, with `values` set on the fact that it writes."""
    changes = tuple(
        replace(change, fact=replace(change.fact, **values))
        if isinstance(change, FACT_CHANGES) and change.fact.text
        else change
        for change in decision.changes
    )
    return replace(decision, changes=changes, is_reviewed=True)


def plan_retirement(entry: Entry, sentences: Sequence[Sentence], reason: str, date: str) -> Change:
    """Return the change that archives `sentences`, or all of `entry` if it is a table row or has no others."""
    retained_text = " ".join(sentence.text for sentence in entry.sentences if sentence not in sentences)
    if not retained_text or entry.format == "row":
        return Retire(entry.path, entry.id, reason, date)
    removed_texts = tuple(sentence.text for sentence in sentences)
    needs_title = is_stale_title(entry.heading, " ".join(removed_texts), retained_text)
    title = build_opening_title(retained_text) if needs_title else ""
    return Amend(entry.path, entry.id, removed_texts, Fact("", title, date, "OBSERVED"), date, reason=reason)


def keep_both_sides(decision: Decision) -> Decision:
    """Resolve a proposed conflict by adding its fact without the conflict marker."""
    return replace(update_fact(decision, conflict=""), outcome="added", reason="the reviewer kept both")


def keep_new_side(decision: Decision, target: ConflictTarget) -> Decision:
    """Resolve a proposed conflict by replacing the sentences of `target` with the decision's fact."""
    addition, entry, today = keep_both_sides(decision), target.entry, clock.get_today()
    fact = _require_fact(addition)
    labels = [*sentence.labels for sentence in target.sentences]
    if entry.log_date or find_inverting_heading([*entry.headings, *labels]):
        # The new text belongs under its own date, and not under a heading such as "Never".
        removal = plan_replacement(entry, target.sentences, replace(fact, text="", title=""), today)
        changes = (*addition.changes, *removal)
    else:
        # A suffix in parentheses distinguished the two titles, and only one of them is left.
        fact = replace(fact, title=re.sub(rf"(?i)^({re.escape(entry.heading)}) \(\S+\)$", r"\1", fact.title))
        retitle = is_stale_title(entry.heading, target.text, fact.text)
        replacement = plan_replacement(entry, target.sentences, fact, today, retitle=retitle)
        changes = tuple(_drop_outdated_reasons(change, target) for change in replacement)
    return replace(addition, outcome="replaced", reason="the reviewer kept the new one", changes=changes)


def resolve_merged_conflict(
    memory: Memory, entry: Entry, target: ConflictTarget | None, kept_side: str, disputed: list[Sentence]
) -> Decision:
    """Resolve the conflict that a merged `entry` is marked with, between its `disputed` sentences and `target`.

    `kept_side` is "old", "new" or "both".
    """
    today = clock.get_today()
    entry_side = "old" if target and target.is_newer else "new"
    changes: list[Change] = [SetFields(entry.path, entry.id, {"conflict": ""})]
    if kept_side not in (entry_side, "both"):
        retirement = plan_retirement(entry, disputed, f"{RETIRED_REASON}: the other side of a conflict was kept", today)
        changes = [retirement] if isinstance(retirement, Retire) else [*changes, retirement]
    elif kept_side == entry_side and target:
        empty_fact = Fact("", "", today, "OBSERVED", note_id=f"in entry {entry.id}")
        changes += plan_replacement(target.entry, target.sentences, empty_fact, today)
    if target and kept_side != "both":
        kept, removed = (entry, target.entry) if kept_side == entry_side else (target.entry, entry)
        changes += plan_pin_transfer(memory, removed, kept) if isinstance(changes[-1], Retire) else []
    choice = "both" if kept_side == "both" else f"the {kept_side} one"
    return Decision(
        make_short_id("settle", entry.id, kept_side, clock.get_now()),
        "tidied",
        f"conflict settled: the reviewer kept {choice}",
        tuple(changes),
        memory.get_repo_path(entry.path),
        existing_text=entry.shareable_text,
        is_reviewed=True,
    )


def retarget_pin(decision: Decision, entry: Entry, memory: Memory) -> Decision:
    """Return the pin `decision` with the path and text of `entry` in place of its own."""
    file = memory.get_repo_path(entry.path)
    return replace(decision, changes=(build_pin(entry),), file=file, existing_text=entry.text)


def format_editable_text(fact: Fact) -> str:
    """Return the text of `fact` and its non-empty fields, for the reviewer's editor."""
    values = {label: getattr(fact, name) for label, name in _EDITABLE_FIELDS.items()}
    field_lines = [f"{label}: {unwrap_lines(value)}" for label, value in values.items() if value]
    return "\n".join([fact.text, "", *field_lines]).strip() + "\n"


def reword_decision(decision: Decision, edited_text: str) -> Decision:
    """Apply `edited_text`, an edit of `format_editable_text`. Titles and fields that have a removed word are reset."""
    require_no_secret(edited_text, "edit", SECRET_HINT)
    fact = _require_fact(decision)
    values = _parse_editable_text(edited_text, fact)
    if not (text := values["text"]):
        raise DreamdError("The edit leaves no statement.", "Drop the change instead.")
    removed = RemovedWords([format_editable_text(fact)], [edited_text])
    values |= _clear_fields(fact, ("name", "description"), removed)
    fact_values: dict[str, object] = {**values, "summary": ""}
    if not _may_keep_title(fact, text, removed):
        fact_values |= {"title": build_opening_title(text), "has_explicit_title": False}
    decision, new_fact = update_fact(decision, **fact_values), replace(fact, **fact_values)
    changes = tuple(filter(None, (_reword_change(change, fact, new_fact, removed) for change in decision.changes)))
    if note := decision.note:  # if the claim is requeued, it is decided again from the edited text
        note = replace(note, **values, **_clear_fields(note, ("title", "topic"), removed))
        note = replace(note, heading="", headings=(), context="", is_forced=True, is_reworded=True)
    return replace(decision, changes=changes, omitted=(), note=note)


def retitle_decision(decision: Decision, title: str) -> Decision:
    require_no_secret(title, "edit", SECRET_HINT)
    return update_fact(decision, title=collapse_whitespace(title), has_explicit_title=True)


def move_decision_to_topic(decision: Decision, topic_name: str, memory: Memory) -> Decision:
    """Move the entry that `decision` adds to the topic `topic_name`, which is created if it does not exist."""
    require_no_secret(topic_name, "edit", SECRET_HINT)
    addition, *other_changes = decision.changes
    assert isinstance(addition, Add)
    if detect_memory_style(memory).format == "file":
        raise DreamdError("In this memory each fact has a file of its own.")
    new_path, existing_path = make_sibling_path(addition.path, topic_name), find_topic_path(memory, topic_name)
    path = existing_path or memory.find_free_path(new_path)
    fact = addition.fact
    if fact.conflict and (target := find_conflict_target(memory, fact.conflict, near=addition.path)):
        # The marker names the target's file only if that is not the entry's own.
        target_path = "" if target.entry.path == path else target.entry.path
        quotations = [sentence.text for sentence in target.sentences]
        fact = replace(fact, conflict=format_conflict_marker(parse_suggestion(fact.conflict), quotations, target_path))
    changes = (Add(path, fact, title="" if existing_path else make_topic_title(topic_name)), *other_changes)
    note = decision.note and replace(decision.note, topic=topic_name)  # so that no regrouping moves it again
    return replace(decision, changes=changes, file=memory.get_repo_path(path), note=note, is_reviewed=True)


def _require_fact(decision: Decision) -> Fact:
    if fact := decision.fact:
        return fact
    raise ValueError(f"Decision {decision.id} writes no fact.")


def _drop_outdated_reasons(change: Change, target: ConflictTarget) -> Change:
    """Make `change` archive each sentence of the target entry's reasons that names a value which it replaces."""
    if not isinstance(change, Amend):
        return change
    outdated_values = find_literals(target.text) - find_literals(change.fact.text)
    fields = dict(change.fields)
    for name in _REASON_FIELDS:
        reasons = [sentence.text for sentence in split_sentences(target.entry.fields.get(name, ""))]
        valid_reasons = [text for text in reasons if outdated_values.isdisjoint(find_literals(f"as {text}"))]
        if valid_reasons != reasons:
            fields[name] = " ".join([*valid_reasons, getattr(change.fact, name)]).strip()
    return replace(change, fields=fields)


def _parse_editable_text(edited_text: str, fact: Fact) -> dict[str, str]:
    """Return the values in `edited_text` by field name. Only a field that `fact` has is read as a field."""
    lines = edited_text.strip().splitlines()
    values = dict.fromkeys(_EDITABLE_FIELDS.values(), "")
    while lines:
        label, _, value = lines[-1].partition(":")
        name = _EDITABLE_FIELDS.get(label)
        if not name or not getattr(fact, name) or values[name]:
            break
        values[name] = value.strip()
        lines.pop()
    return values | {"text": "\n".join(lines).strip()}


def _clear_fields(source: Fact | Note, names: tuple[str, ...], removed: RemovedWords) -> dict[str, str]:
    """Return an empty value for each of the fields `names` that has a removed word."""
    return {name: "" for name in names if removed.occur_in(getattr(source, name))}


def _may_keep_title(fact: Fact, new_text: str, removed: RemovedWords) -> bool:
    if removed.occur_in(fact.title) or is_stale_title(fact.title, fact.text, new_text):
        return False
    return not fact.title or fact.has_explicit_title or is_grounded(fact.title, new_text)


def _reword_change(change: Change, old: Fact, new: Fact, removed: RemovedWords) -> Change | None:
    """Update the copies of `old` that `change` writes to fields, index lines and markers. Return None to drop it."""
    match change:
        case EditIndexLine() if change.new == describe_fact(old):
            return replace(change, new=describe_fact(new))
        case EditIndexLine() if removed.occur_in(change.new):
            return None
        case SetFields() if removed.occur_in(" ".join(change.fields.values())):
            return None
        case Amend():
            fields = dict(change.fields)
            for name in _REASON_FIELDS:
                if name in fields and getattr(old, name):
                    fields[name] = fields[name].replace(getattr(old, name), getattr(new, name)).strip("; ")
            if removed.occur_in(fields.get("description", "")):
                fields["description"] = describe_fact(new)
            return replace(change, fields=fields)
    return change
