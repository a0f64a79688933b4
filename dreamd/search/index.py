"""A SQLite cache of the approved entries, with their search terms, the paths that they mention, and their vectors."""

import json
import math
import os
import re
import sqlite3
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from dreamd.git.objects import TreeEntry
from dreamd.memory.snapshot import Memory, is_archive_path
from dreamd.paths import get_xdg_home
from dreamd.project import Project
from dreamd.search.records import SearchRecord, iter_file_records
from dreamd.search.tokenizer import extract_index_terms, extract_terms, is_filler, is_frequent
from dreamd.text import make_short_id

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA foreign_keys = ON;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS metadata (key TEXT PRIMARY KEY, value);
    CREATE TABLE IF NOT EXISTS files (path TEXT PRIMARY KEY, sha TEXT);
    CREATE TABLE IF NOT EXISTS records (
        row_id INTEGER PRIMARY KEY, path TEXT, is_archived INTEGER, term_count INTEGER, record BLOB
    );
    CREATE INDEX IF NOT EXISTS records_by_path ON records (path, term_count);
    CREATE INDEX IF NOT EXISTS archived_records ON records (row_id) WHERE is_archived;
    CREATE VIRTUAL TABLE IF NOT EXISTS terms USING fts5 (rare, frequent, tokenize = "ascii tokenchars '+#.,:'''");
    CREATE VIRTUAL TABLE IF NOT EXISTS vocabulary USING fts5vocab (terms, row);
    CREATE TABLE IF NOT EXISTS mentions (name TEXT, row_id INTEGER REFERENCES records ON DELETE CASCADE);
    CREATE INDEX IF NOT EXISTS mentions_by_name ON mentions (name);
    CREATE INDEX IF NOT EXISTS mentions_by_record ON mentions (row_id);
    CREATE INDEX IF NOT EXISTS glob_mentions ON mentions (name) WHERE instr(name, '*');
    CREATE TABLE IF NOT EXISTS vectors (row_id INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE, vector BLOB);
    CREATE TABLE IF NOT EXISTS sentence_vectors (
        row_id INTEGER PRIMARY KEY REFERENCES vectors ON DELETE CASCADE, vectors BLOB
    );
