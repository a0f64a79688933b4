"""Cluster documents by subject, around seeds. A seed is the list of rows that an existing topic has."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from dreamd.search.similarity import Embed, Vectors, WordIndex, embed_passages, normalise_vectors
from dreamd.search.tokenizer import split_stems

_HASHED_DIMENSIONS = 128
_MAX_STEM_DIMENSIONS = 1000
_LEXICAL_SHARE = 0.5  # of a similarity
_LEXICAL_SCALE, _SEMANTIC_SCALE = math.sqrt(_LEXICAL_SHARE), math.sqrt(1 - _LEXICAL_SHARE)
_TITLE_WEIGHT, _TOPIC_NAME_WEIGHT = 0.4, 0.8  # the sentences have weight 1
# 12 documents make about 9 clusters, and 55 make 13. Fewer clusters in a first run would mix subjects permanently.
_CLUSTER_COUNT_FACTOR, _CLUSTER_COUNT_EXPONENT = 5.0, 0.24
_MAX_CLUSTER_SHARE = 0.28  # of all documents
_MIN_SIZE_LIMIT = 6  # a cluster may have this many documents, whatever share that is
_CENTRING_PRIOR = 10  # shrinks the mean, which a few documents estimate poorly
_MIN_SINGLETON_SIMILARITY = 0.2
_MIN_SEEDED_SINGLETON_SIMILARITY = 0.02  # once topics exist, only an unrelated document starts one alone
_MIN_SEMANTIC_SIMILARITY, _MIN_LEXICAL_SIMILARITY = 0.14, 0.04  # to a seed, with and without an embedder
_OUTLIER_MARGIN = 0.25
_NEIGHBOUR_COUNT = 3  # the number of members that represent a seed
_SEEDS_PER_ROW = 5
_MAX_MERGED_ROWS = 250  # merging takes cubic time, so any further rows join the nearest cluster


class Document(NamedTuple):
    sentences: Sequence[str]
    title: str = ""
    reason: str = ""

    @property
    def text(self) -> str:
        return " ".join([self.title, *self.sentences, self.reason])


class VectorSpace:
    """A row for each document: a lexical vector, after a semantic one if there is an embedder."""

    def __init__(self, documents: Sequence[Document], embed: Embed | None, first_new_row: int = 0) -> None:
        """The documents from `first_new_row` on are the ones to be clustered."""
        self.embed = embed
        self._word_index = WordIndex()
        texts = [document.text for document in documents]
        self._word_index.add_texts(texts)
        # Their stems get a dimension each, so that no similarity comes from a hash collision.
        stems = list(dict.fromkeys([*split_stems(text) for text in reversed(texts[first_new_row:])]))
        self._dimensions = {stem: index for index, stem in enumerate(stems[:_MAX_STEM_DIMENSIONS], _HASHED_DIMENSIONS)}
        self.vectors = self._compute_vectors(documents)

    def add_documents(self, documents: Sequence[Document]) -> range:
        """Return the rows of `documents`."""
        first_row = len(self.vectors)
        if documents:
            self.vectors = np.concatenate([self.vectors, self._compute_vectors(documents)])
        return range(first_row, len(self.vectors))

    def add_topic_names(self, names_by_row: Mapping[int, str | None]) -> None:
        """Blend a topic name into each row's semantic vector, so that rows with similar names become more similar."""
        if self.embed:
            name_vectors = _embed_labels(self.embed, [name or "" for name in names_by_row.values()])
            rows, width = list(names_by_row), name_vectors.shape[1]
            blended = self.vectors[rows, :width] / _SEMANTIC_SCALE + name_vectors * _TOPIC_NAME_WEIGHT
            self.vectors[rows, :width] = normalise_vectors(blended) * _SEMANTIC_SCALE

    def find_nearest_row(self, row: int, candidate_rows: list[int]) -> int:
        return candidate_rows[int(np.argmax(self.vectors[candidate_rows] @ self.vectors[row]))]

    def _compute_vectors(self, documents: Sequence[Document]) -> Vectors:
        lexical = self._compute_lexical_vectors(documents)
        if not self.embed:
            return lexical
        passages = embed_passages(self.embed, [document.sentences for document in documents])
        titles = _embed_labels(self.embed, [document.title for document in documents])
        semantic = normalise_vectors(passages + titles * _TITLE_WEIGHT)
        return np.hstack([semantic * _SEMANTIC_SCALE, lexical * _LEXICAL_SCALE])

    def _compute_lexical_vectors(self, documents: Sequence[Document]) -> Vectors:
        vectors = np.zeros((len(documents), _HASHED_DIMENSIONS + len(self._dimensions)), dtype=np.float32)
        for row, document in enumerate(documents):
            for stem in set(split_stems(document.text)):
                weight = self._word_index.get_weight(stem)
                if stem in self._dimensions:
                    vectors[row, self._dimensions[stem]] = weight
                else:
                    # The hash gives a sign too, so that stems which share a dimension cancel out on average.
                    checksum = zlib.crc32(stem.encode())
                    vectors[row, checksum % _HASHED_DIMENSIONS] += weight if checksum >> 31 else -weight
        return normalise_vectors(vectors)


