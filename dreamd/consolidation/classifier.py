"""Take notes through segment, retrieve, compare and decide, within the run's budget."""

from collections.abc import Callable, Sequence
from copy import replace
from functools import partial

from dreamd.consolidation.budget import Budget
from dreamd.consolidation.claims import Claim, LabelledClaim, Segmenter
from dreamd.consolidation.comparison import Comparer
from dreamd.consolidation.explicit_targets import distribute_replaces, find_forgotten_targets
from dreamd.consolidation.policy import Classification, Rejection, classify_claim, classify_forget_request
from dreamd.consolidation.retrieval import EntryIndex
from dreamd.consolidation.schemas import Models
from dreamd.errors import InvalidResponseError
from dreamd.inbox.models import Note
from dreamd.logs import bind_log_context
from dreamd.memory.snapshot import Memory
from dreamd.progress import Progress, SlowStep, ignore_progress
from dreamd.review.models import DROPPED_OUTCOMES
from dreamd.search.tokenizer import is_common

type FindRejection = Callable[[str, Callable[[str], bool]], Rejection | None]


class Classifier:
    """Ollama caches the prefix of one prompt only, so each step asks one kind of question about a whole batch.

    A claim is compared with the claims before it, whose outcomes depend on the second question about repeats. So the
    batch is first rehearsed without that question, on a clone of the index, and then decided from the cache.
    """

    def __init__(
        self,
        memory: Memory,
        models: Models,
        find_rejection: FindRejection,
        budget: Budget,
        progress: Progress = ignore_progress,
    ) -> None:
        self.classifications: dict[str, Classification] = {}  # by claim id, in order
        self.deferral_reasons: dict[str, str] = {}  # by note id
        self._memory = memory
        self._chat, self._embed = models
        self._find_rejection = find_rejection
        self._budget = budget
        self._progress = progress
        self._index = EntryIndex(memory, models.embed)
        self._labelled_claims: dict[Note, list[LabelledClaim]] = {}
        self._claims: dict[Note, list[Claim]] = {}

    def classify_notes(self, notes: Sequence[Note]) -> None:
        """Put each note's claims in `classifications`, all or none, or the note in `deferral_reasons`."""
        segmenter = Segmenter(self._chat, notes, self._memory)
        pending_notes = list(notes)
        # However slow the model is, a run finishes one batch of at least one note.
        while pending_notes and self._budget.changes_left > 0:
            batch = pending_notes[: self._budget.changes_left]
            batch = self._run_step("Reading the notes", 0.3, batch, partial(self._label_note, segmenter))
            batch = self._run_step("Checking for progress", 0.2, batch, partial(self._split_note, segmenter))
            if self._chat:
                comparer = Comparer(self._index.clone(), self._chat, is_rehearsal=True)
                batch = self._run_step("Comparing with memory", 0.6, batch, partial(self._rehearse_note, comparer))
            batch = self._run_step("Deciding", 0.6, batch, self._accept_note)
            pending_notes = pending_notes[len(batch) :]
            if not self._budget.has_time_for_batch():
                break
        for note in pending_notes:
            self.deferral_reasons.setdefault(note.id, self._budget.describe_limit())

    def _run_step(self, label: str, time_share: float, notes: list[Note], step: Callable[[Note], None]) -> list[Note]:
        """Run `step` on notes until it has used `time_share` of the remaining time. Return the notes it reached."""
        has_time = self._budget.start_timer(time_share)
        for count, note in enumerate(notes):
            if count and not has_time():
                return notes[:count]
            self._progress(SlowStep(label) if self._chat else label, count, len(notes))
            if note.id not in self.deferral_reasons:
                try:
                    with bind_log_context(note=note.id):
                        step(note)
                except InvalidResponseError as error:
                    self.deferral_reasons[note.id] = _format_as_clause(error.cause)
        return notes

    def _label_note(self, segmenter: Segmenter, note: Note) -> None:
        self._labelled_claims[note] = segmenter.label_note(note)

    def _split_note(self, segmenter: Segmenter, note: Note) -> None:
        claims = self._claims[note] = segmenter.split_claims(self._labelled_claims[note])
        texts = [sentence.text for claim in claims for sentence in claim.sentences if sentence.kind != "code"]
        if self._embed and not self._embed(texts).any(axis=1).all():  # a row of zeros is a failure
            raise InvalidResponseError("The embedder fails on its text.")

    def _rehearse_note(self, comparer: Comparer, note: Note) -> None:
        for classification in self._classify_note(comparer, note):
            _update_index(comparer.index, classification)

    def _accept_note(self, note: Note) -> None:
        classifications = self._classify_note(Comparer(self._index, self._chat), note)
        change_count = sum(classification.outcome not in DROPPED_OUTCOMES for classification in classifications)
        if not self._budget.spend_changes(change_count):
            self.deferral_reasons[note.id] = self._budget.describe_limit()
            return
        for position, classification in enumerate(classifications, 1):
            _update_index(self._index, classification)
            if classification.claim.forget_request:
                classification = self._withdraw_forgotten_claims(classification)
            self.classifications[f"{note.id}.{position}" if len(classifications) > 1 else note.id] = classification

    def _classify_note(self, comparer: Comparer, note: Note) -> list[Classification]:
        """No claim is compared with another of the same note."""
        index = comparer.index
        classifications: list[Classification] = []
        for claim in distribute_replaces(self._claims[note], index):
            if claim.forget_request:
                classifications.append(classify_forget_request(claim, find_forgotten_targets(claim, index)))
                continue
            outdated_refs = {match.ref for earlier in classifications for match in earlier.outdated}
            matches = [match for match in comparer.find_matches(claim) if match.ref not in outdated_refs]
            is_requested = note.is_forced or note.is_retried  # by the reviewer
            rejection = None if is_requested else self._find_rejection(claim.text, index.has_key)
            classifications.append(classify_claim(claim, matches, rejection))
        return classifications

    def _withdraw_forgotten_claims(self, request: Classification) -> Classification:
        """Skip this run's claims that `request` forgets whole, and return what is left for it to do."""
        outdated = request.outdated
        targeted_sources = {earlier.target.entry.source for earlier in self.classifications.values() if earlier.target}
        for claim_id, earlier in self.classifications.items():
            claim = earlier.claim
            remaining = tuple(match for match in outdated if match.ref.entry.source is not claim)
            is_forgotten = 0 < len(claim.sentences) == len(outdated) - len(remaining)
            if is_forgotten and earlier.is_new_entry and claim not in targeted_sources:
                self.classifications[claim_id] = Classification(claim, "skipped", "a later note asks to forget it")
                outdated = remaining
        if outdated == request.outdated:
            return request
        if not outdated:
            return Classification(request.claim, "skipped", "it withdraws an earlier note")
        return replace(request, target=outdated[0].ref, outdated=outdated)


def _update_index(index: EntryIndex, classification: Classification) -> None:
    for match in classification.outdated:
        index.remove_ref(match.ref)
    if classification.new_sentences:
        target = None if classification.is_new_entry else classification.target
        index.add_claim(classification.claim, classification.new_sentences, target.entry if target else None)


def _format_as_clause(sentence: str) -> str:
    """Return `sentence` in a form that can follow "because". A name at its start keeps its capital."""
    first_word, space, rest = sentence.rstrip(".").partition(" ")
    return (first_word.lower() if is_common(first_word.lower()) else first_word) + space + rest
