"""Measures whether the prompt hook and `remember` show the expected entry, and stay silent on unrelated text.

A scripted agent runs each weeks case. It follows up with --replaces, or forgets its note, when the reply lists the
entry that its note outdates or repeats. The prompt hook is then asked each fact's question. Both are also given
other projects' questions and notes, and the model-written task prompts and small talk in cases/prompts.

Needs an embedding model, and no chat model. Everything runs in this process.
"""

import argparse
import json
import os
import re
import sqlite3
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import chdir, closing, contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner

from bench import weeks_score
from bench.weeks import EMPTY
from bench.weeks_score import HELD_OUT, fold_text
from bench.workspace import Workspace, print_table, reserve_closed_port
from dreamd.cli.main import dreamd
from dreamd.config import load_settings
from dreamd.inbox.models import Note
from dreamd.integrations.remember import find_neighbours
from dreamd.llm.model_selection import open_client
from dreamd.progress import ignore_progress
from dreamd.project import open_project
from dreamd.review.state import list_unreviewed_notes
from dreamd.search.index import open_search_index
from dreamd.search.query import find_relevant_hits
from dreamd.search.similarity import Embedder
from dreamd.storage import CACHE_SCHEMA, Cache

PROMPTS = weeks_score.CASES.with_name("prompts")
_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_ENTRY_WIDTH = 600  # as in the hook's output


class InProcessWorkspace(Workspace):
    def dreamd(self, *arguments, stdin=None):
        with self.enter_repo():
            result = CliRunner().invoke(dreamd, arguments, input=stdin, catch_exceptions=False)
        if result.exit_code:
            sys.exit(f"dreamd {' '.join(arguments)} failed: {result.output}")
        return result.stdout

    @contextmanager
    def enter_repo(self):
        with patch.dict(os.environ, self.env, clear=True), chdir(self.repo):
            yield


class QueryCachingEmbedder(Embedder):
    def embed_query(self, text):
        return self([text])[0]


class Tally:
    """Counts the successes and trials of each measure, by row of the output."""

    def __init__(self, log):
        self._results = defaultdict(lambda: defaultdict(list))
        self._log = log

    def add_result(self, row, measure, is_success, text):
        self._results[row][measure].append(bool(is_success))
        if self._log and not is_success:
            self._log(f"  {row}, not {measure}: {text}")

    def print_rows(self):
        measures = dict.fromkeys(measure for results in self._results.values() for measure in results)
        print_table(
            [
                {"measure": measure} | {row: format_share(results[measure]) for row, results in self._results.items()}
                for measure in measures
            ]
        )


def format_share(results):
    return f"{sum(results)} of {len(results)} ({sum(results) / len(results):.0%})" if results else ""


@contextmanager
def share_embedder(cache_path):
    """Make search and the hook use one embedder, which caches every vector in the SQLite file `cache_path`."""
    with (
        closing(sqlite3.connect(cache_path, check_same_thread=False)) as connection,
        open_client(load_settings(), "embedding") as client,
    ):
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript(CACHE_SCHEMA)
        embedder = QueryCachingEmbedder(client, load_settings(), Cache(connection), ignore_progress)
        with (
            patch("dreamd.search.query._open_embedder", lambda settings: nullcontext(embedder)),
            patch("dreamd.search.query.HOOK_EMBED_TIMEOUT_SECONDS", None),  # a busy machine must not change results
        ):
            yield embedder


def get_note_text(note):
    return note.get("text") or _FRONT_MATTER.sub("", note["body"])


def list_unrelated_texts(case):
    """Return texts by kind. A tuning case gets no text from a held-out case, and the other half of the prompts."""
    is_held_out = case["name"] in HELD_OUT
    names = sorted(path.stem for path in weeks_score.CASES.glob("*.json") if path.stem != case["name"])
    other_cases = [weeks_score.load_case(name) for name in names if is_held_out or name not in HELD_OUT]
    return {
        "other projects' questions": [
            *(fact["ask"] for fact in weeks_score.list_true_facts(other)[::4]) for other in other_cases
        ],
        "other projects' notes": [
            *map(get_note_text, [*night for night in other["nights"]][::4]) for other in other_cases
        ],
        "task prompts": (PROMPTS / "tasks.txt").read_text().splitlines()[is_held_out::2],
        "small talk": (PROMPTS / "small-talk.txt").read_text().splitlines()[is_held_out::2],
    }


