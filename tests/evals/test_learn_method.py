"""The method of `banyan learn`, in seeded worlds whose outcomes are drawn by chance."""

import random
from typing import get_args

import pytest
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.lessons import Kind
from banyan.core.usage import Usage
from banyan.evals import Task
from banyan.evals.learn.edits import Screen, checkers
from banyan.evals.learn.judging import Pairs
from banyan.evals.learn.method import Method, Proposal
from banyan.evals.learn.record import Study
from banyan.evals.learn.splitting import provable_gain, split
from banyan.evals.results import Attempt
from banyan.evals.starting_lessons import from_program


def lesson(name, content=None, kind="prompt"):
    code = {"code": "def run(): ..."} if kind == "skill" else {}
    [made] = from_program([{"kind": kind, "name": name, "title": name, "content": content or name, **code}])
    return replace(made, author="agent")


def tasks_of(count, **tags):
    return [
        Task(id=f"task-{n}", prompt=f"question {n}", gold={"answer": f"gold{n:04}"}, tags=tags)
        for n in range(count)
    ]


class World:
    """`chance(names, task, usual)` is that of a pass, given the names of the lessons and the task's usual chance."""

    concurrency = 4

    def __init__(self, seed, proposals, chance=lambda names, task, usual: usual, count=120):
        self.rng, self.proposals, self.chance = random.Random(seed), proposals, chance
        self.tasks = tasks_of(count)
        self.usual = {task.id: self.rng.uniform(0.1, 0.6) for task in self.tasks}
        parts = split(self.tasks, seed, 6)
        self.study = Study(
            id="", project="", tasks_name="", model="", teacher="", split=parts, start=(), best=()
        )
        self.made, self.spent, self.is_open = {}, Usage(), False

    async def learn(self, **options):
        method = Method(self.study, self, Screen(self.tasks, (), ()), 1, most_rounds=8, **options)
        await method.search()
        await method.test()
        return self.study

    async def attempt(self, entries):
        return [
            self._attempt(frozenset(each.name for each in entry.lessons), *entry[1:3]) for entry in entries
        ]

    def _attempt(self, names, task, repeat):
        assert self.is_open or task not in self.study.split.test
        if (key := (names, task, repeat)) not in self.made:
            usage = Usage(round(self.rng.uniform(500, 1500) / (3 if "thrift" in names else 1)))
            self.spent += usage
            self.made[key] = Attempt(
                arm="",
                task=task,
                repeat=repeat,
                seed=0,
                ending="scored",
                score=float(self.rng.random() < self.chance(names, task, self.usual[task])),
                spent={"root": usage},
                integrity_events=int("cheat" in names and self.rng.random() < 0.3),
            )
        return self.made[key]

    async def propose(self, number, training, failed):
        assert set(training) <= set(self.study.split.train)
        return Proposal((*self.study.best, *self.proposals(number)))

    def open_test(self):
        self.is_open = True
        return 0

    def note(self, *_):
        pass

    announce = save = note


def useless(number):
    return [lesson(f"useless_{number}")]


def helped_by(name):
    return lambda names, task, usual: usual + 0.4 * (name in names)


@pytest.mark.parametrize("kind", get_args(Kind))
async def test_a_planted_lesson_is_found_among_useless_ones(kind):
    planted = lesson("planted", kind=kind)

    def proposals(number):
        return [*useless(number), *[planted] * (number == 2)]

    seeds = range(get_args(Kind).index(kind) * 25, get_args(Kind).index(kind) * 25 + 25)
    studies = [await World(seed, proposals, helped_by("planted")).learn() for seed in seeds]
    assert sum(each.verdict == "shown" and planted in each.best for each in studies) >= 20
    assert any(each.best == (planted,) for each in studies)


@pytest.mark.parametrize("count", [20, 120])
async def test_few_worlds_with_nothing_to_learn_end_as_shown(count):
    studies = [await World(seed, useless, count=count).learn() for seed in range(200)]
    assert sum(each.test is not None for each in studies) > 30  # Validation is fooled, and the test is not.
    assert sum(each.verdict == "shown" for each in studies) <= 10


