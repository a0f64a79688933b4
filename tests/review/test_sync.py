"""Push, pull requests and committed inboxes, against a bare remote and a stub forge."""

import json
import sys

import pytest
from markdown_it import MarkdownIt

from dreamd.git.pull_requests import Forge
from dreamd.inbox.models import Note
from dreamd.review.commit_message import format_pull_request_body
from dreamd.review.models import Decision
from tests.repo import Repo
from tests.review.common import CACHE, TAGS

BRANCH = "dream/ada"
# The stub fails where gh and glab do, and where they would choose the repository themselves.
FORGE_STUB = f"""#!{sys.executable}
import json, os, sys
path, tool, arguments = os.path.expanduser("~/requests.json"), os.path.basename(sys.argv[0]), sys.argv[1:]
get_option = lambda option: arguments[arguments.index(option) + 1]
if arguments[0] == "auth":
    sys.exit(tool != "glab")
if arguments[:2] == ["pr", "edit"]:
    sys.exit("GraphQL: Projects (classic) is being deprecated")
if arguments[0] == "api":
    assert get_option("--method") == "PATCH" and arguments[1].endswith("/pulls/1")
    repository = get_option("--hostname") + arguments[1].removeprefix("repos").removesuffix("/pulls/1")
else:
    repository = get_option("--repo")
if arguments[:2] == ["mr", "create"]:
    assert get_option("--head") == repository
    assert get_option("--description") == get_option("--title")  # after a failure, glab keeps it in a recovery file
print(tool, repository, file=open(os.path.expanduser("~/calls"), "a"))
requests = json.load(open(path)) if os.path.exists(path) else []
if arguments[1] == "list":
    sys.exit(print(json.dumps(requests)))
if arguments[1] == "create":
    requests.append(dict(number=1, iid=1, state="OPEN", url="pr/1", web_url="pr/1", headRefOid="", sha=""))
    print("pr/1")
if arguments[0] == "api":
    requests[-1]["body"] = json.load(sys.stdin)["body"]
else:
    requests[-1]["body"] = sys.stdin.read() if arguments[0] == "pr" else get_option("--description")
json.dump(requests, open(path, "w"))
"""


@pytest.fixture
def read_forge_calls(install_stub, home):
    """Install stubs for gh, glab and ssh. Return a function that reads the set of their calls as "TOOL REPOSITORY"."""
    install_stub("gh", FORGE_STUB)
    install_stub("glab", FORGE_STUB)
    install_stub(
        "ssh", '#!/bin/sh\n[ "$1" = -G ] || exit 1\n[ "$2" = work ] && echo hostname github.com || echo hostname "$2"\n'
    )
    (home / "calls").touch()
    return lambda: set((home / "calls").read_text().splitlines())


@pytest.fixture
def origin(repo, tmp_path):
    repo.git("clone", "--bare", ".", tmp_path / "origin.git")
    repo.git("remote", "add", "origin", tmp_path / "origin.git")
    repo.git("push", "-u", "origin", "main")
    return Repo(tmp_path / "origin.git")


def clone_origin(origin, name, *init_options):
    origin.git("clone", ".", origin.path.parent / name)
    clone = Repo(origin.path.parent / name)
    if init_options:
        clone.run("init", *init_options)
    return clone


def test_nothing_is_pushed_by_default(repo, origin):
    repo.dream(TAGS)
    assert origin.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_unpushed_commits_are_never_published(repo, origin):
    repo.commit({"private.txt": "not for the remote"})
    repo.dream(TAGS)
    repo.run("init", "--push")
    repo.dream(CACHE)

    assert origin.get_tip(f"{BRANCH}^") == origin.get_tip("main")
    assert b"not for the remote" not in origin.read_all_objects()
    assert TAGS in origin.read_live_text(BRANCH)
    assert origin.get_tip("refs/dreamd/logs/ada") == repo.get_tip("refs/dreamd/log")

    repo.git("switch", BRANCH)
    repo.git("merge", "--no-edit", "main")
    repo.git("switch", "main")
    assert "publishes only its own" in repo.run("run-now", "--no-model", status=1).stderr
    assert b"not for the remote" not in origin.read_all_objects()


def test_a_rejection_persists_after_push_is_enabled(repo, origin):
    repo.dream(TAGS)
    repo.run("init", "--push")
    repo.dream()
    repo.run("reject")

    assert repo.dream()["commit"] is None
    assert repo.get_states() == {"rejected": [TAGS]}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://github.com/me/gitlab-tools.git", "gh github.com/me/gitlab-tools"),
        ("git@gitlab.com:me/github-tools.git", "glab https://gitlab.com/me/github-tools"),
    ],
)
def test_the_pull_request_stays_in_the_fork_and_is_never_duplicated(
    repo, origin, read_forge_calls, home, url, expected
):
    repo.git("remote", "set-url", "origin", url)
    repo.git("config", f"url.{origin.path}.insteadOf", url)
    repo.git("remote", "add", "upstream", url.replace("me/", "them/"))
    repo.run("init", "--pull-request")

    assert repo.dream(TAGS)["pull_request"] == repo.dream(CACHE)["pull_request"] == "pr/1"
    (request,) = json.loads((home / "requests.json").read_text())
    assert all(note["id"] in request["body"] for note in repo.run_json("status")["proposed"])

    closed = request | {"state": "CLOSED", "headRefOid": repo.get_tip(BRANCH), "sha": repo.get_tip(BRANCH)}
    (home / "requests.json").write_text(json.dumps([closed]))
    repo.dream()
    assert (repo.get_states(), origin.get_tip(BRANCH)) == ({"rejected": [TAGS, CACHE]}, None)
    assert read_forge_calls() == {expected}


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://gitlab:token@GitHub.com/me/app/", "gh github.com/me/app"),
        ("ssh://git@ssh.github.com:443/me/app.git", "gh github.com/me/app"),
        ("work:me/app.git", "gh github.com/me/app"),
        ("git@github.example.com:me/app", "gh github.example.com/me/app"),
        ("ssh://git@gitlab.example.com:2222/a/b/app.git", "glab https://gitlab.example.com/a/b/app"),
        ("https://code.example.com:8443/github/app.git", "glab https://code.example.com:8443/github/app"),
    ],
)
def test_the_tool_and_the_repository_come_from_the_remotes_host_and_path(read_forge_calls, tmp_path, url, expected):
    Forge(tmp_path, url).publish_request(BRANCH, "main", "Title", "Body")
    assert read_forge_calls() == {expected}


