import asyncio
import base64
import io

import PIL.Image
import pytest

from banyan.core import commands as c
from banyan.core.errors import UsageError
from banyan.core.messages import Image
from support.lab import Latch, blocks_until, roles, until
from support.model_server import cell, reply


def ask(lab, command):
    return lab.runtime._execute(command, object)


def origin(lab):
    return c.Origin(str(lab.project), lab.env)


async def survey_until(lab, wanted):
    seen, since = {}, None
    while not wanted(seen):
        changes = await ask(lab, c.Survey(since))
        since = changes.revision
        seen = ({} if changes.is_whole else seen) | {each.name: each for each in changes.agents}
    return seen


async def test_an_interrupt_ends_the_turn_and_spares_children_and_variables(lab):
    script = roles(
        root=[
            cell("x = 7\nkid = await rlm('kid', name='kid')\nawait kid.result()"),
            cell("print(x)"),
            reply("end"),
        ],
        kid=[cell(f"await bash('{blocks_until('go')}')"), reply("kid done")],
    )
    session = await lab.start(script, name="top")
    seen = await survey_until(lab, lambda seen: "kid" in seen and "bash" in seen["kid"].activity)
    assert (seen["top"].condition, seen["top"].activity) == ("waiting", "for 1 child")
    await ask(lab, c.Interrupt(session.id))
    assert len(lab.turns()) == 2
    (lab.project / "go").touch()
    run = await lab.finish(session)
    assert [each.status for each in run.of("cell_ended")] == ["interrupted", "ok"]
    assert (run.outputs[1], run.ending) == ("7", ("done", "end"))
    assert "kid done" in lab.turns()[-2].last


async def test_an_interrupt_with_nothing_else_at_work_settles_and_a_message_can_be_withdrawn(lab):
    latch = Latch()
    session = await lab.start(roles(root=[latch.holding(reply("never"))]))
    await until(latch.reached.is_set)
    await session.send("second thoughts", env=lab.env)
    [queued] = await ask(lab, c.History(session.id, limit=1, types=("message_queued",)))
    assert await ask(lab, c.Withdraw(session.id, queued.id)) == "second thoughts"
    with pytest.raises(UsageError, match="not waiting"):
        await ask(lab, c.Withdraw(session.id, queued.id))
    await ask(lab, c.Interrupt(session.id))
    assert (await session.wait()).status == "interrupted"
    await ask(lab, c.Tell(session.id, "[Shell] ls gave nothing"))
    await lab.go_on(await lab.finish(session), [reply("ok")])
    assert "ls gave nothing" in lab.turns()[-1].last and b"second thoughts" not in lab.turns()[-1].raw


async def test_a_settled_session_is_configured_questioned_inspected_and_compacted_without_a_turn(lab):
    run = await lab.run([cell("big = 'word ' * 2000\nprint(big)"), cell("1"), reply("done")])
    session = run.session.id
    await ask(lab, c.Configure(session, origin(lab), {"thinking": "high"}))
    lab.server.script = [reply("a side answer"), reply("the summary"), reply("ok")]
    assert await ask(lab, c.Aside(session, origin(lab), "what is big?")) == "a side answer"
    before = await ask(lab, c.Inspect(session))
    assert before.settings.thinking == "high" and max(before.parts, key=before.parts.get) == "cell output"
    assert [each.name for each in await ask(lab, c.Variables(session))] == ["big"]
    assert await ask(lab, c.Compact(session, origin(lab))) is True
    assert (await ask(lab, c.Inspect(session))).tokens < before.tokens - 1000
    assert len(lab.turns()) == 3 and not (lab.home / "environments" / f"{session}.json").exists()
    await lab.go_on(run, [reply("ok")])
    assert b"the summary" in lab.turns()[-1].raw and b"what is big" not in lab.turns()[-1].raw


