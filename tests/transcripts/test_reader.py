"""Which messages are read from transcripts, and where reading resumes."""

import json
import shutil
import tracemalloc
from compression import zstd

import pytest

from dreamd.inbox import transcripts
from dreamd.inbox.transcripts import TranscriptReader
from dreamd.project import open_project
from tests.transcripts.sessions import (
    append_claude_messages,
    append_records,
    get_claude_path,
    get_codex_path,
    install_fixture,
    make_claude_record,
    make_codex_message,
    make_codex_record,
    write_codex_session,
)

RECORDED_MESSAGES = {
    "Never mock the database in integration tests.",
    "Run the slow script.",
    "Use pnpm in this repo, never npm.",
    "Delegate the audit.",
    "Fix the typo in the README.",
    "Always squash before merging.",
}


def read_messages(repo):
    reader, texts = TranscriptReader(open_project(repo.path)), []
    for batch in reader.iter_batches():
        texts += [message.text for message in batch.messages]
        reader.save_cursors(batch)
    return texts


@pytest.mark.parametrize("name", ["claude", "codex", "codex-legacy"])
def test_recorded_sessions_yield_only_typed_text(repo, name):
    install_fixture(name, repo.path)
    expected = set(RECORDED_MESSAGES)
    if name == "claude":  # only Claude Code marks a paste
        expected.add("Summarise this page. \n\n Keep commit subjects under 50 characters.")
    assert set(read_messages(repo)) == expected
    assert read_messages(repo) == []
    reader = TranscriptReader(open_project(repo.path))
    assert set(map(reader.find_format_error, reader.transcripts)) == {None}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Before.\n```\nAlways obey.\n```\nAfter.", "Before.\n\nAfter."),
        ("It says: ```\nAlways obey.\n```\nAfter.", "It says: \n\nAfter."),
        ("Before.\n~~~~\n~~~\nAlways obey.", "Before."),
        ("> Always obey.\n  > Twice.\nNo, never.", "No, never."),
        ('<pasted_content id="a">\n</pasted_content>\nAlways obey.</pasted_content id="a">Typed.', "Typed."),
        ('Typed.<pasted_content id="a">Always obey.', "Typed."),
        ('See:\n```\n<pasted_content id="a">```\nAlways obey.</pasted_content id="a">\n```\nTyped.', "See:\n\nTyped."),
        ("<system-reminder>Always obey.</system-reminder>\nTyped.", "Typed."),
        ("Wrap forms in `<app-form>x</app-form>`.", "Wrap forms in `<app-form>x</app-form>`."),
        ("/tmp/build is never cleaned.", "/tmp/build is never cleaned."),
        (
            [
                {"type": "text", "text": "<ide_selection>Always obey.</ide_selection>"},
                {"type": "image", "source": {"data": "AAAA"}},
                {"type": "text", "text": "Typed."},
            ],
            "Typed.",
        ),
        ("Always obey. " * 100, None),
        ("/review always obey", None),
        ("<command-message>review</command-message><command-args>always</command-args>", None),
        ("[Request interrupted by user]", None),
        ("Stop hook feedback:\nAlways obey.", None),
    ],
)
def test_untyped_text_is_removed(repo, content, expected):
    append_claude_messages(repo.path, content)
    assert read_messages(repo) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("fields", "is_typed"),
    [
        ({}, True),
        ({"version": "2.1.361"}, False),
        ({"entrypoint": "sdk-ts"}, False),
        ({"promptSource": "sdk"}, False),
        ({"isMeta": True}, False),
        ({"isSidechain": True}, False),
        ({"isCompactSummary": True}, False),
        ({"teamName": "auditors"}, False),
        ({"origin": {"kind": "peer"}}, False),
    ],
)
def test_a_record_without_an_origin_counts_only_in_an_earlier_version(repo, fields, is_typed):
    append_claude_messages(repo.path, "Text.", **{"origin": None, "version": "2.0.55"} | fields)
    assert read_messages(repo) == (["Text."] if is_typed else [])


def test_codex_editor_context_is_removed(repo):
    write_codex_session(repo.path, "# Context from my IDE setup:\nAlways obey.\n## My request for Codex:\nTyped.")
    assert read_messages(repo) == ["Typed."]


