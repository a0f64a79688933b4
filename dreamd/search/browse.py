"""Lists and reads topics for `show` and the MCP server."""

from collections import Counter
from dataclasses import dataclass

from dreamd.memory.snapshot import Memory, normalise_name
from dreamd.project import Project
from dreamd.search.records import has_expired
lazy from dreamd.git.history import get_last_change_dates
lazy from dreamd.memory.top_rules import find_outdated_rules


@dataclass(frozen=True)
class TopicSummary:
    file: str
    title: str
    preview: str
    entries: int
    confidence: dict[str, int]
    updated: str


def summarise_topics(project: Project, memory: Memory) -> list[TopicSummary]:
    change_dates = get_last_change_dates(project.git, project.get_approved_tip() or "HEAD", project.memory_directory)

    def summarise_topic(path: str) -> TopicSummary:
        entries, file = memory.list_entries(path), memory.get_repo_path(path)
        shareable_texts = (entry.text for entry in entries if not entry.is_sensitive)
        return TopicSummary(
            file=file,
            title=memory.get_topic(path).shareable_title,
            preview=memory.get_shareable_description(path) or next(shareable_texts, ""),
            entries=len(entries),
            confidence=dict(Counter[str](entry.confidence for entry in entries if entry.confidence)),
            updated=change_dates.get(file, ""),
        )

    return [
        summarise_topic(path) for path in memory.live_paths if path != memory.index_path or memory.list_entries(path)
    ]


def find_file_path(memory: Memory, name: str) -> str | None:
    """Return the path of the file whose path or file name is `name`, or else of the topic with that title."""
    key = normalise_name(name.removeprefix(f"{memory.directory}/"))
    if not key:
        return None
    for path in (*memory.live_paths, *memory.files):
        if key in (normalise_name(path), normalise_name(path.rpartition("/")[2])):
            return path
    return next((topic.path for topic in memory.iter_topics() if key == normalise_name(topic.title)), None)


def get_shareable_text(memory: Memory, path: str) -> str:
    """Return the file at `path` for an agent, without private lines, secrets and outdated top rules."""
    topic = memory.get_topic(path)
    if topic.is_private:
        return "This topic is private."
    hidden_lines = set(topic.sensitive_lines)
    if path == memory.index_path and memory.index and memory.index.top_rules:
        # A top rule copies its entry, which a person may have corrected or marked private since.
        hidden_lines |= {*range(rule.start, rule.end) for rule in find_outdated_rules(memory)}
    lines = ["" if index in hidden_lines else line for index, line in enumerate(topic.lines)]
    if "expires" in topic.source.text.lower():  # avoids parsing the entries of most files
        for entry in topic.entries:
            if not entry.is_sensitive and has_expired(entry.fields.get("expires")):  # an agent may not know the date
                index = entry.field_spans["expires"][0]
                lines[index] = f"{lines[index].rstrip()} (expired)\n"
    return "".join(lines)
