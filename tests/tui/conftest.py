import asyncio
from contextlib import asynccontextmanager

import pytest
from textual import events

from banyan.core.commands import Origin, Wait
from banyan.store.home import Home
from banyan.tui.app import BanyanApp, Opening
from banyan.tui.link import Link


class Person:
    """Types without waiting between keys, and reads the screen."""

    def __init__(self, pilot):
        self.pilot, self.app, self.chat = pilot, pilot.app, pilot.app.chat

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    def press(self, *keys):
        for key in keys:
            self.app.post_message(events.Key({"/": "slash"}.get(key, key), key if len(key) == 1 else None))

    def send(self, text, key="enter"):
        self.press(*text, key)

    async def sees(self, *texts, without=()):
        def is_shown(screen):
            return all(text in screen for text in texts) and not any(text in screen for text in without)

        try:
            async with asyncio.timeout(60):
                while not is_shown(self.screen):
                    assert not self.app.crash
                    await asyncio.sleep(0.03)
        except TimeoutError:
            pytest.fail(f"Wanted {texts} without {without} in:\n{self.screen}")

    async def does(self, text, *texts, **options):
        self.send(text)
        await self.sees(*texts, **options)

    async def finishes(self, text, *texts):
        """A reply is on the screen before its session has settled."""
        await self.does(text, *texts)
        await self.chat.link.do(Wait(self.chat.session))

    def place_of(self, text):
        return next((row.index(text), y) for y, row in enumerate(self.screen.split("\n")) if text in row)


@pytest.fixture
def busy_cell():
    """Prints "at work" until the file `go` exists: a client misses what is printed before it watches."""
    return "import os, time\nwhile not os.path.exists('go'): print('at', 'work'); time.sleep(0.1)"


@pytest.fixture
def at_terminal(tmp_path, server):
    """Opens the interface on the socket of whatever runtime has the home."""

    @asynccontextmanager
    async def opened(place, *, size=(100, 30), has_model=True, **opening):
        model = {"BANYAN_BASE_URL": server.url, "BANYAN_MODEL": "scripted", "BANYAN_PRICE": "3,15"}
        env = place.env | {"BANYAN_REFINE_EVERY": "0"} | (model if has_model else {})
        app = BanyanApp(Link(Home(place.home), Origin(str(place.project), env)), Opening(**opening))
        async with app.run_test(size=size) as pilot:
            yield Person(pilot)

    return opened
