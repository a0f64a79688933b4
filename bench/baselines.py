"""What other tools do: append every note, or have the model rewrite each file. Both are given the right topic."""

import os
import time
from collections import Counter, defaultdict

import httpx

from bench.labelled import format_topic
from dreamd.config import is_openai_host
from dreamd.llm.hosts import parse_host

_PROMPT = """This is a memory file:

{file}

Merge these notes into it. Add new facts, update outdated ones, and leave out repeats and chatter.

{notes}

Reply with the whole new file, and nothing else."""


def group_by_topic(case):
    notes = defaultdict(list)
    for note in case["notes"]:
        notes[get_topic_name(case, note)].append(note["text"])
    return notes


def get_topic_name(case, note):
    return note["topic"][0] if note["topic"] else case["topics"][0]["file"]


def append_notes(case):
    notes = group_by_topic(case)
    topics = {topic["file"]: format_topic(topic) + "\n".join(notes[topic["file"]]) for topic in case["topics"]}
    return topics, [("added", get_topic_name(case, note)) for note in case["notes"]], Counter()


def rewrite_each_topic(case):
    notes, cost, topics = group_by_topic(case), Counter(), {}
    for topic in case["topics"]:
        topics[topic["file"]], topic_cost = rewrite_topic(format_topic(topic), notes[topic["file"]])
        cost.update(topic_cost)
    live_text = "\n".join(topics.values()).lower()
    # A rewrite reports nothing, so a note counts as dropped if its words are nowhere. That favours the rewrite.
    is_present_flags = ((note["key"] or note["text"]).lower() in live_text for note in case["notes"])
    outcomes = ("added" if is_present else "skipped" for is_present in is_present_flags)
    return (
        topics,
        [(outcome, get_topic_name(case, note)) for outcome, note in zip(outcomes, case["notes"], strict=True)],
        cost,
    )


def rewrite_topic(file, notes):
    prompt = _PROMPT.format(file=file, notes="\n".join(f"- {note}" for note in notes))
    # The cap is a little over the input's size, so a model that loops is not charged for it.
    max_tokens = len(prompt) // 3
    context_tokens = 4096 if max_tokens < 2000 else 16384
    warm_up(context_tokens)
    started = time.perf_counter()
    options = {"num_ctx": context_tokens, "temperature": 0, "num_predict": max_tokens}
    response = generate_text(prompt, think=False, options=options)
    seconds = time.perf_counter() - started
    return response["response"], Counter(
        seconds=seconds, calls=1, tokens=response["prompt_eval_count"] + response["eval_count"]
    )


def print_speed_ratio(totals):
    if {"dreamd", "rewrite"} <= totals.keys():
        print(f"dreamd is {totals['rewrite']['seconds'] / totals['dreamd']['seconds']:.1f}x faster than the rewrite.")


def warm_up(context_tokens=4096):
    """Load the model and clear its cached prompt, so that neither side pays for loading or gains from the other."""
    if not is_openai_host(os.environ.get("OLLAMA_HOST", "")):  # only dreamd runs there, and not the rewrite
        generate_text(".", raw=True, options={"num_ctx": context_tokens, "num_predict": 1})


def generate_text(prompt, **settings):
    return send_request(
        "/api/generate", {"model": os.environ["DREAMD_MODEL"], "prompt": prompt, "stream": False} | settings
    )


def send_request(path, body=None):
    url = parse_host(os.environ.get("OLLAMA_HOST", "")).geturl() + path
    response = httpx.request("POST" if body else "GET", url, json=body, timeout=None, trust_env=False)
    return response.raise_for_status().json()
