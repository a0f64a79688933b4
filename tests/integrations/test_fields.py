"""`remember --fields` and `forget --fields` read their options and text from stdin."""

import re
import shlex
import subprocess

import pytest

from dreamd.project import open_project
from dreamd.review.state import list_unreviewed_notes
from tests.repo import DREAMD


def list_notes(repo):
    return list_unreviewed_notes(open_project(repo.path))


def test_shell_expands_nothing_in_the_taught_command(repo, install_stub):
    install_stub("dreamd", f'#!/bin/sh\nexec {shlex.join(DREAMD)} "$@"\n')
    repo.run("wire")
    values = {
        "SUBJECT": "`touch a`: $HOME",
        "TOPIC": "build",
        "REASON": '--it\'s "$(touch b)" # \\',
        "FACT": "--force runs `touch c` for $5.\ntype: VARCHAR\nEOF\n\n    touch d",
    }
    template = re.search(r"```sh\n(.*?)```", (repo.path / "AGENTS.md").read_text(), re.DOTALL)[1]
    names = set(repo.path.iterdir())
    command = re.sub("|".join(values), lambda match: values[match[0]], template)
    subprocess.run(command, shell=True, cwd=repo.path, check=True, capture_output=True)

    assert [[note.title, note.topic, note.why, note.text] for note in list_notes(repo)] == [list(values.values())]
    assert set(repo.path.iterdir()) == names


def test_fields_without_text_amend_a_note(repo):
    note_id = repo.remember("Release tags start with v.")
    repo.run("remember", "--fields", stdin=f"amend: {note_id}\r\nConfidence: hunch\r\nwhy:\r\n")

    assert [(note.text, note.confidence) for note in list_notes(repo)] == [("Release tags start with v.", "HUNCH")]


def test_forget_reads_its_reason_and_query(repo):
    repo.run("forget", "--fields", stdin="why: `nix` does.\n\ninstall packages with npm\n")

    assert "npm" not in repo.read_live_text()
    assert "`nix` does." in repo.read_text("memory/archive/build.md")


@pytest.mark.parametrize(
    ("arguments", "stdin", "expected"),
    [
        ((), "replace: npm\n\nUse pnpm.", "Line 1 is not NAME: VALUE"),
        ((), "why: Speed.\nUse pnpm.", "Line 2 is not NAME: VALUE"),
        ((), "why: Speed.\nwhy: Size.\n\nUse pnpm.", "Line 2 repeats"),
        ((), "confidence: sure\n\nUse pnpm.", "HUNCH"),
        ((), "why: Speed.\n", "Give the note"),
        (("Use pnpm.",), "why: Speed.\n", "goes on stdin"),
    ],
)
def test_invalid_fields_are_rejected(repo, arguments, stdin, expected):
    assert expected.lower() in repo.run("remember", "--fields", *arguments, stdin=stdin, status=2).stderr.lower()
    assert list_notes(repo) == []
