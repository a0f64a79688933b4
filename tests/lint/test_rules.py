"""Lint, checks, the tidy pass, promote and retire."""

import re

import pytest

from dreamd.git.runner import Git
from dreamd.lint.checks import evaluate_check
from dreamd.lint.findings import RepoFiles
from tests import aged_memory
from tests.repo import BASE_FILES

TIDY = {"options": ["--tidy"]}
EXPIRED = BASE_FILES | {"memory/build.md": BASE_FILES["memory/build.md"] + "- expires: 2026-01-01\n"}


@pytest.fixture
def aged_repo(make_repo, ollama):
    repo = make_repo(aged_memory.FILES | aged_memory.DELETED)
    repo.git("rm", *aged_memory.DELETED)
    repo.git("commit", "-m", "Remove old tools")
    ollama.says("repeats", *aged_memory.REPEAT)
    ollama.says("outdates", *aged_memory.CONTRADICTION)
    return repo


def filter_reported(repo, defects):
    findings = repo.run_json("lint", status=None)

    def is_at_line(finding, file, text):
        path = (repo.path / "memory" / file).resolve()
        return repo.path / finding["file"] == path and text in path.read_text().splitlines()[finding["line"] - 1]

    return [
        defect
        for defect in defects
        if any(finding["rule"] == defect[0] and is_at_line(finding, *defect[1:]) for finding in findings)
    ]


def test_lint_reports_exactly_the_seeded_defects(aged_repo):
    expected = aged_memory.FIXABLE + aged_memory.FOR_A_PERSON

    assert filter_reported(aged_repo, expected) == expected
    assert len(aged_repo.run_json("lint", status=1)) == len(expected) >= 30
    assert aged_memory.TOKEN not in aged_repo.run("lint", status=1).output


def test_one_tidy_pass_applies_every_fix_and_loses_no_text(aged_repo):
    aged_repo.dream(model=True, **TIDY)
    aged_repo.run("approve")
    live_text = aged_repo.read_live_text("main")
    archive_text = "".join(
        aged_repo.read_text(path, "main") for path in aged_repo.list_files("main") if "/archive/" in path
    )

    assert filter_reported(aged_repo, aged_memory.FIXABLE) == []
    assert live_text.count("- failing: its check has failed") == 2
    assert [text in live_text for text in (*aged_memory.REPEAT, *aged_memory.CONTRADICTION)] == [
        True,
        False,
        True,
        True,
    ]
    assert re.search(
        r"72 hours.\n.*\n.*\n- conflict: may outdate “The gateway buffers readings for 24 hours”", live_text
    )
    assert "frost alarm" in aged_repo.read_text("memory/decisions.md", "main")
    assert "(<archive/log.md>)" in aged_repo.read_text("memory/log.md", "main")
    archived_phrases = (
        "winter survey",
        "spectrum analyser",
        "Over-the-air",
        "move to LoRa",
        aged_memory.REPEAT[1],
        "reported late",
    )
    for path, text in aged_memory.FILES.items():
        for line in text.splitlines() if path.startswith("memory/") and path != "memory/MEMORY.md" else ():
            if line.endswith("."):
                assert line in live_text or (
                    line in archive_text and any(phrase in line for phrase in archived_phrases)
                ), line
    assert aged_repo.dream(model=True, **TIDY)["commit"] is None


def test_a_rejected_tidy_is_not_proposed_again(aged_repo):
    aged_repo.dream(model=True, **TIDY)
    aged_repo.run("reject")
    assert aged_repo.dream(model=True, **TIDY)["commit"] is None


def test_a_tidy_pass_respects_max_changes(aged_repo, configure):
    configure("max_changes = 3")
    assert len(aged_repo.dream(**TIDY)["tidied"]) == 3


def test_the_model_compares_only_entries_changed_since_the_last_pass(aged_repo, ollama):
    aged_repo.dream(model=True, **TIDY)
    aged_repo.run("approve")
    aged_repo.dream(model=True, **TIDY)
    aged_repo.commit(
        {"memory/misc.md": "# Misc\n" + aged_memory.format_entry("Mast", "Masts come from the yard in Oban.")}
    )
    ollama.requests.clear()
    aged_repo.dream(model=True, **TIDY)

    assert ollama.prompts
    assert all("Oban" in prompt for prompt in ollama.prompts)


def test_an_unattended_run_tidies_once_there_are_enough_findings(aged_repo, make_repo):
    assert make_repo(EXPIRED, name="mild").dream(options=["--unattended"])["tidied"] == []
    assert aged_repo.dream()["tidied"] == []
    assert aged_repo.dream(options=["--unattended"])["tidied"]


@pytest.mark.parametrize("files", [BASE_FILES, {"memory/notes.md": "# Notes\n\nSome prose.\n\n- A bullet.\n"}])
def test_lint_prints_nothing_for_a_valid_memory(make_repo, files):
    assert make_repo(files).run("lint").output == ""


def test_a_tidy_pass_does_not_change_open_tasks_or_similar_bullets(make_repo):
    active = "- [x] Design the API\n  - [ ] Add paging\n- ~~Use Redis~~ Use Postgres.\n- Use `z.string().min(n)`\n- Use `z.number().min(n)`\n"
    assert make_repo({"memory/active-context.md": active}).dream(**TIDY)["commit"] is None


