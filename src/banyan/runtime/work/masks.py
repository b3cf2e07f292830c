"""Keeping the mask that stands for a secret from being written back as if it were the secret."""

from banyan.runtime.setup.environment import MASK
from banyan.runtime.state.tree import Session
from banyan.runtime.work.inbox import tell

_EXPLANATION = (
    f"{MASK} is a mask that the harness shows you in place of a secret. Files and variables still hold the real "
    "value, so copy it with code or leave it in place, as edit() on a nearby text does. Never type the mask."
)


class _Told:
    yes = False


def explain(session: Session) -> None:
    """Tell an agent what the mask is, as soon as its tree has been shown one."""
    told = session.state(_Told)
    if not told.yes and session.tree.has_masked:
        tell(session, "Secret hidden", _EXPLANATION, session.transcript.last_event)
        told.yes = True


def refusal(session: Session, code: str) -> str | None:
    if MASK in code and session.tree.has_masked:
        return (
            f"[This cell did not run, since it could write the mask over a real value.] {_EXPLANATION} "
            f"If you do mean those very characters, write {MASK[:4]!r} + {MASK[4:]!r}."
        )
    return None
