"""Saves or amends a note, and reports the most similar entries and unreviewed notes."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import NamedTuple

from dreamd.errors import BusyError, DreamdError
from dreamd.inbox.models import Note, QuarantinedNote, get_note_id, is_id_like
from dreamd.inbox.writer import list_recent_notes, write_note
from dreamd.integrations.note_search import build_note_record
from dreamd.project import Project
from dreamd.search.index import SearchIndex, open_search_index, open_temporary_index
from dreamd.search.records import SearchRecord
from dreamd.search.tokenizer import extract_terms, is_frequent, is_specific
from dreamd.text import normalise_text
lazy from dreamd.review.state import list_unreviewed_notes
lazy from dreamd.review.withdrawal import amend_note

_MAX_NEIGHBOURS, _CANDIDATE_COUNT = 3, 6
_MIN_BEST_SCORE, _MIN_RATIO_TO_BEST_SCORE = 0.167, 0.35
_MAX_NEIGHBOUR_WIDTH = 400
_MAX_COMPARED_NOTES, _MAX_COMPARED_LENGTH = 200, 4_000
_MAX_REFRESH_BYTES = 40_000


class Neighbour(NamedTuple):
    record: SearchRecord
    score: float

    def format_line(self) -> str:
        return self.record.format_for_agent(_MAX_NEIGHBOUR_WIDTH, with_reasons=False)


class RememberResult(NamedTuple):
    note: Note | QuarantinedNote
    is_amended: bool = False
    neighbours: Sequence[Neighbour] = ()

    def format_reply(self, replace_command: str, withdraw_command: str) -> str:
        """Return the reply to the agent. In both follow-up commands, `{note}` is replaced by the note's id."""
        lines = [f"{'Amended' if self.is_amended else 'Noted'} {self.note.id}."]
        if self.neighbours:
            lines += ["Nearest to it:", *(f"  {neighbour.format_line()}" for neighbour in self.neighbours)]
            lines.append(f"If the note outdates one of these: {replace_command.replace('{note}', self.note.id)}")
            lines.append(f"If one already says it: {withdraw_command.replace('{note}', self.note.id)}")
        return "\n".join(lines)


def remember_note(
    project: Project, text: str, fields: Mapping[str, str], amended_id: str | None = None
) -> RememberResult:
    """Save a note, or amend the note `amended_id`. Repeating an unreviewed note with `replaces` also amends it."""
    fields = {name: value for name, value in fields.items() if value}
    if amended_id:
        return RememberResult(amend_note(project, amended_id, text, fields), is_amended=True)
    if "replaces" in fields:
        for earlier_note in reversed(_try_list_unreviewed_notes(project)):
            if normalise_text(earlier_note.text) == normalise_text(text):
                with suppress(BusyError):  # a running consolidation has read the earlier note, so save a new one
                    return remember_note(project, text, fields, get_note_id(earlier_note.id))
    note = write_note(project, text, **fields)
    if isinstance(note, QuarantinedNote) or note.replaces:
        return RememberResult(note)
    try:
        neighbours = find_neighbours(note, project, list_recent_notes(project, _MAX_COMPARED_NOTES))
        # Only git knows whether a recent note has been rejected or approved, and that query is slow.
        if not all(neighbour.record.is_approved for neighbour in neighbours):
            neighbours = find_neighbours(note, project, _try_list_unreviewed_notes(project)[-_MAX_COMPARED_NOTES:])
    except DreamdError:  # the note is saved, so the command must not fail
        return RememberResult(note)
    return RememberResult(note, neighbours=neighbours)


def join_replaced_ids(values: Sequence[str]) -> str:
    """Return the `replaces` field for the given `--replaces` values."""
    if len(values) > 1 and not all(map(is_id_like, values)):
        raise DreamdError("A note can replace several entries only by their ids.", "Give ids, or write one note each.")
    return ", ".join(values)


def find_neighbours(note: Note, project: Project, unreviewed_notes: Sequence[Note]) -> list[Neighbour]:
    """Return the approved entries and `unreviewed_notes` that are most similar to `note`, best first."""
    query = _build_truncated_record(note).main_text[:_MAX_COMPARED_LENGTH]
    with open_search_index(project, _MAX_REFRESH_BYTES) as index:
        candidates = [Neighbour(record, score) for record, score in _find_candidates(query, index)]
    # The notes get a separate index, since the cached one may be read-only or locked.
    if other_notes := {other.id: other for other in unreviewed_notes if other.id != note.id}:
        with open_temporary_index(map(_build_truncated_record, other_notes.values())) as index:
            for record, score in _find_candidates(query, index):
                candidates.append(Neighbour(copy.replace(record, text=other_notes[record.id].text), score))
    best = sorted(candidates, key=lambda candidate: candidate.score, reverse=True)[:_MAX_NEIGHBOURS]
    if not best or best[0].score < _MIN_BEST_SCORE:
        return []
    return [candidate for candidate in best if candidate.score >= best[0].score * _MIN_RATIO_TO_BEST_SCORE]


def _find_candidates(query: str, index: SearchIndex) -> Iterator[tuple[SearchRecord, float]]:
    """Yield the best matches, with their scores, that share a specific term and another, or half of `query`.

    In a small memory "file" is as rare as "Postgres", so the BM25 score is scaled by the shared specific terms.
    """
    query_terms = extract_terms(query)
    query_terms = set(filterfalse(is_frequent, query_terms)) or query_terms
    scores = index.score_query(query, _CANDIDATE_COUNT)
    for row_id, record in index.get_records(scores).items():
        shared_terms = query_terms & extract_terms(record.main_text)
        specific_count = sum(map(is_specific, shared_terms))
        if (specific_count and len(shared_terms) > 1) or len(shared_terms) * 2 >= len(query_terms):
            yield record, scores[row_id] * math.sqrt(1 + specific_count)


def _build_truncated_record(note: Note) -> SearchRecord:
    text, why = note.text[:_MAX_COMPARED_LENGTH], note.why[:_MAX_COMPARED_LENGTH]
    return build_note_record(copy.replace(note, text=text, why=why, how_to_apply=""))


def _try_list_unreviewed_notes(project: Project) -> list[Note]:
    try:
        return list_unreviewed_notes(project)
    except DreamdError:  # for example in a shallow clone, where a note can still be saved
        return []
