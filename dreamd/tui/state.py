"""The state of one review: the choices, their undo history and the selection. Only `save_choices` writes."""

import copy
from contextlib import suppress

from dreamd.errors import DreamdError, StaleChangeError
from dreamd.inbox.ingest import ingest_notes
from dreamd.memory.changes import Add, Fact, Pin
from dreamd.memory.snapshot import Memory
from dreamd.memory.top_rules import get_entry_to_pin
from dreamd.review.approval import mark_reviewed, revise_proposal
from dreamd.review.models import Bookmark, Decision, compute_fingerprint, load_bookmark, save_bookmark
from dreamd.review.proposal import commit_plan, start_plan
from dreamd.review.revision import retarget_pin
from dreamd.review.state import ReviewState
from dreamd.review.sync import lock_review_branch
from dreamd.tui.items import Action, Choice, Item, build_items

_SECTION_ORDER = ("conflicts", "replacements", "doubts", "additions", "upkeep", "left out", "still marked")


class ReviewSession:
    """Holds no lock until it saves, so that a review left open does not block a scheduled run."""

    def __init__(self, review_state: ReviewState) -> None:
        self.review_state = review_state
        self.has_unseen_commit = False  # whether a person committed to the branch during the review
        self._proposal = review_state.proposal
        self._memory = self._approved_memory = review_state.project.load_memory(review_state.start_commit)
        if review_state.proposed_ids and review_state.fork_commit != review_state.start_commit:
            self._memory = review_state.load_branch_memory(review_state.fork_commit)
        self._memory.generated_line_keys = review_state.generated_line_keys
        bookmark = load_bookmark(review_state.project)
        accepted = [decision for decision in self._proposal if compute_fingerprint(decision) in bookmark.accepted]
        self._choices = {decision.id: Choice("accept") for decision in accepted}
        self._undo_stack: list[tuple[dict[str, Choice], str]] = []
        self.items = self._build_items(self._choices)
        self._selected_id = bookmark.selected_id
        if self.items and self.selected.id != bookmark.selected_id:
            self._select_next_open_item()

    @property
    def selected(self) -> Item:
        return next((item for item in self.items if item.id == self._selected_id), self.items[0])

    @property
    def pending_decision_count(self) -> int:
        return sum(item.needs_decision for item in self.items)

    @property
    def open_plain_items(self) -> list[Item]:
        """The items that are not accepted yet, and need no individual decision."""
        return [item for item in self.items if item.is_open and not item.needs_decision]

    @property
    def is_finished(self) -> bool:
        return not any(item.is_open for item in self.items)

    def move_selection(self, offset: int) -> None:
        index = self.items.index(self.selected) + offset
        self._selected_id = self.items[max(0, min(index, len(self.items) - 1))].id

    def choose_action(self, action: Action) -> None:
        item = self.selected
        has_two_sides = item.conflict_marker or (item.decision and item.decision.outcome == "replaced")
        if action == "old" and not (item.conflict_target or item.section == "replacements"):
            action = "drop"
        if action in ("new", "both") and not has_two_sides:
            raise DreamdError("Only a conflict or a replacement has an old and a new side.")
        if action == "both" and item.decision and not item.has_fact:
            raise DreamdError("It only retires words, so there is no second side to keep.")
        if action == "drop" and item.is_left_out:
            action = "accept"  # it is left out already
        self._set_choices({item.id: copy.replace(item.choice, action=action)})
        self._select_next_open_item()

    def accept_plain_items(self) -> None:
        if not self.open_plain_items:
            raise DreamdError("All that needs no decision is accepted already.")
        self._set_choices({item.id: copy.replace(item.choice, action="accept") for item in self.open_plain_items})
        if not self.selected.is_open:
            self._select_next_open_item()

    def restore_item(self) -> None:
        item = self.selected
        if item.is_discarded:
            self._set_choices({item.id: copy.replace(item.choice, action=None)})
            return
        if not item.is_left_out:
            raise DreamdError("Only what was left out or dropped can be restored.")
        self._set_choices({item.id: Choice("accept", is_restored=True)})
        if self.selected.is_left_out:
            self.undo_choice()
            raise DreamdError("Memory has those words already, or they state no fact to file.")

    def toggle_pin(self) -> None:
        item, item_count = self.selected, len(self.items)
        self._set_choices({item.id: copy.replace(item.choice, is_pinned=not item.choice.is_pinned)})
        if not item.choice.is_pinned and len(self.items) == item_count:
            self.undo_choice()
            raise DreamdError("This item leaves no entry in memory, so there is nothing to pin.")

    def require_fact(self) -> Fact:
        decision = self.selected.decision
        if decision and decision.edited_text:
            raise DreamdError("Run `dreamd edit` on the entry again to change this edit.")
        if decision is None or decision.fact is None:
            raise DreamdError("This item adds no text, so there is nothing to edit.")
        return decision.fact

    def require_movable(self) -> None:
        self.require_fact()
        if (decision := self.selected.decision) and not isinstance(decision.changes[0], Add):
            raise DreamdError("This item changes an existing entry. Use `dreamd move` to move that entry.")

    def set_text(self, text: str) -> None:
        self._set_choices({self.selected.id: copy.replace(self.selected.choice, text=text)})

    def set_title(self, title: str) -> None:
        self._set_choices({self.selected.id: copy.replace(self.selected.choice, title=title)})

    def set_topic(self, topic: str) -> None:
        self._set_choices({self.selected.id: copy.replace(self.selected.choice, topic=topic)})

    def list_topic_paths(self) -> list[str]:
        """Return the approved topics and those that the proposal creates."""
        proposed_paths = [item.decision.changes[0].path for item in self.items if item.decision and item.has_fact]
        return sorted({*self._memory.topic_paths, *proposed_paths})

    def undo_choice(self) -> None:
        if not self._undo_stack:
            raise DreamdError("There is nothing to undo.")
        self._choices, self._selected_id = self._undo_stack.pop()
        self.items = self._build_items(self._choices)

    def save_choices(self) -> ReviewState:
        """Rewrite the branch, so that every way of approving it honours the choices. Return the new state."""
        project = self.review_state.project
        state = ReviewState(project)
        self.has_unseen_commit = state.tip != self.review_state.tip and state.edited_tip is not None
        self._rewrite_branch()
        state = ReviewState(project)
        # Saving can remove a dropped word from a topic's name, which changes the other decisions on that topic.
        decided_keys = {_get_content_key(item.result) for item in self.items if item.result and item.choice.action}
        accepted = [decision for decision in state.proposal if _get_content_key(decision) in decided_keys]
        save_bookmark(project, Bookmark(frozenset(map(compute_fingerprint, accepted)), self._selected_id))
        shown_keys = {_get_content_key(item.result) for item in self.items if item.result}
        unseen_ids = [decision.id for decision in state.proposal if _get_content_key(decision) not in shown_keys]
        mark_reviewed(state, [*unseen_ids, "commit"] if self.has_unseen_commit else unseen_ids)
        return state

    def _rewrite_branch(self) -> None:
        project = self.review_state.project
        results = {item.id: item.result for item in self.items if item.decision}
        changed = [decision for decision in self._proposal if results[decision.id] != decision]
        proposed_ids = {decision.id for decision in self._proposal}
        new_decisions = [item.result for item in self.items if item.result and item.id not in proposed_ids]
        new_decisions.sort(key=lambda decision: isinstance(decision.changes[0], Pin))  # after conflict resolutions
        if not changed and not new_decisions:
            return
        with lock_review_branch(project, "dreamd review", wait=True) as state:
            # A run may have rewritten the branch. A choice still applies to each decision that is unchanged.
            if revisions := {decision.id: results[decision.id] for decision in changed if decision in state.proposal}:
                revise_proposal(state, revisions)
            if new_decisions:
                plan = start_plan(ReviewState(project))
                for decision in new_decisions:
                    plan.replay_decisions([_relocate_pin(decision, plan.memory)])
                commit_plan(plan, ingest_notes(project))

    def _set_choices(self, updates: dict[str, Choice]) -> None:
        """Apply `updates` as one undo step. The session is unchanged if building the items raises."""
        choices, selected_id = self._choices | updates, self.selected.id
        items = self._build_items(choices)
        # An item that was reclassified as a side effect must be reviewed again.
        old_notices = {item.id: item.notice for item in self.items}
        reclassified_ids = {item.id for item in items if item.notice != old_notices.get(item.id)} - {selected_id}
        if reopened_ids := reclassified_ids & choices.keys():
            choices |= dict.fromkeys(reopened_ids, Choice())
            items = self._build_items(choices)
        self._undo_stack.append((self._choices, selected_id))
        self._choices, self._selected_id, self.items = choices, selected_id, items

    def _build_items(self, choices: dict[str, Choice]) -> list[Item]:
        max_rule_characters = self.review_state.project.repo_settings.top_rules_characters
        items = build_items(self._proposal, self._memory, choices, self._approved_memory, max_rule_characters)
        return sorted(items, key=_get_display_order)

    def _select_next_open_item(self) -> None:
        selected = self.selected
        index = self.items.index(selected)
        rotated = self.items[index:] + self.items[:index]
        undecided = [item for item in rotated if item.choice.action is None and item.section == selected.section]
        candidates = undecided or [item for item in rotated if item.is_open] or [selected]
        self._selected_id = candidates[0].id


def _relocate_pin(decision: Decision, memory: Memory) -> Decision:
    """Saving can rename a topic whose name has a removed word, and a pin's `file` must not keep that word."""
    with suppress(StaleChangeError):  # `Plan.replay_decisions` will requeue the decision
        if isinstance(change := decision.changes[0], Pin):
            return retarget_pin(decision, get_entry_to_pin(memory, change), memory)
    return decision


def _get_content_key(decision: Decision) -> tuple[str, ...]:
    """Return the parts of `decision` that the reviewer accepts."""
    return decision.id, decision.outcome, decision.fact.text if decision.fact else "", decision.existing_text


def _get_display_order(item: Item) -> tuple[int, str]:
    file = item.decision.file if item.decision and item.section in ("additions", "upkeep") else None
    return _SECTION_ORDER.index(item.section), file or ""
