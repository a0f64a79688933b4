"""Evaluate a `check:` that uses grep, rg or test on the blobs of a commit, without running a shell."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from dreamd.git.objects import grep_commit
from dreamd.git.worktree import is_ignored
from dreamd.lint.findings import RepoFiles
from dreamd.text import collapse_whitespace

_EXPECTATION = re.compile(
    r"\s*(?:\(|#|—|->|→)\s*(?:must|should|expects?)\s+(?:(?:return|print|find|match|be)\s+)?"
    r"(?:(?P<nothing>nothing|empty|no \w+|not match)|something|match|a match|a hit|succeed)\.?\)?\.?\s*$",
    re.IGNORECASE,
)
_LONG_FLAGS = {
    "--recursive": "r", "--quiet": "q", "--silent": "q", "--ignore-case": "i", "--fixed-strings": "F",
    "--extended-regexp": "E", "--word-regexp": "w", "--line-number": "n", "--files-with-matches": "l",
}  # fmt: skip
_SUPPORTED_FLAGS = {"grep": set("iwFEPrRqnlsHhIco"), "rg": set("iwFqnlNHsco")}
_GLOB_FLAGS = {"grep": ("--include",), "rg": ("-g", "--glob")}
_ALWAYS_SUCCEEDS = re.compile(r"(?:\|\||;)\s*(?:true|:|exit 0|echo\b.*)\s*$|^(?:true|:|echo)(?:\s[^|&;]*)?$")
_MATCHES_ANYTHING = re.compile(r"\^?(?:\.[*+]?)?\$?")
_HIDDEN_PATH = re.compile(r"(?:^|/)\.")
_PROSE_WORD = re.compile(r"(?:^| )(?:the|that|is|are|whether|sure|should|with|has) |[^\W\d][.?。]$", re.IGNORECASE)
_DOCUMENT_SUFFIXES = (".md", ".markdown", ".mdc")
_GREP_TIMEOUT_SECONDS = 10


class CheckResult(NamedTuple):
    state: Literal["pass", "fail", "unknown"]
    reason: str = ""
    can_fail: bool = True
    needs_exec: bool = False  # only `lint --exec` may run it


@dataclass
class _SearchCommand:
    program: str  # "grep" or "rg"
    flags: set[str] = field(default_factory=set)
    patterns: list[str] = field(default_factory=list)
    globs: list[str] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)


class _UnknownResultError(Exception):
    """The check cannot be evaluated reliably."""


def parse_check(check: str) -> tuple[str, bool]:
    """Return the command in `check`, and whether it is expected to find nothing."""
    expectation = _EXPECTATION.search(check)
    command = (check[: expectation.start()] if expectation else check).strip()
    expects_nothing = bool(expectation and expectation["nothing"])
    if code_span := re.fullmatch(r"(`+) ?(.+?) ?\1", command):
        command, span_expects_nothing = parse_check(code_span[2])
        expects_nothing |= span_expects_nothing
    return command, expects_nothing


def is_prose(check: str) -> bool:
    """Return whether `check` is an instruction for a person, such as "that the queue is empty"."""
    command, _ = parse_check(check)
    if re.fullmatch(r"`[^`]*`", check) or re.search(r" --?\w|[|$]|&&", command):
        return False
    return bool(_PROSE_WORD.search(re.sub(r"'[^']*'|\"[^\"]*\"", "''", command)))


def evaluate_check(check: str, repo: RepoFiles, memory_paths: tuple[str, ...], entry_text: str = "") -> CheckResult:
    """Evaluate `check` on `repo`. Ignore matches under `memory_paths`, and in documents that quote the entry."""
    command, expects_nothing = parse_check(check)
    if _ALWAYS_SUCCEEDS.search(command):
        return CheckResult("unknown", "it succeeds whatever the repository holds", can_fail=False)
    try:
        is_negated, words = _strip_negation(_split_command(command))
    except ValueError:
        return CheckResult("unknown", "it needs a shell", needs_exec=True)
    program, *arguments = words or [""]
    try:
        if program in ("test", "["):
            succeeds, can_fail = _evaluate_test(arguments[:-1] if program == "[" else arguments, repo)
        elif program in _SUPPORTED_FLAGS:
            matches, can_fail = _run_search(_parse_search(program, arguments), repo, memory_paths)
            succeeds = not matches.isdisjoint(arguments) or _has_independent_match(matches, repo, command, entry_text)
        else:
            return CheckResult("unknown", f"dreamd does not run {program}", needs_exec=True)
    except _UnknownResultError as error:
        return CheckResult("unknown", str(error))
    should_succeed = not (is_negated or expects_nothing)
    if succeeds != should_succeed:
        return CheckResult("fail")
    return CheckResult("pass") if can_fail else CheckResult("pass", "it matches any repository", can_fail=False)


def _split_command(command: str) -> list[str]:
    """Return the words of `command`. Raise ValueError if it needs a shell."""
    command = re.sub(r"\s+(?:[12&]?>\s*/dev/null|2>&1)", "", command)
    unquoted = re.sub(r"'[^']*'|\\.", "", command)
    if re.search(r"\$[\w({]|`", unquoted) or re.search(r"[|&;<>(){}]", re.sub(r'"[^"]*"', "", unquoted)):
        raise ValueError(f"{command!r} has shell syntax")
    return shlex.split(command)


def _strip_negation(words: list[str]) -> tuple[bool, list[str]]:
    """Return whether `words` starts with `!`, and the other words."""
    return (True, words[1:]) if words[:1] == ["!"] else (False, words)


def _normalise_path(argument: str) -> str:
    path = posixpath.normpath(argument)
    if path.startswith(("/", "..", "~")) or path.partition("/")[0] == ".git":
        raise _UnknownResultError(f"{argument} is outside the repository")
    return path


def _evaluate_test(arguments: list[str], repo: RepoFiles) -> tuple[bool, bool]:
    """Return whether `test` succeeds with `arguments`, and whether it could fail."""
    is_negated, arguments = _strip_negation(arguments)
    if len(arguments) != 2 or arguments[0] not in ("-e", "-f", "-d") or re.search(r"[*?]", arguments[1]):
        raise _UnknownResultError("only test -e, -f and -d on one path are known")
    flag, path = arguments[0], _normalise_path(arguments[1])
    is_link = path in repo.files and not repo.files[path].is_regular
    if is_link or (not repo.has_path(path) and is_ignored(repo.git, path)):
        raise _UnknownResultError(f"git does not hold the content of {path}")
    exists = {"-e": repo.has_path(path), "-f": path in repo.files, "-d": path in repo.directories}[flag]
    return exists != is_negated, path != "."


def _parse_search(program: str, arguments: list[str]) -> _SearchCommand:
    search = _SearchCommand(program)
    words = iter(arguments)
    for word in words:
        name, _, value = word.partition("=")
        if word == "--":
            search.paths += words
        elif word == "-e":
            search.patterns.append(next(words, ""))
        elif name in _GLOB_FLAGS[program]:
            search.globs.append(value or next(words, ""))
        elif word.startswith("-") and word != "-":
            search.flags.update(_LONG_FLAGS.get(word, word[1:]))
            if not search.flags <= _SUPPORTED_FLAGS[program]:
                raise _UnknownResultError(f"the flag {word} is unknown")
        else:
            search.paths.append(word)
    if any(re.search(r"[!{/]", glob) for glob in search.globs):
        raise _UnknownResultError("only globs on a file's name are known")
    if not search.patterns and not search.paths:
        raise _UnknownResultError("it has no pattern")
    search.patterns = search.patterns or [search.paths.pop(0)]
    return search


def _run_search(search: _SearchCommand, repo: RepoFiles, memory_paths: tuple[str, ...]) -> tuple[set[str], bool]:
    """Return the files that match, and whether `search` could fail."""
    paths = _expand_paths(search, repo)
    files = _select_files(search, paths, repo, memory_paths)
    if not files or repo.commit is None:
        raise _UnknownResultError("it searches no file outside the memory")
    default_syntax = "P" if search.program == "rg" else "G"
    syntax = next((flag for flag in "FPE" if flag in search.flags), default_syntax)
    options = [f"-{flag}" for flag in (syntax, *search.flags & {"i", "w"})]
    matches = grep_commit(repo.git, repo.commit, options, search.patterns, paths, _GREP_TIMEOUT_SECONDS)
    if matches is None:
        raise _UnknownResultError("its pattern is invalid or too slow")
    return files & matches, syntax == "F" or not any(map(_MATCHES_ANYTHING.fullmatch, search.patterns))


def _expand_paths(search: _SearchCommand, repo: RepoFiles) -> list[str]:
    """Return the files and directories that `search` names, with wildcards expanded as by a shell."""
    is_recursive = search.program == "rg" or bool(search.flags & {"r", "R"})
    if not search.paths and not is_recursive:
        raise _UnknownResultError("it names no file")
    all_paths = []
    for argument in search.paths or ["."]:
        pattern = _normalise_path(argument)
        paths = [pattern]
        if not repo.has_path(pattern):
            paths = [path for path in (*repo.files, *repo.directories) if _matches_glob(path, pattern)]
        if not paths:
            raise _UnknownResultError(f"{argument} does not exist")
        if not is_recursive and not repo.directories.isdisjoint(paths):
            raise _UnknownResultError(f"{argument} is a directory, and -r is missing")
        all_paths += paths
    return all_paths


def _matches_glob(path: str, pattern: str) -> bool:
    parts, pattern_parts = path.split("/"), pattern.split("/")
    return len(parts) == len(pattern_parts) and all(map(fnmatchcase, parts, pattern_parts, strict=True))


def _select_files(search: _SearchCommand, paths: list[str], repo: RepoFiles, memory_paths: tuple[str, ...]) -> set[str]:
    """Return the files that `search` would read for `paths`, except those under `memory_paths`."""
    memory_prefixes = tuple(f"{path}/" for path in memory_paths)
    prefixes = tuple("" if path == "." else f"{path}/" for path in paths)

    def is_searched(path: str) -> bool:
        if path in memory_paths or path.startswith(memory_prefixes):
            return False
        if search.globs and not any(fnmatchcase(posixpath.basename(path), glob) for glob in search.globs):
            return False
        is_hidden = search.program == "rg" and _HIDDEN_PATH.search(path)
        return path in paths or (path.startswith(prefixes) and not is_hidden)

    return {path for path, file in repo.files.items() if file.is_regular and is_searched(path)}


def _has_independent_match(matches: set[str], repo: RepoFiles, command: str, entry_text: str) -> bool:
    """A document that quotes `command` or `entry_text`, as a brief or CLAUDE.md may, is no evidence."""
    if not all(path.lower().endswith(_DOCUMENT_SUFFIXES) for path in matches):
        return True
    quotes = [collapse_whitespace(text) for text in (command, entry_text) if text]
    documents = map(collapse_whitespace, repo.read_texts(sorted(matches)).values())
    return any(all(quote not in document for quote in quotes) for document in documents)
