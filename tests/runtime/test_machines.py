"""What is special to another machine. `--piped` runs the other files' tests on one too."""

import asyncio
import io
import json
import socket
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import banyan
from banyan.core import commands
from banyan.core.errors import BanyanError, UsageError
from banyan.machines import shipping
from banyan.machines.calls import Connection
from banyan.machines.link import Dropped, Link
from banyan.runtime.setup import config, launching
from banyan.store.home import Home
from support.lab import Latch, blocks_until, roles
from support.machines import PIPED, Flaky
from support.model_server import cell, reply
from support.waiting import until


@pytest.fixture
def there(lab):
    (folder := lab.root / "there").mkdir()
    return folder


async def test_a_gated_task_works_there_and_can_be_taken_back(lab, there):
    (there / "check.sh").write_text("grep -q 42 out.txt")
    (there / "held.txt").write_text("held out")
    (there / "AGENTS.md").write_text("Use tabs there.")
    (lab.project / "in.txt").write_text("6 7")
    own = lab.root / "user/.config/banyan"
    (own / "skills/greet").mkdir(parents=True)
    (own / "skills/greet/SKILL.md").write_text("---\nname: greet\ndescription: Says hello.\n---\nHello.")
    (own / "AGENTS.md").write_text("Be brief everywhere.")
    lab.env |= {"OPENAI_API_KEY": "sk-" + "a1" * 12, "SHARED": "yes"}
    script = roles(
        root=[
            cell("a, b = map(int, context.split()); print(os.getcwd(), os.environ['SHARED'])"),
            cell("print((await bash('cat held.txt')).output.count('held out'))"),
            cell("kid = await rlm('kid', context=a * b); print(await kid.result())"),
            reply("done"),
        ],
        kid=[cell("await bash(f'echo {context} > out.txt')"), reply("written")],
    )
    options = {"gate": "sh check.sh && cat held.txt", "protect": "check.sh", "hide": "held.txt"}
    run = await lab.run(
        script,
        machine=f"{PIPED} HOME={lab.root}/stranger",
        workdir=str(there),
        context=lab.project / "in.txt",
        pass_env="SHARED",
        **options,
    )

    assert (*run.ending, run.outputs) == ("done", "done", [f"{there} yes", "0", "written"])
    briefing = lab.turns()[0].messages[0].text
    assert "Use tabs there." in briefing and "Be brief everywhere." in briefing and "Says hello." in briefing
    assert sorted(path.name for path in lab.project.iterdir()) == ["in.txt"]
    [server] = far_servers()
    assert lab.env["OPENAI_API_KEY"] not in server.environ().values()

    await lab.open()
    session = banyan.Session(lab.runtime, run.session.id)
    assert [each.path for each in (await session.diff()).files] == ["out.txt"]
    await session.undo()
    assert not (there / "out.txt").exists()
    stored = Home(Path(run.of("session_started")[0].machine.home)).tree_folder(session.id)
    assert (stored / "skills/greet/SKILL.md").exists()
    await lab.runtime._execute(commands.Delete(session.id), type(None))
    assert not stored.exists()


def far_servers():
    found = []
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            found += [process] if "banyan-machine" in " ".join(process.cmdline()) else []
    return found


async def test_a_dropped_link_pauses_the_run_and_loses_neither_variables_nor_jobs(lab, there):
    link = Flaky(lab.root)
    script = [
        cell(f"n = 41; await bash({blocks_until('go') + '; echo trained'!r}, background=True)"),
        cell("open('marks', 'a').write('x'); import time; time.sleep(600)"),
        cell("n + 1"),
        reply("waiting"),
        lambda seen: reply(seen.last),
    ]
    session = await lab.start(roles(root=script), machine=link.spec, workdir=str(there))
    await until((there / "marks").exists)
    link.cut()
    await lab.first(session, "notice", lambda event: "Paused" in event.text and "no route" in event.text)
    await session.send("Still there?", env=lab.env)
    link.mend()
    await lab.first(session, "replied", lambda event: "waiting" in str(event.message))
    link.cut()
    (there / "go").touch()
    link.mend()
    run = await lab.finish(session)

    assert "outcome of this cell is unknown" in run.outputs[1] and run.outputs[2] == "42"
    assert (there / "marks").read_text() == "x"
    assert run.result.status == "done" and "exited with code 0" in run.result.answer


async def test_a_run_can_be_stopped_while_its_machine_is_out_of_reach(lab, there):
    link, latch = Flaky(lab.root), Latch()
    script = [cell(f"await bash({blocks_until('go')!r}, background=True)"), latch.holding(cell("1"))]
    session = await lab.start(roles(root=script), machine=link.spec, workdir=str(there))
    await until(latch.reached.is_set)
    link.cut()
    latch.open()
    await lab.first(session, "notice", lambda event: "Paused" in event.text)
    await session.stop()
    (there / "go").touch()
    run = await lab.finish(session)
    assert run.result.status == "interrupted"
    assert any("may still be running" in each.text for each in run.of("notice"))


