import pytest

from support.model_server import cell, http_error, reply


def system_of(seen):
    return "".join(each["content"] for each in seen.body["messages"] if each["role"] == "system")


@pytest.mark.parametrize(
    ("feature", "code", "mention"),
    [
        ("children", "await rlm('kid')", "await rlm("),
        ("messaging", "await agent_message.list_agents()", "agent_message"),
        ("llm", "await llm('hi')", "llm.map"),
        ("compaction", "await compact.run()", "compact.run"),
        ("refinement", "await refine.run()", "refine.run"),
        ("memory", "rlm.harness.create_memory('a', 'b')", "facts"),
    ],
)
async def test_a_feature_that_is_off_is_neither_offered_nor_usable(lab, feature, code, mention):
    await lab.run([reply("ok")])
    run = await lab.run([cell(code), reply("ok")], without=[feature])
    usual, ablated = (system_of(each) for each in lab.turns()[:2])
    assert mention in usual and mention not in ablated and "<" not in usual + ablated
    assert f"`{feature}` switched off" in run.outputs[0]


async def test_a_kind_of_lesson_that_is_off_is_not_recalled(lab):
    teach = "rlm.harness.create_memory('port', 'The port is 8123.', global_=True)"
    await lab.run([cell(teach), reply("ok")], learn="auto")
    await lab.run([reply("ok")])
    await lab.run([reply("ok")], without="memory")
    assert [b"8123" in each.raw for each in lab.turns()[2:]] == [True, False]


async def test_the_plain_profile_makes_one_call_with_the_input_cut_to_fit(lab):
    text = "first " + "middle " * 9000 + "last"
    run = await lab.run(
        [reply("cut o", stop="length")],
        context=text,
        profile="plain",
        context_window=4000,
        append_system_prompt="Be brief.",
    )
    [seen] = lab.server.requests
    assert run.ending == ("done", "cut o") and "tools" not in seen.body and system_of(seen) == "Be brief."
    assert seen.last.startswith("first") and seen.last.endswith("last\n\nroot")
    assert "middle is left out" in run.of("notice")[-1].text


async def test_the_shell_profile_runs_bash_on_an_input_file(lab):
    def script(seen):
        path = seen.messages[0].text.partition("It is in: ")[2].split()[0]
        return reply(f"```bash\nwc -l < {path}\n```") if len(seen.messages) == 1 else reply("ok")

    run = await lab.run(script, context="a\nb\nc\n", profile="shell", tool_calls="text")
    assert run.outputs == ["3"] and "```bash" in system_of(lab.turns()[0])


async def test_system_files_and_project_instructions_are_used_unless_the_run_is_bare(lab):
    (lab.project / ".banyan").mkdir()
    (lab.project / ".banyan/SYSTEM.md").write_bytes("Own prompt.\r\n".encode("utf-16"))
    (lab.project / ".banyan/APPEND_SYSTEM.md").write_text("More.")
    (lab.project / ".banyan/config.toml").write_text("temperature = 0.25")
    (lab.project / "AGENTS.md").write_text("Use tabs.")
    await lab.run([reply("ok")])
    await lab.run([reply("ok")], bare=True)
    usual, bare = lab.turns()
    assert system_of(usual) == "Own prompt.\n\nMore." and b"Use tabs" in usual.raw and b"0.25" in usual.raw
    assert not any(text in bare.raw for text in (b"Own prompt", b"More.", b"Use tabs", b"0.25"))


@pytest.mark.parametrize(
    ("action", "options", "ending"),
    [
        (http_error(401, {"error": {"message": "bad key"}}), {}, ("failed", "provider")),
        (reply(""), {}, ("failed", "model")),
        (cell("1"), {"max_steps": 2}, ("limit", "steps")),
        (
            cell("print('word ' * 300)"),
            {"without": "compaction", "context_window": 4000},
            ("failed", "model"),
        ),
        (reply("ok"), {}, ("done", None)),
    ],
)
async def test_a_result_says_what_stopped_the_run(lab, action, options, ending):
    result = (await lab.run(lambda seen: action, **options)).result
    assert (result.status, result.stopped_by) == ending


def test_a_bare_run_still_uses_the_saved_model(cli):
    cli.server.script = [reply("ok")]
    assert cli("run", "root", "--bare", env={"BANYAN_TEMPERATURE": "0.25"})[0] == "ok\n"
    assert "temperature" not in cli.server.requests[0].body
