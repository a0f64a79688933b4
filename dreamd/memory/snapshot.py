"""`Memory`, an immutable snapshot of a memory directory, and the rules for its file names."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from pathlib import PurePosixPath

from dreamd.clock import parse_log_date
from dreamd.errors import DreamdError, StaleChangeError
from dreamd.memory.index import Index, IndexEntry
from dreamd.memory.models import Entry, Topic
from dreamd.memory.reparsing import reuse_parse
from dreamd.memory.titles import capitalise_prose
from dreamd.migrations import decode_stored_text
from dreamd.secrets.scanner import find_secret
from dreamd.text import escape_invisible, make_slug

INDEX_INTRODUCTION = "Open a topic only when its line applies."
INDEX_NAMES = ("memory.md", "_index.md", "index.md")
ARCHIVE_DIRECTORY = "archive"
RECEIPTS_DIRECTORY = ".dream"
MAX_TOPIC_BYTES = 4_000_000
# Agents obey these files, so a note must never be written to one.
_INSTRUCTION_FILE = re.compile(r"(?:claude|agents|gemini|skill)(?:\.\w+)?\.md", re.IGNORECASE)
_PROJECT_FILE = re.compile(r"(?:readme|changelog|contributing|licen[cs]e|security|code_of_conduct)\.md", re.IGNORECASE)


class Memory:
    """The contents of `files`, by path relative to `directory`, parsed on demand.

    `reserved_paths` are the directory's other files, which must not be overwritten.
    """

    def __init__(self, directory: str, files: Mapping[str, bytes], reserved_paths: Iterable[str] = ()) -> None:
        self.directory = directory
        self.files = dict(files)
        self.reserved_paths = frozenset(reserved_paths)
        self.generated_line_keys: frozenset[str] = frozenset()  # of the index lines that dreamd wrote
        self.read_errors: Mapping[str, str] = {}  # why a topic is in `reserved_paths`, by path
        self.index_path, self.topic_paths = _classify_paths(self.files)
        self._index: Index | None = None  # built on first use
        self._topics: dict[str, Topic] = {}
        self._previous_topics: dict[str, Topic] = {}  # the last parsed version of each changed file

    @classmethod
    def from_files(cls, directory: str, files: Mapping[str, bytes | None], other_paths: Iterable[str] = ()) -> Memory:
        """Build a memory, skipping each topic that is not text or is too large, which its None value indicates."""
        readable_files, read_errors = {}, {}
        for path, data in files.items():
            name = str(PurePosixPath(directory, path))
            try:
                if data is None:
                    raise DreamdError(f"{name} is over the limit of 4 MB.", "Split it, or move it out of the memory.")
                decode_stored_text(data, name)
                readable_files[path] = data
            except DreamdError as error:
                if path.lower() in INDEX_NAMES:
                    raise
                read_errors[path] = str(error)
        memory = cls(directory, readable_files, [*other_paths, *read_errors])
        memory.read_errors = read_errors
        return memory

    @property
    def index(self) -> Index | None:
        if self._index is None and self.index_path:
            self._index = Index(self.get_topic(self.index_path), self.files.keys(), self.directory)
        return self._index

    @property
    def live_paths(self) -> list[str]:
        return [*self.topic_paths, self.index_path] if self.index_path else self.topic_paths

    def replace_file(self, path: str, data: bytes | None) -> Memory:
        """Return a snapshot in which `path` contains `data`, or is deleted if `data` is None.

        It keeps every cached value that is still valid. Otherwise each note would cost a parse of the whole memory.
        """
        if path in self.reserved_paths or not is_memory_path(path, self.directory) or ".." in path.split("/"):
            raise DreamdError(f"{self.get_repo_path(path)} is not a file that dreamd may write.", "Rename it.")
        memory = copy(self)
        memory.files = dict(self.files)
        memory._topics, memory._previous_topics = dict(self._topics), dict(self._previous_topics)
        if path in memory._topics:
            memory._previous_topics[path] = memory._topics.pop(path)
        if data is None:
            del memory.files[path]
        else:
            memory.files[path] = data
        have_paths_changed = len(memory.files) != len(self.files)
        if have_paths_changed:
            memory.index_path, memory.topic_paths = _classify_paths(memory.files)
        if have_paths_changed or path == self.index_path:
            memory._index = None
        return memory

    def create_file(self, path: str, lines: list[str]) -> Memory:
        """Return a snapshot with a new file, which has the same line endings as the existing files."""
        newline = "\r\n" if self.live_paths and b"\r\n" in self.files[self.live_paths[-1]] else "\n"
        return self.replace_file(path, "".join(line + newline for line in lines).encode())

    def diff_files(self, base: Memory) -> dict[str, bytes | None]:
        """Return the files that differ from `base`, with None for a deleted file."""
        deleted_files: dict[str, bytes | None] = dict.fromkeys(base.files.keys() - self.files.keys())
        return deleted_files | {path: data for path, data in self.files.items() if base.files.get(path) != data}

    def get_topic(self, path: str) -> Topic:
        if path not in self._topics:
            if path not in self.files:
                raise StaleChangeError(f"{self.get_repo_path(path)} does not exist.")
            self._topics[path] = Topic(path, self.files[path])
            if previous_topic := self._previous_topics.pop(path, None):
                reuse_parse(previous_topic, self._topics[path])
        return self._topics[path]

    def iter_topics(self) -> Iterator[Topic]:
        return map(self.get_topic, self.topic_paths)

    def get_entry(self, path: str, entry_id: str) -> Entry:
        for entry in self.get_topic(path).entries:
            if entry.id == entry_id:
                return entry
        raise StaleChangeError(f"Entry {entry_id} is no longer in {self.get_repo_path(path)}.")

    def list_entries(self, path: str) -> list[Entry]:
        """Return the facts in `path`. The index can have facts, but no listing, top rule or introduction is one."""
        entries = self.get_topic(path).entries
        if path != self.index_path or not self.index:
            return entries
        listing_lines = {index_entry.start for index_entry in self.index.entries if index_entry.is_listing}
        last_listing_line = max(listing_lines, default=0)
        reference_lines = listing_lines.union(rule.start for rule in self.index.top_rules)

        def is_fact(entry: Entry) -> bool:
            is_prose = entry.format == "paragraph" and not entry.fields
            is_introduction = is_prose and (entry.start < last_listing_line or entry.text == INDEX_INTRODUCTION)
            return not is_introduction and reference_lines.isdisjoint(range(entry.start, entry.end))

        return list(filter(is_fact, entries))

    def iter_entries(self) -> Iterator[Entry]:
        return (*self.list_entries(path) for path in self.live_paths)

    def get_index_entry(self, path: str) -> IndexEntry | None:
        """Return the index entry that lists the topic at `path`."""
        return self.index.entries_by_path.get(path) if self.index else None

    def get_description(self, path: str) -> str:
        """Return the topic's description from the index, or else from its front matter."""
        index_entry = self.get_index_entry(path)
        if index_entry and index_entry.description:
            return index_entry.description
        return self.get_topic(path).front_matter.get("description", "")

    def get_shareable_description(self, path: str) -> str:
        """Return the topic's description, or "" if it has a secret, or if it or the topic is private."""
        description, index_entry = self.get_description(path), self.get_index_entry(path)
        is_sensitive = index_entry and index_entry.start in index_entry.file.sensitive_lines
        return "" if is_sensitive or self.get_topic(path).is_private or find_secret(description) else description

    def get_repo_path(self, path: str) -> str:
        return str(PurePosixPath(self.directory, path))

    def find_free_path(self, preferred_path: str, excluded_paths: Iterable[str] = ()) -> str:
        """Return `preferred_path`, with a numeric suffix if it collides with another path in any letter case."""
        used_paths = {path.lower() for path in (*self.files, *self.reserved_paths, *excluded_paths)}
        stem = preferred_path.removesuffix(".md")
        if self._has_reserved_name(preferred_path):  # "agents-2.md" would look like the second part of a topic
            stem += "-notes"
        path, suffix = f"{stem}.md", 1
        while path.lower() in used_paths or self._has_reserved_name(path):
            suffix += 1
            path = f"{stem}-{suffix}.md"
        return path

    def _has_reserved_name(self, path: str) -> bool:
        if path.lower() in (*INDEX_NAMES, "readme.md") or _INSTRUCTION_FILE.fullmatch(PurePosixPath(path).name):
            return True
        return self.directory == "." and bool(_PROJECT_FILE.fullmatch(path))


