"""Adds, replaces and amends the entries of a topic, and plans the changes that replace sentences."""

import re
from collections.abc import Sequence
from copy import replace
from itertools import pairwise
from operator import attrgetter

from dreamd.errors import StaleChangeError
from dreamd.markdown.escaping import escape_field_value, escape_heading, escape_inline, escape_line_start, unescape_text
from dreamd.markdown.fields import CONFIDENCES, FIELD, METADATA_SUFFIX, normalise_field_name
from dreamd.markdown.parser import BULLET, ORDERED_ITEM, is_ordered_item, split_cells
from dreamd.markdown.sentences import Sentence, split_sentences
from dreamd.memory.archive import EDITED_REASON, REPLACED_REASON, append_to_archive
from dreamd.memory.changes import Add, Amend, Change, Fact, Replace, Retire, Rewrite
from dreamd.memory.models import LEADING_DATE, Entry, Topic
from dreamd.memory.render import (
    BULLET_STYLE,
    Style,
    detect_entry_style,
    detect_memory_style,
    detect_topic_style,
    format_confidence,
    format_source,
    format_yaml_value,
    list_log_dates,
    render_fact,
    render_record_body,
    wrap_prose,
)
from dreamd.memory.snapshot import Memory, normalise_name
from dreamd.memory.titles import describe_fact
from dreamd.text import SENTENCE_TERMINATORS, join_with_commas, make_short_id, normalise_text, split_lines

# A task's checkbox, and an emphasised label that contains no value.
RETAINED_PREFIX = re.compile(r"(?:\[[ xX]\] )?(?:(\*\*?|__?)(?P<label>[^*:：\d]+?)(?:[:：]\1|\1[:：])\s*(?=\S))?")
_SENTENCE_END = re.compile(rf"[{SENTENCE_TERMINATORS}:…][\"'”’)*_]*$")
_WIDTH_TOLERANCE = 8
_ARCHIVED_FIELDS = ("why", "how_to_apply", "description", "check", "expires")  # when their value is overwritten


# Planning


def plan_replacement(
    entry: Entry,
    outdated: Sequence[Sentence],
    fact: Fact,
    date: str,
    *,
    retitle: bool = False,
    is_revision: bool = False,
) -> list[Change]:
    """Return the changes that replace the `outdated` sentences with `fact`, or remove them if `fact` has no text.

    The entry keeps its other sentences. It keeps its reasons too, unless `fact` revises its source (`is_revision`).
    """
    is_partial = any(sentence not in outdated for sentence in entry.sentences)
    if not is_partial and not fact.text:
        return [Retire(entry.path, entry.id, f"{REPLACED_REASON} {fact.note_id}", date)]
    is_prose = all(sentence.kind == "prose" for sentence in split_sentences(fact.text))
    can_splice = is_prose and all(sentence.end and sentence.kind in ("prose", "item") for sentence in outdated)
    if not is_partial and (is_revision or not can_splice):
        if not is_revision:
            reasons = {name: unescape_text(entry.fields.get(name, "")) for name in _get_reasons(fact)}
            reasons |= merge_reasons(entry, fact)
            fact = replace(fact, why=reasons["why"], how_to_apply=reasons["how_to_apply"])
        title = entry.heading if entry.format == "section" and not retitle else fact.title
        fact = replace(fact, title=title, type=fact.type or entry.fields.get("type", ""))
        return [Replace(entry.path, entry.id, fact, date)]
    outdated_texts = tuple(sentence.text for sentence in outdated)
    # A splice would lose the fact's line breaks, put prose in code, or apply its expiry and check to other sentences.
    if fact.text and is_partial and (not can_splice or fact.expires or fact.check):
        removal = Amend(entry.path, entry.id, outdated_texts, replace(fact, text="", title=""), date)
        return [Add(entry.path, fact, near_id=entry.id), removal]
    fields = {}
    if fact.text:
        fields = list_amended_fields(entry, fact)
        if is_revision:
            fields |= {name: reason for name, reason in _get_reasons(fact).items() if name in fields}
        if not is_partial:
            fields |= _list_replaced_fields(entry, fact)
        if retitle and "description" in entry.fields:
            fields["description"] = describe_fact(fact) if entry.format == "file" else fact.description
    fact = fact if retitle else replace(fact, title="")
    return [Amend(entry.path, entry.id, outdated_texts, fact, date, fields=fields)]


