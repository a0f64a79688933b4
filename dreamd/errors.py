"""Expected errors. Each gives its cause and a fix."""


class DreamdError(Exception):
    def __init__(self, cause: str, fix: str = "") -> None:
        if fix and not cause.endswith((".", "?", "!")):  # it ends with another program's output
            cause += "."
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class BusyError(DreamdError):
    """Another process holds the lock."""


class InvalidResponseError(DreamdError):
    """The model gave no valid response to one request. That note is deferred, and the others continue."""


class StaleChangeError(DreamdError):
    """A change's target is not in the memory."""
