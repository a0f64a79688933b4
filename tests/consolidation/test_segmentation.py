"""A note becomes claims, and means in memory what it meant in the inbox."""

import pytest

from tests.repo import BASE_FILES

SUMMARY = """# Session: slow invoice export

## What I did
- Profiled the export and pushed a fix for review

## Learned
- The invoice export streams its rows through `csv.writer`.

## Next steps
- Ask Mara to look at the branch tomorrow
"""
MEMORY_FILE = """---
name: review-before-merge
description: Mara reads every billing change
type: feedback
---

Get a review before merging anything under `billing/`.

**Why:** a rounding slip once reached customers.

**How to apply:** request the review when you open the pull request.
"""


def list_claims(report):
    return [(claim["outcome"], claim["text"]) for claim in report["notes"]]


@pytest.mark.parametrize(
    "summary",
    [
        SUMMARY,
        SUMMARY.replace("## What I did", "**What I did**")
        .replace("## Learned", "**Learned**")
        .replace("## Next steps", "Next steps:"),
    ],
    ids=["headings", "bold-lines"],
)
@pytest.mark.parametrize("is_inbox_file", [True, False])
def test_summary_adds_its_facts_and_skips_its_progress(repo, ollama, summary, is_inbox_file):
    ollama.labels.mark_transient(
        "Profiled the export and pushed a fix for review\n\nAsk Mara to look at the branch tomorrow"
    )
    if is_inbox_file:
        repo.write({"memory/inbox/session.md": summary})
    else:
        repo.remember(summary)

    assert list_claims(repo.dream(model=True)) == [
        ("skipped", "Profiled the export and pushed a fix for review"),
        ("added", "The invoice export streams its rows through `csv.writer`."),
        ("skipped", "Ask Mara to look at the branch tomorrow"),
    ]
    assert "Session" not in repo.read_live_text()
    assert "Ask Mara" in repo.git("log", "-1", "dream/review")


def test_fact_under_a_progress_heading_is_added(repo, ollama):
    repo.write(
        {
            "memory/inbox/s.md": "## Done\n- Invoices now live in the `ledger` schema, cutover finished.\n## Next\n- Lunch\n"
        }
    )

    assert repo.get_outcomes(model=True)[0] == "added"


def test_memory_file_keeps_its_name_and_fields(repo):
    repo.write({"memory/inbox/review-before-merge.md": MEMORY_FILE})

    assert list_claims(repo.dream()) == [("added", "Get a review before merging anything under `billing/`.")]
    assert (
        "## Review before merge\n- rule: Get a review before merging anything under `billing/`.\n"
        "- why: a rounding slip once reached customers.\n"
        "- how to apply: request the review when you open the pull request.\n"
        "- description: Mara reads every billing change\n"
    ) in repo.read_live_text()
    assert ", review-before-merge\n" in repo.read_live_text()


@pytest.mark.parametrize(
    "prefix", ["", "To deploy:\n", "# Deploying the billing service by hand\n\nIn this order:\n\n"]
)
def test_numbered_steps_are_one_entry_and_keep_their_lines(repo, prefix):
    repo.write(
        {"memory/inbox/deploy.md": f"{prefix}1. Stop the worker.\n2. Stop the scheduler.\n3. Start the worker.\n"}
    )

    assert repo.get_outcomes() == ["added"]
    assert "\n  1. Stop the worker.\n  2. Stop the scheduler.\n  3. Start the worker.\n" in repo.read_live_text()


@pytest.mark.parametrize(
    "commands",
    [
        "make clean\nmake deps\nmake all",
        "docker compose -f ops/compose.yml up --detach --build database\nalembic -c ops/alembic.ini upgrade head --sql\ndocker build .",
    ],
)
@pytest.mark.parametrize(
    ("before", "after"), [("", ""), ("To start afresh:\n", ""), ("Run these.\n", "\nThen wait a minute.")]
)
def test_commands_with_no_fence_keep_their_lines(repo, commands, before, after):
    repo.dream(before + commands + after)

    assert "".join(f"  {line}\n" for line in commands.splitlines()) in repo.read_live_text()


def test_prose_is_unwrapped_and_paragraphs_and_code_are_preserved(repo):
    repo.dream(
        "The exporter reads the ledger in pages of five hundred rows, so that it\nnever holds a year in memory.\n\nRun it so:\n\n```sh\nexport  --all\n```"
    )

    assert (
        "- rule: The exporter reads the ledger in pages of five hundred rows, so that it never holds a year in memory.\n"
        "\n  Run it so:\n  ```sh\n  export  --all\n  ```\n"
    ) in repo.read_live_text()


@pytest.mark.parametrize(
    ("note", "confidence"),
    [
        ("We are considering a move to Postgres 17.", "HUNCH"),
        ("Idea: run the integration tests on Postgres 17.", "HUNCH"),
        ("Proposal: integration tests need Postgres 17.", "HUNCH"),
        ("Suppose integration tests needed Postgres 17.", "HUNCH"),
        ("TBD whether integration tests need Postgres 17.", "HUNCH"),
        ("Maybe integration tests need Postgres 17.", "HUNCH"),
        ("Integration tests probably need Postgres 17.", "HUNCH"),
        ("We plan to move the queue to Kafka.", "HUNCH"),
        ("Vielleicht liegt es am Zwischenspeicher.", "HUNCH"),
        ("If a dream seems stuck, run `dreamd status`.", "OBSERVED"),
        ("When the build might be stale, run `make clean` first.", "OBSERVED"),
        ("The first import may take an hour.", "OBSERVED"),
    ],
)
def test_idea_is_a_hunch_and_a_rule_with_a_condition_is_not(repo, note, confidence):
    repo.dream(note)

    assert f"+- confidence: {confidence}" in repo.list_changed_lines()


