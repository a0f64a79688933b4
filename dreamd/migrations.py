"""Reads data that earlier releases stored. The stored files are left unchanged."""

import re

from dreamd.errors import DreamdError
from dreamd.markdown.front_matter import count_front_matter_lines, read_front_matter
from dreamd.storage import DecodedText, decode_text
from dreamd.text import split_lines

LEGACY_CODEC = "cp1252"


def read_format_1_context(context: str, heading: str, title: str) -> tuple[tuple[str, ...], str, str]:
    """Return a note's headings, name and description, which format 1 stored only as text in `context`."""
    lines = split_lines(context)
    front_matter = {key: value for _, key, value in read_front_matter(lines)}
    body_lines = map(str.strip, lines[count_front_matter_lines(lines) :])
    headings = tuple(line for line in body_lines if line and line.rstrip(".:") in f"{heading}: {title}")
    return headings, front_matter.get("name", ""), front_matter.get("description", "")


def decode_stored_text(data: bytes, name: str) -> DecodedText:
    """Decode a topic or a config file, which formats 1 and 2 allowed in Windows-1252 too."""
    try:
        return decode_text(data, name)
    except DreamdError:
        text = data.decode(LEGACY_CODEC, "replace")
        if "\0" in text or "\ufffd" in text:
            raise
    return DecodedText(re.sub(r"&#([1-9]\d{2,5});", _decode_reference, text), LEGACY_CODEC)


def _decode_reference(reference: re.Match[str]) -> str:
    """Undo `DecodedText.encode_text`. A reference to a character that the codec has is left as written."""
    character = chr(int(reference[1]))
    is_escaped = character.isprintable() and not character.encode(LEGACY_CODEC, "ignore")
    return character if is_escaped else reference[0]
