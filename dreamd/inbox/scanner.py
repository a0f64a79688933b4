"""List the note files in the base branch's inbox, the configured sources and every working tree's inbox."""

import glob
import os
import stat
from bisect import bisect_right
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.git.history import get_last_change_time
from dreamd.git.objects import list_tree, read_blobs
from dreamd.inbox.models import MAX_NOTE_FILE_BYTES
from dreamd.project import Project
from dreamd.secrets.scanner import mask_secret_name
from dreamd.text import escape_invisible, make_short_id

MAX_INBOX_FILES = 10_000
MAX_INBOX_BYTES = 20_000_000
INBOX_LIMIT_ERROR = (
    f"the inbox is over the limit of {MAX_INBOX_FILES:,} files or {MAX_INBOX_BYTES // 10**6} MB. "
    "Its largest files wait until the other notes are approved."
)
BASE_INBOX = "base"
_SOURCE_INBOX = "source"
_MAX_DEPTH = 16
_NOTE_SUFFIXES = (".md", ".markdown", ".mdx", ".mdown", ".txt")
_IGNORED_SUFFIXES = ("~", ".swp", ".swo", ".swx", ".tmp", ".bak", ".orig", "thumbs.db", "desktop.ini")

_list_commit_tree = lru_cache(maxsize=16)(list_tree)  # called for each file, and only with a commit id


@dataclass(frozen=True)
class NoteFile:
    inbox: str  # "base", "source", or a working tree relative to the git directory, so that the repository can move
    name: str  # relative to the inbox, or the full path of a source
    version: str = ""  # changes whenever the content does
    size: int = 0
    head: str | None = None  # the commit that the inbox belongs to
    path: Path | None = None  # None for a file that is read from `head`
    mtime: float = 0
    directory: str = ""  # the inbox, relative to the repository root
    error: str | None = None  # why the file is not read

    @property
    def inbox_id(self) -> str:
        return make_short_id(self.inbox, self.directory) if self.path else BASE_INBOX

    @property
    def inbox_path(self) -> Path | None:
        return self.path.parents[self.name.count("/")] if self.path and not self.is_source else None

    @property
    def repo_path(self) -> str:
        return f"{self.directory}/{self.name}"

    @property
    def is_source(self) -> bool:
        return self.inbox == _SOURCE_INBOX

    @cached_property
    def key(self) -> str:
        # Hashed, because a file name can contain a secret.
        return make_short_id(self.inbox, self.name) + make_short_id(self.inbox, self.name, 2)

    def format_path(self, project: Project) -> str:
        """Return the path for a message, with secrets masked."""
        path = self.path or project.root / self.directory / self.name
        if path.is_relative_to(project.root):
            path = path.relative_to(project.root)
        return escape_invisible("/".join(map(mask_secret_name, str(path).split("/"))))

    def read_bytes(self, project: Project) -> bytes:
        if self.path is None:
            return read_blobs(project.git, [self.version])[0]
        # A link or a pipe may have replaced the file since it was listed.
        safe_flags = os.O_NOFOLLOW | os.O_NONBLOCK
        with open(self.path, "rb", opener=lambda name, flags: os.open(name, flags | safe_flags)) as file:
            return file.read(self.size)

    def get_write_time(self, project: Project) -> datetime:
        if self.path or not self.head:
            return datetime.fromtimestamp(self.mtime).astimezone()
        return get_last_change_time(project.git, self.head, self.repo_path)

    def is_unchanged(self) -> bool:
        return self.path is not None and self.path.exists() and _format_version(self.path.lstat()) == self.version

    def is_committed(self, project: Project) -> bool:
        return self.head is not None and self.repo_path in _list_commit_tree(project.git, self.head, self.directory)


def list_note_files(project: Project) -> tuple[list[NoteFile], dict[str, Path]]:
    """Return all note files, and the path of each inbox on disk by its `inbox_id`."""
    upstream_tip = project.get_upstream_tip() if project.registration.push else None
    base_tip = upstream_tip or project.get_base_tip()
    files = list_committed_files(project, base_tip) if base_tip else []
    files += _apply_limits(list(_iter_source_files(project)))
    inbox_paths = {}
    for tree, head in project.list_working_trees():
        for directory in project.inboxes:
            inbox = _make_inbox_name(project, os.path.relpath(tree, project.common_directory), directory)
            inbox_path = project.get_real_directory(tree, directory)
            inbox_paths[make_short_id(inbox, directory)] = inbox_path
            inbox_files = (_stat_file(inbox, name, path, directory, head) for name, path in _iter_files(inbox_path))
            files += _apply_limits([file for file in inbox_files if file])
    return files, inbox_paths


