"""The copy on Hugging Face has no instances or answers for logic, so these are worked out from the prompts."""

import ast
import math
import re
from bisect import bisect_left
from collections import defaultdict
from fractions import Fraction
from itertools import accumulate, combinations
from typing import Any

from banyan.core.errors import UsageError

_MODULUS = 10**9 + 7


def problem_in(template: str, prompt: str) -> dict[str, Any]:
    """What the scorer needs of the `problem` that the GitHub copy has."""

    def given(label: str) -> Any:
        try:  # An example comes before the instance.
            return ast.literal_eval(re.findall(rf"^{label}: (.*)", prompt, re.MULTILINE)[-1])
        except (IndexError, ValueError, SyntaxError):
            raise UsageError(
                f"A {template} item has no `problem`, and its prompt has no {label!r}."
            ) from None

    instance: dict[str, Any] = {}
    solution = None
    match template:
        case "BlocksWorld" | "RandomHanoi":
            instance = {"initial_state": given("Initial state"), "goal_state": given("Goal state")}
        case "Sudoku":
            instance = {"puzzle_grid": given("Puzzle grid")}
        case "Sokoban":
            grid = given("Grid")
            instance = {
                "walls": [[y, x] for y, row in enumerate(grid) for x, cell in enumerate(row) if cell == "#"],
                "boxes": list(map(list, given("Box start locations"))),
                "goals": list(map(list, given("Goal locations"))),
                "player": list(given("Player start location")),
            }
        case "Dungeon":
            solution = _least_health(given("Grid layout"))
        case "TrapezoidCounting":
            solution = _trapezoids(given("Points"))
        case "PackagingMinWaste":
            instance, solution = {"mod": _MODULUS}, _least_waste(given("Packages"), given("Suppliers"))
        case "WizardsTotalStrength":
            instance, solution = {"mod": _MODULUS}, _total_strength(given("Strength array")) % _MODULUS
    return {"template": template, "instance": instance, "solution": solution}


def _least_health(grid: list[list[int]]) -> int:
    needed: list[float] = [math.inf] * (len(grid[0]) - 1) + [1, math.inf]
    for row in reversed(grid):
        for column in reversed(range(len(row))):
            needed[column] = max(1, min(needed[column : column + 2]) - row[column])
    return int(needed[0])


def _trapezoids(points: list[list[int]]) -> int:
    """Two parallel segments on different lines make one. The set counts a parallelogram once."""
    by_slope = defaultdict(list)
    for (x, y), (other_x, other_y) in combinations(points, 2):
        slope = None if x == other_x else Fraction(other_y - y, other_x - x)
        by_slope[slope].append(
            (x if slope is None else y - slope * x, frozenset([(x, y), (other_x, other_y)]))
        )
    return len(
        {
            ends | other_ends
            for segments in by_slope.values()
            for (line, ends), (other_line, other_ends) in combinations(segments, 2)
            if line != other_line
        }
    )


def _least_waste(packages: list[int], suppliers: list[list[int]]) -> int:
    able = (sorted(sizes) for sizes in suppliers if max(sizes) >= max(packages))
    return min(
        (sum(sizes[bisect_left(sizes, each)] - each for each in packages) for sizes in able), default=-1
    )


def _total_strength(strengths: list[int]) -> int:
    return sum(
        least * total
        for start in range(len(strengths))
        for least, total in zip(
            accumulate(strengths[start:], min), accumulate(strengths[start:]), strict=True
        )
    )
