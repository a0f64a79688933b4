"""The schedule, the daemon and its service files."""

import json
import plistlib
import shutil
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from dreamd.clock import get_next_cron_time
from dreamd.daemon.scheduler import Daemon
from tests.repo import DREAMD, run

TAGS_NOTE, CACHE_NOTE = "Release tags start with v.", "Compile with the shared cache."
NEW_YORK = ZoneInfo("America/New_York")


@pytest.fixture(autouse=True)
def notifications(install_stub, tmp_path, set_time_zone):
    set_time_zone("UTC")
    for name in ("notify-send", "osascript"):
        install_stub(name, f'#!/bin/sh\necho "$@" >> {tmp_path}/notifications\n')
    (tmp_path / "notifications").touch()
    return tmp_path / "notifications"


class InProcessDaemon(Daemon):
    """Runs each command in this process, where the test's clock applies, and records its repository in `runs`."""

    def __init__(self):
        super().__init__()
        self.runs = []

    def run_command(self, repo, timeout, *arguments):
        self.runs.append(repo.name)
        result = run("-C", repo, *arguments, status=None)
        return result.exit_code, result.stdout_bytes


@pytest.fixture
def daemon():
    return InProcessDaemon()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("0 3 * * 0", "2026-03-02 12:00", ["03-08 03:00"]),
        ("0 3 * * 7", "2026-03-02 12:00", ["03-08 03:00"]),
        ("0 3 * * 1-5", "2026-03-06 12:00", ["03-09 03:00"]),
        ("0 3 11 * fri", "2026-03-07 12:00", ["03-11 03:00", "03-13 03:00"]),
        ("@daily", "2026-03-02 12:00", ["03-03 00:00"]),
        ("30 2 * * *", "2026-03-07 12:00", ["03-08 03:00", "03-09 02:30"]),
        ("30 1 * * *", "2026-10-31 12:00", ["11-01 01:30", "11-02 01:30"]),
    ],
)
def test_cron_expressions_follow_crontab_semantics(set_time_zone, cron, after, expected):
    set_time_zone(NEW_YORK.key)
    timestamp = datetime.fromisoformat(after).replace(tzinfo=NEW_YORK)
    for expected_time in expected:
        timestamp = get_next_cron_time(cron, timestamp)
        assert f"{timestamp.astimezone(NEW_YORK):%m-%d %H:%M}" == expected_time


def test_three_missed_schedules_trigger_one_run(repo, ollama, daemon, clock, notifications):
    repo.dream()
    repo.remember(TAGS_NOTE)
    daemon.run_tick()
    assert daemon.runs == []

    clock.advance(days=3)
    daemon.run_tick()
    daemon.run_tick()
    assert daemon.runs == ["repo"]
    assert repo.get_states() == {"proposed": [TAGS_NOTE]}
    assert "A review is ready in repo: 1 added" in notifications.read_text()
    status = repo.run_json("status")
    assert status["last_success"]["summary"] == "1 added"
    assert datetime.fromisoformat(status["next_run"]) == datetime(2026, 3, 24, 3, tzinfo=UTC)


def test_first_run_starts_when_a_note_is_pending(repo, ollama, daemon):
    daemon.run_tick()
    assert daemon.runs == []
    repo.remember(TAGS_NOTE)
    daemon.run_tick()
    assert repo.get_tip()


def test_retries_back_off_until_ollama_is_available(request, repo, daemon, clock, notifications):
    repo.remember(TAGS_NOTE)
    attempt_minutes = []
    for minute in range(9):
        previous_run_count = len(daemon.runs)
        daemon.run_tick()
        attempt_minutes += [minute] * (len(daemon.runs) - previous_run_count)
        clock.advance(seconds=61)
    assert attempt_minutes == [0, 1, 3, 7]
    assert notifications.read_text().count("keep failing") == 1

    request.getfixturevalue("ollama")
    clock.advance(minutes=8)
    daemon.run_tick()
    assert repo.get_tip()


def test_config_is_reloaded_and_a_failing_memory_does_not_block_others(make_repo, ollama, daemon, configure):
    shutil.rmtree(make_repo(name="deleted").path)
    repo = make_repo()
    repo.dream()
    configure(memory="dream_at_notes = 2")
    repo.remember(TAGS_NOTE)
    daemon.run_tick()
    assert not repo.get_tip()

    repo.remember(CACHE_NOTE)
    daemon.run_tick()
    assert repo.get_states() == {"proposed": [TAGS_NOTE, CACHE_NOTE]}


def test_deferred_notes_do_not_trigger_a_run_on_each_tick(repo, ollama, daemon, configure):
    repo.dream("First.")
    repo.git("switch", "dream/review")
    configure(memory="dream_at_notes = 1")
    repo.remember(TAGS_NOTE)
    for _ in range(3):
        daemon.run_tick()
    assert daemon.runs == ["repo"]


def test_brief_is_written_once_per_day_on_brief_schedule(repo, daemon, configure, clock, tmp_path):
    configure(memory=f'brief_folder = "{tmp_path}/briefs"\nbrief_schedule = "0 10 * * *"')
    daemon.run_tick()
    assert daemon.runs == []
    clock.advance(hours=2)
    daemon.run_tick()
    daemon.run_tick()

    assert daemon.runs == ["repo"]
    assert (tmp_path / "briefs/2026-03-20-repo.md").read_text().startswith("- # Brief for repo")


