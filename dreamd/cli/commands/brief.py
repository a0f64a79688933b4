"""The `brief` command."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
lazy from urllib.parse import quote

import click

from dreamd.cli import output
from dreamd.cli.commands.search import find_records
from dreamd.cli.options import get_start_directory, json_option, location_options, no_model_option, open_current_project
lazy from dreamd import clock
lazy from dreamd.inbox.parser import BRIEF_TITLE
lazy from dreamd.markdown.escaping import escape_inline
lazy from dreamd.memory.models import Entry
lazy from dreamd.review.models import format_outcome_counts
lazy from dreamd.review.state import ReviewState
lazy from dreamd.search.brief import BriefSection, build_brief
lazy from dreamd.search.records import build_search_record
lazy from dreamd.storage import write_atomic
lazy from dreamd.text import truncate_text

_MAX_SEARCH_RESULTS = 200
_QUOTATION_WIDTH = 240


@click.command("brief")
@click.option("--output", "output_path", type=click.Path(dir_okay=False, path_type=Path), help="Write it to this file.")
@no_model_option
@json_option
@location_options
def show_brief(output_path: Path | None, no_model: bool, as_json: bool) -> None:
    """Outline the entries relevant today, as quotations with links.

    \b
    Example:
      dreamd brief --output ~/logseq/pages/brief.md
    """
    project = open_current_project()
    memory = project.load_approved_memory()

    def search_ids(query: str) -> list[str]:
        return [record.id for record in find_records(project, query, _MAX_SEARCH_RESULTS, no_model=no_model)]

    sections = build_brief(memory, clock.get_now().date(), search_ids)
    proposal_summary = format_outcome_counts(ReviewState(project).proposal)
    title = f"{BRIEF_TITLE} {project.registration.root.name}, {clock.get_today()}"
    notice = f"Waiting for review on {project.branch}: {proposal_summary}" if proposal_summary else None
    if as_json:
        records_by_title = {
            section.title: [output.serialise_record(build_search_record(memory, item.entry)) for item in section.items]
            for section in sections
        }
        output.print_json({"review": proposal_summary or None, "sections": records_by_title})
    elif output_path:
        outline = _format_outline(title, notice, sections, lambda file: (project.root / file).as_uri())
        write_atomic(get_start_directory() / output_path, f"{outline}\n".encode())
    elif sys.stdout.isatty():
        _print_sections(title, notice, sections)
    else:

        def build_relative_url(file: str) -> str:
            return quote(os.path.relpath(project.root / file, get_start_directory()))

        output.print_text(_format_outline(title, notice, sections, build_relative_url))


def _print_sections(title: str, notice: str | None, sections: list[BriefSection]) -> None:
    click.echo(output.style_text(title, bold=True))
    if notice:
        click.echo(output.style_text(notice, "yellow"))
    for section in sections:
        click.echo(f"\n{output.style_text(section.title, bold=True)}")
        for item in section.items:
            output.print_labelled("- ", _quote_entry(item.entry))
            click.echo(output.style_text(f"  {item.file}:{item.line}", "cyan"))
    if not sections and not notice:
        output.print_text("Nothing needs you today.")


def _format_outline(
    title: str, notice: str | None, sections: list[BriefSection], build_url: Callable[[str], str]
) -> str:
    """Return the brief as a markdown outline. `build_url` maps a path in the repository to a link target."""
    lines = [f"- # {title}"]
    if notice:
        lines.append(f"- {notice}")
    for section in sections:
        lines.append(f"- ## {section.title}")
        for item in section.items:
            quotation = escape_inline(_quote_entry(item.entry)).replace("{{", "{\\{")  # Logseq runs {{macros}}
            lines.append(f"\t- {quotation} [{item.file}:{item.line}]({build_url(item.file)}#L{item.line})")
    return "\n".join(lines)


def _quote_entry(entry: Entry) -> str:
    """Return the text of `entry` in quotation marks, after its heading if that names a person or a project."""
    quotation = f"“{truncate_text(entry.text, _QUOTATION_WIDTH)}”"
    is_about_heading = entry.format != "section" and entry.path.lower() in ("people.md", "projects.md")
    if is_about_heading and entry.heading.lower() not in ("", "people", "projects"):
        return f"{entry.heading}: {quotation}"
    return quotation
