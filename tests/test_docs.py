import re
import runpy
from typing import get_args

import pytest

from banyan import events
from support.manual import PAGES, ROOT, tokens

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def inline(page):
    return [child for token in tokens(page) for child in token.children or ()]


def code_spans(page):
    return [token.content for token in inline(page) if token.type == "code_inline"]


def links(page):
    """Each relative link and image, as the file that it leads to and its anchor."""
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline(page)]
    parts = [target.partition("#") for target in targets if target and "://" not in target]
    return [((page.parent / file).resolve() if file else page, anchor) for file, _, anchor in parts]


def anchors(page):
    """As GitHub makes them from headings."""
    parts = tokens(page)
    titles = [parts[at + 1].content for at, token in enumerate(parts) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_generated_reference_is_current():
    pages = runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert stale == [], "Run: .venv/bin/python scripts/reference.py"


@every_page
def test_links_and_anchors_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {file for file, _ in links(index)} == {ROOT / "README.md", index}


@every_page
def test_paths_in_the_repository_exist(page):
    named = [each.split()[0] for each in code_spans(page)]
    paths = [
        each for each in named if re.match(r"(src/banyan|docs|examples|scripts|integrations|\.ci)/", each)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_architecture_names_real_files_and_what_they_define():
    """There, a path starts from the package or the repository, and `NAME` in `PATH` says where a name is."""
    page = ROOT / "docs/architecture.md"

    def find(path):
        return next((each for each in (ROOT / "src/banyan" / path, ROOT / path) if each.exists()), None)

    paths = [each for each in code_spans(page) if re.fullmatch(r"[\w.]+/[\w./-]*|\w+\.py", each)]
    assert paths and [path for path in paths if not find(path)] == []
    names = re.findall(r"`(\w+)`\s+in\s+`([\w/]+\.py)`", page.read_text())
    assert names
    assert [
        (name, path) for name, path in names if not re.search(rf"\b{name}\b", find(path).read_text())
    ] == []


def test_the_reference_lists_every_type_of_event():
    types = {each.__struct_config__.tag for each in get_args(events.Event)}
    assert types and types - set(code_spans(ROOT / "docs/reference/events.md")) == set()
