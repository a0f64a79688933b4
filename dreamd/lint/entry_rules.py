"""Lint rules for single entries: their secrets, fields, age, checks, paths and sources."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from copy import replace
from datetime import date

from dreamd.clock import parse_date
from dreamd.errors import DreamdError
from dreamd.git.worktree import is_ignored
from dreamd.lint.checks import evaluate_check, is_prose
from dreamd.lint.duplicates import lint_duplicates
from dreamd.lint.findings import Finding, LintContext
from dreamd.markdown.parser import is_ordered_item
from dreamd.memory.changes import Retire, SetFields
from dreamd.memory.models import Entry
from dreamd.secrets.scanner import find_secrets_by_line
from dreamd.text import normalise_text

_PATH = re.compile(r"(?<![\w/.:~-])(?:\./)?([\w.-]+(?:/[\w.-]+)*/[\w.-]*[\w/]|[\w.-]+/(?!\w)|[\w-]+\.[A-Za-z]{1,5}\b)")
_REMOVAL = re.compile(r"\b(?:removed|deleted|renamed|moved|replaced|gone|former(?:ly)?|no longer)\b", re.IGNORECASE)
_DOCUMENT_PATH = re.compile(r"(?:readme[^/]*|contributing[^/]*|docs?/.*\.(?:md|rst|txt))", re.IGNORECASE)
_MEMORY_REFERENCE = re.compile(
    r"(?:see |from |per )?(?:(?:note|entry) [0-9a-f]{8}|\[\[.+\]\]|\S+\.md(?:#\S*)?)", re.IGNORECASE
)
_UNCONFIRMED = ("HUNCH", "OBSERVED")
_MAX_DOCUMENT_BYTES = 500_000
_MAX_COINCIDENCE_CHARACTERS = 25  # a text of this length can be in a document by chance
_MIN_PILE_UP_COUNT = 10
_RECENT_DAYS = 30
_MAX_SOURCE_DEPTH = 4
_MAX_ENTRIES_PER_SOURCE = 10


def lint_entries(context: LintContext) -> Iterator[Finding]:
    yield from _lint_secrets(context)
    yield from _lint_expiry(context)
    yield from lint_duplicates(context)
    yield from _lint_checks(context)
    yield from _lint_confidence(context)
    yield from _lint_reasons(context)
    yield from _lint_paths(context)
    yield from _lint_documented(context)
    yield from _lint_sources(context)
    yield from _lint_pile_up(context)


def get_age_days(entry: Entry, today: str) -> int:
    """Return the days since `entry` was updated or added, or 0 if it has no valid date."""
    if value := entry.fields.get("updated") or entry.fields.get("added"):
        with suppress(DreamdError):
            return (date.fromisoformat(today) - parse_date(value)).days
    return 0


def _has_managed_field(context: LintContext, entry: Entry, name: str) -> bool:
    """Return whether dreamd may act on the field `name`. In a person's document, "Expires: 2026-01-01" is prose."""
    if name not in entry.fields:
        return False
    if entry.confidence or "rule" in entry.fields:
        return True
    first_line = context.memory.get_topic(entry.path).lines[entry.field_spans[name][0]]
    return first_line.partition(":")[0].islower()


def _is_common_field(context: LintContext, name: str) -> bool:
    """Return whether most titled entries have the field `name`, so that its absence is a finding."""
    entries = [entry for entry in context.entries if entry.is_titled]
    return sum(name in entry.fields for entry in entries) * 2 > len(entries)


def _lint_secrets(context: LintContext) -> Iterator[Finding]:
    for path in context.memory.files:
        for line_index, secret in find_secrets_by_line(context.memory.get_topic(path).lines).items():
            yield context.flag_line(path, line_index, "secret", f"this line holds {secret}")