def estimate_cluster_count(document_count: int) -> int:
    return round(math.pow(document_count, _CLUSTER_COUNT_EXPONENT) * _CLUSTER_COUNT_FACTOR)


def find_outliers(space: VectorSpace, seeds: list[list[int]]) -> Iterator[tuple[int, int, int]]:
    """Yield each row that is far nearer to another seed than to the rest of its own, with the indexes of both seeds."""
    sums = np.array([space.vectors[seed].sum(axis=0) for seed in seeds])
    sizes = np.array([len(seed) for seed in seeds])
    for index, seed in enumerate(seeds):
        if len(seed) <= _NEIGHBOUR_COUNT:
            continue
        for row in seed:
            similarities = sums @ space.vectors[row]
            current_mean = (similarities[index] - 1) / (len(seed) - 1)
            means = np.where(sizes >= _NEIGHBOUR_COUNT, similarities / sizes, -1)
            means[index] = -1
            if means.max() - current_mean > _OUTLIER_MARGIN:
                yield row, index, int(np.argmax(means))


def match_seeds(space: VectorSpace, seeds: list[list[int]], rows: list[int]) -> dict[int, int]:
    """Map each of `rows` that is related to a seed to the index of the best one. Only a seed's nearest rows count."""
    if not seeds:
        return {}
    similarities = space.vectors @ space.vectors[rows].T
    scores = np.zeros((len(seeds), len(rows)))
    for index, seed in enumerate(seeds):
        if seed:
            nearest = np.sort(similarities[seed], axis=0)[-_NEIGHBOUR_COUNT:]
            scores[index] = (nearest[-1] + nearest.mean(axis=0)) / 2
    threshold = _MIN_SEMANTIC_SIMILARITY if space.embed else _MIN_LEXICAL_SIMILARITY
    return {row: int(column.argmax()) for row, column in zip(rows, scores.T, strict=True) if column.max() >= threshold}


def cluster_rows(
    space: VectorSpace, seeds: list[list[int]], rows: list[int], max_clusters: int | None = None
) -> list[tuple[int | None, list[int]]]:
    """Return each cluster of `rows`, after the index of the seed that it joins, or None if it is new.

    This is Ward's method, except that seeds never merge with each other and that cluster size is limited.
    `max_clusters` includes the seeds.
    """
    if not rows:
        return []
    all_rows = list(chain(rows, *seeds))
    total = len(all_rows)
    # Subtract the mean: what all documents of one project have in common distinguishes none of them.
    vectors = normalise_vectors(space.vectors - space.vectors[all_rows].sum(axis=0) / (total + _CENTRING_PRIOR))
    sample = rows[:: math.ceil(len(rows) / _MAX_MERGED_ROWS)]
    seed_indexes = _shortlist_seeds(vectors, seeds, sample)
    size_limit = max(_MAX_CLUSTER_SHARE * (total - len(rows) + len(sample)), _MIN_SIZE_LIMIT)
    merger = _WardMerger(vectors, [seeds[index] for index in seed_indexes], sample, size_limit)
    merger.merge_clusters(max_new_clusters=max((max_clusters or estimate_cluster_count(total)) - len(seeds), 0))

    clusters = {index: members for index, members in merger.members.items() if members}
    member_lists = list(clusters.values())
    centroids = normalise_vectors(np.array([vectors[members].mean(axis=0) for members in member_lists]))
    for row in set(rows).difference(sample):
        member_lists[int(np.argmax(centroids @ vectors[row]))].append(row)
    seed_by_cluster = dict(enumerate(seed_indexes))
    return [(seed_by_cluster.get(index), sorted(members)) for index, members in clusters.items()]


