"""Detects the style of existing entries, and renders a fact as markdown lines in that style."""

import json
import re
import textwrap
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import groupby, islice, takewhile
from operator import attrgetter

from dreamd.markdown.escaping import escape_field_value, escape_heading, escape_inline, escape_line_start, wrap_in_fence
from dreamd.markdown.fields import Confidence, match_field, normalise_field_name, parse_confidence
from dreamd.markdown.parser import BULLET, Block, find_code_lines, parse_blocks
from dreamd.memory.changes import Fact
from dreamd.memory.models import LEADING_DATE, Entry, EntryFormat, Topic
from dreamd.memory.snapshot import Memory
from dreamd.memory.titles import describe_fact
from dreamd.text import SENTENCE_TERMINATORS, escape_invisible, join_with_commas, make_slug, split_lines

_WIDTH_SAMPLE_SIZE = 20  # entries
_ENTRY_SAMPLE_SIZE = 200
_TOPIC_SAMPLE_SIZE = 50
_MAX_RECORD_HEADINGS = 2  # a file with more is a topic, regardless of its front matter
_MIN_WRAP_WIDTH, _MAX_WRAP_WIDTH = 50, 125
_WIDTH_QUANTILE = 0.9  # a few lines contain a long URL
_FULL_LINE_RATIO = 0.6  # to the paragraph's longest line

_PLAIN_YAML = re.compile(r"(?:\w[\w ,./()'-]*)?")
_YAML_KEYWORDS = ("yes", "no", "true", "false", "null")
# The dot of `docker build .` ends no sentence.
_SENTENCE_END = re.compile(rf"[{SENTENCE_TERMINATORS}:：…](?<![ .]\.)[\"'”’)*_]*\s*$")
_CLAUSE_END = re.compile(r"[,;、，]\s*$")
_PLAIN_FENCE = re.compile(r"[`~]{3,}+ *([\w+-]*)")
_DEEP_NESTING = re.compile(r"^[-*+.)\d \t]{40}", re.MULTILINE)  # it would exceed the recursion limit
# A code span, a metadata suffix, and the space before anything that could parse as a bullet, a heading or a field.
_NON_BREAKING = re.compile(r"`[^`]*`| \([A-Z]+, [\d-]+\)| (?=[^\w`(\"“]|\d+[.)]|[\w -]{1,14}:)")


@dataclass(frozen=True)
class Style:
    format: EntryFormat = "section"
    heading_level: int = 2
    has_heading_gap: bool = False  # a blank line below the heading
    bullet: str = "- "
    rule_name: str | None = "rule"  # the field that contains a section's statement, or None for plain prose
    field_prefix: str = "- "
    field_separator: str = ": "
    is_capitalised: bool = False  # of field names
    wrap_width: int | None = None

    def format_field(self, name: str, value: str) -> str:
        name = name.replace("_", " ")
        return f"{self.field_prefix}{name.capitalize() if self.is_capitalised else name}{self.field_separator}{value}"


BULLET_STYLE = Style("bullet", field_prefix="  - ")
_PROSE_STYLE = Style(
    has_heading_gap=True, rule_name=None, field_prefix="**", field_separator=":** ", is_capitalised=True
)


# Style detection


def detect_entry_style(topic: Topic, entry: Entry) -> Style:
    wrap_width = _detect_wrap_width(topic.entries[-_WIDTH_SAMPLE_SIZE:])
    if entry.format == "bullet":
        match = BULLET.match(topic.lines[entry.start])
        bullet = f"{match[0].rstrip()} " if match else "- "
        return Style("bullet", bullet=bullet, field_prefix=" " * len(bullet) + "- ", wrap_width=wrap_width)
    style = Style("bullet") if entry.format == "row" else replace(_PROSE_STYLE, format=entry.format)
    # The rule's syntax takes precedence, and then that of the last field.
    for name in sorted(entry.field_spans, key=lambda name: name == "rule"):
        field = match_field(topic.lines[entry.field_spans[name][0]])
        if field and not entry.has_in_front_matter(name):
            prefix, written_name, separator = field[1].groups()
            style = replace(
                style,
                rule_name=written_name.lower() if name == "rule" else None,
                field_prefix=prefix,
                field_separator=f"{separator.rstrip()} ",
                is_capitalised=written_name[0].isupper(),
            )
    heading_count = bisect_right(topic.headings, entry.start, key=attrgetter("start"))
    if heading_count and (heading := topic.headings[heading_count - 1]).level > 1:
        style = replace(style, heading_level=heading.level, has_heading_gap=topic.lines[heading.end].isspace())
    return replace(style, wrap_width=wrap_width)


