"""The reviewer's actions on a proposal: approve, reject, revise and retry."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import replace
from pathlib import Path

from dreamd.errors import DreamdError
from dreamd.git.history import is_ancestor
from dreamd.git.objects import merge_trees, update_refs, write_commit
from dreamd.inbox.ingest import ingest_notes
from dreamd.inbox.models import get_note_id
from dreamd.inbox.store import NoteStore
from dreamd.inbox.writer import delete_merged_files, update_withdrawals
from dreamd.review.commit_message import format_commit_message
from dreamd.review.event_log import create_event, write_events
from dreamd.review.journal import advance_base, recover_checkout
from dreamd.review.models import DROPPED_OUTCOMES, Decision, compute_fingerprint
from dreamd.review.proposal import commit_plan, move_branch, require_free_branch
from dreamd.review.redaction import merge_manual_edits, squash_edited_branch
from dreamd.review.revision import build_revised_plan
from dreamd.review.state import ReviewState, resolve_ids
from dreamd.storage import load_json, save_json
from dreamd.text import make_short_id

_REBUILD_HINT = "Run `dreamd run-now` to rebuild it, then review it again."
_PULL_HINT = "Pull it, then approve."


def require_proposal(review_state: ReviewState) -> str:
    """Return the branch's tip, or raise if it proposes nothing."""
    if not review_state.tip or not review_state.proposed_ids:
        raise DreamdError("Nothing is waiting for review.", "`dreamd status` shows what is pending.")
    return review_state.tip


def mark_reviewed(review_state: ReviewState, unseen_ids: Collection[str] = ()) -> None:
    """Record what the reviewer was shown, so that a later run cannot add unseen changes to an approval."""
    seen = [fingerprint for fingerprint in _list_fingerprints(review_state) if fingerprint.split()[0] not in unseen_ids]
    save_json(_get_reviewed_path(review_state), seen)


def approve_proposal(review_state: ReviewState) -> str:
    """Merge the review branch into the base, and return the base's new tip."""
    project, git, tip = review_state.project, review_state.git, require_proposal(review_state)
    base_tip, upstream_tip = review_state.base_tip, review_state.upstream_tip
    recover_checkout(project)
    require_free_branch(review_state)
    _require_reviewed(review_state)
    if review_state.needs_rebase:
        raise DreamdError(f"{project.branch} is based on commits that {project.base} no longer has.", _REBUILD_HINT)
    if not base_tip or not is_ancestor(git, review_state.fork_commit, base_tip):
        raise DreamdError(f"{project.base} is behind the commit that {project.branch} is based on.", _PULL_HINT)
    if upstream_tip and upstream_tip != base_tip and is_ancestor(git, base_tip, upstream_tip):
        raise DreamdError(f"{project.base} is behind its upstream, and would diverge from it.", _PULL_HINT)
    if review_state.edited_tip:
        tip = squash_edited_branch(review_state, tip, review_state.proposal)
    commit = tip if is_ancestor(git, base_tip, tip) else _write_merge_commit(review_state, base_tip, tip)
    advance_base(project, base_tip, commit)
    # The merge is complete. If a full disk stops the clean-up, that is harmless, and the next run finishes it.
    with suppress(DreamdError, OSError):
        _delete_branch(review_state)
        delete_merged_files(project, ingest_notes(project), ReviewState(project).merged_ids)
    return commit


def reject_decisions(review_state: ReviewState, prefixes: Sequence[str]) -> list[Decision]:
    """Reject the decisions that `prefixes` select, or all of them. Return their dependents, which are requeued."""
    require_proposal(review_state)
    recover_checkout(review_state.project)
    if prefixes:
        rejected_ids = resolve_ids(prefixes, review_state.proposed_ids, "waiting for review")
        return revise_proposal(review_state, dict.fromkeys(rejected_ids))
    _delete_branch(review_state)
    return []


def revise_proposal(review_state: ReviewState, revisions: Mapping[str, Decision | None]) -> list[Decision]:
    """Replace each decision whose id is in `revisions`, or drop it for None. Return the requeued decisions."""
    ingest_result = ingest_notes(review_state.project)
    plan = build_revised_plan(review_state, revisions)
    if review_state.edited_tip:  # a person's commits must stay, so the revision is committed on top of them
        tip, branch = require_proposal(review_state), review_state.project.branch
        tree = merge_manual_edits(plan, tip, ingest_result)
        if tree is None:
            raise DreamdError(f"A person's commit on {branch} touches the same lines.", "Edit the branch with git.")
        message = format_commit_message(plan.decisions, "Revised in review.")
        commit = write_commit(review_state.git, tree, [tip], message)
        move_branch(review_state, commit, plan.build_events(commit))
    elif plan.decisions or plan.requeued:
        commit_plan(plan, ingest_result)
    else:
        move_branch(review_state, None)
    return plan.requeued


