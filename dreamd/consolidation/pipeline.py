"""One consolidation run: collect the notes, decide them, tidy the memory, commit the proposal and push it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import replace
from dataclasses import dataclass
from typing import NamedTuple

from dreamd import clock
from dreamd.consolidation.budget import Budget
from dreamd.consolidation.claims import Claim
from dreamd.consolidation.classifier import Classifier, FindRejection
from dreamd.consolidation.conversations import TIME_SHARE, LessonCollector
from dreamd.consolidation.omissions import attach_omitted_texts
from dreamd.consolidation.pins import add_pin_proposals
from dreamd.consolidation.planner import Planner
from dreamd.consolidation.policy import Classification, list_fallbacks
from dreamd.consolidation.rejections import RejectionIndex
from dreamd.consolidation.report import ModelUsage, Report, record_run
from dreamd.consolidation.schemas import Models
from dreamd.consolidation.tidy import add_retried_fixes, run_tidy_pass
from dreamd.consolidation.topics import Location, TopicAssigner, TopicNamer
from dreamd.errors import DreamdError, StaleChangeError
from dreamd.git.history import diff_commits
from dreamd.inbox.ingest import IngestResult, ingest_notes
from dreamd.inbox.models import CONVERSATION_ORIGIN, Note
from dreamd.inbox.writer import delete_merged_files
from dreamd.lint.runner import Autofix
from dreamd.llm.chat import ChatModel
from dreamd.llm.model_selection import NoEmbedderError, open_client
from dreamd.logs import log
from dreamd.memory.snapshot import Memory
from dreamd.progress import Progress, ignore_progress
from dreamd.project import Project
from dreamd.review.commit_message import list_index_warnings
from dreamd.review.models import Decision, count_pending_decisions
from dreamd.review.proposal import BranchInUseError, Plan, commit_plan, require_free_branch, start_plan
from dreamd.review.revision import refresh_generated_titles
from dreamd.review.state import ReviewState, sort_notes
from dreamd.review.sync import pull_branch, push_branch, sync_inbox
from dreamd.review.withdrawal import list_notices
from dreamd.search.similarity import Embed, Embedder
from dreamd.storage import Cache, hold_lock, open_cache


@dataclass(frozen=True)
class RunOptions:
    dry_run: bool = False
    no_model: bool = False
    tidy: bool = False
    regroup: bool = False  # tidy, and regroup hand-written topics too
    unattended: bool = False  # the scheduled run: tidy if that is due, and unload the models afterwards


class DecidedNotes(NamedTuple):
    decisions: list[Decision]
    memory: Memory  # with `decisions` applied
    deferral_reasons: dict[str, str]  # by note id


def run_consolidation(project: Project, options: RunOptions, progress: Progress = ignore_progress) -> Report:
    """Run once under the project's lock, and record the result in the run history."""
    root, report = project.registration.root, Report(project.branch)
    with hold_lock(project.run_lock, "a dream"), open_cache() as cache:
        try:
            _Run(project, options, cache, progress, report).run_steps()
        except (DreamdError, OSError) as error:
            if not options.dry_run:
                record_run(root, clock.get_now(), str(error), ok=False)
            raise
        if not options.dry_run:
            record_run(root, clock.get_now(), report.error or report.summary, ok=not report.error)
        log.info("dream.finished", commit=report.commit, decisions=len(report.decisions), calls=report.model.calls)
        return report


