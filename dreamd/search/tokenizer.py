"""Splits text in any script into words, stems and literals, and weights stems by rarity."""

import json
import math
import re
import unicodedata
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

import Stemmer
lazy from rapidfuzz.distance import LCSseq

from dreamd.text import CJK_RANGES

# Scripts written without spaces are split into character bigrams.
_UNSPACED = f"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff{CJK_RANGES}\uac00-\ud7af"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])"
_SYMBOL_SUFFIX = r"(?:(?<=[a-z])(?:\+\+|#)(?![\w+#]))?"  # C++ and C# are not C
_WORD = re.compile(rf"([{_UNSPACED}]+)|({_LETTER}+(?:(?:['’]|(?<=\d)[.,:](?=\d)){_LETTER}+)*{_SYMBOL_SUFFIX})")
_NUMBER = re.compile(r"(?<![A-Za-z_\d])v?((?:(?<![^\s(=`])[-−])?\d+(?:[.,:]\d+)*)")
_OPERATOR = re.compile(r"[!=<>]==?|[≠≤≥]|(?<!\S)[<>](?=[\s\d])")
# Each alternative starts only at the start of a token, which keeps the time linear in the token's length.
_CODE = re.compile(
    r"`([^`]+)`|((?<![\w-])--?[a-z][\w-]*|(?<!\w)\w*[a-z][A-Z]\w*|(?<![\w.-])[\w.-]*\w[_/]\w[\w./-]*\w)", re.ASCII
)
_NAME = re.compile(r"(?<=[\w,;)`] )[^\W\d_][\w-]*")
_NEGATION = re.compile(
    r"\b(?:not?|never|none|nothing|nobody|cannot|nicht|nie|niemals|keine?[mnrs]?|nunca|jamais|pas|не)\b|n['’]t\b|ない|不"
    r"|[❌❎🚫⛔✗✘]",
    re.IGNORECASE,
)
_MAX_SUBSTITUTION_LENGTH = 3
# The stemmer is chosen by script, since language detection is unreliable on a short note.
_LANGUAGE_BY_SCRIPT = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}

# Accents, and the vowel points that Hebrew and Arabic may omit. In other scripts a mark changes the letter.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
_ASCII_FOLDING = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "ħ": "h"}
)
_LETTERS_AND_DIGITS = re.compile(r"[^\W_]+")
_IDEOGRAPH = re.compile("[\u3400-\u9fff]")

_SNAKE_CASE_NAME = re.compile(r"(?<![^\W_])[^\W_]++(?:_[^\W_]++)+")
_NAME_BEFORE_PLUS_PLUS = re.compile(r"(?<!\w)(\w{2,}+)\+\+")

COMMON_WORDS_PATH = Path(__file__).with_name("common.json")
GENERAL_TERMS_PATH = Path(__file__).with_name("general.json")
_MIN_WEIGHT, _MAX_FILLER_WEIGHT, _MAX_COMMON_WEIGHT = 0.05, 1, 2
_IDF_SMOOTHING = 20  # added to the document count, so that IDF is usable in a memory of three entries


def split_words(text: str) -> list[str]:
    """Return the case-folded words of `text`, in order."""
    words: list[str] = []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            words.append(word.replace("’", "'"))
        else:
            words += [unspaced[start : start + 2] for start in range(max(1, len(unspaced) - 1))]
    return words


def split_stems(text: str) -> list[str]:
    return [stem_word(word) for word in split_words(text)]


@lru_cache(maxsize=100_000)
def stem_word(word: str) -> str:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    return str(_get_stemmer(_LANGUAGE_BY_SCRIPT.get(script, "english")).stemWord(word))


def find_uncommon_stems(text: str) -> set[str]:
    return {stem for stem in split_stems(text) if not is_common(stem)}


def extract_terms(text: str) -> set[str]:
    """Return the stems of `text` without accents. `retryCount` gives "retrycount", "retri" and "count"."""
    parts = [*_split_camel_case(word) for word in _LETTERS_AND_DIGITS.findall(text) if not word[1:].islower()]
    decomposed = unicodedata.normalize("NFKD", " ".join([text, *parts]).casefold())
    return set(split_stems(_OPTIONAL_MARKS.sub("", decomposed).translate(_ASCII_FOLDING)))


