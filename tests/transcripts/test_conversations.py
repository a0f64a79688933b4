"""Lessons on their way from a transcript to the review branch."""

import json

import pytest

from dreamd.inbox.transcripts import BATCH_MESSAGES, TranscriptReader
from tests.daemon.test_daemon import InProcessDaemon
from tests.transcripts.sessions import (
    SESSION_ID,
    append_claude_messages,
    append_records,
    get_claude_path,
    get_codex_path,
    install_fixture,
    make_codex_message,
    make_codex_record,
    write_codex_session,
)

LESSON, OTHER_LESSON = "Always squash before merging.", "Never deploy on Fridays."
TASK = "Rename the zebra module."
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.fixture(autouse=True)
def enable_transcripts(repo, ollama, set_time_zone):
    set_time_zone("UTC")
    repo.run("init", "--transcripts")
    ollama.labels.mark_lesson(f"{LESSON} {OTHER_LESSON}")


def list_texts(report):
    return [note["text"] for note in report["notes"]]


def list_note_texts(repo, state):
    """Omit the proposal to pin a feedback rule, which has no text."""
    return list(filter(None, repo.get_states()[state]))


def read_traces(repo, home):
    """Return every byte that dreamd has stored."""
    paths = [path for name in (".cache", ".local") for path in (home / name).rglob("*") if path.is_file()]
    return b"".join([repo.read_all_objects(), repo.read_state_files(), *(path.read_bytes() for path in paths)])


def test_a_lesson_is_proposed_with_its_source_and_a_task_leaves_no_trace(repo, home):
    path = append_claude_messages(repo.path, TASK, f"{TASK} {LESSON}")
    data = path.read_bytes()
    result = repo.run("run-now", "--verbose")
    source = f"Claude Code session {SESSION_ID} on 2026-03-02"
    assert list_note_texts(repo, "proposed") == [LESSON]
    for expected in (LESSON, source, "feedback", "added: 2026-03-02"):
        assert expected in repo.read_live_text()
    assert source in repo.run("show", repo.run_json("status")["proposed"][0]["id"]).output
    assert b"zebra" not in read_traces(repo, home) + result.output_bytes
    assert str(home).encode() not in repo.read_all_objects() + repo.read_state_files()
    assert [path.name for path in repo.path.glob("memory/inbox/*")] == [".gitignore"]
    assert path.read_bytes() == data


def test_nothing_is_read_without_the_opt_in(repo, ollama):
    repo.run("init", "--no-transcripts")
    repo.run("init")
    append_claude_messages(repo.path, LESSON)
    assert repo.dream(model=True)["summary"] == "nothing to do"
    assert ollama.requests == []


def test_no_model_is_loaded_without_a_new_message(repo, ollama):
    append_claude_messages(repo.path, TASK)
    assert repo.dream(model=True)["commit"] is None
    ollama.requests.clear()
    append_claude_messages(repo.path, "<bash-input>ls</bash-input>")
    assert repo.dream(model=True)["summary"] == "nothing to do"
    assert ollama.requests == []


def test_forks_and_agents_that_repeat_a_lesson_give_one_note(repo):
    for name in ("claude", "codex", "codex-legacy"):
        install_fixture(name, repo.path)
    assert list_texts(repo.dream(model=True)) == [LESSON]


def test_a_codex_fork_on_a_later_date_repeats_no_lesson(repo):
    turn = make_codex_record("event_msg", type="task_started", started_at=1772445600)
    for session_id, date in (("original", "2026-03-02"), ("fork", "2026-03-09")):
        records = [record | {"timestamp": f"{date}T10:00:00Z"} for record in (turn, make_codex_message(LESSON))]
        append_records(write_codex_session(repo.path, session_id=session_id), *records)
    assert list_texts(repo.dream(model=True)) == [LESSON]
    assert "on 2026-03-02" in repo.read_live_text()


def test_a_lesson_typed_again_on_a_later_date_is_another_note(repo):
    append_claude_messages(repo.path, LESSON)
    append_claude_messages(repo.path, LESSON, timestamp="2026-03-05T10:00:00Z")
    assert repo.get_outcomes(model=True) == ["added", "duplicate"]


def test_a_dry_run_and_no_model_advance_nothing(repo):
    append_claude_messages(repo.path, LESSON)
    assert repo.dream()["summary"] == "nothing to do"
    assert LESSON in repo.dream(model=True, options=["--dry-run"])["diff"]
    assert repo.get_states() == {}
    assert list_texts(repo.dream(model=True)) == [LESSON]


