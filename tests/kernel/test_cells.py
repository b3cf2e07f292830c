import asyncio
import json
import re
from pathlib import Path

import pytest

from banyan.core.errors import KernelError
from banyan.kernel import output

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_variables_outlive_their_cell_and_the_last_value_is_shown(repl):
    assert await repl.ok("n = 6") == ""
    assert await repl.ok("await asyncio.sleep(0)\nprint('a')\nn * 7") == "a\n42"
    assert await repl.ok("n;") == ""
    assert await repl.ok("") == ""
    assert await repl.ok("import decimal\ndecimal.getcontext().prec = 3") == ""
    assert await repl.ok("str(decimal.Decimal(1) / 3)") == "'0.333'"


async def test_ipython_syntax_works(repl):
    (repl.project / "sub").mkdir()
    assert await repl.ok("%cd -q sub\nimport os\nos.path.basename(os.getcwd())") == "'sub'"
    assert "sub" in await repl.ok("pwd")
    assert await repl.ok("  x = 1\n  x") == "1"
    assert "Wall time" in await repl.ok("%%time\ny = 2")
    assert await repl.ok("%%capture seen\nprint(y)\n!echo 3") == ""
    assert await repl.ok("display(seen.stdout)") == "'2\\n3\\n'"
    assert "UsageError: Line magic" in (await repl.run("%nonsense")).output
    assert await repl.ok("get_ipython().Completer.use_jedi = False") == ""  # As some libraries do on import.


async def test_a_doctest_inside_a_cell_is_left_alone(repl):
    await repl.ok("%%writefile demo.txt\n>>> 1\n... 2")
    assert (repl.project / "demo.txt").read_text() == ">>> 1\n... 2\n"
    assert await repl.ok("'''\n>>> 1\n!ls'''") == r"'\n>>> 1\n!ls'"


async def test_all_kinds_of_output_come_in_order_as_plain_text(repl):
    code = r"""
import ctypes, os, subprocess, sys
print("python", end=" ")
print("stderr", file=sys.stderr)
ctypes.CDLL(None).printf(b"c\n")
subprocess.run(["echo", "child"])
sys.stdout.buffer.write(b"\x1b[31mred\x1b[0m \xff\r\n10%\r100%\n")
print("\ud800")
"""
    expected = "python stderr\nc\nchild\nred \ufffd\n100%\n\\ud800"
    assert await repl.ok(code) == expected
    assert "child" in "".join(repl.live)


async def test_tracebacks_are_short_and_hold_no_harness_frames(repl):
    await repl.ok("def f():\n    return 1 / 0")
    outcome = await repl.run("f()")
    assert outcome.status == "error"
    assert outcome.output.splitlines() == [
        "Traceback (most recent call last):",
        '  File "<cell 2>", line 1, in <module>',
        "    f()",
        '  File "<cell 1>", line 2, in f',
        "    return 1 / 0",
        "ZeroDivisionError: division by zero",
    ]
    for code in ("def a(): b()\ndef b(): a()\na()", "def f(:", "await edit('no', 'a', 'b')", "x = '\0'"):
        outcome = await repl.run(code)
        assert outcome.status == "error"
        assert "guest" not in outcome.output and "IPython" not in outcome.output
        assert len(outcome.output.splitlines()) < 24


async def test_shown_values_and_failed_frames_are_not_kept_alive(repl):
    await repl.ok("import gc, weakref\nclass A: pass\na = A()\nref = weakref.ref(a)\na")
    await repl.run("def f(value): 1 / 0\nf(a)")
    assert await repl.ok("del a\ngc.collect()\nref() is None, 'Out' in globals()") == "(True, False)"


async def test_asyncio_run_fails_with_a_hint(repl):
    assert "await main()" in (await repl.run("asyncio.run(asyncio.sleep(0))")).output


async def test_help_prints_plain_text(repl):
    text = await repl.ok("help(bash)")
    assert "background=True" in text and "\b" not in text


@pytest.mark.parametrize("code", ["exit()", "import sys; sys.exit(2)", "raise KeyboardInterrupt"])
async def test_exiting_ends_only_the_cell(repl, code):
    assert (await repl.run(f"x = 1\n{code}")).status == "error"
    assert await repl.ok("x") == "1"


@pytest.mark.parametrize(
    "code", ["sys.stdout.close()", "sys.stdout = None", "os.close(1); os.close(2)", "sys.stdout.detach()"]
)
async def test_a_broken_stdout_is_repaired(repl, code):
    assert await repl.ok(f"import os, sys\n{code}\n'value'") == "'value'"
    assert await repl.ok("print('back')") == "back"


