"""Every test gets its own HOME, a clock that it controls, and no way to reach an Ollama that it did not start."""

import json
import os
import socket
import time
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, settings
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input
from prompt_toolkit.output import DummyOutput

from dreamd import clock as real_clock
from tests.repo import BASE_FILES, Repo
from tests.scripted_ollama import ScriptedOllama

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if examples := os.environ.get("DREAMD_TEST_EXAMPLES"):
    settings.register_profile("long", settings.get_profile("seeded"), max_examples=int(examples))
    settings.load_profile("long")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    (home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n[gc]\nauto = 0\n")
    for name in list(os.environ):
        if name.startswith(("XDG_", "GIT_", "OLLAMA_", "CLAUDE_", "CODEX_")) or name in (
            "DREAMD_MODEL",
            "DREAMD_EMBED_MODEL",
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:  # bound, so that nothing else can listen there
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{closed.getsockname()[1]}")
        yield home


class Clock:
    def __init__(self):
        self.time = datetime(2026, 3, 20, 9, 0, tzinfo=UTC)

    def __call__(self):
        self.time += timedelta(milliseconds=1)
        return self.time

    def advance(self, **span):
        self.time += timedelta(**span)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(real_clock, "get_now", clock := Clock())
    return clock


@pytest.fixture
def set_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda zone: (patch.setenv("TZ", zone), time.tzset())
    time.tzset()


@pytest.fixture
def make_repo(tmp_path):
    def make_repo(files=BASE_FILES, name="repo", init=True, git_options=()):
        repo = Repo(tmp_path / name)
        repo.path.mkdir()
        # The default template's sample hooks are most of a small repository's files.
        repo.git("init", "-q", "-b", "main", "--template=", *git_options)
        for directory in ("hooks", "info"):
            (repo.path / ".git" / directory).mkdir()
        repo.commit(files)
        if init:
            repo.run("init")
        return repo

    return make_repo


@pytest.fixture
def repo(make_repo, home, tmp_path, tmp_path_factory):
    """A registered repository with BASE_FILES. It is created once for each test process, and then copied."""
    template = tmp_path_factory.getbasetemp() / "template"
    config_path = home / ".config/dreamd/config.toml"
    if config_path.exists():  # another fixture has written a config, which `init` must extend
        return make_repo()
    if not template.exists():
        repo = make_repo()
        template.mkdir()
        repo.copy_to(template / "repo")
        (template / "config.toml").write_text(config_path.read_text().replace(str(repo.path), "REPO_PATH"))
        return repo
    repo = Repo(template / "repo").copy_to(tmp_path / "repo")
    config_path.parent.mkdir(parents=True)
    config_path.write_text((template / "config.toml").read_text().replace("REPO_PATH", str(repo.path)))
    return repo


@pytest.fixture
def ollama(monkeypatch, home):
    monkeypatch.setattr("dreamd.llm.client.RETRY_DELAYS_SECONDS", (0, 0))
    with ScriptedOllama() as server:
        monkeypatch.setenv("OLLAMA_HOST", server.host)
        yield server


@pytest.fixture
def configure(home):
    """Adds lines to the user's config: at the top, or to its last memory."""

    def configure(top="", memory=""):
        path = home / ".config/dreamd/config.toml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{top}\n{path.read_text() if path.exists() else ''}\n{memory}\n")
        return path

    return configure


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    """Puts a script on PATH under a program's name."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install_stub(name, script):
        (directory / name).write_text(script)
        (directory / name).chmod(0o755)

    return install_stub


@pytest.fixture
def review(install_stub, monkeypatch, tmp_path):
    """Presses keys in `dreamd review`. In the editor, `old` is replaced by `new`. `at` is the id to start on."""

    def review(repo, keys, old="", new="", at="", options=(), stdin=None):
        if at:
            repo.write({".git/dreamd/bookmark.json": json.dumps({"at": at})})
        (tmp_path / "edit.sed").write_text(f"s/{old}/{new}/g\n")
        edit = f'sed -f "{tmp_path}/edit.sed" "$1" > "$1.new" && mv "$1.new" "$1" && touch -t 200001010000 "$1"'
        install_stub("edit", f"#!/bin/sh\n{edit}\n")
        with monkeypatch.context() as patch, create_pipe_input() as pipe, create_app_session(pipe, DummyOutput()):
            patch.setenv("VISUAL", "edit")
            patch.setattr("dreamd.cli.output.is_interactive", lambda: True)
            pipe.send_text(f"{keys}q")  # so that a review which the keys leave open still ends
            return repo.run("review", *options, stdin=stdin)

    return review
