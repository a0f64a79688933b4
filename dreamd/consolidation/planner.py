"""Turn classifications into decisions, with the changes that carry them out."""

import re
from collections.abc import Iterable, Iterator, Mapping
from copy import replace
from itertools import chain, count

from dreamd import clock
from dreamd.consolidation.claims import Claim
from dreamd.consolidation.policy import Classification
from dreamd.consolidation.relations import build_updated_row
from dreamd.consolidation.retrieval import IndexedEntry, SentenceRef
from dreamd.consolidation.topics import Location
from dreamd.errors import StaleChangeError
from dreamd.inbox.models import get_note_id
from dreamd.inbox.title_checks import is_stale_title
from dreamd.markdown.sentences import Sentence, split_labels
from dreamd.memory.apply import apply_changes
from dreamd.memory.archive import format_forget_reason
from dreamd.memory.changes import Add, Amend, Change, EditIndexLine, Fact, SetFields
from dreamd.memory.conflicts import format_conflict_marker
from dreamd.memory.edit import list_amended_fields, merge_reasons, plan_replacement
from dreamd.memory.index_lines import has_generated_line
from dreamd.memory.models import LEADING_DATE, Entry
from dreamd.memory.move import make_anchor
from dreamd.memory.snapshot import Memory
from dreamd.memory.titles import build_opening_title, describe_fact, list_content_words
from dreamd.review.models import Decision
from dreamd.review.revision import plan_retirement
from dreamd.search.headings import affects_meaning, find_inverting_heading
from dreamd.search.tokenizer import find_code, find_names, find_numbers, find_substitutions, is_common, split_stems
from dreamd.text import normalise_text

_NEUTRAL_HEADING = "Notes"
_MAX_LABEL_WORDS = 2
_BLOCK_START = re.compile(r"\W|\d+[.)]\s")  # a bullet, a fence or a numbered step
_WORD = re.compile(r"\w(?:[\w./:-]*\w)?")


