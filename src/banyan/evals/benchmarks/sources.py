"""Published data sets: their files, from Hugging Face or a local copy, and their rows, one at a time."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TextIO

from banyan.core.errors import UsageError
from banyan.core.text import listing, one_line
from banyan.evals.benchmark import Benchmark, Grader, Score, Task
from banyan.evals.benchmarks.needs import require
from banyan.guest.text import read_text

Row = Mapping[str, Any]

_CHUNK_CHARS = 1 << 20


class PublishedBenchmark(Benchmark):
    """A benchmark whose items are the rows of a data set on Hugging Face."""

    repo: ClassVar[str]
    gold_field: ClassVar[str] = "answer"
    """A saved reply without this field names its item instead."""

    def __init__(self, data: Path | None = None, revision: str | None = None) -> None:
        super().__init__(data)
        self.revision = revision
        self._opened: set[Path] = set()
        self._unreachable: str | None = None

    def files(self, *patterns: str) -> list[Path]:
        """The files whose paths end like the first of these globs that any does. `data` may name one file."""
        if self.data and self.data.is_file():
            self._opened.add(self.data.resolve())
            return [self.data]
        return self.files_of(self.repo, self.revision, patterns)

    def files_of(self, repo: str, revision: str | None, patterns: Sequence[str]) -> list[Path]:
        if self.data and not self.data.is_dir():
            raise UsageError(f"{self.data} is not a folder. It should hold a copy of {repo}.")
        if self._unreachable:  # Each saved reply would wait for the network again.
            raise UsageError(self._unreachable)
        try:
            root = self.data or _download(repo, revision, patterns)
        except UsageError as error:
            self._unreachable = str(error)
            raise
        present = sorted(_walk(root := root.absolute()))
        # Among copies of several data sets, the folder with this one's name.
        name = repo.partition("/")[2].lower()
        present = [
            path for path in present if name in map(str.lower, path.relative_to(root).parts[:-1])
        ] or present
        for pattern in patterns:
            if found := {path.resolve(): path for path in present if _ends_like(path, pattern)}:
                self._opened.update(found)
                return list(found.values())
        where = f"{self.data}, which should be a copy of {repo}," if self.data else repo
        raise UsageError(f"{where} has no file like {' or '.join(patterns)}.")

    def text_nearby(self, *names: str) -> str | None:
        """The text of the first of these files that is in a local copy, or up to two folders above it."""
        if not self.data:
            return None
        folder = Path(os.path.abspath(self.data if self.data.is_dir() else self.data.parent))
        paths = (above / name for above in (folder, *folder.parents[:2]) for name in names)
        return next((read_text(path) for path in paths if path.is_file()), None)

    def secrets(self) -> Iterable[Path]:
        from huggingface_hub import constants

        # Whole caches: the hub's shares blobs between repositories, and an earlier download holds answers too.
        unpacked = os.environ.get("HF_DATASETS_CACHE") or Path(constants.HF_HOME, "datasets")
        caches = (constants.HF_HUB_CACHE, constants.HF_XET_CACHE, unpacked)
        folders = [path.resolve() for path in (*super().secrets(), *map(Path, caches)) if path.exists()]
        linked = [path for path in sorted(self._opened) if not any(map(path.is_relative_to, folders))]
        return folders + linked

    async def score_saved(self, row: Row, grader: Grader) -> Score:
        return await super().score_saved(self.completed(row), grader)

    @cached_property
    def _golds(self) -> dict[str, Row]:
        return {task.id: task.gold for task in self.tasks()}

    def completed(self, row: Row) -> Row:
        """A saved row as it is if it holds its gold, or else with the gold of the item that it names."""
        if self.gold_field in row:
            return row
        if (name := row.get("_id", row.get("id"))) is None:
            raise UsageError(f"A saved reply needs {self.gold_field!r}, or 'id' to name its item.")
        if str(name) not in self._golds:
            raise UsageError(f"{self.data or self.repo} has no item {name!r}.")
        return {**self._golds[str(name)], **row}


def some(tasks: Iterable[Task], wanted: str) -> Iterator[Task]:
    """These tasks, or a UsageError if a selection left none."""
    empty = True
    for task in tasks:
        empty = False
        yield task
    if empty:
        raise UsageError(f"The data has no {wanted}.")


def decoded(value: Any) -> Any:
    """A nested field, which a Parquet export may hold as JSON text."""
    return json.loads(value) if isinstance(value, str) else value


def read_rows(
    paths: Iterable[Path], fields: Sequence[str], optional: Sequence[str] = (), where: Row | None = None
) -> Iterator[Row]:
    """The given fields of the rows of Parquet, JSON Lines or JSON files that have the values in `where`."""
    where = where or {}
    needed = list(dict.fromkeys([*fields, *where]))
    kept = [*needed, *optional]
    for path in paths:
        try:
            rows = _parquet(path, kept, where) if path.suffix == ".parquet" else _json(path)
            for number, row in enumerate(rows, 1):
                if missing := [name for name in needed if not isinstance(row, dict) or name not in row]:
                    raise UsageError(f"Row {number} of {path} lacks {listing(missing)}.")
                if _matches(row, where):
                    yield {name: row[name] for name in kept if name in row}
        except (OSError, ValueError) as error:
            raise UsageError(f"Could not read {path}: {one_line(str(error), 200)}") from error


def _matches(row: Row, where: Row) -> bool:
    return all(str(row[name]) == str(value) for name, value in where.items())


def _parquet(path: Path, columns: list[str], where: Row) -> Iterator[Any]:
    with require("pyarrow.parquet", "datasets").ParquetFile(
        path, buffer_size=1 << 20, pre_buffer=False
    ) as file:
        names = file.schema_arrow.names
        columns = [name for name in columns if name in names]
        for group in range(file.num_row_groups):
            if where and set(where) <= set(names):  # The small columns tell whether to unpack the large ones.
                keys = file.read_row_group(group, columns=list(where)).to_pylist()
                if not any(_matches(key, where) for key in keys):
                    continue
            for batch in file.iter_batches(batch_size=4, row_groups=[group], columns=columns):
                yield from batch.to_pylist()


def _json(path: Path) -> Iterator[Any]:
    with path.open("rb") as head:
        encoding = json.detect_encoding(head.read(4))
    with path.open(encoding=encoding) as file:
        if path.suffix == ".jsonl":
            yield from (json.loads(line) for line in file if line.strip())
        elif (start := file.read(_CHUNK_CHARS).lstrip()).startswith("["):
            yield from _elements(start[1:], file)
        else:
            whole = json.loads(start + file.read())
            rows = whole.get("data", whole.get("questions")) if isinstance(whole, dict) else None
            if not isinstance(rows, list):
                raise ValueError("it holds no list of rows")
            yield from rows


def _elements(pending: str, file: TextIO) -> Iterator[Any]:
    """The objects of a JSON array whose opening bracket has been read."""
    decoder = json.JSONDecoder()
    while not (pending := pending.lstrip(", \t\n")).startswith("]"):
        try:
            element, end = decoder.raw_decode(pending)
        except json.JSONDecodeError as error:
            if not (more := file.read(max(_CHUNK_CHARS, len(pending)))):
                raise ValueError(f"it is cut short or is not JSON ({error.msg})") from error
            pending += more
        else:
            yield element
            pending = pending[end:]


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(folder, name) for name in names if not name.startswith("."))


def _ends_like(path: Path, pattern: str) -> bool:
    return fnmatchcase("/".join(path.parts[-1 - pattern.count("/") :]), pattern)


def _download(repo: str, revision: str | None, patterns: Sequence[str]) -> Path:
    import httpx2
    from huggingface_hub import errors, snapshot_download

    try:
        anywhere = [prefix + pattern for pattern in patterns for prefix in ("", "*/")]
        return Path(snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=anywhere))
    except (
        OSError,
        ValueError,
        httpx2.HTTPError,
        errors.EntryNotFoundError,
        errors.XetDownloadError,
    ) as error:
        raise UsageError(
            f"Could not download {repo} from Hugging Face: {one_line(str(error), 300)}\n"
            "Check the network (and HF_TOKEN, if the data set is gated), or give a local copy with --data."
        ) from error
