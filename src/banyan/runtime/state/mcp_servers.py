"""Which MCP servers a tree has, and their connections. A server starts when a cell first needs it."""

import asyncio
import hashlib
import importlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.text import listing
from banyan.runtime.setup.access import Access
from banyan.runtime.setup.config import project_folders, project_of
from banyan.runtime.setup.environment import Environment, is_secret
from banyan.runtime.setup.team import permissions
from banyan.store.config_folders import user_tool_folders
from banyan.store.home import Home, user_folder
from banyan.store.trust import is_trusted
from banyan.tools.mcp.config import PROJECT_FILE, PROJECT_FILES, USER_FILE, McpServer, ServersFile

if TYPE_CHECKING:
    from banyan.tools.mcp.connection import McpConnection

_ONLY_THE_USER = "Only the user can accept that, by passing --mcp-config again or starting a new run."


class ConfiguredServer(NamedTuple):
    server: McpServer
    file: Path
    project: Path
    folder: Path
    """Where it starts unless it says otherwise."""

    def filled_in(self, env: Mapping[str, str]) -> McpServer:
        return self.server.filled_in(env, self.project, self.folder)


def user_file(home: Home) -> Path:
    """It may hold tokens, so it is in the home, which no kernel can read."""
    return home.path / USER_FILE


def sign_ins_folder(home: Home) -> Path:
    return home.path / "mcp-sign-ins"


def other_tools_files(env: Mapping[str, str]) -> list[Path]:
    """The user's servers in Codex and in Claude Code."""
    claude, codex = user_tool_folders(env)
    paths = (
        codex / "config.toml",
        (claude if env.get("CLAUDE_CONFIG_DIR") else claude.parent) / ".claude.json",
    )
    return [path for path in paths if os.path.isfile(path)]


def project_file(cwd: Path, name: str = PROJECT_FILE) -> ServersFile | None:
    paths = (folder / name for folder in project_folders(cwd))
    return next((ServersFile.read(path) for path in paths if os.path.isfile(path)), None)


def project_files(cwd: Path, env: Mapping[str, str]) -> list[ServersFile]:
    found = (project_file(cwd, name) for name in PROJECT_FILES)
    return [file for file in found if file and file.path not in other_tools_files(env)]


def allows(only: Collection[str] | None, server: str, tool: str | None = None) -> bool:
    """Whether a session with these tools may call `tool`, or with None, any of the server's."""
    if only is None or "mcp" in only or f"mcp.{server}" in only:
        return True
    return f"mcp.{server}.{tool}" in only if tool else any(each.startswith(f"mcp.{server}.") for each in only)