class Planner:
    """Applies one classification after another to `memory`, so that each is planned against the result of the last."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._today = clock.get_today()
        self._claim_paths: dict[Claim, str] = {}

    def apply_classification(
        self, claim_id: str, classification: Classification, locations: Mapping[Claim, Location]
    ) -> Decision:
        """Return the decision. If it does not apply, raise `StaleChangeError` and leave `memory` unchanged."""
        claim, target = classification.claim, classification.target
        changes = self._plan_changes(classification, locations)
        previous_memory = self.memory
        self.memory = apply_changes(previous_memory, changes)

        outcome, reason = classification.outcome, classification.reason
        match changes:
            case [SetFields(fields=fields)] if outcome == "duplicate":
                outcome, reason = "added", describe_field_update(fields)
            case [Add() as addition] if outcome == "added":
                is_record = bool(locations[claim].record_type)
                if addition.path not in previous_memory.files and not is_record:
                    reason = "a new topic"

        target_path = self._get_path(target.entry) if target else None
        if path := changes[0].path if changes else target_path:
            self._claim_paths[claim] = path
        return Decision(
            claim_id,
            outcome,
            reason + classification.reason_suffix,
            tuple(changes),
            self.memory.get_repo_path(path) if path else None,
            note=claim.to_note(claim_id),
            existing_text=_get_existing_text(classification),
            needs_review=classification.needs_review,
            is_low_value=outcome == "added" and claim.may_be_transient,
        )

    def _plan_changes(self, classification: Classification, locations: Mapping[Claim, Location]) -> list[Change]:
        claim, target, outcome = classification.claim, classification.target, classification.outcome
        fact = _build_fact(claim)
        if classification.is_new_entry:
            return [self._plan_new_entry(classification, fact, locations)]
        if not target or outcome == "skipped":
            return []
        if outcome == "replaced" and claim.forget_request:
            return list(self._plan_retirements(classification))
        if outcome == "replaced":
            return list(self._plan_updates(classification, target, fact))
        entry, sentence = self._locate_sentence(target, self.memory)
        if outcome == "added":
            fact = replace(fact, text=classification.new_text, title="")
            return [Amend(entry.path, entry.id, (), fact, self._today, sentence.text, list_amended_fields(entry, fact))]
        fields = _find_new_fields(entry, fact, is_revision=bool(claim.note.revises))
        return [SetFields(entry.path, entry.id, fields)] if fields else []

    def _plan_new_entry(self, classification: Classification, fact: Fact, locations: Mapping[Claim, Location]) -> Add:
        """A conflict gets a marker, and goes next to the entry that it conflicts with if it can."""
        claim, memory = classification.claim, self.memory
        if classification.rejection:
            fact = replace(fact, conflict=f"resembles {classification.rejection.description}")
        if classification.target and classification.suggestion:
            entry, sentence = self._locate_sentence(classification.target, memory)
            location = locations.get(claim, Location(entry.path))
            other_path = None if entry.path == location.path else entry.path
            marker = format_conflict_marker(classification.suggestion, [sentence.text], other_path)
            fact = replace(fact, conflict=marker)
            if not other_path and classification.can_join_target:
                location = Location(entry.path, near_id=entry.id)
        else:
            location = locations[claim]

        entries = memory.list_entries(location.path) if location.path in memory.files else []
        fact = replace(fact, title=_choose_unique_title(fact, entries), type=location.record_type or fact.type)
        addition = Add(location.path, fact, location.near_id, location.title, location.under_heading, location.purpose)
        if _is_appended_under_inversion(addition, entries, memory) and not find_inverting_heading(claim.headings):
            return replace(addition, under_heading=_NEUTRAL_HEADING)
        return addition

    def _plan_retirements(self, classification: Classification) -> Iterator[Change]:
        memory, reason = self.memory, format_forget_reason(classification.claim.note.why)
        for refs in _group_outdated_refs(classification).values():
            entry, sentences = self._locate_sentences(refs, memory)
            change = plan_retirement(entry, sentences, reason, self._today)
            memory = apply_changes(memory, [change])
            yield change

    def _plan_updates(self, classification: Classification, target: SentenceRef, fact: Fact) -> Iterator[Change]:
        """Write the new text in place of `target` and of its copies. Only remove the other outdated sentences."""
        claim, memory = classification.claim, self.memory
        refs_by_entry = _group_outdated_refs(classification)
        rewritten_entries = {target.entry} | {
            match.ref.entry
            for match in classification.outdated
            if match.is_copy or match.ref.sentence.key == target.sentence.key
        }
        for indexed_entry, refs in refs_by_entry.items():
            entry, outdated = self._locate_sentences(refs, memory)
            text = ""
            if indexed_entry in rewritten_entries:
                text = build_updated_row(claim, refs[0]) or classification.new_text
            changes = _plan_entry_update(claim, entry, outdated, replace(fact, text=text), self._today)
            memory = apply_changes(memory, changes)
            index_changes = list(plan_index_updates(memory, entry.path, _join_sentences(outdated), fact, self._today))
            memory = apply_changes(memory, index_changes)
            yield from (*changes, *index_changes)

        # Mark each other entry that may still state the outdated fact. A table row cannot hold a marker.
        target_path = self._get_path(target.entry)
        for ref in classification.suspected_refs:
            if ref.entry in refs_by_entry:
                continue
            entry, _ = self._locate_sentence(ref, memory)
            if entry.format != "row" and "conflict" not in entry.fields:
                other_path = None if target_path == entry.path else target_path
                marker = format_conflict_marker("outdated", [claim.sentences[0].text], other_path)
                yield SetFields(entry.path, entry.id, {"conflict": marker})

    def _get_path(self, indexed_entry: IndexedEntry) -> str | None:
        """Return the entry's file, or None for a claim that was written to none."""
        source = indexed_entry.source
        return source.path if isinstance(source, Entry) else self._claim_paths.get(source)

    def _locate_sentence(self, ref: SentenceRef, memory: Memory) -> tuple[Entry, Sentence]:
        """Find `ref` in `memory` by its text, since an earlier change of this run may have changed its entry's id."""
        source, path = ref.entry.source, self._get_path(ref.entry)
        entries = memory.list_entries(path) if path else []
        if isinstance(source, Entry):
            entries = sorted(entries, key=lambda entry: (entry.id != source.id, entry.headings != source.headings))
        else:  # a claim of this run is likeliest to be near the end
            entries = entries[::-1]
        for entry in entries:
            for sentence in entry.sentences:
                if normalise_text(sentence.text).lower().endswith(ref.sentence.key.lower()):
                    return entry, sentence
        raise StaleChangeError(f"The target sentence of entry {ref.entry.id} is no longer in memory.")

    def _locate_sentences(self, refs: list[SentenceRef], memory: Memory) -> tuple[Entry, list[Sentence]]:
        """Find `refs`, which all belong to one entry."""
        entries, sentences = zip(*(self._locate_sentence(ref, memory) for ref in refs), strict=True)
        return entries[0], list(sentences)