def test_a_crash_before_the_cursor_is_saved_makes_no_second_copy(repo, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    append_claude_messages(repo.path, LESSON)
    with monkeypatch.context() as patch:
        patch.setattr(TranscriptReader, "save_cursors", raise_disk_full)
        repo.run("run-now", status=1)
    assert repo.get_states() == {"pending": [LESSON]}
    assert list_texts(repo.dream(model=True)) == [LESSON]


@pytest.mark.parametrize("command", ["approve", "reject"])
def test_a_reviewed_lesson_does_not_return_when_the_state_is_lost(repo, command):
    append_claude_messages(repo.path, LESSON)
    (note,) = repo.dream(model=True)["notes"]
    repo.run(command, *([note["id"]] if command == "reject" else []))
    (repo.path / ".git/dreamd/transcripts.json").write_text("damaged")
    (repo.path / f".git/dreamd/notes/{note['id']}.json").unlink()
    assert repo.dream(model=True, options=["--dry-run"])["notes"] == []
    assert repo.dream(model=True)["notes"] == []


def test_a_withdrawn_lesson_leaves_the_branch_and_stays_withdrawn(repo):
    append_claude_messages(repo.path, LESSON)
    (note,) = repo.dream(model=True)["notes"]
    repo.run("forget", note["id"])
    (repo.path / ".git/dreamd/transcripts.json").unlink()
    assert repo.dream(model=True)["notes"] == []
    assert repo.get_states() == {"withdrawn": [LESSON]}
    assert "squash" not in repo.git("log", "-p", "--branches")


@pytest.mark.parametrize(
    "text",
    [
        f"{LESSON} The zebra token is {TOKEN}",
        f"{LESSON} Ask zebra. #private",
        f"<private>{LESSON} Ask zebra.</private>",
        f'{LESSON} Ask zebra.\n<pasted_content id="a">{TOKEN}</pasted_content id="a">',
    ],
)
def test_a_sensitive_message_is_held_and_never_copied(repo, ollama, home, text):
    path = append_claude_messages(repo.path, text, OTHER_LESSON)
    report = repo.dream(model=True)
    assert [note["outcome"] for note in report["notes"]] == ["added", "held"]
    assert report["notes"][1]["file"] == str(path)
    doctor_output = repo.run("doctor", "--json", status=None).output
    assert f"{path}: 1 message held" in doctor_output
    assert repo.run_json("status")["transcripts"] == {"changed_files": 0, "held_messages": 1}
    assert "1 message held" in repo.run("status").output
    everything = read_traces(repo, home) + json.dumps([report, ollama.requests, doctor_output]).encode()
    for fragment in (b"zebra", TOKEN.encode(), LESSON.encode()):
        assert fragment not in everything
    assert repo.dream(model=True)["notes"] == []


def test_the_first_run_takes_the_newest_session_and_the_next_continues(repo, ollama, clock):
    tasks = [f"Fix bug {number}." for number in range(BATCH_MESSAGES - 1)]
    append_claude_messages(repo.path, OTHER_LESSON, session_id="old", mtime=1000)
    append_claude_messages(repo.path, LESSON, *tasks, session_id="new", mtime=2000)
    ollama.intercept = lambda _, request: clock.advance(minutes=1) if "question" in str(request.get("format")) else None
    report = repo.dream("Release tags start with v.", model=True)
    assert list_texts(report) == ["Release tags start with v.", LESSON]
    assert "Some conversations are still unread. The next dream continues." in report["warnings"]
    assert list_texts(repo.dream(model=True)) == [OTHER_LESSON]


def test_old_lessons_do_not_spend_the_change_limit_before_the_inbox(repo, configure):
    path = configure()
    path.write_text(f"max_changes = 1\n{path.read_text()}")
    append_claude_messages(repo.path, LESSON)
    repo.dream("Release tags start with v.", model=True)
    assert repo.get_states() == {"pending": [LESSON], "proposed": ["Release tags start with v."]}


def test_a_message_with_no_usable_answer_does_not_block_the_others(repo, ollama):
    path = append_claude_messages(repo.path, TASK, LESSON)
    ollama.answer = lambda prompt, keys: "{" if "zebra" in prompt else ollama.labels.answer(prompt, keys)
    report = repo.dream(model=True)
    assert [note["outcome"] for note in report["notes"]] == ["added", "skipped"]
    assert report["notes"][1]["file"] == str(path)
    assert repo.dream(model=True)["notes"] == []


def test_messages_wait_while_the_model_gives_no_usable_answer(repo, ollama):
    append_claude_messages(repo.path, TASK, LESSON)
    ollama.answer = lambda *_: "{"
    repo.run("run-now", status=1)
    ollama.answer = ollama.labels.answer
    assert list_texts(repo.dream(model=True)) == [LESSON]


def test_a_damaged_file_is_reported_and_the_others_are_read(repo):
    write_codex_session(repo.path, LESSON)
    get_codex_path("damaged").with_suffix(".jsonl.zst").write_bytes(b"not zstd")
    assert repo.get_outcomes(model=True) == ["added", "deferred"]


def test_the_scheduled_run_happens_with_an_empty_inbox(repo, clock, install_stub):
    for name in ("notify-send", "osascript"):
        install_stub(name, "#!/bin/sh\n")
    daemon = InProcessDaemon()
    daemon.run_tick()
    for count, lesson in enumerate((LESSON, OTHER_LESSON), 1):
        append_claude_messages(repo.path, lesson)
        clock.advance(days=1)
        daemon.run_tick()
        assert len(daemon.runs) == count
        assert lesson in repo.read_live_text()


def test_doctor_reports_transcripts_in_an_unknown_format(repo, tmp_path):
    def list_checks():
        return [check for check in repo.run_json("doctor", status=None) if check["name"] == "sessions"]

    assert "No transcript of" in list_checks()[0]["detail"]
    append_claude_messages(repo.path, TASK)
    write_codex_session(tmp_path, session_id="elsewhere")
    assert [check["state"] for check in list_checks()] == ["ok"]
    paths = [
        append_records(get_claude_path(repo.path, "new"), {"type": "turn", "text": LESSON}),
        append_records(write_codex_session(repo.path), make_codex_record("event_msg", type="said", text=LESSON)),
    ]
    details = sorted(check["detail"] for check in list_checks())
    for path, detail in zip(paths, details, strict=True):
        assert f"{path}: no message in it has a known format." in detail
