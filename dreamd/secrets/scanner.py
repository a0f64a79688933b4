"""Detects credentials in text, so that a note that contains one is quarantined.

The scanners on PyPI are made for source code. They miss most passwords in prose, and take longer to start than
`remember` may take in all. Every pattern here has a bounded lookahead, which keeps the running time linear.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, islice

from dreamd.secrets import values
from dreamd.secrets.keywords import Keyword, find_keywords
from dreamd.secrets.patterns import find_command_passwords, find_known_formats, find_url_passwords
from dreamd.secrets.values import CJK_CHARACTERS, Value, read_value
from dreamd.text import replace_lone_returns

_UNICODE_SPACE = re.compile("[\xa0\u2007\u2009\u202f\u3000]")

_CLOSERS = r"[\\\"'`*\]]{0,4}+"
_SPACES = r"[ \t]{0,80}+"
_PREPOSITIONS = (
    "for|of|on|to|in|at|from|after|since|we|I|you|he|she|they|that|which|used"
    "|für|von|des|der|de|del|du|do|da|para|pour|di|per|voor|dla|для|от|к"
)
# What the credential is for: "Password (prod)", "the password for the staging admin".
_PURPOSE = rf"(?: ?\([^()\n]{{1,40}}\)| (?:{_PREPOSITIONS})(?: [^\s:=]{{0,40}}[^\s:=.,;]){{1,14}}?| [а-яё]{{2,20}})??"
_TYPE_ANNOTATION = r"(?:: ?[A-Za-z&][\w.\[\]|<>?,' ]{1,40}?| string)?"
_VERB = (
    r"(?:(?:is|was|has been|got) )?(?:(?:set|changed|reset|rotated|updated|defaults)(?: to|(?=:)))"
    r"|is|was|remains|becomes|equals|(?:will|should|must)(?: now)? be|ist|lautet|es|est|é|è|är|er|jest|это"
)
_ADVERB = r"(?: (?:now|still|currently|just|always|simply|actually|jetzt|ahora|теперь))?"

# Separators between a keyword and its value.
_ASSIGNMENT = re.compile(rf"{_CLOSERS}{_TYPE_ANNOTATION}{_SPACES}(?:=>|(?<=[A-Z])=|[:?]?=(?!=)|＝){_SPACES}")
_STATEMENT = re.compile(
    rf"{_CLOSERS}{_PURPOSE}{_CLOSERS}"
    rf"(?:{_SPACES}[:：](?:\*+|</[a-z]+>|<br ?/?>)?| =(?= )"
    rf"| (?:{_VERB}){_ADVERB}(?: ?:|(?= ))| ?(?:[为為是は는은]|设为|设置为|改为)[:：]?){_SPACES}",
    re.IGNORECASE,
)
# "name: DB_PASSWORD" with "value: X", in YAML, JSON, XML or HCL, and the two arguments of a call.
_NAME_VALUE_PAIR = re.compile(
    rf"{_CLOSERS}(?:[,;]| \{{)?\s{{1,80}}+[\"']?(?:value|default)[\"']?{_SPACES}[:=]{_SPACES}"
    r"|[\"'], ?(?=[\"'][^\"'\n]{4,200}[\"']\))|>(?=\S{4,200}</)",
    re.IGNORECASE,
)
# The argument of `setPassword("X")`, and the aside in: the password, "X", still works.
_QUOTED_ARGUMENT = re.compile(r"(?:\(|, )(?=[\"'“][^\s\"'”]{6,200}[\"'”][,)])")
_DELIMITER = re.compile(
    rf"{_CLOSERS}{_PURPOSE}{_CLOSERS}(?:{_SPACES}(?:--?>|→|[—–|]|>(?![@:])|--? ){_SPACES}| (?:to|as) )", re.IGNORECASE
)
_WHITESPACE = re.compile(rf"{_CLOSERS}[ \t]{{1,80}}+|(?<=[^\x00-\x7f])")
_LINE_BREAK = re.compile(
    rf"{_CLOSERS}{_PURPOSE}(?: is)?{_CLOSERS}[:：]?\**(?: [|>][+-]?)?{_SPACES}\r?\n\s{{0,80}}+"
    r"(?:(?:`{3,9}|~{3,9})\w{0,20}\s{1,80}+)?(?:[-*>] )?",
    re.IGNORECASE,
)
_USERNAME = r"`?[\w.@+-]{2,60}`?(?: / |:)(?!/)"
_USERNAME_PREFIX = re.compile(rf"{_CLOSERS}{_PURPOSE}(?:[:：]\**| (?:is|are|with|as)) {_USERNAME}| as \S{{2,60}} with ")

_LINE_END = re.compile(r"\**[ \t]{0,80}(?:\r?\n|\Z)")
_CLAUSE_END = re.compile(r"[.,;)]|\**[ \t]{0,80}(?:\r?\n|\Z)")
_NEXT_CLAUSE = re.compile(r" (?:[|(]|(?:when|and|but|so|if|until) )")
_CONDITION = re.compile(r"\b(?:if|when|unless|whether|until|wenn|falls|si)\b[^.,;]*$", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.;] |[\n。]")
_PRECEDING_VALUE = re.compile(r"(?<!\S)(\S{6,}+) (?:is|as|for) (?:the|our|my|its|a)(?: [\w-]{1,30}){0,3} $")
_WORD_START = re.compile(rf"[ {CJK_CHARACTERS}](?=[^ {CJK_CHARACTERS}]{{8}})")
_CODE = re.compile(r"[\"'`]|://")
_MAX_DISTANCE_WORDS = 5  # between a keyword and its value
_MAX_DISTANCE_CHARACTERS = 100
_MAX_CONDITION_LENGTH = 60
_MIN_PIN_LENGTH = 4
_MIN_IMPLIED_PASSWORD_LENGTH = 6
_MIN_SECRET_LENGTH = 8

_DELIMITER_ROW = re.compile(r"[ \t>|:]*+-[ \t|:-]*+\r?")
_CELL = re.compile(r"(?:\\\||`[^`]{1,200}`|[^|])+|(?<=\|)(?=\|)")
_HEADER_SUFFIX = re.compile(r"[\s*`]*+(?:\(.*|(?:for|value)\b.*)?", re.IGNORECASE)


def find_secret(text: str) -> str | None:
    """Return a description of the first credential in `text`, such as "a password". Never return its value."""
    return next((description for _, description in _find_credentials(text)), None)


def find_secrets_by_line(lines: Sequence[str]) -> dict[int, str]:
    """Return the description of a credential by line index. `lines` must include their line endings."""
    line_ends = list(accumulate(map(len, lines)))
    descriptions: dict[int, str] = {}
    for offset, description in _find_credentials("".join(lines)):
        descriptions.setdefault(bisect_right(line_ends, offset), description)
    return dict(sorted(descriptions.items()))


def mask_secret_name(name: str) -> str:
    """Return the file name `name`, truncated if it contains a credential, so that it is safe to print."""
    return f"{name[:4]}… (the name holds a secret)" if find_secret(name) else name


def _find_credentials(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and description of each credential."""
    text = _UNICODE_SPACE.sub(" ", replace_lone_returns(text))  # preserves offsets
    yield from find_known_formats(text)
    for offset in chain(find_url_passwords(text), find_command_passwords(text)):
        yield offset, "a password in a URL or command"
    for keyword in find_keywords(text):
        if value := _find_keyword_value(keyword, text):
            yield value.start, keyword.description
    if "|" in text:
        yield from _find_table_credentials(text)


