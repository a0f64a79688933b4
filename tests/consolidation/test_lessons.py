"""What `extract_lessons` asks the model, and how it turns the answers into verbatim text."""

import json

import pytest

from dreamd.config import load_settings
from dreamd.consolidation.lessons import extract_lessons
from dreamd.llm.chat import ChatModel
from dreamd.llm.model_selection import open_client
from dreamd.storage import open_cache


@pytest.fixture
def extract(ollama):
    """`extract_lessons` with a model for which each sentence that contains "ever" is a rule."""

    def answer(prompt, keys):
        if "about" in keys:
            return json.dumps({"about": "habit" if "ever" in prompt else "errand"})
        labels = [
            "always" if "ever" in line else "detail" if "because" in line else "once" for line in prompt.splitlines()
        ]
        return json.dumps(dict(zip(keys, labels, strict=True)))

    ollama.answer = answer
    with open_client(load_settings(), "completion") as client, open_cache() as cache:
        yield lambda *messages: extract_lessons(ChatModel(client, load_settings(), cache), list(messages))


def test_task_request_costs_one_request_and_a_rule_two(extract, ollama):
    assert extract("Fix the test. Then commit.", "never use `a_b <T>`", " ") == [[], ["never use `a_b <T>`"], []]
    assert len(ollama.prompts) == 3


def test_task_sentences_are_dropped_and_separate_the_lessons(extract):
    message = "Fix the test. Never push.  Lint every file. Then commit. Whenever it fails, ask."
    assert extract(message) == [["Never push.  Lint every file.", "Whenever it fails, ask."]]


def test_detail_is_kept_only_beside_a_rule(extract):
    rule = "Never push. That is because CI deploys."
    assert extract(f"{rule} Fix the test. It fails because of the clock.") == [[rule]]


def test_task_that_is_labelled_as_a_rule_is_dropped_alone(extract, ollama):
    ollama.override_answer("1", "always")
    assert extract("Fix the test. Never push.") == [["Never push."]]


def test_rule_is_dropped_if_the_second_answer_disagrees(extract, ollama):
    ollama.override_answer("about", "feature")
    assert extract("A coupon never applies twice.") == [[]]


@pytest.mark.parametrize("rule", ["Never do these:\n- push\n- rebase", "Before every commit:\n\n```\nmake lint\n```"])
def test_list_or_code_stays_with_its_lead_in(extract, rule):
    assert extract(f"Fix the test. {rule}\n\nThen commit.") == [[rule]]


def test_lead_in_without_its_list_is_no_lesson(extract):
    assert extract("Never write this:\n\nFix the test.") == [[]]


def test_model_sees_all_the_text_that_it_selects(extract, ollama):
    oversized_sentence = "Never " + "go " * 500 + "there."
    tasks = " ".join(f"Rename column {number}." for number in range(20))
    assert extract(f"{oversized_sentence} {tasks} Never push.") == [["Never push."]]
    assert not any("go go" in prompt for prompt in ollama.prompts)


def test_questions_of_one_kind_are_consecutive(extract, ollama):
    extract("Fix it. Never push.", "Rename it. Never rebase.")
    is_first_question = ["about" not in request["format"]["properties"] for request in ollama.completion_requests]
    assert is_first_question == [True, True, False, False]
