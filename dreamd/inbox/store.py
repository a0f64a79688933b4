"""Assign note ids, and store ingested notes in the git directory, which `git clean` and worktree removal spare."""

import os
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from copy import replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from dreamd.errors import DreamdError
from dreamd.git.history import list_additions_and_deletions
from dreamd.git.runner import Git
from dreamd.inbox.models import Note, QuarantinedNote
from dreamd.inbox.scanner import INBOX_LIMIT_ERROR, NoteFile
from dreamd.memory.snapshot import RECEIPTS_DIRECTORY
from dreamd.migrations import read_format_1_context
from dreamd.project import Project
from dreamd.storage import load_json, save_json, write_atomic
from dreamd.text import make_short_id

_REMEMBERED_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}\.")

# "deleted": removed from its file, so it leaves the queue and the branch. "asked": it also leaves the log.
# "private": like "asked", and its text is purged.
type Withdrawal = Literal["deleted", "asked", "private"]


class FileState(Struct, frozen=True, omit_defaults=True):
    """The result of the last read of one note file."""

    version: str
    notes: tuple[str, ...] = ()  # ids
    quarantined: tuple[QuarantinedNote, ...] = field(default=(), name="held")
    inbox_id: str = field(default="", name="place")
    parser_version: int = field(default=0, name="parser")


class NoteStore:
    def __init__(self, project: Project) -> None:
        self._directory = project.state_directory
        self._notes_directory = self._directory / "notes"
        self._edited_directory = self._directory / "edited"

    def __contains__(self, note_id: str) -> bool:
        return self._find_path(note_id) is not None

    def list_ids(self) -> set[str]:
        """Return the ids of the notes that no edit has replaced."""
        if not self._notes_directory.is_dir():
            return set()
        names = os.listdir(self._notes_directory)  # noqa: PTH208 (Path objects are 5x slower)
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def get_note(self, note_id: str) -> Note | None:
        path = self._find_path(note_id)
        if path is None:
            return None
        try:
            note = msgspec.json.decode(path.read_bytes(), type=Note)
        except msgspec.DecodeError as error:
            fix = "Copy its text into a new note, then delete it."
            raise DreamdError(f"{path} is damaged: {error}.", fix) from None
        if note.headings or note.name or note.is_claim or not note.context:
            return note
        headings, name, description = read_format_1_context(note.context, note.heading, note.title)
        return replace(note, headings=headings, name=name, description=description)

    def iter_notes(self, note_ids: Iterable[str]) -> Iterator[Note]:
        """Yield the note for each of `note_ids` that is in the store."""
        return filter(None, map(self.get_note, note_ids))

    def iter_all(self) -> Iterator[Note]:
        """Yield every note, including those that an edit has replaced."""
        return self.iter_notes(self.list_ids() | {path.stem for path in self._edited_directory.glob("*.json")})

    def save_note(self, note: Note) -> None:
        data = msgspec.json.format(msgspec.json.encode(note)) + b"\n"
        write_atomic(self._notes_directory / f"{note.id}.json", data, 0o600)
        (self._edited_directory / f"{note.id}.json").unlink(missing_ok=True)

    def mark_edited(self, note_id: str) -> None:
        """Remove a note from `list_ids`, but retain its text."""
        self._edited_directory.mkdir(parents=True, exist_ok=True)
        path = self._notes_directory / f"{note_id}.json"
        if path.exists():
            path.replace(self._edited_directory / path.name)

    def purge_note(self, note_id: str) -> None:
        for directory in (self._notes_directory, self._edited_directory):
            (directory / f"{note_id}.json").unlink(missing_ok=True)

    def save_file_copy(self, first_note_id: str, data: bytes) -> None:
        write_atomic(self._directory / "cleared" / f"{first_note_id}.md", data, 0o600)

    def load_withdrawals(self) -> dict[str, Withdrawal]:
        return load_json(self._directory / "withdrawn.json", dict[str, Withdrawal], {})

    def save_withdrawals(self, withdrawals: dict[str, Withdrawal]) -> None:
        save_json(self._directory / "withdrawn.json", withdrawals)

    def load_file_states(self) -> dict[str, FileState]:
        return load_json(self._directory / "sightings.json", dict[str, FileState], {})

    def save_file_states(self, states: dict[str, FileState]) -> None:
        save_json(self._directory / "sightings.json", states)

    def _find_path(self, note_id: str) -> Path | None:
        if not note_id.isalnum():
            return None
        paths = (directory / f"{note_id}.json" for directory in (self._notes_directory, self._edited_directory))
        return next(filter(Path.exists, paths), None)


def is_remember_file_name(name: str) -> bool:
    """Return whether `remember` wrote the inbox file `name`."""
    return bool(_REMEMBERED_NAME.match(name))


def make_note_id(
    project: Project, file: NoteFile, note: Note, occurrence: int = 0, used_ids: Container[str] = ()
) -> str:
    """Return the id of `note`, whose text occurs `occurrence` times before it in `file`."""
    store = NoteStore(project)
    has_unique_name = file.is_source or is_remember_file_name(file.name)  # `remember` never reuses a name
    deletion_count = 0
    if file.head and not has_unique_name:
        receipts_directory = project.get_repo_path(RECEIPTS_DIRECTORY)
        deletion_count = _count_deletions(project.git, file.head, receipts_directory, *project.inboxes)[file.repo_path]

    def is_available(note_id: str) -> bool:
        if (stored_note := store.get_note(note_id)) is None:
            return True
        is_same_note = stored_note.text == note.text and note_id not in used_ids
        return is_same_note and (has_unique_name or file.is_committed(project))

    fields = (note.why, note.topic, note.confidence, note.check, note.expires, note.replaces, note.source, note.type)
    return make_salted_id((file.name, note.text, *fields, deletion_count), is_available, occurrence)


def make_salted_id(parts: Sequence[object], is_available: Callable[[str], bool], first_salt: int = 0) -> str:
    """Return the first available hash of `parts` and a salt. Eight hex digits can collide, which would lose a note."""
    return next(filter(is_available, (make_short_id(*parts, salt) for salt in count(first_salt))))


def identify_quarantined_note(project: Project, file: NoteFile, note: QuarantinedNote, index: int) -> QuarantinedNote:
    """Return `note`, which is at `index` among the notes of `file`, with its id and path."""
    name = "" if file.error == INBOX_LIMIT_ERROR else file.name  # deferred files share an id, so only one is listed
    return replace(note, id=make_short_id("held", name, index), file=file.format_path(project))


@lru_cache(maxsize=16)
def _count_deletions(git: Git, commit: str, receipts_directory: str, *inboxes: str) -> Counter[str]:
    """Count the deletions of each inbox path in the history of `commit`, except those that a revert undid."""
    counts = Counter[str]()
    for changes in list_additions_and_deletions(git, commit, [*inboxes, receipts_directory]):
        is_revert = any(status == "D" and path.startswith(receipts_directory) for status, path in changes)
        counts.update(path for status, path in changes if status == "D")
        if is_revert:
            counts.subtract(path for status, path in changes if status != "D")
    return counts
