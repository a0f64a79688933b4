"""Atomic writes, JSON state files, locks, the SQLite cache and text decoding."""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import webencodings

from dreamd import clock
from dreamd.errors import BusyError, DreamdError
from dreamd.paths import get_xdg_home

_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
CACHE_SCHEMA = "CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value BLOB NOT NULL);"


def write_atomic(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Write through a temporary file, so that a crash or a full disk leaves the old content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            temporary_path.chmod(path.stat().st_mode)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def load_json[Value](path: Path, value_type: type[Value], default: Value) -> Value:
    """Return the content of the JSON state file at `path`, or `default` if the file does not exist."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except FileNotFoundError:
        return default


def save_json(path: Path, value: object) -> None:
    """Write a JSON state file that only its owner can read."""
    write_atomic(path, msgspec.json.encode(value), 0o600)


@contextmanager
def hold_lock(path: Path, owner: str, *, wait: bool = False) -> Iterator[None]:
    """Hold a lock that the kernel releases when the process dies. If it is taken, wait or raise BusyError."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with path.open("a+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            current_owner = path.read_text() or "another dreamd"
            raise BusyError(f"Already running: {current_owner}.", "Wait for it to finish, or stop it.") from None
        file.truncate(0)
        file.write(f"{owner} (pid {os.getpid()}, since {clock.get_now():%Y-%m-%d %H:%M})".encode())
        yield


def get_lock_owner(path: Path) -> str | None:
    with suppress(FileNotFoundError), path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return file.read()
    return None


@contextmanager
def open_database(schema: str) -> Iterator[sqlite3.Connection]:
    """Open the cache database. Deleting that file loses only cached responses and the times of past runs."""
    path = get_xdg_home("CACHE") / "dreamd" / "cache.sqlite"
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        with closing(sqlite3.connect(path, timeout=30)) as connection:
            connection.executescript(_PRAGMAS + schema)
            yield connection
    except sqlite3.Error as error:
        fix = "Free some disk space, or delete it: it is rebuilt."
        raise DreamdError(f"The cache {path} failed: {error}.", fix) from None


class Cache:
    """Stores model responses and embeddings, so that no request is sent twice."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_value(self, key: str) -> bytes | None:
        return self.get_values([key]).get(key)

    def get_values(self, keys: Sequence[str]) -> dict[str, bytes]:
        query = "SELECT key, value FROM answers WHERE key IN (SELECT value FROM json_each(?))"
        return dict(self._connection.execute(query, [json.dumps(list(keys))]))

    def erase_responses(self) -> None:
        """Delete every response and embedding, from free pages too. A key does not show which text it came from."""
        self._connection.executescript(
            "DELETE FROM answers WHERE length(value) > 0; VACUUM; PRAGMA wal_checkpoint(TRUNCATE);"
        )

    def put_values(self, values: Mapping[str, bytes]) -> None:
        with self._connection:
            self._connection.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", values.items())


@contextmanager
def open_cache() -> Iterator[Cache]:
    with open_database(CACHE_SCHEMA) as connection:
        yield Cache(connection)


class DecodedText(NamedTuple):
    text: str
    codec: str = "utf-8"
    bom: bytes = b""

    def encode_text(self, text: str) -> bytes:
        """Encode `text` with `codec` and `bom`. Markdown reads `&#8594;` as the character that the codec lacks."""
        return self.bom + text.encode(self.codec, "xmlcharrefreplace")


def decode_text(data: bytes, name: str) -> DecodedText:
    """Decode UTF-8, or UTF-16 with a byte order mark."""
    with suppress(UnicodeDecodeError):
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
        codec = encoding.codec_info.name
        if "\0" not in text:
            return DecodedText(text, codec, data.removesuffix(text.encode(codec)))
    raise DreamdError(f"{name} is not text in UTF-8 or UTF-16.", "Save it as UTF-8.")
