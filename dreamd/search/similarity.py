"""In-memory similarity: cached embeddings, vector arithmetic, and an IDF-weighted word index."""

import hashlib
import math
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

lazy import numpy as np
lazy from numpy.typing import NDArray

from dreamd.config import Settings
from dreamd.progress import Progress
from dreamd.search.tokenizer import compute_word_weight, split_stems
from dreamd.storage import Cache
lazy from dreamd.llm.client import ModelClient, ModelServerError, RequestFailedError
lazy from dreamd.llm.model_selection import select_embedder

# No server adds a task prefix, and these families were trained with one.
_TASK_PREFIXES = {"embeddinggemma": "task: sentence similarity | query: ", "e5": "query: ", "nomic": "clustering: "}
_UNRELATED_TEXTS_PATH = Path(__file__).with_name("unrelated.txt")
_BATCH_SIZE = 64
_MAX_INPUT_LENGTH = 1000
_MAX_FAILED_TEXTS = 20  # more failures indicate a broken model rather than bad inputs
_MIN_NORM = 1e-6  # avoids division by zero

type Vectors = NDArray[np.float32]
type Embed = Callable[[Sequence[str]], Vectors]


class WordIndex:
    """An append-only inverted index of stems, scored by IDF-weighted cosine similarity."""

    def __init__(self) -> None:
        self._postings: dict[str, array[int]] = {}
        self._norms = array("f")

    def __contains__(self, stem: str) -> bool:
        return stem in self._postings

    def add_texts(self, texts: Sequence[str]) -> None:
        documents = [set(split_stems(text)) for text in texts]
        for row, stems in enumerate(documents, len(self._norms)):
            for stem in stems:
                self._postings.setdefault(stem, array("i")).append(row)
        row_count = len(self._norms) + len(texts)
        weights = {
            stem: compute_word_weight(stem, len(self._postings[stem]), row_count) for stem in set().union(*documents)
        }
        self._norms.extend(math.sqrt(sum(weights[stem] for stem in stems)) or 1 for stems in documents)

    def get_weight(self, stem: str) -> float:
        return compute_word_weight(stem, len(self._postings.get(stem, ())), len(self._norms))

    def sum_weights(self, stems: Iterable[str]) -> float:
        return sum(map(self.get_weight, stems))

    def score_query(self, query: str) -> Vectors:
        """Return the similarity of each text to `query`, from 0 to 1."""
        scores = np.zeros(len(self._norms), dtype=np.float32)
        stems = set(split_stems(query))
        for stem in stems & self._postings.keys():
            scores[np.frombuffer(self._postings[stem], dtype=np.int32)] += self.get_weight(stem)
        scores /= np.frombuffer(self._norms, dtype=np.float32) * (math.sqrt(self.sum_weights(stems)) or 1)
        return np.minimum(scores, 1)  # a norm is not updated when later texts change the weights


