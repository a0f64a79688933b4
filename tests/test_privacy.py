"""A private marker, in any spelling, holds all that it may govern. So does a secret. No exit lets either out."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dreamd.git.runner import Git
from dreamd.inbox.models import Note
from dreamd.inbox.parser import parse_notes
from dreamd.memory.snapshot import Memory
from dreamd.search.browse import get_shareable_text
from dreamd.secrets.scanner import find_secret
from tests.markdown.strategies import documents
from tests.repo import BASE_FILES

PASSWORD = "Xk9mP2q7vLzz"
MARKED_TEXTS = [
    "- Dana is ill. #private #hr",
    "Dana is ill #Private.",
    "- Dana #private is ill.",
    "- Dana is ill. #[[private]]",
    "- Dana is ill. [[Private]]",
    "- Dana is ill (confidential)",
    "- [private] Dana is ill.",
    "- **Private:** Dana is ill.",
    "- Dana is ill. <!-- private -->",
    "- Dana is ill.\n  private:: true",
    "- Dana is ill.\n  - sensitivity: private\n  - She is back in March.",
    "- Dana is ill.\n  - **Visibility:** Private",
    "- Dana is ill.\n- private: yes",
    "- Dana is ill. [sensitivity:: secret]",
    "- Dana is away.\n  - #private she is ill",
    "Dana is ill.\nsensitivity: private",
    "## Private\n\n- Dana is ill.\n\n### More\n\nDana is away.",
    "## HR (private)\n\nDana is ill.",
    "## Staff\n\ntags: hr, private\n\n### Health\n\nDana is ill.",
    "**Private notes**\n- Dana is ill.",
    "Keep these #private.\n- Dana is ill.",
    "| Name #private | State |\n|---|---|\n| Dana | ill |",
    "<PRIVATE>\n\n## Staff\n\n- Dana is ill.\n\n</private>",
    "<private reason=hr>\n\nDana is ill.",
    "Dana is ill.\n\n</private>",
    "- Dana ist krank. #privat",
    "- Dana is ill. ＃private",
    "- Dana is ill. @private",
    "- @private Dana is ill.",
    "- Dana is ill. {private}",
    "- 【非公開】Dana is ill.",
    "**PRIVATE** Dana is ill.",
]
MARKED_FRONT_MATTER = [
    "---\ntags:\n  - hr\n  - private\n---",
    "---\ntags: #private\n---",
    "---\nmetadata: {private: true}\n---",
    '---\n"private": True\ndescription: a: b\n---',
    "---\nsensitivity: >\n  private\n---",
    "---\nsensitivity: private\nsensitivity: normal\n---",
    '+++\ntags = [\n  "private",\n]\n+++',
    "---\nsensitivity: private\nname: never closed",
    "# Staff\n\nsensitivity: private",
]


def assert_withheld(text, word="Dana"):
    assert not [note for note in parse_notes(text) if isinstance(note, Note) and word in repr(note)]
    memory = Memory("memory", {"t.md": text.encode()})
    assert word not in get_shareable_text(memory, "t.md")
    assert not [entry for entry in memory.iter_entries() if word in entry.raw and not entry.is_sensitive]


@pytest.mark.parametrize("marked", MARKED_TEXTS)
@pytest.mark.parametrize("before", ["", "- Ramps are salted.\n\n"])
def test_each_spelling_holds_its_text(before, marked):
    assert_withheld(f"{before}{marked}\n\n## Build\n\n- Cranes are oiled.\n")


@pytest.mark.parametrize("header", MARKED_FRONT_MATTER)
def test_a_marker_at_the_top_holds_the_whole_file(header):
    assert_withheld(f"{header}\n\n## Desks\n\n- Desks are shared.\n\n## Health\n\n- Dana is ill.\n")


@given(documents(max_blocks=4), st.sampled_from(MARKED_TEXTS), documents(max_blocks=3, has_front_matter=False))
def test_a_marker_holds_its_text_in_any_document(before, marked, after):
    assert_withheld(f"{before}\n\n{marked}\n\n{after}")


@pytest.mark.parametrize(
    "text",
    [
        "Use `#private` fields in classes.",
        "private: true stops a publish.",
        "## Private methods\n\n- Prefix them with an underscore.",
        "See [the rules](#private) and https://example.com/a#private.",
        'Set this:\n```json\n"private": true\n```',
        "- The repository is private.\n  - private: false",
        "---\ntags: [private-api]\n---\nThe bucket is private.",
    ],
)
def test_the_word_private_alone_is_no_marker(text):
    assert [type(note) for note in parse_notes(text)] == [Note]


@pytest.mark.parametrize(
    "template",
    [
        "- Staging database password:\n- {}\n",
        "- Ramps are salted.\n\n| User | Password |\n|---|---|\n| app | {} |\n",
        "- A.\n\nPassword:\n\n```\n{}\n```\n",
    ],
)
def test_a_secret_is_found_across_blocks(template):
    assert_withheld(template.format(PASSWORD), PASSWORD)


@pytest.mark.parametrize("text", ["RESULT: [PASS|SKIP|HARD_FAIL]", "Database URL  (password|passwd)=[^&]+"])
def test_alternatives_and_patterns_are_no_secrets(text):
    assert find_secret(text) is None


def test_no_command_hook_or_prompt_gives_out_private_text(make_repo, ollama, home):
    index = (
        BASE_FILES["memory/MEMORY.md"]
        + f"- [Staff](staff.md) — rota; password: {PASSWORD}\n- Dana's rota is reduced. #private\n"
    )
    staff = "# Staff\n\n- The rota starts at 22:00. <private>Dana is on probation.</private>\n\n## Private\n\n- Dana skips the rota.\n"
    repo = make_repo(BASE_FILES | {"memory/MEMORY.md": index, "memory/staff.md": staff})
    repo.run("retire", Memory("", {"staff.md": staff.encode()}).get_topic("staff.md").entries[1].id)
    repo.dream("The rota starts at 23:00.", model=True, options=["--tidy"])
    output = repo.git("log", "main..dream/review")
    repo.run("approve")
    for command in (
        ["show"],
        ["show", "staff"],
        ["show", "MEMORY"],
        ["show", "archive/staff"],
        ["search", "rota", "--archive"],
        ["brief"],
    ):
        output += repo.run(*command).output
    for event in ("start", "prompt"):
        output += repo.run(
            "hook", event, stdin=json.dumps({"prompt": "Who is on probation, or skips the rota?"})
        ).output
    caches = b"".join(path.read_bytes() for path in home.glob(".cache/**/*") if path.is_file()).decode("latin-1")

    assert "23:00" in output
    assert [word for word in ("Dana", PASSWORD) if word in output + repr(ollama.requests) + caches] == []


def test_the_models_title_leaves_the_cache_when_its_note_turns_private(repo, ollama, home):
    ollama.labels.get_title = lambda sentence: "Marguerite salary"
    for marker in ("", " #private"):
        repo.write({"memory/inbox/n.md": f"Marguerite has a salary of 91000.{marker}"})
        repo.dream(model=True)

    assert not [path for path in home.glob(".cache/**/*") if path.is_file() and b"Marguerite" in path.read_bytes()]


def test_a_held_file_is_ignored_by_git_until_it_is_corrected(repo):
    repo.run("init", "--commit-inbox")
    repo.write({"memory/inbox/a [1].md": f"DB_PASSWORD={PASSWORD}", "memory/inbox/b.md": "Dana is ill. #private"})
    repo.get_states()
    repo.git("add", "-A")
    assert b"Dana" not in repo.read_all_objects()
    assert PASSWORD.encode() not in repo.read_all_objects()

    repo.write({"memory/inbox/b.md": "Desks are shared."})
    repo.get_states()
    repo.git("add", "-A")
    assert b"Desks are shared." in repo.read_all_objects()


def test_a_packed_private_note_is_reported_until_it_is_erased(repo):
    repo.write({"memory/inbox/n.md": "Dana is ill."})
    repo.dream()
    repo.git("gc", "-q")
    repo.write({"memory/inbox/n.md": "Dana is ill. #private"})
    repo.get_states()
    (warning,) = repo.dream()["warnings"]
    subprocess.run(warning.split("`")[1], shell=True, cwd=repo.path, check=True)

    assert b"Dana" not in repo.read_all_objects()
    assert repo.dream()["warnings"] == []


def test_a_hook_that_the_config_defines_does_not_run(repo, tmp_path):
    for event in ("reference-transaction", "post-index-change", "post-merge"):
        repo.git("config", "--add", "hook.a=b.event", event)
    repo.git("config", "hook.a=b.command", f"touch {tmp_path}/ran #")
    repo.git("config", "alias.is-enabled", "config hook.a=b.enabled")
    repo.dream("Ramps are salted.")
    repo.run("approve")

    assert not (tmp_path / "ran").exists()
    assert Git(repo.path).run_for_text("is-enabled") == "false"  # a git before 2.54 would run no such hook anyway


def test_an_entry_that_turns_private_leaves_no_term_in_the_search_index(repo, home):
    repo.commit({"memory/people.md": "# People\n\n- Dana is at zqxjkvw until March.\n- Lena signs releases.\n"})
    assert repo.run_json("search", "--no-model", "zqxjkvw")

    repo.commit(
        {"memory/people.md": "# People\n\n- Dana is at zqxjkvw until March. #private\n- Lena signs releases.\n"}
    )
    assert repo.run_json("search", "--no-model", "releases")

    assert not [path for path in home.glob(".cache/**/*") if path.is_file() and b"qxjkvw" in path.read_bytes()]
