"""Reading Harbor's tasks, and what is refused before a container starts. tests/counterparts/podman runs them."""

import json

import pytest

from banyan.core.errors import BanyanError, UsageError
from banyan.evals import Image, Score, TaskFile, evaluate
from banyan.evals.benchmarks.harbor import read_reward
from banyan.evals.suite import open_benchmark
from support.containers import harbor_task

PREBUILT = """\ufeffversion = "1.0"
[metadata]
difficulty = "hard"
tags = ["sums"]
[agent]
timeout_sec = 900.0
user = 1000
[environment]
docker_image = "example/sums:1"
cpus = 2
memory = "2G"
storage = "10G"
gpus = 0
mcp_servers = []
allow_internet = false
[verifier.env]
JUDGE_KEY = "${JUDGE_KEY}"
""".replace("\n", "\r\n")


def test_a_task_is_read_as_harbor_reads_it(tmp_path):
    harbor_task(tmp_path / "a1b2/old", config=PREBUILT)
    harbor_task(tmp_path / "c3d4/plain")
    old, plain = open_benchmark(str(tmp_path), None, {}).tasks()
    assert (old.id, old.prompt) == ("old", "root: put the sum of numbers.txt in total.txt.")
    assert old.image == Image(
        "example/sums:1", user="1000", cpus=2, memory_bytes=2**31, withheld=("JUDGE_KEY",)
    )
    assert (old.settings, old.tags) == ({"no_network": True, "max_time": 900}, {"difficulty": "hard"})
    assert (plain.image, plain.settings) == (Image(folder="environment"), {"no_network": False})
    [built] = open_benchmark(str(old.private), None, {"build": True}).tasks()
    assert (built.image.name, built.image.folder) == (None, "environment")


@pytest.mark.parametrize(
    ("files", "arms", "message"),
    [
        ({"environment/docker-compose.yaml": ""}, {}, r"support: docker-compose.yaml \(odd\)"),
        (
            {"config": "[environment]\ngpus = 1\nos = 'Windows'"},
            {},
            r"other than linux \(odd\); gpus \(odd\)",
        ),
        (
            {"config": "[[steps]]\nname = 'a'", "instruction.md": None, "steps/a/instruction.md": "A"},
            {},
            "steps",
        ),
        ({"config": "[verifier]\nnetwork_mode = 'no-network'"}, {}, "changes for the verifier"),
        ({"config": "[environment]\nmemory = 'lots'"}, {}, "task.toml: .*environment.memory"),
        ({"config": "[verifier.env]\nKEY = '${PATH}'"}, {}, "odd cannot run.*--pass-env PATH"),
        ({"task.toml": None}, {}, "odd/task.toml"),
        ({"test": None}, {}, "no tests/test.sh"),
        ({"environment/Dockerfile": None}, {}, "no environment/Dockerfile"),
        ({"solve": None}, {"oracle": {}}, "These have none: odd"),
        ({}, {"other": {"command": "true"}}, "another harness"),
    ],
)
async def test_what_cannot_be_run_is_refused_by_name(tmp_path, server, files, arms, message):
    harbor_task(tmp_path / "tasks/fine")
    harbor_task(tmp_path / "tasks/odd", **files)
    with pytest.raises(UsageError, match=message):
        await evaluate(
            tmp_path / "tasks", model="scripted", base_url=server.url, out=tmp_path / "out", arms=arms
        )
    assert not (tmp_path / "out").exists()


def test_unsupported_tasks_can_be_left_out(tmp_path):
    harbor_task(tmp_path / "fine")
    harbor_task(tmp_path / "odd", config="[environment]\ngpus = 1")
    assert [task.id for task in open_benchmark(str(tmp_path), None, {"skip_unsupported": True}).tasks()] == [
        "fine"
    ]
    assert len([*open_benchmark(str(tmp_path), None, {"skip_unsupported": "FALSE"}).tasks()]) == 2
    with pytest.raises(UsageError, match="skip_unsupported cannot be 'no'"):
        open_benchmark(str(tmp_path), None, {"skip_unsupported": "no"})


def test_a_reward_is_a_finite_number_or_the_named_one_of_several():
    assert read_reward("reward.txt", " .5\r\n", key="reward") == Score(0.5)
    assert read_reward("reward.json", '{"passed": 0}', key="reward") == Score(0)
    assert read_reward("reward.json", '{"a": 1, "b": 0.25}', key="b") == Score(0.25, {"a": 1})
    for name, text in [
        ("txt", ""),
        ("txt", "nan"),
        ("json", "{}"),
        ("json", '{"a": "1"}'),
        ("json", '{"a": 1, "b": 2}'),
    ]:
        with pytest.raises(BanyanError, match=f"reward.{name}"):
            read_reward(f"reward.{name}", text, key="reward")


def test_another_figure_never_stands_in_for_the_one_that_was_named():
    with pytest.raises(BanyanError, match="has build_errors, and no accuracy"):
        read_reward("reward.json", '{"build_errors": 1}', key="accuracy")


@pytest.mark.parametrize("image", ["chart.PNG", "https://example.com/a", "--privileged", "a b"])
def test_the_image_column_takes_only_a_containers_image(tmp_path, image):
    rows = [{"prompt": "p", "check": "true", "image": each} for each in (" example.com:5000/a/b:1.2 ", image)]
    (path := tmp_path / "tasks.json").write_text(json.dumps(rows[:1]))
    assert [task.image for task in TaskFile(path).tasks()] == [Image("example.com:5000/a/b:1.2")]
    path.write_text(json.dumps(rows))
    with pytest.raises(UsageError, match="item 2: the column image"):
        list(TaskFile(path).tasks())
