"""The terminal interface: a thin client of the daemon."""
