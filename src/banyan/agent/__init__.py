"""One agent: its loop, its view of the log, and compaction."""
