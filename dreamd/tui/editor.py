"""Runs the user's editor."""

from pathlib import Path

import click

from dreamd.errors import DreamdError
from dreamd.storage import decode_text, write_atomic


def edit_draft(path: Path, initial_text: str) -> str:
    """Open the file at `path`, created with `initial_text` if it does not exist, and return its text.

    The file stays, unless the editor fails and leaves it unchanged. The caller deletes it once the text is safe.
    """
    if not path.exists():
        write_atomic(path, initial_text.encode(), 0o600)
    try:
        click.edit(filename=str(path))
    except (click.ClickException, ValueError) as error:  # ValueError: the command has an unbalanced quote
        if path.exists() and path.read_bytes() == initial_text.encode():
            path.unlink()
        raise DreamdError(str(error), "Set VISUAL or EDITOR.") from None
    return decode_text(path.read_bytes(), "The edit").text.replace("\r\n", "\n") if path.exists() else ""
