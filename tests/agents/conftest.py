"""Runs the real agents with no account, in the test's HOME, with telemetry and updates off."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

import dreamd
from tests.agents.model_api import ModelApi, write_codex_config
from tests.repo import DREAMD

API_KEY = "scripted-key-for-loopback"


@pytest.fixture
def api():
    with ModelApi() as server:
        yield server


@pytest.fixture(autouse=True)
def run_program(repo, install_stub, monkeypatch):
    if not (directory := os.environ.get("DREAMD_TEST_AGENTS")):
        pytest.skip("run `make test-agents`")
    package_parent = shlex.quote(str(Path(dreamd.__file__).parent.parent))
    install_stub("dreamd", f'#!/bin/sh\nPYTHONPATH={package_parent} exec {shlex.join(DREAMD)} "$@"\n')
    monkeypatch.delenv("CODEX_HOME", raising=False)
    monkeypatch.delenv("GEMINI_CLI_HOME", raising=False)

    def run_program(name, *arguments, **variables):
        # No other variable is inherited, so that the agent gets no real key or endpoint.
        inherited_names = ("HOME", "PATH", "OLLAMA_HOST", "GIT_CONFIG_NOSYSTEM", "XDG_DATA_HOME")
        environment = {name: os.environ[name] for name in inherited_names if name in os.environ}
        result = subprocess.run(
            [Path(directory, "node_modules/.bin", name), *arguments],
            cwd=repo.path,
            env=environment | {"LANG": "C.UTF-8", "SHELL": "/bin/bash", "DO_NOT_TRACK": "1"} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_program


@pytest.fixture
def claude(run_program, api, home, repo):
    (home / ".claude.json").write_text(json.dumps({"projects": {str(repo.path): {"hasTrustDialogAccepted": True}}}))
    switches = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
    variables = {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": API_KEY} | dict.fromkeys(switches, "1")
    return lambda *arguments: run_program("claude", "--permission-mode", "default", "-p", *arguments, **variables)


@pytest.fixture
def codex(run_program, api, home, repo):
    write_codex_config(home, repo.path, api.url)
    # The option is Codex's equivalent, in a script, of trusting the test's own hooks with /hooks.
    return lambda *arguments: run_program("codex", "exec", "--dangerously-bypass-hook-trust", *arguments)


@pytest.fixture
def gemini(run_program, api, home, repo):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    (home / ".gemini/trustedFolders.json").write_text(json.dumps({str(repo.path): "TRUST_FOLDER"}))
    variables = {"GOOGLE_GEMINI_BASE_URL": api.url, "GEMINI_API_KEY": API_KEY}
    return lambda *arguments: run_program("gemini", "--model", "gemini-2.5-flash", "-p", *arguments, **variables)


@pytest.fixture
def opencode(run_program, api, home):
    options = {"baseURL": f"{api.url}/v1", "apiKey": API_KEY}
    settings = {
        "autoupdate": False,
        "share": "disabled",
        "enabled_providers": ["scripted"],
        "model": "scripted/model",
        "provider": {"scripted": {"npm": "@ai-sdk/anthropic", "options": options, "models": {"model": {}}}},
    }
    (home / ".config/opencode").mkdir(parents=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps(settings))
    switches = (
        f"OPENCODE_DISABLE_{name}" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    )
    variables = dict.fromkeys(switches, "1") | {"npm_config_offline": "true"}
    return lambda *arguments: run_program("opencode", "run", *arguments, **variables)
