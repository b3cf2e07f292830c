"""The agents of Claude Code and Codex, as subagent specs."""

from pathlib import Path
from typing import Any, NamedTuple, get_args

from banyan.core.settings import Thinking
from banyan.learning.editing import Spec
from banyan.learning.front_matter import front_matter
from banyan.runtime.setup import config
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.team import files
from banyan.runtime.setup.team.files import Warn
from banyan.store.config_folders import tool_folders, user_tool_folders
from banyan.tools.mcp.config import repl_name

_WRITING_TOOLS = {"Bash", "Edit", "MultiEdit", "Write", "NotebookEdit", "*"}
_NOT_CARRIED = ("model", "hooks", "mcpServers", "mcp_servers", "memory", "maxTurns", "isolation")


class Role(NamedTuple):
    name: str
    description: str
    content: str
    spec: Spec
    ignored: tuple[str, ...]
    """The fields that it sets in vain."""


def load(access: Access, warn: Warn) -> list[Role]:
    """The first of a name wins."""
    if access.settings.bare or "subagent" in access.settings.without:
        return []
    roles: dict[str, Role] = {}
    own = user_tool_folders(access.env)
    for folder in dict.fromkeys([*tool_folders(config.project_folders(access.project)), *own]):
        for suffix in (".md", ".toml"):
            for path in files.files_under(folder / "agents", suffix):
                # The whole name must match, or a link could lead to Codex's config.toml.
                ending = (".md" if suffix == ".md" else path.name) if folder in own else ""
                if role := _read(path, access, warn, ending):
                    roles.setdefault(role.name, role)
    return list(roles.values())


def _read(path: Path, access: Access, warn: Warn, ending: str) -> Role | None:
    if path.stem.lower() != "readme" and (text := files.text_if_any(path, access, warn, users_own=ending)):
        try:
            return _parse(path, text)
        except ValueError as error:
            warn(f"The agent {path} was skipped: {error}.")
    return None


def _parse(path: Path, text: str) -> Role:
    fields: dict[str, Any]
    if path.suffix == ".toml":
        import tomllib

        fields = tomllib.loads(text)
        content = str(fields.get("developer_instructions") or "")
    elif front := front_matter(text):
        fields, content = front
    else:
        raise ValueError("it does not start with front matter between two lines of ---")
    description = " ".join(str(fields.get("description") or "").split())
    if not (content := content.strip() or description):
        raise ValueError("it has no instructions")
    if path.suffix == ".md" and (skills := files.as_list(fields.get("skills"))):
        content += f"\n\nRead these skills first: {', '.join(skills)}."
    tools = {each.partition("(")[0] for each in files.as_list(fields.get("tools"))}
    barred = set(files.as_list(fields.get("disallowedtools")))
    is_read_only = (
        fields.get("sandbox_mode") == "read-only"
        or fields.get("permissionmode") == "plan"
        or (bool(tools) and not (tools - barred) & _WRITING_TOOLS)
        or {"Write", "Edit"} <= barred
    )
    on_host = ["websearch" if each == "WebSearch" else repl_name(each) for each in sorted(tools - barred)]
    effort = fields.get("model_reasoning_effort") or fields.get("effort")
    spec = Spec(
        thinking=effort if effort in get_args(Thinking) else None,
        sandbox="read-only" if is_read_only else None,
        tools=tuple(filter(None, on_host)) if tools and "*" not in tools else None,
    )
    ignored = tuple(name for name in _NOT_CARRIED if fields.get(name.lower()) not in (None, "", "inherit"))
    return Role(str(fields.get("name") or path.stem).strip(), description, content, spec, ignored)
