"""Banyan as an editor's agent, by the Agent Client Protocol. A client of the daemon."""
