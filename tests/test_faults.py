"""Crashes, a full disk and races. Afterwards each note has exactly one outcome, and git is sound."""

import errno
import os
import signal
from collections import Counter
from contextlib import contextmanager
from itertools import count

import pytest

from dreamd.git.runner import Git

NOTES = ["Release tags start with v.", "Billing exports are zipped."]


def count_receipts(repo, revision="main"):
    texts = (repo.read_text(path, revision) for path in repo.list_files(revision) if "/.dream/" in path)
    return Counter(line.split()[0] for text in texts for line in text.splitlines()[1:])


def assert_recovers(repo, notes):
    repo.dream()
    if repo.get_states():
        repo.run("approve")
    assert repo.get_states() == {}
    assert list(count_receipts(repo).values()) == [1] * len(notes)
    assert all(repo.read_live_text("main").count(f"rule: {note}") == 1 for note in notes)
    assert repo.git("status", "--short") == ""
    repo.git("fsck", "--strict", "--no-dangling")


@contextmanager
def inject_fault(step, fault):
    """Calls `fault` just before the given step: a git command, or a file being saved or removed."""
    steps = count()

    def wrap_function(function):
        def call(*arguments, **options):
            if next(steps) == step:
                fault()
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((Git, "execute"), (os, "fsync"), (os, "replace"), (os, "unlink")):
            patch.setattr(owner, name, wrap_function(getattr(owner, name)))
        yield


def kill_at_step(step, repo, *command):
    """Runs the command in a child that gets SIGKILL at that step. False if it finished first."""
    if not (child := os.fork()):
        try:
            with inject_fault(step, lambda: os.kill(os.getpid(), signal.SIGKILL)):
                repo.run(*command, status=None)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def iter_repo_copies(repo):
    for step in count():
        yield step, repo.copy_to(repo.path.with_name(f"{repo.path.name}-{step}"))


@pytest.fixture
def pending_repo(make_repo):
    repo = make_repo(init=False)
    repo.commit({"memory/inbox/.gitignore": "*\n", "memory/inbox/team.md": NOTES[0]})
    repo.write({"memory/inbox/mine.md": NOTES[1]})
    return repo


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("command", [("run-now", "--no-model"), ("approve",)], ids=["dream", "approve"])
@pytest.mark.slow
def test_sigkill_at_every_step(pending_repo, command):
    if command == ("approve",):
        pending_repo.dream()
        pending_repo.commit({"code.py": "pass"})
    for step, repo in iter_repo_copies(pending_repo):
        was_killed = kill_at_step(step, repo, *command)
        assert_recovers(repo, NOTES)
        if not was_killed:
            break
    assert step > 20


def test_a_full_disk_at_each_write(pending_repo, monkeypatch):
    save = os.fsync
    for step, repo in iter_repo_copies(pending_repo):
        writes = count()

        def fail_fsync(descriptor, writes=writes, step=step):
            if next(writes) >= step:
                raise OSError(errno.ENOSPC, "No space left on device")
            save(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail_fsync)
            result = repo.run("run-now", "--no-model", status=None)
        assert_recovers(repo, NOTES)
        if not result.exit_code:
            break
        assert "Free some disk space" in result.stderr
    assert step > 1


@pytest.mark.slow
def test_twenty_remembers_and_two_dreams_at_once(repo):
    notes = [f"Service s{number} listens on port {8000 + number}." for number in range(20)]
    commands = [("remember", note) for note in notes]
    commands[8:8] = [("run-now", "--no-model")] * 2
    processes = [repo.spawn(*command) for command in commands]

    for process in processes:
        stderr = process.communicate()[1]
        assert process.returncode == 0 or ("run-now" in process.args and "Already running" in stderr), stderr
    assert_recovers(repo, notes)


def test_a_stale_git_lock_is_named_and_loses_nothing(repo):
    repo.write({".git/refs/heads/dream/review.lock": ""})
    repo.remember(NOTES[0])
    assert "review.lock" in repo.run("run-now", "--no-model", status=1).stderr

    (repo.path / ".git/refs/heads/dream/review.lock").unlink()
    assert_recovers(repo, NOTES[:1])
