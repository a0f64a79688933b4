"""`remember` reports the most similar entries, and a follow-up amends the note."""

import sqlite3

import pytest

NOTE = "Integration tests need Postgres 17."


def test_reply_lists_the_nearest_entry_and_both_follow_up_commands(repo):
    entry = repo.run_json("search", "postgres", "--no-model")[0]["id"]
    first, *rest = repo.run("remember", NOTE).stdout.splitlines()
    note = first.removeprefix("Noted ").removesuffix(".")

    assert rest[1] == f"  {entry} memory/testing.md:3 Database: Integration tests need Postgres 15."
    assert rest[-2].endswith(f"remember --amend {note} --replaces ID")
    assert rest[-1].endswith(f"forget {note}")


def test_reply_is_one_line_without_neighbours(repo):
    assert len(repo.run("remember", "Never water the ferns at noon.").stdout.splitlines()) == 1


@pytest.mark.parametrize("is_approved", [False, True])
@pytest.mark.parametrize(
    ("note", "is_listed"),
    [
        ("The kiln in the courtyard cracks in frost, so cover it before winter.", False),
        (
            "The lobby printer writes each scanned invoice to a file, named by tray, toner batch and serial number.",
            False,
        ),
        (
            "Grafana snapshots now expire after a fortnight, as Mara asked at the quarterly storage budget meeting.",
            True,
        ),
        ("We use Grafana 12.", True),
    ],
    ids=["one specific term", "general terms", "two specific terms", "half of a short note"],
)
def test_neighbour_must_share_the_subject(repo, note, is_listed, is_approved):
    text = "Grafana writes snapshots of the courtyard dashboard to a shared file."
    if is_approved:
        repo.commit({"memory/ops.md": f"- {text}\n"})
    else:
        repo.remember(text)

    nearest = repo.run_json("remember", note)["nearest"]

    assert [neighbour["text"] for neighbour in nearest] == ([text] if is_listed else [])


def test_neighbours_include_unreviewed_notes_but_not_rejected_ones(repo):
    rejected = repo.remember("The ferns are watered on Mondays.")
    repo.dream()
    repo.run("reject", rejected)
    pending = repo.remember("The ferns are watered on Tuesdays.")

    nearest = repo.run_json("remember", "The ferns are watered on Fridays.")["nearest"]

    assert [(neighbour["id"], neighbour["approved"]) for neighbour in nearest] == [(pending, False)]


def test_entries_and_unreviewed_notes_are_ranked_with_a_read_only_index(repo, monkeypatch):
    pending = repo.remember("Integration tests need Postgres 16.")
    connect = sqlite3.connect
    databases = []

    def connect_read_only(database, **options):  # file modes would not restrict root
        databases.append(database)
        return connect(database if database == ":memory:" else f"file:{database}?mode=ro", uri=True, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    nearest = repo.run_json("remember", NOTE)["nearest"]

    assert any(database != ":memory:" for database in databases)
    assert [neighbour["id"] for neighbour in nearest if not neighbour["approved"]] == [pending]
    assert any("Postgres 15" in neighbour["text"] for neighbour in nearest)


@pytest.mark.parametrize("is_proposed", [False, True])
@pytest.mark.parametrize("repeats_text", [False, True])
def test_follow_up_amends_the_note_and_applies_the_update(repo, is_proposed, repeats_text):
    reply = repo.run_json("remember", NOTE, "--why", "Version 15 is out of support.")
    if is_proposed:
        repo.dream()
    note_arguments = [NOTE] if repeats_text else ["--amend", reply["id"]]
    amended = repo.run_json("remember", *note_arguments, "--replaces", reply["nearest"][0]["id"])

    assert repo.get_states()["pending"] == [NOTE]
    assert "proposed" not in repo.get_states()
    assert is_proposed or amended["id"] == reply["id"]
    assert repo.get_outcomes() == ["replaced"]
    assert "Postgres 15" not in repo.read_live_text()
    assert "- why: Version 15 is out of support." in repo.read_live_text()


def test_amendment_replaces_the_text_and_keeps_the_topic(repo):
    note = repo.remember("The ferns are watered on Mondays.", "--topic", "garden")
    repo.run("remember", "--amend", note, "Only the cactus is left.")
    repo.dream()

    assert "Only the cactus is left." in repo.read_text("memory/garden.md")
    assert "ferns" not in repo.read_live_text()


def test_amendment_with_a_secret_leaves_the_note_unchanged(repo):
    note = repo.remember(NOTE)

    assert "unchanged" in repo.run("remember", "--amend", note, "--why", "password=Xk9(2mP!q7vL", status=1).stderr
    assert repo.get_states() == {"pending": [NOTE]}
    assert not any(b"Xk9" in path.read_bytes() for path in repo.path.rglob("*") if path.is_file())


def test_approved_note_cannot_be_amended(repo):
    note = repo.remember("Ferns need shade.")
    repo.dream()
    repo.run("approve")

    assert "Nothing pending or proposed" in repo.run("remember", "--amend", note, "--why", "No.", status=1).stderr


def test_one_note_can_replace_two_entries(repo):
    ids = [repo.run_json("search", word, "--no-model")[0]["id"] for word in ("postgres", "npm")]
    note = "Nix now provides Postgres 17 for the tests, and installs the packages."
    repo.remember(note, "--replaces", ids[0], "--replaces", ids[1])

    assert repo.get_outcomes() == ["replaced"]
    assert "Postgres 15" not in repo.read_live_text()
    assert "npm" not in repo.read_live_text()
    assert repo.read_live_text().count(note) == 1


def test_pending_note_can_be_replaced(repo):
    first = repo.remember("The ferns are watered on Mondays.")
    repo.remember("The ferns are watered on Fridays.", "--replaces", first)
    repo.dream()

    assert "Mondays" not in repo.read_live_text()
    assert "Fridays" in repo.read_live_text()
