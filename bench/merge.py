"""Merge quality and cost on the cases of one-line notes, beside the baselines. Uses DREAMD_MODEL at OLLAMA_HOST."""

import argparse
import os
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from bench import baselines, labelled
from bench.oracle import Labels, serve_oracle
from bench.workspace import Workspace, print_table

METHODS = ("dreamd", "append", "rewrite", "no-model", "oracle")


def run_dreamd(case, directory, *options, host=None, verbose=False):
    workspace = Workspace(directory, labelled.build_repo_files(case), host=host)
    workspace.write_notes(note["text"] for note in case["notes"])
    report = workspace.dream(*options)
    workspace.git("merge-tree", "--write-tree", "main", "dream/review")
    results = group_outcomes_by_note(report)
    for note, (outcome, file) in zip(case["notes"], results, strict=True) if verbose else ():
        print(f"{note['kind']:<10}{outcome:<10}{'' if file in note['topic'] else file:<24}{note['text'][:80]}")
    usage = report["model"]
    cost = Counter(
        seconds=report["seconds"], calls=usage["calls"], tokens=usage["prompt_tokens"] + usage["output_tokens"]
    )
    return workspace.read_topics(), results, cost


def group_outcomes_by_note(report):
    """Return the outcome and file of each note. For several claims, use the one that most needs the reviewer."""
    order = ["conflict", "replaced", "added", "duplicate", "skipped", "deferred", "held"]
    claims = defaultdict(list)
    for claim in report["notes"]:
        claims[claim["id"].partition(".")[0]].append(claim)
    leading_claims = (min(group, key=lambda claim: order.index(claim["outcome"])) for group in claims.values())
    return [(claim["outcome"], Path(claim["file"] or "").name) for claim in leading_claims]


def main():
    names = sorted(path.stem for path in labelled.CASES.glob("*.json"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(names)}")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:3])
    parser.add_argument("--verbose", action="store_true", help="print each note's outcome")
    arguments = parser.parse_args()
    if "DREAMD_MODEL" not in os.environ:
        parser.error("set DREAMD_MODEL, so that dreamd and the rewrite use the same model")
    cases = [labelled.load_case(name) for name in arguments.cases or names]

    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        oracle = None
        if "oracle" in arguments.methods:
            labels = Labels()
            for case in cases:
                labels.learn_one_line_case(case)
            oracle = stack.enter_context(serve_oracle(labels))
        totals, rows = defaultdict(Counter), []
        for case in cases:
            for method in arguments.methods:
                directory = root / f"{case['name']}-{method}"
                if method == "dreamd":
                    baselines.warm_up()
                    run = run_dreamd(case, directory, verbose=arguments.verbose)
                elif method == "oracle":
                    run = run_dreamd(case, directory, host=oracle, verbose=arguments.verbose)
                elif method == "no-model":
                    run = run_dreamd(case, directory, "--no-model", verbose=arguments.verbose)
                else:
                    run = (baselines.append_notes if method == "append" else baselines.rewrite_each_topic)(case)
                counts = labelled.score_case(case, *run[:2])
                counts.update(run[2])
                totals[method].update(counts)
                rows.append(build_row(case["name"], method, counts))
        print_table(rows + [build_row("all", method, counts) for method, counts in totals.items() if len(cases) > 1])
        baselines.print_speed_ratio(totals)


def build_row(case, method, counts):
    cost = {name: round(counts[name]) for name in ("seconds", "calls", "tokens") if method != "oracle"}
    names = {"case": case, "method": method}
    return names | labelled.format_measures(counts) | cost


if __name__ == "__main__":
    main()