def detect_topic_style(topic: Topic, entries: list[Entry]) -> Style | None:
    """Return the style of the last of `entries` that has the most common format, or None if none shows a style."""
    entries, title = entries[-_ENTRY_SAMPLE_SIZE:], topic.title
    # Plain prose below the title is an introduction, unless there are several paragraphs and nothing else.
    samples = [entry for entry in entries if entry.format != "paragraph" or entry.heading != title or entry.fields]
    if not samples and len(entries) < 2:
        return None
    samples = samples or entries
    # A paragraph that is alone under its heading counts as a section.
    heading_counts = Counter(entry.heading for entry in samples if entry.heading not in ("", title))
    formats = [
        "section" if entry.format == "paragraph" and heading_counts[entry.heading] == 1 else entry.format
        for entry in samples
    ]
    common_format = max(formats, key=formats.count)
    style = detect_entry_style(topic, dict(zip(formats, samples, strict=True))[common_format])
    if common_format == "file":
        return replace(style, format="paragraph")
    return replace(style, format="section") if common_format == "section" else style


def detect_memory_style(memory: Memory) -> Style:
    """Return the style of the first topic that has the most common format."""
    topics = list(islice(memory.iter_topics(), _TOPIC_SAMPLE_SIZE))
    record_count = sum(topic.is_record and len(topic.headings) <= _MAX_RECORD_HEADINGS for topic in topics)
    if record_count > len(topics) / 2:
        return replace(_PROSE_STYLE, format="file")
    styles = [style for topic in topics if (style := detect_topic_style(topic, topic.entries))]
    format_counts = Counter(style.format for style in styles)
    return max(styles, key=lambda style: format_counts[style.format], default=Style())


def list_log_dates(topic: Topic) -> list[tuple[int, str]]:
    """Return the line index and date of each dated top-level section, if most are dated, as in a log."""
    top_level = min((heading.level for heading in topic.headings if heading.level > 1), default=None)
    headings = [heading for heading in topic.headings if heading.level == top_level]
    dates = [(heading.start, match[1]) for heading in headings if (match := LEADING_DATE.match(heading.text))]
    return dates if len(dates) > len(headings) / 2 else []


def _detect_wrap_width(entries: Sequence[Entry]) -> int | None:
    """Return the width at which the prose of `entries` is wrapped, or None if no sentence spans two lines."""
    lines = [*split_lines(entry.raw)[entry.body_start - entry.start :] for entry in entries]
    widths = sorted(width for line in lines if (width := len(line.rstrip())) >= _MIN_WRAP_WIDTH)
    if not widths or not any(map(_has_wrapped_sentence, entries)):
        return None
    wrap_width = widths[int(len(widths) * _WIDTH_QUANTILE)]
    return wrap_width if wrap_width <= _MAX_WRAP_WIDTH else None


def _has_wrapped_sentence(entry: Entry) -> bool:
    prose = (sentence for sentence in entry.sentences if sentence.kind != "code")
    return any("\n" in entry.raw[sentence.start : sentence.end] for sentence in prose)


# Entries and files


def render_fact(fact: Fact, style: Style, heading: str | None = None) -> list[str]:
    """Return the lines of an entry. `heading` is escaped text that overrides a section's title."""
    if style.format != "section":
        return _render_untitled_entry(fact, style)
    heading_line = f"{'#' * style.heading_level} {heading or escape_heading(fact.title)}"
    return [heading_line, *([""] if style.has_heading_gap else []), *_render_body(fact, style)]


def render_topic(fact: Fact, title: str, style: Style) -> list[str]:
    return [f"# {escape_inline(title)}", "", *render_fact(fact, replace(style, heading_level=2))]


def render_record(fact: Fact, template: Topic, stem: str) -> list[str]:
    """Return a one-fact file, with each front matter key of `template` for which `fact` has a value."""
    lines, field_names = [], set()
    for line_index, key, template_value in template.front_matter_lines:
        name = normalise_field_name(key)
        if (value := _get_front_matter_value(name, template_value, fact, template, stem)) is not None:
            written_key = re.split("[:=]", template.lines[line_index], maxsplit=1)[0]
            lines.append(f"{written_key}: {format_yaml_value(value)}".rstrip())
            field_names.add(name)
    return ["---", *lines, "---", *render_record_body(fact, template, field_names)]


