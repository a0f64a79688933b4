"""Decide: a pure function from a claim's matches to its outcome. Confident, apply it. Doubtful, flag it. Else add."""

from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

from dreamd.clock import parse_log_date
from dreamd.consolidation.claims import Claim, is_hedged
from dreamd.consolidation.comparison import Match
from dreamd.consolidation.explicit_targets import Target
from dreamd.consolidation.retrieval import IndexedEntry, SentenceRef
from dreamd.markdown.sentences import Sentence
from dreamd.memory.conflicts import Suggestion
from dreamd.memory.models import Entry
from dreamd.review.models import Outcome
from dreamd.search.headings import find_inverting_heading
from dreamd.text import truncate_text

_MAX_QUOTES = 3
_MAX_QUOTE_CHARACTERS = 60


class Rejection(NamedTuple):
    """Text that the reviewer rejected or deleted, and that a claim repeats or resembles."""

    description: str
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Classification:
    """The outcome of a claim, before it has a topic."""

    claim: Claim
    outcome: Outcome
    reason: str
    target: SentenceRef | None = None  # what it repeats, extends, replaces or conflicts with
    new_sentences: tuple[Sentence, ...] = ()  # those of the claim that are to be written
    outdated: tuple[Match, ...] = ()
    suspected_refs: tuple[SentenceRef, ...] = ()  # in other entries, which may still state the outdated fact
    suggestion: Suggestion | None = None  # in a conflict with `target`
    rejection: Rejection | None = None  # in a conflict with rejected text
    needs_review: bool = False  # although its outcome seldom does
    reason_suffix: str = ""  # it follows the reason, which topic assignment may change

    @property
    def new_text(self) -> str:
        return self.claim.with_sentences(self.new_sentences).body if self.new_sentences else ""

    @property
    def is_new_entry(self) -> bool:
        return self.outcome == "conflict" or (self.outcome == "added" and self.target is None)

    @property
    def can_join_target(self) -> bool:
        """A conflict stands beside its target, unless that is under "Never do" or in a day's log."""
        if self.target is None:
            return False
        entry = self.target.entry
        is_in_log = isinstance(entry.source, Entry) and parse_log_date(entry.source.path)
        return not is_in_log and not find_inverting_heading(entry.headings)


def classify_claim(claim: Claim, matches: Sequence[Match], rejection: Rejection | None) -> Classification:
    classification = _classify_matches(claim, matches, rejection)
    if claim.note.replaces and not any(match.is_named for match in matches):
        suffix = f"; no other sentence in memory matches {claim.note.replaces!r}"
        return replace(classification, reason_suffix=suffix, needs_review=True)
    return classification


def _classify_matches(claim: Claim, matches: Sequence[Match], rejection: Rejection | None) -> Classification:
    matches = sorted(matches, key=lambda match: (not match.is_confident, match.is_copy, not match.is_likely))
    updates = [match for match in matches if match.relation == "update"]
    # What reads as progress is a fact if it updates memory, as "The freeze is lifted" does.
    if claim.is_transient and not any(match.is_likely for match in updates):
        return Classification(claim, "skipped", "progress, story or common advice")
    equal_matches = [match for match in matches if match.relation == "equal"]
    is_update = bool(updates) and updates[0].is_confident
    if not is_update:
        if equal_matches and not _exclude_matched(claim, equal_matches):
            return Classification(claim, "duplicate", "memory already says it", equal_matches[0].ref)
        repeats = [match for match in matches if match.relation == "repeat" and match.is_confident]
        if repeats and not updates and not claim.note.is_forced:
            return Classification(claim, "duplicate", "memory already says it", repeats[0].ref)
    if rejection and rejection.is_exact:
        return Classification(claim, "skipped", f"it repeats {rejection.description}")
    if is_update:
        return _classify_update(claim, updates, equal_matches, rejection)
    if doubtful_matches := updates or [match for match in matches if match.relation == "repeat"]:
        return _flag_conflict(claim, doubtful_matches[0])
    if rejection:
        reason = f"it resembles {rejection.description}"
        return Classification(claim, "conflict", reason, new_sentences=claim.sentences, rejection=rejection)
    return _classify_extension(claim, equal_matches) or classify_as_new(claim)


def classify_as_new(claim: Claim) -> Classification:
    suffix = ", though it may be only progress" if claim.may_be_transient else ""
    return Classification(claim, "added", "a new entry", new_sentences=claim.sentences, reason_suffix=suffix)


def list_fallbacks(classification: Classification) -> list[Classification]:
    """Return what to do, in order, if the classification's changes cannot be applied."""
    claim, target = classification.claim, classification.target
    if claim.forget_request:
        return [Classification(claim, "skipped", "what it names cannot be taken out cleanly", needs_review=True)]
    if target and classification.outcome == "replaced":
        match = Match(claim.sentences[0], target, "update", False, False, "it cannot be spliced in cleanly")
        return [_flag_conflict(claim, match), classify_as_new(claim)]
    return [classify_as_new(claim)]


