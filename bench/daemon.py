"""Measures the idle daemon's memory after its first dream and after many, and times its stop. Ollama is scripted."""

import argparse
import json
import subprocess
import sys
import tempfile
import time

from bench import synthetic
from bench.workspace import Workspace, print_table
from tests.scripted_ollama import ScriptedOllama

# `dreamd serve`, but ticking fast enough that 200 dreams take minutes.
_SERVE = "from dreamd.cli import main; from dreamd.daemon import scheduler; scheduler.TICK_SECONDS = 0.2; main.main()"


def measure_memory(daemon, dreams):
    ps_output = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss=,args="], capture_output=True, text=True).stdout
    processes = [line.split(maxsplit=3) for line in ps_output.splitlines()]
    return {
        "after dreams": dreams,
        "MB": next(f"{int(rss) / 1000:.1f}" for pid, _, rss, _ in processes if int(pid) == daemon.pid),
        # At this pace a tick's own git command is nearly always running.
        "other children": sum(
            int(parent) == daemon.pid and "git" not in command for _, parent, _, command in processes
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dreams", type=int, default=200)
    dreams = parser.parse_args().dreams
    with tempfile.TemporaryDirectory() as directory, ScriptedOllama() as ollama:
        workspace = Workspace(directory, synthetic.generate_memory(20), host=ollama.host)
        workspace.env |= {"DREAMD_MODEL": "", "DREAMD_EMBED_MODEL": ""}
        with open(f"{workspace.env['HOME']}/.config/dreamd/config.toml", "a") as config:  # noqa: PTH123
            config.write("dream_at_notes = 1\n")
        command, rows = [sys.executable, "-c", _SERVE, "serve"], []
        with subprocess.Popen(command, env=workspace.env, stderr=subprocess.PIPE) as daemon:
            for number, note in enumerate(synthetic.generate_notes(dreams), 1):
                workspace.write_notes([note], f"{number}.md")
                while (event := json.loads(daemon.stderr.readline()))["event"] != "dream.finished":
                    if event["level"] == "error":
                        daemon.terminate()
                        sys.exit(str(event))
                workspace.git("merge", "-q", "dream/review")
                if number in (1, dreams // 2, dreams):
                    rows.append(measure_memory(daemon, number))
            started = time.perf_counter()
            daemon.terminate()
            daemon.communicate()
        print_table(rows)
        print(f"SIGTERM: exit {daemon.returncode} after {time.perf_counter() - started:.2f} s.")


if __name__ == "__main__":
    main()
