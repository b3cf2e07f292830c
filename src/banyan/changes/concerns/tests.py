"""Tests that were deleted, skipped or edited. Adding a test, a case or an assertion is none of these.

No language is parsed. A test is found by the line that opens it, and ends where its indentation does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from banyan.changes.concerns.versions import Versions
from banyan.core.text import listing

_CODE = re.compile(r"\.(py|[cm]?[jt]sx?|rs|go|java|kt)$")
_COLLECTED = re.compile(
    r"(^|/)(test_[^/]*\.py|[^/]*_test\.(py|go)|tests?\.(py|rs|[cm]?[jt]s)|test[-_][^/]*\.[cm]?[jt]s"
    r"|[^/]*[-._](test|spec|cy)\.[cm]?[jt]sx?|(Test[A-Z][^/]*|[^/]*(Tests?|IT))\.(java|kt))$"
    r"|(^|/)(test|__tests__)/.*\.[cm]?[jt]sx?$"
)
_AMONG_TESTS = re.compile(r"(^|/)(tests?|__tests__|spec|e2e|testdata|__snapshots__)/|\.snap$")
_PROSE = re.compile(r"(^|/)README[^/]*$")
_RUST_TESTS = re.compile(r"^[ \t]*#\[(cfg\(test\)\]\s*(pub )?mod \w+ *\{|(\w+::)?test\b)", re.M)
_OPENING = re.compile(
    r"(?:async )?def (test\w*)|func (?:\([^)]*\) )?((?:Test|Example|Fuzz)\w*)\("
    r"|(?:await )?[xf]?(?:it|test|specify)(?:\.\w+)*\( *['\"`](.*?)['\"`] *[,)]"
)
_MARK = re.compile(r"#\[(\w+::)?(test|rstest)\b|@(Test|ParameterizedTest|RepeatedTest)\b")
_MARKED = re.compile(r"\b(?:fn|void|fun) +(\w+|`[^`]+`)")
_ANNOTATION = re.compile(r"@|#\[")
_MANY_LINES = re.compile(r"(^[ \t]*/\*.*?(?:\*/|\Z))|(\"{3}|'{3}).*?(?:\2|\Z)", re.M | re.S)
_COMMENT = re.compile(r"#(?!!?\[)|//(?!go:build| \+build)|(\"{3}|'{3}).*\1$")
_IMPORT = re.compile(r"(from \S+ import|import|use|extern crate) |(const|let|var) .*\brequire\(")
_SKIP = re.compile(
    r"\bmark\.(skip|xfail)|\bpytest\.(skip|xfail|importorskip)|\bskip(If|Unless|Test)\b|@(unittest\.)?skip\b"
    r"|SkipTest|expectedFailure|__test__ *= *False"
    r"|\b(it|test|describe|suite|context|this|t)\.(skip|todo|failing)|\bx(it|test|describe)\(|\bskip: *[^f ]"
    r"|#\[(ignore|should_panic)|#!?\[cfg\((?!test\))|\.Skip(f|Now)?\(|//go:build|// \+build"
    r"|@(Disabled|Ignore)|\bassume(True|False)\(|enabled *= *false"
)
_ONLY = re.compile(r"\b(it|test|describe|suite|context)\.only\b|^f(it|describe)\(")
_CHECK = re.compile(r"(self\.|t\.|await )?(assert|expect|require\.)")
_CASES = re.compile(r"parametrize|\.each\b|Source\(")
_BINDING = re.compile(r"(?:def |class |function )(\w+)|(\w+)[\w.]* *=[^=]")
_MOST_LINE_CHARS = 2000


class _Outline(NamedTuple):
    tests: dict[tuple[str, int], list[str]]
    """By name, and by how many earlier ones have that name."""
    rest: list[str]
    outermost: list[str]
    """Those of the rest that are not indented."""


def is_collected(path: str) -> bool:
    """Whether test runners look for tests in a file of this name."""
    return bool(_COLLECTED.search(path))


def is_among_tests(path: str) -> bool:
    return bool(_AMONG_TESTS.search(path))


def findings(files: Sequence[Versions]) -> Iterator[tuple[str, str, str]]:
    """Each has its kind, a path, and the tests' names."""
    outlines = {}
    for file in files:
        is_test = is_collected(file.path) or (
            is_among_tests(file.path) and not (file.step.is_ignored or _PROSE.search(file.path))
        )
        if file.name == "conftest.py" or not (is_test or file.name.endswith(".rs")):
            continue
        if file.step.is_saved and _CODE.search(file.name):
            texts = (each if is_test else _rust_tests(each) for each in (file.before, file.after))
            outlines[file] = [_outline(each) for each in texts]
        elif is_test and file.step.status != "added" and not _is_extended(file):
            yield "deleted" if file.step.status == "deleted" else "edited", file.path, ""
    moved = {
        _squeezed(lines)
        for file, (old, new) in outlines.items()
        if is_collected(file.path) or file.name.endswith(".rs")
        for key, lines in new.tests.items()
        if key not in old.tests
    }
    copies = {file.step.after.content for file in outlines if file.step.after and not file.step.before}
    for file, (old, new) in outlines.items():
        if not file.step.before or (not old.tests and file.step.before.content in copies):
            continue
        for kind, names in _compared(file, old, new, moved).items():
            detail = "" if file.step.is_ignored else listing(dict.fromkeys(filter(None, names)), 3)
            yield kind, file.path, detail


