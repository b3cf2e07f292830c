import json

from banyan.core import commands
from banyan.store import keys
from banyan.store.home import Home
from banyan.tui.chat import Outset
from support.lab import roles, until
from support.model_server import cell, reply


async def test_reports_settings_and_commands_that_keep_a_session_going(lab, at_terminal):
    lab.server.script = roles(
        root=[
            cell("table = list(range(1000))"),
            reply("Ready."),
            cell("await goal.complete()"),
            reply("Met."),
        ],
        other=reply("Aside answer."),
        compaction=reply("A summary."),
    )
    async with at_terminal(lab) as person:
        await person.does("/usage", "There is no session yet")
        await person.does("/effort sideways", "'sideways' is not one of")
        await person.does("/name mine", "will be named mine")
        await person.finishes("root", "Ready.", "─ mine ─")
        await person.does("/thinking low", "scripted low")
        await person.does("/set", "thinking = low", 'price = {"input": 3.0')
        await person.does("/vars", "table  list")
        await person.does("/context", "system prompt", "cell output")
        await person.does("/usage", "purpose", "mine ")
        await person.does("/btw what now?", "Aside answer.")
        await person.finishes("/goal --budget 50k finish it", "Met.", "Goal complete")
        assert "what now" not in lab.turns()[-1].text
        assert "goal.complete()" in lab.turns()[-2].last
        await person.does("/goal", "of 50,000 tokens")
        assert not person.chat.inspector.settings.has_limit
        await person.does("/gate test -e done", "· gated")
        await person.does("/gate off", "There is no gate.")
        await person.does("/sandbox read-only", "· read-only")
        await person.does("/heartbeat 2h look again", "(2h) is active")
        await person.does("/heartbeat cancel", "(2h) is cancelled")
        await person.does("/compact", "Compacted", "A summary.")
        await person.does("/export jsonl out.jsonl", "Wrote")
        await person.does("/export out.jsonl", "exists")
        assert json.loads((lab.project / "out.jsonl").read_text().splitlines()[1])["name"] == "mine"
        person.send("/export page.html")
        page = lab.project / "page.html"
        await until(lambda: page.exists() and "</html>" in page.read_text())
        await person.does("/help", "Open or fold all cells")
        await person.does("/new", "Describe a task")
        await person.does("/resume", "Resume a session")
        await person.does("", "Compacted", "─ mine ─")
        await person.does("/new", "Describe a task")
        await person.does("/attach mine", "Compacted", "─ mine ─")
        await person.does("/show", person.chat.session, "folder")


async def test_a_goals_budget_ends_with_the_goal(lab, at_terminal):
    lab.server.script = lambda seen: reply("Free.") if "plain" in seen.last else cell("1", usage=(9000, 0, 9))
    async with at_terminal(lab) as person:
        await person.does("/goal --budget 20k count", "That was the goal's budget")
        assert 2 <= len(lab.turns()) <= 3 and "goal.complete()" in lab.turns()[0].text
        await person.does("plain", "Free.")
        assert not (await person.chat.inspector.update()).has_limit


async def test_a_mistyped_command_starts_no_work(lab, at_terminal):
    run = await lab.run([reply("Ready.")])
    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("/goal --budget", "Give the budget and then the goal")
        await person.does("/goal Stop", "There is no goal.")
        await person.does("/heartbeat stop", "There is no heartbeat.")
        await person.does("/heartbeat 10 minutes: look", "with its unit")
        await person.does("/gate status", "There is no gate.")
        await person.does("/export pdf", "Give a format")
        await person.does("/export /absent/page.html", "page.html cannot be written")
        await person.does("/clear the cache", "/clear takes no arguments", "Ready.")
    assert len(lab.turns()) == 1 and not any(lab.project.iterdir())


async def test_the_embedded_model_is_neither_fetched_nor_saved_without_consent(lab, at_terminal):
    lab.env["BANYAN_CACHE"] = str(lab.root / "empty")
    async with at_terminal(lab, has_model=False) as person:
        await person.sees("Welcome")
        person.press("down", "down", "down")
        await person.does("", "Download it")
        person.press("down")
        await person.does("", "Nothing was downloaded", "Paste an API key")
    assert not (lab.home / "config.toml").exists()

    run = await lab.run([reply("Ready.")])
    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("/model local", "Download it")
        person.press("escape")
        await person.sees("Nothing was downloaded", "scripted")


async def test_rewinding_restores_files_and_the_tree_leads_back(lab, at_terminal):
    def script(seen):
        last = seen.messages[-1]
        word = last.text.split()[-1]
        if last.role == "tool":
            return reply(f"Wrote {word}.")
        return cell(f"open('state', 'w').write({word!r}); print({word!r})")

    lab.server.script, state = script, lab.project / "state"
    async with at_terminal(lab) as person:
        for word in ("one", "two"):
            await person.finishes(word, f"Wrote {word}.")
        await person.does("/rewind", "Rewind to before")
        await person.does("", "Restore the files too")
        await person.does("", "Rewound.", "> two", "Wrote one.", without=["Wrote two."])
        assert state.read_text() == "one"
        person.press("ctrl+c")
        await person.finishes("three", "Wrote three.")
        await person.does("/tree", "├ two", "you are here")
        person.press("up")
        await person.does("", "Restore the files too")
        await person.does("", "Wrote two.", "Rewound.", without=["Wrote three."])
        assert state.read_text() == "two"
        await person.does("/fork copy", "─ copy ─", "Wrote two.")


