"""Assign topics: the model suggests a topic for each title and says when to open a new one. Code checks both."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import batched
from typing import NamedTuple

from dreamd.clock import parse_log_date
from dreamd.consolidation.claims import Claim
from dreamd.consolidation.clusters import Document, VectorSpace, cluster_rows, match_seeds
from dreamd.consolidation.policy import Classification
from dreamd.consolidation.retrieval import is_introduction
from dreamd.consolidation.schemas import choose_topics, describe_topics
from dreamd.errors import InvalidResponseError
from dreamd.llm.chat import ChatModel
from dreamd.logs import log
from dreamd.memory.index_lines import extract_purpose, has_generated_line, parse_purpose
from dreamd.memory.models import TYPES, Entry, Topic, is_active_context
from dreamd.memory.render import detect_memory_style
from dreamd.memory.snapshot import (
    Memory,
    find_topic_path,
    is_daily_log,
    make_file_stem,
    make_topic_title,
    normalise_name,
)
from dreamd.memory.titles import capitalise_prose, extract_subject, list_content_words
from dreamd.search.headings import classify_heading, find_inverting_heading
from dreamd.search.similarity import Embed
from dreamd.search.tokenizer import split_stems
from dreamd.secrets.scanner import find_secret
from dreamd.text import make_slug, truncate_text

_MAX_LISTED_TOPICS = 20  # in one prompt, so that its cost does not grow with the memory
_BATCH_SIZE = 20
_MAX_LINE_CHARACTERS = 110
_TOPIC_NAME = re.compile(r"[^\W\d_]+(?:(?:[ /-]| & )[^\W\d_]+){0,2}")  # plain words, which state no path or number
_MIN_SYNONYM_SIMILARITY = 0.6


class Location(NamedTuple):
    """Where a new entry goes. The fields are copied into an `Add`, so they have its defaults."""

    path: str
    title: str = ""  # of a new topic
    purpose: str = ""  # of a new topic: the task for which to open it
    near_id: str = ""  # the entry that it goes next to or, for a file of one fact, the topic's path
    under_heading: str = ""  # the empty section that it goes into
    record_type: str = ""  # of a file of one fact


class TopicNamer:
    """Topics are labels, so a bad response or a spent budget defers no note: the caller then assigns by similarity."""

    def __init__(self, chat: ChatModel | None = None, has_time: Callable[[], bool] = lambda: True) -> None:
        self._chat = chat
        self._has_time = has_time

    def suggest_topics(self, titles: Sequence[str], descriptions: Mapping[str, str]) -> list[str | None]:
        """Return for each of `titles` a topic name in `descriptions`, or a new name, or None."""
        lines = [truncate_text(f"{name}: {text}", _MAX_LINE_CHARACTERS) for name, text in descriptions.items()]
        names_by_stems: dict[tuple[str, ...], str | None] = {tuple(split_stems(name)): name for name in descriptions}
        names = []
        for batch in batched(titles, _BATCH_SIZE, strict=False):
            answers = [""] * len(batch)
            if self._chat and self._has_time():
                with suppress(InvalidResponseError):
                    answers = choose_topics(self._chat, lines, batch)
            for answer in answers:
                new_name = capitalise_prose(answer) if _is_valid_name(answer) else None
                names.append(names_by_stems.setdefault(tuple(split_stems(answer)), new_name))
        return names

    def describe_purposes(self, topic_names: Iterable[str]) -> dict[str, str]:
        """Return, by topic name, the task for which to open it, such as "writing or running tests"."""
        purposes: dict[str, str] = {}
        for names in batched(topic_names, _BATCH_SIZE, strict=False):
            if self._chat and self._has_time():
                with suppress(InvalidResponseError):
                    purposes |= zip(names, describe_topics(self._chat, names), strict=True)
        return {name: purpose for name, response in purposes.items() if (purpose := extract_purpose(response))}


class TopicAssigner:
    def __init__(self, memory: Memory, embed: Embed | None, namer: TopicNamer) -> None:
        self._memory = memory
        self._embed = embed
        self._namer = namer
        self._has_record_files = detect_memory_style(memory).format == "file"
        self._new_titles: dict[str, str] = {}  # of the topics that this run creates, by path

    def choose_locations(self, classifications: Iterable[Classification]) -> dict[Claim, Location]:
        """Return a location for each new entry, except a conflict that can go next to its target."""
        fixed_paths: dict[Claim, str | None] = {}  # None where similarity is to decide
        joining_claims = set()
        for classification in classifications:
            claim, target = classification.claim, classification.target
            joins_target = classification.can_join_target
            if classification.is_new_entry and (not joins_target or claim.note.topic or self._has_record_files):
                fixed_paths[claim] = self._find_stated_topic(claim)
                if not fixed_paths[claim] and joins_target and target and isinstance(target.entry.source, Entry):
                    fixed_paths[claim] = target.entry.source.path
                    joining_claims.add(claim)
        if not fixed_paths:
            return {}

        # The space has a row for each entry, and then one for each claim.
        entries = dict(enumerate(entry for entry in self._memory.iter_entries() if not entry.is_sensitive))
        rows = {claim: row for row, claim in enumerate(fixed_paths, len(entries))}
        documents = [*(build_document([entry]) for entry in entries.values()), *map(_build_claim_document, rows)]
        space = VectorSpace(documents, self._embed, first_new_row=len(entries))
        if self._has_record_files:
            return {
                claim: self._locate_record(claim, path, _find_nearest_entry(space, rows[claim], entries))
                for claim, path in fixed_paths.items()
            }

        entries_by_path: dict[str, dict[int, Entry]] = {}
        for row, entry in entries.items():
            entries_by_path.setdefault(entry.path, {})[row] = entry
        unassigned_rows = {claim: row for claim, row in rows.items() if not fixed_paths[claim]}
        chosen_paths = self._choose_topics(unassigned_rows, entries_by_path, space) if unassigned_rows else {}
        new_titles = [title for path, title in self._new_titles.items() if not parse_log_date(path)]
        purposes = self._namer.describe_purposes(new_titles) if self._memory.index else {}
        locations = {}
        for claim, fixed_path in fixed_paths.items():
            path, chooser = (fixed_path, "writer") if fixed_path else (chosen_paths[claim], "subject")
            log.info("claim.filed", note=claim.note.id, topic=path, by="rival" if claim in joining_claims else chooser)
            if path in self._new_titles:
                locations[claim] = Location(path, self._new_titles[path], purposes.get(self._new_titles[path], ""))
                continue
            topic = self._memory.get_topic(path)
            neighbours = _list_neighbours(claim, topic, entries_by_path.get(path, {}))
            if nearest := _find_nearest_entry(space, rows[claim], neighbours):
                locations[claim] = Location(path, near_id=nearest.id)
            else:
                locations[claim] = Location(path, under_heading=_find_empty_section(topic, claim) or "")
        return locations

    def _find_stated_topic(self, claim: Claim) -> str | None:
        """Return the topic that the writer asked for, which may be new, or one that a heading of the note names."""
        name = claim.note.topic
        path = find_topic_path(self._memory, name or "".join(claim.note.headings[-1:]))
        if path or not make_slug(name) or self._has_record_files:
            return path
        return self._get_or_create_topic(name.rpartition("/")[2].removesuffix(".md"))

    def _choose_topics(
        self, rows: dict[Claim, int], entries_by_path: dict[str, dict[int, Entry]], space: VectorSpace
    ) -> dict[Claim, str]:
        memory = self._memory
        if not memory.topic_paths and memory.index_path and entries_by_path:  # the index is the only file, with facts
            return dict.fromkeys(rows, memory.index_path)
        open_paths = [topic.path for topic in memory.iter_topics() if _accepts_notes(topic)]
        topic_rows = {path: list(entries_by_path.get(path, ())) for path in open_paths}
        log_paths = [path for path in memory.topic_paths if is_daily_log(path)]
        if len(log_paths) > len(topic_rows):
            return {claim: self._get_or_create_log(claim.date, log_paths[-1]) for claim in rows}

        # A claim that may be transient creates no topic. It goes with the entry or the claim that is most similar.
        claims = {row: claim for claim, row in rows.items() if not claim.may_be_transient}
        claims = claims or {row: claim for claim, row in rows.items()}
        # Offered the topics that exist, an 8B model forces every claim into one. That suits only a manual layout.
        is_manual = self._has_manual_layout(topic_rows)
        path_by_title = self._list_offered_topics(list(claims), topic_rows, space) if is_manual else {}
        descriptions = {title: self._describe_topic(path) for title, path in path_by_title.items()}
        titles = [claim.display_title for claim in claims.values()]
        names = dict(zip(claims, self._namer.suggest_topics(titles, descriptions), strict=True))
        if any(names.values()):
            entry_names = {row: memory.get_topic(path).title for path in topic_rows for row in topic_rows[path]}
            space.add_topic_names({**names, **entry_names})

        # The model's choice among offered topics stands. Its free suggestions are too many, and are merged.
        path_by_row = {row: path_by_title[name] for row, name in names.items() if name in path_by_title}
        remaining_claims = {row: claim for row, claim in claims.items() if row not in path_by_row}
        for row, path in path_by_row.items():
            topic_rows[path].append(row)
        path_by_row |= self._group_by_similarity(remaining_claims, names, topic_rows, space, is_manual=is_manual)
        path_by_row |= {row: path for path, members in topic_rows.items() for row in members}
        return {
            claim: path_by_row.get(row) or path_by_row[space.find_nearest_row(row, list(path_by_row))]
            for claim, row in rows.items()
        }

    def _list_offered_topics(
        self, rows: list[int], topic_rows: dict[str, list[int]], space: VectorSpace
    ) -> dict[str, str]:
        """Return the paths, by title, of the topics that the model may choose for the claims in `rows`."""
        topics = map(self._memory.get_topic, topic_rows)
        offered = [topic for topic in topics if not _is_status_page(topic) and topic.shareable_title == topic.title]
        if len(offered) > _MAX_LISTED_TOPICS:
            similarities = (space.vectors @ space.vectors[rows].T).max(axis=1)
            offered.sort(key=lambda topic: -similarities[topic_rows[topic.path]].max(initial=0))
        return {topic.title: topic.path for topic in offered[:_MAX_LISTED_TOPICS]}

    def _group_by_similarity(
        self,
        claims: dict[int, Claim],
        names: dict[int, str | None],
        topic_rows: dict[str, list[int]],
        space: VectorSpace,
        *,
        is_manual: bool,
    ) -> dict[int, str]:
        """Cluster `claims` around the topics, and return their paths. A cluster that joins none becomes a topic."""
        memory, paths, seeds = self._memory, list(topic_rows), list(topic_rows.values())
        path_by_row: dict[int, str] = {}
        if claims and is_manual:
            # A claim goes into an existing topic wherever it can. The index line counts as an entry.
            paths = [path for path in paths if not _is_status_page(memory.get_topic(path))]
            lines = [
                Document([f"{memory.get_topic(path).title}: {memory.get_shareable_description(path)}"])
                for path in paths
            ]
            seeds = [[*topic_rows[path], row] for path, row in zip(paths, space.add_documents(lines), strict=True)]
            path_by_row = {row: paths[index] for row, index in match_seeds(space, seeds, list(claims)).items()}
            seeds = []
        for seed_index, members in cluster_rows(space, seeds, [row for row in claims if row not in path_by_row]):
            if seed_index is None:
                name = name_topic([claims[row].display_title for row in members], [names[row] for row in members])
                path = self._find_synonym(name, topic_rows) or self._get_or_create_topic(name)
            else:
                path = paths[seed_index]
            path_by_row |= dict.fromkeys(members, path)
        return path_by_row

    def _find_synonym(self, name: str, paths: Iterable[str]) -> str | None:
        """Return the topic whose name means the same. No reader could choose between "Tests" and "Testing"."""
        titles = {path: self._memory.get_topic(path).title for path in paths} | self._new_titles
        path = next((path for path, title in titles.items() if split_stems(title) == split_stems(name)), None)
        if path or not self._embed or not titles:
            return path
        similarities = self._embed(list(titles.values())) @ self._embed([name])[0]
        return list(titles)[similarities.argmax()] if similarities.max() >= _MIN_SYNONYM_SIMILARITY else None

    def _has_manual_layout(self, topic_rows: dict[str, list[int]]) -> bool:
        """Return whether a person laid the topics out: one is still empty, or most index lines are not dreamd's."""
        generated_count = sum(has_generated_line(self._memory, path) for path in topic_rows)
        return not all(topic_rows.values()) or generated_count * 2 < len(topic_rows)

    def _describe_topic(self, path: str) -> str:
        """Return the subjects in the topic's index line or, where it has none, its headings."""
        headings = (entry.heading for entry in self._memory.list_entries(path) if not entry.is_sensitive)
        shareable_headings = (heading for heading in dict.fromkeys(headings) if not find_secret(heading))
        description = self._memory.get_shareable_description(path)
        return description.removeprefix(f"When {parse_purpose(description)}: ") or ", ".join(shareable_headings)

    def _get_or_create_topic(self, name: str) -> str:
        """Return the path of the topic called `name`, which is new unless memory or this run has one."""
        new_paths = (path for path, title in self._new_titles.items() if normalise_name(title) == normalise_name(name))
        if path := find_topic_path(self._memory, name) or next(new_paths, None):
            return path
        directories = set(map(posixpath.dirname, self._memory.topic_paths))
        directory = directories.pop() if len(directories) == 1 else ""
        file_name = f"{make_file_stem(name) or 'notes'}.md"
        path = self._memory.find_free_path(posixpath.join(directory, file_name), self._new_titles)
        self._new_titles[path] = make_topic_title(name)
        return path

    def _get_or_create_log(self, date: str, example_path: str) -> str:
        """In a directory of one log a day, return the file for `date`, named as `example_path` is."""
        directory, name = posixpath.split(example_path)
        separator = "" if name[len("YYYY")].isdigit() else name[len("YYYY")]
        path = posixpath.join(directory, f"{date.replace('-', separator)}.md")
        if path not in self._memory.files:
            self._new_titles[path] = date
        return path

    def _locate_record(self, claim: Claim, stated_path: str | None, nearest: Entry | None) -> Location:
        """Where each file holds one fact, `claim` gets a new file, unless `stated_path` is an ordinary topic."""
        memory = self._memory
        if stated_path and not memory.get_topic(stated_path).is_record:
            return Location(stated_path)
        near_path = stated_path or (nearest.path if nearest else None)
        near_topic = memory.get_topic(near_path) if near_path else None
        records = [topic for topic in memory.iter_topics() if topic.is_record]
        record_type = make_slug(claim.note.type, "_") or _infer_record_type(records, near_topic)
        path = memory.find_free_path(_build_record_path(records, claim.display_title, record_type), self._new_titles)
        self._new_titles[path] = claim.display_title
        return Location(path, claim.display_title, near_id=near_path or "", record_type=record_type)