def extract_index_terms(text: str) -> set[str]:
    """Return the terms of `text`, and those too weak to query by: "maxage" for `MAX_AGE`, and 猫 for 子猫."""
    aliases = [name.replace("_", "") for name in _SNAKE_CASE_NAME.findall(text)] + _NAME_BEFORE_PLUS_PLUS.findall(text)
    return extract_terms(" ".join([text, *aliases])) | set(_IDEOGRAPH.findall(text))


def find_numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(text))


def find_operators(text: str) -> set[str]:
    return set(_OPERATOR.findall(text))


def find_code(text: str) -> set[str]:
    """Return the code spans in `text`, and the flags, paths and identifiers written without backticks."""
    return {span or bare for span, bare in _CODE.findall(text)}


def find_names(text: str) -> set[str]:
    """Return the words in `text` that have a capital and do not start a sentence."""
    return {word for word in _NAME.findall(_CODE.sub("code", text)) if word not in (word.lower(), "I")}


def find_literals(text: str) -> set[str]:
    return find_numbers(text) | find_code(text) | find_names(text)


def has_negation(text: str) -> bool:
    return bool(_NEGATION.search(text))


def find_substitutions(new: list[str], old: list[str]) -> list[tuple[list[str], list[str]]]:
    """Return (added, removed) stems for each gap in the alignment where both sides have a few that the other lacks."""
    substitutions = []
    new_start = old_start = 0
    for block in LCSseq.opcodes(new, old).as_matching_blocks():
        added = [stem for stem in new[new_start : block.a] if stem not in old]
        removed = [stem for stem in old[old_start : block.b] if stem not in new]
        if 0 < len(added) <= _MAX_SUBSTITUTION_LENGTH and 0 < len(removed) <= _MAX_SUBSTITUTION_LENGTH:
            substitutions.append((added, removed))
        new_start, old_start = block.a + block.size, block.b + block.size
    return substitutions


def compute_word_weight(stem: str, document_frequency: int, document_count: int) -> float:
    """Return the smoothed IDF of `stem`, capped if it is a common word."""
    idf = math.log((document_count + _IDF_SMOOTHING) / (document_frequency + 1))
    return max(min(idf, _load_weight_caps().get(stem, math.inf)), _MIN_WEIGHT)


def is_filler(stem: str) -> bool:
    """Return whether `stem` is one of the most common words, such as "the"."""
    return _load_weight_caps().get(stem, math.inf) < _MAX_FILLER_WEIGHT


def is_common(stem: str) -> bool:
    """Return whether `stem` indicates no subject, such as "after"."""
    return _load_weight_caps().get(stem, math.inf) < _MAX_COMMON_WEIGHT


def is_frequent(stem: str) -> bool:
    """Return whether `stem` occurs in texts on any subject, such as "never"."""
    return stem in _load_weight_caps()


def is_specific(term: str) -> bool:
    """Return whether `term` identifies a subject. A number does not, nor does a word that many projects use."""
    return not (term.isdigit() or is_frequent(term) or term in _load_general_terms())


def _split_camel_case(word: str) -> list[str]:
    """Split "parseHTTPHeader" into "parse", "HTTP" and "Header"."""

    def is_boundary(index: int) -> bool:
        previous, following = word[index - 1], word[index + 1 : index + 3]
        return previous.islower() or previous.isdigit() or (len(following) == 2 and following.islower())

    boundaries = [index for index in range(1, len(word)) if word[index].isupper() and is_boundary(index)]
    return [word[start:end] for start, end in pairwise([0, *boundaries, len(word)])]


@cache
def _get_stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language)


@cache
def _load_general_terms() -> frozenset[str]:
    return frozenset(json.loads(GENERAL_TERMS_PATH.read_bytes()))


@cache
def _load_weight_caps() -> dict[str, float]:
    """Return the maximum weight of each common stem. A small memory's statistics do not show which are common."""
    return dict(json.loads(COMMON_WORDS_PATH.read_bytes()))