class McpServers:
    def __init__(self) -> None:
        self.entries: dict[str, ConfiguredServer] = {}
        self.need_network: list[str] = []
        """The servers that `--no-network` has turned off."""
        self.pins: dict[str, str] = {}
        """The digest of each `--mcp-config` file, and of each script that the agent could change."""
        self.token_variables: set[str] = set()
        self.is_loaded = False
        self._access: Access | None = None
        self._warned: set[str] = set()
        self._running: dict[str, McpConnection] = {}
        self._ending: set[asyncio.Task[None]] = set()

    def load(self, access: Access, pins: Mapping[str, str], *, accept: bool = False) -> list[str]:
        """Read the files, and return the warnings that have not been given before.

        With `accept` a person vouches for the files as they are now, and one that is of no use raises UsageError.
        """
        warnings: list[str] = []
        # What has gone since it was pinned, such as an editor's temporary file, stays pinned and is a warning.
        new_pins = {path: each for path, each in pins.items() if not (accept and os.path.exists(path))}
        found: dict[str, ConfiguredServer] = {}
        for read in _sources(access, new_pins, warnings.append, may_pin=accept):
            try:
                found |= read()
            except UsageError as error:
                if accept:
                    raise
                warnings.append(str(error))
        if found:
            rules = permissions.load(access, lambda _: None)
            found = {name: _under_rules(name, each, rules) for name, each in found.items()}
        found = {name: each for name, each in found.items() if not each.server.disabled}
        cut = [name for name in found if access.settings.no_network and not found[name].server.offline]
        if cut:
            warnings.append(f'--no-network turns off MCP servers without "offline": true: {listing(cut)}.')
        entries = {name: each for name, each in found.items() if name not in cut}
        warnings += _exposure(entries, access, new_pins)

        for name in [name for name in self._running if entries.get(name) != self.entries[name]]:
            self._end(name)
        self.entries, self.pins, self.is_loaded = entries, new_pins, True
        self.need_network, self._access = cut, access
        self.token_variables = {name for each in found.values() for name in each.server.token_variables}
        new = [text for text in warnings if text not in self._warned]
        self._warned = set(warnings)
        return new

    def names(self, only: Collection[str] | None) -> list[str]:
        return [name for name in self.entries if allows(only, name)]

    def brief(self, only: Collection[str] | None) -> list[str]:
        if not (names := [f"mcp.{name}" for name in self.names(only)]):
            return []
        return [f"[MCP] Modules of tools to await: {listing(names, 50)}. help({names[0]}) lists one's tools."]

    async def connection(self, name: str, environment: Environment) -> "McpConnection":
        if name not in self._running:
            await asyncio.to_thread(importlib.import_module, "banyan.tools.mcp.connection")
        if name in self._running and self._running[name].is_over:
            self._end(name)
        if name not in self._running:
            try:
                self._running[name] = self._start(name, environment)
            except UsageError as error:
                raise UsageError(f"The MCP server {name} cannot start: {error}") from None
        return self._running[name]

    async def stop(self, names: Collection[str]) -> None:
        for name in self._running.keys() & names:
            self._end(name)
        if self._ending:
            await asyncio.wait(self._ending)

    async def aclose(self) -> None:
        await self.stop(list(self._running))

    def _start(self, name: str, environment: Environment) -> "McpConnection":
        from banyan.tools.mcp.connection import McpConnection

        if name not in self.entries or not (access := self._access):
            raise UsageError("the user has just removed it.")
        env = environment.variables
        server = self.entries[name].filled_in(env)
        for script in server.scripts():
            if str(script) in self.pins and self.pins[str(script)] != _digest(script):
                raise UsageError(f"{script} changed during the run. {_ONLY_THE_USER}")
        inherited = environment.for_kernel(())
        inherited = {key: value for key, value in inherited.items() if key not in self.token_variables}
        if "PATH" in inherited and not access.can_write(server.cwd):
            # In the project's active virtual environment, the agent could plant an `npx` or a `node`.
            folders = filter(os.path.isabs, inherited["PATH"].split(os.pathsep))
            inherited["PATH"] = os.pathsep.join(each for each in folders if not access.can_write(each))
        whole = replace(server, env=inherited | {"PWD": server.cwd} | server.env)
        return McpConnection(name, whole, server.secrets(is_secret), env, sign_ins_folder(access.home))

    def _end(self, name: str) -> None:
        task = asyncio.create_task(self._running.pop(name).aclose())
        self._ending.add(task)
        task.add_done_callback(self._ending.discard)


