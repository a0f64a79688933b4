"""Finds the standing instructions, corrections and preferences in the messages that a person typed to an agent."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from dreamd.consolidation.schemas import MAX_SEGMENT_SENTENCES, MessageLabel, is_lesson, label_message
from dreamd.llm.chat import ChatModel
from dreamd.llm.prompts import fits_in_prompt
from dreamd.markdown.sentences import split_sentences


def extract_lessons(chat: ChatModel, messages: list[str]) -> list[list[str]]:
    """Return the lessons in each of `messages`, verbatim. Raise InvalidResponseError if a response is unusable."""
    # Each question is asked for all messages before the next one, so that the server reuses the prompt's prefix.
    chunks = [(index, chunk) for index, message in enumerate(messages) for chunk in _split_chunks(message)]
    labels_by_chunk = [label_message(chat, chunk) for _, chunk in chunks]
    lessons: list[list[str]] = [[] for _ in messages]
    for (index, chunk), labels in zip(chunks, labels_by_chunk, strict=True):
        # Each rule is confirmed alone, since the model often labels a task next to a rule "always" too.
        confirmed_labels: list[MessageLabel] = [
            "once" if label == "always" and not is_lesson(chat, sentence) else label
            for label, sentence in zip(labels, chunk, strict=True)
        ]
        lessons[index] += _join_rules(confirmed_labels, chunk)
    return lessons


def _join_rules(labels: list[MessageLabel], sentences: list[str]) -> Iterator[str]:
    """Yield each run of `sentences` that consists of rules and their details."""
    for _, group in groupby(zip(labels, sentences, strict=True), lambda pair: pair[0] in ("always", "detail")):
        run_labels, run_sentences = zip(*group, strict=True)
        text = "".join(run_sentences).strip()
        if "always" in run_labels and not text.endswith((":", "：")):  # what a colon introduced was pasted, and is gone
            yield text


def _split_chunks(message: str) -> Iterator[list[str]]:
    """Yield runs of consecutive sentences that each fit in one prompt. A sentence too long for a prompt is left out."""
    # A list or a code block stays with the sentence before it: without "Never:", an item would say the opposite.
    starts = [sentence.start for sentence in split_sentences(message)[1:] if sentence.kind == "prose"]
    chunk: list[str] = []
    for start, end in pairwise([0, *starts, len(message)]):
        sentence = message[start:end]
        if chunk and (len(chunk) == MAX_SEGMENT_SENTENCES or not fits_in_prompt("".join(chunk) + sentence)):
            yield chunk
            chunk = []
        if sentence.strip() and fits_in_prompt(sentence):
            chunk.append(sentence)
    if chunk:
        yield chunk
