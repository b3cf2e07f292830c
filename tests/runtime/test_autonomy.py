"""Gates, goals and heartbeats."""

import subprocess
import threading
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

import banyan
from banyan.api.client import origin
from banyan.core import commands
from banyan.core.results import SessionDetail
from banyan.runtime.control import schedules
from banyan.runtime.control.timetable import catch_up, first_time
from support.lab import Latch, blocks_until, is_gone, pid_in, roles, until, wait_until
from support.model_server import cell, reply


async def test_a_failing_gate_sends_the_agent_back_with_bounded_output(lab):
    gate = "echo HEAD; seq 100000; echo TAIL; test -e fixed"
    run = await lab.run(
        [reply("done?"), cell("open('fixed', 'w').close()"), reply("done")], gate=["true", gate]
    )
    assert run.ending == ("done", "done")
    assert [event.passed for event in run.of("gate_ran")] == [True, False, True, True]
    told = lab.turns()[1].last
    assert "HEAD\n1\n" in told
    assert "100000\nTAIL" in told
    assert len(told) < 8000
    assert "5,000,000 tokens" in run.of("notice")[0].text


async def test_a_limit_with_a_failing_gate_says_so(lab):
    run = await lab.run(lambda seen: reply("no idea"), gate="false", max_turns=3)
    assert (run.result.status, len(lab.turns())) == ("gate", 3)


async def test_a_gate_that_hangs_is_killed_and_fails(lab):
    run = await lab.run(
        lambda seen: reply("x"), gate=f"echo $$ > pid; {blocks_until('never')}", gate_timeout=2, max_turns=1
    )
    assert "timed out" in run.of("gate_ran")[0].output
    assert wait_until(lambda: is_gone(pid_in(lab.project / "pid")))


async def test_gates_wait_for_children(lab):
    kid = [cell("open('made', 'w').close()"), reply("made")]
    run = await lab.run(roles(root=[cell("await rlm('kid')"), reply("ok")], kid=kid), gate="test -e made")
    assert [event.passed for event in run.of("gate_ran")] == [True]


async def test_autonomous_goes_on_until_its_limit(lab):
    run = await lab.run(lambda seen: reply("finished"), autonomous=True, max_turns=4)
    assert (run.ending, len(lab.turns())) == (("limit", "finished"), 4)


async def test_a_goal_survives_compaction_and_a_restart(lab):
    latch = Latch()
    steps = iter(
        [cell("await goal.create('paint the fence', 500_000)"), cell("await compact.run()"), reply("pause")]
    )
    held = latch.holding(reply("never"))
    session = await lab.start(
        lambda seen: reply("notes") if seen.purpose == "compaction" else next(steps, None) or held(seen)
    )
    await until(latch.reached.is_set)
    lab.server.script = [cell("(await goal.complete())['goal']['objective']"), reply("painted")]
    await lab.open()
    run = await lab.finish(session)
    assert (run.ending, run.outputs[-1]) == (("done", "painted"), "'paint the fence'")
    assert "Active goal: paint the fence" in lab.turns()[-1].text


async def test_a_goals_budget_binds_within_a_turn(lab):
    run = await lab.run(roles(root=[cell("await goal.create('dig', token_budget=10_000)"), cell("1")]))
    assert run.result.status == "limit"
    goal = (await lab.runtime._execute(commands.Show(run.session.id), SessionDetail)).goal
    assert goal["status"] == "budget_limited"
    assert 7000 < goal["tokens_used"] <= 10_000


@pytest.mark.parametrize("polls", [False, True])
async def test_turns_without_progress_end_in_a_pause_that_a_message_lifts(lab, polls):
    def idle(seen):
        return cell("print('not yet')") if polls and seen.messages[-1].role == "user" else reply("waiting")

    run = await lab.run(idle, goal=True)
    assert run.result.status == "paused"
    assert len(lab.turns()) <= 16
    assert (await lab.go_on(run, [cell("await goal.complete()"), reply("ok")])).ending == ("done", "ok")


async def test_an_agent_can_pause_its_goal(lab):
    run = await lab.run([cell("await goal.pause()"), reply("I need the password")], goal=True)
    assert run.ending == ("paused", "I need the password")


async def test_a_heartbeat_wakes_a_settled_session_until_it_is_deleted(lab):
    create = "beat = (await rlm_heartbeat.create('check the oven', '1s', label='oven'))['heartbeat']"
    delete = "await rlm_heartbeat.delete(beat['id']); await rlm_heartbeat.list()"
    script = roles(
        root=[cell(create), lambda seen: cell(delete) if "check the oven" in seen.last else reply("ok")]
    )
    session = await lab.start(script)
    await until(lambda: any("'heartbeats': []" in seen.last for seen in lab.turns()))
    await session.wait()
    assert list((lab.home / "environments").iterdir()) == []


