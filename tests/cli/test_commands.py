"""End-to-end checks that the commands' output and effects match their documentation."""

import pytest

from tests.repo import BASE_FILES

NOTE = "Ramps are salted in winter."


def test_show_and_search_distinguish_names_that_differ_by_a_symbol(make_repo):
    styles = {"cpp": "C++", "csharp": "C#", "plain": "C"}
    repo = make_repo(
        {f"memory/{stem}.md": f"# {name} style\n\n- The {stem} code is {name}.\n" for stem, name in styles.items()}
    )

    for stem, name in styles.items():
        assert repo.run_json("show", f"{name} style")[0]["file"] == f"memory/{stem}.md"
        assert repo.run_json("search", name, "--no-model")[0]["file"] == f"memory/{stem}.md"


@pytest.mark.parametrize("has_later_run", [False, True])
def test_approve_succeeds_after_saved_choices_and_fails_after_a_later_run(repo, review, has_later_run):
    repo.dream("Integration tests need Postgres 17.")
    repo.run("review")
    review(repo, "n")
    if has_later_run:
        repo.dream(NOTE)

    assert repo.run("approve", status=None).exit_code == has_later_run


def test_approve_does_not_make_the_base_diverge_from_its_upstream(repo):
    repo.git("switch", "-c", "ahead")
    repo.commit({"README.md": "# Newer\n"})
    repo.git("switch", "main")
    repo.git("branch", "--set-upstream-to", "ahead")
    repo.dream(NOTE)

    assert "behind its upstream" in repo.run("approve", status=1).stderr
    repo.git("merge", "ahead")
    repo.run("approve")


def test_enter_does_not_replace_a_feedback_rule(make_repo, review):
    repo = make_repo(BASE_FILES | {"memory/feedback_tabs.md": "Makefiles are indented with 2 tabs.\n"})
    repo.remember("Makefiles are indented with 4 tabs.", "--replaces", "2 tabs")
    repo.dream()
    review(repo, "\ry")

    assert "Makefiles are indented with 2 tabs." in repo.read_live_text("main")
    assert "Makefiles are indented with 4 tabs." in repo.read_live_text("main")


def test_an_addition_that_may_be_a_status_update_needs_a_decision(repo, ollama):
    ollama.override_answer("1", "status")
    ollama.override_answer("kind", "rule")

    assert repo.dream(NOTE, model=True)["decisions_waiting"] == 1


def test_the_overview_row_of_a_forget_request_names_the_entry_and_not_the_reviewer(repo):
    repo.run("forget", "Postgres 15")
    overview = repo.run("review").stdout.partition("diff ")[0]

    assert "Integration tests need" in overview
    assert "reviewer" not in overview


def test_status_shows_an_error_only_until_the_next_success(repo):
    repo.remember(NOTE)
    repo.run("run-now", status=1)
    assert "Last error" in repo.run("status").stdout
    repo.dream()
    assert "Last error" not in repo.run("status").stdout


def test_lint_reports_no_unconfirmed_pile_up_for_recent_entries(make_repo):
    entries = "".join(f"- Shelf {index} is full. (OBSERVED, 2026-03-18)\n" for index in range(12))
    repo = make_repo(BASE_FILES | {"memory/stock.md": entries})

    assert "unconfirmed-pile-up" not in repo.run("lint", status=None).stdout


def test_lint_reports_a_dead_path_only_for_the_successor_in_a_replaced_by_sentence(make_repo):
    topic = "- bin/old.sh was replaced by bin/new.sh in May.\n"
    repo = make_repo(BASE_FILES | {"memory/ops.md": topic, "bin/old.sh": "a", "bin/new.sh": "b"})
    repo.git("rm", "-r", "bin")
    repo.git("commit", "-m", "Remove")
    problems = [finding["problem"] for finding in repo.run_json("lint", status=None) if finding["rule"] == "dead-path"]

    assert problems == ["bin/new.sh no longer exists"]


def test_brief_excludes_checklists_and_dialogue_from_open_questions(make_repo):
    topic = "- Who owns the hoist?\n- [ ] Are the tests green?\n- Mara: Shall we start?\n\n## Release checklist\n\n- Is it tagged?\n"
    repo = make_repo(BASE_FILES | {"memory/ops.md": topic})
    questions = repo.run_json("brief", "--no-model")["sections"]["Open questions"]

    assert [question["text"] for question in questions] == ["Who owns the hoist?"]
