"""A run on an existing memory directory adds only the intended lines, in that directory's style."""

import pytest

METADATA = "(OBSERVED, 2026-03-20)"
NOTE = "Invoices are numbered per fiscal year."
TITLE = "Invoices are numbered per fiscal year"


def format_record(name, topic_type, body):
    return f"---\nname: {name}\ndescription: {body}\ntype: {topic_type}\n---\n\n{body}\n"


RECORD_FILES = {
    "MEMORY.md": "# Index\n\n## TOP RULES\n\n- [feedback_tabs.md](feedback_tabs.md) — Indent with tabs\n\n## Project\n\n"
    "- [project_ledger.md](project_ledger.md) — The ledger closes at 18:00\n\n## References\n",
    "feedback_tabs.md": format_record("feedback_tabs", "feedback", "Makefiles are indented with 2 tabs."),
    "project_ledger.md": format_record("project_ledger", "project", "The ledger closes at 18:00."),
}


@pytest.fixture
def make_memory_repo(make_repo):
    return lambda files, directory="memory/": make_repo({directory + name: text for name, text in files.items()})


def add_note(repo, *arguments):
    """Consolidate a note, assert that the diff only adds lines, and return them."""
    repo.remember(*arguments)
    repo.dream()
    lines = repo.list_changed_lines()
    assert all(line.startswith("+") for line in lines)
    return [line[1:] for line in lines]


@pytest.mark.parametrize(
    ("topic_type", "preceding_text"),
    [("feedback", "Indent with tabs\n"), ("project", "closes at 18:00\n"), ("reference", "## References\n\n")],
)
def test_a_new_record_is_listed_under_its_type(make_memory_repo, topic_type, preceding_text):
    repo = make_memory_repo(RECORD_FILES)
    add_note(repo, NOTE, "--type", topic_type, "--title", "Invoice numbers", "--why", "The auditor asks for it.")
    name = f"{topic_type}_invoice_numbers"

    assert repo.read_text(f"memory/{name}.md").startswith(
        f"{format_record(name, topic_type, NOTE)}\n**Why:** The auditor asks for it.\n"
    )
    assert f"{preceding_text}- [{name}.md]({name}.md) — {NOTE}\n" in repo.read_text("memory/MEMORY.md")


def test_newer_project_state_replaces_older_and_a_feedback_rule_is_never_retired(make_memory_repo, ollama):
    repo = make_memory_repo(RECORD_FILES)
    ollama.says("outdates", "The ledger closes at 18:00.", "The ledger closes at 20:00.")
    ollama.says("outdates", "The ledger closes at 20:00.", "The ledger closes at 19:00.")
    ollama.says("outdates", "Makefiles are indented with 2 tabs.", "Makefiles are indented with 4 tabs.")
    assert repo.get_outcomes("The ledger closes at 20:00.", "Makefiles are indented with 4 tabs.", model=True) == [
        "replaced",
        "conflict",
    ]
    repo.write({"memory/inbox/late.md": "---\ndate: 2026-01-01\n---\nThe ledger closes at 19:00."})

    assert repo.get_outcomes(model=True) == ["skipped"]
    assert "18:00" not in repo.read_live_text()
    assert "(project_ledger.md) — The ledger closes at 20:00\n" in repo.read_text("memory/MEMORY.md")
    assert repo.read_text("memory/feedback_tabs.md") == RECORD_FILES["feedback_tabs.md"]


def test_typed_records_get_only_the_fields_that_the_note_can_fill(make_memory_repo):
    header = "---\ntype: fact\nprovenance: meeting\ntrust_tier: confirmed\nsensitivity: internal\nstatus: active\nlinks: [a]\n---\n"
    repo = make_memory_repo({"facts/vat-rate.md": f"{header}# VAT\n\nInvoices show VAT.\n"})
    note_id = repo.remember(NOTE)

    assert repo.read_text(repo.dream()["notes"][0]["file"]) == (
        f"---\ntype: fact\nprovenance: note {note_id}\ntrust_tier: observed\nstatus: active\n---\n\n"
        f"# {TITLE}\n\n{NOTE}\n\n**Added:** 2026-03-20\n"
    )


def test_a_descending_decision_log_gets_the_entry_and_its_reason_at_the_top(make_memory_repo):
    old = "## 2026-01-05 — Invoices in euros\n**Decision:** Bill in euros.\n**Why:** Most clients do.\n"
    repo = make_memory_repo({"decisions.md": f"# Decisions\n\n{old}\n{old.replace('01-05', '01-02')}"})
    add_note(repo, NOTE, "--why", "The auditor asks for it.")

    assert repo.read_text("memory/decisions.md").startswith(
        f"# Decisions\n\n## 2026-03-20 — {TITLE}\n**Decision:** {NOTE}\n**Why:** The auditor asks for it.\n"
    )


