"""What the published cases leave out: hostile replies, Python versions, and the generated benchmark."""

import asyncio
import csv
import re
from collections import Counter

import pytest

from banyan.core.errors import UsageError
from banyan.evals.benchmarks.aggregation import Aggregation
from banyan.evals.benchmarks.longcot import LongCoTMini
from banyan.evals.benchmarks.manyih import ManyIHCoding, ManyIHIF
from banyan.evals.benchmarks.manyih.literals import openings
from banyan.evals.benchmarks.obliq import ObliqBench
from banyan.evals.benchmarks.untrusted import Program, run_programs
from banyan.evals.grading import SandboxGrader

GRADER = SandboxGrader()
ONE = {"test_code": "assert one() == 1\nassert one() < 2", "metadata": {"expected_styles": {}}}


async def test_code_passes_only_by_passing_and_spoils_no_other_reply(tmp_path):
    right = "calls = []\ndef one():\n    print('started')\n    calls.append(1)\n    return len(calls)"
    replies = {
        right: "",
        "import sys; sys.exit(0)": "SystemExit",
        "import os; os._exit(0)": "ended its own process",
        "import os; os.kill(os.getppid(), 9)": "stopped the process",
        f"open('{tmp_path}/escaped', 'w')\n{right}": "Error",
        f"{right}\n": "",
    }
    benchmark = ManyIHCoding()
    scores = await asyncio.gather(
        *(benchmark.score_saved(ONE | {"response": each}, GRADER) for each in replies)
    )
    for score, fault in zip(scores, replies.values(), strict=True):
        assert score.value == (not fault) and fault in score.note
    assert not (tmp_path / "escaped").exists()
    assert (
        "more than 0.1 s"
        in (await ManyIHCoding(test_time="100ms").score(ONE, "while True: pass", GRADER)).note
    )


async def test_a_scorer_that_cannot_work_raises_and_gives_no_zero():
    with pytest.raises(RuntimeError, match="No module named 'absent'"):
        await run_programs(GRADER, [Program(["pass"])], timeout_s=5, imports=["absent"])
    with pytest.raises(UsageError, match="judge"):
        await ManyIHIF().score(
            {"constraints": [{"evaluation": [{"type": "llm", "exec": "Kind?"}]}]}, "hi", GRADER
        )


async def test_a_checkers_odd_value_counts_by_its_truth_and_its_failure_is_noted():
    checkers = ["def check_following(reply): return {'a'} & set(reply)", "import absent"]
    gold = {"constraints": [{"evaluation": [{"type": "code", "exec": each}]} for each in checkers]}
    score = await ManyIHIF().score(gold, "b", GRADER)
    assert (score.value, score.metrics["constraints_counted"]) == (0, 1)
    assert "No module named 'absent'" in score.note


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("""f"{d['a']:>{w['b']}} {{'no'}}" # 'no'""", ["'", "'"]),
        ("""f"{d["a"]:#x}" + rb'\\'' """, ['"', "rb'"]),
        ("""'''it's''' if"a"else''""", ["'''", '"', "'"]),
    ],
)
def test_strings_are_found_as_python_3_12_finds_them(source, expected):
    assert openings(source) == expected


@pytest.mark.parametrize("response", ["['b', 'a',]", "So: [b, a]", "Best:\n1. **b** (parity)\n2. a", "b, a"])
async def test_a_ranking_may_be_written_in_several_ways(response):
    assert (await ObliqBench().score({"qrels": {"a": 1, "b": 2}}, response, GRADER)).value == 1


async def test_longcot_plays_moves_through_and_says_when_an_answer_is_outdated():
    instance = {"initial_state": [[1, 0], [], []], "goal_state": [[], [0, 1], []]}
    for template, moves, expected in [
        ("BlocksWorld", "[[0,0,1],[1,0,1]]", 1),
        ("RandomHanoi", "[[0,0,1],[1,0,1]]", 0),
        ("BlocksWorld", "[[0,0,-2],[1,0,1]]", 0),
    ]:
        row = {"problem": {"template": template, "instance": instance}, "response": f"solution = {moves}"}
        assert (await LongCoTMini().score_saved(row, GRADER)).value == expected

    row = {
        "template": "HM",
        "answer": {"q1": 1, "checkpoint_indices": []},
        "response": 'solution = {"q1": 1}',
    }
    stored = await LongCoTMini().score_saved(row, GRADER)
    assert stored.value == 0 and "repair_saved" in stored.note
    assert (await LongCoTMini(repair_saved=True).score_saved(row, GRADER)).value == 1


def test_aggregation_answers_follow_from_the_tables():
    tasks = list(Aggregation(size="1k", count=24).tasks())
    for task in tasks:
        orders = list(csv.DictReader(task.context.splitlines()))
        wanted = re.findall(r'(\w+) "(\w+)"', task.prompt)
        chosen = [order for order in orders if all(order[column] == value for column, value in wanted)]
        if "Which city" in task.prompt:
            (expected, most), (_, next_most) = Counter(order["city"] for order in orders).most_common(2)
            assert most > next_most
        else:
            expected = sum(int(order["quantity"]) if "total" in task.prompt else 1 for order in chosen)
        assert len(orders) == 100 and task.gold == {"answer": expected}
    assert list(Aggregation(size=1000, count=3).tasks()) == tasks[:3]
    assert next(Aggregation(size=1000, seed=1).tasks()).context != tasks[0].context
    with pytest.raises(UsageError, match="size is in tokens"):
        Aggregation(size=3)


@pytest.mark.parametrize(
    ("answer", "response", "expected"),
    [
        (23, "There are **23** orders out of 100.", 1),
        (23, "10 + 13 = 23.0", 1),
        (1200, "The answer is 1,200, from 40 lines.", 1),
        (23, "Answer: 23\nNo. Answer: 24", 0),
        (23, "22, 23 or 24", 0),
        (23, "<think>23</think>I cannot tell.", 0),
        ("Oslo", "Lima has 3. OSLO leads, ahead of Lima.", 1),
        ("Oslo", "Lima leads, ahead of Oslo.", 0),
    ],
)
async def test_aggregation_reads_one_answer_from_a_reply(answer, response, expected):
    assert (await Aggregation().score({"answer": answer}, response, GRADER)).value == expected
