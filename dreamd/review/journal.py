"""Crash recovery for the two operations that git does not make atomic: moving several refs, and updating a checkout."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from dreamd.errors import DreamdError
from dreamd.git.history import list_changed_paths
from dreamd.git.objects import read_file_at, read_refs, resolve_commit, update_refs
from dreamd.git.runner import Git, GitError
from dreamd.git.worktree import (
    fast_forward_head,
    find_worktree_using,
    is_on_branch,
    list_uncommitted_files,
    restore_files,
)
from dreamd.project import Project
from dreamd.review.state import ReviewState
from dreamd.storage import load_json, save_json

_REF_JOURNAL = "moving.json"  # {ref: [old commit, new commit]}
_CHECKOUT_JOURNAL = "landing.json"  # [working tree, old commit, new commit]


def move_refs(review_state: ReviewState, targets: Mapping[str, str | None]) -> ReviewState:
    """Move each ref from its value in `review_state` to its target, or delete it for None. Return the new state.

    git locks all of the refs, but a full disk can stop it between two. `recover_ref_moves` then moves the rest.
    """
    project, old_refs = review_state.project, review_state.refs
    # The log moves first, so that nobody can approve or reject a proposal that it does not have.
    ordered_refs = sorted(targets, key=lambda ref: ref != project.log_ref)
    moves = {ref: (old_refs.get(ref), targets[ref]) for ref in ordered_refs if old_refs.get(ref) != targets[ref]}
    if not moves:
        return review_state
    with _write_journal(project.state_directory / _REF_JOURNAL, moves):
        try:
            update_refs(project.git, moves)
        except GitError as error:
            if not recover_ref_moves(project):
                raise DreamdError(error.cause, f"Nothing was changed. {error.fix}") from None
    return ReviewState(project, {ref: commit for ref, commit in {**old_refs, **targets}.items() if commit})


def has_interrupted_ref_moves(project: Project) -> bool:
    return (project.state_directory / _REF_JOURNAL).exists()


def recover_ref_moves(project: Project) -> bool:
    """Complete an interrupted `move_refs`. Return whether there was one that had moved a ref."""
    with _read_journal(project.state_directory / _REF_JOURNAL, dict[str, tuple[str | None, str | None]]) as moves:
        if not moves:
            return False
        refs = read_refs(project.git)
        completed = {ref: (old, new) for ref, (old, new) in moves.items() if refs.get(ref) == new}
        if not completed:
            return False
        remaining = {ref: move for ref, move in moves.items() if ref not in completed}
        if any(refs.get(ref) != old for ref, (old, _) in remaining.items()):
            # A person has acted on the old branch since. Roll the log back, so that what they never saw is pending.
            remaining = {ref: (new, old) for ref, (old, new) in completed.items() if ref == project.log_ref}
        try:
            update_refs(project.git, remaining)
        except GitError as error:
            raise DreamdError(error.cause, f"{error.fix} The next command then finishes this one's work.") from None
        return True


def advance_base(project: Project, old_commit: str, new_commit: str) -> None:
    """Fast-forward the base branch, and the working tree that has it checked out, if any."""
    worktree = find_worktree_using(project.git, project.base)
    if worktree is None:
        update_refs(project.git, {f"refs/heads/{project.base}": (old_commit, new_commit)})
        return
    if worktree.branch is None:
        raise DreamdError(f"{project.base} is being rebased in {worktree.path}.", "Finish that, then approve.")
    checkout = Git(project.get_worktree_path(worktree))
    paths = list_changed_paths(checkout, old_commit, new_commit)
    if edited_paths := list_uncommitted_files(checkout, paths):
        raise DreamdError(
            f"Approving would overwrite uncommitted edits to {', '.join(edited_paths)}.",
            "Commit or stash your work, then approve.",
        )
    with (
        _write_journal(project.state_directory / _CHECKOUT_JOURNAL, (str(checkout.directory), old_commit, new_commit)),
        TemporaryDirectory(dir=project.state_directory) as backup_directory,
    ):
        backups = _link_backups([checkout.directory / path for path in paths], Path(backup_directory))
        try:
            fast_forward_head(checkout, new_commit)
        except GitError:
            with suppress(DreamdError, OSError):  # if the disk is still full, the next approve or reject tries again
                if resolve_commit(checkout, "HEAD") != new_commit:
                    for path, backup in backups.items():
                        backup.replace(path)
                recover_checkout(project)
            raise


def recover_checkout(project: Project) -> None:
    """Restore the files that an interrupted `advance_base` wrote, except those that a person has edited since."""
    with _read_journal(project.state_directory / _CHECKOUT_JOURNAL, tuple[str, str, str]) as record:
        if not record:
            return
        directory, old_commit, new_commit = record
        checkout = Git(Path(directory))
        is_incomplete = resolve_commit(checkout, "HEAD") != new_commit
        if is_incomplete and resolve_commit(checkout, new_commit) and is_on_branch(checkout, project.base):
            paths = list_uncommitted_files(checkout, list_changed_paths(checkout, old_commit, new_commit))
            restore_files(checkout, [path for path in paths if _is_git_output(checkout, path, old_commit, new_commit)])


@contextmanager
def _write_journal(path: Path, record: object) -> Iterator[None]:
    """Keep `record` in `path` until the block succeeds. An exception or a crash leaves it for `_read_journal`."""
    save_json(path, record)
    yield
    path.unlink(missing_ok=True)


@contextmanager
def _read_journal[Record](path: Path, record_type: type[Record]) -> Iterator[Record | None]:
    """Yield the record that an interrupted operation left in `path`, and delete it once the block succeeds."""
    record: Record | None = load_json(path, record_type, None)
    yield record
    if record is not None:
        path.unlink()


def _link_backups(paths: list[Path], directory: Path) -> dict[Path, Path]:
    """Return a hard link to each of `paths`. git writes a new file, and restoring a link needs no disk space."""
    links = {}
    for index, path in enumerate(paths):
        with suppress(OSError):  # the file is new, or on another file system
            (directory / str(index)).hardlink_to(path)
            links[path] = directory / str(index)
    return links


def _is_git_output(checkout: Git, path: str, *commits: str) -> bool:
    """Return whether the file at `path` is missing, or is a prefix of its content in one of `commits`."""
    file = checkout.directory / path
    content = file.read_bytes().replace(b"\r", b"") if file.is_file() else b""
    return any(read_file_at(checkout, commit, path).replace(b"\r", b"").startswith(content) for commit in commits)
