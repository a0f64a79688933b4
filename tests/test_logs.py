"""Logs stay off stdout, and a crash leaves a traceback that quotes no note."""

import json
import subprocess
import sys

import pytest

from dreamd.daemon.scheduler import Daemon

NOTE = "The Zanzibar depot closes at noon."
# dreamd with a bug in the middle of a dream, whose errors quote the note.
WITH_A_BUG = """
from dreamd.cli.main import main
from dreamd.consolidation import pipeline

def with_a_bug(plan, ingest_result):
    try:
        {}[plan.review_state.list_pending_notes()[0].text]
    except KeyError as error:
        raise ValueError(error)

pipeline.list_notes_to_decide = with_a_bug
main()
"""


@pytest.mark.parametrize("command", [["search", "Postgres"], ["brief"]])
@pytest.mark.parametrize("fault", [(500, b'{"error": "out of memory"}'), (200, b"Sure!")])
def test_json_stays_json_when_ollama_fails(repo, ollama, command, fault):
    ollama.intercept = lambda path, request: fault
    output, _ = repo.spawn(*command, "--json").communicate()
    assert json.loads(output)


def test_a_log_that_nobody_configured_goes_to_stderr():
    script = "from dreamd.logs import log; log.info('quiet'); log.error('loud')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, json.loads(result.stderr)["event"]) == ("", "loud")


def test_a_crash_in_a_nightly_dream_leaves_a_traceback(repo, home, monkeypatch, configure):
    configure("notify = false")
    monkeypatch.setattr("dreamd.daemon.scheduler.DREAMD_COMMAND", (sys.executable, "-c", WITH_A_BUG))
    repo.remember(NOTE)
    Daemon().run_tick()

    crash_log = home / ".local/state/dreamd/crash.log"
    assert all(words in crash_log.read_text() for words in ("in with_a_bug", "KeyError", "ValueError"))
    assert "Zanzibar" not in crash_log.read_text()
    assert str(crash_log) in repo.run_json("status")["last_error"]["summary"]
    assert repo.get_states() == {"pending": [NOTE]}


def test_a_crash_prints_no_note_where_cron_would_mail_it(repo):
    repo.remember(NOTE)
    result = subprocess.run([sys.executable, "-c", WITH_A_BUG, "run-now", "--all"], capture_output=True, text=True)

    assert result.returncode == 1
    assert "in with_a_bug" in result.stderr
    assert "Zanzibar" not in result.stdout + result.stderr


def test_a_bug_in_the_daemon_itself_is_logged_with_its_traceback(repo, monkeypatch, configure, capsys):
    def with_a_bug(project):
        raise ValueError(NOTE)

    configure("notify = false")
    monkeypatch.setattr("dreamd.daemon.scheduler.ingest_notes", with_a_bug)
    Daemon().run_tick()

    error = json.loads(capsys.readouterr().err)["error"]
    assert "in with_a_bug" in error
    assert "Zanzibar" not in error


def test_verbose_tells_why_a_note_went_where_it_did_without_its_words(repo):
    changed = repo.remember("Integration tests need Postgres 16.")
    stated = repo.remember("Zanzibar signs the releases.", "--topic", "build")
    entry = repo.run_json("search", "postgres", "--no-model")[0]["id"]
    output, logged = repo.spawn("run-now", "--no-model", "--verbose", "--json").communicate()
    events = [json.loads(line) for line in logged.splitlines()]

    weighed = next(each for each in events if each["event"] == "pair.weighed" and each["against"] == entry)
    filed = next(each for each in events if each["event"] == "claim.filed")
    assert json.loads(output)["summary"] == "1 added, 1 conflict"
    assert weighed["note"] == changed
    assert (weighed["relation"], weighed["applied"]) == ("update", False)
    assert (filed["note"], filed["topic"], filed["by"]) == (stated, "build.md", "writer")
    assert "Zanzibar" not in logged
