"""Keeps the words that a reviewer removed, in review or with git, out of generated titles, paths and history."""

import posixpath
from collections.abc import Iterable, Sequence

from msgspec.structs import replace  # mypy cannot apply copy.replace to the union `Change`

from dreamd.git.history import list_authors
from dreamd.git.objects import merge_trees, read_blobs, write_commit, write_tree
from dreamd.inbox.ingest import IngestResult
from dreamd.markdown.escaping import escape_inline, escape_link_text
from dreamd.markdown.fields import normalise_field_name
from dreamd.memory.changes import Add, Change, Fact, Rename
from dreamd.memory.edit import set_fields
from dreamd.memory.index_lines import (
    add_index_line,
    describe_entries,
    has_generated_line,
    parse_purpose,
    remove_index_line,
    replace_in_index_line,
)
from dreamd.memory.models import TYPES, Topic
from dreamd.memory.move import apply_rename
from dreamd.memory.render import format_yaml_value
from dreamd.memory.snapshot import Memory, is_archive_path, make_file_stem
from dreamd.memory.titles import build_opening_title, describe_fact, extract_subject
from dreamd.memory.top_rules import GENERATED_HEADINGS, follow_pinned_entries
from dreamd.review.commit_message import format_squash_message
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan
from dreamd.review.receipts import redact_receipt
from dreamd.review.state import ReviewState
from dreamd.text import split_plain_words

_MIN_TRUNCATED_WORD_LENGTH = 8


class RemovedWords:
    """The words that occur in `old_texts` and not in `new_texts`."""

    def __init__(self, old_texts: Iterable[str], new_texts: Iterable[str]) -> None:
        self._retained = set(split_plain_words("\n".join(new_texts)))
        self._removed = set(split_plain_words("\n".join(old_texts))) - self._retained

    def occur_in(self, text: str) -> bool:
        words = set(split_plain_words(text)) - self._retained
        # A title or a file name truncates a long word.
        prefixes = tuple(word for word in words if len(word) >= _MIN_TRUNCATED_WORD_LENGTH)
        return bool(words & self._removed) or any(word.startswith(prefixes) for word in self._removed)


def redact_quotations(retained: Sequence[Decision], proposal: Sequence[Decision]) -> list[Decision]:
    """Keep the commit message from quoting words that `proposal` wrote and its `retained` decisions do not."""
    removed = _find_removed_words(proposal, retained)
    redacted = []
    for decision in retained:
        decision = replace(decision, omitted=tuple(text for text in decision.omitted if not removed.occur_in(text)))
        # A dropped claim, such as a progress report, can repeat words of another claim's fact.
        if decision.note and not decision.changes and removed.occur_in(f"{decision.note.text} {decision.note.why}"):
            decision = replace(decision, is_rejected=True)
        redacted.append(decision)
    return redacted


def redact_topic_names(retained: Sequence[Decision], proposal: Sequence[Decision], memory: Memory) -> list[Decision]:
    """Rename each new topic that is named after words that `proposal` wrote and its `retained` decisions do not."""
    removed = _find_removed_words(proposal, retained)
    titles = {change.path: change.title for change in _list_additions(proposal) if change.title}
    renames: dict[str, Rename] = {}
    for addition in _list_additions(retained):
        path = addition.path
        if path not in titles or path in memory.files or path in renames:
            continue
        if removed.occur_in(f"{path.removesuffix('.md')} {titles[path]}"):
            reserved_paths = [rename.target_path for rename in renames.values()]
            renames[path] = _plan_rename(memory, path, addition.fact.text, reserved_paths)
        else:
            renames[path] = Rename(path, path, titles[path])  # the claim that had the title may have been dropped

    def retarget_change(change: Change) -> Change:
        if not (rename := renames.get(change.path)):
            return change
        if isinstance(change, Add):
            purpose = "" if removed.occur_in(change.purpose) else change.purpose
            change = replace(change, title=rename.title, purpose=purpose)
        return replace(change, path=rename.target_path)

    files = {memory.get_repo_path(path): memory.get_repo_path(rename.target_path) for path, rename in renames.items()}
    return [
        replace(
            decision,
            changes=tuple(map(retarget_change, decision.changes)),
            file=decision.file and files.get(decision.file, decision.file),
        )
        for decision in retained
    ]


def merge_manual_edits(plan: Plan, tip: str, ingest_result: IngestResult) -> str | None:
    """Return the tree of the revised `plan` with the edits that people made up to `tip`, or None if they conflict."""
    review_state, git = plan.review_state, plan.review_state.git

    def write_scratch_commit(tree: str, *parents: str) -> str:
        return write_commit(git, tree, parents, "scratch", signed=False)

    original = Plan.from_commit(review_state, review_state.fork_commit)
    original.replay_decisions(review_state.proposal)
    merge_base = write_scratch_commit(remove_new_receipts(review_state, original.write_tree(ingest_result)))
    edited = write_scratch_commit(remove_new_receipts(review_state, tip), merge_base)
    return merge_trees(git, edited, write_scratch_commit(plan.write_tree(ingest_result), merge_base))


