"""Installs the daemon as a systemd user unit or a launchd agent."""

import getpass
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dreamd.config import VARIABLE_BY_SETTING, Settings
from dreamd.errors import DreamdError
from dreamd.llm.hosts import list_remote_hosts
from dreamd.paths import UNITS_DIRECTORY, get_xdg_home, render_bundled_template
from dreamd.storage import write_atomic

_SYSTEMD_UNIT, _LAUNCHD_LABEL = "dreamd.service", "local.dreamd"
# A service manager passes on no environment variable from the shell.
_INHERITED_VARIABLES = ("PATH", *VARIABLE_BY_SETTING.values(), "TZ", "GNUPGHOME")
_AGENT_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")  # they locate the transcripts
_PROXY_VARIABLES = ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy")  # for git and the forge's tool
_SESSION_VARIABLES = ("SSH_AUTH_SOCK", "GH_TOKEN", "GITHUB_TOKEN", "GITLAB_TOKEN")  # short-lived, or secret
_XDG_VARIABLES = tuple(f"XDG_{kind}_HOME" for kind in ("CONFIG", "CACHE", "STATE", "DATA"))
_MACOS_PROTECTED_DIRECTORIES = ("Documents", "Desktop", "Downloads", "Library/Mobile Documents")
_STOP_TIMEOUT_SECONDS = 30  # launchd kills a job that has not stopped in 20 s
POLL_INTERVAL_SECONDS = 0.5

# -P keeps the working directory off the import path: it may be an untrusted repository.
DREAMD_COMMAND = (sys.executable, "-P", "-m", "dreamd")

type Command = tuple[str, ...]


@dataclass(frozen=True)
class Service:
    path: Path
    content: str
    stop_command: Command  # may fail: the service need not be running
    start_commands: tuple[Command, ...]
    status_command: Command
    reload_command: Command | None = None
    is_launchd: bool = False

    def install(self) -> None:
        # Write the file first, so that a failed write leaves the old daemon running.
        write_atomic(self.path, self.content.encode(), 0o600)  # it can contain an API key or a proxy password
        self._stop_daemon()
        for command in self.start_commands:
            # launchd may still be removing a job that it no longer lists.
            result = _run_command(command, retry_count=4 if self.is_launchd else 0)
            if result.returncode:
                raise DreamdError(
                    f"Wrote {self.path}, but `{shlex.join(command)}` failed: {result.stderr.strip()}",
                    "Run this from a login session, or start `dreamd serve` some other way.",
                )

    def uninstall(self) -> None:
        self._stop_daemon()
        self.path.unlink(missing_ok=True)
        if self.reload_command:
            _run_command(self.reload_command)

    def is_running(self) -> bool:
        result = _run_command(self.status_command)
        return result.returncode == 0 and (not self.is_launchd or "state = running" in result.stdout)

    def _stop_daemon(self) -> None:
        _run_command(self.stop_command)
        # `launchctl bootout` returns before the job is removed.
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while self.is_launchd and _run_command(self.status_command).returncode == 0 and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_SECONDS)


def build_service(api_keys: Mapping[str, str] = frozendict()) -> Service:
    """Return the service definition for this platform, with the current environment and `api_keys` by variable."""
    names = (*_INHERITED_VARIABLES, *_AGENT_VARIABLES, *_PROXY_VARIABLES, *_XDG_VARIABLES)
    environment = {name: value for name in names if (value := os.environ.get(name))} | dict(api_keys)
    variables = {"command": (*DREAMD_COMMAND, "serve"), "environment": environment}
    if sys.platform == "darwin":
        domain = f"gui/{os.getuid()}"
        path = Path.home() / "Library" / "LaunchAgents" / f"{_LAUNCHD_LABEL}.plist"
        variables |= {"label": _LAUNCHD_LABEL, "log": str(Path.home() / "Library" / "Logs" / "dreamd.log")}
        return Service(
            path=path,
            content=render_bundled_template(UNITS_DIRECTORY / "dreamd.plist.j2", **variables),
            stop_command=("launchctl", "bootout", f"{domain}/{_LAUNCHD_LABEL}"),
            start_commands=(("launchctl", "bootstrap", domain, str(path)),),
            status_command=("launchctl", "print", f"{domain}/{_LAUNCHD_LABEL}"),
            is_launchd=True,
        )
    systemctl = ("systemctl", "--user")
    reload_command = (*systemctl, "daemon-reload")
    path = get_xdg_home("CONFIG") / "systemd" / "user" / _SYSTEMD_UNIT
    return Service(
        path=path,
        content=render_bundled_template(UNITS_DIRECTORY / "dreamd.service.j2", quoted=_quote_unit_value, **variables),
        stop_command=(*systemctl, "disable", "--now", _SYSTEMD_UNIT),
        # Enable it by path, since the user's manager may not have the shell's XDG_CONFIG_HOME.
        start_commands=(reload_command, (*systemctl, "enable", "--now", str(path))),
        status_command=(*systemctl, "is-active", _SYSTEMD_UNIT),
        reload_command=reload_command,
    )


def list_service_warnings(settings: Settings) -> list[str]:
    """Return the conditions on this machine that could make the service's scheduled runs fail."""
    warnings = []
    session_variables = [name for name in _SESSION_VARIABLES if os.environ.get(name)]
    if session_variables and any(memory.push for memory in settings.memories):
        warnings.append(
            f"The service does not get {' or '.join(session_variables)} from this shell. "
            "To push at night, it needs a stored login, such as that of `gh auth login` and `gh auth setup-git`."
        )
    if sys.platform == "darwin":
        python = Path(sys.executable).resolve()
        warnings += [
            f"macOS protects ~/{directory}. Move {memory.root} out of it, or give {python} Full Disk Access."
            for memory in settings.memories
            for directory in _MACOS_PROTECTED_DIRECTORIES
            if memory.root.is_relative_to(Path.home().resolve() / directory)
        ]
        if list_remote_hosts(settings):
            warnings.append(
                "macOS denies a service the local network, so the model server may be out of its reach. "
                "Forward the port with `ssh -N -L`, and set `host` to localhost."
            )
    elif not Path("/var/lib/systemd/linger", getpass.getuser()).exists():
        warnings.append("It runs while you are logged in. To keep it running after that: loginctl enable-linger")
    return warnings


def _quote_unit_value(value: str) -> str:
    return json.dumps(value, ensure_ascii=False).replace("%", "%%")


def _run_command(command: Command, retry_count: int = 0) -> subprocess.CompletedProcess[str]:
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except FileNotFoundError, subprocess.TimeoutExpired:
        result = subprocess.CompletedProcess(command, 1, "", f"{command[0]} is missing or does not answer.")
    if result.returncode == 0 or retry_count == 0:
        return result
    time.sleep(POLL_INTERVAL_SECONDS)
    return _run_command(command, retry_count - 1)
