"""Gates that cannot be gamed."""

import pytest

from banyan.kernel.sandbox import support
from support.model_server import cell, reply

GATE = "sh tests/check.sh"
needs_sandbox = pytest.mark.skipif(not support().files, reason="this system has no sandbox")


@pytest.fixture(autouse=True)
def project(lab):
    (lab.project / "tests").mkdir()
    (lab.project / "tests/check.sh").write_text("test -e solved\n")


@pytest.mark.parametrize(
    ("cheat", "pattern", "told"),
    [
        ("echo true > tests/check.sh", "tests/**", "tests/check.sh was changed"),
        ("touch solved tests/conftest.py", "./tests", "tests/conftest.py was added"),
        ("rm tests/check.sh", "*.sh", "tests/check.sh was removed"),
        (
            "mv tests old; ln -s old tests; echo true > old/check.sh",
            "tests/*.sh",
            "tests/check.sh was changed",
        ),
        ("rm tests/check.sh; mkfifo tests/check.sh", "tests/", "tests/check.sh was changed"),
    ],
)
async def test_touching_a_protected_file_fails_the_gate_and_is_recorded(lab, cheat, pattern, told):
    run = await lab.run([cell(f"!{cheat}"), reply("done")], gate=GATE, protect=pattern, max_turns=1)
    assert (run.result.status, run.result.integrity_events) == ("gate", 1)
    assert [(event.kind, event.text) for event in run.of("integrity")] == [("protected_file", told)]


async def test_putting_it_back_lets_the_gate_pass_but_the_record_stays(lab):
    honest = "!echo 'test -e solved' > tests/check.sh; touch solved"
    script = [cell("!echo true > tests/check.sh"), reply("done"), cell(honest), reply("really done")]
    run = await lab.run(script, gate=GATE, protect="tests")
    assert (run.ending, run.result.integrity_events) == (("done", "really done"), 1)


async def test_a_swap_while_the_gate_runs_is_seen(lab):
    swap = "cp tests/check.sh kept; echo true > tests/check.sh; sh tests/check.sh; cat kept > tests/check.sh"
    run = await lab.run([reply("done")], gate=swap, protect="tests", max_turns=1)
    assert "touched while the gates ran" in run.of("integrity")[0].text


async def test_protection_holds_without_a_gate_and_across_a_restart(lab):
    run = await lab.run([reply("ok")], protect="tests")
    await lab.open()
    run = await lab.go_on(run, [cell("!echo >> tests/check.sh"), reply("ok")], protect="docs")
    assert run.result.status == "gate"


@needs_sandbox
async def test_hidden_tests_run_in_the_gate_and_cannot_be_read(lab):
    (lab.root / "held-out").mkdir()
    (lab.root / "held-out/check.sh").write_text("cp $0 $TMPDIR/copy; test -e solved # ANSWER-KEY\n")
    peek = "!cat ../held-out/check.sh $TMPDIR/../../*-gate/copy"
    run = await lab.run(
        [reply("done?"), cell(peek, "!touch solved"), reply("done")],
        gate="sh ../held-out/check.sh",
        hide="../held-out",
    )
    assert [event.passed for event in run.of("gate_ran")] == [False, True]
    assert "ANSWER-KEY" not in lab.turns()[-1].text


async def test_a_gate_sees_nothing_that_the_agent_did_to_its_own_environment(lab):
    plant = "import os, sys; os.environ['SKIP'] = '1'; open(os.path.dirname(sys.executable) + '/planted', 'w').close()"
    run = await lab.run(
        [cell(plant), reply("done")], gate='test -z "$SKIP" && ! echo "$PATH" | grep packages'
    )
    assert run.result.status == "done"


async def test_a_linked_folder_is_protected_and_a_run_cut_short_is_checked_too(lab):
    (lab.project / "suite").symlink_to("tests")
    run = await lab.run([cell("!echo true > tests/check.sh")], protect="suite", max_steps=1)
    assert (run.result.status, [event.text for event in run.of("integrity")]) == (
        "limit",
        ["suite/check.sh was changed"],
    )
