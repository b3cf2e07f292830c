"""A game with a tool and a scorer of its own: banyan eval run examples/evals/guessing.py:Guessing"""

import random
from contextlib import asynccontextmanager

from banyan.evals import Benchmark, Episode, Score, Task

ENOUGH_GUESSES = 7


class Game(Episode):
    def __init__(self, benchmark, task, workspace, grader, number):
        super().__init__(benchmark, task, workspace, grader)
        self.number, self.guesses, self.found = number, 0, False

    def tools(self):
        return [self.guess]

    def guess(self, number: int) -> str:
        """Says whether the secret number is "higher" or "lower" than yours, or "right"."""
        self.guesses += not self.found
        self.found |= number == self.number
        return "right" if number == self.number else "higher" if self.number > number else "lower"

    def is_over(self):
        return self.found

    async def progress(self):
        return Score(min(1, ENOUGH_GUESSES / self.guesses) if self.found else 0, {"guesses": self.guesses})

    async def score(self, response):
        return await self.progress()


class Guessing(Benchmark):
    summary = "Find a number in as few guesses as you can."

    def __init__(self, data=None, games=5):
        super().__init__(data)
        self.games = games

    def tasks(self):
        for game in range(self.games):
            yield Task(id=f"game-{game}", prompt="Find my number, from 1 to 100, in few calls of guess().")

    @asynccontextmanager
    async def episode(self, task, workspace, seed, grader):
        yield Game(self, task, workspace, grader, random.Random(f"{task.id} {seed}").randint(1, 100))
