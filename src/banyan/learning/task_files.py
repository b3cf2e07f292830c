"""Reading tasks from JSON Lines, a JSON array, or a table as spreadsheets save it."""

import csv
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from banyan.core.errors import UsageError
from banyan.core.lessons import TrialTask
from banyan.guest.text import NotTextError, read_text

_COLUMNS = {"task": "prompt", "question": "prompt", "gate": "check", "expected": "answer", "cwd": "workspace"}
_TAGS = ("tag", "category", "difficulty")


class Row(NamedTuple):
    task: TrialTask
    id: str | None
    private: str | None
    """A file or folder that only the checks may read."""
    tags: dict[str, str]


def read_tasks(path: Path) -> list[TrialTask]:
    return [row.task for row in read_rows(path)]


def read_rows(path: Path) -> list[Row]:
    """Paths in the file start from its folder."""
    try:
        text = read_text(path)
    except (OSError, NotTextError) as error:
        raise UsageError(f"The tasks in {path} cannot be read: {error}.") from None
    is_json = text.lstrip()[:1] in ("{", "[") or path.suffix.lower() in (".json", ".jsonl")
    rows = json_rows(path, text) if is_json else _table_rows(path, text)
    if not (tasks := [_row(path, place, row) for place, row in rows]):
        raise UsageError(f"{path} holds no tasks.")
    return tasks


def _column(name: object) -> str:
    return _COLUMNS.get(key := str(name).strip().lower(), key)


def json_rows(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Each line of JSON Lines or item of an array, with its place for an error message."""
    is_array, number = text.lstrip().startswith("["), 0
    try:
        if is_array:
            yield from ((f"item {index}", row) for index, row in enumerate(json.loads(text), 1))
            return
        for number, line in enumerate(text.split("\n"), 1):
            if line.strip():
                yield f"line {number}", json.loads(line)
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {number or error.lineno}: {error.msg}.") from None


def _table_rows(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """The header is the first row with a prompt column. Titles above it and empty rows are passed over."""
    for delimiter in ",;\t|":
        reader, header = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), None
        try:
            for cells in reader:
                if header is None:
                    header = (
                        names if "prompt" in (names := list(map(_column, cells))) and len(cells) > 1 else None
                    )
                elif any(map(str.strip, cells[len(header) :])):
                    raise UsageError(
                        f"{path}, line {reader.line_num}: more cells than columns. Quote the text."
                    )
                elif any(map(str.strip, cells)):
                    yield f"line {reader.line_num}", dict(zip(header, cells, strict=False))
        except csv.Error as error:
            raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None
        if header:
            return
    raise UsageError(f"{path} needs a header with the columns prompt, and check or answer.")


def _row(path: Path, place: str, row: Any) -> Row:
    if not isinstance(row, dict):
        raise UsageError(f"{path}, {place}: expected an object with a prompt.")
    fields = {_column(name): value for name, value in row.items() if value is not None and str(value).strip()}

    def texts(name: str) -> tuple[str, ...]:
        value = fields.get(name, [])
        return tuple(str(each).strip() for each in (value if isinstance(value, list) else [value]))

    def paths(name: str) -> tuple[str, ...]:
        found = [(path.parent / each).resolve() for each in texts(name)]
        if missing := [each for each in found if not each.exists()]:
            raise UsageError(f"{path}, {place}: the {name} {missing[0]} does not exist.")
        return tuple(map(str, found))

    if not isinstance(fields.get("prompt"), str) or not fields.keys() & {"check", "answer"}:
        raise UsageError(f"{path}, {place}: a task needs a prompt, and a check command or an answer.")
    answer = fields.get("answer")
    task = TrialTask(
        prompt=fields["prompt"].strip(),
        check=texts("check"),
        answer=answer.strip() if isinstance(answer, str) else None if answer is None else json.dumps(answer),
        context=paths("context"),
        workspace=next(iter(paths("workspace")), None),
        protect=texts("protect"),
    )
    tags = fields["tags"] if isinstance(fields.get("tags"), dict) else {}
    tags |= {name: fields[name] for name in _TAGS if name in fields}
    tags = {str(name): str(value).strip() for name, value in tags.items()}
    return Row(task, next(iter(texts("id")), None), next(iter(paths("private")), None), tags)
