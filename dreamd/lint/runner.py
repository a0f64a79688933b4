"""Run the lint rules, and turn their automatic fixes into decisions."""

from collections.abc import Iterator
from copy import replace
from itertools import count

from dreamd import clock
from dreamd.errors import StaleChangeError
from dreamd.lint import file_rules
from dreamd.lint.entry_rules import lint_entries
from dreamd.lint.findings import Finding, LintContext, RepoFiles
from dreamd.lint.index_rules import lint_index, lint_instruction_files, lint_top_rules
from dreamd.memory.apply import apply_changes
from dreamd.memory.snapshot import Memory
from dreamd.project import Project
from dreamd.review.models import Decision
from dreamd.review.proposal import Plan
from dreamd.text import make_short_id

_MIN_FIXES_PER_PASS = 5
_MAX_ROUNDS = 5
# In the order in which their fixes can be applied: encodings, entries, whole files, then the index.
_LINTERS = (
    file_rules.find_unreadable_files,
    file_rules.find_legacy_encodings,
    lint_entries,
    file_rules.lint_topics,
    lint_index,
    lint_top_rules,
    lint_instruction_files,
)


def build_lint_context(project: Project, memory: Memory, commit: str | None) -> LintContext:
    return LintContext(memory, RepoFiles(project.git, commit), project.repo_settings, project.inbox, clock.get_today())


def lint_memory(context: LintContext) -> list[Finding]:
    return [*linter(context) for linter in _LINTERS]


class Autofix:
    def __init__(self, project: Project, plan: Plan) -> None:
        self.plan = plan
        self.scope = make_short_id(project.common_directory)
        self._initial_context = build_lint_context(project, plan.memory, plan.review_state.start_commit)

    @property
    def context(self) -> LintContext:
        """The context for the plan's current memory."""
        return replace(self._initial_context, memory=self.plan.memory)

    def is_due(self) -> bool:
        context = self._initial_context
        for topic in filter(file_rules.is_generated_topic, context.memory.iter_topics()):
            if file_rules.is_crowded(context, topic) and self.is_open(file_rules.build_crowded_finding(context, topic)):
                return True
        fixable = [finding for finding in lint_memory(context) if self.build_decision(finding)]
        is_urgent = any(finding.severity == "error" or finding.rule == "outdated-line" for finding in fixable)
        return is_urgent or len(fixable) >= _MIN_FIXES_PER_PASS

    def add_urgent_fixes(self) -> None:
        """Add the fixes that do not wait for a tidy pass: conversions to UTF-8, and outdated top rules."""
        for linter in (file_rules.find_legacy_encodings, lint_top_rules):
            for finding in linter(self.context):
                if decision := self.build_decision(finding):
                    self.plan.add_decision(decision)

    def iter_fixes(self) -> Iterator[Decision]:
        """Yield each fix. The caller adds it to the plan before it requests the next."""
        # One fix can require another or make another stale, so repeat until the memory is unchanged.
        for _ in range(_MAX_ROUNDS):
            linted_memory = self.plan.memory
            for finding in lint_memory(self.context):
                if not self._is_stale(finding, linted_memory) and (decision := self.build_decision(finding)):
                    yield decision
            if self.plan.memory is linted_memory:
                return

    def build_decision(self, finding: Finding, *, once: bool = False) -> Decision | None:
        """Return the fix for `finding`, unless it has none, no longer applies, or was proposed and not approved."""
        if not finding.changes or not self.is_open(finding, once=once):
            return None
        try:
            apply_changes(self.plan.memory, finding.changes)
        except StaleChangeError:
            return None
        return self._get_next_decision(finding, once=once)

    def is_open(self, finding: Finding, *, once: bool = False) -> bool:
        """Return whether the fix for `finding` has yet to be proposed."""
        decision_id = self._get_next_decision(finding, once=once).id
        if any(decision.id == decision_id for decision in self.plan.decisions):
            return False
        is_pending = self.plan.review_state.get_note_state(decision_id) == "pending"
        return is_pending or any(requeued.id == decision_id for requeued in self.plan.requeued)

    def _is_stale(self, finding: Finding, linted_memory: Memory) -> bool:
        """Return whether `finding` fixes a whole file that has changed since `linted_memory`."""
        if finding.entry or not finding.changes or finding.rule in ("dead-link", "unlisted-topic"):
            return False
        path = finding.changes[0].path
        return linted_memory.files.get(path) != self.plan.memory.files.get(path)

    def _get_next_decision(self, finding: Finding, *, once: bool) -> Decision:
        # A finding can recur after its fix was merged, but a promotion that a person undid must not.
        if once or finding.rule == "check-passes":
            return finding.to_decision()
        decisions = map(finding.to_decision, count())
        get_state = self.plan.review_state.get_note_state
        return next(decision for decision in decisions if get_state(decision.id) != "settled")
