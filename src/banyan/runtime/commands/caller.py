"""What every command's handler is given, besides its command."""

from collections.abc import Callable
from dataclasses import dataclass, field

from banyan.core.errors import UsageError
from banyan.runtime.engine.scheduler import Scheduler
from banyan.runtime.state.host import Host
from banyan.runtime.state.tree import Session, Tree
from banyan.tools.functions import Functions

Notify = Callable[[str], None]


@dataclass
class Caller:
    scheduler: Scheduler
    notify: Notify
    """Sends the client a line of progress."""
    functions: Functions
    """The Python tools and gates that a program in this process passed."""
    _trees: list[Tree] = field(default_factory=list)

    @property
    def host(self) -> Host:
        return self.scheduler.host

    def session(self, key: str) -> Session:
        """The session with this id or name. Its tree stays loaded until `release`."""
        session = self.scheduler.session(key)
        session.tree.users += 1
        self._trees.append(session.tree)
        return session

    def release(self) -> None:
        while self._trees:
            self._trees.pop().users -= 1


def require_settled(session: Session) -> None:
    if session.tree.root.row.is_open:
        raise UsageError(
            f"The tree is running. Wait for it, or stop it with `banyan stop {session.tree.id}`."
        )
