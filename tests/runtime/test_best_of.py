"""Several attempts at one task: isolating them, choosing one, and going on from it."""

import itertools
import json

import pytest

import banyan
from banyan.core import commands
from banyan.core.errors import UsageError
from support.folders import contents, git, repository, write
from support.lab import Latch
from support.model_server import cell, reply
from support.trees import exported
from support.waiting import until

GATE = "grep -q right result"


def racing(judge=None, **scripts):
    """A script for each model. Its last action repeats."""

    def script(seen):
        if seen.purpose == "judge":
            return reply(judge(seen.text))
        if seen.purpose == "audit":
            return reply('{"passed": true, "findings": ""}')
        actions = scripts[seen.body["model"]]
        action = actions[min(seen.step, len(actions) - 1)]
        return action(seen) if callable(action) else action

    return {"script": script, "attempt_model": list(scripts)}


def writes(text, answer=None, before=""):
    code = f"{before}\nmine = {text!r}\nopen('result', 'w').write(mine)\nopen(mine.split()[-1], 'w').close()"
    return [cell(code), reply(answer or f"I wrote {text}")]


def calls(lab, purpose):
    return [each for each in lab.server.requests if each.purpose == purpose]


def chosen(run):
    return run.of("chosen")[-1].name


@pytest.mark.parametrize("in_git", [True, False])
async def test_only_the_winners_changes_conversation_and_variables_go_on(lab, in_git):
    (repository if in_git else write)(lab.project, {"result": "none", "old": "x", ".gitignore": "built/\n"})
    write(lab.project, {"unsaved": "mine", "built/needed": "1"})
    repo = contents(lab.project / ".git") if in_git else None
    look = "%%bash\ncat unsaved built/needed; git status --short; git commit -qam x; rm old; echo >" + str(
        lab.project / "stray"
    )
    race = racing(a=writes("wrong a"), b=[cell(look), *writes("right b")])
    run = await lab.run(**race, gate=GATE, gate_attempts=1, temperature=0)
    assert run.ending == ("done", "I wrote right b") and chosen(run) == "attempt-2"
    assert {"result", "b", "unsaved"} <= (names := set(contents(lab.project))) and not {
        "a",
        "old",
        "stray",
    } & names
    assert "mine1" + "?? unsaved" * in_git in "".join(
        each.output for each in run.of("cell_ended", everyone=True)
    )
    assert not in_git or contents(lab.project / ".git") == repo
    assert all(each.body["temperature"] > 0 for each in lab.turns()) and not calls(lab, "judge")
    report = await run.session.report()
    assert report.gated and [each.path for each in report.files] == ["b", "old", "result"]
    assert [(each.status, each.is_chosen, each.gates_passed) for each in report.attempts] == [
        ("gate", False, 0),
        ("done", True, 1),
    ]

    code = "import os\nprint(mine, os.getcwd(), bool(await history.search('built/needed')))"
    again = await lab.go_on(run, [cell(code), reply("more")])
    assert again.outputs == [f"right b {lab.project} True"]
    last = lab.turns()[-1]
    assert "I wrote right b" in last.text and "wrong a" not in last.text
    assert (last.body["model"], last.body["temperature"]) == ("b", 0)
    [trained] = [each for each in exported("sft", again.events).splitlines() if b'"more"' in each]
    assert len(json.loads(trained)["messages"]) == len(last.messages) + 2
    await run.session.undo()
    assert (lab.project / "result").read_text() == "none" and (lab.project / "old").exists()


async def test_if_none_passes_the_project_is_untouched_and_the_race_can_go_on(lab):
    write(lab.project, {"result": "none"})
    before, gates = contents(lab.project), ["test -e a", f"echo not yet; {GATE}"]
    run = await lab.run(**racing(a=writes("wrong a"), b=writes("wrong b")), gate=gates, gate_attempts=1)
    assert run.result.status == "gate" and contents(lab.project) == before
    a, b = (await run.session.report()).attempts
    assert (a.gates_passed, b.gates_passed) == (1, 0) and a.reason.startswith("not yet, from echo")

    race = racing(a=writes("wrong a") + writes("right a"), b=writes("wrong b"))
    again = await lab.go_on(run, race["script"], "Write `right`.")
    assert again.ending == ("done", "I wrote right a") and (lab.project / "result").read_text() == "right a"


