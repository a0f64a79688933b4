"""What a run costs, and how it stops and resumes."""

from itertools import groupby

from bench.oracle import get_prompt
from tests.repo import BASE_FILES

NOTES = [f"Depot {name} closes at {hour}:00." for hour, name in enumerate(("Leeds", "Oban", "Hull", "Bath"), 14)]


def test_explicit_title_and_topic_need_no_model_call(repo, ollama):
    repo.remember("Ferns need shade. Rerunning now.", "--title", "Fern shade", "--topic", "build")

    assert repo.get_outcomes(model=True) == ["added"]
    assert ollama.prompts == []


def test_requests_are_grouped_by_system_prompt(repo, ollama):
    updates = [note.replace(":00", ":30") for note in NOTES]
    for note, update in zip(NOTES, updates, strict=True):
        ollama.says("outdates", note, update)

    assert repo.get_outcomes(*NOTES, *updates, model=True) == ["added"] * 4 + ["replaced"] * 4
    system_messages = [
        text for text, _ in groupby(request["messages"][0]["content"] for request in ollama.completion_requests)
    ]
    assert len(system_messages) == len(set(system_messages)) >= 3


def test_model_cost_does_not_grow_with_the_memory(make_repo, ollama, home):
    prompt_sizes = []
    for topic_count in (30, 300):
        topics = {f"memory/t{n:03}.md": f"# T{n:03}\n\n- Depot {n:03} closes at noon.\n" for n in range(topic_count)}
        repo = make_repo(BASE_FILES | topics, name=f"repo-{topic_count}")
        (home / ".cache/dreamd/cache.sqlite").unlink(missing_ok=True)
        ollama.requests.clear()
        repo.dream(*NOTES, model=True)
        prompt_sizes.append(sum(map(len, ollama.prompts)))

    assert 0 < prompt_sizes[1] <= 1.1 * prompt_sizes[0]


def test_failed_run_resumes_from_its_cached_responses(repo, ollama):
    for note in NOTES:
        repo.remember(note)
    ollama.intercept = lambda path, request: (400, b"{}") if path == "/api/chat" and len(ollama.prompts) > 3 else None
    repo.run("run-now", status=1)
    answered_prompts = ollama.prompts[:3]
    ollama.requests.clear()
    ollama.intercept = lambda path, request: None

    assert repo.get_outcomes(model=True) == ["added"] * 4
    assert set(answered_prompts).isdisjoint(ollama.prompts)


def test_progress_is_printed_to_stderr(repo, ollama):
    repo.remember(NOTES[0])

    assert "Comparing with memory" in repo.run("run-now", "--json").stderr


def test_run_stops_near_its_deadline_and_proposes_the_decided_notes(repo, ollama, clock, configure):
    configure("time_budget_minutes = 1")
    ollama.intercept = lambda path, request: clock.advance(seconds=3) if get_prompt(request) else None
    repo.write({"memory/inbox/n.md": "".join(f"- Depot {n} stocks {n}0 crates of {n * 7}.\n" for n in range(40))})
    start = clock.time
    outcomes = repo.get_outcomes(model=True)

    assert (clock.time - start).total_seconds() < 80
    assert 1 < len(outcomes) - outcomes.count("deferred") < 40
