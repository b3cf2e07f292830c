import random

import pytest

import banyan
from banyan.core.lessons import TrialTask
from banyan.learning.evidence import Attempt, Pair, judge
from banyan.learning.task_files import read_tasks


def pairs(rng, count, without, with_it):
    return [
        Pair(
            *(Attempt(rng.random() < rate, round(rng.gauss(1000, 100)), None) for rate in (without, with_it))
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize("count", [6, 20, 60])
def test_useless_lessons_are_rarely_promoted_even_when_tried_again_and_again(count):
    rng = random.Random(count)
    promoted = sum(
        any(judge(pairs(rng, count, 0.5, 0.5), tries).promoted for tries in range(3)) for _ in range(600)
    )
    assert promoted / 600 <= 0.05


def test_a_real_gain_is_found_and_the_intervals_cover_the_truth():
    rng = random.Random(1)
    verdicts = [judge(pairs(rng, 50, 0.4, 0.7)) for _ in range(600)]
    assert sum(each.promoted for each in verdicts) / 600 > 0.75
    assert 0.92 < sum(each.success.low <= 0.3 <= each.success.high for each in verdicts) / 600 < 0.985
    assert 0.92 < sum(each.tokens.low <= 0 <= each.tokens.high for each in verdicts) / 600 < 0.985


def test_six_clean_wins_are_the_least_that_promotes():
    assert [judge(pairs(random.Random(), count, 0, 1)).promoted for count in (0, 5, 6)] == [
        False,
        False,
        True,
    ]
    assert judge(pairs(random.Random(), 6, 0, 1)).p_value == 1 / 64


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('{"prompt": "Café, now", "answer": 7}\r\n\r\n', "utf-8-sig"),
        ('[{"task": "Café, now", "expected": "7"}]', "utf-16"),
        ('prompt,answer\n"Café, now",7\n', "utf-8"),
        ("My tasks\r\n\r\nPrompt ;Answer;\r\nCafé, now;7;\r\n;;\r\n", "cp1252"),
        ("prompt\tanswer\nCafé, now\t7\n", "utf-16"),
    ],
)
def test_tasks_are_read_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "tasks").write_bytes(text.encode(encoding))
    assert read_tasks(tmp_path / "tasks") == [TrialTask(prompt="Café, now", answer="7")]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('{"prompt": "a", "answer": 1}\n{oops', "line 2"),
        ('{"prompt": "a"}', "needs a prompt, and"),
        ("prompt,answer\na, b,7", "more cells"),
        ("a,b\n1,2", "header"),
        ('{"prompt": "a", "answer": 1, "context": "gone"}', "does not exist"),
    ],
)
def test_a_bad_task_file_names_the_place(tmp_path, text, told):
    (tmp_path / "tasks").write_text(text)
    with pytest.raises(banyan.UsageError, match=told):
        read_tasks(tmp_path / "tasks")
