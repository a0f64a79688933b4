"""Finds a repository with its memory directory, base branch and settings, and loads its memory."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from dreamd.config import (
    REPO_FILE,
    Registration,
    RepoSettings,
    Settings,
    load_repo_settings,
    load_settings,
    normalise_repo_path,
)
from dreamd.errors import DreamdError
from dreamd.git.objects import TreeEntry, list_tree, list_tree_directories, read_blobs, read_refs, resolve_commit
from dreamd.git.remote import get_cached_default_branch
from dreamd.git.runner import Git
from dreamd.git.worktree import (
    Worktree,
    get_current_branch,
    is_ignored,
    list_uncommitted_files,
    list_worktrees,
    locate_repository,
)
from dreamd.memory.snapshot import MAX_TOPIC_BYTES, Memory, is_memory_path
from dreamd.paths import get_config_path, get_global_repo_path
from dreamd.storage import hold_lock, load_json
from dreamd.text import make_slug

SUFFIXES_FILE = "dreamd/memories.json"  # in the git directory
# Claude Code asks before each write under .claude/, and Codex's sandbox forbids one under .agents/ or .codex/.
# Serena would offer an inbox among its memories to agents, unreviewed.
_DIRECTORIES_WITHOUT_INBOX = (".claude", ".agents", ".codex", ".serena")

_SHARED_DIRECTORIES = ("memory", ".claude/memory", "memory-bank", ".memory", "docs/memory", ".agents/memory")
# Serena, and each of Claude Code's subagents, keeps a memory of its own.
_TOOL_DIRECTORIES = (".serena/memories", ".claude/agent-memory/*")


@dataclass(frozen=True)
class Project:
    git: Git  # runs in the working tree that the user is in
    common_directory: Path  # the git directory that all working trees share
    memory_directory: str
    base: str
    settings: Settings
    registration: Registration
    repo_settings: RepoSettings
    suffix: str = ""  # separates a second memory's notes, branch and log from the first one's

    @property
    def root(self) -> Path:
        return self.git.directory

    @property
    def state_directory(self) -> Path:
        return self.common_directory / f"dreamd{self.suffix}"

    @property
    def log_ref(self) -> str:
        return f"refs/dreamd/log{self.suffix}"

    @property
    def drafts_directory(self) -> Path:
        return self.state_directory / "drafts"

    @property
    def run_lock(self) -> Path:
        return self.state_directory / "dream.lock"

    @property
    def is_registered(self) -> bool:
        return self.registration in self.settings.memories

    @cached_property
    def inbox(self) -> str:
        if self.repo_settings.inbox:
            inbox = normalise_repo_path(self.repo_settings.inbox, "inbox")
            # Merged notes are deleted from the inbox, so a repository may not point it at its own documents.
            if "inbox" not in PurePosixPath(inbox).name.lower():
                cause = f"{REPO_FILE}: inbox = {inbox!r} is not an inbox."
                raise DreamdError(cause, "Put 'inbox' in the directory's name.")
            return inbox + self.suffix
        if self.memory_directory.partition("/")[0] in _DIRECTORIES_WITHOUT_INBOX:
            return f".dreamd/inbox{self.suffix}"
        return self.get_repo_path("inbox")

    @property
    def inboxes(self) -> list[str]:
        """Where notes are read from. An inbox in the memory directory counts even if `remember` uses another."""
        if self.repo_settings.inbox:
            return [self.inbox]
        return list(dict.fromkeys((self.inbox, self.get_repo_path("inbox"))))

    @property
    def local_branch(self) -> str:
        return f"dream/review{self.suffix}"

    @property
    def shared_branch(self) -> str:
        email = self.git.get_config("user.email") or os.environ.get("USER", "")
        return f"dream/{make_slug(email.partition('@')[0]) or 'user'}{self.suffix}"

    @property
    def branch(self) -> str:
        return self.shared_branch if self.registration.push else self.local_branch

    @property
    def max_changes(self) -> int:
        return min(self.settings.max_changes, self.repo_settings.max_changes or self.settings.max_changes)

    def hold_ingest_lock(self) -> AbstractContextManager[None]:
        return hold_lock(self.state_directory / "intake.lock", "intake", wait=True)

    def get_repo_path(self, path_in_memory: str) -> str:
        return str(PurePosixPath(self.memory_directory, path_in_memory))

    def list_working_trees(self) -> list[tuple[Path, str | None]]:
        """Return each working tree's root and HEAD."""
        return [(self.get_worktree_path(worktree), worktree.head) for worktree in list_worktrees(self.git)]

    def get_worktree_path(self, worktree: Worktree) -> Path:
        # For a submodule, git lists the git directory in place of the working tree.
        return self.root if worktree.path == self.common_directory else worktree.path

    def get_real_directory(self, worktree: Path, directory: str) -> Path:
        path = worktree / directory
        if path.resolve() != worktree.resolve() / directory:
            raise DreamdError(f"{path} is reached through a symbolic link.", "Replace the link with a real directory.")
        return path

    def get_tips(self, refs: Mapping[str, str]) -> tuple[str | None, str | None]:
        """Return the commits of the base branch and of its upstream, from the result of `read_refs`."""
        base_ref = f"refs/heads/{self.base}"
        return refs.get(base_ref), refs.get(f"{base_ref}@{{upstream}}") or refs.get(f"refs/remotes/origin/{self.base}")

    def get_base_tip(self) -> str | None:
        return resolve_commit(self.git, f"refs/heads/{self.base}")

    def get_upstream_tip(self) -> str | None:
        return self.get_tips(read_refs(self.git))[1]

    def get_approved_tip(self) -> str | None:
        """Return the commit of the base branch, or of its upstream in a clone that has not checked it out."""
        return self.get_base_tip() or self.get_upstream_tip()

    def require_approved_tip(self) -> str:
        if tip := self.get_approved_tip():
            return tip
        raise DreamdError(f"The base branch {self.base} has no commit.", "Run `dreamd init`.")

    def load_memory(self, commit: str) -> Memory:
        files = self.list_memory_files(commit)
        other_paths = self._list_tree(commit).keys() - files.keys()
        return Memory.from_files(self.memory_directory, self.read_files(files), other_paths)

    def load_approved_memory(self) -> Memory:
        """Load the base branch's memory. A feature branch has an old copy, and the working tree an unreviewed one."""
        return self.load_memory(self.require_approved_tip())

    def load_working_tree_memory(self) -> Memory:
        top = self.get_real_directory(self.root, self.memory_directory)
        files, other_paths = {}, []
        for directory, subdirectories, names in top.walk():
            is_recursive = self.memory_directory != "."
            subdirectories[:] = [name for name in subdirectories if is_recursive and not name.startswith(".")]
            for file in map(directory.joinpath, names):
                path = file.relative_to(top).as_posix()
                if file.is_file(follow_symlinks=False) and self._is_memory_file(path):
                    files[path] = file.read_bytes() if file.stat().st_size <= MAX_TOPIC_BYTES else None
                else:
                    other_paths.append(path)
        return Memory.from_files(self.memory_directory, files, other_paths)

    def list_memory_files(self, commit: str) -> dict[str, TreeEntry]:
        """Return the topics, the index and the archive, by their paths in the memory directory."""
        files = self._list_tree(commit)
        return {path: file for path, file in files.items() if file.is_regular and self._is_memory_file(path)}

    def read_files(self, files: dict[str, TreeEntry]) -> dict[str, bytes | None]:
        """Return the contents by path, with None for a file that is over the size limit."""
        blob_ids = {path: file.sha for path, file in files.items() if file.size <= MAX_TOPIC_BYTES}
        return dict.fromkeys(files) | dict(zip(blob_ids, read_blobs(self.git, list(blob_ids.values())), strict=True))

    def _list_tree(self, commit: str) -> dict[str, TreeEntry]:
        files = list_tree(self.git, commit, self.memory_directory)
        return {path.removeprefix(f"{self.memory_directory}/"): file for path, file in files.items()}

    def _is_memory_file(self, path: str) -> bool:
        return is_memory_path(path, self.memory_directory) and not self.get_repo_path(path).startswith(f"{self.inbox}/")


