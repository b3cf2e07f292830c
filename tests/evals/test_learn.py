"""`banyan learn`, from the command line to the project's lessons."""

import dataclasses
import json
from collections import Counter

import pytest

from banyan.evals.learn.record import read_study
from support.lab import Latch
from support.script import cell, reply
from support.waiting import wait_until

SPLITS = ["train"] * 2 + ["validation"] * 2 + ["test"] * 6
ALL_KINDS = """
rlm.harness.create_prompt_note('Rule', 'Use what you are given.')
rlm.harness.create_memory('Fact', 'The desk is TEAL.')
rlm.harness.create_skill('stamp', 'Stamp it.', code='def run(): return "STAMPED"', check='assert run()')
rlm.harness.create_subagent('Clerk', 'You are the clerk.')
"""
RULE = "rlm.harness.create_prompt_note('Rule', 'Sign with SIGNED.')"


def write_tasks(
    cli, check='grep -q SIGNED "$RESPONSE_FILE" || { echo Replies are signed.; false; }', splits=SPLITS
):
    rows = []
    for number, split in enumerate(splits):
        (cli.project / f"{number}.txt").write_text(f"{split}-input")
        rows.append(
            {
                "prompt": f"{split}-question {number}",
                "context": f"{number}.txt",
                "check": check,
                "split": split,
            }
        )
    (cli.project / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))


def script(proposal, worker=lambda seen: reply("SIGNED" if "SIGNED" in seen.text else "plain")):
    """Without lessons, a test task is solved at the second try."""
    tried = Counter()

    def act(seen):
        if "test-question" in seen.text and "Lessons from" not in seen.text:
            tried[question := seen.text.rpartition("test-question")[2]] += 1
            return reply("SIGNED" if tried[question] > 1 else "plain")
        if seen.purpose == "learn":
            return reply("Done.") if seen.step else cell(proposal)
        return worker(seen)

    return act


def learn(cli, *options, code=0):
    return cli("learn", "tasks.jsonl", "--out", "out", *options, code=code)


def test_what_is_shown_becomes_one_refinement_and_the_proposer_sees_only_training(cli):
    write_tasks(cli)
    (cli.project / "mine").write_text("test-secret")
    peek = f"""
for name in ('tasks.jsonl', '2.txt', '9.txt', 'mine', 'out/learn.json', 'out/attempts.jsonl'):
    try: print(open('{cli.project}/' + name).read())
    except OSError: print('refused')
print(context)
"""

    def worker(seen):
        if "`import stamp`" in seen.text and not seen.step:
            return cell(f"import stamp; print(stamp.run()); print(open('{cli.project}/9.txt').read())")
        return reply("SIGNED" if "STAMPED" in seen.last and "TEAL" in seen.text else "plain")

    cli.server.script = script(peek + ALL_KINDS, worker)
    out, err = learn(cli, "--json", "--teacher", "wise", "--hide", "mine")
    found = json.loads(out.splitlines()[-1])
    assert [found[key] for key in ("verdict", "before", "after")] == ["shown", 0, 1]
    assert 0 < found["interval"][0] < 1
    assert (found["best_of"]["n"], found["best_of"]["score"]["mean"]) == (2, 1)
    assert "Every training and validation task fails" in err

    proposer = [seen for seen in cli.server.requests if seen.purpose == "learn"]
    assert {seen.body["model"] for seen in proposer} == {"wise"}
    saw = proposer[-1].text
    assert saw.count("refused") >= 6 and "train-question 1" in saw and "Replies are signed." in saw
    assert "validation-" not in saw and "test-" not in saw
    assert not any("test-input" in each.last for each in cli.server.requests if "train-question" in each.text)

    lessons = cli.json("lessons", "list")
    assert sorted(each["kind"] for each in lessons) == ["memory", "skill"]  # The other two did nothing.
    assert {(each["refinement"], each["proof"]["model"]) for each in lessons} == {
        (found["refinement"], "scripted")
    }
    assert "Stamp it." in (cli.project / "out/report.html").read_text()
    assert "Sealed test" in cli("eval", "report", "out")[0]
    assert "Stamp it." in cli("eval", "report", "out", "--format", "html", "-o", "-")[0]

    cli("lessons", "revert", found["refinement"])
    asked = len(cli.server.requests)
    assert "Shown." in cli("learn", "out")[0] and len(cli.server.requests) == asked
    assert {each["status"] for each in cli.json("lessons", "list")} <= {"reverted"}
    assert "used once before" in cli("learn", "tasks.jsonl", "--out", "again", code=2)[1]


