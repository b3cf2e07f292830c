import copy
import json

import pytest

from support.atif import problem
from support.trees import exported, winding


@pytest.fixture
def validator(monkeypatch):
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    from harbor.utils.trajectory_validator import TrajectoryValidator

    return TrajectoryValidator()


def damaged(value, path=()):
    """Each way to take one key out of an object, or to add an unknown one."""
    if isinstance(value, dict):
        yield path, "unknown"
        for key, item in value.items():
            yield path, key
            yield from damaged(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value[:4]):
            yield from damaged(item, (*path, index))


async def test_harbor_accepts_our_export_and_refuses_what_our_validator_refuses(lab, validator, tmp_path):
    run = await winding(lab, price=(2, 10))
    path = tmp_path / "trajectory.json"
    path.write_bytes(exported("atif", run.events, reward=1.0))
    assert validator.validate(path), validator.errors

    document, verdicts = json.loads(path.read_bytes()), []
    for place, key in damaged(document):
        changed = holder = copy.deepcopy(document)
        for part in place:
            holder = holder[part]
        holder.pop(key) if key in holder else holder.update({key: 1})
        verdicts.append(validator.validate(changed))
        assert (problem(changed) is None) == verdicts[-1], (place, key)
    assert verdicts.count(False) > 20
