"""The tree of sessions: scheduling, messages, children, limits and recovery."""
