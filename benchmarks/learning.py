"""Does refinement help the embedded model? Usage: learning.py [TASKS]

Every task asks for one customer's total in a ledger of its own. By a convention that no task states, rows
flagged V are void. The model does one task, is corrected by a scripted user, and refines. Then `banyan
lessons trial` runs tasks that it has not seen, without what it learned and with it.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

CUSTOMERS = ("Alder", "Birch", "Cedar", "Maple", "Rowan")
CORRECTION = (
    "That is wrong. In this project's ledgers, rows whose flag is V are void and must never be counted."
)


def make_task(folder: Path, seed: int) -> dict[str, str]:
    rng = random.Random(seed)
    rows = [(rng.choice(CUSTOMERS), rng.randint(1, 500), rng.choice("AABV")) for _ in range(400)]
    path, customer = folder / f"ledger-{seed}.csv", rng.choice(CUSTOMERS)
    path.write_text(
        "customer,amount,flag\n" + "".join(f"{name},{amount},{flag}\n" for name, amount, flag in rows)
    )
    total = sum(amount for name, amount, flag in rows if name == customer and flag != "V")
    return {"prompt": f"What is the total amount for {customer}?", "context": str(path), "answer": str(total)}


def main(count: int = 6) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (project := folder / "project").mkdir()
        env = os.environ | {
            "BANYAN_HOME": str(folder / "home"),
            "BANYAN_MODEL": "local",
            "BANYAN_MAX_STEPS": "5",
        }

        def banyan(*arguments: str) -> str:
            command = [sys.executable, "-m", "banyan", *arguments]
            done = subprocess.run(command, cwd=project, env=env, stdout=subprocess.PIPE, text=True)
            print(done.stdout, end="", flush=True)
            return done.stdout

        seen, *unseen = (make_task(folder, seed) for seed in range(count + 1))
        (tasks := folder / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in unseen))
        try:
            banyan("run", seen["prompt"], "--context", seen["context"], "--name", "first")
            banyan("run", CORRECTION, "--session", "first", "--max-steps", "10")
            print(f"(The right answer is {seen['answer']}.)")
            banyan("refine", "first")
            learned = json.loads(banyan("lessons", "list", "--json"))
            banyan("shutdown")  # The trial loads the model again.
            for lesson in learned:
                banyan("lessons", "trial", lesson["id"], "--tasks", str(tasks))
        finally:
            banyan("shutdown")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
