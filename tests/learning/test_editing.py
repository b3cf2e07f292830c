"""What a refiner's proposal may change unseen, when lessons reach others at once."""

import json

import pytest

from banyan.core import commands
from banyan.learning import markdown
from banyan.learning.likeness import says_the_same
from support.lab import roles
from support.model_server import cell, reply

RULE = "Indent the Python files of this project with tabs, not spaces."


async def propose(lab, title, content, **fields):
    edit = {"action": "create", "kind": "prompt", "title": title, "content": content} | fields
    script = roles(
        root=[cell("await refine.run()"), reply("ok")], refine=reply(json.dumps({"edits": [edit]}))
    )
    await lab.run(script, learn="auto")
    return (await lab.runtime._execute(commands.ListLessons(), list))[-1]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("use tabs, not spaces", "use spaces, not tabs"),
        ("wait 10s", "wait 30s"),
        ("call api v1", "call api v2"),
        ("map port 80 to 443", "map port 443 to 80"),
        ("lint before tests", "tests before lint"),
        ("use uv instead of pip", "use pip instead of uv"),
    ],
)
def test_the_same_words_can_say_something_else(one, other):
    setting = "When building and deploying the billing service on the staging cluster, "
    assert says_the_same(setting + one, f"Note: {setting}{one}.")
    assert not says_the_same(setting + one, setting + other)


@pytest.mark.parametrize("action", ["create", "upsert"])
async def test_a_reversed_rule_waits_for_a_person(lab, action):
    await propose(lab, "Indent", RULE)
    lesson = await propose(lab, "Indent", RULE.replace("tabs, not spaces", "spaces, not tabs"), action=action)
    assert (lesson.status, lesson.flags) == ("pending", ("may contradict its version 1",))


@pytest.mark.parametrize("title", ["Indent", "Another title"])
async def test_a_rejected_lesson_does_not_come_back_unseen(lab, title):
    await propose(lab, "Indent", RULE)
    await lab.runtime._execute(commands.Reject(("indent",)), list)
    lesson = await propose(lab, title, f"Please {RULE}")
    assert (lesson.status, lesson.flags) == ("pending", ("repeats indent@1, which was rejected",))


async def test_a_proposal_is_read_as_models_write_it(lab):
    lesson = await propose(lab, "#1 rule", RULE, contradicts="style", expected=None, evidence=None)
    assert (lesson.status, lesson.flags) == ("pending", ("may contradict style",))
    saved_on_windows = markdown.as_text(lesson).replace("\n", "\r\n")
    assert markdown.from_text(saved_on_windows) == {"title": "#1 rule", "content": RULE}
