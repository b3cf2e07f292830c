"""Everything that we say to a model at length, as Markdown files."""

from functools import cache
from pathlib import Path
from string import Template


def render(name: str, /, **values: str) -> str:
    """Fill in `name`.md. A missing value raises."""
    return _template(name).substitute(values)


@cache
def _template(name: str) -> Template:
    return Template(Path(__file__).with_name(f"{name}.md").read_text(encoding="utf-8").strip())