"""
_JSON_ARRAY = "(SELECT value FROM json_each(?))"
_BUSY_TIMEOUT_SECONDS, _SHORT_BUSY_TIMEOUT_SECONDS = 60, 0.2
_INDEXING_PACKAGES = (".", "markdown", "memory", "search", "secrets")

# bm25() gives no weight to a term that half of the rows contain, which is nearly any term in a memory of three
# entries. Rows of typical length that match no query smooth both the IDF and the mean length.
_PADDING_ROW_COUNT, _PADDING_ROW_LENGTH = 40, 20
# A small memory does not show which words are frequent in all texts, so those count half. Since bm25() saturates,
# it takes a column weight of 0.35 to halve a term's score.
_FREQUENT_TERM_WEIGHT, _FREQUENT_COLUMN_WEIGHT = 0.5, 0.35
_MEAN_TERM_WEIGHT = 0.6  # relative to a term that occurs in one record
_MIN_QUERY_TERMS = 3  # without this floor, a one-word prompt would score high against every entry that has the word
_MAX_QUERY_TERMS, _MAX_POSTINGS = 60, 3_000

_MAX_MENTIONS = 50
# A name with a slash or an extension, or one such as Makefile.
_PATH = re.compile(r"(?<![\w:/.@*-])(?:[\w.@*\[\]-]+/[\w./@*\[\]-]*|[\w.*-]*\.[A-Za-z]\w*|[A-Z]\w+file\b)")


class RecordVectors(NamedTuple):
    mean: bytes
    sentences: bytes  # one vector for each sentence, concatenated


class SearchIndex:
    """Queries identify a record by its row id, which is valid only until the next refresh."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.executescript(_SCHEMA)

    def __len__(self) -> int:
        return self._get_metadata("record_count") or 0

    def refresh(self, project: Project, max_bytes: float, *, with_archive: bool) -> None:
        """Index the changed files. Those that do not fit in `max_bytes` are left for a later refresh."""
        tip = project.require_approved_tip()
        if self._get_metadata("complete_at") in (f"{tip} True", f"{tip} {with_archive}"):
            return
        files = project.list_memory_files(tip)
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            indexed_shas = dict(self._connection.execute("SELECT path, sha FROM files"))
            stale_paths = [path for path, sha in indexed_shas.items() if path not in files or files[path].sha != sha]
            if stale_paths:
                self._remove_files(stale_paths)
            changed_files = {
                path: file
                for path, file in files.items()
                if indexed_shas.get(path) != file.sha and (with_archive or not is_archive_path(path))
            }
            selected_files = _select_files_within_budget(changed_files, max_bytes)
            self._connection.executemany(
                "INSERT INTO files VALUES (?, ?)", [(path, file.sha) for path, file in selected_files.items()]
            )
            # The other files are passed empty, since their names alone determine which file is the memory's index.
            contents = dict.fromkeys(files, b"") | project.read_files(selected_files)
            memory = Memory.from_files(project.memory_directory, contents)
            self.add_records(iter_file_records(memory, selected_files))
            is_complete = len(selected_files) == len(changed_files)
            self._set_metadata("complete_at", f"{tip} {with_archive}" if is_complete else None)

    def add_records(self, records: Iterable[tuple[str | None, SearchRecord]]) -> None:
        """Insert each (path, record) pair, and update the statistics that scoring needs."""
        execute, execute_many = self._connection.execute, self._connection.executemany
        for path, record in records:
            text = " ".join([record.main_text, record.topic, *record.headings, record.how_to_apply])
            terms = extract_index_terms(text)
            row = (path, bool(record.archived), len(terms), msgspec.json.encode(record))
            row_id = execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?)", row).lastrowid
            frequent_terms = set(filter(is_frequent, terms))
            columns = (" ".join(terms - frequent_terms), " ".join(frequent_terms))
            execute("INSERT INTO terms (rowid, rare, frequent) VALUES (?, ?, ?)", (row_id, *columns))
            if not record.archived:
                execute_many("INSERT INTO mentions VALUES (?, ?)", [(name, row_id) for name in _extract_paths(text)])
        if self._get_metadata("record_count") is None:
            padding = [(-index, "# " * _PADDING_ROW_LENGTH) for index in range(_PADDING_ROW_COUNT)]
            execute_many("INSERT INTO terms (rowid, rare) VALUES (?, ?)", padding)
        record_count, term_count = execute("SELECT count(*), total(term_count) FROM records").fetchone()
        if record_count > 2 * len(self):  # a bulk insert leaves many FTS segments, and a term lookup reads each one
            execute("INSERT INTO terms (terms) VALUES ('optimize')")
        self._set_metadata("record_count", record_count)
        self._set_metadata("term_count", term_count)

    def get_records(self, row_ids: Iterable[int]) -> dict[int, SearchRecord]:
        query = f"SELECT row_id, record FROM records WHERE row_id IN {_JSON_ARRAY}"
        rows = self._connection.execute(query, [json.dumps(list(row_ids))])
        return {row_id: msgspec.json.decode(record, type=SearchRecord) for row_id, record in rows}

    def get_document_counts(self, terms: Iterable[str]) -> dict[str, int]:
        """Return the number of records that contain each of `terms`, omitting those that no record contains."""
        query = f"SELECT term, doc FROM vocabulary WHERE term IN {_JSON_ARRAY}"
        return dict(self._connection.execute(query, [json.dumps(list(terms))]))

    def score_query(
        self, text: str, limit: int, *, with_archive: bool = False, priority_ids: Collection[int] = ()
    ) -> dict[int, float]:
        """Return BM25 scores from 0 to 1 by row id, for `limit` matches: those in `priority_ids`, then the best."""
        all_terms = extract_terms(text)
        terms = [term for term in all_terms if not is_filler(term)] or list(all_terms)
        document_counts = self.get_document_counts(terms)
        if not document_counts:
            return {}
        # bm25() costs time for every match, so a large memory is searched by the rarest terms only. If even the
        # rarest has too many matches, the most recently indexed ones are scored.
        max_postings = max(_MAX_POSTINGS, limit)
        match_terms = _select_rarest_terms(document_counts, max_postings)
        query = f"""
            SELECT row_id, score FROM (
                SELECT rowid AS row_id, -bm25(terms, 1, {_FREQUENT_COLUMN_WEIGHT}) AS score FROM terms
                WHERE terms MATCH ? AND (? OR rowid NOT IN (SELECT row_id FROM records WHERE is_archived))
                ORDER BY rowid DESC LIMIT ?
            ) ORDER BY row_id IN {_JSON_ARRAY} DESC, score DESC LIMIT ?
        """
        expression = " OR ".join(f'"{term}"' for term in match_terms)
        parameters = (expression, with_archive, max_postings, json.dumps(list(priority_ids)), limit)
        rows = self._connection.execute(query, parameters)
        skipped_terms = document_counts.keys() - match_terms
        norm = self._compute_norm({term: document_counts.get(term, 0) for term in terms if term not in skipped_terms})
        return {row_id: min(score / norm, 1) for row_id, score in rows}

    def find_mentions(self, path: str) -> list[int]:
        """Return the row ids of the records that mention `path`, a parent directory or a glob, most specific first."""
        query = "SELECT row_id FROM mentions WHERE name = ? ORDER BY row_id DESC LIMIT ?"
        rows = [*self._connection.execute(query, (name, _MAX_MENTIONS)) for name in _list_path_names(path)]
        query = "SELECT row_id FROM mentions WHERE instr(name, '*') AND (?1 GLOB name OR ?1 GLOB '*/' || name) LIMIT ?2"
        rows += self._connection.execute(query, (path, _MAX_MENTIONS))
        return [row_id for (row_id,) in dict.fromkeys(rows)]

    def get_unembedded_records(self, limit: int) -> dict[int, SearchRecord]:
        query = "SELECT row_id FROM records EXCEPT SELECT row_id FROM vectors ORDER BY row_id DESC LIMIT ?"
        return self.get_records(row_id for (row_id,) in self._connection.execute(query, [limit]))

    def get_vectors(self, *, with_archive: bool) -> dict[int, bytes]:
        query = "SELECT row_id, vector FROM vectors JOIN records USING (row_id) WHERE is_archived <= ?"
        return dict(self._connection.execute(query, [with_archive]))

    def get_sentence_vectors(self, row_ids: Iterable[int]) -> dict[int, bytes]:
        query = f"SELECT row_id, vectors FROM sentence_vectors WHERE row_id IN {_JSON_ARRAY}"
        return dict(self._connection.execute(query, [json.dumps(list(row_ids))]))

    def save_vectors(self, model_digest: str, vectors: Mapping[int, RecordVectors]) -> None:
        """Store `vectors` by row id, and delete those of any model other than `model_digest`."""
        with self._connection:
            if self._get_metadata("model_digest") != model_digest:
                self._connection.execute("DELETE FROM vectors")
                self._set_metadata("model_digest", model_digest)
            insert = "INSERT OR REPLACE INTO {} SELECT row_id, ?2 FROM records WHERE row_id = ?1"
            for row_id, (mean, sentences) in vectors.items():
                self._connection.execute(insert.format("vectors"), (row_id, mean))
                self._connection.execute(insert.format("sentence_vectors"), (row_id, sentences))

    def _compute_norm(self, document_counts: Mapping[str, int]) -> float:
        """Return the divisor that scales a BM25 score like a cosine similarity.

        It is the geometric mean of the scores that the query and an average record would get against themselves.
        """
        row_count = len(self) + _PADDING_ROW_COUNT

        def compute_idf(document_count: int) -> float:  # as bm25() defines it
            return max(math.log((row_count - document_count + 0.5) / (document_count + 0.5)), 0)

        query_weight = math.fsum(
            compute_idf(count) * (_FREQUENT_TERM_WEIGHT if is_frequent(term) else 1)
            for term, count in document_counts.items()
        )
        mean_length = (self._get_metadata("term_count") + _PADDING_ROW_COUNT * _PADDING_ROW_LENGTH) / row_count
        record_weight = mean_length * _MEAN_TERM_WEIGHT * compute_idf(1)
        return math.sqrt(max(query_weight, _MIN_QUERY_TERMS * compute_idf(1)) * record_weight)

    def _remove_files(self, paths: list[str]) -> None:
        execute, parameters = self._connection.execute, [json.dumps(paths)]
        execute(
            f"DELETE FROM terms WHERE rowid IN (SELECT row_id FROM records WHERE path IN {_JSON_ARRAY})", parameters
        )
        execute(f"DELETE FROM records WHERE path IN {_JSON_ARRAY}", parameters)
        execute(f"DELETE FROM files WHERE path IN {_JSON_ARRAY}", parameters)
        # FTS5 keeps a deleted row's terms until it merges its segments, and that entry may have become private.
        execute("INSERT INTO terms (terms) VALUES ('optimize')")

    def _get_metadata(self, key: str) -> Any:
        return self._connection.execute("SELECT (SELECT value FROM metadata WHERE key = ?)", [key]).fetchone()[0]

    def _set_metadata(self, key: str, value: object) -> None:
        self._connection.execute("INSERT OR REPLACE INTO metadata VALUES (?, ?)", (key, value))


