"""Find the sentences that a writer names: with `replaces`, by editing a file, or in a request to forget."""

import math
import re
from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from typing import NamedTuple

from dreamd.consolidation.claims import Claim
from dreamd.consolidation.relations import compare_scopes
from dreamd.consolidation.retrieval import EntryIndex, IndexedEntry, SentenceRef
from dreamd.inbox.models import get_note_id, is_id_like
from dreamd.markdown.sentences import split_sentences
from dreamd.memory.models import Entry
from dreamd.memory.titles import list_content_words
from dreamd.review.forgetting import ForgetCandidate, is_one_fact, match_forget_request
from dreamd.search.tokenizer import find_numbers, is_filler, split_stems

_MAX_AMBIGUOUS_TARGETS = 3
# The least lead over the second-best sentence: among those that contain a phrase, and within one named entry.
_MIN_PHRASE_MARGIN, _MIN_ENTRY_MARGIN = 0.15, 0.05
# Added to a word similarity of 0 to 1.
_FIRST_SENTENCE_BONUS = 0.12  # an entry states its fact first
_OTHER_NUMBER_BONUS = 0.06
_CHANGED_QUANTITY_BONUS = _FIRST_SENTENCE_BONUS + _OTHER_NUMBER_BONUS  # so that it outweighs the position
_NAMED_STEP_BONUS = 0.3
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")
_STEP = re.compile(rf"\b(?:step|schritt|paso|étape) (\d+)\b|\b({'|'.join(_ORDINALS)}) step\b", re.IGNORECASE)


class Target(NamedTuple):
    ref: SentenceRef
    is_unambiguous: bool = True


def find_replaced_targets(claim: Claim, index: EntryIndex) -> list[Target]:
    note = claim.note
    if not claim.sentences or not (note.replaces or note.revises):
        return []
    refs = list_nameable_refs(claim, index)
    if not note.replaces:
        return _find_quoted(note.revises, refs)
    named_entries = [[ref for ref in refs if _has_name(ref.entry, name)] for name in _split_names(note.replaces)]
    if any(named_entries):
        return [_choose_sentence(claim, entry_refs, index) for entry_refs in named_entries if entry_refs]

    quoted_keys = {sentence.key for sentence in split_sentences(note.replaces)}
    if quoted_refs := [ref for ref in refs if ref.sentence.key in quoted_keys]:
        return _find_quoted(note.replaces, _sort_by_overlap(claim, quoted_refs, index))
    refs = _sort_by_overlap(claim, [ref for ref in refs if ref.contains_phrase(note.replaces)], index)
    if runner_up := next((ref for ref in refs if ref.sentence.key != refs[0].sentence.key), None):
        margin = _compute_overlap(claim, refs[0], index) - _compute_overlap(claim, runner_up, index)
        if margin < _MIN_PHRASE_MARGIN:
            return [Target(ref, is_unambiguous=False) for ref in refs[:_MAX_AMBIGUOUS_TARGETS]]
    return [Target(ref) for ref in refs[:1]]


def find_forgotten_targets(claim: Claim, index: EntryIndex) -> list[Target]:
    """Return the entry that a request to forget names by its id or title, or else the fact that it describes."""
    request = claim.forget_request or ""
    refs_by_entry: dict[IndexedEntry, list[SentenceRef]] = {}
    for ref in index.iter_shareable_refs():
        refs_by_entry.setdefault(ref.entry, []).append(ref)
    name = claim.note.replaces or request.rstrip(".")
    if named_refs := [*refs for entry, refs in refs_by_entry.items() if _has_name(entry, name)]:
        return [Target(ref) for ref in named_refs]
    entries = list(refs_by_entry)
    candidates = [
        ForgetCandidate(entry.title, entry.topic, [ref.sentence for ref in refs_by_entry[entry]]) for entry in entries
    ]
    matches = match_forget_request(request, candidates)
    return [
        Target(SentenceRef(entries[match.candidate_index], sentence), is_one_fact(matches))
        for match in matches
        for sentence in match.sentences
    ]


def distribute_replaces(claims: Sequence[Claim], index: EntryIndex) -> list[Claim]:
    """A note says once what it replaces. Give each name to the one of its `claims` that is most similar."""
    facts = [claim for claim in claims if claim.sentences and not claim.is_transient and not claim.forget_request]
    if not facts or not facts[0].note.replaces or len(claims) == 1:
        return list(claims)
    names_by_claim: dict[Claim, list[str]] = {claim: [] for claim in claims}
    all_refs = list(index.iter_shareable_refs())
    for name in _split_names(facts[0].note.replaces):
        refs = [ref for ref in all_refs if _has_name(ref.entry, name)]
        refs = refs or [ref for ref in all_refs if ref.contains_phrase(name)]
        scores = [max((_compute_similarity(claim, ref, index) for ref in refs), default=0) for claim in facts]
        names_by_claim[facts[scores.index(max(scores))]].append(name)
    return [replace(claim, note=replace(claim.note, replaces=", ".join(names_by_claim[claim]))) for claim in claims]


def names_whole_entry(claim: Claim, ref: SentenceRef) -> bool:
    """Return whether the writer named, by its id or title, an entry that has no sentence but `ref`."""
    return len(ref.entry.sentences) == 1 and any(
        _has_name(ref.entry, name) for name in _split_names(claim.note.replaces)
    )


def list_nameable_refs(claim: Claim, index: EntryIndex) -> list[SentenceRef]:
    claim_keys = {sentence.key for sentence in claim.sentences}
    return [ref for ref in index.iter_shareable_refs() if ref.sentence.key not in claim_keys]


