"""`dreamd review` in a real terminal, with an emulator that shows what a person would see."""

import os
import time

import pexpect
import pyte

from tests.repo import DREAMD

_TIMEOUT_SECONDS = 60


class Terminal:
    def __init__(self, directory, columns, rows=30, **environment):
        self.screen = pyte.Screen(columns, rows)
        self.output = b""
        self._stream = pyte.ByteStream(self.screen)
        environment = os.environ | {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"} | environment
        command = [*DREAMD, "-C", str(directory), "review"]
        self.process = pexpect.spawn(command[0], command[1:], env=environment, dimensions=(rows, columns))
        self.wait_for("? keys")

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display]

    def press(self, keys, until):
        self.process.send(keys)
        self.wait_for(until)

    def wait_for(self, text):
        """Until the screen has the text, and has stopped changing."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self._read_output() or text not in "\n".join(self.lines):
            assert time.monotonic() < deadline, "\n".join(self.lines)

    def _read_output(self):
        try:
            data = self.process.read_nonblocking(65536, timeout=0.1)
        except pexpect.TIMEOUT, pexpect.EOF:
            return False
        self.output += data
        self._stream.feed(data)
        return True
