"""Installs the recorded transcripts in the isolated HOME, and writes others in the same formats."""

import json
import os
import re
from pathlib import Path

FIXTURES = Path(__file__).parent / "fixtures"
SESSION_ID = "1d1e4dec-f6fd-4104-8180-883466247d48"
TIMESTAMP = "2026-03-02T10:00:00.000Z"


def get_claude_path(cwd, session_id=SESSION_ID):
    return Path.home() / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(cwd)) / f"{session_id}.jsonl"


def get_codex_path(session_id=SESSION_ID):
    return Path.home() / f".codex/sessions/2026/03/02/rollout-2026-03-02T10-00-00-{session_id}.jsonl"


def install_fixture(name, cwd):
    directory = (get_claude_path(cwd) if name == "claude" else get_codex_path()).parent
    for path in (FIXTURES / name).rglob("*.jsonl"):
        target = directory / path.relative_to(FIXTURES / name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(path.read_text().replace("/code/app", str(cwd)))


def append_records(path, *records, mtime=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    if mtime:
        os.utime(path, (mtime, mtime))
    return path


def make_claude_record(content, cwd, **fields):
    return {
        "type": "user",
        "message": {"role": "user", "content": content},
        "timestamp": TIMESTAMP,
        "origin": {"kind": "human"},
        "entrypoint": "cli",
        "cwd": str(cwd),
        "version": "2.1.361",
    } | fields


def make_codex_record(record_type, **payload):
    return {"timestamp": TIMESTAMP, "type": record_type, "payload": payload}


def make_codex_message(text):
    item = {"type": "UserMessage", "content": [{"type": "text", "text": text}]}
    return make_codex_record("event_msg", type="item_completed", item=item)


def append_claude_messages(cwd, *texts, session_id=SESSION_ID, mtime=None, **fields):
    records = [make_claude_record(text, cwd, **fields) for text in texts]
    return append_records(get_claude_path(cwd, session_id), *records, mtime=mtime)


def write_codex_session(cwd, *texts, session_id=SESSION_ID):
    header = make_codex_record("session_meta", cwd=str(cwd), source="cli")
    return append_records(get_codex_path(session_id), header, *map(make_codex_message, texts))
