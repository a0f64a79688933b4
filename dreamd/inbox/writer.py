"""Write a note to the inbox, and delete the inbox files whose notes are all merged or withdrawn."""

import re
import secrets
from collections.abc import Mapping, Set
from contextlib import suppress
from copy import replace

import msgspec

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.git.runner import Git
from dreamd.git.worktree import check_out_file, list_sparse_excluded, list_tracked_files
from dreamd.inbox.ingest import IngestResult, exclude_quarantined_files, ingest_notes, scan_inbox
from dreamd.inbox.models import Note, ParsedNote, QuarantinedNote
from dreamd.inbox.parser import format_note_file, parse_notes
from dreamd.inbox.scanner import NoteFile, list_committed_files
from dreamd.inbox.store import FileState, NoteStore, Withdrawal, identify_quarantined_note, make_note_id
from dreamd.migrations import decode_stored_text
from dreamd.project import Project
from dreamd.storage import write_atomic
from dreamd.text import split_plain_words

_GENERATED_FIELD = re.compile(r'^(?:created|split): "[^" ]*"$', re.MULTILINE)  # as `format_note_file` writes it


def write_note(project: Project, text: str, **fields: str) -> ParsedNote:
    now = clock.get_now()
    content = format_note_file(text, now, fields)
    (note,) = parse_notes(content)
    if isinstance(note, QuarantinedNote) and note.is_unreadable:
        raise DreamdError(note.reason[0].upper() + note.reason[1:])
    inbox_path = project.get_real_directory(project.root, project.inbox)
    if not inbox_path.exists():
        _create_inbox(project)
    stem = f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
    name = _prepare_quarantine(project, stem) if isinstance(note, QuarantinedNote) else f"{stem}.md"
    path = inbox_path / name
    write_atomic(path, content.encode("utf-8", "replace"), 0o600)
    try:
        ingest_result = ingest_notes(project)
    except DreamdError as error:
        raise DreamdError(f"The note is saved in {path}, but: {error.cause}", error.fix) from None
    except OSError:
        # In Codex's sandbox .git is read-only. Return the id that the next ingest outside it will assign.
        file = NoteFile("", name, directory=project.inbox)
        if isinstance(note, QuarantinedNote):
            return identify_quarantined_note(project, file, note, 0)
        return replace(note, id=make_note_id(project, file, note))
    state = next(state for file, state in ingest_result.files.items() if file.path == path)
    if state.quarantined:
        return state.quarantined[0]
    return NoteStore(project).get_note(state.notes[0]) or note


def list_recent_notes(project: Project, limit: int) -> list[Note]:
    """Return the last `limit` ingested notes that still have files, in any review state, without running git."""
    store = NoteStore(project)
    note_ids = [*state.notes for state in store.load_file_states().values()]
    return list(store.iter_notes(note_ids[-limit:]))


def update_withdrawals(project: Project, reasons: Mapping[str, Withdrawal | None]) -> None:
    """Record the withdrawal reason for each note id in `reasons`. None cancels a withdrawal."""
    store = NoteStore(project)
    with project.hold_ingest_lock():
        withdrawals = {**store.load_withdrawals(), **reasons}
        store.save_withdrawals({note_id: reason for note_id, reason in withdrawals.items() if reason})


def list_finished_committed_files(
    project: Project, ingest_result: IngestResult, commit: str, finished_ids: Set[str]
) -> list[str]:
    """Return the inbox files in `commit` whose notes are all in `finished_ids` or withdrawn on request."""
    finished_ids = finished_ids | ingest_result.withdrawn_on_request
    committed_versions = {(file.key, file.version) for file in list_committed_files(project, commit)}
    return [
        file.repo_path
        for file, state in ingest_result.files.items()
        if (file.key, file.version) in committed_versions and _is_finished(state, finished_ids)
    ]


def delete_merged_files(project: Project, ingest_result: IngestResult, merged_ids: Set[str]) -> None:
    """Delete each unchanged inbox file whose notes are all in `merged_ids` or withdrawn on request."""
    withdrawn_ids = ingest_result.withdrawn_on_request
    finished_ids = merged_ids | withdrawn_ids
    files = {
        file: state
        for file, state in ingest_result.files.items()
        if file.inbox_path and _is_finished(state, finished_ids)
    }
    obsolete_keys = {key for key, state in ingest_result.missing_files.items() if _is_finished(state, finished_ids)}
    if not files and not obsolete_keys:
        return
    trees = [tree for tree, _ in project.list_working_trees()]
    tracked_paths = {tree / name for tree in trees for name in list_tracked_files(Git(tree), project.inboxes)}
    store = NoteStore(project)
    with project.hold_ingest_lock():
        for file, state in files.items():
            # A run deletes a tracked file in its commit, but another clone may ingest a withdrawn one before that.
            is_deleted_by_commit = file.path in tracked_paths and not _is_finished(state, withdrawn_ids)
            if file.path and not is_deleted_by_commit and file.is_unchanged():
                with suppress(PermissionError):  # its notes are recorded as finished, so the file is harmless
                    _back_up_unparsed_text(store, state, file.read_bytes(project))
                    file.path.unlink()
                    obsolete_keys.add(file.key)
        states = store.load_file_states()
        store.save_file_states({key: state for key, state in states.items() if key not in obsolete_keys})


def _create_inbox(project: Project) -> None:
    """Create the inbox's .gitignore in a working tree that lacks the inbox, without changing a tracked file."""
    ignore_file = f"{project.inbox}/.gitignore"
    tracked_files = list_tracked_files(project.git, [project.inbox])
    if not tracked_files:
        write_atomic(project.root / ignore_file, b"*\n")
    elif ignore_file in tracked_files and not list_sparse_excluded(project.git, [ignore_file]):
        # It was deleted. If a sparse checkout omits it, git reads it from the index.
        check_out_file(project.git, ignore_file)


def _prepare_quarantine(project: Project, stem: str) -> str:
    """Return a name in the inbox for a quarantined note, and make git ignore it."""
    try:
        exclude_quarantined_files(project, scan_inbox(project).files)
    except OSError:
        # With .git read-only, a directory that ignores itself has the same effect.
        write_atomic(project.get_real_directory(project.root, f"{project.inbox}/held") / ".gitignore", b"*\n")
        return f"held/{stem}.held.md"
    return f"{stem}.held.md"


def _back_up_unparsed_text(store: NoteStore, state: FileState, data: bytes) -> None:
    """Save a file's `data` if it has words that none of its notes has, such as another tool's block."""
    fields = [*msgspec.to_builtins(note).items() for note in store.iter_notes(state.notes)]
    stored_words = {*split_plain_words(f"{name} {value}") for name, value in fields if isinstance(value, str)}
    text = _GENERATED_FIELD.sub("", decode_stored_text(data, "it").text)
    if not stored_words.issuperset(split_plain_words(text)):
        store.save_file_copy(state.notes[0], data)


def _is_finished(state: FileState, finished_ids: Set[str]) -> bool:
    return bool(state.notes) and not state.quarantined and all(note_id in finished_ids for note_id in state.notes)
