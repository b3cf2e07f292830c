"""The embedded model, asked about real files. Usage: embedded.py [--manyih coding.json]

Reads Debian's dpkg log if there is one, a package of the standard library, and ManyIH Coding if given.
An answer is right if it holds the value that this script computes.
"""

import argparse
import asyncio
import json
import re
import sysconfig
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import banyan

Question = tuple[Path, str, object]


def about_log(path: Path) -> Iterator[Question]:
    lines = path.read_text().splitlines()
    rows = [line.split() for line in lines]
    yield path, "How many lines have 'upgrade' as their third field?", sum(r[2] == "upgrade" for r in rows)
    yield path, "Which date has the most lines?", Counter(row[0] for row in rows).most_common(1)[0][0]
    yield path, "How many lines mention python3?", sum("python3" in line for line in lines)
    installed = {row[3] for row in rows if row[2] == "install"}
    yield path, "How many different packages appear in 'install' lines?", len(installed)


def about_package(folder: Path) -> Iterator[Question]:
    texts = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.py")}
    yield folder, "Which file is the longest, in characters?", max(texts, key=lambda name: len(texts[name]))
    yield folder, "How many files contain 'import re'?", sum("import re" in text for text in texts.values())
    defining = next(name for name, text in texts.items() if "class HeaderRegistry" in text)
    yield folder, "Which file defines the class HeaderRegistry?", defining


def about_manyih(path: Path) -> Iterator[Question]:
    items = json.loads(path.read_text())["data"]
    looping = sum("while" in item["reference_code"] for item in items)
    yield path, "How many items in data have 'while' in their reference_code?", looping
    longest = max(items, key=lambda item: len(item["reference_code"]))
    yield path, "What is the id of the item in data with the longest reference_code?", longest["id"]
    yield path, "What is the largest task_id in data?", max(item["task_id"] for item in items)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manyih", type=Path)
    manyih, log = parser.parse_args().manyih, Path("/var/log/dpkg.log")
    questions = [
        *(about_log(log) if log.exists() else ()),
        *about_package(Path(sysconfig.get_path("stdlib"), "email")),
        *(about_manyih(manyih) if manyih else ()),
    ]
    right = 0
    async with banyan.Runtime() as runtime:
        for path, question, expected in questions:
            began = time.monotonic()
            session = await runtime.start(question, context=path, model="local", max_steps=8)
            cells = sum([event.type == "cell_started" async for event in session.events()])
            result = await session.wait()
            answer = re.sub(r"(?<=\d),(?=\d{3})", "", str(result.answer))
            is_right = result.status == "done" and bool(re.search(rf"\b{re.escape(str(expected))}\b", answer))
            right += is_right
            took = f"{result.status}, {cells} cells, {time.monotonic() - began:.0f} s"
            print(f"{'right' if is_right else 'WRONG'} ({took}) {path.name}: {question}")
            print(f"      expected {expected}; got {answer[:200]!r}", flush=True)
    print(f"{right} of {len(questions)} right")


if __name__ == "__main__":
    asyncio.run(main())