async def test_beats_missed_while_busy_collapse_into_one_without_drift(lab):
    latch = Latch()
    script = [cell("await rlm_heartbeat.create('tick', '5m')")]
    session = await lab.start(lambda seen: script.pop() if script else latch.holding(reply("ok"))(seen))
    await until(latch.reached.is_set)
    live = lab.runtime._service.scheduler.session(session.id)
    [schedule] = schedules.of(live)
    for minutes in (5, 10, 27):
        schedules.fire(live, schedules.of(live)[0], schedule.created_at + minutes * 60 + 1)
    latch.open()
    await session.wait()
    assert lab.turns()[-1].text.count("[Heartbeat") == 1
    assert "4 earlier beats missed" in lab.turns()[-1].last
    assert schedules.of(live)[0].next_at == pytest.approx(schedule.created_at + 30 * 60, abs=0.001)


def test_cron_follows_its_time_zone_across_a_clock_change():
    paris = ZoneInfo("Europe/Paris")
    first = first_time("0 9 * * *", "Europe/Paris", datetime(2027, 3, 26, 12, tzinfo=paris).timestamp())
    missed, following = catch_up(
        "0 9 * * *", "Europe/Paris", first, datetime(2027, 3, 29, 8, tzinfo=paris).timestamp()
    )
    assert (missed, following - first) == (1, 47 * 3600)
    assert (
        first_time("2027-01-31T09:00", "Asia/Tokyo", 0)
        == datetime.fromisoformat("2027-01-31T00:00Z").timestamp()
    )


@pytest.mark.parametrize(
    ("when", "zone", "told"),
    [
        ("soon", None, "not an interval"),
        ("0s", None, "shortest"),
        ("2001-01-01", None, "past"),
        ("61 * * * *", None, "cron"),
        ("0 9 * * *", "Mars/Base", "time zone"),
    ],
)
def test_a_bad_time_is_refused(when, zone, told):
    with pytest.raises(banyan.UsageError, match=told):
        first_time(when, zone, 1.7e9)


async def test_a_beat_that_falls_during_a_passing_gate_does_not_hold_the_run(lab):
    script = roles(root=[cell("await rlm_heartbeat.create('tick', '1h')"), reply("ok")])
    session = await lab.start(script, gate=blocks_until("go"))
    await lab.first(session, "job_started")
    live = lab.runtime._service.scheduler.session(session.id)
    schedules.fire(live, schedules.of(live)[0], schedules.of(live)[0].next_at)
    (lab.project / "go").touch()
    assert ((await session.wait()).status, len(lab.turns()), schedules.of(live)[0].skipped) == ("done", 2, 1)


async def test_an_agent_that_quickens_a_persons_schedule_gets_a_limit_too(lab):
    run = await lab.run([reply("ok")])
    origin = commands.Origin(str(lab.project), lab.env)
    added = await lab.runtime._execute(commands.AddSchedule(run.session.id, "tick", "7d", origin), object)
    rename = cell(f"await rlm_heartbeat.update({added.id!r}, label='weekly')")
    run = await lab.go_on(run, [rename, reply("ok")])
    assert not run.of("configured")
    run = await lab.go_on(
        run, [cell(f"await rlm_heartbeat.update({added.id!r}, interval='1h')"), reply("ok")]
    )
    assert [each.settings.max_turns for each in run.of("configured")] == [103]


async def test_an_agents_heartbeat_gets_a_limit_and_is_held_when_its_parent_cancels(lab):
    kid = [cell("await rlm_heartbeat.create('tick', '1h')"), reply("set")]
    run = await lab.run(
        roles(
            root=[cell("kid = await rlm('kid'); await kid.result(); await kid.cancel()"), reply("ok")],
            kid=kid,
        )
    )
    assert "5,000,000 tokens" in run.of("notice")[0].text
    assert [each.held for each in await lab.runtime._execute(commands.ListSchedules(), list)] == [True]


async def test_a_gate_added_to_a_finished_run_is_run(lab):
    run = await lab.run(lambda seen: reply("ok"))
    options = {"gate": "false", "gate_attempts": 1}
    await lab.runtime._execute(
        commands.Send(run.session.id, None, origin(lab.project, lab.env), options=options), int
    )
    assert (await run.session.wait()).status == "gate"


@pytest.mark.parametrize("result", [0, 1, (1, "failed"), 0.5, subprocess.CompletedProcess([], 1)])
async def test_a_gate_function_that_returns_an_exit_code_is_refused_at_once(lab, result):
    run = await lab.run(lambda seen: reply("ok"), gate=lambda: result)
    assert run.result.status == "failed" and "no clear yes or no" in run.result.reason
    assert len(lab.turns()) == 1


async def test_a_gate_function_that_hangs_is_tried_again_and_only_true_passes(lab):
    never, results = threading.Event(), iter([None, "yes", True])
    run = await lab.run(lambda seen: reply("ok"), gate=lambda: next(results) or never.wait(), gate_timeout=1)
    never.set()
    assert [event.passed for event in run.of("gate_ran")] == [False, False, True]
