"""Note types and note ids."""

import re

from msgspec import Struct

from dreamd.markdown.fields import Confidence

MAX_NOTE_CHARACTERS = 20_000
MAX_NOTE_FILE_BYTES = 1_000_000
CONVERSATION_ORIGIN = "(conversation)"  # the `origin` of a note from a transcript, which has no file

type ParsedNote = Note | QuarantinedNote


class Note(Struct, frozen=True, omit_defaults=True, rename={"is_forced": "insisted", "is_retried": "retried"}):
    text: str
    id: str = ""
    captured: str = ""  # ISO 8601, in the writer's time zone
    origin: str = ""  # the name of its file
    position: int = 0  # its index among that file's notes
    heading: str = ""  # the joined headings that affect its meaning; `text` starts with them
    headings: tuple[str, ...] = ()  # all headings above it, including those that `heading` omits
    is_bullet: bool = False  # a list item, whose heading is not its title
    title: str = ""
    name: str = ""  # of a single-fact file, as Claude Code writes them
    description: str = ""  # of a single-fact file
    revises: str = ""  # the earlier text of the same single-fact file
    context: str = ""  # the raw front matter, headings and fields, so that deleting the file loses no word
    topic: str = ""
    why: str = ""
    how_to_apply: str = ""
    confidence: Confidence | None = None
    check: str = ""
    source: str = ""
    type: str = ""
    expires: str = ""
    replaces: str = ""
    is_retried: bool = False  # the reviewer requeued it
    is_forced: bool = False  # the reviewer overrode a drop, so it may not be dropped again
    is_reworded: bool = False  # `text` is the reviewer's, not the writer's
    is_claim: bool = False  # it was split from a note, and is not split again


class QuarantinedNote(Struct, frozen=True, kw_only=True, rename={"is_unreadable": "unreadable"}):
    """A note that is not ingested. Only its location and the reason are recorded, never its text."""

    id: str = ""
    file: str = ""
    reason: str
    is_unreadable: bool = False  # the cause is an error in the file, not a secret
    is_private: bool = False  # its writer marked it private


def make_unreadable_note(reason: str) -> QuarantinedNote:
    return QuarantinedNote(reason=reason, is_unreadable=True)


def get_note_id(claim_id: str) -> str:
    """Return "3f9a1c2e" for the claim "3f9a1c2e.1". A note's only claim has the note's id."""
    return claim_id.partition(".")[0]


def is_id_like(text: str) -> bool:
    """Return whether `text` could be the id, or an id prefix, of a note, a claim or an entry."""
    return bool(re.fullmatch(r"[0-9a-f]{4,8}(?:\.\d+)?", text))
