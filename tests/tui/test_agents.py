import asyncio

import pytest

from banyan.core.commands import Describe, Origin
from banyan.core.events import CallEnded
from banyan.core.usage import Usage
from banyan.daemon.protocol import read_address
from banyan.store.home import Home
from banyan.tui.followed_session import FollowedSession
from banyan.tui.inspector import Inspector
from banyan.tui.link import Link
from banyan.tui.roster import Roster
from support.lab import Latch, roles, until
from support.model_server import cell, http_error, raw_stream, reply


async def test_the_agents_view_filters_previews_steers_stops_and_attaches(lab, at_terminal):
    latch = Latch()
    spawn = "for name in ('quick', 'broken', 'slow', 'stuck'): await rlm(name, name=name + '-child')"
    script = roles(
        root=[cell(spawn, usage=(1000, 0, 0)), reply("Waiting.", usage=(0, 0, 0))],
        quick=[reply("First line. " * 30 + "A needle.", usage=(1900, 0, 100))],
        broken=[http_error(400, {"error": {"message": "no such thing"}})],
        slow=[latch.holding(reply("Started.")), lambda seen: reply(f"Heard {seen.last.split()[-1]}.")],
        stuck=[Latch().holding(reply("never"))],
    )
    session = await lab.start(script, price="3,15", name="top")
    async with at_terminal(lab, session=session.id, size=(120, 30)) as person:
        await person.sees("● 2 running  ✗ 1 failed", "Waiting for 2 children")
        person.press("left")
        await person.sees("▾ top", "for 2 children", "2k   $0.0072", "← fold")
        [top] = [row.split() for row in person.screen.splitlines() if "▾ top" in row]
        own, whole = (float(figure.removesuffix("k")) for figure in top[-4::2])
        assert round(whole - own, 1) == 2
        person.press("left")
        await person.sees("▸ top", without=["slow-child"])
        person.press("right", "tab", "tab", "tab")
        await person.sees("Agents failed", "broken-child", without=["slow-child"])
        person.press("escape")
        await person.sees("slow-child")
        person.press("/")
        await person.sees("search transcripts too")
        person.press(*"needle")
        await person.sees("Nothing matches")
        await person.does("", "quick-child", without=["slow-child"])
        person.press("escape")
        await person.sees("slow-child")

        person.press("end", "x")
        await person.sees("Stop stuck-child?")
        await person.does("", "The user stopped it.", "● 1 running")
        person.press("up", "m")
        await person.sees("To slow-child")
        await person.does("hurry", "─ slow-child", without=["To slow-child"])
        await until(lambda: person.app.screen.rows.selected.agent.queued)
        latch.open()
        await person.sees("▌ hurry", "Heard hurry.")
        await person.does("", "top / slow-child", "Heard hurry.")


async def test_the_previews_caption_follows_its_agent(lab, at_terminal):
    latch = Latch()
    script = roles(
        root=[cell("await (await rlm('child', name='kid')).result()"), reply("Done.")],
        child=[cell("1", usage=(1000, 0, 0)), latch.holding(reply("ok", usage=(2000, 0, 0)))],
    )
    session = await lab.start(script, name="top")
    async with at_terminal(lab, session=session.id, size=(156, 30)) as person:
        await person.sees("● 1 running")
        person.press("left")
        await person.sees("▾ top")
        person.press("down")
        await person.sees("kid · scripted · itself 1k tok")
        latch.open()
        await person.sees("itself 3k tok")


async def test_the_attempts_of_a_run_are_told_apart_and_another_is_picked(lab, at_terminal):
    def step(seen):
        return reply("Written.") if seen.step else cell(f"open('result', 'w').write({seen.body['model']!r})")

    run = await lab.run(step, attempt_model=["wrong", "right"], gate="grep -q right result", gate_attempts=1)

    async with at_terminal(lab, session=run.session.id, size=(120, 40)) as person:
        await person.sees("The chosen attempt changed 1 file in the project", "/diff shows the changes")
        assert person.screen.count("1 + right") == 1
        await person.does("/pick 1", "Picked.", "attempt-1 did not end as done", "write('wrong')")
        await until(lambda: person.chat.agent.status == "gate")
        await person.does("/report", "Go on    /continue")
        person.press("left")
        await person.sees("✗ gate fails chosen · ")
        assert ["attempt-1" in row for row in person.screen.splitlines() if "chosen · " in row] == [True]


async def test_it_waits_out_a_shutdown_and_follows_the_next_daemon_after_a_kill(cli, at_terminal):
    cli.server.script = lambda seen: reply(f"Reply {seen.step}.")
    async with at_terminal(cli) as person:
        await person.finishes("root", "Reply 0.")
        killed = read_address(Home(cli.home))
        await asyncio.to_thread(cli.kill_daemon)
        await until(lambda: read_address(Home(cli.home)) not in (None, killed))
        await person.finishes("again", "Reply 1.")
        await asyncio.to_thread(cli, "shutdown")
        await person.sees("The daemon was shut down")
        assert not (cli.home / "daemon.json").exists()
        await asyncio.to_thread(cli, "send", "root", "from elsewhere")
        await person.sees("from elsewhere", "Reply 2.", without=["shut down"])
        assert person.screen.count("Reply 1.") == 1
        assert person.screen.count("context window is unknown") == 1


async def test_a_reply_that_was_cut_off_leaves_the_screen(lab, at_terminal, busy_cell):
    half = raw_stream({"choices": [{"index": 0, "delta": {"content": "Half a thought"}}]}, then="hang")
    lab.server.script = [cell(busy_cell), half]
    async with at_terminal(lab) as person:
        await person.does("root", "│ at work")
        (lab.project / "go").touch()
        await person.sees("Half a thought")
        live = lab.runtime._service.scheduler.session(person.chat.session)
        live.record(CallEnded("turn", "cut", Usage()))  # All that the next daemon says of it.
        await person.sees(without=["Half a thought"])


async def test_interrupting_does_not_undo_a_shutdown(cli, at_terminal):
    session = await asyncio.to_thread(cli.detach, lambda seen: reply("Done."))
    async with at_terminal(cli, session=session) as person:
        await person.sees("Done.")
        await asyncio.to_thread(cli, "shutdown")
        await person.sees("The daemon was shut down")
        person.press("escape", "ctrl+d")
        await until(lambda: person.app._exit)
    assert not read_address(Home(cli.home))


async def test_nothing_that_follows_in_the_background_undoes_a_shutdown(cli):
    """None has a command under way when the daemon leaves, so none is told."""
    cli.server.script = lambda seen: reply("Done.")
    await asyncio.to_thread(cli, "run", "--name", "root", "task")
    link = Link(Home(cli.home), Origin(str(cli.project), cli.env))
    await link.do(Describe())
    await asyncio.to_thread(cli, "shutdown")
    roster, conversation = Roster(link), FollowedSession(link, "root", print)
    inspector = Inspector(link, None, dict, print)
    waiting, until_back = [], link.until_back
    link.until_back = lambda: waiting.append(True) or until_back()
    async with asyncio.TaskGroup() as group:
        jobs = (roster.follow(print), conversation.follow(), inspector.keep_current(pytest.fail))
        followers = [group.create_task(job) for job in jobs]
        await until(lambda: len(waiting) == len(jobs) or read_address(link.home))
        assert not read_address(link.home)
        assert roster.problem.startswith("The daemon was shut down")
        await link.do(Describe())
        await until(lambda: roster.agents and conversation.is_loaded.is_set() and inspector.settings)
        for each in followers:
            each.cancel()
