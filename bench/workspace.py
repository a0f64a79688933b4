"""A scratch repository and HOME in which the installed command runs."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

DREAMD = shutil.which("dreamd", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}") or "dreamd"


class Workspace:
    def __init__(self, directory, files, *, host=None):
        self.repo, home = Path(directory, "repo"), Path(directory, "home")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "GIT_"))}
        self.env |= {"HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"} | ({"OLLAMA_HOST": host} if host else {})
        write_files(home, {".gitconfig": "[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n"})
        write_files(
            home, {".config/dreamd/config.toml": "max_changes = 100000\ntime_budget_minutes = 1000\nnotify = false\n"}
        )
        write_files(self.repo, files)
        self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-qm", "Start")
        self.dreamd("init")

    def git(self, *arguments, stdin=None):
        return self._run("git", *arguments, stdin=stdin)

    def dreamd(self, *arguments, stdin=None):
        return self._run(DREAMD, *arguments, stdin=stdin)

    def write_notes(self, notes, name="notes.md"):
        write_files(self.repo, {f"memory/inbox/{name}": "".join(f"- {note}\n" for note in notes)})

    def dream(self, *options):
        """The report, with the seconds that the command took."""
        started = time.perf_counter()
        report = json.loads(self.dreamd("run-now", "--json", *options))
        return report | {"seconds": time.perf_counter() - started}

    def read_topics(self, revision="dream/review"):
        paths = self.git("ls-tree", "--name-only", "-z", revision, "memory/").split("\0")
        names = [path for path in paths if path.endswith(".md") and path != "memory/MEMORY.md"]
        return {Path(path).name: self.git("show", f"{revision}:{path}") for path in names}

    def _run(self, *command, stdin=None):
        result = subprocess.run(command, cwd=self.repo, env=self.env, input=stdin, capture_output=True, text=True)
        if result.returncode:
            sys.exit(f"{' '.join(command)} failed: {result.stderr or result.stdout}")
        return result.stdout


def write_files(root, files):
    for path, text in files.items():
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_text(text)


@contextmanager
def reserve_closed_port():
    """An address at which nothing can listen, to stand for an Ollama that is not running."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


def print_table(rows):
    """Rows of dicts as a markdown table."""
    columns = list(rows[0])
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    print("".join(f"| {' | '.join(map(str, line))} |\n" for line in lines), flush=True)
