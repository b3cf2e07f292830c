import asyncio
import base64
import copy
import io
import json
import shutil
from pathlib import Path

import PIL.Image
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import banyan
from banyan.agent.transcript import Transcript
from banyan.api.client import origin
from banyan.core import commands
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.results import Migrated
from support.model_server import cell, reply
from support.providers import Bench, ask

SAMPLE = Path(__file__).parents[3] / "shared/data/prime_agent"
WHEN = "2026-01-02T03:04:05.678Z"


def usage(fresh, cached=0):
    return {"input": fresh, "output": 1, "cacheRead": cached, "cacheWrite": 0, "cost": {"total": fresh / 100}}


def user(content):
    return {"type": "message", "message": {"role": "user", "content": content}}


def assistant(*blocks, stop="stop", spent=10):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    fields = {"provider": "anthropic", "model": "claude-x", "usage": usage(spent), "stopReason": stop}
    return {"type": "message", "message": {"role": "assistant", "content": content, **fields}}


def call(call_id, code):
    return {"type": "toolCall", "id": call_id, "name": "ipython", "arguments": {"code": code}}


def result(call_id, *blocks):
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    return {"type": "message", "message": {"role": "toolResult", "toolCallId": call_id, "content": content}}


def picture():
    PIL.Image.new("RGB", (2, 2)).save(file := io.BytesIO(), "png")
    return {"type": "image", "data": base64.b64encode(file.getvalue()).decode(), "mimeType": "image/png"}


def lines(session, entries):
    """Entries are numbered from 0, and follow one another unless they name a `parentId`."""
    header = {"type": "session", "version": 3, "id": session, "timestamp": WHEN, "cwd": "/no/such/folder"}
    linked = [
        {"id": str(n), "parentId": str(n - 1) if n else None, "timestamp": WHEN} | each
        for n, each in enumerate(entries)
    ]
    return [header, *linked]


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def harness(scope, **kinds):
    entries = {
        kind: {name: {"title": name, "content": text, "scope": scope} for name, text in each.items()}
        for kind, each in kinds.items()
    }
    return [{"schema": 1, "entries": entries, "refinements": []}]


ENTRIES = [
    user("forgotten task"),
    assistant(
        {"type": "thinking", "thinking": "hmm", "thinkingSignature": "theirs"},
        call("a|b", "x = 1"),
        call("lost", "2"),
    ),
    result("a|b", "half a pair \ud83d", picture(), {"type": "image", "data": "AAAA"}),
    user("kept question"),
    assistant("abandoned answer"),
    {
        **assistant(call("a|b", "await rlm('look')"), spent=17),
        "parentId": "3",
    },  # Rewritten with its child's usage.
    {
        "type": "child_usage_attributed",
        "targetId": "5",
        "childUsage": usage(7),
        "aggregateUsage": usage(17) | {"output": 2},
    },
    result("a|b", "spawned"),
    {"type": "compaction", "summary": "the summary", "firstKeptEntryId": "3", "tokensBefore": 900},
    assistant("broken off", call("cut", "3"), stop="aborted"),
    {"type": "from_the_future"},
    {"type": "session_info", "name": "shop"},
    assistant("final answer"),
]


@pytest.fixture
def state(tmp_path):
    top = tmp_path / "prime"
    write(top / "sessions/named-otherwise.jsonl", lines("root", ENTRIES))
    child = top / "session-artifacts/root/sub-1"
    write(
        child / "kid.jsonl",
        lines("kid", [{"type": "session_info", "name": "looker"}, user("look"), assistant("seen", spent=7)]),
    )
    write(child / "data.jsonl", [{"the child's": "own"}])
    write(
        top / "session-artifacts/root/harness/harness_state.json",
        harness("local", memory={"ids": "Ids repeat."}),
    )
    lessons = harness(
        "global", prompt={"twice": "Recount first.", "leak": "The key is sk-0123456789abcdefghij"}
    )
    write(top / "harness/harness_state.json", lessons)
    return top


