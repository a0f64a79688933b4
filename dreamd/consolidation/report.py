"""The result of a run, and the history of runs. The daemon and `status` import this, so it must not load numpy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from msgspec import Struct

from dreamd.inbox.models import Note, QuarantinedNote
from dreamd.review.models import Decision, format_outcome_counts
from dreamd.storage import open_database
from dreamd.text import format_count

_MAX_LISTED_IDS = 5
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS runs (
        repo TEXT, ok INTEGER, at TEXT, summary TEXT, failures INTEGER, PRIMARY KEY (repo, ok)
    );
"""


@dataclass
class ModelUsage:
    """The field names are keys in the output of `run-now --json`."""

    name: str | None = None
    embedder: str | None = None
    calls: int = 0
    prompt_tokens: int = 0
    output_tokens: int = 0
    embedded_texts: int = 0


class RunRecord(Struct, frozen=True, rename={"timestamp": "at", "failure_count": "failures"}):
    """`status --json` prints it under the renamed keys."""

    timestamp: datetime
    summary: str
    failure_count: int  # consecutive, since the last success


@dataclass
class Report:
    branch: str
    commit: str | None = None
    decisions: list[Decision] = field(default_factory=list)  # including those for quarantined and deferred notes
    model: ModelUsage = field(default_factory=ModelUsage)
    warnings: list[str] = field(default_factory=list)
    blocked_reason: str | None = None  # why the branch could not be moved
    error: str | None = None  # a failure that did not abort the run
    diff: str | None = None  # of a dry run
    pull_request: str | None = None
    pending_decision_count: int = 0  # on the whole branch

    @property
    def summary(self) -> str:
        if self.blocked_reason:
            return self.blocked_reason
        if self.decisions:
            return format_outcome_counts(self.decisions)
        return "rebuilt on the changed base" if self.commit else "nothing to do"

    def add_quarantined(self, notes: Iterable[QuarantinedNote]) -> None:
        self.decisions += [
            Decision(note.id, "deferred" if note.is_unreadable else "held", note.reason, file=note.file)
            for note in notes
        ]

    def add_decisions(
        self, decisions: Iterable[Decision], notes: Iterable[Note], deferral_reasons: Mapping[str, str]
    ) -> None:
        """List `decisions` first, then those of `notes` whose id is in `deferral_reasons`. Warn once per reason."""
        deferrals = [_defer_note(note, deferral_reasons[note.id]) for note in notes if note.id in deferral_reasons]
        self.decisions = [*decisions, *deferrals, *self.decisions]
        for reason in dict.fromkeys(deferral.reason for deferral in deferrals):
            ids = [deferral.id for deferral in deferrals if deferral.reason == reason]
            id_list = f" ({', '.join(ids)})" if len(ids) <= _MAX_LISTED_IDS else ""
            self.warnings.append(f"Still pending: {format_count(len(ids), 'note')}{id_list}, because {reason}.")

    def defer_all_notes(self, blocked_reason: str, pending_notes: Iterable[Note]) -> None:
        """Discard the run's decisions, since none of them could be committed."""
        self.blocked_reason = blocked_reason
        self.decisions = [decision for decision in self.decisions if decision.outcome == "held"]
        self.decisions += [_defer_note(note, "the review branch is in use") for note in pending_notes]


def record_run(repo: Path, timestamp: datetime, summary: str, *, ok: bool) -> None:
    """Overwrite the last success of `repo` or, unless `ok`, its last failure."""
    failure_count = 0
    if not ok:
        last_failure = get_last_run(repo, ok=False)
        failure_count = last_failure.failure_count + 1 if last_failure else 1
    with open_database(_SCHEMA) as connection, connection:
        row = (str(repo), ok, timestamp.isoformat(), summary, failure_count)
        connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?)", row)
        if ok:
            connection.execute("UPDATE runs SET failures = 0 WHERE repo = ?", [str(repo)])


def get_last_run(repo: Path, *, ok: bool) -> RunRecord | None:
    with open_database(_SCHEMA) as connection:
        query = "SELECT at, summary, failures FROM runs WHERE repo = ? AND ok = ?"
        row = connection.execute(query, (str(repo), ok)).fetchone()
    return RunRecord(datetime.fromisoformat(row[0]), *row[1:]) if row else None


def _defer_note(note: Note, reason: str) -> Decision:
    return Decision(note.id, "deferred", reason, note=note)