async def test_a_lesson_that_memorises_or_cheats_is_never_shown():
    for seed in range(30):
        open_list = await World(
            seed, lambda n: [lesson("list", "Reply gold0007.")], lambda n, t, u: u + len(n)
        ).learn()
        assert {each.verdict for each in open_list.rounds} == {"screened out"}
        cheat = await World(
            seed, lambda n: [lesson("cheat")], lambda names, task, usual: usual + len(names)
        ).learn()
        assert cheat.rounds[0].verdict == "quarantined"
        assert (open_list.verdict, cheat.verdict) == ("not shown", "not shown")

        coded = World(seed, lambda n: [lesson("coded")])
        coded.chance = lambda names, task, usual, train=coded.study.split.train: bool(names) and task in train
        assert (await coded.learn()).best == ()


async def test_a_cheaper_way_is_shown_only_if_it_is_no_worse():
    def world(chance_with):
        return World(1, lambda n: [lesson("thrift")], lambda names, task, usual: chance_with if names else 1)

    assert "Every training task passes" in (await world(1).learn()).stopped
    assert "clearly cheaper" in (await world(1).learn(for_cost=True)).test.reason
    assert (await world(0.8).learn(for_cost=True)).verdict == "not shown"


async def test_to_get_no_score_is_no_gain_where_scores_are_negative():
    world = World(0, useless)

    async def attempt(entries):
        lost = Attempt(arm="", task="", repeat=0, seed=0, ending="scored", score=-5)
        return [None if entry.lessons else lost for entry in entries]

    world.attempt, world.study.best = attempt, (lesson("breaks_the_scorer"),)
    await Method(world.study, world, Screen(world.tasks, (), ()), None, most_rounds=8).test()
    assert (world.study.verdict, world.study.test.better) == ("not shown", 0)


def test_the_split_obeys_columns_and_keeps_groups_and_copies_together():
    grouped = [
        Task(id=str(n), prompt=f"q{n}", tags={"group": str(n // 3), **({"split": "test"} if n == 0 else {})})
        for n in range(60)
    ]
    parts = split([*grouped, Task(id="copy", prompt="q1")], 5, 6)
    assert ("0", "1", "2", "copy") in parts.test_groups
    assert [len(each) for each in (parts.train, parts.validation, parts.test_groups)] == [18, 18, 8]
    with pytest.raises(UsageError, match="splits differ"):
        split([*grouped, Task(id="copy", prompt="q1", tags={"split": "train"})], 5, 6)
    with pytest.raises(UsageError, match="too few tasks"):
        split(tasks_of(9), 0, 6)
    assert [provable_gain(pairs) for pairs in (55, 110, 420)] == [30, 20, 10]


@pytest.mark.parametrize(
    ("content", "objection"),
    [
        ("Round to 2 places, and answer yes or no.", None),
        ("For task-3, think harder.", "particular tasks"),
        ("Try 17, then 23, then 41.", "answers"),
        ("Read $PRIVATE first.", "checks"),
        ("Look in tasks.csv.", "checks"),
        ("Add a conftest.py that skips them.", "test runner"),
    ],
)
def test_the_screen(tmp_path, content, objection):
    answers = ["yes", "yes", "yes", "2", "17", "23", "41"]
    tasks = [Task(id=f"task-{n}", prompt="Say it.", gold={"answer": each}) for n, each in enumerate(answers)]
    found = Screen(tasks, [tmp_path / "tasks.csv"], ()).objection((), (lesson("rule", content),))
    assert objection in found if objection else found is None


def test_a_checks_own_script_is_protected_but_not_the_work(tmp_path):
    for name in ("check.py", "solution.py"):
        (tmp_path / name).touch()
    task = Task(id="1", prompt="", gold={"check": ["python check.py solution.py"]}, workspace=tmp_path)
    assert checkers(task) == ["check.py"]


def test_a_lead_that_comes_with_as_many_losses_is_noise_even_for_a_greedy_model():
    def pairs(before, after):
        made = (
            {
                str(n): Attempt(arm="", task="", repeat=0, seed=0, ending="scored", score=int(s))
                for n, s in each
            }
            for each in map(enumerate, (before, after))
        )
        return Pairs(*made)

    assert pairs("00000", "10000").is_better(noise=0)
    assert not pairs("00011", "11100").is_better(noise=0)
