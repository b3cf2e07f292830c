"""LongCoT's easy split, from either of its published layouts."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.evals.benchmark import Grader, Score, Task
from banyan.evals.benchmarks.longcot import answers, maths, puzzles
from banyan.evals.benchmarks.longcot.instances import problem_in
from banyan.evals.benchmarks.longcot.reading import Solution
from banyan.evals.benchmarks.needs import choice, require, switch
from banyan.evals.benchmarks.sources import PublishedBenchmark, Row, decoded, read_rows

_DOMAINS = ("logic", "cs", "chemistry", "chess", "math")
_LIBRARIES = {"chemistry": "rdkit", "math": "sympy"}
_OUTDATED = (
    "the stored answer has checkpoint_indices, which the prompt never asks for, so a right reply fails; "
    "the option repair_saved=true removes it"
)


class LongCoTMini(PublishedBenchmark):
    summary = "LongCoT-Mini: 507 problems in logic, cs, chemistry, chess and math"
    tested = "All 507 real items, and 194 cases from the official verifier. Downloading has met only a stand-in hub."
    extra = "longcot"
    repo = "LongHorizonReasoning/LongCoT"
    gold_field = "problem"

    def __init__(
        self,
        data: Path | None = None,
        domain: str = "all",
        repair_saved: bool | str = False,
        revision: str | None = None,
    ) -> None:
        super().__init__(data, revision)
        self.domain = choice("domain", domain, [*_DOMAINS, "all"])
        self.repair_saved = switch("repair_saved", repair_saved)
        self._loaded: dict[str, dict[str, Row]] = {}

    def tasks(self) -> Iterator[Task]:
        """The domains take turns, so that the first few tasks are a fair sample."""
        domains: Sequence[str] = _DOMAINS if self.domain == "all" else [self.domain]
        if self.data and self.data.is_file() and self.domain == "all":
            domains = [
                each for each in _DOMAINS if each in (self.data.stem, self.data.absolute().parent.name)
            ]
            if not domains:
                raise UsageError(f"Say which domain {self.data} holds, with the option domain.")
        for domain in _LIBRARIES.keys() & domains:  # Before any attempt is paid for.
            require(_LIBRARIES[domain], "longcot")
        turns = zip_longest(
            *([_task(domain, row) for row in self._rows(domain).values()] for domain in domains)
        )
        return (task for turn in turns for task in turn if task)

    def _rows(self, domain: str) -> dict[str, Row]:
        if domain not in self._loaded:
            files = self.files(
                f"{domain}/easy.json", f"{domain}.json", f"{domain}/easy*.parquet", f"{domain}/easy/*.parquet"
            )
            rows = read_rows(files, ["question_id", "prompt", "answer"], ["problem", "template"])
            self._loaded[domain] = {str(row["question_id"]): row for row in rows}
        return self._loaded[domain]

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        problem, reply = gold["problem"], Solution(response)
        if (template := problem["template"]) in puzzles.CHECKS:
            right = puzzles.CHECKS[template](problem, reply)
        elif template in answers.CHECKS:
            right = answers.CHECKS[template](gold["answer"], reply)
        elif template in answers.MOLECULES:
            right = await answers.is_same_molecule(gold["answer"], reply, grader)
        elif template in maths.TEMPLATES:
            right = await maths.is_same_list(gold["answer"], reply, grader)
        else:
            raise UsageError(f"LongCoT-Mini has no template {template!r}.")
        return Score(float(right))

    async def score_saved(self, row: Row, grader: Grader) -> Score:
        """A row with a task's `id` is scored as in a run. One that holds its item, or names it by `domain` and
        `question_id`, is scored as the official verifier would: against `answer_override` or the answer as stored.
        """
        if "problem" in row or {"template", "answer"} <= row.keys():
            gold = _gold(row)
        elif {"domain", "question_id"} <= row.keys():
            domain, name = choice("domain", row["domain"], _DOMAINS), row["question_id"]
            if not (item := self._rows(domain).get(str(name))):
                raise UsageError(f"{self.data or self.repo} has no {row['domain']} item {name!r}.")
            gold = _gold(item)
        else:
            gold = self.completed(row)
        gold = {**gold, "answer": row.get("answer_override", gold["answer"])}
        score = await self.score(_repaired(gold) if self.repair_saved else gold, row["response"], grader)
        return score if self.repair_saved or _repaired(gold) == gold else replace(score, note=_OUTDATED)


def _task(domain: str, row: Row) -> Task:
    gold = _repaired(_gold(row))
    tags = {"domain": domain, "template": gold["problem"]["template"]}
    return Task(id=f"{domain}/{row['question_id']}", prompt=row["prompt"], gold=gold, tags=tags)


def _gold(row: Row) -> Row:
    """Rows from Hugging Face have a `template` in place of the `problem`, and the answer as JSON text."""
    problem, answer = decoded(row.get("problem")), row.get("answer")
    if not problem:
        problem = problem_in(row.get("template", ""), row.get("prompt", ""))
        with contextlib.suppress(ValueError, TypeError):
            answer = json.loads(row["answer"])
    return {"problem": problem, "answer": answer}


def _repaired(gold: Row) -> Row:
    """Older copies of HM's answers have a key that the prompt never asks for."""
    if not isinstance(answer := gold["answer"], dict):
        return gold
    return {**gold, "answer": {key: value for key, value in answer.items() if key != "checkpoint_indices"}}