def test_an_index_over_the_load_limit_is_an_error(make_repo):
    repo = make_repo(
        BASE_FILES
        | {"memory/MEMORY.md": BASE_FILES["memory/MEMORY.md"] + "".join(f"- f{index}\n" for index in range(200))}
    )
    assert "memory/MEMORY.md:201: error [index-cut-off] lines 201 to 204" in repo.run("lint", status=1).stdout


@pytest.mark.parametrize(
    ("check", "state"),
    [
        ("grep -q Postgres src/db.py", "pass"),
        ("`grep -riE 'mysql|postgres' src`", "pass"),
        ("! grep -rq Sqlite .", "pass"),
        ("`grep -rn Postgres src/` (must return nothing)", "fail"),
        ("grep -r --include=*.js Postgres src", "unknown"),
        ("grep -q Postgres src/*.py", "pass"),
        ("grep -F 'Post.res' src/db.py", "fail"),
        ("rg -w 'Post\\w+' -g *.py", "pass"),
        ("grep Postgres src/untracked.py", "unknown"),
        ("! grep -rq Sqlite missing/", "unknown"),
        ("! grep -q Sqlite src", "unknown"),
        ("! grep -rqz Sqlite src", "unknown"),
        ("! grep -rE '(' src", "unknown"),
        ("grep root /etc/passwd", "unknown"),
        ("grep -q Postgres src/db.py | cat", "unknown"),
        ("test -d src", "pass"),
        ("[ -f src ]", "fail"),
        ("test ! -e old.py", "pass"),
        ("! test -e .env", "unknown"),
    ],
)
def test_checks_are_evaluated_on_the_commit(make_repo, check, state):
    repo = make_repo(
        {"src/db.py": "Postgres\n", "memory/t.md": "- check: Sqlite\n", ".gitignore": ".env\n"}, init=False
    )
    repo.write({"src/db.py": "Sqlite\n", "src/untracked.py": "Postgres\n"})

    assert evaluate_check(check, RepoFiles(Git(repo.path), repo.get_tip("main")), ("memory",)).state == state


@pytest.mark.parametrize("answer", ["y", "n"])
def test_exec_shows_the_command_and_asks(make_repo, monkeypatch, answer):
    repo = make_repo(BASE_FILES | {"memory/build.md": BASE_FILES["memory/build.md"] + "- check: touch ran && false\n"})
    assert "terminal" in repo.run("lint", "--exec", status=1).stderr
    monkeypatch.setattr("dreamd.cli.output.is_interactive", lambda: True)

    assert "touch ran && false" in repo.run("lint", "--exec", stdin=f"{answer}\n", status=int(answer == "y")).stderr
    assert (repo.path / "ran").exists() == (answer == "y")


def test_promote_and_retire_go_through_review(repo):
    database, clock = (entry["id"] for entry in repo.run_json("show", "testing"))
    repo.run("promote", clock, "--reason", "Seen twice.")
    repo.run("retire", database, "--reason", "We moved to MySQL.")

    assert repo.read_text("memory/testing.md", "main") == BASE_FILES["memory/testing.md"]
    assert (
        repo.read_text("memory/testing.md")
        == "# Testing\n\n## Clock\n- rule: Never mock the clock in billing tests.\n- confidence: CONFIRMED\n"
    )
    assert "We moved to MySQL." in repo.read_text("memory/archive/testing.md")
    assert "Seen twice." in " ".join(repo.git("log", "dream/review").split())
    repo.run("reject")
    repo.run("retry")
    assert len(repo.dream()["tidied"]) == 2
    repo.run("approve")
    assert repo.get_outcomes("Integration tests need Postgres 15.", "Integration tests need Postgres 16.") == [
        "skipped",
        "conflict",
    ]


def test_repeated_structure_and_history_are_not_duplicates(make_repo):
    session = "- `src/export.py` — modified, with the paging change that the review asked for\n"
    guide = "# {0}\n\n1. Build {0}.\n2. Run the smoke tests against the load balancer and read the log.\n\n| Port | Use |\n|---|---|\n| 443 | public traffic |\n"
    gate = "# {0}\n\n## Gate\n- rule: The gate closes at 18:00.\n"
    repo = make_repo(
        {"memory/2026-03-01.md": f"## Morning\n{session}\n## Evening\n{session}"}
        | {f"memory/{name}.md": guide.format(name) for name in ("api", "web")}
        | {f"memory/{name}.md": gate.format(name) for name in ("leeds", "cardiff")}
    )

    assert [(finding["rule"], finding["severity"]) for finding in repo.run_json("lint")] == [("repeat", "info")]
    assert repo.dream(**TIDY)["commit"] is None


def test_a_check_does_not_match_itself_at_the_repository_root(make_repo):
    repo = make_repo(
        {
            "MEMORY.md": "# Memory\n\n## Cache\n- rule: We use Redis.\n- confidence: HUNCH\n- check: grep -rq Redis .\n",
            "app.py": "\n",
        }
    )

    assert "check-fails" in repo.run("lint", status=1).stdout