def list_amended_fields(entry: Entry, fact: Fact) -> dict[str, str]:
    """Return the fields that change when `fact` is merged into `entry`."""
    fields = merge_reasons(entry, fact)
    if entry.confidence and CONFIDENCES.index(fact.confidence) < CONFIDENCES.index(entry.confidence):
        fields["confidence"] = fact.confidence
    fields |= {name: fact.added for name in ("updated", "modified") if entry.has_in_front_matter(name)}
    if "updated" not in fields and entry.fields.keys() & {"added", "updated"}:
        fields["updated"] = join_with_commas(fact.added, format_source(fact))
    return fields


def merge_reasons(entry: Entry, fact: Fact) -> dict[str, str]:
    """Return the entry's `why` and `how_to_apply` with the fact's appended, for each to which `fact` adds text."""
    fields = {}
    for name, new_reason in _get_reasons(fact).items():
        old_reason = entry.fields.get(name, "")
        if normalise_text(new_reason).lower() not in normalise_text(unescape_text(old_reason)).lower():
            separator = " " if old_reason.endswith(tuple(SENTENCE_TERMINATORS)) else "; "
            fields[name] = old_reason + separator + new_reason if old_reason else new_reason
    return fields


def _get_reasons(fact: Fact) -> dict[str, str]:
    return {"why": fact.why, "how_to_apply": fact.how_to_apply}


def _list_replaced_fields(entry: Entry, fact: Fact) -> dict[str, str]:
    """Return the fields that qualify the statement, and so change when all of it is replaced."""
    fields = {"check": fact.check, "expires": fact.expires, "conflict": "", "failing": ""}
    if entry.is_titled and fact.type not in ("", entry.type):
        fields["type"] = fact.type
    if entry.is_titled and entry.type == "project" and not entry.fields.keys() & {"added", "updated", "modified"}:
        fields["updated"] = fact.added  # the newest project state wins, so it needs a date
    if entry.confidence or fact.confidence != "OBSERVED":
        fields["confidence"] = format_confidence(fact.confidence, entry.fields.get("confidence", ""))
    return {name: value for name, value in fields.items() if value != entry.fields.get(name, "")}


# Adding an entry


def add_entry(memory: Memory, change: Add) -> Memory:
    """Add the change's fact to an existing topic."""
    topic = memory.get_topic(change.path)
    if change.title and (topic.is_record or normalise_name(topic.title) != normalise_name(escape_inline(change.title))):
        raise StaleChangeError(f"{memory.get_repo_path(change.path)} exists already.")
    if change.under_heading:
        return memory.replace_file(change.path, _append_to_section(topic, change.fact, change.under_heading))
    entries = memory.list_entries(change.path)
    style = detect_topic_style(topic, entries) or detect_memory_style(memory)
    if style.format == "file":
        style = replace(style, format="paragraph")
    neighbour = next((entry for entry in entries if entry.id == change.near_id), None)
    return memory.replace_file(change.path, _insert_fact(topic, change.fact, style, neighbour))


def insert_log_entry(log: Topic, date: str, title: str, lines: list[str], *, has_heading: bool = False) -> bytes:
    """Insert `lines` under `date`, in the log's order. Unless they have a heading, add one in the log's style."""
    dates = list_log_dates(log)
    is_descending = dates[0][1] >= dates[-1][1]  # also for a log with a single date
    line_index = next((start for start, other in dates if (other <= date) == is_descending), log.append_index)
    if has_heading:
        return log.insert_lines(line_index, lines)
    template = next(heading for heading in log.headings if heading.start == dates[0][0])
    heading_line = f"{'#' * template.level} {date}"
    if re.search(r"[^\W\d]", template.text):  # the headings have titles
        heading_line += f" — {title}"
    elif same_date_entries := [entry for entry in log.entries if entry.heading == date]:
        return log.insert_lines(same_date_entries[-1].end, lines)
    gap = [""] if template.end < len(log.lines) and log.lines[template.end].isspace() else []
    return log.insert_lines(line_index, [heading_line, *gap, *lines])


