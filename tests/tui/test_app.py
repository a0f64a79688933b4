"""The review screen, in a real terminal."""

import re
import signal

import pytest

from tests.repo import BASE_FILES
from tests.terminal import Terminal

SUBJECTS = "ferns lifts parcels invoices kettles badges printers bicycles lockers windows carpets ladders plugs".split()
LONG_TEXT = "The depot accepts parcels of up to {} kg on weekdays, provided that the driver has signed the yellow form before noon and the sender has paid in advance."
JAPANESE_TEXT = "倉庫は平日に{}キロまでの荷物を受け付けますが、運転手が正午までに黄色い用紙に署名し、送り主が前払いしている場合に限ります。"


def test_fifteen_notes_with_two_conflicts_need_four_key_presses(repo):
    for subject in SUBJECTS:
        repo.remember(f"Ask {subject[::-1].title()} about {subject}.", "--topic", subject)
    repo.remember("Integration tests need Postgres 16.")
    repo.remember("Billing tests should mock the clock.", "--replaces", "Never mock", "--confidence", "HUNCH")
    assert repo.dream()["summary"] == "13 added, 2 conflict"
    terminal = Terminal(repo.path, 80)
    assert terminal.lines[0].startswith("2 decisions wait, 13 plain changes to accept")
    assert terminal.lines[2] == "To decide"

    terminal.press("\r\ray", until="Approved")

    assert all(f"about {subject}." in repo.read_live_text("main") for subject in SUBJECTS)
    assert repo.get_states() == {}


@pytest.mark.parametrize("columns", [60, 80, 200])
def test_conflict_wraps_at_word_boundaries_and_highlights_differences(make_repo, columns):
    repo = make_repo(BASE_FILES | {"memory/post.md": f"- {LONG_TEXT.format(20)} (OBSERVED, 2026-01-05)\n"})
    repo.dream(LONG_TEXT.format(30))
    terminal = Terminal(repo.path, columns)
    screen_text = " ".join(" ".join(terminal.lines).split())

    old_text, new_text = LONG_TEXT.format(20), LONG_TEXT.format(30)
    assert f"old {old_text} 2026-01-05, memory/post.md:1 new {new_text} 2026-03-20, note " in screen_text
    for colour, expected_text in (("red", "20"), ("green", "30")):
        cells = (cell for row in terminal.screen.buffer.values() for _, cell in sorted(row.items()))
        assert "".join(cell.data for cell in cells if cell.fg == colour).strip() == expected_text


def test_differences_are_bracketed_without_colour_in_any_script(make_repo):
    repo = make_repo(BASE_FILES | {"memory/post.md": f"- {JAPANESE_TEXT.format(20)}\n"})
    repo.remember(JAPANESE_TEXT.format(30), "--replaces", "20キロ")
    repo.dream()
    terminal = Terminal(repo.path, 60, NO_COLOR="1")
    screen_text = "".join("".join(terminal.lines).split())

    assert JAPANESE_TEXT.format("[-20-]") in screen_text
    assert JAPANESE_TEXT.format("{+30+}") in screen_text
    assert not re.search(rb"\x1b\[[\d;]*(?:3|9)[1-7][;m]", terminal.output)


def test_item_page_shows_the_diff_and_escapes_markup_and_control_characters(repo):
    repo.dream("Ferns need [red]shade[/red] \x1b[2J and <b>water</b>.")
    terminal = Terminal(repo.path, 100)
    terminal.press(" ", until="+ - rule: Ferns need")

    assert "[red]shade[/red] [U+001B][2J and <b>water</b>." in "\n".join(terminal.lines)
    terminal.press("\x1b", until="Added to")


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGTERM])
def test_choices_are_saved_on_a_termination_signal(repo, signal_number):
    repo.dream("Ferns need shade.", "Integration tests need Postgres 16.")
    terminal = Terminal(repo.path, 80)
    terminal.press("o", until="kept old")
    terminal.process.kill(signal_number)
    terminal.wait_for("")
    terminal.process.wait()

    assert repo.get_states()["rejected"] == ["Integration tests need Postgres 16."]
