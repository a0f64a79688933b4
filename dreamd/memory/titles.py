"""Derives titles, subjects and descriptions from a text, for when neither its author nor a model supplied one."""

import re
import unicodedata
from functools import cache
from itertools import groupby

lazy import stopwordsiso

from dreamd.markdown.sentences import split_sentences
from dreamd.memory.changes import Fact
from dreamd.text import truncate_text

_MAX_TITLE_CHARACTERS = 60
_MAX_DESCRIPTION_CHARACTERS = 130
_MAX_WORD_CHARACTERS = 24
_MAX_SUBJECT_WORDS = 3
_MAX_NAMES = 4
_WORD_OR_BOUNDARY = re.compile(r"[^\W\d_](?:[\w'’./-]*\w)?|[^\s`*]")
_NUMBER = re.compile(r"(?<![^\W\d])(?<!\d)v?\d")  # matches in "25 minutes", but not in "arm64"
# A code span, a capitalised word in mid-sentence, or a word that contains a digit.
_NAME = re.compile(r"`[^`]+`|(?<=[\w,] )[A-Z][\w-]+|\b[A-Za-z]{2,}\d\w*")


def build_opening_title(text: str) -> str:
    """Return the first sentence of `text`, truncated with an ellipsis. Unlike keywords, it preserves a negation."""
    first_sentence = next((sentence.text for sentence in split_sentences(text)), text)
    return truncate_text(re.sub(r"`|\*\*", "", first_sentence).rstrip(".:。"), _MAX_TITLE_CHARACTERS) or "Note"


def extract_subject(text: str) -> str:
    """Return the first phrase of `text` that has no stop word or value, preferring one of several words."""
    phrases = _split_phrases(text)
    first_phrase = next((phrase for phrase in phrases if len(phrase) > 1), phrases[0] if phrases else [])
    return " ".join(first_phrase[:_MAX_SUBJECT_WORDS])


def list_content_words(text: str) -> list[str]:
    return [*phrase for phrase in _split_phrases(text)]


def capitalise_prose(text: str) -> str:
    """Capitalise `text`, unless it starts with an identifier."""
    first_word = text.partition(" ")[0]
    return text[:1].upper() + text[1:] if first_word.islower() and not re.search(r"[._/]", first_word) else text


def describe_fact(fact: Fact) -> str:
    """Return the fact's explicit or derived description, with a prefix if it is a conflict or a hunch."""
    description = fact.description or _derive_description(fact)
    if fact.conflict:
        return f"In conflict: {description}"
    return f"Hunch: {description}" if fact.confidence == "HUNCH" else description


def _derive_description(fact: Fact) -> str:
    """Return the first sentence, or the title and names if that is too long or has a number, which could go stale."""
    sentences = split_sentences(fact.summary or fact.text)
    first_sentence = next((sentence.text for sentence in sentences if sentence.kind != "code"), None)
    if first_sentence and len(first_sentence) <= _MAX_DESCRIPTION_CHARACTERS and not _NUMBER.search(first_sentence):
        return first_sentence
    title = truncate_text(fact.title, _MAX_DESCRIPTION_CHARACTERS)
    names: list[str] = []
    for name in _NAME.findall(fact.text):
        text = " ".join([title, *names])
        is_new = name.strip("`").lower() not in text.lower()
        if is_new and not _NUMBER.search(name) and len(text) + len(name) < _MAX_DESCRIPTION_CHARACTERS:
            names.append(name)
    return f"{title}: {', '.join(names[:_MAX_NAMES])}" if names else title


def _split_phrases(text: str) -> list[list[str]]:
    """Return the runs of words between stop words, numbers and punctuation."""
    runs = groupby(_WORD_OR_BOUNDARY.findall(unicodedata.normalize("NFC", text)), key=_is_content_word)
    return [[truncate_text(word, _MAX_WORD_CHARACTERS) for word in words] for is_phrase, words in runs if is_phrase]


def _is_content_word(token: str) -> bool:
    return len(token) > 1 and token.lower().replace("’", "'") not in _load_stop_words()


@cache
def _load_stop_words() -> set[str]:
    return stopwordsiso.stopwords(["en", "de", "es", "fr", "pt", "ru"])
