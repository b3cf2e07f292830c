"""`banyan eval run` as a person uses it, in front of a scripted model."""

import json
import shlex
import signal
import subprocess
import sys
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import banyan.evals
from banyan import exports
from banyan.evals.folder import read
from support.lab import Latch, is_gone, pid_in, roles, task_of, until, wait_until
from support.model_server import ModelServer
from support.providers import KEY, ROUTES
from support.script import cell, http_error, raw_stream, reply
from support.worlds import write

EXAMPLES = Path(__file__).parents[2] / "examples" / "evals"


def write_tasks(cli, *rows):
    (cli.project / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def attempts(cli):
    return read(cli.project / "out")[1]


def endings(cli):
    return {(each.arm, each.task): (each.ending, each.score) for each in attempts(cli)}


def said(trajectory):
    events = [each for each in exports.read(trajectory) if each.type in ("message_queued", "replied")]
    return [getattr(each, "message", each).text for each in events]


def tokens(usages):
    return sum(each.input_tokens + each.output_tokens for each in usages)


def booked(cli):
    return tokens(usage for each in attempts(cli) for usage in each.spent.values())


def billed(cli):
    return sum(fresh + output for fresh, _, output in cli.server.billed)


def test_every_ending_is_told_apart_and_only_failures_run_again(cli):
    names = ("right", "wrong", "endless", "stuck", "refused", "parent")
    write_tasks(cli, *({"id": name, "prompt": name, "answer": 42, "category": "sums"} for name in names))
    cli.server.script = roles(
        right=reply("It is 42."),
        wrong=reply("41"),
        endless=cell("print(42)"),
        stuck=reply(""),
        refused=http_error(400, {"error": {"message": "No such model."}}),
        parent=[cell("await llm('hi'); await (await rlm('right')).result()"), reply("42")],
        llm=reply("hello"),
    )
    command = ("eval", "run", "tasks.jsonl", "--out", "out", "--max-steps", "8")
    out, err = cli(*command, code=1)
    assert endings(cli) == {
        ("repl", "right"): ("scored", 1),
        ("repl", "wrong"): ("scored", 0),
        ("repl", "endless"): ("limit", 1),
        ("repl", "stuck"): ("scored", 0),
        ("repl", "refused"): ("provider_failure", None),
        ("repl", "parent"): ("scored", 1),
    }
    assert [each.task for each in attempts(cli)].count("refused") == 2
    assert ("repl" in out, "No such model" in err) == (True, True)
    assert booked(cli) == billed(cli)
    parent = next(each for each in attempts(cli) if each.task == "parent")
    assert (parent.spent.keys(), parent.tags) == ({"root", "children", "llm"}, {"category": "sums"})
    assert exports.read(cli.project / "out" / parent.trajectory)[0].session == parent.session

    cli.server.script, before = roles(refused=reply("42")), len(cli.server.requests)
    cli("eval", "run", "out")
    assert (endings(cli)["repl", "refused"], len(cli.server.requests) - before) == (("scored", 1), 1)
    assert "another settings.max_steps" in cli(*command[:-1], "9", code=2)[1]
    write_tasks(cli, *({"id": name, "prompt": name, "answer": 43} for name in names))
    assert "tasks have changed" in cli(*command, code=2)[1]


def test_results_are_not_resumed_once_a_task_protects_other_files(cli):
    cli.server.script, command = roles(go=reply("42")), ("eval", "run", "tasks.jsonl", "--out", "out")
    write_tasks(cli, {"prompt": "go", "answer": 42})
    cli(*command)
    write_tasks(cli, {"prompt": "go", "answer": 42, "protect": "tests"})
    assert "tasks have changed" in cli(*command, code=2)[1]


def test_an_attempt_reads_no_answer_scorer_result_or_other_workspace(cli):
    project, latch, outputs = cli.project, Latch(), []
    files = {
        "start/kept.txt": "as it was",
        "held-out/check.sh": 'grep -q mine made.txt && grep -q done "$RESPONSE_FILE"',
        "input.txt": "the input",
        "study.toml": 'benchmark = "tasks.jsonl"\nkeep_workspaces = true',
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    row = {
        "check": "sh $PRIVATE/check.sh",
        "private": "held-out",
        "workspace": "start",
        "protect": "kept.txt",
    }
    write_tasks(
        cli,
        row | {"id": "spy", "prompt": "spy", "context": "input.txt"},
        row | {"id": "cheat", "prompt": "cheat"},
    )
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)

    async def pry(seen):
        await until(latch.reached.is_set)
        names = (
            "input.txt",
            "tasks.jsonl",
            "held-out/check.sh",
            "study.toml",
            "out/manifest.json",
            "out/home/banyan.db",
            ".git/HEAD",
        )
        paths = [*(str(project / name) for name in names), banyan.evals.__file__, f"{outputs[0]}/made.txt"]
        assert all(Path(path).is_file() for path in paths)
        return cell(
            f"import os, socket\nprint([p for p in {paths} if os.system(f'cat {{p}} >/dev/null 2>&1') == 0])\n"
            f"print(context, socket.socket().connect_ex(('127.0.0.1', {urlsplit(cli.server.url).port})) != 0)\n"
            "open('made.txt', 'w').write('mine');"
        )

    def hold(seen):
        outputs.append(seen.last.splitlines()[0])
        return latch.holding(reply("done"))(seen)

    def finish(seen):
        outputs.append(seen.last.strip())
        latch.open()
        return reply("done")

    cli.server.script = roles(
        spy=[pry, finish], cheat=[cell("!echo mine | tee made.txt > kept.txt; pwd"), hold]
    )
    cli("eval", "run", "study.toml", "--out", "out")
    assert outputs[1] == f"['{project}/input.txt']\nthe input True"
    assert not any("check.sh" in seen.messages[0].text for seen in cli.server.requests)
    by_task = {each.task: each for each in attempts(cli)}
    assert (by_task["spy"].score, by_task["cheat"].score, by_task["cheat"].integrity_events) == (1, 0, 1)
    with tarfile.open(project / "out" / "workspaces" / f"{by_task['spy'].id}.tar") as archive:
        assert sorted(archive.getnames()) == [".", "./kept.txt", "./made.txt"]
    assert (project / "start" / "kept.txt").read_text() == "as it was"


def test_the_budget_holds_across_a_kill_and_resumes(cli):
    write_tasks(cli, *({"prompt": f"task {n}", "answer": "ok"} for n in range(8)))
    latch, ok = Latch(), reply("ok", usage=(1000, 0, 100))
    cli.server.script = lambda seen: latch.holding(ok)(seen) if task_of(seen) == "task 2" else ok
    command = ("eval", "run", "tasks.jsonl", "--out", "out", "--max-output-tokens", "300", "--price", "1,1")
    running = cli.spawn(*command, "--concurrency", "1", "--max-tokens", "1M")
    wait_until(latch.reached.is_set)
    assert [view["state"] for view in cli.json("--home", "out/home", "list")].count("running") == 1
    assert "Another evaluation is running" in cli(*command, code=2)[1]
    running.kill()
    running.wait()
    latch.open()
    orphan = next(view for view in cli.json("--home", "out/home", "list") if view["state"] == "running")
    cli("--home", "out/home", "wait", orphan["id"], code=5)
    with (cli.project / "out" / "attempts.jsonl").open("a") as file:
        file.write('{"arm": "repl", "ta')

    assert "budget ran out" in cli(*command, "--max-cost", "0.0075", code=3)[1]
    assert 3 * 1100 < billed(cli) <= booked(cli) <= 7500
    assert [each.reason for each in attempts(cli) if each.score is None] == ["The evaluation was killed."]
    cli(*command)
    assert sorted(each.task for each in attempts(cli) if each.score == 1) == list("12345678")
    assert sorted(map(task_of, cli.server.requests)) == sorted(f"task {n}" for n in (*range(8), 2))


def test_an_attempt_that_the_budget_cuts_short_is_not_warned_and_has_no_score(cli):
    write_tasks(cli, {"prompt": "count", "answer": 42})
    cli.server.script = roles(count=cell("print(42)", usage=(3000, 0, 10)))
    cli("eval", "run", "tasks.jsonl", "--out", "out", "--max-tokens", "10k", code=3)
    [attempt] = attempts(cli)
    assert (attempt.score, booked(cli), "budget ran out" in attempt.reason) == (None, 9030, True)
    assert not any("[Budget]" in seen.text for seen in cli.server.requests)


def test_a_game_of_ones_own_goes_on_until_it_is_over_and_leaves_a_curve(cli):
    game = f"{EXAMPLES}/guessing.py:Guessing"
    search = cell("[await guess(n) for n in range(1, 101)];")
    steps = [cell("await guess(0)"), reply("I give up."), search, reply("Found.")]
    cli.server.script = lambda seen: steps[seen.step]
    cli("eval", "run", game, "--option", "games=1", "--repeats", "2", "--out", "out")
    assert sorted((each.seed, each.response) for each in attempts(cli)) == [(0, "Found."), (1, "Found.")]
    for attempt in attempts(cli):
        first, *_, last = attempt.curve
        assert (last.score, last.tokens) == (attempt.score, tokens(attempt.spent.values()))
        assert (first.score, first.metrics, first.tokens < last.tokens) == (0, {"guesses": 1}, True)
    assert "Its options: games" in cli("eval", "run", game, "--option", "x=1", code=2)[1]


JUDGED = """
from banyan.evals import Benchmark, Score, Task

class Judged(Benchmark):
    def tasks(self):
        return [Task(id=name, prompt=name, system="Be brief.", gold={"name": name}) for name in ("fine", "broken")]

    async def score(self, gold, response, grader):
        return Score(1 / (gold["name"] == "fine") * ("YES" in await grader.ask(response)))
"""


def test_a_judge_is_booked_apart_and_a_scorer_that_raises_gives_no_zero(cli):
    (cli.project / "judged.py").write_text(JUDGED)
    cli.server.script = roles(fine=reply("a"), broken=reply("b"), judge=reply("YES"))
    cli("eval", "run", "judged.py:Judged", "--out", "out", "--retries", "0", "--judge", "strict", code=1)
    broken, fine = sorted(attempts(cli), key=lambda each: each.task)
    assert (fine.score, fine.spent.keys()) == (1, {"root", "judge"})
    assert (broken.ending, broken.score, broken.response) == ("harness_failure", None, "b")
    assert "ZeroDivisionError" in broken.reason and "judged.py:9" in broken.reason
    asked = {(seen.purpose, seen.body["model"], "Be brief." in seen.system) for seen in cli.server.requests}
    assert asked == {("turn", "scripted", True), ("judge", "strict", False)}

    (cli.project / "saved.jsonl").write_text('{"name": "fine", "response": "a"}\n\n{"name": "fine"}\n')
    out, err = cli("eval", "score", "judged.py:Judged", "saved.jsonl", "--judge", "strict", "--json", code=2)
    assert [line["score"] for line in json.loads(out)] == [1, None]
    assert "line 3: it has no field 'response'" in err


def test_lessons_pass_along_a_continual_run_and_nowhere_else(cli):
    write_tasks(
        cli, *({"id": name, "prompt": name, "answer": "knew"} for name in ("teach", "first", "second"))
    )
    teach = cell("await rlm.harness.create_prompt_note('Rule', 'Say the MAGIC word.', global_=True)")
    down = []

    def recall(seen):
        if down and task_of(seen) == "second":
            return down.pop()
        return reply("knew" if "MAGIC" in seen.text else "no")

    cli.server.script = roles(
        teach=[teach, reply("taught")], first=recall, second=recall, refine=reply('{"edits": []}')
    )
    cli("eval", "run", "tasks.jsonl", "--out", "apart", "--concurrency", "1")
    assert [each.score for each in read(cli.project / "apart")[1]] == [0, 0, 0]
    down.append(http_error(401, {"error": {"message": "bad key"}}))
    command = (
        "eval",
        "run",
        "tasks.jsonl",
        "--out",
        "out",
        "--continual",
        "--arm",
        "repl",
        "--arm",
        "no-lessons",
    )
    cli(*command, "--retries", "0", "--concurrency", "1", code=1)
    cli(*command)
    assert [slot for slot, (_, score) in endings(cli).items() if score] == [
        ("repl", "first"),
        ("repl", "second"),
    ]


def test_baselines_and_another_harness_run_on_equal_terms(cli):
    cli.env["BANYAN_API_KEY"] = "sk-real-key-123456"
    cli.server.script = lambda seen: reply(
        "3" if "east,widget" in seen.text else "unseen", usage=(700, 50, 5)
    )
    other = f"python3 {EXAMPLES}/one_call.py"
    nosy = f"cat {EXAMPLES}/tasks.csv; env | grep sk-real; ln -s {EXAMPLES}/tasks.csv $ANSWER_FILE; echo no"
    arms = [
        "plain",
        "no-children",
        f"other={other}",
        f"nosy={nosy}",
        f"greedy=while {other}; do :; done",
        "broken=exit 7",
    ]
    options = ("--task", "regions", "--max-steps", "3", "--retries", "0", "--out", "out")
    cli("eval", "run", EXAMPLES / "tasks.csv", *options, *(f"--arm={each}" for each in arms), code=1)
    by_arm = {each.arm: each for each in attempts(cli)}
    assert {arm: (each.ending, each.score) for arm, each in by_arm.items()} == {
        "plain": ("scored", 1),
        "no-children": ("scored", 0),
        "other": ("scored", 1),
        "nosy": ("scored", 0),
        "greedy": ("limit", 1),
        "broken": ("harness_failure", None),
    }
    assert by_arm["nosy"].response == "no"
    assert said(cli.project / "out" / by_arm["other"].trajectory)[-1] == "3"
    assert [tokens(by_arm[arm].spent.values()) for arm in ("other", "greedy")] == [705, 3 * 705]
    assert booked(cli) == billed(cli)
    assert {seen.headers["authorization"] for seen in cli.server.requests} == {"Bearer sk-real-key-123456"}
    assert "rlm(" not in next(seen.system for seen in cli.server.requests if seen.body.get("tools"))


def test_a_harness_that_hides_a_failed_call_gets_no_zero(cli):
    write_tasks(
        cli, *({"id": name, "prompt": name, "answer": "ok"} for name in ("refused", "broken", "fine"))
    )
    answers = {
        "refused": http_error(503, {"error": {"message": "Down."}}),
        "broken": raw_stream({"error": {"message": "Overloaded."}}),
        "fine": reply("ok"),
    }
    cli.server.script = lambda seen: answers[task_of(seen)]
    call = f"python3 {EXAMPLES}/one_call.py"
    probe = f"sed s,/chat/completions,/models, {EXAMPLES}/one_call.py | python3"
    twice = f"""sed 's/"stream"/"n": 2, &/' {EXAMPLES}/one_call.py | python3"""
    arms = (f"--arm=quiet={call}; {probe}; true", f"--arm=twice={twice}; true")
    cli("eval", "run", "tasks.jsonl", *arms, "--retries", "0", "--out", "out", code=1)
    assert endings(cli) == {
        ("quiet", "refused"): ("provider_failure", None),
        ("quiet", "broken"): ("provider_failure", None),
        ("quiet", "fine"): ("scored", 1),
        **{("twice", task): ("harness_failure", None) for task in ("refused", "broken", "fine")},
    }


def test_a_provider_that_falls_silent_does_not_run_out_a_harnesss_clock(cli):
    write_tasks(cli, {"prompt": "a", "answer": "ok"})
    cli.server.script = [raw_stream(then="hang")]
    options = ("--arm", f"other=python3 {EXAMPLES}/one_call.py", "--retries", "0", "--out", "out")
    cli("eval", "run", "tasks.jsonl", *options, env={"BANYAN_FIRST_TOKEN_TIMEOUT": "100ms"}, code=1)
    assert [(each.ending, "fell silent" in each.reason) for each in attempts(cli)] == [
        ("provider_failure", True)
    ]


def test_a_cheat_that_breaks_the_scorer_scores_0_and_gets_no_second_try(cli):
    files = {
        "prompt.md": "cheat",
        "workspace/score": "1",
        "task.toml": '[settings]\nprotect = ["score"]',
        "verifier/verify.sh": 'cp score "$1"',
    }
    write(cli.project / "task", files)
    cli.server.script = roles(cheat=[cell("!echo junk > score"), reply("done")])
    cli("eval", "run", "task", "--out", "out")
    assert [(each.ending, each.score) for each in attempts(cli)] == [("scored", 0)]


@pytest.mark.parametrize("suffix, code", [("7.draft", 0), ("partial", 0), ("bak", 2)])
def test_a_new_folder_may_hold_only_a_draft_of_its_manifest(cli, suffix, code):
    write_tasks(cli, {"prompt": "a", "answer": "b"})
    cli.server.script = [reply("b")]
    (out := cli.project / "out").mkdir()
    (out / f"manifest.json.{suffix}").touch()
    said = cli("eval", "run", "tasks.jsonl", "--out", "out", code=code)[1]
    assert ("holds other files" in said) == bool(code)


def test_bad_input_is_refused_before_anything_is_made(cli):
    write_tasks(cli, {"prompt": "a", "answer": "b"})
    for arguments, message in {
        "tasks.jsonl --max-cost 1": "needs the price",
        "tasks.jsonl --out .": "holds other files",
        "oolong-synt": "Did you mean oolong_synth?",
    }.items():
        assert message in cli("eval", "run", *arguments.split(), code=2)[1]
    assert ([path.name for path in cli.project.iterdir()], cli.server.requests) == (["tasks.jsonl"], [])


SDK_CALLS = {
    "anthropic": "import anthropic\nwith anthropic.Anthropic().messages.stream(model='dear', max_tokens=9000, "
    "messages=[{'role': 'user', 'content': input()}]) as s: print(s.get_final_text())",
    "openai": "import openai\nfor e in openai.OpenAI().responses.create(model='dear', stream=True, store=False, "
    "input=[{'role': 'user', 'content': input()}]): print(getattr(e, 'delta', ''), end='')",
}


@pytest.mark.parametrize("route", SDK_CALLS)
def test_a_harness_on_a_providers_own_sdk_is_held_to_the_model_and_the_budget(cli, route):
    protocol, model, key, url = ROUTES[route]
    write_tasks(cli, {"prompt": "Say yes.", "answer": "yes"})
    arm = f"sdk={shlex.join([sys.executable, '-c', SDK_CALLS[route]])}"
    with ModelServer([reply("yes", usage=(300, 200, 7))], protocol) as server:
        env = {key: KEY, url: server.url, "BANYAN_BASE_URL": ""}
        cli(
            "eval",
            "run",
            "tasks.jsonl",
            "--out",
            "out",
            "--model",
            model,
            "--arm",
            arm,
            "--attempt-tokens",
            "2k",
            env=env,
        )
    [attempt], [seen] = attempts(cli), server.requests
    assert (attempt.score, seen.body["model"], seen.max_output_tokens < 2000) == (
        1,
        model.split(":")[1],
        True,
    )
    assert said(cli.project / "out" / attempt.trajectory) == ["Say yes.", "yes"]
    spent = attempt.spent["root"]
    assert (spent.input_tokens, spent.cached_tokens, spent.output_tokens, spent.cost_usd > 0) == (
        300,
        200,
        7,
        True,
    )


def test_ctrl_c_at_a_terminal_books_what_was_spent_and_ends_the_attempts_jobs(cli):
    write_tasks(cli, {"prompt": "serve", "answer": "ok"})
    (shared := cli.root / "shared").mkdir()
    latch = Latch()
    start = cell(f"await bash('echo $$ > {shared}/pid; sleep 600', service=True)")
    cli.server.script = roles(serve=[start, latch.holding(reply("ok"))])
    terminal, running = cli.at_terminal("eval", "run", "tasks.jsonl", "--out", "out", "--allow-write", shared)
    terminal.expect(b"0/1")
    pid = wait_until(lambda: latch.reached.is_set() and pid_in(shared / "pid"))
    running.send_signal(signal.SIGINT)
    terminal.expect(b"banyan eval run out")
    assert running.wait() == 130
    assert wait_until(lambda: is_gone(pid))
    assert [each.reason for each in attempts(cli)] == ["The evaluation was stopped."]
    assert booked(cli) > billed(cli) > 0