def retry_claims(review_state: ReviewState, prefixes: Sequence[str]) -> list[str]:
    """Make the claims that `prefixes` select, or all rejected ones, pending again. Return their ids.

    A merged decision that was dropped or undone comes back under a new id, since its own is in a receipt.
    """
    project = review_state.project
    rejected_ids = [decision.id for decision in review_state.rejected_decisions]
    withdrawn_ids = [note.id for note in review_state.list_withdrawn_notes()]
    dropped = {
        decision.id: decision
        for decision in review_state.logged_decisions.values()
        if decision.id in review_state.merged_ids
        and (decision.outcome in DROPPED_OUTCOMES or decision.id in review_state.undone_ids)
    }
    candidate_ids = [*rejected_ids, *dropped, *withdrawn_ids, *review_state.proposed_elsewhere]
    claim_ids = resolve_ids(prefixes, candidate_ids, "rejected, dropped, undone or withdrawn") or rejected_ids
    update_withdrawals(project, dict.fromkeys(map(get_note_id, claim_ids)))
    requeued_ids = [claim_id for claim_id in claim_ids if claim_id not in dropped]
    # A note's id selects its dropped claims only if it has no claim to requeue, and no undone one.
    undone_ids = review_state.undone_ids
    requeued_note_ids = set(map(get_note_id, undone_ids.intersection(claim_ids).union(requeued_ids)))
    skipped_ids = {claim_id for claim_id in dropped if get_note_id(claim_id) in requeued_note_ids}
    skipped_ids -= undone_ids.union(prefixes)
    claim_ids = [claim_id for claim_id in claim_ids if claim_id not in skipped_ids]
    fixes = []
    for decision in filter(None, map(dropped.get, claim_ids)):
        new_id = make_short_id(decision.id, "retried")
        while new_id in undone_ids:  # an earlier retry was undone too
            new_id = make_short_id(new_id, "retried")
        if decision.note:
            NoteStore(project).save_note(replace(decision.note, id=new_id, is_forced=True))
        else:
            fixes.append(replace(decision, id=new_id))
    if requeued_ids or fixes:
        _log_retry(review_state, [*requeued_ids, *(fix.id for fix in fixes)], fixes)
    return claim_ids


def _log_retry(review_state: ReviewState, claim_ids: list[str], new_fixes: list[Decision]) -> None:
    git, log_tip = review_state.git, review_state.log_tip
    # Another clone's claims are not in this log, so their whole note is requeued.
    note_ids = set(map(get_note_id, review_state.proposed_elsewhere.keys() & claim_ids)).difference(claim_ids)
    events = [create_event(decisions=tuple(new_fixes))] if new_fixes else []
    events.append(create_event(requeued_ids=(*claim_ids, *note_ids), is_retry=True))
    update_refs(git, {review_state.project.log_ref: (log_tip, write_events(git, log_tip, events))})


def _write_merge_commit(review_state: ReviewState, base_tip: str, tip: str) -> str:
    project, git = review_state.project, review_state.git
    if tree := merge_trees(git, base_tip, tip):
        return write_commit(git, tree, [base_tip, tip], f"Merge branch '{project.branch}'\n")
    if review_state.edited_tip:
        fix = f"Merge {project.base} into it by hand, then approve."
    elif review_state.start_commit != base_tip:
        fix = f"Push {project.base}, which dreams start from. {_REBUILD_HINT}"
    else:
        fix = _REBUILD_HINT
    raise DreamdError(f"{project.branch} conflicts with {project.base}.", fix)


def _delete_branch(review_state: ReviewState) -> None:
    move_branch(review_state, None)
    _get_reviewed_path(review_state).unlink(missing_ok=True)


def _require_reviewed(review_state: ReviewState) -> None:
    """Raise if the proposal differs from the one that `mark_reviewed` recorded, unless that one has been merged."""
    seen = load_json(_get_reviewed_path(review_state), set[str], set())
    unmerged_ids = {fingerprint.split()[0] for fingerprint in seen} - {"commit"} - review_state.merged_ids
    if unmerged_ids and not seen.issuperset(_list_fingerprints(review_state)):
        raise DreamdError("The proposal has changed since you reviewed it.", "Run `dreamd review` again.")


def _list_fingerprints(review_state: ReviewState) -> list[str]:
    """Return one fingerprint per decision, and one for the branch's tip if a person has committed to it."""
    fingerprints = [compute_fingerprint(decision) for decision in review_state.proposal]
    if fingerprints and review_state.edited_tip:
        fingerprints.append(f"commit {review_state.edited_tip}")
    return fingerprints


def _get_reviewed_path(review_state: ReviewState) -> Path:
    return review_state.project.state_directory / "reviewed.json"