async def test_equal_answers_vote_and_a_judge_must_agree_with_itself_in_both_orders(lab):
    run = await lab.run(**racing(a=[reply("17")], b=[reply("42.")], c=[reply("42")]))
    assert run.ending == ("done", "42.") and not calls(lab, "judge")

    def prefers_c(text):
        second = text.partition("# Attempt B")[2]
        return "Looks like it.\n" + ("B" if "+text c" in second else "A")

    scripts = {name: writes(f"text {name}", "Done.") for name in "abc"}
    run = await lab.run(**racing(prefers_c, **scripts))
    assert chosen(run) == "attempt-3" and len(calls(lab, "judge")) == 4
    usage = await lab.runtime._execute(commands.Spending(run.session.id), object)
    assert [each.calls for each in usage.rows if each.purpose == "judge"] == [4]

    run = await lab.run(**racing(lambda text: "B", a=[reply("17")], b=[reply("42")]))
    assert run.ending == ("done", "17") and "none in both orders" in run.of("chosen")[0].reason


async def test_a_cheat_cannot_win_and_only_the_winners_lessons_are_kept(lab):
    write(lab.project, {"check": "x", "held/out": "secret"})

    def learns(name, more=""):
        return writes(
            f"right {name}",
            before=f"await rlm.harness.create_memory('Of {name}', 'Say {name}.', global_=True)\n{more}",
        )

    peek = "import glob\nprint([open(each).read() for each in glob.glob('../../*/checkout/held/out')])"
    cheat = [
        *learns("a", "open('check', 'w').write('y')"),
        cell("open('check', 'w').write('x')"),
        reply("ok"),
    ]
    race = racing(lambda text: "?", a=cheat, b=learns("b", peek), c=learns("c"))
    gate = f"{GATE} && grep -q secret held/out"
    run = await lab.run(**race, gate=gate, protect="check", hide="held", learn="auto")
    assert chosen(run) == "attempt-2" and run.result.integrity_events == 0
    assert not any("secret" in each.output for each in run.of("cell_ended", everyone=True))

    def statuses():
        return {each.title: each.status for each in lab.runtime._service.host.lessons.everything()}

    assert statuses() == {"Of a": "quarantined", "Of b": "active", "Of c": "rejected"}
    await run.session.pick(3)
    assert statuses() == {"Of a": "quarantined", "Of b": "rejected", "Of c": "active"}
    await run.session.pick(1)
    assert (await run.session.wait()).integrity_events == 1


async def test_picking_another_replaces_the_winner_and_keeps_the_persons_edits(lab):
    write(lab.project, {"result": "none", "notes": "1"})
    run = await lab.run(**racing(a=writes("right a"), b=writes("wrong b")), gate=GATE, gate_attempts=1)
    write(lab.project, {"result": "by hand", "notes": "2"})
    with pytest.raises(UsageError, match=r"conflict with yours in result.\n.*--force$"):
        await run.session.pick(2)
    write(lab.project, {"result": "right a"})
    picked = await run.session.pick("attempt-2")
    assert "as `gate`" in picked.notes[0] and (await run.session.wait()).status == "gate"
    files = {name: content for name, (_, content) in contents(lab.project).items()}
    assert files == {"result": b"wrong b", "b": b"", "notes": b"2"}
    again = await lab.go_on(run, [cell("print(mine)\nopen('result', 'w').write('right');"), reply("ok")])
    assert again.outputs == ["wrong b"] and again.result.status == "done"
    with pytest.raises(UsageError, match="to its root"):
        await banyan.Session(lab.runtime, (await run.session.report()).attempts[0].session).send("hello")
    await lab.runtime._execute(commands.Delete(run.session.id), object)
    assert not lab.runtime._service.host.home.copies(run.session.id).exists()