def squash_edited_branch(review_state: ReviewState, tree: str, decisions: Sequence[Decision]) -> str:
    """Commit the redacted `tree` directly on `fork_commit`, since the branch's history has the text that people cut."""
    git, fork_commit = review_state.git, review_state.fork_commit
    message = format_squash_message(decisions, list_authors(git, review_state.branch_ref, fork_commit))
    return write_commit(git, redact_tree(review_state, tree), [fork_commit], message)


def redact_tree(review_state: ReviewState, tree: str) -> str:
    """Return the manually edited `tree` with the removed words taken out of all text that dreamd generated."""
    base, edited = review_state.load_branch_memory(review_state.fork_commit), review_state.load_branch_memory(tree)
    plan = Plan(review_state, review_state.fork_commit, base, base)
    plan.replay_decisions(review_state.proposal)
    memory = _redact_memory(edited, base, plan.memory, review_state.proposal)
    files = {memory.get_repo_path(path): data for path, data in memory.diff_files(edited).items()}
    allowed_paths = {memory.get_repo_path(path) for path in (*memory.files, *base.files)}
    receipts = _find_new_receipts(review_state, tree)
    for path, receipt in zip(receipts, read_blobs(review_state.git, list(receipts.values())), strict=True):
        files[path] = redact_receipt(receipt, allowed_paths)
    return write_tree(review_state.git, tree, files)


def remove_new_receipts(review_state: ReviewState, tree: str) -> str:
    return write_tree(review_state.git, tree, dict.fromkeys(_find_new_receipts(review_state, tree)))


def _find_new_receipts(review_state: ReviewState, tree: str) -> dict[str, str]:
    """Return the blob id, by path, of each receipt in `tree` that `fork_commit` does not have."""
    directory = review_state.branch_directory
    old_names = set(map(posixpath.basename, review_state.find_receipts(review_state.fork_commit, directory)))
    receipts = review_state.find_receipts(tree, directory)
    return {path: sha for path, sha in receipts.items() if posixpath.basename(path) not in old_names}


def _find_removed_words(proposal: Sequence[Decision], retained: Sequence[Decision]) -> RemovedWords:
    topics = [decision.note.topic for decision in retained if decision.note]
    return RemovedWords(_list_written_texts(proposal), [*_list_written_texts(retained), *topics])


def _list_written_texts(decisions: Sequence[Decision]) -> list[str]:
    facts = [decision.fact for decision in decisions if decision.fact]
    return [*(fact.text, fact.why, fact.how_to_apply, fact.check, fact.source) for fact in facts]


def _list_additions(decisions: Sequence[Decision]) -> list[Add]:
    return [change for decision in decisions for change in decision.changes if isinstance(change, Add)]


def _plan_rename(memory: Memory, path: str, text: str, reserved_paths: Sequence[str] = ()) -> Rename:
    """Name the topic at `path` after the subject of `text`. It keeps its directory and its type prefix."""
    subject = extract_subject(text) or "notes"
    directory, file_name = posixpath.split(path)
    prefix = next((f"{note_type}_" for note_type in TYPES if file_name.startswith(f"{note_type}_")), "")
    new_path = posixpath.join(directory, f"{prefix}{make_file_stem(subject)}.md")
    return Rename(path, memory.find_free_path(new_path, reserved_paths), subject[:1].upper() + subject[1:])


def _redact_memory(memory: Memory, base: Memory, proposed: Memory, proposal: Sequence[Decision]) -> Memory:
    """Redact the manually edited `memory`. `proposed` is `base` after `proposal`, without the manual edits."""
    paths = [path for path in memory.diff_files(base) if path in memory.live_paths]
    retained_texts = [decision.note.topic for decision in proposal if decision.note]
    for entry in [*memory.list_entries(path) for path in paths]:
        retained_texts += [entry.text, *(entry.fields.get(name, "") for name in ("why", "how_to_apply", "check"))]
    removed = RemovedWords(_list_written_texts(proposal), retained_texts)
    for path in paths:
        memory = _redact_topic(memory, path, _get_line_set(proposed, path) - _get_line_set(base, path), removed)
    for path in proposed.diff_files(base):
        if path != memory.index_path and not is_archive_path(path):
            memory = _redact_index_entry(memory, path, base, proposed, removed)
    for path in paths:
        if path in proposed.files and path not in base.files and removed.occur_in(path.removesuffix(".md")):
            memory = apply_rename(memory, _plan_rename(memory, path, _get_first_text(memory.get_topic(path))))
    return follow_pinned_entries(proposed, memory)


