"""The manual and the help match the product, commands import only what they use, and the wheel is complete."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from docs.generate import iter_command_contexts, render_pages
from dreamd.cli.main import dreamd
from dreamd.lint.findings import RULES
from tests.repo import DREAMD, run

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def list_imported_modules(*arguments, **environment):
    """Run dreamd with `arguments` in a subprocess, and return the names of the modules that it imports."""
    command = [sys.executable, "-v", *DREAMD[1:], *arguments]
    result = subprocess.run(
        command, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    return set(re.findall(r"^import '([\w.]+)'", result.stderr, re.MULTILINE))


def test_the_reference_pages_are_current():
    expected = render_pages()
    assert {path: path.read_text() for path in expected} == expected, "run `make docs`"


def test_every_command_has_an_example():
    assert [context.command_path for context in iter_command_contexts() if "Example:" not in context.get_help()] == []


def test_the_help_lists_every_command_by_its_name_with_an_untruncated_summary():
    help_text = " ".join(run("--help").stdout.split())
    for name, command in dreamd.commands.items():
        assert command.name == name
        assert f"{name} {command.help.splitlines()[0]}" in help_text


def test_every_lint_rule_is_documented():
    assert [rule for rule in RULES if f"`{rule}`" not in (ROOT / "docs/upkeep.md").read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    prose = re.sub(r"^(`{3,}).*?^\1|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    assert [link for link in re.findall(r"\]\((?!http)([^)#]+)", prose) if not (page.parent / link).exists()] == []


def test_version_and_completion():
    assert re.fullmatch(r"dreamd \d+\.\d+\.\d+\n", run("--version").stdout)
    completion_request = {"_DREAMD_COMPLETE": "bash_complete", "COMP_WORDS": "dreamd ru", "COMP_CWORD": "1"}
    assert (
        subprocess.run(DREAMD, env=os.environ | completion_request, capture_output=True, text=True).stdout
        == "plain,run-now\n"
    )


def test_help_and_completion_import_no_lower_layer():
    completion_request = {"_DREAMD_COMPLETE": "zsh_complete", "COMP_WORDS": "dreamd ", "COMP_CWORD": "1"}
    for modules in (list_imported_modules("--help"), list_imported_modules(**completion_request)):
        packages = {name.split(".")[1] for name in modules if name.startswith("dreamd.")}
        assert packages == {"cli", "errors", "integrations", "paths"}  # the table of agents gives --agent its choices
        assert not modules & {"msgspec", "git", "rich"}


def test_a_misspelt_command_is_a_usage_error_with_a_suggestion():
    message = run("serch", status=2).stderr

    assert "No such command 'serch'" in message
    assert "'search'" in message


@pytest.mark.parametrize(
    ("arguments", "command_module"),
    [
        (["remember", "A note."], "remember"),
        (["hook", "start"], "agents"),
        (["status"], "status"),
        (["review"], "review"),
    ],
)
def test_a_command_that_blocks_an_agent_imports_no_other_command_and_no_slow_library(repo, arguments, command_module):
    modules = list_imported_modules("-C", repo.path, *arguments)

    assert {name.split(".")[-1] for name in modules if name.startswith("dreamd.cli.commands.")} == {command_module}
    assert not modules & {"numpy", "httpx", "rich", "structlog", "pydantic", "jinja2", "prompt_toolkit"}


def test_the_wheel_uses_its_bundled_prompts(repo, ollama, tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (tmp_path / "site/dreamd/share/prompts/consolidation/lasting.j2").write_text("Ask.\n--- user\nFrom the wheel.")
    ollama.labels.mark_transient("Rerunning my branch now.")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "TMPDIR": str(tmp_path)}
    for command in (["demo"], ["service", "install", "--dry-run"], ["init"]):
        subprocess.run([*DREAMD, "-C", repo.path, *command], env=environment, capture_output=True, check=True)

    assert "From the wheel." in ollama.prompts
