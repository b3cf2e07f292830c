"""`banyan web`."""

import asyncio
import errno
import html
import ipaddress
import os
import signal
import socket
import stat
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import click
from yarl import URL

from banyan.api.client import origin
from banyan.api.home import hidden_folder
from banyan.cli import base
from banyan.cli.base import ask, command, json_option, say, show, show_json
from banyan.core.commands import Describe
from banyan.core.errors import BanyanError, UsageError

_USUAL_PORT = 7420
_KEEP_DAEMON_S = 20


@command()
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help=f"Default: {_USUAL_PORT}, or else any free port.",
)
@click.option("--read-only", is_flag=True, help="Give links that can watch, and cannot act.")
@click.option("--no-browser", is_flag=True, help="Do not open a browser.")
@click.option("--no-open", is_flag=True, hidden=True)
@click.option(
    "--url", metavar="URL", help="The address that your proxy or tunnel gives it, if that is another."
)
@click.option(
    "--host",
    default="127.0.0.1",
    metavar="ADDRESS",
    help="Listen on this IP address. Beyond loopback, others on the network can read the traffic.",
)
@click.option(
    "--results",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    metavar="DIR",
    help="Also show the evaluations in this folder. Can be repeated.",
)
@json_option
async def web(
    port: int | None,
    read_only: bool,
    no_browser: bool,
    no_open: bool,
    url: str | None,
    host: str,
    results: Sequence[Path],
    as_json: bool,
) -> None:
    """Watch, steer and review runs in a browser.

    It prints a link that signs one browser in, and serves until you press Ctrl-C. Runs go on without it.
    """
    from banyan.web.access import Access, Grant
    from banyan.web.server import serving
    from banyan.web.visit import Site

    public, address = _public_address(url) if url else None, _ip_address(host)
    if address.is_unspecified and not public:
        raise UsageError(f"With --host {host}, say with --url which address browsers will use.")
    with _listen(address, port) as listener, hidden_folder() as hidden:
        own = URL.build(scheme="http", host=str(address), port=listener.getsockname()[1], path="/")
        local = [own.with_host(name) for name in ("127.0.0.1", "localhost")]
        access = Access([public or own, *local, *([] if address.is_unspecified else [own])])
        site = Site(base.link(), access, Path(origin().cwd), tuple(results))

        def new_link() -> str:
            return f"{public or own}#code={access.new_code(Grant(can_act=not read_only))}"

        def print_link() -> None:
            show_json({"url": new_link()}) if as_json else show(new_link())

        await ask(Describe(), object)
        async with serving(site, listener):
            _warn(address)
            print_link()
            more = " Press Enter for another." if _on_enter(print_link) else ""
            what = "one browser in, to watch only" if read_only else "one browser in"
            say(
                f"The link signs {what}, within an hour.{more} Ctrl-C closes the page's server, and runs go on."
            )
            if not (no_browser or no_open):
                _open_browser(new_link, Path(hidden))
            await _until_told_to_leave()


def _public_address(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if (
            url.scheme in ("http", "https")
            and url.host
            and not (url.query_string or url.fragment or url.user)
        ):
            return url.with_path(url.path.rstrip("/") + "/")
    raise UsageError(f"--url: {text!r} is not an address such as https://banyan.example.com.")


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if text == "localhost" else text)
    except ValueError:
        raise UsageError(f"--host: {text!r} is not an IP address. Give a name with --url.") from None


def _listen(address: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        return socket.create_server((str(address), _USUAL_PORT if port is None else port), family=family)
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return _listen(address, 0)
        reason = os.strerror(error.errno or 0)
        raise UsageError(
            f"Banyan cannot listen on {address}, port {port or _USUAL_PORT}: {reason}."
        ) from None


def _warn(address: ipaddress.IPv4Address | ipaddress.IPv6Address) -> None:
    if not address.is_loopback:
        say(
            f"Warning: listening on {address} without encryption. Whoever can read this network's traffic can "
            "take the token, and with it run commands as you. Prefer an SSH tunnel or an HTTPS proxy."
        )
    if stat.S_ISREG(os.fstat(1).st_mode):
        say("Warning: the link is going to a file. An agent that reads it before you use it can sign in.")


def _on_enter(action: Callable[[], None]) -> bool:
    """Returns whether there is a terminal to press Enter in."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(OSError):
            if os.read(0, 4096):
                return action()
        loop.remove_reader(0)

    if is_terminal := os.isatty(0):
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # In the background, reading must fail and not suspend.
        loop.add_reader(0, read)
    return is_terminal


def _open_browser(new_link: Callable[[], str], hidden: Path) -> None:
    """By way of a hidden file, since a cell can read every process's arguments."""
    if sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"))):
        page = hidden / "banyan.html"
        page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(new_link())}">')
        nowhere = subprocess.DEVNULL
        opener = [sys.executable, "-I", "-m", "webbrowser", "-t", page.as_uri()]
        subprocess.Popen(opener, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True)


async def _until_told_to_leave() -> None:
    """Meanwhile it keeps the daemon from leaving for want of clients, which a page would take for a shutdown."""
    told, link = asyncio.Event(), base.link()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, told.set)
    while not told.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(_KEEP_DAEMON_S):
                with suppress(BanyanError):
                    await link.peek(Describe(), object)
                await told.wait()
