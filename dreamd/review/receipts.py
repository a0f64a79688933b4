"""Receipts: one committed TSV file per run, with one line per decision and no note text."""

import posixpath
import re
from collections.abc import Collection, Iterable

from dreamd import clock
from dreamd.git.history import list_added_paths
from dreamd.git.objects import list_tree, read_blobs
from dreamd.git.runner import Git
from dreamd.memory.snapshot import RECEIPTS_DIRECTORY
from dreamd.project import Project
from dreamd.review.models import Decision
from dreamd.text import collapse_whitespace, make_short_id

_HEADER = "# dreamd receipt, format 2: id, outcome, where\n"
_ID_COLUMN = re.compile(rb"^([0-9a-f]{8}(?:\.\d+)?)[ \t]+[a-z]+\b", re.MULTILINE)


def format_receipt(decisions: Iterable[Decision], salt: str) -> tuple[str, bytes]:
    """Return the receipt's path relative to the memory directory, and its content."""
    rows = "".join(
        f"{decision.id}\t{decision.outcome}\t{collapse_whitespace(decision.file or '-')}\n" for decision in decisions
    )
    return f"{RECEIPTS_DIRECTORY}/{clock.get_now():%Y-%m-%d}-{make_short_id(rows, salt)}.tsv", (_HEADER + rows).encode()


def redact_receipt(receipt: bytes, allowed_paths: Collection[str]) -> bytes:
    """Replace each path outside `allowed_paths` by "-". A file name can contain words that the reviewer removed."""
    rows = [line.split("\t") for line in receipt.decode(errors="replace").splitlines()]
    for row in rows:
        if len(row) == 3 and row[2] not in allowed_paths:
            row[2] = "-"
    return "".join("\t".join(row) + "\n" for row in rows).encode()


def read_receipt_ids(git: Git, blob_ids: Iterable[str]) -> list[str]:
    """Return the decision ids in the receipts `blob_ids`, in order."""
    return [*parse_receipt_ids(receipt) for receipt in read_blobs(git, list(blob_ids))]


def parse_receipt_ids(receipt: bytes) -> list[str]:
    return [match.decode() for match in _ID_COLUMN.findall(receipt)]


def find_receipts(git: Git, revision: str, directories: Iterable[str]) -> dict[str, str]:
    """Return the blob id, by path, of each regular file that `revision` has in `directories`."""
    files = {**list_tree(git, revision, directory) for directory in sorted(directories)}
    return {path: file.sha for path, file in files.items() if file.is_regular}


def find_unmerged_receipts(project: Project, tip: str | None, base_tips: list[str]) -> dict[str, str]:
    """Return the blob id, by path, of each receipt of `tip` that `base_tips` never had, not even before a revert.

    The oldest comes first. Receipts are compared by file name, since their directory may have moved on either side.
    """
    git = project.git
    if not tip:
        return {}
    added_paths = [path for path in reversed(list_added_paths(git, [tip], base_tips)) if _is_receipt(path)]
    if not added_paths:
        return {}
    directories = {*map(posixpath.dirname, added_paths), project.get_repo_path(RECEIPTS_DIRECTORY)}
    merged_names = set(map(posixpath.basename, list_added_paths(git, base_tips, [tip], sorted(directories))))
    by_name = {posixpath.basename(path): (path, sha) for path, sha in find_receipts(git, tip, directories).items()}
    unmerged_names = by_name.keys() - merged_names
    return dict(by_name[name] for name in map(posixpath.basename, added_paths) if name in unmerged_names)


def _is_receipt(path: str) -> bool:
    return path.endswith(".tsv") and posixpath.basename(posixpath.dirname(path)) == RECEIPTS_DIRECTORY
