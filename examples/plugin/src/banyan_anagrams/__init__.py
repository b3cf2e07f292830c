"""An example plug-in. Each module is one entry point of `pyproject.toml`."""
