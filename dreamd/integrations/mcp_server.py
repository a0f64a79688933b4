"""The MCP server, on stdio. Its tools are remember, forget, search and read; none can approve."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Tool, ToolAnnotations

from dreamd.errors import DreamdError
from dreamd.inbox.models import QuarantinedNote
from dreamd.integrations.note_search import append_note_hits
from dreamd.integrations.remember import remember_note
from dreamd.project import Project, open_global_project, open_project
from dreamd.review.forgetting import forget_fact
from dreamd.search.browse import find_file_path, get_shareable_text
from dreamd.search.query import search_memory
from dreamd.search.records import UNREVIEWED_ADVICE

# Codex asks before each call of a tool that is destructive or open-world, and both hints default to true.
_READ_ONLY = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_NON_DESTRUCTIVE = ToolAnnotations(destructive_hint=False, open_world_hint=False)
# An agent that defers MCP tools shows its model only this text.
_INSTRUCTIONS = (
    "This project's long-term memory. Call `remember` when you are corrected or a decision is made, and `forget` when "
    "an entry is wrong. `search` finds approved entries and unreviewed notes, and `read` returns the index or a topic."
)
_MAX_HITS, _HIT_WIDTH = 8, 2_000
_REPLACE_HINT = 'call remember with amend="{note}" and replaces="ID"'
_WITHDRAW_HINT = 'call forget with what="{note}"'

Scope = Literal["project", "global"]  # a `type` alias would become a `$ref` in each tool's schema


class _StrictServer(MCPServer):
    """Rejects unknown arguments. The library ignores them, so a misspelt `replaces` would retain the old fact."""

    async def list_tools(self) -> list[Tool]:
        tools = await super().list_tools()
        for tool in tools:
            tool.input_schema["additionalProperties"] = False
        return tools

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        for tool in await self.list_tools():
            parameters = tool.input_schema["properties"]
            if tool.name == name and (unknown_keys := [key for key in arguments if key not in parameters]):
                raise ToolError(f"Unknown argument: {', '.join(unknown_keys)}. {name} takes {', '.join(parameters)}.")
        # Some clients send null for each argument that the model omitted.
        given_arguments = {key: value for key, value in arguments.items() if value is not None}
        return await super().call_tool(name, given_arguments, context)


async def _advertise_only_tools(ctx: ServerRequestContext[Any], call_next: CallNext) -> HandlerResult:
    """Remove the capabilities that the library always advertises, for which agents would offer useless tools."""
    result = await call_next(ctx)
    if isinstance(result, dict) and "capabilities" in result:
        return result | {"capabilities": {"tools": result["capabilities"]["tools"]}}
    return result


def create_server(directory: Path) -> MCPServer:
    """Return a server for the project that contains `directory`. Each tool's docstring is its MCP description."""
    mcp = _StrictServer("dreamd", instructions=_INSTRUCTIONS, version=version("dreamd"), log_level="WARNING")
    mcp.middleware.append(_advertise_only_tools)

    @contextmanager
    def open_scope(scope: Scope) -> Iterator[Project]:
        """Yield the project of `scope`, and convert a DreamdError to a ToolError, whose message the agent sees."""
        try:
            yield open_global_project() if scope == "global" else open_project(directory)
        except DreamdError as error:
            raise ToolError(str(error)) from None

    @mcp.tool(annotations=_NON_DESTRUCTIVE, structured_output=False)
    def remember(
        text: str = "",
        why: str = "",
        title: str = "",
        topic: str = "",
        confidence: Literal["OBSERVED", "HUNCH"] | None = None,  # the Gemini API rejects an empty string in an enum
        replaces: str = "",
        type: str = "",
        check: str = "",
        expires: str = "",
        source: str = "",
        amend: str = "",
        scope: Scope = "project",
    ) -> str:
        """Leave one lasting fact for review, such as a correction or a decision. No task state or secrets.

        replaces: the id of the entry that it outdates, or words from the sentence. type: feedback, project or
        reference. check: a grep that passes while it is true. expires: its last day, as YYYY-MM-DD.
        amend: the id of your own unapproved note, to change it in place of leaving a new one.
        """
        if not source and not amend:
            source = "mcp"
        fields = {"why": why, "title": title, "topic": topic, "confidence": confidence or "", "replaces": replaces}
        fields |= {"type": type, "check": check, "expires": expires, "source": source}
        with open_scope(scope) as project:
            result = remember_note(project, text, fields, amend)
        if isinstance(result.note, QuarantinedNote):
            return f"Held in {result.note.file} and not remembered: {result.note.reason}. Say it again without that."
        return f"{result.format_reply(_REPLACE_HINT, _WITHDRAW_HINT)}\nIt reaches memory once a person has approved it."

    @mcp.tool(annotations=_NON_DESTRUCTIVE, structured_output=False)
    def forget(what: str, why: str = "", scope: Scope = "project") -> str:
        """Withdraw an unapproved note, or propose to retire what memory says. what: an id, or words from it."""
        with open_scope(scope) as project:
            return str(forget_fact(project, what, why))

    @mcp.tool(annotations=_READ_ONLY, structured_output=False)
    def search(query: str, scope: Scope = "project") -> str:
        """Find approved entries by words and meaning. A line marked [unreviewed note] is not approved memory."""
        with open_scope(scope) as project:
            hits = append_note_hits(search_memory(project, query, _MAX_HITS), project, query, _MAX_HITS).hits
        lines = [hit.record.format_for_agent(_HIT_WIDTH) for hit in hits]
        entry_count = sum(hit.record.is_approved for hit in hits)
        if entry_count < len(hits):
            lines.insert(entry_count, f"Unreviewed notes. {UNREVIEWED_ADVICE}")
        return "\n".join(lines) or "Nothing in memory matches."

    @mcp.tool(annotations=_READ_ONLY, structured_output=False)
    def read(topic: str = "", scope: Scope = "project") -> str:
        """Read one approved topic, or without a name the index."""
        with open_scope(scope) as project:
            memory = project.load_approved_memory()
            path = find_file_path(memory, topic) if topic else memory.index_path
            if topic and path is None:
                raise DreamdError(f"There is no topic {topic!r}.", "Read the index for their names.")
            return get_shareable_text(memory, path) if path else "\n".join(memory.topic_paths)

    return mcp
