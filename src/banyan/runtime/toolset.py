"""All the tools of one tree: its program's functions, and those of its `--tools` files."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from banyan.core.errors import UsageError
from banyan.tools.files import ToolFiles, digest
from banyan.tools.functions import Functions
from banyan.tools.spec import Toolbox, ToolSpec


class Toolset:
    def __init__(self) -> None:
        self.functions = Functions()
        self._files: ToolFiles | None = None
        self._opening = asyncio.Lock()

    async def load(
        self, paths: Sequence[str], expected: str | None, cwd: Path, env: Mapping[str, str]
    ) -> bool:
        """Start the files' process unless it runs. Returns whether it had to."""
        async with self._opening:
            if not paths or (self._files and self._files.alive):
                return False
            if digest(paths) != expected:
                raise UsageError(
                    f"{', '.join(paths)} changed during the run. If you trust it, pass --tools again."
                )
            self._files = await ToolFiles.open(paths, cwd, env)
            if both := self._files.specs.keys() & self.functions.specs.keys():
                raise UsageError(f"Two tools are named {both.pop()!r}.")
            return True

    def specs(self, only: Collection[str] | None = None) -> dict[str, ToolSpec]:
        every = (self._files.specs if self._files else {}) | self.functions.specs
        return {name: spec for name, spec in every.items() if only is None or name in only}

    def for_kernel(self, only: Collection[str] | None) -> dict[str, Any]:
        """What a kernel needs to offer these tools in its REPL."""
        return {"tools": msgspec.to_builtins(list(self.specs(only).values()))}

    def box_of(self, name: str) -> Toolbox:
        return self._files if self._files and name in self._files.specs else self.functions

    def brief(self, only: Collection[str] | None = None) -> list[str]:
        def line(spec: ToolSpec) -> str:
            limit = "" if spec.rules.max_calls is None else f" At most {spec.rules.max_calls} calls."
            approval = " Each call waits for a person's approval." * spec.rules.approval
            summary = spec.doc.partition("\n")[0]
            return f"- await {spec.name}{spec.signature}: {summary}{limit}{approval}"

        lines = "\n".join(map(line, self.specs(only).values()))
        return [f"[Tools] These functions are in the REPL too; help() says more.\n{lines}"] if lines else []

    async def aclose(self) -> None:
        files, self._files = self._files, None
        if files:
            await files.aclose()
