"""Parse the records of Claude Code and Codex transcripts, and extract the text that a person typed."""

import re
from datetime import UTC, datetime
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

MAX_TYPED_CHARACTERS = 1_000  # a longer text is taken for a paste, which Codex does not mark
_FIRST_ORIGIN_VERSION = (2, 1, 361)  # the earliest Claude Code that is known to give every typed message an origin
_INTERACTIVE_SOURCES = ("cli", "vscode")
_IDE_REQUEST_HEADING = "## My request for Codex:"  # the editor's open files and selection precede it

# An unclosed span extends to the end of the text. A fence in a chat message often opens in mid-line.
_MARKED_SPAN = re.compile(r"<(pasted_content[^<>]*+|system-reminder)>.*?(?:</\1>|\Z)", re.DOTALL)
_FENCE_OR_QUOTE = re.compile(r"(`{3,}+|~{3,}+).*?(?:\1|\Z)|^[ \t]*+>[^\n]*", re.DOTALL | re.MULTILINE)
# An agent wraps most of what it injects in an element. The other alternatives are its plain notices and slash commands.
_INJECTED_START = re.compile(
    r"\s*(?:<(?!pasted_content|system-reminder|private\b)[\w-]+[ >]"
    r"|\[Request interrupted|\w+ hook feedback:|/[\w:-]+(?!\S))"
)

type _Timestamp = Annotated[datetime, Meta(tz=True)]


class Turn(Struct, frozen=True, omit_defaults=True):
    is_scripted: bool = False  # `codex exec resume` appends its turns to an interactive session
    start: datetime | None = None  # a Codex fork gives its copies of earlier records new timestamps, but retains this


class Record(NamedTuple):
    """What one line states. A prompt has `texts` only if a person submitted it."""

    cwd: str | None = None  # applies to this record and those after it
    is_prompt: bool = False
    texts: tuple[str, ...] = ()
    timestamp: datetime | None = None
    is_header: bool = False
    is_scripted: bool = False  # of a header: a script or a subagent started the session
    turn: Turn | None = None  # applies to the records after this one


class _Block(Struct):
    type: str = ""
    text: str = ""


class _Origin(Struct):
    kind: str = ""


class _ClaudeMessage(Struct):
    content: str | list[_Block] = ""


class _ClaudeAttachment(Struct, rename="camel"):
    type: str = ""
    prompt: str | list[_Block] = ""
    command_mode: str = "prompt"
    origin: _Origin | None = None
    is_meta: bool = False


class _ClaudeRecord(Struct, rename="camel"):
    type: str
    cwd: str
    timestamp: _Timestamp
    message: _ClaudeMessage = field(default_factory=_ClaudeMessage)
    attachment: _ClaudeAttachment = field(default_factory=_ClaudeAttachment)
    origin: _Origin | None = None
    version: str = ""
    entrypoint: str = ""
    prompt_source: str = ""
    is_meta: bool = False
    is_sidechain: bool = False
    is_compact_summary: bool = False
    team_name: str | None = None


class _CodexItem(Struct):
    type: str = ""
    content: list[_Block] = []


class _TurnAttribution(Struct):
    turn_trigger: str | None = None


class _CodexPayload(Struct):
    type: str = ""
    cwd: str | None = None
    source: object = "cli"  # an object for a subagent
    thread_source: str | None = None
    turn_attribution: _TurnAttribution | None = None
    started_at: Annotated[int, Meta(ge=0, lt=1 << 32)] | None = None
    message: str = ""
    item: _CodexItem = field(default_factory=_CodexItem)


class _CodexRecord(Struct):
    type: str
    timestamp: _Timestamp
    payload: _CodexPayload


def parse_claude_record(line: bytes) -> Record | None:
    """Return None if `line` is not a prompt. Raise msgspec.DecodeError if its format is unknown."""
    record = msgspec.json.decode(line, type=_ClaudeRecord)
    attachment = record.attachment
    if record.type == "user":
        content, origin = record.message.content, record.origin
    elif attachment.type == "queued_command" and attachment.command_mode == "prompt":  # typed while a tool ran
        content, origin = attachment.prompt, attachment.origin
    else:
        return None
    blocks = [_Block("text", content)] if isinstance(content, str) else content
    texts = _list_texts(blocks)
    if not texts or any(block.type == "tool_result" for block in blocks):
        return None
    if record.is_meta or attachment.is_meta or record.is_compact_summary:
        return None
    is_scripted = record.is_sidechain or record.team_name or record.entrypoint.startswith("sdk")
    if is_scripted or all(map(_INJECTED_START.match, texts)):
        return Record(is_prompt=True)
    if origin:
        is_typed = origin.kind == "human"
    else:
        version = tuple(map(int, re.findall(r"\d{1,9}", record.version)))
        is_typed = version < _FIRST_ORIGIN_VERSION and record.prompt_source in ("", "typed", "queued")
    return Record(record.cwd, is_prompt=True, texts=texts, timestamp=record.timestamp) if is_typed else None


def parse_codex_record(line: bytes) -> Record | None:
    """Return None if `line` is neither a prompt nor its context. Raise msgspec.DecodeError if its format is unknown."""
    record = msgspec.json.decode(line, type=_CodexRecord)
    payload = record.payload
    match record.type, payload.type, payload.item.type:
        case "session_meta", _, _:
            is_interactive = payload.source in _INTERACTIVE_SOURCES and payload.thread_source in (None, "user")
            return Record(payload.cwd, is_header=True, is_scripted=not is_interactive)
        case "turn_context", _, _:
            return Record(payload.cwd)
        case "event_msg", "task_started", _:
            start = datetime.fromtimestamp(payload.started_at, UTC) if payload.started_at else None
            return Record(turn=Turn(payload.turn_attribution == _TurnAttribution("exec"), start))
        case "event_msg", "user_message", _:  # the legacy history mode
            texts: tuple[str, ...] = (payload.message,)
        case "event_msg", "item_completed", "UserMessage":  # the paginated history mode
            texts = _list_texts(payload.item.content)
        case _:
            return None
    texts = tuple(text.rpartition(_IDE_REQUEST_HEADING)[2] for text in texts if text)
    return Record(is_prompt=bool(texts), texts=texts, timestamp=record.timestamp)


def extract_typed_text(texts: tuple[str, ...]) -> str:
    """Join `texts` without their injected, pasted, fenced and quoted parts. Return "" if the rest is too long."""
    parts = [_MARKED_SPAN.sub("\n\n", text) for text in texts if not _INJECTED_START.match(text)]
    # Fences go second, since a fence inside a paste must not close one that was typed before the paste.
    text = _FENCE_OR_QUOTE.sub("\n\n", "\n\n".join(parts))
    text = re.sub(r"\n\s*\n", "\n\n", text).strip()
    return text if len(text) <= MAX_TYPED_CHARACTERS else ""


def _list_texts(blocks: list[_Block]) -> tuple[str, ...]:
    return tuple(block.text for block in blocks if block.type == "text")