def _insert_fact(topic: Topic, fact: Fact, style: Style, neighbour: Entry | None) -> bytes:
    if list_log_dates(topic):
        title = escape_inline(fact.title)
        lines = render_fact(fact, style, f"{fact.added} — {title}")
        return insert_log_entry(topic, fact.added, title, lines, has_heading=style.format == "section")
    if neighbour and fact.conflict and _can_insert_below(topic, neighbour):
        style = style if neighbour.format == "file" else detect_entry_style(topic, neighbour)
        return topic.insert_lines(min(neighbour.end, topic.append_index), render_fact(fact, style))
    if style.format == "section" or neighbour is None:
        return topic.append_lines(render_fact(fact, style))
    if neighbour.format == "bullet":
        return _insert_list_item(topic, fact, neighbour)
    siblings = [entry for entry in topic.entries if entry.heading == neighbour.heading and entry.format != "section"]
    return topic.insert_lines(siblings[-1].end if siblings else topic.append_index, render_fact(fact, style))


def _can_insert_below(topic: Topic, entry: Entry) -> bool:
    """Return whether a new entry can follow `entry` without splitting a table, steps, prose or a list's lead-in."""
    if entry.format == "row" or is_ordered_item(topic.lines[entry.start]):
        return False
    if entry is topic.entries[-1]:
        return True
    next_entry = topic.entries[topic.entries.index(entry) + 1]
    is_lead_in = len(next_entry.parents) > len(entry.parents) and next_entry.heading == entry.heading
    is_prose = entry.format == next_entry.format == "paragraph" and not next_entry.fields
    return not is_lead_in and not is_prose


def _append_to_section(topic: Topic, fact: Fact, title: str) -> bytes:
    """Append `fact` as a bullet to the section `title`. A missing section is added at the end of the topic."""
    lines = render_fact(fact, BULLET_STYLE)
    if all(heading.text != title for heading in topic.headings):
        level = 1 if any(heading.level == 1 for heading in topic.headings[1:]) else 2
        lines = [f"{'#' * level} {escape_inline(title)}", "", *lines]
    line_index = topic.append_index
    for heading, next_heading in pairwise(topic.headings):
        if heading.text == title:
            line_index = max(block.end for block in topic.blocks if block.start < next_heading.start)
    return topic.insert_lines(line_index, lines)


def _insert_list_item(topic: Topic, fact: Fact, neighbour: Entry) -> bytes:
    """Append `fact` to the list that contains `neighbour`, or prepend it if the list's dates are descending."""
    entries = topic.entries
    first_index = last_index = entries.index(neighbour)
    while first_index > 0 and _are_adjacent_items(entries[first_index - 1], entries[first_index]):
        first_index -= 1
    while last_index + 1 < len(entries) and _are_adjacent_items(entries[last_index], entries[last_index + 1]):
        last_index += 1
    first_item, last_item = entries[first_index], entries[last_index]
    style = detect_entry_style(topic, last_item)
    first_date, last_date = LEADING_DATE.match(first_item.text), LEADING_DATE.match(last_item.text)
    if first_date and last_date and first_date[1] > last_date[1]:
        return topic.insert_lines(first_item.start, _render_list_item(fact, style, first_date))
    style = replace(style, bullet=_increment_bullet(topic, style.bullet))
    return topic.insert_lines(last_item.end, _render_list_item(fact, style, last_date))


def _are_adjacent_items(upper: Entry, lower: Entry) -> bool:
    return upper.format == lower.format == "bullet" and upper.headings == lower.headings and lower.start - upper.end < 2


