"""Host-side tools: Python functions that run outside the sandbox and appear in the REPL."""
