import json

from support.lab import roles
from support.model_server import cell, reply

TREE = roles(
    root=[
        cell("print('the zebra \"crossing\" 東京'); await (await rlm('kid', name='helper')).result()"),
        reply("answer"),
    ],
    kid=reply("\x1b[2Jquagga"),
)


def test_a_finished_tree_is_read_renamed_woken_and_deleted(cli):
    session = cli.detach(TREE, "--name", "safari", "--price", "1,1")
    assert cli.json("wait", session[:5])["answer"] == "answer"
    root, child = cli.json("list")
    assert [(each["name"], each["parent"], each["state"]) for each in (root, child)] == [
        ("safari", None, "idle"),
        ("helper", session, "inactive"),
    ]
    assert [each["id"] for each in cli.json("show", "safari")["children"]] == [child["id"]]
    usage = cli.json("usage", "safari")
    assert [(row["name"], row["purpose"], row["calls"]) for row in usage["rows"]] == [
        ("safari", "turn", 2),
        ("helper", "turn", 1),
    ]
    assert usage["input_tokens"] == sum(fresh for fresh, _, _ in cli.server.billed)
    for query, hits in [('"crossing" ZEBRA', 2), ("東京", 2), ("zebra OR lion", 0), ("*", 0)]:
        assert len(cli.json("search", query)) == hits
    for arguments in (["log", "safari"], ["show", "helper"], ["search", "quagga"]):
        out = cli(*arguments)[0]
        assert "quagga" in out
        assert "\x1b" not in out
    assert [event["type"] for event in json.loads(cli("log", "safari", "--tail", "1", "--json")[0])] == [
        "settled"
    ]
    assert "helper" in cli("list", "--all")[0]

    cli("rename", session, "new name")
    cli.server.script = lambda seen: reply(f"got {seen.last}")
    cli("send", "new name", "ping")
    assert cli("wait", "new name")[0] == "got ping\n"
    assert "Delete the root" in cli("delete", "helper", code=2)[1]
    cli("delete", "new name")
    assert (cli.json("list"), cli.json("search", "zebra")) == ([], [])
    assert not list((cli.root / "home-scratch/trees").iterdir())
    assert all(finding["ok"] for finding in cli.json("doctor"))
    cli.server.key = "right-key"
    assert "HTTP 401" in cli("doctor", env={"BANYAN_API_KEY": "wrong-key"}, code=1)[0]


def test_export_and_import_round_trip_a_tree(cli):
    session = cli.detach(TREE)
    cli("wait", session)
    exported = cli("export", session, "--format", "jsonl")[0]
    file = cli.project / "tree.jsonl"
    file.write_bytes(exported.replace("\n", "\r\n").encode("utf-16"))

    twin = cli("import", file)[0].strip()
    assert twin != session
    assert cli.json("usage", twin)["output_tokens"] == cli.json("usage", session)["output_tokens"]
    cli("delete", session)
    cli("delete", twin)
    assert cli("import", file)[0].strip() == session
    assert cli("export", session)[0] == exported
    cli.server.script = lambda seen: reply(f"{seen.step} earlier replies")
    assert cli("run", "more", "--session", session)[0] == "2 earlier replies\n"

    lines = exported.splitlines(keepends=True)
    for damaged, told in [
        (lines[:-1], "cut short"),
        ([*lines[:-1], "{oops\n"], f"line {len(lines)}"),
        (["hello"], "not a file from"),
        ([*lines[:-1], lines[-2]], "repeats"),
    ]:
        file.write_text("".join(damaged))
        assert told in cli("import", file, code=2)[1]
    assert len(cli.json("list")) == 2


def test_schedules(cli):
    session = cli.detach(lambda seen: reply("ok"))
    cli("wait", session)
    added = cli(
        "schedule", "add", session, "stand-up", "--cron", "0 9 * * 1-5", "--timezone", "Europe/Paris"
    )[0].strip()
    cli("shutdown")
    assert [(each["id"], each["held"]) for each in cli.json("schedule", "list")] == [(added, False)]
    cli("stop", session)
    assert "held" in cli("schedule", "list")[0]
    cli("schedule", "cancel", added)
    assert cli.json("schedule", "list") == []
    assert cli.json("schedule", "add", session, "x", "--every", "@daily")["when"] == "@daily"
    for when, told in [
        ((), "one of --every"),
        (("--at", "1700"), "not a time"),
        (("--cron", "5"), "five fields"),
    ]:
        assert told in cli("schedule", "add", session, "x", *when, code=2)[1]
    assert cli.json("schedule", "add", session, "x", "--at", "29990131")["when"] == "2999-01-31T00:00:00"


def test_fork_and_rewind(cli):
    session = cli.detach([cell("open('f', 'w').write('x')"), reply("ok")])
    cli("wait", session)
    assert cli.json("show", cli("fork", session, "--name", "copy")[0].strip())["answer"] == "ok"
    cli("run", "more", "--fork", session, "--max-cost", "lots", code=2)
    assert len(cli.json("list")) == 2
    undo = cli("rewind", session, "--to", "1")[0].partition(": banyan ")[2].split()
    assert not (cli.project / "f").exists()
    cli(*undo)
    assert (cli.project / "f").exists()
    assert "no event 9999" in cli("rewind", session, "--to", "9999", code=2)[1]


def test_agents_counts_each_agent_with_its_descendants_as_the_agents_view_does(cli):
    root = cli.detach(TREE)
    cli("wait", root)
    spent = [each["usage"]["input_tokens"] + each["usage"]["output_tokens"] for each in cli.json("list")]
    shown = [int(row.split()[3].replace(",", "")) for row in cli("agents")[0].splitlines()[1:]]
    assert shown == [sum(spent), spent[1]]
