"""Keeping a burst of keys in order."""

from textual import events
from textual.widget import Widget


async def act_at_once(key: events.Key, *owners: Widget) -> None:
    """Run the first binding that one of `owners` has for this key.

    Textual runs bindings apart from typing, so Enter or Backspace could trade places with the letters around it.
    """
    for owner in () if key.is_printable else owners:
        for binding in owner._bindings.key_to_bindings.get(key.key, [])[:1]:
            if await owner.app.run_action(binding.action, owner):
                key.prevent_default()
                key.stop()
                return
