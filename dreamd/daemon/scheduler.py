"""The daemon. Each run is a child process, so the daemon uses little memory and survives a crash of the run."""

import json
import logging
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from subprocess import DEVNULL, PIPE, TimeoutExpired

lazy from apscheduler.schedulers.background import BackgroundScheduler

from dreamd import clock
from dreamd.clock import get_next_cron_time
from dreamd.config import Registration, load_settings
from dreamd.consolidation.report import RunRecord, get_last_run, record_run
from dreamd.daemon.service import DREAMD_COMMAND
from dreamd.daemon.status import format_error, get_next_run_time
from dreamd.errors import DreamdError
from dreamd.inbox.ingest import ingest_notes
from dreamd.logs import log
from dreamd.paths import get_crash_log_path, get_daemon_lock_path
from dreamd.project import Project, open_project
from dreamd.review.commit_message import format_pending_count
from dreamd.review.state import ReviewState
from dreamd.storage import get_lock_owner, hold_lock
from dreamd.text import make_slug

TICK_SECONDS = 30
_NOTIFY_FAILURE_COUNT = 3
_RUN_TIMEOUT_MARGIN = timedelta(hours=2)  # added to the time budget, for the first embedding of a large memory
_BRIEF_TIMEOUT = timedelta(minutes=30)
_TERMINATE_TIMEOUT_SECONDS = 3
_APPLESCRIPT = ("-e", "on run argv", "-e", 'display notification (item 1 of argv) with title "dreamd"', "-e", "end run")


@dataclass
class _MemoryState:
    first_seen: datetime
    attempted_note_ids: set[str] = field(default_factory=set)  # pending at the start of the last run
    attempted_brief_name: str | None = None
    last_error: str | None = None


class Daemon:
    def __init__(self) -> None:
        self.stop_event = threading.Event()
        self._settings = load_settings()
        self._state_by_repo: dict[str, _MemoryState] = {}
        self._config_error: str | None = None

    def run_tick(self) -> None:
        """Reload the settings, then start each run and each brief that is due."""
        self._reload_settings()
        for registration in self._settings.memories:
            state = self._state_by_repo.setdefault(registration.repo, _MemoryState(clock.get_now()))
            if self.stop_event.is_set():
                return
            try:
                self._process_memory(registration, state)
                state.last_error = None
            except Exception as error:  # an error in one memory must not stop the others
                message = format_error(error)
                if message != state.last_error and not self._config_error:
                    log.error("memory.failed", repo=registration.repo, error=message)
                    self._send_notification(f"Cannot dream in {registration.root.name}. Run `dreamd doctor`.")
                state.last_error = message

    def run_command(self, repo: Path, timeout: timedelta, *arguments: str) -> tuple[int, bytes]:
        """Run dreamd in `repo`, and return its exit code and stdout. Terminate it on `timeout` or `stop_event`."""
        deadline = time.monotonic() + timeout.total_seconds()
        command = [*DREAMD_COMMAND, "-C", str(repo), *arguments]
        with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as process:
            while not self.stop_event.is_set() and time.monotonic() < deadline:
                with suppress(TimeoutExpired):
                    stdout, _ = process.communicate(timeout=0.2)
                    return process.returncode, stdout
            process.terminate()
            try:
                process.wait(_TERMINATE_TIMEOUT_SECONDS)
            except TimeoutExpired:
                process.kill()  # safe too: a run takes effect in one ref transaction
            return process.wait() or 1, b""

    def _reload_settings(self) -> None:
        try:
            settings = load_settings()
        except (DreamdError, OSError) as error:
            if str(error) != self._config_error:
                log.error("config.invalid", error=str(error))
                self._send_notification("Its config is invalid, so no dream runs. Run `dreamd doctor`.")
            self._config_error = str(error)
            return
        if settings != self._settings:
            log.info("config.changed", memories=len(settings.memories))
        self._settings, self._config_error = settings, None

    def _process_memory(self, registration: Registration, state: _MemoryState) -> None:
        project = open_project(registration.root)
        ingest_notes(project)
        if _is_run_due(project, state) and not get_lock_owner(project.run_lock):
            state.attempted_note_ids = _get_pending_note_ids(project)
            self._run_consolidation(project)
        if registration.brief_folder:
            self._write_brief_if_due(project.registration, state)

    def _run_consolidation(self, project: Project) -> None:
        repo, start_time, crash_log = project.registration.root, clock.get_now(), _read_crash_log()
        log.info("dream.started", repo=str(repo))
        timeout = timedelta(minutes=project.settings.time_budget_minutes) + _RUN_TIMEOUT_MARGIN
        exit_code, stdout = self.run_command(repo, timeout, "run-now", "--json", "--unattended")
        if self.stop_event.is_set():
            return
        failure = _ensure_failure_record(repo, exit_code, start_time, crash_log) if exit_code else None
        report = json.loads(stdout or "{}")
        if failure:
            log.error("dream.failed", repo=str(repo), failures=failure.failure_count, error=failure.summary)
            if failure.failure_count == _NOTIFY_FAILURE_COUNT:
                self._send_notification(f"Dreams keep failing in {repo.name}. Run `dreamd status`.")
        else:
            log.info("dream.finished", repo=str(repo), commit=report["commit"], summary=report["summary"])
        if report.get("commit"):
            pending_count = format_pending_count(report["decisions_waiting"])
            self._send_notification(f"A review is ready in {repo.name}: {report['summary']}. {pending_count}.")

    def _write_brief_if_due(self, registration: Registration, state: _MemoryState) -> None:
        now = clock.get_now()
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
        name = f"{clock.get_today()}-{make_slug(registration.root.name)}.md"
        path = registration.root / Path(registration.brief_folder).expanduser() / name
        is_due = get_next_cron_time(registration.brief_schedule, midnight - timedelta(seconds=1)) <= now
        if is_due and not path.exists() and state.attempted_brief_name != name:
            state.attempted_brief_name = name
            exit_code, _ = self.run_command(registration.root, _BRIEF_TIMEOUT, "brief", "--output", str(path))
            log.info("brief.failed" if exit_code else "brief.written", repo=registration.repo, file=str(path))

    def _send_notification(self, message: str) -> None:
        if not self._settings.notify:
            return
        if shutil.which("osascript"):
            command = ["osascript", *_APPLESCRIPT, message]
        else:
            command = ["notify-send", "--app-name=dreamd", "--", "dreamd", message]
        with suppress(OSError, TimeoutExpired):  # a server has no desktop
            subprocess.run(command, capture_output=True, timeout=3)


