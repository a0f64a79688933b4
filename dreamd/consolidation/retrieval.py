"""Retrieve: an index of the sentences in memory, and of the claims that this run has accepted so far."""

import re
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy, replace
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from dreamd.consolidation.claims import Claim
from dreamd.markdown.fields import Confidence
from dreamd.markdown.sentences import Sentence, split_labels
from dreamd.memory.models import LEADING_DATE, Entry, Topic
from dreamd.memory.snapshot import Memory
from dreamd.search.headings import classify_heading
from dreamd.search.similarity import Embed, Vectors, WordIndex, average_rows, find_top_indexes
from dreamd.search.tokenizer import split_stems
from dreamd.text import CJK_RANGES, normalise_text

# The weights of the similarities of two sentences, of the passages around them, and of their words.
_SENTENCE_WEIGHT, _PASSAGE_WEIGHT, _WORD_WEIGHT = 0.4, 0.25, 0.35
_SHORTLIST_SIZE = 12
_MAX_CANDIDATES = 2
_MIN_SIMILARITY = 0.35
# A second candidate is seldom the right one, so it must be more similar, and close to the first.
_MIN_SECOND_SIMILARITY, _MAX_SIMILARITY_GAP = 0.42, 0.08


@dataclass(frozen=True, eq=False)
class IndexedEntry:
    """An entry, or a claim that will become one or be spliced into one."""

    source: Entry | Claim
    sentences: tuple[Sentence, ...]
    title: str
    reasons: str  # its why and how to apply
    headings: tuple[str, ...]  # that a person put it under, from its topic's title down
    topic: str
    confidence: Confidence | None
    type: str
    date: str  # empty if it has none
    is_history: bool = False  # a record in a dated log
    is_sensitive: bool = False  # it must reach no prompt and no commit message
    next_paragraph: tuple[Sentence, ...] = ()  # a separate entry, which may still depend on this one

    @property
    def id(self) -> str:
        return self.source.id if isinstance(self.source, Entry) else self.source.note.id

    @cached_property
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    @cached_property
    def stems(self) -> set[str]:
        return set(split_stems(" ".join((self.topic, *self.headings, self.title, self.text))))


class SentenceRef(NamedTuple):
    entry: IndexedEntry
    sentence: Sentence

    @property
    def labels(self) -> list[str]:
        """The labels, such as "Staging:", that open the entry or the sentence."""
        entry_labels, _ = split_labels(self.entry.sentences[0].text)
        return list(dict.fromkeys([*entry_labels, *self.sentence.labels]))

    def contains_phrase(self, phrase: str) -> bool:
        """Match whole words, so that "port 80" is not in "port 8080". Chinese and Japanese have no word boundary."""
        escaped = re.escape(normalise_text(phrase).lower())
        pattern = rf"(?<![^\W{CJK_RANGES}])(?<!\d[.,:]){escaped}(?![^\W{CJK_RANGES}]|[.,:]\d)"
        return bool(escaped and re.search(pattern, normalise_text(self.sentence.text).lower()))


class Candidate(NamedTuple):
    ref: SentenceRef
    sentence: Sentence  # the one of the query that is most similar to `ref`


