"""Writes the index's top rules: one generated line for each pinned entry, which follows that entry."""

from collections.abc import Iterable
from itertools import takewhile
from operator import attrgetter
lazy from difflib import get_close_matches

from dreamd.errors import DreamdError, StaleChangeError
from dreamd.markdown.escaping import escape_inline, escape_line_start, unescape_text
from dreamd.markdown.parser import Block
from dreamd.memory.changes import Change, Pin, Unpin
from dreamd.memory.index import Index, TopRule, format_top_rule
from dreamd.memory.models import LEADING_DATE, Entry
from dreamd.memory.move import make_anchor
from dreamd.memory.snapshot import Memory
from dreamd.secrets.scanner import find_secret
from dreamd.text import SENTENCE_TERMINATORS, make_short_id

# The second heading ends the section, unless the index has a heading there already.
GENERATED_HEADINGS = _RULES_HEADING, _TOPICS_HEADING = "## Top rules", "## All topics"
_MIN_EDIT_SIMILARITY = 0.8
_get_identity = attrgetter("path", "headings", "heading", "text")  # an id ignores headings, and shifts among duplicates


def plan_pin(memory: Memory, entry: Entry, max_characters: int) -> Pin:
    """Return the change that pins `entry`. Raise if it cannot be pinned, or the rules would exceed `max_characters`."""
    if obstacle := find_pin_obstacle(memory, entry):
        raise DreamdError(f"Entry {entry.id} cannot be pinned: {obstacle}.")
    if find_top_rule(memory, entry):
        raise DreamdError(f"Entry {entry.id} is pinned already.")
    character_count = count_rule_characters(memory) + len(_format_rule(entry))
    if character_count > max_characters:
        raise DreamdError(
            f"With entry {entry.id}, the top rules would have {character_count:,} characters, "
            f"and the budget is {max_characters:,}.",
            "Unpin another entry, or raise top_rules_characters in .dreamd.toml.",
        )
    return build_pin(entry)


def plan_pin_transfer(memory: Memory, retired: Entry, successor: Entry) -> list[Change]:
    """Return the change, if any, that passes the pin of `retired` to the `successor` that stays in its place."""
    if not find_top_rule(memory, retired) or find_top_rule(memory, successor) or find_pin_obstacle(memory, successor):
        return []
    return [build_pin(successor)]


def build_pin(entry: Entry, replaced_rule: TopRule | None = None) -> Pin:
    return Pin(entry.path, _get_entry_key(entry), replaced_rule.key if replaced_rule else "")


def find_pin_obstacle(memory: Memory, entry: Entry) -> str | None:
    """Return why `entry` cannot be a top rule, if it cannot."""
    if not memory.index:
        return f"the memory has no index, so commit a {memory.get_repo_path('MEMORY.md')} first"
    if memory.index.file.is_private:
        return "the index is marked private"
    if entry.path == memory.index_path:
        return "it is in the index already"
    if entry.format == "row":
        return "a table row depends on its header"
    if entry.is_sensitive or find_secret(_format_rule(entry)):
        return "it is private or has a secret"
    return None


def list_top_rules(memory: Memory) -> list[TopRule]:
    return memory.index.top_rules if memory.index else []


def count_rule_characters(memory: Memory) -> int:
    return sum(len(rule.content) for rule in list_top_rules(memory))


def find_top_rule(memory: Memory, entry: Entry) -> TopRule | None:
    """Return the line that pins `entry`, even if that line is outdated."""
    return next((rule for rule, pinned in match_top_rules(memory).items() if pinned and pinned.id == entry.id), None)


def match_top_rules(memory: Memory) -> dict[TopRule, Entry | None]:
    """Return the entry of each rule, allowing for a person's edits, or None if it has been deleted."""
    matches = _find_current_entries(memory, list_top_rules(memory))
    for rule in [rule for rule, entry in matches.items() if not entry]:
        candidates = [entry for entry in memory.iter_entries() if entry not in matches.values()]
        matches[rule] = _find_edited_entry(rule, candidates)
    return matches


def find_outdated_rules(memory: Memory) -> dict[TopRule, Entry | None]:
    """Return each rule that dreamd would not write now, with the entry to write it from, or None to remove it."""
    outdated_rules: dict[TopRule, Entry | None] = {}
    for rule, entry in match_top_rules(memory).items():
        if not entry or find_pin_obstacle(memory, entry):
            outdated_rules[rule] = None
        elif _format_rule(entry) != rule.content:
            outdated_rules[rule] = entry
    return outdated_rules