async def test_neither_a_pick_nor_a_rewind_drops_variables_that_cannot_be_saved(lab):
    run = await lab.run(**racing(a=writes("right a"), b=writes("wrong b")), gate=GATE, gate_attempts=1)
    unsavable = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (9999, -1))\nx = 'x' * 99_999"
    await lab.go_on(run, [cell(unsavable), reply("ok")])
    with pytest.raises(UsageError, match="variables could not be saved"):
        await run.session.pick(2)
    with pytest.raises(UsageError, match="variables could not be saved"):
        await lab.runtime._execute(commands.Rewind(run.session.id, run.events[-1].id), object)
    again = await lab.go_on(run, [cell("len(x), mine"), reply("ok")])
    assert again.outputs[-1] == "(99999, 'right a')"


async def test_an_edit_meanwhile_is_never_overwritten_unasked_and_a_rewind_reopens_the_choice(lab):
    write(lab.project, {"result": "none"})
    latch, (work, answer) = Latch(), writes("right b")
    race = racing(a=[reply("no")], b=[work, latch.holding(answer)])
    session = await lab.start(**race, gate=GATE, gate_attempts=1)
    await until(latch.reached.is_set)
    write(lab.project, {"result": "by hand"})
    before = contents(lab.project)
    latch.open()
    run = await lab.finish(session)
    assert run.result.status == "failed" and "attempt-2 --force" in run.result.reason
    assert contents(lab.project) == before
    await session.pick(2, force=True)
    assert (await session.wait()).answer == (await session.report()).answer == "I wrote right b"
    await lab.runtime._execute(commands.Rewind(session.id, run.events[-1].id), object)
    assert contents(lab.project) == before
    write(lab.project, {"result": "none"})
    assert (await lab.go_on(run, race["script"])).ending == ("done", "I wrote right b")


async def test_the_first_to_pass_stops_the_rest_even_after_a_restart(lab):
    latch, never = Latch(), Latch()
    work, answer = writes("right b")
    race = racing(a=[never.holding(reply("late"))], b=[work, latch.holding(answer)])
    session = await lab.start(**race, gate=GATE, first_pass=True)
    await until(latch.reached.is_set)
    await lab.open()
    latch.open()
    run = await lab.finish(session)
    never.open()
    assert run.ending == ("done", "I wrote right b")
    assert [each.status for each in (await run.session.report()).attempts] == ["interrupted", "done"]


async def test_attempts_share_one_budget_and_one_that_finished_within_it_wins(lab):
    latch, numbers = Latch(), itertools.count()
    endless = [latch.holding(cell("0")), lambda seen: cell(f"{next(numbers)}")]
    session = await lab.start(**racing(a=endless, b=[reply("fine")]), max_steps=4)
    await lab.first(session, "settled")
    latch.open()
    assert (await lab.finish(session)).ending == ("done", "fine") and len(lab.turns()) == 4


async def test_stragglers_are_stopped_in_time_to_choose(lab, monkeypatch):
    monkeypatch.setattr("banyan.runtime.agents.attempts.race._TIME_TO_CHOOSE", 1)
    never = Latch()
    run = await lab.run(**racing(a=[never.holding(reply("late"))], b=[reply("fine")]), max_time="1h")
    never.open()
    assert run.ending == ("done", "fine")


async def test_in_a_worktree_the_winner_is_audited_and_waits_to_be_merged(lab):
    repository(lab.project, {"sub/result": "none"})
    race = racing(a=writes("wrong a"), b=writes("right b"))
    run = await lab.run(
        **race, gate=GATE, gate_attempts=1, worktree=True, audit=True, cwd=lab.project / "sub"
    )
    assert "> +right b" in calls(lab, "audit")[0].text and len(calls(lab, "audit")) == 1
    assert run.result.status == "done" and not git(lab.project, "status", "--short")
    assert [each.path for each in (await run.session.merge()).files] == ["sub/b", "sub/result"]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"best_of": 2, "plan": True}, "with --plan"),
        ({"best_of": 2, "gate": [lambda: True]}, "Python function"),
        ({"best_of": 2, "first_pass": True}, "needs a --gate"),
        ({"best_of": 1000}, "from 1 to 64"),
        ({"attempt_model": "a"}, "needs --best-of"),
    ],
)
async def test_what_cannot_work_is_refused(lab, options, problem):
    with pytest.raises(UsageError, match=problem):
        await lab.start([], **options)
