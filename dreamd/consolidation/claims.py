"""`Claim`: one or more of a note's own sentences that stand alone together."""

import re
from collections.abc import Iterable, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import batched

from dreamd.consolidation.schemas import MAX_SEGMENT_SENTENCES, SentenceLabel, is_lasting, label_sentences
from dreamd.inbox.models import Note
from dreamd.inbox.segments import (
    Segment,
    extract_note_fields,
    get_scope_headings,
    is_under_progress,
    outline_note,
    split_segments,
)
from dreamd.inbox.title_checks import drop_ungrounded_words, is_grounded, match_spelling
from dreamd.llm.chat import ChatModel
from dreamd.llm.prompts import fits_in_prompt
from dreamd.logs import log
from dreamd.markdown.fields import Confidence
from dreamd.markdown.parser import parse_blocks, strip_bullet
from dreamd.markdown.sentences import Sentence, split_sentences
from dreamd.memory.render import fence_commands
from dreamd.memory.snapshot import Memory, find_topic_path
from dreamd.memory.titles import build_opening_title
from dreamd.review.forgetting import parse_forget_request
from dreamd.search.tokenizer import find_literals, is_frequent, split_stems
from dreamd.text import split_lines, split_plain_words, truncate_text

_HEDGE = re.compile(
    r"^\W*(?:idea|proposal|suggestion|hypothesis|theory|plan|open question|idee|vorschlag|propuesta|idée)\W*:"
    r"|\b(?:maybe|might|perhaps|probably|possibly|presumably|seems?|suspect|unsure|unverified|not sure|TBD|undecided"
    r"|considering|suppose|what if|(?:I|we) (?:think|guess|believe|propose|plan|could|are thinking|are planning)"
    r"|vielleicht|vermutlich|wahrscheinlich|überlegen|quizás?|tal vez|peut-être)\b|かもしれ|たぶん|おそらく|也许",
    re.IGNORECASE,
)
_OPEN_CONDITION = re.compile(r"\b(?:if|when|whenever|unless|wenn|falls|si)\b[^,;]*$", re.IGNORECASE)
_BACK_REFERENCE = re.compile(
    r"\W*(?:it|its|they|their|that|this|these|those|both|same|so|but|otherwise|then|instead|he|she"
    r"|sie|er|dies|dort|sonst|deshalb|eso|esto|cela|sinon)\b|それ|これ|その",
    re.IGNORECASE,
)
_PRONOUN = re.compile(r"\b(?:it|they|them|those|these|ihn|ihnen)\b", re.IGNORECASE)

_MIN_STATUS_PROBABILITY = 0.6
_MIN_FACT_STEMS = 2
_MAX_TITLE_CHARACTERS = 80
_MAX_CHUNK_BYTES = 4000  # of the sentences in one request, so that they fit the context window
_CONTINUATION = SentenceLabel("more")

type LabelledClaim = tuple[Claim, list[SentenceLabel]]  # a label for each sentence


def is_hedged(sentence: Sentence) -> bool:
    """A hedge inside a condition, as in "if it seems stuck", does not count."""
    text = sentence.text
    return any(not _OPEN_CONDITION.search(text[: hedge.start()]) for hedge in _HEDGE.finditer(text))


def depends_on_previous(sentence: Sentence) -> bool:
    """Return whether `sentence` opens with a pronoun or a connective, and so has no meaning alone."""
    return sentence.kind == "prose" and bool(_BACK_REFERENCE.match(sentence.text))


def may_refer_back(sentence: Sentence) -> bool:
    """Return whether a pronoun anywhere in `sentence` could dangle without the sentence before it."""
    return depends_on_previous(sentence) or bool(_PRONOUN.search(sentence.text))


