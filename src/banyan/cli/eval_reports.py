"""`banyan eval report`, `compare` and `export`."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click
import msgspec

from banyan import exports
from banyan.cli.base import ValidText, command, json_option, say, show
from banyan.cli.export import output_option, per_step_option, writing
from banyan.core.errors import BanyanError, UsageError
from banyan.core.units import parse_count, parse_dollars
from banyan.evals.folder import holds_results, holds_study
from banyan.evals.reports import sheets
from banyan.evals.reports.analysis import analyse
from banyan.evals.reports.arms import ArmResults, load, named
from banyan.evals.reports.page import page
from banyan.evals.reports.predictions import predictions
from banyan.evals.reports.tables import in_terminal
from banyan.evals.reports.training import Example, Selection
from banyan.evals.results import ATTEMPTS, MANIFEST, SPENDING, STUDY, TRAJECTORIES

F = TypeVar("F", bound=Callable[..., Any])

_FORMATS = ("table", "json", "csv", "html")
_FOLDER = click.Path(path_type=Path)
_arm_option = click.option(
    "--arm", "only", type=ValidText(), multiple=True, metavar="NAME", help="Only this arm. Can be repeated."
)


def _report_options(function: F) -> F:
    options = (
        click.option(
            "--format", type=click.Choice(_FORMATS), help="Default: by the output's name, else table."
        ),
        click.option(
            "--output", "-o", metavar="FILE", help="Default: standard output; for html, a file in RESULTS."
        ),
        json_option,
        click.option("--per-attempt", is_flag=True, help="CSV with a row for each attempt, not each figure."),
        _arm_option,
        click.option(
            "--baseline", type=ValidText(), metavar="NAME", help="The arm to subtract. Default: the first."
        ),
        click.option(
            "--at-tokens", multiple=True, metavar="N", help="Give the score at this spend an attempt."
        ),
        click.option(
            "--at-cost", multiple=True, metavar="USD", help="Likewise in dollars. Both can be repeated."
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function


@command()
@click.argument("results", type=_FOLDER)
@_report_options
async def report(results: Path, only: Sequence[str], **options: Any) -> None:
    """Give an evaluation's scores with intervals, its failures and its cost."""
    if holds_study(results):
        return _report_study(results, options["format"], options["output"], options["as_json"])
    _report(load([results], only), results / "report.html", **options)


def _report_study(folder: Path, format: str | None, output: str | None, as_json: bool) -> None:
    from banyan.evals.learn import record, report

    _spare_results(output)
    study, format = record.read_study(folder), _format(format, output, as_json and "json")
    if format == "csv":
        raise UsageError("A study's report is a table, JSON or a page.")
    if format == "html":
        with writing(path := output or folder / "report.html") as file:
            file.write(report.page(study))
        return None if path == "-" else show(str(path))
    text = (
        msgspec.json.encode(report.summary(study)) if format == "json" else report.in_terminal(study).encode()
    )
    with writing(output) as file:
        file.write(text + b"\n")


def _format(format: str | None, output: str | None, *implied: str | bool) -> str:
    asked = {each for each in (format, *implied) if isinstance(each, str)}
    if len(asked) > 1:
        raise UsageError(f"The options ask for both {' and '.join(sorted(asked))}. Choose one format.")
    suffix = Path(output or "").suffix.lower().removeprefix(".")
    suffix = "html" if suffix == "htm" else suffix
    return asked.pop() if asked else suffix if suffix in _FORMATS else "table"


@command()
@click.argument("results", type=_FOLDER, nargs=-1, required=True)
@_report_options
async def compare(results: Sequence[Path], only: Sequence[str], **options: Any) -> None:
    """Compare the arms of one evaluation, or of several, task by task."""
    arms = load(results, only)
    if len(arms) < 2:
        raise UsageError("There is only one arm. Give another results folder, or use `banyan eval report`.")
    if not any(set(arm.manifest.tasks) & set(arms[0].manifest.tasks) for arm in arms[1:]):
        raise UsageError(f"{arms[0].name} has no task in common with the others, so nothing can be paired.")
    _report(arms, results[0] / "comparison.html", **options)