@contextmanager
def open_search_index(
    project: Project, max_bytes: float = math.inf, *, with_archive: bool = False
) -> Iterator[SearchIndex]:
    """Yield the index, refreshed from the base branch. A caller that blocks an agent passes `max_bytes`."""
    path = _get_index_path(project)
    timeout_seconds = _BUSY_TIMEOUT_SECONDS if math.isinf(max_bytes) else _SHORT_BUSY_TIMEOUT_SECONDS
    with ExitStack() as stack:

        def connect_and_refresh(database: Path | str) -> SearchIndex:
            index = SearchIndex(stack.enter_context(closing(sqlite3.connect(database, timeout=timeout_seconds))))
            index.refresh(project, max_bytes, with_archive=with_archive)
            return index

        try:
            if not path.exists():
                _prepare_index_directory(path)
            index = connect_and_refresh(path)
        except (OSError, sqlite3.DatabaseError) as error:
            # The file is locked, corrupt, or inaccessible in a sandbox. An in-memory index gives the same results.
            stack.close()
            if type(error) is sqlite3.DatabaseError:
                with suppress(OSError):
                    path.unlink()
            index = connect_and_refresh(":memory:")
        yield index


@contextmanager
def open_temporary_index(records: Iterable[SearchRecord]) -> Iterator[SearchIndex]:
    """Yield an in-memory index of `records`."""
    with closing(sqlite3.connect(":memory:")) as connection:
        index = SearchIndex(connection)
        index.add_records((None, record) for record in records)
        yield index


