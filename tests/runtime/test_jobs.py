import asyncio
import gc

from banyan.runtime.work import jobs
from support.lab import blocks_until, is_gone, pid_in, until, wait_until
from support.model_server import cell, reply


async def test_a_job_holds_the_run_open_for_free_and_its_exit_wakes_the_session(lab):
    start = f"await bash('{blocks_until('go')}; echo trained; exit 3', background=True)"
    session = await lab.start(
        [cell(start), reply("waiting"), cell("await goal.complete()"), reply("over")], goal=True
    )
    await lab.first(session, "replied", lambda event: event.message.text == "waiting")
    (lab.project / "go").touch()
    run = await lab.finish(session)
    assert run.ending == ("done", "over")
    assert "exited with code 3" in lab.turns()[2].last
    assert "trained" in lab.turns()[2].last
    assert "[Goal] This goal is still active" not in lab.turns()[-1].text


async def test_a_result_that_a_cell_took_is_not_announced_again(lab):
    code = "job = await bash('echo hi', background=True); (await job.wait()).output"
    run = await lab.run([cell(code), reply("ok")])
    assert run.outputs == ["'hi\\n'"]
    assert "Background" not in lab.turns()[-1].text


async def test_a_service_does_not_hold_the_run_and_ends_with_the_runtime(lab):
    run = await lab.run(
        [cell(f"await bash('echo $$ > pid; {blocks_until('never')}', service=True)"), reply("up")]
    )
    pid = await until(lambda: pid_in(lab.project / "pid"))
    assert run.ending == ("done", "up")
    assert not is_gone(pid)
    await lab.close()
    assert wait_until(lambda: is_gone(pid))


async def test_waiting_for_a_child_is_not_charged_to_the_cell(lab):
    script = [
        cell("await (await rlm('kid')).result()", timeout_s=2),
        cell("while True: pass", timeout_s=3.5),
        reply("late"),
        reply("ok"),
    ]
    run = await lab.run(script)
    assert run.outputs == ["'late'"]
    assert [event.status for event in run.of("cell_ended", everyone=True)] == ["timeout", "ok"]


async def test_a_job_that_fails_to_start_after_its_caller_has_left_is_ended_quietly(lab, caplog):
    run = await lab.run([reply("ok")])
    tree = lab.runtime._service.scheduler.tree(run.session.id)
    caller = asyncio.create_task(jobs.launch(tree.root, "true", "command", lab.project / "gone", {}, None))
    while not tree.starting:
        await asyncio.sleep(0)
    caller.cancel()
    await until(lambda: not tree.jobs)
    del caller
    gc.collect()
    assert not tree.host.tables.jobs() and "never retrieved" not in caplog.text
