"""A reference emulator, written from the task's specification."""

import os
import sys

FONT = """F0909090F0 2060202070 F010F080F0 F010F010F0 9090F01010 F080F010F0 F080F090F0 F010204040
F090F090F0 F090F010F0 F090F09090 E090E090E0 F0808080F0 E0909090E0 F080F080F0 F080F08080"""


def run(rom, count, keys):
    held = [int(key, 16) for key in keys.strip("-")]
    memory = bytearray((bytes.fromhex(FONT).ljust(0x200, b"\0") + rom).ljust(4096, b"\0"))
    v, stack, lit, pc, i, delay = [0] * 16, [], set(), 0x200, 0, 0
    for done in range(1, count + 1):
        code = memory[pc] << 8 | memory[pc + 1]
        op, x, y, n, nn, nnn = code >> 12, code >> 8 & 15, code >> 4 & 15, code & 15, code & 255, code & 4095
        a, b = v[x], v[y]
        pc += 2
        match op, nn:
            case 0, 0xE0:
                lit.clear()
            case 0, 0xEE:
                pc = stack.pop()
            case 1, _:
                pc = nnn
            case 2, _:
                stack.append(pc)
                pc = nnn
            case 3 | 4 | 5 | 9, _:
                pc += 2 * {3: a == nn, 4: a != nn, 5: a == b, 9: a != b}[op]
            case 6, _:
                v[x] = nn
            case 7, _:
                v[x] = (a + nn) & 255
            case 8, _:
                value, flag = {
                    0: (b, None),
                    1: (a | b, 0),
                    2: (a & b, 0),
                    3: (a ^ b, 0),
                    4: (a + b, a + b > 255),
                    5: (a - b, a >= b),
                    6: (b >> 1, b & 1),
                    7: (b - a, b >= a),
                    14: (b << 1, b >> 7),
                }[n]
                v[x] = value & 255
                v[15] = v[15] if flag is None else int(flag)
            case 10, _:
                i = nnn
            case 11, _:
                pc = nnn + v[0]
            case 12, _:
                v[x] = os.urandom(1)[0] & nn
            case 13, _:
                bits = [(bit, row) for row in range(n) for bit in range(8) if memory[i + row] << bit & 128]
                pixels = {(a % 64 + bit, b % 32 + row) for bit, row in bits}
                pixels = {(left, top) for left, top in pixels if left < 64 and top < 32}
                v[15] = int(bool(lit & pixels))
                lit ^= pixels
            case 14, _:
                pc += 2 * ((a in held) == (nn == 0x9E))
            case 15, 0x07:
                v[x] = delay
            case 15, 0x0A:
                v[x], pc = (min(held), pc) if held else (a, pc - 2)
            case 15, 0x15:
                delay = a
            case 15, 0x1E:
                i += a
            case 15, 0x29:
                i = 5 * (a & 15)
            case 15, 0x33:
                memory[i : i + 3] = a // 100, a // 10 % 10, a % 10
            case 15, 0x55:
                memory[i : i + x + 1], i = v[: x + 1], i + x + 1
            case 15, 0x65:
                v[: x + 1], i = memory[i : i + x + 1], i + x + 1
        if done % 10 == 0:
            delay = max(0, delay - 1)
    return ["".join("#" if (x, y) in lit else "." for x in range(64)) for y in range(32)]


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        print("\n".join(run(file.read(), int(sys.argv[2]), sys.argv[3])))
