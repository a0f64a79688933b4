"""Ranks approved entries by BM25 and, if an embedding model is available, by cosine similarity."""

import heapq
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

lazy import numpy as np

from dreamd.config import Settings
from dreamd.errors import DreamdError
from dreamd.progress import Progress, ignore_progress
from dreamd.project import Project
from dreamd.search.index import RecordVectors, SearchIndex, open_search_index
from dreamd.search.records import SearchRecord
from dreamd.search.tokenizer import extract_terms, is_frequent, is_specific
from dreamd.storage import open_cache
lazy from dreamd.llm.hosts import is_connection_refused
lazy from dreamd.llm.model_selection import open_client
lazy from dreamd.search.similarity import Embedder, Vectors, embed_passages, normalise_vectors

_LEXICAL_WEIGHT = 0.4
_LEXICAL_ONLY_WEIGHT = 2  # for a record without a vector, so that its score is on the scale of the hybrid scores
_MIN_SEMANTIC_ONLY_SIMILARITY = 0.3
_LEXICAL_CANDIDATE_COUNT, _SEMANTIC_CANDIDATE_COUNT = 100, 50
_RESCORED_RECORD_COUNT = 20

_TITLE_WEIGHT = 0.7  # relative to the sentences
_EMBED_BATCH_SIZE = 256
_VECTOR_DTYPE = "float16"

MAX_HOOK_ENTRIES = 3
HOOK_EMBED_TIMEOUT_SECONDS = 2.0
_HOOK_EMBED_BATCH_SIZE = 64
_MAX_PROMPT_LENGTH = 2_000
# A high best score shows that the memory covers the prompt's subject, so the other hits have a lower threshold.
_MIN_BEST_SCORE, _MIN_OTHER_SCORE = 0.29, 0.17
# An embedding model finds any two technical texts similar. So with one, the best score's threshold starts lower, and
# rises with each specific term of the prompt that no entry contains. The cap lets a prompt with a pasted log match.
_MIN_BEST_HYBRID_SCORE, _UNKNOWN_TERM_PENALTY, _MAX_UNKNOWN_TERMS = 0.275, 0.008, 15


class Hit(NamedTuple):
    record: SearchRecord
    score: float


class SearchResult(NamedTuple):
    hits: list[Hit]
    warnings: list[str]  # why the search was incomplete


def search_memory(
    project: Project,
    query: str,
    limit: int,
    *,
    use_embeddings: bool = True,
    with_archive: bool = False,
    progress: Progress = ignore_progress,
) -> SearchResult:
    with open_search_index(project, with_archive=with_archive) as index:
        similarities, warnings = {}, []
        if use_embeddings and len(index):
            try:
                query_vector = _embed_query_and_records(query, index, project.settings, progress)
                similarities = _compute_similarities(query_vector, index, with_archive=with_archive)
            except DreamdError as error:
                warnings.append(f"Ranked by words alone. {error.cause}")
        return SearchResult(rank_records(query, index, similarities, limit, with_archive=with_archive), warnings)


def find_relevant_hits(prompt: str, index: SearchIndex, settings: Settings) -> list[Hit]:
    prompt = prompt[:_MAX_PROMPT_LENGTH]
    terms = extract_terms(prompt)
    if not len(index) or all(map(is_frequent, terms)):
        return []
    similarities = _compute_similarities_with_timeout(prompt, index, settings)
    hits = rank_records(prompt, index, similarities, MAX_HOOK_ENTRIES)
    min_best_score = _compute_hybrid_threshold(terms, index) if similarities else _MIN_BEST_SCORE
    if not hits or hits[0].score < min_best_score:
        return []
    return [hit for hit in hits if hit.score >= _MIN_OTHER_SCORE]


def find_mentions_of_path(path: str, index: SearchIndex) -> list[SearchRecord]:
    """Return the records that mention `path`, a parent directory or a matching glob, most specific first."""
    row_ids = index.find_mentions(path)
    records = index.get_records(row_ids)
    return [records[row_id] for row_id in row_ids]


def rank_records(
    query: str, index: SearchIndex, similarities: Mapping[int, float], limit: int, *, with_archive: bool = False
) -> list[Hit]:
    """Return the best `limit` hits, best first. `similarities` has a value for each row id that has a vector."""
    nearest_ids = heapq.nlargest(max(limit, _SEMANTIC_CANDIDATE_COUNT), similarities, key=similarities.__getitem__)
    candidate_count = max(limit, _LEXICAL_CANDIDATE_COUNT) + len(nearest_ids)
    lexical_scores = index.score_query(query, candidate_count, with_archive=with_archive, priority_ids=nearest_ids)
    scores = {}
    for row_id, lexical_score in (dict.fromkeys(nearest_ids, 0.0) | lexical_scores).items():
        if row_id not in similarities:
            scores[row_id] = _LEXICAL_ONLY_WEIGHT * lexical_score
        elif lexical_score or similarities[row_id] >= _MIN_SEMANTIC_ONLY_SIMILARITY:
            scores[row_id] = _LEXICAL_WEIGHT * lexical_score + (1 - _LEXICAL_WEIGHT) * similarities[row_id]
    best_ids = heapq.nlargest(limit, scores, key=lambda row_id: (scores[row_id], row_id))
    records = index.get_records(best_ids)
    return [Hit(records[row_id], scores[row_id]) for row_id in best_ids]


