"""`banyan learn`."""

import asyncio
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from banyan.api.client import origin
from banyan.cli import base, evals, task_sources
from banyan.cli.base import ValidText, advise, ask, command, say, show, show_json
from banyan.core import commands
from banyan.core.errors import BanyanError, UsageError
from banyan.core.lessons import Lesson, Proof
from banyan.evals.reports.tables import format_usage

if TYPE_CHECKING:
    from banyan.evals.learn.record import Study

_USUAL_ROUNDS = 8
_NOT_OF_LEARNING = ("target", "repeats", "arms", "continual", "lessons", "home")


@command()
@click.argument("target", metavar="[TASKS]", type=ValidText(), required=False)
@click.option(
    "--from",
    "source",
    type=task_sources.SOURCES,
    help="Make the tasks from this project's commits, or its gated runs.",
)
@task_sources.test_command_option
@task_sources.hide_tests_option
@click.option(
    "--teacher", metavar="MODEL", help="The model that writes lessons. Default: the one that uses them."
)
@click.option(
    "--rounds",
    type=click.IntRange(1),
    default=_USUAL_ROUNDS,
    metavar="N",
    help=f"The most candidates to try. Default: {_USUAL_ROUNDS}.",
)
@click.option("--for-cost", is_flag=True, help="Go on when every task passes, to look for a cheaper way.")
async def learn(
    target: str | None,
    source: str | None,
    test_command: str | None,
    hide_tests: bool,
    teacher: str | None,
    rounds: int,
    for_cost: bool,
    out: Path | None,
    ray: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Find lessons that help on your tasks, and prove them on tasks that were held back.

    TASKS is anything that `eval run` takes, or the folder of a study to resume. Lessons that are shown to help
    become the project's, as one refinement. Otherwise nothing changes.
    """
    from banyan.cli.eval_config import config_for
    from banyan.cli.eval_progress import StudyProgress
    from banyan.evals import evaluation
    from banyan.evals.folder import holds_study
    from banyan.evals.learn import conduct
    from banyan.evals.learn.method import OutOfBudget
    from banyan.evals.learn.specs import with_teacher

    evals.adopt_stored_keys()
    base.cancel_on_signals()
    if bool(target) == bool(source):
        raise UsageError("Give either TASKS, or --from git or --from runs.")
    if source:
        limit, flags["limit"] = flags["limit"] or task_sources.USUAL_LIMIT, None
        target = task_sources.frozen(await task_sources.make_tasks(source, test_command, hide_tests, limit))
    elif test_command or hide_tests:
        raise UsageError("--test-command and --hide-tests need --from git.")
    assert target
    is_study = holds_study(Path(target))
    config = with_teacher(config_for(target, is_study, flags), teacher)
    usual = evaluation.default_folder(config)
    folder = out or (Path(target).resolve() if is_study else usual.with_name(f"learn-{usual.name}"))
    cwd = origin().cwd
    brief = conduct.Brief(
        folder=folder,
        home=base.home().path,
        cwd=Path(cwd),
        start=tuple(await ask(commands.SharedLessons(cwd), list[Lesson])),
        rounds=rounds,
        for_cost=for_cost,
        ray=ray,
    )
    options = [] if rounds == _USUAL_ROUNDS else ["--rounds", str(rounds)]
    options += ["--for-cost"] if for_cost else []
    again = evals.command_to_resume("learn", folder, ray, *options)
    try:
        with closing(StudyProgress()) as progress:
            study = await conduct.learn(config, brief, progress, lambda study: _adopt(study, folder))
    except asyncio.CancelledError:
        advise(f"Stopped. Go on with: {again}")
        return 130
    except OutOfBudget as error:
        advise(f"{error} To go on, give a higher --max-tokens or --max-cost to: {again}")
        return 3
    except UsageError:
        raise
    except BanyanError as error:
        raise BanyanError(f"{error}\nNothing is lost. Go on with: {again}") from None
    _conclude(study, folder, as_json)
    return 0


learn.params += [each for each in evals.run.params if each.name not in _NOT_OF_LEARNING]


async def _adopt(study: "Study", folder: Path) -> str | None:
    from banyan.evals.learn.edits import edited, edits_between

    assert study.test is not None
    test, edits = study.test, edits_between(study.start, study.best)
    proof = Proof(
        model=study.model,
        tasks=len(study.split.test),
        before=test.before,
        after=test.after,
        interval=study.interval,
        tasks_name=study.tasks_name,
        date=date.today().isoformat(),
        results=str(folder),
    )
    adoption = commands.AdoptLessons(
        lessons=edited(study.best, edits),
        origin=origin(study.project),
        delete=tuple((edit.kind, edit.name) for edit in edits if edit.action == "delete"),
        proof=proof,
        trigger=f"banyan learn {study.tasks_name}",
    )
    return next((each.refinement for each in await ask(adoption, list[Lesson])), None)


def _conclude(study: "Study", folder: Path, as_json: bool) -> None:
    from banyan.evals.learn import report

    (page := folder / "report.html").write_bytes(report.page(study))
    if not as_json:
        show(report.in_terminal(study))
    if study.refinement:
        advise(f"It became the project's lessons. To take it back: banyan lessons revert {study.refinement}")
    elif (candidates := folder / "candidates").exists():
        say(f"The project's lessons are as they were. The candidates are in {candidates}")
    say(f"Spent {format_usage(study.spent)}. The page is {page}")
    if as_json:
        show_json(report.summary(study) | {"folder": str(folder)})
