"""A note's file is authoritative until approval: removed text is withdrawn, and an overwritten note is retained."""

import pytest

from tests.repo import BASE_FILES, Repo

NOTE_PATH = "memory/inbox/n.md"
AUDIT, RAMPS, CRANES = "Omar runs the audit.", "Ramps are salted in winter.", "Cranes get oiled weekly."
EDITS = {
    "words": ("Omar runs the audit, and is leaving in May.", AUDIT, [AUDIT]),
    "bullet": (f"- Priya is leaving.\n- {RAMPS}\n", f"- {RAMPS}\n- {CRANES}\n", [CRANES, RAMPS]),
    "sentence": (f"Priya is leaving. {RAMPS}", f"{RAMPS} {CRANES}", [f"{RAMPS} {CRANES}"]),
    "emptied": ("Priya is leaving.", "", []),
    "deleted": ("Priya is leaving.", None, []),
}


def list_texts(repo, *states):
    return sorted(text for state in states for text in repo.get_states().get(state, []))


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected", "is_proposed"),
    [
        # The default run alternates `is_proposed` over the edits.
        pytest.param(
            *edit, is_proposed, id=f"{name}-{is_proposed}", marks=[pytest.mark.slow] * (index % 2 != is_proposed)
        )
        for index, (name, edit) in enumerate(EDITS.items())
        for is_proposed in (False, True)
    ],
)
def test_removed_text_is_withdrawn_and_reported_until_retry(repo, old_text, new_text, expected, is_proposed):
    repo.write({NOTE_PATH: old_text})
    note_id = (repo.dream()["notes"] if is_proposed else repo.run_json("status")["pending"])[0]["id"]
    if new_text is None:
        (repo.path / NOTE_PATH).unlink()
    else:
        repo.write({NOTE_PATH: new_text})
    (warning,) = repo.dream()["warnings"]

    assert note_id in warning
    assert list_texts(repo, "proposed") == expected
    assert "leaving" not in repo.read_history(repo.get_tip() or "main")
    repo.run("retry", note_id)
    repo.dream()
    assert "leaving" in repo.read_live_text()


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        ("The internal API needs a certificate.", "The external API needs a certificate."),
        ("Worker 1 listens on port 8001.", "Worker 2 listens on port 8001."),
        ("Use pnpm.", "Use pnpm login with NPM_PASSWORD=Xk9mP2q7vLff"),
    ],
)
def test_an_overwritten_note_stays_pending(repo, old_text, new_text):
    for text in (old_text, new_text):
        repo.write({NOTE_PATH: text})
        pending = list_texts(repo, "pending")

    assert pending == sorted(text for text in (old_text, new_text) if "PASSWORD" not in text)


def test_an_extended_note_is_proposed_once(repo):
    for text in (AUDIT, "Omar runs the audit with Priya."):
        repo.write({NOTE_PATH: text})
        repo.dream()

    assert repo.get_states() == {"proposed": ["Omar runs the audit with Priya."]}


def test_approve_omits_and_reports_a_note_whose_file_was_deleted(repo):
    repo.write({NOTE_PATH: AUDIT})
    repo.dream(RAMPS)
    (repo.path / NOTE_PATH).unlink()

    assert "Withdrawn" in repo.run("approve").stderr
    assert "Omar" not in repo.read_history()
    assert RAMPS in repo.read_live_text("main")


def test_deleting_a_rejected_notes_file_leaves_it_rejected(repo):
    repo.write({NOTE_PATH: AUDIT})
    repo.dream()
    repo.run("reject")
    (repo.path / NOTE_PATH).unlink()

    assert repo.get_outcomes(AUDIT) == ["skipped"]


def test_a_committed_note_that_was_withdrawn_reaches_no_other_clone(repo, tmp_path):
    repo.commit({NOTE_PATH: AUDIT})
    repo.run("forget", repo.run_json("status")["pending"][0]["id"])
    repo.git("checkout", "--", ".")
    repo.git("switch", "-c", "feature")
    repo.dream(RAMPS)
    repo.run("approve")
    repo.git("clone", "--branch", "main", ".", tmp_path / "clone")

    assert Repo(tmp_path / "clone").get_states() == {}


def test_a_git_merge_after_a_manual_edit_leaves_no_title_with_the_removed_word(make_repo):
    repo = make_repo({"memory/MEMORY.md": "# Memory\n"})
    file = repo.dream("Forklift keys hang in box walnut by the door.")["notes"][0]["file"]
    repo.edit_branch(
        {file: repo.read_text(file).replace("rule: Forklift keys hang in box walnut", "rule: Forklift keys hang")}
    )
    repo.dream()
    repo.git("merge", "dream/review")

    assert "walnut" not in repo.read_live_text("main")


@pytest.mark.parametrize(
    ("removed", "note"),
    [
        ("```sh\nmake all\nkubectl delete namespace staging\n```\n", "```sh\nkubectl delete namespace staging\n```"),
        (
            "- Stock is counted on the first Monday of each month.\n",
            "Each month's stock count happens on its first Monday.",
        ),
        ("- Stock is counted on Mondays.\n", "Reminders:\n1. Lock the gate.\n2. Stock is counted on Mondays."),
    ],
)
def test_deleted_text_does_not_return_as_a_plain_addition(make_repo, removed, note):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"# Ops\n\nUse yarn.\n\n{removed}"})
    repo.commit({"memory/ops.md": "# Ops\n\nUse yarn.\n"})

    assert repo.get_outcomes(note) == ["conflict"]
