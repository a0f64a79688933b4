"""List a repository's agent transcripts, and stream the messages that a person typed since the last run."""

import glob
import re
import stat
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple
lazy from compression import zstd

import msgspec
from msgspec import Struct

from dreamd import clock
from dreamd.inbox.models import QuarantinedNote
from dreamd.inbox.parser import find_quarantine
from dreamd.inbox.transcript_formats import Record, Turn, extract_typed_text, parse_claude_record, parse_codex_record
from dreamd.paths import get_claude_home, get_codex_home
from dreamd.project import Project
from dreamd.storage import load_json, save_json
from dreamd.text import make_short_id

BATCH_MESSAGES = 20
MAX_LINE_BYTES = 16_000_000  # enough for a message with screenshots; a longer line is skipped
_CHUNK_BYTES = 1 << 16
_CHECKSUM_BYTES = 1024
_MAX_PATTERN_CHARACTERS = 100  # Claude Code truncates a project's name at 200 UTF-16 code units
_SESSION_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

type _File = BinaryIO | zstd.ZstdFile


class Transcript(NamedTuple):
    agent: str
    parse_record: Callable[[bytes], Record | None]
    path: str
    key: str  # unchanged when Codex archives or compresses the file
    mtime_ns: int
    version: str

    @property
    def session_id(self) -> str:
        match = _SESSION_ID.search(Path(self.path).name)
        return match[0] if match else self.key


class Cursor(Struct, frozen=True, omit_defaults=True):
    """How far one transcript has been read. It holds no text and no path."""

    offset: int = 0  # of the next line, in the uncompressed content
    checksum: int = 0  # of the bytes before `offset`, to detect a truncated or replaced file
    version: str = ""  # of the file, once it has been read to its end
    is_in_repository: bool = False  # the working directory at `offset`
    turn: Turn = Turn()  # at `offset`
    is_excluded: bool = False  # its header names another repository, a script or a subagent
    quarantined_count: int = 0


class Message(NamedTuple):
    text: str
    timestamp: datetime
    transcript: Transcript


@dataclass
class Batch:
    """Consecutive messages, and the cursors that are valid once their lessons are stored."""

    messages: list[Message] = field(default_factory=list)
    quarantined: list[QuarantinedNote] = field(default_factory=list)
    cursors: dict[str, Cursor] = field(default_factory=dict)


class TranscriptReader:
    def __init__(self, project: Project) -> None:
        self._state_path = project.state_directory / "transcripts.json"
        self._roots = {tree.resolve() for tree, _ in project.list_working_trees()}
        self.transcripts = _list_transcripts(self._roots)
        cursors: dict[str, Cursor] = {}
        with suppress(msgspec.DecodeError):  # reading everything again yields the same note ids
            cursors = load_json(self._state_path, dict[str, Cursor], {})
        self.cursors = {transcript.key: cursors.get(transcript.key, Cursor()) for transcript in self.transcripts}

    def list_changed(self) -> list[Transcript]:
        """Return the transcripts that may have unread messages, newest first."""
        return [
            transcript
            for transcript in self.transcripts
            if not (cursor := self.cursors[transcript.key]).is_excluded and cursor.version != transcript.version
        ]

    def iter_batches(self) -> Iterator[Batch]:
        """Yield the unread messages. Only the last batch has fewer than BATCH_MESSAGES, and it may have none."""
        batch = Batch()
        for transcript in self.list_changed():
            try:
                for cursor, item in self._iter_messages(transcript):
                    batch.cursors[transcript.key] = cursor
                    if isinstance(item, QuarantinedNote):
                        batch.quarantined.append(item)
                    elif item:
                        batch.messages.append(item)
                    if len(batch.messages) == BATCH_MESSAGES:
                        yield batch
                        batch = Batch()
            except (OSError, EOFError, zstd.ZstdError) as error:
                reason = _describe_read_error(error)
                batch.quarantined.append(
                    QuarantinedNote(id=transcript.key[:8], file=transcript.path, reason=reason, is_unreadable=True)
                )
        yield batch

    def save_cursors(self, batch: Batch) -> None:
        if batch.cursors:
            self.cursors |= batch.cursors
            save_json(self._state_path, self.cursors)

    def find_format_error(self, transcript: Transcript) -> str | None:
        """Return why `transcript` yields nothing, unless it has a prompt of any kind or its header excludes it."""
        try:
            with _open_transcript(transcript) as file:
                for _, record in _iter_records(transcript, file):
                    if record and (record.is_prompt or self._is_excluding_header(record)):
                        return None
                return "no message in it has a known format." if file.tell() else None
        except (OSError, EOFError, zstd.ZstdError) as error:
            return _describe_read_error(error)

    def _iter_messages(self, transcript: Transcript) -> Iterator[tuple[Cursor, Message | QuarantinedNote | None]]:
        """Yield each unread message with the cursor after it, and finally the cursor at the end of the file."""
        cursor = self.cursors[transcript.key]
        with _open_transcript(transcript) as file:
            start = file.seek(max(cursor.offset - _CHECKSUM_BYTES, 0))
            tail = file.read(min(cursor.offset, _CHECKSUM_BYTES))
            if (start + len(tail), zlib.crc32(tail)) != (cursor.offset, cursor.checksum):
                cursor, tail = Cursor(), b""
                file.seek(0)
            offset = cursor.offset
            for line_end, record in _iter_records(transcript, file):
                offset, tail = file.tell(), (tail + line_end)[-_CHECKSUM_BYTES:]
                if not record:
                    continue
                if self._is_excluding_header(record):
                    yield replace(cursor, is_excluded=True), None
                    return
                if record.cwd is not None:
                    cursor = replace(cursor, is_in_repository=self._contains_directory(record.cwd))
                if record.turn:
                    cursor = replace(cursor, turn=record.turn)
                if cursor.is_in_repository and (item := _build_message(transcript, record, cursor.turn)):
                    quarantined_count = cursor.quarantined_count + isinstance(item, QuarantinedNote)
                    cursor = replace(cursor, quarantined_count=quarantined_count)
                    yield replace(cursor, offset=offset, checksum=zlib.crc32(tail)), item
        yield replace(cursor, offset=offset, checksum=zlib.crc32(tail), version=transcript.version), None

    def _is_excluding_header(self, record: Record) -> bool:
        if not record.is_header:
            return False
        return record.is_scripted or (record.cwd is not None and not self._contains_directory(record.cwd))

    def _contains_directory(self, cwd: str) -> bool:
        """Return whether the innermost repository around `cwd`, which may have been deleted since, is this one."""
        with suppress(OSError, ValueError):
            path = Path(cwd).resolve() if cwd.startswith("/") else Path("/")
            for directory in (path, *path.parents):
                if directory in self._roots or (directory / ".git").exists():
                    return directory in self._roots
        return False


