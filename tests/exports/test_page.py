from typing import get_args

import msgspec
import pytest
from msgspec import inspect
from msgspec.structs import replace
from playwright.async_api import expect

from banyan import exports
from banyan.core import events as ev
from banyan.core.units import format_dollars
from support.browser import HOSTILE, opened, search, tab
from support.folders import repository, write
from support.lab import roles
from support.model_server import cell, reply
from support.trees import exported, winding


def saved(tmp_path, events):
    (tmp_path / "page.html").write_bytes(exported("html", events))
    return tmp_path / "page.html"


async def test_the_page_shows_compactions_rewinds_images_and_lessons(lab, tmp_path):
    run = await winding(lab, price=(2, 10))
    remember = "rlm.harness.create_memory('Port', 'The service listens on port 8412.')"
    run = await lab.go_on(
        run, lambda seen: cell(remember) if "note it" in seen.last else reply("noted"), "note it"
    )
    async with opened(saved(tmp_path, run.events)) as page:
        await expect(page.locator("aside")).to_contain_text(format_dollars(run.result.usage.cost_usd))
        await page.click("text=wrote memory")
        await expect(page.locator(".entry.wanted")).to_contain_text("wrote memory")
        await tab(page, "Agents")
        await expect(page.locator(".agent .badge")).to_have_text(["done", "done", "rewound"])
        await expect(page.locator("line.mark")).to_have_count(len(run.of("compacted")))
        await tab(page, "Transcript")
        await page.click("text=Show later")
        await expect(page.locator(".reply.abandoned .prose")).to_have_text(["SECOND", "FOURTH"])
        assert await page.locator(".entry img").evaluate("image => image.naturalWidth") == 40
        await expect(page.locator(".cell[data-tone=bad]")).to_contain_text("ZeroDivisionError")
        await page.click(".started >> text=kept")
        await expect(page.locator(".trail h2")).to_contain_text("kept")
        await expect(page.locator(".reply")).to_have_text("from the child")
        assert await page.locator("textarea").count() == 0


async def test_the_page_marks_the_chosen_attempt(lab, tmp_path):
    run = await lab.run(lambda seen: reply("42"), best_of=2)
    async with opened(saved(tmp_path, run.events)) as page:
        await tab(page, "Agents")
        await expect(
            page.locator(".agent", has_text=run.of("chosen")[0].name).locator(".badge")
        ).to_have_text("chosen")
        await expect(page.locator(".agent .badge", has_text="chosen")).to_have_count(1)


def multiplied(run, count):
    """The events of a run that had one child, with that child's repeated under `count` ids and names."""
    [_, child] = (each.session for each in run.of("session_started", everyone=True))
    events = [event for event in run.events if event.session != child]
    own = [event for event in run.events if event.session == child]
    for n in range(count):
        shift = (n + 1) * run.events[-1].id
        text = msgspec.json.encode(own).decode().replace(child, f"child-{n}").replace("NUMBER", str(n))
        copies = msgspec.json.decode(text, type=list[ev.Event])
        events += [replace(e, id=e.id + shift, cause=e.cause and e.cause + shift) for e in copies]
    return events


async def test_600_children_can_be_filtered_folded_and_searched(lab, tmp_path):
    root = [cell("await rlm.gather([rlm('count', name='kid-NUMBER')]); None"), reply("over")]
    run = await lab.run(roles(root=root, count=reply("Needle (NUMBER) found")))
    async with opened(saved(tmp_path, multiplied(run, 600))) as page:
        await tab(page, "Agents")
        rows = page.get_by_role("listitem")
        await expect(rows.first).to_have_attribute("aria-setsize", "601")
        await page.locator(".agents").evaluate("box => box.scrollTo(0, box.scrollHeight)")
        await expect(rows.last).to_contain_text("kid-599")
        assert await page.locator(".lane .model:not([d=''])").count() == await rows.count() < 50
        await expect(page.get_by_role("img", name="Agents at work")).to_be_visible()
        await page.get_by_label("Filter agents").fill("KID-59")
        await expect(rows).to_have_count(11)
        await page.get_by_label("Filter agents").fill("")
        await page.click("button.fold")
        await expect(rows).to_have_count(1)

        await search(page, "needle (")
        await expect(page.locator(".panel [role=status]")).to_have_text("600 found")
        await search(page, "needle (587)")
        await page.click(".hits a")
        await expect(page.locator(".entry.wanted")).to_have_text("Needle (587) found")
        await expect(page.locator(".trail h2")).to_contain_text("kid-587")


