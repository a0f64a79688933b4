"""Compare a changed file with its stored notes. The file is authoritative until approval, and no match is fuzzy."""

from collections import defaultdict
from collections.abc import Iterable
from copy import replace
from operator import attrgetter

from dreamd.inbox.models import MAX_NOTE_CHARACTERS, Note
from dreamd.inbox.parser import parse_notes
from dreamd.markdown.sentences import split_sentences
from dreamd.search.tokenizer import is_frequent, split_stems
from dreamd.secrets.private_markers import strip_markers
from dreamd.text import split_plain_words

_get_fields = attrgetter("topic", "why", "confidence", "check", "source", "type", "expires", "replaces", "heading")


class QuarantinedText:
    """The part of a file's text that is in none of its `drafts`."""

    def __init__(self, text: str, drafts: list[Note]) -> None:
        draft_text = _join_bodies(drafts)
        self._words = _pad_words(text)
        text = strip_markers(text)
        # A field or a marker can be one line of a paragraph, so each line also counts as a sentence.
        self._sentences = _get_sentence_keys(text) | _get_sentence_keys(text.replace("\n", "\n\n"))
        self._sentences -= _get_sentence_keys(draft_text)
        self._stems = set(split_stems(text)) - set(split_stems(draft_text))

    def contains_note(self, note: Note) -> bool:
        """Return whether the text has a sentence of `note`, or is a version of the same single-fact file."""
        has_name = bool(note.name) and _pad_words(f"name {note.name}") in self._words
        return has_name or not self._sentences.isdisjoint(_get_sentence_keys(_get_body(note)))

    def shares_subject(self, note: Note) -> bool:
        return not all(map(is_frequent, self._stems.intersection(split_stems(_get_body(note)))))


def match_notes(stored_notes: list[Note], drafts: list[Note]) -> tuple[list[Note], list[Note], list[Note]]:
    """Return the stored notes that the file retains, the drafts that it adds, and the stored notes that it removes."""
    unmatched = defaultdict(list)
    for note in stored_notes:
        unmatched[note.text.partition("\n")[0]].append(note)
    retained, added, stack = [], [], drafts[::-1]
    while stack:
        draft = stack.pop()
        candidates = unmatched[draft.text.partition("\n")[0]]
        if match := next((note for note in candidates if _starts_with_note(draft, note)), None):
            candidates.remove(match)
            retained.append(match)
            # Lines appended to prose are new notes, which do not repeat the text before them.
            appended = parse_notes(draft.text[len(match.text) :])
            stack += [replace(draft, text=note.text) for note in reversed(appended) if isinstance(note, Note)]
        else:
            added.append(draft)
    return retained, added, [*notes for notes in unmatched.values()]


def match_resplit_notes(removed: list[Note], added: list[Note]) -> tuple[list[Note], list[Note], list[Note]]:
    """Like `match_notes`, for notes that an earlier parser split differently. They keep their ids and states."""
    added_keys = {*_get_sentence_keys(_get_body(draft)) for draft in added}
    retained = [note for note in removed if _get_sentence_keys(_get_body(note)) <= added_keys]
    retained_keys = {*_get_sentence_keys(_get_body(note)) for note in retained}
    added = [draft for draft in added if not retained or not _get_sentence_keys(_get_body(draft)) <= retained_keys]
    return retained, added, [note for note in removed if note not in retained]


def is_extended(note: Note, text: str, names: set[str]) -> bool:
    """Return whether `text` contains all of `note`, or `note` is from one of the single-fact files in `names`."""
    return note.name in names or _get_body(note).rstrip(".") in text


def is_edited(removed: list[Note], added: list[Note]) -> bool:
    """Return whether `added` retains a sentence of `removed`, or only inserts words, or only deletes words."""
    old_text, new_text = _join_bodies(removed), _join_bodies(added)
    old_words, new_words = split_plain_words(old_text), split_plain_words(new_text)
    if _is_subsequence(new_words, old_words) or _is_subsequence(old_words, new_words):
        return True
    return not _get_sentence_keys(old_text).isdisjoint(_get_sentence_keys(new_text))


def mark_revision(draft: Note, removed: list[Note]) -> Note:
    """Return `draft` with `revises` set to every earlier text of its single-fact file."""
    for note in removed:
        if draft.name and draft.name == note.name:
            earlier_text = f"{_get_body(note)}\n\n{note.text}\n\n{note.revises}".strip()
            return replace(draft, revises=earlier_text[:MAX_NOTE_CHARACTERS])
    return draft


def _starts_with_note(draft: Note, note: Note) -> bool:
    """Return whether `draft` equals `note`, apart from appended lines. A single-fact file must match exactly."""
    has_same_text = draft.text == note.text if draft.name else f"{draft.text}\n".startswith(f"{note.text}\n")
    return has_same_text and _get_fields(draft) == _get_fields(note)


def _is_subsequence(words: Iterable[str], all_words: Iterable[str]) -> bool:
    remaining_words = iter(all_words)
    return all(word in remaining_words for word in words)


def _get_sentence_keys(text: str) -> set[tuple[str, ...]]:
    return {tuple(split_plain_words(sentence.text)) for sentence in split_sentences(text)} - {()}


def _pad_words(text: str) -> str:
    """Return the words of `text` between spaces, so that a substring test matches only whole words."""
    return f" {' '.join(split_plain_words(text))} "


def _get_body(note: Note) -> str:
    return note.text.removeprefix(f"{note.heading}: ")


def _join_bodies(notes: list[Note]) -> str:
    return "\n\n".join(map(_get_body, notes))