def render_record_body(fact: Fact, template: Topic, front_matter_names: set[str]) -> list[str]:
    """Return the lines below a one-fact file's front matter, without the fields in `front_matter_names`."""
    if "name" in front_matter_names:
        fact = replace(fact, name="")
    title_lines = [f"# {escape_inline(fact.title)}", ""] if template.title_heading else []
    style = replace(_PROSE_STYLE, wrap_width=_detect_wrap_width(template.entries))
    return ["", *title_lines, *_render_body(fact, style, front_matter_names)]


def format_source(fact: Fact) -> str:
    return join_with_commas(f"note {fact.note_id}" if fact.note_id else "", fact.name, fact.source)


def format_confidence(confidence: Confidence, template_value: str) -> str:
    return confidence.lower() if template_value.islower() else confidence


def format_yaml_value(value: str) -> str:
    """Return `value` on one line, quoted if YAML would not parse it as a string."""
    value = escape_inline(value)
    is_plain = _PLAIN_YAML.fullmatch(value) and value.lower() not in _YAML_KEYWORDS
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _render_untitled_entry(fact: Fact, style: Style) -> list[str]:
    """Return a bullet or a paragraph, with its confidence and date in a metadata suffix."""
    title = escape_inline(fact.title)
    first_line, other_lines = _split_text(fact.text, is_nested=style.format == "bullet")
    if fact.has_explicit_title and first_line:
        first_line = f"{title}: {first_line}"
    first_line = f"{escape_line_start(first_line or title, has_metadata_suffix=True)} ({fact.confidence}, {fact.added})"
    field_lines = _render_fields(fact, style, omitted_names=("confidence", "added", "source", "type"))
    if source := join_with_commas(fact.name, fact.source):
        field_lines.append(style.format_field("source", escape_inline(source)))
    bullet = style.bullet if style.format == "bullet" else ""
    wrapped_lines = wrap_prose(bullet + first_line, style.wrap_width, len(bullet))
    return [*wrapped_lines, *_indent_lines(other_lines, len(bullet)), *field_lines]


def _render_body(fact: Fact, style: Style, omitted_names: Collection[str] = ()) -> list[str]:
    """Return a titled entry's statement, as prose or as a rule field, and then its other fields."""
    is_nested = bool(style.rule_name and BULLET.match(style.field_prefix))
    first_line, other_lines = _split_text(fact.text, is_nested=is_nested)
    first_line = first_line or escape_inline(fact.title)
    if not style.rule_name:
        lines = [*wrap_prose(escape_line_start(first_line), style.wrap_width), *other_lines]
        field_lines = _render_fields(fact, style, (*omitted_names, "type"))
        return [*lines, "", *field_lines] if field_lines else lines
    if fact.summary:
        lines = [
            style.format_field(style.rule_name, escape_inline(fact.summary)),
            style.format_field("note", first_line),
        ]
    else:
        lines = [style.format_field(style.rule_name, first_line)]
    other_lines = _indent_lines(other_lines, len("- ") if is_nested else 0)
    return [*lines, *other_lines, *_render_fields(fact, style, omitted_names)]


def _render_fields(fact: Fact, style: Style, omitted_names: Collection[str]) -> list[str]:
    values = {
        "why": fact.why,
        "how_to_apply": fact.how_to_apply,
        "description": fact.description,
        "confidence": fact.confidence,
        "added": fact.added,
        "source": format_source(fact),
        "check": fact.check,
        "expires": fact.expires,
        "conflict": fact.conflict,
        "type": fact.type,
    }
    escaped_values = {name: escape_field_value(name, values[name]) for name in values if name not in omitted_names}
    return [style.format_field(name, value) for name, value in escaped_values.items() if value]


def _get_front_matter_value(name: str, template_value: str, fact: Fact, template: Topic, stem: str) -> str | None:
    """Return the fact's value for the key `name`, or None to omit the key."""
    match name:
        case "name" | "id" if template_value == template.stem:
            return fact.name or stem
        case "name" | "id":
            return fact.name or (fact.title if " " in template_value else make_slug(fact.title))
        case "title":
            return fact.title
        case "description":
            return describe_fact(fact)
        case "confidence" if parse_confidence(template_value):  # another scale, such as 1 to 5, has no equivalent
            return format_confidence(fact.confidence, template_value)
        case "type" if fact.type:
            return fact.type
        case "metadata":  # it only contains other keys
            return ""
        case "source":
            return format_source(fact)
        case "status" if template_value.lower() in ("active", "current"):
            return template_value
        case "added" | "updated" | "modified":
            return fact.added
    return None


