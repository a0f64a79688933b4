"""Generates a random history of one repository, and tracks the state that each step should lead to."""

import errno
import json
import os
import re
import shutil
from contextlib import contextmanager
from itertools import count

import pytest

from dreamd.git.runner import Git
from dreamd.project import open_project
from dreamd.review.state import ReviewState
from dreamd.review.withdrawal import withdraw_note
from tests.repo import Repo
from tests.test_faults import kill_at_step

JOBS = ["alpha", "beta", "gamma"]
TEMPLATES = {
    "runs": "{host} runs job {job} with {number} workers.",
    "stay": "Backups of {job} stay on {host} for {number} days.",
    "holds": "The {job} queue holds {number} messages at {host}.",
}
HOST = re.compile(r"zq[a-z]{4}")
DIRECTORIES = ["memory", "docs/memory", ".agents/memory"]
STATES = ("pending", "proposed", "rejected", "withdrawn")
_WRITING_VERBS = {
    "hash-object",
    "write-tree",
    "commit-tree",
    "update-ref",
    "merge",
    "reset",
    "checkout-index",
    "mktree",
}


class StepNotApplicableError(Exception):
    """The step has nothing to act on, so another is drawn."""


def require(condition):
    if not condition:
        raise StepNotApplicableError
    return condition


def find_hosts(text):
    return set(HOST.findall(text.lower()))


@contextmanager
def simulate_full_disk(write_count):
    """After `write_count` writes, every write fails. The first to fail may be half done, as it is with git."""
    writes, call, save = count(), Git.execute, os.fsync

    def fsync(descriptor):
        if next(writes) >= write_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(descriptor)

    def git(self, *arguments, **options):
        if arguments[0] not in _WRITING_VERBS or (number := next(writes)) < write_count:
            return call(self, *arguments, **options)
        commands = options.get("stdin", b"").splitlines(keepends=True)
        if number == write_count and arguments[0] == "update-ref" and len(commands) > 3:
            call(self, *arguments, **options | {"stdin": b"".join([*commands[:2], commands[-1]])})
        elif number == write_count and arguments[0] == "merge":
            call(self, "read-tree", "-um", "HEAD", arguments[-1])
        return 128, b"", os.strerror(errno.ENOSPC)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        patch.setattr(Git, "execute", git)
        yield


