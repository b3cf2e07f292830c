import json

from PIL import Image
from textual import events as keys

import banyan
from banyan.core import commands, events
from banyan.core.messages import AssistantMessage, Text
from banyan.tui.story import Story
from support.lab import blocks_until, until
from support.model_server import cell, raw_stream, reply

HOSTILE = "[bold]x[/] \x1b]0;title\x07 List<T> &#x202e;"


async def test_a_task_shows_its_reasoning_cells_diffs_and_cost_and_all_text_stays_text(lab, at_terminal):
    (lab.project / "app.py").write_bytes(b"import os\r\n" * 40 + b"retries = 1\r\ndelay = 2\r\n")
    lab.server.context_window = 100_000
    lab.server.script = [
        cell(
            "import os\nprint('the' + ' output')",
            "await edit('app.py', 'retries = 1', 'retries = 3')",
            "1 / 0",
            reasoning="Look first. " * 20 + "Then act.",
            usage=(1000, 0, 100),
        ),
        reply(f"**Done.** {HOSTILE}", usage=(19_900, 0, 100)),
    ]
    async with at_terminal(lab) as person:
        await person.does("/set max-cost 5", "$0.00/$5.00")
        await person.does(
            "Raise the retries",
            *("✓ print('the' + ' output')", "2 in, 1 out", "ZeroDivisionError", "Look first."),
            *("app.py +1 -1", "41 - retries = 1", "41 + retries = 3", "42   delay = 2"),
            r"Done. [bold]x[/] \x1b]0;title\x07 List<T> \u202e",
            "context 20% · 21.1k tok · $0.0657/$5.00 · workspace",
            without=["the output", "Then act.", "\x1b", "\u202e"],
        )
        await until(
            lambda: person.chat.agent.state != "running"
        )  # Until then, lines may move under the mouse.
        person.press("ctrl+t")
        await person.sees("Then act.", without=["esc interrupt"])
        await person.pilot.click(offset=person.place_of("print("))
        await person.sees("│ the output")

        x, y = person.place_of("Done.")
        await person.pilot.mouse_down(offset=(x, y))
        await person.pilot.hover(offset=(x + 14, y))
        await person.pilot.mouse_up(offset=(x + 14, y))
        await person.sees("Copied")
        assert person.app.clipboard.startswith("Done. [bold]x[")


async def test_steering_queueing_withdrawing_and_interrupting(lab, at_terminal, busy_cell):
    half = {"choices": [{"index": 0, "delta": {"content": "Half a **thought** and"}}]}
    lab.server.script = [
        cell(busy_cell),
        raw_stream(half, then="hang"),
        reply("Followed up."),
        cell(
            "import signal, time\nsignal.signal(2, signal.SIG_IGN)\nprint('now' + ' deaf', end='')\ntime.sleep(600)"
        ),
        reply("In a new kernel."),
    ]
    async with at_terminal(lab) as person:
        await person.does("work", "│ at work", "esc interrupt")
        person.send("steer this")
        person.send("afterwards", "tab")
        person.send("a mistake")
        await person.sees("next step: steer this", "after this turn: afterwards", "next step: a mistake")
        person.press("up")
        await person.sees("> a mistake", without=["next step: a mistake"])
        person.press("ctrl+c")
        (lab.project / "go").touch()
        await person.sees("Half a thought and", "after this turn: afterwards")
        assert lab.turns()[1].last.endswith("steer this")
        person.press("escape")
        await person.sees("Followed up.", without=["Half a"])
        assert "afterwards" in lab.turns()[2].last and "a mistake" not in lab.turns()[2].text

        await person.does("again", "│ now deaf")
        person.chat.story.running.heard_at -= 60
        await person.sees("No output for", "/restart the kernel")
        await person.does("/restart", "kernel died", "In a new kernel.")