def _redact_topic(memory: Memory, path: str, generated_lines: set[str], removed: RemovedWords) -> Memory:
    """Regenerate or clear each heading and field that is in `generated_lines` and has a removed word."""
    topic = memory.get_topic(path)
    for index, (old_value, new_line) in _regenerate_title_lines(topic).items():
        if topic.lines[index] in generated_lines and removed.occur_in(old_value):
            memory = memory.replace_file(path, memory.get_topic(path).splice_lines(index, index + 1, [new_line]))
    for entry in reversed(memory.list_entries(path)):
        for name in ("conflict", "description"):
            if name in entry.field_spans and topic.lines[entry.field_spans[name][0]] in generated_lines:
                quotation = entry.fields[name].rpartition("”")[0].partition("“")[2]
                if removed.occur_in(quotation or entry.fields[name]):
                    memory = set_fields(memory, entry, {name: ""})
    return memory


def _regenerate_title_lines(topic: Topic) -> dict[int, tuple[str, str]]:
    """Return the current value and a regenerated line for each heading and front matter title, by line index."""
    lines = {}
    for heading in topic.headings:
        if topic.lines[heading.start].rstrip() in GENERATED_HEADINGS:
            continue
        title = escape_inline(build_opening_title(_get_first_text(topic, heading.start)))
        lines[heading.start] = heading.text, f"{'#' * heading.level} {title}"
    title = build_opening_title(_get_first_text(topic))
    stem = make_file_stem(title)
    new_values = {"description": _describe_record(topic), "title": title, "name": stem, "id": stem}
    for index, key, value in topic.front_matter_lines:
        if (name := normalise_field_name(key)) in new_values:
            lines[index] = value, f"{topic.lines[index].partition(':')[0]}: {format_yaml_value(new_values[name])}"
    return lines


def _redact_index_entry(memory: Memory, path: str, base: Memory, proposed: Memory, removed: RemovedWords) -> Memory:
    """Update the index entry for `path` to match its edited topic, unless a person wrote that index entry."""
    lines, base_lines, proposed_lines = (_get_index_lines(version, path) for version in (memory, base, proposed))
    if path not in memory.files and not base_lines:
        return _delete_index_lines(memory, proposed_lines)
    if not memory.index or not lines or lines == base_lines or lines != proposed_lines:
        return memory
    is_generated = has_generated_line(proposed, path)
    if not is_generated and not removed.occur_in("".join(lines).replace(".md", "")):
        return memory
    if base_lines and not is_generated:  # an update put a removed word into a person's line, so restore that line
        file, index_entry = memory.index.file, memory.index.entries_by_path[path]
        restored_lines = [line.rstrip("\r\n") for line in base_lines]
        return memory.replace_file(file.path, file.splice_lines(index_entry.start, index_entry.end, restored_lines))

    topic, old_description = memory.get_topic(path), memory.get_description(path)
    title, purpose = build_opening_title(_get_first_text(topic)), parse_purpose(old_description)
    if not base_lines and topic.is_record:
        return add_index_line(remove_index_line(memory, path), path, title, _describe_record(topic))
    fallback = topic.title if base_lines else extract_subject(title)
    description = describe_entries(memory.list_entries(path), "" if removed.occur_in(purpose) else purpose) or fallback
    if base_lines or topic.title == proposed.get_topic(path).title:
        return replace_in_index_line(memory, path, old_description, escape_link_text(description))
    return add_index_line(remove_index_line(memory, path), path, topic.title, description)


def _delete_index_lines(memory: Memory, lines: list[str]) -> Memory:
    """Delete `lines` from the index by their text, since the entry of a deleted file cannot be looked up by path."""
    for line in lines:
        if memory.index and line in (file := memory.index.file).lines:
            line_index = file.lines.index(line)
            memory = memory.replace_file(file.path, file.splice_lines(line_index, line_index + 1, []))
    return memory


def _get_index_lines(memory: Memory, path: str) -> list[str]:
    if memory.index and (index_entry := memory.index.entries_by_path.get(path)):
        return memory.index.file.lines[index_entry.start : index_entry.end]
    return []


def _get_line_set(memory: Memory, path: str) -> set[str]:
    return set(memory.get_topic(path).lines) if path in memory.files else set()


def _get_first_text(topic: Topic, start: int = 0) -> str:
    """Return the text of the first entry at or after the line index `start`."""
    return next((entry.text for entry in topic.entries if entry.end > start), "")


def _describe_record(topic: Topic) -> str:
    text = _get_first_text(topic)
    confidence = topic.entries[0].confidence if topic.entries else None
    return describe_fact(Fact(text, build_opening_title(text), "", confidence or "OBSERVED"))