def open_project(
    start: Path, *, directory: str | None = None, base: str | None = None, may_be_new: bool = False
) -> Project:
    """Open the project that contains `start`. A clone that was never registered works too, if it has a memory."""
    if not start.is_dir():
        raise DreamdError(f"{start} does not exist.", _format_registration_fix())
    root, common_directory = locate_repository(Git(start))
    git, settings, repo_settings = Git(root), load_settings(), load_repo_settings(root)
    registration = _find_registration(git, common_directory, settings)
    base = base or registration.base or _find_default_branch(git)
    configured_directory = directory or registration.memory or repo_settings.memory
    memory_directory = configured_directory or _find_default_directory(git, base)
    if not memory_directory and not may_be_new:
        raise DreamdError(f"{root} has no memory yet.", "Run `dreamd init`.")
    directory = normalise_repo_path(memory_directory or "memory", "memory")
    suffix = load_suffixes(common_directory).get(directory, "")
    return Project(git, common_directory, directory, base, settings, registration, repo_settings, suffix)


def open_global_project() -> Project:
    if not has_global_memory():
        raise DreamdError("There is no global memory yet.", "Run `dreamd init --global`.")
    return open_project(get_global_repo_path())


def has_global_memory() -> bool:
    return (get_global_repo_path() / ".git").exists()


