"""Counts, durations and sizes, as people write and read them."""

import math
import re

from banyan.core.errors import UsageError

_NUMBER = r"(\d+(?:\.\d*)?(?:e[+-]?\d+)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SCALE = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}


def parse_count(value: object) -> int:
    """`200k`, `1.5M`, `10_000` or `10,000`."""
    text = re.sub(r"[,_](?=\d{3}(?!\d))", "", str(value).strip().lower())
    match = re.fullmatch(rf"{_NUMBER}\s*([kmb]?)", text)
    count = float(match[1]) * _SCALE[match[2]] if match else math.inf
    if not math.isfinite(count) or abs(count - round(count)) > 1e-6:
        raise UsageError(f"{value!r} is not a count. Write a whole number such as 500, 200k or 1.5M.")
    return round(count)


def parse_bytes(value: object) -> int:
    """`512MB` or `4G`, in powers of ten."""
    match = re.fullmatch(rf"{_NUMBER}\s*([kmg]?)b?", str(value).strip().lower())
    if not match or not math.isfinite(float(match[1])):
        raise UsageError(f"{value!r} is not a size. Write it as 512MB or 4GB.")
    return round(float(match[1]) * _SCALE[match[2]])


def parse_duration(value: object) -> float:
    """Seconds in `90s`, `30m`, `1h30m` or `7d`. A bare number is seconds."""
    text = str(value).lower().replace(" ", "")
    piece = rf"{_NUMBER}(ms|[smhdw])"
    if re.fullmatch(_NUMBER, text):
        text += "s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(piece, text))
    if not re.fullmatch(f"(?:{piece})+", text) or not math.isfinite(seconds):
        raise UsageError(f"{value!r} is not a duration. Write it as 90s, 30m, 2h or 7d.")
    return seconds


def parse_dollars(value: object) -> float:
    match = re.fullmatch(rf"\$?{_NUMBER}", str(value).strip())
    if not match or not math.isfinite(float(match[1])):
        raise UsageError(f"{value!r} is not an amount of US dollars. Write it as 0.50 or 20.")
    return float(match[1])


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= _SECONDS[unit] * (1 if unit == "d" else 1.5):
            return f"{seconds / _SECONDS[unit]:.1f}".removesuffix(".0") + unit
    return f"{seconds:.1f}".removesuffix(".0") + "s"


def format_bytes(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("KB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} bytes"


def format_dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    if 0 < amount < 0.001:
        return f"${amount:.6f}"
    return f"${amount:.4f}" if 0 < amount < 1 else f"${amount:,.2f}"
