"""A real git repository, and the command line run against it."""

import json
import subprocess
import sys

from click.testing import CliRunner

from dreamd.cli.main import dreamd

DREAMD = [sys.executable, "-m", "dreamd"]
BASE_FILES = {
    "README.md": "# App\n",
    "memory/MEMORY.md": "# Memory\n\n- [Testing](testing.md) — integration tests, mocks and the clock\n"
    "- [Build](build.md) — install packages, compile and release\n",
    "memory/testing.md": "# Testing\n\n## Database\n- rule: Integration tests need Postgres 15.\n- confidence: CONFIRMED\n\n"
    "## Clock\n- rule: Never mock the clock in billing tests.\n- confidence: OBSERVED\n",
    "memory/build.md": "# Build\n\n## Packages\n- rule: Install packages with npm.\n- confidence: OBSERVED\n",
}


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(
        dreamd, list(map(str, arguments)), input=stdin, catch_exceptions=False, prog_name="dreamd"
    )
    assert status is None or result.exit_code == status, result.output
    return result


class Repo:
    def __init__(self, path):
        self.path = path

    def git(self, *arguments, check=True):
        result = subprocess.run(["git", "-C", self.path, *arguments], capture_output=True, text=True, errors="replace")
        assert not (check and result.returncode), result.stderr + result.stdout
        return result.stdout.strip()

    def copy_to(self, path):
        copy = Repo(self.path.copy(path, follow_symlinks=False, preserve_metadata=True))
        copy.git("update-index", "-q", "--refresh", check=False)  # the copied files have other inodes
        return copy

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                content = content.encode()
            (self.path / name).write_bytes(content)

    def commit(self, files, message="Edit"):
        self.write(files)
        self.git("add", "-f", "--", *files)
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def run(self, *arguments, **options):
        return run("-C", self.path, *arguments, **options)

    def run_json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def spawn(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*DREAMD, "-C", self.path, *arguments], **pipes | options)

    def remember(self, text, *options):
        return self.run_json("remember", *options, "-", stdin=text)["id"]

    def dream(self, *notes, model=False, options=()):
        for note in notes:
            self.remember(note)
        if not model:
            options = ("--no-model", *options)
        return self.run_json("run-now", *options)

    def get_outcomes(self, *notes, **options):
        return [note["outcome"] for note in self.dream(*notes, **options)["notes"]]

    def get_states(self):
        status = self.run_json("status")
        texts = {}
        for state in ("pending", "proposed", "rejected", "withdrawn"):
            if status[state]:
                texts[state] = [note["text"] for note in status[state]]
        return texts

    def get_tip(self, name="dream/review"):
        return self.git("rev-parse", "-q", "--verify", name, check=False) or None

    def read_blob(self, path, revision="dream/review"):
        return subprocess.run(
            ["git", "-C", self.path, "show", f"{revision}:{path}"], capture_output=True, check=True
        ).stdout

    def read_text(self, path, revision="dream/review"):
        return self.read_blob(path, revision).decode()

    def list_files(self, revision="dream/review"):
        return self.git("-c", "core.quotePath=false", "ls-tree", "-r", "--name-only", revision).splitlines()

    def read_live_text(self, revision="dream/review"):
        """The text of the topics and the index, without the archive."""
        paths = (
            path
            for path in self.list_files(revision)
            if path.endswith(".md") and "/archive/" not in path and "/inbox/" not in path
        )
        return "\n".join(self.read_text(path, revision) for path in paths)

    def list_changed_lines(self, base="main"):
        """The diff's added and removed lines, receipts aside."""
        diff = self.git("diff", "-U0", f"{base}...dream/review", "--", ".", ":!*.tsv").splitlines()
        return [line for line in diff if line[:1] in "+-" and not line.startswith(("+++ ", "--- "))]

    def read_history(self, revision="main"):
        """Every message, file name and line that the revision's commits have."""
        return self.git("log", "-p", "-m", "--no-renames", revision)

    def edit_branch(self, files, *options):
        """Edit the review branch with plain git. None deletes a file."""
        self.git("switch", "dream/review")
        for name in [name for name, content in files.items() if content is None]:
            self.git("rm", "--", name)
        self.write({name: content for name, content in files.items() if content is not None})
        self.git("commit", "-am", "By hand", *options)
        self.git("switch", "main")

    def read_state_files(self):
        """All that dreamd keeps in the git directory, beside objects."""
        return b"".join(path.read_bytes() for path in self.path.glob(".git/dreamd*/**/*") if path.is_file())

    def read_all_objects(self):
        return subprocess.run(
            ["git", "-C", self.path, "cat-file", "--batch-all-objects", "--batch"], capture_output=True
        ).stdout
