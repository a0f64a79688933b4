"""Plays four nights of realistic notes into an empty memory, beside the baselines. Uses DREAMD_MODEL at OLLAMA_HOST."""

import argparse
import os
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from bench import baselines, organisation, weeks_score
from bench.oracle import Labels, serve_oracle
from bench.workspace import Workspace, print_table, write_files

METHODS = ("dreamd", "append", "rewrite", "no-model", "oracle")
EMPTY = {"memory/MEMORY.md": "# Memory\n"}


def run_dreamd(case, workspace, *options):
    """Each night's branch is merged with no edit."""
    conflicts, cost = [], Counter()
    for night in case["nights"]:
        for note in night:
            if "file" in note:
                write_files(workspace.repo, {f"memory/inbox/{note['file']}": note["body"]})
            else:
                workspace.dreamd("remember", "--why", note.get("why", ""), "--", note["text"])
        report = workspace.dream(*options)
        workspace.git("merge", "--quiet", "dream/review")
        conflicts += [claim["text"] for claim in report["notes"] if claim["outcome"] == "conflict"]
        cost.update(seconds=report["seconds"], calls=report["model"]["calls"])
    topics, index = workspace.read_topics("main"), workspace.git("show", "main:memory/MEMORY.md")
    live = [*topics.values(), index]
    return "\n".join(live), conflicts, cost


def run_append(case):
    return "\n".join(get_note_text(note) for night in case["nights"] for note in night), [], Counter()


def run_rewrite(case):
    """Each night, the model rewrites each topic that has new notes. It is told the right topics."""
    topics = {fact["note"]: fact["topic"] for fact in reversed(case["facts"]) if fact.get("topic")}
    files, cost = {}, Counter()
    for night in case["nights"]:
        notes = defaultdict(list)
        for note in night:
            notes[topics.get(note["id"], next(iter(topics.values())))].append(get_note_text(note))
        for topic, texts in notes.items():
            files[topic], topic_cost = baselines.rewrite_topic(files.get(topic, f"# {topic}\n"), texts)
            cost.update(topic_cost)
    return "\n".join(files.values()), [], cost


def get_note_text(note):
    if "file" in note:
        return note["body"]
    return f"{note['text']} Why: {note['why']}" if note.get("why") else note["text"]


def main():
    names = sorted(path.stem for path in weeks_score.CASES.glob("*.json"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(names)}; default: the held-out ones")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:3])
    parser.add_argument("--verbose", action="store_true", help="print each fact that went wrong")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="leave the repositories there, to be read")
    arguments = parser.parse_args()
    if "DREAMD_MODEL" not in os.environ and not {*arguments.methods} <= {"append", "no-model"}:
        parser.error("set DREAMD_MODEL, so that dreamd and the rewrite use the same model")
    cases = [weeks_score.load_case(name) for name in arguments.cases or weeks_score.HELD_OUT]

    rows, totals = [], defaultdict(Counter)
    for method in arguments.methods:
        with ExitStack() as stack:
            root = arguments.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for case, (live, conflicts, cost) in zip(
                cases, iter_runs(method, cases, root / method, stack), strict=True
            ):
                counts = weeks_score.score_case(case, live, conflicts, print if arguments.verbose else None)
                counts.update(cost)
                totals[method].update(counts)
                rows.append(build_row(case["name"], method, counts))
    print_table(rows + [build_row("all", method, counts) for method, counts in totals.items() if len(cases) > 1])
    baselines.print_speed_ratio(totals)


def iter_runs(method, cases, directory, stack):
    if method in ("append", "rewrite"):
        yield from map(run_append if method == "append" else run_rewrite, cases)
        return
    host = None
    if method == "oracle":
        labels = Labels()
        for case in cases:
            labels.learn_weeks_case(case)
        host = stack.enter_context(serve_oracle(labels))
    for case in cases:
        if method == "dreamd":
            baselines.warm_up()
        workspace = Workspace(directory / case["name"], EMPTY, host=host)
        result = run_dreamd(case, workspace, *(["--no-model"] if method == "no-model" else []))
        if "DREAMD_EMBED_MODEL" in os.environ:  # it plays the reader of the index
            index = workspace.git("show", "main:memory/MEMORY.md")
            print(
                f"{case['name']}: {organisation.measure_organisation(case, workspace.read_topics('main'), index)}",
                flush=True,
            )
        yield result


def build_row(case, method, counts):
    cost = {name: round(counts[name]) for name in ("seconds", "calls") if method != "oracle"}
    return {"case": case, "method": method} | weeks_score.format_measures(counts) | cost


if __name__ == "__main__":
    main()
