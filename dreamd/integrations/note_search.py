"""Searches the unreviewed notes. They get an in-memory index, so that no cache has their text."""

from dreamd.errors import DreamdError
from dreamd.inbox.models import Note
from dreamd.project import Project
from dreamd.search.index import open_temporary_index
from dreamd.search.records import SearchRecord
lazy from dreamd.review.state import list_unreviewed_notes
lazy from dreamd.search.query import SearchResult, rank_records

_RESULTS_PER_NOTE = 3  # notes displace at most a third of the entries


def append_note_hits(result: SearchResult, project: Project, query: str, limit: int) -> SearchResult:
    """Return the entries of `result`, then the notes that match `query` lexically, `limit` hits in total."""
    try:
        notes = list_unreviewed_notes(project, read_only=True)
    except (DreamdError, OSError) as error:
        return SearchResult(result.hits, [*result.warnings, f"Unreviewed notes were not searched. {error}"])
    if not notes:
        return result
    note_limit = max(limit - len(result.hits), limit // _RESULTS_PER_NOTE)
    with open_temporary_index(map(build_note_record, notes)) as index:
        note_hits = rank_records(query, index, {}, note_limit)
    return SearchResult([*result.hits[: limit - len(note_hits)], *note_hits], result.warnings)


def build_note_record(note: Note) -> SearchRecord:
    return SearchRecord(
        id=note.id,
        file="",
        line=0,
        text=note.text,
        heading=note.title,
        why=note.why,
        how_to_apply=note.how_to_apply,
        confidence="HUNCH" if note.confidence == "HUNCH" else "",  # any other level would look like an approval
        expires=note.expires,
    )