@dataclass(frozen=True, eq=False)
class Claim:
    note: Note  # with the fields that apply to this claim
    markdown: str  # the text that the offsets of `sentences` refer to
    sentences: tuple[Sentence, ...]
    headings: tuple[str, ...] = ()  # those above it that affect its meaning
    title: str = ""  # the writer's or the model's
    is_transient: bool = False  # two independent answers say that it is only progress
    may_be_transient: bool = False  # one of the two says so
    is_verbatim: bool = False  # splitting it would lose a word
    forget_request: str | None = None  # what it asks to have forgotten

    @property
    def is_prose(self) -> bool:
        """Only prose can be split, or spliced into another entry."""
        return not self.is_verbatim and all(sentence.kind == "prose" for sentence in self.sentences)

    @property
    def body(self) -> str:
        """Its sentences, with the writer's own spacing between adjacent ones."""
        if not self.is_prose or not self.sentences:
            return self.markdown
        body, previous_end = "", self.sentences[0].start
        for sentence in self.sentences:
            gap = self.markdown[previous_end : sentence.start]
            body += (" " if gap.strip() else gap) + self.markdown[sentence.start : sentence.end]
            previous_end = sentence.end
        return body

    @property
    def text(self) -> str:
        """Its body after its headings, as in "Staging: Debug is on."."""
        if not self.headings:
            return self.body
        separator = " " if self.sentences and self.sentences[0].kind == "prose" else "\n"
        return f"{': '.join(self.headings)}:{separator}{self.body}"

    @property
    def confidence(self) -> Confidence:
        """The writer's, or else that of the first sentence."""
        if self.note.confidence:
            return self.note.confidence
        return "HUNCH" if self.sentences and is_hedged(self.sentences[0]) else "OBSERVED"

    @property
    def date(self) -> str:
        return self.note.captured[:10]

    @property
    def display_title(self) -> str:
        return self.title or build_opening_title(self.text)

    def with_sentences(self, sentences: Iterable[Sentence]) -> Claim:
        return replace(self, sentences=tuple(sentences))

    def to_note(self, claim_id: str) -> Note:
        """Return the form in which the log stores the claim, so that it can be retried alone."""
        heading = ": ".join(self.headings)
        return replace(self.note, id=claim_id, text=self.text, heading=heading, headings=self.headings, is_claim=True)


