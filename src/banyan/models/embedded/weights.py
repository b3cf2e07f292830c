"""Which weights a name means, and where they are kept."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from banyan.core.errors import UsageError

DEFAULT_REPO = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_SOURCE_REPO = "HuggingFaceTB/SmolLM3-3B"

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.gguf))?")


class DownloadRefused(UsageError):
    """The weights are not cached, and the hub would not or could not serve them."""


class Weights(Struct, frozen=True):
    name: str
    """What follows `local:`. Empty for the default model."""
    path: str
    repo: str | None = None
    """Where to get the file if it is not at `path`."""
    file: str | None = None

    @property
    def is_default(self) -> bool:
        return self.repo == DEFAULT_REPO and self.file is None

    @property
    def cached(self) -> bool:
        return os.path.isfile(self.path)


def locate(name: str, env: Mapping[str, str]) -> Weights:
    """Resolve "", a file, OWNER/REPO or OWNER/REPO/FILE.gguf, without touching the network."""
    folder = Path(env.get("PWD", ""))
    file = (folder / os.path.expanduser(name)).absolute()
    if name and file.is_file():
        return Weights(str(file), str(file))
    hub = _HUB_NAME.fullmatch(name or DEFAULT_REPO)
    if hub is None or hub["repo"].endswith(".gguf"):
        raise UsageError(
            f"There is no model file {str(file)!r}. After `local:`, give the path of a GGUF file, "
            "or a Hugging Face name as OWNER/REPO or OWNER/REPO/FILE.gguf."
        )
    import platformdirs

    cache = folder / os.path.expanduser(env.get("BANYAN_CACHE") or platformdirs.user_cache_dir("banyan"))
    stem = hub[0].removesuffix(".gguf").replace("/", "--")
    return Weights(name, str(cache.absolute() / "models" / f"{stem}.gguf"), hub["repo"], hub["file"])


def describe_download(weights: Weights) -> str:
    folder = os.path.dirname(weights.path)
    if weights.is_default:
        return (
            f"The embedded model, SmolLM3-3B, will be downloaded from Hugging Face into {folder}: 1.9 GB, "
            "or 6.2 GB to convert once if the ready file is not available."
        )
    return (
        f"{weights.name} will be downloaded from Hugging Face into {folder}: "
        "about 0.6 GB for each billion parameters at 4 bits."
    )
