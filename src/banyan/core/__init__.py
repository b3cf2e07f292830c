"""Plain data shared by every layer. Nothing here does I/O."""
