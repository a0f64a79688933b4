"""Classifies a heading by its effect on the meaning of the text under it."""

import json
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from dreamd.search.tokenizer import has_negation, split_words

HEADING_WORDS_PATH = Path(__file__).with_name("headings.json")

type HeadingKind = Literal["progress", "container", "inverting", "subject"]


@lru_cache(maxsize=10_000)
def classify_heading(heading: str) -> HeadingKind:
    """Classify "Next steps" as progress, "Lessons" as a container, "Never do" as inverting, "Staging" as a subject.

    An unknown heading is a subject, since dropping a meaningful one would change the meaning of its notes.
    """
    vocabulary = _load_vocabulary()
    words = list_heading_words(heading)
    phrase = " ".join(words)
    kind: HeadingKind
    for kind in ("inverting", "progress", "container"):
        if phrase in vocabulary[f"{kind} headings"]:
            return kind
    label, colon, _ = heading.replace("：", ":").partition(":")
    if colon and " ".join(list_heading_words(label)) in vocabulary["session labels"]:
        return "container"  # as in "Session: slow export", which names the session and not its notes
    if has_negation(heading) or not vocabulary["inverting headings"].isdisjoint(words):
        return "inverting"
    if not vocabulary["generic words"].issuperset(words):
        return "subject"
    return "container" if vocabulary["progress words"].isdisjoint(words) else "progress"


def affects_meaning(heading: str) -> bool:
    return classify_heading(heading) in ("subject", "inverting")


def find_inverting_heading(headings: Iterable[str]) -> str | None:
    return next((heading for heading in headings if classify_heading(heading) == "inverting"), None)


def list_heading_words(heading: str) -> list[str]:
    """Return the words of `heading` without dates and numbers, which do not affect its kind."""
    return [word for word in split_words(heading) if not word[0].isdigit()]


@cache
def _load_vocabulary() -> dict[str, frozenset[str]]:
    return {name: frozenset(words) for name, words in json.loads(HEADING_WORDS_PATH.read_bytes()).items()}