async def test_the_editor_takes_pastes_files_images_commands_and_templates(lab, at_terminal):
    Image.new("RGB", (8, 8)).save(lab.project / "my shot.png")
    (lab.project / "pricing.py").touch()
    (prompts := lab.project / ".banyan/prompts").mkdir(parents=True)
    template = "---\ndescription: Review: a file\n---\nRead $1 for ${@:2}; all: $ARGUMENTS; ${@:2:1}.$9"
    (prompts / "review.md").write_bytes(template.replace("\n", "\r\n").encode("utf-8-sig"))
    (lab.root / "outside.md").write_text("not the project's")
    (prompts / "linked.md").symlink_to(lab.root / "outside.md")
    (skill := lab.project / ".agents/skills/deploy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\ndescription: Ships it\n---\n")
    lab.server.script = lambda seen: reply(f"Answer {seen.step}.")
    pasted = "!rm nothing\r\n" + "line\r\n" * 49
    async with at_terminal(lab) as person:
        await person.does("!echo sh$((6*7))", "│ sh42", without=["Running your"])
        await person.does("!!echo private$((6*7)); exit 3", "│ private42", "exit 3 ·")
        person.press(*"!sleep 600", "enter", "escape")
        await person.sees("interrupted")

        person.app.post_message(keys.Paste(pasted))
        person.press("ctrl+j", *"in @pri", "tab")
        await person.sees("[Paste 1: 50 lines]", "in @pricing.py")
        await person.does(r"and my\ shot.png", "Answer 0.", "1 image attached")
        [first] = lab.turns()[0].messages
        assert pasted.replace("\r", "") + "\nin @pricing.py and" in first.text and len(first.images) == 1
        assert "sh42" in first.text and "private42" not in first.text

        await person.does('/review "a b.py" bugs $1', "Answer 1.", "leads out of the project")
        assert lab.turns()[1].last == "Read a b.py for bugs $1; all: a b.py bugs $1; bugs."
        await person.does("/skill:deploy to staging", "Answer 2.")
        assert str(skill / "SKILL.md") in lab.turns()[2].last and "to staging" in lab.turns()[2].last
        await person.does("/compcat", "Did you mean /compact?")
        await person.does("/linked", "There is no command /linked")
        assert len(lab.turns()) == 3

        (lab.project / "huge.png").write_bytes(bytes(20_000_001))
        await person.does("see huge.png", "is over 20 MB", "> see huge.png")
        person.press("ctrl+c")
        (lab.project / "empty.png").touch()
        await person.does("why is empty.png blank", "empty.png is not an image")
        person.press("ctrl+c")
        await person.does("why is `empty.png` blank", "Answer 3.")
    async with at_terminal(lab) as person:
        person.press(*["up"] * 4)
        await person.sees("> /linked")


async def test_a_paste_that_cannot_fit_comes_back_and_a_deleted_session_is_left(lab, at_terminal):
    lab.server.context_window = 20_000
    session = (await lab.run(lambda seen: reply(f"Answer {seen.step}."))).session
    async with at_terminal(lab, session=session.id) as person:
        person.app.post_message(keys.Paste("some more words\n" * 9000))
        await person.does("", "so it was not sent", "> [Paste")
        person.press("ctrl+c")
        await person.finishes("short", "Answer 1.")
        await lab.runtime._execute(commands.Delete(session.id), object)
        await person.sees("That session was deleted", without=["Answer 0."])
        await person.does("afresh", "Answer 0.")


def test_a_heartbeat_is_announced_once_and_not_at_every_beat():
    story = Story()
    for runs, status in ((0, "active"), (1, "active"), (2, "active"), (2, "cancelled")):
        beat = events.Schedule(
            id="b", instruction="look", when="5m", created_at=0, next_at=1, runs=runs, status=status
        )
        story.apply(events.ScheduleChanged(beat))
    assert [block.heading.split()[-1] for block in story.blocks] == ["active", "cancelled"]


async def test_a_cell_is_not_called_silent_for_the_time_before_attaching(lab, at_terminal):
    session = (await lab.run([reply("Ready.")])).session.id
    started = lab.runtime._service.scheduler.session(session).record(events.CellStarted("c", "train()"))
    async with at_terminal(lab, session=session) as person:
        await person.sees("● train()")
        assert person.chat.story.running.heard_at > started.at


async def test_attaching_shows_what_a_running_cell_has_printed_once(lab, at_terminal):
    code = (
        f"print('epoch', 1, flush=True)\n!{blocks_until('go')}\nprint('epoch', 2)\n!{blocks_until('never')}"
    )
    session = await lab.start([cell(code)])
    await until(lambda: "epoch 1" in lab.runtime._service.host.feed._printed.get(session.id, ""))
    async with at_terminal(lab, session=session.id) as person:
        await person.sees("epoch 1")
        (lab.project / "go").touch()
        await person.sees("epoch 2")
        assert person.screen.count("epoch 1") == 1
    await session.stop()
    assert not lab.runtime._service.host.feed._printed


