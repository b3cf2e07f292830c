"""Evaluation. The names in `__all__` are public: subclass `Benchmark` to add tasks of your own."""

from banyan.evals.benchmark import Benchmark, Episode, Grader, Ran, Score, Task

__all__ = ["Benchmark", "Episode", "Grader", "Ran", "Score", "Task"]
