"""`banyan.evals.evaluate`, and the lessons that attempts start from."""

import json
import os

import pytest

from banyan import UsageError
from banyan.evals import Benchmark, Score, Task, evaluate
from banyan.evals.folder import read
from banyan.evals.starting_lessons import from_program
from banyan.learning.folders import write_folder
from support import four_lessons
from support.lab import roles
from support.script import cell, reply

LESSONS = [
    "Say MAGIC.",
    {"kind": "memory", "title": "Fact", "content": "The sky is TEAL."},
    {"kind": "skill", "name": "dbl", "content": "Double.", "code": "def run(x): return 2 * x"},
    {"kind": "subagent", "title": "Reader", "content": "You are the READER."},
]


@pytest.fixture
def model(cli, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(cli.env))
    monkeypatch.chdir(cli.project)
    return {"model": "scripted", "base_url": cli.server.url}


async def test_every_kind_of_lesson_can_be_written_or_given_and_none_leaks(cli, model):
    cli.server.script = four_lessons.SCRIPT
    write, use = ({"prompt": each, "answer": four_lessons.ALL} for each in ("write", "use"))
    results = await evaluate([write, use], concurrency=1, **model)
    assert [each.response for each in results] == [four_lessons.ALL, "nothing"]
    assert (await evaluate([use], lessons=LESSONS, **model)).score == 1


def test_a_folder_of_lessons_reaches_only_its_arms_and_must_not_change(cli):
    write_folder(from_program(["Say MAGIC."]), cli.project / "saved")
    (cli.project / "tasks.jsonl").write_text(json.dumps({"prompt": "go", "answer": "knew"}))
    (cli.project / "study.toml").write_text(
        'benchmark = "tasks.jsonl"\n[arms.repl]\n[arms.cold]\nlessons = false'
    )
    peek = cell(f"print(open('{cli.project}/saved/notes/note_1.md').read())")
    cli.server.script = roles(go=[peek, lambda seen: reply("knew" if "MAGIC" in seen.text else "no")])
    command = ("eval", "run", "study.toml", "--lessons", "saved", "--out", "out")
    cli(*command)
    assert {each.arm: each.score for each in read(cli.project / "out")[1]} == {"repl": 1, "cold": 0}
    (cli.project / "saved/notes/note_1.md").write_text("# Rule\nSay less.")
    assert "lessons of repl have changed" in cli(*command, code=2)[1]


async def test_attempts_come_in_order_with_notes_usage_and_trajectories(cli, model):
    cli.server.script = roles(add=[cell("print(6 * 7)"), reply("42")])
    tasks = [
        Task(id="sum", prompt="add", gold={"answer": 42}),
        {"prompt": "add", "check": "echo Use words.; false", "split": "Val", "group": 7},
    ]
    results = await evaluate(tasks, **model)
    assert [(each.task, each.score) for each in results] == [("sum", 1), ("2", 0)]
    assert results[1].note == "The check exited with 1. Use words."
    assert results[1].tags == {"split": "validation", "group": "7"}
    assert results[0].transcript == "Received: add\n\nCell:\nprint(6 * 7)\n\nOutput: 42\n\nAgent: 42"
    assert results.usage == results[0].usage + results[1].usage
    assert results.usage.output_tokens == sum(output for _, _, output in cli.server.billed)
    assert not any(cli.project.iterdir())

    broke = await evaluate(tasks, max_tokens=1, **model)
    assert (broke.out_of_budget, broke.score, len(broke)) == (True, None, 2)


class Lengths(Benchmark):
    def tasks(self):
        return [Task(id=str(n), prompt="go", gold={"length": n}) for n in range(3)]

    async def score(self, gold, response, grader):
        return Score(len(response) == gold["length"])


async def test_a_benchmark_object_resumes_in_its_folder(cli, model):
    cli.server.script = roles(go=reply("ab"))
    for _ in range(2):
        results = await evaluate(Lengths(), only=[1, 2], out="out", **model)
        assert ([each.score for each in results], len(cli.server.requests)) == ([0, 1], 2)


ROW = {"prompt": "go", "answer": 1}


@pytest.mark.parametrize(
    ("tasks", "options", "said"),
    [
        ([Task(id="a", prompt="go")], {}, "needs an `answer` or a `check`"),
        ([ROW | {"split": "exam"}], {}, "item 1: the split exam is not one of"),
        ([ROW | {"split": each, "group": "g"} for each in ("train", "test")], {}, "both train and test"),
        ([], {}, "has no tasks"),
        ([ROW], {"only": []}, "names no task"),
        ([ROW], {"lessons": "Say MAGIC."}, "no folder of lessons"),
        ([ROW], {"lessons": [{"kind": "skill", "content": "x"}]}, "Lesson 1 .* needs code"),
        ([ROW], {"lessons": [{"text": "x"}]}, "no field 'text'"),
        (Lengths(), {"options": {"size": 3}}, "made already"),
        ([ROW], {"max_step": 3}, "max_steps"),
    ],
)
async def test_bad_input_is_refused_before_anything_is_spent(cli, model, tasks, options, said):
    with pytest.raises(UsageError, match=said):
        await evaluate(tasks, **model, **options)
    assert not cli.server.requests