def list_committed_files(project: Project, commit: str) -> list[NoteFile]:
    files = []
    for directory in project.inboxes:
        inbox = _make_inbox_name(project, BASE_INBOX, directory)
        for path, blob in _list_commit_tree(project.git, commit, directory).items():
            name = path.removeprefix(f"{directory}/")
            if not _is_ignored_name(name):
                error = _find_type_error(name, is_regular=blob.is_regular)
                files.append(NoteFile(inbox, name, blob.sha, blob.size, commit, directory=directory, error=error))
    return _apply_limits(files)


def get_rename_key(version: str) -> str:
    """Return "MTIME SIZE" from "MTIME-CTIME-SIZE", since a rename changes only ctime. A blob id is returned as is."""
    return " ".join(version.split("-")[::2])


def _format_version(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_size}"


def _make_inbox_name(project: Project, tree: str, directory: str) -> str:
    """Omit the main inbox's `directory`, so that its file keys survive a move of the memory."""
    return tree if directory == project.inbox else f"{tree}\0{directory}"


def _is_ignored_name(name: str) -> bool:
    """Return whether `name` is hidden, a README, or an editor's swap, lock or backup file."""
    parts = name.lower().split("/")
    is_hidden = any(part.startswith((".", "#", "~$")) for part in parts)
    return is_hidden or parts[-1].endswith(_IGNORED_SUFFIXES) or parts[-1] == "readme.md"


def _find_type_error(name: str, *, is_regular: bool) -> str | None:
    if not is_regular:
        return "it is a link or a special file, which dreamd does not open. Put a copy in its place."
    if not name.lower().endswith(_NOTE_SUFFIXES):
        return "its name does not end in .md or .txt. Rename it if it is a note."
    return None


def _iter_files(directory: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Yield each file's name and path. A subdirectory that is too deep or cannot be listed is yielded itself."""
    try:
        children = sorted(os.scandir(directory), key=lambda child: child.name)
    except FileNotFoundError:
        return
    except OSError as error:
        if not prefix:
            raise DreamdError(f"Cannot read {directory}: {error.strerror}.", "Give dreamd access to it.") from None
        yield prefix.rstrip("/"), directory
        return
    for child in children:
        is_directory = child.is_dir(follow_symlinks=False) and not child.name.startswith(".")
        if is_directory and prefix.count("/") < _MAX_DEPTH:
            yield from _iter_files(Path(child.path), f"{prefix}{child.name}/")
        elif not _is_ignored_name(prefix + child.name):
            yield prefix + child.name, Path(child.path)


def _stat_file(inbox: str, name: str, path: Path, directory: str = "", head: str | None = None) -> NoteFile | None:
    """Return the note file at `path`, or None if it was deleted since it was listed."""
    make_file = partial(NoteFile, inbox, name, head=head, path=path, directory=directory)
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    except OSError as error:
        return make_file(error=f"it cannot be read: {error.strerror}.")
    type_error = _find_type_error(name, is_regular=stat.S_ISREG(status.st_mode))
    if stat.S_ISDIR(status.st_mode):
        type_error = f"it cannot be listed, or is over {_MAX_DEPTH} directories deep. Move its notes into the inbox."
    return make_file(_format_version(status), status.st_size, mtime=status.st_mtime, error=type_error)


def _iter_source_files(project: Project) -> Iterator[NoteFile]:
    paths: set[Path] = set()
    for source in project.registration.sources:
        pattern = project.registration.root / Path(source).expanduser()
        matches = [Path(match) for match in glob.iglob(str(pattern), recursive=True)]  # noqa: PTH207
        if pattern.is_dir():
            paths.update(path for _, path in _iter_files(pattern))
        elif pattern.exists():  # an explicit path is read even if it is a README
            paths.add(pattern)
        elif not matches:
            error = "this source matches no file. Correct it in your config."
            yield NoteFile(_SOURCE_INBOX, str(pattern), "no match", path=pattern, error=error)
        paths.update(path for path in matches if not path.is_dir() and not _is_ignored_name(path.name))
    memory_path = project.registration.root / project.memory_directory
    for path in sorted(paths):
        is_in_memory = project.memory_directory != "." and path.is_relative_to(memory_path)  # a wide pattern's match
        if not is_in_memory and (file := _stat_file(_SOURCE_INBOX, str(path), path)):
            yield file


def _apply_limits(files: list[NoteFile]) -> list[NoteFile]:
    """Defer the largest files of an inbox that exceeds the limits, so that they block no other note."""
    readable_files = sorted((file for file in files if not file.error), key=lambda file: (file.size, file.name))
    total_sizes = list(accumulate(file.size for file in readable_files if file.size <= MAX_NOTE_FILE_BYTES))
    accepted_count = min(bisect_right(total_sizes, MAX_INBOX_BYTES), MAX_INBOX_FILES)
    deferred_files = set(readable_files[accepted_count : len(total_sizes)])
    return [replace(file, error=INBOX_LIMIT_ERROR) if file in deferred_files else file for file in files]
