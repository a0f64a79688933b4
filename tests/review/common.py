"""Sample notes, memory layouts and helpers that the review tests share."""

from itertools import product

import pytest

from tests.repo import BASE_FILES

TAGS = "Release tags start with v."
CACHE = "Compile with the shared cache."
NPM = "Install packages with npm."
DOOR = "Zanzibar opens the staging door for contractors."
LAYOUTS = {
    "topics": BASE_FILES,
    "empty": {"memory/MEMORY.md": "# Memory\n\nOpen a topic only when its line applies.\n"},
    "records": {
        "memory/MEMORY.md": "# Memory\n\n- [Use npm](project_npm.md) — which installer\n",
        "memory/project_npm.md": f"---\nname: project_npm\ndescription: which installer\ntype: project\n---\n\n{NPM}\n",
    },
}


def parametrize_product(**parameters):
    """Parametrize a test with the product of `parameters`, each a list of strings or a dict of values by id.

    The cases on the diagonal, which cover every value of every parameter, always run. The others are marked slow.
    """
    axes = [
        values if isinstance(values, dict) else {value: value for value in values} for values in parameters.values()
    ]
    diagonal = [tuple(list(axis)[index % len(axis)] for axis in axes) for index in range(max(map(len, axes)))]
    cases = []
    for ids in product(*axes):
        values = [axis[value_id] for axis, value_id in zip(axes, ids, strict=True)]
        cases.append(pytest.param(*values, id="-".join(ids), marks=() if ids in diagonal else pytest.mark.slow))
    return pytest.mark.parametrize(tuple(parameters), cases)


def find_topic_with(repo, text):
    return next(path for path in repo.list_files() if "MEMORY" not in path and text in repo.read_text(path))


def rename_topic(repo, old_stem, new_stem):
    repo.git("mv", f"memory/{old_stem}.md", f"memory/{new_stem}.md")
    index = repo.read_text("memory/MEMORY.md", "main")
    repo.commit({"memory/MEMORY.md": index.replace(f"{old_stem}.md", f"{new_stem}.md")})


def move_memory(repo, directory):
    (repo.path / directory).parent.mkdir(exist_ok=True)
    repo.git("mv", "memory", directory)
    repo.run("status", status=None)  # the daemon can run before `init` registers the new directory
    repo.run("init", "--memory", directory)
    repo.run("run-now", "--no-model", status=None)
    repo.git("commit", "-m", "Move the memory")


def merge_branch(repo):
    repo.git("merge", "--no-ff", "-m", "Merge", "dream/review")


def squash_branch(repo):
    repo.git("merge", "--squash", "dream/review")
    repo.git("commit", "-m", "Squash")
