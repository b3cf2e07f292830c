"""OOLONG: questions that need every part of a long text. Its synthetic and real sets, and OOLONG-Pairs."""

import ast
import contextlib
import datetime
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.core.units import parse_count
from banyan.evals.benchmark import Grader, Score, Task
from banyan.evals.benchmarks.needs import choice
from banyan.evals.benchmarks.replies import f1
from banyan.evals.benchmarks.sources import PublishedBenchmark, Row, read_rows, some

_SPLITS = ("test", "validation")
_TEXT = "context_window_text"
_COMPARISONS = ("more common", "less common", "same frequency")
_SHORT_CHARS = 20


class OolongSynth(PublishedBenchmark):
    summary = "OOLONG-synth: counts over labelled texts"
    tested = "32 cases from the official scorer. Loading has met only a stand-in hub and stand-in files."
    extra = "datasets"
    repo = "oolongbench/oolong-synth"

    def __init__(
        self,
        data: Path | None = None,
        dataset: str = "yahoo",
        context_len: int | str = 131072,
        split: str | None = None,
        revision: str | None = None,
    ) -> None:
        super().__init__(data, revision)
        usual = "validation" if dataset in ("trec_coarse", "spam") else "test"
        self.split = choice("split", split or usual, _SPLITS)
        self._where: dict[str, object] = {} if dataset == "all" else {"dataset": dataset}
        self._where |= {} if context_len == "all" else {"context_len": _length(context_len)}

    def tasks(self) -> Iterator[Task]:
        files = self.files(*_synth_files(self.split))
        tags = ("dataset", "context_len", "answer_type")
        rows = read_rows(files, ["id", _TEXT, "question", "answer", *tags], where=self._where)
        selection = ", ".join(f"{name} {value}" for name, value in self._where.items()) or "any dataset"
        return some(_tasks(rows, ["answer", "answer_type"], tags), f"{self.split} items of {selection}")

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        answer, given = _first_answer(gold["answer"]), _candidate(response)
        value = float(given == str(answer) or (given in _COMPARISONS and given in str(answer)))
        with contextlib.suppress(ValueError, OverflowError):
            if not value and gold["answer_type"] == "ANSWER_TYPE.NUMERIC":
                value = _closeness(int(str(answer)), int(given))
            elif not value and gold["answer_type"] == "ANSWER_TYPE.DATE":
                from dateutil.parser import parse

                value = float(parse(given) == answer)
        return Score(value, note=f"read as {given[:100]!r}")


class OolongReal(PublishedBenchmark):
    summary = "OOLONG-real: counts over transcripts of Dungeons & Dragons games"
    tested = "14 cases from the official scorer. Loading has met only a stand-in hub and stand-in files."
    repo = "oolongbench/oolong-real"

    def __init__(self, data: Path | None = None, split: str = "test", revision: str | None = None) -> None:
        super().__init__(data, revision)
        self.split = choice("split", split, _SPLITS)

    def tasks(self) -> Iterator[Task]:
        files = self.files(f"dnd/{self.split}.jsonl", f"dnd/{self.split}*.parquet")
        rows = read_rows(files, ["id", _TEXT, "question", "answer"], ["question_type"])
        return _tasks(rows, ["answer"], ["question_type"])

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        box = re.search(r"\\boxed\{\\text\{([^}]{0,5000})\}\}", response) or re.search(
            r"\\boxed\{+([^}]{0,5000})\}", response
        )
        match _typed(str(gold["answer"])), _typed(box[1]) if box else response:
            case int(answer), int(given):
                return Score(_closeness(answer, given))
            case str(answer), str(given):
                return Score(float(answer.strip().lower() == given.strip().lower()))
            case list(answer), list(given) if answer:
                return Score(len(set(answer) & set(given)) / len(answer))
            case _:
                return Score(0.0, note="the answer is of another type" if box else "the answer is not boxed")