def _list_transcripts(roots: set[Path]) -> list[Transcript]:
    """Return the transcripts that may be of the working trees in `roots`, newest first. None is opened."""
    claude_patterns = {f"projects/{_make_project_pattern(root)}/*.jsonl" for root in roots}
    codex_patterns = {"sessions/**/rollout-*.jsonl*", "archived_sessions/**/rollout-*.jsonl*"}
    transcripts = {}
    for agent, parse_record, home, patterns in (
        ("Claude Code", parse_claude_record, get_claude_home(), claude_patterns),
        ("Codex", parse_codex_record, get_codex_home(), codex_patterns),
    ):
        names = {*glob.iglob(pattern, root_dir=home, recursive=True) for pattern in patterns}  # noqa: PTH207 (speed)
        for name in sorted(names, reverse=True):  # so that a .jsonl file overwrites its unfinished .jsonl.zst
            with suppress(OSError):
                status = (path := home / name).stat()
                if stat.S_ISREG(status.st_mode) and name.endswith((".jsonl", ".jsonl.zst")):
                    identity = path.name.removesuffix(".zst") if agent == "Codex" else name
                    key = make_short_id(identity) + make_short_id(agent, identity)  # 32 bits could collide
                    version = f"{status.st_mtime_ns}-{status.st_size}-{status.st_ino}"
                    transcripts[key] = Transcript(agent, parse_record, str(path), key, status.st_mtime_ns, version)
    return sorted(transcripts.values(), key=lambda transcript: transcript.mtime_ns, reverse=True)


def _make_project_pattern(root: Path) -> str:
    """Return a glob for Claude Code's names of `root` and its subdirectories. It also matches some other paths."""
    prefix = unicodedata.normalize("NFC", str(root))[:_MAX_PATTERN_CHARACTERS]
    return re.sub("[^A-Za-z0-9]", lambda match: "-" if match[0].isascii() else "-*", prefix) + "*"


def _open_transcript(transcript: Transcript) -> _File:
    path = Path(transcript.path)
    return zstd.ZstdFile(path) if path.suffix == ".zst" else path.open("rb", buffering=_CHUNK_BYTES)


def _iter_records(transcript: Transcript, file: _File) -> Iterator[tuple[bytes, Record | None]]:
    """Yield the last _CHECKSUM_BYTES of each complete line, with its record or None."""
    while line := file.readline(MAX_LINE_BYTES):
        record = None
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            record = transcript.parse_record(line)
        while not line.endswith(b"\n"):  # it is over MAX_LINE_BYTES, or still being written
            if not (chunk := file.readline(_CHUNK_BYTES)):
                return
            line = line[-_CHECKSUM_BYTES:] + chunk
        yield line[-_CHECKSUM_BYTES:], record


def _build_message(transcript: Transcript, record: Record, turn: Turn) -> Message | QuarantinedNote | None:
    timestamp = turn.start or record.timestamp
    if turn.is_scripted or not timestamp or not (text := extract_typed_text(record.texts)):
        return None
    # A marker in a removed part may apply to the typed text, and a removal may join a keyword to its value.
    if note := find_quarantine("\n\n".join(record.texts)) or find_quarantine(text):
        return replace(note, id=make_short_id("held", transcript.key, timestamp), file=transcript.path)
    with suppress(OverflowError, ValueError):
        return Message(text, min(timestamp, clock.get_now()).astimezone(), transcript)
    return None


def _describe_read_error(error: Exception) -> str:
    return f"it cannot be read: {error.strerror if isinstance(error, OSError) else 'its compression is damaged'}."
