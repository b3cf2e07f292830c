"""IPython's shell, cut down for a model: no history, no profile, plain text, and our own commands."""

# Much of IPython has no annotations.
# mypy: allow-untyped-calls

import ast
import importlib
import inspect
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.formatters import DisplayFormatter
from IPython.core.inputtransformer2 import PromptStripper
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.utils.text import LSString, SList

from . import cells, helping, images, streams, tracebacks, unawaited, workers
from .commands import Command
from .packages import Overlay

# Indentation at the start, a magic, a shell command or a request for help.
_MAYBE_IPYTHON = re.compile(r"\A\s|^[ \t]*[%!?]|=\s*[%!]|\?[ \t]*$", re.MULTILINE)
_SHELL_MAGIC = re.compile(r"^%%(bash|sh|shell)\b", re.MULTILINE)
_IMPORTED = (
    *("collections", "csv", "datetime", "functools", "glob", "io", "itertools", "json", "math", "os"),
    *("pathlib", "random", "re", "shlex", "shutil", "statistics", "subprocess", "sys", "tempfile"),
    *("textwrap", "time"),
)
_REFUSED = {
    **dict.fromkeys(("uv", "conda", "mamba", "micromamba"), "Install packages with `%pip install NAME`."),
    **dict.fromkeys(("history", "recall", "rerun"), "Find earlier cells with `await history.search(TEXT)`."),
}


class _CommandFailed(Exception):
    """Fails the cell without a traceback: the command's output has said it all."""


def _show(value: Any, write: Callable[[str], None]) -> None:
    if not images.show(value):
        write(repr(value))


def _is_unheeded(value: Any) -> bool:
    """A command that the cell has just started. It is reported when the cell ends."""
    return any(value is handle for handle in cells.current().commands)


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"{tracebacks.CELL_PREFIX}{number}>"


class _LastValue(DisplayHook):
    """Shows a cell's last expression, and keeps no reference to it."""

    def __call__(self, result: Any = None) -> None:
        cell = cells.current()
        if inspect.iscoroutine(result):
            cell.add_call(result)
        elif result is not None and not _is_unheeded(result) and not cell.code.rstrip().endswith(";"):
            _show(result, streams.say)


class _Formatter(DisplayFormatter):
    """Makes `display` show a value as a last expression would be shown."""

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        _show(obj, print)
        return {}, {}


