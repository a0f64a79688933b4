"""Distinguishes a credential from a variable, a placeholder, code or a description.

Syntax alone is not enough, since a random password can match any pattern. So `name(argument)` counts as code only if
it also consists of words.
"""

import re
from typing import NamedTuple

_CREDENTIAL_WORDS = frozenset("password passwd passphrase pass pwd pw secret secrets token key credentials".split())
# A value made only of these words is a placeholder, a type or a setting.
_PLACEHOLDER_WORDS = _CREDENTIAL_WORDS | frozenset(
    """a access actual any api app auth bar bearer bool boolean bytes change changeme client database db dummy empty
    env example fake false foo goes here hidden id insert masked me my mypassword name new nil no none not null
    number oauth old omitted optional placeholder real redacted removed replace required sample set some str string
    tbd text the this todo true undefined unset user username value varchar with x yes your yourpassword""".split()
)
# Words that join a description, as in "same-as-staging", and words that end a name, as in "login_form_field".
_DESCRIPTION_WORDS = frozenset(
    """after as ask at before by env every expires field file for from hash in input is manager not of only or per
    policy required reset see stored to var vault via your""".split()
)
_STATE_WORDS = frozenset(
    """absent always blank broken changes common complex correct default different either elsewhere enough expires
    forgotten incorrect insecure invalid itself keychain known longer needed nowhere plaintext present private public
    random safe secure shorter simple stale static strong stronger temporary unique unknown unsafe weaker written
    theirs bitwarden keepass keyring lastpass""".split()
)
_MESSAGE_WORDS = (
    _CREDENTIAL_WORDS | _STATE_WORDS | frozenset("cannot characters enter must not please required too".split())
)
_ADJECTIVE_SUFFIX = re.compile(r"(?:ed|ing|al|ory|ive|ble|ent|ect|ly|less|ous|ic|tion)$")

_MASK = re.compile(r"\.\.\.|…|\*\*\*|•|xxxx|XXXX|^[\W_xX]+$")
_REGEX = re.compile(
    r"\[\^?[^\]]{0,20}(?:a-[zf]|A-[ZF]|0-9)|\\[wdsS][+*{\]]|\[\^[^\]]{1,20}\][+*]|^\(?(?:\.[*+]\??\)|\[\^|\(\?[:iP])"
)
_NON_SECRET_FORMATS = (
    r"[a-z][a-z\d+.-]*://.*|arn:aws.*|[\w.+-]+@[a-z\d-]+(?:\.[a-z]{2,})+",  # an address
    r"\d{4}-\d\d-\d\d(?:T[\d:.+Z-]+)?|[v^~<>=]*\d+(?:\.[\dx]+)+(?:[-.]?[a-z]+\d*)?",  # a date or a version
    r"[A-Z]{2,8}-\d{1,5}",  # a ticket or a standard
    r"[~<>]?\d[\d,.]*[kKM+]?(?:[-/][a-z]+)+|\d+[-–]\d{1,3}",  # a rate or a range
    r"[~<>]?\d+(?:ms|s|min|m|h|d|px|bits?|chars|passed)",  # a quantity
    r"(?i:(?:sha|md|argon|pbkdf|base|oauth|aes|utf|[hre]s|ed|rsa|x)-?\d+[a-z]{0,2}|[bs]crypt|scram|1password|2fa)(?:-\w+)*",
)
_NON_SECRET = re.compile("|".join(_NON_SECRET_FORMATS))
_REFERENCE_FORMATS = (
    r"\$(?:env:)?[A-Za-z_][\w>-]*|%\w+%|[:@!][A-Za-z_]+|--?[a-z][a-z-]*|__\w+__",  # a variable or a flag
    r"(?:[$#%]?[{(]|[<\[])[^!@#^&]*",  # a template or a placeholder
    r"[A-Z][A-Z\d]*(?:_[A-Z\d]+)*_(?:[A-Z]+\d{0,2}|\d{1,4})",  # a constant
    r"[A-Za-z_]\w*(?:(?:\??\.|::|->)[A-Za-z_][\w-]*)+!?",  # an attribute
    r"[A-Za-z_][\w.:]{2,}!?[(\[<][^!@#^&?`]*",  # a call, a subscript or a type
    r"(?:[a-z]+:|[A-Z]:)?[\w.~$-]*(?:[/\\][\w.{}<>*-]*)+(?:#\w+)?",  # a path
    r"[a-z]+(?:[:=][a-z_]+)+\d?|[\w-]+\.[a-z]{2,4}",  # a scope, a setting or a file
    r"[a-z][a-z-]+:\d{1,2}(?:\.\d+)*(?:-[a-z]+)?",  # an image and its tag
)
_REFERENCE = re.compile("|".join(_REFERENCE_FORMATS))

