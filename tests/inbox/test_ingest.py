"""Parsing and ingestion of note files in the formats that people and agents write."""

import os

import pytest

from dreamd.inbox.parser import parse_notes

TAGS, CACHE = "Release tags start with v.", "Compile with the shared cache."
GERMAN = "---\nTopic: Größen\nCONFIDENCE: hunch\n---\n- Größen stehen in “Zoll”.\n- Preise gelten in €.\n"


def list_pending_texts(repo):
    return repo.get_states().get("pending", [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("One fact,\nwrapped.\n\nAnd more.", ["One fact,\nwrapped.\n\nAnd more."]),
        (
            "# Today\n\n* a one\n+ b two\n  wrapped\n1) c three\n• d four\n- [x] e five",
            ["a one", "b two\nwrapped", "c three", "d four", "[x] e five"],
        ),
        ("Steps:\n- one\n- two", ["Steps:\n- one\n- two"]),
        ("- a one\n  - nested\n\nTrailing prose.", ["a one\n- nested", "Trailing prose."]),
        ("# Staging is reset weekly\nAsk before you seed it.", ["Staging is reset weekly: Ask before you seed it."]),
        ("## One\n- rule: first\n- why: because\n\n## Two\n- rule: second\n", ["first", "second"]),
        ("- Status: shipped on Monday\n- Source: the bucket", ["Status: shipped on Monday", "Source: the bucket"]),
        ("---\ndescription: a: b\n---\nBody.\n\n**How to apply:** daily", ["a: b: Body.\n**How to apply:** daily"]),
        ("- a one\n```\nunclosed", ["a one\n```\nunclosed"]),
        ("---\nJust prose between rules.\n---\n", ["Just prose between rules."]),
        (
            "## Never do\n- Seed prod.\n## Staging\n### EU\n- Debug is on.",
            ["Never do: Seed prod.", "Staging: EU: Debug is on."],
        ),
        (
            "## Never deploy on Fridays\n\n## Rotate logs\nThe disk filled.",
            ["Never deploy on Fridays", "Rotate logs: The disk filled."],
        ),
        ("---\ntitle: Never apply on Fridays\n---\nAsk first.", ["Never apply on Fridays: Ask first."]),
        ("Users column:\ntype: VARCHAR", ["Users column:\ntype: VARCHAR"]),
        ("\n \n", []),
    ],
)
def test_a_file_is_split_into_notes(text, expected):
    assert [note.text for note in parse_notes(text)] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encoding_and_line_endings_do_not_change_the_entries(repo, encoding, newline):
    repo.write({"memory/inbox/Notiz für heute.TXT": GERMAN.rstrip().replace("\n", newline).encode(encoding)})
    repo.dream()

    topic = repo.read_text("memory/größen.md")
    assert "- rule: Größen stehen in “Zoll”.\n- confidence: HUNCH\n" in topic
    assert "- rule: Preise gelten in €.\n" in topic


@pytest.mark.parametrize(
    "date_text", ["2026-05-02", "2026/5/2", "2.5.2026", "May 2, 2026", "2 May 2026", "2026年5月2日"]
)
def test_common_date_formats_are_parsed(date_text):
    assert parse_notes(f"---\nexpires: {date_text}\n---\nA fact.")[0].expires == "2026-05-02"


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        (b"\x89PNG\x00\x01\x02", "not text"),
        ("---\nexpires: 01/02/2027\n---\nA fact.", "more than one day"),
        ("---\nconfidence: sure\n---\nA fact.", "HUNCH"),
        ("word " * 5000, "20,000 characters"),
        (b"x" * 1_000_001, "over 1 MB"),
        ("- a\n" * 5001, "5,000 notes"),
    ],
    ids=range(6),
)
def test_an_invalid_note_is_deferred_with_a_reason_and_blocks_no_other(repo, content, expected_reason):
    repo.write({"memory/inbox/bad.md": content})
    valid, invalid = repo.dream(TAGS)["notes"]
    repo.run("approve")

    assert (valid["outcome"], invalid["outcome"], invalid["file"]) == ("added", "deferred", "memory/inbox/bad.md")
    assert expected_reason in invalid["reason"]
    assert (repo.path / invalid["file"]).exists()