def _compute_hybrid_threshold(prompt_terms: set[str], index: SearchIndex) -> float:
    specific_terms = set(filter(is_specific, prompt_terms))
    unknown_count = len(specific_terms) - len(index.get_document_counts(specific_terms))
    return _MIN_BEST_HYBRID_SCORE + _UNKNOWN_TERM_PENALTY * min(unknown_count, _MAX_UNKNOWN_TERMS)


def _embed_query_and_records(query: str, index: SearchIndex, settings: Settings, progress: Progress) -> Vectors:
    """Return the vector of `query`, after storing a vector for every record that lacks one."""
    if is_connection_refused(settings.embedder_host):
        raise DreamdError("The embedder's server is not running.")
    with _open_embedder(settings) as embedder:
        query_vector = embedder.embed_query(query)
        index.save_vectors(embedder.model.digest, {})  # deletes those of another model
        embedded_count = 0
        while records := index.get_unembedded_records(_EMBED_BATCH_SIZE):
            if embedded_count:
                progress("Reading the memory", embedded_count, len(index))
            index.save_vectors(embedder.model.digest, _embed_records(records, embedder))
            embedded_count += len(records)
    return query_vector


def _compute_similarities_with_timeout(prompt: str, index: SearchIndex, settings: Settings) -> dict[int, float]:
    """Return {} if the embedding model is missing, fails or times out."""
    if is_connection_refused(settings.embedder_host):
        return {}
    records = index.get_unembedded_records(_HOOK_EMBED_BATCH_SIZE)
    checkpoints: list[tuple[str, Vectors, dict[int, RecordVectors]]] = []

    def embed_in_background() -> None:  # must not use `index`, whose connection belongs to the calling thread
        with suppress(DreamdError, OSError), _open_embedder(settings) as embedder:
            query_vector = embedder.embed_query(prompt)
            checkpoints.append((embedder.model.digest, query_vector, {}))
            if records:
                checkpoints.append((embedder.model.digest, query_vector, _embed_records(records, embedder)))

    worker = threading.Thread(target=embed_in_background, daemon=True)
    worker.start()
    worker.join(HOOK_EMBED_TIMEOUT_SECONDS)
    if not checkpoints:
        return {}
    model_digest, query_vector, record_vectors = checkpoints[-1]
    index.save_vectors(model_digest, record_vectors)
    return _compute_similarities(query_vector, index, with_archive=False)


def _compute_similarities(query_vector: Vectors, index: SearchIndex, *, with_archive: bool) -> dict[int, float]:
    """Return the similarity of each record's mean vector or, for the nearest records, of its best sentence.

    A question is about one fact, which the mean of an entry with several facts dilutes.
    """

    def score_vectors(blob: bytes) -> list[float]:
        vectors = np.frombuffer(blob, dtype=_VECTOR_DTYPE).reshape(-1, len(query_vector))
        scores: list[float] = (vectors.astype(np.float32) @ query_vector).tolist()
        return scores

    means = index.get_vectors(with_archive=with_archive)
    similarities = dict(zip(means, score_vectors(b"".join(means.values())), strict=True))
    nearest_ids = heapq.nlargest(_RESCORED_RECORD_COUNT, similarities, key=similarities.__getitem__)
    sentence_vectors = index.get_sentence_vectors(nearest_ids)
    return similarities | {row_id: max(score_vectors(blob)) for row_id, blob in sentence_vectors.items()}


@contextmanager
def _open_embedder(settings: Settings) -> Iterator[Embedder]:
    with open_client(settings, "embedding") as client, open_cache() as cache:
        yield Embedder(client, settings, cache, ignore_progress)


def _embed_records(records: Mapping[int, SearchRecord], embedder: Embedder) -> dict[int, RecordVectors]:
    # Consolidation embeds the same sentences and titles, so most are cached.
    passages = [[*(record.sentences or [record.text]), *filter(None, [record.why])] for record in records.values()]
    means = embed_passages(embedder, passages)  # caches every sentence, so `embedder(passage)` sends no request
    title_vectors = embedder([record.heading or record.topic for record in records.values()])

    def encode_with_title(vectors: Vectors, title_vector: Vectors) -> bytes:
        return normalise_vectors(vectors + title_vector * _TITLE_WEIGHT).astype(_VECTOR_DTYPE).tobytes()

    return {
        row_id: RecordVectors(encode_with_title(mean, title_vector), encode_with_title(embedder(passage), title_vector))
        for row_id, mean, passage, title_vector in zip(records, means, passages, title_vectors, strict=True)
    }