def _increment_bullet(topic: Topic, bullet: str) -> str:
    """Return the marker after `bullet`. Numbers are cited, so they stay unique in a list that spans sections."""
    if not (digits := re.search(r"\d+", bullet)):
        return bullet
    next_number = int(digits[0]) + 1
    used_numbers = [int(step[1]) for line in topic.lines if (step := ORDERED_ITEM.match(line))]
    if next_number in used_numbers and used_numbers.count(used_numbers[0]) == 1:  # the numbering never restarts
        next_number = max(used_numbers) + 1
    return bullet.replace(digits[0], str(next_number))


def _render_list_item(fact: Fact, style: Style, date_match: re.Match[str] | None) -> list[str]:
    """Render `fact`. If another item's date matched, prefix the fact's date with the same punctuation."""
    lines = render_fact(fact, style)
    if date_match:
        punctuation = re.match(r"[^\w ]{0,6}", date_match.string[date_match.end() :])
        prefix = date_match[0].replace(date_match[1], fact.added) + (punctuation[0] if punctuation else "")
        lines[0] = f"{style.bullet}{prefix} {lines[0].removeprefix(style.bullet)}"
    return lines


# Replacing an entry


def replace_entry(memory: Memory, change: Replace) -> Memory:
    topic, entry, fact = memory.get_topic(change.path), memory.get_entry(change.path, change.entry_id), change.fact
    memory = append_to_archive(memory, entry.path, entry.raw, f"{REPLACED_REASON} {fact.note_id}", change.date)
    if entry.format == "file":
        return memory.replace_file(entry.path, _replace_record(topic, fact))
    if entry.format != "row":
        lines = render_fact(fact, detect_entry_style(topic, entry))
    elif len(split_cells(fact.text)) == len(split_cells(entry.raw)):
        lines = [_replace_cells(entry.raw.rstrip("\r\n"), fact.text)]
    else:  # prose is not valid in a table, so it goes below
        topic = Topic(entry.path, topic.remove_lines((entry.start, entry.end)))
        return memory.replace_file(entry.path, _insert_fact(topic, fact, BULLET_STYLE, entry))
    memory = memory.replace_file(entry.path, topic.splice_lines(entry.start, entry.end, lines))
    _verify_neighbours(topic, memory.get_topic(entry.path), entry)
    return memory


def rewrite_entry(memory: Memory, change: Rewrite) -> Memory:
    topic, entry = memory.get_topic(change.path), memory.get_entry(change.path, change.entry_id)
    if get_raw_key(entry) != change.raw_key:
        raise StaleChangeError(f"Entry {entry.id} has changed since it was edited.")
    memory = append_to_archive(memory, entry.path, entry.raw, EDITED_REASON, change.date)
    memory = memory.replace_file(entry.path, topic.splice_lines(entry.start, entry.end, change.text.split("\n")))
    _verify_neighbours(topic, memory.get_topic(entry.path), entry)
    return memory


def get_raw_key(entry: Entry) -> str:
    return make_short_id(*entry.raw.splitlines())


def _replace_record(topic: Topic, fact: Fact) -> bytes:
    """Replace a one-fact file's body, and only those front matter values that describe the fact."""
    new_values = {"description": describe_fact(fact), "expires": fact.expires, "check": fact.check, "conflict": ""}
    new_values |= dict.fromkeys(("updated", "modified"), fact.added)
    field_names = set()
    for line_index, key, old_value in reversed(topic.front_matter_lines):
        name = normalise_field_name(key)
        field_names.add(name)
        if name == "confidence" and old_value.isalpha():
            new_values[name] = format_confidence(fact.confidence, old_value)
        if name in new_values:
            topic = Topic(topic.path, _set_front_matter_value(topic, line_index, new_values[name]))
    return topic.splice_lines(topic.blocks[0].end, len(topic.lines), render_record_body(fact, topic, field_names))


