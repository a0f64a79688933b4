"""Normalises, splits, wraps, truncates and escapes plain text."""

import hashlib
import re
import unicodedata

# str.splitlines also breaks at form feeds and U+2028, which markdown and git do not.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ud800-\udfff"
    "\u3164\ufeff\ufff9-\ufffb\U000e0000-\U000e0fff]"
    # Joiners and variation selectors are part of emoji and of several scripts, but a run can carry a message.
    "|(?<=[\u200c\u200d\ufe00-\ufe0f]{2})[\u200c\u200d\ufe00-\ufe0f]"
)
_TYPOGRAPHY = str.maketrans("‘’“”–—", "''\"\"--", "`")
_MAX_SLUG_WORDS, _MAX_SLUG_CHARACTERS = 6, 60
# Of Latin, CJK, Indic, Arabic, Armenian, Ethiopic, Burmese and Khmer text.
SENTENCE_TERMINATORS = ".!?。！？．｡।॥؟۔։።။។"
CJK_RANGES = "\u3040-\u30ff\u3400-\u9fff"  # kana and ideographs, for use in a character class
CODE_SPAN = re.compile(r"(`[^`]+`)")
# Chinese and Japanese have no spaces, so each character counts as a word, and a line may break before it.
_PLAIN_WORD = re.compile(rf"[{CJK_RANGES}]|[^\W_{CJK_RANGES}]+")
_WORD_WITH_SPACES = re.compile(rf"(?:[{CJK_RANGES}][。、，）」ー]*|[^ {CJK_RANGES}]+) *")


def split_lines(text: str) -> list[str]:
    """Return the lines of `text`, each with its line ending."""
    return _LINE.findall(text)


def split_bare_lines(text: str) -> list[str]:
    """Return the lines of `text` without their line endings."""
    return [line.rstrip("\r\n") for line in split_lines(text)]


def replace_lone_returns(text: str) -> str:
    """Replace each CR that is not part of a CRLF with LF, which preserves offsets."""
    return re.sub(r"\r(?!\n)", "\n", text)


def escape_invisible(text: str) -> str:
    """Replace each character that could hide from a reviewer, or control a terminal, with its code point."""
    return _INVISIBLE.sub(lambda match: f"[U+{ord(match[0]):04X}]", text)


def collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def join_with_commas(*parts: str) -> str:
    return ", ".join(filter(None, parts))


def unwrap_lines(text: str) -> str:
    """Join the lines of `text`. The spacing within each stays, since it matters in a command."""
    return re.sub(r"\s*[\r\n]\s*", " ", text.strip())


def wrap_text(text: str, width: int, first_indent: str = "", indent: str = "") -> list[str]:
    """Break `text` at spaces into lines of at most `width` terminal columns. A longer word is not broken."""
    lines = [first_indent]
    for word in _WORD_WITH_SPACES.findall(text):
        if get_display_width(lines[-1] + word.rstrip()) > width and lines[-1].strip():
            lines.append(indent)
        lines[-1] += word
    return [line.rstrip() for line in lines]


def get_display_width(text: str) -> int:
    spacing_characters = [character for character in text if unicodedata.category(character) not in ("Mn", "Me", "Cf")]
    return len(spacing_characters) + sum(
        unicodedata.east_asian_width(character) in "WF" for character in spacing_characters
    )


def truncate_text(text: str, width: int) -> str:
    text = collapse_whitespace(text)
    if len(text) <= width:
        return text
    head = text[: width - 1]
    if " " in head[width // 2 :]:
        head = head.rsplit(" ", 1)[0]
    return head.rstrip(" ,;:") + "…"


def normalise_text(text: str) -> str:
    """Return a comparison key that ignores spacing, quotation marks and the first capital.

    Other capitals count, since `API_KEY` and `api_key` can be different facts. In code, every character counts.
    """
    parts = CODE_SPAN.split(unicodedata.normalize("NFC", text).strip())
    for index in range(0, len(parts), 2):
        prose = re.sub(r"\s+", " ", parts[index].translate(_TYPOGRAPHY))
        parts[index] = re.sub(r"\*\*(\w[^*]*)\*\*", r"\1", prose)
    parts[0] = parts[0][:1].lower() + parts[0][1:]
    parts[-1] = parts[-1].rstrip(".。 ")
    return "".join(part.strip("`") for part in parts)


def make_slug(text: str, separator: str = "-") -> str:
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower().replace("'", ""))
    return separator.join(words[:_MAX_SLUG_WORDS])[:_MAX_SLUG_CHARACTERS].strip(separator)


def format_count(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun[:-1]}ies" if noun.endswith("ry") else f"{count:,} {noun}s"


def make_short_id(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode("utf-8", "replace")).hexdigest()[:8]


def split_plain_words(text: str) -> list[str]:
    return _PLAIN_WORD.findall(text.lower().replace("'", ""))
