"""`status --all` and `review --all`, and the global proposal in a project's `status`."""

import json
import shutil

import pytest

from tests.repo import Repo, run

NOTE = "Release tags start with v."
CONFLICT = "Integration tests need Postgres 16."


@pytest.fixture
def global_repo(home):
    run("init", "--global")
    return Repo(home / ".local/share/dreamd/global")


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--all", "--json", **options).stdout)


def test_no_memory_is_registered():
    assert "dreamd init" in run("status", "--all").stdout
    assert run("review", "--all").stdout == "Nothing is waiting for review.\n"
    assert run_json("status") == run_json("review") == []


def test_status_lists_each_memory_with_its_decisions_and_last_error(repo, make_repo, global_repo):
    repo.dream(CONFLICT, NOTE)
    failing = make_repo(name="failing")
    failing.remember(NOTE)
    failing.run("run-now", status=1)  # no model server
    rows = run_json("status")
    assert [(row["repo"], row["global"], row["decisions_waiting"], row["error"]) for row in rows] == [
        (str(repo.path), False, 1, None),
        (str(global_repo.path), True, 0, None),
        (str(failing.path), False, 0, None),
    ]
    first, second, third, footer = run("status", "--all").stdout.split("\n\n")
    assert "2 proposed. 1 decision waits." in first
    assert second.startswith(f"{global_repo.path} (global)\nWaiting     nothing\n")
    assert "1 pending" in third
    assert rows[2]["last_error"]["summary"] in third
    assert "1 proposal, for `dreamd review --all`" in footer


def test_an_unregistered_global_memory_is_listed(global_repo, home):
    (home / ".config/dreamd/config.toml").unlink()
    assert [row["repo"] for row in run_json("status")] == [str(global_repo.path)]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda repo: shutil.rmtree(repo.path), "does not exist"),
        (lambda repo: shutil.rmtree(repo.path / ".git"), "is not the root of a git repository"),
        (lambda repo: repo.write({".dreamd.toml": "memory = ["}), ".dreamd.toml"),
        (lambda repo: repo.git("update-ref", "-d", "refs/heads/main"), "has no commit"),
    ],
)
def test_a_broken_memory_is_reported_and_hides_no_other(make_repo, damage, cause):
    outer = make_repo(init=False)
    broken = make_repo(name="repo/nested")
    outer.run("init")
    outer.dream(NOTE)
    damage(broken)
    for command, status in (("status", 0), ("review", 1)):
        broken_row, outer_row = run_json(command, status=status)
        assert broken_row["repo"] == str(broken.path)
        assert cause in broken_row["error"]
        assert NOTE in json.dumps(outer_row)
        output = run(command, "--all", status=status).output
        assert cause in output
        assert f"{outer.path}\n" in output


def test_status_mentions_a_global_proposal(repo, global_repo):
    assert "Global" not in repo.run("status").stdout
    global_repo.dream(NOTE)
    assert "Global      1 proposed, for `dreamd --global review`." in repo.run("status").stdout
    assert repo.run_json("status")["global_proposed"] == 1
    assert "Global" not in run("--global", "status").stdout
    global_repo.write({".dreamd.toml": "memory = ["})
    assert repo.run_json("status")["global_proposed"] == 0


def test_piped_review_prints_each_proposal_with_its_own_commands(repo, make_repo, global_repo):
    idle = make_repo(name="idle")
    repo.dream(NOTE)
    global_repo.dream("Answer in British English.")
    output = run("--global", "review", "--all").stdout
    assert f"`dreamd -C {repo.path} approve`" in output
    assert "`dreamd --global approve`" in output
    assert str(idle.path) not in output
    assert run_json("review") == [
        {"repo": str(memory.path), "global": memory is global_repo, "error": None} | memory.run_json("review")
        for memory in (repo, global_repo)
    ]


@pytest.mark.parametrize(
    ("answers", "keys", "expected_approvals"),
    [
        ("\n\n\n", "ayayay", [True, True, True]),
        ("n\ny\nq\n", "ay", [False, True, False]),
        ("y\ny\nq\n", "qay", [False, True, False]),
        ("q\n", "", [False, False, False]),
    ],
)
def test_interactive_review_approves_skips_and_quits(make_repo, review, answers, keys, expected_approvals):
    repos = [make_repo(name=name) for name in "abc"]
    for repo in repos:
        repo.dream(NOTE)
    review(repos[0], keys, options=["--all"], stdin=answers)
    assert [NOTE in repo.read_live_text("main") for repo in repos] == expected_approvals
    assert [bool(repo.get_tip()) for repo in repos] == [not is_approved for is_approved in expected_approvals]
