"""Scores how a finished memory is organised: whether its index leads to its facts, and what shares a file."""

import os
import re
from collections import Counter

import numpy as np

from bench.weeks_score import fold_text, list_true_facts
from dreamd.config import Settings
from dreamd.llm.model_selection import open_client

_SHARE_READ = 1 / 3
_INDEX_ENTRY = re.compile(r"^- \[(?P<title>.*?)\]\((?P<file>.*?)\)(?P<description>.*)$", re.MULTILINE)


def measure_organisation(case, topics, index):
    """`topics` has each file's text by its name."""
    texts = {name: fold_text(text) for name, text in topics.items()}
    files_by_fact = {}
    for fact in list_true_facts(case):
        files_by_fact[fact["id"]] = [name for name, text in texts.items() if fold_text(fact["key"]) in text]
    sizes = {name: len(text) for name, text in texts.items()}
    return {
        "found": f"{measure_found(case, files_by_fact, sizes, index):.0%}",
        "grouped": f"{measure_grouping(case, files_by_fact):.2f}",
        "topics": len(topics),
        "largest": f"{max(sizes.values()) / sum(sizes.values()):.0%}",
    }


def measure_found(case, files_by_fact, sizes, index):
    """Return the share of facts that a reader reaches by opening the topics whose lines are nearest to its question."""
    facts, index_entries = list_true_facts(case), list(_INDEX_ENTRY.finditer(index))
    lines = embed_texts([index_entry["title"] + index_entry["description"] for index_entry in index_entries])
    found_count = 0
    for fact, question in zip(facts, embed_texts([fact["ask"] for fact in facts]), strict=True):
        files = [index_entries[position]["file"] for position in np.argsort(-lines @ question)]
        is_read = np.cumsum([sizes[file] for file in files]) <= _SHARE_READ * sum(sizes.values())
        found_count += any(file in files_by_fact[fact["id"]] for file in files[: is_read.sum()])
    return found_count / len(facts)


def measure_grouping(case, files_by_fact):
    """Return the B-cubed F1 of the files against the labelled topics."""
    assignments = [
        (fact["topic"], files_by_fact[fact["id"]][0]) for fact in list_true_facts(case) if files_by_fact[fact["id"]]
    ]
    pair_counts = Counter(assignments)
    by_label = Counter(label for label, _ in assignments)
    by_file = Counter(file for _, file in assignments)
    precision = np.mean([pair_counts[label, file] / by_file[file] for label, file in assignments])
    recall = np.mean([pair_counts[label, file] / by_label[label] for label, file in assignments])
    return 2 * precision * recall / (precision + recall)


def embed_texts(texts):
    with open_client(Settings(host=os.environ.get("OLLAMA_HOST", "")), "embedding") as client:
        return np.array(client.embed_texts(os.environ["DREAMD_EMBED_MODEL"], texts))
