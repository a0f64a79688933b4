PYTHON ?= python3
BIN := .venv/bin
AGENTS_DIRECTORY ?= .test-agents
AGENT_PACKAGES := @anthropic-ai/claude-code @openai/codex @google/gemini-cli opencode-ai

# Each test process has a core to itself, so a thread pool for small matrices would only slow them.
export OPENBLAS_NUM_THREADS := 1
export OMP_NUM_THREADS := 1

.PHONY: demo test test-slow test-live test-agents docs word-lists

demo: .venv/installed
	$(BIN)/dreamd demo

test: .venv/installed
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -q -n auto

test-slow: .venv/installed
	$(BIN)/pytest -q -n auto -m slow

# Needs DREAMD_TEST_OLLAMA=HOST:PORT, an Ollama that you started, with a chat model and an embedder.
test-live: .venv/installed
	$(BIN)/pytest -q -m live

# Runs the real coding agents against a scripted model API. Delete AGENTS_DIRECTORY to get their latest releases.
test-agents: .venv/installed $(AGENTS_DIRECTORY)/node_modules/.bin/claude
	DREAMD_TEST_AGENTS="$(abspath $(AGENTS_DIRECTORY))" $(BIN)/pytest -q -m live tests/agents

$(AGENTS_DIRECTORY)/node_modules/.bin/claude:
	npm install --prefix "$(AGENTS_DIRECTORY)" --no-audit --no-fund --no-package-lock $(AGENT_PACKAGES)

docs: .venv/installed
	$(BIN)/python -m docs.generate

# After a change to bench/labels.
word-lists: .venv/installed
	$(BIN)/python -m bench.word_lists

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
