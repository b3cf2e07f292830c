"""Lessons: checking edits, choosing what to show, proposing refinements, and judging trials."""