class History:
    """Each fact names a host that no other does, so that one word shows where the fact has got to."""

    def __init__(self, repo, ollama, review, rng, marker_path):
        self.repo, self._review, self.rng, self.marker_path = repo, review, rng, marker_path
        self.directory, self.topic = "memory", "build.md"
        self.status = repo.run_json("status")
        self._numbers = count(10)
        self._last_merge = None
        self._is_hand_edited = False
        self._files = {}  # the inbox files of one note, with its text
        self.written = set()  # every sentence that a person wrote
        self.unseen = []  # the notes whose ids are not known yet
        self.notes = {}  # text by id, of those that must have a state
        self.may_be_withdrawn, self.withdrawn, self.rejected = set(), set(), set()  # ids
        self.by_hand, self.private, self.removed_hosts, self.edited = set(), set(), set(), set()  # hosts
        self.reverted = set()  # sentences
        # The model titles each note with its first words, and compares at random.
        ollama.labels.get_title = lambda sentence: " ".join(sentence.split()[:2])

        def answer(prompt, keys):
            response = json.loads(ollama.labels.answer(prompt, keys))
            if "relation" in keys:
                response["relation"] = rng.choice(["separate", "separate", "repeats", "outdates"])
            return json.dumps(response)

        ollama.answer = answer

    def remember(self):
        text = self._generate_note()
        how = self.rng.randrange(4)
        if how == 0:
            self.repo.remember(text, "--check", f"touch {self.marker_path}")
        elif how == 1:
            self.repo.remember(text, "--topic", self.rng.choice([self.topic, "queues"]))
        elif how == 2:
            self._inbox.mkdir(exist_ok=True)
            with (self._inbox / "notes.md").open("a") as file:
                file.write(f"- {text}\n")
        else:
            self._write_note_file(f"n{next(self._numbers)}.md", text)

    def overwrite(self):
        name = self._choose_file()
        self._write_note_file(name, self._generate_note(unlike=self._files[name]))

    def rename_file(self):
        name = self._choose_file()
        new_name = f"n{next(self._numbers)}.md"
        (self._inbox / name).rename(self._inbox / new_name)
        self._files[new_name] = self._files.pop(name)

    def delete_file(self):
        name = self._choose_file()
        (self._inbox / name).unlink()
        ids = self._find_note_ids(self._files.pop(name))
        self.may_be_withdrawn |= ids
        self.withdrawn |= ids & {note["id"] for note in self.status["pending"]}

    def make_private(self):
        name = self._choose_file()
        require(not self._is_hand_edited and not find_hosts(self._files[name]) & find_hosts(self.repo.read_history()))
        text = self._files.pop(name)
        ids = self._find_note_ids(text)
        require(list(self.notes.values()).count(text) == 1)
        (self._inbox / name).write_text(f"---\nsensitivity: private\n---\n{text}\n")
        self.private |= find_hosts(text)
        self.rejected -= ids
        self.withdrawn -= ids
        del self.notes[ids.pop()]

    def withdraw(self):
        note = self._choose_note("pending", "proposed")
        require(not self._is_hand_edited)
        withdraw_note(ReviewState(open_project(self.repo.path)), note["id"])
        self.may_be_withdrawn.add(note["id"])
        self.withdrawn.add(note["id"])

    def repeat_rejected_note(self):
        note = self._choose_note("rejected")
        require(find_hosts(note["text"]) <= self.removed_hosts)
        self.unseen.append(note["text"])
        self.repo.remember(note["text"])

    def dream(self):
        with self._assert_base_unchanged():
            self.repo.dream(model=True)

    def tidy(self):
        with self._assert_base_unchanged():
            self.repo.dream(options=["--tidy"])

    def lint(self):
        with self._assert_base_unchanged():
            assert self.repo.run("lint", status=None).exit_code in (0, 1)

    def crash(self):
        with self._assert_base_unchanged():
            kill_at_step(self.rng.randrange(110), self.repo, "run-now", "--no-model")

    def dream_on_a_full_disk(self):
        with self._assert_base_unchanged(), simulate_full_disk(self.rng.randrange(10)):
            self.repo.run("run-now", "--no-model", status=None)

    def approve_on_a_full_disk(self):
        def approve_twice():
            with simulate_full_disk(self.rng.randrange(4)):
                self.repo.run("approve", status=None)
            assert "uncommitted" not in self.repo.run("approve", status=None).stderr

        self._merge_proposal(approve_twice)

    def approve(self):
        self._merge_proposal(lambda: self.repo.run("approve", status=None))

    def squash(self):
        def squash():
            self.repo.git("merge", "--squash", "dream/review", check=False)
            if not self.repo.git("ls-files", "--unmerged"):
                self.repo.git("commit", "-m", "Squash", check=False)
            self.repo.git("reset", "--hard")

        require(not self._is_hand_edited)
        self._merge_proposal(squash)

    def reject(self):
        note = self._choose_note("proposed")
        self.repo.run("reject", *([note["id"]] if self.rng.random() < 0.7 else []), status=None)

    def retry(self):
        note = self._choose_note("rejected", "withdrawn")
        self.repo.run("retry", note["id"])
        for ids in (self.rejected, self.withdrawn):
            ids.discard(note["id"])
        self.removed_hosts -= find_hosts(f"{note['text']} {self.notes[note['id']]}")

    def edit_in_review(self):
        first = next(iter(self.status["proposed"]), None)
        require(first and first["outcome"] in ("added", "replaced", "conflict") and not self._is_hand_edited)
        (old,), new = find_hosts(first["text"]), self._generate_host()
        require(self._is_only_in(first))
        self._review(self.repo, "eq", f"[Zz]{old[1:]}", new, at=first["id"])
        self.written.add(re.sub(f"(?i){old}", new, first["text"]))
        self.removed_hosts.add(old)
        self.edited.add(old)
        assert new in str(self.repo.get_states()).lower()

    def edit_with_git(self):
        note = self._choose_note("proposed")
        require(self._is_only_in(note))
        (old,), new = find_hosts(note["text"]), self._generate_host()
        edited = re.sub(f"(?i){old}", new, note["text"])
        found = self.repo.git("grep", "-lF", note["text"], "dream/review", check=False).splitlines()
        paths = [each.partition(":")[2] for each in found]
        require(len(paths) == 1 and paths[0].startswith(f"{self.directory}/") and "/archive/" not in paths[0])
        self.repo.edit_branch(
            {paths[0]: self.repo.read_text(paths[0]).replace(f"rule: {note['text']}", f"rule: {edited}")}
        )
        self._is_hand_edited = True
        self.written.add(edited)
        self.removed_hosts.add(old)
        self.edited.add(old)

    def revert(self):
        require(self._last_merge and self._last_merge[0] != self._last_merge[1] == self.repo.get_tip("main"))
        before = self.list_rules("main")
        self.repo.git("read-tree", "-um", self._last_merge[0])
        self.repo.git("commit", "-m", "Revert", "--allow-empty")
        self.reverted |= before - self.list_rules("main")

    def add_by_hand(self):
        fact, path = self._generate_fact(), f"{self.directory}/{self.topic}"
        self.by_hand |= find_hosts(fact)
        self.repo.commit(
            {path: self.repo.read_text(path, "main") + f"\n## Mine {next(self._numbers)}\n- rule: {fact}\n"}
        )

    def rename_topic(self):
        old, self.topic = self.topic, f"build{next(self._numbers)}.md"
        index = f"{self.directory}/MEMORY.md"
        self.repo.git("mv", f"{self.directory}/{old}", f"{self.directory}/{self.topic}")
        self.repo.commit({index: self.repo.read_text(index, "main").replace(old, self.topic)})

    def move_memory(self):
        old, self.directory = (
            self.directory,
            self.rng.choice([each for each in DIRECTORIES if each != self.directory]),
        )
        (self.repo.path / self.directory).parent.mkdir(exist_ok=True)
        self.repo.git("mv", old, self.directory)
        self.repo.git("commit", "-m", "Move the memory")
        self.repo.run("init", "--memory", self.directory)

    def work_in_a_second_clone(self):
        clone = Repo(self.repo.path.with_name("second"))
        shutil.rmtree(clone.path, ignore_errors=True)
        self.repo.git("clone", "--single-branch", ".", clone.path)
        live_hosts = find_hosts(clone.git("grep", "-hi", "zq", "main", check=False))
        reverted_texts = sorted(text for text in self.reverted if not find_hosts(text) & live_hosts)
        if reverted_texts:
            assert clone.get_outcomes(self.rng.choice(reverted_texts)) in (["conflict"], ["skipped"])
            clone.run("reject")
        text = self._generate_fact()
        self.notes[clone.remember(text)] = text
        clone.dream()
        clone.run("approve")
        self.repo.git("pull", "--ff-only", clone.path, "main")

    def list_rules(self, revision):
        """What the live entries and the archive state."""
        lines = self.repo.git("grep", "-hi", "^- rule: .*zq", revision, check=False).splitlines()
        return {line.removeprefix("- rule: ") for line in lines}

    def refresh_status(self):
        self.status = self.repo.run_json("status")
        self._is_hand_edited = self._is_hand_edited and bool(self.status["proposed"])
        for note in self.status["pending"]:
            if note["id"] not in self.notes and note["text"] in self.unseen:
                self.unseen.remove(note["text"])
                self.notes[note["id"]] = note["text"]

    @property
    def _inbox(self):
        return self.repo.path / self.directory / "inbox"

    def _generate_host(self):
        return "zq" + "".join("bcdfghjkmp"[int(digit)] for digit in f"{next(self._numbers):04}")

    def _generate_fact(self, unlike=""):
        # A note in the template of the one that it overwrites could be an edit of it.
        template = self.rng.choice([template for word, template in TEMPLATES.items() if word not in unlike])
        host = self._generate_host()
        if template.startswith("{host}"):
            host = host.title()
        text = template.format(host=host, job=self.rng.choice(JOBS), number=next(self._numbers))
        self.written.add(text)
        return text

    def _generate_note(self, unlike=""):
        self.unseen.append(self._generate_fact(unlike))
        return self.unseen[-1]

    def _write_note_file(self, name, text):
        self._files[name] = text
        self.repo.write({f"{self.directory}/inbox/{name}": text})

    def _choose_file(self):
        names = [name for name in self._files if (self._inbox / name).exists()]
        return self.rng.choice(require(names))

    def _find_note_ids(self, text):
        return {next(note_id for note_id, each in self.notes.items() if each == text)}

    def _choose_note(self, *states):
        notes = [note for state in states for note in self.status[state] if note["id"] in self.notes]
        return self.rng.choice(require(notes))

    def _is_only_in(self, note):
        """Whether the note's host is new to the base, and no second note has it."""
        hosts = find_hosts(note["text"])
        others = " ".join(text for note_id, text in self.notes.items() if note_id != note["id"])
        return not hosts & (find_hosts(self.repo.read_history()) | find_hosts(others) | self.removed_hosts)

    def _merge_proposal(self, merge):
        require(self.status["proposed"])
        before = self.repo.get_tip("main")
        merge()
        self._last_merge = (before, self.repo.get_tip("main"))

    @contextmanager
    def _assert_base_unchanged(self):
        before = self.repo.git("rev-parse", "HEAD", "main"), self.repo.git("status", "--short")
        yield
        assert (self.repo.git("rev-parse", "HEAD", "main"), self.repo.git("status", "--short")) == before
