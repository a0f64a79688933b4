"""The callback through which a long operation reports a label, the completed steps and the total."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], None]


class SlowStep(str):
    """The label of a step that can take minutes, and so is announced even where no bar is shown."""


def ignore_progress(label: str, completed: int, total: int) -> None:
    pass
