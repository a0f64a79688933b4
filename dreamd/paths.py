"""Locates dreamd's files in the XDG directories, and the templates that ship with it."""

import os
from pathlib import Path

lazy import jinja2

_PACKAGE = Path(__file__).parent
# A wheel carries them in share/; a checkout has them beside the package.
_ROOT = _PACKAGE / "share" if (_PACKAGE / "share").is_dir() else _PACKAGE.parent

PROMPTS_DIRECTORY = _ROOT / "prompts"
SAMPLE_CONFIG_DIRECTORY = _ROOT / "config"
UNITS_DIRECTORY = _ROOT / "systemd"


def get_xdg_home(kind: str) -> Path:
    default = {"CONFIG": ".config", "CACHE": ".cache", "STATE": ".local/state", "DATA": ".local/share"}[kind]
    return Path(os.environ.get(f"XDG_{kind}_HOME") or Path.home() / default)


def get_claude_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def get_codex_home() -> Path:
    return Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")


def get_config_path() -> Path:
    return get_xdg_home("CONFIG") / "dreamd" / "config.toml"


def get_crash_log_path() -> Path:
    return get_xdg_home("STATE") / "dreamd" / "crash.log"


def get_global_repo_path() -> Path:
    return get_xdg_home("DATA") / "dreamd" / "global"


def render_bundled_template(template: Path, **values: object) -> str:
    """Render a template that is not a model's prompt."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    return environment.from_string(template.read_text()).render(values)


def get_daemon_lock_path() -> Path:
    return get_xdg_home("STATE") / "dreamd" / "daemon.lock"
