"""Sending a person's message to a session, or changing its settings. Bad input changes nothing."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from banyan.core import commands as c
from banyan.core import events as ev
from banyan.core.commands import Send
from banyan.core.errors import UsageError
from banyan.core.settings import CONFINING, Settings
from banyan.models.estimate import text_tokens
from banyan.models.naming import with_model
from banyan.runtime.agents.attempts import race
from banyan.runtime.commands import intake
from banyan.runtime.commands.caller import Caller, Notify
from banyan.runtime.control import gates, goals, planning
from banyan.runtime.lifecycle import settling
from banyan.runtime.lifecycle.preflight import Preflight
from banyan.runtime.setup import briefing, config, confinement, launching
from banyan.runtime.state.tree import Session, Tree
from banyan.runtime.work import inbox

_OF_THE_TREE = {
    *CONFINING,
    "gate",
    "schema",
    "protect",
    "max_time",
    "max_depth",
    "max_agents",
    "max_concurrency",
    "learn",
    "without",
    "bare",
    "trace",
    "record_tokens",
    "notify",
    "notify_timeout",
    "unattended",
    "machine",
    "workdir",
    "machines",
    "audit",
    "audit_model",
    "audit_rounds",
}


async def send(caller: Caller, command: Send) -> int:
    """Returns the id of the last event before the message."""
    return await _accept(caller.session(command.session), command, caller.notify, only_configure=False)


async def configure(caller: Caller, command: c.Configure) -> None:
    silent = Send(command.session, None, command.origin, options=command.options)
    await _accept(caller.session(command.session), silent, caller.notify, only_configure=True)


async def _accept(session: Session, command: Send, notify: Notify, *, only_configure: bool) -> int:
    tree, host, origin, old = session.tree, session.host, command.origin, session.settings
    options = {name: value for name, value in command.options.items() if value is not None}
    _check_can_receive(session, command)
    session.transcript  # noqa: B018  A log that cannot be read is found before anything is added to it.
    intake.adopt_environment(tree, origin, take_keys=bool(options))
    is_out_of_sight = session.started.machine and session.row.is_open  # Its machine may be out of reach.
    if not is_out_of_sight:
        await _check_folders(session)

    start_from = with_model(old, options.get("model"), options.get("base_url"))
    if "tools" in options:  # The list only grows, so this is the way to be rid of a file that is gone.
        start_from = replace(start_from, tools=tuple(filter(os.path.exists, old.tools)))
    checks = Preflight(tree, session.cwd, config.layer(start_from, options, Path(origin.cwd), origin.env))
    if not is_out_of_sight and await session.repl.has_lost_its_folder():
        checks.warn(
            f"{session.repl.folder} was cleared or pruned, so the session's saved variables are gone. "
            "If it lacks its `context` too, pass --context again."
        )
    if session.parent is None:
        await checks.for_root(
            session.account.spent, old, reload_tools="tools" in options, reload_mcp="mcp_config" in options
        )
    profile = await checks.open_models(notify)
    await _check_fits(tree, checks.settings, command.text or "", notify)
    access = session.access if session.parent else checks.access
    command = replace(command, images=await intake.checked_images(command.images))
    news = await intake.describe_input(
        access, tree.home_access if session.parent else checks.home_access, command, profile, checks.warn
    )
    if news:
        await session.repl.unload()
    if "tools" in options:
        news += tree.tools.brief()
    if options.keys() & {"gate", "protect", "schema"}:
        news += gates.briefing(checks.settings)
    if "machines" in options:
        news += briefing.machine_index(checks.settings)
    if _sets_goal(command):
        news.append(goals.BRIEFING)
    if not only_configure and _is_unbriefed(session):
        news += await intake.brief(tree, session.cwd, checks, profile)
    else:
        news += planning.news(old, checks.settings)
    sandbox = None
    if not is_out_of_sight or checks.settings != old:
        sandbox = await access.machine.call(confinement.describe_change, session.access, access)
    while tree.halts:
        await asyncio.wait(tree.halts)
    if checks.settings.plan and not old.plan:
        await planning.take_back_writing(tree)

    if tree.root.row.is_open or not only_configure:
        intake.keep_environment(tree)
    before = host.log.last_id(tree.id)
    with host.log.transaction():
        if sandbox:
            inbox.tell(session, "The user changed your sandbox", sandbox)
        if checks.settings != old:
            session.record(ev.Configured(checks.settings))
        if command.text is not None:
            planning.withdraw(session, "The user replied with a message.")
        elif planning.waiting(session) and not checks.settings.plan:  # That approves nothing.
            planning.withdraw(session, "The user turned planning off.")
            settling.halt(session, "paused", "Planning is off. Send it a message to go on.")
        for event in (
            *checks.events,
            *(ev.MessageQueued.labelled("New", text, "briefing", "note") for text in news),
        ):
            session.record(event)
        if not only_configure:
            _queue(session, command)
    await asyncio.to_thread(host.log.sync)
    return before


async def _check_fits(tree: Tree, settings: Settings, text: str, notify: Notify) -> None:
    """Compaction keeps a person's words, so a message that overflows would fail every later turn too."""
    model = await tree.models.open(settings, tree.environment.variables, notify)
    if (size := round(text_tokens(text) * model.token_ratio)) > model.window:
        raise UsageError(
            f"The message is about {size:,} tokens and the model's window holds {model.window:,}, "
            "so it was not sent. Put it in a file, and name the file."
        )


