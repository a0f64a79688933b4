"""The `search` command."""

import sys

import click

from dreamd.cli import output
from dreamd.cli.options import json_option, location_options, no_model_option, open_current_project
lazy from dreamd.integrations.note_search import append_note_hits
lazy from dreamd.project import Project
lazy from dreamd.search.headings import find_inverting_heading
lazy from dreamd.search.query import search_memory
lazy from dreamd.search.records import UNREVIEWED_FLAG, SearchRecord
lazy from dreamd.text import collapse_whitespace


@click.command("search")
@click.argument("query", nargs=-1, required=True)
@click.option("--archive", is_flag=True, help="Search retired entries too.")
@click.option("--approved", is_flag=True, help="Leave out unreviewed notes.")
@click.option("--limit", type=click.IntRange(1), default=10, metavar="N", help="Default: 10 results.")
@no_model_option
@json_option
@location_options
def search_entries(
    query: tuple[str, ...], archive: bool, approved: bool, limit: int, no_model: bool, as_json: bool
) -> None:
    """Find entries by keyword and semantic similarity.

    Unreviewed notes that match by keyword come last, and are marked as such.

    \b
    Example:
      dreamd search "how do we roll back"
    """
    project, query_text = open_current_project(), " ".join(query)
    records = find_records(project, query_text, limit, no_model=no_model, archive=archive, with_notes=not approved)
    if as_json:
        output.print_json([output.serialise_record(record) for record in records])
    elif records:
        for record in records:
            _print_record(record)
    else:
        click.echo("Nothing in memory matches.", err=True)


def find_records(
    project: Project, query: str, limit: int, *, no_model: bool, archive: bool = False, with_notes: bool = False
) -> list[SearchRecord]:
    """Search with a progress bar, and print a warning if the search was incomplete."""
    with output.show_progress() as progress:
        result = search_memory(
            project, query, limit, use_embeddings=not no_model, with_archive=archive, progress=progress
        )
    if with_notes:
        result = append_note_hits(result, project, query, limit)
    output.print_warnings(*result.warnings)
    return [hit.record for hit in result.hits]


def _print_record(record: SearchRecord) -> None:
    """Print `record` on several lines on a terminal, and on one line in a pipe."""
    if record.is_approved:
        location = output.style_text(f"{record.file}:{record.line}:", "cyan")
    else:
        location = output.style_text(f"[{UNREVIEWED_FLAG}]", "yellow")
    details = ", ".join(filter(None, [record.id, record.confidence, record.archived and f"archived {record.archived}"]))
    heading = find_inverting_heading(record.headings)  # without it, the text would state the opposite
    text = collapse_whitespace(": ".join(filter(None, [heading, record.text])))
    if sys.stdout.isatty():
        click.echo(f"{location} {output.style_text(details, dim=True)}")
        output.print_labelled("  ", text)
        for warning in record.list_warnings():
            output.print_labelled("  ! ", warning, "yellow")
    else:
        warnings = "".join(f" [{warning}]" for warning in record.list_warnings())
        click.echo(location + output.escape_output(f" {text} ({details}){warnings}"))
