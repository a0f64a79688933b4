"""The model-labelled merge cases: each as a repository, and the score of what a run left in it."""

import json
from collections import Counter
from pathlib import Path

CASES = Path(__file__).with_name("cases")


def load_case(name):
    return json.loads((CASES / f"{name}.json").read_text())


def format_topic(topic):
    sections = (
        f"## {entry['title']}\n- rule: {entry['rule']}\n- why: {entry['why']}\n- confidence: {entry['confidence']}\n"
        for entry in topic["entries"]
    )
    return "\n".join([f"# {get_title(topic)}\n", *sections])


def get_title(topic):
    return topic["file"].removesuffix(".md").replace("-", " ").capitalize()


def build_repo_files(case):
    index = "".join(f"- [{get_title(topic)}]({topic['file']}) — {topic['description']}\n" for topic in case["topics"])
    topics = {f"memory/{topic['file']}": format_topic(topic) for topic in case["topics"]}
    return {"memory/MEMORY.md": f"# Memory\n\n{index}"} | topics


def score_case(case, topics, results):
    """`results` has each note's outcome and file name, in order. Only live topics count, ignoring case."""
    live_text = "\n".join(topics.values()).replace("\\", "").lower()
    # An entry that a note changes only in part still says true things, so it has to stay.
    outdated = {note["target"] for note in case["notes"] if note["kind"] == "supersede" and not note.get("partial")}
    entries = (entry for topic in case["topics"] for entry in topic["entries"] if entry["id"] not in outdated)
    counts = Counter(lost=sum(entry["rule"].lower() not in live_text for entry in entries))
    for note, (outcome, file) in zip(case["notes"], results, strict=True):
        has_key = not note["key"] or note["key"].lower() in live_text
        counts.update(notes=1, lost=not has_key)
        if note["kind"] == "new":
            counts.update(new=1, right=outcome == "added" and has_key, false_flags=outcome == "conflict")
            counts.update(routable=bool(note["topic"]), routed=file in note["topic"])
        elif note["kind"] == "supersede":
            is_replaced = has_key and note["stale"].lower() not in live_text
            counts.update(updates=1, right=is_replaced, caught=is_replaced or outcome in ("replaced", "conflict"))
        else:
            counts.update(right=outcome in ("duplicate", "skipped"))
    return counts


def format_measures(counts):
    shares = {"right": "notes", "caught": "updates", "routed": "routable", "false_flags": "new"}
    return {"lost": counts["lost"]} | {
        name.replace("_", " "): f"{counts[name] / counts[total_name]:.0%}" for name, total_name in shares.items()
    }