def run_daemon() -> None:
    """Run a tick at a fixed interval, until SIGTERM or SIGINT."""
    with hold_lock(get_daemon_lock_path(), "dreamd serve"):
        daemon = Daemon()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, lambda *_: daemon.stop_event.set())
        # APScheduler would warn of each tick that it skips during a run.
        logging.getLogger("apscheduler.scheduler").setLevel(logging.ERROR)
        scheduler = BackgroundScheduler(timezone=UTC)
        scheduler.add_job(
            daemon.run_tick, "interval", seconds=TICK_SECONDS, next_run_time=datetime.now(UTC), misfire_grace_time=None
        )
        scheduler.start()
        log.info("daemon.started", memories=len(load_settings().memories))
        daemon.stop_event.wait()
        scheduler.shutdown()
        log.info("daemon.stopped")


def _is_run_due(project: Project, state: _MemoryState) -> bool:
    repo, threshold = project.registration.root, project.registration.dream_at_notes
    # Listing the notes is slow, and they affect only the threshold and the first run.
    note_ids = _get_pending_note_ids(project) if threshold or not get_last_run(repo, ok=True) else set()
    # Notes that the last run deferred must not trigger another, and neither may new notes during a backoff.
    if threshold and len(note_ids) >= threshold and note_ids - state.attempted_note_ids:
        failure = get_last_run(repo, ok=False)
        if not (failure and failure.failure_count):
            return True
    return get_next_run_time(project, state.first_seen, has_pending_notes=bool(note_ids)) <= clock.get_now()


def _get_pending_note_ids(project: Project) -> set[str]:
    return {note.id for note in ReviewState(project).list_pending_notes()}


def _ensure_failure_record(repo: Path, exit_code: int, start_time: datetime, old_crash_log: bytes) -> RunRecord | None:
    """Return the record of a failed run. Write one if the process exited before it could."""
    failure = get_last_run(repo, ok=False)
    if failure and failure.timestamp >= start_time:
        return failure
    if _read_crash_log() == old_crash_log:
        summary = f"The dream ended with status {exit_code}. Run `dreamd run-now`."
    else:
        summary = f"The dream crashed. Its traceback is in {get_crash_log_path()}."
    record_run(repo, clock.get_now(), summary, ok=False)
    return get_last_run(repo, ok=False)


def _read_crash_log() -> bytes:
    path = get_crash_log_path()
    return path.read_bytes() if path.exists() else b""