class OolongPairs(PublishedBenchmark):
    summary = "OOLONG-Pairs: 20 questions that ask for every pair of users that fits"
    tested = (
        "9 cases worked from a third party's scorer. Loading has met only a stand-in hub and stand-in files."
    )
    extra = "datasets"
    repo = "mit-oasys/oolong-pairs"

    # Both revisions are pinned, as the answers hold for one version of the text.
    def __init__(
        self,
        data: Path | None = None,
        context_len: int | str = 32768,
        revision: str = "d1e1522b86ac0c169bbc890b0471408aaa29e8fa",
        synth_revision: str = "f0d59eaf0febf130664cfceb710436c8e3216b2b",
    ) -> None:
        super().__init__(data, revision)
        self.context_len, self.synth_revision = _length(context_len), synth_revision

    def tasks(self) -> Iterator[Task]:
        questions = self.files(f"oolong-pairs-{self.context_len}.json")
        texts = self.files_of(OolongSynth.repo, self.synth_revision, _synth_files("validation"))
        window = next(
            read_rows(texts, [_TEXT], where={"dataset": "trec_coarse", "context_len": self.context_len}), None
        )
        if window is None:
            raise UsageError(f"{OolongSynth.repo} has no trec_coarse text of context_len {self.context_len}.")
        for number, row in enumerate(read_rows(questions, ["question", "answer"], ["id"]), 1):
            yield Task(
                id=str(row.get("id", number)),
                prompt=f"{row['question']}\n\nList every pair in your reply as (id1, id2), the lower id first.",
                context=window[_TEXT],
                gold={"answer": row["answer"]},
            )

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        *closed, rest = response.split("</think>")
        reply = "".join(each.partition("<think>")[0] for each in closed) + rest
        return Score(f1(_pairs(reply), _pairs(str(gold["answer"]).replace("[", "(").replace("]", ")"))))


def _synth_files(split: str) -> list[str]:
    return [f"{split}-*.parquet", f"{split}.parquet"]


def _length(value: int | str) -> int:
    """The lengths are powers of two, so `128k` is 131072."""
    if match := re.fullmatch(r"(\d+)([km])", str(value).lower()):
        return int(match[1]) << (10 if match[2] == "k" else 20)
    return parse_count(value)


def _tasks(rows: Iterable[Row], gold: Iterable[str], tags: Iterable[str]) -> Iterator[Task]:
    text = None
    for row in rows:
        text = text if text == row[_TEXT] else row[_TEXT]  # Questions on one text share one copy of it.
        yield Task(
            id=str(row["id"]),
            prompt=row["question"],
            context=text,
            gold={name: row[name] for name in gold},
            tags={name: str(row[name]).removeprefix("ANSWER_TYPE.") for name in tags if name in row},
        )


def _closeness(answer: int, given: int) -> float:
    return 0.75 ** min(abs(answer - given), 10_000)


def _first_answer(answers: object) -> object:
    """The first element of a Python list, which the data holds as text."""
    if date := re.match(r"\[datetime\.date\((\d+), *(\d+), *(\d+)\)", str(answers)):
        return datetime.datetime(int(date[1]), int(date[2]), int(date[3]))
    with contextlib.suppress(ValueError, SyntaxError):
        if isinstance(listed := ast.literal_eval(str(answers)), list) and listed:
            return listed[0]
    raise UsageError(f'The answer {answers!r} is not a list such as "[12]" or "[\'Sports\']".')


def _candidate(reply: str) -> str:
    if ":" not in reply:
        return reply if len(reply) < _SHORT_CHARS else (reply.split() or [""])[-1]
    text = re.sub(r"[*\[\]]", "", reply.rpartition(":")[2].strip())
    return text if len(text) < _SHORT_CHARS else next((each for each in _COMPARISONS if each in text), text)


def _typed(text: str) -> int | list[str] | str:
    try:
        return int(text)
    except ValueError:
        return [each.strip() for each in text.split(",") if each.strip()] if "," in text else text


def _pairs(text: str) -> set[frozenset[str]]:
    found = re.findall(r"\(\s*(\d+)\s*,\s*(\d+)\s*\)", text) or re.findall(r"\b(\d+)\s*[,/&]\s*(\d+)\b", text)
    return {frozenset(each.lstrip("0") for each in pair) for pair in found}