def run_case(case, workspace, tally, log):
    counts, conflicts = Counter(), []
    for night in case["nights"]:
        for note in night:
            options = ("--json", "--why", note.get("why", ""))
            reply = json.loads(workspace.dreamd("remember", *options, "--", get_note_text(note)))
            send_follow_up(case, note, reply, workspace, tally)
        if night is case["nights"][-1]:  # there are now both approved entries and unreviewed notes
            query_remember(case, workspace, tally, "remember")
        report = workspace.dream("--no-model")
        workspace.git("merge", "--quiet", "dream/review")
        conflicts += [decision["text"] for decision in report["notes"] if decision["outcome"] == "conflict"]
    counts.update(weeks_score.score_case(case, "\n".join(workspace.read_topics("main").values()), conflicts, log))
    return counts


def send_follow_up(case, note, reply, workspace, tally):
    keys = {fact["id"]: fold_text(fact["key"]) for fact in case["facts"]}
    note_facts = [fact for fact in case["facts"] if fact["note"] == note["id"] and fact["kind"] != "noise"]
    outdated_ids, repeat_count = [], 0
    for fact in note_facts:
        if fact["kind"] in ("update", "repeat"):
            key = keys[fact["of"]]
            neighbour_ids = [neighbour["id"] for neighbour in reply["nearest"] if key in fold_text(neighbour["text"])]
            tally.add_result("remember", "shows the expected entry", neighbour_ids, fact["key"])
            if fact["kind"] == "update":
                outdated_ids += neighbour_ids[:1]
            else:
                repeat_count += bool(neighbour_ids)
    if all(fact["kind"] == "new" for fact in note_facts):
        tally.add_result("remember", "silent on this project's new notes", not reply["nearest"], get_note_text(note))
    if outdated_ids:
        options = [*("--replaces", entry_id) for entry_id in dict.fromkeys(outdated_ids)]
        workspace.dreamd("remember", "--amend", reply["id"], *options)
    elif repeat_count and repeat_count == len(note_facts):
        workspace.dreamd("forget", reply["id"])


def query_remember(case, workspace, tally, row):
    with workspace.enter_repo():
        project = open_project(workspace.repo)
        unreviewed_notes = list_unreviewed_notes(project)
        for kind, texts in list_unrelated_texts(case).items():
            for text in texts:
                neighbours = find_neighbours(Note(text), project, unreviewed_notes)
                tally.add_result(row, f"silent on {kind}", not neighbours, text)


def query_prompt_hook(case, workspace, tally, row):
    workspace.dreamd("search", "anything")  # so that every entry has its vector, as it does after a few prompts
    with workspace.enter_repo(), open_search_index(project := open_project(workspace.repo)) as index:
        for fact in weeks_score.list_true_facts(case):
            hits = find_relevant_hits(fact["ask"], index, project.settings)
            context = fold_text("\n".join(hit.record.format_for_agent(_ENTRY_WIDTH) for hit in hits))
            tally.add_result(row, "shows the expected entry", fold_text(fact["key"]) in context, fact["ask"])
        for kind, texts in list_unrelated_texts(case).items():
            for text in texts:
                tally.add_result(row, f"silent on {kind}", not find_relevant_hits(text, index, project.settings), text)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=HELD_OUT, help="default: the held-out ones")
    parser.add_argument(
        "--memories", type=Path, metavar="DIRECTORY", help="query those that `bench.weeks --keep` saved"
    )
    parser.add_argument("--cache", default=":memory:", metavar="FILE", help="keep the embeddings for the next run")
    parser.add_argument("--skip-hook", action="store_true")
    parser.add_argument("--verbose", action="store_true", help="print each text that went wrong")
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    log = print if arguments.verbose else None
    counts, tally = Counter(), Tally(log)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        reserve_closed_port() as closed_host,
        share_embedder(arguments.cache) as embedder,
    ):
        for case in map(weeks_score.load_case, arguments.cases):
            directory = Path(temporary_directory, case["name"])
            if arguments.memories:
                paths = sorted((arguments.memories / "dreamd" / case["name"] / "repo/memory").glob("*.md"))
                if not paths:
                    sys.exit(f"{arguments.memories} has no memory for the case {case['name']}.")
                workspace = InProcessWorkspace(directory, {f"memory/{path.name}": path.read_text() for path in paths})
                query_remember(case, workspace, tally, "remember")
            else:
                workspace = InProcessWorkspace(directory, EMPTY)
                counts.update(run_case(case, workspace, tally, log))
            if not arguments.skip_hook:
                embedder([*texts for texts in list_unrelated_texts(case).values()])  # one batch is faster
                query_prompt_hook(case, workspace, tally, "hook, words and meaning")
                workspace.env["OLLAMA_HOST"] = closed_host
                query_prompt_hook(case, workspace, tally, "hook, words alone")
    if counts:
        print_table([weeks_score.format_measures(counts)])
    tally.print_rows()


if __name__ == "__main__":
    main()