class Shell(InteractiveShell):
    overlay: Overlay

    @classmethod
    def create(cls) -> "Shell":
        shell = cls.instance(compiler_class=_Compiler, displayhook_class=_LastValue, colors="nocolor")
        # Stripping pasted prompts would also strip the `>>>` of a doctest inside a string.
        cleanups = shell.input_transformer_manager.cleanup_transforms
        cleanups[:] = [step for step in cleanups if not isinstance(step, PromptStripper)]
        magics: Any = shell.magics_manager
        for name in ("bash", "sh", "shell"):
            magics.register_function(lambda line, cell: shell._script(_as_set(line) + cell), "cell", name)
        magics.register_function(no_var_expand(lambda line: None), "line", "matplotlib")
        magics.register_function(lambda line: shell._pip(line), "line", "pip")
        for name, advice in _REFUSED.items():
            magics.register_function(_refusal(advice), "line", name)
        sys.meta_path.insert(0, workers.Hook())
        warnings.filterwarnings("always", "coroutine .* was never awaited")
        warnings.filterwarnings("ignore", "coroutine .* was never awaited", module=unawaited.__name__)
        return shell

    async def execute(self, code: str, number: int) -> bool:
        """Run a cell, show its value, figures or traceback, and say whether it succeeded."""
        self.execution_count = number
        cell = cells.begin(code)
        with self._reporting():
            await self.run_cell_async(code, transformed_cell=self._as_python(code))
        with self._reporting():
            images.show_figures()
        self.last_execution_result = None
        with self._reporting():
            await unawaited.report(cell)
        return not cell.has_failed

    def _as_python(self, code: str) -> str:
        """IPython tokenizes in Python, which costs more than most cells do. Skip that for plain code."""
        first_word = "".join(code.split(maxsplit=1)[:1])
        # IPython takes `%%bash` only on the first line. Here comments or Python may come before it.
        for magic in () if first_word.startswith("%%") else _SHELL_MAGIC.finditer(code):
            with suppress(SyntaxError):  # Then the line is inside a string.
                before = str(self.transform_cell(code[: magic.start()]))
                ast.parse(before)
                return before + str(self.transform_cell(code[magic.start() :]))
        if _MAYBE_IPYTHON.search(code) or first_word in self.magics_manager.magics["line"]:
            return str(self.transform_cell(code))
        return code

    async def run_code(self, code_obj: CodeType, result: Any = None, *, async_: bool = False) -> bool:
        with self._reporting():
            running = eval(code_obj, self.user_ns)
            if async_:
                await running
            return False
        return True

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._report(error)

    def _report(self, error: BaseException | None) -> None:
        cells.current().has_failed = True
        if error is not None and not isinstance(error, _CommandFailed):
            streams.say(
                f"UsageError: {error}" if isinstance(error, UsageError) else tracebacks.describe(error)
            )

    def showtraceback(self, exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        self._report(exc_tuple[1] if exc_tuple else sys.exception())

    def showsyntaxerror(self, *args: Any, **kwargs: Any) -> None:
        self._report(sys.exception())

    def showindentationerror(self) -> None:
        self._report(sys.exception())

    def system(self, cmd: str) -> None:
        self._echo(self.var_expand(cmd, depth=1))

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> SList | LSString:
        command = Command(self.var_expand(cmd, depth=depth + 1))
        self.user_ns["_exit_code"] = command.run()
        text = command.output.text()
        return SList(text.splitlines()) if split else LSString(text)

    def _echo(self, script: str) -> int:
        returncode = self.user_ns["_exit_code"] = Command(script, echo=True).run()
        if returncode:
            streams.say(f"[exit code {returncode}]")
        return returncode

    def _script(self, script: str) -> None:
        if self._echo(script):
            raise _CommandFailed

    def _pip(self, arguments: str) -> None:
        try:
            self._script(self.overlay.pip_command(arguments))
        finally:
            self.overlay.refresh()

    def init_user_ns(self) -> None:
        super().init_user_ns()
        names: dict[str, Any] = {"exit": sys.exit, "quit": sys.exit, "open": open}
        names["_dh"] = []  # %cd needs it.
        names |= {name: importlib.import_module(name) for name in _IMPORTED}
        names |= {"Counter": Counter, "defaultdict": defaultdict, "Path": Path, "help": helping.help}
        self.user_ns.update(names)
        self.user_ns_hidden.update(names)

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self)

    def init_completer(self) -> None:
        """Nobody presses Tab, so it is made only for a library that asks for it."""

    @cached_property
    def Completer(self) -> Any:  # type: ignore[override]
        super().init_completer()
        return self.Completer

    def init_history(self) -> None:
        self.history_manager = None

    def _tee(self, channel: str) -> Any:
        """Magics that run a cell within a cell would copy its output to the history here."""
        return nullcontext()

    def init_ipython_dir(self, ipython_dir: Any) -> None:
        """There is no IPython folder."""

    def init_profile_dir(self, profile_dir: Any) -> None:
        """There is no profile, so what magics would store in it stays in memory."""
        self.db = {}

    def init_virtualenv(self) -> None:
        """The overlay decides what can be imported."""

    def atexit_operations(self) -> None:
        """Nothing is stored, so nothing needs closing."""

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen."""


def _as_set(options: str) -> str:
    """The options of `%%bash -e` as a command. It shares the script's first line, to keep line numbers."""
    return f"set {options.strip()}; " if re.fullmatch(r"(-[euxv]*(o \w+|[euxv]) *)+", options.strip()) else ""


def _refusal(advice: str) -> Callable[[str], None]:
    def refuse(line: str) -> None:
        raise UsageError(advice)

    return refuse