@dataclass(frozen=True)
class _Run:
    project: Project
    options: RunOptions
    cache: Cache
    progress: Progress
    report: Report

    def run_steps(self) -> None:
        try:
            ingest_result, review_state = self._collect_inbox()
            plan = self._start_plan(ingest_result, review_state)
            plan_before_regrouping = self._add_decisions(plan, ingest_result)
            self.report.warnings += [*plan.memory.read_errors.values(), *list_index_warnings(plan.memory)]
            if not self.options.dry_run:
                self._commit_proposal(plan, plan_before_regrouping, ingest_result)
                self._publish_proposal()
            elif plan.decisions:
                self.report.diff = diff_commits(self.project.git, plan.parent, plan.write_tree(ingest_result))
        except BranchInUseError as error:
            self.report.defer_all_notes(str(error), ReviewState(self.project).list_pending_notes())

    def _collect_inbox(self) -> tuple[IngestResult, ReviewState]:
        """Pull before ingesting, since the pull may bring a team's notes."""
        if self.options.dry_run:
            ingest_result, review_state = ingest_notes(self.project), ReviewState(self.project)
        else:
            try:
                pull_branch(self.project)
            except DreamdError:
                ingest_notes(self.project)  # store the notes even though the run fails
                raise
            ingest_result, review_state = sync_inbox(self.project)
        self.report.add_quarantined(ingest_result.quarantined)
        self.report.warnings += list_notices(ingest_result, review_state)
        return ingest_result, review_state

    def _start_plan(self, ingest_result: IngestResult, review_state: ReviewState) -> Plan:
        """Delete merged notes from the inbox first. Raise `BranchInUseError` if the review branch cannot be moved."""
        if not self.options.dry_run:
            delete_merged_files(self.project, ingest_result, review_state.merged_ids)
            require_free_branch(review_state)
            review_state = refresh_generated_titles(review_state)
        plan = start_plan(review_state)
        self.report.warnings += [
            f"Your change {stale.id} is dropped, since its entry has changed. `dreamd show {stale.id}` prints it."
            for stale in plan.requeued
            if stale.is_edit_or_undo
        ]
        return plan

    def _add_decisions(self, plan: Plan, ingest_result: IngestResult) -> Plan:
        """Add the decisions on notes to `plan`, then the tidy pass's. Return the plan without any regrouping."""
        options, replayed_count = self.options, len(plan.decisions)
        add_retried_fixes(plan)
        autofix = Autofix(self.project, plan)
        autofix.add_urgent_fixes()
        should_tidy = options.tidy or options.regroup or (options.unattended and autofix.is_due())
        plan_before_regrouping = plan
        deferral_reasons: dict[str, str] = {}
        notes, collector = list_notes_to_decide(plan, ingest_result), self._create_lesson_collector()
        if notes or should_tidy or collector:
            with self._open_models() as models:
                requeued_count = sum(bool(decision.changes) for decision in plan.requeued)
                budget = Budget(self.project.max_changes, self.project.settings.time_budget_minutes, requeued_count)
                if collector and models.chat:
                    collector.collect_lessons(models.chat, budget.start_timer(TIME_SHARE), self.progress)
                    notes = list_notes_to_decide(plan, ingest_result)
                    if options.dry_run:  # it stores no lesson, so none is among the pending notes
                        get_state = plan.review_state.get_note_state
                        notes += [note for note in collector.new_notes.values() if get_state(note.id) == "pending"]
                if notes:
                    deferral_reasons = self._add_note_decisions(plan, notes, models, budget)
                add_pin_proposals(autofix, budget)
                if should_tidy:
                    plan_before_regrouping = self._add_tidy_decisions(autofix, models, budget)
        self.report.add_decisions(plan.decisions[replayed_count:], notes, deferral_reasons)
        return plan_before_regrouping

    def _create_lesson_collector(self) -> LessonCollector | None:
        """Return None unless there is an unread message, and a model to read it."""
        if not self.project.registration.transcripts or self.options.no_model:
            return None
        collector = LessonCollector(self.project, self.report, dry_run=self.options.dry_run)
        return collector if collector.has_messages else None

    def _add_note_decisions(self, plan: Plan, notes: list[Note], models: Models, budget: Budget) -> dict[str, str]:
        """Return the reason for each deferred note, by id."""
        rejections = RejectionIndex(plan)
        decided = decide_notes(notes, plan.memory, models, rejections.find_rejection, budget, self.progress)
        return decided.deferral_reasons | rejections.add_allowed_decisions(decided.decisions, decided.memory)

    def _add_tidy_decisions(self, autofix: Autofix, models: Models, budget: Budget) -> Plan:
        result = run_tidy_pass(autofix, models, budget, self.cache, self.progress, regroup=self.options.regroup)
        if not result.is_finished:
            self.report.warnings.append("The tidy pass reached this dream's budget. The next pass does the rest.")
        return result.plan_before_regrouping

    def _commit_proposal(self, plan: Plan, plan_before_regrouping: Plan, ingest_result: IngestResult) -> None:
        """Commit any regrouping separately, so that the diff of the notes stays short."""
        review_state = commit_plan(plan_before_regrouping, ingest_result, "\n".join(self.report.warnings))
        if regrouping_decisions := plan.decisions[len(plan_before_regrouping.decisions) :]:
            regrouping_plan = start_plan(review_state)
            regrouping_plan.replay_decisions(regrouping_decisions)
            review_state = commit_plan(regrouping_plan, ingest_result)
        self.report.commit = review_state.tip if plan.decisions else None
        self.report.pending_decision_count = count_pending_decisions(self.project, review_state.proposal)

    def _publish_proposal(self) -> None:
        """Push, if the project is set to. Report a failure without raising, since the proposal is committed."""
        try:
            self.report.pull_request = push_branch(self.project)
        except DreamdError as error:
            self.report.error = f"The proposal is on {self.project.branch}, but is not published. {error}"

    @contextmanager
    def _open_models(self) -> Iterator[Models]:
        """Yield the models, and report their usage afterwards."""
        if self.options.no_model:
            yield Models()
            return
        settings, unload = self.project.settings, self.options.unattended
        with (
            open_client(settings, "completion", unload=unload) as chat_client,
            open_client(settings, "embedding", unload=unload) as embed_client,
        ):
            chat, embed = ChatModel(chat_client, settings, self.cache), None
            name = chat.model.name  # a missing model fails the run before the memory is embedded
            with suppress(NoEmbedderError):
                embed = Embedder(embed_client, settings, self.cache, self.progress)
            yield Models(chat, embed)
        self.report.model = usage = ModelUsage(name, **vars(chat.usage))
        if embed:
            usage.embedder, usage.embedded_texts = embed.model.name, embed.text_count
        if chat.invalid_count and not chat.valid_count:
            self.report.error = f"{name} gave no usable answer. Run `dreamd doctor`; its notes will wait."


