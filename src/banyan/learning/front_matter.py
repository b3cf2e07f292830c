"""The fields between two lines of `---` at the top of a Markdown file."""

import re
from typing import Any

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)


def front_matter(text: str) -> tuple[dict[str, Any], str] | None:
    """The fields, with names in lower case, and the text that follows them."""
    if not (front := _FRONT_MATTER.match(text)):
        return None
    return {str(key).strip().lower(): value for key, value in _fields(front[1]).items()}, text[front.end() :]


def _fields(front: str) -> dict[Any, Any]:
    """As YAML if it is that; else line by line, which takes an unquoted colon or a tab in its stride."""
    import yaml

    try:
        fields = yaml.load(front, yaml.BaseLoader)
        if isinstance(fields, dict) and isinstance(fields.get("description", ""), str):
            return fields
    except (yaml.YAMLError, RecursionError):
        pass
    pairs = re.findall(r"^([\w-]+)[ \t]*:[ \t]*(?:[>|][+-]?$)?(.*(?:\n[ \t]+.*)*)", front, re.MULTILINE)
    return {key: re.sub(r"\A([\"'])(.*)\1\Z", r"\2", value.strip(), flags=re.DOTALL) for key, value in pairs}