def get_entry_to_pin(memory: Memory, change: Pin) -> Entry:
    """Return the entry that `change` names, even if it has moved to another topic since."""
    for entries in (_list_entries(memory, change.path), memory.iter_entries()):
        for entry in entries:
            if _get_entry_key(entry) == change.entry_key:
                return entry
    raise StaleChangeError(f"The entry to pin is no longer in {memory.get_repo_path(change.path)}.")


def apply_pin_change(memory: Memory, change: Pin | Unpin) -> Memory:
    if isinstance(change, Unpin):
        return _replace_rule(memory, _get_rule(memory, change.rule_key), None)
    entry = get_entry_to_pin(memory, change)
    if not memory.index or find_pin_obstacle(memory, entry):
        raise StaleChangeError(f"Entry {entry.id} can no longer be pinned.")
    if any(rule.content == _format_rule(entry) for rule in memory.index.top_rules):
        return memory
    if change.rule_key:
        return _replace_rule(memory, _get_rule(memory, change.rule_key), entry)
    return memory.replace_file(memory.index.file.path, _insert_rule(memory.index, f"- {_format_rule(entry)}"))


def follow_pinned_entries(before: Memory, after: Memory) -> Memory:
    """Update or remove each rule in `after` whose entry has changed since `before`, where that rule was current."""
    old_rules = [rule for rule in list_top_rules(before) if before.files.get(rule.path) != after.files.get(rule.path)]
    old_entries = {rule.text: entry for rule, entry in _find_current_entries(before, old_rules).items()}
    for rule in reversed(list_top_rules(after) if old_entries else []):
        if old_entry := old_entries.get(rule.text):
            entry = _find_successor(old_entry, before, after)
            if not entry or find_pin_obstacle(after, entry):
                after = _replace_rule(after, rule, None)
            elif _format_rule(entry) != rule.content:
                after = _replace_rule(after, rule, entry)
    return after


def _format_rule(entry: Entry) -> str:
    return format_top_rule(_format_text(entry), entry.path, _get_anchor(entry))


def _format_text(entry: Entry) -> str:
    """Return the statement on one line, after the headings that scope it, and with the fields that qualify it."""
    labels = [unescape_text(parent.text) for parent in entry.parents if parent.text]
    if "conflict" in entry.fields:
        labels.insert(0, "In conflict")
    elif entry.confidence == "HUNCH":
        labels.insert(0, "Hunch")
    text = escape_line_start(escape_inline(": ".join([*labels, _join_sentences(entry)])))
    expiry = LEADING_DATE.match(entry.fields.get("expires", ""))
    return f"{text} (expires {expiry[1]})" if expiry else text


def _join_sentences(entry: Entry) -> str:
    """Join the sentences, list items and lines of code of `entry`, so that each stays distinct."""
    text, previous_end = "", 0
    for sentence in entry.sentences:
        if text and sentence.start > previous_end:
            text += " " if text.endswith((*SENTENCE_TERMINATORS, ":")) else "; "
        text += f"`{sentence.text}`" if sentence.kind == "code" and "`" not in sentence.text else sentence.text
        previous_end = sentence.end
    return text


def _get_anchor(entry: Entry) -> str:
    return make_anchor(entry.heading) if entry.format == "section" else ""


def _get_entry_key(entry: Entry) -> str:
    """Unlike the entry's id, the key does not depend on its path."""
    return make_short_id(*entry.headings, entry.text)


def _list_entries(memory: Memory, path: str) -> list[Entry]:
    return memory.list_entries(path) if path in memory.topic_paths else []


def _get_rule(memory: Memory, key: str) -> TopRule:
    for rule in list_top_rules(memory):
        if rule.key == key:
            return rule
    raise StaleChangeError(f"The index no longer has top rule {key}.")


def _find_current_entries(memory: Memory, rules: list[TopRule]) -> dict[TopRule, Entry | None]:
    """Return the first entry from which dreamd would write each of `rules` now, or None if there is none."""
    entries = {
        (path, anchor, _format_text(entry)): entry
        for path, anchor in {(rule.path, rule.anchor) for rule in rules}
        for entry in reversed(_list_entries(memory, path))
        if _get_anchor(entry) == anchor
    }
    return {rule: entries.get((rule.path, rule.anchor, rule.text)) for rule in rules}


