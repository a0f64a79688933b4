"""`Budget`: how many changes a run may make, and how long it may take."""

from collections.abc import Callable
from datetime import timedelta

from dreamd import clock
from dreamd.text import format_count

_TOPIC_TIME_SHARE = 0.15  # reserved, so that the notes that were decided also get topics


class Budget:
    def __init__(self, max_changes: int, minutes: float, requeued_changes: int = 0) -> None:
        """`requeued_changes` were on the review branch before, and do not count against `max_changes`."""
        self.changes_left = max_changes + requeued_changes
        self._max_changes = max_changes
        self._duration = timedelta(minutes=minutes)
        self._deadline = clock.get_now() + self._duration

    def has_time(self) -> bool:
        return clock.get_now() < self._deadline

    def has_time_for_batch(self) -> bool:
        return clock.get_now() < self._deadline - self._duration * _TOPIC_TIME_SHARE

    def start_timer(self, share: float) -> Callable[[], bool]:
        """Return a function that is true until `share` of the remaining time has passed."""
        start = clock.get_now()
        step_deadline = start + (self._deadline - start) * share
        return lambda: clock.get_now() < step_deadline

    def spend_changes(self, change_count: int) -> bool:
        """Count one note's changes, and return whether they may be made. The first note may exceed the limit."""
        is_first = self.changes_left >= self._max_changes
        self.changes_left -= change_count
        return is_first or self.changes_left >= 0

    def describe_limit(self) -> str:
        if self.changes_left <= 0:
            return f"a dream makes at most {format_count(self._max_changes, 'change')}"
        return "the time budget is spent"