class EntryIndex:
    def __init__(self, memory: Memory, embed: Embed | None) -> None:
        self.word_index = WordIndex()
        self.entries: dict[Entry, IndexedEntry] = {}
        self._embed = embed
        self._refs_by_key: dict[str, tuple[SentenceRef, ...]] = {}
        self._rows: list[SentenceRef] = []  # the sentences that can be retrieved by similarity
        self._row_by_ref: dict[SentenceRef, int] = {}
        self._removed_rows: list[int] = []
        self._vector_blocks: list[Vectors] = []  # the first is the whole memory, which is never copied
        passages = []
        for path in memory.live_paths:
            topic = memory.get_topic(path)
            for entry, lead_in, next_paragraph in _iter_with_context(memory.list_entries(path)):
                if not entry.is_private:
                    self.entries[entry] = _index_entry(entry, topic, lead_in, next_paragraph)
                    refs = self._register_sentences(self.entries[entry], entry.sentences)
                    if not entry.is_sensitive and not is_introduction(entry, topic):
                        passages.append(refs)
        self._add_rows(passages)

    def clone(self) -> Self:
        clone = copy(self)
        clone.word_index = deepcopy(self.word_index)
        for name in ("_refs_by_key", "_rows", "_row_by_ref", "_removed_rows"):
            setattr(clone, name, copy(getattr(self, name)))
        return clone

    def add_claim(self, claim: Claim, sentences: Sequence[Sentence], parent: IndexedEntry | None) -> None:
        """Make `sentences` of `claim` retrievable. Spliced into `parent`, they share its location and type."""
        note = claim.note
        entry = IndexedEntry(
            claim,
            claim.sentences,
            title=claim.title,
            reasons=f"{note.why} {note.how_to_apply}",
            headings=("", *claim.headings),
            topic=note.topic,
            confidence=claim.confidence,
            type=note.type,
            date=claim.date,
        )
        if parent:
            entry = replace(entry, headings=parent.headings, topic=parent.topic, type=note.type or parent.type)
        self._add_rows([self._register_sentences(entry, sentences)])

    def remove_ref(self, ref: SentenceRef) -> None:
        key = ref.sentence.key
        self._refs_by_key[key] = tuple(other for other in self._refs_by_key[key] if other != ref)
        if ref in self._row_by_ref:
            self._removed_rows.append(self._row_by_ref.pop(ref))

    def has_key(self, key: str) -> bool:
        return bool(self._refs_by_key.get(key))

    def is_retrievable(self, ref: SentenceRef) -> bool:
        return ref in self._row_by_ref

    def find_equal_refs(self, sentence: Sentence) -> tuple[SentenceRef, ...]:
        return self._refs_by_key.get(sentence.key, ())

    def iter_shareable_refs(self) -> Iterator[SentenceRef]:
        return (ref for refs in self._refs_by_key.values() for ref in refs if not ref.entry.is_sensitive)

    def find_candidates(
        self, sentences: Sequence[Sentence], is_eligible: Callable[[Sentence, SentenceRef], bool]
    ) -> list[Candidate]:
        """Return the few sentences that are most similar to any of `sentences`, best first."""
        sentences = [sentence for sentence in sentences if sentence.kind != "code"]
        if not sentences or not self._row_by_ref:
            return []
        scores = np.array([self.word_index.score_query(sentence.text) for sentence in sentences])
        if self._embed:
            vectors = _embed_sentences_in_context(self._embed, [[sentence.text for sentence in sentences]])
            scores = _WORD_WEIGHT * scores + np.hstack([vectors @ block.T for block in self._vector_blocks])
        scores[:, self._removed_rows] = -np.inf
        best_scores = scores.max(axis=0)
        candidates: list[Candidate] = []
        min_similarity = _MIN_SIMILARITY
        for row in find_top_indexes(best_scores, _SHORTLIST_SIZE):
            ref, sentence, similarity = self._rows[row], sentences[scores[:, row].argmax()], float(best_scores[row])
            is_copy = any(candidate.ref.sentence.key == ref.sentence.key for candidate in candidates)
            if similarity >= min_similarity and not is_copy and is_eligible(sentence, ref):
                candidates.append(Candidate(ref, sentence))
                min_similarity = max(_MIN_SECOND_SIMILARITY, similarity - _MAX_SIMILARITY_GAP)
        return candidates[:_MAX_CANDIDATES]

    def _register_sentences(self, entry: IndexedEntry, sentences: Sequence[Sentence]) -> list[SentenceRef]:
        """Make `sentences` findable by key, and return those that are not code."""
        refs = [SentenceRef(entry, sentence) for sentence in sentences]
        for ref in refs:
            key = ref.sentence.key
            self._refs_by_key[key] = (*self._refs_by_key.get(key, ()), ref)
        return [ref for ref in refs if ref.sentence.kind != "code"]

    def _add_rows(self, passages: list[list[SentenceRef]]) -> None:
        texts = [[ref.sentence.text for ref in refs] for refs in passages if refs]
        for ref in [*refs for refs in passages]:
            self._row_by_ref[ref] = len(self._rows)
            self._rows.append(ref)
        self.word_index.add_texts([*passage for passage in texts])
        if self._embed and texts:
            added_block = np.concatenate([*self._vector_blocks[1:], _embed_sentences_in_context(self._embed, texts)])
            self._vector_blocks = [*self._vector_blocks[:1], added_block]


def _embed_sentences_in_context(embed: Embed, passages: list[list[str]]) -> Vectors:
    """Return a row for each sentence. The product of two rows is their weighted sentence and passage similarity."""
    vectors = embed([*passage for passage in passages])
    lengths = list(map(len, passages))
    passage_vectors = average_rows(vectors, lengths).repeat(lengths, axis=0)
    return np.hstack([vectors * _SENTENCE_WEIGHT**0.5, passage_vectors * _PASSAGE_WEIGHT**0.5], dtype=np.float32)


def is_introduction(entry: Entry, topic: Topic) -> bool:
    """Return whether `entry` is a lone paragraph before the first section, which says what the file is for."""
    if entry.format != "paragraph" or entry.fields or entry.headings or entry is not topic.entries[0]:
        return False
    following_blocks = (block for block in topic.blocks if block.start >= entry.end and block.kind != "other")
    return next((block.kind == "heading" for block in following_blocks), False)


def _iter_with_context(entries: Sequence[Entry]) -> Iterator[tuple[Entry, list[str], list[Sentence]]]:
    """Yield each entry, any line such as "Things to avoid" above its list, and the paragraph below it."""
    lead_in: list[str] = []
    for entry, following in zip(entries, [*entries[1:], None], strict=False):
        if following and (following.is_sensitive or _list_parent_sources(following) != _list_parent_sources(entry)):
            following = None
        is_continued = following and following.format == "paragraph" and "added" not in following.fields
        yield entry, lead_in, following.sentences if following and is_continued else []
        if not following or following.format != "bullet":
            lead_in = []
        elif entry.format == "paragraph" and entry.text[-1:].isalnum() and not entry.is_sensitive:
            lead_in = [entry.text] if classify_heading(entry.text) == "inverting" else []


def _list_parent_sources(entry: Entry) -> list[str]:
    """A heading's line index is not comparable, since an incremental parse does not update it."""
    return [parent.source for parent in entry.parents]


def _index_entry(entry: Entry, topic: Topic, lead_in: list[str], next_paragraph: list[Sentence]) -> IndexedEntry:
    fields = entry.fields
    date = LEADING_DATE.match(fields.get("updated") or fields.get("modified") or fields.get("added", ""))
    # dreamd writes both fields, and the topic that it chose says nothing of the entry's scope.
    is_generated = "added" in fields and "confidence" in fields
    return IndexedEntry(
        entry,
        tuple(entry.sentences),
        title=entry.heading if entry.is_titled else "",
        reasons=f"{fields.get('why', '')} {fields.get('how_to_apply', '')}",
        headings=() if is_generated else ("" if topic.is_record else topic.title, *entry.headings, *lead_in),
        topic=f"{entry.path.removesuffix('.md')} {topic.title} {' '.join(entry.headings)}",
        confidence=entry.confidence,
        type=entry.type,
        date=date[1] if date else "",
        is_history=bool(entry.log_date),
        is_sensitive=entry.is_sensitive,
        next_paragraph=tuple(next_paragraph),
    )