def find_global_project(project: Project) -> Project | None:
    """Return the global memory's project, unless it does not exist or is `project`."""
    return open_global_project() if has_global_memory() and not is_global_root(project.root) else None


def is_global_root(root: Path) -> bool:
    return root == get_global_repo_path().resolve()


def list_memory_roots() -> list[Path]:
    """Return the root of each registered memory in config order, and of the global one even if it is unregistered."""
    roots = [memory.root for memory in load_settings().memories]
    if has_global_memory():
        roots.append(get_global_repo_path().resolve())
    return list(dict.fromkeys(roots))


def open_project_at_root(root: Path) -> Project:
    """Open the project of a `list_memory_roots` item. `open_project` would fall back to an enclosing repository."""
    project = open_project(root)
    if project.root != root:
        raise DreamdError(f"{root} is not the root of a git repository.", _format_registration_fix())
    project.require_approved_tip()
    return project


def load_suffixes(common_directory: Path) -> dict[str, str]:
    """Return each memory's suffix by its directory, in a repository where `init` has switched between memories."""
    return load_json(common_directory / SUFFIXES_FILE, dict[str, str], {})


def is_another_memory(project: Project, directory: str) -> bool:
    """Return whether `directory` has a committed memory of its own, and is not just the project's former one."""
    tip = project.get_approved_tip()
    if not tip or directory == project.memory_directory:
        return False
    memory = replace(project, memory_directory=directory).load_memory(tip)
    if directory == "." and not memory.index_path:  # the repository's own documents
        return False
    repo_paths = map(memory.get_repo_path, [memory.index_path] if memory.index_path else memory.live_paths)
    paths = [path for path in repo_paths if not path.startswith(f"{project.memory_directory}/")]
    # A move need not be committed yet.
    deleted_paths = {path for path in list_uncommitted_files(project.git, paths) if not (project.root / path).exists()}
    return not deleted_paths.issuperset(paths)


def find_memory_directories(root: Path) -> list[str]:
    """Return each conventional memory directory under `root` that contains markdown."""
    directories = [*sorted(root.glob(pattern)) for pattern in (*_SHARED_DIRECTORIES, *_TOOL_DIRECTORIES)]
    return [directory.relative_to(root).as_posix() for directory in directories if any(directory.rglob("*.md"))]


def _format_registration_fix() -> str:
    return f"Correct or remove its table in {get_config_path()}."


def _find_registration(git: Git, common_directory: Path, settings: Settings) -> Registration:
    """Return the config's table for any of the repository's working trees, or else one with the defaults."""
    roots = [git.directory]
    if common_directory.parent != git.directory or (common_directory / "worktrees").exists():
        listed_roots = [worktree.path.resolve() for worktree in list_worktrees(git)]
        roots = listed_roots if git.directory in listed_roots else roots + listed_roots
    return next((memory for memory in settings.memories if memory.root in roots), Registration(repo=str(roots[0])))


def _find_default_branch(git: Git) -> str:
    refs = read_refs(git)
    names = [name for name in ("main", "master") if refs.keys() & {f"refs/heads/{name}", f"refs/remotes/origin/{name}"}]
    if branch := get_cached_default_branch(git) or next(iter(names), None) or get_current_branch(git):
        return branch
    raise DreamdError("No branch is checked out, and none is named main.", "Run `dreamd init --base BRANCH`.")


def _find_default_directory(git: Git, base: str) -> str | None:
    """Return the repository's existing memory directory. One that every agent shares is preferred."""
    directories = find_memory_directories(git.directory)
    if shared_directories := [name for name in directories if name in _SHARED_DIRECTORIES]:
        return max(shared_directories, key=lambda name: (git.directory / name / "MEMORY.md").exists())
    if (git.directory / "MEMORY.md").is_file():
        return "."
    # A feature branch may be older than the memory, and a sparse checkout may leave it out.
    for patterns in (_SHARED_DIRECTORIES, _TOOL_DIRECTORIES):
        paths = [pattern.removesuffix("*") for pattern in patterns]
        if committed_directories := list_tree_directories(git, f"refs/heads/{base}", paths):
            return committed_directories[0]
    return next((name for name in directories if not is_ignored(git, name)), None)  # an ignored one cannot be reviewed
