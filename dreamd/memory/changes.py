"""The changes that apply to a memory. Each identifies its target by content, so that it can be replayed."""

from msgspec import Struct

from dreamd.markdown.fields import Confidence


class Fact(Struct, frozen=True, omit_defaults=True, rename={"has_explicit_title": "has_own_title"}):
    """The content of an entry, before it is rendered in a style. `text` is verbatim from the note."""

    text: str
    title: str
    added: str
    confidence: Confidence
    summary: str = ""  # only in proposals of format 1
    why: str = ""
    how_to_apply: str = ""
    name: str = ""  # the `name` in the note's front matter
    description: str = ""
    has_explicit_title: bool = False  # the author's title is written even in a style that has no titles
    source: str = ""
    note_id: str = ""
    check: str = ""
    expires: str = ""
    type: str = ""
    conflict: str = ""


# The event log stores changes under these keys and under each class's tag.
_STORED_KEYS = {
    "close_date": "closes",
    "date": "on",
    "description": "hook",
    "entry_id": "entry",
    "entry_ids": "entries",
    "near_id": "near",
    "target_path": "to",
    "under_heading": "under",
}


class _Change(Struct, frozen=True, omit_defaults=True, tag_field="do", rename=_STORED_KEYS):
    path: str


class Add(_Change, frozen=True, tag="add"):
    """Write `fact` to `path`. A new file gets `title` and an index line."""

    fact: Fact
    near_id: str = ""  # the id of a related entry, or for a new file the path of a related topic
    title: str = ""
    under_heading: str = ""  # the heading of the section to append to
    purpose: str = ""  # for a new file's index line: the task for which to open it


class Replace(_Change, frozen=True, tag="replace"):
    entry_id: str
    fact: Fact
    date: str


class Amend(_Change, frozen=True, tag="amend"):
    """Replace the `outdated` sentences with the fact's text, or insert it after `after` if there are none.

    The entry also gets `fields`, and the fact's title if it has one. The rest of it is unchanged.
    """

    entry_id: str
    outdated: tuple[str, ...]
    fact: Fact
    date: str
    after: str = ""
    fields: dict[str, str] = {}
    reason: str = ""  # for the archive, in place of the default "replaced by note ID"


class Rewrite(_Change, frozen=True, tag="rewrite"):
    """Replace an entry's lines with the markdown `text`, which a person typed, and archive them."""

    entry_id: str
    raw_key: str  # a hash of the old lines, since the id covers neither the title nor the fields
    text: str
    date: str


class Retire(_Change, frozen=True, tag="retire"):
    entry_id: str
    reason: str
    date: str


class SetFields(_Change, frozen=True, tag="relabel"):
    """Set an entry's fields. An empty value removes one."""

    entry_id: str
    fields: dict[str, str]


class Move(_Change, frozen=True, tag="move"):
    """Move entries, unchanged, to `target_path`. With a `date`, they go under that date in a log."""

    entry_ids: tuple[str, ...]
    target_path: str
    title: str
    description: str
    date: str
    after: str = ""  # the path of the topic below which the index lists a new `target_path`
    close_date: str = ""  # if set, a source topic that is left empty is archived with this date
    purpose: str = ""  # for a new topic's index line: the task for which to open it


class Rename(_Change, frozen=True, tag="rename"):
    target_path: str
    title: str


class ArchiveTopic(_Change, frozen=True, tag="archivetopic"):
    reason: str
    date: str


class ArchiveTail(_Change, frozen=True, tag="archivetail"):
    """Archive a log's sections dated `before` or earlier, and leave a link to the archive."""

    before: str
    date: str


class AddIndexLine(_Change, frozen=True, tag="list"):
    description: str


class EditIndexLine(_Change, frozen=True, tag="relist"):
    """Replace `old` with `new` in the index line of `path`, if it still contains `old`."""

    old: str
    new: str
    date: str


class RemoveIndexLine(_Change, frozen=True, tag="unlist"):
    """Archive the index line that lists `path`, a file that does not exist."""

    date: str


class Pin(_Change, frozen=True, tag="pin"):
    """List an entry under the index's top rules. The keys are hashes, so that the event log has none of its text."""

    entry_key: str
    rule_key: str = ""  # of the outdated line to replace


class Unpin(_Change, frozen=True, tag="unpin"):
    """Remove a top rule, whose entry is or was in `path`."""

    rule_key: str


class ConvertToUtf8(_Change, frozen=True, tag="recode"):
    """Save a Windows-1252 file as UTF-8."""


class Hunk(Struct, frozen=True):
    """Replaces consecutive entries and lines of the file at `path`."""

    path: str
    keys: tuple[str, ...]  # the hashes of what precedes the old text, of each part of it, and of what follows it
    new_lines: tuple[str | int, ...]  # a sensitive line is stored as its hash, and looked up in the hunks' files
    line_key: str  # of the file's index line, which is removed if the file is left empty
    scope_keys: tuple[str, ...] = ()  # the hashes of the headings that the entries in `new_lines` were under


class Revert(_Change, frozen=True, tag="revert"):
    """Take back an earlier change. `path` is that of the first hunk."""

    hunks: tuple[Hunk, ...]


Change = (
    (Add | Replace | Amend | Rewrite | Retire | SetFields | Move | Revert)
    | (Rename | ArchiveTopic | ArchiveTail | ConvertToUtf8)
    | (AddIndexLine | EditIndexLine | RemoveIndexLine | Pin | Unpin)
)
