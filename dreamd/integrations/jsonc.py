"""Edits JSON, with or without comments and trailing commas, by splicing its text.

`remove_item` is the exact inverse of `append_item`, and neither changes the rest of the text.
"""

import json
import re
from typing import Any, NamedTuple

_COMMENT = re.compile(r"//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRIVIA = re.compile(rf"(?:[ \t\r\n]|{_COMMENT.pattern})*", re.DOTALL)  # whitespace and comments
_FINAL_INDENT = re.compile(r"(?:\r?\n)?[ \t]*\Z")
_CLOSING_BRACKETS = {"{": "}", "[": "]"}
_MISSING = object()

type KeyPath = tuple[str | int, ...]  # the keys and indexes from the root to a value


class _Node(NamedTuple):
    start: int
    end: int
    value: Any
    items: list[_Item]

    def get_item(self, key: str | int) -> _Item:
        return {item.key: item for item in self.items}[key]  # of duplicate keys, the last wins


class _Item(NamedTuple):
    key: str | int
    start: int  # in an object, the offset of the key
    node: _Node
    comma: int | None  # the offset of the following comma


class JsoncDocument:
    """An editable JSON text. Raises JSONDecodeError unless `text` is exactly one value."""

    def __init__(self, text: str) -> None:
        self._load_text(text)

    def get_value(self, keys: KeyPath = (), default: object = None) -> Any:
        try:
            return self._get_node(keys).value
        except KeyError:
            return default

    def has_value(self, keys: KeyPath) -> bool:
        return self.get_value(keys, _MISSING) is not _MISSING

    def is_empty(self, keys: KeyPath) -> bool:
        """Return whether the container at `keys` has neither items nor comments."""
        node = self._get_node(keys)
        return not self.text[node.start + 1 : node.end - 1].strip()

    def list_element_paths(self, keys: KeyPath) -> list[KeyPath]:
        """Return the key path of each element of the array at `keys`, or none if there is no array."""
        array = self.get_value(keys)
        return [(*keys, index) for index in range(len(array))] if isinstance(array, list) else []

    def replace_value(self, keys: KeyPath, value: str) -> None:
        node = self._get_node(keys)
        self._load_text(self.text[: node.start] + json.dumps(value) + self.text[node.end :])

    def append_item(self, keys: KeyPath, key: str | None, value: object) -> None:
        """Append `value` to the object at `keys`, or to the array if `key` is None, formatted like its siblings."""
        text, parent, newline = self.text, self._get_node(keys), detect_newline(self.text)
        bracket_offset = parent.end - 1
        parent_indent = self._get_indent(parent.start)
        indent_unit = match[1] if (match := re.search(r'\n([ \t]+)"', text)) else "  "
        prefix = "" if key is None else f"{json.dumps(key)}: "
        inline_item = prefix + json.dumps(value)

        def format_indented(indent: str) -> str:
            lines = (prefix + json.dumps(value, indent=indent_unit)).split("\n")
            return "".join(newline + indent + line for line in lines)

        if not parent.items:
            is_inline = keys and "\n" not in text.strip() and bracket_offset == parent.start + 1
            item = inline_item if is_inline else format_indented(parent_indent + indent_unit) + newline + parent_indent
            self._load_text(text[:bracket_offset] + item + text[bracket_offset:])
            return

        last = parent.items[-1]
        offset = len(text[:bracket_offset].rstrip())  # after any comment, which belongs to the last item
        if text[: last.start].rstrip(" \t").endswith("\n"):
            item = format_indented(self._get_indent(last.start))
        elif "\n" in text[offset:bracket_offset]:
            item = format_indented(parent_indent + indent_unit)
        else:
            item = " " + inline_item
        if last.comma is None:
            self._load_text(text[: last.node.end] + "," + text[last.node.end : offset] + item + text[offset:])
        else:
            self._load_text(text[:offset] + item + "," + text[offset:])

    def remove_item(self, keys: KeyPath) -> None:
        """Remove the item at `keys` with its comma and its leading whitespace. Keep adjacent comments."""
        text, parent = self.text, self._get_node(keys[:-1])
        item = parent.get_item(keys[-1])
        index = parent.items.index(item)
        previous = parent.items[index - 1] if index else None

        suffix = text[item.node.end :]
        gap_start = previous.node.end if previous else parent.start + 1
        gap = text[gap_start : item.start]
        if item.comma is not None:
            suffix = text[item.node.end : item.comma] + text[item.comma + 1 :]
        elif previous and previous.comma is not None:
            gap = text[gap_start : previous.comma] + text[previous.comma + 1 : item.start]
        if len(parent.items) == 1:
            suffix = suffix.lstrip()

        # Keep the line break after a `//` comment, unless `suffix` starts with one.
        trimmed_gap = _FINAL_INDENT.sub("", gap, count=1)
        if not _has_final_line_comment(trimmed_gap) or re.match(r"[ \t]*[\r\n]", suffix):
            gap = trimmed_gap
        self._load_text(text[:gap_start] + gap + suffix)

    def _load_text(self, text: str) -> None:
        self.text = text
        self._root = _parse_node(text, _skip_trivia(text, 0))
        if (end := _skip_trivia(text, self._root.end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)

    def _get_node(self, keys: KeyPath) -> _Node:
        node = self._root
        for key in keys:
            node = node.get_item(key).node
        return node

    def _get_indent(self, offset: int) -> str:
        line = self.text[:offset].rpartition("\n")[2]
        return line.removesuffix(line.lstrip(" \t"))


def detect_newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _has_final_line_comment(trivia: str) -> bool:
    return any(match[0].startswith("//") and match.end() == len(trivia) for match in _COMMENT.finditer(trivia))


def _skip_trivia(text: str, offset: int) -> int:
    return match.end() if (match := _TRIVIA.match(text, offset)) else offset


def _parse_node(text: str, start: int) -> _Node:
    closing_bracket = _CLOSING_BRACKETS.get(text[start : start + 1])
    if closing_bracket is None:
        value, end = json.JSONDecoder().raw_decode(text, start)
        return _Node(start, end, value, [])

    is_object = closing_bracket == "}"
    items: list[_Item] = []
    offset = _skip_trivia(text, start + 1)
    while not text.startswith(closing_bracket, offset):
        if items and items[-1].comma is None:
            raise json.JSONDecodeError(f"Expecting ',' or '{closing_bracket}'", text, offset)
        key, value_start = _parse_key(text, offset) if is_object else (len(items), offset)
        node = _parse_node(text, value_start)
        end = _skip_trivia(text, node.end)
        has_comma = text.startswith(",", end)
        items.append(_Item(key, offset, node, end if has_comma else None))
        offset = _skip_trivia(text, end + 1) if has_comma else end
    value = {item.key: item.node.value for item in items} if is_object else [item.node.value for item in items]
    return _Node(start, offset + 1, value, items)


def _parse_key(text: str, start: int) -> tuple[str, int]:
    """Return the object key at `start` and the offset of its value."""
    key = _parse_node(text, start)
    colon = _skip_trivia(text, key.end)
    if not isinstance(key.value, str) or not text.startswith(":", colon):
        raise json.JSONDecodeError("Expecting a quoted name and ':'", text, start)
    return key.value, _skip_trivia(text, colon + 1)
