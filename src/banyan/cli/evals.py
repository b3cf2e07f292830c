"""`banyan eval run`, `rescore`, `score` and `list`."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from banyan.api.client import origin
from banyan.cli import base, eval_reports, task_sources
from banyan.cli.base import ValidText, command, json_option, say, show, show_json
from banyan.cli.options import given, run_options
from banyan.core.display import table
from banyan.core.errors import BanyanError
from banyan.evals.reports.tables import format_usage

if TYPE_CHECKING:
    from banyan.evals.evaluation import EvaluationEnd

_data_option = click.option(
    "--data", type=click.Path(exists=True, resolve_path=True), help="A local copy of the benchmark's data."
)
_option_option = click.option(
    "--option",
    "options",
    metavar="KEY=VALUE",
    type=ValidText(),
    multiple=True,
    help="One of the benchmark's options. Repeatable.",
)
_judge_option = click.option("--judge", metavar="NAME", help="The model for scorers that need one.")


@click.group("eval")
def evaluate() -> None:
    """Run benchmarks and your own tasks, and report on the results."""


def adopt_stored_keys() -> None:
    """Attempts run in homes of their own, so the keys of the person's home reach them as variables."""
    os.environ.update(origin(home=base.home().path).env)


@command("run")
@click.argument("target", type=ValidText())
@_data_option
@_option_option
@click.option(
    "--out",
    type=click.Path(resolve_path=True, path_type=Path),
    help="The folder for the results. Default: under banyan-evals/.",
)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N tasks.")
@click.option(
    "--task", "tasks", metavar="ID", type=ValidText(), multiple=True, help="Only this task. Repeatable."
)
@click.option("--shuffle", is_flag=True, help="Put the tasks in a random order, by --seed, before --limit.")
@click.option(
    "--repeats", type=click.IntRange(1), metavar="N", help="Attempts at each task, in each arm. Default: 1."
)
@click.option("--seed", type=int, metavar="N", help="The first repeat's seed. Default: 0.")
@click.option(
    "--arm",
    "arms",
    metavar="NAME[=COMMAND]",
    type=ValidText(),
    multiple=True,
    help="repl, plain, shell, no-FEATURE, oracle, one of the config's, or another harness. Repeatable.",
)
@click.option(
    "--lessons",
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    metavar="FOLDER",
    help="Start every attempt with these lessons, as `banyan lessons export` writes them.",
)
@click.option(
    "--continual",
    is_flag=True,
    help="Learn from task to task: after each, the agent is told its score and refines.",
)
@_judge_option
@click.option(
    "--concurrency",
    type=click.IntRange(1),
    metavar="N",
    help="Attempts at once. Default: 4, and 1 on the embedded model.",
)
@click.option(
    "--retries",
    type=click.IntRange(0),
    metavar="N",
    help="Further tries after a provider's or the harness's failure. Default: 1.",
)
@click.option("--keep-workspaces", is_flag=True, help="Keep each attempt's files, as a tar archive.")
@click.option("--network", is_flag=True, help="Let attempts use the network.")
@click.option("--ray", metavar="ADDRESS", help="Spread the attempts over this Ray cluster.")
@click.option("--attempt-tokens", metavar="N", help="Uncached input plus output, for each attempt.")
@click.option("--attempt-cost", metavar="USD", help="For each attempt.")
@run_options
@json_option
async def run(target: str, out: Path | None, ray: str | None, as_json: bool, **flags: Any) -> int:
    """Run an evaluation, resume it, or grow it by more tasks, repeats or arms.

    TARGET is a benchmark's name, a CONFIG.toml, a JSONL or CSV file of tasks, a folder of workspaces or of
    Harbor tasks, file.py:Class, or a folder of results. --max-tokens and --max-cost are for the whole
    evaluation; the other limits are for each attempt.
    """
    from banyan.cli.eval_config import config_for
    from banyan.evals import evaluation, folder, growing

    adopt_stored_keys()
    is_results = folder.holds_results(Path(target))
    config = config_for(target, is_results, flags)
    out = out or (
        Path(target).resolve()
        if is_results
        else growing.with_pilot(config, evaluation.default_folder(config))
    )
    return await _carry_out("run", partial(evaluation.evaluate, config), out, ray, as_json)


async def _carry_out(
    name: str, work: Callable[..., Awaitable["EvaluationEnd"]], out: Path, ray: str | None, as_json: bool
) -> int:
    from banyan.cli.eval_progress import EvaluationProgress
    from banyan.evals import reports

    again = command_to_resume(f"eval {name}", out, ray)
    base.cancel_on_signals()
    try:
        with closing(EvaluationProgress()) as progress:
            summary = await work(out, progress, ray=ray, hide=[base.home().path])
    except asyncio.CancelledError:
        say(f"Stopped. Go on with: {again}")
        return 130
    if as_json:
        show_json({"folder": str(out), **summary._asdict()})
    else:
        show(reports.summary(out))
    return _conclude(summary, out, again)


