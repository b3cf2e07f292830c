"""Run Python from a reply or a data set in the grader's sandbox."""

import json
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from banyan.core.text import shorten
from banyan.evals.benchmark import Grader

_SCRIPT = Path(__file__).with_name("untrusted_main.py")
_START_S = 120


class Program(NamedTuple):
    sources: Sequence[str]
    """Run in order, in one namespace."""
    result: str = "None"
    """An expression, whose value comes back as JSON."""
    variables: Mapping[str, Any] = {}


class Outcome(NamedTuple):
    value: Any = None
    error: str | None = None


async def run_programs(
    grader: Grader, programs: Sequence[Program], *, timeout_s: float, imports: Sequence[str] = ()
) -> Outcome:
    """Give each program a process and `timeout_s`. The outcome is that of the first to fail, or of the last.

    `imports` are loaded before the clock starts. Raises if they or the sandbox fail, which is no fault of a program.
    """
    with tempfile.TemporaryDirectory(prefix="banyan-score-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        job = {"programs": programs, "timeout_s": timeout_s, "imports": imports}
        (folder / "job.json").write_text(json.dumps(job))
        (folder / "main.py").write_bytes(_SCRIPT.read_bytes())
        # With the grader's empty bytecode folder, every import would be compiled anew.
        command = f"PYTHONPYCACHEPREFIX= PYTHONHASHSEED=0 PYTHONUTF8=1 exec {shlex.quote(sys.executable)} -P main.py"
        ran = await grader.run(command, cwd=folder, timeout_s=_START_S + timeout_s * len(programs))
    _, started, report = ran.output.partition("started\n")
    if not started:
        raise RuntimeError(f"The scorer's Python did not start: {shorten(ran.output, 1000)}")
    if ran.returncode != 0:
        return Outcome(error="it stopped the process that was checking it")
    return Outcome(*json.loads(report))
