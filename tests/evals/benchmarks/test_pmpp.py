"""A task in the release's layout, with shell scripts for its kernel, compiler and GPU."""

import json
import subprocess

import pytest

from banyan.core.errors import BanyanError, UsageError
from banyan.evals.benchmarks.pmpp import PmppHard
from support.worlds import path_with, playing, write

MAKEFILE = """\
test_student:
\tnvcc solution.cu test_double.cu test_student
bench_student:
\tnvcc solution.cu bench_double.cu bench_student
bench_reference:
\tnvcc reference_solution.cu bench_double.cu bench_reference
"""
TEST = '[ "$(kernel 21)" = 42 ] && echo "passed 1 / 1"\n'
RIGHT = "kernel() { echo $(($1 * 2)); }\n"


@pytest.fixture
def release(tmp_path):
    row = {"task_id": "double", "student_file": "solution.cu", "prompt": "Double.", "gate_type": "perf"}
    files = {
        "pool_pipeline_pmpp_hard69.jsonl": json.dumps(row | {"runtime_kind": "cuda", "family": "toy"}),
        "bundles/double/Makefile": MAKEFILE,
        "bundles/double/solution.cu": "kernel() { echo 0; }\n",
        "bundles/double/reference_solution.cu": f"{RIGHT}ms=2\n",
        "bundles/double/test_double.cu": TEST,
        "bundles/double/bench_double.cu": 'printf "avg_ms=$ms out_fnv=%016x" "$(kernel ${PMPP_BENCH_SEED:-1})"\n',
        "sanity/double/test_double.cu": TEST.replace("21", "1").replace("42", "2"),
        "sanity/double/bench_double.cu": "echo avg_ms=$ms\n",
        "reference/double/reference_solution.cu": f"{RIGHT}ms=2\n",
    }
    return write(tmp_path / "checkout" / "pmpp_hard" / "data", files)


async def test_building_testing_and_timing(release, tmp_path, monkeypatch):
    nvcc = 'sh -n "$1" && cat "$1" "$2" > "$3" && chmod +x "$3"'
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", nvcc=nvcc, nvidia_smi=""))
    monkeypatch.setattr("banyan.evals.benchmarks.pmpp._PAIRS", 1)  # Each pair starts two sandboxes.
    correct = {"built": 1, "correct": 1}
    solutions = [
        ("kernel() {", 0, {"built": 0, "correct": 0}),
        ("exit 0\n", 0, {"built": 1, "correct": 0}),
        (". ./reference_solution.cu\n", 0, {"built": 1, "correct": 0}),
        ("kernel() { echo 42; }\nms=1\n", 0, correct),
        (f"{RIGHT}ms=3\n", 0, correct | {"time_ratio": 1.5}),
        (f"{RIGHT}ms=2.5\n", 1, correct | {"time_ratio": 1.25}),
    ]
    async with playing(PmppHard(tmp_path / "checkout"), tmp_path) as attempt:
        assert not list(attempt.workspace.rglob("reference*"))
        for solution, value, metrics in solutions:
            write(attempt.workspace, {"solution.cu": solution})
            score = await attempt.score("")
            assert (score.value, score.metrics) == (value, metrics), solution
        assert b"passed 1 / 1" in subprocess.check_output([attempt.workspace / "verify_student"])
        write(release, {"reference/double/reference_solution.cu": "kernel() {"})
        with pytest.raises(BanyanError, match="reference did not build"):
            await attempt.score("")


def test_what_is_missing_is_named(release, monkeypatch):
    with pytest.raises(UsageError, match="holds no pool_pipeline"):
        PmppHard(release / "bundles").tasks()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="NVIDIA GPU"):
        PmppHard(release).tasks()
