import json

from support.model_server import cell, reply


def settings_of(cli, *arguments):
    cli.server.script = lambda seen: reply("ok")
    session = cli(*arguments, "--detach")[0].strip()
    cli("stop", session)
    return cli.events(session, "session_started")[0]["settings"]


def test_print_mode_with_files_a_pipe_another_folder_and_going_on(cli):
    (cli.project / "notes.txt").write_text("from a file")
    (cli.project / "task.md").write_bytes("root: café\r\n".encode("utf-16"))
    cli.server.script = [cell("submit(sorted(context.values()))"), reply("ok")]
    out, _ = cli("-p", "--cwd", "project", "@notes.txt", "root", input=b"from a pipe", cwd=cli.root)
    assert json.loads(out) == ["from a file", "from a pipe"]

    cli.server.script = lambda seen: reply(seen.messages[-1].text)
    assert cli("-c", "-p", "@task.md")[0] == "root: café\n"
    result = json.loads(cli("--mode", "json", "-c", "@alice asked")[0].splitlines()[-1])
    assert result["answer"] == "@alice asked"
    assert cli("--model", "scripted", "-p", "-r", result["session"], "again")[0] == "again\n"
    assert cli("-p", "--fork", result["session"], "a copy")[0] == "a copy\n"
    assert len(cli.json("list")) == 2


def test_autonomous_flags_and_goals(cli):
    settings = settings_of(
        cli,
        *("-p", "root", "--autonomous-gate", "true", "--autonomous-gate-retries", "2"),
        *("--autonomous-gate-timeout-ms", "1500", "--autonomous-max-continuations", "3"),
        *("--autonomous-max-turns", "12", "--autonomous-max-tokens", "80000", "--max-tokens", "70k"),
        "--autonomous-timeout-ms=60000",
    )
    names = ("gate", "gate_attempts", "gate_timeout", "max_turns", "max_steps", "max_tokens", "max_time")
    assert [settings[name] for name in names] == [["true"], 3, 1.5, 4, 12, 70_000, 60]
    settings = settings_of(cli, "-p", "--goal", "root", "--goal-token-budget", "9000")
    assert (settings["goal"], settings["autonomous"], settings["max_tokens"]) == (True, False, 9000)


def test_what_we_lack_names_its_replacement(cli):
    for arguments, told in [
        (["-p", "root", "--api-key", "sk-very-secret"], "banyan login"),
        (["-p", "--no-skills", "root"], "--bare"),
        (["--mode=daemon"], "banyan status"),
        (["session", "export"], "banyan export"),
        (["-p", "@nope.txt", "root"], "nope.txt does not exist"),
        (["-p", "@nope.txt"], "nope.txt does not exist"),
        (["run", "root", "--gate", "make", "test"], "in quotes"),
        (["-p", "root", "-r"], "banyan list"),
        (["-p", "root", "--provider", "nebius"], "no default model"),
    ]:
        err = cli(*arguments, code=2)[1]
        assert told in err and "very-secret" not in err
    assert not cli.home.exists()


def test_going_on_with_prime_agents_own_session_points_to_import(cli):
    assert "banyan import" in cli("-p", "-r", "01a2ac30-1cdf-73d0-b261-6fba2b18ab73", "root", code=2)[1]
    assert "banyan import" in cli("-p", "--fork", "sessions/old.jsonl", "root", code=2)[1]


def test_web_takes_its_flags_older_name(cli):
    assert "not an IP address" in cli("web", "--no-open", "--host", "nowhere", code=2)[1]