def _find_keyword_value(keyword: Keyword, text: str) -> Value | None:
    """Return the credential that `keyword` introduces. Each separator has its own test of the value that follows it."""
    for separator, is_credential in (
        (_ASSIGNMENT, _is_assigned_credential),
        (_NAME_VALUE_PAIR, _is_stated_credential),
        (_STATEMENT, _is_stated_credential),
        (_DELIMITER, _is_delimited_credential),
        (_QUOTED_ARGUMENT, _is_argument_credential),
        (_WHITESPACE, _is_adjacent_credential),
        (_LINE_BREAK, _is_next_line_credential),
        (_USERNAME_PREFIX, _is_login_credential),
    ):
        match = separator.match(text, keyword.end)
        if match and (value := read_value(text, match.end())) and is_credential(keyword, value, text):
            return value
    if keyword.type in ("password", "key"):
        return _find_preceding_value(keyword, text) or _find_nearby_value(keyword, text)
    return None


def _is_stated_credential(keyword: Keyword, value: Value, text: str) -> bool:
    """Return whether `value` is a credential, given an explicit statement such as "Password: X"."""
    if keyword.type != "password":
        return _is_implied_credential(keyword, value, text)
    if " " in value.text:
        # Backticks enclose a command, and one or two words are a caption.
        return value.quote != "`" and value.text.count(" ") >= 2 and values.is_literal(value.text)
    if value.quote in ("'", '"'):
        return values.is_literal(value.text)
    if re.fullmatch(r"[a-z]+(?:[A-Z][a-z]+)+", value.text) and values.is_variable(value.text):
        return False
    if values.is_password(value.text):
        return True
    # A plain word must end a clause that is not a condition. Only English adjectives can be told from such a word.
    return (
        keyword.word.lower().startswith(("passw", "passp", "pw"))
        and values.is_word_password(value.text)
        and bool(value.quote or _CLAUSE_END.match(text, value.end))
        and not _CONDITION.search(text[max(0, keyword.start - _MAX_CONDITION_LENGTH) : keyword.start])
    )


