"""Reads and writes blobs, trees, commits and refs, without touching the user's index or working tree."""

import io
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dreamd.errors import DreamdError
from dreamd.git.runner import Environment, Git, GitError, repeat_option

type RefMoves = Mapping[str, tuple[str | None, str | None]]  # each ref's old and new value; None if it does not exist

_REGULAR_FILE_MODE = "100644"


class TreeEntry(NamedTuple):
    mode: str
    sha: str
    size: int

    @property
    def is_regular(self) -> bool:
        return self.mode.startswith("100")


def resolve_commit(git: Git, revision: str) -> str | None:
    return git.try_run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")


def read_refs(git: Git) -> dict[str, str]:
    """Return the commit of each branch, remote branch and dreamd ref by its full name, and of each REF@{upstream}."""
    fields = "--format=%(refname) %(objectname) %(upstream)"
    output = git.run_for_text("for-each-ref", fields, "refs/heads", "refs/remotes", "refs/dreamd")
    rows = [line.split(" ") for line in output.split("\n") if line]
    commits = {ref: commit for ref, commit, _ in rows}
    return commits | {f"{ref}@{{upstream}}": commits[upstream] for ref, _, upstream in rows if upstream in commits}


def update_refs(git: Git, moves: RefMoves) -> None:
    """Apply `moves` in order, in one transaction."""
    commands = ""
    for ref, (old, new) in moves.items():
        if old == new:
            continue
        if old is None:
            commands += f"create {ref} {new}\n"
        elif new is None:
            commands += f"delete {ref} {old}\n"
        else:
            commands += f"update {ref} {new} {old}\n"
    script = f"start\n{commands}commit\n".encode()
    git.run_for_text("update-ref", "--create-reflog", "-m", "dreamd", "--stdin", stdin=script, env=git.identity)


def list_tree(git: Git, revision: str, directory: str = ".", *, recursive: bool = True) -> dict[str, TreeEntry]:
    """Return the entries under `directory`, by their paths in the repository."""
    options = ["-l", "-z", "--full-tree", *["-r"] * recursive]
    output = git.run_cached("ls-tree", *options, revision, "--", f"{directory}/", revisions=[revision])
    entries = {}
    for record in os.fsdecode(output).split("\0")[:-1]:
        details, path = record.split("\t", 1)
        mode, _, sha, size = details.split()
        entries[path] = TreeEntry(mode, sha, int(size) if size.isdigit() else 0)  # a tree or submodule has no size
    return entries


def list_tree_directories(git: Git, revision: str, paths: Sequence[str]) -> list[str]:
    """Return those of `paths` that are directories. A path that ends in a slash stands for its subdirectories."""
    return (git.try_run("ls-tree", "-d", "-z", "--name-only", revision, "--", *paths) or "").split("\0")[:-1]


def read_file_at(git: Git, commit: str, path: str) -> bytes:
    """Return no bytes if `commit` has no such file."""
    return git.execute("cat-file", "blob", f"{commit}:{path}")[1]


def read_blobs(git: Git, blob_ids: Sequence[str]) -> list[bytes]:
    if not blob_ids:
        return []
    stream = io.BytesIO(git.run_cached("cat-file", "--batch", revisions=blob_ids, stdin="\n".join(blob_ids).encode()))
    contents = []
    for blob_id in blob_ids:
        size = stream.readline().split()[-1]
        if not size.isdigit():
            raise GitError(f"The object {blob_id} is missing.", "Run `git fsck`.")
        contents.append(stream.read(int(size)))
        stream.readline()  # a newline follows each object
    return contents


def grep_commit(
    git: Git, commit: str, flags: Sequence[str], patterns: Sequence[str], paths: Sequence[str], timeout_seconds: int
) -> set[str] | None:
    """Return the paths of the files that match, or None if git fails or times out."""
    options = ("-l", "-z", "--no-textconv", "--no-color", "--no-recurse-submodules", *flags)
    arguments = (*options, *repeat_option("-e", patterns), commit, "--", *paths)
    status, stdout, _ = git.execute("grep", *arguments, timeout_seconds=timeout_seconds)
    if status not in (0, 1):  # 1 means that nothing matches
        return None
    return {name.partition(":")[2] for name in os.fsdecode(stdout).split("\0")}


