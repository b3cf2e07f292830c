"""Evaluations whose tasks have an image, in real containers."""

import json
import pickle
import shutil
import subprocess
import tarfile

from banyan.evals.config import make_config
from banyan.evals.folder import read
from banyan.evals.planning import EvaluationPlan
from banyan.evals.running import remote
from banyan.evals.suite import Suite
from support.containers import CHECKS_TOTAL, IMAGE, containers_under, harbor_task, podman_env
from support.lab import Latch, roles
from support.script import cell, reply
from support.waiting import wait_until

GIT = "git -c user.name=a -c user.email=a@example.com"


def scores(folder):
    return {(each.arm, each.task): each.score for each in read(folder)[1]}


def test_the_reference_arm_checks_a_suite_and_honours_its_configs(cli):
    tasks, out = cli.project / "tasks", cli.project / "out"
    configured = """
        [agent]
        user = "nobody"
        [verifier]
        env = { WANTED = "${WANTED}", OTHER = "${BANYAN_MODEL:-withheld}" }
        [environment]
        memory = "300M"
        workdir = "/srv"
        env = { GREETING = "hello" }
        healthcheck = { command = "test -e /tmp/up || ! touch /tmp/up", interval_sec = 0 }
    """
    limit = "$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null)"
    harbor_task(
        tasks / "configured",
        config=configured,
        test=f"""set -ex; [ "$(cat /tmp/seen)" = "$WANTED" ]; [ $OTHER = withheld ]; [ {limit} = 314572800 ]
            echo '{{"reward": 0.5, "speed": 3}}' >/logs/verifier/reward.json""",
        **{"solution/solve.sh": '#!/bin/bash\r\necho "$(id -un) $PWD $GREETING" >/tmp/seen\r\n'},
    )
    harbor_task(tasks / "forged", solve="echo 1 >/logs/verifier/reward.txt; exit 3", test="echo no pytest")
    harbor_task(tasks / "slow", config="[verifier]\ntimeout_sec = 1", test=f"sleep 600; {CHECKS_TOTAL}")
    harbor_task(
        tasks / "separate",
        config='artifacts = ["/app/total.txt", "/app/link"]\n[verifier]\nenvironment_mode = "separate"',
        solve="echo 6 >total.txt; ln -s /tests/test.sh link; touch other",
        test=f'[ "$(ls /app)" = total.txt ] && {CHECKS_TOTAL}',
        **{"tests/Dockerfile": f"FROM {IMAGE}\nCOPY test.sh /tests/\n"},
    )
    options = ("--arm", "oracle", "--retries", 0, "--pass-env", "WANTED", "--concurrency", 2)
    cli("eval", "run", tasks, "--out", out, *options, env={"WANTED": "nobody /srv hello"}, code=1)

    attempts = {each.task: each for each in read(out)[1]}
    found = {name: each.score for name, each in attempts.items()}
    assert found == {"configured": 0.5, "forged": None, "slow": 0, "separate": 1}, attempts
    assert attempts["configured"].metrics == {"speed": 3}
    assert "wrote no /logs/verifier/reward.txt. no pytest" in attempts["forged"].reason
    assert "stopped after 1 s" in attempts["slow"].reason
    assert cli.server.requests == []


def podman_after(cli, line):
    """Put a `podman` on the PATH that first runs this line of shell."""
    (folder := cli.root / "bin").mkdir()
    (folder / "podman").write_text(f'#!/bin/sh\n{line}\nexec {shutil.which("podman")} "$@"\n')
    (folder / "podman").chmod(0o755)
    cli.env["PATH"] = f"{folder}:{cli.env['PATH']}"


def test_no_network_holds_for_a_verifier_that_alone_asks_for_it(cli):
    config = '[agent]\nnetwork_mode = "no-network"\n[verifier]\nenvironment_mode = "separate"'
    task = harbor_task(cli.project / "task", config=config)
    podman_after(cli, f'[ $1 != create ] || echo "$@" >>{cli.root}/created')
    cli("eval", "run", task, "--arm", "oracle", "--no-network")
    assert ["--network=none" in line for line in (cli.root / "created").read_text().splitlines()] == [
        True,
        True,
    ]


def test_an_artifact_that_cannot_be_copied_gives_no_zero(cli):
    config = 'artifacts = ["/app/absent", "/app/total.txt"]\n[verifier]\nenvironment_mode = "separate"'
    task = harbor_task(cli.project / "task", config=config)
    podman_after(cli, 'case "$1 $2" in "cp "*:/app/total.txt) exit 125; esac')
    cli("eval", "run", task, "--out", "out", "--arm", "oracle", "--retries", 0, code=1)
    [attempt] = read(cli.project / "out")[1]
    assert attempt.score is None and "/app/total.txt" in attempt.reason


