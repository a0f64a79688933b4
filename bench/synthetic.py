"""Seeded memories of any size, made of plausible sentences."""

import random

_SYLLABLES = ["ba", "cor", "den", "fi", "gal", "hum", "ix", "jo", "kel", "lum", "mir", "nov", "or", "pra", "quin", "ru"]
_KINDS = ["service", "queue", "report", "importer", "cache", "scheduler", "gateway", "dashboard"]
_CLAIMS = [
    "times out after {n} seconds",
    "keeps its logs for {n} days",
    "must be restarted after a change to `{word}.toml`",
    "is owned by the {word} team",
    "never runs while the {word} export is open",
    "reads its settings from `config/{word}.yml`",
    "rejects batches of more than {n} rows",
    "needs the {word} fixture in tests",
]


def generate_name(rng):
    return "".join(rng.choices(_SYLLABLES, k=4))


def generate_fact(rng, subject=None):
    claim = rng.choice(_CLAIMS).format(n=rng.randrange(2, 900), word=generate_name(rng))
    return f"The {subject or generate_name(rng)} {rng.choice(_KINDS)} {claim}."


def generate_notes(count, seed=1):
    rng = random.Random(seed)
    return [generate_fact(rng) for _ in range(count)]


def generate_topic(title, entry_count, rng):
    def generate_section():
        rule = generate_fact(rng)
        why = f"It failed in the {generate_name(rng)} release."
        return f"\n## {' '.join(rule.split()[1:3])}\n- rule: {rule}\n- why: {why}\n- confidence: CONFIRMED\n"

    return f"# {title}\n" + "".join(generate_section() for _ in range(entry_count))


def generate_memory(topic_count, entries_per_topic=10):
    rng = random.Random(0)
    titles = [f"{generate_name(rng)}-{number}" for number in range(topic_count)]
    index = "".join(f"- [{title}]({title}.md) — the {generate_name(rng)} {rng.choice(_KINDS)}\n" for title in titles)
    files = {f"memory/{title}.md": generate_topic(title, entries_per_topic, rng) for title in titles}
    return files | {"memory/MEMORY.md": f"# Memory\n\n{index}"}
