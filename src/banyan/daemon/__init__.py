"""A runtime behind a Unix socket, and its client."""
