import asyncio
import re

import msgspec
import pytest
from playwright.async_api import expect

from banyan.api.link import DaemonLink
from banyan.core import commands
from banyan.core.usage import Usage
from banyan.evals.learn.record import Baseline, LessonEdit, Round, Split, Study
from banyan.evals.learn.report import page as study_page
from banyan.store.home import Home, write_private
from support.browser import HOSTILE, tab, watched
from support.chat_protocol import chunk
from support.folders import repository
from support.lab import Latch
from support.model_server import cell, raw_stream, reply
from support.trees import PICTURE
from support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def confirm(page, name):
    await page.locator("dialog").get_by_role("button", name=name, exact=True).click()
    await page.locator("dialog").wait_for(state="detached")


def state(page):
    return expect(page.locator(".run .state"))


def waits_for(name):
    return f"import os, time\nwhile not os.path.exists({name!r}): time.sleep(0.02)"


async def test_a_run_is_started_approved_answered_and_found_by_keyboard_on_a_phone(world, page):
    await world.run("older", reply("An earlier run."))
    work = f"await plan(['Ask', 'Draw'], done=1)\nprint(await ask('Which colour?', ['2', 'red']))\n{PICTURE}"
    world.script(
        paint=[
            reply("I would paint."),
            reply("I would **paint it all**."),
            cell(work),
            reply("## Painted\n\nIt is `done`."),
        ]
    )
    await page.set_viewport_size({"width": 360, "height": 700})
    await page.evaluate(
        "() => { window.told = []; window.Notification = class { static permission = 'granted'; constructor(title) { told.push(title) } } }"
    )

    async def press(name):
        """Reaches a control with Tab alone."""
        wanted = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).last
        await wanted.wait_for()
        for _ in range(60):
            if await wanted.evaluate("element => element === document.activeElement"):
                assert await page.evaluate("document.documentElement.scrollWidth") == 360
                return await page.keyboard.press("Enter")
            await page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {name}.")

    await press("New run")
    await page.get_by_label("Task").fill("paint the shed")
    await expect(page.get_by_label("Project")).to_contain_text(str(world.project))
    await page.get_by_label("Time limit").fill("soon")
    await page.get_by_label("Plan first").check()
    await press("Start")
    await expect(page.locator("form [role=alert]")).to_contain_text("is not a duration")
    await page.get_by_label("Time limit").fill("2h")
    await press("Start")
    await expect(page).to_have_title(re.compile(r"^\(1\) Needs you · paint"))
    await press("Deny")
    await page.keyboard.type("All of it.")
    await press("Deny")
    await expect(page.locator(".card.request strong")).to_have_text("paint it all")
    await page.go_back()
    await expect(page.locator("main li").first).to_contain_text("It proposes a plan")
    await world.client._execute(commands.Answer("paint-the-shed", True), object)
    await expect(page.locator("main li").first).to_contain_text(
        re.compile("Which colour.*plan 1 of 2.* of 2h")
    )
    assert (await page.evaluate("told"))[-1] == "paint-the-shed: needs you"
    await press("paint-the-shed")
    await press("2")
    await state(page).to_have_text("done, unchecked")
    await expect(page.locator(".reply h2")).to_have_text("Painted")
    await expect(page).not_to_have_title(re.compile("Needs"))
    assert await page.locator(".cell img").evaluate("image => image.naturalWidth") == 40
    await expect(page.locator(".cell .code")).to_be_hidden()
    await page.locator(".cell summary").press("Enter")
    await expect(page.locator(".cell .output")).to_have_text(re.compile("^2"))
    unnamed = re.findall(
        r"- (?:button|link|textbox|searchbox|img)(?:$|:)", await page.locator("body").aria_snapshot(), re.M
    )
    assert unnamed == []

    await press("Back to Runs")
    await expect(page.locator("main li").first).to_contain_text("Painted It is done.")
    await page.get_by_role("searchbox").fill("earlier RUN")
    await page.keyboard.press("Enter")
    await page.locator(".hits a").press("Enter")
    await expect(page.locator(".entry.wanted")).to_have_text("An earlier run.")
    await page.reload()
    await expect(page.locator(".entry.wanted")).to_have_text("An earlier run.")


