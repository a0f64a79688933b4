"""The `review`, `approve`, `reject` and `retry` commands."""

import signal
import sys
from pathlib import Path

import click

from dreamd.cli import output
from dreamd.cli.options import (
    format_command,
    json_option,
    location_options,
    lock_current_review_branch,
    open_current_project,
)
lazy from dreamd.cli.all_memories import run_on_all_memories
lazy from dreamd.git.history import diff_commits
lazy from dreamd.project import open_project_at_root
lazy from dreamd.review.approval import (
    approve_proposal,
    mark_reviewed,
    reject_decisions,
    require_proposal,
    retry_claims,
)
lazy from dreamd.review.commit_message import format_overview, format_pending_count, list_index_warnings
lazy from dreamd.review.models import compute_fingerprint, count_pending_decisions, format_outcome_counts, load_bookmark
lazy from dreamd.review.state import ReviewState, resolve_ids
lazy from dreamd.review.sync import load_state_for_reading, sync_inbox
lazy from dreamd.review.withdrawal import list_notices
lazy from dreamd.storage import get_lock_owner, hold_lock
lazy from dreamd.text import format_count
lazy from dreamd.tui.app import ReviewApp
lazy from dreamd.tui.state import ReviewSession

_NO_PROPOSAL_MESSAGE = "Nothing is waiting for review."


@click.command("review")
@click.option("--all", "all_memories", is_flag=True, help="Review each registered memory that has a proposal.")
@json_option
@location_options
def review_proposal(all_memories: bool, as_json: bool) -> None:
    """Review the proposal, and approve it.

    It opens on an overview, with the items that need a decision first. Enter applies the suggested action, a accepts
    every item that needs no decision, y approves, and ? lists the other keys. Without a terminal, it prints the
    overview and the diff.

    \b
    Example:
      dreamd review
      dreamd review --all
    """
    if all_memories:
        _review_all_memories(as_json=as_json)
    elif as_json:
        output.print_json(_serialise_proposal(_load_current_state()))
    else:
        _show_proposal(_load_current_state())


@click.command("approve")
@location_options
def merge_proposal() -> None:
    """Merge the proposal into the base branch.

    It works from any branch, and never overwrites uncommitted edits. A plain git merge produces the same files. Unlike
    approve, it also merges the history of manual edits on the review branch.

    \b
    Example:
      dreamd approve
    """
    project = open_current_project()
    with hold_lock(project.run_lock, "dreamd approve"):
        ingest_result, review_state = sync_inbox(project)
        output.print_warnings(*list_notices(ingest_result, review_state))
        summary = format_outcome_counts(review_state.proposal)
        commit = approve_proposal(review_state)
    output.print_text(f"Approved: {summary}. {project.base} is at {commit[:7]}.")
    if project.registration.push:
        output.print_text(f"Push {project.base} to share it.")


@click.command("reject")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@location_options
def reject_claims(ids: tuple[str, ...]) -> None:
    """Reject the whole proposal, or some of its claims.

    A note's id selects all of its claims, and an id such as 3f9a1c2e.2 selects one. A rejected claim is not proposed
    again until you retry it. Deleting the review branch has the same effect.

    \b
    Example:
      dreamd reject 3f9a1c2e
    """
    with lock_current_review_branch() as review_state:
        require_proposal(review_state)
        rejected_ids = resolve_ids(ids, review_state.proposed_ids, "waiting for review") or review_state.proposed_ids
        summary = format_count(len(rejected_ids), "claim")
        requeued = reject_decisions(review_state, ids)
    output.print_text(f"Rejected {summary}. `{format_command('retry')}` brings rejected claims back.")
    if requeued:
        output.print_text(f"Pending again, since they rested on that: {', '.join(claim.id for claim in requeued)}.")


@click.command("retry")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@location_options
def requeue_claims(ids: tuple[str, ...]) -> None:
    """Make rejected claims pending again.

    Without an ID, it retries all of them. The id of a claim that was wrongly dropped or undone works too, and that
    claim is not dropped again.

    \b
    Example:
      dreamd retry 3f9a1c2e
    """
    with lock_current_review_branch() as review_state:
        retried = retry_claims(review_state, ids)
    if retried:
        output.print_text(f"{format_count(len(retried), 'claim')} will be in the next dream.")
    else:
        output.print_text("Nothing has been rejected.")


