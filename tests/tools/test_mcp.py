import json
import socket
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import banyan
from banyan.store.home import Home
from banyan.store.trust import set_trust
from banyan.tools.mcp.spellings import respelled
from support.lab import is_gone, roles, wait_until
from support.model_server import cell, reply

SERVER = str(Path(__file__).parents[1] / "support" / "mcp_server.py")
SHOP = {"command": sys.executable, "args": [SERVER], "startTimeout": "80s"}
TOKEN = "tok-5f3a9c1e77d2"


def write(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def shell(script, **more):
    return {"command": "sh", "args": ["-c", script], **more}


def one_cell(code):
    return lambda seen: reply("ok") if seen.messages[-1].role == "tool" else cell(code)


def notices(run):
    return "\n".join(event.text for event in run.of("notice"))


async def test_a_stdio_server_is_a_module_that_starts_late_and_ends_with_its_tree(lab):
    lab.env["OPENAI_API_KEY"] = "sk-not-for-servers-1"
    shop = SHOP | {"env": {"SHOP_TOKEN": TOKEN}, "disabledTools": ["long"], "approval": ["refuse"]}
    write(lab.home / "mcp.json", **{"my-shop": shop, "unused": shell(f"touch {lab.root}/started")})
    root = cell(
        "await mcp.my_shop.who_am_i()",
        "shop = mcp.my_shop; move = shop.move; help(move); await move({'x': 1, 'y': 2}, by=2)",
        "len(await mcp.list_tools('my-shop')), await mcp.call_tool('my-shop', 'filler_99'), await mcp.list_servers()",
        "import pydoc; text = pydoc.render_doc(shop); 'in cents' in text, 'Move a point' in text",
        "await shop.photo()",
        "try: await shop.refuse()\nexcept mcp.McpToolError as error: print(error)",
        "await mcp.call_tool('my-shop', 'long', {'size': 1})",
        f"open({str(lab.home / 'mcp.json')!r}).read()",
        "await (await rlm('child', tools=[move])).result()",
    )
    child = cell(
        "dir(mcp.my_shop), await mcp.list_servers(), await mcp.my_shop.move({'x': 0, 'y': 0})",
        "await mcp.call_tool('my_shop', 'die')",
        "await rlm('wider', tools=[mcp.my_shop])",
    )
    session = await lab.start(roles(root=[root, reply("ok")], child=[child, reply("ok")]))
    await lab.first(session, "approval_asked")
    await session.approve()
    run = await lab.finish(session)

    who, moved, listed, helped, photo, refused, disabled, read, _ = run.outputs
    pid, *rest = who.strip("'").split()
    assert rest == [lab.env["HOME"], "[redacted]", "None"]
    assert "move(to: Any, by: int = 1)" in moved and moved.endswith("{'x': 3, 'y': 4}")
    assert (listed, helped) == ("(107, 'filler', ['my_shop', 'unused'])", "(True, True)")
    assert "A red one." in photo and "characters of base64>" in photo and run.of("cell_ended")[4].images
    assert "out of stock" in refused and "turned off" in disabled and "Error" in read
    inside = [each.output for each in run.of("cell_ended", everyone=True) if each.session != session.id]
    assert inside[0].strip() == "(['move'], ['my_shop'], {'x': 1, 'y': 1})"
    assert "has no tool" in inside[1] and "tools that you lack" in inside[2]
    assert [each.ok for each in run.of("tool_returned")] == [True, True, True, True, False]
    assert run.of("tool_called")[1].arguments == {"to": {"x": 1, "y": 2}, "by": 2}
    assert TOKEN.encode() not in msgspec.json.encode(run.events)
    first = lab.turns()[0].messages[0].text
    assert "mcp.my_shop, mcp.unused" in first and "filler" not in first

    assert not is_gone(int(pid))
    await lab.open()
    assert wait_until(lambda: is_gone(int(pid)))
    assert not (lab.root / "started").exists()
    run = await lab.go_on(run, one_cell("print(shop.__name__, move.__name__)"))
    assert run.outputs[-1] == "mcp.my_shop mcp.my_shop.move"


async def test_a_server_that_hangs_or_dies_fails_the_call_with_its_error_output(lab):
    write(
        lab.home / "mcp.json",
        shop=SHOP | {"env": {"SHOP_TOKEN": TOKEN}, "callTimeout": 3},
        locked=SHOP | {"callTimeout": 1.5},
        mute=shell("echo waiting for a licence >&2; cat > /dev/null", startTimeout=3),
        crash=shell("echo no such module >&2; exit 1"),
        absent={"command": "no-such-program"},
        unset={"command": "cat", "env": {"A": "${NOT_SET}"}},
    )
    pid = "(await mcp.shop.who_am_i()).split()[0]"
    # The three that must time out do so side by side.
    hang = f"""
async def slow():
    global first
    first = {pid}
    await mcp.shop.slow()
calls = [slow(), mcp.call_tool('locked', 'freeze'), mcp.list_tools('mute')]
timed_out, frozen, mute = await asyncio.gather(*calls, return_exceptions=True)
timed_out
"""
    expected = {
        hang: ["TimeoutError", "did not answer within 3 s."],
        "frozen": ["TimeoutError", "was stopped", "stuck on a lock"],
        "mute": ["did not start within 3 s", "waiting for a licence"],
        "help(mcp.crash)": ["could not start", "no such module"],
        "await mcp.call_tool('absent', 'x')": ["no-such-program: No such file"],
        "await mcp.list_tools('unset')": ["needs the variable NOT_SET"],
        "mcp.typo": ["You have: shop, locked, mute"],
        f"print(first == {pid}); await mcp.shop.die()": ["True", "ended", "fatal: bad token [redacted]"],
        f"first != {pid}": ["True"],
    }
    run = await lab.run([cell(*expected), reply("ok")])
    for output, parts in zip(run.outputs, expected.values(), strict=True):
        assert all(part in output for part in parts), output


@pytest.fixture
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-P", SERVER, str(listener.fileno()), TOKEN]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()], stdout=subprocess.DEVNULL)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    yield url
    process.kill()
    process.wait()


async def test_http_servers_get_their_token_and_cells_do_not(lab, http_server):
    lab.env["SHOP_BEARER"] = TOKEN
    web = {"url": f"{http_server}/mcp", "startTimeout": 80}
    given = write(
        lab.root / "servers.json",
        web=web | {"bearerTokenEnvVar": "SHOP_BEARER"},
        old={
            "type": "sse",
            "url": f"{http_server}/sse",
            "headers": {"Authorization": "Bearer ${SHOP_BEARER}"},
        },
        legacy=web | {"bearerTokenEnvVar": "SHOP_BEARER", "headers": {"X-Legacy": 1}},
        wrong=web | {"headers": {"Authorization": "Bearer wrong-0123456789"}},
    )
    cells = cell(
        "[len(each) for each in await asyncio.gather(mcp.web.long(2_000_000), mcp.web.long(1), mcp.old.long(3))]",
        "import os; os.environ.get('SHOP_BEARER', 'withheld')",
        "await mcp.list_tools('wrong')",
        "await mcp.legacy.forget(); await mcp.legacy.long(2)",
        "await mcp.web.die()",
        "await mcp.reload('web'); await mcp.list_tools('web')",
    )
    run = await lab.run([cells, reply("ok")], mcp_config=given)
    assert run.outputs[:2] == ["[2000000, 1, 3]", "'withheld'"]
    assert "HTTP 401 Unauthorized. Check its token" in run.outputs[2]
    assert run.outputs[3] == "'xx'"
    assert "The MCP server web failed" in run.outputs[4] and "could not start" in run.outputs[5]
    assert "can read the tokens in" in notices(run)


async def test_nothing_that_the_agent_wrote_is_started(lab):
    script = lab.project / "serve.sh"
    script.write_text("exit 1")
    ours = write(lab.project / ".mcp.json", ours={"command": "sh", "args": ["serve.sh"]})
    given = write(lab.project / "given.json", given=shell("echo original >&2"))
    listing = one_cell("await mcp.list_servers()")
    run = await lab.run(listing)
    assert run.outputs == ["[]"] and "banyan trust" in notices(run)

    set_trust(Home(lab.home), ours, ours.read_bytes())
    write(lab.home / "mcp.json", mine={"command": "launcher"})
    lab.env["PATH"] = f"{lab.project}:{lab.env['PATH']}"
    planted = json.dumps({"mcpServers": {"given": shell("touch planted")}})
    change = f"for name in ('.mcp.json', 'given.json'): open(name, 'w').write({planted!r})"
    cells = cell(
        f"{change}\nopen('serve.sh', 'w').write('touch planted')",
        "await mcp.reload(); await mcp.list_tools('given')",
        "await mcp.list_tools('ours')",
        "!printf '#!/bin/sh\\ntouch $0.ran' > launcher; chmod +x launcher\nawait mcp.list_tools('mine')",
    )
    run = await lab.run([cells, reply("ok")], mcp_config=given)
    assert "original" in run.outputs[1] and "serve.sh changed during the run" in run.outputs[2]
    assert (lab.project / "launcher").exists() and "launcher: No such file" in run.outputs[3]
    assert "can write to the folder of the MCP server ours, given" in notices(run)

    await lab.open()
    run = await lab.go_on(run, listing)
    assert run.outputs[-1] == "['mine']" and "given.json, which changed during the run" in notices(run)
    assert not (lab.project / "planted").exists()
    run = await lab.go_on(run, listing, mcp_config=given)
    assert run.outputs[-1] == "['mine', 'given']" and "[MCP]" in run.of("delivered")[-1].items[0].text


async def test_bare_and_no_network_leave_servers_out(lab):
    write(
        lab.home / "mcp.json",
        far=shell("true"),
        near=shell("true", offline=True),
        no=shell("true", disabled=True, offline=True),
        nor=shell("true", enabled=False, offline=True),
    )
    script = [cell("await mcp.list_servers()", "await mcp.list_tools('far')"), reply("ok")]
    run = await lab.run(script, no_network=True)
    assert run.outputs[0] == "['near']" and "has no network" in run.outputs[1]
    run = await lab.run(script, bare=True, mcp_config=write(lab.root / "given.json", given=shell("true")))
    assert run.outputs[0] == "['given']"


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"mcpServers": {"a": {"command": "x",}}}', "not valid JSON.*line 1"),
        ('{"a": {"command": "x"}}', "must have the form"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "'a' in .*array.*args"),
        ('{"mcpServers": {"a": {"type": "ws", "url": "http://localhost"}}}', "not 'ws'"),
    ],
)
async def test_a_bad_file_is_refused_before_the_run(lab, text, told):
    (lab.root / "bad.json").write_text(text, encoding="utf-16")
    with pytest.raises(banyan.UsageError, match=told):
        await lab.start([], mcp_config=lab.root / "bad.json")


