"""The tidy pass: apply lint's fixes, compare entries with each other, and regroup topics."""

import math
import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import replace
from itertools import groupby
from typing import NamedTuple

from dreamd.clock import parse_log_date
from dreamd.consolidation.budget import Budget
from dreamd.consolidation.claims import Claim
from dreamd.consolidation.clusters import VectorSpace, cluster_rows, estimate_cluster_count, find_outliers, match_seeds
from dreamd.consolidation.comparison import Comparer
from dreamd.consolidation.rejections import exclude_rejected_fixes
from dreamd.consolidation.retrieval import EntryIndex, SentenceRef
from dreamd.consolidation.schemas import Models
from dreamd.consolidation.topics import TopicNamer, build_document, name_topic
from dreamd.errors import InvalidResponseError, StaleChangeError
from dreamd.inbox.models import Note
from dreamd.lint.duplicates import have_same_scope, is_free_standing, may_merge, sort_by_strength
from dreamd.lint.entry_rules import get_age_days
from dreamd.lint.file_rules import build_crowded_finding, is_crowded, is_generated_topic
from dreamd.lint.findings import Finding
from dreamd.lint.runner import Autofix
from dreamd.memory.changes import Move, Retire, SetFields
from dreamd.memory.conflicts import Suggestion, format_conflict_marker
from dreamd.memory.index_lines import join_subjects
from dreamd.memory.models import Entry, Topic
from dreamd.memory.render import list_log_dates
from dreamd.memory.snapshot import Memory, find_topic_path, make_file_stem
from dreamd.memory.titles import build_opening_title
from dreamd.memory.top_rules import plan_pin_transfer
from dreamd.progress import Progress
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan
from dreamd.search.headings import find_inverting_heading
from dreamd.search.similarity import Embed
from dreamd.storage import Cache
from dreamd.text import normalise_text

_UNITS_PER_CLUSTER = 12
_MAX_NEW_CLUSTERS = 20  # in one pass; a cluster that is still too large is split in the next
_MAX_TITLES_FOR_NAMING = 8
_SINGLETON_GRACE_DAYS = 14  # for a topic of one entry to gain a second, before it is merged into another

type _Unit = list[Entry]  # entries that move together


class TidyResult(NamedTuple):
    plan_before_regrouping: Plan
    is_finished: bool


def add_retried_fixes(plan: Plan) -> None:
    """Add the fixes of earlier passes that the reviewer has asked to retry."""
    for decision in plan.review_state.list_retried_fixes():
        with suppress(StaleChangeError):  # its entry no longer exists
            plan.add_decision(decision)


def run_tidy_pass(
    autofix: Autofix, models: Models, budget: Budget, cache: Cache, progress: Progress, *, regroup: bool
) -> TidyResult:
    """Add decisions to `autofix.plan` until `budget` is spent. With `regroup`, regroup hand-written topics too."""
    plan = autofix.plan
    review_state, memory = plan.review_state, plan.memory
    if not _add_within_budget(plan, exclude_rejected_fixes(autofix.iter_fixes(), review_state, memory), budget):
        return TidyResult(plan, is_finished=False)

    checker = _PairChecker(autofix, models, cache)
    decisions = checker.iter_decisions(budget.has_time, progress)
    if not _add_within_budget(plan, exclude_rejected_fixes(decisions, review_state, memory), budget):
        return TidyResult(plan, is_finished=False)

    plan_before_regrouping = replace(plan, decisions=list(plan.decisions))
    regrouper = _Regrouper(autofix, models.embed, TopicNamer(models.chat, budget.has_time), include_manual=regroup)
    is_regrouped = _add_within_budget(plan, regrouper.iter_decisions(), budget)
    return TidyResult(plan_before_regrouping, is_regrouped and checker.is_finished)


def _add_within_budget(plan: Plan, decisions: Iterator[Decision], budget: Budget) -> bool:
    """Return whether all of `decisions` were added. Each is added before the next is generated."""
    for decision in decisions:
        if budget.changes_left <= 0:
            return False
        plan.add_decision(decision)
        budget.changes_left -= 1
    return True


