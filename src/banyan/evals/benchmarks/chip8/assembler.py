"""A small CHIP-8 assembler. Statements end at `;` or a line's end, and numbers are hexadecimal."""

import re

_START = 0x200

# In a form, x and y stand for registers, and n for a number or a label.
_FORMS = {
    "clear": "00E0",
    "return": "00EE",
    "jump n": "1nnn",
    "call n": "2nnn",
    "skip_eq x n": "3xnn",
    "skip_ne x n": "4xnn",
    "skip_eq x y": "5xy0",
    "set x n": "6xnn",
    "add x n": "7xnn",
    "set x y": "8xy0",
    "or x y": "8xy1",
    "and x y": "8xy2",
    "xor x y": "8xy3",
    "add x y": "8xy4",
    "sub x y": "8xy5",
    "shr x y": "8xy6",
    "subn x y": "8xy7",
    "shl x y": "8xyE",
    "skip_ne x y": "9xy0",
    "point n": "Annn",
    "jump_v0 n": "Bnnn",
    "random x n": "Cxnn",
    "draw x y n": "Dxyn",
    "skip_held x": "Ex9E",
    "skip_free x": "ExA1",
    "get_delay x": "Fx07",
    "wait_key x": "Fx0A",
    "delay x": "Fx15",
    "sound x": "Fx18",
    "advance x": "Fx1E",
    "glyph x": "Fx29",
    "decimal x": "Fx33",
    "store x": "Fx55",
    "load x": "Fx65",
    "byte n": "nn",
}


def assemble(source: str) -> bytes:
    """`name:` is a label. Raises KeyError for an unknown form, and ValueError for a bad number."""
    labels: dict[str, int] = {}
    statements: list[tuple[str, str | None]] = []
    address = _START
    for statement in filter(str.strip, re.split(r"[;\n]", source.replace(":", ":;"))):
        name, *operands = statement.split()
        if name.endswith(":"):
            labels[name[:-1]] = address
            continue
        registers = [each[1] for each in operands if re.fullmatch("V[0-9A-F]", each)]
        numbers = operands[len(registers) :]
        code = _FORMS[" ".join([name, *"xy"[: len(registers)], *"n" * len(numbers)])]
        for slot, register in zip("xy", registers, strict=False):
            code = code.replace(slot, register)
        statements.append((code, numbers[0] if numbers else None))
        address += len(code) // 2
    return b"".join(_encode(code, operand, labels) for code, operand in statements)


def _encode(code: str, operand: str | None, labels: dict[str, int]) -> bytes:
    number = 0 if operand is None else labels[operand] if operand in labels else int(operand, 16)
    if not 0 <= number < 16 ** code.count("n"):
        raise ValueError(f"{operand} does not fit in {code}")
    return (int(code.replace("n", "0"), 16) + number).to_bytes(len(code) // 2)
