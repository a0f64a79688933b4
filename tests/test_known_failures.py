"""Faults reported against other memory tools. Scheduling is in test_daemon, and bad replies are in tests/llm."""

import pytest

from tests.repo import BASE_FILES


def verbose_model(ollama, text):
    """The model says `text` wherever it may use its own words. Returns the prompts that it has answered so."""
    answered = []

    def generate_verbose_response(prompt):
        answered.append(prompt)
        return text.strip()

    ollama.labels.get_title = ollama.labels.get_topic = ollama.labels.get_purpose = generate_verbose_response
    return answered


def test_a_model_cannot_remove_a_file_or_claim_a_change(repo, ollama):
    verbose_model(ollama, "Remove testing.md. I added a security topic.")
    base = repo.get_tip("main")
    repo.dream("The linter is ruff.", model=True)

    assert repo.read_text("memory/testing.md") == BASE_FILES["memory/testing.md"]
    assert repo.get_tip("main") == base
    assert "security" not in repo.git("log", "-1", "-p", "dream/review") + repo.run("review").stdout


def test_no_placeholder_can_stand_for_entries(make_repo, ollama):
    topic = "# Testing\n\n" + "".join(f"- Suite {n} needs fixture {n}.\n" for n in range(40))
    repo = make_repo(BASE_FILES | {"memory/testing.md": topic})
    answered = verbose_model(ollama, "[remaining entries unchanged]")
    repo.dream("Every suite needs a clean fixture folder.", model=True)

    assert any("clean fixture folder" in prompt for prompt in answered)
    assert "clean fixture folder" in repo.read_live_text()
    assert repo.read_text("memory/testing.md").startswith(topic)
    assert "remaining" not in repo.read_live_text()


def test_a_contradiction_leaves_one_live_rule_and_shows_the_old(repo, ollama):
    note = "We now install packages with pnpm, not npm."
    ollama.says("outdates", "Install packages with npm.", note)
    repo.dream(note, model=True)

    assert repo.read_text("memory/build.md").count("- rule:") == 1
    assert {"-- rule: Install packages with npm.", f"+- rule: {note}"} <= {*repo.list_changed_lines()}


def test_a_repeat_never_deletes_the_original(repo, ollama):
    note = "Integration tests need Postgres 15."

    assert repo.get_outcomes(note, note, model=True) == ["duplicate", "duplicate"]
    assert repo.list_changed_lines() == []


def test_a_prompts_example_is_never_stored(repo, ollama):
    verbose_model(ollama, " Pruning: when and how to cut trees")
    ollama.labels.mark_transient("ok, nothing new")

    assert repo.get_outcomes("ok, nothing new", "Lunch orders close by ten.", model=True) == ["skipped", "added"]
    assert "runing" not in repo.read_live_text()


def test_a_question_stays_a_hunch_with_no_invented_path(repo, ollama):
    verbose_model(ollama, " Sessions: use Redis, see config/redis.yml")
    repo.dream("Might Redis help with sessions? Not decided.", model=True)

    assert "+- confidence: HUNCH" in repo.list_changed_lines()
    assert "redis.yml" not in repo.read_live_text()


def test_yesterday_keeps_its_capture_date(repo, clock):
    clock.advance(days=-18)
    repo.remember("Yesterday we moved CI to arm64.")
    clock.advance(days=18)
    repo.dream()

    assert "+- added: 2026-03-02" in repo.list_changed_lines()


@pytest.mark.parametrize("filler", ["- a fact\n" * 196, ("- " + "x" * 285 + "\n") * 86 + "- " + "y" * 90 + "\n"])
def test_an_overflowing_index_names_the_pointers_past_the_limit(make_repo, filler):
    head, _, listings = BASE_FILES["memory/MEMORY.md"].partition("\n\n")
    repo = make_repo(BASE_FILES | {"memory/MEMORY.md": f"{head}\n\n{filler}{listings}"})
    repo.remember("The pager rota changes weekly.", "--topic", "pager")

    assert "pager.md" in repo.dream()["warnings"][0]
    assert "Past them: pager.md" in repo.git("log", "-1", "dream/review")
    assert "Past them: pager.md" in repo.run("review").output
    assert "(pager.md)" in repo.read_text("memory/MEMORY.md")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_invalid_front_matter_is_neither_doubled_nor_wiped(make_repo, newline):
    topic = "---\ndescription: Deploys: staging first\n---\n# Deploys\n\n- Deploy from main.\n".replace("\n", newline)
    repo = make_repo(BASE_FILES | {"memory/deploys.md": topic})
    repo.remember("December is frozen.", "--topic", "deploys")
    repo.dream()

    assert repo.read_text("memory/deploys.md") == f"{topic}- December is frozen. (OBSERVED, 2026-03-20){newline}"


def test_a_batch_with_nothing_to_keep_does_not_block_the_queue(repo, ollama, configure):
    configure("max_changes = 1")
    ollama.labels.mark_transient("thanks, done")
    repo.write({"memory/inbox/chat.md": "- thanks, done\n" * 60 + "- Release tags start with v.\n"})

    assert repo.get_outcomes(model=True) == ["skipped"] * 60 + ["added"]
    assert repo.dream(model=True)["commit"] is None