def name_topic(titles: Sequence[str], suggested_names: Sequence[str | None]) -> str:
    """Return the name that the model gave most of `titles`, or the word that most share, or the first one's subject."""
    if name_counts := Counter(filter(None, suggested_names)):
        return name_counts.most_common(1)[0][0]
    words = [*dict.fromkeys(list_content_words(title)) for title in titles]
    counts = Counter(tuple(split_stems(word)) for word in words)
    shared_words = [word for word in words if counts[tuple(split_stems(word))] > 1]
    names = [*sorted(shared_words, key=lambda word: -counts[tuple(split_stems(word))]), *map(extract_subject, titles)]
    return capitalise_prose(next(filter(_is_valid_name, names), "Notes"))


def build_document(entries: Sequence[Entry]) -> Document:
    """Return `entries`, which stay together, as one document to be clustered."""
    sentences = [sentence.text for entry in entries for sentence in entry.sentences]
    return Document(sentences, entries[0].heading, entries[0].fields.get("why", ""))


def _build_claim_document(claim: Claim) -> Document:
    sentences = [sentence.text for sentence in claim.sentences] or [claim.text]
    return Document(sentences, claim.display_title, claim.note.why)


def _is_valid_name(name: str) -> bool:
    # A name such as "Avoid" would invert the meaning of its entries.
    return bool(_TOPIC_NAME.fullmatch(name)) and classify_heading(name) != "inverting"


