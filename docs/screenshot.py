"""Records docs/review.svg from a real `dreamd review`, in the repository that you name. It changes nothing there."""

import argparse
import io
import re
import signal
from pathlib import Path

from rich.console import Console
from rich.style import Style
from rich.text import Text

from tests.terminal import Terminal

_COLUMNS, _ROWS = 100, 30
_COLOURS = {"brown": "yellow", "default": None}  # where the emulator's names are not rich's


def render_screen(screen):
    lines = []
    for row in range(screen.lines):
        line = Text()
        for column in range(screen.columns):
            cell = screen.buffer[row][column]
            line.append(cell.data, Style(color=_COLOURS.get(cell.fg, cell.fg), bold=cell.bold, italic=cell.italics))
        lines.append(line)
    return Text("\n").join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", help="one with a proposal, such as the folder that `dreamd demo` leaves")
    parser.add_argument("--down", type=int, default=0, metavar="N", help="select the item N rows down")
    arguments = parser.parse_args()
    terminal = Terminal(arguments.repository, _COLUMNS, _ROWS)
    terminal.press("j" * arguments.down, until="? keys")
    console = Console(record=True, width=_COLUMNS, file=io.StringIO())
    console.print(render_screen(terminal.screen))
    terminal.process.kill(signal.SIGKILL)
    picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="dreamd review"), flags=re.DOTALL)
    Path(__file__).with_name("review.svg").write_text(picture)


if __name__ == "__main__":
    main()