def test_a_state_folder_is_imported_once_and_can_be_continued(cli, state):
    out, err = cli("import", state)
    [root, child] = cli.json("list")
    assert (out, root["name"], root["status"], child["name"], child["parent"]) == (
        f"{root['id']}\n",
        "shop",
        "done",
        "looker",
        root["id"],
    )
    assert "/no/such/folder does not exist" in err and "leak was left out" in err
    spent = cli.json("usage", "shop")
    assert (spent["input_tokens"], spent["cost_usd"]) == (57, pytest.approx(0.57))
    assert cli.json("search", "abandoned answer")
    assert cli("wait", "shop")[0] == "final answer\n"
    lessons = [(each["id"], each["scope"], each["status"]) for each in cli.json("lessons", "list")]
    assert lessons == [("ids", "session", "pending"), ("twice", "global", "pending")]

    cli("lessons", "reject", "twice")
    assert "imported before" in cli("import", state)[1]
    assert cli.json("import", state / "sessions/named-otherwise.jsonl")["id"] == root["id"]
    assert len(cli.json("list")) == 2 and [each["version"] for each in cli.json("lessons", "list")] == [1, 1]

    (cli.project / "AGENTS.md").write_text("House rules.")
    memories = cell("print([each.content for each in rlm.harness.list('memory')])")
    cli.server.script = [memories, reply("on we go")]
    assert cli("run", "more", "--session", "shop")[0] == "on we go\n"
    seen = cli.server.requests[-1]
    for text in (
        "the summary",
        "kept question",
        "spawned",
        "final answer",
        "[Imported]",
        "House rules.",
        "[]",
    ):
        assert text in seen.text
    for text in ("forgotten task", "abandoned answer", "broken off", "Recount", "Ids repeat"):
        assert text not in seen.text
    cli("lessons", "approve", "ids")
    cli.server.script = [memories, reply("ok")]
    cli("run", "more", "--session", "shop")
    assert "Ids repeat" in cli.server.requests[-1].last

    left = next(each for each in cli.events("shop", "settled") if each["answer"] == "abandoned answer")
    cli("rewind", "shop", "--to", left["id"])
    cli.server.script = [reply("back")]
    cli("run", "again", "--session", "shop")
    seen = cli.server.requests[-1]
    assert (
        "abandoned answer" in seen.text
        and "the summary" not in seen.text
        and "half a pair \ufffd" in seen.text
    )
    assert sum(len(message.images) for message in seen.messages) == 1


async def migrate(lab, path, **options):
    command = commands.Migrate(str(path), origin(lab.project, lab.env), options)
    return await lab.runtime._execute(command, Migrated)


async def test_what_a_crash_left_is_imported_and_the_rest_is_named(lab, state):
    kid, lessons = state / "session-artifacts/root/sub-1/kid.jsonl", state / "harness/harness_state.json"
    said = [
        user("Zoë 東京"),
        assistant("torn"),
        assistant("priced", spent=-7),
        user(5),
        assistant("last word"),
    ]
    rows = [json.dumps(each, ensure_ascii=False).encode() for each in lines("kid", said)]
    rows[0], rows[2] = rows[0].replace(b'"version": 3', b'"version": 4'), rows[2][:30]
    kid.write_bytes(b"\n".join([*rows, rows[1][: rows[1].index("東".encode()) + 1] + bytes(500)]))
    lessons.write_text(lessons.read_text()[:-9])
    (state / "sessions/0199aaaa-0000-0000-0000-000000000000.jsonl").touch()
    with pytest.raises(UsageError, match=r"harness_state\.json is damaged"):
        await migrate(lab, lessons)

    migrated = await migrate(lab, state)
    for told in (
        "is of version 4",
        "line 3 is damaged",
        "line 4 follows an entry that is missing",
        "line 4 is not as Prime Agent writes it",
        "line 5 is not as Prime Agent writes it",
        "line 7 is damaged or cut short",
        "harness_state.json is damaged",
        "000.jsonl is empty",
    ):
        assert told in "\n".join(migrated.notes)
    [child] = [each for each in await lab.runtime.sessions() if each.parent]
    assert conversation(lab, child.id)[:3] == ["Zoë 東京", "priced", "last word"]
    assert migrated.lessons == ("ids",)