def is_memory_path(path: str, directory: str) -> bool:
    """Return whether `path`, relative to the memory `directory`, is a topic, the index or an archive file."""
    parts = path.split("/")
    if not path.lower().endswith(".md") or _INSTRUCTION_FILE.fullmatch(parts[-1]) or escape_invisible(path) != path:
        return False
    if parts[0] == "inbox" or any(part.startswith(".") for part in parts):
        return False
    if directory == "." and parts[0] != ARCHIVE_DIRECTORY:
        return len(parts) == 1 and not _PROJECT_FILE.fullmatch(path)
    return True


def is_archive_path(path: str) -> bool:
    return path.startswith(f"{ARCHIVE_DIRECTORY}/")


def find_topic_path(memory: Memory, name: str) -> str | None:
    """Return the path of the first topic that is not private and has `name` as its path, stem or title."""
    if key := normalise_name(name):
        for topic in memory.iter_topics():
            if not topic.is_private and key in map(normalise_name, (topic.path, topic.stem, topic.title)):
                return topic.path
    return None


def is_daily_log(path: str) -> bool:
    """Return whether the file name is only a date and optional weekday. "2026-07-03-pricing.md" is a document."""
    return bool(parse_log_date(path) and re.fullmatch(r"[\W\d_]*(?i:\w+day)?\W*", PurePosixPath(path).stem))


def normalise_name(name: str) -> str:
    """Return the key under which topic names are compared. "C++" and "C#" have different keys."""
    text = name.removesuffix(".md").replace("+", " plus ").replace("#", " sharp ")
    return "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower().replace("'", "")))


def make_file_stem(name: str) -> str:
    return make_slug(normalise_name(name))


def make_topic_title(name: str) -> str:
    """Return a title for a `name` such as "on-call.md" or "CI pipeline"."""
    title = name.removesuffix(".md")
    return capitalise_prose(title if " " in title else re.sub("[-_]", " ", title))


def _classify_paths(files: Mapping[str, bytes]) -> tuple[str | None, list[str]]:
    """Return the index's path and the sorted topic paths."""
    paths_by_name = {path.lower(): path for path in files if "/" not in path}
    index_path = next((paths_by_name[name] for name in INDEX_NAMES if name in paths_by_name), None)
    live_paths = (path for path in files if not is_archive_path(path))
    return index_path, sorted(path for path in live_paths if path != index_path and path.lower() != "readme.md")
