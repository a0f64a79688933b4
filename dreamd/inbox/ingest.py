"""Read new and changed note files into the store, and withdraw the notes that were removed from them."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.git.history import is_on_another_branch
from dreamd.git.runner import Git
from dreamd.git.worktree import is_ignored
from dreamd.inbox import edits
from dreamd.inbox.models import MAX_NOTE_FILE_BYTES, Note, ParsedNote, QuarantinedNote, make_unreadable_note
from dreamd.inbox.parser import parse_notes
from dreamd.inbox.scanner import BASE_INBOX, NoteFile, get_rename_key, list_note_files
from dreamd.inbox.store import FileState, NoteStore, Withdrawal, identify_quarantined_note, make_note_id
from dreamd.memory.snapshot import Memory
from dreamd.project import Project
from dreamd.secrets.scanner import find_secret
from dreamd.storage import decode_text, open_cache, write_atomic
from dreamd.text import escape_invisible

QUARANTINE_PATTERN = "*.held.md"
_MISSING_PREFIX = "away "  # starts the key of a missing file, which may reappear under another name
_PARSER_VERSION = 1  # a file that an earlier version parsed is scanned again
_MARKER_NAME = ".seen"  # deleted with a whole inbox, as by `git clean`, but not with a single note
_UNMASKED_CHARACTERS = 4  # of a file name that contains a secret


@dataclass
class IngestResult:
    """The state of every inbox file, and the resulting changes to the store."""

    files: dict[NoteFile, FileState] = field(default_factory=dict)
    missing_files: dict[str, FileState] = field(default_factory=dict)
    new_notes: list[Note] = field(default_factory=list)
    edited_ids: list[str] = field(default_factory=list)
    withdrawn: dict[str, Withdrawal] = field(default_factory=dict)
    newly_withdrawn: set[str] = field(default_factory=set)  # by this ingest, or removed from the branch after it

    @property
    def quarantined(self) -> list[QuarantinedNote]:
        return list({note.id: note for state in self.files.values() for note in state.quarantined}.values())

    @property
    def withdrawn_on_request(self) -> set[str]:
        return {note_id for note_id, reason in self.withdrawn.items() if reason == "asked"}

    @property
    def committed_ids(self) -> set[str]:
        return {*state.notes for file, state in self.files.items() if file.path is None}


def ingest_notes(project: Project) -> IngestResult:
    with project.hold_ingest_lock():
        ingester = _Ingester(project)
        result = ingester.scan_files()
        ingester.save_result()
        return result


def scan_inbox(project: Project) -> IngestResult:
    """Return the result of `ingest_notes` without writing anything."""
    return _Ingester(project).scan_files()


def exclude_quarantined_files(project: Project, files: Mapping[NoteFile, FileState]) -> None:
    """Rewrite this memory's block in info/exclude, so that a file is listed only while it is quarantined."""
    patterns = {
        f"/{_escape_pattern(file.directory)}/{_escape_pattern(file.name)}\n"
        for file, state in files.items()
        if file.inbox_path and not all(note.is_unreadable for note in state.quarantined)
    }
    start, end = (f"# {edge} of the notes that dreamd{project.suffix} holds\n" for edge in ("Start", "End"))
    path = project.common_directory / "info" / "exclude"
    old_text = os.fsdecode(path.read_bytes()) if path.exists() else ""
    before, _, rest = old_text.partition(start)
    if before and not before.endswith("\n"):
        before += "\n"
    text = "".join([before, start, f"{QUARANTINE_PATTERN}\n", *sorted(patterns), end, rest.partition(end)[2]])
    if text != old_text:
        write_atomic(path, os.fsencode(text))


