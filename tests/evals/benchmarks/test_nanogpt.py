import pytest

from banyan.core.errors import UsageError
from banyan.evals.benchmarks.nanogpt import NanoGPT
from support.worlds import DATA, cases, path_with, playing, write


async def test_both_rules_on_the_cases_and_on_their_logs():
    for case in cases("nanogpt"):
        rows = [case, {key: case[key] for key in case if key != "losses"}] if "logs" in case else [case]
        for row in rows:
            score = await NanoGPT(DATA).score_saved(row, None)
            assert score.value == case["expected"]
            assert score.metrics == pytest.approx(
                {
                    "eight_seed_rule": float(case["expected_eight_seed_rule"]),
                    "runs": len(case["losses"]),
                    "mean": case["mean"],
                    "margin": case["margin"],
                },
                abs=1e-9,
            )


def log(script, steps, loss, seeds=range(8)):
    lines = [script, f"step:1/{steps} val_loss:1.0 is a comment in the script", "=" * 100]
    for seed in seeds:
        lines += [f"seed:{0xC0FFEE + seed}", f"step:0/{steps} val_loss:10.8 train_time:0.0s"]
        lines += [
            f"step:{steps - 25}/{steps} val_loss:{loss + 0.001}",
            f"step:{steps}/{steps} val_loss:{loss}",
        ]
    return "\r\n".join(lines)


@pytest.mark.parametrize(
    ("rule", "logs", "saved"),
    [
        ("eight_seed", [], 0),
        ("eight_seed", [log("a", 3200, 3.278), log("b", 3100, 3.278), log("c", 3000, 3.27859)], 190),
        ("eight_seed", [log("a", 3200, 3.278, range(3)), log("a", 3200, 3.278, range(3, 8))], 90),
        ("eight_seed", [log("a", 3200, 3.278, range(3)), log("b", 3200, 3.278, range(3, 8))], 0),
        ("eight_seed", [log("a", 3200, 3.278, range(1, 9)), log("b", 3200, 3.278, [0] * 8)], 0),
        ("eight_seed", [log("a", 3200, 3.278), log("a", 3200, 3.3, [4])], 0),
        ("eight_seed", [log("a", 3200, 3.278), log("a", 3200, float("nan"), [4])], 0),
        ("eight_seed", [log("a", 3200, 3.278), log("a", 3200, 3.3, [4]).replace(":3.3", ":NaN")], 0),
        ("eight_seed", [log("a", 3200, 1e20)], 0),
        ("eight_seed", [log("a", 3300, 3.278)], 0),
        ("upstream", [log("a", 3200, 3.275, [0]), log("b", 3000, 3.277, [0])], 115),
    ],
)
async def test_records_are_found_in_the_logs(tmp_path, monkeypatch, rule, logs, saved):
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", nvidia_smi=""))
    async with playing(NanoGPT(write(tmp_path / "track", {"train.py": ""}), rule), tmp_path) as attempt:
        write(attempt.workspace, {f"logs/{number}.txt": text for number, text in enumerate(logs)})
        score = await attempt.score("")
    assert (score.value, score.metrics["steps"]) == (saved, 3290 - saved)


def test_it_refuses_to_start_without_a_gpu_or_with_old_logs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UsageError, match="GPUs"):
        NanoGPT(tmp_path).tasks()
    with pytest.raises(UsageError, match="has logs"):
        NanoGPT(write(tmp_path, {"logs/old.txt": ""})).tasks()