async def test_a_run_is_steered_interrupted_stopped_and_given_more(world, page):
    tools = world.cli.root / "tools.py"
    tools.write_text(
        "import banyan\n@banyan.tool(approval=True)\ndef deploy(to: str):\n    return f'deployed {to}'\n"
    )
    world.script(help=reply("helped"))
    steps = [
        cell("await (await rlm('help', name='kid')).result()\nprint(await deploy('prod'))"),
        cell(f"print('so far', flush=True)\n{waits_for('never')}"),
        lambda seen: (
            cell("1") if "Resumed" in seen.last else raw_stream(chunk(content="Half **a** th"), then="hang")
        ),
        reply("Over."),
    ]
    await world.start("steered", steps, tools=tools, max_steps=4, price=(2, 10))
    await page.get_by_role("link", name="steered").click()
    await expect(page.locator(".card.request")).to_contain_text('"prod"')
    await button(page, "Approve").click()
    await expect(page.locator(".cell .preview")).to_have_text(["deployed prod", "so far"])
    box = page.get_by_label("Message", exact=True)
    await box.fill("Later, please.")
    await button(page, "Queue").click()
    await expect(page.locator(".queued")).to_contain_text("After this turn")
    await button(page, "Take back").click()
    await expect(box).to_have_value("Later, please.")
    await box.fill("Now, please.")
    await box.press("Enter")
    await expect(page.locator(".queued")).to_contain_text("At its next step")
    await button(page, "Interrupt").click()
    await expect(page.locator(".message").last).to_contain_text("Now, please.")
    await expect(page.locator(".reply strong")).to_have_text("a")
    await button(page, "Stop").click()
    await confirm(page, "Stop")
    await state(page).to_have_text("interrupted")
    await expect(page.locator(".reply")).to_have_count(0)
    assert (
        "Now, please." in world.cli.server.requests[-1].text
        and "Later" not in world.cli.server.requests[-1].text
    )
    await button(page, "Change limits").click()
    await page.get_by_label("Cost").fill("3")
    await confirm(page, "Save")
    await expect(page.locator("aside")).to_contain_text("of $3.00")
    await button(page, "Go on").click()
    await state(page).to_have_text("at a limit")
    await button(page, "Raise the limit").first.click()
    await page.get_by_label("Steps").fill("9")
    await confirm(page, "Raise and go on")
    await state(page).to_have_text("done, unchecked")
    await tab(page, "Report")
    await expect(page.locator("#report")).to_contain_text("5\xa0of\xa09\xa0steps")
    await tab(page, "Agents")
    await expect(page.locator(".lane .model:not([d=''])")).to_have_count(2)
    for label in ("Cost over time", "Context over time"):
        await expect(page.get_by_role("img", name=label)).to_be_visible()
    await page.get_by_role("link", name="kid").click()
    await expect(page.locator(".reply")).to_have_text("helped")


async def test_changes_are_read_by_turn_commented_on_taken_back_and_merged(world, page):
    repository(world.project, {"sub/a.py": "one\ntwo\n", "sub/b.py": "b\n"})
    world.project /= "sub"
    steps = [
        cell("await edit('a.py', 'two', 'deux')\nawait edit('b.py', 'b', 'bee')"),
        reply("Edited."),
        cell("open('big.txt', 'w').write('line\\n' * 2000)"),
        reply("Added."),
    ]
    await world.run("changer", steps, worktree=True)
    await page.get_by_role("link", name="changer done").click()
    await page.get_by_role("link", name="See the changes").click()
    await expect(page.locator(".row.added .text")).to_have_text(["deux", "bee"])
    await button(page, "Comment on line 1").first.focus()
    for key in ("ArrowDown", "ArrowDown", "Enter", *"Why?"):
        await page.keyboard.press(key)
    await confirm(page, "Send")
    await tab(page, "Turn 2")
    await expect(page.locator(".file .path")).to_have_text(["big.txt"])
    assert re.search(r"Why\?\s+That is about line 2 of a.py.*\n> \+deux", world.cli.server.requests[-1].text)
    await page.locator(".file summary").click()
    await expect(page.locator(".row.added")).to_have_count(2000)
    await page.go_back()
    for name in ("a.py", "b.py"):
        await button(page, f"Undo {name}").click()
        await confirm(page, "Take back")
    await expect(page.locator(".file .path")).to_have_text(["big.txt"])
    await button(page, "Redo").click()
    await expect(page.locator(".file .path")).to_have_text(["b.py", "big.txt"])
    await button(page, "Merge…").click()
    assert not (world.project / "big.txt").exists()
    await confirm(page, "Merge")
    assert [(world.project / name).read_text() for name in ("a.py", "b.py")] == ["one\ntwo\n", "bee\n"]


