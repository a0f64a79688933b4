"""The questions that the chat model is asked, one for each template, and the schemas of its responses."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, defstruct, structs

from dreamd.llm.chat import ChatModel
from dreamd.search.similarity import Embedder

# Some servers sort a schema's keys, so each key that must be written first also sorts first. No two labels start
# with the same token, so that the probability of a label is that of its first token.
MAX_SEGMENT_SENTENCES = 9  # "10" would sort before "2"
_SentenceLabel = Annotated[str, Meta(pattern=r'^(fact: [^"\\]+|more|status)$')]
_FirstLabel = Annotated[str, Meta(pattern=r'^(fact: [^"\\]+|status)$')]
MessageLabel = Literal["always", "once", "question", "detail"]
_TOKENS_PER_ITEM = 60
_COMPARISON_TOKENS = 250


class SentenceLabel(NamedTuple):
    kind: str  # "fact", "more" or "status"
    title: str = ""
    probability: float | None = None


class Comparison(NamedTuple):
    old_subject: str
    old_value: str
    new_subject: str
    new_value: str
    relation: Literal["separate", "outdates", "repeats"]
    probability: float | None


class _ComparisonResponse(Struct):
    """A pattern for "SUBJECT = VALUE" would make a model that omits the sign run on until it is cut off."""

    earlier: str
    later: str
    relation: Literal["separate", "outdates", "repeats"]


class _LastingResponse(Struct):
    kind: Literal["rule", "diary"]


class _LessonResponse(Struct):
    about: Literal["habit", "feature", "bug", "errand"]


def label_sentences(chat: ChatModel, headings: Sequence[str], sentences: Sequence[str]) -> list[SentenceLabel]:
    lines = [f"# {heading}" for heading in headings] + _number_lines(sentences)
    response_type = _define_numbered_type([_FirstLabel] + [_SentenceLabel] * (len(sentences) - 1))
    response = chat.ask("segment", {"lines": lines}, response_type, _TOKENS_PER_ITEM * len(sentences))
    labels = []
    for number, label in enumerate(structs.astuple(response.value), 1):
        kind, _, title = label.partition(": ")
        labels.append(SentenceLabel(kind, title, response.get_probability(str(number))))
    return labels


def compare_statements(chat: ChatModel, old: str, new: str) -> Comparison:
    response = chat.ask("compare", {"old": old, "new": new}, _ComparisonResponse, _COMPARISON_TOKENS)
    old_subject, _, old_value = response.value.earlier.replace(": ", "=").partition("=")
    new_subject, _, new_value = response.value.later.replace(": ", "=").partition("=")
    probability = response.get_probability("relation")
    return Comparison(old_subject, old_value, new_subject, new_value, response.value.relation, probability)


def is_lasting(chat: ChatModel, sentence: str) -> bool:
    return chat.ask("lasting", {"new": sentence}, _LastingResponse, _TOKENS_PER_ITEM).value.kind == "rule"


def label_message(chat: ChatModel, sentences: Sequence[str]) -> list[MessageLabel]:
    """Return a label for each of `sentences`, which a person typed to an agent."""
    response_type = _define_numbered_type([MessageLabel] * len(sentences))
    response = chat.ask(
        "message", {"lines": _number_lines(sentences)}, response_type, _TOKENS_PER_ITEM * len(sentences)
    )
    return list(structs.astuple(response.value))


def is_lesson(chat: ChatModel, text: str) -> bool:
    return chat.ask("lesson", {"text": text}, _LessonResponse, _TOKENS_PER_ITEM).value.about == "habit"


def choose_topics(chat: ChatModel, topics: Sequence[str], titles: Sequence[str]) -> list[str]:
    """Return a topic name for each of `titles`."""
    return _ask_for_each(chat, "topics", titles, topics=topics)


def describe_topics(chat: ChatModel, names: Sequence[str]) -> list[str]:
    """Return the task for which to open each topic. Shown a topic's titles too, a model only repeats them."""
    return _ask_for_each(chat, "describe", names)


def _ask_for_each(chat: ChatModel, template_name: str, texts: Sequence[str], **variables: Sequence[str]) -> list[str]:
    response_type = _define_numbered_type([str] * len(texts))
    variables["lines"] = _number_lines(texts)
    return list(structs.astuple(chat.ask(template_name, variables, response_type, _TOKENS_PER_ITEM * len(texts)).value))


def _number_lines(texts: Sequence[str]) -> list[str]:
    return [f"{number}. {text}" for number, text in enumerate(texts, 1)]


def _define_numbered_type(value_types: Sequence[Any]) -> type[Struct]:
    """Return an object type with a required key for each number. Unlike an array's length, every server enforces it."""
    keys = {f"item_{number}": str(number) for number in range(1, len(value_types) + 1)}
    return defstruct("Numbered", list(zip(keys, value_types, strict=True)), rename=keys)


class Models(NamedTuple):
    """Both are None under --no-model."""

    chat: ChatModel | None = None
    embed: Embedder | None = None
