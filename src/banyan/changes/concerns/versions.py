"""A changed file as text, before and after. It is read only if asked for."""

from functools import cached_property

from banyan.changes.steps import Step, shown
from banyan.changes.store import Entry, Store


class Versions:
    def __init__(self, store: Store, step: Step) -> None:
        self._store, self.step, self.path = store, step, shown(step.path)
        self.name = self.path.rpartition("/")[2]

    @cached_property
    def before(self) -> str:
        return self._text(self.step.before)

    @cached_property
    def after(self) -> str:
        return self._text(self.step.after)

    def _text(self, entry: Entry | None) -> str:
        if not entry or entry.is_folder or not entry.is_saved:
            return ""
        return self._store.read(entry.content).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
