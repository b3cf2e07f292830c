import asyncio
import re
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

import banyan
from banyan.core import commands
from support.model_server import reply
from support.properties import examples
from support.script import Answer

ACTIONS = ["steer", "follow_up", "tell", "withdraw", "interrupt", "stop", "restart", "wait", "step"]


def script(seen):
    """Turns of two steps. A call without code needs no kernel."""
    return reply("ok") if seen.step % 2 else Answer("", ("{}",))


@examples(15)
@given(st.lists(st.sampled_from(ACTIONS), min_size=4, max_size=15))
async def test_a_message_is_read_once_and_in_order_unless_it_was_withdrawn(lab, actions):
    key = (await lab.start(script, checkpoint_limit=0)).id
    sent = {"steer": [], "follow_up": [], "tell": []}
    for number, action in enumerate([*actions, "steer"]):
        session, ask = banyan.Session(lab.runtime, key), lambda command: lab.runtime._execute(command, object)
        if action in sent:
            sent[action].append(text := f"<{number}>")
            await (
                ask(commands.Tell(key, text))
                if action == "tell"
                else session.send(text, follow_up=action == "follow_up", env=lab.env)
            )
        elif action == "withdraw":
            [last] = await ask(commands.History(key, limit=1, types=("message_queued",)))
            with suppress(banyan.UsageError):  # It has been read.
                withdrawn = last.text != "root" and await ask(commands.Withdraw(key, last.id))
                sent = {mode: [text for text in texts if text != withdrawn] for mode, texts in sent.items()}
        elif action == "interrupt":
            await ask(commands.Interrupt(key))
        elif action == "step":
            await asyncio.to_thread(int)
        else:
            await {"stop": session.stop, "restart": lab.open, "wait": session.wait}[action]()

    assert (await session.wait()).status == "done"
    # A request that was given up may reach the server late, but none is longer than the last.
    read = re.findall(r"<\d+>", max(lab.turns(), key=lambda seen: len(seen.text)).text)
    assert sorted(read) == sorted(text for texts in sent.values() for text in texts)
    assert all([text for text in read if text in texts] == texts for texts in sent.values())
    assert (await ask(commands.Show(key))).queued == 0
    await ask(commands.Delete(key))
    lab.server.requests.clear()