# Text layout


def wrap_prose(line: str, width: int | None, indent: int = 0) -> list[str]:
    """Wrap `line` at `width`, unless that is None, so that no continuation line could start a block."""
    if not width or match_field(line):
        return [line]
    # NUL stands for a non-breaking space, since `escape_invisible` has removed it from the text.
    text = _NON_BREAKING.sub(lambda match: match[0].replace(" ", "\0"), line)
    lines = textwrap.wrap(text, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def fence_commands(text: str) -> str:
    """Put a code fence around each run of lines that is not wrapped prose, so that its lines are not joined."""
    lines = split_lines(text)
    for block in reversed(parse_blocks(lines)):
        if block.kind == "paragraph" and not _is_prose(paragraph := lines[block.start : block.end]):
            runs = groupby((line.rstrip("\r\n") for line in paragraph), lambda line: bool(_SENTENCE_END.search(line)))
            new_lines = [*(run if is_prose else wrap_in_fence(list(run), "text")) for is_prose, run in runs]
            lines[block.start : block.end] = [f"{line}\n" for line in new_lines]
    return "".join(lines).strip()


def _is_prose(lines: list[str]) -> bool:
    """Return whether `lines` are one line, or break only at full lines or punctuation and end with a sentence."""
    if len(lines) == 1:
        return True
    if not _SENTENCE_END.search(lines[-1]):
        return False
    if len(lines) == 2 and not lines[0].rstrip().endswith(":"):
        return True
    full_width = max(_MIN_WRAP_WIDTH, _FULL_LINE_RATIO * max(map(len, lines)))
    return all(len(line) >= full_width or _SENTENCE_END.search(line) or _CLAUSE_END.search(line) for line in lines[:-1])


def _split_text(text: str, *, is_nested: bool) -> tuple[str, list[str]]:
    """Return the leading prose of `text` as one escaped line, and the rest as escaped or fenced lines.

    Further paragraphs and lists stay part of the entry only if they are nested below a bullet (`is_nested`).
    """
    if "\n" not in text.strip():
        return escape_inline(text), []
    lines = split_lines(fence_commands(text))
    blocks = parse_blocks(lines)
    leading_paragraphs = takewhile(lambda block: block.kind == "paragraph", blocks[:1] if is_nested else blocks)
    blocks = blocks[len(list(leading_paragraphs)) :]
    if not blocks:
        return escape_inline(text), []
    first_line = escape_inline("".join(lines[: blocks[0].start]))
    kinds = [block.kind for block in blocks]
    if kinds == ["code"] or (is_nested and set(kinds) <= {"paragraph", "bullet", "code"}):
        return first_line, [*_render_block(block, lines[block.start : block.end]) for block in blocks]
    return first_line, _render_verbatim(lines[blocks[0].start :])


def _render_block(block: Block, lines: list[str]) -> list[str]:
    text = "".join(lines)
    if block.kind == "paragraph":
        return ["", escape_line_start(escape_inline(text))]
    if block.kind == "code":
        # The original fence is replaced, or kept inside the new one if it has an unusual info string.
        fence = _PLAIN_FENCE.fullmatch(lines[0].strip())
        if fence and 0 in find_code_lines(lines):
            return _render_verbatim(lines[1:-1], fence[1])
    elif (match := BULLET.match(lines[0])) and not _DEEP_NESTING.search(text):
        bullet = f"{match[0].strip()} "
        item_text = lines[0][match.end() :] + textwrap.dedent("".join(lines[1:]))
        first_line, other_lines = _split_text(item_text, is_nested=True)
        return [(bullet + escape_line_start(first_line)).rstrip(), *_indent_lines(other_lines, len(bullet))]
    return _render_verbatim(lines)


def _render_verbatim(lines: list[str], language: str = "text") -> list[str]:
    dedented_lines = split_lines(textwrap.dedent("".join(lines)))
    return wrap_in_fence([escape_invisible(line.rstrip()) for line in dedented_lines], language)


def _indent_lines(lines: list[str], width: int) -> list[str]:
    return [" " * width + line if line else "" for line in lines]
