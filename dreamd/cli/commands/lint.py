"""The `lint` command."""

from pathlib import Path
lazy import subprocess

import click

from dreamd.cli import output
from dreamd.cli.options import format_command, get_start_directory, json_option, location_options, open_current_project
lazy from dreamd.errors import DreamdError
lazy from dreamd.git.objects import resolve_commit
lazy from dreamd.lint.checks import parse_check
lazy from dreamd.lint.findings import Finding, LintContext
lazy from dreamd.lint.map_rules import lint_map
lazy from dreamd.lint.runner import build_lint_context, lint_memory
lazy from dreamd.project import open_project
lazy from dreamd.review.event_log import load_generated_line_keys
lazy from dreamd.text import format_count

_SEVERITY_COLOURS = {"error": "red", "warning": "yellow"}
_CANNOT_RUN_STATUSES = (126, 127)  # a shell's exit statuses for "not executable" and "not found"


@click.command("lint")
@click.argument("map_file", metavar="[MAP.md]", required=False, type=click.Path(path_type=Path))
@click.option("--exec", "execute", is_flag=True, help="Show each check that needs a shell, and ask before running it.")
@json_option
@location_options
def run_lint(map_file: Path | None, execute: bool, as_json: bool) -> None:
    """Find stale or malformed memory, without a model.

    It reads the memory in the working tree, evaluates checks on the base branch, and exits 1 on errors. Given an
    agent's MAP.md, it checks that file's citations and coverage.

    \b
    Example:
      dreamd lint --json
    """
    if execute and not output.is_interactive():
        raise DreamdError("--exec asks before each command, so it needs a terminal.", "Run it in one.")
    if map_file:
        git = open_project(get_start_directory(), may_be_new=True).git
        findings = list(lint_map(git, get_start_directory() / map_file))
    else:
        findings = _lint_working_tree(execute=execute)
    findings.sort(key=lambda finding: (finding.file, finding.line))
    if as_json:
        output.print_json([_serialise_finding(finding) for finding in findings])
    elif findings:
        _print_findings(findings)
    if any(finding.severity == "error" for finding in findings):
        click.get_current_context().exit(1)


def _lint_working_tree(*, execute: bool) -> list[Finding]:
    project = open_current_project()
    memory = project.load_working_tree_memory()
    memory.generated_line_keys = load_generated_line_keys(project.git, project.log_ref)
    context = build_lint_context(project, memory, project.get_approved_tip() or resolve_commit(project.git, "HEAD"))
    findings = lint_memory(context)
    if execute:
        return [result for finding in findings if (result := _run_shell_check(finding, context))]
    return findings


def _run_shell_check(finding: Finding, context: LintContext) -> Finding | None:
    """Run the check behind a `check-needs-exec` finding, if the user confirms.

    Return None if the check passes, a new finding if it does not, and `finding` if nothing ran.
    """
    entry = finding.entry
    if finding.rule != "check-needs-exec" or not entry:
        return finding
    command, expects_no_output = parse_check(entry.fields["check"])
    click.echo(output.escape_output(f"{finding.file}:{finding.line} has this check:\n  {command}"), err=True)
    if not click.confirm("Run it in a shell, in your working tree?", default=False, err=True):
        return finding
    result = subprocess.run(
        command, shell=True, cwd=context.repo.git.directory, stdin=subprocess.DEVNULL, capture_output=True
    )
    if result.returncode in _CANNOT_RUN_STATUSES:
        return context.flag_entry(entry, "check-unknown", "its command was not found")
    has_passed = not result.stdout.strip() if expects_no_output else result.returncode == 0
    return None if has_passed else context.flag_entry(entry, "check-fails", "its check fails")


def _serialise_finding(finding: Finding) -> dict[str, object]:
    fields = {key: getattr(finding, key) for key in ("file", "line", "rule", "severity", "problem", "fix")}
    return fields | {"id": finding.entry and finding.entry.id, "fixable": bool(finding.changes)}


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        severity = output.style_text(finding.severity, _SEVERITY_COLOURS.get(finding.severity))
        message = output.escape_output(f"[{finding.rule}] {finding.problem}. {finding.fix}")
        click.echo(f"{output.escape_output(finding.file)}:{finding.line}: {severity} {message}")
    error_count = sum(finding.severity == "error" for finding in findings)
    summary = f"{format_count(len(findings), 'finding')}, {format_count(error_count, 'error')}."
    if fixable_count := sum(bool(finding.changes) for finding in findings):
        summary += f" `{format_command('run-now --tidy')}` proposes fixes for {fixable_count}."
    click.echo(summary, err=True)
