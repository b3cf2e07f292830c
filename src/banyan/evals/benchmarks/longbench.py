"""LongBench v2 and LongBench Pro: questions on long documents."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.evals.benchmark import Grader, Score, Task
from banyan.evals.benchmarks.needs import choice, switch
from banyan.evals.benchmarks.replies import f1, ndcg
from banyan.evals.benchmarks.sources import PublishedBenchmark, Row, read_rows, some

_PLACES = {"$Q$": "question", **{f"$C_{letter}$": f"choice_{letter}" for letter in "ABCD"}}
_OWN_PROMPT = (
    "Answer this question about the input: $Q$\n\n(A) $C_A$\n(B) $C_B$\n(C) $C_C$\n(D) $C_D$\n\n"
    'Reply with the sentence "The correct answer is (X)", where X is the letter of your choice.'
)
_NO_SUMMARIES = "LongBench Pro scores its summaries (T4) with Qwen3-Embedding-8B, which Banyan does not run."


class LongBenchV2(PublishedBenchmark):
    summary = "LongBench v2: 503 multiple-choice questions on long documents"
    tested = "10 cases from the official extractor. Loading has met only a stand-in hub and stand-in files."
    repo = "zai-org/LongBench-v2"

    def __init__(
        self,
        data: Path | None = None,
        difficulty: str = "all",
        length: str = "all",
        revision: str | None = None,
    ) -> None:
        super().__init__(data, revision)
        self._where = _selection(
            difficulty=(difficulty, ("easy", "hard")), length=(length, ("short", "medium", "long"))
        )

    def tasks(self) -> Iterator[Task]:
        return some(self._tasks(), "items of that difficulty and length")

    def _tasks(self) -> Iterator[Task]:
        files = self.files("data.json", "train*.parquet")
        official = self.text_nearby("prompts/longbench_v2_0shot.txt", "prompts/0shot.txt")
        template = official.replace("$DOC$", "(The text is given as the input.)") if official else _OWN_PROMPT
        tags = ("difficulty", "length", "domain")
        for row in read_rows(
            files, ["_id", "context", "answer", *_PLACES.values(), *tags], where=self._where
        ):
            pieces = re.split(r"(\$Q\$|\$C_[A-D]\$)", template)
            yield Task(
                id=str(row["_id"]),
                prompt="".join(row[_PLACES[each]].strip() if each in _PLACES else each for each in pieces),
                context=row["context"],
                gold={"answer": row["answer"]},
                tags={name: row[name] for name in tags} | {"prompt": "official" if official else "own"},
            )

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        reply, phrase = response.replace("*", ""), "The correct answer is"
        found = re.search(rf"{phrase} \(([A-D])\)", reply) or re.search(rf"{phrase} ([A-D])", reply)
        if not found:
            return Score(0.0, note=f'the reply lacks "{phrase} (X)"')
        return Score(float(found[1] == gold["answer"]), note=f"read as {found[1]}")


class LongBenchPro(PublishedBenchmark):
    summary = "LongBench Pro, without its summaries"
    tested = "23 cases from the official metrics. Loading has met only a stand-in hub and stand-in files."
    repo = "caskcsg/LongBench-Pro"

    def __init__(
        self,
        data: Path | None = None,
        language: str = "English",
        token_length: str = "all",
        thinking: bool | str = False,
        revision: str | None = None,
    ) -> None:
        super().__init__(data, revision)
        self._where = _selection(
            language=(language, ("English", "Chinese")),
            token_length=(token_length, ("8k", "16k", "32k", "64k", "128k", "256k")),
        )
        self.thinking = switch("thinking", thinking)

    def tasks(self) -> Iterator[Task]:
        return some(self._tasks(), "items of that language and token_length")

    def _tasks(self) -> Iterator[Task]:
        question = "question_thinking" if self.thinking else "question_nonthinking"
        tags = ("language", "token_length", "primary_task", "difficulty")
        fields = ["id", "context", question, "answer", "secondary_task", *tags]
        for row in read_rows(self.files("longbench_pro.json"), fields, where=self._where):
            if _code(row["secondary_task"])[0] != "T4":
                yield Task(
                    id=str(row["id"]),
                    prompt=row[question],
                    context=row["context"],
                    gold={"answer": row["answer"], "metric": _metric(row["secondary_task"])},
                    tags={name: row[name] for name in tags},
                )

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        name = gold["metric"] if "metric" in gold else _metric(gold["secondary_task"])
        if name == "Summary":
            return Score(None, note=_NO_SUMMARIES)
        metric = _METRICS[choice("metric", name, list(_METRICS))]
        entries = gold["answer"] if isinstance(gold["answer"], list) else [gold["answer"]]
        if not response.strip() or not entries:
            return Score(0.0)
        marker = "[Answer]" if "[Answer]" in response else "[答案]"
        lines = response.rpartition(marker)[2].strip().split("\n")
        return Score(metric(_normal(lines), _normal(entries)))


def _selection(**options: tuple[str, Sequence[str]]) -> Row:
    """The values that rows must have, from each option's value and its choices."""
    chosen = {name: choice(name, value, [*allowed, "all"]) for name, (value, allowed) in options.items()}
    return {name: value for name, value in chosen.items() if value != "all"}


def _normal(lines: Sequence[object]) -> list[str]:
    return [" ".join(str(line).lower().split()) for line in lines]


def _ranked(lines: list[str], gold: list[str]) -> float:
    last_places = list(dict.fromkeys(reversed(lines)))[::-1]
    return ndcg(last_places, {entry: len(gold) - rank for rank, entry in enumerate(gold)}, len(gold))


def _ordered(lines: list[str], gold: list[str]) -> float:
    if len(lines) < 2:
        return 0.0
    place = {line: number for number, line in enumerate(lines)}
    right = sum(
        first < second for first, second in combinations([place[each] for each in gold if each in place], 2)
    )
    return right / (len(lines) * (len(lines) - 1) / 2)


_METRICS: dict[str, Callable[[list[str], list[str]], float]] = {
    "Accuracy": lambda lines, gold: float(lines[0] == gold[0]),
    "F1_Score": f1,
    "SubEM": lambda lines, gold: sum(entry in lines for entry in gold) / len(gold),
    "NDCG": _ranked,
    "Pairwise_Accuracy": _ordered,
}
_TASKS = {
    "Accuracy": ("T3", "T11"),
    "F1_Score": ("T5", "T6.2", "T7", "T9"),
    "SubEM": ("T6.1", "T8", "T10"),
    "NDCG": ("T1",),
    "Pairwise_Accuracy": ("T2", "T6.3"),
    "Summary": ("T4",),
}


def _code(task: str) -> tuple[str, str]:
    """`T6` and `T6.2` for `T6.2 Targeted Subset Cluster Identification`."""
    match = re.match(r"(T\d+)(?:\.\d+)?", task)
    return (match[1], match[0]) if match else ("", "")


def _metric(task: str) -> str:
    for metric, codes in _TASKS.items():
        if not set(codes).isdisjoint(_code(task)):
            return metric
    raise UsageError(f"LongBench Pro has no metric for the task {task!r}.")
