"""Measures the time and peak memory of a dream over large transcripts: unread, already read, and after one message."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from timeit import repeat
from unittest.mock import patch

from bench import synthetic
from bench.workspace import Workspace, print_table
from dreamd.inbox.transcripts import TranscriptReader
from dreamd.project import open_project
from tests.scripted_ollama import ScriptedOllama
from tests.transcripts.sessions import append_records, make_claude_record, make_codex_message, make_codex_record

_REPEAT_COUNT = 5
_LONG_LINE_MEGABYTES = 100
_OTHER_SESSION_COUNT = 2000


def write_transcripts(workspace, megabytes):
    """Write 1 MB sessions, alternately of each agent, and one with a single long line. Return a Claude Code path."""
    home, repo = Path(workspace.env["HOME"]), workspace.repo.resolve()
    claude_directory = home / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(repo))
    codex_directory = home / ".codex/sessions/2026/03/02"
    output = "x" * 5000
    for index in range(megabytes - _LONG_LINE_MEGABYTES):
        text = f"Fix bug {index}."
        if index % 2:
            result = make_claude_record([{"type": "tool_result", "content": output}], repo, origin=None)
            append_records(claude_directory / f"{index}.jsonl", make_claude_record(text, repo), *[result] * 192)
        else:
            header = make_codex_record("session_meta", cwd=str(repo))
            result = make_codex_record("response_item", type="function_call_output", output=output)
            path = codex_directory / f"rollout-{index}.jsonl"
            append_records(path, header, make_codex_message(text), *[result] * 196)
    for index in range(_OTHER_SESSION_COUNT):
        header = make_codex_record("session_meta", cwd="/code/other")
        append_records(codex_directory / f"rollout-other-{index}.jsonl", header)
    with (claude_directory / "long.jsonl").open("w") as file:
        file.writelines(["x" * 1_000_000] * _LONG_LINE_MEGABYTES + ["\n"])
    return claude_directory / "long.jsonl"


def measure_dream(workspace, label, repeat_count=1):
    """Return the fastest of `repeat_count` runs."""
    results = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        command = [sys.executable, "-m", "dreamd", "run-now", "--json"]
        with subprocess.Popen(command, cwd=workspace.repo, env=workspace.env, stdout=subprocess.PIPE) as process:
            report = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        results.append(
            (time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes, report["model"]["calls"])
        )
    seconds, cpu_seconds, peak_bytes, call_count = min(results)
    return {
        "dream": label,
        "seconds": f"{seconds:.2f}",
        "CPU seconds": f"{cpu_seconds:.2f}",
        "peak MB": peak_bytes // 10**6,
        "model calls": call_count,
    }


def time_transcript_step(workspace):
    """Return the seconds that a dream spends on transcripts with no new message, without its other steps."""
    with patch.dict(os.environ, workspace.env, clear=True):
        project = open_project(workspace.repo)
        return min(repeat(lambda: list(TranscriptReader(project).iter_batches()), number=1, repeat=_REPEAT_COUNT))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500, help=f"more than {_LONG_LINE_MEGABYTES + 1}")
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as directory, ScriptedOllama() as ollama:
        workspace = Workspace(directory, synthetic.generate_memory(20), host=ollama.host)
        workspace.env |= dict.fromkeys(("DREAMD_MODEL", "DREAMD_EMBED_MODEL", "CLAUDE_CONFIG_DIR", "CODEX_HOME"), "")
        path = write_transcripts(workspace, megabytes)
        rows = [measure_dream(workspace, "transcripts off", _REPEAT_COUNT)]
        workspace.dreamd("init", "--transcripts")
        rows.append(measure_dream(workspace, f"{megabytes} MB unread"))
        rows.append(measure_dream(workspace, f"{megabytes} MB already read", _REPEAT_COUNT))
        rows.append({"dream": "of which transcripts", "seconds": f"{time_transcript_step(workspace):.2f}"})
        append_records(path, make_claude_record("Fix the last bug.", workspace.repo))
        rows.append(measure_dream(workspace, "one new message"))
    print_table(rows)


if __name__ == "__main__":
    main()