def _replace_cells(old_row: str, new_row: str) -> str:
    """Return `old_row` with the values of `new_row`. An unchanged cell keeps its bytes."""
    cells = split_cells(old_row)
    for column, new_value in enumerate(map(str.strip, split_cells(new_row))):
        old_value = cells[column].strip()
        if new_value not in (old_value, unescape_text(old_value)):
            cells[column] = cells[column].replace(old_value, escape_inline(new_value), 1)
    return "|".join(cells)


def _verify_neighbours(before: Topic, after: Topic, entry: Entry) -> None:
    """Raise `StaleChangeError` if any entry but `entry` parses differently. A splice can open or join a block."""
    index = before.entries.index(entry)
    following_count = len(before.entries) - index - 1
    expected = before.entries[:index] + before.entries[index + 1 :]
    actual = after.entries[:index] + after.entries[max(index, len(after.entries) - following_count) :]
    old_contents, new_contents = (
        [(other.text, other.fields, len(other.headings)) for other in entries] for entries in (expected, actual)
    )
    if old_contents != new_contents:
        raise StaleChangeError(f"Entry {entry.id} cannot be changed without changing its neighbours.", "Edit the file.")


# Amending sentences


def amend_entry(memory: Memory, change: Amend) -> Memory:
    topic, entry, fact = memory.get_topic(change.path), memory.get_entry(change.path, change.entry_id), change.fact
    outdated = [_get_sentence(entry, text) for text in change.outdated]
    raw = entry.raw
    for sentence in sorted(outdated, key=attrgetter("start"), reverse=True):  # so that earlier offsets stay valid
        is_replaced = fact.text and sentence is outdated[0]
        raw = _replace_sentence(raw, sentence, fact.text) if is_replaced else _remove_sentence(raw, sentence)
    if not outdated:
        sentence = _get_sentence(entry, change.after)
        terminated_text = _terminate_sentence(raw[sentence.start : sentence.end])
        raw = f"{raw[: sentence.start]}{terminated_text} {escape_inline(fact.text)}{raw[sentence.end :]}"
    old_lines, width = set(split_lines(entry.raw)), detect_entry_style(topic, entry).wrap_width
    lines = [*_wrap_line(line.rstrip("\r\n"), None if line in old_lines else width) for line in split_lines(raw)]

    archived_lines = [sentence.text for sentence in outdated]
    if fact.title and entry.format == "section":
        archived_lines.insert(0, lines[0])
        hashes = re.match(r"\s*#+\s", lines[0])  # an underlined heading has none
        lines[0] = (hashes[0] if hashes else "") + escape_heading(fact.title)
    archived_lines += [
        Style().format_field(name, entry.fields[name])
        for name in _ARCHIVED_FIELDS
        if name in change.fields and entry.fields.get(name, "") not in change.fields[name]
    ]
    if archived_lines:
        reason = change.reason or f"{REPLACED_REASON} {fact.note_id}"
        memory = append_to_archive(memory, entry.path, "\n".join(archived_lines), reason, change.date)
    memory = memory.replace_file(entry.path, topic.splice_lines(entry.start, entry.end, lines))
    memory = set_fields(memory, entry, change.fields)
    _verify_neighbours(topic, memory.get_topic(entry.path), entry)
    return memory


def _get_sentence(entry: Entry, text: str) -> Sentence:
    for sentence in entry.sentences:
        if sentence.end and normalise_text(sentence.text) == normalise_text(text):
            return sentence
    raise StaleChangeError(f"Entry {entry.id} no longer has that sentence.")


def _replace_sentence(raw: str, sentence: Sentence, text: str) -> str:
    prefix = RETAINED_PREFIX.match(raw, sentence.start, sentence.end)
    if prefix and prefix["label"]:
        text = re.sub(rf"^\W*{re.escape(prefix['label'])}\**[:：]\**\s*", "", text, flags=re.IGNORECASE)
    before, after = raw[: prefix.end() if prefix else sentence.start], raw[sentence.end :]
    text = escape_inline(text)
    if _is_line_start(before):
        text = escape_line_start(text)
    if not _is_line_end(after):
        text = _terminate_sentence(text, "。" if raw[sentence.end - 1] == "。" else ".")
    return before + text + after