def _accepts_notes(topic: Topic) -> bool:
    # A past day's log is closed, and a topic of prohibitions would invert the meaning of a note.
    return not topic.is_private and not parse_log_date(topic.path) and classify_heading(topic.title) != "inverting"


def _is_status_page(topic: Topic) -> bool:
    """A durable fact would be lost in a status page, which its owner rewrites every few days."""
    return is_active_context(topic) or classify_heading(topic.title) == classify_heading(topic.stem) == "progress"


def _find_nearest_entry(space: VectorSpace, row: int, entries: dict[int, Entry]) -> Entry | None:
    return entries[space.find_nearest_row(row, list(entries))] if entries else None


def _list_neighbours(claim: Claim, topic: Topic, entries: dict[int, Entry]) -> dict[int, Entry]:
    """Return the entries that `claim` can go next to, by row. Those under one of the note's headings come first."""
    is_inverted = bool(find_inverting_heading(claim.headings))
    neighbours = {
        row: entry
        for row, entry in entries.items()
        if not is_introduction(entry, topic) and (is_inverted or not find_inverting_heading(entry.headings))
    }
    headings = set(claim.note.headings)
    return {row: entry for row, entry in neighbours.items() if headings & set(entry.headings[-1:])} or neighbours


def _find_empty_section(topic: Topic, claim: Claim) -> str | None:
    """Return the empty section of `topic` whose heading shares most stems with `claim`, or else the first."""
    used_headings = {*(*entry.headings, entry.heading) for entry in topic.entries}
    headings = [heading.text for heading in topic.headings if heading.level > 1]
    empty_headings = [text for text in headings if text not in used_headings and classify_heading(text) != "inverting"]
    stems = set(split_stems(" ".join([*claim.note.headings, claim.text])))
    return max(empty_headings, key=lambda heading: len(stems & set(split_stems(heading))), default=None)


