"""`init`, the config, and repositories that are set up in unusual ways."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from dreamd.config import Registration, RepoSettings, Settings, load_repo_settings, load_settings
from dreamd.paths import SAMPLE_CONFIG_DIRECTORY
from tests.repo import BASE_FILES, DREAMD, Repo, run

NOTE = "Release tags start with v."


def build_memory_files(directory):
    """Return `BASE_FILES` with the memory moved to `directory`."""
    return {path.replace("memory/", f"{directory}/"): text for path, text in BASE_FILES.items()}


def run_in_sandbox(repo, *command):
    """Run `command` while .git and .agents are read-only, as they are for Codex."""
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("root can write anywhere")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *command]
    read_only_paths = [path for name in (".git", ".agents") if (path := repo.path / name).exists()]
    subprocess.run(["chmod", "-R", "a-w", *read_only_paths], check=True)
    result = subprocess.run(command, capture_output=True, text=True, cwd=repo.path)
    subprocess.run(["chmod", "-R", "u+w", *read_only_paths], check=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_init_creates_a_memory_and_prints_the_command_that_commits_only_the_memory(make_repo, home):
    repo = make_repo({"README.md": "App"}, init=False)
    repo.write({"staged.txt": "one", "README.md": "Edited"})
    repo.git("add", "staged.txt")
    command = repo.run("init").stdout.partition("commit it there:\n")[2].splitlines()[0]
    repo.remember(NOTE)
    assert "not committed" in repo.run("run-now", "--no-model", status=1).stderr
    subprocess.run(command, shell=True, check=True)

    assert repo.git("status", "--short").split() == ["M", "README.md", "A", "staged.txt"]
    assert repo.get_outcomes() == ["added"]
    config = (home / ".config/dreamd/config.toml").read_text()
    repo.run("init")
    assert (home / ".config/dreamd/config.toml").read_text() == config


def test_outside_a_repository_init_offers_to_create_one(tmp_path, monkeypatch):
    (directory := tmp_path / "new").mkdir()
    assert "git init" in run("init", "-C", directory, status=1).stderr

    monkeypatch.setattr("dreamd.cli.output.is_interactive", lambda: True)
    run("init", "-C", directory, stdin="y\ny\n")
    assert Repo(directory).get_outcomes(NOTE) == ["added"]


@pytest.mark.parametrize("has_uncommitted_memory", [False, True])
def test_init_global_commits_a_new_repository_and_overwrites_no_file(home, has_uncommitted_memory):
    repo = Repo(home / ".local/share/dreamd/global")
    expected = "# Preferences\n"
    if has_uncommitted_memory:
        expected += "\n- Answer briefly.\n"
        repo.write({"memory/preferences.md": expected})
    run("init", "--global")

    assert repo.read_text("memory/preferences.md", "main") == expected
    assert repo.git("status", "--short") == ""


def test_init_global_applies_the_sharing_flags_and_refuses_a_location(home):
    assert "--memory" in run("init", "--global", "--memory", "notes", status=2).stderr
    run("init", "--global", "--push")

    assert "push = true" in (home / ".config/dreamd/config.toml").read_text().partition("\n[[memories]]")[2]


def test_init_adopts_without_changing_anything(make_repo):
    repo = make_repo(build_memory_files(".claude/memory"))
    repo.remember(NOTE)

    assert repo.git("status", "--short") == ""
    assert list((repo.path / ".dreamd/inbox").glob("*.md"))
    assert repo.dream()["notes"][0]["file"] == ".claude/memory/build.md"


@pytest.mark.parametrize("directory", [".serena/memories", ".claude/agent-memory/reviewer"])
@pytest.mark.parametrize("is_committed", [True, False])
def test_init_adopts_a_tool_specific_memory(make_repo, directory, is_committed):
    repo = make_repo({"README.md": "App"}, init=False)
    repo.write(build_memory_files(directory))
    if is_committed:
        repo.commit(build_memory_files(directory))
    repo.run("init")
    repo.commit(build_memory_files(directory))

    assert not (repo.path / "memory").exists()
    assert repo.dream(NOTE)["notes"][0]["file"] == f"{directory}/build.md"


@pytest.mark.parametrize("directory", [".agents/memory", ".serena/memories"])
@pytest.mark.parametrize("init", [True, False])
def test_a_memory_in_an_agent_directory_writes_to_an_outer_inbox_and_also_reads_the_inner_one(
    make_repo, directory, init
):
    repo = make_repo(build_memory_files(directory), init=init)
    run_in_sandbox(repo, *DREAMD, "remember", NOTE)
    assert not (repo.path / directory / "inbox").exists()
    assert repo.git("status", "--short") == ""

    repo.write({f"{directory}/inbox/n.md": "The pager rota changes weekly."})
    assert repo.get_outcomes() == ["added", "added"]
    repo.run("approve")
    assert not list(repo.path.glob("**/inbox/*.md"))


@pytest.mark.parametrize("has_previous_run", [True, False])
def test_unreviewed_notes_are_listed_with_a_read_only_git_directory(repo, has_previous_run):
    if has_previous_run:
        repo.write({"memory/inbox/n.md": "Marguerite earns 91000 a year."})
        repo.dream("The pager rota changes weekly.")
    repo.write({"memory/inbox/n.md": "Marguerite earns 91000 a year. #private"})
    run_in_sandbox(repo, *DREAMD, "remember", NOTE)
    script = (
        "from pathlib import Path; from dreamd.project import open_project; "
        "from dreamd.review.state import list_unreviewed_notes; "
        "print(*(note.text for note in list_unreviewed_notes(open_project(Path.cwd()))), sep='\\n')"
    )

    note_texts = run_in_sandbox(repo, sys.executable, "-c", script).splitlines()
    assert note_texts == [*(["The pager rota changes weekly."] if has_previous_run else []), NOTE]


def test_init_lists_the_memories_that_it_did_not_adopt(make_repo):
    repo = make_repo(
        build_memory_files(".claude/agent-memory/a") | {".claude/agent-memory/b/tags.md": NOTE}, init=False
    )
    output = repo.run("init").stdout
    assert "Using .claude/agent-memory/a/" in output
    assert "init --memory .claude/agent-memory/b" in output

    command = next(line for line in output.splitlines() if "--source" in line)
    assert "another memory" not in run(*shlex.split(command)[1:]).stdout
    assert repo.get_states() == {"pending": [NOTE]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory-bank/brief.md": "Brief\n"}, "memory-bank"),
        ({"MEMORY.md": "# Memory\n"}, "."),
        ({".gitignore": ".serena/\n"}, "memory"),
    ],
)
def test_init_skips_a_tool_specific_memory_if_it_is_ignored_or_a_general_one_exists(make_repo, files, expected):
    repo = make_repo(files, init=False)
    repo.write(build_memory_files(".serena/memories"))

    assert "another memory in .serena/memories/" in repo.run("init").stdout
    assert load_settings().memories[0].memory == expected


@pytest.mark.parametrize("checkout_mode", ["--no-sparse-index", "--sparse-index", "--no-cone", "deleted"])
def test_remember_changes_no_tracked_file_where_the_inbox_is_not_checked_out(repo, checkout_mode):
    repo.commit({"memory/inbox/.gitignore": "# Ours\n*\n!.gitignore\n", "src/a.py": ""})
    if checkout_mode == "deleted":
        shutil.rmtree(repo.path / "memory/inbox")
    else:
        repo.git("sparse-checkout", "set", checkout_mode, "src")
    repo.remember(NOTE)

    assert repo.git("status", "--short") == ""
    assert repo.get_outcomes() == ["added"]


def test_init_on_a_feature_branch_records_the_default_branch(make_repo):
    repo = make_repo(init=False)
    repo.git("switch", "-c", "feature")
    run("init", "-C", repo.path / "memory")

    assert load_settings().memories == (Registration(str(repo.path), "memory", "main"),)


@pytest.mark.parametrize(
    ("sample", "models"), [("config.toml", (Settings, Registration)), ("dreamd.toml", (RepoSettings,))]
)
def test_the_sample_configs_show_every_key_with_a_valid_value(sample, models, configure, tmp_path):
    text = re.sub(r"^# (?=\w+ = |\[\[)", "", (SAMPLE_CONFIG_DIRECTORY / sample).read_text(), flags=re.MULTILINE)
    values = tomllib.loads(text)
    tables = (values, *values.get("memories", ()))

    assert [set(table) for table in tables] == [set(model.__struct_fields__) for model in models]
    if sample == "config.toml":
        configure(text)
        assert load_settings().max_changes == Settings().max_changes
    else:
        (tmp_path / ".dreamd.toml").write_text(text)
        assert load_repo_settings(tmp_path).index_lines == RepoSettings().index_lines


@pytest.mark.parametrize(
    ("top_level_line", "memory_line", "expected"),
    [
        ('modle = "x"', "", "Did you mean 'model'"),
        ("max_changes = 0", "", "max_changes"),
        ('schedule = "0 3 30 2 *"', "", "crontab"),
        ("", 'push = "yes"', "memories[0].push"),
        ("", 'model = "x"', "above the first"),
        ("model = x", "", "line 1"),
    ],
)
def test_a_bad_config_names_the_file_the_key_and_the_fix(repo, configure, top_level_line, memory_line, expected):
    path = configure(top_level_line, memory_line)
    message = repo.run("status", status=1).stderr

    assert str(path) in message
    assert expected in message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_in_a_windows_encoding_is_loaded(configure, encoding):
    configure().write_bytes("# Größe für die Änderungen\r\nmax_changes = 7".encode(encoding))
    assert load_settings().max_changes == 7


def test_a_note_is_merged_in_a_sha256_repository(make_repo):
    repo = make_repo(git_options=["--object-format=sha256"])
    repo.commit({"memory/inbox/n.md": NOTE})
    repo.dream()
    repo.run("approve")

    assert NOTE in repo.read_live_text("main")


def test_a_linked_worktree_shares_the_memory(repo, tmp_path):
    repo.git("worktree", "add", "-b", "feature", tmp_path / "other")
    other = Repo(tmp_path / "other")
    other.write({"memory/inbox/n.md": NOTE})
    repo.dream()
    other.run("approve")

    assert NOTE in (repo.path / "memory/build.md").read_text()
    assert other.git("status", "--short") == ""


def test_autocrlf_gives_a_clean_diff_and_a_clean_checkout(repo):
    repo.git("config", "core.autocrlf", "true")
    (repo.path / "memory/build.md").unlink()
    repo.git("checkout", ".")
    repo.dream(NOTE)

    assert b"\r" not in repo.read_blob("memory/build.md")
    repo.run("approve")
    assert repo.git("status", "--short") == ""


def test_commits_are_signed_if_commit_gpgsign_is_set(repo, install_stub):
    install_stub("gpg", "#!/bin/sh\ncat >/dev/null\nprintf '\\n[GNUPG:] SIG_CREATED \\n' >&2\necho SIGNATURE\n")
    repo.git("config", "commit.gpgsign", "true")
    repo.dream(NOTE)
    assert "gpgsig SIGNATURE" in repo.git("cat-file", "commit", "dream/review")

    install_stub("gpg", "#!/bin/sh\nexit 2\n")
    repo.remember("Another.")
    assert "sign" in repo.run("run-now", "--no-model", status=1).stderr
    assert repo.get_states()["pending"] == ["Another."]


def test_a_filtered_memory_is_refused_before_plain_text_is_stored(repo):
    repo.commit({".gitattributes": "memory/** filter=git-crypt\n"})
    repo.remember(NOTE)

    assert "git-crypt" in repo.run("run-now", "--no-model", status=1).stderr
    assert NOTE.encode() not in repo.read_all_objects()


def test_a_run_needs_no_git_identity_and_ignores_inherited_git_variables(repo, home, monkeypatch, tmp_path):
    (home / ".gitconfig").unlink()
    monkeypatch.setenv("GIT_INDEX_FILE", str(tmp_path / "inherited-index"))
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "nonexistent"))

    assert repo.get_outcomes(NOTE) == ["added"]
    assert not (tmp_path / "inherited-index").exists()


def test_an_index_over_the_size_limit_fails_with_its_path(repo):
    repo.commit({"memory/MEMORY.md": b"x\n" * 2_000_001})
    assert "memory/MEMORY.md is over the limit" in repo.run("run-now", "--no-model", status=1).stderr