def test_a_heading_that_names_a_topic_assigns_the_note_to_it(repo):
    repo.write({"memory/inbox/n.md": "## Build\n- Install packages with npm.\n- Lunch is at noon.\n"})

    assert repo.get_outcomes() == ["duplicate", "added"]
    assert "- rule: Lunch is at noon." in repo.read_text("memory/build.md")


def test_code_is_preserved_and_compared_verbatim(repo):
    repo.remember("Run these\nmake clean\nmake all", "--check", 'grep -q "a  b" README.md')

    assert "duplicate" not in repo.get_outcomes("Exclude `**/dist` in lint.", "Exclude `/dist` in lint.")
    assert "  make clean\n  make all\n" in repo.read_live_text()
    assert '- check: `grep -q "a  b" README.md`' in repo.read_live_text()


def test_an_inbox_over_the_limit_defers_only_its_largest_files(repo, monkeypatch):
    monkeypatch.setattr("dreamd.inbox.scanner.MAX_INBOX_BYTES", 200)
    repo.write({f"memory/inbox/{index}.md": f"Shelf {index} holds {'many ' * 30}crates." for index in range(3)})
    added, deferred = repo.dream(TAGS)["notes"]

    assert (added["text"], deferred["outcome"]) == (TAGS, "deferred")
    assert "over the limit" in deferred["reason"]
    repo.run("approve")
    assert [note["text"][:7] for note in repo.dream()["notes"] if note["text"]] == ["Shelf 0"]


def test_editor_files_and_special_files_are_not_notes(repo, tmp_path):
    repo.write(
        {f"memory/inbox/{name}": "No note." for name in (".a.md.swp", "a.md~", ".#a.md", "#a.md#", "~$a.txt", "a.png")}
    )
    (tmp_path / "outside.md").write_text("Outside.")
    (repo.path / "memory/inbox/link.md").symlink_to(tmp_path / "outside.md")
    os.mkfifo(repo.path / "memory/inbox/pipe.md")

    assert list_pending_texts(repo) == []


@pytest.mark.parametrize(("text", "appended_text"), [(f"- {TAGS}\n", f"- {CACHE}\n"), (f"{TAGS}\n", f"\n{CACHE}\n")])
def test_appending_proposes_only_the_new_note_and_the_file_is_deleted_once_all_are_merged(repo, text, appended_text):
    path = repo.path / "memory/inbox/notes.md"
    path.write_text(text)
    repo.dream()
    path.write_text(text + appended_text)
    repo.run("approve")

    assert path.exists()
    assert [note["text"] for note in repo.dream()["notes"]] == [CACHE]
    repo.run("approve")
    assert not path.exists()


def test_committing_a_note_does_not_duplicate_it(repo):
    repo.write({"memory/inbox/n.md": TAGS})
    assert list_pending_texts(repo) == [TAGS]
    repo.commit({"memory/inbox/n.md": TAGS})
    repo.git("branch", "old-feature")

    assert repo.get_outcomes() == ["added"]
    assert "memory/inbox/n.md" not in repo.list_files()
    assert (repo.path / "memory/inbox/n.md").exists()
    repo.run("approve")
    repo.git("switch", "old-feature")
    assert repo.get_states() == {}


def test_a_reverted_committed_note_stays_rejected_and_a_recommitted_one_is_new(repo):
    repo.commit({"memory/inbox/n.md": TAGS})
    repo.dream()
    repo.run("approve")
    repo.dream()
    repo.git("revert", "--no-edit", "HEAD")
    assert repo.get_states() == {"rejected": [TAGS]}

    repo.run("retry")
    repo.dream()
    repo.run("approve")
    repo.commit({"memory/inbox/n.md": TAGS})
    assert repo.get_outcomes() == ["duplicate"]


def test_sources_are_read_and_never_changed(repo, tmp_path):
    log = tmp_path / "daily/2026-03-18.md"
    log.parent.mkdir()
    log.write_text(f"# Wednesday\n\n- {TAGS}\n")
    repo.run("init", "--source", tmp_path / "daily/*.md")
    repo.dream()
    repo.run("approve")

    assert "- added: 2026-03-18" in repo.read_live_text("main")
    assert log.read_text() == f"# Wednesday\n\n- {TAGS}\n"
    assert repo.get_outcomes() == []


