"""Writes dreamd/search/common.json, general.json and headings.json from the model-labelled texts in bench/labels."""

import json
import math
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from dreamd.search.headings import HEADING_WORDS_PATH, list_heading_words
from dreamd.search.tokenizer import COMMON_WORDS_PATH, GENERAL_TERMS_PATH, extract_terms, split_stems, stem_word

LABELS = Path(__file__).with_name("labels")
# A word is common if nearly every project in its language has it in this share of its sentences.
COMMON_SHARE, MAX_SHARE_OF_PROJECTS_WITHOUT = 0.008, 0.2
MIN_USE_COUNT = 5
MIN_PROJECTS_FOR_GENERAL_TERM = 5


def load_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def build_common_words():
    """Return each common word's greatest weight. A word that is frequent in one project is that project's subject."""
    groups_by_language = defaultdict(lambda: defaultdict(list))
    for path in [*sorted(LABELS.glob("projects/*.jsonl")), LABELS / "passages.jsonl"]:
        for passage in load_records(path):
            groups_by_language[passage.get("language", "en")][path] += [
                sentence["text"] for sentence in passage["sentences"]
            ]
    weights = {}
    for groups in groups_by_language.values():
        uses = [Counter(stem for text in group for stem in set(split_stems(text))) for group in groups.values()]
        for stem, count in sum(uses, Counter()).items():
            shares = [counts[stem] / len(group) for counts, group in zip(uses, groups.values(), strict=True)]
            share = np.quantile(shares, MAX_SHARE_OF_PROJECTS_WITHOUT, method="lower")
            if share >= COMMON_SHARE and count >= MIN_USE_COUNT and not stem[0].isdigit():
                weight = round(max(-math.log(share) - 2.2, 0), 1)
                weights[stem] = min(weight, weights.get(stem, weight))
    return weights


def build_general_terms():
    """Return the terms that several unrelated projects use, however rarely."""
    project_counts = Counter()
    for path in [*LABELS.glob("projects/*.jsonl"), LABELS / "passages.jsonl"]:
        texts = [sentence["text"] for passage in load_records(path) for sentence in passage["sentences"]]
        project_counts.update({*extract_terms(text) for text in texts})
    return sorted(term for term, count in project_counts.items() if count >= MIN_PROJECTS_FOR_GENERAL_TERM)


def build_heading_words():
    headings, words, session_labels = defaultdict(set), defaultdict(set), set()
    for record in load_records(LABELS / "headings.jsonl"):
        kind = record["kind"]
        label, colon, _ = record["text"].replace("：", ":").partition(":")
        if colon and kind == "container":
            session_labels.add(" ".join(list_heading_words(label)))
        elif not colon and "(" not in label:
            headings[kind].add(" ".join(list_heading_words(label)))
            if kind == "subject" or not re.search(r"\d", label):  # a dated one names a session, in any words
                words[kind].update(list_heading_words(label))
    subject_stems = {stem_word(heading) for heading in headings["subject"] if heading and " " not in heading}
    lists = {f"{kind} headings": headings[kind] for kind in ("inverting", "progress", "container")} | {
        "generic words": {
            word for word in words["progress"] | words["container"] if stem_word(word) not in subject_stems
        },
        "progress words": words["progress"] - words["container"] - words["subject"],
        "session labels": session_labels,
    }
    return {name: sorted(values - {""}) for name, values in lists.items()}


def main():
    word_lists = {
        COMMON_WORDS_PATH: build_common_words(),
        GENERAL_TERMS_PATH: build_general_terms(),
        HEADING_WORDS_PATH: build_heading_words(),
    }
    for path, value in word_lists.items():
        path.write_text(json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
