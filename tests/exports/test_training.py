import json
from pathlib import Path

import pytest

import banyan
from banyan import exports
from banyan.core import commands
from banyan.core.results import Branched
from support.atif import problem
from support.model_server import cell, reply
from support.trees import exported, winding

CASES = Path(__file__).parents[3] / "shared/data/scorer_cases/atif.jsonl"


def lines(data):
    return [json.loads(line) for line in data.splitlines()]


def steps(records):
    """Each trained reply, in order of time, as (request, tools, reply, record)."""
    found = {}
    for record in records:
        messages = [{k: v for k, v in message.items() if k != "weight"} for message in record["messages"]]
        places = [at for at, message in enumerate(record["messages"]) if message.get("weight")]
        for event, at in zip(record["metadata"]["events"], places, strict=True):
            assert event not in found
            found[event] = (messages[:at], record.get("tools"), messages[at], record)
    return [found[event] for event in sorted(found)]


@pytest.mark.parametrize("tool_calls", ["native", "text"])
async def test_sft_holds_the_requests_that_the_server_received(lab, tool_calls):
    run = await winding(lab, tool_calls=tool_calls)
    assert len(run.of("compacted")) >= 2
    replies = run.of("replied", everyone=True)
    sent = [seen.body for seen, each in zip(lab.turns(), replies, strict=True) if not each.correction]
    assert len(sent) == len(replies) - 1

    merged = lines(exported("sft", run.events, reward=0.5, labels={"task": "t"}))
    single = lines(exported("sft", run.events, reward=0.5, per_step=True))
    assert len(single) == len(sent) > len(merged) * 1.5
    for records in (merged, single):
        assert [step[:2] for step in steps(records)] == [
            (body["messages"], body.get("tools")) for body in sent
        ]
        rewards = {answer["content"]: record["reward"] for _, _, answer, record in steps(records)}
        assert [rewards[word] for word in ("FIRST", "SECOND", "THIRD", "FOURTH", "FIFTH")] == [
            0.5,
            None,
            0.5,
            None,
            0.5,
        ]
    children = {each["metadata"]["name"]: each["reward"] for each in merged if each["metadata"]["parent"]}
    assert children == {"kept": 0.5, "dropped": None}
    assert steps(merged)[0][2]["reasoning_content"] == "Hmm."
    assert merged[0]["metadata"]["task"] == "t"


async def test_atif_holds_the_current_branch_with_its_children_and_all_spending(lab):
    run = await winding(lab, price=(2, 10))
    document = json.loads(exported("atif", run.events, reward=1.0))
    assert problem(document) is None
    agent = [step for step in document["steps"] if step["source"] == "agent"]
    assert [step["message"] for step in agent if step["message"].isupper()] == ["FIRST", "THIRD", "FIFTH"]
    [child] = document["subagent_trajectories"]
    [spawned] = agent[0]["observation"]["results"]
    assert (child["extra"]["name"], child["steps"][-1]["message"]) == ("kept", "from the child")
    assert spawned["subagent_trajectory_ref"][0]["trajectory_id"] == child["trajectory_id"]
    assert agent[1]["observation"]["results"][0]["extra"]["images"][0]["media_type"] == "image/png"
    assert agent[-2]["tool_calls"][0]["arguments"] == {"code": "1 / 0"}
    assert "ZeroDivisionError" in agent[-2]["observation"]["results"][0]["content"]
    assert sum("context_management" in step["extra"] for step in document["steps"]) >= 2
    usage, totals = run.result.usage, document["final_metrics"]
    assert totals["total_prompt_tokens"] == usage.input_tokens + usage.cached_tokens
    assert totals["total_cost_usd"] == pytest.approx(usage.cost_usd)
    assert (document["extra"]["reward"], document["extra"]["answer"]) == (1.0, "FIFTH")

    # An export can be made at any moment of a run.
    for end in range(1, len(run.events), 3):
        assert problem(json.loads(exported("atif", run.events[:end]))) is None
        exported("html", run.events[:end])

    fork = await lab.runtime._execute(commands.Fork(run.session.id), Branched)
    events = [event async for event in banyan.Session(lab.runtime, fork.id).events()]
    copied = json.loads(exported("atif", events))
    assert problem(copied) is None
    assert [step["is_copied_context"] for step in copied["steps"] if step["source"] == "agent"] == [
        True
    ] * len(agent)


@pytest.mark.skipif(not CASES.exists(), reason="The shared data is absent.")
def test_our_validator_agrees_with_the_recorded_verdicts_of_harbor():
    cases = lines(CASES.read_bytes())
    assert {case["note"]: problem(case["trajectory"]) is None for case in cases} == {
        case["note"]: case["expected"] for case in cases
    }


def test_the_command_writes_each_format_and_spoils_no_file(cli):
    cli.server.script = [cell("6 * 7"), reply("42")]
    session = lines(cli("run", "root", "--json")[0])[-1]["session"]
    assert lines(cli("export", session, "--format", "sft")[0])[0]["messages"][-1]["content"] == "42"
    assert problem(json.loads(cli("export", session, "--format", "atif")[0])) is None
    cli("export", session, "-o", "page.html")
    assert (cli.project / "page.html").read_text().startswith("<!doctype html>")
    cli("export", session, "-o", "tree.jsonl")
    assert "Only the sft and" in cli("export", session, "--per-step", "-o", "tree.jsonl", code=2)[1]
    assert "cannot be written" in cli("export", session, "-o", "no/such/file", code=2)[1]
    assert exports.read(cli.project / "tree.jsonl")[-1].answer == "42"
    assert sorted(path.name for path in cli.project.iterdir()) == ["page.html", "tree.jsonl"]