def test_serve_proposes_a_note_and_logs_no_note_text(repo, ollama):
    repo.remember(TAGS_NOTE)
    with subprocess.Popen([*DREAMD, "serve"], stderr=subprocess.PIPE, text=True) as process:
        try:
            events = [json.loads(process.stderr.readline()) for _ in range(3)]
            assert repo.run_json("status")["daemon"]
            assert f"pid {process.pid}" in run("serve", status=1).stderr
        finally:
            process.terminate()
            process.communicate()

    assert process.returncode == 0
    assert {event["event"] for event in events} == {"daemon.started", "dream.started", "dream.finished"}
    assert "tags" not in str(events)
    assert repo.get_states() == {"proposed": [TAGS_NOTE]}
    assert not repo.run_json("status")["daemon"]


def test_sigterm_during_a_run_exits_0_and_leaves_no_partial_state(repo, ollama):
    repo.remember(TAGS_NOTE)
    ollama.intercept = lambda path, request: time.sleep(30) if "messages" in request else None
    with subprocess.Popen([*DREAMD, "serve"], stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: ollama.prompts)
            assert "Already running: a dream (pid" in repo.run("run-now", status=1).stderr
        finally:
            process.send_signal(signal.SIGTERM)

    assert process.returncode == 0
    assert repo.get_states() == {"pending": [TAGS_NOTE]}
    assert repo.get_outcomes() == ["added"]


@pytest.fixture
def python_with_special_characters(tmp_path, monkeypatch):
    python = tmp_path / "my 100% <tools> & $HOME" / "python"
    python.parent.mkdir()
    python.symlink_to(sys.executable)
    monkeypatch.setattr("dreamd.daemon.service.DREAMD_COMMAND", (str(python), "-m", "dreamd"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(python.parent))
    return python


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_unit_passes_systemd_analyze_verify(python_with_special_characters, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("OLLAMA_HOST", "gpu-box:1234")
    unit = tmp_path / "dreamd.service"
    unit.write_text(run("service", "install", "--dry-run").stdout)
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)

    assert (result.returncode, [line for line in result.stderr.splitlines() if "dreamd" in line]) == (0, [])
    assert 'Environment="OLLAMA_HOST=gpu-box:1234"' in unit.read_text()
    assert "100%% <tools>" in unit.read_text()


def test_plist_is_valid_and_protected_directories_cause_a_warning(
    python_with_special_characters, monkeypatch, configure, home
):
    monkeypatch.setattr("sys.platform", "darwin")
    configure(memory=f'[[memories]]\nrepo = "{home}/Documents/app"')
    result = run("service", "install", "--dry-run")
    plist = plistlib.loads(result.stdout_bytes)

    assert plist["ProgramArguments"] == [str(python_with_special_characters), "-m", "dreamd", "serve"]
    assert plist["EnvironmentVariables"]["XDG_CACHE_HOME"] == str(python_with_special_characters.parent)
    assert "Full Disk Access" in result.stderr
    assert not (home / "Library").exists()


def test_install_status_and_uninstall(install_stub, home, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    install_stub("systemctl", f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    run("service", "install")

    assert (
        (tmp_path / "calls").read_text().endswith(f"--user enable --now {home}/.config/systemd/user/dreamd.service\n")
    )
    assert "installed and running" in run("service", "status").stdout
    run("service", "uninstall")
    assert not (home / ".config/systemd/user/dreamd.service").exists()


def test_configured_api_key_is_installed_but_never_printed(install_stub, home, configure, monkeypatch):
    monkeypatch.setattr("sys.platform", "linux")
    install_stub("systemctl", "#!/bin/sh\n")
    configure('api_key_env = "CHAT_KEY"')
    monkeypatch.setenv("CHAT_KEY", "sk-test-4f9a")
    assert "sk-test-4f9a" not in run("service", "install", "--dry-run").output

    run("service", "install")
    unit_path = home / ".config/systemd/user/dreamd.service"
    assert 'Environment="CHAT_KEY=sk-test-4f9a"' in unit_path.read_text()
    assert unit_path.stat().st_mode & 0o077 == 0


# After bootout, the job is listed seven more times, and the first bootstrap after that still fails.
LAUNCHCTL = """#!/bin/sh
cd "$HOME"
case $1 in
  bootout) mv running stopping && echo 7 > stopping && touch busy ;;
  print)
    [ -e running ] && echo "state = running" && exit
    count=$(cat stopping) || exit 113
    if [ "$count" = 1 ]; then rm stopping; else echo $((count - 1)) > stopping; fi ;;
  bootstrap)
    if [ -e running ] || [ -e stopping ] || rm busy; then exit 5; fi
    touch running ;;
esac
"""


def test_reinstall_waits_until_launchd_removes_the_old_job(install_stub, home, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("dreamd.daemon.service.POLL_INTERVAL_SECONDS", 0)
    install_stub("launchctl", LAUNCHCTL)
    run("service", "install")
    run("service", "install")
    assert (home / "running").exists()

    run("service", "uninstall")
    assert not (home / "running").exists()
    assert not (home / "stopping").exists()