def _find_edited_entry(rule: TopRule, candidates: list[Entry]) -> Entry | None:
    """Match by statement, then by title, then among the topic's untitled entries by similarity."""
    siblings = [entry for entry in candidates if entry.path == rule.path]
    for entry in (*siblings, *candidates):
        if f": {rule.text}".endswith(f": {escape_inline(_join_sentences(entry))}"):
            return entry
    for entry in siblings:
        if entry.is_titled and _get_anchor(entry) == rule.anchor:
            return entry
    return None if rule.anchor else _find_closest(rule.text, (entry for entry in siblings if not entry.is_titled))


def _find_successor(entry: Entry, before: Memory, after: Memory) -> Entry | None:
    """Return `entry` as it is in `after`: unchanged, or else as one of the entries that `before` does not have."""
    for candidate in _list_entries(after, entry.path):
        if _get_identity(candidate) == _get_identity(entry):
            return candidate
    paths = list(after.diff_files(before))
    old_keys = {_get_identity(old) for path in paths for old in _list_entries(before, path)}
    new_entries = [new for path in paths for new in _list_entries(after, path) if _get_identity(new) not in old_keys]
    moved = (new for new in new_entries if new.text == entry.text)
    rewritten = (new for new in new_entries if (new.path, new.start) == (entry.path, entry.start))
    return next(moved, None) or next(rewritten, None) or _find_closest(_format_text(entry), new_entries)


def _find_closest(text: str, entries: Iterable[Entry]) -> Entry | None:
    """Return the entry whose rule extends or shortens `text`, or else the one that is most similar to it."""
    entries_by_text = {_format_text(entry): entry for entry in entries}
    matches = [other for other in entries_by_text if other.startswith(text) or text.startswith(other)]
    matches = matches or get_close_matches(text, entries_by_text, n=1, cutoff=_MIN_EDIT_SIMILARITY)
    return entries_by_text[matches[0]] if matches else None


def _insert_rule(index: Index, line: str) -> bytes:
    file = index.file
    if index.top_rules:
        return file.insert_lines(index.top_rules[-1].end, [line])
    if heading := index.find_heading("top rules"):
        return file.insert_lines(index.find_section_end(heading), [line])
    introduction = list(takewhile(lambda block: _is_introduction(index, block), file.blocks))
    next_block = file.blocks[len(introduction)] if len(introduction) < len(file.blocks) else None
    lines = [_RULES_HEADING, "", line]
    if not next_block or next_block.level not in (1, 2):
        lines += ["", _TOPICS_HEADING]
    return file.insert_lines(next_block.start if next_block else file.append_index, lines)


def _is_introduction(index: Index, block: Block) -> bool:
    """Return whether `block` can stay above the section. A lead-in or a private marker applies to what follows it."""
    if block.kind != "paragraph":
        return block.kind == "front_matter" or block == index.file.title_heading
    has_listing = any(entry.is_listing and block.start <= entry.start < block.end for entry in index.entries)
    is_lead_in = index.file.lines[block.end - 1].rstrip().rstrip("*_").endswith(":")
    return not has_listing and not is_lead_in and block.start not in index.file.sensitive_lines


def _replace_rule(memory: Memory, rule: TopRule, entry: Entry | None) -> Memory:
    """Write `rule` again from `entry`, or remove it for None. The generated headings go with the last rule."""
    assert memory.index
    file = memory.index.file
    if entry:
        return memory.replace_file(file.path, file.splice_lines(rule.start, rule.end, [f"- {_format_rule(entry)}"]))
    start, end = rule.start, rule.end
    previous_block = next((block for block in reversed(file.blocks) if block.end <= start), None)
    next_block = next((block for block in file.blocks if block.start >= end), None)
    is_last = not next_block or next_block.kind == "heading"
    if is_last and previous_block and file.lines[previous_block.start].rstrip() == _RULES_HEADING:
        start = previous_block.start
        if next_block and file.lines[next_block.start].rstrip() == _TOPICS_HEADING:
            end = next_block.end
    return memory.replace_file(file.path, file.remove_lines((start, end)))
