"""The stored wording of conflict markers."""

from typing import get_args

import pytest

from dreamd.memory.conflicts import Suggestion, format_conflict_marker, parse_suggestion


@pytest.mark.parametrize("suggestion", get_args(Suggestion.__value__))
def test_each_suggestion_round_trips(suggestion):
    assert parse_suggestion(format_conflict_marker(suggestion, ["Backups run at 02:00."], "ops.md")) == suggestion


@pytest.mark.parametrize(
    ("marker", "expected"),
    [
        ("may outdate “X”. Suggestion: keep this entry, and delete that sentence.", "new"),
        ("may disagree with “X”. Suggestion: go by that sentence until this is confirmed.", "old"),
        ("may disagree with “X”. Suggestion: keep both, unless they speak of the same thing.", "unsure"),
        ("may repeat “X”. Suggestion: delete this entry, unless it adds something.", "repeat"),
        ("may be outdated by “X”. Suggestion: correct this entry, unless it is about something else.", "outdated"),
        ("may disagree with entry 0123abcd", "unsure"),
        ("ask Mara", "unsure"),
    ],
)
def test_legacy_and_manual_wording_is_parsed(marker, expected):
    assert parse_suggestion(marker) == expected
