"""The harness's time for step 1,000, beside a standard-library loop that only encodes and posts its request.

A step is the time between two requests: reading the reply, the log, the ledger, a cell, and the next request.
Automatic refinement is off, since it is a model call of its own. The same run checks what a provider's cache needs.
"""

import http.client
import json
import statistics
import time
from itertools import pairwise
from urllib.parse import urlsplit

from benchmarks.model import Asked, Say, serving, shared
from benchmarks.rig import compare, report, rigged

STEPS, TAIL = 1000, 100
_MOST_BYTES = 4_000_000


def measure(output_chars: int) -> None:
    arrivals, count = shared("d", STEPS + 1), shared("q", 1)
    kept, kept_size = shared("c", _MOST_BYTES), shared("q", 1)

    def script(asked: Asked) -> Say:
        step = count[0] = count[0] + 1
        if step <= STEPS + 1:
            arrivals[step - 1] = time.perf_counter()
        if step == STEPS + 1:
            kept[: len(asked.body)], kept_size[0] = asked.body, len(asked.body)
            return Say("done")
        return Say(code=f"n = {step} + 1\nprint(n, 'word ' * {output_chars // 5})")

    with serving(script) as model, rigged(model, refine_every=0) as rig:
        assert rig("run", "Count.") == "done"
        bare_s = bare_loop(model.url, json.loads(kept.raw[: kept_size[0]]))
    steps_s = [later - earlier for earlier, later in pairwise(arrivals)]
    what = f"Step {STEPS:,}, cells that print {output_chars:,} characters ({kept_size[0] / 1000:,.0f} KB a request)"
    compare(what, statistics.median(steps_s[-TAIL:]), bare_s, 2)
    report("  its first 100 steps", f"{statistics.median(steps_s[1:TAIL]) * 1000:.1f} ms")


def bare_loop(url: str, request: object) -> float:
    connection, times = http.client.HTTPConnection(urlsplit(url).netloc), []
    for _ in range(TAIL):
        began = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", json.dumps(request).encode())
        connection.getresponse().read()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def prefixes() -> None:
    """In a tree with children, a small window and a lesson written midway."""
    counts = shared("q", 4)
    last: dict[str, list[object]] = {}
    systems: set[str] = set()

    def script(asked: Asked) -> Say:
        if asked.purpose != "turn":
            counts[2] += asked.purpose == "compaction"
            return Say("A summary.")
        name, messages = "".join(asked.task), json.loads(asked.body)["messages"]
        before, last[name] = last.get(name, []), messages
        counts[0] += 1
        counts[1] += messages[: len(before)] != before
        systems.add(messages[0]["content"])
        counts[3] = len(systems)
        if name != "root":
            return Say("done") if asked.ran_cell else Say(code="1")
        cells = {
            20: "await rlm.gather([await rlm(f'TASK<kid {n}>') for n in range(5)])",
            60: "rlm.harness.create_prompt_note('Units', 'Give sizes in bytes.')",
        }
        return Say("done") if counts[0] > 200 else Say(code=cells.get(counts[0], "print('word ' * 200)"))

    with serving(script) as model, rigged(model, context_window="20k", refine_every=0) as rig:
        session = json.loads(rig("run", "TASK<root>", "--json").splitlines()[-1])["session"]
        compactions = sum(each["type"] == "compacted" for each in json.loads(rig("log", session, "--json")))
    requests, broken, _, prompts = counts
    text = f"{broken} of {requests}, with {compactions} compactions; {prompts} system prompt for 6 sessions"
    report("Requests that do not extend the one before", text, (broken, prompts) == (compactions, 1))


def main() -> None:
    for output_chars in (5, 1000):
        measure(output_chars)
    prefixes()


if __name__ == "__main__":
    main()
