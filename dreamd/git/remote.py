"""Fetches and pushes. Only a memory with `push = true` uses the network."""

import re
from collections.abc import Mapping, Sequence

from dreamd.git.objects import RefMoves
from dreamd.git.runner import Git


def get_cached_default_branch(git: Git) -> str:
    """Return origin's default branch as of the last clone or `remote set-head`. It is empty if unknown."""
    return (git.try_run("symbolic-ref", "--short", "refs/remotes/origin/HEAD") or "").removeprefix("origin/")


def fetch_default_branch(git: Git, remote: str) -> str | None:
    """Ask `remote` for its default branch."""
    match = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", git.try_run("ls-remote", "--symref", remote, "HEAD") or "")
    return match[1] if match else None


def get_push_url(git: Git, remote: str) -> str | None:
    return git.try_run("remote", "get-url", "--push", "--", remote)


def list_remote_refs(git: Git, remote: str, refs: Sequence[str]) -> set[str]:
    """Return those of `refs` that `remote` has."""
    return {line.split()[1] for line in git.run_for_text("ls-remote", "--", remote, *refs).splitlines()}


def fetch_refs(git: Git, remote: str, local_refs: Mapping[str, str]) -> None:
    """`local_refs` maps each remote ref to the local ref that is set to it."""
    options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
    refspecs = [f"+{source}:{target}" for source, target in local_refs.items()]
    git.run_for_text("fetch", *options, "--", remote, *refspecs)


def push_refs(git: Git, remote: str, moves: RefMoves) -> None:
    """Apply `moves` on `remote`, atomically."""
    options = ("--quiet", "--atomic", "--no-follow-tags", "--recurse-submodules=no")
    leases = [f"--force-with-lease={ref}:{old or ''}" for ref, (old, _) in moves.items()]
    refspecs = [f"{new or ''}:{ref}" for ref, (_, new) in moves.items()]
    git.run_for_text("push", *options, *leases, "--", remote, *refspecs)