def _lint_expiry(context: LintContext) -> Iterator[Finding]:
    for entry in context.entries:
        value = entry.fields.get("expires", "")
        if value.lower() in ("", "never", "null"):
            continue
        is_managed = _has_managed_field(context, entry, "expires")
        try:
            expiry_date = parse_date(value).isoformat()
        except DreamdError as error:
            if is_managed:
                yield replace(context.flag_entry(entry, "bad-date", error.cause.rstrip(".")), fix=error.fix)
            continue
        if expiry_date < context.today:
            problem = f"it expired on {expiry_date}"
            may_retire = is_managed and entry.type != "feedback" and not is_ordered_item(entry.raw)
            retire = Retire(entry.path, entry.id, problem, context.today) if may_retire else None
            yield context.flag_entry(entry, "expired", problem, retire)


def _lint_checks(context: LintContext) -> Iterator[Finding]:
    for entry in context.entries:
        if not (check := entry.fields.get("check")):
            continue
        result = evaluate_check(check, context.repo, context.memory_paths, entry.text)
        is_managed = _has_managed_field(context, entry, "check") or check.startswith("`")
        if result.state == "unknown" and (is_prose(check) or not is_managed):
            continue
        is_marked = "failing" in entry.fields
        if not result.can_fail:
            yield context.flag_entry(entry, "check-cannot-fail", result.reason)
        elif result.state == "unknown":
            rule = "check-needs-exec" if result.needs_exec else "check-unknown"
            yield context.flag_entry(entry, rule, f"unknown: {result.reason}")
        elif result.state == "fail":
            mark = SetFields(entry.path, entry.id, {"failing": f"its check has failed since {context.today}"})
            yield context.flag_entry(entry, "check-fails", "its check fails", None if is_marked else mark)
        elif is_marked:
            unmark = SetFields(entry.path, entry.id, {"failing": ""})
            yield context.flag_entry(entry, "check-recovered", "its check passes again", unmark)
        elif entry.confidence in _UNCONFIRMED and "conflict" not in entry.fields:
            promote = SetFields(entry.path, entry.id, {"confidence": "CONFIRMED"})
            yield context.flag_entry(entry, "check-passes", "its check passes, which confirms it", promote)


def _lint_confidence(context: LintContext) -> Iterator[Finding]:
    expects_confidence = _is_common_field(context, "confidence")
    for entry in context.entries:
        if _has_managed_field(context, entry, "conflict"):
            yield context.flag_entry(entry, "conflict", "a conflict was merged unresolved")
        if expects_confidence and "confidence" not in entry.fields and entry.is_titled:
            yield context.flag_entry(entry, "no-confidence", "it has no confidence")
        elif entry.confidence == "HUNCH":
            yield context.flag_entry(entry, "hunch", "a hunch awaits review")
        elif entry.confidence == "OBSERVED":
            age_days = get_age_days(entry, context.today)
            if age_days > context.settings.unconfirmed_days:
                yield context.flag_entry(entry, "old-unconfirmed", f"unconfirmed for {age_days} days")


def _lint_reasons(context: LintContext) -> Iterator[Finding]:
    titled_entries = [entry for entry in context.entries if entry.is_titled]
    decisions = [entry for entry in titled_entries if entry.type == "decision" or "decision" in entry.path.lower()]
    if _is_common_field(context, "why") or any("why" in entry.fields for entry in decisions):
        for entry in decisions:
            if "why" not in entry.fields:
                yield context.flag_entry(entry, "no-why", "a decision without its why")


def _lint_paths(context: LintContext) -> Iterator[Finding]:
    repo = context.repo
    for entry in context.entries:
        may_have_path = "." in entry.text[:-1] or "/" in entry.text
        if entry.log_date or not may_have_path:
            continue
        text = " ".join(_strip_former_paths(sentence.text) for sentence in entry.sentences)
        for path in dict.fromkeys(match.rstrip("/.") for match in _PATH.findall(text)):
            if not repo.has_path(path) and path in repo.deleted_paths and not is_ignored(repo.git, path):
                yield context.flag_entry(entry, "dead-path", f"{path} no longer exists")


def _strip_former_paths(sentence: str) -> str:
    """Return " Y" for "X was replaced by Y", since only Y must exist."""
    if removal := _REMOVAL.search(sentence):
        return "".join(re.split(r"\b(?:by|with|to)\b|;", sentence[removal.end() :], maxsplit=1)[1:])
    return sentence