def command_to_resume(name: str, folder: Path, ray: str | None, *options: str) -> str:
    """`ray` and `options` are what the folder does not keep."""
    return f"banyan {name} " + shlex.join(
        [os.path.relpath(folder), *options, *(["--ray", ray] if ray else [])]
    )


def _conclude(summary: "EvaluationEnd", out: Path, again: str) -> int:
    """Say what was spent and what is left to do, and return the exit code."""
    say(f"Spent {format_usage(summary.spent)}. The results are in {out}")
    if not summary.unfinished:
        return 0
    if summary.out_of_budget:
        say(f"The budget ran out. Attempts left: {summary.unfinished:,}.")
        say(f"To go on, give a higher --max-tokens or --max-cost to: {again}")
        return 3
    why = "Too many attempts in a row failed. " if summary.gave_up else ""
    say(f"{why}Attempts with no score: {summary.unfinished:,}. Try them again with: {again}")
    return 1


for _parameter in run.params:
    if isinstance(_parameter, click.Option) and _parameter.name in ("max_tokens", "max_cost"):
        _parameter.help = "For the whole evaluation, with its failed attempts and its judge."


@command()
@click.argument("results", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@_option_option
@_judge_option
@click.option("--max-tokens", metavar="N", help="A new budget for the whole evaluation, with its judge.")
@click.option("--max-cost", metavar="USD", help="Likewise, in US dollars.")
@click.option("--ray", metavar="ADDRESS", help="Spread the scoring over this Ray cluster.")
@json_option
async def rescore(results: Path, ray: str | None, as_json: bool, **flags: Any) -> int:
    """Score an evaluation's attempts again, after a change to its scorer, answers or checks.

    No agent runs. A scorer that reads files needs an evaluation that was run with --keep-workspaces.
    """
    from banyan.cli.eval_config import config_for
    from banyan.evals import evaluation

    adopt_stored_keys()
    config = config_for(str(results), True, flags)
    return await _carry_out("rescore", partial(evaluation.rescore, config), results, ray, as_json)


@command("score")
@click.argument("benchmark", type=ValidText())
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_data_option
@_option_option
@_judge_option
@click.option("--base-url", metavar="URL", help="The judge's OpenAI-compatible server.")
@json_option
async def score(
    benchmark: str,
    file: Path,
    data: str | None,
    options: Sequence[str],
    judge: str | None,
    base_url: str | None,
    as_json: bool,
) -> int:
    """Score saved replies. Each line of FILE holds the benchmark's gold fields and a `response`."""
    from statistics import fmean

    from banyan.cli.eval_config import parse_options
    from banyan.evals.config import as_settings
    from banyan.evals.own_model import with_own_model
    from banyan.evals.saved_replies import score_file
    from banyan.evals.suite import open_benchmark

    adopt_stored_keys()
    named = given({"model": judge, "base_url": base_url})
    settings = as_settings(with_own_model(named, base.home(), say)) if named else None
    lines = await score_file(open_benchmark(benchmark, data, parse_options(options)), file, settings)
    scores = [line.score for line in lines if line.score is not None]
    failed = [line for line in lines if line.error]
    if as_json:
        fields = ("score", "metrics", "note", "error")
        show_json([{name: getattr(line, name) for name in fields} for line in lines])
    else:
        rows = [
            [line.place, "" if line.score is None else f"{line.score:.4g}", line.error or line.note]
            for line in lines
        ]
        show(table([["", "score", ""], *rows], right=[1]))
        show(f"Mean {fmean(scores):.4g} over {len(scores):,} of {len(lines):,}" if scores else "No scores")
    if failed:
        say(f"{len(failed):,} could not be scored. {file}, {failed[0].place}: {failed[0].error}")
    return 0 if not failed else 2 if all(line.is_bad_input for line in failed) else 1


@command("list")
@json_option
async def list_benchmarks(as_json: bool) -> None:
    """List the benchmarks, and what each has really been run against."""
    from banyan.evals import benchmarks

    rows = list(map(_description, benchmarks.names()))
    if as_json:
        return show_json(rows)
    for row in rows:
        show(f"{row['name']}: {row['summary']}")
        extra = row["extra"] and f"banyan-agent[{row['extra']}]"
        details = {"Tested": row["tested"], "Needs": extra, "Options": ", ".join(row["options"])}
        for label, text in details.items():
            if text:
                show(f"    {label}: {text}")


def _description(name: str) -> dict[str, Any]:
    """A plug-in that does not load is listed with the reason."""
    import inspect

    from banyan.evals import benchmarks

    try:
        kind = benchmarks.find(name)
    except (BanyanError, ImportError) as error:
        return {"name": name, "summary": str(error), "tested": "", "extra": None, "options": []}
    options = [each for each in inspect.signature(kind).parameters if each != "data"]
    facts = {"summary": kind.summary, "tested": kind.tested, "extra": kind.extra}
    return {"name": name, **facts, "options": options}


for _command in (run, rescore, score, task_sources.tasks, list_benchmarks, *eval_reports.COMMANDS):
    evaluate.add_command(_command)