def describe_field_update(field_names: Iterable[str]) -> str:
    """Return the reason for a duplicate that sets `field_names` on its entry."""
    names = " and ".join(name.replace("_", " ") for name in field_names)
    return f"memory had the rule, and the note updates its {names}"


def plan_index_updates(memory: Memory, path: str, old_text: str, fact: Fact, date: str) -> Iterator[EditIndexLine]:
    """Yield the edits that the index needs. In `memory`, `fact` has already replaced `old_text` in the topic `path`."""
    if not memory.index:
        return
    substitutions = _find_value_substitutions(old_text, fact.text)
    for listed_path, index_entry in memory.index.entries_by_path.items():
        description = index_entry.description
        if listed_path == path and description and _is_stale_record(memory, path, description, substitutions, old_text):
            yield EditIndexLine(path, description, describe_fact(fact), date)
        for old_value, new_value in substitutions.items():
            # In another topic's line, only a name is certain to refer to the same thing.
            is_same_referent = listed_path == path or old_value in find_names(old_text)
            if (
                is_same_referent
                and _contains_word(index_entry.match.string, old_value)
                and not _contains_word(memory.get_topic(listed_path).source.text, old_value)
                and not has_generated_line(memory, listed_path)  # such a line is refreshed with its topic
            ):
                yield EditIndexLine(listed_path, old_value, new_value, date)


def _build_fact(claim: Claim) -> Fact:
    note = claim.note
    return Fact(
        text=claim.text,
        title=claim.display_title,
        added=claim.date,
        confidence=claim.confidence,
        why=note.why,
        how_to_apply=note.how_to_apply,
        name=note.name,
        description=note.description,
        has_explicit_title=not set(split_stems(note.title)) <= set(split_stems(claim.text)),
        source=note.source,
        note_id=get_note_id(note.id),
        check=note.check,
        expires=note.expires,
        type=note.type,
    )


def _get_existing_text(classification: Classification) -> str:
    """Return the text in memory that `classification` refers to, unless it must stay out of a commit message."""
    target = classification.target
    if not target or target.entry.is_sensitive:
        return ""
    refs = [match.ref for match in classification.outdated] or [target]
    return " ".join(dict.fromkeys(ref.sentence.text for ref in refs))


def _choose_unique_title(fact: Fact, entries: list[Entry]) -> str:
    """Return a title whose anchor none of `entries` has. On a collision, append a word that only `fact` has."""
    entries_by_anchor = {make_anchor(entry.heading): entry for entry in entries if entry.format == "section"}
    colliding_entry = entries_by_anchor.get(make_anchor(fact.title))
    if not colliding_entry:
        return fact.title
    used_stems = set(split_stems(f"{colliding_entry.heading} {colliding_entry.text}"))
    _, statement = split_labels(fact.text)
    new_words = [word for word in list_content_words(statement) if used_stems.isdisjoint(split_stems(word))]
    titles = (f"{fact.title} ({suffix})" for suffix in chain(new_words, count(2)))
    return next(title for title in titles if make_anchor(title) not in entries_by_anchor)


def _is_appended_under_inversion(addition: Add, entries: list[Entry], memory: Memory) -> bool:
    """Return whether `addition` would follow `entries` in a last section such as "Never", which inverts its meaning."""
    if not entries or not find_inverting_heading(entries[-1].headings):
        return False
    last_entry = apply_changes(memory, [addition]).list_entries(addition.path)[-1]
    return last_entry.raw.rstrip() != entries[-1].raw.rstrip() and bool(find_inverting_heading(last_entry.headings))


def _find_new_fields(entry: Entry, fact: Fact, *, is_revision: bool) -> dict[str, str]:
    """Return the field values that the duplicate `fact` adds to `entry`."""
    if entry.format == "row":  # a table row cannot hold fields
        return {}
    fields = merge_reasons(entry, fact)
    if is_revision:
        fields = {name: getattr(fact, name) for name in fields}
    if fact.check and "check" not in entry.fields:
        fields["check"] = fact.check
    # A fact that is repeated after it expired is valid again, and a tidy pass must not archive it.
    expires = entry.fields.get("expires", "")
    has_expired = bool(LEADING_DATE.match(expires)) and expires < fact.added
    if fact.expires != expires and (fact.expires or has_expired):
        fields["expires"] = fact.expires
    return fields


