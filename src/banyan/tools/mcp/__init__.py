"""Servers of the Model Context Protocol. Only `connection` imports the `mcp` library, which is slow to load."""

from banyan.core.errors import BanyanError


class SessionExpired(BanyanError):
    """An HTTP server refused a request unread, so it can be sent again on a new connection."""
