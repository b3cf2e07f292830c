"""Bring weights into the cache. The file appears whole or not at all, and only one process fetches it."""

import fcntl
import io
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import tqdm

from banyan.core.errors import UsageError
from banyan.models.embedded.convert import convert
from banyan.models.embedded.weights import (
    DEFAULT_SOURCE_REPO,
    DownloadRefused,
    Weights,
    describe_download,
)

Notify = Callable[[str], None]

_DEFAULT_FILE = "SmolLM3-Q4_K_M.gguf"
_SOURCE_FILES = (
    "config.json",
    "tokenizer.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
)
_PREFERRED_QUANTIZATIONS = ("q4_k_m", "q4_0", "q4", "q5", "q8")
_HUB_ERRORS = (
    httpx2.HTTPError,
    errors.EntryNotFoundError,
    errors.FileMetadataError,
    errors.OfflineModeIsEnabled,
    errors.XetDownloadError,
)


def fetch(weights: Weights, notify: Notify) -> None:
    """Make `weights.path` exist, or raise UsageError."""
    target = Path(weights.path)
    staging = target.with_suffix(".partial")
    try:
        staging.parent.mkdir(parents=True, exist_ok=True)
        with open(target.with_suffix(".lock"), "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                notify("Waiting for another process that is fetching the same model")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if weights.cached:
                return
            notify(describe_download(weights))
            staging.mkdir(exist_ok=True)
            with _obtain(weights, staging, notify).open("rb") as file:
                os.fsync(file.fileno())
                os.replace(file.name, target)
            shutil.rmtree(staging)
    except _HUB_ERRORS as error:
        raise DownloadRefused(
            f"Could not download {weights.name or 'the embedded model'} from Hugging Face: "
            f"{' '.join(str(error).split())[:300]}\n"
            "Check the name and the network, or give a file with --model local:FILE.gguf."
        ) from error
    except OSError as error:
        raise UsageError(
            f"Could not store the model in {target.parent}: {error}. "
            "Make room there, or set BANYAN_CACHE to another folder."
        ) from error


def _obtain(weights: Weights, staging: Path, notify: Notify) -> Path:
    assert weights.repo is not None
    if not weights.is_default:
        file = weights.file or choose_file(weights.repo, huggingface_hub.list_repo_files(weights.repo))
        return _download(weights.repo, file, staging, notify)
    try:
        return _download(weights.repo, _DEFAULT_FILE, staging, notify)
    except _HUB_ERRORS:
        notify(f"The ready file is not available; converting {DEFAULT_SOURCE_REPO} instead")
    # These go to Hugging Face's own cache, where other tools may already have put them.
    sources = [_download(DEFAULT_SOURCE_REPO, file, None, notify) for file in _SOURCE_FILES]
    converted = staging / "converted.gguf"
    convert(sources[0].parent, converted, _by_tenths("Converting to 4 bits", notify))
    return converted


def choose_file(repo: str, files: list[str]) -> str:
    """The best whole GGUF model among a repository's files."""
    models = sorted(f for f in files if f.endswith(".gguf") and not re.search(r"mmproj|-\d+-of-\d+\.", f))
    if not models:
        raise UsageError(
            f"{repo} has no single-file GGUF model. Look for a repository named like {repo}-GGUF."
        )
    return next((f for kind in _PREFERRED_QUANTIZATIONS for f in models if kind in f.lower()), models[0])


def _download(repo: str, file: str, folder: Path | None, notify: Notify) -> Path:
    report = _by_tenths(f"Downloading {file}", notify)

    class Progress(tqdm):
        def __init__(self, **options: Any) -> None:
            options |= {"file": io.StringIO(), "disable": False}
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def display(self, *_: Any, **__: Any) -> None:
            if self.total:
                report(self.n, self.total)

    return Path(huggingface_hub.hf_hub_download(repo, file, local_dir=folder, tqdm_class=Progress))


def _by_tenths(label: str, notify: Notify) -> Callable[[int, int], None]:
    reported = -1

    def report(done: int, total: int) -> None:
        nonlocal reported
        if (tenths := int(10 * done / total)) > reported:
            reported = tenths
            notify(f"{label}: {10 * tenths}%")

    return report
