"""Times each command on small and large memories and a long history. Needs no model."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from bench import synthetic
from bench.workspace import DREAMD, Workspace, print_table, reserve_closed_port
from dreamd.inbox.models import Note
from dreamd.memory.changes import Add, Fact
from dreamd.review.event_log import LOG_FORMAT, LogEvent
from dreamd.review.models import Decision
from dreamd.text import make_short_id

_NOTE_COUNT = 50
_HOOK_INPUT = {
    "session_id": "bench",
    "prompt": "Why does the report importer reject large batches, and which team owns the queue?",
    "tool_input": {"file_path": "config/bacordenfi.yml"},
}
_AGENT_COMMANDS = (
    "remember The cache scheduler keeps its logs for {run} days.",
    "hook start",
    "hook prompt",
    "hook edit",
    "hook stop",
    "search queue logs --no-model",
)
_READ_COMMANDS = ("--help", "status", "show", "brief --no-model", "lint")
_DREAM_COMMAND = "run-now --no-model"


def time_command(workspace, arguments, run=0):
    """Return the elapsed seconds and the peak memory in megabytes."""
    command = [DREAMD, *arguments.format(run=run).split()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=workspace.repo, env=workspace.env, **pipes) as process:
        process.stdin.write(json.dumps(_HOOK_INPUT).encode())
        process.stdin.close()
        error_output = process.stderr.read()
        usage = os.wait4(process.pid, 0)[2]
    if b"dreamd: " in error_output or b"Traceback" in error_output:
        sys.exit(error_output.decode())
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def time_commands(workspace):
    column = {}
    for arguments in _AGENT_COMMANDS:
        column[arguments] = statistics.median(time_command(workspace, arguments, run)[0] for run in range(5))
    for arguments in _READ_COMMANDS:
        column[arguments] = time_command(workspace, arguments)[0]
    workspace.write_notes(synthetic.generate_notes(_NOTE_COUNT))
    column[_DREAM_COMMAND], column["its peak MB"] = time_command(workspace, _DREAM_COMMAND)
    for arguments in (f"{_DREAM_COMMAND} --tidy", "review", "approve"):
        column[arguments] = time_command(workspace, arguments)[0]
    return column


def add_history(workspace, dream_count, notes_per_dream=5):
    """Write past dreams directly into git and the note store, since running them would take minutes."""
    stream = []
    for number in range(dream_count):
        texts = synthetic.generate_notes(notes_per_dream, seed=number + 2)
        notes = [Note(text, make_short_id(text), "2026-01-01T00:00:00+00:00", "old.md") for text in texts]
        changes = [(Add("old.md", Fact(note.text, "Title", "2026-01-01", "OBSERVED")),) for note in notes]
        decisions = tuple(
            Decision(note.id, "added", "a new entry", change, "memory/old.md", note)
            for note, change in zip(notes, changes, strict=True)
        )
        event = (
            f"dreamd log\n\n{msgspec.json.encode(LogEvent(LOG_FORMAT, '2026-01-01', decisions=decisions)).decode()}\n"
        )
        receipt = "".join(f"{note.id}\tadded\tmemory/old.md\n" for note in notes)
        header = "committer Bench <bench@example.com> 1767225600 +0000"
        stream.append(f"commit refs/dreamd/log\n{header}\ndata {len(event.encode())}\n{event}")
        parent = "" if number else "from refs/heads/main^0\n"
        stream.append(f"commit refs/heads/main\n{header}\ndata 5\ndream\n{parent}")
        stream.append(f"M 100644 inline memory/.dream/{number}.tsv\ndata {len(receipt)}\n{receipt}")
        for note in notes:
            path = workspace.repo / ".git/dreamd/notes" / f"{note.id}.json"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(msgspec.json.encode(note))
    workspace.git("fast-import", "--quiet", stdin="".join(stream))
    workspace.git("reset", "-q", "--hard")
    return workspace


def main():
    large_topic = synthetic.generate_memory(1) | {
        "memory/large.md": synthetic.generate_topic("Large", 1300, random.Random(3))
    }
    setups = {
        "empty": (synthetic.generate_memory(0), 0),
        "2,000 entries": (synthetic.generate_memory(200), 0),
        "25,000 entries": (synthetic.generate_memory(2500), 0),
        "one topic of 1,300": (large_topic, 0),
        "1,000 past dreams": (synthetic.generate_memory(200), 1000),
    }
    columns = {}
    with tempfile.TemporaryDirectory() as directory, reserve_closed_port() as closed_host:
        for number, (name, (files, dream_count)) in enumerate(setups.items()):
            workspace = Workspace(Path(directory, str(number)), files, host=closed_host)
            columns[name] = time_commands(add_history(workspace, dream_count) if dream_count else workspace)

    rows = []
    baseline_seconds = columns["empty"][_AGENT_COMMANDS[0]]
    for command in columns["empty"]:
        row = {"seconds": command} | {name: f"{column[command]:.2f}" for name, column in columns.items()}
        if command in _AGENT_COMMANDS:
            row["25,000 against an empty remember"] = f"{columns['25,000 entries'][command] / baseline_seconds:.1f}x"
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    main()
