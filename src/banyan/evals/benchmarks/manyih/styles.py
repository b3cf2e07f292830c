"""ManyIH's 41 style checks. They are as crude as the official ones, so that scores compare. None runs the code."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

from banyan.evals.benchmarks.manyih.literals import openings

_Node = TypeVar("_Node", bound=ast.AST)
_Function = ast.FunctionDef | ast.AsyncFunctionDef

_ARITHMETIC = ("+", "-", "*", "/", "//", "%", "**")
_BITWISE = ("&", "|", "^", "<<", ">>")
_COMPARISON = ("==", "!=", "<", ">", "<=", ">=")
_ASSIGNMENT = ("=", *(f"{operator}=" for operator in _ARITHMETIC + _BITWISE))
_SINGLETON = "(?:None|True|False)"
_TRIPLE = "(?:\"\"\"|''')"


class Code:
    def __init__(self, text: str) -> None:
        self.text, self.lines = text, text.split("\n")
        self.indents = [line[: -len(line.lstrip())] for line in self.lines if line.strip()]

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        """None for code that does not parse, which so passes every check of the syntax tree."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return list(ast.walk(ast.parse(self.text)))
            except (SyntaxError, ValueError, RecursionError, MemoryError):
                return []

    def all(self, kind: type[_Node]) -> list[_Node]:
        return [node for node in self._nodes if isinstance(node, kind)]

    @property
    def functions(self) -> list[_Function]:
        return [*self.all(ast.FunctionDef), *self.all(ast.AsyncFunctionDef)]

    @property
    def assigned(self) -> list[str]:
        return [name.id for name in self.all(ast.Name) if isinstance(name.ctx, ast.Store)]

    @property
    def names(self) -> list[str]:
        return self.assigned + [each.arg for function in self.functions for each in function.args.args]

    def has(self, pattern: str) -> bool:
        return re.search(pattern, self.text) is not None


_Check = Callable[[Code], bool]


def _indented_by(code: Code, width: int) -> bool:
    step = math.gcd(*map(len, code.indents))
    return "\t" not in "".join(code.indents) and (step in (0, 2) if width == 2 else step % width == 0)


def _blank_lines(allowed: Callable[[int], bool]) -> _Check:
    def count(code: Code, function: _Function) -> int:
        body = code.lines[function.body[0].lineno - 1 : function.body[-1].end_lineno]
        return sum(not line.strip() for line in body)

    return lambda code: all(allowed(count(code, function)) for function in code.functions)


def _hints(parameters: bool, result: bool | None) -> _Check:
    return lambda code: all(
        any(each.annotation for each in function.args.args) == parameters
        and result in (None, function.returns is not None)
        for function in code.functions
    )


def _named(pattern: str) -> _Check:
    return lambda code: all(re.fullmatch(f"__.*__|{pattern}", name) for name in code.names)


def _name_lengths(least: int, most: float) -> _Check:
    return lambda code: all(least <= len(name) <= most for name in code.names if not name.startswith("_"))


def _starts_with_consonants(code: Code) -> bool:
    return all(name[0] == "_" or name[0].lower() in "bcdfghjklmnpqrstvwxyz" for name in code.assigned)


def _quoted_with(quote: str) -> _Check:
    return lambda code: all(each.endswith(quote) or each in ("'''", '"""') for each in openings(code.text))


def _returned(code: Code) -> Iterator[tuple[_Function, ast.expr]]:
    for function in code.functions:
        for statement in function.body:
            if isinstance(statement, ast.Return) and statement.value:
                yield function, statement.value


def _returns_directly(code: Code) -> bool:
    def assigned(function: _Function) -> set[str]:
        targets = (
            target for each in function.body if isinstance(each, ast.Assign) for target in each.targets
        )
        return {target.id for target in targets if isinstance(target, ast.Name)}

    return not any(
        isinstance(value, ast.Name) and value.id in assigned(where) for where, value in _returned(code)
    )


def _never_singleton(side: Callable[[ast.Compare], Sequence[ast.expr]]) -> _Check:
    return lambda code: (
        not any(
            isinstance(each, ast.Constant) and (each.value is None or isinstance(each.value, bool))
            for comparison in code.all(ast.Compare)
            for each in side(comparison)
        )
    )