def _has_name(entry: IndexedEntry, name: str) -> bool:
    """Return whether `name` is the entry's id or title, or the id of the note that it came from."""
    name = name.strip().lower()
    if not isinstance(entry.source, Entry):
        return get_note_id(name) == get_note_id(entry.id)
    sources = entry.source.fields.get("source", "").split(", ")
    return name in (entry.id, entry.title.lower()) or f"note {get_note_id(name)}" in sources


def _split_names(replaces: str) -> list[str]:
    """Return several ids, or else one title or quotation, which may contain commas."""
    names = replaces.split(", ")
    return names if all(map(is_id_like, names)) else [replaces]


def _find_quoted(text: str, refs: list[SentenceRef]) -> list[Target]:
    """Return the sentences of `text`, in the entry that has the most of them."""
    quoted_keys = {sentence.key for sentence in split_sentences(text)}
    refs = [ref for ref in refs if ref.sentence.key in quoted_keys]
    entries = [ref.entry for ref in refs]
    return [Target(ref) for ref in refs if ref.entry is max(entries, key=entries.count)]


def _sort_by_overlap(claim: Claim, refs: list[SentenceRef], index: EntryIndex) -> list[SentenceRef]:
    """Those under another topic or heading count only if there are no others."""
    refs_in_scope = [ref for ref in refs if compare_scopes(claim, claim.sentences[0], ref) != "different"]
    return sorted(refs_in_scope or refs, key=lambda ref: -_compute_overlap(claim, ref, index))


def _choose_sentence(claim: Claim, refs: list[SentenceRef], index: EntryIndex) -> Target:
    """Return the one of an entry's `refs` that `claim` most likely outdates."""

    def compute_score(ref: SentenceRef) -> float:
        score = _compute_similarity(claim, ref, index)
        if _is_named_step(claim, ref):
            return score + _NAMED_STEP_BONUS
        if ref.sentence.text.endswith(":"):  # it only introduces a list or code
            score /= 2
        elif ref.sentence == ref.entry.sentences[0]:
            score += _FIRST_SENTENCE_BONUS
        if _changes_quantity(ref.sentence.text, claim.text):
            score += _CHANGED_QUANTITY_BONUS
        elif score and find_numbers(claim.text) and find_numbers(ref.sentence.text) - find_numbers(claim.text):
            score += _OTHER_NUMBER_BONUS
        return score

    best, *others = sorted(refs, key=compute_score, reverse=True)
    if not others:
        return Target(best)
    if not _is_named_step(claim, best) and not _has_subject(claim, best):
        others_with_subject = [ref for ref in others if _has_subject(claim, ref) and _is_confusable(ref, best)]
        if others_with_subject:  # most of the note's words point to one sentence, and its subject to another
            return Target(others_with_subject[0], is_unambiguous=False)
    is_related = _is_named_step(claim, best) or any(_compute_similarity(claim, ref, index) for ref in refs)
    return Target(best, is_related and compute_score(best) - compute_score(others[0]) >= _MIN_ENTRY_MARGIN)


def _changes_quantity(old_text: str, new_text: str) -> bool:
    """Return whether one word is next to different numbers in the two texts, as in "JDK 17" and "JDK 21"."""
    old_pairs, new_pairs = _find_number_pairs(old_text), _find_number_pairs(new_text)
    return not {word for word, _ in old_pairs - new_pairs}.isdisjoint(word for word, _ in new_pairs - old_pairs)


def _find_number_pairs(text: str) -> set[tuple[str, str]]:
    """Return (word, number) for the stem before and the stem after each number in `text`."""
    pairs = (sorted(pair, key=lambda stem: stem[0].isdigit()) for pair in pairwise(split_stems(text)))
    return {(word, number) for word, number in pairs if number[0].isdigit() and not is_filler(word)}


def _is_confusable(ref: SentenceRef, other: SentenceRef) -> bool:
    """Return whether the two sentences share a content word, and so may say the same of different subjects."""
    shared_stems = set(split_stems(ref.sentence.text)) & set(split_stems(other.sentence.text))
    return not all(map(is_filler, shared_stems))


def _has_subject(claim: Claim, ref: SentenceRef) -> bool:
    subject_stems = split_stems(" ".join(list_content_words(ref.sentence.text)[:1]))
    return bool(subject_stems) and set(subject_stems) <= set(split_stems(claim.text))


def _compute_shared_weight(claim: Claim, ref: SentenceRef, index: EntryIndex) -> float:
    shared_stems = set(split_stems(claim.text)) & set(split_stems(ref.sentence.text))
    return index.word_index.sum_weights(stem for stem in shared_stems if index.word_index.get_weight(stem) > 1)


def _compute_overlap(claim: Claim, ref: SentenceRef, index: EntryIndex) -> float:
    """Return the share of the sentence's word weight that `claim` has too."""
    sentence_weight = index.word_index.sum_weights(set(split_stems(ref.sentence.text)))
    return _compute_shared_weight(claim, ref, index) / (sentence_weight or 1)


def _compute_similarity(claim: Claim, ref: SentenceRef, index: EntryIndex) -> float:
    weights = (index.word_index.sum_weights(set(split_stems(text))) for text in (claim.text, ref.sentence.text))
    return _compute_shared_weight(claim, ref, index) / (math.sqrt(math.prod(weights)) or 1)


def _is_named_step(claim: Claim, ref: SentenceRef) -> bool:
    """Return whether `claim` says "step 3" or "the third step", and `ref` opens that step of a list."""
    match = _STEP.search(claim.text)
    if not match:
        return False
    step_number = int(match[1]) if match[1] else _ORDINALS.index(match[2].lower()) + 1
    source = ref.entry.source
    markdown = source.markdown if isinstance(source, Claim) else source.raw
    return bool(re.search(rf"(?:^|\s){step_number}[.)]\s+\W*$", markdown[: ref.sentence.start]))