def _sources(
    access: Access, pins: dict[str, str], warn: Callable[[str], None], *, may_pin: bool
) -> Iterator[Callable[[], dict[str, ConfiguredServer]]]:
    """A reader for each file. A later one's server replaces an earlier one's of the same name."""
    cwd, settings = access.project, access.settings

    def entries_of(file: ServersFile, project: Path, folder: Path) -> dict[str, ConfiguredServer]:
        servers = file.servers(warn, Path(project_of(cwd)))
        return {
            name: ConfiguredServer(server, file.path, project, folder) for name, server in servers.items()
        }

    def of_user(path: Path) -> dict[str, ConfiguredServer]:
        # Launchers such as npx and `python -m` run what they find in their folder, so it is not the agent's.
        return entries_of(ServersFile.read(path), cwd, user_folder(access.env)) if path.exists() else {}

    def of_other_tool(path: Path) -> dict[str, ConfiguredServer]:
        try:
            entries = of_user(path)
        except UsageError as error:
            warn(str(error))
            return {}
        if entries and access.grant and access.can_write(path):  # A link into a repository of dotfiles.
            warn(f"Ignoring the MCP servers in {path}, which the agent can write. Pass it with --mcp-config.")
            return {}
        return entries

    def of_project(name: str) -> dict[str, ConfiguredServer]:
        file = project_file(cwd, name)
        if not file or str(file.path) in settings.mcp_config or file.path in other_tools_files(access.env):
            return {}
        if is_trusted(access.home, file.path, file.content):
            folder = file.path.parents[name.count("/")]
            return entries_of(file, folder, folder)
        if name == PROJECT_FILE or b"mcp_servers" in file.content:
            warn(f"Ignoring the MCP servers in {file.path}. Read the file, then run `banyan trust`.")
        return {}

    def given(path: str) -> dict[str, ConfiguredServer]:
        if path in pins and not os.path.exists(path):
            warn(f"The MCP servers in {path} are left out, because the file is gone.")
            return {}
        file = ServersFile.read(Path(path))
        digest = hashlib.sha256(file.content).hexdigest()
        if (pins.setdefault(path, digest) if may_pin else pins.get(path)) != digest:
            raise UsageError(f"Ignoring {path}, which changed during the run. {_ONLY_THE_USER}")
        faults: list[str] = []
        if not file.servers(faults.append) and faults:
            raise UsageError(" ".join(faults))
        return entries_of(file, cwd, cwd)

    if not settings.bare:
        yield from (partial(of_other_tool, path) for path in other_tools_files(access.env))
        yield partial(of_user, user_file(access.home))
        yield from (partial(of_project, name) for name in PROJECT_FILES)
    yield from (partial(given, path) for path in settings.mcp_config)


def _under_rules(name: str, entry: ConfiguredServer, rules: permissions.Permissions) -> ConfiguredServer:
    """With the deny and ask rules of Claude Code's settings."""

    def tools(listed: list[str]) -> tuple[str, ...]:
        return tuple(each.removeprefix(f"mcp.{name}.") for each in listed if each.startswith(f"mcp.{name}."))

    server, whole = entry.server, {"mcp", f"mcp.{name}"}
    always_asks = server.approval is True or not whole.isdisjoint(rules.asked_tools)
    asked = server.approval if isinstance(server.approval, tuple) else ()
    server = replace(
        server,
        disabled=server.disabled or not whole.isdisjoint(rules.denied_tools),
        disabled_tools=server.disabled_tools + tools(rules.denied_tools),
        approval=always_asks or asked + tools(rules.asked_tools),
    )
    return entry._replace(server=server)


def _exposure(entries: Mapping[str, ConfiguredServer], access: Access, pins: dict[str, str]) -> list[str]:
    """Warnings of what the agent could read or change. Pins the scripts among that."""
    if not entries or access.grant is None:
        return []
    exposed: list[str] = []
    readable: set[str] = set()
    for name, entry in entries.items():
        with suppress(UsageError):  # The file is hidden.
            if entry.server.secrets(is_secret):
                access.reader().require(entry.file)
                readable.add(str(entry.file))
        with suppress(UsageError):  # A variable is missing, so the server will not start.
            server = entry.filled_in(access.env)
            scripts = [each for each in server.scripts() if any(map(access.can_write, (each, each.parent)))]
            pins |= {str(each): _digest(each) for each in scripts if str(each) not in pins}
            if scripts or (server.command and access.can_write(server.cwd)):
                exposed.append(name)
    warnings = {
        f"The agent can write to the folder of the MCP server {listing(exposed)}, and so perhaps to code that "
        "runs outside the sandbox.": exposed,
        f"The agent can read the tokens in {listing(sorted(readable))}. Name variables there, as ${{NAME}}.": readable,
    }
    return [text for text, applies in warnings.items() if applies]


def _digest(path: Path) -> str:
    """Empty for what is not a readable file."""
    with suppress(OSError):
        if path.is_file():
            return hashlib.sha256(path.read_bytes()).hexdigest()
    return ""
