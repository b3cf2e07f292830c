"""The diagnostic programs. Each expected result is worked out from the specification, not by an emulator."""

from collections.abc import Iterable
from typing import NamedTuple

from banyan.evals.benchmarks.chip8.assembler import assemble

INSTRUCTIONS = 2000
WIDTH, HEIGHT = 64, 32


class Diagnostic(NamedTuple):
    group: str
    name: str
    rom: bytes
    screen: list[str]
    keys: str = "-"


def _screen(sprites: Iterable[tuple[int, int, str]]) -> list[str]:
    lit = {
        (left + bit, top + row)
        for left, top, rows in sprites
        for row, byte in enumerate(bytes.fromhex(rows))
        for bit in range(8)
        if byte & (0x80 >> bit)
    }
    return ["".join("#" if (x, y) in lit else "." for x in range(WIDTH)) for y in range(HEIGHT)]


def _draws(group: str, name: str, source: str, *sprites: tuple[int, int, str], keys: str = "-") -> Diagnostic:
    """A program that leaves these sprites on the screen. `box` is one that it may draw."""
    rom = assemble(f"{source}; halt: jump halt; box: byte FF; byte 81; byte A5; byte FF")
    return Diagnostic(group, name, rom, _screen(sprites), keys)


def _computes(group: str, name: str, source: str, registers: str, keys: str = "-") -> Diagnostic:
    """A program that leaves these values in V0 and up, which it then shows as the rows of a sprite."""
    count = len(registers.split())
    show = f"point E00; store V{count - 1:X}; point E00; set VE 0; draw VE VE {count:X}"
    return _draws(group, name, f"{source}; {show}", (0, 0, registers), keys=keys)


_BOX = "FF 81 A5 FF"
_FONT = """
    F0909090F0 2060202070 F010F080F0 F010F010F0 9090F01010 F080F010F0 F080F090F0 F010204040
    F090F090F0 F090F010F0 F090F09090 E090E090E0 F0808080F0 E0909090E0 F080F080F0 F080F08080
"""

# fmt: off
SAMPLES = [
    _draws("sample", "box", "set V0 1C; set V1 0E; point box; draw V0 V1 4", (28, 14, _BOX)),
    _computes("sample", "sum", "set V0 F0; set V1 21; add V0 V1; set V2 VF", "11 21 01"),
    _computes("sample", "loop", "again: add V0 3; add V1 1; skip_eq V1 9; jump again", "1B 09"),
]

