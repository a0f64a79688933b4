"""`Decision`, the outcome of a claim or a lint finding, and `Bookmark`, the reviewer's progress through a proposal."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from dreamd.inbox.models import Note
from dreamd.memory.changes import (
    Add,
    AddIndexLine,
    Amend,
    Change,
    EditIndexLine,
    Fact,
    Move,
    RemoveIndexLine,
    Rename,
    Replace,
    Rewrite,
    SetFields,
)
from dreamd.project import Project
from dreamd.storage import load_json, save_json
from dreamd.text import make_short_id

# A claim has one of the first seven. A maintenance change has no note, and is "tidied".
Outcome = Literal["added", "replaced", "conflict", "duplicate", "skipped", "held", "deferred", "tidied"]
DROPPED_OUTCOMES = ("duplicate", "skipped")

Section = Literal["conflicts", "replacements", "doubts", "additions", "upkeep", "left out"]
SECTIONS_TO_DECIDE: tuple[Section, ...] = ("conflicts", "replacements", "doubts")

FACT_CHANGES = (Add, Replace, Amend)
_NON_DESTRUCTIVE_CHANGES = (AddIndexLine, Move, SetFields, EditIndexLine, Rename, RemoveIndexLine)
_BOOKMARK_FILE = "bookmark.json"
_STORED_KEYS = {
    "existing_text": "other",
    "is_low_value": "is_slight",
    "is_rejected": "is_refused",
    "is_reviewed": "ruled",
    "needs_review": "is_doubtful",
}


class Decision(Struct, frozen=True, omit_defaults=True, rename=_STORED_KEYS):
    id: str
    outcome: Outcome
    reason: str
    changes: tuple[Change, ...] = ()
    file: str | None = None  # relative to the repository
    note: Note | None = None  # the claim, with the fields of its note
    existing_text: str = ""  # the text in memory that it repeats, replaces, contradicts or fixes
    is_reviewed: bool = False  # the reviewer made or edited it, so it is never decided again
    needs_review: bool = False  # it needs the reviewer's decision, although its outcome usually does not
    is_low_value: bool = False  # the text that it adds may be only a progress report
    is_rejected: bool = False  # it has text that the reviewer removed earlier, so no commit may quote it
    omitted: tuple[str, ...] = ()  # its note's headings and fields that no decision writes; on the note's first claim
    undone_ids: tuple[str, ...] = ()  # of the approved decisions that it takes back

    @property
    def edited_text(self) -> str:
        """The markdown that a person typed in `dreamd edit`."""
        return next((change.text for change in self.changes if isinstance(change, Rewrite)), "")

    @property
    def is_edit_or_undo(self) -> bool:
        """Whether it is bound to exact text, so that no run can decide it again."""
        return bool(self.edited_text or self.undone_ids)

    @property
    def fact(self) -> Fact | None:
        """The first non-empty fact that `changes` write."""
        facts = (change.fact for change in self.changes if isinstance(change, FACT_CHANGES))
        return next((fact for fact in facts if fact.text), None)


class Bookmark(Struct, frozen=True, rename={"selected_id": "at"}):
    accepted: frozenset[str] = frozenset()  # fingerprints of decisions
    selected_id: str = ""


def get_section(decision: Decision) -> Section:
    if decision.outcome == "conflict":
        return "conflicts"
    if decision.outcome == "replaced":
        return "replacements"
    if decision.needs_review or decision.is_low_value:
        return "doubts"
    if decision.outcome == "added":
        return "additions"
    if not decision.changes:
        return "left out"
    if decision.is_reviewed or all(isinstance(change, _NON_DESTRUCTIVE_CHANGES) for change in decision.changes):
        return "upkeep"
    return "doubts"


def format_outcome_counts(decisions: Iterable[Decision]) -> str:
    """Return a summary such as "2 added, 1 conflict"."""
    counts = Counter(decision.outcome for decision in decisions)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in get_args(Outcome) if counts[outcome])


def count_pending_decisions(project: Project, proposal: Iterable[Decision]) -> int:
    """Return how many decisions in `proposal` need the reviewer and have not been accepted yet."""
    accepted = load_bookmark(project).accepted
    to_decide = [decision for decision in proposal if get_section(decision) in SECTIONS_TO_DECIDE]
    return sum(compute_fingerprint(decision) not in accepted for decision in to_decide)


def compute_fingerprint(decision: Decision) -> str:
    """Return "ID HASH". The hash covers only the outcome and the changes, so it survives a rebuild of the branch."""
    return f"{decision.id} {make_short_id(msgspec.json.encode((decision.outcome, decision.changes)))}"


def load_bookmark(project: Project) -> Bookmark:
    return load_json(project.state_directory / _BOOKMARK_FILE, Bookmark, Bookmark())


def save_bookmark(project: Project, bookmark: Bookmark) -> None:
    save_json(project.state_directory / _BOOKMARK_FILE, bookmark)
