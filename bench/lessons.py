"""Precision and recall of the lessons that a real model finds in model-labelled messages to a coding agent.

A message that holds a lasting instruction has a `key`, which is a phrase that its lesson must contain.
"""

import argparse
import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from bench.workspace import print_table
from dreamd.config import load_settings
from dreamd.consolidation.lessons import extract_lessons
from dreamd.llm.chat import ChatModel
from dreamd.llm.model_selection import open_client
from dreamd.storage import CACHE_SCHEMA, Cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=["tuning", "held-out"])
    parser.add_argument("--verbose", action="store_true", help="print each lesson and each miss")
    arguments = parser.parse_args()
    path = Path(__file__).parent / "labels" / "messages" / f"{arguments.split}.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]

    with open_client(load_settings(), "completion") as client, closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(CACHE_SCHEMA)
        started = time.perf_counter()
        results = extract_lessons(ChatModel(client, load_settings(), Cache(connection)), [row["text"] for row in rows])
        seconds = time.perf_counter() - started

    correct_count = 0
    for row, lessons in zip(rows, results, strict=True):
        is_correct = bool(row["key"]) and any(row["key"] in lesson for lesson in lessons)
        correct_count += is_correct
        if arguments.verbose and (lessons or row["key"]):
            print("correct" if is_correct else "WRONG  ", lessons or f"missed: {row['text']!r}")
    lesson_count = sum(map(len, results))
    expected_count = sum(bool(row["key"]) for row in rows)
    summary = {
        "messages": len(rows),
        "precision": f"{correct_count / max(lesson_count, 1):.0%} ({correct_count} of {lesson_count})",
        "recall": f"{correct_count / expected_count:.0%} ({correct_count} of {expected_count})",
        "seconds a message": f"{seconds / len(rows):.1f}",
    }
    print_table([summary])


if __name__ == "__main__":
    main()
