from banyan.evals.grading import MAX_OUTPUT_CHARS, SandboxGrader
from support.lab import is_gone, pid_in, wait_until


async def test_a_graded_command_is_confined_bounded_and_has_no_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    (work := tmp_path / "work").mkdir()
    (gold := tmp_path / "gold").write_text("42")
    grader = SandboxGrader(hide=[gold])
    prying = f"exec 2>/dev/null; cat {gold}; echo $OPENAI_API_KEY; touch ../escaped made; wait; exit 3"
    assert await grader.run(prying, cwd=work) == (3, "\n")
    assert ((tmp_path / "escaped").exists(), (work / "made").exists()) == (False, True)
    assert await grader.run(f"cat {gold}", cwd=work, read=[gold]) == (0, "42")
    assert len((await grader.run("yes | head -c 5000000", cwd=work)).output) < MAX_OUTPUT_CHARS + 500
    await grader.run("sleep 600 & echo $! > pid", cwd=work)
    assert wait_until(lambda: is_gone(pid_in(work / "pid")))
    assert (await grader.run("sleep 600", cwd=work, timeout_s=0.1)).returncode is None