_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z\d]+")
_SUBWORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SINGLE_WORD = re.compile(r"(?:[A-Z]?[a-z]+|[A-Z]+)\d*|\d+[a-z]{0,3}|[a-z]\d{1,2}[a-z]|[A-Z]\d{1,2}[A-Z]")
# Parts of identifiers that are too short, or have too few vowels, to match _SYLLABLES.
_SHORT_WORDS = frozenset(
    """as at by cfg csrf ctx db dsn ftp gcp html http https id in io is js jwt kms my no of ok on or os pw pwd smtp sql
    src ssh ssl str tls to ui up v xml""".split()
)
_SYLLABLES = re.compile(r"(?:[^aeiouy]{0,4}+[aeiouy]{1,3}+)+[^aeiouy]{0,4}")
_ACRONYM = re.compile(r"[A-Z]{3,6}")
_SYMBOL = re.compile(r"[!@#$%^&*+=?~|]")

_MIN_PASSWORD_LENGTH = 4
_MIN_STRONG_PASSWORD_LENGTH = 8
_MIN_STRONG_ALPHABETIC_LENGTH = 16  # for a password with no digit or symbol
_MIN_KEY_LENGTH = 12
MIN_STRONG_KEY_LENGTH = 20
_MIN_PASSPHRASE_WORDS = 3
_MAX_DUMMY_ALPHABET_SIZE = 5  # distinct characters, as in "0000…" or "deadbeef…"

# Thresholds that separate an identifier from random letters.
_MIN_WORD_SHARE = 0.8
_MAX_ABBREVIATION_LENGTH = 6
_MIN_WORD_LENGTH = 3
_MIN_LONG_WORD_LENGTH = 4
_MAX_NUMBERS = 2
_MAX_ACRONYMS = 2
_MIN_MEAN_SUBWORD_LENGTH = 2.5

# Wider than text.CJK_RANGES: Hangul and full-width punctuation end an unquoted value too.
CJK_CHARACTERS = r"\u3000-\u9fff\uac00-\ud7af\uff00-\uffef"
_VALUE = re.compile(
    r"(?:\*\*(?=\S{1,200}\*\*))?"
    r"(?:[bf]?\\?(?P<quote>[\"'`])(?P<quoted>[^\n]{0,200}?)\\?(?P=quote)(?![A-Za-z\d])"
    r"|[“‘«「](?P<bracketed>[^\n”’»」]{1,200})[”’»」]"
    rf"|(?P<bare>[^\s{CJK_CHARACTERS}]{{1,200}}))"
)
_TRAILING_SYNTAX = re.compile(r"</\w+>.*|&\w{2,}=.*|[;,][A-Za-z][a-z_ ]{2,}=.*|[\"'`][\"'`,.;:)\]}]*$")


class Value(NamedTuple):
    text: str
    start: int
    end: int
    quote: str | None = None


def read_value(text: str, start: int) -> Value | None:
    """Return the quoted string or the word at `start`, without the punctuation around it."""
    match = _VALUE.match(text, start)
    if not match:
        return None
    if match["bare"] is None:
        return Value(match["quoted"] or match["bracketed"] or "", start, match.end(), match["quote"] or '"')
    word = _TRAILING_SYNTAX.sub("", match["bare"]).rstrip(".,;:)")
    if not word.endswith("***"):
        word = word.removesuffix("**").rstrip(".,;:")
    return Value(word, start, match.start("bare") + len(word))


def is_variable(value: str) -> bool:
    """Return whether `value`, unquoted in code, is more likely a variable name than a passphrase."""
    if not re.fullmatch(r"[A-Za-z_]+(?:_[vV]?\d{1,2}|V\d)?", value) or not is_mostly_words(value):
        return False
    words = _split_words(value)
    if len(words) == 1:
        return value.startswith("_")
    return len(words) == 2 or not (_CREDENTIAL_WORDS | _DESCRIPTION_WORDS).isdisjoint(words)


def is_literal(value: str) -> bool:
    """Return whether `value` is a password, given a context that allows only a password or a placeholder."""
    is_message = " " in value and not _MESSAGE_WORDS.isdisjoint(_split_words(value))
    return len(value) >= _MIN_PASSWORD_LENGTH and not is_message and not _is_placeholder(value)


def is_password(value: str) -> bool:
    """Return whether `value` is a password, given a context that also allows a description."""
    if not is_literal(value):
        return False
    if value.isdigit() or not is_mostly_words(value) or _SYMBOL.search(value.rstrip("?")):
        return True
    words = _split_words(value)
    is_description = len(words) > 1 and not _DESCRIPTION_WORDS.isdisjoint(words)
    return not is_description and (has_digit(value) or len(words) >= _MIN_PASSPHRASE_WORDS)


def is_word_password(value: str) -> bool:
    """Return whether a word without digits is a password, such as "swordfish", and not a state, such as "required"."""
    if value in ("admin", "guest", "root"):
        return True
    is_state = value.lower() in _STATE_WORDS or _ADJECTIVE_SUFFIX.search(value.lower())
    return bool(re.fullmatch(r"[A-Za-z]{6,}", value)) and not is_state and not _is_placeholder(value)