def _sets_goal(command: Send) -> bool:
    return bool(command.options.get("goal")) or command.goal_budget is not None


def _queue(session: Session, command: Send) -> None:
    root = session.tree.root
    if _sets_goal(command) and command.text:
        session.record(goals.begin(command.text, command.goal_budget, session.account.spent.tokens, None))
    elif session.goal and session.goal.status == "paused":
        goals.set_status(session, "active", None)
    if command.text is not None:
        session.record(ev.MessageQueued(command.text, "person", command.mode, images=command.images))
    elif not session.row.is_open and (
        session.row.status != "done" or command.options.keys() & {"gate", "autonomous", "schema", "audit"}
    ):
        session.record(ev.MessageQueued.labelled("Resumed", "Go on from where you were stopped.", "harness"))
    if root.row.is_paused and set(root.started.callables) <= set(session.tree.tools.functions.names):
        root.record(ev.Resumed())


def _is_unbriefed(session: Session) -> bool:
    """As a root is that was imported from another harness."""
    log = session.host.log
    if session.parent or session.row.is_open or next(log.newest(session.id, ev.PromptFixed), None):
        return False
    return not race.attempts_of(session) and all(
        each.source != "briefing" for each in log.newest(session.id, ev.MessageQueued)
    )


async def _check_folders(session: Session) -> None:
    tree = session.tree
    if not await session.has_folder():
        raise UsageError(session.why_no_folder)
    if tree.worktrees and not await tree.root.machine.call(launching.is_folder, tree.folder):
        raise UsageError(tree.why_gone(tree.folder))


def _check_can_receive(session: Session, command: Send) -> None:
    row = session.row
    if command.text is not None and not command.text.strip():
        raise UsageError("The message is empty.")
    if _sets_goal(command) and command.text is None:
        raise UsageError("--goal needs a task, which becomes the goal.")
    if row.dismissed or row.hidden:
        raise UsageError(
            f"{row.name} was deleted by its parent or left behind by a rewind. Fork it to go on."
        )
    if session.parent and (row.duty or session.attempt):
        if not (session.attempt and race.is_on(session.tree.root)):
            raise UsageError(f"The work of {row.name} is over. Send the message to its root, {row.tree}.")
    elif command.options.get("best_of") not in (None, 1, "1") and not race.is_on(session):
        raise UsageError("--best-of is for a new run.")
    has_worktree = session.tree.worktrees is not None
    if command.options.get("worktree") not in (None, has_worktree):
        raise UsageError(f"--worktree is for a new run. {row.name} goes on in {session.cwd}.")
    if row.is_open and (command.inputs or command.data is not None):
        raise UsageError(
            f"{row.name} is running, so its context cannot be replaced. Wait for it, or stop it."
        )
    if session.parent and (wrong := sorted(command.options.keys() & _OF_THE_TREE)):
        raise UsageError(f"{row.name} is a child. Set {wrong[0]} on its root, {row.tree}.")