def classify_forget_request(claim: Claim, targets: Sequence[Target]) -> Classification:
    """A request to forget retires what it names, and is never filed."""
    if targets and targets[0].is_unambiguous:
        matches = tuple(Match(claim.sentences[0], target.ref, "update", True, is_named=True) for target in targets)
        return Classification(claim, "replaced", "the note asks to forget it", targets[0].ref, outdated=matches)
    reason = "it asks to forget something that memory does not say"
    if targets:
        texts = list({ref.entry: ref.sentence.text for ref, _ in targets}.values())
        quotes = ", ".join(f"“{truncate_text(text, _MAX_QUOTE_CHARACTERS)}”" for text in texts[:_MAX_QUOTES])
        reason = f"it asks to forget something, and several fit: {quotes}"
    return Classification(claim, "skipped", reason, needs_review=True)


def _find_objection(claim: Claim, match: Match) -> str | None:
    """Return why only the reviewer may let `claim` change the entry, however confident the match is."""
    entry = match.ref.entry
    is_hunch = claim.confidence == "HUNCH" or (not claim.note.confidence and is_hedged(match.sentence))
    if is_hunch and entry.confidence != "HUNCH":
        return "a hunch does not replace a firmer entry"
    if entry.type == "feedback" and not (claim.note.revises and match.is_named):
        return "only a person changes a feedback rule"
    if entry.is_history:
        return "a dated record is history, and is not rewritten"
    if claim.date < entry.date:
        return "the note is older than the entry"
    return None


def _classify_update(
    claim: Claim, updates: list[Match], equal_matches: list[Match], rejection: Rejection | None
) -> Classification:
    main_match, entry = updates[0], updates[0].ref.entry
    if entry.type == "project" and claim.date < entry.date:
        return Classification(claim, "skipped", "memory has newer project state", main_match.ref, needs_review=True)
    if rejection:
        doubt = f"it resembles {rejection.description}"
        return _flag_conflict(claim, main_match._replace(is_likely=False, doubt=doubt))
    # Half an update would leave the entry contradicting itself.
    is_partial = any(
        match.ref.entry is entry and not match.is_confident and match.sentence != main_match.sentence
        for match in updates
    )
    if is_partial or _find_objection(claim, main_match):
        return _flag_conflict(claim, main_match)

    # Unless the writer names several, a claim replaces text in one entry, and in word-for-word copies of that text.
    outdated = {
        match.ref: match
        for match in updates
        if match.is_confident and (match.ref.entry is entry or match.is_named or match.is_copy)
        if not _find_objection(claim, match)
    }
    suspected_refs = (
        match.ref
        for match in updates
        if match.ref not in outdated and not match.ref.entry.is_history
        if match.is_copy or match.is_likely or match.is_named
    )
    # Sentences that another entry has are written again only if the rest of the claim needs them.
    new_sentences = _exclude_matched(claim, equal_matches) and _exclude_matched(
        claim, (match for match in equal_matches if match.ref.entry is entry)
    )
    reason = "the note names what it replaces" if main_match.is_named else "memory is out of date"
    return Classification(
        claim, "replaced", reason, main_match.ref, new_sentences, tuple(outdated.values()), tuple(suspected_refs)
    )


def _flag_conflict(claim: Claim, match: Match) -> Classification:
    """Keep the claim beside the sentence that it may repeat or outdate."""
    suggestion: Suggestion
    if match.relation == "repeat":
        reason = "it may repeat a sentence in memory"
        suggestion = "repeat" if match.is_likely and claim.is_prose else "unsure"
    else:
        reason = _find_objection(claim, match) or "it may outdate a sentence in memory"
        suggestion = _suggest_side(claim, match.ref.entry, is_likely=match.is_likely and not match.doubt)
    return Classification(claim, "conflict", match.doubt or reason, match.ref, claim.sentences, suggestion=suggestion)


def _suggest_side(claim: Claim, entry: IndexedEntry, *, is_likely: bool) -> Suggestion:
    if entry.is_history:
        return "both"
    if any(map(is_hedged, claim.sentences)) or claim.confidence == "HUNCH" or claim.date < entry.date:
        return "old"
    return "new" if is_likely and entry.type != "feedback" else "unsure"


def _classify_extension(claim: Claim, equal_matches: list[Match]) -> Classification | None:
    """A claim that restates an entry and goes on adds only its further sentences, to that entry."""
    opening = next((match for match in equal_matches if match.sentence == claim.sentences[0]), None)
    if not opening or not claim.is_prose or _find_objection(claim, opening):
        return None
    entry_matches = [match for match in equal_matches if match.ref.entry is opening.ref.entry]
    new_sentences = _exclude_matched(claim, entry_matches)
    if any(match.ref.sentence.kind != "prose" for match in entry_matches) or any(map(is_hedged, new_sentences)):
        return None
    last_ref = max((match.ref for match in entry_matches), key=lambda ref: ref.sentence.start)
    return Classification(claim, "added", "it adds to an entry", last_ref, new_sentences)


def _exclude_matched(claim: Claim, matches: Iterable[Match]) -> tuple[Sentence, ...]:
    matched_sentences = {match.sentence for match in matches}
    return tuple(sentence for sentence in claim.sentences if sentence not in matched_sentences)
