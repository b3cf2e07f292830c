"""Banyan as the agent of other frameworks. `banyan.adapters.inspect.banyan_solver` is public."""
