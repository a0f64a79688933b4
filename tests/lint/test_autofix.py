"""On documents that people wrote, lint has no false positives and proposes no unsafe fix."""

import pytest

INDEX = "# Memory\n\n- [Ops](ops.md) — deploys and workers\n"
RESTART = "Restart the worker each night."
HUNCH = "# Ops\n\n## Cache\n- rule: We use Redis.\n- confidence: HUNCH\n- check: grep -rq Redis .\n"


def make_files(text):
    return {"memory/MEMORY.md": INDEX, "memory/ops.md": f"# Ops\n\n{text}\n"}


def format_record(name):
    return f"---\nname: {name}\ndescription: the {name} site\ntype: project\n---\nThe gate closes at 18:00.\n"


def list_rules(repo):
    return [finding["rule"] for finding in repo.run_json("lint", status=None)]


def run_tidy(repo):
    return repo.dream(options=["--tidy"])["commit"]


VALID_MEMORIES = {
    "bold labels": make_files(f"**Staging**\n- {RESTART}\n\n**Production**\n- {RESTART}"),
    "two lead-ins": make_files(f"On staging:\n\n- {RESTART}\n\nOn production:\n\n- {RESTART}"),
    "one heading twice": make_files(f"## Host\n- {RESTART}\n\n## Host\n- {RESTART}"),
    "a rule between": make_files(f"- Staging\n- {RESTART}\n\n---\n\n- Production\n- {RESTART}"),
    "tasks": make_files(f"- [ ] {RESTART}\n- [ ] Migrate.\n- [ ] {RESTART}"),
    "steps as bullets": make_files("## Release steps\n- Run the test suite.\n- Migrate.\n- Run the test suite.\n"),
    "a day in words": make_files("## March 2, 2026\n- Ran the test suite.\n- Fixed it.\n- Ran the test suite.\n"),
    "fragments": make_files("- 10:30\n- Ran the test suite\n- 14:00\n- Ran the test suite"),
    "navigation": make_files(
        "- [Back to the memory's index](MEMORY.md)\n- A fact.\n- [Back to the memory's index](MEMORY.md)"
    ),
    "a check for people": make_files(
        "## Release\nTag it.\nCheck: make coffee\n\n## Queue\nDrain it.\ncheck: that it is empty"
    ),
    "a conflict in prose": make_files("## Merge\nRebase first.\nConflict: the lockfile always has one."),
    "a lifetime": make_files("## Invites\nA link is used once.\nExpires: after 30 days"),
    "an ignored file": make_files("- A fact.")
    | {"memory/MEMORY.md": INDEX + "- [Local](local.md) — my machine\n", ".gitignore": "local.md\n"},
    "daily logs": make_files("- A fact.") | {"memory/2026-03-01.md": "- Deployed the billing service.\n"},
    "ticked steps": {"memory/activeContext.md": "1. [x] Dump it.\n2. [ ] Load it.\n3. [x] Warn users.\n"},
    "dos and don'ts": {"memory/activeContext.md": "- ✅ Use pnpm.\n- ❌ Use npm.\n"},
    "a template": make_files("- A fact.") | {"memory/_template.md": "# Title\n\n- Describe the incident.\n"},
    "a nested index": make_files("- [Billing](adr/billing.md) — invoices")
    | {"memory/adr/billing.md": "- Invoices go out monthly.\n"},
    "other ways to list": make_files("- A fact.")
    | {"memory/MEMORY.md": INDEX + "- @style.md\n- [Dogs](dogs) — walks\n- Incidents are in past/\n"}
    | {f"memory/{name}.md": "- Invoices go out monthly.\n" for name in ("style", "dogs", "past/2025/outage")},
    "the repository root": {"MEMORY.md": "# Memory\n\n- Ada likes tea.\n", "INSTALL.md": "- Install with pipx.\n"},
}


@pytest.mark.parametrize("files", VALID_MEMORIES.values(), ids=VALID_MEMORIES)
def test_a_valid_memory_has_no_findings_or_fixes(make_repo, files):
    repo = make_repo(files)
    assert (list_rules(repo), run_tidy(repo)) == ([], None)