async def test_attempts_are_compared_and_another_is_picked(world, page):
    def step(seen):
        return reply("Written.") if seen.step else cell(f"open('result', 'w').write({seen.body['model']!r})")

    await world.run(
        "racer", step, attempt_model=["wrong", "right"], gate="grep -q right result", gate_attempts=1
    )
    await page.get_by_role("link", name="racer done").click()
    await page.get_by_role("link", name="Compare them").click()
    await expect(page.locator(".rivals .row.added .text")).to_have_text(["wrong", "right"])
    await expect(page.locator(".chosen")).to_contain_text("1 of 1 gates passed")
    await button(page, "Pick…").click()
    await confirm(page, "Pick")
    await expect(page.locator(".chosen h2")).to_contain_text("attempt-1")
    assert (world.project / "result").read_text() == "wrong"
    await tab(page, "Agents")
    await expect(page.locator(".sheet .badge")).to_have_text(["gate fails", "chosen", "done"])
    await tab(page, "Transcript")
    await expect(page.locator(".cell .head")).to_have_text(re.compile("wrong"))
    await expect(page.locator(".entry.changes .head").last).to_contain_text(
        "The chosen attempt changed 1 file"
    )


async def test_lessons_are_approved_rejected_and_reverted(world, page):
    write = "rlm.harness.create_memory({!r}, 'The port is {}.', scope='project')".format
    await world.run("learner", [cell(write("Port", 8412)), cell(write("Guess", 1)), reply("ok")])

    async def statuses():
        lessons = await world.client._execute(commands.ListLessons(), list[dict])
        return [each["status"] for each in lessons]

    await page.get_by_role("link", name="Lessons 2").click()
    for title, verb in (("Guess", "Reject"), ("Port", "Approve")):
        await page.get_by_role("link", name=title).click()
        await expect(page.locator(".row.added").last).to_contain_text("The port is")
        await expect(page.locator("pre.code")).to_contain_text(f"create_memory('{title}'")
        await button(page, verb).click()
    await expect(page.locator("main")).to_contain_text("Nothing waits for your review")
    assert sorted(await statuses()) == ["active", "rejected"]
    await page.get_by_role("link", name="Port").click()
    await button(page, "Revert…").click()
    await confirm(page, "Revert")
    assert sorted(await statuses()) == ["rejected", "reverted"]