class _PairChecker:
    """Finds entries that contradict or repeat an earlier entry."""

    def __init__(self, autofix: Autofix, models: Models, cache: Cache) -> None:
        self._autofix = autofix
        self._cache = cache
        self._index = index = EntryIndex(autofix.plan.memory, models.embed)
        self._comparer = Comparer(index, models.chat)
        entries = sorted(filter(self._is_comparable, index.entries), key=lambda entry: index.entries[entry].date)
        self._age_ranks = {entry: rank for rank, entry in enumerate(entries)}
        model_digest = models.chat.model.digest if models.chat else "no model"
        self._cache_keys = {entry: f"tidied {autofix.scope} {model_digest} {entry.id}" for entry in entries}
        self._checked_keys = cache.get_values(list(self._cache_keys.values()))
        self.is_finished = False

    def iter_decisions(self, has_time: Callable[[], bool], progress: Progress) -> Iterator[Decision]:
        """Compare each entry that no earlier pass has checked with the entries before it."""
        plan = self._autofix.plan
        logged = plan.review_state.logged_decisions.values()
        reviewed = [decision for decision in logged if decision.is_reviewed or decision.outcome == "conflict"]
        facts = [decision.fact for decision in (*reviewed, *plan.decisions)]
        compared_texts = {normalise_text(fact.text) for fact in facts if fact}
        entries = [entry for entry, key in self._cache_keys.items() if key not in self._checked_keys]
        for count, entry in enumerate(entries):
            progress("Tidying", count, len(entries))
            if not has_time():
                return
            try:
                finding = None if entry.normalised_text in compared_texts else self._check_entry(entry)
            except InvalidResponseError:
                continue
            if decision := finding and self._autofix.build_decision(finding, once=True):
                yield decision
            else:
                self._cache.put_values({self._cache_keys[entry]: b""})
        self.is_finished = True

    def _is_comparable(self, entry: Entry) -> bool:
        refs = (SentenceRef(self._index.entries[entry], sentence) for sentence in entry.sentences)
        return any(map(self._index.is_retrievable, refs)) and is_free_standing(entry) and "conflict" not in entry.fields

    def _check_entry(self, entry: Entry) -> Finding | None:
        if find_inverting_heading(entry.headings):
            return None
        claim = Claim(Note(entry.text, id=entry.id), entry.raw, tuple(entry.sentences))
        candidates = self._index.find_candidates(
            entry.sentences, lambda sentence, ref: sentence.key != ref.sentence.key and self._is_candidate(entry, ref)
        )
        for ref, sentence in candidates:
            match = self._comparer.compare_pair(claim, sentence, ref)
            earlier = ref.entry.source
            if not match or not isinstance(earlier, Entry):
                continue
            # A person approved both. Bullets are often parallel and depend on their heading, so they need confidence.
            if match.relation == "update" and (match.is_confident or (match.is_likely and entry.is_titled)):
                return self._flag_contradiction(entry, earlier, ref.sentence.text)
            if match.relation == "repeat" and match.is_confident:
                return self._retire_repeat(entry, earlier)
        return None

    def _is_candidate(self, entry: Entry, ref: SentenceRef) -> bool:
        """Return whether `ref` is in the scope of `entry`, in an entry that is older or was checked before."""
        source = ref.entry.source
        if not isinstance(source, Entry) or source is entry or source not in self._age_ranks:
            return False
        is_earlier = self._age_ranks[source] < self._age_ranks[entry] or self._cache_keys[source] in self._checked_keys
        is_inverted = find_inverting_heading(source.headings)
        return is_earlier and not is_inverted and have_same_scope(self._autofix.plan.memory, entry, source)

    def _retire_repeat(self, entry: Entry, earlier: Entry) -> Finding | None:
        """`earlier` covers all of `entry`. The converse is not known, so only `entry` can be retired."""
        weaker_entry, _ = sort_by_strength(earlier, entry)
        if weaker_entry is not entry or not may_merge(entry, earlier):
            return None
        for sentence in entry.sentences:
            self._index.remove_ref(SentenceRef(self._index.entries[entry], sentence))
        context = self._autofix.context
        change = Retire(entry.path, entry.id, f"it repeats {earlier.path}", context.today)
        message = f"{earlier.path} says the same: {earlier.text}"
        pins = plan_pin_transfer(context.memory, entry, earlier)
        return context.build_entry_finding(entry, "repeat", "warning", message, "", change, *pins)

    def _flag_contradiction(self, entry: Entry, earlier: Entry, earlier_text: str) -> Finding:
        _, stronger_entry = sort_by_strength(entry, earlier)
        suggestion: Suggestion = "new" if stronger_entry is entry else "old"
        other_path = None if earlier.path == entry.path else earlier.path
        marker = format_conflict_marker(suggestion, [earlier_text], other_path)
        change = SetFields(entry.path, entry.id, {"conflict": marker})
        message = f"it may contradict: {earlier_text}"
        return self._autofix.context.build_entry_finding(entry, "contradiction", "warning", message, "", change)


