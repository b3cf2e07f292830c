"""A benchmark. The keyword arguments of `__init__` are its options."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

from banyan.evals import Benchmark, Grader, Score, Task
from banyan_anagrams.tool import WORDS, anagrams


class Anagrams(Benchmark):
    summary = "Unscramble a word."
    tested = "An example; it measures nothing."

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = seed

    def tasks(self) -> Iterator[Task]:
        chance = random.Random(self.seed)
        for number, word in enumerate(WORDS):
            letters = "".join(chance.sample(word, len(word)))
            prompt = f"Reply with one English word that uses exactly the letters of {letters}"
            yield Task(id=str(number), prompt=prompt, gold={"words": anagrams(word)})

    async def score(self, gold: Mapping[str, Any], response: str, grader: Grader) -> Score:
        return Score(float(response.strip(" \n.*\"'").lower() in gold["words"]))