class Embedder:
    def __init__(self, client: ModelClient, settings: Settings, cache: Cache, progress: Progress) -> None:
        self._client = client
        self.model = select_embedder(client, settings, cache)
        self._cache = cache
        self._progress = progress
        self._failed_texts: set[str] = set()
        self.text_count = 0  # texts that the model embedded, without cache hits

    def __call__(self, texts: Sequence[str]) -> Vectors:
        """Return unit vectors whose dot product is near 0 for unrelated texts. A text that fails gets a zero vector."""
        centroid = self._centroid
        vectors = self._load_cached(texts)
        missing = [text for text in dict.fromkeys(texts) if text not in vectors and text not in self._failed_texts]
        for start in range(0, len(missing), _BATCH_SIZE):
            if len(missing) > _BATCH_SIZE:
                self._progress("Reading the memory", start, len(missing))
            vectors |= self._fetch_skipping_failures(missing[start : start + _BATCH_SIZE])
        rows = np.array([vectors.get(text, centroid) for text in texts], dtype=np.float32)
        return normalise_vectors(rows.reshape(len(texts), len(centroid)) - centroid)

    def embed_query(self, text: str) -> Vectors:
        """Return the vector of `text` without caching it."""
        centroid = self._centroid
        return normalise_vectors(self._request_vectors([text])[0] - centroid)

    @cached_property
    def _centroid(self) -> Vectors:
        """The mean of unrelated texts. Unless it is subtracted, some models give such texts a similarity of 0.75."""
        texts = _UNRELATED_TEXTS_PATH.read_text().splitlines()
        vectors = self._load_cached(texts)
        if len(vectors) < len(texts):
            vectors = self._fetch_and_cache(texts)
        centroid: Vectors = np.mean([vectors[text] for text in texts], axis=0)
        return centroid

    @cached_property
    def _task_prefix(self) -> str:
        return next((prefix for family, prefix in _TASK_PREFIXES.items() if family in self.model.name.lower()), "")

    def _fetch_skipping_failures(self, texts: Sequence[str]) -> dict[str, Vectors]:
        """One bad text fails its whole batch, so bisect `texts` to isolate it."""
        try:
            return self._fetch_and_cache(texts)
        except RequestFailedError as error:
            if len(self._failed_texts) >= _MAX_FAILED_TEXTS:
                raise ModelServerError(error.cause, error.fix) from None
        if len(texts) == 1:
            self._failed_texts.add(texts[0])
            return {}
        middle = len(texts) // 2
        return self._fetch_skipping_failures(texts[:middle]) | self._fetch_skipping_failures(texts[middle:])

    def _fetch_and_cache(self, texts: Sequence[str]) -> dict[str, Vectors]:
        vectors = dict(zip(texts, self._request_vectors(texts), strict=True))
        self.text_count += len(texts)
        self._cache.put_values({self._make_cache_key(text): vector.tobytes() for text, vector in vectors.items()})
        return vectors

    def _request_vectors(self, texts: Sequence[str]) -> Vectors:
        vectors = self._client.embed_texts(self.model.name, list(map(self._format_input, texts)))
        if len(vectors[0]) != len(vars(self).get("_centroid", vectors[0])):
            cause = f"{self.model.name} returns vectors of another size than those that are cached for it."
            raise ModelServerError(cause, "Serve the new model under a name of its own.")
        return normalise_vectors(np.array(vectors, np.float32))  # not every server normalises them

    def _load_cached(self, texts: Sequence[str]) -> dict[str, Vectors]:
        keys = {text: self._make_cache_key(text) for text in texts}
        blobs = self._cache.get_values(list(keys.values()))
        return {text: np.frombuffer(blobs[key], dtype=np.float32) for text, key in keys.items() if key in blobs}

    def _make_cache_key(self, text: str) -> str:
        return hashlib.sha256(f"{self.model.digest}\0{self._format_input(text)}".encode()).hexdigest()

    def _format_input(self, text: str) -> str:
        return self._task_prefix + (text[:_MAX_INPUT_LENGTH] or "-")


def find_top_indexes(scores: Vectors, limit: int) -> list[int]:
    """Return the indexes of the `limit` highest `scores`, highest first. On a tie, the later index comes first."""
    indexes = np.argpartition(-scores, limit)[:limit].tolist() if len(scores) > limit else range(len(scores))
    return sorted(indexes, key=lambda index: (-scores[index], -index))


def normalise_vectors(vectors: Vectors) -> Vectors:
    unit_vectors: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), _MIN_NORM)
    return unit_vectors


def embed_passages(embed: Embed, passages: Sequence[Sequence[str]]) -> Vectors:
    """Return the mean vector of each list of sentences, so that no text is embedded twice."""
    return average_rows(embed([*passage for passage in passages]), list(map(len, passages)))


def average_rows(vectors: Vectors, row_counts: Sequence[int]) -> Vectors:
    """Return the normalised mean of each consecutive group of rows."""
    return normalise_vectors(np.add.reduceat(vectors, np.cumsum([0, *row_counts[:-1]])))
