"""Write the reference pages from the commands' help and the sample configs. A test fails when they are stale."""

from pathlib import Path

import click

from dreamd.cli.main import dreamd
from dreamd.paths import SAMPLE_CONFIG_DIRECTORY

_DOCS_DIRECTORY = Path(__file__).parent
_INTRODUCTION = """# Commands

<!-- Written by `make docs`. -->

Each command works from anywhere inside the repository, and asks questions only on a terminal. Results go to stdout;
progress, warnings and logs go to stderr. `NO_COLOR` turns colour off.

| Exit status | Meaning |
|---|---|
| 0 | Success. A dream that has to wait for the review branch also exits 0, and says so. |
| 1 | A failure, with its cause and the next step. `lint` and `doctor` also exit 1 when they find an error. |
| 2 | A usage error. |

For shell completion, add `eval "$(_DREAMD_COMPLETE=bash_source dreamd)"` to `~/.bashrc`. Use `zsh_source` for zsh,
and `_DREAMD_COMPLETE=fish_source dreamd | source` for fish.
"""
_CONFIGURATION = """# Configuration

<!-- Written by `make docs`. -->

An unknown key or a bad value is an error that names the file, the key and the fix. The daemon
picks up changes by itself.

## Your settings

They live in `$XDG_CONFIG_HOME/dreamd/config.toml`, which is `~/.config/dreamd/config.toml` by default. `dreamd init`
creates it from this sample. To unregister a memory, delete its table.

```toml
{user}```

## A repository's settings

A repository may be a stranger's, so it cannot name a host, a model, a prompt or a remote. Its inbox directory must
have `inbox` in its name, because merged notes are deleted from it.

```toml
{repo}```
"""


def iter_command_contexts(command=dreamd, parent=None):
    """Yield a click context for `command` and for each command below it, depth first."""
    context = click.Context(command, parent, command.name, terminal_width=100, help_option_names=["-h", "--help"])
    yield context
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            yield from iter_command_contexts(subcommand, context)


def render_pages():
    """Return the text of each generated page by its path."""
    sections = (
        f"\n## {context.command_path}\n\n```text\n{context.get_help()}\n```\n" for context in iter_command_contexts()
    )
    user_sample = (SAMPLE_CONFIG_DIRECTORY / "config.toml").read_text()
    repo_sample = (SAMPLE_CONFIG_DIRECTORY / "dreamd.toml").read_text()
    return {
        _DOCS_DIRECTORY / "commands.md": _INTRODUCTION + "".join(sections),
        _DOCS_DIRECTORY / "configuration.md": _CONFIGURATION.format(user=user_sample, repo=repo_sample),
    }


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text)
