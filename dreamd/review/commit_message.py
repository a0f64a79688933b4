"""Formats a proposal's overview for its commit message and pull request. It repeats nothing that the diff shows."""

import posixpath
import re
from collections.abc import Sequence
from itertools import groupby

from dreamd.memory.changes import Pin, Unpin
from dreamd.memory.snapshot import Memory
from dreamd.review.models import SECTIONS_TO_DECIDE, Decision, Section, format_outcome_counts, get_section
from dreamd.text import collapse_whitespace, escape_invisible, format_count, truncate_text, wrap_text

_COMMIT_WIDTH = 72
_PULL_REQUEST_WIDTH = 48  # fits a phone
_SUBJECT_WIDTH = 56
_MAX_OMITTED_WIDTH = 300
_MAX_LISTED_TARGETS = 20
_TOPIC_HEADINGS: dict[Section, str] = {"additions": "Added to", "upkeep": "Tidied in"}
# A forge acts on these keywords in a commit that reaches the base: it closes issues and skips CI.
_FORGE_COMMAND = re.compile(
    r"\b(?:clos|fix|resolv|implement)\w{0,3}:?(?=\s+\S*(?:#|/issues/|GH-)\d)"
    r"|\[(?=(?:skip|no|ci|actions)[ _-](?:ci|skip|actions)\])",
    re.IGNORECASE,
)


def format_commit_message(decisions: Sequence[Decision], footer: str | None = None) -> str:
    parts = [f"dream: {format_outcome_counts(decisions)}", format_overview(decisions, _COMMIT_WIDTH), footer]
    return "\n\n".join(part for part in parts if part) + "\n"


def format_squash_message(decisions: Sequence[Decision], authors: Sequence[str]) -> str:
    """Return the message for a branch that `authors` edited. It quotes no note, since they may have cut any word."""
    lines = [f"dream: {format_outcome_counts(decisions) or 'edited by hand'}", "", "Edited by hand in review.", ""]
    lines += [f"* {decision.id} {decision.outcome}" for decision in decisions]
    lines += ["", *(f"Co-authored-by: {author}" for author in authors if not author.startswith("dreamd <"))]
    return "\n".join(lines).strip() + "\n"


def format_pull_request_body(decisions: Sequence[Decision]) -> str:
    parts = [_format_code_block(_format_changes(decisions, _PULL_REQUEST_WIDTH))]
    for title, lines in _format_omissions(decisions, _PULL_REQUEST_WIDTH).items():
        parts.append(f"<details>\n<summary>{title}</summary>\n\n{_format_code_block(lines)}\n</details>\n")
    return "\n".join(parts)


def format_overview(decisions: Sequence[Decision], width: int) -> str:
    """Return a summary of the changes, and then the text that was left out, which no diff shows."""
    omissions = [*("", title, *lines) for title, lines in _format_omissions(decisions, width).items()]
    return "\n".join([*_format_changes(decisions, width), *omissions])


def get_subject(decision: Decision) -> str:
    """Return a short phrase that distinguishes `decision` from the others."""
    if decision.is_rejected:
        return "words that you took out before"
    if decision.fact and decision.fact.title:
        return collapse_whitespace(decision.fact.title)
    if decision.note:
        return truncate_text((decision.fact or decision.note).text, _SUBJECT_WIDTH)
    excerpt = truncate_text(decision.existing_text, _SUBJECT_WIDTH)
    return collapse_whitespace(f"{decision.reason}: {excerpt}".removesuffix(": "))


def get_action_name(decision: Decision) -> str:
    if decision.outcome == "conflict":
        return "conflict"
    if not decision.changes:
        return "left out"
    if decision.outcome == "added":
        return "adds"
    if isinstance(decision.changes[0], Pin | Unpin):
        return "pins" if isinstance(decision.changes[0], Pin) else "unpins"
    return "replaces" if decision.fact else "retires"


def format_pending_count(count: int) -> str:
    if count == 0:
        return "Nothing needs a decision"
    return "1 decision waits" if count == 1 else f"{format_count(count, 'decision')} wait"