def conversation(lab, session):
    transcript = Transcript.load(lab.runtime._service.host.log, session)
    transcript.apply(ev.PromptFixed("full", "system", None))
    return [message.text for message in transcript.request().messages]


async def test_the_first_version_has_no_ids_and_compacts_by_position(lab):
    compaction = {"type": "compaction", "summary": "the summary", "firstKeptEntryIndex": 3}
    hook = {"type": "message", "message": {"role": "hookMessage", "content": "from a hook"}}
    entries = [user("first"), assistant("forgotten"), user("kept"), assistant("too"), compaction, hook]
    file = write(lab.root / "old.jsonl", [{"type": "session", "id": "../old one"}, *entries])
    text = " ".join(conversation(lab, (await migrate(lab, file)).sessions[0]))
    assert "the summary" in text and "kept too from a hook" in text and "forgotten" not in text


async def test_lessons_of_a_newer_release_come_along_where_they_can(lab):
    [state] = harness("global", memory={"good": "Keep."}, factory={"maker": "Makes."}, skill={})
    state["entries"]["memory"] |= {"bare": {"title": "No content"}}
    state["entries"]["memory"]["good"] |= {"metadata": [], "path": 7}
    migrated = await migrate(lab, write(lab.root / "harness_state.json", [state | {"schema": 2}]))
    assert migrated.lessons == ("good",)
    assert [note.split(" in /")[0] for note in migrated.notes[1:]] == ["The memory bare", "The factory maker"]


async def test_a_lone_file_in_another_encoding(lab, state):
    # As Windows saves it, and without its child, whose spending still counts.
    shutil.rmtree(state / "session-artifacts")
    file = state / "sessions/named-otherwise.jsonl"
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode("utf-16"))
    [session] = (await migrate(lab, file)).sessions
    assert (await banyan.Session(lab.runtime, session).usage()).input_tokens == 57
    assert [view.model for view in await lab.runtime.sessions()] == ["anthropic:claude-x"]


async def test_a_provider_is_known_by_prime_agents_name_for_it(lab, state):
    file = state / "sessions/named-otherwise.jsonl"
    file.write_text(file.read_text().replace('"anthropic"', '"x-ai"'))
    await migrate(lab, file)
    assert (await lab.runtime.sessions())[0].model == "xai:claude-x"


async def test_a_subagent_and_a_second_compaction_come_along_to_a_model_named_at_the_import(lab, state):
    again = {"type": "compaction", "summary": "the later summary", "firstKeptEntryId": "12"}
    write(state / "sessions/named-otherwise.jsonl", lines("root", [*ENTRIES, again]))
    write(state / "harness/harness_state.json", harness("global", subagent={"critic": "Find faults."}))
    migrated = await migrate(lab, state, model="scripted", base_url=lab.server.url)
    assert sorted(migrated.lessons) == ["critic", "ids"]
    session = banyan.Session(lab.runtime, migrated.sessions[0])
    lab.server.script = [reply("ok")]
    await session.send("And now?", env=lab.env)
    assert (await session.wait()).answer == "ok"
    text = lab.turns()[0].text
    assert "the later summary" in text and "final answer" in text and "spawned" not in text


