"""Banyan beside rlms and mini-swe-agent: a run of one command, a step, and the memory of many children.

    python3 -m venv /tmp/peers && /tmp/peers/bin/pip install rlms mini-swe-agent
    python -m benchmarks peers /tmp/peers/bin

Without that folder it measures Banyan alone. The peers get no key, and their own downloads are switched off.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.model import Asked, Model, Say, serving, shared
from benchmarks.rig import BANYAN, Rig, medians, pss_mb, report, rigged, seconds

_STEPS, _AT_ONCE = 100, 4
_QUIET_PEERS = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "OPENAI_API_KEY": "none",
}
_RLMS = """
import sys
from rlm import RLM
agent = RLM(backend_kwargs={"model_name": "scripted", "base_url": sys.argv[1]}, max_depth=2, max_iterations=200)
print(agent.completion("No input.", root_prompt=sys.argv[2]).response)
"""
_OUR_CHILDREN = """
slots = asyncio.Semaphore({at_once})
async def one():
    async with slots:
        return await (await rlm('Double it.')).result()
submit((await asyncio.gather(*(one() for _ in range({count})))).count('done'))"""


class Harness(NamedTuple):
    """How to start it on a task, and how its model asks for each thing."""

    name: str
    start: Callable[[Model, str], list[str]]
    shell: Callable[[str], Say]
    finish: Say
    python: Callable[[str], Say] | None = None
    children: Callable[[int], str] | None = None


def harnesses(peers: Path | None) -> list[Harness]:
    def repl(code: str) -> Say:
        return Say(f"```repl\n{code}\n```")

    ours = Harness(
        "Banyan",
        lambda model, task: [BANYAN, "run", task],
        lambda command: Say(code=f"print(await bash({command!r}))"),
        Say("done"),
        lambda code: Say(code=code),
        lambda count: _OUR_CHILDREN.format(at_once=_AT_ONCE, count=count),
    )
    rlms = Harness(
        "rlms",
        lambda model, task: [f"{peers}/python", "-c", _RLMS, model.url, task],
        lambda command: repl(f"import subprocess; print(subprocess.getoutput({command!r}))"),
        repl("answer['content'] = 'done'; answer['ready'] = True"),
        repl,
        lambda count: (
            f"answer['content'] = rlm_query_batched(['Double it.'] * {count}).count('done'); answer['ready'] = True"
        ),
    )
    mini = Harness(
        "mini-swe-agent",
        lambda model, task: [
            f"{peers}/mini",
            "-y",
            "--exit-immediately",
            "-m",
            "openai/scripted",
            "-t",
            task,
        ],
        lambda command: Say(command=command),
        Say(command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"),
    )
    return [ours, rlms, mini] if peers else [ours]


def launch(harness: Harness, model: Model, rig: Rig, task: str) -> subprocess.Popen[str]:
    env = rig.env | ({} if harness.name == "Banyan" else _QUIET_PEERS | {"OPENAI_BASE_URL": model.url})
    return subprocess.Popen(
        harness.start(model, task),
        cwd=rig.project,
        env=env,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )


def measure(harness: Harness) -> None:
    arrivals = shared("d", _STEPS + 1)

    def script(asked: Asked) -> Say:
        step = asked.body.count(b'"role":"assistant"')
        match asked.task:
            case ["shell", steps, file]:
                arrivals[step] = time.perf_counter()
                return harness.shell(f"echo {step} >> {file}") if step < int(steps) else harness.finish
            case ["children", count] if harness.python and harness.children and not step:
                return harness.python(harness.children(int(count)))
        return harness.python("x = 21 * 2") if harness.python and not step else harness.finish

    def run_s(steps: int, file: str = "steps.txt", *, cold: bool = True) -> float:
        if cold:
            rig("shutdown")
        (written := rig.project / file).write_text("")
        took_s = seconds(lambda: launch(harness, model, rig, f"TASK<shell {steps} {written}>").communicate())
        assert len(written.read_text().split()) == steps
        return took_s

    def peak_mb(count: int) -> float:
        rig("shutdown")
        process, peak = launch(harness, model, rig, f"TASK<children {count}>"), 0.0
        client = psutil.Process(process.pid)
        while process.poll() is None:
            tops = [client, *([rig.daemon] if rig.home.address.exists() else [])]
            peak = max(peak, pss_mb([each for top in tops for each in (top, *top.children(recursive=True))]))
            time.sleep(0.02)
        assert process.communicate()[0].strip() == str(count)
        return peak

    def step_ms(file: str) -> str:
        run_s(_STEPS, file)
        return f"{statistics.median(later - earlier for earlier, later in pairwise(arrivals)) * 1000:.1f} ms"

    with serving(script) as model, rigged(model, refine_every=0) as rig:
        subprocess.run(["git", "init", "--quiet"], cwd=rig.project, check=True)
        report(f"{harness.name}: a step that runs a shell command", step_ms(".git/steps.txt"))
        report("  the same, when each changes a file of the project", step_ms("steps.txt"))
        report("  one command, from launch to exit", f"{medians(5, lambda: run_s(1))[0]:.2f} s")
        if is_ours := harness.name == "Banyan":
            report("  the same, daemon warm", f"{medians(5, lambda: run_s(1, cold=False))[0]:.2f} s")
        for count in (50, 500) if harness.children else ():
            peak = peak_mb(count)
            what = f"  peak memory of all processes, {count} children, {_AT_ONCE} at work at a time"
            if is_ours:
                report(what, f"{peak:.0f} MB PSS (target: 120)", peak <= 120)
            else:
                report(what, f"{peak:.0f} MB PSS")


def main() -> None:
    for harness in harnesses(Path(sys.argv[1]) if sys.argv[1:] else None):
        measure(harness)


if __name__ == "__main__":
    main()