def _is_implied_credential(keyword: Keyword, value: Value, text: str) -> bool:
    """Return whether `value` is a credential, given that only its position links it to `keyword`."""
    match keyword.type:
        case "key":
            is_user_chosen = keyword.word.lower() == "secret" and re.fullmatch(r"[A-Za-z]{5,}\d{3,}", value.text)
            return bool(is_user_chosen) or values.is_key(value.text)
        case "pin":
            return value.text.isdigit() and len(value.text) >= _MIN_PIN_LENGTH
        case "any_key":
            return values.is_strong_key(value.text)
        case "login":
            return values.is_strong_password(value.text)
    if not _may_be_implied_password(value.text):
        return False
    if values.has_digit(value.text) or values.is_strong_password(value.text):
        is_identifier = "_" in value.text and values.is_mostly_words(value.text)  # as after "The tests pass:"
        return keyword.type == "password" or not (value.text.isdigit() or is_identifier)
    ends_clause = value.quote or _CLAUSE_END.match(text, value.end) or _NEXT_CLAUSE.match(text, value.end)
    return bool(ends_clause) and not values.is_variable(value.text)


def _may_be_implied_password(word: str) -> bool:
    return len(word) >= _MIN_IMPLIED_PASSWORD_LENGTH and " " not in word and values.is_password(word)


def _is_assigned_credential(keyword: Keyword, value: Value, text: str) -> bool:
    # People choose a JWT_SECRET as they choose a password.
    if keyword.word == "SECRET" and len(value.text) >= _MIN_SECRET_LENGTH and " " not in value.text:
        return values.is_key(value.text) or values.is_password(value.text)
    if keyword.type != "password":
        return _is_implied_credential(keyword, value, text)
    # After "DB_PASSWORD=" an unquoted word is a literal. In source code it may be an expression.
    is_environment_variable = keyword.word.isupper() and text[keyword.end : value.start] == "="
    may_be_code = values.is_variable(value.text) or value.text in ("await", "input", "lambda", "self", "yield")
    return bool(value.quote or is_environment_variable or not may_be_code) and values.is_literal(value.text)