def _embed_labels(embed: Embed, labels: Sequence[str]) -> Vectors:
    """Return a vector for each of `labels`. That of an empty label is zero."""
    return embed(labels) * np.array([[bool(label)] for label in labels], dtype=np.float32)


def _shortlist_seeds(vectors: Vectors, seeds: list[list[int]], rows: list[int]) -> list[int]:
    """Return the indexes of the seeds nearest to `rows`, so that the cost does not grow with the number of topics."""
    if not seeds:
        return []
    centroids = np.array([vectors[seed].mean(axis=0) for seed in seeds])
    ranking = np.argsort(-(vectors[rows] @ centroids.T), axis=1)
    return sorted(set(ranking[:, :_SEEDS_PER_ROW].ravel().tolist()))


class _WardMerger:
    """Clusters by index, the seeds first. `members` has only the rows being clustered, and none of a seed's."""

    def __init__(self, vectors: Vectors, seeds: list[list[int]], rows: list[int], size_limit: float) -> None:
        clusters = [*seeds, *([row] for row in rows)]
        self.members = {index: [] if index < len(seeds) else cluster for index, cluster in enumerate(clusters)}
        self._seed_count = len(seeds)
        self._size_limit = size_limit
        self._sizes = np.array([len(cluster) for cluster in clusters], dtype=np.float64)
        centroids = np.array([vectors[cluster].mean(axis=0) for cluster in clusters], dtype=np.float64)
        self._products = centroids @ centroids.T
        self._is_merged = np.zeros(len(clusters), dtype=bool)

    def merge_clusters(self, max_new_clusters: int) -> None:
        """Merge down to `max_new_clusters` beside the seeds. Then merge each singleton that is similar to a cluster."""
        while len(indexes := self._list_new_clusters()) > max_new_clusters:
            if not self._merge_cheapest_pair(indexes):
                break
        min_similarity = _MIN_SEEDED_SINGLETON_SIMILARITY if self._seed_count else _MIN_SINGLETON_SIMILARITY
        while indexes := [index for index in self._list_new_clusters() if len(self.members[index]) == 1]:
            if not self._merge_cheapest_pair(indexes, min_similarity):
                break

    def _list_new_clusters(self) -> list[int]:
        return [index for index in self.members if index >= self._seed_count]

    def _merge_cheapest_pair(self, sources: list[int], min_similarity: float = -1) -> bool:
        """Merge one of `sources` into another cluster, at the lowest cost. Return False if no pair is allowed."""
        sizes, products = self._sizes, self._products
        source_sizes, squared_norms = sizes[sources, None], np.diag(products)
        distances = squared_norms[sources, None] + squared_norms - 2 * products[sources]
        costs = source_sizes * sizes / (source_sizes + sizes) * distances
        costs += source_sizes + sizes > self._size_limit  # so a large cluster takes only what fits nowhere else
        costs[products[sources] < min_similarity] = np.inf
        costs[:, self._is_merged] = np.inf
        costs[range(len(sources)), sources] = np.inf
        source_index, target = map(int, np.unravel_index(np.argmin(costs), costs.shape))
        if np.isinf(costs[source_index, target]):
            return False
        source = sources[source_index]
        share = sizes[source] / (sizes[source] + sizes[target])
        products[target] += share * (products[source] - products[target])
        products[:, target] += share * (products[:, source] - products[:, target])
        sizes[target] += sizes[source]
        self._is_merged[source] = True
        self.members[target] += self.members.pop(source)
        return True
