"""Formats, parses and resolves conflict markers, which quote the disputed sentences and suggest a side."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Literal, NamedTuple

from dreamd.markdown.escaping import unescape_text
from dreamd.markdown.sentences import Sentence
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import Memory
from dreamd.text import collapse_whitespace, normalise_text, truncate_text

# Which side to keep. "repeat" keeps the old side as "old" does, and "outdated" is a marker on the old side.
type Suggestion = Literal["new", "old", "both", "unsure", "repeat", "outdated"]


class _Wording(NamedTuple):
    verb: str
    advice: str
    advice_prefix: str | None = None  # identifies a suggestion that shares its verb with an earlier row


# A marker is stored as `VERB “QUOTE”[ in PATH]. Suggestion: ADVICE.`, so each verb and advice prefix is part of the
# file format. The rest of the advice differs between releases, and may change.
# No advice says to delete: the two sides can be about different things, and a sentence can contain a second fact.
_WORDINGS: dict[Suggestion, _Wording] = {
    "new": _Wording("may outdate", "where the two disagree, go by this newer entry; all else in both still holds"),
    "unsure": _Wording("may disagree with", "both may be true; where they disagree, this entry is the newer"),
    "old": _Wording(
        "may disagree with",
        "go by that sentence where the two disagree, until this entry is confirmed",
        advice_prefix="go by that sentence",
    ),
    "both": _Wording("may disagree with", "keep both, since that one is history", advice_prefix="keep both, since"),
    "repeat": _Wording("may repeat", "both hold, and one may be enough"),
    "outdated": _Wording(
        "may be outdated by", "where the two disagree, go by that newer sentence; all else here still holds"
    ),
}
ADVICE_SEPARATOR = ". Suggestion: "
_QUOTE_SEPARATOR = "” and “"
_MAX_QUOTE_WIDTH = 200
_QUOTE = re.compile(rf"“(.+)”(?: in \S+)?{re.escape(ADVICE_SEPARATOR)}")
_FORMAT_1_ENTRY_ID = re.compile(r"entry ([0-9a-f]{8})")


class ConflictTarget(NamedTuple):
    entry: Entry
    sentences: list[Sentence]
    is_newer: bool = False  # than the entry that has the marker

    @property
    def text(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)


def format_conflict_marker(suggestion: Suggestion, sentences: Sequence[str], other_path: str | None = None) -> str:
    """Return a marker that quotes `sentences`. `other_path` is their file, if the marker goes in a different one."""
    wording = _WORDINGS[suggestion]
    quotes = _QUOTE_SEPARATOR.join(map(_truncate_quote, sentences))
    location = f" in {other_path}" if other_path else ""
    return f"{wording.verb} “{quotes}”{location}{ADVICE_SEPARATOR}{wording.advice}."


def parse_suggestion(marker: str) -> Suggestion:
    """Look up `marker` by its advice prefix, and then by its verb. Unknown wording counts as "unsure"."""
    advice = marker.rpartition(ADVICE_SEPARATOR)[2]
    by_advice = (key for key, row in _WORDINGS.items() if row.advice_prefix and advice.startswith(row.advice_prefix))
    by_verb = (key for key, row in _WORDINGS.items() if marker.startswith(row.verb))
    return next(chain(by_advice, by_verb), "unsure")


def list_conflict_entries(memory: Memory) -> list[Entry]:
    """Return the entries that have a conflict marker. Only files that contain the word are parsed."""
    paths = [path for path in memory.live_paths if b"conflict" in memory.files[path].replace(b"\0", b"").lower()]
    return [entry for path in paths for entry in memory.list_entries(path) if entry.fields.get("conflict")]


def find_conflict_target(
    memory: Memory, marker: str, marked_entry: Entry | None = None, near: str | None = None
) -> ConflictTarget | None:
    """Return what `marker` quotes, if it still exists. `near` is the path of a marked entry that is not yet written."""
    marked_path = marked_entry.path if marked_entry else near
    likely_paths = [path for path in memory.live_paths if f"” in {path}. " in marker]
    if not likely_paths and marked_path and marked_path in memory.files:
        likely_paths = [marked_path]
    likely_entries = [*memory.list_entries(path) for path in likely_paths]
    target = find_conflict_target_among(likely_entries, marker, marked_entry)
    return target or find_conflict_target_among(list(memory.iter_entries()), marker, marked_entry)


def find_conflict_target_among(
    entries: Sequence[Entry], marker: str, marked_entry: Entry | None = None
) -> ConflictTarget | None:
    """Return what `marker` quotes, preferring `entries` in the file that it names or in that of `marked_entry`."""
    candidates = [entry for entry in entries if entry is not marked_entry]
    match = _QUOTE.search(unescape_text(marker))
    if match is None:
        entry_ids = _FORMAT_1_ENTRY_ID.findall(marker)[:1]
        return next((ConflictTarget(entry, entry.sentences) for entry in candidates if entry.id in entry_ids), None)
    marked_path = marked_entry.path if marked_entry else None
    quotes = {normalise_text(collapse_whitespace(quote)) for quote in (match[1], *match[1].split(_QUOTE_SEPARATOR))}
    for entry in sorted(candidates, key=lambda entry: entry.path not in marker and entry.path != marked_path):
        sentences = [
            sentence for sentence in entry.sentences if normalise_text(_truncate_quote(sentence.text)) in quotes
        ]
        if sentences:
            return ConflictTarget(entry, sentences, is_newer=parse_suggestion(marker) == "outdated")
    return None


def _truncate_quote(sentence: str) -> str:
    return truncate_text(sentence, _MAX_QUOTE_WIDTH).removesuffix(".")