@pytest.mark.parametrize(
    ("topic", "expected"),
    [
        ("Invoices go out monthly.\n\nRefunds are manual.\n", f"Refunds are manual.\n\n{NOTE} {METADATA}\n"),
        (
            "# B\n\n## Out\n\n* Invoices go out\n  monthly.\n\n## In\n\n* Pay late.\n",
            f"  monthly.\n* {NOTE} {METADATA}\n\n## In",
        ),
        ("1. Invoices go out monthly.\n2. Pay late.\n", f"2. Pay late.\n3. {NOTE} {METADATA}\n"),
        ("• Invoices go out monthly.\n• Pay late.", f"• Pay late.\n• {NOTE} {METADATA}\n"),
        (
            "- **2026-02-01:** Invoices moved.\n- **2026-01-01:** Start.\n",
            f"- **2026-03-20:** {NOTE} {METADATA}\n- **2026-02",
        ),
        (
            "## 2026-01-01\n- Invoices sent.\n\n## 2026-01-02\n- Paid.\n",
            f"- Paid.\n\n## 2026-03-20\n- {NOTE} {METADATA}\n",
        ),
        (
            "### Invoices\n* RULE: Send monthly.\n* Confidence: confirmed\n",
            f"### {TITLE}\n* Rule: {NOTE}\n* Confidence: OBSERVED\n",
        ),
        (
            "## Invoices\n- rule: Send monthly.\n\n## Script\n```sh\n# never closed\n",
            "\n\n## Script\n```sh\n# never closed\n",
        ),
    ],
    ids=["prose", "bullets", "numbered", "dots", "dated-bullets", "daily", "field-syntax", "unclosed-fence"],
)
def test_an_entry_follows_the_topic_style(make_memory_repo, topic, expected):
    repo = make_memory_repo({"billing/my invoices é.md": topic})
    repo.remember(NOTE, "--topic", "my invoices é")
    repo.dream()
    repo.run("approve")

    assert expected in repo.read_text("memory/billing/my invoices é.md", "main")
    assert repo.get_outcomes(NOTE) == ["duplicate"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("* [Build](./build.md): compiling", "* [Tax](./tax.md): DESCRIPTION"),
        ("- [[build]] — compiling", "- [[tax]] — DESCRIPTION"),
        ("| File | When |\n|---|---|\n| [Build](build.md) | compiling |", "| [Tax](tax.md) | DESCRIPTION |"),
        ("- `memory/build.md` - compiling", "- `memory/tax.md` - DESCRIPTION"),
        ("build.md: compiling", "tax.md: DESCRIPTION"),
        ("- **Build** — compiling (`build.md`)", "- **Tax** — DESCRIPTION (`tax.md`)"),
    ],
)
def test_an_index_line_follows_the_index_style(make_memory_repo, line, expected):
    repo = make_memory_repo(
        {"_Index.md": f"# Index\n\n{line}\n\n## Facts\n\n- We ship weekly.\n", "build.md": "- Use make.\n"}
    )
    add_note(repo, NOTE, "--topic", "tax")

    assert f"{line}\n{expected.replace('DESCRIPTION', 'Invoices')}\n\n## Facts" in repo.read_text("memory/_Index.md")


@pytest.mark.parametrize("directory", ["memory/", ""])
def test_a_single_file_memory_gets_the_entry_in_its_index(make_memory_repo, directory):
    repo = make_memory_repo(
        {"MEMORY.md": "# Memory\n\n- We ship weekly.\n", "README.md": "Invoices are numbered."}, directory
    )

    assert add_note(repo, NOTE) == [f"- {NOTE} {METADATA}"]
    assert repo.read_text(f"{directory}MEMORY.md").endswith(f"weekly.\n- {NOTE} {METADATA}\n")


def test_an_entry_goes_under_the_matching_heading_without_an_index(make_memory_repo):
    people = "# People\n\n## Mara\n- Prefers email.\n\n## Jon\n- Prefers calls.\n"
    repo = make_memory_repo(
        {
            "people.md": people,
            "projects.md": "# Projects\n\n- Atlas ships in May.\n",
            "daily.md": "## 2026-03-01\n- Rain.\n",
        }
    )
    add_note(repo, "Mara is away on Fridays.")

    assert f"- Prefers email.\n- Mara is away on Fridays. {METADATA}\n\n## Jon" in repo.read_text("memory/people.md")


def test_matching_works_without_spaces(make_memory_repo):
    repo = make_memory_repo(
        {"a.md": "- デプロイは毎週火曜日に実行する。\n", "b.md": "- 請求書は毎月25日に経理部から送付する。\n"}
    )
    report = repo.dream("請求書は毎月10日に経理部から送付する。", "デプロイの前にバックアップを取得すること。")

    assert [note["file"] for note in report["notes"]] == ["memory/b.md", "memory/a.md"]
    assert report["notes"][0]["outcome"] == "conflict"


@pytest.mark.parametrize(
    ("codec", "bom"),
    [("utf-8", b"\xef\xbb\xbf"), ("utf-16-le", b"\xff\xfe"), ("utf-16-be", b"\xfe\xff")],
)
def test_a_topic_keeps_its_encoding_and_line_endings(make_memory_repo, codec, bom):
    topic = "# Größe\r\n\r\n- Maße stehen in Zoll.\r\n"
    repo = make_memory_repo({"size.md": bom + topic.encode(codec)})
    repo.remember("Höhe → Breite.", "--topic", "size")
    repo.dream()

    assert repo.read_blob("memory/size.md") == bom + f"{topic}- Höhe → Breite. {METADATA}\r\n".encode(codec)
    assert repo.get_outcomes("Höhe → Breite.") == ["duplicate"]


def test_text_added_to_an_ascii_topic_is_utf8(make_memory_repo):
    repo = make_memory_repo({"size.md": "- `#$%` ^^ ~~ {}[]\n"})
    add_note(repo, "Wait… é", "--topic", "size")

    assert "Wait… é" in repo.read_text("memory/size.md")