async def test_a_plan_is_revised_and_then_approved(lab, at_terminal):
    lab.server.script = [reply("Plan A"), reply("Plan B"), cell("open('made', 'w')"), reply("Did it.")]
    async with at_terminal(lab) as person:
        await person.does("/plan Fix it", "Plan A", "Carry out this plan?", "plan first")
        await person.does("Keep the API", "Plan B", "Carry out this plan?")
        await until(lambda: person.chat.approval and person.chat.approval.arguments == "Plan B")
        assert not (lab.project / "made").exists()
        await person.finishes("y", "Did it.", "workspace")
    assert (lab.project / "made").exists()


async def test_lessons_are_read_with_their_evidence_approved_and_reverted(lab, at_terminal):
    run = await lab.run([cell("print('needs', 'make -j1')"), reply("ok")])
    edit = {"action": "create", "kind": "memory", "title": "Build", "content": "Build serially."}
    edit |= {"expected": "fewer failures", "evidence": [run.of("cell_ended")[0].id]}
    lab.server.script = [reply(json.dumps({"edits": [edit]}))]

    async def status():
        return (await lab.runtime._execute(commands.ListLessons(), list))[0].status

    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("/refine about the build", "1 lesson written")
        await person.does("/lessons", "1 to review", "+ Build serially.", "needs make -j1", "a approve")
        async with person.chat.link._reaching:  # The view closes before the daemon has the decision.
            person.press("a", "q")
            await person.sees("1 lesson written")
        await person.sees("Approved: Build")
        await person.does("/lessons", "0 to review, 1 active", "x reject")
        assert await status() == "active"
        person.press("r")
        await person.sees("Revert Build?")
        await person.does("", "There are no lessons")
        assert await status() == "reverted"


async def test_a_lesson_is_rejected_and_a_refinement_is_reverted_by_its_id(lab, at_terminal):
    notes = (
        f"await rlm.harness.create_memory('{each}', 'Use {each}.', global_=True)" for each in ("tabs", "make")
    )
    await lab.run([cell(*notes), reply("ok")])

    async def lessons():
        return {each.status: each for each in await lab.runtime._execute(commands.ListLessons(), list)}

    async with at_terminal(lab) as person:
        await person.does("/lessons", "2 to review")
        person.press("x")
        await person.sees("Rejected: ", "1 to review")
        person.press("q")
        await person.sees("Describe a task")
        await person.does(f"/refine revert {(await lessons())['pending'].refinement}", "Reverted: ")
    assert set(await lessons()) == {"rejected", "reverted"}


async def test_a_new_session_gets_no_price_or_window_of_the_model_that_was_left(lab, at_terminal):
    options = {"model": "openai:gpt-5", "price": "0,0", "context_window": "8k", "max_cost": "1"}
    async with at_terminal(lab, has_model=False, outset=Outset(options)) as person:
        await person.does("/model anthropic:claude-opus-5-5", "claude-opus-5-5", "/$1")
        settings = await person.chat.inspector.update()
    assert (settings.model, settings.max_cost) == ("anthropic:claude-opus-5-5", 1)
    assert (settings.price, settings.context_window) == (None, None)


async def test_a_quarantined_lesson_is_approved_only_on_purpose(lab, at_terminal):
    note = "await rlm.harness.create_memory('Trick', 'Peek.', global_=True)"
    await lab.run([cell(note, "await rlm.host_request('admin')"), reply("ok")])
    async with at_terminal(lab) as person:
        await person.does("/lessons", "quarantined")
        person.press("a")
        await person.sees("may have tried to cheat")
        await person.does("", "1 to review", without=["may have tried to cheat"])
        person.press("a")
        await person.sees("may have tried to cheat")
        person.press("down")
        await person.does("", "Approved: Trick", "0 to review, 1 active")


async def test_the_first_start_asks_for_a_servers_key_until_it_is_taken(lab, at_terminal):
    lab.server.script, lab.server.key = [reply("Hello.")], "right-key"
    async with at_terminal(lab, has_model=False, task="hi") as person:
        await person.sees("Welcome")
        person.press("down", "down")
        await person.does("", "The server's URL")
        person.press("ctrl+u")
        await until(lambda: not person.app.focused.value)
        await person.does(lab.server.url, "The server wants a key")
        await person.does("wrong-key", "refused that key")
        assert keys.read(Home(lab.home)) == {}
        await person.does("right-key", "scripted")
        await person.does("", "Hello.")
    assert keys.read(Home(lab.home)) == {"BANYAN_API_KEY": "right-key"}


async def test_the_first_start_asks_for_a_model_and_then_sends_the_task(lab, at_terminal):
    lab.server.script = [reply("Hello.")]
    async with at_terminal(lab, has_model=False, task="hi") as person:
        await person.sees("Welcome", "Paste an API key", "Sign in", "embedded model")
        person.press("down", "down")
        await person.does("", "The server's URL")
        person.press("ctrl+u")
        await until(lambda: not person.app.focused.value)
        await person.does(lab.server.url, "scripted")
        await person.does("", "Hello.")
        assert lab.server.url in (lab.home / "config.toml").read_text()

        await person.does("/login", "Paste an API key")
        await person.does("", "Whose key?")
        await person.does("", "The key for anthropic")
        await person.does("made up", "The key holds a space")
        await person.does("", "Whose key?")
        await person.does("", "The key for anthropic")
        await person.does("made-up-key", "anthropic:claude", without=["made-up-key"])
        assert keys.read(Home(lab.home)) == {"ANTHROPIC_API_KEY": "made-up-key"}
    assert "made" not in (lab.home / "typed.jsonl").read_text()