class _Ingester:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._store = NoteStore(project)
        self._old_states = self._store.load_file_states()
        self._old_withdrawn = self._store.load_withdrawals()
        self._withdrawn = dict(self._old_withdrawn)
        self._result = IngestResult(withdrawn=self._withdrawn)
        self._deleted_files: list[FileState] = []  # those that went missing since the last ingest

    def scan_files(self) -> IngestResult:
        result = self._result
        files, inbox_paths = list_note_files(self._project)
        old_states = self._match_old_states(files)
        known_ids = self._store.list_ids() | self._old_withdrawn.keys()
        for file in files:
            state = old_states.get(file, FileState(""))
            is_stored = all(note_id in known_ids or note_id in self._store for note_id in state.notes)
            is_unchanged = (state.version, state.inbox_id) == (file.version, file.inbox_id)
            is_current = is_stored and is_unchanged and state.parser_version == _PARSER_VERSION
            result.files[file] = state if is_current else self._read_file(file, state)
        self._withdraw_deleted_files(inbox_paths)
        result.newly_withdrawn = self._withdrawn.keys() - self._old_withdrawn.keys() - set(result.edited_ids)
        return result

    def save_result(self) -> None:
        result, store = self._result, self._store
        # Until the file states are saved, the next ingest repeats each step after a crash.
        if self._withdrawn != self._old_withdrawn:
            store.save_withdrawals(self._withdrawn)
        for note_id, reason in self._withdrawn.items():
            if reason == "private" and note_id in store:
                with open_cache() as cache:  # cached titles and summaries contain the note's words
                    cache.erase_responses()
                store.purge_note(note_id)
        for note_id in result.edited_ids:
            store.mark_edited(note_id)

        states = result.missing_files | {file.key: state for file, state in result.files.items()}
        if states != self._old_states:
            changed_files = [file for file, state in result.files.items() if state != self._old_states.get(file.key)]
            for inbox_path in {file.inbox_path for file in changed_files if file.inbox_path}:
                _create_marker(inbox_path)
            if any(state.quarantined for state in (*states.values(), *self._old_states.values())):
                exclude_quarantined_files(self._project, result.files)
            store.save_file_states(states)

        # New notes go last. After a crash they are missing, so their files are read again and give the same ids.
        stored_ids = store.list_ids() if result.new_notes else set()
        for note in result.new_notes:
            if note.id not in stored_ids:
                store.save_note(note)

    def _match_old_states(self, files: list[NoteFile]) -> dict[NoteFile, FileState]:
        """Return the last state of each of `files`, following renames. Record the unmatched states as missing."""
        unmatched = dict(self._old_states)
        states = {file: unmatched.pop(file.key) for file in files if file.key in unmatched}
        keys_by_rename_key = {get_rename_key(state.version): key for key, state in unmatched.items()}
        for file in files:
            key = keys_by_rename_key.get(get_rename_key(file.version))
            # A committed note's id depends on its file name, since every clone must compute the same id.
            if file not in states and key in unmatched and not file.is_committed(self._project):
                states[file] = unmatched.pop(key)
        self._deleted_files = [state for key, state in unmatched.items() if not key.startswith(_MISSING_PREFIX)]
        self._result.missing_files = {
            _MISSING_PREFIX + get_rename_key(state.version): replace(state, quarantined=())
            for state in unmatched.values()
            if state.notes
        }
        return states

    def _read_file(self, file: NoteFile, old_state: FileState) -> FileState:
        text, parsed_notes, version = _parse_file(self._project, file)
        drafts = [note for note in parsed_notes if isinstance(note, Note)]
        sensitive = [note for note in parsed_notes if isinstance(note, QuarantinedNote) and not note.is_unreadable]
        quarantined = tuple(
            identify_quarantined_note(self._project, file, note, index)
            for index, note in enumerate(parsed_notes)
            # A source's private notes are skipped without a report.
            if isinstance(note, QuarantinedNote) and not (file.is_source and note.is_private)
        )
        state = FileState(version, old_state.notes, quarantined, file.inbox_id, _PARSER_VERSION)
        if quarantined and not drafts and not sensitive:  # an unreadable file retains its earlier notes
            return state

        retained, added, removed = edits.match_notes(list(self._store.iter_notes(old_state.notes)), drafts)
        if old_state.parser_version < _PARSER_VERSION:
            resplit, added, removed = edits.match_resplit_notes(removed, added)
            retained += resplit
        if sensitive:
            has_private_note = any(note.is_private for note in sensitive)
            quarantined_text = edits.QuarantinedText(text, drafts)
            for note in self._list_possible_copies(file, removed, retained):
                if quarantined_text.contains_note(note):
                    self._withdrawn[note.id] = "private"
                elif has_private_note and note.origin == file.name and quarantined_text.shares_subject(note):
                    # It is either the private note reworded or another that was overwritten, so it is not purged.
                    self._withdrawn[note.id] = "asked"
            removed = [note for note in removed if note.id not in self._withdrawn]
        self._withdraw_removed_notes(file, removed, added, is_edit=bool(retained) or not parsed_notes)
        notes = self._add_notes(file, [edits.mark_revision(draft, removed) for draft in added], retained, old_state)
        return replace(state, notes=tuple(note.id for note in (*retained, *notes)))

    def _list_possible_copies(self, file: NoteFile, removed: list[Note], retained: list[Note]) -> list[Note]:
        """Return the notes that may contain what `file` now quarantines: from its old name, and earlier drafts."""
        notes = [*self._store.iter_notes(state.notes) for state in self._deleted_files]
        if removed:
            notes += removed
            notes += [note for note in self._store.iter_all() if note.origin == file.name and note not in retained]
        return notes

    def _withdraw_removed_notes(self, file: NoteFile, removed: list[Note], added: list[Note], *, is_edit: bool) -> None:
        """Withdraw the notes that an edit removed. An overwritten note stays: its writer may only reuse the name.

        A source's tool rotates old lines out, so in a source only a change to a note's text is an edit.
        """
        added_text = "\n".join(draft.text for draft in added)
        names = {draft.name for draft in added if draft.name}
        is_edit = (is_edit and not file.is_source) or bool(removed and added and edits.is_edited(removed, added))
        for note in removed:
            if is_extended := edits.is_extended(note, added_text, names):
                self._result.edited_ids.append(note.id)
            if is_extended or is_edit:
                self._withdrawn.setdefault(note.id, "deleted")

    def _add_notes(self, file: NoteFile, drafts: list[Note], retained: list[Note], old_state: FileState) -> list[Note]:
        """Return `drafts` with their ids and origins, and add them to the result's new notes."""
        if not drafts:
            return []
        text_counts = Counter(note.text for note in retained)
        origin, file_time = escape_invisible(file.name), _get_capture_time(self._project, file)
        used_ids = set(old_state.notes)
        notes = []
        for position, draft in enumerate(drafts, len(retained)):
            note_id = make_note_id(self._project, file, draft, text_counts[draft.text], used_ids)
            text_counts[draft.text] += 1
            captured = draft.captured or file_time
            notes.append(replace(draft, id=note_id, origin=origin, captured=captured, position=position))
            if self._withdrawn.get(note_id) == "private" and file.path:  # its private marker was removed
                del self._withdrawn[note_id]
        self._result.new_notes += [note for note in notes if self._withdrawn.get(note.id) != "private"]
        return notes

    def _withdraw_deleted_files(self, inbox_paths: dict[str, Path]) -> None:
        """Withdraw the notes of each file that was deleted on purpose, not by `git clean` or `git switch`."""
        for state in self._deleted_files:
            has_marker = state.inbox_id in inbox_paths and (inbox_paths[state.inbox_id] / _MARKER_NAME).exists()
            if state.inbox_id == BASE_INBOX or (has_marker and not self._is_on_another_branch(state)):
                for note_id in state.notes:
                    self._withdrawn.setdefault(note_id, "deleted")
        for note_id in {*state.notes for state in self._result.files.values()}:
            if self._withdrawn.get(note_id) == "deleted":  # it was restored, or another file also has it
                del self._withdrawn[note_id]

    def _is_on_another_branch(self, state: FileState) -> bool:
        note = next(self._store.iter_notes(state.notes[:1]), None)
        return note is not None and is_on_another_branch(
            self._project.git, [f"{directory}/{note.origin}" for directory in self._project.inboxes]
        )


