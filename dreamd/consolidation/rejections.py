"""Keep what the reviewer rejected, edited out, deleted or retired from being proposed again."""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from rapidfuzz import fuzz, process, utils
from rapidfuzz.distance import Levenshtein

from dreamd.consolidation.planner import describe_field_update
from dreamd.consolidation.policy import Rejection
from dreamd.errors import StaleChangeError
from dreamd.git.history import list_former_paths, list_removal_hunks
from dreamd.inbox.models import get_note_id
from dreamd.markdown.sentences import Sentence, split_sentences
from dreamd.memory.apply import apply_changes
from dreamd.memory.archive import EDITED_REASON, REPLACED_REASON, RETIRED_REASON, iter_archive_records
from dreamd.memory.changes import SetFields
from dreamd.memory.index import parse_top_rule
from dreamd.memory.models import Topic
from dreamd.memory.render import fence_commands
from dreamd.memory.snapshot import Memory, is_archive_path, is_memory_path
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan
from dreamd.review.revision import get_sentence_keys
from dreamd.review.state import ReviewState
from dreamd.search.tokenizer import find_uncommon_stems
from dreamd.text import escape_invisible, normalise_text, split_plain_words

_MIN_FUZZY_SCORE = 80  # out of 100
_MAX_CHANGED_WORDS = 2
_MIN_SHARED_WORDS = 3
_MIN_STEM_SHARE = 0.8  # of the rejected sentence's distinctive stems
_REJECTABLE_FIELDS = ("expires", "check", "why", "how_to_apply")


class _Deletion(NamedTuple):
    """A sentence that was in memory or in a proposal. Unless memory still has it, a person deleted or reworded it."""

    description: str
    sentence: Sentence
    successors: list[str] | None = None  # the sentences written in its place, if the git history shows them
    was_proposed: bool = False  # it came from a note


class _FieldValue(NamedTuple):
    """A field that a decision sets on the entry that has a certain sentence."""

    sentence_key: str
    name: str
    value: str