def _remove_sentence(raw: str, sentence: Sentence) -> str:
    """Remove `sentence` from `raw`, with its list item if that becomes empty."""
    before, after = raw[: sentence.start], raw[sentence.end :]
    line_prefix = _get_last_line(before)
    is_line_start, is_line_end = _is_line_start(before), _is_line_end(after)
    if is_line_start and is_line_end and before != line_prefix:
        return before.removesuffix(line_prefix) + re.sub(r"^[ \t]*\r?\n?", "", after)
    if is_line_end and not is_line_start and not FIELD.fullmatch(line_prefix):
        return before.rstrip(" ") + after
    return before + after.lstrip()


def _get_last_line(text: str) -> str:
    return re.split(r"[\r\n]", text)[-1]


def _is_line_start(before: str) -> bool:
    """Return whether the last line of `before` has nothing but indentation and a bullet."""
    line_prefix = _get_last_line(before).lstrip()
    return not line_prefix or bool(BULLET.fullmatch(line_prefix))


def _is_line_end(after: str) -> bool:
    return not re.split(r"[\r\n]", after)[0].strip()


def _terminate_sentence(text: str, terminator: str = ".") -> str:
    return text if _SENTENCE_END.search(text) else text + terminator


def _wrap_line(line: str, width: int | None) -> list[str]:
    text = line.lstrip()
    if not width or len(line) <= width + _WIDTH_TOLERANCE or text.startswith((">", "|")):
        return [line]
    bullet = BULLET.match(text)
    return wrap_prose(line, width, len(line) - len(text) + (bullet.end() if bullet else 0))


# Setting fields


def set_fields(memory: Memory, entry: Entry, fields: dict[str, str]) -> Memory:
    """Set `fields` on the entry that now starts at `entry.start`. An empty value removes its field."""
    for name, value in fields.items():
        topic = memory.get_topic(entry.path)
        current_entry = next((candidate for candidate in topic.entries if candidate.start == entry.start), None)
        if current_entry is None:
            raise StaleChangeError(f"Entry {entry.id} is no longer in {memory.get_repo_path(entry.path)}.")
        memory = memory.replace_file(entry.path, _set_field(topic, current_entry, name, value))
    return memory


def _set_field(topic: Topic, entry: Entry, name: str, value: str) -> bytes:
    if entry.has_in_front_matter(name):
        return _set_front_matter_value(topic, entry.field_spans[name][0], value)
    value = escape_field_value(name, value)
    if name in entry.field_spans:
        start, end = entry.field_spans[name]
        prefix = FIELD.match(topic.lines[start])
        return topic.splice_lines(start, end, [f"{prefix[0].rstrip()} {value}"] if prefix and value else [])
    if name == "confidence":
        for index in range(entry.start, entry.end):
            if METADATA_SUFFIX.search(topic.lines[index]):
                line = METADATA_SUFFIX.sub(lambda match: match[0].replace(match[1], value), topic.lines[index].rstrip())
                return topic.splice_lines(index, index + 1, [line])
    if entry.format == "row":
        raise StaleChangeError(f"Entry {entry.id} is a table row, which cannot have a {name} field.", "Edit the table.")
    end = topic.append_index if entry.format == "file" else entry.end
    return topic.splice_lines(end, end, [detect_entry_style(topic, entry).format_field(name, value)] if value else [])


def _set_front_matter_value(topic: Topic, line_index: int, value: str) -> bytes:
    """Set or remove the key at `line_index`, whose old value can be folded over several lines."""
    key = re.match(r"(\s*)[^:=]*[:=]", topic.lines[line_index])
    if not key:  # YAML's explicit "? key" syntax
        raise StaleChangeError(f"Line {line_index + 1} of {topic.path} is not a `key: value` pair.", "Edit the file.")
    end = line_index + 1
    while topic.lines[end].startswith(f"{key[1]} "):
        end += 1
    return topic.splice_lines(line_index, end, [f"{key[0]} {format_yaml_value(value)}"] if value else [])
