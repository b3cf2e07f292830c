"""Files of `mcpServers` JSON, and what one entry says once its variables are filled in."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from banyan.core.errors import UsageError
from banyan.core.units import parse_duration
from banyan.guest.crossing import server_name
from banyan.guest.text import NotTextError, decode, unix_lines
from banyan.tools.mcp.spellings import respelled

PROJECT_FILE = ".mcp.json"
PROJECT_FILES = (".codex/config.toml", PROJECT_FILE)
USER_FILE = "mcp.json"

_VARIABLE = re.compile(r"(?:\$\{(?:env:)?|\{env:)(\w+)(?::-([^}]*))?\}")
_TYPES = {"stdio": "stdio", "http": "http", "streamablehttp": "http", "sse": "sse"}
_TOP_KEYS = ("mcpServers", "servers", "mcp_servers", "context_servers", "mcp")
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar")
_SECRET_HEADER = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)


class OAuth(Struct, frozen=True, rename="camel"):
    client_id: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    scopes: tuple[str, ...] | None = None


class McpServer(Struct, frozen=True, kw_only=True, rename="camel"):
    """One entry. Keys that only other programs know are ignored."""

    type: str = ""
    command: str = ""
    args: tuple[str, ...] = ()
    cwd: str = ""
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    bearer_token_env_var: str = ""
    oauth: OAuth = OAuth()
    enabled_tools: tuple[str, ...] | None = None
    disabled_tools: tuple[str, ...] = ()
    disabled: bool = False
    approval: bool | tuple[str, ...] = False
    offline: bool = False
    start_timeout: float = 30
    call_timeout: float = 300

    @classmethod
    def parse(cls, entry: object) -> "McpServer":
        if not isinstance(entry, dict):
            raise UsageError('expected an object such as {"command": "uvx", "args": ["mcp-server-time"]}.')
        values = {key: _as_words(key, value) for key, value in respelled(entry).items()}
        for key in values.keys() & {"startTimeout", "callTimeout"}:
            if (seconds := parse_duration(values[key])) <= 0:
                raise UsageError(f"{key} must be more than 0.")
            values[key] = seconds
        try:
            server = msgspec.convert(values, cls)
        except msgspec.ValidationError as error:
            raise UsageError(f"{error}.".replace("`$.", "`")) from None
        if server.disabled and not (server.command or server.url):  # It turns off another file's server.
            return server
        if bool(server.command) == bool(server.url):
            raise UsageError("give either `command` or `url`.")
        kind = _TYPES.get(re.sub("[-_]", "", server.type.lower()) or ("http" if server.url else "stdio"))
        if kind is None or (kind == "stdio") != bool(server.command):
            raise UsageError(
                f"the type is stdio with `command`, or http or sse with `url`, not {server.type!r}."
            )
        if server.url and not server.url.lower().startswith(("http://", "https://", "${", "{env:")):
            raise UsageError("`url` must start with http:// or https://.")
        if not re.fullmatch(r"(?:[A-Za-z_]\w*)?", server.bearer_token_env_var):
            raise UsageError("`bearerTokenEnvVar` is the name of a variable, such as GITHUB_TOKEN.")
        return replace(server, type=kind)

    def offers(self, tool: str) -> bool:
        return tool not in self.disabled_tools and (self.enabled_tools is None or tool in self.enabled_tools)

    def needs_approval(self, tool: str) -> bool:
        return self.approval if isinstance(self.approval, bool) else tool in self.approval

    @property
    def may_sign_in(self) -> bool:
        """Whether it is remote, and has been given no token of its own."""
        return (
            bool(self.url)
            and not self.bearer_token_env_var
            and "authorization" not in map(str.lower, self.headers)
        )

    @property
    def _credentials(self) -> list[str]:
        return [value for name, value in self.headers.items() if _SECRET_HEADER.search(name)]

    @property
    def token_variables(self) -> set[str]:
        """The variables whose values it is sent as credentials."""
        named = {match[1] for value in self._credentials for match in _VARIABLE.finditer(value)}
        return (named | {self.bearer_token_env_var}) - {""}

    def filled_in(self, env: Mapping[str, str], project: Path, folder: Path) -> "McpServer":
        """With `${NAME}` replaced, the token in a header, and an absolute `cwd`, which is `folder` by default."""
        variables = {**env, **dict.fromkeys(("workspaceFolder", "CLAUDE_PROJECT_DIR"), str(project))}

        def value_of(name: str, default: str | None = None) -> str:
            if (value := variables.get(name) or default) is None:
                raise UsageError(f"it needs the variable {name}, which was not set when this run started.")
            return value

        def fill(text: str) -> str:
            is_in_home = text.split("/")[0] == "~" and "HOME" in env
            text = "${HOME}" + text[1:] if is_in_home else text
            return _VARIABLE.sub(lambda match: value_of(*match.groups()), text)

        headers = {name: fill(value).strip() for name, value in self.headers.items()}
        if self.bearer_token_env_var:
            headers["Authorization"] = f"Bearer {value_of(self.bearer_token_env_var).strip()}"
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise UsageError(f"its header {name} holds a character that no header can. Copy it again.")
        return replace(
            self,
            command=fill(self.command),
            args=tuple(map(fill, self.args)),
            cwd=os.path.normpath(project / fill(self.cwd) if self.cwd else folder),
            env={name: fill(value) for name, value in self.env.items()},
            url=fill(self.url),
            headers=headers,
        )

    def scripts(self) -> list[Path]:
        """The files of code that a filled-in command line names."""
        words = [self.command] if "/" in self.command else []
        words += [each for each in self.args if each.endswith(_SCRIPTS)]
        return [Path(os.path.normpath(Path(self.cwd, word))) for word in words]

    def secrets(self, is_secret: Callable[[str], bool], shortest: int = 8) -> list[str]:
        """What in the entry may be a token, longest first. `is_secret` judges the name of a variable or flag."""
        named = [*self.env.items(), *zip(self.args, self.args[1:], strict=False)]
        named += [each.partition("=")[::2] for each in self.args]
        found = [value.rpartition(" ")[2] for value in self._credentials]
        for address in (self.url, *self.args, *self.env.values()):
            with suppress(ValueError):
                parts = urlsplit(address)
                found.append(parts.password or "")
                named += parse_qsl(parts.query)
        found += [
            value
            for name, value in named
            if is_secret(name.lstrip("-").replace("-", "_")) and value[:1] not in "/~"
        ]
        kept = {each for each in found if len(each) >= shortest and not _VARIABLE.search(each)}
        return sorted(kept, key=len, reverse=True)


def repl_name(tool: str) -> str:
    """Claude Code's `mcp__SERVER__TOOL` as `mcp.SERVER.TOOL`. Empty for any other tool."""
    if not tool.startswith("mcp__"):
        return ""
    server, _, name = tool.removeprefix("mcp__").partition("__")
    return (
        "mcp" if server == "*" else f"mcp.{server_name(server)}" + ("" if name in ("", "*") else f".{name}")
    )