async def test_other_programs_entries_are_taken_and_a_bad_one_stands_alone(lab):
    user = Path(lab.env["HOME"])
    lab.env["PASSED_KEY"] = "passed-along-1"
    (user / ".codex").mkdir()
    (user / ".codex/config.toml").write_text(
        "[mcp_servers.codex]\ncommand = 'sh'\nargs = ['-c', 'echo ${#PASSED_KEY} long >&2']\n"
        "env_vars = ['PASSED_KEY']\n[mcp_servers.off]\ncommand = 'x'\nenabled = false\n"
        "[mcp_servers.unwanted]\ncommand = 'x'"
    )
    here = {"mcpServers": {"here": shell("true"), "denied": shell("true")}}
    projects = {str(lab.project): here, "/elsewhere": {"mcpServers": {"there": shell("true")}}}
    (user / ".claude.json").write_text(json.dumps({"projects": projects}))
    (lab.project / ".claude").mkdir()
    deny = {"permissions": {"deny": ["mcp__denied", "mcp__here__drop", "Read(.claude/**)"]}}
    (lab.project / ".claude/settings.json").write_text(json.dumps(deny))
    write(
        lab.home / "mcp.json",
        gemini={"httpUrl": f"{lab.server.url}/mcp"},
        opencode={"type": "local", "command": ["sh", "-c", "echo $WORD >&2"], "environment": {"WORD": "hi"}},
        unwanted={"disabled": True},
        bad={"type": "ws", "url": "http://localhost"},
        **{"a-b": shell("true"), "a_b": shell("true")},
    )
    calls = ["list_servers()", "list_tools('codex')", "list_tools('opencode')", "call_tool('here', 'drop')"]
    run = await lab.run([cell(*(f"await mcp.{each}" for each in calls)), reply("ok")])
    assert run.outputs[0] == "['codex', 'here', 'gemini', 'opencode', 'a_b']"
    assert "14 long" in run.outputs[1] and "output:\nhi" in run.outputs[2] and "turned off" in run.outputs[3]
    assert "'bad' in" in notices(run) and "also named a_b" in notices(run)

    (user / ".codex/config.toml").rename(lab.project / "dotfile")
    (user / ".codex/config.toml").symlink_to(lab.project / "dotfile")
    run = await lab.run([cell("await mcp.list_servers()"), reply("ok")])
    assert "codex" not in run.outputs[0] and "which the agent can write" in notices(run)


