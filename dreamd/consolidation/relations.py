"""Pure functions that check a model's comparison against the words of the two sides, or stand in for it."""

import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal, NamedTuple

from rapidfuzz.distance import LCSseq

from dreamd.consolidation.claims import Claim, depends_on_previous, may_refer_back
from dreamd.consolidation.retrieval import SentenceRef
from dreamd.consolidation.schemas import Comparison
from dreamd.markdown.parser import split_cells
from dreamd.markdown.sentences import Sentence, split_labels
from dreamd.memory.edit import RETAINED_PREFIX
from dreamd.memory.models import Entry
from dreamd.memory.titles import list_content_words
from dreamd.search.headings import affects_meaning, classify_heading, find_inverting_heading
from dreamd.search.tokenizer import (
    find_code,
    find_literals,
    find_names,
    find_numbers,
    find_operators,
    find_substitutions,
    find_uncommon_stems,
    has_negation,
    is_common,
    is_filler,
    is_frequent,
    split_stems,
)
from dreamd.text import CODE_SPAN, split_plain_words

type Relation = Literal["equal", "repeat", "update"]

_MIN_PROBABILITY = 0.8
_MIN_FLAG_PROBABILITY = 0.99  # of "outdates", where the summaries do not name one subject
_STEM_PREFIX_LENGTH = 5  # so that "cancel" equals "cancellation"
_MIN_SHARED_STEMS = 2
_MAX_OTHER_STEMS = 1  # beside the changed value, in sentences that count as having the same words
# A comma counts before a label, and between the items of "A, B, and C".
_CLAUSE_BOUNDARY = re.compile(
    r"[;；—·]| – |,(?= [^,:]{1,30}: | [^,]{1,200}, and )|\b(?:and|but|und|aber|et|mais|pero)\b"
)
_PHRASE_BOUNDARY = re.compile(r", |[，、]| [^\w\s`]{1,3} |\b(?:unless|except|außer|sauf|salvo)\b")
_CONSEQUENCE = re.compile(r"(?<=, )(?:so|therefore|deshalb|daher|donc|así que)\b[^;；—]*")

# A tag, a block id, a link, a footnote or HTML.
_ANNOTATION = re.compile(r"(?<!\S)[#^][^\W\d]|\]\(|\[[\[^]|<[a-z/!]", re.IGNORECASE)
_MARKED_LABEL = re.compile(r"\W{0,4}?(\*\*?|__?|`)(?P<label>[^*`]{1,60}?)(?:[:：]\1|\1 ?[:：—–-])\s")


class Verdict(NamedTuple):
    relation: Relation
    is_strong: bool  # the model's relation and the code's reading of its summaries agree
    summary: str = ""  # the part of the old side that was compared


def classify_comparison(comparison: Comparison, old_text: str, new_text: str) -> Verdict | None:
    """Return None if both sides hold. The summaries are often right where the relation is wrong, so both count."""
    old_subject, new_subject = _get_content_stems(comparison.old_subject), _get_content_stems(comparison.new_subject)
    is_summarised = bool(old_subject and new_subject and comparison.old_value and comparison.new_value)
    has_same_subject = is_summarised and (old_subject <= new_subject or new_subject <= old_subject)
    has_other_number = _exchanges_number(comparison.old_value, comparison.new_value)
    probability = comparison.probability or 1
    summary = f"{comparison.old_subject} {comparison.old_value}"
    are_siblings = has_other_qualifier(old_text, new_text)
    if comparison.relation == "repeats" and not has_other_number:
        if _is_inverse(old_text, new_text):
            return Verdict("update", False)
        # Two wordings of one lesson are seldom summarised under one subject, so the words themselves are checked.
        is_distinct = are_siblings or bool(_list_exchanges(old_text, new_text))
        return Verdict("repeat", probability >= _MIN_PROBABILITY and not is_distinct)
    if are_siblings:
        is_doubtful = comparison.relation == "outdates" and is_summarised and old_subject == new_subject
        return Verdict("update", False) if is_doubtful else None
    if comparison.relation == "separate":
        if not (has_same_subject and has_other_number):
            return None
        return Verdict("update", old_subject == new_subject and probability < _MIN_PROBABILITY, summary)
    if has_same_subject:
        return Verdict("update", has_other_number or probability >= _MIN_PROBABILITY, summary)
    return Verdict("update", False) if probability >= _MIN_FLAG_PROBABILITY else None


