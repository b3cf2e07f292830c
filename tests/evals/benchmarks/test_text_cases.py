"""The text benchmarks against their real items, and cases that their official scorers have scored."""

import json

import pytest

from banyan.evals.benchmarks.longcot import LongCoTMini
from banyan.evals.benchmarks.longcot.instances import problem_in
from banyan.evals.benchmarks.manyih import ManyIHCoding, ManyIHIF
from banyan.evals.grading import SandboxGrader
from support.worlds import DATA, cases, cases_file

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")


def scored(cli, name, *options):
    results = cli.json("eval", "score", name, cases_file(name), *options)
    return zip(cases(name), results, strict=True)


@pytest.mark.parametrize(
    "name", ["oolong_synth", "oolong_real", "oolong_pairs", "obliq_bench", "longbench_v2", "longbench_pro"]
)
def test_cases_that_hold_their_gold(cli, name):
    for case, result in scored(cli, name):
        expected = 0 if "official_raises" in case else case["expected"]
        assert result["score"] == pytest.approx(expected, abs=1e-9), case


def test_longcot_cases(cli):
    for case, result in scored(cli, "longcot_mini", "--data", DATA):
        assert result["score"] == case["expected"], case


def test_manyih_coding_cases(cli):
    # One item's own solution takes seconds, and must not meet its deadline on a busy machine.
    for case, result in scored(cli, "manyih_coding", "--data", DATA / "manyih", "--option", "test_time=5m"):
        expected = dict(case["expected"])
        if case["kind"] != "style":
            assert result["score"] == expected.pop("overall_passed"), case
            expected |= {
                f"style_{group}": kept for group, kept in (expected.pop("each_style_passed") or {}).items()
            }
        assert result["metrics"] == expected, case


async def test_manyih_if_cases(cli):
    for case, result in scored(cli, "manyih_if"):
        if case["kind"] == "aggregate":
            assert {name: result["metrics"][name] for name in ("ISR", "CSR")} == case["expected"], case
            continue
        assert result["score"] == case["expected"], case
        if replies := case["judge_replies"]:
            asked = []

            async def judge(prompt, asked=asked, replies=replies):
                asked.append(prompt)
                return replies[len(asked) - 1]

            await ManyIHIF().score({"constraints": [case]}, case["response"], SandboxGrader(judge))
            assert asked == case["expected_judge_prompts"]


def test_manyih_coding_has_its_official_prompt():
    official = (DATA / "prompts" / "manyih_coding_system.txt").read_text()
    for data in (DATA, DATA / "manyih", DATA / "manyih" / "coding.json"):
        assert [task.system for task in ManyIHCoding(data).tasks()] == [official] * 427


async def test_longcot_answers_pass_against_themselves_and_puzzles_can_be_read_from_their_prompts():
    benchmark, failed = LongCoTMini(DATA / "longcot_mini"), []
    tasks = list(benchmark.tasks())
    assert len(tasks) == 507 and len({task.tags["domain"] for task in tasks[:5]}) == 5
    for task in tasks:
        problem, answer = task.gold["problem"], task.gold["answer"]
        if task.tags["domain"] == "logic":
            found = problem_in(problem["template"], task.prompt)
            assert found["solution"] == problem.get("solution"), task.id
            for name, value in found["instance"].items():
                order = sorted if name in ("walls", "boxes", "goals") else repr
                assert order(value) == order(problem["instance"][name]), task.id
            continue
        text = f"[{', '.join(answer)}]" if task.tags["domain"] == "math" else json.dumps(answer)
        text = answer if isinstance(answer, str) else text
        assert "checkpoint_indices" not in text
        if not (await benchmark.score(task.gold, f"solution = {text}", SandboxGrader())).value:
            failed.append(task.id)
    assert failed == ["math/5", "math/7", "math/51", "math/52"]
