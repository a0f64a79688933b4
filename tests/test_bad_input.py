"""One bad input is named, and stops nothing else."""

import os
import resource
from datetime import UTC, datetime
from pathlib import Path

import pytest

from dreamd.clock import get_next_cron_time
from tests.repo import BASE_FILES

RAMPS = "Ramps are salted in winter."


def test_a_note_whose_name_is_not_utf8_is_read(repo):
    repo.write({os.fsdecode(b"memory/inbox/caf\xe9.md"): "Coffee is free on Mondays."})

    assert repo.get_outcomes(RAMPS) == ["added", "added"]


def test_a_deep_directory_is_deferred(repo):
    repo.write({f"memory/inbox/{'d/' * 40}n.md": "Cranes get oiled weekly."})

    assert repo.get_outcomes(RAMPS) == ["added", "deferred"]


@pytest.mark.parametrize("marker", ["- ", "> ", "1. "])
def test_deeply_nested_markdown_is_filed(repo, marker):
    assert repo.get_outcomes(f"Nested:\n{marker * 2000}deep") == ["added"]


def test_a_settled_note_that_cannot_be_deleted_stops_no_dream(repo, monkeypatch):
    repo.write({"memory/inbox/n.md": RAMPS})
    repo.dream()
    unlink = Path.unlink

    def refuse_note(path, **options):
        if path.name == "n.md":
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", refuse_note)
    repo.run("approve")

    assert repo.get_outcomes("Cranes get oiled weekly.") == ["added"]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"x " * 2_000_001, "4 MB"), (b"\x89PNG\0", "UTF-8")], ids=["large", "binary"]
)
def test_an_unreadable_topic_is_named_and_left_alone(make_repo, content, cause):
    repo = make_repo(BASE_FILES | {"memory/bad.md": content})
    repo.remember(RAMPS, "--topic", "bad")
    report = repo.dream()

    assert [warning for warning in report["warnings"] if "memory/bad.md" in warning and cause in warning]
    assert report["notes"][0]["file"] == "memory/bad-2.md"
    assert "[unreadable]" in repo.run("lint", status=1).stdout
    assert repo.run_json("search", "Postgres", "--no-model")


@pytest.mark.parametrize(
    ("text", "codec"),
    [("Sunucu çalışır.", "cp1254"), ("The ДБ is slow.", "cp1251"), ("Łódź", "cp1250"), ("Größe", "cp1252")],
)
def test_a_note_in_a_legacy_encoding_is_deferred(repo, text, codec):
    repo.write({"memory/inbox/n.md": text.encode(codec)})
    (note,) = repo.dream()["notes"]

    assert (note["outcome"], note["file"]) == ("deferred", "memory/inbox/n.md")
    assert "Save it as UTF-8" in note["reason"]


@pytest.mark.parametrize("is_approved", [False, True])
def test_a_windows_1252_topic_is_read_and_its_migration_is_proposed_once(make_repo, is_approved):
    stored = "# Größe\r\n\r\n- Höhe &#8594; Breite, &#233;.\r\n".encode("cp1252")
    repo = make_repo(BASE_FILES | {"memory/size.md": stored})
    assert repo.run_json("show", "size")[0]["text"] == "Höhe → Breite, &#233;."

    assert repo.dream()["decisions_waiting"] == 1
    assert repo.read_blob("memory/size.md") == "# Größe\r\n\r\n- Höhe → Breite, &#233;.\r\n".encode()
    repo.run("approve" if is_approved else "reject")
    repo.remember("Maße → Zoll.", "--topic", "size")
    assert repo.dream()["tidied"] == []
    assert repo.read_blob("memory/size.md").startswith(stored) != is_approved


def test_a_config_in_windows_1252_still_opens(repo, configure):
    path = configure()
    path.write_bytes("# Größe\n".encode("cp1252") + path.read_bytes())

    assert repo.run_json("status")["next_run"]


@pytest.mark.parametrize(("zone", "hour"), [("UTC0", 3), ("JST-9", 18), ("CET-1CEST,M3.5.0,M10.5.0/3", 1)])
def test_a_posix_time_zone_is_followed(set_time_zone, zone, hour):
    set_time_zone(zone)

    assert get_next_cron_time("0 3 * * *", datetime(2026, 7, 1, tzinfo=UTC)) == datetime(2026, 7, 1, hour, tzinfo=UTC)


def test_a_merge_that_is_killed_leaves_the_working_tree_as_it_was(make_repo):
    repo = make_repo(
        BASE_FILES | {"memory/stock.md": "".join(f"- Shelf {number} holds crates.\n" for number in range(400))}
    )
    repo.remember(RAMPS, "--topic", "stock")
    repo.dream()
    before = repo.git("status", "--short")
    _, error = repo.spawn(
        "approve", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    ).communicate()

    assert "File size limit exceeded" in error
    assert repo.git("status", "--short") == before
    repo.run("approve")
    assert RAMPS in repo.read_live_text("main")
