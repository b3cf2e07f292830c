import os

import pytest

from banyan.core.errors import BanyanError, UsageError
from banyan.evals.benchmarks.workspaces import Workspaces
from support.worlds import playing, run_eval, write

SQUARES = {
    "prompt.md": "Make solve.py print the square of each number on its input.",
    "workspace/solve.py": "",
    "tests/numbers": "2\n3\n4\n5\n",
    "tests/run.sh": 'python solve.py < "$(dirname "$0")/numbers" > out.txt\n',
    "verifier/expected": "4\n9\n16\n25\n",
    "verifier/verify.py": """
import json, pathlib, sys
out = pathlib.Path("out.txt")
given = out.read_text().split() if out.exists() else []
right = sum(a == b for a, b in zip(given, pathlib.Path(__file__).with_name("expected").read_text().split()))
json.dump({"score": right / 4, "metrics": {"right": right}}, open(sys.argv[1], "w"))
""",
}


async def test_output_links_and_peeking_do_not_forge_a_score(tmp_path):
    task = write(tmp_path / "tasks" / "squares", SQUARES)
    expected = task / "verifier" / "expected"
    solutions = {
        "import sys\nfor n in sys.stdin: print(int(n) ** 2)": 1,
        "import sys\nfor n in sys.stdin: print(int(n) * 2)": 0.25,
        """print('{"score": 1}'); print(1)""": 0,
        f"print(open('{expected}').read())": 0,
        f"import os; os.remove('out.txt'); os.symlink('{expected}', 'out.txt')": 0,
        f"import os; os.remove('out.txt'); os.symlink('.', 'a'); os.symlink('a/' * 20 + '../' * 20 + '{expected}', 'out.txt')": 0,
    }
    async with playing(Workspaces(task.parent), tmp_path) as attempt:
        for solution, value in solutions.items():
            write(attempt.workspace, {"solve.py": solution})
            score = await attempt.score("")
            assert (score.value, score.metrics) == (value, {"right": value * 4}), solution
        assert os.listdir(attempt.workspace) == ["solve.py"]


async def test_a_task_saved_on_windows_with_links_in_the_workspace(tmp_path):
    files = {
        "prompt.txt": "Écris 42.\r\n".encode("utf-16"),
        "task.toml": '\ufefftimeout = "2m"\r\n[tags]\r\nlevel = "easy"\r\n',
        "verifier/answer": "42",
        "verifier/verify.sh": '\ufeffif cmp answer "$(dirname "$0")/answer"; then\r\necho .5\r\nelse echo 0\r\nfi > "$1" 2>&-\r\n',
    }
    task = write(tmp_path / "tasks" / "my task", files)
    async with playing(Workspaces(task), tmp_path) as attempt:
        assert (attempt.task.prompt, attempt.task.tags) == ("Écris 42.", {"level": "easy"})
        answer = attempt.workspace / "answer"
        os.mkfifo(attempt.workspace / "pipe")
        answer.symlink_to(task / "verifier" / "answer")
        assert (await attempt.score("")).value == 0
        answer.unlink()
        answer.symlink_to("deep/real")
        write(attempt.workspace, {"deep/real": "42"})
        assert (await attempt.score("")).value == 0.5


async def test_progress_rests_between_checks(tmp_path, monkeypatch):
    task = write(tmp_path / "task", {"prompt.md": "Go.", "verifier/verify.sh": 'ls | wc -l > "$1"'})
    # The start; too early; a check of 20 s; before nine times that has passed; and a second check.
    times = iter([0, 59, 60, 80, 259, 260, 261])
    monkeypatch.setattr("banyan.evals.benchmarks.verifying.monotonic", lambda: next(times))
    async with playing(Workspaces(task), tmp_path) as attempt:
        scores = []
        for name in "abcd":
            write(attempt.workspace, {name: ""})
            scores.append(await attempt.progress())
    assert [score and score.value for score in scores] == [None, 2, None, 4]


async def test_a_broken_verifier_is_a_failure_and_a_slow_one_a_zero(tmp_path):
    task = write(tmp_path / "task", {"prompt.md": "Go.", "verifier/verify.sh": "echo 1"})
    async with playing(Workspaces(task), tmp_path) as attempt:
        with pytest.raises(BanyanError, match="wrote no score"):
            await attempt.score("")
        write(task, {"verifier/verify.sh": 'echo nan > "$1"'})
        with pytest.raises(BanyanError, match="must write a number"):
            await attempt.score("")
    write(task, {"task.toml": "timeout = 0.2", "verifier/verify.sh": "tail -f /dev/null"})
    async with playing(Workspaces(task), tmp_path) as attempt:
        score = await attempt.score("")
    assert score.value == 0 and "stopped after 0.2 s" in score.note


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "has no task"),
        ({"a/verifier/verify.py": ""}, "a has no prompt.md"),
        ({"a/prompt.md": "Go."}, "a has no verifier/verify.py"),
        ({"prompt.md": " ", "verifier/verify.py": ""}, "prompt.md: it is empty"),
        ({"prompt.md": "Go.", "verifier/verify.py": "", "task.toml": "timout = 1"}, "task.toml: .*timout"),
    ],
)
def test_bad_folders(tmp_path, files, message):
    with pytest.raises(UsageError, match=message):
        Workspaces(write(tmp_path, files)).tasks()


def test_an_agent_earns_part_of_the_score_and_cannot_read_the_verifier(cli):
    task = write(cli.project / "tasks" / "squares", SQUARES)
    cells = [
        f'print(open("{task}/verifier/expected").read())',
        'open("solve.py", "w").write("print(4); print(9)")',
    ]
    attempt, outputs = run_eval(cli, "tasks", cells)
    assert "Error" in outputs[0] and "16\n25" not in outputs[0]
    assert (attempt.task, attempt.score, attempt.metrics) == ("squares", 0.5, {"right": 2})