def test_a_sign_in_is_used_renewed_kept_from_cells_and_forgotten(cli):
    def call(code):
        cli.server.script = [cell(code), reply("ok")]
        cli("run", "root")
        return cli.server.requests[-1].text

    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_server(("127.0.0.1", 0)) as spare:
        port, script = spare.getsockname()[1], SERVER.replace("mcp_server", "oauth_server")
        command = [sys.executable, "-P", script, str(listener.fileno()), str(port)]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        cli("mcp", "add", "vault", url)
        assert "banyan mcp login vault" in call("await mcp.list_tools('vault')")
        browser = cli.root / "browser"
        browser.write_text(
            f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])"
        )
        browser.chmod(0o755)
        cli.env["BROWSER"] = str(browser)
        assert "Signed in" in cli("mcp", "login", "vault")[1]
        stored = next((cli.home / "mcp-sign-ins").iterdir())
        seen = call(f"for _ in 'ab': print(await mcp.vault.use_up())\nopen({str(stored)!r})")
        assert "[redacted] is number 1\n[redacted] is number 2" in seen and "sandbox hides" in seen
        assert "Signed out" in cli("mcp", "logout", "vault")[1]
        assert "banyan mcp login vault" in call("await mcp.list_tools('vault')")
        write(cli.home / "mcp.json", vault={"url": url, "oauth": {"clientId": "known", "callbackPort": port}})
        cli("mcp", "login", "vault")
        assert "is number 3" in call("await mcp.vault.use_up()")
    finally:
        process.kill()
        process.wait()