def _parse_file(project: Project, file: NoteFile) -> tuple[str, list[ParsedNote], str]:
    """Return the text and notes of `file`, and the version to record. An empty version forces another read."""
    if secret := find_secret(file.name):
        return "", [QuarantinedNote(reason=f"its name holds {secret}")], file.version
    if file.error:
        return "", [make_unreadable_note(file.error)], ""
    if file.size > MAX_NOTE_FILE_BYTES:
        return "", [make_unreadable_note("the file is over 1 MB. Split it.")], file.version
    try:
        text = decode_text(file.read_bytes(project), "it").text
    except OSError as error:
        return "", [make_unreadable_note(f"it cannot be read: {error.strerror}.")], ""
    except DreamdError as error:
        return "", [make_unreadable_note(str(error))], file.version
    if file.is_source and file.name.endswith("/MEMORY.md"):
        text = _extract_index_facts(text)
    return text, parse_notes(text, is_source=file.is_source), file.version


def _extract_index_facts(text: str) -> str:
    """Return the facts in a source's index, without the lines that list other files."""
    memory = Memory("", {"MEMORY.md": text.encode()})
    facts = [entry for entry in memory.list_entries("MEMORY.md") if not entry.is_private]
    if facts and memory.index and not any(index_entry.is_listing for index_entry in memory.index.entries):
        return text
    return "".join(f"## {': '.join(entry.headings) or 'Notes'}\n{entry.raw}\n" for entry in facts)


def _get_capture_time(project: Project, file: NoteFile) -> str:
    """Return the default timestamp for the notes in `file`. A daily log has its date in its name."""
    write_time = min(file.get_write_time(project), clock.get_now())
    date = clock.parse_log_date(file.name)
    if date and date < write_time.date().isoformat():
        return datetime.fromisoformat(date).astimezone().isoformat()
    return write_time.isoformat()


def _create_marker(inbox_path: Path) -> None:
    marker = inbox_path / _MARKER_NAME
    with suppress(OSError):  # in a read-only inbox, a deletion then withdraws nothing
        # git must clean the marker with the notes, yet never list it. It does not list an empty directory.
        if is_ignored(Git(inbox_path), _MARKER_NAME):
            marker.touch()
        elif not marker.is_dir():
            marker.unlink(missing_ok=True)
            marker.mkdir()


def _escape_pattern(name: str) -> str:
    """Return a gitignore pattern for `name`, with wildcards in place of line breaks and of a secret."""
    if find_secret(name):
        name = name[:_UNMASKED_CHARACTERS] + re.sub("[^/]", "\n", name[_UNMASKED_CHARACTERS:])
    return re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", name))
