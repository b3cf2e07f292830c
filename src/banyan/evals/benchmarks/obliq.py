"""OBLIQ-Bench, math: find the problems that are solved by the same technique as a given one."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from banyan.core.errors import UsageError
from banyan.evals.benchmark import Grader, Score, Task
from banyan.evals.benchmarks.needs import choice
from banyan.evals.benchmarks.replies import ndcg, without_thinking
from banyan.evals.benchmarks.sources import PublishedBenchmark, Row, read_rows
from banyan.guest.text import read_text

_DEPTH = 10
_JUDGMENTS = {"gold": "qrels.tsv", "pool": "qrels_pool.tsv"}
_PROMPT = """\
The input maps ids to mathematics problems. Find the ten of them whose solutions rest on the same key technique \
as the solution of the problem below, however different their subjects look.

<problem>
{problem}
</problem>

End your reply with the ten ids as a JSON list of strings, the best match first."""
_STRING = r"""(?:"[^"\n]*"|'[^'\n]*')"""


class ObliqBench(PublishedBenchmark):
    summary = "OBLIQ-Bench (math): 151 searches of 3,508 problems for a shared technique"
    tested = "8 cases from pytrec_eval; no official scorer. Loading has met only a stand-in hub and stand-in files."
    repo = "dianetc/OBLIQ-Bench"
    gold_field = "qrels"

    def __init__(
        self, data: Path | None = None, judgments: str = "gold", revision: str | None = None
    ) -> None:
        super().__init__(data, revision)
        self.judgments = choice("judgments", judgments, list(_JUDGMENTS))

    def tasks(self) -> Iterator[Task]:
        corpus = dict(self._texts("corpus/corpus.jsonl"))
        qrels = _qrels(self._file(f"queries+qrels/{_JUDGMENTS[self.judgments]}"))
        excluded = _excluded(self._file("queries+qrels/per_query_excluded_ids.json"))
        for query, problem in self._texts("queries+qrels/queries.jsonl"):
            dropped = set(map(str, excluded.get(query, ())))
            yield Task(
                id=query,
                prompt=_PROMPT.format(problem=problem),
                context={name: text for name, text in corpus.items() if name not in dropped},
                gold={"qrels": qrels.get(query, {}), "excluded": sorted(dropped)},
            )

    async def score(self, gold: Row, response: str, grader: Grader) -> Score:
        return _score(gold, _ranking(without_thinking(response)))

    async def score_saved(self, row: Row, grader: Grader) -> Score:
        """A row may give its `ranking` in place of a `response`."""
        row = self.completed(row)
        if isinstance(row.get("ranking"), list):
            return _score(row, [str(each) for each in row["ranking"]])
        return await super().score_saved(row, grader)

    def _file(self, name: str) -> Path:
        return self.files_of(self.repo, self.revision, [f"math/{name}"])[0]

    def _texts(self, name: str) -> Iterator[tuple[str, str]]:
        return ((str(row["_id"]), row["text"]) for row in read_rows([self._file(name)], ["_id", "text"]))


def _score(gold: Row, ranking: Sequence[str]) -> Score:
    excluded = set(gold.get("excluded", ()))
    kept = [each for each in dict.fromkeys(ranking) if each not in excluded]
    return Score(ndcg(kept, gold["qrels"], _DEPTH), note="" if ranking else "the reply has no list of ids")


def _ranking(reply: str) -> list[str]:
    """The last list of quoted ids; else the last list of bare ones; else the first word of each line."""
    if lists := re.findall(rf"\[\s*({_STRING}(?:\s*,\s*{_STRING})*)[\s,]*\]", reply):
        return [each[1:-1] for each in re.findall(_STRING, lists[-1])]
    if lists := re.findall(r"\[([^][,]*,[^][]*)\]", reply):
        return [each.strip() for each in lists[-1].split(",")]
    lines = re.findall(r"^[ \t]*(?:\d+[.)]|[-*])[ \t]+(\S+)", reply, re.MULTILINE) or re.findall(
        r"[^\s,]+", reply
    )
    return [each.strip("*`\"',:") for each in lines]


def _qrels(path: Path) -> dict[str, dict[str, float]]:
    qrels: dict[str, dict[str, float]] = defaultdict(dict)
    try:
        for line in filter(str.strip, read_text(path).split("\n")[1:]):
            query, document, grade = line.split("\t")
            qrels[query][document] = float(grade)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"{path} should have a query id, a corpus id and a score on each line: {error}"
        ) from error
    return qrels


def _excluded(path: Path) -> Row:
    try:
        return dict(json.loads(read_text(path)))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"{path} should map query ids to lists of ids: {error}") from error