async def test_restarting_the_kernel_ends_a_stuck_cell(lab):
    session = await lab.start([cell("open('began', 'w').close()\nwhile True: pass"), reply("ok")])
    await until((lab.project / "began").exists)
    await ask(lab, c.RestartKernel(session.id))
    assert "the user restarted it" in (await lab.finish(session)).outputs[0]


async def test_a_survey_waits_for_a_change_and_tells_of_a_deletion(lab):
    run = await lab.run([reply("forty-two")])
    whole = await ask(lab, c.Survey())
    assert [(each.condition, each.activity) for each in whole.agents] == [("inactive", "forty-two")]

    async def next_whole(revision):
        """The end of its kernel may be told first."""
        while not (told := await ask(lab, c.Survey(revision))).is_whole:
            revision = told.revision
        return told

    waiting = asyncio.ensure_future(next_whole(whole.revision))
    await ask(lab, c.Delete(run.session.id))
    assert (await waiting).agents == ()


async def test_a_persons_image_reaches_the_model_and_a_bad_one_is_refused(lab):
    PIL.Image.new("RGB", (3000, 20), "red").save(file := io.BytesIO(), "bmp")
    run = await lab.run([reply("ok"), reply("red")])

    def send(data):
        return ask(
            lab,
            c.Send(run.session.id, "look", origin(lab), images=(Image("", base64.b64encode(data).decode()),)),
        )

    with pytest.raises(UsageError, match="not a readable"):
        await send(b"text")
    await send(file.getvalue())
    await lab.finish(run.session)
    text, image = lab.turns()[-1].body["messages"][-1]["content"]
    assert text["text"] == "look" and image["image_url"]["url"].startswith("data:image/png")


@pytest.mark.parametrize("saved", ['base_url = "http://127.0.0.1:1/v1"', 'model = "openai:gpt-5"'])
async def test_a_saved_models_server_and_price_do_not_carry_over_to_another_providers(lab, saved):
    (lab.home / "config.toml").write_text(f'{saved}\nprice = "0,0"\ncontext_window = 4000\nmax_steps = 7')
    own = await ask(lab, c.Preview(origin(lab)))
    other = await ask(lab, c.Preview(origin(lab), {"model": "anthropic:claude-opus-5-5"}))
    assert (own.price.input, own.context_window) == (0, 4000)
    assert (other.base_url, other.price, other.context_window, other.max_steps) == (None, None, None, 7)


@pytest.mark.parametrize("model", ["anthropic/claude-opus-5-5", "claude-opus-5-5"])
async def test_a_saved_price_does_not_carry_over_however_the_other_model_is_spelt(lab, model):
    (lab.home / "config.toml").write_text('model = "local"\nprice = "0,0"')
    assert (await ask(lab, c.Preview(origin(lab), {"model": model}))).price is None


async def test_a_price_stays_with_its_server(lab):
    run = await lab.run([reply("ok")], price="0,0")

    async def price_after(**options):
        await ask(lab, c.Configure(run.session.id, origin(lab), options))
        return (await ask(lab, c.Inspect(run.session.id))).settings.price

    assert (await price_after(model="second", base_url=lab.server.url)).input == 0
    assert await price_after(model="third", base_url=lab.server.url.replace("127.0.0.1", "localhost")) is None


@pytest.mark.parametrize(
    ("options", "awaited"), [({"best_of": 2}, "2 attempts"), ({"audit": True}, "1 auditor")]
)
async def test_attempts_and_auditors_are_not_called_children(lab, options, awaited):
    latch = Latch()
    held = latch.holding(reply("late"))
    await lab.start(
        lambda seen: held(seen) if "best_of" in options or seen.purpose == "audit" else reply("done"),
        name="top",
        **options,
    )
    seen = await survey_until(
        lab, lambda seen: "top" in seen and seen["top"].activity[:5] in ("for 1", "for 2")
    )
    latch.open()
    assert seen["top"].activity == f"for {awaited}"