def test_a_remote_without_a_forge_sends_no_request_to_another(repo, origin, read_forge_calls):
    repo.git("remote", "add", "upstream", "https://github.example.com/them/app")
    repo.run("init", "--pull-request")
    repo.remember(TAGS)

    assert "names no repository" in repo.run("run-now", "--no-model", status=1).stderr
    assert read_forge_calls() == set()


def test_a_runner_uses_the_remotes_default_branch_as_its_base(repo, origin, tmp_path):
    repo.git("switch", "-c", "develop")
    repo.commit({"memory/inbox/team.md": TAGS})
    repo.git("push", "origin", "develop")
    origin.git("symbolic-ref", "HEAD", "refs/heads/develop")
    runner = clone_origin(origin, "runner")
    runner.git("remote", "set-head", "origin", "--delete")  # actions/checkout records none
    runner.run("init", "--runner")
    runner.dream()

    assert origin.get_tip(f"{BRANCH}^") == origin.get_tip("develop")


def test_changes_to_the_remote_branch_are_adopted(repo, origin):
    repo.run("init", "--push")
    repo.dream(TAGS)
    reviewer = clone_origin(origin, "reviewer")
    reviewer.git("switch", BRANCH)
    reviewer.commit({"README.md": "Reviewed"})
    reviewer.git("push")
    repo.dream(CACHE)
    assert origin.get_tip(f"{BRANCH}^") == reviewer.get_tip("HEAD")

    origin.git("branch", "-D", BRANCH)
    assert repo.dream()["commit"] is None
    assert repo.get_states() == {"rejected": [TAGS, CACHE]}


def test_a_proposal_whose_push_failed_is_not_treated_as_rejected(repo, origin):
    repo.run("init", "--push")
    repo.dream(TAGS)
    hook = origin.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    repo.remember(CACHE)
    assert "not published" in repo.run("run-now", "--no-model", status=1).stderr
    hook.unlink()
    origin.git("branch", "-D", BRANCH)
    repo.dream()

    assert repo.get_states() == {"proposed": [CACHE], "rejected": [TAGS]}


def test_new_clones_resume_from_the_remote_state(repo, origin):
    repo.commit({"memory/inbox/team.md": f"- {TAGS}\n"})
    repo.git("push")
    repo.run("init", "--push")
    assert repo.get_outcomes() == []

    assert clone_origin(origin, "runner1", "--runner").get_outcomes() == ["added"]
    assert "memory/inbox/team.md" not in origin.list_files(BRANCH)
    assert clone_origin(origin, "runner2", "--runner").dream()["commit"] is None
    origin.git("branch", "-D", BRANCH)
    last_runner = clone_origin(origin, "runner3", "--runner")
    assert last_runner.dream()["commit"] is None
    assert last_runner.get_states() == {"rejected": [TAGS]}


def test_a_note_rejected_on_the_runners_branch_stays_rejected_for_its_author(repo, origin, home):
    repo.commit({"memory/inbox/team.md": TAGS})
    repo.git("push")
    runner = clone_origin(origin, "runner", "--runner")
    runner.git("config", "user.email", "team@example.com")
    runner.dream()
    origin.git("branch", "-D", "dream/team")
    repo.run("init", "--push")
    repo.dream()
    config = home / ".config/dreamd/config.toml"
    config.write_text(config.read_text().replace("push = true", "push = false"))

    assert repo.get_outcomes() == []
    repo.run("retry", repo.run_json("status")["elsewhere"][0]["id"])
    assert repo.get_outcomes() == ["added"]


def test_a_shallow_clone_is_refused_with_the_fix(repo, tmp_path):
    repo.commit({"second.txt": ""})
    repo.git("clone", "--depth=1", f"file://{repo.path}", tmp_path / "shallow")

    assert "--unshallow" in Repo(tmp_path / "shallow").run("run-now", "--no-model", status=1).stderr


def test_a_pull_request_collapses_dropped_claims_and_escapes_their_markup():
    note = "Ask @olga </details> about ![the lift](https://example.com/lift.png), which is slow on most mornings."
    decisions = [Decision("1a2b3c4d", "skipped", "progress", note=Note(note))]
    overview, details = format_pull_request_body(decisions).split("<details>")

    assert overview == "    Nothing needs a decision.\n\n"
    assert note in " ".join(details.split())
    assert MarkdownIt().render(details).count("</details>") == 1
    assert "<img" not in MarkdownIt().render(details)