def test_an_agent_solves_a_task_in_an_image_without_python_and_its_patch_is_exported(cli):
    docker = f"RUN git init -q && git add . && {GIT} commit -qm start && touch built && rm -r /usr/bin/python3* /usr/lib/python3*"
    task = harbor_task(
        cli.project / "acme__sums-1",
        config="[environment]\nallow_internet = false\nenv = { DB_PASSWORD = 'of-the-task' }",
        docker=docker,
        test=f"grep -aqs 'slee[p].777' /proc/*/cmdline && [ ! -e /tests/conftest.py ] && {CHECKS_TOTAL}; touch by-tests",
    )
    work = f"""
        done = await bash('ls -d /tests /solution {task}; which python3; echo $DB_PASSWORD; git count-objects'); print(done.output)
        open('total.txt', 'w').write(f"{{sum(map(int, open('numbers.txt')))}}\\n")
        await bash('git add total.txt; {GIT} commit -qm sum; echo 4 >>numbers.txt')
        await bash('mkdir /tests; touch /tests/conftest.py; setsid -f sleep 777 >/dev/null 2>&1')
    """
    cli.server.script = lambda seen: reply("Done.") if seen.step else cell(work.replace("\n        ", "\n"))
    out = cli.project / "out"
    cli("eval", "run", task, "--out", out, "--arm", "repl", "--arm", "oracle", "--keep-workspaces")

    assert scores(out) == {("repl", "acme__sums-1"): 1, ("oracle", "acme__sums-1"): 0}
    first, second = cli.server.requests
    assert "canary" not in first.text and "There is no network" in first.system + first.text
    assert (
        second.last.count("No such file") == 3 and "python3" not in second.last and "3 objects" in second.last
    )
    assert "of-the-task" in second.last
    assert "-o predictions/" in cli("eval", "export", out, "--format", "predictions", code=2)[1]
    prediction = json.loads(cli("eval", "export", out, "--format", "predictions", "--arm", "repl")[0])
    assert (prediction["instance_id"], prediction["model_name_or_path"]) == (
        "acme__sums-1",
        "banyan-repl-scripted",
    )
    (fresh := cli.root / "fresh").mkdir()
    (fresh / "numbers.txt").write_text("1\n2\n3\n")
    subprocess.run(["git", "apply"], input=prediction["model_patch"].encode(), cwd=fresh, check=True)
    assert {each.name: each.read_text() for each in fresh.iterdir()} == {
        "numbers.txt": "1\n2\n3\n4\n",
        "total.txt": "6\n",
    }
    with tarfile.open(next((out / "workspaces").iterdir())) as archive:
        assert "total.txt" in [name.removeprefix("./").lstrip("/") for name in archive.getnames()]


def test_a_file_of_tasks_names_an_image_in_which_its_check_runs(cli):
    for name, text in (("start/numbers.txt", "1 2 3"), ("secret/total.txt", "6"), ("notes.txt", "add")):
        (cli.project / name).parent.mkdir(exist_ok=True)
        (cli.project / name).write_text(text)
    check = (
        'test -e /run/.containerenv && cmp total.txt "$PRIVATE/total.txt" && grep -q Done "$RESPONSE_FILE"'
    )
    row = {
        "prompt": "root",
        "image": IMAGE,
        "workspace": "start",
        "private": "secret",
        "context": "notes.txt",
    }
    (cli.project / "tasks.jsonl").write_text(json.dumps(row | {"check": check}))
    code = "assert context == 'add'\nopen('total.txt', 'w').write(str(sum(map(int, open('numbers.txt').read().split()))))"
    cli.server.script = roles(root=[cell(code), reply("Done.")])
    cli("eval", "run", "tasks.jsonl", "--out", "out")
    assert scores(cli.project / "out") == {("repl", "1"): 1}


def test_a_killed_evaluation_leaves_no_container(cli, tmp_path):
    latch = Latch()
    cli.server.script = latch.holding(reply("Done."))
    running = cli.spawn("eval", "run", harbor_task(cli.project / "task"), "--out", "out")
    wait_until(latch.reached.is_set)
    assert len(containers_under(tmp_path)) == 1
    running.kill()
    wait_until(lambda: not containers_under(tmp_path))
    latch.open()


async def test_a_clusters_worker_needs_nothing_but_the_parcel(tmp_path, monkeypatch):
    for name, value in podman_env().items():
        monkeypatch.setenv(name, value)
    config = make_config(
        {"benchmark": str(harbor_task(tmp_path / "sums")), "arms": {"oracle": {"is_reference": True}}}
    )
    suite = Suite.load(config)
    [spec] = EvaluationPlan(config, suite.tasks, suite.secrets).specs
    sent = pickle.dumps((suite.benchmark, remote.pack(spec, {})))
    shutil.rmtree(tmp_path / "sums")
    worker = remote.Worker()
    await worker.begin(*pickle.loads(sent))
    [outcome] = await worker.messages()
    assert outcome.attempt.score == 1