def hostile(kind):
    """A value of this type with the hostile text wherever text can be."""
    match kind:
        case inspect.StrType() | inspect.AnyType():
            return HOSTILE
        case inspect.StructType():
            return kind.cls(**{field.name: hostile(field.type) for field in kind.fields})
        case inspect.UnionType():
            return hostile(kind.types[0])
        case inspect.LiteralType():
            return kind.values[0]
        case inspect.VarTupleType() | inspect.ListType() if isinstance(kind.item_type, inspect.UnionType):
            return tuple(map(hostile, kind.item_type.types))
        case inspect.VarTupleType() | inspect.ListType():
            return (hostile(kind.item_type),)
        case inspect.TupleType():
            return tuple(map(hostile, kind.item_types))
        case inspect.DictType():
            return {HOSTILE: hostile(kind.value_type)}
    return 1


async def test_text_stays_text_in_every_field_of_every_event(tmp_path):
    one_of_each = [
        hostile(inspect.type_info(kind)) for kind in get_args(ev.Event) if kind is not ev.TokensRecorded
    ]
    child = replace(one_of_each[0], session=HOSTILE + "2")
    events = [replace(event, id=n) for n, event in enumerate([*one_of_each, child], 1)]
    async with opened(saved(tmp_path, events)) as page:
        await expect(page.locator("h1")).to_contain_text("</script><script>")
        assert (await page.title()).startswith("</script><script>")
        for name in ("Report", "Agents", "Transcript"):
            await tab(page, name)
            await expect(page.locator(".panel")).to_contain_text("<b id=injected>")
            assert not {"\x1b", "\u202e"} & set(await page.text_content("main"))
        shown = await page.locator(".entry").all_text_contents()
        assert sum("<b id=injected>&amp;" in text for text in shown) >= 20
        await search(page, "<img src=x")
        await page.locator(".hits a").first.click()
        await page.wait_for_selector(".entry.wanted")
        await tab(page, "Agents")
        await page.locator(".agent a").last.click()
        await page.wait_for_selector(".trail h2 a")
        assert await page.locator("img").count() == 0
        assert await page.locator("script").count() == 2


async def test_a_long_transcript_opens_a_page_at_a_time(lab, tmp_path):
    run = await lab.run([reply("ok")])
    last = run.events[-1]
    notes = [
        ev.Notice(f"line {n}.", id=last.id + n, session=last.session, at=last.at) for n in range(1, 2001)
    ]
    async with opened(saved(tmp_path, run.events + notes)) as page:
        await tab(page, "Transcript")
        await expect(page.locator(".entry")).to_have_count(51)
        await page.click("text=Go to the end")
        await expect(page.locator(".entry").last).to_contain_text("line 2000.")
        await page.click("text=Show earlier")
        await expect(page.locator(".entry")).to_have_count(200)
        await page.goto(f"{page.url.partition('#')[0]}#{last.session}/{last.id + 1234}")
        await expect(page.locator(".entry.wanted")).to_contain_text("line 1234.")


@pytest.mark.parametrize("make", [repository, write])
async def test_the_page_opens_with_the_report_and_draws_markdown_and_diffs_safely(lab, tmp_path, make):
    make(
        lab.project,
        {
            ".gitignore": "*.key\n.env\n",
            "a.key": "hush-1\nport=1\n",
            ".env": "hush-2\nport=1\n",
            "a.py": "1\n",
        },
    )
    work = "for name in 'a.key', '.env', 'a.py': await edit(name, '1' if name == 'a.py' else 'port=1', 'new')"
    answer = (
        "## Done\n\n- **bold** and `code`\n\n[good](https://example.com/) [bad](javascript:window.broken=1) "
        "[local](file.html) ![picture](https://example.com/a.png) <b id=injected>raw</b>\n\n|a|\n|-|\n|b|"
    )
    run = await lab.run([cell(f"{work}\nopen('conftest.py', 'w').close()"), reply(answer)], gate="true")
    for format in set(exports.FORMATS) - {"tokens"}:
        assert b"hush" not in exported(format, run.events)
    (tmp_path / "page.html").write_bytes(exported("html", run.events, report=await run.session.report()))
    async with opened(tmp_path / "page.html") as page:
        report = await page.inner_text("#report")
        assert "done, gates passed, 1 warning" in report and "modified a.py +1 -1" in report
        for name in ("Changes", "Transcript"):
            await tab(page, name)
            await expect(page.locator(".row.added .text")).to_have_text(["new"])
        drawn = page.locator(".reply .markdown")
        await drawn.wait_for()
        assert await drawn.locator("h2, li strong, code, td").all_inner_texts() == [
            "Done",
            "bold",
            "code",
            "b",
        ]
        links = await drawn.locator("a").evaluate_all("all => all.map(each => each.href)")
        assert links == ["https://example.com/", "https://example.com/a.png"]
        assert "<b id=injected>raw</b>" in await drawn.inner_text() and await page.locator("img").count() == 0
    async with opened(saved(tmp_path, run.events)) as page:
        assert "conftest.py (added)" in await page.inner_text("#report")