def list_index_warnings(memory: Memory) -> list[str]:
    """Return a warning if the index of `memory` is longer than agents load."""
    index = memory.index
    if not index or (line_limit := index.find_first_unloaded_line()) is None:
        return []
    targets = [entry.target for entry in index.entries if entry.start >= line_limit]
    if len(targets) > _MAX_LISTED_TARGETS:
        targets = [f"{len(targets) - _MAX_LISTED_TARGETS:,} others", *targets[-_MAX_LISTED_TARGETS:]]
    unloaded = ", ".join(targets) or "no pointer yet"
    warning = f"Agents load only the first {line_limit} lines of {index.file.path}. Past them: {unloaded}."
    return [escape_invisible(warning)]


def _format_changes(decisions: Sequence[Decision], width: int) -> list[str]:
    """Return the lines for the decisions that need the reviewer, and then for the others, grouped by topic."""
    to_decide = [*_select_section(decisions, section) for section in SECTIONS_TO_DECIDE]
    lines = [format_pending_count(len(to_decide)) + (":" if to_decide else ".")]
    for decision in to_decide:
        location = f" in {_get_file_name(decision)}" if decision.changes else ""
        lines += _wrap_line(f"* {decision.id} {get_action_name(decision)}{location}: {get_subject(decision)}", width)
    for section, heading in _TOPIC_HEADINGS.items():
        by_file_name = sorted(_select_section(decisions, section), key=_get_file_name)
        for file_name, group in groupby(by_file_name, key=_get_file_name):
            lines += ["", *_wrap_line(f"{heading} {file_name}", width)]
            lines += [*_wrap_line(f"* {decision.id} {get_subject(decision)}", width) for decision in group]
    return lines


def _format_omissions(decisions: Sequence[Decision], width: int) -> dict[str, list[str]]:
    """Return the lines of each non-empty section on text that is not written to memory, by section title."""
    dropped = [decision for decision in decisions if not decision.changes]
    # The notes of one file share its front matter and headings, so each text is listed once, under its first id.
    quotable = [decision for decision in decisions if not decision.is_rejected]
    ids_by_text = {text: decision.id for decision in reversed(quotable) for text in reversed(decision.omitted)}
    omitted = [f"* {ids_by_text[text]} {truncate_text(text, _MAX_OMITTED_WIDTH)}" for text in reversed(ids_by_text)]
    sections = {
        f"Left out ({len(dropped)})": [*_quote_dropped_claim(decision, width) for decision in dropped],
        "Headings and fields left out": [*_wrap_line(line, width) for line in omitted],
    }
    return {title: lines for title, lines in sections.items() if lines}


def _quote_dropped_claim(decision: Decision, width: int) -> list[str]:
    lines = _wrap_line(f"* {decision.id} {decision.reason}", width)
    if decision.note and not decision.is_rejected:
        lines += _wrap_line(f"note: {decision.note.text}", width, "  ")
        if decision.note.why:
            lines += _wrap_line(f"why: {decision.note.why}", width, "  ")
    if decision.existing_text:
        lines += _wrap_line(f"memory: {decision.existing_text}", width, "  ")
    return lines


def _select_section(decisions: Sequence[Decision], section: Section) -> list[Decision]:
    return [decision for decision in decisions if get_section(decision) == section]


def _get_file_name(decision: Decision) -> str:
    return posixpath.basename(decision.file or "memory")


def _wrap_line(text: str, width: int, indent: str = "") -> list[str]:
    """Wrap `text`, with its invisible characters escaped and its forge commands disabled."""
    text = _FORGE_COMMAND.sub(r"\g<0>…", escape_invisible(collapse_whitespace(text)))
    return wrap_text(text, width, indent, "    ")


def _format_code_block(lines: list[str]) -> str:
    """Indent `lines` as a code block, in which no note can mention a person or embed an image."""
    return "".join(f"    {line}\n" for line in lines)