async def test_fork_and_multiprocessing_work(repl):
    code = """
import multiprocessing, os
def square(n):
    return n * n
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(square, range(4)))
if pid := os.fork():
    os.waitpid(pid, 0)
print("parent" if pid else "child")
"""
    assert await repl.ok(code) == "[0, 1, 4, 9]\nchild\nparent"
    assert await repl.ok("1") == "1"


async def test_input_fails_at_once(repl):
    assert "stdin is closed" in (await repl.run("input()")).output


@pytest.mark.parametrize(
    "hang",
    [
        "while True: pass",
        "await asyncio.Event().wait()",
        "import threading; lock = threading.Lock(); lock.acquire(); lock.acquire()",
        "import re; re.match('(a+)+$', 'a' * 99 + 'b')",
        "async def spin():\n    while True: pass\nawait asyncio.gather(spin())",
    ],
)
async def test_a_hang_times_out_with_partial_output(repl, hang):
    outcome = await repl.run(f"x = 1\nprint('so far')\n{hang}", timeout_s=1)
    assert outcome.status == "timeout"
    assert outcome.output.startswith("so far\n") and "timed out after 1 s" in outcome.output
    assert await repl.ok("x") == "1"


async def test_a_cell_that_ignores_interrupts_is_killed(own_repl):
    repl = await own_repl(grace_s=0.1)
    outcome = await repl.run("import itertools\nprint('so far')\nsum(itertools.repeat(1))", timeout_s=1)
    assert outcome.status == "timeout" and not repl.kernel.alive
    assert "so far" in outcome.output and "killed" in outcome.output


async def test_an_interrupt_or_a_cancelled_caller_stops_the_cell(repl, until):
    running = asyncio.create_task(repl.run("x = 1\nprint('first')\nwhile True: pass"))
    await until(lambda: "first" in "".join(repl.live))
    repl.kernel.interrupt()
    assert (await running).status == "interrupted"
    running = asyncio.create_task(repl.run("print('second')\nawait asyncio.Event().wait()"))
    await until(lambda: "second" in "".join(repl.live))
    running.cancel()
    assert await repl.ok("x") == "1"


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(3)", "exit code 3"),
        ("import ctypes; ctypes.string_at(0)", "signal SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "signal SIGKILL"),
    ],
)
async def test_death_is_reported_with_its_cause(repl, code, cause):
    outcome = await repl.run(f"import os\nos.system('sleep 1000 &')\nprint('so far')\n{code}")
    assert (outcome.status, repl.kernel.death) == ("died", cause)
    assert "so far" in outcome.output and cause in outcome.output
    assert (await repl.run("1")).status == "died"
    with pytest.raises(KernelError):
        await repl.kernel.variables()


@pytest.mark.parametrize("garbage", ["os.urandom(1000)", "b'\\x89BYN' + b'\\xff' * 100"])
async def test_garbage_on_every_descriptor_harms_only_that_kernel(repl, garbage):
    code = f"""
import contextlib, os
for fd in range(64):
    with contextlib.suppress(OSError):
        os.write(fd, {garbage})
"""
    outcome = await repl.run(code)
    assert outcome.status == "died" and "channel" in repl.kernel.death
    outcome.output.encode()
    await repl.start()
    assert (await repl.run("import os; os.closerange(0, 64)")).status == "died"
    await repl.start()
    assert await repl.ok("1") == "1"


async def test_long_output_shows_head_and_tail_and_the_rest_can_be_read(repl):
    text = await repl.ok("print('\\n'.join(map(str, range(50_000))))", max_chars=500)
    assert text.startswith("0\n1\n") and text.endswith("49999") and len(text) < 800
    reach = re.search(r"[\d,]+ characters omitted; all of it is in (open.*read\(\))", text)[1]
    assert await repl.ok(f"len({reach}.split())") == "50000"


@pytest.mark.at_home("It patches this process.")
async def test_endless_output_is_bounded_in_memory_on_disk_and_live(repl, monkeypatch):
    monkeypatch.setattr(output, "CELL_KEPT_BYTES", 100_000)
    monkeypatch.setattr(output, "MAX_FOLDER_BYTES", 500_000)
    await repl.start()
    for _ in range(4):
        text = await repl.ok("!yes | head -c 2000000", max_chars=500)
        assert re.search(r"1,999,\d{3} characters omitted", text)
    assert sum(path.stat().st_size for path in (repl.folder / "outputs").iterdir()) < 500_000
    assert max(map(len, repl.live)) < 5000
    assert (await repl.run("!yes", timeout_s=0.2)).status == "timeout"


