import time

import pytest

import banyan
from banyan.tools.functions import Functions
from support.model_server import cell, reply


async def test_two_files_cannot_define_one_tool(lab):
    first, second = lab.root / "first.py", lab.root / "second.py"
    first.write_text("shout = str.upper\ndef deploy(): return 'first'")
    second.write_text("def deploy(): return 'second'")
    run = await lab.run([cell("await deploy()"), reply("ok")], tools=[first])
    assert run.outputs == ["'first'"]
    with pytest.raises(banyan.UsageError, match="both define the tool 'deploy'"):
        await lab.start([], tools=[first, second])


def test_a_function_with_no_signature_is_refused_by_name():
    with pytest.raises(banyan.UsageError, match="strftime does not say what it takes"):
        Functions([time.strftime])


async def test_an_annotation_that_cannot_be_evaluated_is_not_checked():
    def double(n: "int[3]"):
        return n * 2

    assert await Functions([double]).call("double", {"n": 2}) == 4
