"""The cases of realistic notes, and the score of the files that a method makes of one."""

import json
import re
from collections import Counter
from pathlib import Path

CASES = Path(__file__).with_name("cases") / "weeks"
HELD_OUT = ("grocery-delivery", "sync-client")


def load_case(name):
    return json.loads((CASES / f"{name}.json").read_text())


def fold_text(text):
    return " ".join(re.sub(r"[`*\\]", "", text).lower().split())


def list_true_facts(case):
    """Return the facts that should be in memory at the end."""
    outdated = {fact["of"] for fact in case["facts"] if fact["kind"] == "update"}
    return [fact for fact in case["facts"] if fact["kind"] in ("new", "update") and fact["id"] not in outdated]


def score_case(case, live_text, conflicts, report_error=None):
    """`live_text` is the topics and the index at the end. `conflicts` has the words of each claim that was flagged."""
    facts, live_text, conflicts = case["facts"], fold_text(live_text), [fold_text(text) for text in conflicts]
    keys = {fact["id"]: fold_text(fact["key"]) for fact in facts}
    live = {name for name, key in keys.items() if key in live_text}
    flagged = {name for name, key in keys.items() if any(key in text for text in conflicts)}
    outdated = {fact["of"] for fact in facts if fact["kind"] == "update"}
    for fact in facts:
        # A repeat that replaced its original is as good as one that was dropped.
        if fact["kind"] == "repeat" and fact["id"] in live and fact["of"] not in live:
            live ^= {fact["id"], fact["of"]}

    counts = Counter(notes=sum(map(len, case["nights"])), facts=len(facts))
    for fact in facts:
        name, kind = fact["id"], fact["kind"]
        is_lost = kind in ("new", "update") and name not in live | outdated
        if kind == "new":
            is_right = not is_lost and name not in flagged
        elif kind == "update":
            is_right = not is_lost and fact["of"] not in live
            counts["caught"] += is_right or name in flagged
        else:
            is_right = name not in live
        counts.update({kind: 1, f"{kind} right": is_right, "right": is_right, "lost": is_lost})
        if report_error and not is_right:
            report_error(
                f"  {'LOST' if is_lost else 'flagged' if name in flagged else 'missed':8}{kind:7}{fact['key']}"
            )
    justified_keys = [keys[fact["id"]] for fact in facts if fact["kind"] in ("update", "repeat")]
    counts["false flags"] = sum(not any(key in text for key in justified_keys) for text in conflicts)
    return counts


def format_measures(counts):
    def format_share(count_name, total_name):
        return f"{counts[count_name] / counts[total_name]:.0%}"

    return {
        "lost": counts["lost"],
        "right": format_share("right", "facts"),
        "updates caught": format_share("caught", "update"),
        "applied": format_share("update right", "update"),
        "repeats dropped": format_share("repeat right", "repeat"),
        "noise dropped": format_share("noise right", "noise"),
        "false flags in 100 notes": round(100 * counts["false flags"] / counts["notes"], 1),
    }