async def test_nothing_is_missed_or_doubled_and_no_draft_is_lost(world, browser):
    def step(seen):
        pause = {50: waits_for("asleep"), 55: waits_for("never")}.get(seen.step, "")
        return (
            cell(f"{pause}\nprint('out {seen.step}')", text=f"step {seen.step}")
            if seen.step < 60
            else reply("step 60")
        )

    session, lines, is_asleep = await world.start("long", step), [], False

    async def carry(socket):
        lines.append(socket)
        await socket.close() if is_asleep else socket.connect_to_server()

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    async def reach(number):
        async for event in session.events():
            if event.type == "cell_started" and f"out {number}" in event.code:
                return

    await reach(50)
    async with watched(browser, world.web.url) as page:
        await page.route_web_socket("**/api/**", carry)
        await page.goto(f"{world.web.url}#code={await world.web.new_code()}")
        await page.get_by_role("link", name="long").first.click()
        box, replies = page.get_by_label("Message", exact=True), page.locator(".reply")
        await box.fill("Half a thought")
        await page.reload()
        await expect(box).to_have_value("Half a thought")
        await expect(replies.last).to_be_in_viewport()
        assert await replies.count() < 50

        is_asleep = True
        for socket in list(lines):
            await socket.close()
        await expect(page.locator(".banner")).to_contain_text("Trying again")
        (world.project / "asleep").touch()
        await reach(55)
        is_asleep = False
        await expect(replies.last).to_have_text("step 55")
        await expect(page.locator(".banner")).to_be_empty()
        await asyncio.to_thread(world.cli.kill_daemon)
        await state(page).to_have_text("done, unchecked")

        link = DaemonLink(Home(world.cli.home))
        await link.shut_down()
        await button(page, "Start it").click()
        await page.route("**/send", lose_the_answer, times=1)
        await box.press("Enter")
        await expect(page.locator(".toast")).to_contain_text("cannot be reached")
        await expect(box).to_have_value("Half a thought")
        await box.press("Enter")
        await expect(box).to_have_value("")
        await session.wait()
        await button(page, "Show earlier").click()
        await expect(replies).to_have_text([f"step {n}" for n in (*range(61), 60)])
        await expect(page.locator(".cell")).to_have_count(60)
        await expect(page.locator(".cell .pulsing")).to_have_count(0)
        await expect(page.locator(".message .prose")).to_have_text(["long", "Half a thought"])

        first = await anext(e async for e in session.events() if e.type == "cell_ended")
        await page.goto(f"{world.web.url}#/runs/{session.id}/transcript/{first.id}")
        await expect(page.locator(".wanted .output")).to_have_text("out 0")
        for _ in range(3):
            count = await replies.count()
            await button(page, "Show later").click()
            await expect(replies).not_to_have_count(count)
            if await replies.count() == 62:
                break
        await expect(replies).to_have_text([f"step {n}" for n in (*range(61), 60)])
        await link.ask(commands.Rewind(session.id, first.id, files=False), object)
        await expect(replies).to_have_text(["step 0"])


async def test_an_evaluation_fills_in_as_it_runs(world, page):
    cli = world.cli
    (cli.project / "tasks.csv").write_text("id,prompt,answer\nquick,quiz one,1\nslow,held two,2\n")
    latch = Latch()
    world.script(quiz=reply("1"), held=latch.holding(reply("2")))
    cli.spawn("eval", "run", "tasks.csv")
    await until(latch.reached.is_set)
    await tab(page, "Evaluations")
    await page.get_by_role("link", name="tasks").click()
    await expect(page.locator(".attempts .badge")).to_have_text(["scored", "not run"])
    latch.open()
    await expect(page.locator(".attempts .badge")).to_have_text(["scored", "scored"])
    await page.get_by_role("link", name="slow").click()
    await tab(page, "Transcript")
    await expect(page.locator(".reply")).to_have_text("2")


async def test_a_study_fills_in_as_it_runs(world, page):
    folder = world.cli.project / "banyan-evals/learn-1"
    folder.mkdir(parents=True)
    names = {"id": "1", "project": "p", "tasks_name": "sums.csv", "model": "m", "teacher": "m"}
    study = Study(**names, split=Split(("a",), ("b",), (("c",),)), start=(), best=())

    def save():
        write_private(folder / "learn.json", msgspec.json.encode(study))

    save()
    await tab(page, "Evaluations")
    await page.get_by_role("link", name="learn-1").click()
    await expect(page.locator("main [role=status]")).to_have_text("The study is not finished.")
    study.baseline = Baseline(0.2, 0.25, 0.1, Usage(100))
    edits = (LessonEdit("add", "prompt", "units", HOSTILE),)
    study.rounds.append(
        Round(number=1, edits=edits, verdict="kept", reason="Better.", validation=0.75, spent=Usage(900))
    )
    save()
    await expect(page.locator("pre.code")).to_contain_text("<img src=x")
    await expect(page.get_by_role("img", name="best set 0.75")).to_be_visible()
    (folder / "report.html").write_bytes(study_page(study))
    await page.goto((folder / "report.html").as_uri())
    await expect(page.get_by_role("img", name="best set 0.75")).to_be_visible()
