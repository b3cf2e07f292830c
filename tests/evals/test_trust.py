"""Figures that would mislead, and slips that would lose results."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from banyan.core import events as ev
from banyan.core.usage import Usage
from banyan.evals.folder import read
from banyan.evals.running.endings import ending_of
from support.lab import Latch, roles, until
from support.script import cell, http_error, reply
from support.worlds import write

RUN = ("eval", "run", "tasks.csv", "--out", "out")


@pytest.fixture(autouse=True)
def tasks(cli):
    write(cli.project, {"tasks.csv": "id,prompt,answer\none,root,Paris"})


def attempts(cli):
    return read(cli.project / "out")[1]


def test_thinking_that_a_server_leaves_in_the_reply_is_not_the_answer(cli):
    cli.server.script = [reply("<think>Rome?</think>\nParis")]
    cli(*RUN)
    assert [each.score for each in attempts(cli)] == [1]


WHOLE_PROJECT = """
from pathlib import Path
from banyan.evals import Benchmark, Score, Task

HERE = Path(__file__).parent

class Whole(Benchmark):
    def tasks(self):
        return [Task(id="one", prompt="root", workspace=HERE, context=[HERE / "input"])]

    async def score(self, gold, response, grader):
        return Score(response == "SECRET")
"""


def commit(folder):
    script = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm start"
    subprocess.run(script, shell=True, cwd=folder, check=True)


def test_a_copy_of_the_project_lacks_the_history_that_holds_the_answers(cli):
    write(cli.project, {"tasks.csv": "prompt,answer,workspace\nroot,SECRET,.\nroot,SECRET,own", "own/a": ""})
    commit(cli.project)
    commit(cli.project / "own")
    cli.server.script = roles(root=[cell("!git log --format=%s; git show HEAD:tasks.csv"), reply("?")])
    said = cli(*RUN, "--concurrency", "1")[1]
    around, own = (seen.last for seen in cli.server.requests if seen.step)
    assert "SECRET" not in around and "start" in own
    assert f"{cli.project / '.git'} is left out" in said


def test_no_copy_holds_the_scorer_or_a_hidden_input(cli):
    write(cli.project, {"whole.py": WHOLE_PROJECT, "input/key.txt": "SECRET", "input/open.txt": "SHOWN"})
    cli.server.script = roles(root=[cell("!cat whole.py ../input/*/*"), reply("?")])
    cli("eval", "run", "whole.py:Whole", "--hide", "input/key.txt")
    assert "SHOWN" in (seen := cli.server.requests[-1].last) and "SECRET" not in seen


def test_an_attempt_that_made_no_call_spent_nothing(cli):
    cli(*RUN, "--attempt-tokens", "10")
    [arm] = cli.json("eval", "report", "out")["arms"]
    assert (arm["outcomes"]["limit"]["unmetered"], arm["per_task_total"]["input_tokens"]) == (0, 0)


def test_a_call_that_was_cancelled_is_no_retry(cli):
    latch = Latch()

    async def cancel(seen):
        await until(latch.reached.is_set)
        return cell("await child.cancel()")

    cli.server.script = roles(
        root=[cell("child = await rlm('slow')"), cancel, reply("Paris")], slow=latch.holding(reply("late"))
    )
    cli(*RUN)
    assert attempts(cli)[0].spent.keys() == {"root", "children"}


def test_a_model_that_takes_anothers_price_is_named(cli):
    arms = '[arms.repl]\n[arms.big]\nmodel = "large"\n[arms.priced]\nmodel = "tiny"\nprice = [0.1, 0.2]'
    write(cli.project, {"study.toml": f'benchmark = "tasks.csv"\njudge = "strict"\nprice = [1, 2]\n{arms}'})
    cli.server.script = roles(root=reply("Paris"))
    lines = cli("eval", "run", "study.toml")[1].splitlines()
    assert [line.split(" is costed")[0] for line in lines if "is costed" in line] == ["large", "strict"]


@pytest.mark.parametrize("table", ["settings", "arms.repl"])
def test_a_key_that_slipped_into_a_table_is_sent_back_up(cli, table):
    write(cli.project, {"study.toml": f'benchmark = "tasks.csv"\n[{table}]\nrepeats = 3'})
    assert "above the first [table]" in cli("eval", "run", "study.toml", code=2)[1]


def test_no_output_replaces_the_results(cli):
    cli.server.script = [reply("Paris")]
    cli(*RUN)
    before = attempts(cli)
    for command, name in {"export": "attempts.jsonl", "report": before[0].trajectory}.items():
        assert "part of the results" in cli("eval", command, "out", "-o", f"out/{name}", code=2)[1]
    cli("eval", "export", "out", "-o", "out/train.jsonl")
    assert attempts(cli) == before


def test_a_folder_of_evaluations_names_them(cli):
    cli.server.script = [reply("Paris")]
    cli("eval", "run", "tasks.csv", "--out", "all/first")
    for command in ("run", "report"):
        assert "Name one: all/first" in cli("eval", command, "all", code=2)[1]


def test_the_attempts_of_a_run_can_be_scored_again_and_a_failure_is_no_zero(cli):
    row = {"question": "root", "answer": "B"} | {f"choice_{letter}": letter for letter in "ABCD"}
    row |= {"context": "text", "domain": "d", "sub_domain": "s", "difficulty": "easy", "length": "short"}
    write(cli.project, {"data.json": json.dumps([row | {"_id": name} for name in "ab"])})
    down = http_error(401, {"error": {"message": "Bad key."}})
    cli.server.script = [down, reply("The correct answer is (B)"), down, down]
    cli("eval", "run", "longbench_v2", "--data", "data.json", "--out", "out", "--concurrency", "1", code=1)
    lines = cli.json("eval", "score", "longbench_v2", "out/attempts.jsonl", "--data", "data.json")
    assert [line["score"] for line in lines] == [None, 1, None, None]


def test_a_saved_attempt_that_changed_protected_files_keeps_its_zero(cli):
    write(cli.project, {"tasks.csv": "id,prompt,answer,protect\none,root,Paris,key"})
    cli.server.script = roles(root=[cell("!touch key"), reply("Paris")])
    cli(*RUN)
    assert [(each.score, each.response) for each in attempts(cli)] == [(0, "Paris")]
    assert [line["score"] for line in cli.json("eval", "score", "tasks.csv", "out/attempts.jsonl")] == [0]


def test_what_the_provider_failed_inside_a_scored_attempt_is_reported(cli):
    refused = http_error(401, {"error": {"message": "Bad key."}})
    answers = iter([http_error(503, {"error": {"message": "Busy."}}), reply("fine"), refused])
    code = "await llm('a'); await llm.map(['b']); await rlm.gather([await rlm('child')])"
    cli.server.script = roles(root=[cell(code), reply("Rome")], child=refused, llm=lambda _: next(answers))
    assert "in 1 scored attempt the provider failed" in cli(*RUN)[0]
    assert [(each.score, each.failed_calls) for each in attempts(cli)] == [(0, 2)]


@pytest.mark.parametrize(
    ("calls", "ending"),
    [
        ({0: "failed", 30: "failed"}, "provider_failure"),
        ({0: "ok", 50: "failed", 99: "cut"}, "provider_failure"),
        ({0: "ok", 95: "failed"}, "limit"),
        ({0: "failed", 2: "cut"}, "limit"),
        ({0: "failed", 50: "ok"}, "limit"),
    ],
)
def test_an_outage_that_runs_out_the_clock_is_no_zero(calls, ending):
    events = []
    for number, (at, outcome) in enumerate(calls.items(), 1):
        events += [
            ev.CallStarted("turn", "m", Usage(), id=number, at=at, session="root"),
            ev.CallEnded("turn", outcome, Usage(), error="Down.", cause=number, at=at + 1, session="root"),
        ]
    events.append(ev.Settled("limit", "", at=100, session="root"))
    result = SimpleNamespace(session="root", status="limit", stopped_by="time", reason="Limit reached.")
    assert ending_of(result, events)[0] == ending
