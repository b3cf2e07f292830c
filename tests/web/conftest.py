"""The tests of a file share one daemon, one `banyan web` and one browser. Each has a project of its own."""

import itertools
import json

import aiohttp
import pytest
import pytest_asyncio

import banyan
from support.browser import chromium, watched
from support.lab import Cli, roles
from support.model_server import ModelServer


class Web:
    def __init__(self, cli, *flags):
        self.process = cli.spawn("web", "--json", "--no-browser", "--port", "0", *flags)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.link = json.loads(line)["url"]
        self.url, _, self.code = self.link.partition("#code=")
        self.token = None

    async def request(self, method, path, body=None, token=..., headers=None):
        """The status and the JSON of the answer."""
        token = self.token if token is ... else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        async with aiohttp.request(method, f"{self.url}api/{path}", json=body, headers=headers) as response:
            assert not [name for name in response.headers if name.lower().startswith("access-control")]
            return response.status, await response.json(
                content_type=None
            ) if response.content_type == "application/json" else None

    async def trade(self, code):
        return (await self.request("POST", "sign-in", {"code": code}))[1].get("value")

    async def new_code(self, read_only=False):
        self.token = self.token or await self.trade(self.code)
        return (await self.request("POST", "codes", {"read_only": read_only}))[1]["value"]


class World:
    def __init__(self, cli):
        self.cli, self.web, self.client = cli, Web(cli), banyan.connect(cli.home)
        self.project, self._scripts, self._numbers = None, {}, itertools.count()

    def new_project(self):
        self.project = self.cli.root / f"project-{next(self._numbers)}"
        self.project.mkdir()

    def script(self, **scripts):
        """For the agents whose tasks begin with these words."""
        self._scripts |= scripts
        self.cli.server.script = roles(**self._scripts)

    async def start(self, name, script, task="", **options):
        self.script(**{name: script})
        return await self.client.start(
            f"{name} {task}", name=name, cwd=self.project, env=self.cli.env, **options
        )

    async def run(self, *arguments, **options):
        session = await self.start(*arguments, **options)
        await session.wait()
        return session

    def another_web(self, *flags):
        return Web(self.cli, *flags)


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with ModelServer() as server:
        cli = Cli(tmp_path_factory.mktemp("web"), server)
        try:
            world = World(cli)
            yield world
            world.web.process.terminate()
            assert b"Traceback" not in world.web.process.communicate()[1]
            assert world.web.process.returncode == 0
        finally:
            cli.close()


@pytest.fixture
def world(shared_world):
    shared_world.new_project()
    return shared_world


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="module")
async def page(world, browser):
    """Signed in, at the list of runs."""
    async with watched(browser, world.web.url) as page:
        await page.goto(f"{world.web.url}#code={await world.web.new_code()}")
        await page.get_by_role("heading", name="Runs", exact=True).wait_for()
        yield page