def classify_by_words(old_text: str, new_text: str) -> Verdict | None:
    """Without a model, find the same words with another value, another last word or a negation."""
    old_stems, new_stems = _get_content_stems(old_text), _get_content_stems(new_text)
    values = _get_content_stems(" ".join(find_literals(old_text) | find_literals(new_text)))
    if old_stems and new_stems:
        values |= _get_content_stems(f"{old_text.split()[-1]} {new_text.split()[-1]}")
    only_old, only_new = old_stems - new_stems, new_stems - old_stems
    if len(old_stems & new_stems) < _MIN_SHARED_STEMS or len((only_old | only_new) - values) > _MAX_OTHER_STEMS:
        return None
    if (only_old & values and only_new & values) or _is_inverse(old_text, new_text):
        return Verdict("update", find_numbers(old_text) != find_numbers(new_text))
    return None


def _exchanges_number(old_text: str, new_text: str) -> bool:
    """Return whether each side has a number that the other lacks."""
    old_numbers, new_numbers = find_numbers(old_text), find_numbers(new_text)
    return bool(old_numbers - new_numbers and new_numbers - old_numbers)


def _is_inverse(old_text: str, new_text: str) -> bool:
    """Return whether the two have nearly the same words, and differ in a negation, a sign or an operator."""
    old_polarity, new_polarity = (
        (has_negation(text), find_operators(text), {number for number in find_numbers(text) if not number[0].isdigit()})
        for text in (old_text, new_text)
    )
    old_stems, new_stems = _get_content_stems(old_text), _get_content_stems(new_text)
    return old_polarity != new_polarity and len(old_stems ^ new_stems) <= _MAX_OTHER_STEMS + 1


def has_other_qualifier(old_text: str, new_text: str) -> bool:
    """Return whether the two read like statements about sibling things, as "staging pool" and "replica pool" do.

    A model's summaries often omit the one word that distinguishes them.
    """
    old_stems, new_stems = split_stems(old_text), split_stems(new_text)
    old_words, new_words = (set(split_stems(" ".join(list_content_words(text)))) for text in (old_text, new_text))
    old_nouns = {noun for word, noun in pairwise(old_stems) if word in old_words - new_words and noun in old_words}
    new_nouns = {noun for word, noun in pairwise(new_stems) if word in new_words - old_words}
    # In the same frame, an update exchanges a value. Siblings exchange a value and a name.
    exchanges = _list_exchanges(old_text, new_text)
    return bool(old_nouns & new_nouns) or (len(exchanges) > 1 and not all(map(find_numbers, exchanges)))


def _list_exchanges(old_text: str, new_text: str) -> list[str]:
    """If the two share most of their words in order, return the words of each position at which they differ."""
    old_stems, new_stems = split_stems(old_text), split_stems(new_text)
    if LCSseq.similarity(old_stems, new_stems) * 2 <= len(old_stems):
        return []
    return [" ".join(added + removed) for added, removed in find_substitutions(new_stems, old_stems)]


def has_new_detail(new_text: str, old_text: str) -> bool:
    """Return whether `new_text` has a value, code or a negation that `old_text` lacks. It is then never dropped."""
    has_new_code = any(code not in old_text for code in find_code(new_text))
    has_new_negation = has_negation(new_text) and not has_negation(old_text)
    has_new_value = any(not find(new_text) <= find(old_text) for find in (find_numbers, find_operators))
    return has_new_code or has_new_negation or has_new_value


def find_replacement_risk(ref: SentenceRef, new_text: str, summary: str) -> str | None:
    """Return why putting `new_text` in place of `ref` could lose a fact, or leave the entry contradicting itself."""
    old_text = ref.sentence.text
    clauses = _CLAUSE_BOUNDARY.split(old_text)
    if _count_unmentioned_stems(clauses, f"{summary} {new_text}") >= _MIN_SHARED_STEMS:
        return "it may outdate only a part of a sentence"
    has_other_number = _exchanges_number(old_text, new_text)
    if has_other_number and not _get_content_stems(" ".join(find_names(old_text))) <= _get_content_stems(new_text):
        return "the old number belongs to a name that the note does not mention"
    new_numbers = _get_numbers_by_name(new_text)
    for other in ref.entry.sentences:
        other_numbers = _get_numbers_by_name(other.text) if other != ref.sentence else {}
        if any(new_numbers.get(name, number) != number for name, number in other_numbers.items()):
            return "another sentence of the entry would still have the old value"
    return None


