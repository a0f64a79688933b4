"""Adds dreamd's hooks, permission rules and MCP server to an agent's settings file, and removes them.

Removing an entry also removes each array, object and file that becomes empty. One that was empty before the entry was
added must remain, and a fresh clone has no record of that except the file. So such an entry carries a marker, such as
`keep-hooks`.
"""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from dreamd.errors import DreamdError
from dreamd.integrations.agents import AGENTS, HOOK_TIMEOUT_SECONDS, HookEvent, HookProtocol, ServerConfig
from dreamd.integrations.jsonc import JsoncDocument, KeyPath, detect_newline
from dreamd.integrations.managed_files import append_section, remove_section

_MARKER_VARIABLE = "DREAMD_WIRED"  # an environment variable is the only free-form field that every agent accepts
_MARKER_ASSIGNMENT = re.compile(rf"{_MARKER_VARIABLE}=([\w-]+) ")
_DEFAULT_MARKER, _KEEP_FILE, _KEEP_ROOT, _KEEP_HEADER = "1", "keep-file", "keep-root", "keep-header"

_FILE_HEADERS = {**agent.file_headers for agent in AGENTS}

# Agents can share a file through a symlink, so each file is searched for the server entries of all agents.
_SERVERS = [agent.server for agent in AGENTS if agent.server]
_SERVER_KEY_PATHS = list(dict.fromkeys((*keys, "dreamd") for server in _SERVERS for keys in server.key_paths))

# No option of these subcommands approves a change, runs a command or writes a named file. A rule for `dreamd -C` or
# `dreamd --global` would match every subcommand, so those options must follow the subcommand.
_ALLOW_RULES = [f"Bash(dreamd {name}:*)" for name in ("remember", "forget", "search", "show", "status")]
_ALLOW_KEYS = ("permissions", "allow")
# A rule is a string with no field for a marker, so a rule that allows nothing else precedes those that `wire` adds.
_MARKER_RULE = f"Bash({_MARKER_VARIABLE}={{}} dreamd --version)"
_AUTO_MEMORY_KEY, _AUTO_MEMORY_MARKER = "autoMemoryEnabled", "no-auto-memory"

