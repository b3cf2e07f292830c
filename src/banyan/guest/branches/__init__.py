"""Git's part in worktrees. It reads the project's configuration, so it runs as a job, in the sandbox."""