def has_other_phrase(ref: SentenceRef, compared_text: str) -> bool:
    """Return whether any punctuation sets off a part of the sentence that shares no word with `compared_text`.

    A consequence, as in "…, so run `pod install`", does not count, since it is outdated with its premise.
    """
    _, statement = split_labels(_CONSEQUENCE.sub("", ref.sentence.text))
    phrases = [*_PHRASE_BOUNDARY.split(clause) for clause in _CLAUSE_BOUNDARY.split(statement)]
    return len(phrases) > 1 and _count_unmentioned_stems(phrases, compared_text) > 0


def _count_unmentioned_stems(parts: list[str], compared_text: str) -> int:
    """Return the stem count of the longest of `parts` that shares no stem with `compared_text`."""
    compared_stems = _get_content_stems(compared_text)
    return max((len(stems) for stems in map(_get_content_stems, parts) if stems.isdisjoint(compared_stems)), default=0)


def _get_numbers_by_name(text: str) -> dict[str, str]:
    """Return each number under the word before it, as "JDK 17" gives {"jdk": "17"}."""
    pairs = pairwise(split_stems(text))
    return {name: number for name, number in pairs if number[0].isdigit() and not is_frequent(name)}


def _get_content_stems(text: str) -> set[str]:
    return {
        stem if stem[0].isdigit() else stem[:_STEM_PREFIX_LENGTH]
        for stem in split_stems(text)
        if not is_filler(stem) or (len(stem) == 1 and stem != "a")
    }


def compare_scopes(claim: Claim, sentence: Sentence, ref: SentenceRef) -> Literal["same", "different", "inverted"]:
    """Return "different" if the writer placed the claim elsewhere, and "inverted" if only one is under "Never do"."""
    subject_headings = [heading for heading in claim.headings if classify_heading(heading) != "inverting"]
    if not _get_distinctive_stems([claim.note.topic.removesuffix(".md"), *subject_headings]) <= ref.entry.stems:
        return "different"
    new_inversion = find_inverting_heading([*claim.headings, *sentence.labels])
    old_inversion = find_inverting_heading([*ref.entry.headings, *ref.labels])
    return "same" if bool(new_inversion) == bool(old_inversion) else "inverted"


def describe_inversion(ref: SentenceRef) -> str:
    if heading := find_inverting_heading([*ref.entry.headings, *ref.labels]):
        return f"memory has it under “{heading}”"
    return "only the note has it under a heading that forbids it"


def has_same_labels(claim: Claim, sentence: Sentence, ref: SentenceRef) -> bool:
    """Return whether no label or title distinguishes the two. Only then do equal words mean the same."""
    new_stems = set(split_stems(f"{claim.note.topic} {claim.note.title} {claim.text}"))
    new_labels = _get_distinctive_stems(filter(affects_meaning, sentence.labels))
    old_labels = _get_distinctive_stems(filter(affects_meaning, ref.labels))
    if not new_labels <= ref.entry.stems or not old_labels <= new_stems:
        return False
    new_title, old_title = _get_distinctive_stems([claim.note.title]), _get_distinctive_stems([ref.entry.title])
    return new_title <= ref.entry.stems or old_title <= new_stems


def is_copy(claim: Claim, sentence: Sentence, original: SentenceRef, ref: SentenceRef) -> bool:
    """Return whether `ref`, whose words equal those of `original`, is also about the same thing."""
    headings, original_headings = ref.entry.headings, original.entry.headings
    is_in_other_section = headings[:1] == original_headings[:1] and headings[1:] != original_headings[1:]
    if ref.entry.is_history or is_in_other_section or ref.labels != original.labels:
        return False
    original_topic_stems = set(split_stems(original.entry.topic)) - ref.entry.stems
    names_original_topic = bool(original_topic_stems & set(split_stems(claim.text)))
    return compare_scopes(claim, sentence, ref) == "same" and not names_original_topic


def _get_distinctive_stems(texts: Iterable[str]) -> set[str]:
    """A single letter or digit counts however common it is, as in "rev A"."""
    return {stem for text in texts for stem in split_stems(text) if len(stem) == 1 or not is_common(stem)}


