"""The real Inspect, with its own mock model as the script."""

import os
import uuid

import inspect_ai
import psutil
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ContentReasoning, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, match, scorer
from inspect_ai.solver import system_message, use_tools
from inspect_ai.tool import tool
from inspect_ai.util import sandbox

from banyan.adapters.inspect import banyan_solver
from banyan.store import keys
from banyan.store.home import Home

USAGE = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)


def cell(code):
    return ModelOutput.for_tool_call("mockllm", "ipython", {"code": code}, tool_call_id=uuid.uuid4().hex)


def evaluate(tmp_path, script, samples, solver, scorer=None, **options):
    def generate(messages, *_):
        output = script(messages, sum(message.role == "assistant" for message in messages))
        output = ModelOutput.from_content("mockllm", output) if isinstance(output, str) else output
        output.usage = USAGE
        return output

    task = inspect_ai.Task(samples, solver=solver, scorer=scorer or match(), **options)
    model = get_model("mockllm/model", custom_outputs=generate, memoize=False)
    [log] = inspect_ai.eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none")
    assert [each.cmdline() for each in psutil.Process().children(recursive=True)] == []
    return log


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("INSPECT_", "BANYAN_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@tool
def scale():
    async def execute(number: int):
        """Multiply by the secret factor.

        Args:
            number: What to multiply.
        """
        return number * 10

    return execute


def test_each_sample_logs_every_call_of_its_own_tree(tmp_path):
    def script(messages, step):
        if "Reply pong" in messages[-1].text and messages[-1].role == "user":
            return "pong"
        if "You are the child" in messages[1].text:
            return "from the child"
        assert "Answer in digits." in messages[0].text
        if step == 0:
            output = cell("child = await rlm('Help.')\nprint(await child.result(), await llm('Reply pong'))")
            output.message.content = [ContentReasoning(reasoning="plan", signature="signed")]
            return output
        assert messages[2].content[0].signature == "signed"
        assert messages[3].text.strip() == "from the child pong"
        return cell("await submit(int(await scale(sum(context))))") if step == 1 else "Submitted."

    samples = [Sample("Add up.", target=str(60 * n), metadata={"rows": [n, 2 * n, 3 * n]}) for n in (1, 2)]
    solver = [system_message("Answer in digits."), use_tools(scale()), banyan_solver(context="rows")]
    log = evaluate(tmp_path, script, samples, solver)
    assert log.status == "success", log.error.traceback
    assert [sample.output.completion for sample in log.samples] == ["60", "120"]
    assert log.results.scores[0].metrics["accuracy"].value == 1
    for sample in log.samples:
        calls = sum(event.event == "model" for event in sample.events)
        assert calls >= 4
        assert sample.store["banyan"]["usage"]["input_tokens"] == calls * 100
        assert sample.model_usage["mockllm/model"].output_tokens == calls * 10
        assert [event.function for event in sample.events if event.event == "tool"] == ["scale"]


def test_the_agent_works_in_the_local_sandbox_that_the_scorer_reads(tmp_path):
    @scorer(metrics=[accuracy()])
    def edited():
        async def score(state, target):
            return Score(value=await sandbox().read_file("app.py") == "retries = 3\n")

        return score

    def script(messages, step):
        return "Done." if step else cell("await edit('app.py', '1', '3')")

    samples = [Sample("Retry more.", files={"app.py": "retries = 1\n"})]
    log = evaluate(tmp_path, script, samples, banyan_solver(), edited(), sandbox="local")
    assert log.results.scores[0].metrics["accuracy"].value == 1


@pytest.mark.parametrize(
    ("code", "limit"), [("1", {"token_limit": 250}), ("while True: pass", {"time_limit": 3})]
)
def test_a_limit_of_inspect_ends_the_tree(tmp_path, code, limit):
    log = evaluate(tmp_path, lambda *_: cell(code), [Sample("Go on.", target="x")], banyan_solver(), **limit)
    assert (log.status, f"{log.samples[0].limit.type}_limit") == ("success", *limit)


def test_a_failing_model_is_an_error_and_not_a_zero(tmp_path):
    def script(messages, step):
        raise ConnectionRefusedError("the provider is gone")

    log = evaluate(tmp_path, script, [Sample("Go.", target="x")], banyan_solver())
    assert log.status == "error"
    assert "the provider is gone" in log.error.message


def test_a_cell_cannot_use_the_users_keys_to_go_round_inspect(tmp_path, monkeypatch, server):
    keys.change(Home.locate(), add={"OPENAI_API_KEY": "sk-stored-in-the-home"})
    monkeypatch.setenv("OPENAI_API_KEY", "sk-set-in-the-shell")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)

    def script(messages, step):
        return messages[-1].text if step else cell("await llm('Hello', model='openai:gpt-5')")

    log = evaluate(tmp_path, script, [Sample("Go.", target="x")], banyan_solver())
    assert "OPENAI_API_KEY" in log.samples[0].output.completion and server.requests == []