def list_notes_to_decide(plan: Plan, ingest_result: IngestResult) -> list[Note]:
    """Return the pending notes, and those on the review branch that must be decided again."""
    review_state = plan.review_state
    notes = review_state.list_pending_notes()
    registration = review_state.project.registration
    if registration.push and not registration.runner:  # the team's runner decides the committed notes
        committed_ids = ingest_result.committed_ids
        notes = [note for note in notes if note.is_retried or note.id not in committed_ids]
    requeued_notes = [
        decision.note for decision in plan.requeued if decision.note and decision.id not in review_state.ids_to_withdraw
    ]
    # A backlog of old lessons must not spend the budget before the inbox's notes.
    return sorted(sort_notes([*notes, *requeued_notes]), key=lambda note: note.origin == CONVERSATION_ORIGIN)


def decide_notes(
    notes: Sequence[Note],
    memory: Memory,
    models: Models,
    find_rejection: FindRejection,
    budget: Budget,
    progress: Progress = ignore_progress,
) -> DecidedNotes:
    """Classify the claims of `notes`, assign topics to the new entries, and plan the changes to `memory`."""
    classifier = Classifier(memory, models, find_rejection, budget, progress)
    classifier.classify_notes(notes)

    progress("Filing", 0, 1)
    assigner = TopicAssigner(memory, models.embed, TopicNamer(models.chat, budget.has_time))
    locations = assigner.choose_locations(classifier.classifications.values())

    planner = Planner(memory)
    decisions = []
    for claim_id, classification in classifier.classifications.items():
        decision = _apply_with_fallbacks(planner, claim_id, classification, locations, models.embed)
        decisions.append(decision)
        log.info("claim.decided", id=claim_id, outcome=decision.outcome, file=decision.file)
    return DecidedNotes(attach_omitted_texts(decisions, notes), planner.memory, classifier.deferral_reasons)


def restore_claim(note: Note, memory: Memory) -> Decision:
    """Return the decision for a dropped claim that the reviewer wants in `memory`. It needs no model."""
    note = replace(note, is_forced=True, is_claim=True)
    return decide_notes([note], memory, Models(), lambda *_: None, Budget(max_changes=1, minutes=1)).decisions[0]


def _apply_with_fallbacks(
    planner: Planner,
    claim_id: str,
    classification: Classification,
    locations: Mapping[Claim, Location],
    embed: Embed | None,
) -> Decision:
    """Fall back if an earlier claim has changed the target, or if the splice would change adjacent text."""
    for fallback in list_fallbacks(classification):
        with suppress(StaleChangeError):
            return planner.apply_classification(claim_id, classification, locations)
        classification = fallback
        locations = TopicAssigner(planner.memory, embed, TopicNamer()).choose_locations([fallback])
    return planner.apply_classification(claim_id, classification, locations)