@pytest.mark.skipif(not SAMPLE.is_dir(), reason="needs the shared sample")
async def test_the_real_sample(lab):
    migrated = await migrate(lab, SAMPLE, model="scripted", base_url=lab.server.url)
    assert sorted(migrated.lessons) == ["check_twice", "order_ids", "reviewer"]
    session = banyan.Session(lab.runtime, migrated.sessions[0])
    assert (await session.usage()).input_tokens == 82_525 + 8_661
    lab.server.script = [reply("ok")]
    await session.send("And the mean?", env=lab.env)
    assert (await session.wait()).answer == "ok"
    seen = lab.turns()[0]
    assert seen.messages[0].text.count("Counted 3 orders") == 2 and seen.step == 3


_TEXT = st.sampled_from(["", " ", "text", "\ud83d", "\0\x1b"])
_ID = st.sampled_from(["", "a", "b|" * 40])
_ENTRY = st.one_of(
    st.builds(user, _TEXT),
    st.builds(
        lambda blocks, stop: assistant(*blocks, stop=stop),
        st.lists(
            _TEXT | st.builds(call, _ID, _TEXT) | st.just({"type": "thinking", "thinking": "hm"}), max_size=3
        ),
        st.sampled_from(["stop", "toolUse", "toolUse", "length", "error"]),
    ),
    st.builds(result, _ID, _TEXT),
    st.builds(
        lambda n: {"type": "compaction", "summary": "s", "firstKeptEntryId": str(n)}, st.integers(0, 9)
    ),
    st.sampled_from(
        [
            {"type": "branch_summary", "summary": "s"},
            {"type": "label", "targetId": "0", "label": "l"},
            {"type": "custom", "customType": "thread_goal_state", "data": {"objective": "o"}},
            {
                "type": "message",
                "message": {"role": "bashExecution", "command": "ls", "output": "", "exitCode": 0},
            },
        ]
    ),
)
_JUNK = st.sampled_from(
    [None, -1, 10**30, 1e308, True, "", "\ud83d", "0001-01-01T00:00:00+23:00", [], [[]], {}, {"type": 1}]
)
fuzzing = settings(
    max_examples=30, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def places(data):
    for key, value in (
        data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    ):
        yield data, key
        yield from places(value)


async def test_whatever_is_imported_gives_a_valid_request(lab):
    """Any tree of entries imports. With a field spoilt, it imports or is refused whole."""
    loop, serials, host = asyncio.get_running_loop(), iter(range(10**6)), lab.runtime._service.host

    async def check(records, may_refuse):
        before = len(await lab.runtime.sessions())
        try:
            sessions = (await migrate(lab, write(lab.root / "sessions/one.jsonl", records))).sessions
        except UsageError:
            assert may_refuse and len(await lab.runtime.sessions()) == before
            return
        for session in sessions:
            assert not host.tables.session(session).is_open
            transcript = Transcript.load(host.log, session)
            transcript.apply(ev.PromptFixed("full", "system", None))
            transcript.apply(ev.Delivered((ev.Delivery(0, "person", "go on"),)))
            for provider in providers:
                await ask(provider, *transcript.request().messages)

    @fuzzing
    @given(st.lists(st.tuples(_ENTRY, st.sampled_from([1, 1, 1, 2, 5])), max_size=12))
    def any_tree(steps):
        entries = [
            each | {"parentId": str(n - back) if n >= back else None} for n, (each, back) in enumerate(steps)
        ]
        asyncio.run_coroutine_threadsafe(check(lines(f"s{next(serials)}", entries), False), loop).result()

    @fuzzing
    @given(st.integers(0, 300), _JUNK)
    def spoilt(where, junk):
        records = copy.deepcopy(lines(f"s{next(serials)}", ENTRIES))
        holder, key = (spots := list(places(records)))[where % len(spots)]
        holder[key] = junk
        asyncio.run_coroutine_threadsafe(check(records, True), loop).result()

    async with Bench() as bench:
        providers = [
            (await bench.pair(lambda seen: reply("ok"), route))[1] for route in ("server", "anthropic")
        ]
        await asyncio.to_thread(any_tree)
        await asyncio.to_thread(spoilt)
