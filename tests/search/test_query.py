"""Search and the hooks find approved entries, with their flags, in an index that tracks the base branch."""

import json
import os
import shutil
import time

import pytest

import dreamd
from dreamd.markdown.parser import parse_blocks
from dreamd.memory import models
from dreamd.search.index import open_temporary_index
from dreamd.search.records import SearchRecord
from tests.repo import BASE_FILES

OPS = (
    "# Ops\n\n"
    "- Rolling back a release takes `ops/rollback.sh TAG`, and never a revert of the migration.\n"
    "- Nothing under `src/billing/` is merged without a review by Mara.\n"
    "- `src/billing/tax.py` rounds half up, as the auditor asked.\n"
    "- Files that match `*.proto` are compiled by hand.\n"
)
FLAGGED = (
    "# Marks\n\n"
    "## Kiln hunch\n- rule: The kiln cracks in frost.\n- confidence: HUNCH\n\n"
    "## Kiln heat\n- rule: The kiln fires at 900 degrees.\n- confidence: OBSERVED\n\n"
    "## Kiln heat again\n- rule: The kiln fires at 1100 degrees.\n"
    "- conflict: may outdate “The kiln fires at 900 degrees”. Suggestion: keep both.\n\n"
    "## Kiln log\n- rule: The kiln log is `kiln.csv`.\n- failing: since 2026-03-01\n\n"
    "## Kiln ban\n- rule: The kiln is off limits.\n- expires: 2026-03-01\n"
)


@pytest.fixture
def repo(make_repo):
    return make_repo(BASE_FILES | {"memory/ops.md": OPS})


def search_texts(repo, query, *options):
    return [hit["text"] for hit in repo.run_json("search", query, "--no-model", *options)]


def run_hook(repo, hook_event, **event):
    """Return the context that the hook adds for the agent."""
    output = repo.run("hook", hook_event, stdin=json.dumps({"session_id": "one"} | event)).stdout
    if hook_event == "start" or not output:
        return output
    return json.loads(output)["hookSpecificOutput"]["additionalContext"]


def run_edit_hook(repo, path, **event):
    return run_hook(repo, "edit", tool_input={"file_path": str(repo.path / path)}, **event)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("`MAX_RETRY_COUNT`", "retry"),
        ("`MAX_RETRY_COUNT`", "maxRetryCount"),
        ("`parseHTTPHeader`", "header"),
        ("`parseHTTPHeader`", "http"),
        ("`userId`", "user_id"),
        ("`max_age`", "maxage"),
        ("the café", "cafe"),
        ("the cafe", "café"),
        ("the cafe\u0301", "CAFÉ"),
        ("Łódź", "lodz"),
        ("die Straße", "strasse"),
        ("ёлки", "елка"),
        ("Αθήνα", "αθηνα"),
        ("שָׁלוֹם", "שלום"),
        ("子猫の写真", "猫"),
        ("배포는 금요일", "배포"),
        ("ＡＰＩ", "api"),
        ("version 5.25", "5.25"),
    ],
)
def test_search_ignores_case_style_accents_and_character_width(make_repo, text, query):
    repo = make_repo(BASE_FILES | {"memory/ops.md": f"- Mind {text} here.\n"})

    assert search_texts(repo, query) == [f"Mind {text} here."]


@pytest.mark.parametrize("query", ['"', "a* OR (", "NEAR(x y)", "'; --", "it's"])
def test_query_syntax_is_treated_as_plain_text(repo, query):
    assert isinstance(search_texts(repo, query), list)


def test_only_changed_files_are_reparsed(repo, monkeypatch):
    assert search_texts(repo, "rollback")
    repo.commit({"memory/ops.md": "- Releases are rolled forward.\n"})
    parsed_files = []
    monkeypatch.setattr(models, "parse_blocks", lambda lines: parsed_files.append(lines) or parse_blocks(lines))

    assert search_texts(repo, "rollback") == []
    assert search_texts(repo, "forward") == ["Releases are rolled forward."]
    assert parsed_files == [["- Releases are rolled forward.\n"]]