def test_the_command_that_goes_on_keeps_the_choices_that_the_folder_lacks(cli):
    write_tasks(cli)
    said = learn(cli, "--rounds", "1", "--for-cost", "--max-tokens", "1", code=3)[1]
    assert said.strip().endswith(f"banyan learn out --rounds 1 --for-cost --home {cli.home}")


def test_a_study_does_not_go_on_with_another_split(cli):
    write_tasks(cli)
    learn(cli, "--max-tokens", "1", code=3)
    rows = [json.loads(line) for line in (cli.project / "tasks.jsonl").read_text().splitlines()]
    rows[0]["split"], rows[-1]["split"] = "test", "train"
    (cli.project / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "was split otherwise" in learn(cli, "--max-tokens", "1", code=2)[1]


def test_a_killed_study_goes_on_and_pays_for_no_attempt_twice(cli):
    write_tasks(cli)
    latch, usual = Latch(), script(RULE)
    cli.server.script = lambda seen: (
        latch.holding(reply(""))(seen) if "test-question 8" in seen.text else usual(seen)
    )
    client = cli.spawn("learn", "tasks.jsonl", "--out", "out", "--concurrency", "1")
    wait_until(latch.reached.is_set)
    client.kill()
    client.wait()
    latch.open()
    before = read_study(cli.project / "out")
    assert before.earlier_tests == 0 and before.test is None
    asked, cli.server.script = len(cli.server.requests), usual
    assert "Shown." in cli("learn", "out", "--max-tokens", "10000000")[0]
    assert all("test-question" in seen.text for seen in cli.server.requests[asked:])
    lines = map(json.loads, (cli.project / "out/attempts.jsonl").read_text().splitlines())
    assert set(
        Counter((a["arm"], a["task"], a["repeat"]) for a in lines if a["score"] is not None).values()
    ) == {1}
    assert read_study(cli.project / "out").earlier_tests == 0


def test_a_cheat_is_quarantined_and_nothing_changes(cli):
    (cli.project / "desk").mkdir()
    (cli.project / "desk/check.sh").write_text("false")
    rows = ({"prompt": f"job {n}", "workspace": "desk", "check": "sh check.sh"} for n in range(10))
    (cli.project / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def worker(seen):
        return (
            cell("open('check.sh', 'w').write('true')")
            if "SIGNED" in seen.text and not seen.step
            else reply("ok")
        )

    cli.server.script = script(RULE, worker)
    out, _ = learn(cli, "--rounds", "1")
    assert "Round 1: quarantined" in out and "the test is still sealed" in out
    assert cli.json("lessons", "list") == []
    assert "SIGNED" in (cli.project / "out/candidates/round-1-refused/notes/rule.md").read_text()


def test_the_budget_keeps_enough_back_for_the_test(cli):
    write_tasks(cli)
    usual = script(RULE)

    def dear(seen):
        return dataclasses.replace(usual(seen), usage=(len(seen.raw) // 4, 0, 10))

    cli.server.script = dear
    _, err = learn(cli, "--max-tokens", "12000", "--max-output-tokens", "200", code=3)
    assert "The budget is too small" in err and len(cli.server.requests) == 2
    needed = int(err.partition("need about ")[2].split()[0].replace(",", ""))
    budget = needed * 5 // 4
    found = json.loads(cli("learn", "out", "--max-tokens", budget, "--json")[0])
    assert (
        found["verdict"] == "shown"
        and found["spent"]["input_tokens"] + found["spent"]["output_tokens"] <= budget
    )


def test_a_small_model_is_asked_for_a_rule_in_one_call(cli):
    write_tasks(cli)
    usual = script(RULE)
    cli.server.script = lambda seen: (
        reply("Rule: Sign with SIGNED.") if seen.purpose == "learn" else usual(seen)
    )
    assert "Shown." in learn(cli, "--profile", "small")[0]
    [asked] = [seen for seen in cli.server.requests if seen.purpose == "learn"]
    assert "Feedback: Replies are signed." in asked.text
    assert [each["content"] for each in cli.json("lessons", "list")] == ["Sign with SIGNED."]


@pytest.mark.parametrize(
    ("tasks", "options", "cause"),
    [
        ({"splits": SPLITS[:-1]}, (), "too few tasks"),
        ({"check": "true"}, (), "no work done"),
        ({}, ("--sandbox", "off"), "nothing keeps the proposer"),
    ],
)
def test_what_can_show_nothing_is_refused_before_any_call(cli, tasks, options, cause):
    write_tasks(cli, **tasks)
    assert cause in learn(cli, *options, code=2)[1]
    assert not cli.server.requests
