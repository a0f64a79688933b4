"""List the parts of a note that no decision writes or quotes, so that no text is dropped silently."""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import groupby

from dreamd.inbox.models import Note, get_note_id
from dreamd.markdown.fields import match_field, normalise_field_name
from dreamd.markdown.front_matter import count_front_matter_lines, read_front_matter
from dreamd.markdown.parser import strip_bullet
from dreamd.memory.changes import Add, Amend, Replace, SetFields
from dreamd.review.models import Decision
from dreamd.text import collapse_whitespace, escape_invisible, split_lines, split_plain_words

# These tell dreamd what to do with the note, or where it came from, and state no fact.
_CONTROL_FIELDS = frozenset(
    "topic confidence type split added modified expires replaces sensitivity private source name".split()
)


def attach_omitted_texts(decisions: list[Decision], notes: Sequence[Note]) -> list[Decision]:
    """Return `decisions`, where the first of each note lists the parts of that note that none of them accounts for."""
    whole_notes = {note.id: note for note in notes if not note.is_claim}
    results = []
    for note_id, group in groupby(decisions, key=lambda decision: get_note_id(decision.id)):
        first, *others = group
        omitted = _list_omitted_texts(whole_notes[note_id], [first, *others]) if note_id in whole_notes else ()
        results += [replace(first, omitted=omitted), *others]
    return results


def _list_omitted_texts(note: Note, decisions: Sequence[Decision]) -> tuple[str, ...]:
    """Return each heading, field and line of `note` that has a word which `decisions` neither write nor quote."""
    accounted_words = {*split_plain_words(text) for decision in decisions for text in _iter_accounted_texts(decision)}
    omitted_texts = (
        collapse_whitespace(f"{field_name}: {text}" if field_name else text)
        for field_name, text in _iter_note_parts(note)
        if field_name not in _CONTROL_FIELDS
        and not accounted_words.issuperset(split_plain_words(escape_invisible(text)))
    )
    return tuple(dict.fromkeys(omitted_texts))


def _iter_note_parts(note: Note) -> Iterator[tuple[str | None, str]]:
    """Yield each field of `note` with its name, and each other line with None."""
    context = split_lines(note.context)
    yield from ((normalise_field_name(key), value) for _, key, value in read_front_matter(context))
    yield from ((name, getattr(note, name)) for name in ("title", "why", "how_to_apply", "check"))
    text = note.text.removeprefix(f"{note.heading}: ")
    for line in (*context[count_front_matter_lines(context) :], *split_lines(text)):
        if field := match_field(line):
            yield field[0], line[field[1].end() :]
        elif line.strip() not in (note.title, note.description):
            yield None, strip_bullet(line).lstrip("# ")


def _iter_accounted_texts(decision: Decision) -> Iterator[str]:
    yield from (decision.existing_text, decision.file or "")
    if note := decision.note:
        yield note.topic
        if not decision.fact:  # the commit message quotes it
            yield from (note.text, note.why)
    for change in decision.changes:
        if isinstance(change, Add | Replace | Amend):
            yield from (change.fact.text, change.fact.title)
        if isinstance(change, Add | Replace):
            yield from (change.fact.why, change.fact.how_to_apply, change.fact.description, change.fact.check)
        if isinstance(change, Amend | SetFields):
            yield from change.fields.values()
