"""The rows that `doctor` prints."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from dreamd.errors import DreamdError


class Check(NamedTuple):
    """The field names are the JSON keys."""

    name: str
    state: Literal["ok", "note", "fault"]
    detail: str
    fix: str = ""


def catch_error(name: str, checks: Iterator[Check]) -> Iterator[Check]:
    """Yield from `checks`, and turn a `DreamdError` that it raises into a failed check called `name`."""
    try:
        yield from checks
    except DreamdError as error:
        yield Check(name, "fault", error.cause, error.fix)