def _infer_record_type(records: list[Topic], near_topic: Topic | None) -> str:
    # The standard types say where a fact comes from, which its subject does not show. Custom types are subjects.
    if near_topic and near_topic.type not in ("", *TYPES):
        return near_topic.type
    type_counts = Counter(record.type for record in records)
    return "project" if type_counts.keys() & set(TYPES) else type_counts.most_common(1)[0][0]


def _build_record_path(records: list[Topic], title: str, record_type: str) -> str:
    """Return a path for a new file of one fact, with the word separator, prefix and directory that `records` use."""
    stems = [record.stem for record in records]
    has_underscores = sum("_" in stem for stem in stems) > sum("-" in stem for stem in stems)
    slug = make_slug(title, "_" if has_underscores else "-") or "note"

    # Start with the type, as in "feedback_", if at least half of the names start with one.
    type_pattern = "|".join(map(re.escape, {*TYPES, *(record.type for record in records if record.type)}))
    separators = [match[1] for stem in stems if (match := re.match(rf"(?:{type_pattern})([-_.])", stem.lower()))]
    prefix = f"{record_type}{separators[0]}" if len(separators) * 2 >= len(records) else ""

    example = next((record for record in records if record.type == record_type), records[0])
    directory = posixpath.dirname(example.path)
    is_named_by_type = directory and directory == example.type
    return posixpath.join(record_type if is_named_by_type else directory, f"{prefix}{slug}.md")