def _review_all_memories(*, as_json: bool) -> None:
    has_quit = False

    def review_memory(root: Path) -> dict[str, object] | None:
        nonlocal has_quit
        if has_quit:
            return None
        _, review_state = load_state_for_reading(open_project_at_root(root))
        if not review_state.proposed_ids:
            return None
        if as_json:
            return _serialise_proposal(review_state)
        has_quit = not _offer_proposal(root, review_state)
        return {}

    if not run_on_all_memories(review_memory, as_json=as_json) and not as_json:
        output.print_text(_NO_PROPOSAL_MESSAGE)


def _offer_proposal(root: Path, review_state: ReviewState) -> bool:
    """Show the proposal of the memory at `root`, on a terminal after a prompt. Return False if the user quits."""
    output.print_memory_heading(root)
    answer = "y"
    if output.is_interactive():
        pending_summary = format_pending_count(count_pending_decisions(review_state.project, review_state.proposal))
        output.print_text(f"{format_outcome_counts(review_state.proposal)}. {pending_summary}.")
        choices = click.Choice(["y", "n", "q"], case_sensitive=False)
        answer = click.prompt("Review it? y: yes, n: skip, q: quit", "y", type=choices, show_choices=False)
        review_state = _load_current_state()  # a run may have changed the proposal during the prompt
    if answer == "y":
        _show_proposal(review_state)
    output.print_text()
    return answer != "q"


def _load_current_state() -> ReviewState:
    return load_state_for_reading(open_current_project())[1]


def _show_proposal(review_state: ReviewState) -> None:
    if output.is_interactive():
        _run_tui(review_state, " ".join(_list_warnings(review_state)))
    elif diff := _start_printed_review(review_state):
        output.print_text(f"{format_overview(review_state.proposal, output.get_width())}\n")
        output.print_diff(diff)
        output.print_text(
            f"\nLand it with `{format_command('approve')}`, or refuse with `{format_command('reject [ID...]')}`."
        )
    else:
        output.print_text(_NO_PROPOSAL_MESSAGE)


def _serialise_proposal(review_state: ReviewState) -> dict[str, object]:
    notes = [output.serialise_decision(decision) for decision in review_state.proposal]
    return {"branch": review_state.project.branch, "notes": notes, "diff": _start_printed_review(review_state)}


def _start_printed_review(review_state: ReviewState) -> str:
    """Print the warnings, mark the proposal as reviewed, and return its diff for the caller to print."""
    output.print_warnings(*_list_warnings(review_state))
    tip = review_state.tip if review_state.proposed_ids else None
    diff = diff_commits(review_state.git, review_state.fork_commit, tip) if tip else ""
    mark_reviewed(review_state)
    return diff


def _list_warnings(review_state: ReviewState) -> list[str]:
    tip = review_state.tip
    return list_index_warnings(review_state.project.load_memory(tip)) if tip and review_state.proposed_ids else []


def _run_tui(review_state: ReviewState, warning: str) -> None:
    """Run the interactive review and save its choices. Approve only if the user has accepted the saved proposal."""
    project, session = review_state.project, ReviewSession(review_state)
    if not session.items:
        output.print_text(_NO_PROPOSAL_MESSAGE)
        return
    # Exit through SystemExit, so that the choices are saved when the terminal is closed.
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(129))
    try:
        should_approve = ReviewApp(session, warning).run()
    finally:
        if get_lock_owner(project.run_lock):
            output.print_warnings("Your picks are saved as soon as the running dream has ended.")
        saved_state = session.save_choices()
    accepted_fingerprints = load_bookmark(project).accepted
    is_all_accepted = accepted_fingerprints.issuperset(map(compute_fingerprint, saved_state.proposal))
    command = format_command("review")
    if not saved_state.proposed_ids:
        output.print_text("Nothing is left to approve.")
    elif not should_approve:
        pending_summary = format_pending_count(count_pending_decisions(project, saved_state.proposal))
        output.print_text(f"Your picks are saved. {pending_summary}. Go on with `{command}`.")
    elif is_all_accepted and not session.has_unseen_commit:
        click.get_current_context().invoke(merge_proposal)
    else:
        output.print_text(f"The proposal changed during your review. Your picks are saved: run `{command}` again.")
