import time

import pytest

import banyan
from banyan.tools.functions import Functions
from support.model_server import cell, reply


async def test_a_later_file_replaces_a_tool_with_a_warning(lab):
    first, second = lab.root / "first.py", lab.root / "second.py"
    first.write_text("shout = str.upper\ndef deploy(): return 'first'")
    second.write_text("def deploy(): return 'second'")
    run = await lab.run([cell("await deploy()"), reply("ok")], tools=[first])
    assert run.outputs == ["'first'"]
    run = await lab.run([cell("await deploy()"), reply("ok")], tools=[first, second])
    assert run.outputs == ["'second'"]
    assert any("'deploy'" in each.text and "takes the place" in each.text for each in run.of("notice"))


def test_a_function_with_no_signature_is_refused_by_name():
    with pytest.raises(banyan.UsageError, match="strftime does not say what it takes"):
        Functions([time.strftime])


async def test_an_annotation_that_cannot_be_evaluated_is_not_checked():
    def double(n: "int[3]"):
        return n * 2

    assert await Functions([double]).call("double", {"n": 2}) == 4
