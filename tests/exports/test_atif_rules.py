"""Our validator refuses a trajectory that breaks any one rule of ATIF."""

import pytest

from support.atif import problem

CALL = {"tool_call_id": "a", "function_name": "f", "arguments": {}}


def trajectory(step=None, **fields):
    first = {"step_id": 1, "source": "agent", "message": "Hi.", "tool_calls": [CALL]}
    return {"agent": {"name": "ours", "version": "1"}, "steps": [first | (step or {})]} | fields


def observed(**result):
    return trajectory({"observation": {"results": [result]}})


def test_a_small_trajectory_is_valid():
    assert problem(observed(source_call_id="a")) is None
    assert problem(trajectory(subagent_trajectories=[trajectory(trajectory_id="child")])) is None


@pytest.mark.parametrize(
    ("document", "told"),
    [
        (trajectory(steps=[]), "needs a step"),
        (trajectory(schema_version="ATIF-v2.0"), "schema_version"),
        (trajectory(colour="red"), "unknown field"),
        (trajectory(subagent_trajectories=[trajectory()]), "trajectory_id of its own"),
        (trajectory({"step_id": 2}), "count up from 1"),
        (trajectory({"timestamp": "noon"}), "isoformat"),
        (trajectory({"source": "user"}), "Only an agent's step may have tool_calls"),
        (trajectory({"llm_call_count": 0, "metrics": {}}), "without a model call"),
        (trajectory({"message": [{"type": "image", "text": "Hi."}]}), "type must fit"),
        (observed(source_call_id="b"), "no call 'b'"),
        (observed(subagent_trajectory_ref=[{"session_id": "s"}]), "A reference needs"),
    ],
)
def test_a_broken_rule_is_named(document, told):
    assert told in problem(document)