def find_splice_obstacle(claim: Claim, ref: SentenceRef) -> str | None:
    """Return why putting `claim` in place of `ref` would damage the text around it."""
    if claim.note.revises:  # the writer has given the whole new version
        return None
    sentence = ref.sentence
    if sentence.kind == "code":
        return "what it outdates is in a code block"
    if sentence.kind == "row":
        return None if build_updated_row(claim, ref) else "it outdates more, or less, than one value of a table row"
    if not sentence.has_clear_boundaries:
        return "it is unclear where the outdated sentence starts or ends"
    if sentence.text.endswith(":"):
        return "the outdated sentence introduces what follows it"
    if compare_scopes(claim, claim.sentences[0], ref) == "inverted":
        return describe_inversion(ref)
    if _count_annotations(sentence.text) > _count_annotations(claim.text) or _loses_label(claim, sentence):
        return "the outdated sentence has a label, a link, a tag or HTML that would be lost"
    following = [*ref.entry.sentences[ref.entry.sentences.index(sentence) + 1 :], *ref.entry.next_paragraph][:1]
    if sentence.kind == "prose":  # a list below it continues it, and an item's siblings do not
        following = [other._replace(kind="prose") if other.kind == "item" else other for other in following]
    changes_a_number = bool(find_numbers(sentence.text) and find_numbers(claim.text))
    is_restated = any(new.key == other.key for other in following for new in claim.sentences)
    if any(map(depends_on_previous, following)) and not changes_a_number and not is_restated:
        return "the next sentence depends on the one that it may outdate"
    outdated_values = find_literals(sentence.text) - find_literals(claim.text)
    if not outdated_values.isdisjoint(find_literals(f"as {ref.entry.reasons}")):
        return "the entry's reasons would still name the old value"
    return None


def _loses_label(claim: Claim, sentence: Sentence) -> bool:
    """Return whether `sentence` opens with a label that the splice does not retain and the note does not mention."""
    label, prefix = _MARKED_LABEL.match(sentence.text), RETAINED_PREFIX.match(sentence.text)
    if not label or (prefix and prefix["label"]):
        return False
    label_stems = {stem for stem in split_stems(label["label"]) if not stem[0].isdigit()}
    return not label_stems <= set(split_stems(f"{claim.text} {claim.note.replaces}"))


def _count_annotations(text: str) -> int:
    return len(_ANNOTATION.findall(CODE_SPAN.sub("", text)))


def has_other_values(claim: Claim, ref: SentenceRef) -> bool:
    """Return whether `ref` has more values than the writer named in `replaces`, and than `claim` brings."""
    old_values, new_values = find_literals(ref.sentence.text), find_literals(claim.text)
    named_values = find_literals(f"as {claim.note.replaces}")
    lost_values = {value for value in old_values - new_values if value.lower() not in split_plain_words(claim.text)}
    return len(lost_values) > max(len(new_values - old_values), len(named_values & old_values), 1)


def build_updated_row(claim: Claim, ref: SentenceRef) -> str | None:
    """Return the table row with one value exchanged, if that is all that `claim` says."""
    entry, note, row = ref.entry.source, claim.note, ref.sentence.text
    has_more = note.why or note.how_to_apply or note.check or note.expires or has_negation(claim.text)
    if not isinstance(entry, Entry) or entry.format != "row" or has_more or not claim.is_prose:
        return None
    phrase = note.replaces if ref.contains_phrase(note.replaces) else row
    for find_values in (find_code, find_numbers, find_names):
        row_values = {*find_values(f"as {cell}") for cell in split_cells(row)}
        new_values = find_values(claim.text) - row_values
        old_values = {value for value in row_values if value in phrase or phrase in value}
        old_values = {value for value in old_values if not _compile_value(value).search(claim.text)}
        if len(old_values) == len(new_values) == 1:
            new_row, count = _compile_value(old_values.pop()).subn(new_values.pop().replace("\\", r"\\"), row)
            context_stems = split_stems(f"{new_row} {entry.table_header} {ref.entry.topic}")
            is_complete = all(map(is_frequent, set(split_stems(claim.text)).difference(context_stems)))
            if count == 1 and is_complete and len(split_cells(new_row)) == len(split_cells(row)):
                return new_row
    return None


def _compile_value(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?<!\d[.,:]){re.escape(value)}(?!\d|[.,:]\d)")


def find_disputed_sentences(sentences: list[Sentence], other_text: str) -> list[Sentence]:
    """Return the sentence that is most like `other_text`, and those that depend on it. If that is unclear, all."""
    other_stems = find_uncommon_stems(other_text)
    overlaps = [len(other_stems.intersection(split_stems(sentence.text))) for sentence in sentences]
    if not any(overlaps) or any(sentence.kind != "prose" for sentence in sentences):
        return sentences
    disputed: list[Sentence] = []
    is_disputed = False
    for sentence, overlap in zip(sentences, overlaps, strict=True):
        is_disputed = overlap == max(overlaps) or (is_disputed and may_refer_back(sentence))
        if is_disputed:
            disputed.append(sentence)
    return disputed