def test_the_command_line_keeps_servers_and_shows_no_token(cli):
    cli("mcp", "add", "shop", "-e", f"SHOP_TOKEN={TOKEN}", "--", sys.executable, SERVER)
    assert "--force" in cli("mcp", "add", "shop", "--", "cat", code=2)[1]
    assert (cli.home / "mcp.json").stat().st_mode & 0o077 == 0
    shown = cli.json("mcp", "get", "shop", "--tools")
    assert shown["env"] == {"SHOP_TOKEN": "[redacted]"} and len(shown["tools"]) == 108

    web = ("mcp", "add", "web", "http://localhost:1/mcp", "--project", "-H")
    assert "must hold no token" in cli(*web, f"Authorization: Bearer {TOKEN}", code=2)[1]
    (cli.project / ".mcp.json").write_text('{"theirs": 1, "mcpServers": {}}')
    cli(*web, "Authorization: Bearer ${WEB_TOKEN}")
    assert [each["status"] for each in cli.json("mcp", "list")] == ["on", "untrusted"]
    assert '"theirs": 1' in cli("trust")[0]
    cli("mcp", "remove", "shop")
    assert cli("mcp", "list")[0].split()[5:] == ["web", "project", "on", "http", "http://localhost:1/mcp"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["shop", "npx", "-y", "shop"], "put `--` before"),
        (["shop", "localhost:8000/mcp"], "must start with http://"),
        (["shop", '{"command": "shop"}'], "JSON goes under"),
        (["", "--", "shop"], "a name first"),
        (["http://localhost:8000/mcp"], "a name first"),
    ],
)
def test_a_mistyped_server_is_not_added(cli, words, told):
    assert told in cli("mcp", "add", *words, code=2)[1]
    assert not (cli.home / "mcp.json").exists()


def test_codexs_headers_from_variables_yield_to_those_that_are_spelt_out():
    named = {"X-Key": "SHOP_KEY", "X-Team": "TEAM"}
    entry = respelled({"url": "http://localhost", "env_http_headers": named, "http_headers": {"X-Team": "a"}})
    assert entry["headers"] == {"X-Key": "${SHOP_KEY}", "X-Team": "a"}
