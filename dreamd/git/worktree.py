"""Reads and changes working trees and their indexes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dreamd.git.runner import Git, GitError, GitKilledError, NotARepositoryError


class Worktree(NamedTuple):
    path: Path
    head: str | None
    branch: str | None


def locate_repository(git: Git) -> tuple[Path, Path]:
    """Return the root of the working tree, and the git directory that all working trees share."""
    arguments = ("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    status, stdout, stderr = git.execute(*arguments, env={"LC_ALL": "C"})
    # git exits with 128 for every cause, so only the untranslated message identifies this one.
    if status and "not a git repository" in stderr:
        raise NotARepositoryError(
            f"{git.directory.resolve()} is not in a git repository.", "Run `git init`, then `dreamd init`."
        )
    if status:
        raise GitError(
            f"git cannot open {git.directory}: {stderr.strip()}",
            "Run dreamd in a working tree, or name one with -C.",
        )
    root, common = os.fsdecode(stdout).splitlines()
    return Path(root).resolve(), Path(common).resolve()


def init_repository(git: Git) -> None:
    git.run_for_text("init", "--quiet", "--initial-branch=main")


def disable_signing(git: Git) -> None:
    git.run_for_text("config", "commit.gpgsign", "false")


def list_worktrees(git: Git) -> list[Worktree]:
    worktrees = []
    for record in git.run_for_text("worktree", "list", "--porcelain", "-z").split("\0\0")[:-1]:
        fields = {key: value for key, _, value in (line.partition(" ") for line in record.split("\0"))}
        if "bare" not in fields and "prunable" not in fields:
            head = fields.get("HEAD", "")
            worktrees.append(
                Worktree(Path(fields["worktree"]), head if head.strip("0") else None, fields.get("branch"))
            )
    return worktrees


def find_worktree_using(git: Git, branch: str) -> Worktree | None:
    """Return where `branch` is checked out, being rebased or being bisected. Moving it would corrupt that work."""
    for worktree in list_worktrees(git):
        if worktree.branch == f"refs/heads/{branch}":
            return worktree
        if not worktree.branch and (git_directory := Git(worktree.path).try_run("rev-parse", "--absolute-git-dir")):
            for name in ("rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"):
                path = Path(git_directory, name)
                if path.is_file() and path.read_text().strip().removeprefix("refs/heads/") == branch:
                    return worktree
    return None


def get_current_branch(git: Git) -> str | None:
    return git.try_run("symbolic-ref", "--short", "HEAD")


def is_on_branch(git: Git, branch: str) -> bool:
    return git.try_run("symbolic-ref", "HEAD") == f"refs/heads/{branch}"


def is_ignored(git: Git, path: str) -> bool:
    stdin = os.fsencode(f"./{path}\0./{path}/\0")
    return git.execute("check-ignore", "-z", "--stdin", stdin=stdin, env={"GIT_LITERAL_PATHSPECS": "0"})[0] == 0


def list_tracked_files(git: Git, paths: Sequence[str]) -> list[str]:
    return git.run_for_paths("ls-files", "--", *paths)


def list_unignored_files(git: Git, paths: Sequence[str] = ()) -> list[str]:
    return git.run_for_paths("ls-files", "--cached", "--others", "--exclude-standard", "--", *paths)


def list_sparse_excluded(git: Git, paths: Sequence[str]) -> list[str]:
    """Return the tracked files that a sparse checkout does not have on disk."""
    records = git.run_for_paths("ls-files", "-t", "--", *paths)
    return [record.removeprefix("S ") for record in records if record.startswith("S ")]


def list_uncommitted_files(git: Git, paths: Sequence[str]) -> list[str]:
    """Return those of `paths` that are modified, staged, untracked or ignored."""
    if not paths:
        return []
    options = ("--porcelain", "--no-renames", "--untracked-files=all", "--ignored")
    listed = {record[3:] for record in git.run_for_paths("status", *options, "--", *paths)}
    return [path for path in paths if path in listed]


def check_out_file(git: Git, path: str) -> None:
    git.run_for_text("checkout-index", "--", path)


def commit_paths(git: Git, paths: Sequence[str], message: str) -> None:
    """Commit only `paths`. Other staged changes stay staged."""
    git.run_for_text("add", "--", *paths)
    git.run_for_text("commit", "--quiet", "--message", message, "--", *paths, env=git.identity)


def fast_forward_head(git: Git, commit: str) -> None:
    options = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-squash", "--quiet")
    try:
        git.run_for_text("merge", *options, commit)
    except GitKilledError:
        lock_path = git.run_for_text("rev-parse", "--path-format=absolute", "--git-path", "index.lock")
        Path(lock_path).unlink(missing_ok=True)
        raise


def restore_files(git: Git, paths: Sequence[str]) -> None:
    """Reset `paths` to HEAD, on disk and in the index."""
    if not paths:
        return
    for path in paths:  # first, since that frees disk space
        (git.directory / path).unlink(missing_ok=True)
    git.run_for_text("reset", "--quiet", "HEAD", "--", *paths)
    if tracked_paths := list_tracked_files(git, paths):
        git.run_for_text("checkout-index", "--index", "--force", "--", *tracked_paths)
