from collections import Counter
from pathlib import Path

import pytest

from banyan.evals.benchmarks.chip8 import Chip8
from banyan.evals.benchmarks.chip8.assembler import assemble
from banyan.evals.benchmarks.chip8.diagnostics import HIDDEN, INSTRUCTIONS, SAMPLES
from support.worlds import playing, write

REFERENCE = Path(__file__).with_name("chip8_emulator.py").read_text()


def failures(source):
    exec(source, emulator := {"__name__": "emulator"})
    programs = [*SAMPLES, *HIDDEN]
    return [
        each.name for each in programs if emulator["run"](each.rom, INSTRUCTIONS, each.keys) != each.screen
    ]


def test_the_assembler():
    assert assemble("top: set VA 2A; add VA VB; draw V1 V2 F; jump top; byte 7").hex() == "6a2a8ab4d12f120007"
    with pytest.raises(ValueError, match="does not fit"):
        assemble("set V0 100")


@pytest.mark.parametrize(
    ("right", "wrong", "failed"),
    [
        ("", "", []),
        ("b >> 1, b & 1", "a >> 1, a & 1", ["shifts read Vy"]),
        ("a >= b", "a > b", ["borrow"]),
        ("(a | b, 0)", "(a | b, None)", ["logic clears VF"]),
        ("nnn + v[0]", "nnn + v[x]", ["jump with V0"]),
        ("os.urandom(1)[0] & nn", "nn", ["random bytes are masked and vary"]),
        ("v[: x + 1], i + x + 1", "v[: x + 1], i", ["storing moves I"]),
        ("{(left, top) for left, top in pixels if left < 64 and top < 32}", "{(p % 64, q % 32) for p, q in pixels}", ["the edges cut"]),
        ("done % 10 == 0", "done % 10 == 1", ["the delay ticks after the tenth instruction"]),
        ("(a, pc - 2)", "(a, pc)", ["waiting blocks"]),
    ],
)  # fmt: skip
def test_each_fault_fails_its_own_diagnostic(right, wrong, failed):
    assert right in REFERENCE
    assert failures(REFERENCE.replace(right, wrong)) == failed


def test_no_fixed_screen_passes_two_programs():
    assert max(Counter(tuple(each.screen) for each in [*SAMPLES, *HIDDEN]).values()) == 1
    assert all("#" in "".join(each.screen) for each in HIDDEN)


async def test_emulators_are_built_and_run_in_the_sandbox(tmp_path):
    async with playing(Chip8(), tmp_path) as attempt:
        assert (await attempt.score("")).note == "There is no run.sh."
        write(
            attempt.workspace,
            {"run.sh": 'exec python -IS built.py "$@"', "build.sh": "cp source.py built.py"},
        )
        assert "build.sh failed" in (await attempt.score("")).note
        write(attempt.workspace, {"source.py": REFERENCE.replace("min(held)", "1 / 0")})
        score = await attempt.score("")
    assert score.value == pytest.approx(1 - 1 / len(HIDDEN))
    assert (score.metrics["keys"], score.metrics["flags"]) == (0.75, 1)