HIDDEN = [
    _computes("flow", "skip on a number", """set V4 2A; skip_eq V4 2A; add V0 1; add V0 10; skip_eq V4 2B; add V1 2
        skip_ne V4 2B; add V2 4; add V2 20; skip_ne V4 2A; add V3 8""", "10 02 20 08"),
    _computes("flow", "skip on a register", """set V4 7; set V5 7; set V6 8; skip_eq V4 V5; add V0 1; add V0 30
        skip_eq V4 V6; add V1 3; skip_ne V4 V6; add V2 4; add V2 50; skip_ne V4 V5; add V3 9""", "30 03 50 09"),
    _computes("flow", "call and return", """jump main; twice: add V0 V0; return
        main: set V0 3; call twice; add V0 1; call twice""", "0E"),
    _computes("flow", "twelve calls deep", """jump main; deeper: add V0 1; skip_eq V0 0C; call deeper; add V1 2
        return; main: call deeper""", "0C 18"),
    _computes("flow", "jump with V0", """set V0 4; set V2 2; jump_v0 table
        table: add V1 1; add V1 2; add V1 4; add V1 40""", "04 44"),
    _computes("flow", "odd addresses", "jump odd; byte 0; odd: set V0 6D", "6D"),

    _computes("arithmetic", "adding a number", "set VF 5; set V0 FE; add V0 5; set V1 VF; set V2 V0", "03 05 03"),
    _computes("arithmetic", "logic", """set V3 3C; set V0 A5; or V0 V3; set V1 A5; and V1 V3
        set V2 A5; xor V2 V3""", "BD 24 99 3C"),
    _computes("arithmetic", "sums and differences", """set V3 47; set V0 C8; add V0 V3; set V1 12; sub V1 V3
        set V2 12; subn V2 V3""", "0F CB 35 47"),
    _computes("arithmetic", "shifts read Vy", "set V2 96; set V0 1; shr V0 V2; set V1 1; shl V1 V2", "4B 2C 96"),
    _computes("arithmetic", "random bytes are masked and vary", """again: random V3 5A; or V0 V3; random V4 0
        or V1 V4; skip_eq V3 5A; set V2 1; add V5 1; skip_eq V5 80; jump again""", "5A 00 01"),

    _computes("flags", "carry", """set V4 80; set V0 80; add V0 V4; set V1 VF
        set V2 7F; add V2 V4; set V3 VF""", "00 01 FF 00"),
    _computes("flags", "borrow", """set V5 31; set V0 31; sub V0 V5; set V1 VF; set V2 30; sub V2 V5; set V3 VF
        set V4 32; sub V4 V5; set V4 VF""", "00 01 FF 00 01"),
    _computes("flags", "reversed borrow", """set V4 31; set V0 31; subn V0 V4; set V1 VF
        set V2 33; subn V2 V4; set V3 VF""", "00 01 FE 00"),
    _computes("flags", "bits shifted out", """set V4 81; shr V4 V4; set V0 VF; shr V4 V4; set V1 VF
        set V4 81; shl V4 V4; set V2 VF; shl V4 V4; set V3 VF""", "01 00 01 00 04"),
    _computes("flags", "logic clears VF", """set V3 77; set VF 9; or V3 V3; set V0 VF; set VF 9; and V3 V3
        set V1 VF; set VF 9; xor V4 V3; set V2 VF""", "00 00 00 77"),
    _computes("flags", "the flag is written last", """set V3 20; set VF F0; add VF V3; set V0 VF; set VF 50
        sub VF V3; set V1 VF; set VF 7; shl VF VF; set V2 VF""", "01 01 00 20"),
    _computes("flags", "VF as an operand", """set VF 90; set V0 90; add V0 VF; set V1 VF
        set VF 10; set V2 5; sub V2 VF; set V3 VF""", "20 01 F5 00"),

    _computes("memory", "store and load", """set V0 11; set V1 22; set V2 33; point 800; store V1
        set V0 0; set V1 0; point 800; load V2""", "11 22 00"),
    _computes("memory", "storing moves I", """set V0 0A; set V1 0B; point 800; store V1; set V0 0C; store V0
        point 800; load V2""", "0A 0B 0C"),
    _computes("memory", "loading moves I", "point box; load V1; load V0", "A5 81"),
    _computes("memory", "adding to I", """set V0 5E; point 910; store V0; set V0 0; set VF 3; set V2 20
        point 8F0; advance V2; load V0; set V1 VF""", "5E 03"),
    _computes("memory", "decimal digits", """set V6 FE; point 800; decimal V6; set V6 7; point 803; decimal V6
        point 800; load V5""", "02 05 04 00 00 07"),
    _computes("memory", "code that changes itself", """set V0 62; set V1 C3; point patch; store V1
        patch: set V2 1""", "62 C3 C3"),

    _draws("display", "a sprite off the byte grid", "set V0 0D; set V1 5; point box; draw V0 V1 4", (13, 5, _BOX)),
    _draws("display", "clearing", "point box; draw V0 V0 4; clear; set V0 9; draw V0 V0 4", (9, 9, _BOX)),
    _draws("display", "sprites are XORed", "set V0 3; point box; draw V0 V0 4; draw V0 V0 2", (3, 5, "A5 FF")),
    _draws("display", "the start wraps", "set V0 45; set V1 A2; point box; draw V0 V1 4", (5, 2, _BOX)),
    _draws("display", "the edges cut", "set V0 3C; set V1 1E; point box; draw V0 V1 4", (60, 30, "F0 80")),
    _computes("display", "collisions", """set V2 E7; point box; set VF 7; draw V3 V3 4; set V0 VF
        draw V3 V3 4; set V1 VF""", "00 01 E7"),
    _draws("display", "the glyphs", """set V0 30; again: glyph V0; draw V1 V2 5; add V0 1; add V1 4
        skip_eq V0 40; jump again""", *((4 * index, 0, rows) for index, rows in enumerate(_FONT.split()))),

    _computes("timers", "the delay ticks after the tenth instruction", """set V3 64; delay V3; set V4 0; set V4 0
        set V4 0; set V4 0; set V4 0; set V4 0; get_delay V0; get_delay V1; get_delay V2""", "64 64 63"),
    # The timer ends after instruction 100, and the loop reads it at instructions 4, 8, and so on to 104.
    _computes("timers", "a timed loop", """set V1 0A; delay V1
        again: add V0 1; get_delay V1; skip_eq V1 0; jump again""", "1A 00"),
    _computes("timers", "the delay stops at 0 and is not the sound", """set V1 2; delay V1; set V1 F0; sound V1
        again: add V2 1; skip_eq V2 20; jump again; get_delay V0""", "00 F0 20"),

    _computes("keys", "skip if held", """set V2 0A; skip_held V2; add V0 1; add V0 60
        set V2 4; skip_held V2; add V1 5""", "60 05", keys="5A"),
    _computes("keys", "skip if free", """set V2 0; skip_free V2; add V0 7; set V2 0F; skip_free V2; add V1 1
        add V1 70""", "07 70", keys="0C"),
    _computes("keys", "waiting takes the lowest key", "set V1 D2; wait_key V0", "07 D2", keys="E7"),
    _draws("keys", "waiting blocks", "set V0 14; point box; draw V0 V0 4; wait_key V1; clear", (20, 20, _BOX)),
]
# fmt: on
