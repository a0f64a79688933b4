"""The table of lint rules, their findings, and the context that the rules inspect."""

import posixpath
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dreamd.config import RepoSettings
from dreamd.git.history import list_deleted_paths
from dreamd.git.objects import TreeEntry, list_tree, read_blobs
from dreamd.git.runner import Git
from dreamd.memory.changes import Change
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import ARCHIVE_DIRECTORY, RECEIPTS_DIRECTORY, Memory
from dreamd.review.models import Decision
from dreamd.text import make_short_id

type Severity = Literal["error", "warning", "info"]

# The severity and the fix of each rule, by its id. `{id}` is the entry's id. An empty fix is set by the rule.
RULES: dict[str, tuple[Severity, str]] = {
    # Entries
    "secret": ("error", "Revoke it, and remove it from git's history."),
    "bad-date": ("warning", ""),
    "expired": ("warning", "`dreamd retire {id}`"),
    "repeat": ("warning", "Keep one."),
    "check-cannot-fail": ("warning", "Write a check that fails once the entry is untrue."),
    "check-needs-exec": ("info", "`dreamd lint --exec` can run it."),
    "check-unknown": ("warning", "Correct the check."),
    "check-fails": ("error", "Correct the code or the entry."),
    "check-recovered": ("info", "Remove the mark."),
    "check-passes": ("info", "`dreamd promote {id}`"),
    "conflict": ("warning", "Settle it in `dreamd review`."),
    "no-confidence": ("warning", "Label it CONFIRMED, OBSERVED or HUNCH."),
    "hunch": ("warning", "`dreamd promote {id}` or `dreamd retire {id}`"),
    "old-unconfirmed": ("warning", "`dreamd promote {id}` or `dreamd retire {id}`"),
    "no-why": ("warning", "Add the reason, or it will be reopened."),
    "dead-path": ("warning", "Update or retire the entry."),
    "already-documented": ("warning", "`dreamd retire {id}`"),
    "circular-source": ("warning", "Cite a commit, a document or a person."),
    "unconfirmed-pile-up": ("warning", "Promote or retire some, or give them checks."),
    # Files
    "unreadable": ("error", ""),
    "legacy-encoding": ("warning", "Save it as UTF-8."),
    "finished-project": ("warning", "Archive it."),
    "shipped-items": ("warning", "Move them to the decision log."),
    "active-context-size": ("warning", "Keep only what is in progress."),
    "heavy-log": ("warning", "Archive its old tail."),
    "topic-size": ("warning", "`dreamd run-now --regroup` proposes to split it by subject."),
    "crowded-topic": ("warning", "`dreamd run-now --regroup` proposes to split it by subject."),
    # The index and the instruction files
    "index-cut-off": ("error", "Merge small topics, and move facts out of the index."),
    "index-size": ("warning", "Merge small topics, and move facts out of the index."),
    "dead-link": ("error", "Correct or remove the link."),
    "vague-index-line": ("warning", "Say when to open it."),
    "outdated-line": ("warning", "Renew it."),
    "uncovered-entries": ("info", "Add that to the line."),
    "unlisted-topic": ("warning", "Add a line for it."),
    "outdated-pin": ("warning", "Edit the entry and not its top rule. The next dream updates the line."),
    "top-rules-size": ("warning", "`dreamd unpin` an entry, or shorten one."),
    "instructions-size": ("warning", "Move the details into topics."),
    # MAP.md
    "map-section": ("error", "Add it, even if it is empty."),
    "map-citation": ("error", "Correct it, or move the claim to GUESSED."),
    "map-coverage": ("error", "Have the agent read it."),
}


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Severity
    file: str
    line: int  # one-based
    problem: str
    fix: str
    changes: tuple[Change, ...] = ()  # the automatic fix, if there is one
    entry: Entry | None = None

    def to_decision(self, occurrence: int = 0) -> Decision:
        """Return the decision that applies `changes`. Its id is the same whenever the finding recurs."""
        decision_id = make_short_id(self.rule, self.file, self.entry.id if self.entry else self.problem, occurrence)
        text = self.entry.shareable_text if self.entry else ""
        reason = f"{self.rule}: {self.problem}"
        return Decision(decision_id, "tidied", reason, self.changes, self.file, existing_text=text)


@dataclass(frozen=True)
class RepoFiles:
    """The files of one commit. Without a commit, there are none."""

    git: Git
    commit: str | None

    @cached_property
    def files(self) -> dict[str, TreeEntry]:
        return list_tree(self.git, self.commit) if self.commit else {}

    @cached_property
    def directories(self) -> set[str]:
        return {"."} | find_parent_directories(self.files)

    @cached_property
    def deleted_paths(self) -> set[str]:
        """The files and directories that only the history has. Any other missing path may be external."""
        paths = set(list_deleted_paths(self.git, self.commit)) if self.commit else set()
        return {path for path in paths | find_parent_directories(paths) if not self.has_path(path)}

    def has_path(self, path: str) -> bool:
        path = posixpath.normpath(path)
        return path in self.files or path in self.directories

    def read_texts(self, paths: Sequence[str]) -> dict[str, str]:
        blobs = read_blobs(self.git, [self.files[path].sha for path in paths])
        return {path: data.decode(errors="replace") for path, data in zip(paths, blobs, strict=True)}


@dataclass(frozen=True)
class LintContext:
    memory: Memory
    repo: RepoFiles
    settings: RepoSettings
    inbox: str
    today: str

    @cached_property
    def entries(self) -> list[Entry]:
        return list(self.memory.iter_entries())

    @cached_property
    def memory_paths(self) -> tuple[str, ...]:
        """The paths of the memory and its inbox. At the repository root, the memory is listed file by file."""
        if self.memory.directory == ".":
            return (*self.memory.files, self.inbox, ARCHIVE_DIRECTORY, RECEIPTS_DIRECTORY)
        return (self.memory.directory, self.inbox)

    def flag_line(self, path: str, line_index: int, rule: str, problem: str, change: Change | None = None) -> Finding:
        """Return a finding for `path`, which is relative to the memory directory."""
        return build_finding(self.memory.get_repo_path(path), line_index, rule, problem, change)

    def flag_entry(self, entry: Entry, rule: str, problem: str, change: Change | None = None) -> Finding:
        finding = self.flag_line(entry.path, entry.start, rule, problem, change)
        return replace(finding, fix=finding.fix.format(id=entry.id), entry=entry)

    def build_entry_finding(
        self, entry: Entry, rule: str, severity: Severity, problem: str, fix: str, *changes: Change
    ) -> Finding:
        """Like `flag_entry`, with a `severity` and a `fix` that are not in `RULES`."""
        file = self.memory.get_repo_path(entry.path)
        return Finding(rule, severity, file, entry.start + 1, problem, fix, changes, entry)


def build_finding(file: str, line_index: int, rule: str, problem: str, change: Change | None = None) -> Finding:
    severity, fix = RULES[rule]
    return Finding(rule, severity, file, line_index + 1, problem, fix, (change,) if change else ())


def find_parent_directories(paths: Iterable[str]) -> set[str]:
    directories = set()
    for path in paths:
        while (path := posixpath.dirname(path)) and path not in directories:
            directories.add(path)
    return directories
