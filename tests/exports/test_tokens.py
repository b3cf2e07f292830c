"""Recording tokens, and exporting them. The server's tokens are bytes, so that a test can read them."""

import json

import pytest

from banyan import exports
from banyan.core.errors import UsageError
from support.atif import problem
from support.chat_protocol import chunk, logprob_of
from support.model_server import cell, http_error, raw_stream, reply
from support.trees import exported, winding


def lines(events, **options):
    return [json.loads(line) for line in exported("tokens", events, **options).splitlines()]


def calls(records):
    """Each call, in order of time, as the ids of its prompt and of its reply."""
    found = {
        call["event"]: (each["token_ids"][: call["start"]], each["token_ids"][call["start"] : call["end"]])
        for each in records
        for call in each["metadata"]["calls"]
    }
    return [found[event] for event in sorted(found)]


def learnt(record):
    return bytes(
        token for token, mask in zip(record["token_ids"], record["mask"], strict=True) if mask
    ).decode()


def served_by(lab, software):
    lab.server.listing = http_error(200, {"data": [{"id": "scripted", "owned_by": software}]})


async def test_an_export_holds_what_the_server_read_and_sampled(lab):
    run = await winding(lab, record_tokens=True, temperature=0.7)
    sampled = [seen.sampled for seen in lab.server.requests]
    merged, single = lines(run.events, reward=0.5), lines(run.events, per_step=True)
    assert calls(merged) == calls(single) == sampled and len(single) == len(sampled) > len(merged) * 1.5
    for record in merged:
        ids, spans = record["token_ids"], record["metadata"]["calls"]
        mask = [int(any(call["start"] <= at < call["end"] for call in spans)) for at in range(len(ids))]
        assert (record["mask"], record["temperatures"]) == (mask, [0.7] * len(ids))
        assert record["logprobs"] == [logprob_of(token) * bit for token, bit in zip(ids, mask, strict=True)]
    words = ("Half a th", "NOTES", "FIRST", "SECOND", "THIRD", "FOURTH", "FIFTH")
    rewards = [{each["reward"] for each in merged if word in learnt(each)} for word in words]
    assert rewards == [{0.5}, {0.5}, {0.5}, {None}, {0.5}, {None}, {0.5}]
    children = {each["metadata"]["name"]: each["reward"] for each in merged if each["metadata"]["parent"]}
    assert children == {"kept": 0.5, "dropped": None}

    document = json.loads(exported("atif", run.events))
    assert problem(document) is None
    for metrics in (step["metrics"] for step in document["steps"] if step["source"] == "agent"):
        assert (metrics["prompt_token_ids"], metrics["completion_token_ids"]) in sampled
        assert metrics["logprobs"] == list(map(logprob_of, metrics["completion_token_ids"]))


async def test_a_cut_reply_is_kept_and_the_mended_history_starts_a_new_line(lab):
    run = await lab.run([cell("1"), cell("never", stop="length"), reply("done")], record_tokens=True)
    first, second = lines(run.events)
    assert learnt(first) == '{"code": "1"}</>{"code": "never"}</>' and first["temperatures"] is None
    assert [call["cut"] for call in first["metadata"]["calls"]] == [False, True]
    assert learnt(second) == "done</>" and b'"never"' not in bytes(second["token_ids"])


@pytest.mark.parametrize(("software", "is_cut"), [("vllm", True), ("sglang", False)])
async def test_a_model_that_writes_on_after_its_block_keeps_its_tokens(lab, software, is_cut):
    served_by(lab, software)
    written = "```python\n6 * 7\n```\nOutput: 41, or so I would like to believe"
    run = await lab.run([reply(written), reply("42")], record_tokens=True, tool_calls="text", thinking="off")
    first, second = lines(run.events)
    assert run.outputs == ["42"] and first["metadata"]["calls"][0]["cut"] == is_cut
    assert learnt(first) == (written[: len(written) // 2] if is_cut else f"{written}</>")
    assert calls([second]) == [lab.server.requests[1].sampled]


async def test_no_prompt_is_stored_twice_even_after_a_restart(lab):
    script = [cell("print('x' * 500)"), cell("await llm('Hi')"), reply("Hello"), reply("done")]
    run = await lab.run(script, record_tokens=True)
    await lab.open()
    run = await lab.go_on(run, [cell("2"), reply("again")])
    steps = [each for each in run.of("tokens_recorded") if each.purpose == "turn"]
    assert calls(lines(run.events)) == [seen.sampled for seen in lab.server.requests]
    [whole] = [each["token_ids"] for each in lines(run.events) if each["metadata"]["purpose"] == "turn"]
    assert [token for each in steps for token in each.prompt_ids + each.completion_ids] == whole


def said(ids, logprobs, **fields):
    found = chunk("stop", content="ok") | {"prompt_token_ids": [1]} | fields
    found["choices"][0] |= {"token_ids": ids, "logprobs": {"content": [{"logprob": -1}] * logprobs}}
    return raw_stream(found, "[DONE]")


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (raw_stream(chunk("stop", content="ok"), "[DONE]"), "no token ids"),
        (said(["a"], 1), "no token ids"),
        (said([1, 2], 1), "1 log-probabilities for 2"),
        (said([1], 1, usage={"prompt_tokens": 1, "completion_tokens": 2}), "counted 2"),
        (http_error(400, {"error": {"message": "Unknown field: return_token_ids"}}), "refused"),
    ],
)
async def test_a_server_without_tokens_fails_the_run_at_its_first_call(lab, answer, why):
    run = await lab.run(lambda seen: answer, record_tokens=True)
    assert (run.result.status, len(lab.server.requests)) == ("failed", 1) and why in run.result.reason
    assert bool(run.result.usage.output_tokens) == (why != "refused")


async def test_a_later_call_without_tokens_is_said_and_never_learnt_from(lab):
    run = await lab.run([cell("1"), said(None, 0)], record_tokens=True)
    assert run.ending == ("done", "ok") and "not recorded" in run.of("notice")[-1].text
    assert (
        len(calls(lines(run.events))) == 1 and "lacks 1 call" in [*exports.cautions("tokens", run.events)][-1]
    )


async def test_a_hosted_model_is_refused_before_anything_is_spent(lab):
    lab.env["ANTHROPIC_API_KEY"], lab.env["ANTHROPIC_BASE_URL"] = "sk-test", lab.server.url
    with pytest.raises(UsageError, match="--record-tokens does not work with anthropic:"):
        await lab.start([], record_tokens=True, child_model="anthropic:claude-sonnet-4-6")


def test_the_commands_record_only_when_asked_and_say_that_nothing_is_redacted(cli):
    cli.server.script = lambda seen: reply("42")
    session = json.loads(cli("run", "root", "--json")[0].splitlines()[-1])["session"]
    assert "--record-tokens" in cli("export", session, "--format", "tokens", code=2)[1]
    assert "bypass redaction" in cli("run", "more", "--session", session, "--record-tokens")[1]
    out, err = cli("export", session, "--format", "tokens")
    assert learnt(json.loads(out)) == "42</>" and "bypass redaction" in err and "lacks 1 call" in err

    (cli.project / "tasks.csv").write_text("id,prompt,answer\nsix,six sevens,42\nnine,nine nines,81\n")
    cli("eval", "run", "tasks.csv", "--out", "out", "--record-tokens")
    out, err = cli("eval", "export", "out", "--format", "tokens")
    found = {
        each["metadata"]["task"]: (each["reward"], learnt(each)) for each in map(json.loads, out.splitlines())
    }
    assert found == {"six": (1, "42</>"), "nine": (0, "42</>")} and "bypass redaction" in err
