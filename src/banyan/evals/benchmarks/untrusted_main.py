"""The sandbox's side of `untrusted`. It runs as a script, and imports nothing of Banyan."""

import importlib
import json
import os
import select
import signal
import time
from typing import Any, NoReturn


def _child(pipe: int, sources: list[str], result: str, variables: dict[str, Any]) -> NoReturn:
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        try:
            for source in sources:
                exec(source, variables)
            report = json.dumps([eval(result, variables), None], default=lambda value: int(bool(value)))
        except BaseException as error:
            report = json.dumps([None, f"{type(error).__name__}: {error}"[:300].removesuffix(": ")])
        with open(pipe, "w") as file:
            print(report, file=file)
    finally:
        os._exit(0)


def _run(program: list[Any], timeout_s: float) -> Any:
    """A program has passed only if it reports so: leaving early with status 0 is a failure."""
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        _child(theirs, *program)
    os.close(theirs)
    deadline, report = time.monotonic() + timeout_s, b""
    try:
        while not report.endswith(b"\n"):
            if not select.select([ours], [], [], max(0, deadline - time.monotonic()))[0]:
                return [None, f"it ran for more than {timeout_s:g} s"]
            if not (chunk := os.read(ours, 65536)):
                return [None, "it ended its own process"]
            report += chunk
        return json.loads(report)
    finally:
        os.close(ours)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _run_job(programs: list[list[Any]], folder: str, timeout_s: float) -> Any:
    os.mkdir(folder)
    os.chdir(folder)
    outcome = [None, None]
    for program in programs:
        if (outcome := _run(program, timeout_s))[1] is not None:
            break
    return outcome


def _main() -> None:
    with open("order.json") as file:
        order = json.load(file)
    for module in order["imports"]:
        importlib.import_module(module)
    print("started", flush=True)
    root, jobs = os.getcwd(), enumerate(order["jobs"])
    print(json.dumps([_run_job(job, f"{root}/{number}", order["timeout_s"]) for number, job in jobs]))


if __name__ == "__main__":
    _main()