_TOML_COMMENT = "# added by `dreamd wire`"
_LEGACY_TOML_TABLE = f'[mcp_servers.dreamd] {_TOML_COMMENT}\ncommand = "dreamd"\nargs = ["mcp"]'
# Codex starts a server with only these variables and a few basic ones.
_SERVER_VARIABLES = (
    *("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("OLLAMA_HOST", "DREAMD_MODEL", "DREAMD_EMBED_MODEL"),
)
_TOML_TABLE = f"{_LEGACY_TOML_TABLE}\nenv_vars = {json.dumps(_SERVER_VARIABLES)}"
_TOML_KEY_LINE = re.compile(rf"^\w+ = .* {_TOML_COMMENT}\r?\n", re.MULTILINE)


class JsonSettings(JsoncDocument):
    """The settings file `name`. `text` is None if the file does not exist."""

    def __init__(self, name: str, text: str | None) -> None:
        self._name = name
        self._header = _FILE_HEADERS.get(name, {})
        self._original_text = text
        self._removed_markers: set[str] = set()
        text = text or ""
        self._is_blank = not text.strip()
        self._initial_text = f"{text}{{}}\n" if self._is_blank else text
        try:
            super().__init__(self._initial_text)
        except (ValueError, RecursionError) as error:
            raise self._build_error(str(error)) from None
        self._require_type((), dict)

    def add_entry(self, keys: tuple[str, ...], key: str | None, build_entry: Callable[[str], object]) -> None:
        """Add `build_entry(marker)` to the object at `keys`, or to the array if `key` is None. Create its parents."""
        depth = 0
        while depth < len(keys) and self.has_value(keys[: depth + 1]):
            depth += 1
            self._require_type(keys[:depth], list if depth == len(keys) and key is None else dict)

        value = build_entry(self._choose_marker(keys[:depth]))
        if not self.get_value():
            for header_key, header_value in self._header.items():
                self.append_item((), header_key, header_value)
        for missing_key in reversed(keys[depth:]):
            value = [value] if key is None else {key: value}
            key = missing_key
        self.append_item(keys[:depth], key, value)

    def remove_entry(self, keys: KeyPath, marker: str) -> None:
        self._removed_markers.add(marker)
        self.remove_item(keys)

    def prune_containers(self, keys: KeyPath) -> None:
        """Remove the container at `keys` and then its parents, while each is empty and no marker retains it."""
        while keys and self.has_value(keys) and self.is_empty(keys) and f"keep-{keys[-1]}" not in self._removed_markers:
            self.remove_item(keys)
            keys = keys[:-1]

    def render_file(self) -> str | None:
        """Return the text to write, or None if the file should not exist."""
        if self.text == self._initial_text:
            return self._original_text
        if self.get_value() == self._header and _KEEP_HEADER not in self._removed_markers:
            for key in self._header:
                self.remove_item((key,))
        if "".join(self.text.split()) != "{}" or _KEEP_ROOT in self._removed_markers:
            return self.text
        return self.text.partition("{")[0] if _KEEP_FILE in self._removed_markers else None

    def _choose_marker(self, keys: KeyPath) -> str:
        """Return the marker of a new entry whose innermost existing container is at `keys`."""
        container = self.get_value(keys)
        if container and not keys and container == self._header:
            return _KEEP_HEADER
        if container or self._original_text is None:
            return _DEFAULT_MARKER
        if self._is_blank:
            return _KEEP_FILE
        return f"keep-{keys[-1]}" if keys else _KEEP_ROOT

    def _require_type(self, keys: tuple[str, ...], expected_type: type) -> None:
        if not isinstance(self.get_value(keys), expected_type):
            type_name = "an object" if expected_type is dict else "an array"
            raise self._build_error(f"{'.'.join(keys) or 'its top level'} is not {type_name}")

    def _build_error(self, reason: str) -> DreamdError:
        return DreamdError(f"{self._name} is not valid settings: {reason}.", "Correct it, then try again.")


def add_hooks(settings: JsonSettings, protocol: HookProtocol) -> None:
    """Add missing hooks and update outdated ones. Skip an event for which the user has written a dreamd hook."""
    for event, event_name in protocol.event_names.items():
        timeout = HOOK_TIMEOUT_SECONDS[event] * protocol.timeout_units_per_second
        commands = _find_hook_commands(settings, event_name).values()
        if markers := _find_managed_hooks(settings, protocol, event):
            # Of duplicates, retain the first whose marker is not the default.
            keys = min(markers, key=lambda keys: markers[keys] == _DEFAULT_MARKER)
            command = _format_command(protocol.command, event, markers.pop(keys))
            if settings.get_value((*keys, "command")) != command:
                settings.replace_value((*keys, "command"), command)
                if not settings.has_value((*keys, "timeout")):
                    settings.append_item(keys, "timeout", timeout)
            _remove_hook_entries(settings, markers)
        elif not any(re.search(rf"dreamd\b.* hook {event}\b", command) for command in commands):
            settings.add_entry(("hooks", event_name), None, partial(_build_hook_entry, protocol, event, timeout))


def remove_hooks(settings: JsonSettings, protocol: HookProtocol) -> None:
    changed_event_names = []
    for event, event_name in protocol.event_names.items():
        if markers := _find_managed_hooks(settings, protocol, event):
            _remove_hook_entries(settings, markers)
            changed_event_names.append(event_name)
    for event_name in changed_event_names:  # pruning needs the markers of all events
        settings.prune_containers(("hooks", event_name))


def add_allow_rules(settings: JsonSettings) -> None:
    """Let Claude Code run the subcommands that read or propose without asking."""
    rules = map(settings.get_value, settings.list_element_paths(_ALLOW_KEYS))
    existing_rules = {rule for rule in rules if isinstance(rule, str)}
    missing_rules = [rule for rule in _ALLOW_RULES if rule not in existing_rules]
    if missing_rules and not set(_find_marker_rules(settings).values()) - {_AUTO_MEMORY_MARKER}:
        settings.add_entry(_ALLOW_KEYS, None, _MARKER_RULE.format)
    for rule in missing_rules:
        settings.append_item(_ALLOW_KEYS, None, rule)


def disable_auto_memory(settings: JsonSettings) -> None:
    """Switch off Claude Code's auto memory. Call `add_allow_rules` first."""
    if not settings.has_value((_AUTO_MEMORY_KEY,)):
        settings.append_item((), _AUTO_MEMORY_KEY, False)
        if _AUTO_MEMORY_MARKER not in _find_marker_rules(settings).values():
            settings.append_item(_ALLOW_KEYS, None, _MARKER_RULE.format(_AUTO_MEMORY_MARKER))


def remove_allow_rules(settings: JsonSettings) -> None:
    """Reverse `add_allow_rules` and `disable_auto_memory`."""
    if not (markers := _find_marker_rules(settings)):
        return
    if _AUTO_MEMORY_MARKER in markers.values() and settings.get_value((_AUTO_MEMORY_KEY,)) is False:
        settings.remove_item((_AUTO_MEMORY_KEY,))
    for keys in reversed(settings.list_element_paths(_ALLOW_KEYS)):
        if keys in markers or (keys > min(markers) and settings.get_value(keys) in _ALLOW_RULES):
            settings.remove_entry(keys, markers.get(keys, _DEFAULT_MARKER))
    settings.prune_containers(_ALLOW_KEYS)


def has_json_server(settings: JsonSettings) -> bool:
    return any(map(settings.has_value, _SERVER_KEY_PATHS))


def add_json_server(settings: JsonSettings, server: ServerConfig, *, is_symlink: bool) -> None:
    if is_symlink and not server.is_entry_portable:
        server = ServerConfig(server.files)
    settings.add_entry(server.key_paths[0], "dreamd", partial(_build_server_entry, server))


def upgrade_json_server(settings: JsonSettings, server: ServerConfig) -> None:
    """Add the keys of `server.entry` to a default entry, which earlier releases wrote."""
    keys = (*server.key_paths[0], "dreamd")
    if _get_server_marker(settings, keys, ServerConfig(server.files)):
        for key, value in server.entry.items():
            if not settings.has_value((*keys, key)):
                settings.append_item(keys, key, value)


def remove_json_server(settings: JsonSettings) -> None:
    """Remove each server entry that is exactly as `wire` wrote it."""
    for keys, server in product(_SERVER_KEY_PATHS, _SERVERS):
        if marker := _get_server_marker(settings, keys, server):
            settings.remove_entry(keys, marker)
            settings.prune_containers(keys[:-1])


def add_toml_server(name: str, text: str | None) -> str:
    if text and (match := _find_toml_table(name, text, _LEGACY_TOML_TABLE)):
        return text[: match.start()] + _TOML_TABLE.replace("\n", detect_newline(match[0])) + text[match.end() :]
    if text and _get_toml_server(name, text) is not None:
        return text
    new_text = append_section(text, _TOML_TABLE)
    with suppress(DreamdError):
        if _find_toml_table(name, new_text, _TOML_TABLE):
            return new_text
    raise DreamdError(
        f"mcp_servers in {name} cannot take another server.", "Write each as a table, `[mcp_servers.NAME]`."
    )


def remove_toml_server(name: str, text: str) -> str | None:
    match = _find_toml_table(name, text, _TOML_TABLE) or _find_toml_table(name, text, _LEGACY_TOML_TABLE)
    return remove_section(text, match) if match else text


def set_toml_keys(name: str, text: str, values: Mapping[str, object]) -> str:
    """Replace the top-level keys that `wire` added with `values`. Skip a key that the user has set."""
    text = _TOML_KEY_LINE.sub("", text)
    user_values, newline = parse_toml(name, text), detect_newline(text)
    lines = [
        f"{key} = {json.dumps(value, ensure_ascii=False)} {_TOML_COMMENT}{newline}"
        for key, value in values.items()
        if key not in user_values
    ]
    return "".join(lines) + text  # a top-level key must precede every table


def has_server_marker(text: str) -> bool:
    """Return whether the JSON or TOML `text` has a server entry that `wire` added."""
    return f'"{_MARKER_VARIABLE}"' in text or _TOML_COMMENT in text


def parse_toml(name: str, text: str | None) -> dict[str, Any]:
    try:
        return tomllib.loads(text or "")
    except tomllib.TOMLDecodeError as error:
        raise DreamdError(f"{name} is not valid TOML: {error}.", "Correct it, then try again.") from None


def _format_command(template: str, event: HookEvent, marker: str = _DEFAULT_MARKER) -> str:
    assignment = "" if marker == _DEFAULT_MARKER else f"{_MARKER_VARIABLE}={marker} "
    return template.format(hook=f"{assignment}dreamd hook {event}")


def _build_hook_entry(protocol: HookProtocol, event: HookEvent, timeout: int, marker: str) -> dict[str, object]:
    matcher = {"matcher": protocol.edit_tool_pattern} if event == "edit" else {}
    name = {"name": f"dreamd-{event}"} if protocol.has_hook_names else {}
    hook = {**name, "command": _format_command(protocol.command, event, marker), "timeout": timeout}
    if protocol.has_hook_groups:
        return {**matcher, "hooks": [{"type": "command", **hook}]}
    return {**matcher, **hook}


def _find_hook_commands(settings: JsonSettings, event_name: str) -> dict[KeyPath, str]:
    """Return the command of each hook for `event_name` by the hook's key path, whether or not it is in a group."""
    entries = settings.list_element_paths(("hooks", event_name))
    hooks = [*(entry, *settings.list_element_paths((*entry, "hooks"))) for entry in entries]
    return {keys: command for keys in hooks if isinstance(command := settings.get_value((*keys, "command")), str)}


def _find_managed_hooks(settings: JsonSettings, protocol: HookProtocol, event: HookEvent) -> dict[KeyPath, str]:
    """Return the marker of each hook that `wire` wrote for `event`, by the hook's key path."""
    managed_commands = [_format_command(template, event) for template in (protocol.command, *protocol.legacy_commands)]
    return {
        keys: match[1] if (match := _MARKER_ASSIGNMENT.search(command)) else _DEFAULT_MARKER
        for keys, command in _find_hook_commands(settings, protocol.event_names[event]).items()
        if _MARKER_ASSIGNMENT.sub("", command) in managed_commands
    }


def _remove_hook_entries(settings: JsonSettings, markers: dict[KeyPath, str]) -> None:
    """Remove the hook at each key path in `markers`, and its group if that becomes empty."""
    for keys in sorted(markers, reverse=True):  # so that the remaining indexes stay valid
        settings.remove_entry(keys, markers[keys])
        if keys[-2] == "hooks" and settings.is_empty(keys[:-1]):
            settings.remove_item(keys[:-2])


def _build_server_entry(server: ServerConfig, marker: str) -> dict[str, object]:
    # The variable also distinguishes this entry from an identical one that the user wrote.
    return {**server.entry, server.environment_key: {_MARKER_VARIABLE: marker}}


def _get_server_marker(settings: JsonSettings, keys: tuple[str, ...], server: ServerConfig) -> str | None:
    """Return the marker of the entry at `keys`, if it is exactly as `wire` writes it for `server`."""
    marker = settings.get_value((*keys, server.environment_key, _MARKER_VARIABLE))
    is_managed = isinstance(marker, str) and settings.get_value(keys) == _build_server_entry(server, marker)
    return marker if is_managed else None


def _find_marker_rules(settings: JsonSettings) -> dict[KeyPath, str]:
    """Return the marker of each marker rule, by the rule's key path."""
    rules = {keys: str(settings.get_value(keys)) for keys in settings.list_element_paths(_ALLOW_KEYS)}
    return {
        keys: match[1]
        for keys, rule in rules.items()
        if (match := _MARKER_ASSIGNMENT.search(rule)) and rule == _MARKER_RULE.format(match[1])
    }


def _find_toml_table(name: str, text: str, table: str) -> re.Match[str] | None:
    """Find `table` in `text`, unless the user has extended it: without it, those keys would join another table."""
    if _get_toml_server(name, text) != _get_toml_server(name, table):
        return None
    return re.search("^" + r"\r?\n".join(map(re.escape, table.split("\n"))), text, re.MULTILINE)


def _get_toml_server(name: str, text: str | None) -> object:
    servers = parse_toml(name, text).get("mcp_servers")
    return servers.get("dreamd") if isinstance(servers, dict) else None
