"""The commands that propose a change without a model, such as `edit`, `undo`, `retire`, `pin` and `move`."""

import os

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, location_options, lock_current_review_branch
from dreamd.errors import DreamdError
lazy from dreamd.inbox.ingest import ingest_notes
lazy from dreamd.markdown.fields import Confidence
lazy from dreamd.review.commit_message import get_subject
lazy from dreamd.review.entry_edit import find_edit_target, propose_edit
lazy from dreamd.review.manual_changes import (
    merge_topics,
    move_entry,
    pin_entry,
    promote_entry,
    rename_topic,
    retire_entry,
    unpin_entry,
)
lazy from dreamd.review.proposal import commit_plan
lazy from dreamd.review.undo import plan_undo
lazy from dreamd.text import format_count, make_short_id
lazy from dreamd.tui.editor import edit_draft

_reason_option = click.option("--reason", default="", help="The reason to record with the change.")


@click.command("edit")
@click.argument("entry_id", metavar="ID")
@location_options
def edit_entry(entry_id: str) -> None:
    """Edit an approved entry in your editor, and propose the change.

    It opens the entry's markdown in $VISUAL or $EDITOR. The old text goes to the archive. If the edit cannot be
    proposed, your draft is kept, and the same command opens it again. An empty file cancels the edit.

    \b
    Example:
      dreamd edit 3f9a1c2e
    """
    # As in git, an editor that the user has set may be a script or have its own window.
    if not (output.is_interactive() or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise DreamdError("There is no terminal for an editor.", "Run it in one, or set VISUAL or EDITOR.")
    with lock_current_review_branch() as review_state:
        entry, original_text = find_edit_target(review_state, entry_id)
    # A draft of an earlier version of the entry is not reopened, since it would overwrite the changes since.
    draft_path = review_state.project.drafts_directory / f"{make_short_id(entry.id, original_text)}.md"
    try:
        text = edit_draft(draft_path, original_text)  # without the lock, so that a scheduled run is not blocked
        if not text.strip():
            output.print_text(
                f"The edit is empty, so it is cancelled. `{format_command('retire ID')}` archives an entry."
            )
        elif text.rstrip() == original_text.rstrip():
            output.print_text("The text is unchanged, so nothing new is proposed.")
        else:
            with lock_current_review_branch() as review_state:
                decision = propose_edit(review_state, entry, text)
            _print_proposed(f"to edit, in {decision.file}: {decision.existing_text}")
        draft_path.unlink(missing_ok=True)
    finally:
        if draft_path.exists():
            command = format_command(f"edit {entry.id}")
            output.print_warnings(f"Your text is kept in {draft_path}. `{command}` opens it again.")


@click.command("undo")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--dry-run", is_flag=True, help="List the changes with their ids, and propose nothing.")
@location_options
def undo_changes(ids: tuple[str, ...], dry_run: bool) -> None:
    """Propose to take back the last approved dream, or some changes.

    It restores what they archived, and skips a change whose text has changed since. An ID is that of an approved
    change, or of the entry that it wrote. What is undone is not proposed again until you retry it.

    \b
    Example:
      dreamd undo --dry-run
      dreamd undo 3f9a1c2e
    """
    with lock_current_review_branch() as review_state:
        result = plan_undo(review_state, ids)
        output.print_warnings(*(f"Skipped {key}: {reason}" for key, reason in sorted(result.skip_reasons.items())))
        if not result.decisions:
            raise DreamdError("No undo was proposed.")
        if not dry_run:
            commit_plan(result.plan, ingest_notes(review_state.project))
    count = format_count(sum(len(decision.undone_ids) for decision in result.decisions), "change")
    lines = "".join(f"\n  {decision.file}: {get_subject(decision)}" for decision in reversed(result.decisions))
    if dry_run:
        output.print_text(f"Would undo {count}:{lines}\n`{format_command('undo ID')}` proposes to undo one.")
    else:
        _print_proposed(f"to undo {count}:{lines}")


@click.command("promote")
@click.argument("entry_id", metavar="ID")
@click.option(
    "--to",
    "confidence",
    type=click.Choice(["CONFIRMED", "OBSERVED"], case_sensitive=False),
    default="CONFIRMED",
    help="Default: confirmed.",
)
@_reason_option
@location_options
def propose_promotion(entry_id: str, confidence: Confidence, reason: str) -> None:
    """Propose to raise an entry's confidence.

    \b
    Example:
      dreamd promote 3f9a1c2e --reason "Seen again in the March outage."
    """
    with lock_current_review_branch() as review_state:
        decision = promote_entry(review_state, entry_id, confidence, reason)
    _print_proposed(f"to promote, in {decision.file}: {decision.existing_text}")


@click.command("retire")
@click.argument("entry_id", metavar="ID")
@_reason_option
@location_options
def propose_retirement(entry_id: str, reason: str) -> None:
    """Propose to archive an entry.

    \b
    Example:
      dreamd retire 3f9a1c2e --reason "The old cluster is gone."
    """
    with lock_current_review_branch() as review_state:
        decision = retire_entry(review_state, entry_id, reason)
    _print_proposed(f"to retire, in {decision.file}: {decision.existing_text}")


@click.command("pin")
@click.argument("entry_id", metavar="ID")
@location_options
def propose_pin(entry_id: str) -> None:
    """Propose to list an entry under the index's Top rules.

    Every conversation loads the index, so agents see the rule without opening its topic.

    \b
    Example:
      dreamd pin 3f9a1c2e
    """
    with lock_current_review_branch() as review_state:
        decision = pin_entry(review_state, entry_id)
    _print_proposed(f"to pin, from {decision.file}: {decision.existing_text}")


@click.command("unpin")
@click.argument("entry_id", metavar="ID")
@location_options
def propose_unpin(entry_id: str) -> None:
    """Propose to remove an entry from the Top rules.

    The entry stays in its topic, and no dream proposes to pin it again.

    \b
    Example:
      dreamd unpin 3f9a1c2e
    """
    with lock_current_review_branch() as review_state:
        decision = unpin_entry(review_state, entry_id)
    _print_proposed(f"to unpin, from {decision.file}: {decision.existing_text}")


@click.command("move")
@click.argument("entry_id", metavar="ID")
@click.argument("topic")
@location_options
def propose_move(entry_id: str, topic: str) -> None:
    """Propose to move an entry to another topic, existing or new.

    \b
    Example:
      dreamd move 3f9a1c2e releases
    """
    with lock_current_review_branch() as review_state:
        decision = move_entry(review_state, entry_id, topic)
    _print_proposed(f"for {decision.file}: {decision.reason}.")


@click.group("topic")
def manage_topics() -> None:
    """Propose to rename or merge topics.

    \b
    Example:
      dreamd topic rename build "Build and release"
    """


@manage_topics.command("rename")
@click.argument("topic")
@click.argument("new_name", metavar="NAME")
@location_options
def propose_topic_rename(topic: str, new_name: str) -> None:
    """Rename a topic, and update its index line and the links to it.

    \b
    Example:
      dreamd topic rename build "Build and release"
    """
    with lock_current_review_branch() as review_state:
        decision = rename_topic(review_state, topic, new_name)
    _print_proposed(f"for {decision.file}: {decision.reason}.")


@manage_topics.command("merge")
@click.argument("topic")
@click.argument("target_topic", metavar="INTO")
@location_options
def propose_topic_merge(topic: str, target_topic: str) -> None:
    """Move all of TOPIC's entries to the topic INTO, and remove TOPIC.

    \b
    Example:
      dreamd topic merge flaky-tests testing
    """
    with lock_current_review_branch() as review_state:
        decision = merge_topics(review_state, topic, target_topic)
    _print_proposed(f"for {decision.file}: {decision.reason}.")


def _print_proposed(description: str) -> None:
    output.print_text(f"Proposed {description}\nLand it with `{format_command('review')}`.")
