"""The web page in headless Chromium: opening a long session, scrolling 1,000 live agents, and what it costs a run.

The long session's events are written straight into the store. The 1,000 agents are real children.
"""

import asyncio
import json
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from playwright.sync_api import Page, sync_playwright

from benchmarks.model import Asked, Say, serving, shared
from benchmarks.rig import BANYAN, Rig, compare, cpu_s, medians, report, rigged
from benchmarks.terminal import AGENTS, EVENTS, lengthen

ROUNDS, STEPS = 7, 300
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)
_SCROLL = """async () => {
    const box = document.querySelector(".agents"), times = [];
    for (let frame = 0; frame <= 600; frame++) {
        times.push(await new Promise(requestAnimationFrame));
        box.scrollTop = (box.scrollHeight * frame) / 600;
    }
    return times;
}"""
arrivals, count = shared("d", STEPS), shared("q", 1)


def script(asked: Asked) -> Say:
    if asked.task == ["steps"] and count[0] < STEPS:
        arrivals[count[0]] = time.perf_counter()
        count[0] += 1
        return Say("Now **the next** step.", code=f"print({count[0]}, 'word ' * 20)")
    if asked.task == ["crowd"] and not asked.ran_cell:
        return Say(code=f"for n in range({AGENTS - 1}): await rlm(f'TASK<part {{n}}>')")
    if asked.task[:1] == [
        "part"
    ]:  # Each call fails slowly and is tried again, so some agents always have news.
        return Say(delay_s=5 + int(asked.task[1]) % 40, status=503)
    return Say("The end.")


@contextmanager
def browsing(rig: Rig) -> Iterator[tuple[Page, str]]:
    """A page that is signed in, and the server's address."""
    command = [BANYAN, "web", "--json", "--no-browser", "--port", "0"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen(command, cwd=rig.project, env=rig.env, **pipes) as server,
        sync_playwright() as driver,
    ):
        try:
            link = json.loads(server.stdout.readline())["url"]
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
            page = browser.new_page()
            page.set_default_timeout(300_000)
            page.goto(link)
            page.wait_for_selector("h1")
            yield page, link.partition("#")[0]
        finally:
            server.terminate()


def open_s(rig: Rig, page: Page, address: str) -> float:
    """By the page's own clock, from the start of loading to the frame with the last reply."""
    page.goto("about:blank")
    rig("shutdown")  # So that the daemon has nothing of the session in memory.
    rig("list")
    page.goto(address, wait_until="commit")
    last = "[...document.querySelectorAll('.reply')].at(-1)"
    shown = page.wait_for_function(f"() => {last}?.textContent === 'The end.' && performance.now()")
    assert page.evaluate(f"() => {last}.getBoundingClientRect().bottom < innerHeight")
    return shown.json_value() / 1000


def steps(rig: Rig, page: Page, server: str | None) -> tuple[float, float]:
    """The median step and the daemon's CPU time for one, with the run's transcript open if there is a `server`."""
    count[0] = STEPS
    session = rig("run", "TASK<steps>", "--detach")
    rig("wait", session)
    page.goto("about:blank")
    if server:
        page.goto(f"{server}#/runs/{session}/transcript")
        page.wait_for_selector(".reply")
    count[0], before = 0, cpu_s([rig.daemon])
    rig("send", session, "Go on.")
    rig("wait", session)
    used = cpu_s([rig.daemon]) - before
    if server:
        page.wait_for_selector(f".cell >> text=print({STEPS},")
    return statistics.median(later - earlier for earlier, later in pairwise(arrivals)), used / STEPS


def scrolling(rig: Rig, page: Page, server: str) -> None:
    limits = "--max-concurrency", str(AGENTS), "--max-retries", "1000"
    session = rig("run", "TASK<crowd>", "--detach", *limits)
    page.goto(f"{server}#/runs/{session}/agents")
    page.wait_for_selector(f"[aria-setsize='{AGENTS}']")
    page.wait_for_timeout(5000)
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})
    frames = sorted(later - earlier for earlier, later in pairwise(page.evaluate(_SCROLL)))
    usual, slow = frames[len(frames) // 2], frames[len(frames) * 95 // 100]
    text = f"median {usual:.1f} ms, 95th percentile {slow:.1f} ms, worst {frames[-1]:.0f} ms (target: 95% within 34)"
    report(f"a frame while {AGENTS:,} live agents scroll by", text, slow <= 34)
    metrics = {each["name"]: each["value"] for each in browser.send("Performance.getMetrics")["metrics"]}
    work_ms = metrics["TaskDuration"] * 1000 / len(frames)
    report("the page's CPU time for that frame", f"{work_ms:.1f} ms (target: 16)", work_ms <= 16)
    rig("stop", session)


def main() -> None:
    with serving(script) as model, rigged(model, refine_every=0) as rig:
        long, short = (rig("run", "Nothing.", "--detach") for _ in range(2))
        rig("wait", long)
        rig("wait", short)
        rig("shutdown")
        asyncio.run(lengthen(rig, long))
        with browsing(rig) as (page, server):
            ours, empty = medians(
                ROUNDS,
                lambda: open_s(rig, page, f"{server}#/runs/{long}/transcript"),
                lambda: open_s(rig, page, f"{server}#/runs/{short}/transcript"),
            )
            compare(f"opening {EVENTS:,} events at their end, beside one reply", ours, empty, 2)

            taken = [(*steps(rig, page, server), *steps(rig, page, None)) for _ in range(ROUNDS)]
            watched, watched_cpu, alone, alone_cpu = map(statistics.median, zip(*taken, strict=True))
            compare("a step with its transcript open, beside none", watched, alone, 1.2)
            compare("the daemon's CPU time for that step", watched_cpu, alone_cpu, 1.2)
            scrolling(rig, page, server)


if __name__ == "__main__":
    main()