class _Regrouper:
    """Splits crowded topics, merges topics of one entry, and moves misfiled entries that no person has filed."""

    def __init__(self, autofix: Autofix, embed: Embed | None, namer: TopicNamer, *, include_manual: bool) -> None:
        """Without `include_manual`, only the topics that dreamd created and filled are changed."""
        self._autofix = autofix
        self._embed = embed
        self._namer = namer
        self._include_manual = include_manual
        logged = autofix.plan.review_state.logged_decisions.values()
        self._requested_files = {decision.file for decision in logged if decision.note and decision.note.topic}
        self._reviewed_texts = {decision.existing_text for decision in logged if decision.is_reviewed}

    @property
    def _memory(self) -> Memory:
        return self._autofix.plan.memory

    def iter_decisions(self) -> Iterator[Decision]:
        """Yield the splits, then the moves. The caller must add each to the plan before it takes the next."""
        for path in self._list_topic_paths():
            context, topic = self._autofix.context, self._memory.get_topic(path)
            finding = build_crowded_finding(context, topic)
            if not is_crowded(context, topic) or not self._autofix.is_open(finding):
                continue  # so a rejected split costs no model call
            if decision := self._autofix.build_decision(replace(finding, changes=tuple(self._plan_split(path)))):
                yield decision
        for rule, unit, path in self._find_moves():
            context, move = self._autofix.context, self._build_move([unit], path)
            finding = context.build_entry_finding(unit[0], rule, "info", f"it fits {path} better", "", move)
            if decision := self._autofix.build_decision(finding, once=True):
                yield decision

    def _list_topic_paths(self) -> list[str]:
        return [topic.path for topic in self._memory.iter_topics() if self._may_regroup(topic)]

    def _may_regroup(self, topic: Topic) -> bool:
        if topic.is_private or not (self._include_manual or is_generated_topic(topic)):
            return False
        return not list_log_dates(topic) and not parse_log_date(topic.path) and bool(_list_units(topic))

    def _embed_topics(self, paths: list[str]) -> tuple[VectorSpace, list[_Unit], list[list[int]]]:
        """Return a space with a row for each unit of `paths`, those units, and the rows of each path."""
        units = [*_list_units(self._memory.get_topic(path)) for path in paths]
        topic_rows = [[row for row, unit in enumerate(units) if unit[0].path == path] for path in paths]
        return VectorSpace(list(map(build_document, units)), self._embed), units, topic_rows

    def _find_moves(self) -> Iterator[tuple[str, _Unit, str]]:
        """Yield the lint rule, the unit and the target path of each move between existing topics."""
        paths = self._list_topic_paths()
        if len(paths) < 2:
            return
        space, units, seeds = self._embed_topics(paths)
        merged_indexes: set[int] = set()  # of the topics that a singleton has left or joined
        for index, rows in enumerate(seeds):
            if len(rows) == 1 and index not in merged_indexes and self._is_old_singleton(units[rows[0]]):
                excluded_indexes = merged_indexes | {index}
                open_seeds = [[] if other in excluded_indexes else seed for other, seed in enumerate(seeds)]
                for target_index in match_seeds(space, open_seeds, rows).values():
                    merged_indexes |= {index, target_index}
                    yield "sliver", units[rows[0]], paths[target_index]
        for row, source_index, target_index in find_outliers(space, seeds):
            if merged_indexes.isdisjoint((source_index, target_index)) and self._may_move(units[row][0]):
                yield "misfiled", units[row], paths[target_index]

    def _is_old_singleton(self, unit: _Unit) -> bool:
        entry = unit[0]
        if not len(unit) == len(self._memory.list_entries(entry.path)) == 1 or not self._may_move(entry):
            return False
        return get_age_days(entry, self._autofix.context.today) > _SINGLETON_GRACE_DAYS

    def _may_move(self, entry: Entry) -> bool:
        is_pinned = (
            self._memory.get_repo_path(entry.path) in self._requested_files or entry.text in self._reviewed_texts
        )
        return entry.format == "section" and not is_pinned and "conflict" not in entry.fields

    def _plan_split(self, crowded_path: str) -> list[Move]:
        """Move each cluster of `crowded_path` to another generated topic, or to a new one."""
        other_paths = [path for path in self._list_topic_paths() if path != crowded_path]
        paths = [path for path in other_paths if is_generated_topic(self._memory.get_topic(path))]
        space, units, (*seeds, rows) = self._embed_topics([*paths, crowded_path])
        new_cluster_count = min(math.ceil(len(rows) / _UNITS_PER_CLUSTER), _MAX_NEW_CLUSTERS) + 1
        max_clusters = max(estimate_cluster_count(len(units)), len(seeds) + new_cluster_count)
        moves: list[Move] = []
        for seed_index, members in sorted(cluster_rows(space, seeds, rows, max_clusters), key=lambda pair: pair[1]):
            cluster = [units[row] for row in members]
            if seed_index is None:
                move = replace(self._plan_named_move(cluster), after=moves[-1].target_path if moves else "")
            else:
                move = self._build_move(cluster, paths[seed_index])
            if move.target_path != crowded_path:
                moves.append(move)
        return moves

    def _plan_named_move(self, cluster: list[_Unit]) -> Move:
        """Name `cluster`, and move it to the topic of that name, which may be the one that it is in."""
        memory = self._memory
        titles = [unit[0].heading or build_opening_title(unit[0].text) for unit in cluster[:_MAX_TITLES_FOR_NAMING]]
        name = name_topic(titles, self._namer.suggest_topics(titles, {}))
        new_path = posixpath.join(posixpath.dirname(cluster[0][0].path), f"{make_file_stem(name)}.md")
        path = find_topic_path(memory, name) or memory.find_free_path(new_path)
        has_titles = all(entry.format == "section" for unit in cluster for entry in unit)
        description = "" if has_titles else join_subjects(titles)
        purpose = "" if path in memory.files else self._namer.describe_purposes([name]).get(name, "")
        return replace(self._build_move(cluster, path), title=name, description=description, purpose=purpose)

    def _build_move(self, units: list[_Unit], target_path: str) -> Move:
        ids, today = tuple(entry.id for unit in units for entry in unit), self._autofix.context.today
        return Move(units[0][0].path, ids, target_path, title="", description="", date="", close_date=today)


def _list_units(topic: Topic) -> list[_Unit]:
    """Return what can move by itself: a titled entry, or all entries under one heading unless they include a table."""
    groups = groupby(topic.entries, key=lambda entry: entry.start if entry.is_titled else entry.heading)
    return [unit for _, group in groups if _is_movable(unit := list(group))]


def _is_movable(unit: _Unit) -> bool:
    # No heading may be above the unit, apart from the one that moves with it.
    is_top_level = len(unit[0].headings) == (0 if unit[0].is_titled else 1)
    return is_top_level and all(entry.format not in ("row", "file") and not entry.is_sensitive for entry in unit)
