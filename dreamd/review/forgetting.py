"""Matches a forget request to sentences, then withdraws the unapproved note or proposes to retire the entry."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

from dreamd import clock
from dreamd.errors import BusyError, DreamdError
from dreamd.inbox.models import Note, is_id_like
from dreamd.inbox.writer import write_note
from dreamd.markdown.sentences import Sentence, split_sentences
from dreamd.memory.archive import format_forget_reason
from dreamd.memory.models import Entry
from dreamd.project import Project
from dreamd.review.approval import reject_decisions
from dreamd.review.manual_changes import index_entries, propose_changes, require_no_secret, resolve_entry
from dreamd.review.proposal import BranchInUseError, Plan, start_plan
from dreamd.review.revision import plan_retirement
from dreamd.review.state import ReviewState
from dreamd.review.sync import lock_review_branch
from dreamd.review.withdrawal import list_unapproved_notes, resolve_note, withdraw_note
from dreamd.search.tokenizer import compute_word_weight, extract_terms, find_numbers, is_common
from dreamd.text import truncate_text

_MAX_LISTED_MATCHES = 5
_EXCERPT_WIDTH = 120
# Coverage is the fraction of a request's term weight that a text contains.
_MIN_COVERAGE = 0.55
_AMBIGUITY_MARGIN = 0.15  # a candidate this close to the best coverage matches too
_MIN_EXTRA_SENTENCE_COVERAGE = 0.25
_FORGET_REQUEST = re.compile(
    r"\W*(?:(?:please|pls|also|just|you can|bitte),? )*"
    r"(?:(?:forget|disregard)(?: all)?"
    r"(?: (?:the|my|that|our) (?:old |earlier )?(?:note|entry|rule|memory|fact)s?\b(?: that| about| on| saying)?"
    r"| what (?:I|we) (?:said|wrote|told you) about| that\b| about\b|:)"
    r"|vergiss,? dass|oubliez? que|olvida que|забудь,? что)[:,]? (?P<after>.+)"
    r"|(?P<before>.+?)(?:こと)?[をは]忘れて(?:ください)?[。.]?",
    re.IGNORECASE,
)


class ForgetCandidate(NamedTuple):
    """An entry or a note that a request can refer to."""

    title: str
    context: str  # its topic and headings
    sentences: Sequence[Sentence]

    @property
    def full_text(self) -> str:
        return " ".join([self.title, self.context, *(sentence.text for sentence in self.sentences)])


class ForgetMatch(NamedTuple):
    candidate_index: int
    sentences: list[Sentence]


class ForgetResult(NamedTuple):
    id: str
    state: Literal["withdrawn", "proposed", "pending"]  # "pending": a new note passes the request to the next run
    text: str

    def __str__(self) -> str:
        match self.state:
            case "withdrawn":
                return f"Withdrew note {self.id}: {self.text}"
            case "proposed":
                return f"Proposed to retire, from entry {self.id}: {self.text}\nIt goes once a person has approved."
        return f"Noted {self.id}. The next dream proposes to forget it."


def forget_fact(project: Project, query: str, why: str) -> ForgetResult:
    """Forget the entry or note that `query` selects, by its id or by its text."""
    require_no_secret(f"{query}\n{why}", "request")
    if not query.strip():
        raise DreamdError("Say what to forget.", "Give an id, or words from the entry.")
    try:
        with lock_review_branch(project, "dreamd forget") as review_state:
            return _forget_by_id(review_state, query.strip().lower(), why) or _forget_by_text(review_state, query, why)
    except BusyError, BranchInUseError, OSError:  # a run is in progress, or this is a sandbox
        return _defer_request(project, query, why)


def parse_forget_request(sentence: str) -> str | None:
    """Return the text that `sentence` asks to forget. "Don't forget that…" and "Forget to…" are not requests."""
    match = _FORGET_REQUEST.fullmatch(sentence)
    return (match["after"] or match["before"]) if match else None


def match_forget_request(query: str, candidates: Sequence[ForgetCandidate]) -> list[ForgetMatch]:
    """Return the candidate that covers `query` best, followed by those that cover it almost as well."""
    query_terms, query_numbers = extract_terms(query), find_numbers(query)
    query_terms = {term for term in query_terms if not is_common(term)} or query_terms
    shared_terms = [query_terms & extract_terms(candidate.full_text) for candidate in candidates]
    counts = Counter([*terms for terms in shared_terms])
    weights = {term: compute_word_weight(term, counts[term], len(candidates)) for term in query_terms}
    coverages = {
        index: coverage
        for index, terms in enumerate(shared_terms)
        if (coverage := _compute_coverage(terms, weights)) >= _MIN_COVERAGE
        and query_numbers <= find_numbers(candidates[index].full_text)
    }
    best = max(coverages.values(), default=0)
    threshold = best if best == 1 else best - _AMBIGUITY_MARGIN  # only a complete match competes with a complete one
    return [
        ForgetMatch(index, _select_sentences(candidates[index], weights))
        for index in sorted(coverages, key=lambda index: -coverages[index])
        if coverages[index] >= threshold
    ]


def is_one_fact(matches: Sequence[ForgetMatch]) -> bool:
    """Return whether all `matches` are copies of the same sentences, so that the request is unambiguous."""
    return len({_list_keys(match.sentences) for match in matches}) == 1


def _select_sentences(candidate: ForgetCandidate, weights: dict[str, float]) -> list[Sentence]:
    """Return the fewest sentences that cover the request, or all if only the title or the context covers it."""
    terms = {sentence: extract_terms(sentence.text) & weights.keys() for sentence in candidate.sentences}
    best = max(terms, key=lambda sentence: _compute_coverage(terms[sentence], weights))
    is_title_match = _compute_coverage(extract_terms(candidate.title), weights) == 1
    if not terms[best] or (is_title_match and _compute_coverage(terms[best], weights) < 1):
        return list(candidate.sentences)
    return [
        sentence
        for sentence in candidate.sentences
        if sentence == best or _compute_coverage(terms[sentence] - terms[best], weights) >= _MIN_EXTRA_SENTENCE_COVERAGE
    ]


def _compute_coverage(terms: set[str], weights: dict[str, float]) -> float:
    covered_weight = sum(weight for term, weight in weights.items() if term in terms)
    return covered_weight / sum(weights.values()) if weights else 0


def _list_keys(sentences: Sequence[Sentence]) -> tuple[str, ...]:
    return tuple(sentence.key for sentence in sentences)


def _forget_by_id(review_state: ReviewState, prefix: str, why: str) -> ForgetResult | None:
    """Return None if `prefix` starts no id: "cafe" and "8080" look like ids, but can be text."""
    if not is_id_like(prefix):
        return None
    notes = list_unapproved_notes(review_state)
    if any(note.id.startswith(prefix) for note in notes):
        return _withdraw_claim(review_state, resolve_note(prefix, notes), is_whole_note="." not in prefix)
    plan = start_plan(review_state)
    if not any(entry_id.startswith(prefix) for entry_id in index_entries(review_state, plan.memory)):
        return None
    entry = resolve_entry(plan, prefix)
    return _propose_retirement(plan, {entry: entry.sentences}, why)


def _forget_by_text(review_state: ReviewState, query: str, why: str) -> ForgetResult:
    project, plan = review_state.project, start_plan(review_state)
    matches = _find_fact(plan, query)
    entries = {source: sentences for source, sentences in matches.items() if isinstance(source, Entry)}
    notes = [source for source in matches if isinstance(source, Note)]
    if any(len(matches[note]) < len(split_sentences(note.text)) for note in notes):
        return _defer_request(project, query, why)  # withdrawing the note would lose its other facts
    if notes:
        results = [_withdraw_claim(ReviewState(project), note, is_whole_note=True) for note in notes]
        return _propose_retirement(start_plan(ReviewState(project)), entries, why) if entries else results[0]
    # An entry that is only on the review branch need not pass through memory into the archive.
    if claim := _find_proposed_claim(review_state, entries):
        return _withdraw_claim(review_state, claim, is_whole_note="." not in claim.id)
    return _propose_retirement(plan, entries, why)


def _find_fact(plan: Plan, query: str) -> dict[Entry | Note, list[Sentence]]:
    """Return the sentences of the one fact that matches `query`, by each entry and pending note that has it."""
    entries = [entry for entry in plan.memory.iter_entries() if not entry.is_sensitive]
    notes = [note for note in plan.review_state.list_pending_notes() if split_sentences(note.text)]
    sources: list[Entry | Note] = [*entries, *notes]
    candidates = [
        *(
            ForgetCandidate(entry.heading, " ".join([entry.path, *entry.headings]), entry.sentences)
            for entry in entries
        ),
        *(ForgetCandidate(note.title, note.topic, split_sentences(note.text)) for note in notes),
    ]
    if not (matches := match_forget_request(query, candidates)):
        raise DreamdError(
            f"Nothing in memory or the inbox matches {truncate_text(query, 80)!r}.",
            "`dreamd search` finds an entry's id.",
        )
    sentences_by_source = {sources[match.candidate_index]: match.sentences for match in matches}
    if not is_one_fact(matches):
        lines = [f"  {source.id} {truncate_text(source.text, _EXCERPT_WIDTH)}\n" for source in sentences_by_source]
        raise DreamdError(f"Several fit those words:\n{''.join(lines[:_MAX_LISTED_MATCHES])}Name one by its id.")
    return sentences_by_source


def _find_proposed_claim(review_state: ReviewState, entries: dict[Entry, list[Sentence]]) -> Note | None:
    """If `entries` selects all of one entry, return the proposed claim that adds it."""
    (entry, sentences), *copies = entries.items()
    if copies or len(sentences) < len(entry.sentences):
        return None
    keys = _list_keys(split_sentences(entry.text))
    for decision in review_state.proposal:
        fact = decision.fact if decision.outcome in ("added", "conflict") else None
        if fact and decision.note and _list_keys(split_sentences(fact.text)) == keys:
            return decision.note
    return None


def _withdraw_claim(review_state: ReviewState, note: Note, *, is_whole_note: bool) -> ForgetResult:
    if is_whole_note or note.id not in review_state.proposed_ids:
        note = withdraw_note(review_state, note.id)
    else:
        reject_decisions(review_state, [note.id])  # the note's other claims stay
    return ForgetResult(note.id, "withdrawn", truncate_text(note.text, _EXCERPT_WIDTH))


def _propose_retirement(plan: Plan, entries: dict[Entry, list[Sentence]], why: str) -> ForgetResult:
    reason = format_forget_reason(why)
    changes = [plan_retirement(entry, sentences, reason, clock.get_today()) for entry, sentences in entries.items()]
    entry, sentences = next(iter(entries.items()))
    text = "" if entry.is_sensitive else " ".join(sentence.text for sentence in sentences)
    request = f"asked to forget ({why})" if why else "asked to forget"
    propose_changes(plan, request, changes, entry.id, text, needs_review=True)  # an agent may have asked
    return ForgetResult(entry.id, "proposed", text)


def _defer_request(project: Project, query: str, why: str) -> ForgetResult:
    return ForgetResult(write_note(project, f"Forget: {query}", why=why).id, "pending", query)