def _spare_results(output: str | None) -> None:
    path = Path(os.path.realpath(output or "-"))
    own = path.parent if path.parent.name == TRAJECTORIES else path
    if own.name in (MANIFEST, ATTEMPTS, SPENDING, STUDY, TRAJECTORIES) and holds_results(own.parent):
        raise UsageError(f"{output} is part of the results. Give -o another name.")


def _report(
    arms: Sequence[ArmResults],
    usual_page: Path,
    *,
    format: str | None,
    output: str | None,
    as_json: bool,
    per_attempt: bool,
    baseline: str | None,
    at_tokens: Sequence[str],
    at_cost: Sequence[str],
) -> None:
    _spare_results(output)
    format = _format(format, output, as_json and "json", per_attempt and "csv")
    if format == "html" and output == "-":
        raise UsageError("The page links to other files, so it needs a file of its own. Name one with -o.")
    found = analyse(
        arms,
        named(arms, baseline) if baseline else None,
        {"tokens": [*map(parse_count, at_tokens)], "cost_usd": [*map(parse_dollars, at_cost)]},
        curves=format in ("json", "html"),
    )
    if format == "html":
        path = Path(output or usual_page)
        with writing(path) as file:
            file.write(page(found, arms, path, say))
        return show(str(path))
    with writing(output) as file:
        if format == "csv":
            file.write(sheets.attempts(arms) if per_attempt else sheets.figures(found))
        elif format == "json":
            file.write(msgspec.json.encode(found) + b"\n")
        else:
            file.write(in_terminal(found).encode() + b"\n")


@command()
@click.argument("results", type=_FOLDER, nargs=-1, required=True)
@click.option(
    "--format", type=click.Choice(["sft", "atif", "tokens", "predictions"]), default="sft", show_default=True
)
@output_option
@click.option("--min-score", type=float, metavar="X", help="Only attempts that scored at least this.")
@click.option("--with-integrity-events", is_flag=True, help="Also trees that may have tried to cheat.")
@_arm_option
@per_step_option
async def export(
    results: Sequence[Path],
    format: str,
    output: str | None,
    min_score: float | None,
    with_integrity_events: bool,
    only: Sequence[str],
    per_step: bool,
) -> None:
    """Write scored attempts as training data, with their scores as rewards.

    The output is JSON Lines. If -o names a folder, or ends in a slash, each tree gets a file there.
    `predictions` are the attempts' patches as SWE-bench takes them, with a file for each arm and repeat.
    """
    if min_score is not None and math.isnan(min_score):
        raise UsageError("--min-score must be a number.")
    _spare_results(output)
    selection = Selection(
        min_score, with_integrity_events, say, needs_tokens=format == "tokens", needs_tools=format == "sft"
    )
    arms = load(results, only)
    is_folder = bool(output and (output.endswith(os.sep) or os.path.isdir(output)))
    if format == "predictions":
        if min_score is not None or per_step:
            raise UsageError("Predictions hold every attempt's patch. Leave out --min-score and --per-step.")
        return _write_predictions(predictions(arms, say), output, is_folder)

    def write(example: Example, file: BinaryIO) -> None:
        exports.write(
            format, example.events, file, reward=example.reward, labels=example.labels, per_step=per_step
        )

    if output and is_folder:
        os.makedirs(output, exist_ok=True)
        for example in selection.examples(arms):
            with writing(Path(output, example.name + (".json" if format == "atif" else ".jsonl"))) as file:
                write(example, file)
    else:
        with writing(output) as file:
            for example in selection.examples(arms):
                write(example, file)
    say(str(selection))
    if selection.has_tokens and format != "sft":
        say(exports.NOT_REDACTED)
    if unreadable := selection.passed_over["unreadable"]:
        raise BanyanError(f"{unreadable:,} trajectories could not be read, so the export lacks them.")


def _write_predictions(files: dict[str, bytes], output: str | None, is_folder: bool) -> None:
    if output and is_folder:
        os.makedirs(output, exist_ok=True)
    elif len(files) > 1:
        raise UsageError("Each arm and repeat needs a file of its own. Name a folder: -o predictions/")
    for name, lines in files.items():
        with writing(Path(output, name) if output and is_folder else output) as file:
            file.write(lines)


COMMANDS = [report, compare, export]