class RejectionIndex:
    """What the reviewer has rejected, as of the memory of `plan`.

    Text is indexed by normalised sentence, so that a rejection holds however a later note is split into claims.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        review_state, rejected = plan.review_state, plan.review_state.rejected_decisions
        merged = [
            decision for decision in review_state.logged_decisions.values() if decision.id in review_state.merged_ids
        ]
        self._descriptions = {  # of the rejected or retired sentences
            text: f"note {decision.id}, which was rejected"
            for decision in rejected
            if decision.note and decision.changes
            for text in _split_normalised(decision.note.text)
        }
        self._deletions = _collect_deletions(plan, merged)
        self._read_archive()
        self._rejected_matcher = _FuzzyMatcher(self._descriptions)
        self._deleted_matcher = _FuzzyMatcher(self._deletions)
        self._has_live_match: dict[str, bool] = {}  # a cache, since many claims resemble the same deletion

        # These two map to the id of the decision that was rejected.
        self._field_values = _collect_rejected_fields(rejected, merged)
        self._updates = {
            _get_update_key(decision.note.text, decision.existing_text): decision.id
            for decision in rejected
            if decision.note and decision.outcome == "replaced"
        }

    def find_rejection(self, claim_text: str, is_live: Callable[[str], bool]) -> Rejection | None:
        """Return what `claim_text` repeats or resembles. `is_live` says whether memory has a sentence key."""
        descriptions, deletions = self._descriptions, self._deletions
        texts = [normalise_text(sentence.text) for sentence in split_sentences(claim_text) if not is_live(sentence.key)]
        for text in texts:
            if text in descriptions or text in deletions:
                is_exact = all(map(self._was_reviewed, texts))
                return Rejection(descriptions.get(text) or deletions[text].description, is_exact)
        for text in texts:
            if rejected_text := next(self._rejected_matcher.iter_similar(text), None):
                return Rejection(descriptions[rejected_text], is_exact=False)
            for deleted_text in self._deleted_matcher.iter_similar(text):
                if not is_live(deletions[deleted_text].sentence.key) and not self._was_reworded(deleted_text):
                    return Rejection(deletions[deleted_text].description, is_exact=False)
        return None

    def add_allowed_decisions(self, decisions: list[Decision], resulting_memory: Memory) -> dict[str, str]:
        """Add `decisions` to the plan without the changes that were rejected before. Return deferral reasons by id.

        `resulting_memory` is the plan's memory with all of `decisions` applied.
        """
        plan, allowed = self._plan, list(map(self._remove_rejected_changes, decisions))
        if [decision.changes for decision in allowed] == [decision.changes for decision in decisions]:
            plan.decisions += allowed
            plan.memory = resulting_memory
            return {}
        stale_ids = []
        for note_id, group in groupby(allowed, key=lambda decision: get_note_id(decision.id)):
            note_decisions = list(group)  # all of them are added, or none
            try:
                plan.memory = apply_changes(plan.memory, [*decision.changes for decision in note_decisions])
                plan.decisions += note_decisions
            except StaleChangeError:
                stale_ids += [note_id, *(decision.id for decision in note_decisions)]
        return dict.fromkeys(stale_ids, "it rested on a change that was refused before")

    def _read_archive(self) -> None:
        """Count a retired sentence as rejected. One that was archived for another reason is not a deletion."""
        for record in iter_archive_records(self._plan.memory):
            for text in [*_split_normalised(entry.text) for entry in record.entries]:
                if record.reason.startswith(RETIRED_REASON):
                    self._descriptions[text] = f"an entry that was retired on {record.date}"
                elif record.reason != EDITED_REASON:  # `dreamd edit` counts as an edit by hand
                    self._deletions.pop(text, None)
                if record.reason.startswith(REPLACED_REASON):
                    self._descriptions.pop(text, None)

    def _was_reviewed(self, text: str) -> bool:
        """A deleted sentence that was written by hand was never proposed, so the reviewer is asked about it."""
        return text in self._descriptions or (text in self._deletions and self._deletions[text].was_proposed)

    def _was_reworded(self, deleted_text: str) -> bool:
        """Return whether a rewording of `deleted_text` exists. A similar claim is then compared with that instead."""
        if (successors := self._deletions[deleted_text].successors) is not None:
            return _FuzzyMatcher(successors).has_similar(deleted_text)
        if deleted_text not in self._has_live_match:
            self._has_live_match[deleted_text] = self._live_matcher.has_similar(deleted_text)
        return self._has_live_match[deleted_text]

    @cached_property
    def _live_matcher(self) -> _FuzzyMatcher:
        return _FuzzyMatcher(
            sentence.text for entry in self._plan.memory.iter_entries() for sentence in entry.sentences
        )

    @cached_property
    def _live_keys(self) -> set[str]:
        return {sentence.key for entry in self._plan.memory.iter_entries() for sentence in entry.sentences}

    def _remove_rejected_changes(self, decision: Decision) -> Decision:
        note, changes = decision.note, decision.changes
        if not note or note.is_retried or note.is_forced:
            return decision
        if decision.outcome == "replaced":
            rejected_id = self._updates.get(_get_update_key(note.text, decision.existing_text))
            if rejected_id:
                return _skip_decision(decision, rejected_id)
        if decision.outcome == "added" and changes and isinstance(changes[0], SetFields):
            return self._remove_rejected_fields(decision, changes[0])
        if not changes and self.find_rejection(note.text, self._live_keys.__contains__):
            return replace(decision, is_rejected=True)
        return decision

    def _remove_rejected_fields(self, decision: Decision, change: SetFields) -> Decision:
        rejected_ids = {
            field.name: self._field_values[field]
            for field in _list_field_values(decision)
            if field in self._field_values
        }
        if not rejected_ids:
            return decision
        fields = {name: value for name, value in change.fields.items() if name not in rejected_ids}
        if not fields:
            return _skip_decision(decision, next(iter(rejected_ids.values())))
        return replace(decision, reason=describe_field_update(fields), changes=(replace(change, fields=fields),))


def exclude_rejected_fixes(fixes: Iterable[Decision], review_state: ReviewState, memory: Memory) -> Iterator[Decision]:
    """Drop the `fixes` that were rejected before their file was renamed or moved, which changed their ids."""
    files = set(map(memory.get_repo_path, memory.files))
    rejected_keys = {
        _get_fix_key(fix) for fix in review_state.rejected_decisions if not fix.note and fix.file not in files
    }
    return (fix for fix in fixes if _get_fix_key(fix) not in rejected_keys)


class _FuzzyMatcher:
    """Preprocesses `texts` once, so that each query can be compared with them all."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._words = {text: _split_words(text) for text in texts}
        # fuzz.token_sort_ratio would sort the words of every text again for each query.
        self._sorted_texts = {text: " ".join(sorted(words)) for text, words in self._words.items()}
        self._stems = {text: find_uncommon_stems(text) for text in self._words}

    def iter_similar(self, query: str) -> Iterator[str]:
        """Yield the texts that are close to `query` in characters, and then those close in words or uncommon stems."""
        words, stems = _split_words(query), find_uncommon_stems(query)
        matches = process.extract(
            " ".join(sorted(words)), self._sorted_texts, scorer=fuzz.ratio, score_cutoff=_MIN_FUZZY_SCORE, limit=None
        )
        yield from (text for _, _, text in matches)
        max_distance = max(0, min(_MAX_CHANGED_WORDS, len(words) - _MIN_SHARED_WORDS))
        for text, text_stems in self._stems.items():
            has_shared_stems = len(stems & text_stems) >= max(_MIN_SHARED_WORDS, _MIN_STEM_SHARE * len(text_stems))
            if (
                has_shared_stems
                or Levenshtein.distance(words, self._words[text], score_cutoff=max_distance) <= max_distance
            ):
                yield text

    def has_similar(self, query: str) -> bool:
        return next(self.iter_similar(query), None) is not None


def _split_words(text: str) -> list[str]:
    return utils.default_process(text).split()