def _lint_documented(context: LintContext) -> Iterator[Finding]:
    document_paths = [
        path
        for path, file in context.repo.files.items()
        if _DOCUMENT_PATH.fullmatch(path) and not path.startswith(f"{context.memory.directory}/")
        if file.is_regular and file.size < _MAX_DOCUMENT_BYTES
    ]
    paths_by_sentence = {
        normalise_text(sentence).lower(): path
        for path, text in context.repo.read_texts(document_paths).items()
        for sentence in re.split(r"(?<=[.!?。])\s+|\n\s*(?:\n|[-*+]\s|\d+\.\s)", text)
    }
    for entry in context.entries:
        if paths_by_sentence and len(entry.text) > _MAX_COINCIDENCE_CHARACTERS:
            sentences = re.split(r"(?<=[.!?。])\s+", entry.text)
            paths = [paths_by_sentence.get(normalise_text(sentence).lower()) for sentence in sentences]
            if all(paths):
                yield context.flag_entry(entry, "already-documented", f"{paths[0]} already says it")


def _lint_pile_up(context: LintContext) -> Iterator[Finding]:
    recent = [entry for entry in context.entries if get_age_days(entry, context.today) <= _RECENT_DAYS]
    if len(recent) == len(context.entries):
        return  # in a new memory, nothing has had time to be confirmed
    unconfirmed = [entry for entry in recent if "added" in entry.fields and entry.confidence in _UNCONFIRMED]
    confirmed_count = sum("added" in entry.fields and entry.confidence == "CONFIRMED" for entry in recent)
    if len(unconfirmed) >= _MIN_PILE_UP_COUNT and len(unconfirmed) > 2 * confirmed_count:
        problem = f"{len(unconfirmed)} entries of the last {_RECENT_DAYS} days are unconfirmed"
        yield context.flag_entry(unconfirmed[0], "unconfirmed-pile-up", f"{problem}, and {confirmed_count} confirmed")


def _lint_sources(context: LintContext) -> Iterator[Finding]:
    # A source can refer to an entry by its id, its file or the note that it came from.
    entries_by_name = defaultdict(list)
    for entry in context.entries:
        file_stem = entry.path.rpartition("/")[2].removesuffix(".md").lower()
        for name in (entry.id, file_stem, *re.findall(r"^note ([0-9a-f]{8})", entry.fields.get("source", ""))):
            entries_by_name[name].append(entry)
    for entry in context.entries:
        has_sources = _has_managed_field(context, entry, "source") and _list_sources(entry)
        if has_sources and not _has_external_source(entry, entries_by_name):
            yield context.flag_entry(entry, "circular-source", "its sources lead only to other notes")


def _list_sources(entry: Entry) -> list[str]:
    """Return what `entry` cites, except for the note that it came from."""
    value = re.sub(r"^note [0-9a-f]{8}(?:,|$)", "", entry.fields.get("source", ""))
    return [source.strip() for source in re.split("[,;]", value) if source.strip()]


def _has_external_source(
    entry: Entry, entries_by_name: dict[str, list[Entry]], citing_ids: tuple[str, ...] = ()
) -> bool:
    """Return whether the sources of `entry` lead out of the memory, or to another entry that is confirmed."""
    if entry.confidence == "CONFIRMED" and citing_ids:
        return True
    visited_ids = (*citing_ids, entry.id)
    for source in _list_sources(entry):
        name = re.sub(r"^.*[ /\[]|\.md.*|\]\]$", "", source).lower()
        if not _MEMORY_REFERENCE.fullmatch(source) or (".md" in source and name not in entries_by_name):
            return True
        if len(citing_ids) < _MAX_SOURCE_DEPTH:
            for cited in entries_by_name.get(name, [])[:_MAX_ENTRIES_PER_SOURCE]:
                if cited.id not in visited_ids and _has_external_source(cited, entries_by_name, visited_ids):
                    return True
    return False