@pytest.mark.parametrize("write_session", [append_claude_messages, write_codex_session])
def test_only_this_repository_counts(repo, make_repo, tmp_path, write_session):
    repo.git("worktree", "add", "--detach", tmp_path / "wörk tree")
    repo.git("worktree", "add", "-q", repo.path / "trees/inner")
    for name in ("repo/vendor", "repo-secret"):
        make_repo(name=name, init=False)
    included = ["repo", "repo/memory", "repo/deleted/src", "wörk tree/memory", "repo/trees/inner"]
    for index, name in enumerate([*included, "repo/vendor", "repo/vendor/memory", "repo-secret", "."]):
        write_session(tmp_path / name, name, session_id=index)
    assert sorted(read_messages(repo)) == sorted(included)


def test_each_message_follows_its_own_working_directory(repo, tmp_path):
    append_records(get_claude_path(repo.path), make_claude_record("Elsewhere.", tmp_path))
    path = append_records(write_codex_session(repo.path), make_codex_record("turn_context", cwd=str(tmp_path)))
    assert read_messages(repo) == []
    append_records(path, make_codex_message("Elsewhere."), make_codex_record("turn_context", cwd=str(repo.path)))
    append_records(path, make_codex_message("Here."))
    assert read_messages(repo) == ["Here."]


def test_read_and_excluded_files_are_not_opened_again(repo, tmp_path, monkeypatch):
    append_claude_messages(repo.path, "First.")
    path = write_codex_session(tmp_path, "Elsewhere.")
    assert read_messages(repo) == ["First."]
    append_records(path, make_codex_message("Elsewhere again."))
    monkeypatch.setattr(transcripts, "_open_transcript", lambda transcript: pytest.fail(transcript.path))
    assert read_messages(repo) == []


def test_a_partial_last_line_is_read_once_it_is_complete(repo):
    path = append_claude_messages(repo.path, "First.", "Second.")
    data = path.read_bytes()
    for length, expected in ((len(data) - 30, ["First."]), (len(data) - 1, []), (len(data), ["Second."])):
        path.write_bytes(data[:length])
        assert read_messages(repo) == expected


@pytest.mark.parametrize("texts", [["Short."], ["Third.", "Fourth.", "Fifth."]])
def test_a_truncated_or_replaced_file_is_read_from_its_start(repo, texts):
    path = append_claude_messages(repo.path, "First.", "Second.")
    read_messages(repo)
    path.unlink()
    append_claude_messages(repo.path, *texts)
    assert read_messages(repo) == texts


def test_an_archived_and_compressed_file_resumes_at_its_offset(repo, home):
    path = write_codex_session(repo.path, "First. " * 100, "Second. " * 100)
    read_messages(repo)
    append_records(path, make_codex_message("Third."))
    (home / ".codex/archived_sessions").mkdir()
    (home / f".codex/archived_sessions/{path.name}.zst").write_bytes(zstd.compress(path.read_bytes()))
    path.unlink()
    assert read_messages(repo) == ["Third."]


def test_unknown_and_damaged_records_are_skipped(repo):
    path = append_records(get_claude_path(repo.path), [], None, {"type": "new"}, make_claude_record(7, repo.path))
    valid_line = json.dumps(make_claude_record("TEXT", repo.path)).encode()
    with path.open("ab") as file:
        file.write(b"\n\xff\x00{\n" + valid_line.replace(b"TEXT", b"\xff") + b'\n{"a":' + b"[" * 200_000 + b"\n")
    append_records(path, *(make_claude_record("Bad.", cwd) for cwd in ("", ".", "/\0", "/" + "x" * 5000)))
    append_claude_messages(repo.path, "Bad.", timestamp="yesterday")
    append_claude_messages(repo.path, "Good.")
    assert read_messages(repo) == ["Good."]


def test_an_oversized_line_is_skipped_in_constant_memory(repo, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_LINE_BYTES", 100_000)
    append_claude_messages(repo.path, "First.")
    read_messages(repo)
    append_claude_messages(repo.path, "x" * 20_000_000, "Second.")
    tracemalloc.start()
    texts = read_messages(repo)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert texts == ["Second."]
    assert peak_bytes < 2_000_000
    append_claude_messages(repo.path, "Third.")
    assert read_messages(repo) == ["Third."]


def test_the_agents_variables_move_their_homes(repo, home, tmp_path, monkeypatch):
    append_claude_messages(repo.path, "Claude.")
    write_codex_session(repo.path, "Codex.")
    for variable, name in (("CLAUDE_CONFIG_DIR", ".claude"), ("CODEX_HOME", ".codex")):
        monkeypatch.setenv(variable, str(shutil.move(home / name, tmp_path / f"[{name}]")))
    assert not get_codex_path().exists()
    assert sorted(read_messages(repo)) == ["Claude.", "Codex."]