def _group_outdated_refs(classification: Classification) -> dict[IndexedEntry, list[SentenceRef]]:
    refs_by_entry: dict[IndexedEntry, list[SentenceRef]] = {}
    for match in classification.outdated:
        refs_by_entry.setdefault(match.ref.entry, []).append(match.ref)
    return refs_by_entry


def _plan_entry_update(claim: Claim, entry: Entry, outdated: list[Sentence], fact: Fact, date: str) -> list[Change]:
    """Return the changes that put `fact` in place of `outdated`. If `fact` has no text, they only remove."""
    old_text, is_revision = _join_sentences(outdated), bool(claim.note.revises)
    retained = [sentence for sentence in entry.sentences if sentence not in outdated]
    if fact.text and entry.format != "row":
        # An edited file, a list or code that restates the rest of the entry replaces it all, to keep its order.
        is_restated = {sentence.key for sentence in retained} <= {sentence.key for sentence in claim.sentences}
        if retained and is_restated and (is_revision or not claim.is_prose):
            outdated, retained, fact = list(entry.sentences), [], replace(fact, text=claim.body)
        fact = replace(fact, text=_prepend_labels(fact.text, claim, entry, outdated[0]))

    new_text = f"{fact.text} {_join_sentences(retained)}"
    has_new_title = bool(claim.note.title) and entry.sentences[0] in outdated
    titles = (entry.heading, entry.fields.get("description", ""))
    retitle = has_new_title or any(is_stale_title(title, old_text, new_text) for title in titles)
    if retitle and not fact.text:
        fact = replace(fact, title=build_opening_title(new_text))
    return plan_replacement(entry, outdated, fact, date, retitle=retitle, is_revision=is_revision)


def _prepend_labels(text: str, claim: Claim, entry: Entry, outdated: Sentence) -> str:
    """Return `text` after any label such as "Staging:" that opens `outdated`, and after the headings of `claim`."""
    is_emphasised = outdated.text.startswith(("*", "_"))  # the splice retains such a label
    old_labels = [] if is_emphasised else split_labels(outdated.text)[0]
    scope_labels = [label for label in old_labels if len(label.split()) <= _MAX_LABEL_WORDS and affects_meaning(label)]
    context = f"{text} {entry.path} {' '.join(entry.headings)}"
    labels: list[str] = []
    for label in (*scope_labels, *claim.headings):
        if not set(split_stems(label)) <= set(split_stems(f"{context} {' '.join(labels)}")):
            labels.append(label)
    separator = "\n" if _BLOCK_START.match(text) and "\n" in text else " "
    return f"{': '.join(labels)}:{separator}{text}" if labels else text


def _join_sentences(sentences: list[Sentence]) -> str:
    return " ".join(sentence.text for sentence in sentences)


def _is_stale_record(memory: Memory, path: str, description: str, substitutions: dict[str, str], old_text: str) -> bool:
    """Return whether `path` is a file of one fact, and its `description` is outdated even after `substitutions`."""
    if path not in memory.files or not memory.get_topic(path).is_record:
        return False
    for old_value, new_value in substitutions.items():
        if _contains_word(description, old_value):
            description = description.replace(old_value, new_value)
    text = memory.get_topic(path).source.text
    return is_stale_title(description, old_text, text) and not set(split_stems(description)) <= set(split_stems(text))


def _find_value_substitutions(old_text: str, new_text: str) -> dict[str, str]:
    """Map each value that only `old_text` has to its replacement in `new_text`, where that is unambiguous."""
    substitutions = {
        removed[0]: added[0]
        for added, removed in find_substitutions(_WORD.findall(new_text), _WORD.findall(old_text))
        if len(added) == len(removed) == 1 and not is_common(removed[0].lower())
    }
    for find_values in (find_numbers, find_code, find_names):
        old_values, new_values = find_values(old_text), find_values(new_text)
        removed_values, added_values = old_values - new_values, new_values - old_values
        if len(removed_values) == len(added_values) == 1:
            substitutions[removed_values.pop()] = added_values.pop()
    return substitutions


def _contains_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))