async def test_output_of_earlier_cells_is_labelled_as_background(repl):
    await repl.ok("""
import subprocess, threading
go, go_thread = asyncio.Event(), threading.Event()
async def later():
    await go.wait()
    print("task")
task = asyncio.create_task(later())
thread = threading.Thread(target=lambda: (go_thread.wait(), print("thread")))
thread.start()
process = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
""")
    code = """
go.set(); await task
go_thread.set(); thread.join()
process.communicate(b"process\\n")
print("own")
"""
    background, own = (await repl.ok(code)).split("[End of background output]\n")
    assert set(background.splitlines()) == {"[Background output]", "task", "thread", "process"}
    assert own == "own"


async def test_tasks_go_on_between_cells(repl, until):
    await repl.ok("""
import os
async def watch():
    while not os.path.exists("go"):
        await asyncio.sleep(0.005)
    print("between")
    open("done", "w").close()
task = asyncio.create_task(watch())
""")
    (repl.project / "go").touch()
    await until((repl.project / "done").exists)
    assert await repl.ok("pass") == "[Background output]\nbetween\n[End of background output]"


async def test_a_hidden_helper_is_no_fault_and_stays_reachable(repl):
    assert await repl.ok("goal = (3, 4)\ndel bash") == ""
    assert "`from banyan.helpers import goal`" in (await repl.run("await goal.get()")).output
    assert await repl.ok("goal") == "(3, 4)"
    assert (
        await repl.ok("import goal, bash\ncallable(goal.get), (await bash('true')).returncode") == "(True, 0)"
    )


async def test_the_projects_module_wins_on_import_except_for_rlm(repl):
    for name in ("history", "rlm"):
        (repl.project / f"{name}.py").write_text("mine = True")
    assert (await repl.ok("import history, rlm\nhistory.mine, hasattr(rlm, 'mine')")).startswith(
        "(True, False)"
    )
    assert await repl.ok("from banyan.helpers import history\ncallable(history.search)") == "True"


async def test_files_named_like_libraries_break_nothing(repl):
    for name in ("json", "asyncio", "banyan", "IPython", "cloudpickle", "fractions", "timeit", "pygments"):
        (repl.project / f"{name}.py").write_text("raise SystemError")
    (repl.project / "mine.py").write_text("value = 5")
    await repl.start(env={**repl.spec.env, "PYTHONPATH": str(repl.project)})
    assert await repl.ok("import fractions, json, mine\nmine.value") == "5"
    assert "loop" in await repl.ok("%timeit -n1 -r1 1")
    assert "mine" in (await repl.restart()).names


@pytest.mark.at_home("Another machine reports memory a moment later.")
async def test_variables_lists_only_the_models_own_names(repl):
    await repl.ok("rows = [str(n) * 1000 for n in range(1000, 2000)]\nn = 1\n!true")
    await repl.ok("n + 1")
    rows, n = await repl.kernel.variables()
    assert (rows.name, rows.type, rows.last_used_cell, n.name, n.last_used_cell) == (
        "rows",
        "list",
        1,
        "n",
        2,
    )
    assert 4_000_000 < rows.size_bytes < 4_200_000
    assert repl.kernel.memory_bytes() > rows.size_bytes


async def test_dropped_values_can_be_restored_by_a_later_kernel(repl):
    await repl.ok("big = list(range(1000))\nlive = (n for n in big)")
    assert await repl.ok("await kernel.drop(['big', 'live', 'absent', 'bash'])") == "['big']"
    assert [variable.name for variable in await repl.kernel.variables()] == ["live"]
    await repl.restart()
    assert await repl.ok("await kernel.restore(['big', 'absent']), sum(big)") == "(['big'], 499500)"


async def test_context_is_saved_only_once_it_is_changed(repl, tmp_path):
    manifest = Path(tmp_path, "context.json")
    manifest.write_text(json.dumps({"data": [1, 2], "paths": []}))
    await repl.start(setup={"context": str(manifest)})
    await repl.ok("alias = context")
    assert (await repl.restart()).names == ("alias",)
    await repl.ok("del alias\ncontext.append(3)")
    await repl.restart()
    assert await repl.ok("context") == "[1, 2, 3]"
    await repl.start()
    assert "kernel.context()" in await repl.ok("context = 'mine'")
    await repl.restart()
    assert await repl.ok("context") == "'mine'"
