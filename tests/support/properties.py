"""What the property tests share. PROPERTY_SCALE=100 runs a hundred times the examples, from a fresh seed."""

import os
import tempfile
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from banyan.store.log import Log

SCALE = int(os.environ.get("PROPERTY_SCALE", "1"))


def examples(count):
    return settings(
        max_examples=count * SCALE,
        derandomize=SCALE == 1,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


integers = st.integers(-2, 30) | st.sampled_from([2**31, 2**63 - 1, 2**63, -(2**63) - 1, 10**30])
json_values = st.recursive(
    st.none()
    | st.booleans()
    | integers
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def mostly(usual, odd=json_values):
    """Deep faults are reached only if most of what is around them is right."""
    return st.integers(0, 7).flatmap(lambda roll: odd if roll == 7 else usual)


def cut(data, places):
    places = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in pairwise(places)]


@contextmanager
def empty_log():
    with tempfile.TemporaryDirectory() as folder, closing(Log(Path(folder, "log.db"))) as log:
        yield log
