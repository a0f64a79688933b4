"""The `run-now` command."""

from pathlib import Path
lazy from functools import partial

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, json_option, location_options, no_model_option, open_current_project
lazy from dreamd.cli.all_memories import run_on_all_memories
lazy from dreamd.consolidation.pipeline import RunOptions, run_consolidation
lazy from dreamd.consolidation.report import Report
lazy from dreamd.errors import DreamdError
lazy from dreamd.logs import configure_logging
lazy from dreamd.project import open_project_at_root
lazy from dreamd.review.commit_message import format_pending_count
lazy from dreamd.review.models import Decision
lazy from dreamd.text import format_count, truncate_text

_OUTCOME_COLOURS = {
    "added": "green",
    "replaced": "cyan",
    "conflict": "yellow",
    "tidied": "cyan",
    "held": "red",
    "deferred": "yellow",
}


@click.command("run-now")
@click.option("--dry-run", is_flag=True, help="Print the diff, and propose nothing.")
@no_model_option
@click.option("--tidy", is_flag=True, help="Also propose fixes for the memory itself.")
@click.option("--regroup", is_flag=True, help="Tidy, and also regroup manually created topics.")
@click.option("--all", "all_memories", is_flag=True, help="Run for every registered memory.")
@click.option("--unattended", is_flag=True, help="Run as the daemon does: tidy when due, then unload Ollama's models.")
@click.option("--verbose", is_flag=True, help="Log the model's answers behind each outcome, and each topic.")
@json_option
@location_options
def consolidate_notes(all_memories: bool, verbose: bool, as_json: bool, **run_flags: bool) -> None:
    """Consolidate the pending notes into a review branch.

    \b
    Example:
      dreamd run-now --dry-run
    """
    configure_logging(verbose=verbose)
    options = RunOptions(**run_flags)
    if all_memories:
        run_on_all_memories(partial(_consolidate_registered_memory, options=options, as_json=as_json), as_json=as_json)
        return
    with output.show_progress() as progress:
        report = run_consolidation(open_current_project(), options, progress)
    if as_json:
        output.print_json(_serialise_report(report))
    else:
        print_report(report, format_command("review"))
    if report.error:
        raise DreamdError(report.error)


def print_report(report: Report, review_command: str) -> None:
    if report.diff:
        output.print_diff(f"{report.diff}\n")
    for decision in report.decisions:
        _print_decision(decision)
    output.print_warnings(*report.warnings)
    if report.decisions:
        output.print_text()
    output.print_text(report.blocked_reason or f"{report.summary.capitalize()}.")
    usage = report.model
    if usage.name:
        calls = format_count(usage.calls, "call")
        tokens = format_count(usage.prompt_tokens + usage.output_tokens, "token")
        output.print_text(f"Judged by {usage.name} with {usage.embedder or 'no embedder'}: {calls}, {tokens}.")
    if report.commit:
        output.print_text(f"{format_pending_count(report.pending_decision_count)}.")
        output.print_text(f"Proposed on {report.branch}. Review it: {report.pull_request or review_command}")
    elif report.diff:
        output.print_text("This was a dry run: nothing was proposed.")


def _consolidate_registered_memory(root: Path, options: RunOptions, *, as_json: bool) -> dict[str, object]:
    if not as_json:
        output.print_memory_heading(root)
    with output.show_progress() as progress:
        report = run_consolidation(open_project_at_root(root), options, progress)
    if not as_json:
        print_report(report, format_command("review"))
    return _serialise_report(report)


def _serialise_report(report: Report) -> dict[str, object]:
    decisions = [output.serialise_decision(decision) for decision in report.decisions]
    fields: dict[str, object] = {
        "branch": report.branch,
        "commit": report.commit,
        "summary": report.summary,
        "decisions_waiting": report.pending_decision_count,
        "notes": [decision for decision in decisions if decision["outcome"] != "tidied"],
        "tidied": [decision for decision in decisions if decision["outcome"] == "tidied"],
        "model": report.model,
        "warnings": report.warnings,
        "waiting": report.blocked_reason,
        "error": report.error,
        "pull_request": report.pull_request,
    }
    return fields | {"diff": report.diff} if report.diff else fields


def _print_decision(decision: Decision) -> None:
    label = f"{decision.outcome:<10}"
    colour = _OUTCOME_COLOURS.get(decision.outcome)
    if decision.note is None:
        output.print_labelled(label, f"{decision.file}: {decision.reason}", colour)
    elif decision.outcome != "deferred":
        prefix = f"{decision.id} {decision.file.rpartition('/')[2]}:" if decision.file else decision.id
        text = truncate_text(f"{prefix} {decision.note.text}", output.get_width() - len(label))
        output.print_labelled(label, text, colour)
