"""Check that a title names the subject of a text in that text's words, and makes no statement."""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise

from dreamd.search.tokenizer import find_literals, find_substitutions, is_common, split_stems, split_words, stem_word
from dreamd.text import CODE_SPAN

_MAX_TITLE_WORDS = 8
_MIN_EXCERPT_WORDS = 4
_MAX_UNGROUNDED_WORDS = 2
_ROOT_LENGTH = 4
_PLAIN_TITLE = re.compile(r"[\w ./+#:'’-]+")
_TOKEN = re.compile(r"\w(?:[\w./+#:'’-]*[\w+#])?")

# Function words in English, German, Spanish and French. Connectives may join the phrases of a title.
_CONNECTIVES = frozenset(
    "a an the and or of for in on at to by with from per between after before under over via vs "
    "der die das den dem des ein eine und oder von vom für im am an auf mit bei beim zu zum zur nach vor aus pro "
    "el la los las un una y de del en con para por le les du et pour sur dans au aux".split()
)
_NEGATIONS = frozenset("never not don't doesn't can't cannot won't mustn't nie niemals nicht nunca jamais pas".split())
_STATEMENT_WORDS = _NEGATIONS | frozenset(
    "is are was were be been has have had does must should can may will needs no only always now it we you i if when "
    "ist sind wird werden hat muss müssen darf kann kein keine nur immer es son está debe siempre est sont doit".split()
)
_FUNCTION_WORDS = _CONNECTIVES | _STATEMENT_WORDS
_NEGATED_WORD = re.compile(rf"\b(?:{'|'.join(sorted(_NEGATIONS))})(?:\s*,[^,.]*,|,?\s+ever|\s+to)?\W+(\w+)")


def is_grounded(title: str, text: str) -> bool:
    """Return whether `title` is a short noun phrase from `text`. It may end in a property, such as "retry limit"."""
    words = split_words(title)
    if not words or len(title.split()) > _MAX_TITLE_WORDS or not _PLAIN_TITLE.fullmatch(title):
        return False
    if words[-1] in _CONNECTIVES or not _STATEMENT_WORDS.isdisjoint(words) or _has_stray_connective(words, text):
        return False
    # "Drop old tables" would invert "Never, ever drop old tables".
    is_inverted = words[0] in _NEGATED_WORD.findall(text.casefold().replace("’", "'"))
    return not is_inverted and _has_grounded_phrases(words, text) and not _is_statement(words, text)


def drop_ungrounded_words(title: str, text: str) -> str:
    """Remove from an ungrounded `title` the words that `text` lacks, except for a property that ends a phrase."""
    if is_grounded(title, text):
        return title
    words = title.split()
    retained: list[str] = []
    for word, next_word in pairwise(words):
        is_property = bool(retained) and next_word.lower() in _CONNECTIVES
        if is_property or word.lower() in _FUNCTION_WORDS or not _find_missing_words(split_words(word), text):
            retained.append(word)
    retained += words[-1:]
    while len(retained) > 1 and _has_stray_connective(split_words(" ".join(retained)), text):
        del retained[0]
    return " ".join(retained)


def match_spelling(title: str, text: str) -> str:
    """Return `title` with names and code in the case that `text` uses, and otherwise with an initial capital."""
    spellings = _find_case_sensitive_words(text)
    words = [spellings.get(word.lower(), word) for word in title.split()]
    if words and words[0].lower() not in spellings and re.fullmatch(r"[^\W\d_]+(?:-[^\W\d_]+)*", words[0]):
        words[0] = words[0][0].upper() + words[0][1:]
    return " ".join(words)


def is_stale_title(title: str, old_text: str, new_text: str) -> bool:
    """Return whether `title` is an excerpt of `old_text`, or has a value that `new_text` no longer has."""
    title_stems, old_stems, new_stems = split_stems(title), split_stems(old_text), split_stems(new_text)
    if len(title_stems) >= _MIN_EXCERPT_WORDS and " ".join(title_stems[:-1]) in " ".join(old_stems):
        return True
    removed_stems = (set(title_stems) & set(old_stems)) - set(new_stems)
    value_stems = {*_select_uncommon(stems) for _, stems in find_substitutions(new_stems, old_stems)}
    value_stems.update(split_stems(" ".join(find_literals(old_text))))
    return bool(removed_stems & value_stems) or len(_select_uncommon(removed_stems)) > 1


def _select_uncommon(stems: Iterable[str]) -> set[str]:
    return {stem for stem in stems if not is_common(stem)}


def _find_case_sensitive_words(text: str) -> dict[str, str]:
    """Return words such as "PRs", "KelpCam" and the command `pnpm`, keyed by their lower case."""
    prose_words = _TOKEN.findall(CODE_SPAN.sub(" ", text))
    lower_case_words = {word.lower() for word in prose_words}
    commands = [*span.strip("`").split()[:1] for span in CODE_SPAN.findall(text)]
    spellings = {command.lower(): command for command in commands if command.lower() not in lower_case_words}
    for word in prose_words:
        if word[1:] != word[1:].lower() and word.lower() not in _FUNCTION_WORDS:
            spellings[word.lower()] = word
            spellings.setdefault(f"{word.lower()}s", f"{word}s")
    return spellings


def _has_grounded_phrases(words: list[str], text: str) -> bool:
    """Return whether each phrase starts with words of `text`. Two others may follow: "fax retry limit"."""
    phrases = [list(group) for is_connective, group in groupby(words, _CONNECTIVES.__contains__) if not is_connective]
    missing_count = 0
    for phrase in phrases:
        missing_words = _find_missing_words(phrase, text)
        if missing_words == phrase or missing_words != phrase[len(phrase) - len(missing_words) :]:
            return False
        missing_count += len(missing_words)
    return missing_count <= _MAX_UNGROUNDED_WORDS


def _find_missing_words(words: list[str], text: str) -> list[str]:
    """Return the `words` that `text` has in no inflection, not even inside a compound."""
    stems = split_stems(text)
    roots, joined = {stem[:_ROOT_LENGTH] for stem in stems}, " ".join(stems)
    return [word for word in words if stem_word(word)[:_ROOT_LENGTH] not in roots and stem_word(word) not in joined]


def _has_stray_connective(words: list[str], text: str) -> bool:
    """Return whether `words` starts with a connective that `text` lacks there. "On-call rota" may be a name."""
    return bool(words) and words[0] in _CONNECTIVES and words[:2] not in map(list, pairwise(split_words(text)))


def _is_statement(words: list[str], text: str) -> bool:
    """Return whether `words` is a sentence of `text`, or a prefix of one with a connective: "Run it by hand"."""
    for sentence in re.split(r"(?<=[.!?;。])\s+|(?<=。)", text):
        sentence_words = split_words(sentence)
        if len(sentence_words) == len(words) + 1 and sentence_words[0] in _CONNECTIVES:
            sentence_words = sentence_words[1:]
        may_be_imperative = not sentence.startswith("`") and not _CONNECTIVES.isdisjoint(words)
        if sentence_words == words or (may_be_imperative and sentence_words[: len(words)] == words):
            return True
    return False