def update_search_index(project: Project, max_bytes: float = math.inf) -> None:
    """Refresh the index in advance, so that the commands that block an agent need not."""
    if project.get_approved_tip():
        with open_search_index(project, max_bytes):
            pass


def _get_index_path(project: Project) -> Path:
    """Return a path that every upgrade changes, since new code may parse entries differently or detect more secrets.

    Like Python's bytecode cache, this identifies a source file by its size and mtime, so no file is read.
    """
    source_versions = [
        (file.name, (stat := file.stat()).st_size, stat.st_mtime_ns)
        for package in _INDEXING_PACKAGES
        for file in os.scandir(Path(__file__).parents[1] / package)
        if file.is_file()
    ]
    memory_id = make_short_id(project.common_directory, project.memory_directory)
    code_id = make_short_id(__file__, sorted(source_versions))
    return get_xdg_home("CACHE") / "dreamd" / "catalogs" / f"{memory_id}-{code_id}.sqlite"


def _prepare_index_directory(path: Path) -> None:
    """Create the private parent directories of `path`, and delete the same memory's files from other versions."""
    path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    path.parent.mkdir(exist_ok=True, mode=0o700)
    for outdated_path in path.parent.glob(f"{path.name.partition('-')[0]}-*"):
        outdated_path.unlink(missing_ok=True)


def _select_files_within_budget(files: Mapping[str, TreeEntry], max_bytes: float) -> dict[str, TreeEntry]:
    """Return files, in order, whose sizes total at most `max_bytes`. Skip any file that does not fit."""
    selected_files = {}
    for path, file in files.items():
        if file.size <= max_bytes:
            selected_files[path] = file
            max_bytes -= file.size
    return selected_files


def _select_rarest_terms(document_counts: Mapping[str, int], max_postings: int) -> list[str]:
    """Return the rarest terms whose document counts total at most `max_postings`, and at least one."""
    terms = sorted(document_counts, key=lambda term: (document_counts[term], term))[:_MAX_QUERY_TERMS]
    totals = list(accumulate(document_counts[term] for term in terms))
    return terms[: bisect_right(totals, max_postings) or 1]


def _extract_paths(text: str) -> set[str]:
    """Return the paths in `text`. A directory keeps its trailing slash only if it has no other slash."""
    paths = {match.rstrip(".").removeprefix("./") for match in _PATH.findall(text)}
    return {path.rstrip("/") if "/" in path.rstrip("/") else path for path in paths if path.strip("*./")}


def _list_path_names(path: str) -> list[str]:
    """For "a/b/c.py", return "a/b/c.py", "b/c.py", "c.py", and then its directories from the innermost outwards."""
    parts = path.split("/")
    names = ["/".join(parts[start:]) for start in range(len(parts))]
    for end in range(len(parts) - 1, 0, -1):
        names += ["/".join(parts[start:end]) for start in range(end - 1)]
        names.append(f"{parts[end - 1]}/")
    return names
