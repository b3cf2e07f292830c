"""The user's MCP servers. Each is a module of tools: `await mcp.SERVER.TOOL(argument=...)`.

`await mcp.list_servers()` names them, and `help(mcp.SERVER)` lists one's tools. A call returns the tool's
structured result, else its text, else its blocks; images are shown to you. A failure raises McpToolError.
"""

# Any other public name here would hide a server that has it.
from . import mcp_modules as _modules
from .mcp_modules import McpToolError as McpToolError  # In `__all__`, it would fill most of help(mcp).
from .mcp_modules import call_tool, close, list_servers, list_tools, reload

__all__ = ["call_tool", "close", "list_servers", "list_tools", "reload"]


def __getattr__(name: str) -> object:
    return _modules.find(name)
