"""Escapes note text, so that it cannot form a heading, field, metadata suffix, import, comment or image."""

import re

from dreamd.markdown.fields import CONFIDENCES, match_field
from dreamd.markdown.parser import BULLET
from dreamd.text import collapse_whitespace, escape_invisible, unwrap_lines

# A code span is already inert. Outside one: an @import, a metadata suffix, HTML, an image or an unmatched backtick.
_INLINE_SYNTAX = re.compile(
    r"(?P<inert>\\.|(?<!`)(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`))"
    r"|(?P<import>(?<![\w`])@[\w~./][^\s`]*(?<![.,;:)]))"
    rf"|(?P<metadata>\((?i:{'|'.join(CONFIDENCES)})(?:, [\d-]+)?)\)"
    r"|<(?=[A-Za-z/!?])|(?<=!)\[|`"
)
_BLOCK_START = re.compile(r"#|>|\||~~~|[-=_*+ ]{3,}$|\+\+\+|\[[^\]]*\]:")
_ESCAPE = re.compile(r"\\([<\[`#>|~:.)•◦▪‣●–・=_*+-])")
_MIN_FENCE_LENGTH = 3
_FENCE_LINE = re.compile(r"^[ \t]*`{3,}[\w+-]*[ \t\r]*$", re.MULTILINE)


def escape_inline(text: str) -> str:
    """Return `text` as one line that is safe after a field name or a bullet."""
    return _INLINE_SYNTAX.sub(_escape_match, _escape_comments(collapse_whitespace(escape_invisible(text))))


def escape_field_value(name: str, value: str) -> str:
    """Return `value` as one safe line. A check must stay runnable, so it gets a code span in place of escapes."""
    escaped_value = escape_inline(value)
    if name != "check" or escaped_value == value:
        return escaped_value
    command = _escape_comments(escape_invisible(unwrap_lines(value)))
    fence = _make_fence(command)
    return f"{fence} {command} {fence}" if "`" in command else f"`{command}`"


def escape_line_start(text: str, *, has_metadata_suffix: bool = False) -> str:
    """Make the result of `escape_inline` safe at the start of a line. A line with a metadata suffix is no field."""
    if not has_metadata_suffix and match_field(text):
        text = text.replace(":", "\\:", 1)
    if number := re.match(r"\d+(?=[.)](?:\s|$))", text):
        return f"{number[0]}\\{text[number.end() :]}"
    return f"\\{text}" if BULLET.match(text) or _BLOCK_START.match(text) else text


def escape_link_text(text: str) -> str:
    """Escape `text` for a link label or an index line, where it must not form a link or a table cell."""
    return re.sub(r"(?<!\\)([\[\]|])", r"\\\1", escape_inline(text))


def escape_heading(title: str) -> str:
    """Return `title` as a heading's text. A hash after a space would be read as the heading's closing sequence."""
    return re.sub(r"(?<!\S)(#+)$", r"\\\1", escape_inline(title))


def wrap_in_fence(lines: list[str], language: str) -> list[str]:
    fence = _make_fence("\n".join(lines))
    return [fence + language, *lines, fence]


def unescape_text(text: str) -> str:
    """Return `text` without the escapes and fences that this module adds."""
    if "```" in text:
        text = _FENCE_LINE.sub("", text)
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _escape_match(match: re.Match[str]) -> str:
    if match["inert"]:
        return match[0]
    if match["import"]:
        return f"`{match[0]}`"
    return f"{match['metadata']}\\)" if match["metadata"] else f"\\{match[0]}"


def _escape_comments(text: str) -> str:
    """Escape comment markers, even in code: some loaders strip comments before they parse."""
    return text.replace("<!--", "<!\\--")


def _make_fence(code: str) -> str:
    """Return a run of backticks that is longer than any in `code`."""
    max_run_length = max(map(len, re.findall("`+", code)), default=0)
    return "`" * max(_MIN_FENCE_LENGTH, max_run_length + 1)
