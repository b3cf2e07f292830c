"""IPython's shell, cut down for a model: no history, no profile, plain text, and our own commands."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

from IPython.core.compilerop import CachingCompiler
from IPython.core.displayhook import DisplayHook
from IPython.core.error import UsageError
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.utils.text import LSString, SList

from . import images, streams, tracebacks
from .commands import Command
from .packages import Overlay


class _CommandFailed(Exception):
    """Fails the cell without a traceback: the command's output has said it all."""


def _show(value: Any, write: Callable[[str], None]) -> None:
    if not images.show(value):
        write(repr(value))


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"{tracebacks.CELL_PREFIX}{number}>"


class _LastValue(DisplayHook):
    """Shows a cell's last expression, and keeps no reference to it."""

    def __call__(self, result: Any = None) -> None:
        if result is not None and not self.shell.quiet:  # type: ignore[union-attr]
            _show(result, streams.say)


class _Formatter(DisplayFormatter):
    """Makes `display` show a value as a last expression would be shown."""

    def format(self, obj: Any, include: Any = None, exclude: Any = None) -> Any:
        _show(obj, print)
        return {}, {}


class Shell(InteractiveShell):
    overlay: Overlay
    quiet = False
    _failed = False

    @classmethod
    def create(cls) -> "Shell":
        shell = cls.instance(compiler_class=_Compiler, displayhook_class=_LastValue, colors="nocolor")
        magics: Any = shell.magics_manager
        magics.register_function(lambda line, cell: shell._script(cell), "cell", "bash")
        magics.register_function(lambda line, cell: shell._script(cell), "cell", "sh")
        magics.register_function(no_var_expand(lambda line: None), "line", "matplotlib")
        magics.register_function(lambda line: shell._pip(line), "line", "pip")
        for installer in ("uv", "conda", "mamba", "micromamba"):
            magics.register_function(_refuse_installer, "line", installer)
        return shell

    async def execute(self, code: str, number: int) -> bool:
        """Run a cell, show its value, figures or traceback, and say whether it succeeded."""
        self.execution_count = number
        self.quiet = code.rstrip().endswith(";")
        self._failed = False
        for step in (self._run_cell, self._show_figures):
            try:
                await step(code)
            except BaseException as error:
                self._report(error)
        self.last_execution_result = None
        return not self._failed

    async def _run_cell(self, code: str) -> None:
        await self.run_cell_async(code, transformed_cell=self.transform_cell(code))

    async def _show_figures(self, code: str) -> None:
        images.show_figures()

    async def run_code(self, code_obj: CodeType, result: Any = None, *, async_: bool = False) -> bool:
        try:
            running = eval(code_obj, self.user_ns)
            if async_:
                await running
        except BaseException as error:
            self._report(error)
            return True
        return False

    def _report(self, error: BaseException | None) -> None:
        self._failed = True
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

    def system(self, cmd: str) -> None:  # type: ignore[override]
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
        names = {"exit": sys.exit, "quit": sys.exit, "open": open, "_dh": []}  # %cd needs the last.
        self.user_ns.update(names)
        self.user_ns_hidden.update(names)

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self)

    def init_history(self) -> None:
        self.history_manager = None

    def init_ipython_dir(self, ipython_dir: Any) -> None:
        """There is no IPython folder."""

    def init_profile_dir(self, profile_dir: Any) -> None:
        """There is no profile."""

    def init_virtualenv(self) -> None:
        """The overlay decides what can be imported."""

    def atexit_operations(self) -> None:
        """Nothing is stored, so nothing needs closing."""

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen."""


def _refuse_installer(line: str) -> None:
    raise UsageError("Install packages with `%pip install NAME`.")