def test_search_works_with_a_corrupt_or_unwritable_index(repo, home):
    assert search_texts(repo, "rollback")
    for path in (home / ".cache/dreamd/catalogs").iterdir():
        path.write_bytes(b"not a database" * 100)
    assert search_texts(repo, "rollback")

    (home / ".cache/dreamd/catalogs").rename(home / "moved")
    (home / ".cache/dreamd/catalogs").write_text("not a directory")
    assert search_texts(repo, "rollback")


def test_changed_source_file_replaces_the_index(repo, home, tmp_path, monkeypatch):
    package = shutil.copytree(dreamd.__path__[0], tmp_path / "installed", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr("dreamd.search.index.__file__", str(package / "search/index.py"))
    assert search_texts(repo, "rollback")
    (old_path,) = home.glob(".cache/dreamd/catalogs/*.sqlite")

    os.utime(package / "secrets/patterns.py", (0, 0))

    assert search_texts(repo, "rollback")
    (new_path,) = home.glob(".cache/dreamd/catalogs/*.sqlite")
    assert new_path != old_path


def score_texts(query, texts, limit=10, **options):
    """Return the scores by row id. Row ids count from 1."""
    with open_temporary_index(SearchRecord("", "", 0, text) for text in texts) as index:
        return index.score_query(query, limit, **options)


@pytest.mark.parametrize("entry_count", [1, 3])
def test_term_in_every_entry_of_a_small_memory_keeps_its_weight(entry_count):
    scores = score_texts("kiln fired", ["The kiln is fired in May."] * entry_count)

    assert len(scores) == entry_count
    assert all(0.1 < score <= 1 for score in scores.values())


def test_rare_term_outscores_a_frequent_one_and_a_filler_does_not_match():
    scores = score_texts("the kiln review", ["Kiln ferns.", "Review ferns.", "The ferns."])

    assert scores.keys() == {1, 2}
    assert scores[1] > scores[2]


def test_priority_ids_are_scored_even_outside_the_limit():
    assert score_texts("kiln frost", ["Kiln frost.", "Kiln ferns."], limit=1, priority_ids=[2]).keys() == {2}


def test_entry_that_becomes_private_is_removed_from_the_index(repo):
    assert search_texts(repo, "rollback")
    repo.commit({"memory/ops.md": f"---\nsensitivity: private\n---\n{OPS}"})

    assert search_texts(repo, "rollback") == []
    assert run_edit_hook(repo, "src/billing/tax.py") == ""


def test_search_and_hooks_show_every_flag(make_repo):
    repo = make_repo(BASE_FILES | {"memory/marks.md": FLAGGED})
    flags = {hit["heading"]: hit["marks"] for hit in repo.run_json("search", "kiln", "--no-model")}

    assert flags["Kiln hunch"] == ["hunch"]
    assert flags["Kiln heat again"] == ["conflict: may outdate “The kiln fires at 900 degrees”"]
    assert "1100 degrees" in flags["Kiln heat"][0]
    assert flags["Kiln log"] == ["failing: since 2026-03-01"]
    assert flags["Kiln ban"] == ["expired: 2026-03-01"]
    output = repo.run("search", "kiln", "--no-model").stdout
    assert all(flag in output for flag in ("HUNCH", "[conflict: ", "[failing: ", "[expired: "))
    assert "[failing: since 2026-03-01] " in run_edit_hook(repo, "kiln.csv")
    assert "[expired: 2026-03-01] " in run_hook(repo, "prompt", prompt="Is the kiln off limits?")


def test_prompt_hook_returns_a_relevant_entry_once_per_conversation(repo):
    prompt = "How do I roll back the release?"

    assert "`ops/rollback.sh TAG`" in run_hook(repo, "prompt", prompt=prompt)
    assert run_hook(repo, "prompt", prompt=prompt) == ""
    assert run_hook(repo, "prompt", prompt=prompt, session_id="two")
    run_hook(repo, "start", source="compact")
    assert run_hook(repo, "prompt", prompt=prompt)


@pytest.mark.parametrize("prompt", ["", "yes", "Go on, and do it.", "Paint the login button green."])
def test_prompt_hook_is_silent_without_a_relevant_entry(repo, prompt):
    assert run_hook(repo, "prompt", prompt=prompt) == ""


def test_prompt_hook_omits_unapproved_entries(repo):
    repo.dream("The kiln is fired on Fridays.")

    assert run_hook(repo, "prompt", prompt="When is the kiln fired?") == ""


def test_prompt_hook_falls_back_to_lexical_search_on_embedding_timeout(repo, ollama, monkeypatch):
    prompt = "Does rolling back a release revert the migration?"
    assert "rollback.sh" in run_hook(repo, "prompt", prompt=prompt)
    assert any(path == "/api/embed" for path, _, _ in ollama.requests)
    assert ollama.prompts == []

    monkeypatch.setattr("dreamd.search.query.HOOK_EMBED_TIMEOUT_SECONDS", 0.01)
    ollama.intercept = lambda path, request: time.sleep(0.3) or (500, b"{}")
    assert "rollback.sh" in run_hook(repo, "prompt", prompt=prompt, session_id="two")


@pytest.fixture
def set_embeddings(ollama):
    """Return a function that gives each text containing a keyword that keyword's vector, and other texts zeros."""

    def set_vectors(vectors_by_keyword):
        def find_vector(text):
            return next((vector for keyword, vector in vectors_by_keyword.items() if keyword in text), [0, 0, 0])

        def intercept_request(path, request):
            if path == "/api/embed":
                return 200, json.dumps({"embeddings": list(map(find_vector, request["input"]))}).encode()
            return None

        ollama.intercept = intercept_request

    return set_vectors


def test_prompt_hook_matches_one_sentence_of_a_long_entry(make_repo, set_embeddings):
    entry = "Ferns need shade. Ferns like rain. Ferns hate frost. Ferns grow slowly. Kilns reach 900 degrees."
    repo = make_repo(BASE_FILES | {"memory/yard.md": f"- {entry}\n"})
    set_embeddings({"Kilns": [1, 0, 0], "oven": [1, 0, 0], "Ferns": [0, 1, 0]})

    assert "900 degrees" in run_hook(repo, "prompt", prompt="How hot is the oven?")

    repo.commit({"memory/yard.md": "- Ferns need shade.\n"})
    assert run_hook(repo, "prompt", prompt="How hot is the oven?", session_id="two") == ""


@pytest.mark.parametrize(("oven_vector", "is_shown"), [([1, 1.6, 0], False), ([1, 0, 0], True)])
def test_unknown_terms_silence_only_a_weak_match(make_repo, set_embeddings, oven_vector, is_shown):
    repo = make_repo(BASE_FILES | {"memory/yard.md": "- Kilns reach 900 degrees.\n"})
    set_embeddings({"Kilns": [1, 0, 0], "oven": oven_vector})
    unknown_terms = " ".join(f"frame{number}" for number in range(100))

    assert run_hook(repo, "prompt", prompt="How hot is the oven?")
    assert bool(run_hook(repo, "prompt", prompt=f"How hot is the oven? {unknown_terms}", session_id="two")) == is_shown


def test_prompt_hook_truncates_long_entries(make_repo):
    entries = "".join(f"- Kiln {number} is fired slowly, {'and slowly, ' * 400}in May.\n" for number in range(9))
    repo = make_repo(BASE_FILES | {"memory/kiln.md": entries})

    assert 0 < len(run_hook(repo, "prompt", prompt="When is the kiln fired?")) < 2_100


def test_edit_hook_returns_mentions_of_the_file_most_specific_first(repo):
    lines = run_edit_hook(repo, "src/billing/tax.py").splitlines()

    assert [line.partition(".md:")[2][2:25] for line in lines[1:]] == [
        "`src/billing/tax.py` ro",
        "Nothing under `src/bill",
    ]
    assert run_edit_hook(repo, "src/billing/tax.py") == ""
    assert "compiled by hand" in run_edit_hook(repo, "api/user.proto")
    assert run_edit_hook(repo, "src/shipping/syntax.py") == ""
    assert run_edit_hook(repo, "../elsewhere/src/billing/tax.py", session_id="two") == ""


@pytest.mark.parametrize("hook_event", ["start", "prompt", "edit", "stop"])
@pytest.mark.parametrize("stdin", ["", "[1]", "{", '{"prompt": 7, "tool_input": {"file_path": "\\u0000"}}'])
def test_hooks_exit_zero_on_malformed_input(repo, make_repo, hook_event, stdin):
    repo.run("hook", hook_event, stdin=stdin)

    assert make_repo({"a.txt": ""}, name="bare", init=False).run("hook", hook_event, stdin=stdin).stdout == ""
