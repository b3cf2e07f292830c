"""Where people keep instructions, skills and templates for agents: ours, and those of other harnesses."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from banyan.store.home import user_config_folder, user_folder


def settings_folders(folders: Iterable[Path], env: Mapping[str, str]) -> list[Path]:
    """Where a project and its user keep files for agents, given the project's folders, nearest first."""
    user = user_folder(env)
    nearby = [folder / name for folder in folders for name in (".banyan", ".prime/agent", ".agents")]
    return [*nearby, user_config_folder(env), user / ".prime/agent", user / ".agents"]


def tool_folders(folders: Iterable[Path]) -> list[Path]:
    """Where Claude Code and Codex keep a project's files."""
    return [folder / name for folder in folders for name in (".claude", ".codex")]


def user_tool_folders(env: Mapping[str, str]) -> tuple[Path, Path]:
    """Claude Code's and Codex's own folders. They hold credentials too, so the sandbox hides them."""
    user = user_folder(env)
    claude, codex = env.get("CLAUDE_CONFIG_DIR"), env.get("CODEX_HOME")
    return Path(claude or user / ".claude"), Path(codex or user / ".codex")


def all_folders(folders: Sequence[Path], env: Mapping[str, str]) -> list[Path]:
    """Ours and those tools'. The project's come before the user's."""
    of_user = [*settings_folders((), env), *user_tool_folders(env)]
    nearby = [*settings_folders(folders, env), *tool_folders(folders)]
    return [*(folder for folder in nearby if folder not in of_user), *of_user]
