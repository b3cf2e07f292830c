"""Results written in each format must open whole, for ever. Never regenerate a fixture."""

from pathlib import Path

import pytest

from banyan.evals.folder import read
from banyan.evals.reports import summary
from banyan.evals.results import RESULTS_FORMAT


@pytest.mark.parametrize("version", range(1, RESULTS_FORMAT + 1))
def test_results_of_each_format_open_whole(version):
    folder = Path(__file__).with_name("fixtures") / f"results-{version}"
    manifest, attempts = read(folder)
    assert (manifest.arms, len(attempts)) == (("repl", "plain"), 16)
    assert sum(each.spent["root"].output_tokens for each in attempts) == 2904
    assert "0.631 to 1.000" in summary(folder)
