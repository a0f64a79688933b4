"""The `remember` and `forget` commands."""

import sys

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, json_option, location_options, open_current_project
lazy from dreamd.errors import DreamdError
lazy from dreamd.inbox.models import MAX_NOTE_FILE_BYTES, QuarantinedNote
lazy from dreamd.integrations.remember import RememberResult, join_replaced_ids, remember_note
lazy from dreamd.review.forgetting import forget_fact
lazy from dreamd.storage import decode_text


class _FieldsCommand(click.Command):
    """With --fields, reads options and the argument from stdin, where a quoted heredoc prevents shell expansion."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, positional_args, _ = self.make_parser(ctx).parse_args(list(args))
        if values.get("fields") is True and values.get("help") is not True:
            (argument,) = (parameter for parameter in self.params if isinstance(parameter, click.Argument))
            if positional_args or (isinstance(given := values.get(argument.name or ""), tuple) and given):
                raise click.UsageError("With --fields, the text goes on stdin, after the fields and a blank line.", ctx)
            args = [*args, *self._convert_fields(ctx, _read_stdin())]
        return super().parse_args(ctx, args)

    def _convert_fields(self, ctx: click.Context, text: str) -> list[str]:
        """Return the command-line arguments for `text`: "NAME: VALUE" lines, a blank line, and a body."""
        options = {
            option.opts[0].removeprefix("--"): option
            for option in self.params
            if isinstance(option, click.Option) and option.expose_value and not option.is_flag
        }
        lines = text.strip().split("\n")
        header_length = next((index for index, line in enumerate(lines) if not line.strip()), len(lines))
        arguments, seen_names = [], set()
        for line_number, line in enumerate(lines[:header_length], start=1):
            name, separator, value = line.partition(":")
            name = name.strip().lower()
            if not separator or name not in options:
                raise click.UsageError(
                    f"Line {line_number} is not NAME: VALUE with one of these names: {', '.join(options)}. "
                    "Put each field on one line, and a blank line before the text.",
                    ctx,
                )
            if name in seen_names and not options[name].multiple:
                raise click.UsageError(f"Line {line_number} repeats the field {name}.", ctx)
            seen_names.add(name)
            if value.strip():
                arguments.append(f"--{name}={value.strip()}")
        body = "\n".join(lines[header_length + 1 :])
        return [*arguments, "--", body] if body else arguments


_fields_option = click.option(
    "--fields",
    is_flag=True,
    expose_value=False,
    help="Read stdin as options, one NAME: VALUE a line, then a blank line, then the text.",
)


@click.command("remember", cls=_FieldsCommand)
@click.argument("arguments", metavar="[TEXT]...", nargs=-1)
@click.option("--why", help="The reason, or what went wrong without it.")
@click.option("--title", help="A few words that name its subject.")
@click.option("--topic", help="The topic to add it to, existing or new.")
@click.option(
    "--confidence",
    type=click.Choice(["CONFIRMED", "OBSERVED", "HUNCH"], case_sensitive=False),
    help="Default: observed, or hunch for an idea or a guess.",
)
@click.option("--check", metavar="COMMAND", help="A grep, rg or test that passes while the note is true.")
@click.option("--source", help="The person or document that it comes from.")
@click.option("--type", help="feedback, project, reference, or a custom type.")
@click.option("--expires", metavar="DATE", help="The last date on which it is valid.")
@click.option(
    "--replaces",
    metavar="ID",
    multiple=True,
    help="What it supersedes: text from the sentence, or an entry's id. Repeat it for more ids.",
)
@click.option("--amend", metavar="NOTE", default="", help="Update this unapproved note instead of adding one.")
@_fields_option
@json_option
@location_options
def save_note(
    arguments: tuple[str, ...], replaces: tuple[str, ...], amend: str, as_json: bool, **options: str | None
) -> None:
    """Save a note for the next run.

    It prints the most similar entries and notes, if there are any. Without TEXT, or with -, the note is read from
    stdin. With --amend, the note keeps its text and each field that is not given again.

    \b
    Example:
      dreamd remember "Run migrations before seeding." --why "Seeds need the new columns."
      dreamd remember --amend 3f9a1c2e --replaces 7be01d44
    """
    text = " ".join(arguments)
    if text == "-" or not (arguments or amend or sys.stdin.isatty()):
        text = _read_stdin()
    if not text.strip() and not amend:
        raise click.UsageError("Give the note as TEXT, or on stdin.")
    fields = {name: value for name, value in options.items() if value} | {"replaces": join_replaced_ids(replaces)}
    result = remember_note(open_current_project(), text, fields, amend)
    note = result.note
    if as_json:
        output.print_json(_serialise_result(result))
    elif not isinstance(note, QuarantinedNote):
        amend_command = format_command("remember --amend {note} --replaces ID")
        output.print_text(result.format_reply(amend_command, format_command("forget {note}")))
    if isinstance(note, QuarantinedNote):
        output.print_warnings(f"Held in {note.file}: {note.reason}. It goes no further until you edit that file.")


@click.command("forget", cls=_FieldsCommand)
@click.argument("query", metavar="ID|WORDS", nargs=-1, required=True)
@click.option("--why", default="", help="Why it is no longer true, for the reviewer and the archive.")
@_fields_option
@json_option
@location_options
def forget_note_or_entry(query: tuple[str, ...], why: str, as_json: bool) -> None:
    """Withdraw a note, or propose to retire an entry or a sentence.

    An entry's id selects the whole entry. WORDS select only the sentence that contains them. If they match several,
    nothing is changed and the ids are listed.

    \b
    Example:
      dreamd forget "staging resets on Sundays" --why "The job was removed."
    """
    result = forget_fact(open_current_project(), " ".join(query), why)
    if as_json:
        output.print_json(result._asdict())
    else:
        output.print_text(str(result))


def _read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_NOTE_FILE_BYTES + 1)
    if len(data) > MAX_NOTE_FILE_BYTES:
        raise DreamdError("The note is over 1 MB.", "Keep to one fact a note.")
    return decode_text(data, "The note").text


def _serialise_result(result: RememberResult) -> dict[str, object]:
    neighbours = []
    for neighbour in result.neighbours:
        fields = output.serialise_record(neighbour.record)
        neighbours.append({key: fields[key] for key in ("id", "approved", "file", "line", "text", "marks")})
    state = "held" if isinstance(result.note, QuarantinedNote) else "pending"
    return {"id": result.note.id, "state": state, "nearest": neighbours}
