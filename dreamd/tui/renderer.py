"""Renders the review screen as lines of a given width. User text is never interpreted as rich markup."""

import difflib
import io
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from rich.console import Console
from rich.text import Text

from dreamd.memory.changes import Amend, Replace, Retire, Rewrite
from dreamd.memory.models import Entry
from dreamd.memory.snapshot import is_archive_path
from dreamd.review.commit_message import format_pending_count, get_action_name, get_subject
from dreamd.review.models import SECTIONS_TO_DECIDE, Decision
from dreamd.text import CJK_RANGES, collapse_whitespace, escape_invisible, format_count, join_with_commas
from dreamd.tui.items import Item
from dreamd.tui.state import ReviewSession

INPUT_KEY_HINTS = {"enter": "confirm", "esc": "cancel"}
_KEY_HELP = (
    ("enter", "do as suggested"),
    ("a", "accept all that needs no decision"),
    ("y", "approve, once all is decided"),
    ("n", "keep the new side"),
    ("o", "keep the old side, and the note's other facts"),
    ("b", "keep both"),
    ("m", "leave a conflict marked, for later"),
    ("d", "drop the change"),
    ("r", "restore what was left out or dropped"),
    ("e", "edit its text, in your editor"),
    ("t", "edit its title"),
    ("f", "file it under another topic"),
    ("p", "pin it under the index's Top rules, or take that back"),
    ("u", "undo"),
    ("↓ ↑ j k", "go forward and back"),
    ("space", "open or close an item, with its diff"),
    ("pgdn pgup", "scroll"),
    ("q", "save and stop; the next review goes on from here"),
    ("?", "show or hide these keys"),
)
_ACTION_COLOURS = {"conflict": "yellow", "replaces": "cyan", "retires": "red", "pins": "green", "unpins": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red"}
_LABEL_WIDTH = 8
# In a script without spaces, each character is a token.
_UNSPACED = f"\u0e00-\u0eff{CJK_RANGES}"
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|\S")

type Span = tuple[int, int]


class Side(NamedTuple):
    """The old or the new text of an item."""

    text: str
    origin: str  # date, source and location


class Renderer:
    def __init__(self, width: int, *, has_colour: bool) -> None:
        self._width, self._has_colour = width, has_colour
        colour_system: Literal["standard"] | None = "standard" if has_colour else None
        self._console = Console(file=io.StringIO(), width=width, force_terminal=True, color_system=colour_system)

    def encode_ansi(self, lines: list[Text]) -> str:
        with self._console.capture() as capture:
            self._console.print(Text("\n").join(lines), end="", soft_wrap=True)
        return capture.get()

    def render_header(self, session: ReviewSession) -> Text:
        project, pending_count = session.review_state.project, session.pending_decision_count
        status = (format_pending_count(pending_count), "bold yellow" if pending_count else "bold")
        line = Text.assemble(("All is decided", "bold green") if session.is_finished else status)
        if session.open_plain_items:
            line.append(f", {format_count(len(session.open_plain_items), 'plain change')} to accept")
        return self._truncate_line(line.append(escape_invisible(f"   {project.branch} → {project.base}"), "dim"))

    def render_list(self, session: ReviewSession) -> tuple[list[Text], int]:
        """Return the items' rows under their headings, and the index of the selected row."""
        lines: list[Text] = []
        selected, selected_index = session.selected, 0
        for heading, items in groupby(session.items, _format_heading):
            lines.append(self._truncate_line(Text(escape_invisible(heading), "bold")))
            for item in items:
                if item is selected:
                    selected_index = len(lines)
                lines.append(self._render_row(item, is_selected=item is selected))
        return lines, selected_index

    def render_summary(self, item: Item) -> list[Text]:
        old, new = _get_sides(item)
        lines = list(self._render_sides(item, old, new))
        if decision := item.decision:
            if decision.fact and decision.fact.why and not old:
                lines += self._render_field("why", _make_text(decision.fact.why))
            if decision.omitted:
                lines += self._render_field("omits", _make_text("; ".join(decision.omitted)))
            if item.section != "additions":
                lines += self._render_field("reason", _make_text(item.notice or decision.reason))
        if item.choice.action is None:
            lines += self._render_field("enter", Text(_describe_suggestion(item), "bold"))
        return lines

    def render_item_page(self, item: Item) -> list[Text]:
        """Render the summary, then the diff of the chosen action or, if there is none yet, the suggested one."""
        lines = [self._render_row(item, is_selected=False), Text(), *self.render_summary(item)]
        before, after = item.memory, item.preview_memory()
        for path in sorted(after.diff_files(before), key=is_archive_path):
            old, new = (memory.get_topic(path).lines if path in memory.files else [] for memory in (before, after))
            lines += [Text(), *self.wrap_text(Text(escape_invisible(before.get_repo_path(path)), "bold"))]
            lines += self.render_diff(list(difflib.unified_diff(old, new, n=2))[2:])  # without the file headers
        return lines

    def render_diff(self, diff_lines: Iterable[str]) -> list[Text]:
        lines = []
        for line in diff_lines:
            if not line.startswith("@@"):
                style = _DIFF_COLOURS.get(line[:1], "dim")
                text = Text(escape_invisible(line[1:].rstrip("\r\n").expandtabs(4)), style)
                lines += self.wrap_text(text, Text(f"{line[:1]} ", style))
        return lines

    def render_help(self) -> list[Text]:
        return [*self.wrap_text(Text(description), Text(f"{key:<11}", "bold")) for key, description in _KEY_HELP]

    def render_key_hints(self, hints: dict[str, str]) -> list[Text]:
        """Wrap only between hints, so that a key and its label stay on one line."""
        lines = [Text()]
        for key, label in hints.items():
            hint = Text.assemble((key, "bold cyan"), f" {label}")
            if lines[-1].cell_len + hint.cell_len > self._width:
                lines.append(Text())
            lines[-1].append_text(hint).append("  ")
        for line in lines:
            line.rstrip()
        return lines

    def render_separator(self) -> Text:
        return Text("─" * self._width, "dim")

    def wrap_text(self, text: Text, prefix: Text | None = None) -> list[Text]:
        """Wrap `text` with a hanging indent after `prefix`. Only a word that is wider than the line is broken."""
        prefix = prefix or Text()
        lines = []
        for line in text.wrap(self._console, self._width - prefix.cell_len):
            line.rstrip()
            lines.append(Text.assemble(prefix, line))
            prefix = Text(" " * prefix.cell_len)
        return lines

    def _render_row(self, item: Item, *, is_selected: bool) -> Text:
        row = Text("› ", "bold") if is_selected else Text("  ")
        if item.is_discarded:
            row.append("✗ ", "red")
        else:
            row.append("✓ " if item.choice.action else "  ", "green")
        row.append_text(_render_description(item))
        if status := _describe_choice(item):
            return self._truncate_line(row, self._width - len(status) - 2).append(f"  {status}", "italic")
        return self._truncate_line(row)

    def _render_sides(self, item: Item, old: Side | None, new: Side | None) -> Iterator[Text]:
        old_text, new_text = (_make_text(side.text if side else "") for side in (old, new))
        is_edit = bool(item.decision and item.decision.edited_text)
        if old and new and (item.has_fact or is_edit or not item.decision):
            old_spans, new_spans = _diff_words(old_text.plain, new_text.plain)
            old_text = self._highlight_spans(old_text, old_spans, "bold red", "[-", "-]")
            new_text = self._highlight_spans(new_text, new_spans, "bold green", "{+", "+}")
        has_two_versions = is_edit or item.conflict_marker or item.section == "replacements"
        labels = ("old", "new") if has_two_versions else ("memory", "note")
        for side, text, label in zip((old, new), (old_text, new_text), labels, strict=True):
            if side:
                yield from self._render_field(label, text)
                yield from self._render_field("", _make_text(side.origin, "dim"))

    def _highlight_spans(self, text: Text, spans: list[Span], style: str, opener: str, closer: str) -> Text:
        """Apply `style` to `spans` or, without colour, bracket them as `git diff --word-diff` does."""
        bracketed = text.plain
        for start, end in reversed(spans):
            text.stylize(style, start, end)
            bracketed = f"{bracketed[:start]}{opener}{bracketed[start:end]}{closer}{bracketed[end:]}"
        return text if self._has_colour else Text(bracketed)

    def _render_field(self, label: str, text: Text) -> list[Text]:
        return self.wrap_text(text, Text(label.ljust(_LABEL_WIDTH), "cyan"))

    def _truncate_line(self, line: Text, width: int | None = None) -> Text:
        """Cut `line` at a word boundary if it is wider than `width`, which defaults to the screen's."""
        width = width or self._width
        if line.cell_len <= width:
            return line
        truncated = line.wrap(self._console, width - 1)[0]
        if truncated.cell_len < width // 2:  # one long word, or a script without spaces
            truncated = line.copy()
            truncated.truncate(width - 1)
        truncated.rstrip()
        return truncated.append("…", "dim")


def list_key_hints(session: ReviewSession) -> dict[str, str]:
    """Return a label for each key that applies to the selected item."""
    item, hints = session.selected, {}
    if session.is_finished:
        hints["y"] = "approve"
    elif session.open_plain_items:
        hints["a"] = "accept plain changes"
    if item.conflict_marker:
        hints |= {"n": "new", "o": "old", "b": "both", "m": "mark"}
    elif item.section == "replacements" and item.has_fact:
        hints |= {"n": "new", "o": "old", "b": "both"}
    elif item.choice.action == "drop" or item.is_left_out:
        hints["r"] = "restore"
    else:
        hints["d"] = "drop"
    if item.has_fact:
        hints |= {"e": "edit", "t": "title", "f": "topic", "p": "pin"}
    return hints | {"space": "open", "u": "undo", "q": "quit", "?": "keys"}


def _make_text(text: str, style: str = "") -> Text:
    """Return `text` on one line, with its control characters escaped."""
    return Text(escape_invisible(collapse_whitespace(text)), style)


def _format_heading(item: Item) -> str:
    headings = {
        "additions": f"Added to {item.file_name}",
        "upkeep": f"Tidied in {item.file_name}",
        "left out": "Left out",
        "still marked": "Still marked in memory",
    }
    return headings.get(item.section, "To decide")


def _render_description(item: Item) -> Text:
    source, file_name = item.source, _make_text(item.file_name, "dim")
    if isinstance(source, Entry):
        return Text.assemble(
            file_name, (": ", "dim"), _make_text(source.heading if source.is_sensitive else source.text)
        )
    if item.section in SECTIONS_TO_DECIDE:
        action_name = get_action_name(source)
        row = Text.assemble(
            (f"{action_name:<9}", _ACTION_COLOURS.get(action_name, "")), _make_text(get_subject(source))
        )
        return Text.assemble(row, (" · ", "dim"), file_name) if source.file else row
    if source.fact and source.fact.title:
        return Text.assemble(_make_text(source.fact.title), (" · ", "dim"), _make_text(source.fact.text, "dim"))
    return _make_text(source.note.text if source.note else get_subject(source))


def _describe_choice(item: Item) -> str | None:
    """Return None if the check mark alone describes the choice."""
    match item.choice.action:
        case "drop":
            return "dropped"
        case "new" | "old" | "both":
            return f"kept {item.choice.action}"
        case "accept" if item.conflict_marker:
            return "left marked"
        case "accept" if item.choice.is_restored:
            return "restored"
    return None


def _describe_suggestion(item: Item) -> str:
    match item.suggested_action:
        case "both" if item.conflict_target:
            return "Keep both, since dreamd is unsure. If the new one outdates the old, press n."
        case "both":
            return "Keep it, and take its mark off."
        case "old":
            return "Keep the old one, and drop the new."
        case "drop":
            return "Drop it."
        case "accept" if item.conflict_marker:
            return "Leave it marked, until somebody has checked."
        case "accept" if item.is_left_out:
            return "Leave it out."
        case "accept" if item.section != "replacements" or not item.has_fact:
            return "Accept it."
    return "Keep the new one. Only the old words shown here go to the archive."


def _get_sides(item: Item) -> tuple[Side | None, Side | None]:
    """Return (old, new). An addition has no old side, and a retirement has no new side."""
    source, target = item.source, item.conflict_target
    target_side = _build_entry_side(item, target.entry, target.text) if target else None
    if isinstance(source, Entry):
        entry_side = _build_entry_side(item, source, source.text)
        return (entry_side, target_side) if target and target.is_newer else (target_side, entry_side)
    new_side = None
    if note := source.note:
        origin = join_with_commas(note.captured[:10], f"note {note.id}", note.source or note.name)
        new_side = Side((source.fact or note).text, origin)
    elif source.edited_text:
        new_side = Side(source.edited_text, "your edit")
    return target_side or _find_existing_side(item, source), new_side


def _find_existing_side(item: Item, decision: Decision) -> Side | None:
    if not decision.existing_text:
        return None
    for change in decision.changes:
        if isinstance(change, Amend | Replace | Retire | Rewrite) and change.path in item.memory.files:
            for entry in item.memory.list_entries(change.path):
                if entry.id == change.entry_id:
                    return _build_entry_side(item, entry, entry.raw if decision.edited_text else decision.existing_text)
    return Side(decision.existing_text, decision.file or "")


def _build_entry_side(item: Item, entry: Entry, text: str) -> Side:
    location = f"{item.memory.get_repo_path(entry.path)}:{entry.start + 1}"
    if entry.is_sensitive:
        return Side("(a private entry)", location)
    date = entry.fields.get("updated") or entry.fields.get("added") or entry.log_date or ""
    return Side(text, join_with_commas(date[:10], entry.fields.get("source", ""), location))


def _diff_words(old: str, new: str) -> tuple[list[Span], list[Span]]:
    """Return the spans of `old` and of `new` that differ in more than case or punctuation."""
    old_tokens, new_tokens = list(_TOKEN.finditer(old)), list(_TOKEN.finditer(new))
    old_words, new_words = ([token[0].lower() for token in tokens] for tokens in (old_tokens, new_tokens))
    matcher = difflib.SequenceMatcher(None, old_words, new_words, autojunk=False)
    old_spans: list[Span] = []
    new_spans: list[Span] = []
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for spans, tokens in ((old_spans, old_tokens[old_start:old_end]), (new_spans, new_tokens[new_start:new_end])):
            if tag != "equal" and any(token[0].isalnum() for token in tokens):
                spans.append((tokens[0].start(), tokens[-1].end()))
    return old_spans, new_spans