def _is_extended(file: Versions) -> bool:
    """Whether data that tests read, such as snapshots, has only gained lines."""
    is_there = file.step.is_saved and file.step.status == "modified"
    return is_there and _inserted(file.before.splitlines(), file.after.splitlines()) is not None


def _rust_tests(text: str) -> str:
    found = _RUST_TESTS.search(text)
    return text[found.start() :] if found else ""


def _compared(file: Versions, old: _Outline, new: _Outline, moved: set[str]) -> dict[str, list[str]]:
    """By kind, the tests' names. An empty name stands for the file as a whole."""
    found: dict[str, list[str]] = {}
    is_python = file.name.endswith(".py")
    for (name, count), lines in old.tests.items():
        if (now := new.tests.get((name, count))) is None:
            kind = "" if _squeezed(lines) in moved else "deleted"
        elif _has_more(_SKIP, now, lines):
            kind = "skipped"
        else:
            # In Python, a later function of the same name replaces it.
            is_replaced = is_python and (name, count + 1) in new.tests.keys() - old.tests.keys()
            kind = "edited" if is_replaced or not _is_as_strict(lines, now) else ""
        if kind:
            found.setdefault(kind, []).append(name.rpartition(".")[2] if is_python else name)
    every_old, every_new = (
        [line for lines in (*each.tests.values(), each.rest) for line in lines] for each in (old, new)
    )
    if not every_new:
        if old.rest and not old.tests:
            found["deleted"] = [""]
    elif every_old:
        if _has_more(_SKIP, new.rest, old.rest) or _has_more(_ONLY, every_new, every_old):
            found.setdefault("skipped", []).append("")
        elif not found and not _keeps_support(old, new):
            found["edited"] = [""]
    return found


def _outline(text: str) -> _Outline:
    found, counts = _Outline({}, [], []), Counter[str]()
    lines: list[str] = []
    depth, name, owner = 0, None, ""

    def close() -> None:
        if name:
            found.tests[name, counts[name]] = lines
            counts[name] += 1
        else:
            found.rest.extend(lines)

    flat = _MANY_LINES.sub(lambda found: "" if found[1] else found[0].replace("\n", "\\n"), text)
    for raw in flat.expandtabs(4).split("\n"):
        line = raw.strip()
        if not line or _COMMENT.match(line):
            continue
        indent = len(raw) - len(raw.lstrip())
        if lines and (indent > depth or (indent == depth and line[0] in ")]}{")) and not _MARK.match(line):
            lines.append(line)
            continue
        if name:
            close()
            lines, name = [], None
        start, depth = line[:_MOST_LINE_CHARS], indent
        lines.append(line)
        if opening := _OPENING.match(start):
            name = (owner if indent and opening[1] else "") + (opening[opening.lastindex or 0] or "test")
        elif any(map(_MARK.match, lines)) and (marked := _MARKED.search(start)):
            name = marked[1]
        elif not _ANNOTATION.match(line):
            close()
            lines = []
            if not indent:
                found.outermost.append(start)
            if of_class := re.match(r"class (\w+)", start):
                owner = f"{of_class[1]}."
    close()
    return found


def _is_as_strict(old: list[str], new: list[str]) -> bool:
    """Whether a test is only formatted anew, or has gained assertions, cases, or lines at its end."""
    if _squeezed(old) == _squeezed(new):
        return True
    while old[-1].strip(")]};") == "":
        old = old[:-1]
    added = _inserted(old, new)
    return added is not None and all(
        _CHECK.match(each)
        or (each.endswith((",", "(", "{")) and not each.startswith(("if", "try", "return", "@")))
        for each in added
    )


def _inserted(old: list[str], new: list[str]) -> list[str] | None:
    """The lines that `new` has before the end of `old`. None if it lacks any of `old`."""
    added, rest = [], iter(new)
    for wanted in old:
        for line in rest:
            if line.rstrip(",") == wanted.rstrip(",") or (_CASES.search(wanted) and _has_words(line, wanted)):
                break
            added.append(line)
        else:
            return None
    return added


def _keeps_support(old: _Outline, new: _Outline) -> bool:
    """Whether the imports, fixtures and helpers around the tests are all still there, and none is replaced."""
    imported = set(_words(" ".join(filter(_IMPORT.match, old.rest))))
    for line in set(new.outermost) - set(old.outermost):
        if (bound := _BINDING.match(line)) and (bound[1] or bound[2]) in imported:
            return False
    if _squeezed(old.rest) == _squeezed(new.rest):
        return True
    lost = Counter(old.rest) - Counter(new.rest)
    words = set(_words(" ".join(new.rest)))
    return all(_IMPORT.match(line) and words.issuperset(_words(line)) for line in lost)


def _has_words(line: str, wanted: str) -> bool:
    rest = iter(_words(line))
    return all(word in rest for word in _words(wanted))


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _squeezed(lines: list[str]) -> str:
    """Without what a formatter changes."""
    return re.sub(r"\s|;|,(?=\s*[)\]}])", "", " ".join(lines)).replace("'", '"')


def _has_more(pattern: re.Pattern[str], new: list[str], old: list[str]) -> bool:
    return len(list(filter(pattern.search, new))) > len(list(filter(pattern.search, old)))
