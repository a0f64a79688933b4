"""The `show` command."""

from contextlib import suppress
lazy import string

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, is_global, json_option, location_options, open_current_project
lazy from dreamd.errors import DreamdError
lazy from dreamd.memory.models import Entry
lazy from dreamd.memory.snapshot import Memory
lazy from dreamd.memory.top_rules import match_top_rules
lazy from dreamd.paths import get_global_repo_path
lazy from dreamd.project import Project, open_global_project
lazy from dreamd.review.provenance import build_provenance
lazy from dreamd.review.state import ReviewState
lazy from dreamd.search.browse import TopicSummary, find_file_path, get_shareable_text, summarise_topics
lazy from dreamd.search.records import build_search_record, has_expired
lazy from dreamd.text import format_count, truncate_text

_ID_CHARACTERS = f"{string.hexdigits}."
_CONFIDENCE_COLOURS = {"CONFIRMED": "green", "HUNCH": "yellow"}
_FIELDS = ("why", "how_to_apply", "check", "expires", "updated", "conflict", "failing")
_FIELD_COLOURS = {"conflict": "yellow", "failing": "yellow"}


@click.command("show")
@click.argument("name", metavar="[TOPIC|ID]", required=False)
@json_option
@location_options
def show_memory(name: str | None, as_json: bool) -> None:
    """Browse the approved memory.

    Without an argument, it lists the topics of each scope. With a TOPIC, it shows that topic's entries, and with an
    ID, the full history of a note or an entry.

    \b
    Example:
      dreamd show testing
    """
    if not name:
        _show_scopes(as_json=as_json)
        return
    project = open_current_project()
    memory = project.load_approved_memory()
    if path := find_file_path(memory, name):
        _show_topic(memory, path, as_json=as_json)
    elif name.strip(_ID_CHARACTERS):
        raise DreamdError(f"There is no topic {name!r}.", f"`{format_command('show')}` lists them.")
    else:
        _show_provenance(build_provenance(ReviewState(project), memory, name), as_json=as_json)


def _show_scopes(*, as_json: bool) -> None:
    projects = _open_projects_by_scope()
    topics = {scope: summarise_topics(project, project.load_approved_memory()) for scope, project in projects.items()}
    if as_json:
        output.print_json(topics)
        return
    for index, (scope, project) in enumerate(projects.items()):
        if index:
            output.print_text()
        _print_scope(scope, project, topics[scope])


def _open_projects_by_scope() -> dict[str, Project]:
    if is_global():
        return {"global": open_global_project()}
    if not (get_global_repo_path() / ".git").exists():
        return {"project": open_current_project()}
    projects = {}
    with suppress(DreamdError):  # outside a project, there is still the global memory to show
        projects["project"] = open_current_project()
    return projects | {"global": open_global_project()}


def _print_scope(scope: str, project: Project, topics: list[TopicSummary]) -> None:
    _print_title(scope.capitalize(), str(project.root / project.memory_directory))
    for topic in topics:
        counts = "".join(f", {count} {confidence.lower()}" for confidence, count in sorted(topic.confidence.items()))
        name = topic.file.removeprefix(f"{project.memory_directory}/")
        details = f"{topic.updated}, {format_count(topic.entries, 'entry')}{counts}"
        click.echo(f"  {output.style_text(name, 'cyan')}  {output.style_text(details, dim=True)}")
        output.print_text(f"    {truncate_text(topic.preview, output.get_width() - 4)}")
    if not topics:
        output.print_text("  No topics yet.")


def _show_topic(memory: Memory, path: str, *, as_json: bool) -> None:
    entries = [entry for entry in memory.list_entries(path) if not entry.is_sensitive]
    if as_json:
        output.print_json([output.serialise_record(build_search_record(memory, entry)) for entry in entries])
    elif path not in memory.topic_paths or not entries:
        output.print_text(get_shareable_text(memory, path).rstrip())
    else:
        heading = memory.get_topic(path).shareable_title
        _print_title(heading, memory.get_repo_path(path))
        pinned_entries = match_top_rules(memory).values()
        for entry in entries:
            if entry.heading and entry.heading != heading:
                heading = entry.heading
                click.echo(f"\n{output.style_text(heading, bold=True)}")
            _print_entry(entry, is_pinned=entry in pinned_entries)


def _show_provenance(provenance: dict[str, str], *, as_json: bool) -> None:
    if as_json:
        output.print_json(provenance)
        return
    for label, value in provenance.items():
        if label == "id" or value != provenance["id"]:
            output.print_labelled(f"{label:<15}", value)


def _print_title(title: str, path: str) -> None:
    click.echo(output.style_text(title, bold=True) + output.style_text(f"  {path}", dim=True))


def _print_entry(entry: Entry, *, is_pinned: bool) -> None:
    output.print_labelled(f"{entry.id}  ", entry.text, "cyan")
    for field in _FIELDS:
        if field in entry.fields:
            output.print_labelled(
                f"{field.removeprefix('how_to_'):>8}  ", entry.fields[field], _FIELD_COLOURS.get(field)
            )
    details = [value for value in (entry.confidence, entry.fields.get("added")) if value]
    if has_expired(entry.fields.get("expires", "")):
        details.append("expired")
    if is_pinned:
        details.append("pinned")
    if details:
        colour = _CONFIDENCE_COLOURS.get(entry.confidence or "")
        click.echo(" " * 10 + output.style_text(", ".join(details), colour, dim=True))
