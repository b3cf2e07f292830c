import json
import sys

from support.model_server import cell, reply

NOTE = [
    cell("rlm.harness.create_prompt_note('Marker', 'Always ' + 'create done.txt', scope='project')"),
    reply("ok"),
]


def obeys(seen):
    """Does the right thing only when it has been told of the note."""
    return cell("!touch done.txt") if "Always create" in seen.text and not seen.step else reply("ok")


def test_a_lesson_is_reviewed_edited_exported_and_reverted(cli):
    cli.server.script = NOTE
    assert "await your review" in cli("run", "root")[1]
    [lesson] = cli.json("lessons", "list")
    assert [lesson[key] for key in ("id", "kind", "title", "scope", "status", "version")] == [
        "marker",
        "prompt",
        "Marker",
        "project",
        "pending",
        1,
    ]
    cli("lessons", "approve", "--all")
    (editor := cli.root / "editor.py").write_text(
        "import sys; text = open(sys.argv[1]).read(); open(sys.argv[1], 'w').write(text.replace('Always', 'Never'))"
    )
    cli("lessons", "edit", "marker", env={"EDITOR": f"{sys.executable} {editor}"})
    assert "-Always create done.txt\n+Never create done.txt" in cli("lessons", "diff", "marker")[0]
    assert "approved by a person" in cli("lessons", "show", "marker")[0]
    cli("lessons", "revert", cli.json("lessons", "show", "marker")["refinement"])

    (code := cli.root / "code.py").write_text("def run(n): return n + 1\n")
    assert cli("lessons", "add", "Add one", "Adds: one.", "--kind", "skill", "--code", code)[0] == "add_one\n"
    cli("lessons", "export")
    assert (cli.project / ".banyan/notes/marker.md").read_text() == "# Marker\n\nAlways create done.txt\n"
    cli("lessons", "reject", "add_one", "marker")
    cli.server.script = [cell("import add_one; submit(add_one.run(1))"), reply("ok")]
    assert cli("run", "root")[0] == "2\n"
    assert "Adds: one." in cli.server.requests[-1].text
    assert "no lesson 'nope'" in cli("lessons", "show", "nope", code=2)[1]


def test_a_trial_promotes_only_on_evidence_and_leaves_the_project_alone(cli):
    cli.server.script = NOTE
    cli("run", "root", "--learn", "trial")
    cli.server.script = obeys
    tasks = cli.project / "tasks.jsonl"
    tasks.write_text(
        "".join(
            json.dumps({"prompt": f"task {n}", "check": "test -e done.txt -a ! -e tasks.jsonl"}) + "\n"
            for n in range(7)
        )
    )

    spent = len(cli.server.billed)
    out, _ = cli("lessons", "trial", "marker", "--tasks", tasks, "--max-tokens", "9k")
    assert ["not shown" in out, "the budget ran out" in out] == [True, True]
    assert sum(fresh + output for fresh, _, output in cli.server.billed[spent:]) <= 9000
    verdict = cli.json("lessons", "trial", "marker", "--tasks", tasks, "--price", "1,1")
    assert [verdict[key] for key in ("passed_without", "passed_with", "needed_p", "status")] == [
        0,
        7,
        0.0125,
        "active",
    ]
    assert verdict["success"]["low"] > 0
    assert verdict["cost_usd"]["mean"] > 0
    assert [path.name for path in cli.project.iterdir()] == ["tasks.jsonl"]


def test_earlier_gated_runs_can_be_the_tasks_but_not_the_lessons_own(cli):
    cli.server.script = [cell("!touch done.txt"), *NOTE]
    cli("run", "the source", "--gate", "test -e done.txt")
    assert "Give --tasks" in cli("lessons", "trial", "marker", code=2)[1]
    (cli.project / "done.txt").unlink()
    (cli.project / "input").write_text("as it was")
    cli.server.script = [cell("!touch done.txt"), reply("ok")]
    cli("run", "another", "--gate", "test -e done.txt -a -e input")
    (cli.project / "input").unlink()
    cli.server.script = obeys
    verdict = cli.json("lessons", "trial", "marker")
    assert [verdict[key] for key in ("pairs", "passed_without", "passed_with", "status")] == [
        1,
        0,
        1,
        "pending",
    ]


def test_a_trial_keeps_hidden_files_hidden_from_the_agent_but_not_the_check(cli):
    cli("lessons", "add", "Rule", "Be good.")
    (secret := cli.project / "key.txt").write_text("ANSWER-KEY")
    (tasks := cli.root / "tasks.csv").write_text("prompt,check\nlook,grep ANSWER key.txt\n")
    cli.server.script = lambda seen: reply("ok") if seen.step else cell(f"!cat key.txt {secret} {tasks}")
    out, _ = cli("lessons", "trial", "rule", "--tasks", tasks, env={"BANYAN_HIDE": str(secret)})
    assert "1 of 1 without, 1 with" in out
    assert not any("ANSWER" in seen.last for seen in cli.server.requests if seen.step)


def test_another_projects_lesson_is_listed_with_its_folder(cli):
    (other := cli.root / "other").mkdir()
    cli("lessons", "add", "Ours", "Run the tests.")
    cli("lessons", "add", "Theirs", "Run the linter.", cwd=other)
    rows = {row.split()[0]: row for row in cli("lessons", "list")[0].splitlines()}
    assert rows["ours"].endswith("Ours") and rows["theirs"].endswith(f"Theirs [in {other}]")


def test_a_trial_does_not_ask_for_trust_in_its_copies_of_the_project(cli):
    cli("lessons", "add", "Marker", "Always create done.txt")
    cli("lessons", "export", ".banyan/lessons")
    (tasks := cli.project / "tasks.jsonl").write_text(
        json.dumps({"prompt": "go", "check": "test -e done.txt"})
    )
    cli.server.script = obeys
    assert "banyan trust" not in "".join(cli("lessons", "trial", "marker", "--tasks", tasks))