def _split_normalised(text: str) -> list[str]:
    return [normalise_text(sentence.text) for sentence in split_sentences(escape_invisible(text))]


def _collect_deletions(plan: Plan, merged: list[Decision]) -> dict[str, _Deletion]:
    """Return, by normalised text, each sentence that was merged, edited in review or removed by a commit."""
    review_state = plan.review_state
    decisions = [*merged, *review_state.superseded_rewordings]
    if plan.is_on_top and review_state.edited_tip is not None:
        decisions += review_state.proposal  # a person has removed whatever the branch no longer has of these
    deletions = {}
    for decision in decisions:
        if decision.note and decision.fact:
            description = f"note {decision.id}, whose entry was deleted or reworded"
            for sentence in split_sentences(escape_invisible(decision.note.text)):
                deletions[normalise_text(sentence.text)] = _Deletion(description, sentence, was_proposed=True)
    for deletion in reversed(list(_iter_committed_deletions(review_state, plan.memory))):
        text = normalise_text(deletion.sentence.text)
        if (earlier := deletions.get(text)) and earlier.was_proposed:
            deletion = deletion._replace(description=earlier.description, was_proposed=True)
        deletions[text] = deletion
    return deletions


def _iter_committed_deletions(review_state: ReviewState, memory: Memory) -> Iterator[_Deletion]:
    """Yield the sentences that commits removed from topics, newest first, including those only moved or archived."""
    git, commit = review_state.git, review_state.start_commit
    directories = set(review_state.memory_directories)
    if memory.index_path:
        former_paths = list_former_paths(git, commit, memory.get_repo_path(memory.index_path))
        directories |= {posixpath.dirname(path) or "." for path in former_paths}
    # At the top of a repository, the directory's history would be that of all its code.
    paths = (directories - {"."}).union(memory.live_paths) if "." in directories else directories
    for hunk in list_removal_hunks(git, commit, sorted(paths)):
        if any(_is_live_file(hunk.path, directory) for directory in directories):
            successors = [sentence.text for sentence in _parse_hunk_sentences(hunk.added)]
            for sentence in _parse_hunk_sentences(hunk.removed):
                yield _Deletion(f"an entry that was deleted or reworded on {hunk.date}", sentence, successors)


def _is_live_file(path: str, directory: str) -> bool:
    relative_path = posixpath.relpath(path, directory)
    return is_memory_path(relative_path, directory) and not is_archive_path(relative_path)


def _parse_hunk_sentences(lines: list[str]) -> list[Sentence]:
    """A hunk can start inside a code block, so commands are fenced again. One word of code identifies nothing."""
    lines = [line for line in lines if not parse_top_rule(line)]  # removing one unpins its entry, and deletes nothing
    text = fence_commands("\n".join(lines).replace("\0", "")) + "\n"
    return [
        sentence
        for entry in Topic("", text.encode()).entries
        for sentence in entry.sentences
        if sentence.end and (sentence.kind != "code" or len(split_plain_words(sentence.text)) > 1)
    ]


def _collect_rejected_fields(rejected: list[Decision], merged: list[Decision]) -> dict[_FieldValue, str]:
    """Return the field values that must not be proposed again, each with the id of the decision that had it."""
    # If the last merged value of a field is proposed again, a person has removed it.
    last_merged = {
        (field.sentence_key, field.name): (field, decision.id)
        for decision in merged
        for field in _list_field_values(decision)
    }
    rejected_ids = {field: decision.id for decision in rejected for field in _list_field_values(decision)}
    return dict(last_merged.values()) | rejected_ids


def _list_field_values(decision: Decision) -> list[_FieldValue]:
    """Return each field that a claim's `decision` sets, once for each sentence of the entry."""
    fact, changes = decision.fact, decision.changes
    if decision.note and fact:
        text, fields = fact.text, {name: value for name in _REJECTABLE_FIELDS if (value := getattr(fact, name))}
    elif decision.note and changes and isinstance(changes[0], SetFields):
        text, fields = decision.existing_text, changes[0].fields
    else:
        return []
    keys = get_sentence_keys(text) if fields else ()  # splitting is slow, and most decisions set no field
    return [_FieldValue(key, name, value) for key in keys for name, value in fields.items()]


def _get_update_key(new_text: str, old_text: str) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(get_sentence_keys(new_text)), frozenset(get_sentence_keys(old_text))


def _get_fix_key(fix: Decision) -> tuple[str, ...]:
    """Identify `fix` by its kinds of change, and by the text that it applies to or else by its paths in the memory."""
    parts = [fix.existing_text]
    for change in fix.changes:
        parts.append(type(change).__name__)
        if isinstance(change, SetFields):
            parts += change.fields
        if not fix.existing_text:
            parts.append(change.path)
    return tuple(parts)


def _skip_decision(decision: Decision, rejected_id: str) -> Decision:
    reason = f"it repeats note {rejected_id}, whose change was refused"
    return replace(decision, outcome="skipped", reason=reason, changes=(), is_rejected=True)