@pytest.mark.parametrize("arguments", [[""], ["x", "--confidence", "sure"]])
def test_remember_reports_invalid_arguments_as_a_usage_error(repo, arguments):
    assert "Error" in repo.run("remember", *arguments, status=2).stderr
    assert list_pending_texts(repo) == []


@pytest.mark.parametrize(
    "private_text", [f"---\nsensitivity: private\n---\n- {TAGS}\n", f"- {TAGS}\n  - private: true\n"]
)
def test_a_note_that_becomes_private_is_quarantined_and_purged(repo, private_text):
    repo.write({"memory/inbox/n.md": f"- {TAGS}\n"})
    assert list_pending_texts(repo) == [TAGS]
    repo.write({"memory/inbox/n.md": private_text})

    assert repo.get_outcomes() == ["held"]
    assert TAGS.encode() not in repo.read_all_objects()
    assert not [path for path in (repo.path / ".git/dreamd").rglob("*.json") if TAGS in path.read_text()]


def test_plain_paragraphs_in_the_index_are_entries(make_repo):
    repo = make_repo({"memory/MEMORY.md": f"{TAGS}\n\n{CACHE}\n\nIntegration tests need Postgres 15.\n"})

    assert repo.run_json("search", "cache", "--no-model")[0]["text"] == CACHE
    assert repo.get_outcomes(TAGS, "Integration tests need Postgres 16.") == ["duplicate", "conflict"]


@pytest.mark.parametrize(
    "text",
    [
        "## Use pnpm\n\n## Logs\nThey rotate daily.\n",
        "# Notes\n## Logs\n- They rotate daily.\n## Use pnpm\n",
        "They rotate daily.\n\n## Use pnpm\n",
        "## Logs\nThey rotate daily.\n\nUse pnpm\n--------\n\n## More\nAsk first.\n",
    ],
)
def test_a_heading_without_content_is_a_note(repo, text):
    repo.write({"memory/inbox/n.md": text})
    repo.dream()

    assert "Use pnpm" in repo.read_live_text()


def test_a_managed_block_is_reported_as_left_out_and_stored_as_context(repo):
    repo.write({"memory/inbox/n.md": f"- {TAGS}\n\n<!-- tool:start -->\nRecalled four times.\n<!-- tool:end -->\n"})
    (note,) = repo.dream()["notes"]
    repo.run("approve")

    assert "Recalled four times." in note["left_out"]
    assert not list((repo.path / "memory/inbox").glob("*.md"))
    assert "Recalled four times." in repo.run_json("show", note["id"])["context"]


@pytest.mark.parametrize("name", ["note.rst", "note", "sub/note.org", "link.md"])
@pytest.mark.parametrize("is_committed", [False, True])
def test_an_unsupported_file_is_reported_and_not_deleted(repo, name, is_committed):
    path = f"memory/inbox/{name}"
    if name == "link.md":
        (repo.path / path).symlink_to("../../README.md")
    else:
        repo.write({path: TAGS})
    if is_committed:
        repo.git("add", "-f", path)
        repo.git("commit", "-m", "A note")
    _, deferred = repo.dream(CACHE)["notes"]
    repo.run("approve")

    assert (deferred["outcome"], deferred["file"]) == ("deferred", path)
    assert (repo.path / path).exists()


@pytest.mark.parametrize("source", ["external", "external/README.md", "external/*.markdown", "external/MEMORY.md"])
def test_a_source_can_be_a_directory_a_file_or_a_glob(repo, tmp_path, source):
    name = source.partition("/")[2].replace("*", "a") or "deep/a.md"
    listing = "# Index\n\n- [Cache](cache.md) — when to compile\n\n" if name == "MEMORY.md" else ""
    repo.write({tmp_path / "external" / name: f"{listing}- {TAGS}\n"})
    repo.run("init", "--source", tmp_path / source)

    assert list_pending_texts(repo) == [TAGS]


@pytest.mark.parametrize(
    ("source", "expected_reason"), [("nowhere/*.md", "matches no file"), ("external/*", "does not end in")]
)
def test_an_unreadable_source_is_reported(repo, tmp_path, source, expected_reason):
    repo.write({tmp_path / "external/notes.json": "{}"})
    repo.run("init", "--source", tmp_path / source)

    assert expected_reason in repo.dream()["notes"][0]["reason"]
