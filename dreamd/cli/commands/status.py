"""The `status` command."""

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, json_option, location_options, open_current_project
lazy from dreamd.daemon.status import MemoryRow, Status, find_global_status, get_status, list_statuses
lazy from dreamd.inbox.models import Note
lazy from dreamd.llm.hosts import format_remote_notice, list_remote_hosts
lazy from dreamd.project import is_global_root
lazy from dreamd.review.commit_message import format_pending_count
lazy from dreamd.review.models import Decision
lazy from dreamd.text import format_count, truncate_text

_MAX_LIST_LINES = 10
_LABEL_WIDTH = 12


@click.command("status")
@click.option("--all", "all_memories", is_flag=True, help="Summarise every registered memory.")
@json_option
@location_options
def show_status(all_memories: bool, as_json: bool) -> None:
    """Show the state of the notes, the last run and the next run.

    \b
    Example:
      dreamd status --json
      dreamd status --all
    """
    if all_memories:
        _show_all_statuses(as_json=as_json)
        return
    project = open_current_project()
    status, global_status = get_status(project), find_global_status(project)
    global_count = len(global_status.proposed) if global_status else 0
    if as_json:
        output.print_json(_serialise_status(status) | {"global_proposed": global_count})
    else:
        _print_row("Memory", f"{project.root / project.memory_directory} on {project.base}")
        _print_notes(status)
        if global_status and global_count:
            _print_row(
                "Global", f"{global_count} proposed, {_format_review_advice(global_status, 'dreamd --global review')}"
            )
        _print_last_runs(status)
        _print_row("Next dream", _format_next_run(status))
        _print_shared_rows(status)


def _show_all_statuses(*, as_json: bool) -> None:
    rows = list_statuses()
    if as_json:
        output.print_json(list(map(_serialise_memory_row, rows)))
        return
    if not rows:
        output.print_text("No memory is registered. Run `dreamd init` in a repository.")
        return
    for row in rows:
        _print_memory_row(row)
        output.print_text()
    statuses = [row.status for row in rows if row.status]
    if proposal_count := sum(bool(status.proposed) for status in statuses):
        _print_row("Review", f"{format_count(proposal_count, 'proposal')}, for `dreamd review --all`")
    if statuses:
        _print_shared_rows(statuses[0])


def _print_memory_row(row: MemoryRow) -> None:
    output.print_memory_heading(row.root)
    if not (status := row.status):
        _print_row("Error", str(row.error), "red")
        return
    counts = {"pending": len(status.pending), "held": len(status.quarantined), "proposed": len(status.proposed)}
    summary = ", ".join(f"{count} {state}" for state, count in counts.items() if count) or "nothing"
    if status.proposed:
        summary += f". {format_pending_count(status.pending_decision_count)}."
    _print_row("Waiting", summary, "yellow" if status.proposed else None)
    _print_last_runs(status)


def _serialise_memory_row(row: MemoryRow) -> dict[str, object]:
    fields = {"repo": str(row.root), "global": is_global_root(row.root), "error": row.error}
    return fields | (_serialise_status(row.status) if row.status else {})


def _serialise_status(status: Status) -> dict[str, object]:
    project = status.project
    return {
        "repo": str(project.root),
        "memory": project.memory_directory,
        "base": project.base,
        "branch": project.branch,
        "pending": [{"id": note.id, "text": note.text} for note in status.pending],
        "held": status.quarantined,
        "proposed": list(map(output.serialise_decision, status.proposed)),
        "decisions_waiting": status.pending_decision_count,
        "rejected": list(map(output.serialise_decision, status.rejected)),
        "withdrawn": [{"id": note.id, "text": note.text} for note in status.withdrawn],
        "elsewhere": list(map(output.serialise_decision, status.proposed_elsewhere)),
        "transcripts": status.transcripts,
        "last_success": status.last_success,
        "last_error": status.last_error,
        "next_run": status.next_run,
        "remote_hosts": list_remote_hosts(project.settings),
        "daemon": bool(status.daemon_lock_owner),
        "dreaming": bool(status.run_lock_owner),
    }


def _print_notes(status: Status) -> None:
    retry_command = f"`{format_command('retry ID')}`"
    review_advice = _format_review_advice(status, format_command("review"))
    _print_list("Pending", _format_notes(status.pending), f"for the next dream or `{format_command('run-now')}`")
    _print_list("Held", [f"{note.file}: {note.reason}" for note in status.quarantined], "until you edit or delete them")
    _print_list("Proposed", _format_decisions(status.proposed), review_advice)
    _print_list("Rejected", _format_decisions(status.rejected), f"which {retry_command} brings back")
    if status.withdrawn:
        _print_list("Withdrawn", _format_notes(status.withdrawn), f"which {retry_command} brings back")
    if status.proposed_elsewhere:
        advice = f"proposed or rejected on another branch. {retry_command} takes one here"
        _print_list("Elsewhere", _format_decisions(status.proposed_elsewhere), advice)
    if counts := status.transcripts:
        text = f"{counts.changed_files} new or changed, for the next dream"
        if counts.held_messages:
            text += f". {format_count(counts.held_messages, 'message')} held: `dreamd doctor` names the files"
        _print_row("Transcripts", text)


def _print_last_runs(status: Status) -> None:
    success, error = status.last_success, status.last_error
    _print_row("Last dream", f"{success.timestamp:%Y-%m-%d %H:%M}, {success.summary}" if success else "never")
    if error and error.failure_count:  # counted since the last success
        _print_row("Last error", f"{error.timestamp:%Y-%m-%d %H:%M}, {error.summary}", "red")


def _print_shared_rows(status: Status) -> None:
    """Print the rows that are the same for every memory."""
    for host in list_remote_hosts(status.project.settings):
        _print_row("Network", format_remote_notice(host), "yellow")
    _print_row("Daemon", status.daemon_lock_owner or "not running: `dreamd service install` starts it")


def _format_review_advice(status: Status, review_command: str) -> str:
    return f"for `{review_command}`. {format_pending_count(status.pending_decision_count)}."


def _format_next_run(status: Status) -> str:
    if status.run_lock_owner:
        return f"running now: {status.run_lock_owner}"
    if not status.next_run:
        return "none: `dreamd init` registers this memory"
    timestamp = f"{status.next_run:%Y-%m-%d %H:%M}"
    return timestamp if status.daemon_lock_owner else f"{timestamp}, if the daemon is running"


def _print_row(label: str, text: str, colour: str | None = None) -> None:
    output.print_labelled(label.ljust(_LABEL_WIDTH), text, colour)


def _print_list(label: str, lines: list[str], advice: str) -> None:
    _print_row(label, f"{len(lines)}, {advice}" if lines else "0")
    for line in lines[-_MAX_LIST_LINES:]:
        output.print_text(" " * _LABEL_WIDTH + line)


def _format_notes(notes: list[Note]) -> list[str]:
    return [_truncate_line(f"{note.id} {note.text}") for note in notes]


def _format_decisions(decisions: list[Decision]) -> list[str]:
    lines = []
    for decision in decisions:
        text = decision.note.text if decision.note else f"{decision.reason}: {decision.existing_text}"
        lines.append(_truncate_line(f"{decision.id} {decision.outcome}: {text}"))
    return lines


def _truncate_line(text: str) -> str:
    return truncate_text(text, output.get_width() - _LABEL_WIDTH)
