"""Reversible edits to the files that `wire` manages. A text of None means that the file does not exist."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.git.worktree import list_sparse_excluded
from dreamd.integrations.jsonc import detect_newline
from dreamd.migrations import decode_stored_text
from dreamd.project import Project
from dreamd.storage import DecodedText, load_json, save_json, write_atomic


class ChangeSet:
    """Stages every edit before it writes any, so that a validation error leaves all files unchanged."""

    def __init__(self, project: Project, instruction_files: Collection[str]) -> None:
        self.root = project.root
        self._git = project.git
        self._instruction_paths = {self.root / name for name in instruction_files}
        self._staged_texts: dict[Path, str | None] = {}
        # Lists the directories that were empty before `wire`. Git tracks none of them, so no clone needs the list.
        self._state_path = project.state_directory / "empty-folders.json"

    def read_text(self, name: str) -> str | None:
        path = self.resolve_path(name)
        return self._staged_texts[path] if path in self._staged_texts else self._read_from_disk(path)

    def stage_text(self, name: str, text: str | None) -> None:
        self._staged_texts[self.resolve_path(name)] = text

    def resolve_path(self, name: str) -> Path:
        """Follow symlinks. An instruction file may link to another, and a settings file to one with its suffix."""
        link = self.root / name
        path = link.resolve()
        if not path.is_relative_to(self.root) or ".git" in path.relative_to(self.root).parts:
            raise DreamdError(f"{name} leads out of this repository's files.", "Replace the link with a copy.")
        is_same_type = (
            path in self._instruction_paths if link in self._instruction_paths else path.suffix == link.suffix
        )
        if not is_same_type or (os.path.lexists(path) and not path.is_file()):
            raise DreamdError(f"{name} is not a regular file of this repository.", "Replace it with one.")
        if not (parent := _find_existing_parent(path)).is_dir():
            raise DreamdError(f"{self.get_name(parent)} is not a directory, so {name} cannot be made.", "Move it away.")
        return path

    def get_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def write_files(self) -> list[str]:
        """Write the staged texts, and return the names of the files that changed."""
        changed_texts = {path: text for path, text in self._staged_texts.items() if text != self._read_from_disk(path)}
        for path in changed_texts:
            # A new file would replace a tracked one that a sparse checkout excludes.
            name = self.get_name(path)
            if not path.exists() and name in list_sparse_excluded(self._git, [name]):
                raise DreamdError(
                    f"{name} is outside the sparse checkout.", "Add its directory with `git sparse-checkout add`."
                )
        for path, text in changed_texts.items():
            if text is None:
                path.unlink()
                self._prune_directories(path.parent)
                continue
            if not any((parent := _find_existing_parent(path)).iterdir()):
                self._save_user_directories(self._load_user_directories() | {str(parent)})
            write_atomic(path, self._decode_file(path).encode_text(text))
        return list(map(self.get_name, changed_texts))

    def _decode_file(self, path: Path) -> DecodedText:
        return decode_stored_text(path.read_bytes(), self.get_name(path)) if path.exists() else DecodedText("")

    def _read_from_disk(self, path: Path) -> str | None:
        return self._decode_file(path).text if path.exists() else None

    def _prune_directories(self, directory: Path) -> None:
        """Remove `directory` and then its parents, while each is empty and was not created by the user."""
        while not any(directory.iterdir()):
            if str(directory) in (user_directories := self._load_user_directories()):
                self._save_user_directories(user_directories - {str(directory)})
                return
            directory.rmdir()
            directory = directory.parent

    def _load_user_directories(self) -> set[str]:
        return load_json(self._state_path, set[str], set())

    def _save_user_directories(self, directories: set[str]) -> None:
        self._state_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        save_json(self._state_path, sorted(directories))


def append_section(text: str | None, section: str) -> str:
    """Append `section` after a blank line.

    Preserve the presence or absence of a final newline, which also distinguishes an empty file from a new one.
    """
    if text is None:
        return section + "\n"
    if not text:
        return section
    newline = detect_newline(text)
    section = section.replace("\n", newline)
    return text + newline + section + newline if text.endswith(newline) else text + newline * 2 + section


def remove_section(text: str, section: re.Match[str]) -> str | None:
    """Reverse `append_section`."""
    newline = detect_newline(section[0])
    prefix, suffix = text[: section.start()], text[section.end() :]
    if not suffix:
        return prefix.removesuffix(newline * 2)
    if not prefix and suffix == newline:
        return None
    if prefix.endswith(newline * 2):
        prefix = prefix.removesuffix(newline)
    return prefix + suffix.removeprefix(newline)


def _find_existing_parent(path: Path) -> Path:
    return next(filter(os.path.lexists, path.parents))