async def test_the_advice_at_a_limit_names_that_limit(lab, at_terminal):
    run = await lab.run([cell("1"), reply("Too late.")], max_steps=1)
    async with at_terminal(lab, session=run.session.id) as person:
        await person.sees("/set max-steps VALUE")


async def test_the_pause_between_a_goals_idle_turns_is_not_called_thinking(lab, at_terminal):
    session = await lab.start(lambda seen: reply(f"Idle {seen.step}."), goal=True, retry_delay=600)
    async with at_terminal(lab, session=session.id) as person:
        await person.sees("Idle 1.", "Between turns")
        await person.does("/stop", "The user stopped it.")


async def test_a_childs_request_is_answered_in_place_and_rings_the_bell(lab, at_terminal):
    resets, bells = [], []

    def reset(world: str) -> None:
        resets.append(world)

    def script(seen):
        if "You are the child" in seen.text:
            return [cell("await reset('first')", "await reset('second')"), reply("tried")][seen.step]
        code = f"await bash({blocks_until('go')!r}); await (await rlm('go', name='kid')).result()"
        return [cell(code), reply("All over.")][seen.step]

    session = await lab.start(script, tools=[banyan.tool(reset, approval=True)])
    async with at_terminal(lab, session=session.id) as person:
        person.app.bell = lambda: bells.append(True)
        await person.sees("esc interrupt")
        (lab.project / "go").touch()
        await person.sees("kid asks to call reset", "first", "Approve reset?")
        await until(lambda: bells)
        await person.does("y", "second", "Approve reset?")
        await person.does("no, keep that one", "All over.", without=["Approve reset?"])
    assert resets == ["first"]
    assert any("keep that one" in seen.last for seen in lab.turns())


async def test_attaching_reads_only_the_end_and_scrolling_reaches_the_start(lab, at_terminal):
    session = (await lab.run([reply("The first reply.")])).session.id
    live = lab.runtime._service.scheduler.session(session)
    with live.host.log.transaction():
        for number in range(260):
            live.record(events.CellStarted(f"c{number}", f"step({number})"))
            live.record(events.CellEnded(f"c{number}", "ok", json.dumps(number)))
        live.record(events.Replied(AssistantMessage((Text("The last reply."),))))
    async with at_terminal(lab, session=session, size=(80, 100)) as person:
        await person.sees("The last reply.")
        assert len(person.chat.story.blocks) < 110
        while "The first reply." not in person.screen:
            await person.pilot.press("pageup")
        cells = [block for block in person.chat.story.blocks if block.fold == "cells"]
        assert [(each.code, each.output) for each in cells] == [(f"step({n})", str(n)) for n in range(260)]
        person.press("ctrl+end")
        await person.sees("The last reply.")


async def test_a_folded_gate_shows_the_verdict_that_its_output_ends_with(lab, at_terminal):
    (lab.project / "check.sh").write_text(
        "echo ========\ntest -e done || { printf '\\033[31m2 failed\\033[0m\\n\\n'; exit 1; }\necho 2 passed\n"
    )
    lab.server.script = [reply("Done."), cell("open('done', 'w').close()"), reply("Now it is.")]
    async with at_terminal(lab) as person:
        await person.does("/gate sh check.sh", "sh check.sh")
        await person.finishes(
            "Fix it", "Gate failed: sh check.sh  2 failed", "Gate passed: sh check.sh  2 passed"
        )
        person.press("ctrl+o")
        await person.sees("│ ========", "│ [exit code 1]")


async def test_a_question_needs_you_and_the_next_message_answers_it(lab, at_terminal):
    asks = "await plan(['Ask', 'Paint']); print(await ask('Which?', ['red', 'blue']) * 2)"
    lab.server.script = [cell(asks), reply("Painted.")]
    async with at_terminal(lab, task="hi") as person:
        await person.sees("Needs you: Which?", "2. blue", "[ ] Paint", "plan 0/2")
        await person.does("2", "Painted.", without=["Needs you"])
    assert "blueblue" in lab.turns()[-1].text
