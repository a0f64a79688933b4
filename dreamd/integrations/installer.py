"""Installs dreamd's instructions, permission rules, MCP server and hooks for each detected agent, and removes them."""

from typing import NamedTuple

from dreamd.integrations import agent_settings
from dreamd.integrations.agent_settings import JsonSettings
from dreamd.integrations.agents import (
    AGENTS,
    CLAUDE,
    CLAUDE_SETTINGS_FILE,
    CODEX,
    CODEX_CONFIG_FILE,
    AgentInfo,
    ServerConfig,
    detect_agents,
)
from dreamd.integrations.instructions import INSTRUCTION_FILES, plan_blocks, stage_blocks
from dreamd.integrations.managed_files import ChangeSet
from dreamd.project import Project

# By default Codex waits one second for a server's tools, which is less than the `mcp` package takes to import.
_CODEX_STARTUP_KEYS = frozendict(mcp_optional_startup_grace_ms=10_000)


class AgentSetup(NamedTuple):
    title: str
    integrations: list[str]
    manual_steps: list[str]


def install_integrations(
    project: Project, *, hooks: bool, disable_auto_memory: bool = False
) -> tuple[list[str], list[AgentSetup]]:
    """Return the names of the changed files, and the setup of each detected agent."""
    agents = detect_agents(project.root)
    changes = ChangeSet(project, INSTRUCTION_FILES)
    blocks, codex_keys, manual_steps = plan_blocks(project, agents)
    stage_blocks(changes, blocks)

    setups = []
    for agent in agents:
        parts = [] if agent.name in manual_steps else ["instructions"]
        steps = [manual_steps.get(agent.name)]
        if agent is CLAUDE:
            settings = JsonSettings(CLAUDE_SETTINGS_FILE, changes.read_text(CLAUDE_SETTINGS_FILE))
            agent_settings.add_allow_rules(settings)
            if disable_auto_memory:
                agent_settings.disable_auto_memory(settings)
            changes.stage_text(CLAUDE_SETTINGS_FILE, settings.render_file())
            parts.append("permissions")
        if agent.server:
            _stage_server(changes, agent.server)
            parts.append("MCP")
            steps.append(agent.server.manual_step)
        if agent is CODEX:
            text = changes.read_text(CODEX_CONFIG_FILE) or ""
            text = agent_settings.set_toml_keys(CODEX_CONFIG_FILE, text, {**_CODEX_STARTUP_KEYS, **codex_keys})
            changes.stage_text(CODEX_CONFIG_FILE, text)
        if hooks and agent.hooks:
            settings = JsonSettings(agent.hooks.file, changes.read_text(agent.hooks.file))
            agent_settings.add_hooks(settings, agent.hooks)
            changes.stage_text(agent.hooks.file, settings.render_file())
            parts.append("hooks")
            steps.append(agent.hooks.manual_step)
        setups.append(AgentSetup(agent.title, parts, [step for step in steps if step]))
    return changes.write_files(), setups


def remove_integrations(project: Project) -> tuple[list[str], list[str]]:
    """Return the names of the changed files, and of those that retain a server entry because the user edited it."""
    changes = ChangeSet(project, INSTRUCTION_FILES)
    stage_blocks(changes, {})
    retained_names = []
    for agent in AGENTS:
        for name in agent.settings_files:
            path = project.root / name
            # Dropping NUL bytes makes the search work in UTF-16 too.
            if path.is_file() and b"dreamd" in path.read_bytes().replace(b"\0", b""):
                text = _remove_entries(agent, name, changes.read_text(name))
                changes.stage_text(name, text)
                if text and agent_settings.has_server_marker(text):
                    retained_names.append(name)
    return changes.write_files(), retained_names


def _stage_server(changes: ChangeSet, server: ServerConfig) -> None:
    names = [name for name in server.files if (changes.root / name).exists()] or server.files[:1]
    target_name = names[0]
    if target_name.endswith(".toml"):
        changes.stage_text(target_name, agent_settings.add_toml_server(target_name, changes.read_text(target_name)))
        return
    files = [JsonSettings(name, changes.read_text(name)) for name in names]
    is_symlink = (changes.root / target_name).is_symlink()
    if not any(map(agent_settings.has_json_server, files)):
        agent_settings.add_json_server(files[0], server, is_symlink=is_symlink)
    elif not is_symlink:
        agent_settings.upgrade_json_server(files[0], server)
    changes.stage_text(target_name, files[0].render_file())


def _remove_entries(agent: AgentInfo, name: str, text: str | None) -> str | None:
    if name.endswith(".toml"):
        return agent_settings.remove_toml_server(name, agent_settings.set_toml_keys(name, text or "", {}))
    settings = JsonSettings(name, text)
    agent_settings.remove_json_server(settings)
    if agent.hooks:
        agent_settings.remove_hooks(settings, agent.hooks)
    agent_settings.remove_allow_rules(settings)
    return settings.render_file()
