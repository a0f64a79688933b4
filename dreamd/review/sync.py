"""Synchronises the review branch and the log with the inboxes and with the remote."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from dreamd.errors import BusyError, DreamdError
from dreamd.git.history import is_ancestor, list_commits
from dreamd.git.objects import read_refs, resolve_commit, update_refs
from dreamd.git.remote import fetch_refs, get_push_url, list_remote_refs, push_refs
from dreamd.inbox.ingest import IngestResult, ingest_notes
from dreamd.inbox.store import NoteStore
from dreamd.project import Project
from dreamd.review.commit_message import format_pull_request_body
from dreamd.review.event_log import FETCHED_LOGS_PREFIX, create_event, read_events, write_events
from dreamd.review.journal import has_interrupted_ref_moves, move_refs, recover_ref_moves
from dreamd.review.models import format_outcome_counts
from dreamd.review.proposal import BranchInUseError, require_free_branch
from dreamd.review.state import ReviewState
from dreamd.review.withdrawal import apply_withdrawals
from dreamd.storage import hold_lock
lazy from dreamd.git.pull_requests import Forge

_REMOTE_LOGS_PREFIX = "refs/dreamd/logs"  # on the remote, where each user's branch has its own log
_INCOMING_REF = "refs/dreamd/remote/incoming"


def sync_inbox(project: Project) -> tuple[IngestResult, ReviewState]:
    """Ingest the inboxes, and remove withdrawn notes from the branch and the log. The caller holds `run_lock`."""
    recover_ref_moves(project)
    ingest_result = ingest_notes(project)
    return ingest_result, apply_withdrawals(ReviewState(project), ingest_result)


def load_state_for_reading(project: Project) -> tuple[IngestResult, ReviewState]:
    """`sync_inbox` for a read-only command, which neither waits for `run_lock` nor fails on a branch in use."""
    ingest_result, review_state = ingest_notes(project), ReviewState(project)
    if review_state.ids_to_withdraw or has_interrupted_ref_moves(project):
        with suppress(BusyError, BranchInUseError), hold_lock(project.run_lock, "dreamd"):
            return sync_inbox(project)
    return ingest_result, review_state


@contextmanager
def lock_review_branch(project: Project, owner: str, *, wait: bool = False) -> Iterator[ReviewState]:
    """Hold `run_lock` as `owner`, pull, and yield the current state. Push if the block succeeds."""
    with hold_lock(project.run_lock, owner, wait=wait):
        pull_branch(project)
        _, review_state = sync_inbox(project)
        yield review_state
        push_branch(project)


def pull_branch(project: Project) -> None:
    """Fetch the base, and adopt the changes that people or other clones made to the remote branch and log."""
    recover_ref_moves(project)
    if not project.registration.push:
        return
    git, remote, branch_ref = project.git, _get_remote(project), f"refs/heads/{project.branch}"
    upstream_ref = git.get_config(f"branch.{project.base}.merge") or f"refs/heads/{project.base}"
    remote_log_ref, log_tracking_ref = _get_remote_log_ref(project), _get_tracking_ref(project, "log")
    refspecs = {
        upstream_ref: f"refs/remotes/{remote}/{upstream_ref.removeprefix('refs/heads/')}",
        branch_ref: _INCOMING_REF,
        remote_log_ref: log_tracking_ref,
    }
    remote_refs = list_remote_refs(git, remote, list(refspecs))
    if upstream_ref not in remote_refs:
        raise DreamdError(f"{remote} has no branch {project.base}.", "Push it, or turn push off.")
    tracked_log_tip = resolve_commit(git, log_tracking_ref)
    refspecs = {source: target for source, target in refspecs.items() if source in remote_refs}
    fetch_refs(git, remote, refspecs | {f"{_REMOTE_LOGS_PREFIX}/*": f"{FETCHED_LOGS_PREFIX}/*"})
    if remote_log_ref in remote_refs:
        _rebase_log(project, tracked_log_tip)
    elif tracked_log_tip:
        update_refs(git, {log_tracking_ref: (tracked_log_tip, None)})

    review_state = ReviewState(project)
    remote_tip = review_state.refs.get(_INCOMING_REF) if branch_ref in remote_refs else None
    review_state = _adopt_remote_tip(review_state, remote_tip)
    if remote_tip and project.registration.pull_request:
        # Closing the pull request is a rejection, even if its branch is not deleted.
        is_closed = _create_forge(project).was_closed(project.branch, remote_tip)
        if is_closed and review_state.tip == remote_tip and review_state.proposed_ids:
            require_free_branch(review_state)
            update_refs(git, {branch_ref: (remote_tip, None)})


def push_branch(project: Project) -> str | None:
    """Push the branch and the log. Return the URL of the pull request, if the project uses one."""
    if not project.registration.push:
        return None
    review_state, git = ReviewState(project), project.git
    tracking_ref, log_tracking_ref = _get_tracking_ref(project, "branch"), _get_tracking_ref(project, "log")
    tip, tracked_tip = review_state.tip, review_state.refs.get(tracking_ref)
    if tip and tip != tracked_tip:
        unpushed_commits = list_commits(git, tip, [review_state.upstream_tip, tracked_tip])
        if not review_state.generated_commits.issuperset(unpushed_commits):
            raise DreamdError(
                f"{project.branch} has commits that you have not pushed, and dreamd publishes only its own.",
                f"Run `git push {_get_remote(project)} {project.branch}`.",
            )
    branch_move, log_move = (tracked_tip, tip), (review_state.refs.get(log_tracking_ref), review_state.log_tip)
    moves = {review_state.branch_ref: branch_move, _get_remote_log_ref(project): log_move}
    if moves := {ref: (old, new) for ref, (old, new) in moves.items() if old != new}:
        push_refs(git, _get_remote(project), moves)
        update_refs(git, {tracking_ref: branch_move, log_tracking_ref: log_move})
    if not (project.registration.pull_request and review_state.proposed_ids):
        return None
    title, body = (
        f"dream: {format_outcome_counts(review_state.proposal)}",
        format_pull_request_body(review_state.proposal),
    )
    return _create_forge(project).publish_request(project.branch, project.base, title, body)


def _adopt_remote_tip(review_state: ReviewState, remote_tip: str | None) -> ReviewState:
    """Move the branch to `remote_tip`, unless that is unchanged or the branch contains it. Return the new state."""
    project, git, tip = review_state.project, review_state.git, review_state.tip
    tracking_ref = _get_tracking_ref(project, "branch")
    tracked_tip = review_state.refs.get(tracking_ref)
    targets = {tracking_ref: remote_tip}
    if remote_tip in (tracked_tip, tip) or (tip and remote_tip and is_ancestor(git, remote_tip, tip)):
        return move_refs(review_state, targets)
    require_free_branch(review_state)
    targets[review_state.branch_ref] = remote_tip
    if tip and tip != tracked_tip:
        local_commits = list_commits(git, tip, [tracked_tip, remote_tip, review_state.upstream_tip])
        if not review_state.generated_commits.issuperset(local_commits):
            raise BranchInUseError(
                f"{project.branch} has changed both here and on the remote.", "Reconcile the two with git."
            )
        # A decision that was never pushed cannot have been rejected on the remote.
        pushed_ids = {*review_state.read_unmerged_ids(tracked_tip), *review_state.read_unmerged_ids(remote_tip)}
        unpushed_ids = tuple(decision_id for decision_id in review_state.proposed_ids if decision_id not in pushed_ids)
        targets[project.log_ref] = write_events(git, review_state.log_tip, [create_event(requeued_ids=unpushed_ids)])
    return move_refs(review_state, targets)


def _rebase_log(project: Project, previous_remote_tip: str | None) -> None:
    """Put this clone's unpushed events on top of the fetched log. Withdrawing a note rewrites either side."""
    git, refs = project.git, read_refs(project.git)
    local_tip, remote_tip = refs.get(project.log_ref), refs.get(_get_tracking_ref(project, "log"))
    if not remote_tip or (local_tip and is_ancestor(git, remote_tip, local_tip)):
        return
    if local_tip and remote_tip == previous_remote_tip and NoteStore(project).load_withdrawals():
        return
    pushed_commits = {event.commit for event in read_events(git, remote_tip) if event.commit}
    local_events = read_events(git, local_tip, [remote_tip, previous_remote_tip])
    unpushed_events = [event for event in local_events if event.commit not in pushed_commits]
    update_refs(git, {project.log_ref: (local_tip, write_events(git, remote_tip, unpushed_events))})


def _get_tracking_ref(project: Project, name: Literal["branch", "log"]) -> str:
    """Return the local ref that records the remote's branch or log as of the last fetch or push."""
    return f"refs/dreamd/remote/{name}{project.suffix}"


def _get_remote_log_ref(project: Project) -> str:
    return f"{_REMOTE_LOGS_PREFIX}/{project.branch.removeprefix('dream/')}"


def _get_remote(project: Project) -> str:
    return project.git.get_config(f"branch.{project.base}.remote") or "origin"


def _create_forge(project: Project) -> Forge:
    git, remote = project.git, _get_remote(project)
    # Both URLs are passed, since `insteadOf` can expand a short name or substitute a local mirror.
    return Forge(project.root, get_push_url(git, remote), git.get_config(f"remote.{remote}.url"))