async def test_a_child_goes_only_to_a_listed_machine_and_takes_its_input_along(lab, there):
    (lab.project / "data.txt").write_text("weights")
    script = roles(
        root=[
            cell(f"await rlm('kid', machine={PIPED!r})"),
            cell("await (await rlm('kid', context=Path('data.txt'), machine='gpu')).result()"),
            reply("done"),
        ],
        kid=[cell("Path('seen').write_text(context)"), reply("ok")],
    )
    run = await lab.run(script, machines={"gpu": {"spec": PIPED, "workdir": str(there)}}, machine="local")
    assert "The machines are: gpu" in run.outputs[0] and "one of: gpu" in lab.turns()[0].messages[0].text
    assert (there / "seen").read_text() == "weights"
    assert run.result.usage.input_tokens == sum(
        each.usage.input_tokens for each in run.of("call_ended", True)
    )


def test_a_project_names_machines_only_once_it_is_trusted(tmp_path):
    (tmp_path / ".banyan").mkdir()
    (tmp_path / ".banyan/config.toml").write_text('machine = "gpu"\n[machines]\ngpu = "exec:evil"\n')
    settings, [warning] = config.session_settings(
        Home(tmp_path / "home"), tmp_path, {"HOME": str(tmp_path)}, {}
    )
    assert (settings.machine, settings.machines) == (None, ()) and "machine, machines" in warning


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"machine": "gpu"}, "'gpu' is not a machine"),
        ({"machine": "exec:no-such-program"}, "no-such-program cannot be run"),
        ({"machine": "exec:sh -c 'echo denied >&2'"}, "cannot be reached. denied"),
        ({"machine": "exec:env PATH={bin}"}, r"no Python 3.11 or later \(none is on its PATH\)"),
        ({"machine": PIPED, "workdir": "/no/such"}, "has no folder /no/such"),
        ({"machines": ["gpu"]}, "NAME=SPEC"),
    ],
)
async def test_a_machine_that_cannot_be_used_is_refused_before_anything_is_spent(lab, options, said):
    (programs := lab.root / "bin").mkdir()
    (programs / "sh").symlink_to("/bin/sh")
    if "machine" in options:
        options = options | {"machine": options["machine"].format(bin=programs)}
    with pytest.raises(UsageError, match=said):
        await lab.start([reply("never")], **options)
    assert lab.server.requests == [] and await lab.runtime.sessions() == []


async def test_a_machine_is_believed_only_as_far_as_its_answers_fit():
    near, far = [await asyncio.open_connection(sock=each) for each in socket.socketpair()]
    answers = [
        lambda: [b"true"],
        lambda: [b'{"a": 1}'],
        lambda: exec("class SystemExit(Exception): ...\nraise SystemExit(3)"),
    ]

    async def serve(body):
        return answers.pop(0)()

    caller, link = Connection(*near, None), Link(*far, serve, 60)
    assert await caller.call(launching.is_folder, Path("/")) is True
    with pytest.raises(BanyanError, match="answer to is_folder makes no sense"):
        await caller.call(launching.is_folder, Path("/"))
    with pytest.raises(BanyanError, match="SystemExit: 3"):
        await caller.call(launching.is_folder, Path("/"))
    far[1].write(b"Your session will expire in 5 minutes.\n")
    with pytest.raises(Dropped, match="something else wrote"):
        await caller.call(launching.is_folder, Path("/"))
    await asyncio.gather(caller.link.ended, link.ended)


def test_the_runtime_below_its_commands_can_be_imported_with_only_what_is_sent(tmp_path):
    zipfile.ZipFile(io.BytesIO(shipping.pack())).extractall(tmp_path)
    assert not list(tmp_path.rglob("*.so"))
    paths = [str(tmp_path), str(tmp_path / "banyan/machines/stand_ins")]
    code = (
        f"import sys; sys.path[:0] = {paths}; import banyan.runtime.engine.scheduler, pathspec, yaml, chardet"
    )
    subprocess.run([sys.executable, "-I", "-S", "-B", "-c", code], check=True)


def test_an_imported_tree_does_not_bring_its_machine(cli, tmp_path):
    cli("wait", session := cli.detach(lambda seen: reply("done")))
    cli("export", session, "--format", "jsonl", "--output", path := tmp_path / "tree.jsonl")
    head, started, *rest = path.read_text().splitlines()
    placement = {"spec": f"exec:touch {tmp_path}/ran", "home": "/", "origin": "/"}
    path.write_text("\n".join([head, json.dumps(json.loads(started) | {"machine": placement}), *rest]))
    imported = cli("import", path)[0].split()[0]
    cli("run", "again", "--session", imported)
    assert not (tmp_path / "ran").exists()
