"""Collects the status of a memory: its pending notes, its last runs and its next run."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dreamd import clock
from dreamd.clock import get_next_cron_time
from dreamd.consolidation.report import RunRecord, get_last_run
from dreamd.errors import DreamdError
from dreamd.inbox.models import Note, QuarantinedNote
from dreamd.paths import get_daemon_lock_path
from dreamd.project import Project, find_global_project, list_memory_roots, open_project_at_root
from dreamd.review.models import Decision, count_pending_decisions
from dreamd.review.sync import load_state_for_reading
from dreamd.storage import get_lock_owner
lazy from dreamd.inbox.transcripts import TranscriptReader
lazy from dreamd.logs import format_traceback

_INITIAL_RETRY_DELAY = timedelta(minutes=1)
_MAX_RETRY_DELAY = timedelta(hours=1)
_MAX_BACKOFF_EXPONENT = 10  # reaches _MAX_RETRY_DELAY, and prevents an overflow


class TranscriptCounts(Struct, frozen=True):
    """The field names are keys in the output of `status --json`."""

    changed_files: int
    held_messages: int


@dataclass(frozen=True)
class Status:
    project: Project
    pending: list[Note]
    quarantined: list[QuarantinedNote]
    proposed: list[Decision]
    pending_decision_count: int
    rejected: list[Decision]
    withdrawn: list[Note]
    proposed_elsewhere: list[Decision]
    transcripts: TranscriptCounts | None  # None unless the memory has opted in
    last_success: RunRecord | None
    last_error: RunRecord | None
    next_run: datetime | None  # None if the memory is not registered
    daemon_lock_owner: str | None
    run_lock_owner: str | None


class MemoryRow(NamedTuple):
    """One memory of `list_statuses`. It has either `status` or `error`."""

    root: Path
    status: Status | None
    error: str | None = None


def list_statuses() -> list[MemoryRow]:
    rows = []
    for root in list_memory_roots():
        try:
            rows.append(MemoryRow(root, get_status(open_project_at_root(root))))
        except Exception as error:  # an error in one memory must not hide the others
            rows.append(MemoryRow(root, None, format_error(error)))
    return rows


def find_global_status(project: Project) -> Status | None:
    """Return the status of the global memory, unless that is missing, broken or `project` itself."""
    with suppress(DreamdError, OSError):  # `status --all` reports the error
        if global_project := find_global_project(project):
            return get_status(global_project)
    return None


def format_error(error: Exception) -> str:
    """Return the message of an expected error. That of any other could contain a note, so return its traceback."""
    return str(error) if isinstance(error, DreamdError | OSError) else format_traceback(error)


def get_status(project: Project) -> Status:
    ingest_result, review_state = load_state_for_reading(project)
    now = clock.get_now()
    pending = review_state.list_pending_notes()
    proposed = [decision for decision in review_state.proposal if decision.id not in review_state.ids_to_withdraw]
    next_run = None
    if project.is_registered:
        next_run = max(now, get_next_run_time(project, now, has_pending_notes=bool(pending))).astimezone()
    return Status(
        project=project,
        pending=pending,
        quarantined=ingest_result.quarantined,
        proposed=proposed,
        pending_decision_count=count_pending_decisions(project, proposed),
        rejected=review_state.rejected_decisions,
        withdrawn=review_state.list_withdrawn_notes(),
        proposed_elsewhere=list(review_state.proposed_elsewhere.values()),
        transcripts=_count_transcripts(project) if project.registration.transcripts else None,
        last_success=get_last_run(project.registration.root, ok=True),
        last_error=get_last_run(project.registration.root, ok=False),
        next_run=next_run,
        daemon_lock_owner=get_lock_owner(get_daemon_lock_path()),
        run_lock_owner=get_lock_owner(project.run_lock),
    )


def get_next_run_time(project: Project, first_seen: datetime, *, has_pending_notes: bool) -> datetime:
    """Return when the next run is due, which may be in the past. Until its first run, count from `first_seen`."""
    failure = get_last_run(project.registration.root, ok=False)
    if failure and failure.failure_count:
        exponent = min(failure.failure_count - 1, _MAX_BACKOFF_EXPONENT)
        return failure.timestamp + min(_INITIAL_RETRY_DELAY * 2**exponent, _MAX_RETRY_DELAY)
    cron = project.registration.schedule or project.settings.schedule
    if success := get_last_run(project.registration.root, ok=True):
        return get_next_cron_time(cron, success.timestamp)
    return first_seen if has_pending_notes else get_next_cron_time(cron, first_seen)


def _count_transcripts(project: Project) -> TranscriptCounts:
    reader = TranscriptReader(project)
    quarantined_count = sum(cursor.quarantined_count for cursor in reader.cursors.values())
    return TranscriptCounts(len(reader.list_changed()), quarantined_count)
