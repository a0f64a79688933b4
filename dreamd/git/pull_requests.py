"""Opens and updates a pull request through `gh` or `glab`, which hold the user's login.

Every call names the repository. By default both tools prefer a fork's upstream, and the notes would go there.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dreamd.errors import DreamdError
from dreamd.git.runner import INHERITED_VARIABLES
from dreamd.text import escape_invisible, truncate_text

_MAX_BODY_CHARACTERS = 60_000  # GitHub rejects a body of 65,536 characters
_TIMEOUT_SECONDS = 60
_URL = re.compile(r"(?P<scheme>[\w+]+)://(?:[^/]*@)?(?P<host>\w[\w.-]*)(?P<port>:\d+)?/(?P<path>.+)")
_SCP_STYLE_URL = re.compile(r"(?:[^/@]+@)?(?P<host>\w[\w.-]*):(?!//)(?P<path>.+)")
_PUBLIC_HOSTS = ("github.com", "gitlab.com")
# Each tool's names for the fields of a `_PullRequest`, in order.
_FIELDS = {"gh": ("number", "state", "url", "headRefOid"), "glab": ("iid", "state", "web_url", "sha")}


class _Repository(NamedTuple):
    host: str
    path: str
    web_url: str


class _PullRequest(NamedTuple):
    number: str
    state: str
    url: str
    head: str


class Forge:
    def __init__(self, root: Path, *remote_urls: str | None) -> None:
        """The repository is the one at the first of `remote_urls` that has a host."""
        self._root = root
        self._parsed_url = next(filter(None, map(self._parse_url, filter(None, remote_urls))), None)
        self._tool = self._select_tool(self._parsed_url.host if self._parsed_url else "")

    def was_closed(self, branch: str, tip: str) -> bool:
        """Return whether the request for the commit `tip` was closed without a merge."""
        return {request.state.lower() for request in self._list_requests(branch) if request.head == tip} == {"closed"}

    def publish_request(self, branch: str, base: str, title: str, body: str) -> str:
        """Update the open request of `branch`, or create one. Return its URL."""
        if len(body) > _MAX_BODY_CHARACTERS:
            body = body[:_MAX_BODY_CHARACTERS].rpartition("\n")[0] + "\n\nThe commit messages have the rest.\n"
        for request in self._list_requests(branch):
            if request.state.lower() in ("open", "opened"):
                self._update_request(request.number, title, body)
                return request.url
        if self._tool == "gh":
            options = ("--head", branch, "--base", base, "--title", title, "--body-file", "-")
            output = self._run_request_command("create", *options, stdin=body)
        else:
            # Without --head, glab takes the source project from the remotes, whatever --repo says.
            branches = ("--head", self._repository.web_url, "--source-branch", branch, "--target-branch", base)
            # If `mr create` fails, glab saves its options in a recovery file. So the notes' text follows in an update.
            output = self._run_request_command("create", *branches, "--title", title, "--description", title, "--yes")
            self._update_request(output.strip().rpartition("/")[2], title, body)
        return output.strip().rpartition("\n")[2].strip()

    @property
    def _repository(self) -> _Repository:
        if self._parsed_url is None:
            raise DreamdError(
                "pull_request is on, but the remote's URL names no repository on a forge.",
                "Correct it with `git remote set-url`, or turn pull_request off.",
            )
        return self._parsed_url

    def _update_request(self, number: str, title: str, body: str) -> None:
        if self._tool == "glab":
            self._run_request_command("update", number, "--title", title, "--description", body, "--yes")
            return
        # In the gh of Debian and Ubuntu, `pr edit` asks for a field that GitHub has removed (cli/cli#11983).
        endpoint = f"repos/{self._repository.path}/pulls/{number}"
        options = ("--hostname", self._repository.host, "--method", "PATCH", "--input", "-")
        self._run_command("gh", "api", endpoint, *options, stdin=json.dumps({"title": title, "body": body}))

    def _list_requests(self, branch: str) -> list[_PullRequest]:
        fields = _FIELDS[self._tool]
        options = ["--source-branch", branch, "--all", "--output", "json"]
        if self._tool == "gh":
            options = ["--head", branch, "--state", "all", "--json", ",".join((*fields, "isCrossRepository"))]
        try:
            return [
                _PullRequest(*(str(request[field]) for field in fields))
                for request in json.loads(self._run_request_command("list", *options))
                # A fork's branch can have the same name.
                if not request.get("isCrossRepository")
                and request.get("source_project_id") == request.get("target_project_id")
            ]
        except ValueError, KeyError, TypeError, AttributeError:
            raise DreamdError(f"{self._tool} gave a list that dreamd cannot read.", f"Upgrade {self._tool}.") from None

    def _run_request_command(self, *arguments: str, stdin: str = "") -> str:
        host, path, web_url = self._repository
        if self._tool == "gh":
            return self._run_command("gh", "pr", *arguments, "--repo", f"{host}/{path}", stdin=stdin)
        return self._run_command("glab", "mr", *arguments, "--repo", web_url)  # only a URL separates host and group

    def _run_command(self, *command: str, stdin: str = "") -> str:
        env = {name: value for name, value in os.environ.items() if name not in INHERITED_VARIABLES}
        try:
            result = subprocess.run(
                command, input=stdin, cwd=self._root, env=env, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise DreamdError(f"{command[0]} did not answer in {_TIMEOUT_SECONDS} s.", "Check the network.") from None
        if result.returncode:
            stderr = truncate_text(escape_invisible(result.stderr), 300)
            raise DreamdError(f"{command[0]} failed: {stderr}", f"Check `{command[0]} auth status`.")
        return result.stdout

    def _parse_url(self, url: str) -> _Repository | None:
        """Return the repository at a git URL, without any credentials in it, or None for a local path."""
        match = _URL.fullmatch(url) or _SCP_STYLE_URL.fullmatch(url)
        if not match:
            return None
        host, scheme = match["host"], match.groupdict().get("scheme", "ssh")
        if "ssh" in scheme and host not in _PUBLIC_HOSTS:
            # Resolve an alias such as `github-work`. `ssh -G` prints the config, and does not connect.
            with suppress(DreamdError, OSError):
                if hostname := re.search(r"(?m)^hostname (\S+)", self._run_command("ssh", "-G", host)):
                    host = hostname[1]
        # ssh.github.com is github.com.
        host = next((public for public in _PUBLIC_HOSTS if host.lower().endswith(f".{public}")), host.lower())
        path = match["path"].strip("/").removesuffix(".git")
        if scheme in ("http", "https"):
            return _Repository(host, path, f"{scheme}://{host}{match['port'] or ''}/{path}")
        return _Repository(host, path, f"https://{host}/{path}")

    def _select_tool(self, host: str) -> str:
        tools = [tool for tool, name in (("gh", "github"), ("glab", "gitlab")) if name in host] or ["gh", "glab"]
        installed_tools = list(filter(shutil.which, tools))
        if not installed_tools:
            raise DreamdError(
                f"pull_request is on, but {' or '.join(tools)} is not on PATH.", "Install it, and log in."
            )
        if host and len(installed_tools) > 1:
            # A company's host can have any name, but only one of the tools has a login there.
            for tool in installed_tools:
                with suppress(DreamdError, OSError):
                    self._run_command(tool, "auth", "status", "--hostname", host)
                    return tool
        return installed_tools[0]
