"""Lint rules for an agent's MAP.md: its sections, its citations and its coverage of the directory."""

import re
from collections.abc import Iterator
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.git.runner import Git
from dreamd.git.worktree import list_unignored_files
from dreamd.lint.findings import Finding, build_finding
from dreamd.memory.models import Topic
from dreamd.memory.snapshot import MAX_TOPIC_BYTES
from dreamd.storage import decode_text
from dreamd.text import collapse_whitespace, normalise_text, split_lines

_CITATION = re.compile(
    r"(?:`(?P<quoted>[^`]+?)|(?P<bare>[^\s`\"“(]+?)):(?P<first>\d+)(?:[-–](?P<last>\d+))?`?[\s:—–)-]*[\"“]"
)
# An earlier prompt asked for "Folder:".
_DIRECTORY_LINE = re.compile(r"^\W*(?:directory|folder)\W*:\W*?`?([^`\s*][^`\r\n]*)", re.IGNORECASE | re.MULTILINE)
_SECTIONS = ("FOUND", "GUESSED", "MISSING")
_SECTION_LEVEL = 2  # a deeper heading does not end a section


def list_files_to_map(git: Git, directory: Path) -> list[str]:
    return sorted(list_unignored_files(git, [str(directory)]))


def lint_map(git: Git, path: Path) -> Iterator[Finding]:
    if not path.is_file() or path.stat().st_size > MAX_TOPIC_BYTES:
        fix = "`dreamd prompt map DIRECTORY` has an agent write one."
        raise DreamdError(f"{path} is not a file of at most 4 MB.", fix)
    root, path = git.directory, path.resolve()
    name = str(path.relative_to(root) if path.is_relative_to(root) else path)
    topic = Topic(name, path.read_bytes())
    directory_line = _DIRECTORY_LINE.search(topic.source.text)
    directory = (root / directory_line[1].strip()).resolve() if directory_line else path.parent
    if not directory.is_dir() or not directory.is_relative_to(root):
        fix = "Correct its `Directory:` line."
        raise DreamdError(f"{name} maps {directory}, which is not a directory of this repository.", fix)
    yield from _lint_sections(topic, directory, root)
    for file in list_files_to_map(git, directory):
        names = f"{re.escape(file)}|{re.escape((root / file).relative_to(directory).as_posix())}"
        is_mentioned = re.search(rf"(?<![\w/.-])(?:\./)?(?:{names})(?![\w/-]|\.\w)", topic.source.text)
        if not is_mentioned and root / file != path:
            yield build_finding(name, 0, "map-coverage", f"{file} is not mentioned")


def _lint_sections(topic: Topic, directory: Path, root: Path) -> Iterator[Finding]:
    """Require every section, and a correct citation for each claim under FOUND."""
    section, sections = None, set()
    for block in topic.blocks:
        if block.kind == "heading":
            name = next((name for name in _SECTIONS if name in block.text.upper()), None)
            if name or block.level <= _SECTION_LEVEL:
                section = name
            sections.add(section)
        elif block.kind == "bullet" and section == "FOUND":
            claim = collapse_whitespace("".join(topic.lines[block.start : block.end]))
            for problem in _check_citations(claim, directory, root):
                yield build_finding(topic.path, block.start, "map-citation", problem)
    for name in _SECTIONS:
        if name not in sections:
            yield build_finding(topic.path, 0, "map-section", f"there is no {name} section")


def _check_citations(claim: str, directory: Path, root: Path) -> Iterator[str]:
    citations = list(_CITATION.finditer(claim))
    if not citations:
        yield 'the claim has no citation of the form file:line "quotation"'
    ends = [*(citation.start() for citation in citations[1:]), len(claim)]
    for citation, end in zip(citations, ends, strict=False):
        quote = re.sub(r'["”][^"”]*$', "", claim[citation.end() : end])
        if problem := _check_quote(citation, normalise_text(quote).lower(), directory, root):
            yield problem


def _check_quote(citation: re.Match[str], quote: str, directory: Path, root: Path) -> str | None:
    """Return the problem with `citation`, or None if its lines contain the normalised `quote`."""
    name = citation["quoted"] or citation["bare"]
    paths = ((parent / name).resolve() for parent in (root, directory))
    path = next((path for path in paths if path.is_file() and path.is_relative_to(root)), None)
    if path is None or path.stat().st_size > MAX_TOPIC_BYTES:
        return f"{name} is not a file of this repository"
    try:
        lines = split_lines(decode_text(path.read_bytes(), name).text)
    except DreamdError as error:
        return error.cause.rstrip(".")
    first_line, last_line = int(citation["first"]), int(citation["last"] or citation["first"])
    if quote and quote in normalise_text("".join(lines[max(first_line - 1, 0) : last_line])).lower():
        return None
    problem = f"{name}:{first_line} does not say that"
    for line_number, line in enumerate(lines, 1):
        if quote and quote in normalise_text(line).lower():
            return f"{problem}; line {line_number} does"
    return problem
