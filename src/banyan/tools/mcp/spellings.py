"""An entry of another program's file, with our keys."""

from typing import Any

_KEYS = {
    **dict.fromkeys(("httpUrl", "serverUrl", "uri"), "url"),  # Gemini, Windsurf, Goose
    **dict.fromkeys(("environment", "envs"), "env"),
    **dict.fromkeys(("includeTools", "enabled_tools"), "enabledTools"),
    **dict.fromkeys(("excludeTools", "disabled_tools"), "disabledTools"),
    **dict.fromkeys(("transport", "transportType"), "type"),
    "cmd": "command",
    "http_headers": "headers",
    "bearer_token_env_var": "bearerTokenEnvVar",
    "startup_timeout_sec": "startTimeout",
    "tool_timeout_sec": "callTimeout",
}
_TYPES = {"local": "stdio", "remote": "http"}


def respelled(entry: dict[str, Any]) -> dict[str, Any]:
    """A value of the wrong type is left for the caller to refuse."""
    values = {key: value for key, value in entry.items() if value is not None}
    for nested in ("transport", "command"):  # Continue and Zed put the launch in an object of its own.
        if isinstance(values.get(nested), dict):
            inner = dict(values.pop(nested))
            values |= {
                "command" if key == "path" else key: value
                for key, value in inner.items()
                if value is not None
            }
    values = {_KEYS[key]: value for key, value in values.items() if key in _KEYS} | values
    words, args = values.get("command"), values.get("args", [])
    if isinstance(words, list) and words and isinstance(args, list):
        values |= {"command": words[0], "args": [*words[1:], *args]}
    if isinstance(kind := values.get("type"), str):
        values["type"] = _TYPES.get(kind.lower(), kind)
    if values.get("enabled") is False:
        values["disabled"] = True
    if isinstance(milliseconds := values.get("startup_timeout_ms"), int):
        values.setdefault("startTimeout", milliseconds / 1000)

    tools = values.get("tools")
    if isinstance(tools, list) and "*" not in tools:  # Copilot
        values.setdefault("enabledTools", tools)
    if values.get("default_tools_approval_mode") == "prompt":  # Codex, as are the next three.
        values.setdefault("approval", True)
    if isinstance(tools, dict):
        asked = [
            name
            for name, each in tools.items()
            if isinstance(each, dict) and each.get("approval_mode") == "prompt"
        ]
        values.setdefault("approval", asked or False)
    env, headers = values.get("env", {}), values.get("headers", {})
    if isinstance(names := values.get("env_vars"), list) and isinstance(env, dict):
        values["env"] = {name: f"${{{name}:-}}" for name in names if isinstance(name, str)} | env
    if isinstance(named := values.get("env_http_headers"), dict) and isinstance(headers, dict):
        values["headers"] = {header: f"${{{name}}}" for header, name in named.items()} | headers
    oauth = values["oauth"] if isinstance(values.get("oauth"), dict) else {}
    scopes = oauth.get("scopes") or oauth.get("scope") or values.get("scopes")
    values["oauth"] = {
        "clientId": oauth.get("clientId") or oauth.get("client_id") or "",
        "callbackPort": oauth.get("callbackPort") or 0,
        "scopes": scopes.split() if isinstance(scopes, str) else scopes,
    }
    return values
