"""Times a dream with no model at one size and at ten times that size, for each way in which input can grow."""

import argparse
import random
import tempfile
from pathlib import Path

from bench.workspace import Workspace, print_table, write_files

INDEX = {"memory/MEMORY.md": "# Memory\n\n- [Shipping](shipping.md) - carriers\n"}
FIELDS = "- confidence: OBSERVED\n- added: 2026-12-01\n\n"
SECTION = "## {} {}\n- rule: The {} {} must use {} before {}. Each {} keeps {}.\n" + FIELDS
BULLET = "- The {} {} must use {} before {}.\n"


def generate_lines(template, count, seed):
    rng = random.Random(seed)

    def make_word():
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(3))

    return [template.format(*(make_word() for _ in range(8))) for _ in range(count)]


def build_topic(template, scale):
    return {"memory/shipping.md": "# Shipping\n\n" + "".join(generate_lines(template, 200 * scale, 1))}


def build_notes(scale):
    return "---\ntopic: shipping\n---\n" + "".join(generate_lines(BULLET, 5 * scale, 2))


def build_corrections(scale):
    outdated_lines = generate_lines(BULLET, 200 * scale, 1)[::40]
    return "".join(f"{line[:-2]}x.\n  - replaces: {line[2:]}" for line in outdated_lines)


def build_topics(scale):
    return {f"memory/t{seed}.md": "".join(generate_lines(SECTION, 10, seed)) for seed in range(20 * scale)}


def build_token(token):
    return lambda scale: (build_topic(BULLET, 0), f"The fixture is {(token * 19_000)[: 1_900 * scale]}")


# Each gives the memory's files and an inbox file, for a scale of 1 or 10.
WORKLOADS = {
    "5 notes, 200 sections in one topic": lambda scale: (build_topic(SECTION, scale), build_notes(scale)),
    "5 notes, 200 bullets in one topic": lambda scale: (build_topic(BULLET, scale), build_notes(scale)),
    "5 corrections, 200 bullets in one topic": lambda scale: (build_topic(BULLET, scale), build_corrections(scale)),
    "5 notes, 20 topics of 10": lambda scale: (build_topics(scale), "".join(generate_lines(BULLET, 5 * scale, 999))),
    "Regrouping 200 sections": lambda scale: (build_topic(SECTION, scale), ""),
    "A hex token of 1,900 characters": build_token(random.Random(1).randbytes(9_500).hex()),
    "A token of letters and signs": build_token("aB_c-d.e/"),
    "A token of markup": build_token("*[`<!("),
}


def time_dream(files, inbox_text):
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory), INDEX | files)
        write_files(workspace.repo, {"memory/inbox/notes.md": inbox_text})
        report = workspace.dream("--no-model", *([] if inbox_text else ["--regroup"]))
        assert report["commit"], report
        return report["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run only the workloads that have this text in their name"
    )
    pattern = parser.parse_args().pattern
    rows = []
    for name, build_workload in WORKLOADS.items():
        if pattern in name:
            small, large = (time_dream(*build_workload(scale)) for scale in (1, 10))
            rows.append(
                {"Work": name, "Seconds": f"{small:.1f}", "At 10x": f"{large:.1f}", "Ratio": f"{large / small:.1f}"}
            )
    print_table(rows)


if __name__ == "__main__":
    main()
