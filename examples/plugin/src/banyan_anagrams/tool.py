"""A host-side tool. Its signature and docstring are what the agent reads."""

import banyan

WORDS = ("banyan", "branch", "canopy", "forest", "foster", "garden", "danger", "leaves", "shadow", "softer")


@banyan.tool(max_calls=100)
def anagrams(letters: str) -> list[str]:
    """The known words that use exactly these letters."""
    return [word for word in WORDS if sorted(word) == sorted(letters.lower())]