def require_unfiltered(git: Git, paths: Sequence[str], index_env: Environment | None = None) -> None:
    """Raise if a path has a filter. Blobs are written directly, so under git-crypt they would be plain text."""
    options = ["--cached"] if index_env else []
    stdin = os.fsencode("".join(f"{path}\0" for path in paths))
    fields = git.run_for_text("check-attr", *options, "-z", "--stdin", "filter", stdin=stdin, env=index_env).split("\0")
    for path, filter_name in zip(fields[0::3], fields[2::3], strict=False):
        if filter_name not in ("unspecified", "unset"):
            raise DreamdError(
                f"{path} goes through the git filter {filter_name!r}, which dreamd cannot apply.",
                "Exempt the memory directory in .gitattributes, or keep the memory in another repository.",
            )


def write_empty_tree(git: Git) -> str:
    return git.run_cached("mktree", revisions=[]).decode().strip()


def write_tree(git: Git, commit: str, changed_files: Mapping[str, bytes | None]) -> str:
    """Return the tree of `commit` with `changed_files` written or, for None, removed."""
    if not changed_files:
        return git.run_for_text("rev-parse", f"{commit}^{{tree}}")
    written_files = {path: data for path, data in changed_files.items() if data is not None}
    with tempfile.TemporaryDirectory() as scratch:
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        git.run_for_text("read-tree", "--no-sparse-checkout", commit, env=env)
        require_unfiltered(git, list(written_files), env)
        staged = git.run_for_text("ls-files", "-s", "-z", "--", *changed_files, env=env).split("\0")[:-1]
        modes = {record.split("\t", 1)[1]: record.split()[0] for record in staged}

        scratch_paths = [Path(scratch, str(index)) for index in range(len(written_files))]
        for scratch_path, data in zip(scratch_paths, written_files.values(), strict=True):
            scratch_path.write_bytes(data)
        stdin = "".join(f"{path}\n" for path in scratch_paths).encode()
        blob_ids = git.run_for_text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=stdin).split()

        records = dict.fromkeys(changed_files, f"0 {'0' * len(commit)}")  # mode 0 removes a path
        for path, blob_id in zip(written_files, blob_ids, strict=True):
            records[path] = f"{modes.get(path, _REGULAR_FILE_MODE)} {blob_id}"
        stdin = os.fsencode("".join(f"{record}\t{path}\0" for path, record in records.items()))
        git.run_for_text("update-index", "--add", "-z", "--index-info", stdin=stdin, env=env)
        return git.run_for_text("write-tree", env=env)


def write_commit(git: Git, tree: str, parents: Sequence[str], message: str, *, signed: bool = True) -> str:
    options = repeat_option("-p", parents)
    may_sign = signed and git.get_config("commit.gpgsign") is not None
    if may_sign and git.try_run("config", "--type=bool", "commit.gpgsign") == "true":
        options.insert(0, "-S")
    return git.run_for_text("commit-tree", *options, tree, stdin=message.encode("utf-8", "replace"), env=git.identity)


def merge_trees(git: Git, ours: str, theirs: str) -> str | None:
    """Return the tree that merging the two commits would give, or None if it has conflicts."""
    status, stdout, stderr = git.execute("merge-tree", "--write-tree", "--no-messages", ours, theirs)
    if not stdout:  # a bad ref exits 1 too, and prints no tree
        raise GitError(f"git merge-tree failed: {stderr.strip()[:200]}", "dreamd needs git 2.38 or later.")
    return None if status else stdout.split()[0].decode()


def erase_unreachable(git: Git, commits: Sequence[str], base: str, refs: Sequence[str]) -> None:
    """Expire the unreachable reflog entries of `refs`, and delete the loose objects that only `commits` used."""
    for ref in refs:
        if resolve_commit(git, ref):
            git.run_for_text("reflog", "expire", "--expire=never", "--expire-unreachable=now", ref)
    options = ("--objects", "--no-object-names", "--ignore-missing")
    object_ids = git.run_for_text("rev-list", *options, *commits, f"^{base}").split()
    unreachable_ids = {line.split()[0] for line in git.run_for_text("prune", "--dry-run", "--expire=now").splitlines()}
    directory = git.run_for_text("rev-parse", "--path-format=absolute", "--git-path", "objects")
    for object_id in unreachable_ids.intersection(object_ids):
        Path(directory, object_id[:2], object_id[2:]).unlink(missing_ok=True)
