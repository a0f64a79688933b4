"""`refs/dreamd/log`: a chain of empty commits whose messages record every proposal."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from dreamd import clock
from dreamd.errors import DreamdError
from dreamd.git.history import read_message_bodies
from dreamd.git.objects import resolve_commit, write_commit, write_empty_tree
from dreamd.git.runner import Git
from dreamd.review.models import Decision

LOG_FORMAT = 2
FETCHED_LOGS_PREFIX = "refs/dreamd/remote/logs"  # every user's log, as last fetched
_STORED_KEYS = {"timestamp": "at", "requeued_ids": "requeued", "line_keys": "lines", "is_retry": "by_request"}


class LogEvent(Struct, frozen=True, omit_defaults=True, rename=_STORED_KEYS):
    format: int
    timestamp: str
    # A field and not a parent commit, so that pushing the log cannot publish the history under a proposal.
    commit: str = ""
    base: str = ""  # the commit at which the branch forks
    decisions: tuple[Decision, ...] = ()
    requeued_ids: tuple[str, ...] = ()  # pending again, unless this event also decides them
    line_keys: tuple[str, ...] = ()  # of the index lines that `commit` writes
    is_retry: bool = False  # the reviewer asked for `requeued_ids`


def create_event(**fields: Any) -> LogEvent:
    return LogEvent(LOG_FORMAT, clock.get_now().isoformat(timespec="seconds"), **fields)


def read_events(git: Git, tip: str | None, excluded_tips: Iterable[str | None] = ()) -> list[LogEvent]:
    """Return the events reachable from `tip` and from none of `excluded_tips`, oldest first."""
    if not tip:
        return []
    messages = read_message_bodies(git, [tip, *(f"^{commit}" for commit in excluded_tips if commit)])
    try:
        events = msgspec.json.Decoder(LogEvent).decode_lines(messages)
    except msgspec.DecodeError as error:
        raise DreamdError(f"The log in refs/dreamd/ cannot be read: {error}.", "Upgrade dreamd.") from None
    if any(event.format > LOG_FORMAT for event in events):
        raise DreamdError("The log in refs/dreamd/ was written by a newer dreamd.", "Upgrade dreamd.")
    return events


def write_events(git: Git, tip: str | None, events: Iterable[LogEvent]) -> str | None:
    """Commit `events` on top of `tip` and return the new tip. No ref moves."""
    empty_tree = write_empty_tree(git)
    for event in events:
        message = f"dreamd log\n\n{msgspec.json.encode(event).decode()}\n"
        tip = write_commit(git, empty_tree, [tip] if tip else [], message, signed=False)
    return tip


def list_decisions(events: Iterable[LogEvent]) -> list[Decision]:
    return [*event.decisions for event in events]


def load_generated_line_keys(git: Git, log_ref: str) -> frozenset[str]:
    """Return `ReviewState.generated_line_keys` for a caller that has no `ReviewState`, such as lint."""
    return frozenset([*event.line_keys for event in read_events(git, resolve_commit(git, log_ref))])
