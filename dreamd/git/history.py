"""Queries the history: which commits exist, when they were made, and what they changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from dreamd.git.runner import Git, split_records


class Hunk(NamedTuple):
    date: str
    path: str
    removed: list[str]
    added: list[str]


class AddedFile(NamedTuple):
    commit: str
    parent: str
    path: str
    blob_id: str


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    return older == newer or git.try_run("merge-base", "--is-ancestor", older, newer) is not None


def is_referenced(git: Git, commit: str) -> bool:
    return bool(git.try_run("for-each-ref", "--count=1", f"--contains={commit}"))


def find_merge_base(git: Git, tip: str, others: Sequence[str]) -> str | None:
    return git.try_run("merge-base", tip, *others)


def list_commits(git: Git, tip: str, excluded: Sequence[str | None]) -> list[str]:
    """Return the commits that are reachable from `tip` and from none of `excluded`, newest first."""
    return git.run_for_text("rev-list", tip, "--not", *filter(None, excluded)).split()


def list_authors(git: Git, tip: str, excluded: str) -> list[str]:
    return list(dict.fromkeys(git.run_for_text("log", "--format=%an <%ae>", tip, f"^{excluded}").splitlines()))


def read_message_bodies(git: Git, revisions: Sequence[str]) -> bytes:
    """Return the bodies of the commit messages, oldest first."""
    return git.run_cached("log", "--reverse", "--format=%b", "--encoding=UTF-8", *revisions, "--", revisions=revisions)


def is_on_another_branch(git: Git, paths: Sequence[str]) -> bool:
    """Return whether a commit that HEAD lacks touches one of `paths`."""
    return bool(git.try_run("rev-list", "-1", "--branches", "--not", "HEAD", "--", *paths))


def list_changed_paths(git: Git, old: str, new: str, within: Sequence[str] = ()) -> list[str]:
    return git.run_for_paths("diff-tree", "-r", "--name-only", "--no-renames", old, new, "--", *within)


def list_added_paths(
    git: Git, tips: Sequence[str], excluded: Sequence[str], directories: Sequence[str] = ()
) -> list[str]:
    """Return the paths that the commits of `tips`, without those of `excluded`, added, newest first."""
    options = ("--format=", "--name-only", "--no-renames", "--full-history", "--diff-filter=A")
    arguments = (*options, *tips, "--not", *excluded, "--", *directories)
    return split_records(git.run_cached("log", "-z", *arguments, revisions=[*tips, *excluded]))


def list_added_files(git: Git, tip: str, directories: Sequence[str]) -> list[AddedFile]:
    """Return the files that commits with exactly one parent added to `directories`, newest first."""
    options = ("--format=%x01%H %P", "--raw", "--no-abbrev", "--no-renames", "--diff-filter=A", "-z")
    selection = ("--full-history", "--date-order", "--min-parents=1", "--max-parents=1", tip, "--", *directories)
    files = []
    for record in git.run_for_text("log", *options, *selection).split("\x01")[1:]:
        commit, *fields = record.split("\0")
        for details, path in zip(fields[0::2], fields[1::2], strict=False):
            files.append(AddedFile(commit.split()[0], commit.split()[1], path, details.split()[3]))
    return files


def list_deleted_paths(git: Git, commit: str) -> list[str]:
    return git.run_for_paths("log", "--format=", "--name-only", "--no-renames", "--diff-filter=D", commit, "--")


def list_additions_and_deletions(git: Git, commit: str, directories: Sequence[str]) -> list[list[tuple[str, str]]]:
    """Return each commit's files as ("A", path) or ("D", path)."""
    options = ("--format=%x01", "--name-status", "--no-renames", "--diff-filter=AD", "-z")
    records = git.run_for_text("log", *options, commit, "--", *directories).split("\x01")
    fields_by_commit = (record.strip("\0\n").split("\0") for record in records)
    return [list(zip(fields[0::2], fields[1::2], strict=False)) for fields in fields_by_commit]


def list_former_paths(git: Git, commit: str, path: str) -> list[str]:
    return list(dict.fromkeys(git.run_for_paths("log", "--follow", "--format=", "--name-only", commit, "--", path)))


def get_last_change_dates(git: Git, commit: str, directory: str) -> dict[str, str]:
    dates_by_path: dict[str, str] = {}
    date = ""
    for record in git.run_for_paths("log", "--format=%x01%cs", "--name-only", "--no-renames", commit, "--", directory):
        if record.startswith("\x01"):
            date = record[1:]
        else:
            dates_by_path.setdefault(record, date)
    return dates_by_path


def get_last_change_time(git: Git, commit: str, path: str) -> datetime:
    return datetime.fromisoformat(git.run_for_text("log", "-1", "--format=%aI", commit, "--", path))


def find_last_commit_with(git: Git, text: str, tips: Sequence[str], directory: str) -> str:
    """Return the short id of the last commit that added or removed `text`."""
    return git.run_for_text("log", "-1", "--format=%h", f"-S{text}", *tips, "--", directory)


def blame_line(git: Git, commit: str, path: str, line: int) -> str:
    """Return the short id of the commit that wrote `line`. It is empty if the file has no such line."""
    return (git.try_run("blame", "--porcelain", "--no-textconv", "-L", f"{line},{line}", commit, "--", path) or "")[:7]


def list_removal_hunks(git: Git, commit: str, directories: Sequence[str]) -> list[Hunk]:
    """Return each hunk that removed lines from a file in `directories`, newest first."""
    options = (
        *("--first-parent", "--diff-merges=first-parent", "--format=%x01%cs"),
        *("--unified=0", "--inter-hunk-context=0", "--find-renames", "--diff-filter=MDR", "--no-prefix"),
        *("--no-ext-diff", "--no-textconv", "--no-color"),
    )
    hunks: list[Hunk] = []
    date, path, is_in_hunk = "", "", False
    for line in git.run_for_bytes("log", *options, commit, "--", *directories).decode("utf-8", "replace").split("\n"):
        if line.startswith("\x01"):
            date = line[1:]
        elif line.startswith("diff "):
            is_in_hunk = False
        elif line.startswith("@@"):
            is_in_hunk = True
            hunks.append(Hunk(date, path, [], []))
        elif is_in_hunk and line.startswith(("-", "+")):
            (hunks[-1].removed if line[0] == "-" else hunks[-1].added).append(line[1:])
        elif line.startswith("--- "):
            path = line.removeprefix("--- ").rstrip("\t")
    return [hunk for hunk in hunks if hunk.removed]


def diff_commits(git: Git, old: str, new: str) -> str:
    options = ("--no-ext-diff", "--no-textconv", "--no-color", "--no-renames")
    return git.run_for_bytes("diff", *options, old, new, "--").decode("utf-8", "replace")
