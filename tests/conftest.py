import logging
import re
import shutil
import signal

import pytest

from banyan.store.home import Home
from support.lab import Cli, Lab
from support.machines import PIPED, forget
from support.model_server import ModelServer

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# They take over half of the suite's time, so `scripts/test` leaves them to `scripts/test -m heavy`.
_HEAVY = re.compile(
    r"""web/|exports/test_page  # Chromium
    |tools/test_mcp|cli/test_editors|tui/test_terminal  # other programs' protocols
    |cli/test_(notify|scripts)|runtime/test_(worktrees|machines)  # shells, git's worktrees and other machines
    |cli/test_(crashes|power_cuts|trouble|daemon)|properties/|runtime/test_large_values  # kills, damage and stress
    |evals/test_(learn|studies|rescoring|task_sources|more_compute|runner)\.py|cli/test_lessons  # whole studies
    |evals/benchmarks/test_(text_cases|maze|pmpp|workspaces)  # official scorers, engines and compilers
    |test_(docs_)?examples  # the manual's programs
    """,
    re.VERBOSE,
)


def pytest_itemcollected(item):
    if _HEAVY.match(item.nodeid.removeprefix("tests/")):
        item.add_marker("heavy")


def pytest_addoption(parser):
    parser.addoption("--piped", action="store_true", help="run kernels and trees on a machine behind a pipe")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_machines") and not metafunc.config.option.piped:
        metafunc.parametrize("piped", [False, True], ids=["at_home", "piped"])


@pytest.fixture
def piped(pytestconfig):
    return pytestconfig.option.piped


def pytest_runtest_setup(item):
    if item.config.option.piped and (mark := item.get_closest_marker("at_home")):
        pytest.skip(mark.args[0])


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server
    assert server.violations == []


@pytest.fixture
async def lab(tmp_path, server, caplog, piped):
    lab = Lab(tmp_path, server)
    if piped:
        lab.env["BANYAN_MACHINE"] = PIPED
    await lab.open()
    yield lab
    await lab.close()
    forget(lab.home)
    shutil.rmtree(Home(lab.home).temporary, ignore_errors=True)
    assert [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR] == []


@pytest.fixture
def cli(tmp_path, server):
    cli = Cli(tmp_path, server)
    yield cli
    cli.close()
    forget(cli.home)
    log = cli.home / "daemon.log"
    assert "Traceback" not in (log.read_text() if log.exists() else "")