def is_strong_password(value: str) -> bool:
    """Return whether `value` looks so much like a password that any nearby keyword is enough evidence."""
    if len(value) < _MIN_STRONG_PASSWORD_LENGTH or " " in value or not value.isascii() or _is_placeholder(value):
        return False
    if re.fullmatch(r"[A-Za-z@$]{4,}\d+[!@#$%&*]+|[A-Za-z]{4,}[!@#$%&*]\d{2,}[!@#$%&*]*", value):
        return True
    is_mixed_case = value not in (value.lower(), value.upper())  # otherwise it may be a commit, an id or a host
    is_complex = has_digit(value) or bool(_SYMBOL.search(value)) or len(value) >= _MIN_STRONG_ALPHABETIC_LENGTH
    return is_mixed_case and is_complex and not is_mostly_words(value)


def is_strong_key(value: str) -> bool:
    """Return whether `value` looks so much like a key that the bare keyword "key" is enough evidence."""
    if re.fullmatch(r"[0-9a-f]{32,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return len(set(value)) > _MAX_DUMMY_ALPHABET_SIZE
    return len(value) >= MIN_STRONG_KEY_LENGTH and is_strong_password(value)


def is_key(value: str) -> bool:
    """Return whether `value` is long and irregular enough for a key or a token."""
    if len(value) < _MIN_KEY_LENGTH:
        return is_strong_password(value)
    is_identifier = re.fullmatch(r"[a-z\d]{1,7}(?:_[a-z\d]{1,7})+", value)  # such as "cl100k_base_v2"
    if is_identifier or not value.isascii() or " " in value or _is_placeholder(value):
        return False
    return not is_mostly_words(value) or bool(re.fullmatch(r"[A-Za-z]+\d{3,}!?|[a-z]{16,}\d*|[A-Z]{16,}\d*", value))


def is_mostly_words(value: str) -> bool:
    """Return whether most letters and digits in `value` form words, as those of an identifier do."""
    runs = _ALPHANUMERIC_RUN.findall(value)
    return _has_min_word_share(list(filter(_is_identifier, runs)), runs)


def has_digit(value: str) -> bool:
    return bool(re.search(r"\d", value))


def _is_placeholder(value: str) -> bool:
    """Return whether `value` only masks a credential, refers to one or describes one."""
    if _MASK.search(value) or _REGEX.search(value) or _NON_SECRET.fullmatch(value):
        return True
    if not is_mostly_words(value):
        return False
    if _REFERENCE.fullmatch(value):
        return True
    words = _split_words(value)
    is_instruction = len(words) > 1 and words[0] in ("your", "insert", "replace")
    return bool(re.fullmatch(r"[A-Za-z_/ -]+", value)) and (is_instruction or _PLACEHOLDER_WORDS.issuperset(words))


def _is_identifier(run: str) -> bool:
    """Return whether an alphanumeric `run` is one word, or several that are concatenated."""
    if _SINGLE_WORD.fullmatch(run):
        word = run.lower().rstrip("0123456789")
        return len(word) <= _MAX_ABBREVIATION_LENGTH or bool(_SYLLABLES.fullmatch(word))
    number_count = len(re.findall(r"\d+", run))
    subwords = _SUBWORD.findall(run)
    if run.islower() or run.isupper():
        # Words around a number, as in "oauth2client". The first may be one letter, as in "s3bucket".
        return number_count == 1 and all(map(_is_word, subwords[1:] if len(subwords[0]) == 1 else subwords))
    return number_count <= _MAX_NUMBERS and _is_camel_case(subwords)


def _is_camel_case(subwords: list[str]) -> bool:
    words = list(filter(_is_word, subwords))
    # Random letters also form syllables, but only short ones.
    has_long_word = any(len(word) >= _MIN_LONG_WORD_LENGTH and not word.isupper() for word in words)
    return (
        (has_long_word or words == subwords)
        and sum(map(str.isupper, subwords)) <= _MAX_ACRONYMS
        and sum(map(len, subwords)) >= _MIN_MEAN_SUBWORD_LENGTH * len(subwords)
        and _has_min_word_share(words, subwords)
    )


def _has_min_word_share(words: list[str], all_parts: list[str]) -> bool:
    return sum(map(len, words)) >= _MIN_WORD_SHARE * sum(map(len, all_parts))


def _is_word(subword: str) -> bool:
    if subword.lower() in _SHORT_WORDS:
        return True
    return len(subword) >= _MIN_WORD_LENGTH and bool(
        _SYLLABLES.fullmatch(subword.lower()) or _ACRONYM.fullmatch(subword)
    )


def _split_words(value: str) -> list[str]:
    return [subword.lower() for subword in _SUBWORD.findall(value)]
