"""Turns the lessons in unread transcripts into notes, one batch of messages at a time."""

from collections.abc import Callable
from datetime import UTC

from dreamd.consolidation.lessons import extract_lessons
from dreamd.consolidation.report import Report
from dreamd.errors import InvalidResponseError
from dreamd.inbox.models import CONVERSATION_ORIGIN, Note
from dreamd.inbox.store import NoteStore, make_salted_id
from dreamd.inbox.transcripts import Batch, Message, TranscriptReader
from dreamd.llm.chat import ChatModel
from dreamd.logs import log
from dreamd.progress import Progress, SlowStep
from dreamd.project import Project
from dreamd.review.models import Decision
from dreamd.text import make_short_id

TIME_SHARE = 1 / 3  # of the run's time budget; the rest is for deciding notes


class LessonCollector:
    """Constructing it reads up to the first batch of messages, which needs no model."""

    def __init__(self, project: Project, report: Report, *, dry_run: bool) -> None:
        self.new_notes: dict[str, Note] = {}  # by id; a dry run does not store them
        self._project = project
        self._report = report
        self._dry_run = dry_run
        self._store = NoteStore(project)
        self._reader = TranscriptReader(project)
        self._batches = self._reader.iter_batches()
        self._batch = self._read_next_batch()

    @property
    def has_messages(self) -> bool:
        return self._batch is not None

    def collect_lessons(self, chat: ChatModel, has_time: Callable[[], bool], progress: Progress) -> None:
        """Process one batch, and further ones while `has_time`."""
        indexes = {transcript: index for index, transcript in enumerate(self._reader.list_changed())}
        while batch := self._batch:
            progress(SlowStep("Reading conversations"), indexes[batch.messages[0].transcript], len(indexes))
            results = _extract_or_isolate(chat, [message.text for message in batch.messages])
            if all(lessons is None for lessons in results) and not chat.valid_count:
                break  # the cause may be the model, so no message is skipped until it has answered one
            for message, lessons in zip(batch.messages, results, strict=True):
                if lessons is None:
                    self._report_skipped(message)
                for position, lesson in enumerate(lessons or ()):
                    self._add_note(lesson, message, position)
            self._finish_batch(batch)
            log.info("conversations.read", messages=len(batch.messages), notes=len(self.new_notes))
            self._batch = self._read_next_batch()
            if not has_time():
                break
        if self._batch:
            self._report.warnings.append("Some conversations are still unread. The next dream continues.")

    def _read_next_batch(self) -> Batch | None:
        """Return the next batch that has messages, or None at the end of the transcripts."""
        for batch in self._batches:
            if batch.messages:
                return batch
            self._finish_batch(batch)
        return None

    def _finish_batch(self, batch: Batch) -> None:
        self._report.add_quarantined(batch.quarantined)
        if not self._dry_run:
            self._reader.save_cursors(batch)

    def _add_note(self, lesson: str, message: Message, position: int) -> None:
        """The id depends only on the text and its date, so a fork or a second read finds the stored note."""
        transcript, timestamp = message.transcript, message.timestamp
        id_parts = (CONVERSATION_ORIGIN, lesson, timestamp.astimezone(UTC).date())
        with self._project.hold_ingest_lock():
            note_id = make_salted_id(id_parts, lambda candidate_id: self._get_text(candidate_id) in (None, lesson))
            if self._get_text(note_id) is not None:
                return
            self.new_notes[note_id] = note = Note(
                lesson,
                note_id,
                captured=timestamp.isoformat(),
                origin=CONVERSATION_ORIGIN,
                position=position,
                source=f"{transcript.agent} session {transcript.session_id} on {timestamp.date()}",
                type="feedback",
            )
            if not self._dry_run:
                self._store.save_note(note)

    def _get_text(self, note_id: str) -> str | None:
        note = self.new_notes.get(note_id) or self._store.get_note(note_id)
        return note.text if note else None

    def _report_skipped(self, message: Message) -> None:
        """Report a decision and not a warning, since warnings go into the commit message."""
        reason = f"the model gave no usable answer for the message of {message.timestamp:%Y-%m-%d %H:%M}"
        decision_id = make_short_id(message.transcript.key, message.timestamp)
        self._report.decisions.append(Decision(decision_id, "skipped", reason, file=message.transcript.path))


def _extract_or_isolate(chat: ChatModel, texts: list[str]) -> list[list[str] | None]:
    """Return the lessons in each of `texts`, or None for one that fails alone too. Valid responses are cached."""
    try:
        return [*extract_lessons(chat, texts)]
    except InvalidResponseError:
        return [None] if len(texts) == 1 else [*_extract_or_isolate(chat, [text]) for text in texts]