MANUAL_FIX_CASES = {
    "two titles": ("repeat", make_files(f"## Staging\n- rule: {RESTART}\n\n## Production\n- rule: {RESTART}")),
    "two statuses": (
        "repeat",
        make_files(f"## A\n{RESTART}\n\nStatus: accepted\n\n## A\n{RESTART}\n\nStatus: superseded"),
    ),
    "two records": ("repeat", {f"memory/{name}.md": format_record(name) for name in ("leeds", "cardiff")}),
    "a prohibition": (
        "repeat",
        {
            "memory/worker.md": f"# Worker\n\n## Never do\n### Night\n- rule: {RESTART}\n",
            "memory/other.md": f"# Other\n\n## Night\n- rule: {RESTART}\n",
        },
    ),
    "a certificate": ("expired", make_files("## Certificate\n- Issuer: renewed by hand\n- Expires: 2026-01-01")),
    "a step": ("expired", make_files("1. Build.\n2. Use the mirror.\n   - expires: 2026-01-01\n3. Ship.")),
    "two links": (
        "dead-link",
        make_files("- A fact.") | {"memory/MEMORY.md": "- [Gone](gone.md), [Ops](ops.md) — deploys\n"},
    ),
    "a sentence": (
        "dead-link",
        make_files("- A fact.") | {"memory/MEMORY.md": INDEX + "- [[Roadmap]] is Bob's to write.\n"},
    ),
    "another spelling": ("dead-link", make_files("- A fact.") | {"memory/MEMORY.md": "- [Ops](Ops.md) — deploys\n"}),
    "no description": ("unlisted-topic", make_files("- A fact.") | {"memory/x.md": "- x\n"}),
}


@pytest.mark.parametrize(("rule", "files"), MANUAL_FIX_CASES.values(), ids=MANUAL_FIX_CASES)
def test_an_ambiguous_finding_has_no_automatic_fix(make_repo, rule, files):
    repo = make_repo(files)
    assert (list_rules(repo), run_tidy(repo)) == ([rule], None)


def test_a_duplicate_within_one_list_is_merged(make_repo):
    repo = make_repo(make_files(f"- {RESTART}\n- Tags start with v.\n- {RESTART}"))
    assert run_tidy(repo)
    assert repo.read_text("memory/ops.md") == f"# Ops\n\n- {RESTART}\n- Tags start with v.\n"


def test_an_uncommitted_topic_retains_its_index_line(make_repo):
    repo = make_repo(make_files("- A fact.") | {"memory/MEMORY.md": INDEX + "- [New](new.md) — the billing service\n"})
    repo.write({"memory/new.md": "- Invoices go out monthly.\n"})
    assert run_tidy(repo) is None


def test_a_path_described_as_removed_is_not_a_dead_path(make_repo):
    repo = make_repo(make_files("- `tools/flash.sh` was removed, so use make.") | {"tools/flash.sh": ""})
    repo.git("rm", "tools/flash.sh")
    repo.git("commit", "-m", "Remove it")
    assert list_rules(repo) == []


@pytest.mark.parametrize(
    ("file", "text", "rule"),
    [
        ("docs/briefs/today.md", "- “We use\n  Redis.”\n", "check-fails"),
        ("CLAUDE.md", "Run `grep -rq Redis .` first.\n", "check-fails"),
        ("docs/cache.md", "Sessions live in Redis.\n", "check-passes"),
        ("cache.py", "# We use Redis.\n", "check-passes"),
    ],
)
def test_a_copy_of_an_entry_does_not_confirm_it(make_repo, file, text, rule):
    assert list_rules(make_repo({"memory/ops.md": HUNCH, file: text})) == [rule, "hunch"]


def test_a_check_ignores_the_archive_at_the_repository_root(make_repo):
    repo = make_repo({"MEMORY.md": HUNCH, "archive/MEMORY.md": "Sessions live in Redis.\n", "app.py": "\n"})
    assert list_rules(repo) == ["check-fails", "hunch"]
