"""Compare: how a claim relates to the sentences in memory. The model reads each pair, and code checks its answer."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from dreamd.consolidation.claims import Claim, depends_on_previous
from dreamd.consolidation.explicit_targets import Target, find_replaced_targets, list_nameable_refs, names_whole_entry
from dreamd.consolidation.relations import (
    Relation,
    Verdict,
    classify_by_words,
    classify_comparison,
    compare_scopes,
    describe_inversion,
    find_replacement_risk,
    find_splice_obstacle,
    has_new_detail,
    has_other_phrase,
    has_other_values,
    has_same_labels,
    is_copy,
)
from dreamd.consolidation.retrieval import EntryIndex, SentenceRef
from dreamd.consolidation.schemas import compare_statements, is_lasting
from dreamd.llm.chat import ChatModel
from dreamd.llm.prompts import fits_in_prompt
from dreamd.logs import log
from dreamd.markdown.sentences import Sentence
from dreamd.search.headings import affects_meaning
from dreamd.search.tokenizer import find_names, is_filler, split_stems

_ANNOUNCES_CHANGE = re.compile(
    r"\b(?:now|no longer|any ?more|instead|jetzt|nicht mehr|ahora|désormais)\b", re.IGNORECASE
)


class Match(NamedTuple):
    sentence: Sentence  # of the claim
    ref: SentenceRef
    relation: Relation
    is_confident: bool  # enough to remove text
    is_likely: bool = True  # enough to suggest that to the reviewer
    doubt: str | None = None  # why the reviewer must decide
    is_named: bool = False  # by the note's writer
    is_copy: bool = False  # `ref` is another entry's version of what the claim outdates


@dataclass(frozen=True)
class Comparer:
    """In a rehearsal it only compares pairs, and assumes that each repeat passes its second question."""

    index: EntryIndex
    chat: ChatModel | None
    is_rehearsal: bool = False

    def find_matches(self, claim: Claim) -> list[Match]:
        equal_matches = [*self._find_equal_matches(claim, sentence) for sentence in claim.sentences]
        targets = find_replaced_targets(claim, self.index)
        named = [_build_named_match(claim, target) for target in targets]
        if any(match.is_confident for match in named):  # the other named entries get a conflict marker
            return [*equal_matches, *self._check_splices(claim, named)]

        equal_sentences = {match.sentence for match in equal_matches if match.is_confident}
        new_sentences = [sentence for sentence in claim.sentences if sentence not in equal_sentences]
        matches = self._compare_with_candidates(claim, new_sentences)
        # Of several sentences that have the writer's words, the one that the comparison finds too is meant.
        updated_refs = [match.ref for match in matches if match.relation == "update" and not match.doubt]
        if agreed := [match for match in named if match.ref in updated_refs]:
            matches = [agreed[0]._replace(is_confident=True, doubt=None)]
        elif named:
            matches = named[:1]
        return [*equal_matches, *self._check_splices(claim, matches)]

    def _check_splices(self, claim: Claim, matches: list[Match]) -> list[Match]:
        """Return `matches` and their copies. An update that cannot be spliced cleanly is left to the reviewer."""
        matches = [_check_splice(claim, match) for match in matches]
        return [*matches, *(_check_splice(claim, match) for match in self._find_copies(claim, matches))]

    def compare_pair(self, claim: Claim, sentence: Sentence, ref: SentenceRef) -> Match | None:
        """Compare one `sentence` of `claim` with `ref`. None means that both hold."""
        verdict = self._classify_pair(claim, sentence, ref)
        match = verdict and self._check_verdict(verdict, claim, sentence, ref)
        if not self.is_rehearsal:
            relation, is_confident = (match.relation, match.is_confident) if match else ("separate", False)
            log.info("pair.weighed", note=claim.note.id, against=ref.entry.id, relation=relation, applied=is_confident)
        return match

    def _classify_pair(self, claim: Claim, sentence: Sentence, ref: SentenceRef) -> Verdict | None:
        if not self.chat:
            return classify_by_words(ref.sentence.text, sentence.text)
        old_text, new_text = _format_old_side(ref), _format_new_side(claim, sentence)
        comparison = compare_statements(self.chat, old_text, new_text)
        verdict = classify_comparison(comparison, old_text, new_text)
        if verdict and verdict.is_strong and comparison.probability is None:
            # In place of a probability, the model must find the same relation with the two sides swapped.
            swapped = classify_comparison(compare_statements(self.chat, new_text, old_text), new_text, old_text)
            is_confirmed = swapped is not None and swapped.is_strong and swapped.relation == verdict.relation
            return verdict._replace(is_strong=is_confirmed)
        return verdict

    def _check_verdict(self, verdict: Verdict, claim: Claim, sentence: Sentence, ref: SentenceRef) -> Match | None:
        match = Match(sentence, ref, verdict.relation, is_confident=False, is_likely=False)
        scope = compare_scopes(claim, sentence, ref)
        if scope == "inverted":
            return match._replace(relation="update", doubt=describe_inversion(ref))
        if scope == "different":
            is_update = verdict.relation == "update"
            return match._replace(doubt="the two stand under different topics or headings") if is_update else None
        if not self.chat:
            return match._replace(is_likely=verdict.is_strong)
        is_first_sentence = sentence == claim.sentences[0]
        is_strong_update = verdict.relation == "update" and verdict.is_strong
        if not (is_first_sentence or is_strong_update or _mentions_subject(ref, claim)):
            return None  # only the claim's supporting detail resembles the entry
        may_remove_text = verdict.is_strong and _may_remove_text(claim, ref)
        if verdict.relation == "update":
            doubt = find_replacement_risk(ref, claim.text, verdict.summary) if verdict.is_strong else None
            is_likely = verdict.is_strong and not doubt
            return match._replace(is_confident=is_likely and may_remove_text, is_likely=is_likely, doubt=doubt)

        # The whole claim would be dropped, so each of its other sentences must be in the entry, or be transient.
        entry = ref.entry
        covered_keys = {covered.key for covered in (sentence, *entry.sentences)}
        other_texts = [other.text for other in claim.sentences if other.key not in covered_keys]
        is_dropped = (
            may_remove_text
            and (is_first_sentence or not claim.note.title)  # a titled record opens with its statement
            and not has_new_detail(claim.text, f"{entry.title} {entry.text} {entry.reasons}")
            and (self.is_rehearsal or not any(is_lasting(self.chat, text) for text in other_texts))
        )
        return match._replace(is_confident=is_dropped, is_likely=is_dropped)

    def _find_equal_matches(self, claim: Claim, sentence: Sentence) -> list[Match]:
        matches = []
        for ref in self.index.find_equal_refs(sentence):
            scope = compare_scopes(claim, sentence, ref)
            if scope == "inverted":
                matches.append(Match(sentence, ref, "update", False, is_likely=False, doubt=describe_inversion(ref)))
            elif scope == "same" and has_same_labels(claim, sentence, ref):
                matches.append(Match(sentence, ref, "equal", True))
        return matches

    def _compare_with_candidates(self, claim: Claim, sentences: list[Sentence]) -> list[Match]:
        if all(map(depends_on_previous, sentences)) and len(sentences) < len(claim.sentences):
            return []  # alone, such a sentence would match anything
        claim_keys = {sentence.key for sentence in claim.sentences}

        def is_eligible(sentence: Sentence, ref: SentenceRef) -> bool:
            if ref.sentence.key in claim_keys:
                return False
            return compare_scopes(claim, sentence, ref) != "different" or bool(_ANNOUNCES_CHANGE.search(sentence.text))

        matches: list[Match] = []
        for candidate in self.index.find_candidates(sentences, is_eligible):
            if match := self.compare_pair(claim, candidate.sentence, candidate.ref):
                matches.append(match)
            is_repeat = match is not None and match.is_confident and match.relation == "repeat"
            if claim.is_transient or is_repeat:
                break
        # One sentence outdates one sentence. Where the model says so of two, one of them is a false match.
        updating_sentences = [match.sentence for match in matches if match.is_confident and match.relation == "update"]
        if len(updating_sentences) > len(set(updating_sentences)):
            return [matches[0]._replace(is_confident=False, is_likely=False, doubt="it may outdate several sentences")]
        return matches

    def _find_copies(self, claim: Claim, matches: list[Match]) -> list[Match]:
        """An outdated fact may stand in other entries too: word for word, or under a name that the writer retires."""
        updates = [match for match in matches if match.relation == "update" and match.is_confident]
        copies = {
            ref: match._replace(ref=ref, is_copy=True)
            for match in updates
            for ref in self.index.find_equal_refs(match.ref.sentence)
            if is_copy(claim, match.sentence, match.ref, ref)
        }
        # `find_names` looks for a capital in mid-sentence.
        if updates and updates[0].is_named and find_names(f"in {claim.note.replaces}"):
            for ref in list_nameable_refs(claim, self.index):
                if ref not in copies and ref.contains_phrase(claim.note.replaces):
                    copies[ref] = Match(updates[0].sentence, ref, "update", False, is_copy=True)
        updated_refs = {match.ref for match in updates}
        return [match for ref, match in copies.items() if ref not in updated_refs]


def _build_named_match(claim: Claim, target: Target) -> Match:
    doubt = None if target.is_unambiguous else "several sentences fit what the note says it replaces"
    return Match(claim.sentences[0], target.ref, "update", target.is_unambiguous, doubt=doubt, is_named=True)


def _check_splice(claim: Claim, match: Match) -> Match:
    if match.relation != "update" or not (match.is_confident or match.is_likely):
        return match
    doubt = find_splice_obstacle(claim, match.ref)
    is_named_in_part = match.is_named and claim.note.replaces and match.ref.sentence.kind != "row"
    if not doubt and is_named_in_part and not names_whole_entry(claim, match.ref):
        summary = claim.note.replaces if match.ref.contains_phrase(claim.note.replaces) else ""
        if has_other_values(claim, match.ref) or has_other_phrase(match.ref, f"{summary} {claim.text}"):
            doubt = "it may outdate only a part of a sentence"
    return match._replace(is_confident=False, is_likely=False, doubt=match.doubt or doubt) if doubt else match


def _mentions_subject(ref: SentenceRef, claim: Claim) -> bool:
    """Return whether the entry of `ref` has a content word of the claim's title, or else of its first sentence."""
    subject_stems = {stem for stem in split_stems(claim.title or claim.sentences[0].text) if not is_filler(stem)}
    return not subject_stems.isdisjoint(split_stems(f"{ref.entry.title} {ref.entry.text} {ref.entry.reasons}"))


def _may_remove_text(claim: Claim, ref: SentenceRef) -> bool:
    """A model that saw only a part of either side may not remove text, and one sentence cannot speak for a list."""
    return claim.is_prose and fits_in_prompt(claim.text) and fits_in_prompt(_format_old_side(ref))


def _format_new_side(claim: Claim, sentence: Sentence) -> str:
    """Return `sentence` after the claim's headings, and after the sentence that it depends on."""
    index = claim.sentences.index(sentence)
    start = index - 1 if index and depends_on_previous(sentence) else index
    return ": ".join([*claim.headings, " ".join(part.text for part in claim.sentences[start : index + 1])])


def _format_old_side(ref: SentenceRef) -> str:
    """Return the sentence after the headings, and the title, that say more about its subject than it does itself."""
    labels = [heading for heading in ref.entry.headings[1:] if heading and affects_meaning(heading)]
    if depends_on_previous(ref.sentence) or not set(split_stems(ref.entry.title)) & set(split_stems(ref.entry.text)):
        labels.append(ref.entry.title)
    return ": ".join([*filter(None, labels), ref.sentence.text])
