"""Another harness at one attempt: a command in the sandbox, with the task in files."""

import asyncio
import json
import os
import shlex
import shutil
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from banyan.api.attempts import AttemptRuntime
from banyan.api.client import origin
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.files import open_regular
from banyan.core.settings import Settings
from banyan.core.tasks import cancel_all
from banyan.core.text import listing, one_line
from banyan.core.units import format_duration
from banyan.evals.benchmark import Episode, Ran, prompt_of
from banyan.evals.grading import require_sandbox, run_job
from banyan.evals.results import Ending
from banyan.evals.running import bridge
from banyan.evals.running.handover import AttemptSpec, Played
from banyan.evals.running.ledger import Meter
from banyan.evals.running.overheard import Overheard
from banyan.evals.running.proxy import Proxy
from banyan.evals.running.wire import model_name
from banyan.kernel.grant import Grant, secret_stores
from banyan.kernel.sandbox import scratch_environment
from banyan.runtime.control import protection
from banyan.runtime.setup.environment import Environment
from banyan.store.home import other_homes

JOB_FOLDER = "job"
_DEFAULT_TIME_S = 3600.0
_MOST_ANSWER_BYTES = 10_000_000


async def play(
    runtime: AttemptRuntime,
    spec: AttemptSpec,
    episode: Episode,
    settings: Settings,
    context: Path | None,
    folder: Path,
    meter: Meter,
    played: Played,
) -> None:
    require_sandbox("Another harness runs")
    if episode.tools():
        raise UsageError("This task has tools on the host's side, which another harness cannot call.")
    workspace, own = episode.workspace, folder / "harness"
    env = _prepare(own, episode, settings, context) | {"PWD": str(workspace), "SEED": str(spec.seed)}
    secrets = (*map(Path, settings.hide), *other_homes(os.environ), *secret_stores(os.environ))
    write = (workspace, own, *map(Path, settings.allow_write))
    grant = Grant(write, secrets, tuple(map(Path, settings.allow_read)), network=not settings.no_network)
    words = [sys.executable, "-I", f"{own}/bridge.py", f"{own}/model"] if spec.metered else ["bash", "-c"]
    line = f'{shlex.join([*words, spec.command or ""])} <"$PROMPT_FILE" >{shlex.quote(f"{own}/stdout")}'
    protected = (
        await asyncio.to_thread(protection.baseline, workspace, settings.protect)
        if settings.protect
        else None
    )
    timeout_s = settings.max_time or _DEFAULT_TIME_S
    overheard = Overheard(spec.name, str(workspace), settings)
    proxy = Proxy(runtime.models(), settings, meter, played, overheard)
    async with AsyncExitStack() as stack:
        if spec.metered:
            await stack.enter_async_context(proxy.serving(own / "model"))
        running = asyncio.create_task(
            run_job(folder / JOB_FOLDER, line, workspace, env, grant, settings, timeout_s)
        )
        stops = [asyncio.create_task(event.wait()) for event in (meter.refused, proxy.at_limit)]
        stack.push_async_callback(cancel_all, [running, *stops])
        await asyncio.wait([running, *stops], return_when=asyncio.FIRST_COMPLETED)
    ran = Ran(None, "") if running.cancelled() else running.result()
    played.log, played.response = ran.output, _read(own / "answer") or _read(own / "stdout")
    played.ending, played.reason = _ending(ran, proxy, timeout_s)
    if protected:
        now = await asyncio.to_thread(protection.fingerprints, workspace, protected.patterns)
        if changes := protection.differences(protected, now):
            played.integrity.append(ev.Integrity("protected_file", listing(changes)))
    overheard.finish(played)


def _ending(ran: Ran, proxy: Proxy, timeout_s: float) -> tuple[Ending, str | None]:
    """A harness whose last call failed has no score, even if it hid the error or tried until its time was up."""
    if proxy.limit:
        return "limit", proxy.limit
    if proxy.failure:
        return proxy.failure
    if ran.returncode is None:
        return "limit", f"Limit reached: the time limit of {format_duration(timeout_s)} has run out."
    if ran.returncode:
        said = one_line(ran.output[-300:], 300)
        return "harness_failure", f"The command exited with {ran.returncode}. {said}".strip()
    return "scored", None


def _prepare(own: Path, episode: Episode, settings: Settings, context: Path | None) -> dict[str, str]:
    """Write the task into the harness's own folder, and return its environment."""
    for name in ("home", "tmp"):
        (own / name).mkdir(parents=True)
    shutil.copy(bridge.__file__, own)
    if context is None and (data := episode.task.context) is not None:
        context = own / ("context.txt" if isinstance(data, str) else "context.json")
        context.write_text(data if isinstance(data, str) else json.dumps(data), encoding="utf-8")
    parts = (
        settings.append_system_prompt,
        prompt_of(episode),
        f"The input is in {context}" if context else None,
    )
    (own / "prompt").write_text("\n\n".join(filter(None, parts)), encoding="utf-8")
    env = Environment(origin().env).for_kernel(settings.pass_env)
    env |= scratch_environment(env, tmp=own / "tmp", cache=own / "tmp")
    paths = {"PROMPT_FILE": own / "prompt", "ANSWER_FILE": own / "answer", "HOME": own / "home"}
    env |= {name: str(path) for name, path in paths.items()}
    return env | {"CONTEXT": str(context or ""), "MODEL": model_name(settings)}


def _read(path: Path) -> str:
    """A link is not followed, since it could lead to the answers."""
    with suppress(OSError), open_regular(path) as file:
        return file.read(_MOST_ANSWER_BYTES).decode(errors="replace").strip()
    return ""
