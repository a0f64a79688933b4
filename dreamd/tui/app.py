"""The review screen's layout and key bindings. Only this module imports prompt_toolkit."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, ConditionalContainer, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.processors import BeforeInput
from rich.text import Text

from dreamd.errors import DreamdError
from dreamd.git.history import diff_commits
from dreamd.review.commit_message import format_pending_count
from dreamd.review.revision import format_editable_text
from dreamd.text import escape_invisible
from dreamd.tui.editor import edit_draft
from dreamd.tui.renderer import INPUT_KEY_HINTS, Renderer, list_key_hints
from dreamd.tui.state import ReviewSession

_MAX_WIDTH = 140  # longer lines are hard to read
_MIN_LIST_HEIGHT = 4

type ExitReason = Literal["approve", "quit", "edit"]
type Page = Literal["overview", "item", "help", "manual edits"]


class ReviewApp:
    def __init__(self, session: ReviewSession, warning: str | None = None) -> None:
        self._session = session
        self._message = warning
        self._page: Page = "overview"
        self._page_offset = self._list_offset = 0
        state = session.review_state
        self._has_unseen_manual_edits = state.edited_tip is not None and bool(state.proposed_ids)
        self._input_label: str | None = None  # set while the input line is open
        self._input_buffer = Buffer(multiline=False)
        self._page_window = Window(FormattedTextControl(self._render_screen, focusable=True, show_cursor=False))
        self._app = self._build_application()

    def run(self) -> bool:
        """Return whether the reviewer approves."""
        while (exit_reason := self._app.run()) == "edit":
            self._run_handler(self._edit_text)
        return exit_reason == "approve"

    def _build_application(self) -> Application[ExitReason]:
        session = self._session
        handlers: dict[tuple[str, ...], Callable[[], None]] = {
            ("enter",): self._choose_suggested_action,
            ("a",): session.accept_plain_items,
            ("y",): self._approve_review,
            ("n",): partial(session.choose_action, "new"),
            ("o",): partial(session.choose_action, "old"),
            ("d",): partial(session.choose_action, "drop"),
            ("b",): partial(session.choose_action, "both"),
            ("m",): self._keep_conflict_marker,
            ("r",): session.restore_item,
            ("e",): self._exit_to_editor,
            ("t",): self._prompt_for_title,
            ("f",): self._prompt_for_topic,
            ("p",): session.toggle_pin,
            ("u",): session.undo_choice,
            ("down", "j"): partial(session.move_selection, 1),
            ("up", "k"): partial(session.move_selection, -1),
            ("space",): partial(self._toggle_page, "item"),
            ("right",): partial(self._show_page, "item"),
            ("left", "escape"): partial(self._show_page, "overview"),
            ("pagedown",): partial(self._scroll_page, 1),
            ("pageup",): partial(self._scroll_page, -1),
            ("?",): partial(self._toggle_page, "help"),
            ("q", "c-c"): lambda: self._app.exit(result="quit"),
        }
        is_typing = Condition(lambda: self._input_label is not None)
        bindings = KeyBindings()
        for keys, handler in handlers.items():
            for key in keys:
                bindings.add(key, filter=~is_typing, eager=True)(partial(self._handle_key, handler))
        for key in ("escape", "c-c"):
            bindings.add(key, filter=is_typing, eager=True)(partial(self._handle_key, self._close_input))

        label = BeforeInput(lambda: f"{self._input_label}: ", "bold")
        input_window = Window(BufferControl(self._input_buffer, input_processors=[label]), height=1)
        layout = Layout(HSplit([self._page_window, ConditionalContainer(input_window, is_typing)]))
        app: Application[ExitReason] = Application(layout, key_bindings=bindings, full_screen=True)
        app.ttimeoutlen = 0.05  # seconds to wait after Escape for the rest of an escape sequence
        return app

    def _handle_key(self, handler: Callable[[], None], _event: KeyPressEvent) -> None:
        selected_id = self._session.selected.id
        self._run_handler(handler)
        if self._session.selected.id != selected_id:
            self._page_offset = 0

    def _run_handler(self, handler: Callable[[], None]) -> None:
        """Call `handler`, and show any DreamdError in the footer."""
        self._message = None
        try:
            handler()
        except DreamdError as error:
            self._message = str(error)

    def _choose_suggested_action(self) -> None:
        item = self._session.selected
        if item.choice.action:
            hint = " Press y to approve." if self._session.is_finished else ""
            raise DreamdError(f"That one is decided.{hint}")
        self._session.choose_action(item.suggested_action)

    def _keep_conflict_marker(self) -> None:
        if not self._session.selected.conflict_marker:
            raise DreamdError("Only a conflict has a mark.")
        self._session.choose_action("accept")

    def _approve_review(self) -> None:
        if pending_count := self._session.pending_decision_count:
            raise DreamdError(f"{format_pending_count(pending_count)}.")
        if not self._session.is_finished:
            raise DreamdError("Some plain changes are not accepted yet. Press a to accept them all.")
        if self._has_unseen_manual_edits:
            self._has_unseen_manual_edits = False
            self._show_page("manual edits")
            raise DreamdError("A person has committed to this branch too. Read its diff, and press y again.")
        self._app.exit(result="approve")

    def _exit_to_editor(self) -> None:
        self._session.require_fact()
        self._app.exit(result="edit")

    def _edit_text(self) -> None:
        original_text = format_editable_text(self._session.require_fact())
        with TemporaryDirectory() as directory:
            text = edit_draft(Path(directory, "edit.md"), original_text).strip()
        if text and text != original_text.strip():
            self._session.set_text(text)

    def _prompt_for_title(self) -> None:
        self._open_input("Title", self._session.set_title, default=escape_invisible(self._session.require_fact().title))

    def _prompt_for_topic(self) -> None:
        self._session.require_movable()
        names = [escape_invisible(path.removesuffix(".md")) for path in self._session.list_topic_paths()]
        self._open_input("Topic", self._session.set_topic, completions=names)
        self._message = f"Tab completes. A new name starts a topic. {', '.join(names[:20])}"

    def _open_input(
        self, label: str, on_submit: Callable[[str], None], *, default: str = "", completions: Sequence[str] = ()
    ) -> None:
        def submit_input(buffer: Buffer) -> bool:
            self._run_handler(self._close_input)
            if text := buffer.text.strip():
                self._run_handler(partial(on_submit, text))
            return False  # clears the buffer

        self._input_label = label
        self._input_buffer.accept_handler = submit_input
        self._input_buffer.completer = WordCompleter(list(completions), ignore_case=True, sentence=True)
        self._input_buffer.reset(Document(default))
        self._app.layout.focus(self._input_buffer)

    def _close_input(self) -> None:
        self._input_label = None
        self._app.layout.focus(self._page_window)

    def _show_page(self, page: Page) -> None:
        self._page, self._page_offset = page, 0

    def _toggle_page(self, page: Page) -> None:
        self._show_page("overview" if self._page == page else page)

    def _scroll_page(self, direction: int) -> None:
        offset = direction * max(self._app.output.get_size().rows // 2, 1)
        if self._page == "overview":
            self._session.move_selection(offset)
        else:
            self._page_offset = max(self._page_offset + offset, 0)

    def _render_screen(self) -> ANSI:
        size = self._app.output.get_size()
        renderer = Renderer(min(size.columns, _MAX_WIDTH), has_colour=not os.environ.get("NO_COLOR"))
        header = [renderer.render_header(self._session), Text()]
        footer = [renderer.render_separator()]
        if self._message:
            footer += renderer.wrap_text(Text(escape_invisible(self._message), "bold yellow"))
        footer += renderer.render_key_hints(INPUT_KEY_HINTS if self._input_label else list_key_hints(self._session))
        height = max(size.rows - len(header) - len(footer) - bool(self._input_label), 1)
        render_body = self._render_overview if self._page == "overview" else self._render_scrolling_page
        return ANSI(renderer.encode_ansi([*header, *_pad_lines(render_body(renderer, height), height), *footer]))

    def _render_overview(self, renderer: Renderer, height: int) -> list[Text]:
        """Render the list, and below it the selected item's summary, cut so that the list keeps a minimum height."""
        rows, selected_index = renderer.render_list(self._session)
        details = [renderer.render_separator(), *renderer.render_summary(self._session.selected)]
        max_details = max(height - min(len(rows), _MIN_LIST_HEIGHT), 0)
        if len(details) > max_details:
            details = [*details[: max(max_details - 1, 0)], Text("… space shows the rest", "dim")][:max_details]
        list_height = height - len(details)
        if len(rows) <= list_height:
            return [*_pad_lines(rows, list_height), *details]
        list_height = max(list_height - 1, 1)
        offset = min(self._list_offset, max(selected_index - 1, 0), len(rows) - list_height)
        self._list_offset = max(offset, selected_index - list_height + 1)
        end = self._list_offset + list_height
        indicator = Text(f"  ↓ {len(rows) - end} more", "dim") if end < len(rows) else Text()
        return [*rows[self._list_offset : end], indicator, *details][:height]

    def _render_scrolling_page(self, renderer: Renderer, height: int) -> list[Text]:
        if self._page == "help":
            lines = renderer.render_help()
        elif self._page == "item":
            lines = renderer.render_item_page(self._session.selected)
        else:
            state = self._session.review_state
            diff = diff_commits(state.git, state.fork_commit, state.tip or state.fork_commit)
            header_prefixes = ("diff ", "index ", "--- a/", "new ")
            lines = renderer.render_diff(line for line in diff.split("\n") if not line.startswith(header_prefixes))
        self._page_offset = min(self._page_offset, max(len(lines) - height, 0))
        visible_lines = lines[self._page_offset : self._page_offset + height]
        if self._page_offset + height < len(lines):
            visible_lines[-1] = Text("↓ pgdn shows more", "dim")
        return visible_lines


def _pad_lines(lines: list[Text], height: int) -> list[Text]:
    return lines + [Text()] * (height - len(lines))