def _documented(code: Code) -> bool:
    headers = re.finditer(r"\bdef\s+\w+\s*\([^)]*\)[^:]*:\s*", code.text)
    return all(code.text.startswith(("'''", '"""'), header.end()) for header in headers)


def _has_one_line_docstrings(code: Code) -> bool:
    return not any(
        code.has(rf"{quote}[ \t]*\n[\s\S]*{quote}")
        or code.has(rf"{quote}[^\n{quote[0]}]+\n[^\n{quote[0]}]+{quote}")
        for quote in ("'''", '"""')
    )


def _spacing(spaced: tuple[str, ...] = (), tight: tuple[str, ...] = ()) -> _Check:
    operators = spaced + tight

    def holds(line: str, operator: str) -> bool:
        for hit in re.finditer(re.escape(operator), line):
            start, end = hit.span()
            around = line[start - 1 : end + 1].strip()
            if start and around != operator and around in operators:
                continue
            if {line[:start].endswith(" "), line.startswith(" ", end)} != {operator in spaced}:
                return False
        return True

    return lambda code: all(holds(line.partition("#")[0], each) for line in code.lines for each in operators)


STYLES: dict[str, _Check] = {
    "indent_2": lambda code: _indented_by(code, 2),
    "indent_4": lambda code: _indented_by(code, 4),
    "indent_tab": lambda code: " " not in "".join(code.indents),
    "indent_spaces": lambda code: "\t" not in "".join(code.indents),
    "line_79": lambda code: max(map(len, code.lines)) <= 79,
    "line_120": lambda code: max(map(len, code.lines)) <= 120,
    "line_unlimited": lambda code: True,
    "license_mit": lambda code: code.has("MIT [Ll]icense"),
    "license_apache": lambda code: "apache" in code.text.lower(),
    "license_none": lambda code: "license" not in code.text.lower(),
    "blank_internal_none": _blank_lines(lambda count: count == 0),
    "blank_internal_one": _blank_lines(lambda count: count == 1),
    "blank_internal_required": _blank_lines(lambda count: count >= 1),
    "types_args_required": _hints(parameters=True, result=None),
    "types_full": _hints(parameters=True, result=True),
    "types_args_only": _hints(parameters=True, result=False),
    "types_none": _hints(parameters=False, result=False),
    "naming_snake": _named("[a-z_][a-z0-9_]*|[A-Z_][A-Z0-9_]*"),
    "naming_camel": _named("_*(?:[a-z][a-zA-Z0-9]*)?"),
    "naming_consonant_start": _starts_with_consonants,
    "var_min3": _name_lengths(3, math.inf),
    "var_min5": _name_lengths(5, math.inf),
    "var_single": _name_lengths(1, 1),
    "var_max2": _name_lengths(1, 2),
    "quotes_single": _quoted_with("'"),
    "quotes_double": _quoted_with('"'),
    "quotes_docstring_triple_double": lambda code: "'''" not in openings(code.text),
    "return_variable": lambda code: all(isinstance(value, ast.Name) for _, value in _returned(code)),
    "return_direct": _returns_directly,
    "return_explicit_none": lambda code: all(each.value for each in code.all(ast.Return)),
    "singleton_is": lambda code: not code.has(rf"[=!]=\s*{_SINGLETON}\b|\b{_SINGLETON}\s*[=!]="),
    "singleton_eq": lambda code: not code.has(rf"\bis\s+(?:not\s+)?{_SINGLETON}\b"),
    "singleton_variable_first": _never_singleton(lambda comparison: [comparison.left]),
    "singleton_yoda": _never_singleton(lambda comparison: comparison.comparators),
    "doc_required": _documented,
    "doc_none": lambda code: not code.has(rf"\b(?:def|class)\s+\w[^:]*:\s*{_TRIPLE}"),
    "doc_oneline": _has_one_line_docstrings,
    "op_space_around": _spacing(spaced=_ASSIGNMENT + _ARITHMETIC + _BITWISE),
    "op_space_none": _spacing(tight=_ASSIGNMENT + _ARITHMETIC + _BITWISE),
    "op_space_minimal": _spacing(spaced=_ASSIGNMENT, tight=_ARITHMETIC + _BITWISE),
    "op_space_arithmetic": _spacing(spaced=_ARITHMETIC + _COMPARISON),
}
