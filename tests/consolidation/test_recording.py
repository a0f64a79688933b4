"""With a real 8B model's recorded responses, the product still merges far better than appending does."""

import re
from pathlib import Path

import pytest

from bench import weeks, weeks_score
from tests.recording import CASE_NAME, ReplayOllama, create_workspace, load_recording, play_case

README = Path(__file__).parents[2] / "README.md"


@pytest.fixture
def workspace(tmp_path):
    with ReplayOllama(load_recording()) as server:
        yield create_workspace(server, tmp_path / "replay")
    assert server.missing_requests == [], "Record the missing responses: python -m tests.recording"


@pytest.mark.slow
def test_four_recorded_runs_lose_no_fact_and_beat_appending(workspace):
    counts = play_case(workspace)
    case = weeks_score.load_case(CASE_NAME)
    append_counts = weeks_score.score_case(case, *weeks.run_append(case)[:2])

    assert counts["lost"] == 0
    assert counts["right"] >= append_counts["right"] + 12
    assert counts["update right"] >= 6
    assert counts["caught"] >= 12
    assert counts["false flags"] <= 1
    index_lines = [
        line for line in workspace.git("show", "main:memory/MEMORY.md").splitlines() if line.startswith("- [")
    ]
    assert 5 <= len(index_lines) <= 14
    assert sum(not re.search(r"\) — When [^:]+: \w", line) for line in index_lines) <= 2


def test_readme_diff_matches_the_demo_output(workspace):
    output = workspace.dreamd("demo").splitlines()
    readme_diff = README.read_text().partition("```diff\n")[2].partition("```")[0].splitlines()
    stable_lines = [line for line in readme_diff if line and "note " not in line and "added:" not in line]

    assert len(stable_lines) > 5
    assert [line for line in stable_lines if line not in output] == []