@pytest.mark.parametrize(
    ("note", "title"),
    [
        ("Never, under any circumstances, run migrations by hand on production.", "Run migrations by hand"),
        ("On staging, it is safe to drop the database.", "It is safe to drop"),
        ("The pool is capped at 12 connections.", "Kubernetes cluster sizing"),
        ("The pool is capped at 12 connections.", "Pool is capped at"),
        ("The pool is capped at 12 connections.", "Production pool"),
        ("Never drop production tables without a backup.", "Drop production tables"),
        ("Don't ever force-push release branches.", "Force-push release branches"),
        ("Run migrations by hand on staging.", "Run migrations by hand"),
        ("Staging deploys are manual since May.", "Deploys are manual"),
        ("Der Export darf nie nachts laufen.", "Export darf laufen"),
    ],
)
def test_assertive_truncated_or_ungrounded_title_is_not_used(repo, ollama, note, title):
    ollama.labels.get_title = lambda sentence: title
    repo.dream(note, model=True)

    assert f"## {title}\n" not in repo.read_live_text()
    assert f"- rule: {note}\n" in repo.read_live_text()


@pytest.mark.parametrize(
    ("note", "model_title", "expected_title"),
    [
        ("The staging pool is capped at 12 connections.", " staging pool limit 12", "Staging pool limit"),
        ("The fax queue gives up after 3 attempts.", "Fax queue retry limit", "Fax queue retry limit"),
        ("The sandbox refuses odd amounts.", "Legacy sandbox amounts", "Sandbox amounts"),
        ("Whoever is on call gets the key.", "On-call key", "On-call key"),
        ("Browser tests need a display.", "Browser tests", "Browser tests"),
        ("We built a CSV feed for resellers last year.", "Csv feed for resellers", "CSV feed for resellers"),
        ("`yarn audit` needs the network.", "Yarn audit", "yarn audit"),
    ],
)
def test_title_uses_the_words_and_spelling_of_the_note_and_has_no_value(
    repo, ollama, note, model_title, expected_title
):
    ollama.labels.get_title = lambda sentence: model_title
    repo.dream(note, model=True)

    assert f"## {expected_title}\n" in repo.read_live_text()


@pytest.mark.parametrize(
    ("entry", "note"),
    [
        ("Reports are copied to S3 each night.", "Reports are copied from S3 each night."),
        ("The caller frees the buffer.", "The callee frees the buffer."),
        ("Build with `docker build .`", "Build with `docker build`"),
        ("Search with `grep 'a  b'`.", "Search with `grep 'a b'`."),
        ("Pass `--force` to it.", "Pass `–-force` to it."),
        ("`Build` is the target.", "`build` is the target."),
    ],
)
def test_texts_with_a_significant_difference_are_not_duplicates(make_repo, entry, note):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"# Ops\n\n- {entry}\n"})

    assert repo.get_outcomes(note) != ["duplicate"]
    assert note in repo.read_live_text()


@pytest.mark.parametrize(
    "topic", ["# Ops\n\n- Deploy from main.\n", "# Ops\n\n## Deploys\n- rule: Deploy from main.\n"]
)
def test_note_with_a_field_like_prefix_is_stored_verbatim(make_repo, topic):
    repo = make_repo(BASE_FILES | {"memory/ops.md": topic})
    repo.remember("Decision: deploys wait for the canary.", "--topic", "ops")
    repo.dream()

    assert "Decision: deploys wait for the canary." in repo.read_text("memory/ops.md")
    assert repo.get_outcomes("Decision: deploys wait for the canary.") == ["duplicate"]


def test_metadata_of_other_tools_is_not_proposed(repo):
    note = "- Lunch is at noon.\n  id:: 65f1c2aa-0000\n  collapsed:: true\n\n<!-- claw:light:start -->\n- Candidate: a score\n<!-- claw:light:end -->\n"
    repo.write({"memory/inbox/day.md": note})

    assert list_claims(repo.dream()) == [("added", "Lunch is at noon.")]


def test_bare_heading_is_a_fact(repo):
    repo.write({"memory/inbox/n.md": "## Use pnpm\n\n## Rotate the logs weekly\nThe disk filled.\n"})

    assert "Use pnpm" in [text for _, text in list_claims(repo.dream())]


@pytest.mark.parametrize(
    "data",
    [
        "部署之前必须先备份数据库，否则无法回滚。\n".encode("gbk"),
        "Перед выкладкой сделайте резервную копию базы.\n".encode("cp1251"),
        "- Größen stehen in Zoll.\n".encode() + "- Preise gelten für München.\n".encode("cp1252"),
    ],
    ids=["gbk", "cp1251", "mixed"],
)
def test_file_in_another_encoding_is_deferred_and_unchanged(repo, data):
    repo.write({"memory/inbox/n.md": data})
    (note,) = repo.dream()["notes"]

    assert (note["outcome"], repo.get_tip()) == ("deferred", None)
    assert "UTF-8" in note["reason"]
    assert (repo.path / "memory/inbox/n.md").read_bytes() == data


def test_note_with_a_whitespace_code_span_is_added(repo):
    assert repo.get_outcomes("Fields are split at `\t` and at nothing else.") == ["added"]
