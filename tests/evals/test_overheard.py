"""Another harness's calls, kept as a trajectory."""

import json
import re
import urllib.request

import pytest

from banyan import exports
from banyan.core.settings import Settings
from banyan.core.usage import Usage
from banyan.evals.running.handover import Played
from banyan.evals.running.overheard import Overheard
from banyan.evals.running.wire import read_call
from support.model_server import ModelServer
from support.providers import KEY, ROUTES
from support.script import cell, reply
from support.trees import exported

CODE, SCHEMA = '{"code": "6 * 7"}', {"type": "object"}


def user(text):
    return {"role": "user", "content": text}


def chat(task, call=None):
    made = {"id": call, "type": "function", "function": {"name": "ipython", "arguments": CODE}}
    loop = [
        {"role": "assistant", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": call, "content": "42"},
    ]
    messages = [{"role": "system", "content": "Be brief."}, user(task), *(loop if call else [])]
    tool = {"type": "function", "function": {"name": "ipython", "parameters": SCHEMA}}
    return "/chat/completions", {"messages": messages, "tools": [tool]}


def anthropic(task, call=None):
    made = {"type": "tool_use", "id": call, "name": "ipython", "input": json.loads(CODE)}
    result = {"type": "tool_result", "tool_use_id": call, "content": [{"type": "text", "text": "42"}]}
    messages = [user(task), *([{"role": "assistant", "content": [made]}, user([result])] if call else [])]
    tools = [{"name": "ipython", "input_schema": SCHEMA}]
    return "/v1/messages", {"system": "Be brief.", "messages": messages, "tools": tools, "max_tokens": 99}


def openai(task, call=None):
    made = {"type": "function_call", "call_id": call, "name": "ipython", "arguments": CODE}
    loop = [made, {"type": "function_call_output", "call_id": call, "output": "42"}]
    tools = [{"type": "function", "name": "ipython", "parameters": SCHEMA}]
    items = [user(task), *(loop if call else [])]
    return "/responses", {"instructions": "Be brief.", "input": items, "tools": tools, "store": False}


@pytest.mark.parametrize("request_of", [chat, anthropic, openai])
def test_a_tool_loop_becomes_one_session_and_another_call_its_child(request_of, tmp_path):
    overheard, played = Overheard("theirs", "/work", Settings()), Played(ending="scored")
    protocol = ROUTES[request_of.__name__][:1] if request_of is not chat else ()
    headers = {"Authorization": f"Bearer {KEY}", "x-api-key": KEY, "anthropic-version": "2023-06-01"}

    def ask(path, body):
        content = json.dumps(body | {"model": "m", "stream": True}).encode()
        request = urllib.request.Request(
            server.url + path, content, headers | {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            overheard.add(read_call(path, {}, content), answer := response.read(), Usage(), None, 1)
        return answer.decode()

    with ModelServer([cell("6 * 7"), reply("It is 42."), reply("Sums")], *protocol) as server:
        call_id = re.search(r': *"((?:call|toolu)_\w+)"', ask(*request_of("Add.")))[1]
        ask(*request_of("Add.", call_id))
        ask(*request_of("Title?"))
    overheard.finish(played)
    for format in ("html", "atif", "jsonl"):
        with (tmp_path / format).open("wb") as file:
            exports.write(format, played.events, file)

    def of(kind):
        return [each for each in exports.read(tmp_path / "jsonl") if each.type == kind]

    assert [each.parent for each in of("session_started")] == [None, played.session]
    assert of("prompt_fixed")[0].system == "Be brief."
    assert [each.text for each in of("message_queued")] == ["Add.", "Title?"]
    assert [each.message.text for each in of("replied")] == ["", "It is 42.", "Sums"]
    [call], [result] = of("replied")[0].message.calls, of("cell_ended")
    assert (json.loads(call.arguments), call.id) == (json.loads(CODE), call_id)
    assert (result.call_id, result.output) == (call_id, "42")
    assert "It is 42." in (tmp_path / "atif").read_text()


@pytest.mark.parametrize("text", ["*** Begin Patch", '{"code": "cut o', "[1]"])
def test_a_call_whose_input_is_no_object_can_be_exported(text):
    overheard, played = Overheard("theirs", "/work", Settings()), Played(ending="scored")
    made = {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": text}
    asked = read_call("/responses", {}, b'{"input": "Mend it."}')
    overheard.add(asked, json.dumps({"output": [made]}).encode(), Usage(), None, 1)
    overheard.finish(played)
    [call] = json.loads(exported("atif", played.events))["steps"][-1]["tool_calls"]
    assert call["arguments"] == {"input": text}
