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


async def test_a_files_tool_gets_only_paths_that_the_session_can_read(lab):
    (tools := lab.root / "tools.py").write_text(
        "from __future__ import annotations\n"
        "def names(*files: Path): return [each.relative_to(each.parents[1]).as_posix() for each in files]"
    )
    (lab.project / "link").symlink_to(lab.home / "banyan.db")
    run = await lab.run([cell("await names('a')", "await names('a', 'link')"), reply("ok")], tools=[tools])
    assert run.outputs[0] == f"['{lab.project.name}/a']"
    assert "The sandbox hides" in run.outputs[1]


def test_a_function_with_no_signature_is_refused_by_name():
    with pytest.raises(banyan.UsageError, match="strftime does not say what it takes"):
        Functions([time.strftime])


async def test_an_annotation_that_cannot_be_evaluated_is_not_checked():
    def double(n: "int[3]"):
        return n * 2

    assert await Functions([double]).call("double", {"n": 2}) == 4
