"""Runs git through GitPython, with the user's hooks and output settings turned off, and translates its errors."""

import errno
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.text import escape_invisible

try:
    import git
except ImportError:
    raise DreamdError("git is not on PATH.", "Install git 2.38 or later.") from None

type Environment = Mapping[str, str]

MIN_GIT_VERSION = (2, 38)  # merge-tree --write-tree
# A git hook that calls dreamd passes these on, and they would point each command at the hook's index or repository.
INHERITED_VARIABLES = tuple(
    f"GIT_{name}" for name in "DIR WORK_TREE INDEX_FILE COMMON_DIR OBJECT_DIRECTORY NAMESPACE PREFIX".split()
)
_CONFIG_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "log.showSignature=false",
    "merge.directoryRenames=true",
)
_ENVIRONMENT = dict.fromkeys(INHERITED_VARIABLES) | {  # GitPython unsets a variable whose value is None
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "DREAMD_GIT_FALSE": "false",
}
# These change no ref and no index, so they fire no hook, and the config need not be read for them.
_VERBS_WITHOUT_HOOKS = frozenset(
    "-c cat-file check-attr check-ignore commit-tree config diff-tree for-each-ref hash-object log ls-files ls-tree "
    "merge-base mktree rev-list rev-parse symbolic-ref version worktree".split()
)
_OBJECT_ID = re.compile(r"\^?[0-9a-f]{40,64}")
_NAME, _EMAIL = "dreamd", "dreamd@localhost"
_NETWORK_TIMEOUT_SECONDS = 120
_MIN_FREE_BYTES = 1_000_000


class GitError(DreamdError):
    pass


class GitKilledError(GitError):
    """git was killed by a signal, and so may have left its lock files."""


class NotARepositoryError(GitError):
    pass


class Git:
    """Runs commands in one working tree. It caches the config and immutable objects, and never a ref."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._output_cache: dict[tuple[object, ...], bytes] = {}

    def execute(
        self, *arguments: str, stdin: bytes = b"", env: Environment | None = None, timeout_seconds: int | None = None
    ) -> tuple[int, bytes, str]:
        """Return the exit status, stdout and stderr."""
        options = repeat_option("-c", _CONFIG_OVERRIDES)
        if arguments[0] not in _VERBS_WITHOUT_HOOKS:
            # From git 2.54 the config can define hooks, on which core.hooksPath has no effect.
            hooks = [key.removesuffix(".event") for key in self._config if re.fullmatch(r"hook\..+\.event", key)]
            options += [f"--config-env={hook}.enabled=DREAMD_GIT_FALSE" for hook in hooks]
        if arguments[0] in ("fetch", "push", "ls-remote"):
            timeout_seconds = _NETWORK_TIMEOUT_SECONDS
        with tempfile.TemporaryFile() as stream:
            stream.write(stdin)
            stream.seek(0)
            return git.Git("/").execute(
                ["git", "-C", str(self.directory), *options, *arguments],
                istream=stream,
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
                kill_after_timeout=timeout_seconds,
                env={**_ENVIRONMENT, **(env or {})},
            )

    def run_for_bytes(self, *arguments: str, stdin: bytes = b"", env: Environment | None = None) -> bytes:
        """Return stdout, or raise GitError."""
        status, stdout, stderr = self.execute(*arguments, stdin=stdin, env=env)
        if not status:
            return stdout
        if status < 0:
            stderr = f"it was killed: {signal.strsignal(-status)}. {stderr}"
        # git often reports a full disk only as a file that it cannot write.
        is_disk_full = self.directory.is_dir() and shutil.disk_usage(self.directory).free < _MIN_FREE_BYTES
        fix = "Free some disk space" if is_disk_full or os.strerror(errno.ENOSPC) in stderr else "Correct that"
        error_type = GitKilledError if status < 0 else GitError
        cause = f"git {arguments[0]} failed: {escape_invisible(stderr.strip()[-600:])}"
        raise error_type(cause, f"{fix}, and try again.")

    def run_for_text(self, *arguments: str, stdin: bytes = b"", env: Environment | None = None) -> str:
        return os.fsdecode(self.run_for_bytes(*arguments, stdin=stdin, env=env)).rstrip("\n")

    def run_for_paths(self, verb: str, *arguments: str) -> list[str]:
        return split_records(self.run_for_bytes(verb, "-z", *arguments))

    def run_cached(self, *arguments: str, revisions: Iterable[str], stdin: bytes = b"") -> bytes:
        """Run a command that reads only `revisions`. If they are all object ids, its output cannot change."""
        key = (*arguments, stdin)
        if key not in self._output_cache or not all(map(_OBJECT_ID.fullmatch, revisions)):
            self._output_cache[key] = self.run_for_bytes(*arguments, stdin=stdin)
        return self._output_cache[key]

    def try_run(self, *arguments: str) -> str | None:
        """Return stdout, or None if the command fails."""
        status, stdout, _ = self.execute(*arguments)
        return None if status else os.fsdecode(stdout).rstrip("\n")

    def get_version(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.run_for_text("version").split()[2].split(".")[:2])

    def get_config(self, key: str) -> str | None:
        """The section and the variable of `key` must be in lower case."""
        return self._config.get(key)

    @cached_property
    def _config(self) -> dict[str, str]:
        records = (self.try_run("config", "--list", "-z") or "").split("\0")
        return {key: value for key, _, value in (record.partition("\n") for record in records)}

    @cached_property
    def identity(self) -> Environment:
        """dreamd is the author. The committer is the user if git knows one, since signing needs that."""
        identity = {"GIT_AUTHOR_NAME": _NAME, "GIT_AUTHOR_EMAIL": _EMAIL}
        is_configured = self.get_config("user.name") and self.get_config("user.email")
        if not is_configured and not self.try_run("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT"):
            identity |= {"GIT_COMMITTER_NAME": _NAME, "GIT_COMMITTER_EMAIL": _EMAIL}
        return identity


def repeat_option(option: str, values: Iterable[str]) -> list[str]:
    return [*(option, value) for value in values]


def split_records(output: bytes) -> list[str]:
    """Return the non-empty records in the output of a command that was given -z."""
    records = (record.strip("\n") for record in os.fsdecode(output).split("\0"))
    return list(filter(None, records))
