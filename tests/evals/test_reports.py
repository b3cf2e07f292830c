import asyncio
import csv
import io
import json

import click
import msgspec
import pytest
from click.testing import CliRunner
from scipy import stats

from banyan import UsageError
from banyan.cli.eval_reports import COMMANDS
from banyan.core.errors import BanyanError
from banyan.core.events import Integrity
from banyan.core.usage import Usage
from banyan.evals.reports import summary
from banyan.evals.results import Attempt, Manifest, Point
from support.atif import problem
from support.browser import HOSTILE, opened, tab
from support.model_server import cell, reply
from support.trees import exported


def attempt(task, score, arm="a", repeat=0, tokens=1000, **fields):
    usual = {"ending": "scored", "spent": {"root": Usage(tokens, 0, 0, tokens / 1e6)}, "seed": repeat}
    return Attempt(arm=arm, task=task, repeat=repeat, score=score, **usual | fields)


def results(folder, attempts, **fields):
    manifest = {
        "version": "1",
        "benchmark": "sums",
        "data_hash": "abc",
        "config": {},
        "created_at": 0,
        "arms": tuple(dict.fromkeys(each.arm for each in attempts)),
        "tasks": tuple(dict.fromkeys(each.task for each in attempts)),
        "repeats": max((each.repeat for each in attempts), default=0) + 1,
    }
    (folder / "trajectories").mkdir(parents=True)
    (folder / "manifest.json").write_bytes(msgspec.json.encode(Manifest(**manifest | fields)))
    (folder / "attempts.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(attempts))
    return folder


def run(*arguments):
    ran = CliRunner().invoke(
        click.Group(commands=COMMANDS), list(map(str, arguments)), catch_exceptions=False
    )
    assert ran.exit_code == 0, ran.output
    return ran


def report(*arguments, command="report"):
    return json.loads(run(command, *arguments, "--json").stdout)


def sheet(*arguments):
    return list(csv.DictReader(io.StringIO(run("report", *arguments).stdout_bytes.decode("utf-8-sig"))))


def test_what_has_no_score_is_kept_apart_and_its_spending_shows(tmp_path):
    attempts = [
        attempt("retried", None, ending="provider_failure", tokens=7),
        attempt("retried", 1.0),
        attempt("cut", 0.5, ending="limit", integrity_events=2),
        attempt("down", None, ending="provider_failure", tokens=30),
        attempt("crashed", None, ending="harness_failure", tokens=200),
        attempt("skipped", None, tokens=4000),
    ]
    folder = results(
        tmp_path, attempts, tasks=("retried", "cut", "down", "crashed", "skipped", "waiting"), arms=("a", "b")
    )
    found = report(folder)
    arm, unstarted = found["arms"]
    assert (arm["score"]["mean"], arm["score"]["n"], unstarted["score"]) == (0.75, 2, None)
    assert {
        name: (each["attempts"], each["spent"]["input_tokens"]) for name, each in arm["outcomes"].items()
    } == {
        "scored": (1, 1000),
        "limit": (1, 1000),
        "provider_failure": (1, 30),
        "harness_failure": (1, 200),
        "left_out": (1, 4000),
        "superseded": (1, 7),
        "not_run": (1, 0),
    }
    assert (arm["spent"]["input_tokens"], arm["per_task_total"]["input_tokens"]) == (6237, 1000)
    assert found["differences"][0]["score"] is None
    text = summary(folder)
    assert all(
        words in text for words in ("0.750", "6,237", "of 6 attempts, 2 failed and 1 not run", "integrity")
    )
    rows = [(row["outcome"], row["score"]) for row in sheet(folder, "--per-attempt", "--arm", "a")]
    assert rows[:3] == [("superseded", ""), ("scored", "1.0"), ("limit", "0.5")]
    assert [score for _, score in rows[3:]] == [""] * 4


def test_repeats_count_as_one_task_and_give_best_at_k(tmp_path):
    same = [
        attempt(f"t{n}", float(n < 2), repeat=r, tags={"size": "small" if n < 2 else "large"})
        for n in range(5)
        for r in range(4)
    ]
    [arm] = report(results(tmp_path / "same", same))["arms"]
    assert (arm["score"]["low"], arm["score"]["high"]) == pytest.approx(stats.binomtest(2, 5).proportion_ci())
    assert {size: (each["mean"], each["n"]) for size, each in arm["tags"]["size"].items()} == {
        "large": (0, 3),
        "small": (1, 2),
    }

    uneven = [attempt("x", float(r == 0), repeat=r, metrics={"gems": r}) for r in range(4)] + [
        attempt("y", 1.0)
    ]
    [arm] = report(results(tmp_path / "uneven", uneven))["arms"]
    assert {k: (each["mean"], each["n"]) for k, each in arm["best_at"].items()} == {
        "1": (0.625, 2),
        "2": (0.5, 1),
        "3": (0.75, 1),
        "4": (1, 1),
    }
    assert (arm["score"]["mean"], arm["metrics"]["gems"]["mean"]) == (0.625, 1.5)

    games = [3.0, 1.5, 2.0, 4.0]
    found = report(
        results(tmp_path / "one", [attempt("maze", score, repeat=r) for r, score in enumerate(games)])
    )
    score = found["arms"][0]["score"]
    assert (score["low"], score["high"]) == pytest.approx(stats.ttest_1samp(games, 0).confidence_interval())
    assert "With one task" in found["notes"][0]


def test_intervals_allow_for_the_whole_range_of_the_benchmark(tmp_path):
    zeros = [attempt(f"t{n}", 0.0, arm) for n in range(10) for arm in "ab"]
    percent = report(results(tmp_path / "percent", zeros, top_score=100))
    unseen = 100 * stats.binomtest(0, 10).proportion_ci().high
    assert percent["arms"][0]["score"]["high"] == pytest.approx(unseen)
    assert percent["differences"][0]["score"]["low"] == pytest.approx(-unseen)
    assert report(results(tmp_path / "open", zeros, top_score=None))["arms"][0]["score"]["high"] is None


def test_folders_are_compared_on_the_tasks_that_both_scored(tmp_path):
    spends = [1100, 1500, 1250, 900, 1800, 1300, 1000, 1400]
    old = results(tmp_path / "old", [attempt(f"t{n}", 0.0) for n in range(9)])
    better = [attempt(f"t{n}", 1.0, tokens=tokens) for n, tokens in enumerate(spends)]
    new = results(
        tmp_path / "new", [*better, attempt("t8", None, ending="provider_failure")], data_hash="def"
    )
    found = report(old, new, command="compare")
    [change] = found["differences"]
    assert (change["arm"], change["baseline"], change["better"], change["unpaired"]) == ("new", "old", 8, 1)
    assert change["score"]["low"] == pytest.approx(2 * stats.binomtest(8, 8).proportion_ci().low - 1)
    assert change["p_value"] == pytest.approx(stats.binomtest(8, 8).pvalue)
    expected = stats.ttest_rel(spends, [1000] * 8).confidence_interval()
    assert (change["tokens"]["low"], change["tokens"]["high"]) == pytest.approx(expected)
    assert "differ in their data" in found["notes"][-1]
    assert "old  worse" in run("compare", old, new, "--baseline", "new").stdout

    other = results(tmp_path / "other", [attempt("x", 1.0)])
    for arguments, told in [
        (["compare", old], "only one arm"),
        (["compare", old, old], "twice"),
        (["compare", old, other], "no task in common"),
        (["compare", old, new, "--baseline", "nope"], "The arms are old, new"),
        (["report", tmp_path], "not a folder of results"),
        (["report", old, "--at-cost", "lots"], "dollars"),
        (["report", old, "--json", "--format", "csv"], "one format"),
    ]:
        with pytest.raises(UsageError, match=told):
            run(*arguments)


def test_score_against_spend_and_the_split_of_cost(tmp_path):
    curve = tuple(
        Point(tokens, tokens / 1e6, 0, score, {"rooms": score * 10})
        for tokens, score in [(100, 0.2), (400, 0.78)]
    )
    split = {
        "root": Usage(500, 9000, 100, 0.25),
        "children": Usage(300, 0, 100, 0.5),
        "judge": Usage(5000, 0, 0, 4.0),
    }
    attempts = [
        attempt("game", 0.8, tokens=5000, curve=curve, ending="limit"),
        attempt("quiz", 1.0, spent=split),
        attempt("game", 0.8, "late", ending="limit"),
        attempt("game", 0.8, "outside", spent={}),
        attempt("game", 0.8, "unpriced", spent={"root": Usage(10, 0, 0, None)}),
    ]
    spends = [part for spend in (99, 100, 999, "1k", "1M") for part in ("--at-tokens", spend)]
    arm, late, outside, unpriced = report(results(tmp_path, attempts), *spends, "--at-cost", "$0.01")["arms"]
    tokens = arm["progress"]["tokens"]
    assert [level["value"]["mean"] for level in tokens["fixed"]] == pytest.approx([0, 0.1, 0.39, 0.89, 0.9])
    assert arm["progress"]["cost_usd"]["fixed"][0]["value"]["mean"] == 0.4
    assert (tokens["plateau"]["spend"], tokens["plateau"]["reached"]) == (1000, True)
    assert late["progress"]["tokens"]["plateau"]["reached"] is False
    assert tokens["curve"][-1]["value"] == arm["score"]
    assert tokens["metrics"]["rooms"][-1]["value"]["mean"] == pytest.approx(3.9)
    assert arm["per_task"]["children"] == {
        "input_tokens": 150,
        "cached_tokens": 0,
        "output_tokens": 50,
        "cost_usd": 0.25,
    }
    assert arm["per_task_total"] == {
        "input_tokens": 2900,
        "cached_tokens": 4500,
        "output_tokens": 100,
        "cost_usd": 0.3775,
    }
    assert (arm["per_task"]["judge"]["cost_usd"], arm["spent"]["cost_usd"]) == (2, 4.755)
    assert (outside["per_task_total"], outside["progress"]) == (None, {})
    assert (unpriced["per_task_total"]["cost_usd"], list(unpriced["progress"])) == (None, ["tokens"])
    assert "judge (apart)" in run("report", tmp_path).stdout


def test_a_small_figure_is_not_shown_as_zero(tmp_path):
    losses = [attempt(f"t{n}", 0.0002 + n / 1e5) for n in range(5)]
    assert "0.00022  0.00020 to 0.00024" in summary(results(tmp_path, losses, top_score=None))


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(tmp_path):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", " \n=1", "\t1", "＝1"]
    attempts = [
        attempt(text, -0.5, "=arm\x1b[2J", response=text, tags={text: text}, metrics={text: 1})
        for text in texts
    ]
    folder = results(tmp_path, attempts, benchmark="\x1b]0;title\x07")
    rows = sheet(folder, "--per-attempt")
    assert [(row["task"], row["response"], row["score"]) for row in rows] == [
        (f"'{t}", f"'{t}", "-0.5") for t in texts
    ]
    figures = sheet(folder, "--format", "csv")
    assert (figures[0]["measure"], figures[0]["value"]) == ("score", "-0.5")
    assert {row["arm"] for row in figures} == {"'=arm\\x1b[2J"}
    assert {row["detail"] for row in figures if row["measure"] == "metric"} == {f"'{text}" for text in texts}
    assert not {"\x1b", "\x07"} & set(run("report", folder).stdout + summary(folder))


@pytest.fixture
async def tree(lab):
    return (await lab.run([reply("the answer")])).events


async def test_the_page_has_curves_and_opens_each_trajectory(tree, tmp_path):
    (tmp_path / "outside.jsonl").write_bytes(exported("jsonl", tree))
    fields = {
        "response": HOSTILE,
        "tags": {HOSTILE: HOSTILE},
        "metrics": {HOSTILE: 2},
        "curve": (Point(5, 0, 0, 0.1, {HOSTILE: 1}),),
    }
    attempts = [
        attempt(f"../{HOSTILE}", 1.0, HOSTILE, trajectory="trajectories/one.jsonl", **fields),
        attempt("lost", 0.0, HOSTILE, trajectory="trajectories/gone.jsonl"),
        attempt("lost", 0.5, "b", trajectory="../outside.jsonl"),
    ]
    folder = results(tmp_path / "results", attempts, benchmark=HOSTILE, data_hash=HOSTILE, version=HOSTILE)
    (folder / "trajectories/one.jsonl").write_bytes(exported("jsonl", tree))
    ran = await asyncio.to_thread(run, "report", folder, "-o", tmp_path / "my #1 report.html")
    assert "cannot be read" in ran.stderr and "is not inside" in ran.stderr
    async with opened(tmp_path / "my #1 report.html") as page:
        assert (await page.inner_text("h1")).startswith("</script><script>")
        for label in ("Score against tokens", "Score against cost"):
            await page.wait_for_selector(f"[aria-label^='{label}']")
            assert await page.locator(f"[aria-label^='{label}'] polyline").count() == 2
        assert await page.locator(".attempts .badge").all_inner_texts() == [
            "scored",
            "scored",
            "scored",
            "not run",
        ]
        assert not {"\x1b", "\u202e"} & set(await page.text_content("main"))
        assert await page.locator("#injected, img").count() == 0
        await page.fill("[aria-label='Filter attempts']", "injected scored ../")
        assert await page.locator(".attempts tbody tr").count() == 1
        await page.click(".attempts a")
        await tab(page, "Transcript")
        assert await page.inner_text(".reply .prose") == "the answer"


def test_training_data_is_filtered_by_score_and_integrity(tree, tmp_path):
    clean, suspect = {"trajectory": "trajectories/clean.jsonl"}, {"trajectory": "trajectories/suspect.jsonl"}
    attempts = [
        attempt("good", 0.9, **clean),
        attempt("good", 1.0, **clean),
        attempt("half", 0.5, ending="limit", **clean),
        attempt("bad", 0.0, **clean),
        attempt("failed", None, ending="harness_failure", **clean),
        attempt("counted", 1.0, integrity_events=1, **clean),
        attempt("logged", 1.0, **suspect),
    ]
    folder = results(tmp_path / "results", attempts)
    (folder / clean["trajectory"]).write_bytes(exported("jsonl", tree))
    cheat = Integrity("gate", "It edited the test.", id=tree[-1].id + 1, session=tree[0].session)
    (folder / suspect["trajectory"]).write_bytes(exported("jsonl", [*tree, cheat]))

    def rewards(*options):
        records = map(json.loads, run("export", folder, *options).stdout.splitlines())
        return [(record["metadata"]["task"], record["reward"]) for record in records]

    assert rewards() == [("good", 1), ("half", 0.5), ("bad", 0)]
    assert rewards("--min-score", "0.5") == [("good", 1), ("half", 0.5)]
    assert rewards("--min-score", "1", "--with-integrity-events") == [
        ("good", 1),
        ("counted", 1),
        ("logged", 1),
    ]
    ran = run("export", folder, "--format", "atif", "-o", f"{tmp_path}/atif/")
    assert "Exported 3" in ran.stderr and "2 with integrity events" in ran.stderr
    documents = [json.loads(path.read_bytes()) for path in sorted((tmp_path / "atif").iterdir())]
    assert [(problem(each), each["extra"]["reward"]) for each in documents] == [
        (None, 0),
        (None, 1),
        (None, 0.5),
    ]

    (folder / suspect["trajectory"]).write_bytes(exported("jsonl", tree)[:-200])
    with pytest.raises(BanyanError, match="could not be read"):
        run("export", folder, "-o", tmp_path / "rest.jsonl")
    assert len((tmp_path / "rest.jsonl").read_bytes().splitlines()) == 3


def test_a_real_evaluation_is_reported_and_exported(cli):
    (cli.project / "tasks.csv").write_text("id,prompt,answer\nsix,six sevens,42\nnine,nine nines,81\n")

    def script(seen):
        return (
            cell("6 * 7") if seen.body.get("tools") and not seen.step else reply("42" if seen.step else "0")
        )

    cli.server.script = script
    cli("eval", "run", "tasks.csv", "--out", "out", "--arm", "plain", "--arm", "repl", "--price", "1,1")
    found = cli.json("eval", "compare", "out")
    assert [arm["score"]["mean"] for arm in found["arms"]] == [0, 0.5]
    billed = sum(map(sum, cli.server.billed))
    assert sum(arm["spent"]["cost_usd"] for arm in found["arms"]) == pytest.approx(billed / 1e6)

    run("report", cli.project / "out", "--format", "html")
    run("report", cli.project / "out", "-o", cli.project / "short.htm")
    assert (cli.project / "short.htm").read_text().startswith("<!doctype html>")
    assert len(list((cli.project / "out/report-trajectories").iterdir())) == 4
    records = [json.loads(line) for line in run("export", cli.project / "out").stdout.splitlines()]
    assert [(each["reward"], "tools" in each) for each in records] == [
        (0, False),
        (0, False),
        (1, True),
        (0, True),
    ]
    assert records[0]["messages"][:-1] in [seen.body["messages"] for seen in cli.server.requests]


def test_predictions_of_several_folders_name_each_arms_own_model(tmp_path):
    for name in ("old", "new"):
        config = {"settings": {"model": "shared"}, "arms": {"a": {"settings": {"model": f"m-{name}"}}}}
        folder = results(tmp_path / name, [attempt("t", 1.0, id="one")], config=config)
        (folder / "patches").mkdir()
        (folder / "patches/one.diff").write_text("+x\n")
    run("export", tmp_path / "old", tmp_path / "new", "--format", "predictions", "-o", f"{tmp_path}/made/")
    labels = {json.loads(path.read_text())["model_name_or_path"] for path in (tmp_path / "made").iterdir()}
    assert labels == {"banyan-old-m-old", "banyan-new-m-new"}
