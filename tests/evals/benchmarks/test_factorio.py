"""The rest is in tests/counterparts/factorio."""

import importlib.util

import pytest

from banyan.core.errors import UsageError
from banyan.evals.benchmarks.factorio import Factorio


@pytest.mark.skipif(bool(importlib.util.find_spec("fle")), reason="the package is installed")
def test_a_missing_package_and_a_bad_address():
    with pytest.raises(UsageError, match=r"banyan-agent\[factorio\]"):
        Factorio().tasks()
    with pytest.raises(UsageError, match="HOST:PORT"):
        Factorio(servers="27000")