class Segmenter:
    """The two steps use different prompts. Run each for all notes in turn, so that Ollama reuses its prefix."""

    def __init__(self, chat: ChatModel | None, notes: Sequence[Note], memory: Memory) -> None:
        self._chat = chat
        self._memory = memory
        self._notes = {note.id: extract_note_fields(note) for note in notes}
        self._segments = {note.id: split_segments(note) for note in self._notes.values()}
        self._summary_files = {
            note.origin for note in notes if not note.is_claim and any(map(is_under_progress, self._segments[note.id]))
        }

    def label_note(self, note: Note) -> list[LabelledClaim]:
        """Return each segment that the writer set apart as one claim, with the model's labels."""
        note = self._notes[note.id]
        labelled_claims = []
        for segment in self._segments[note.id]:
            headings = segment.headings
            if not note.is_claim:
                headings = get_scope_headings(segment, is_in_summary=note.origin in self._summary_files)
            claim = Claim(note, segment.markdown, tuple(split_sentences(segment.markdown)), headings)
            labelled_claims.append((claim, self._label_sentences(claim, segment)))
        return labelled_claims

    def split_claims(self, labelled_claims: list[LabelledClaim]) -> list[Claim]:
        """Return claims that hold every sentence of one note, in order. What is transient is a claim too."""
        note = labelled_claims[0][0].note
        all_status = all(label.kind == "status" for _, labels in labelled_claims for label in labels)
        may_skip = not (note.is_forced or note.name or (all_status and _has_stated_fields(note)))
        claims = [*self._split_claim(claim, labels, may_skip=may_skip) for claim, labels in labelled_claims]
        if not _has_every_word(claims, note):
            claims = [Claim(note, note.text, tuple(split_sentences(note.text)), note.headings, is_verbatim=True)]
        leading_claim = next((claim for claim in claims if not claim.is_transient), claims[0])
        bare_note = replace(note, why="", how_to_apply="", check="", title="", description="")
        claims = [claim if claim is leading_claim else replace(claim, note=bare_note) for claim in claims]
        return [self._move_heading_to_topic(replace(claim, title=_choose_title(claim))) for claim in claims]

    def _label_sentences(self, claim: Claim, segment: Segment) -> list[SentenceLabel]:
        texts = [sentence.text for sentence in claim.sentences]
        if not self._chat or claim.note.title or not texts:
            return [_CONTINUATION] * len(texts)
        headings = segment.headings[-2:]
        if not claim.is_prose:  # a list or code stays whole, so only its title is needed
            (label,) = label_sentences(self._chat, headings, [truncate_text(claim.body, 300)])
            return [SentenceLabel("fact", label.title)] + [_CONTINUATION] * (len(texts) - 1)
        longest_bytes = max(len(text.encode()) for text in texts)
        chunk_size = min(MAX_SEGMENT_SENTENCES, max(1, _MAX_CHUNK_BYTES // longest_bytes))
        return [*label_sentences(self._chat, headings, chunk) for chunk in batched(texts, chunk_size, strict=False)]

    def _split_claim(self, unsplit: Claim, labels: list[SentenceLabel], *, may_skip: bool) -> list[Claim]:
        if not unsplit.is_prose or not unsplit.sentences:
            return [replace(unsplit, title=labels[0].title if labels else "")]
        note = unsplit.note
        is_indivisible = any((note.is_claim, note.why, note.how_to_apply, note.check, note.replaces))
        transient_flags = self._find_transient(unsplit.sentences, labels) if may_skip else [False] * len(labels)
        claims: list[Claim] = []
        fact_index: int | None = None  # of the last claim that is neither transient nor a request to forget
        for sentence, label, is_transient in zip(unsplit.sentences, labels, transient_flags, strict=True):
            request = parse_forget_request(sentence.text)
            starts_fact = label.kind == "fact" and not is_indivisible and not depends_on_previous(sentence)
            index: int | None  # of the claim that the sentence joins
            if request:
                index = None
            elif claims and claims[-1].forget_request and (is_transient or _is_uninformative(sentence)):
                index = -1
            elif is_transient:
                index = -1 if claims and claims[-1].is_transient else None
            elif fact_index is not None and starts_fact and not _needs_continuation(claims[fact_index]):
                index = None
            else:
                index = fact_index
            if index is None:
                index = len(claims)
                claims.append(replace(unsplit, sentences=(), is_transient=is_transient, may_be_transient=may_skip))
            claim = claims[index]
            claims[index] = replace(
                claim,
                sentences=(*claim.sentences, sentence),
                title=claim.title or label.title,
                may_be_transient=claim.may_be_transient and label.kind == "status",
                forget_request=claim.forget_request or request or None,
            )
            if not is_transient and not claims[index].forget_request:
                fact_index = index
        return claims

    def _find_transient(self, sentences: Sequence[Sentence], labels: list[SentenceLabel]) -> list[bool]:
        """A sentence is transient only if it is labelled so, or continues one that is, and a second question agrees."""
        flags: list[bool] = []
        for position, (sentence, label) in enumerate(zip(sentences, labels, strict=True), 1):
            is_status = label.kind == "status" and (label.probability or 1) >= _MIN_STATUS_PROBABILITY
            is_candidate = is_status or (label.kind == "more" and bool(flags) and flags[-1])
            is_transient = False
            if self._chat and is_candidate and fits_in_prompt(sentence.text):
                is_transient = not is_lasting(self._chat, sentence.text)
            flags.append(is_transient)
            log.info("sentence.read", sentence=position, label=label.kind, transient=is_transient)
        for index in reversed(range(1, len(flags))):
            if not flags[index] and may_refer_back(sentences[index]):
                flags[index - 1] = False
        return flags

    def _move_heading_to_topic(self, claim: Claim) -> Claim:
        """A heading that names a topic files the claim there, where the heading need not be repeated."""
        if not claim.note.topic and claim.headings and find_topic_path(self._memory, claim.headings[-1]):
            return replace(claim, note=replace(claim.note, topic=claim.headings[-1]), headings=claim.headings[:-1])
        return claim


def _has_every_word(claims: list[Claim], note: Note) -> bool:
    """A heading that no claim keeps is listed as left out. Any other word of the note must be in a claim."""
    lines = split_lines(fence_commands(note.text))
    headings = [item.heading.text for item in outline_note(lines, parse_blocks(lines)) if item.heading]
    text = "".join(strip_bullet(line) + "\n" for line in split_lines(note.text))
    retained_text = " ".join([*headings, *(claim.body for claim in claims)])
    return set(split_plain_words(text)) <= set(split_plain_words(retained_text))


def _choose_title(claim: Claim) -> str:
    """Return the writer's title, or the model's if it names the subject in the claim's own words, or nothing."""
    note = claim.note
    text = f"{' '.join(claim.headings)} {claim.markdown} {note.why} {note.how_to_apply}"
    if note.title:
        title = truncate_text(note.title, _MAX_TITLE_CHARACTERS)
        return match_spelling(title, text) if note.name else title  # a file name has lost its capitals
    words = [word for word in claim.title.replace("`", "").strip(' ."*').split() if not re.match(r"\W*v?\d", word)]
    title = match_spelling(drop_ungrounded_words(" ".join(words), text), text)
    return title if is_grounded(title, text) else ""


def _has_stated_fields(note: Note) -> bool:
    """A writer who gives a reason, a label or a topic means the note to last."""
    return any((note.why, note.check, note.confidence, note.topic, note.type, note.expires, note.replaces))


def _needs_continuation(claim: Claim) -> bool:
    return claim.may_be_transient or claim.sentences[-1].text.endswith(("?", "？", ":"))


def _is_uninformative(sentence: Sentence) -> bool:
    """Return whether `sentence` is no fact by itself, as "It was wrong." is not."""
    distinctive_stems = [stem for stem in split_stems(sentence.text) if not is_frequent(stem)]
    return len(distinctive_stems) < _MIN_FACT_STEMS and not find_literals(sentence.text)