def _is_delimited_credential(keyword: Keyword, value: Value, text: str) -> bool:
    delimiter = text[keyword.end : value.start]
    if keyword.type in ("pass", "pin") and delimiter in (" to ", " as "):
        return False
    if delimiter == "|" and not value.quote:  # the next table cell, or the next of several alternatives
        value = value._replace(text=value.text.partition("|")[0].rstrip("]"))
    return _is_implied_credential(keyword, value, text)


def _is_argument_credential(keyword: Keyword, value: Value, text: str) -> bool:
    return keyword.type in ("password", "key") and _is_implied_credential(keyword, value, text)


def _is_adjacent_credential(keyword: Keyword, value: Value, text: str) -> bool:
    if keyword.type == "password" and value.quote == "'" and " " not in value.text:  # as in SQL
        return values.is_literal(value.text)
    is_verb = keyword.type in ("pass", "pin") and keyword.word != "PIN" and not values.is_strong_password(value.text)
    return not is_verb and _is_implied_credential(keyword, value, text)


def _is_next_line_credential(keyword: Keyword, value: Value, text: str) -> bool:
    return bool(_LINE_END.match(text, value.end)) and _is_implied_credential(keyword, value, text)


def _is_login_credential(keyword: Keyword, value: Value, text: str) -> bool:
    is_candidate = keyword.type in ("login", "password") and _may_be_implied_password(value.text)
    return is_candidate and not value.text.isdigit() and not values.is_variable(value.text)


def _find_preceding_value(keyword: Keyword, text: str) -> Value | None:
    """Return X in "X is the password" or "use X as the token", but not in "X is the password field"."""
    start = max(0, keyword.start - _MAX_DISTANCE_CHARACTERS)
    match = _PRECEDING_VALUE.search(text[start : keyword.start])
    ends_phrase = _CLAUSE_END.match(text, keyword.end) or text.startswith(
        (" for ", " of ", " on ", " to "), keyword.end
    )
    if not (match and ends_phrase and (value := read_value(text, start + match.start(1)))):
        return None
    if keyword.type == "key":
        return value if values.is_key(value.text) else None
    return value if values.is_password(value.text) and not values.is_variable(value.text) else None


def _find_nearby_value(keyword: Keyword, text: str) -> Value | None:
    """Return a strong password among the next few words of the sentence."""
    sentence_rest = _SENTENCE_END.split(text[keyword.end : keyword.end + _MAX_DISTANCE_CHARACTERS], maxsplit=1)[0]
    min_length = values.MIN_STRONG_KEY_LENGTH if keyword.type == "key" else 0
    for word_start in islice(_WORD_START.finditer(sentence_rest), _MAX_DISTANCE_WORDS):
        value = read_value(text, keyword.end + word_start.end())
        if (
            value
            and len(value.text) >= min_length
            and not _CODE.search(value.text)
            and values.is_strong_password(value.text)
        ):
            return value
    return None


def _find_table_credentials(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset of the row and a description for each credential in a column whose header is a keyword."""
    keyword_by_column: dict[int, Keyword] = {}
    previous_line, offset = "", 0
    for line in text.split("\n"):
        if "|" not in line:
            keyword_by_column = {}
        elif _DELIMITER_ROW.fullmatch(line):
            keyword_by_column = {
                column: keyword
                for column, header in enumerate(_split_cells(previous_line))
                for keyword in find_keywords(header)
                if _HEADER_SUFFIX.fullmatch(header, keyword.end)
            }
        elif keyword_by_column:
            for column, cell in enumerate(_split_cells(line)):
                keyword = keyword_by_column.get(column)
                if keyword and (value := read_value(cell, 0)) and _is_stated_credential(keyword, value, cell):
                    yield offset, keyword.description
        previous_line = line
        offset += len(line) + 1


def _split_cells(row: str) -> list[str]:
    return [cell.strip() for cell in _CELL.findall(row.strip())]