class ServersFile(NamedTuple):
    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "ServersFile":
        try:
            if path.exists() and not path.is_file():  # A pipe would block.
                raise UsageError(f"The MCP servers in {path} cannot be read: it is not a file.")
            return cls(path, path.read_bytes())
        except OSError as error:
            raise UsageError(f"The MCP servers in {path} cannot be read: {error.strerror}.") from None

    def document(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The whole of the file, and the object in it that holds the entries."""
        import tomllib

        is_toml = self.path.suffix == ".toml"
        try:
            text = unix_lines(decode(self.content).text)
            whole = tomllib.loads(text) if is_toml else json.loads(text.strip() or "{}")
        except (NotTextError, ValueError) as error:
            raise UsageError(f"{self.path} is not valid {'TOML' if is_toml else 'JSON'}: {error}.") from None
        if is_toml or self.path.name == ".claude.json":  # These hold other settings too, and maybe no server.
            key = "mcp_servers" if is_toml else "mcpServers"
            whole = {key: {}} | whole if isinstance(whole, dict) else whole
        if whole == {}:
            whole = {"mcpServers": {}}
        entries = (
            next((whole[key] for key in _TOP_KEYS if key in whole), None) if isinstance(whole, dict) else None
        )
        if not isinstance(entries, dict):
            raise UsageError(f'{self.path} must have the form {{"mcpServers": {{"NAME": {{...}}}}}}.')
        return whole, entries

    def servers(self, warn: Callable[[str], None], project: Path | None = None) -> dict[str, McpServer]:
        """By their names in the REPL. A bad entry is left out with a warning.

        Claude Code's file also has servers that start in one `project`, and a list of those that are off there.
        """
        found: dict[str, McpServer] = {}
        whole, entries = self.document()
        with suppress(LookupError, TypeError, AttributeError):
            own = whole["projects"][str(project)]
            entries = entries | {
                name: {"cwd": "."} | each if isinstance(each, dict) else each
                for name, each in own.get("mcpServers", {}).items()
            }
            entries = {
                name: each for name, each in entries.items() if name not in own.get("disabledMcpServers", ())
            }
        for name, entry in entries.items():
            try:
                if server_name(name) in found:
                    raise UsageError(f"another is also named {server_name(name)} in the REPL.")
                found[server_name(name)] = McpServer.parse(entry)
            except UsageError as error:
                warn(f"The MCP server {name!r} in {self.path} was left out: {error}")
        return found


def _as_words(key: str, value: Any) -> Any:
    """People write ports and switches without quotes."""

    def word(item: Any) -> Any:
        return json.dumps(item) if isinstance(item, int | float) else item

    if key == "args" and isinstance(value, list):
        return list(map(word, value))
    if key in ("env", "headers") and isinstance(value, dict):
        return {name: word(item) for name, item in value.items()}
    return value
