"""A person's input: starting a tree, and sending to a session. Bad input fails before anything is stored."""

import asyncio
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from banyan.agent.profile import Profile
from banyan.core import events as ev
from banyan.core.commands import Origin, Send, Start
from banyan.core.errors import ConsentNeeded, StoreError, UsageError
from banyan.core.settings import Settings, apply
from banyan.kernel.spec import check_python, interpreter
from banyan.models import catalog
from banyan.models.budget import Amount
from banyan.runtime import briefing, config, context, goals, limits, names
from banyan.runtime.environment import Environment
from banyan.runtime.models import is_embedded, require_price, with_model
from banyan.runtime.scheduler import Scheduler
from banyan.runtime.tools import Callables
from banyan.runtime.tree import Session, Tree

Notify = Callable[[str], None]


def settings_for(scheduler: Scheduler, origin: Origin, options: dict[str, object]) -> Settings:
    settings = config.session_settings(scheduler.host.home, Path(origin.cwd), origin.env, options)
    if settings.model or settings.base_url:
        return settings
    return replace(settings, model=catalog.default_model(origin.env))


async def start(scheduler: Scheduler, command: Start, callables: Callables, notify: Notify) -> str:
    host, origin, cwd = scheduler.host, command.origin, Path(command.origin.cwd)
    if not command.task.strip():
        raise UsageError("The task is empty.")
    if not cwd.is_dir():
        raise UsageError(f"The folder {cwd} does not exist.")
    settings = settings_for(scheduler, origin, command.options)
    settings, notices = _completed(settings, Amount(), has_gates=bool(callables.gates))
    names.choose(host.tables, None, command.name, command.task)
    context.check(command.inputs)
    must_ask = command.ask_before_download and is_embedded(settings)
    if must_ask and (download := catalog.pending_download(settings.model or "", origin.env)):
        raise ConsentNeeded(download)

    tree = Tree(host, names.new_id())
    tree.environment, tree.callables = Environment(origin.env), callables
    try:
        settings, profile = await _checked(tree, settings, origin, notify)
        paragraphs = briefing.brief(cwd, origin.env, settings, profile, notices.append)
        if callables.tools:
            paragraphs.append(callables.brief())
        if settings.gate:
            paragraphs.append(
                f"[Gates] The run ends only when these commands pass: {'; '.join(settings.gate)}"
            )
        if settings.goal:
            paragraphs.append(
                "[Goal] The task is a goal. Work until it is met, then call `await goal.complete()`."
            )
        paragraphs += await _describe_input(host.home.inputs_folder(tree.id, tree.id), command, profile)
        keep_environment(tree)
        scheduler.trees[tree.id], scheduler.callables[tree.id] = tree, callables
        with host.log.transaction():
            name = names.choose(host.tables, None, command.name, command.task)
            started = tree.record(tree.id, ev.SessionStarted(name, None, str(cwd), settings, callables.names))
            for text in notices:
                tree.record(tree.id, ev.Notice(text, cause=started.id))
            if paragraphs:
                tree.record(
                    tree.id, ev.MessageQueued("\n\n".join(paragraphs), "briefing", "note", cause=started.id)
                )
            if settings.goal:
                tree.record(tree.id, goals.begin(command.task, None, 0, started.id))
            tree.record(tree.id, ev.MessageQueued(command.task, "person"))
    except BaseException:
        scheduler.trees.pop(tree.id, None)
        scheduler.callables.pop(tree.id, None)
        host.home.environment(tree.id).unlink(missing_ok=True)
        shutil.rmtree(host.home.tree_folder(tree.id), ignore_errors=True)
        await tree.models.aclose()
        raise
    await asyncio.to_thread(host.log.sync)
    return tree.id


async def send(session: Session, command: Send, notify: Notify) -> int:
    """Returns the id of the last event before the message."""
    tree, host = session.tree, session.host
    if tree.halts:
        await asyncio.wait(tree.halts)
    _check_can_receive(session, command)
    options = {name: value for name, value in command.options.items() if value is not None}
    has_input = bool(command.inputs) or command.data is not None
    adopt_environment(tree, command.origin, take_keys=bool(options))

    settings, notices = apply(session.settings, options), list[str]()
    if "model" in options and "base_url" not in options:
        settings = apply(with_model(session.settings, settings.model), options)
    if session.parent is None:
        settings, notices = _completed(settings, session.account.spent, has_gates=bool(tree.callables.gates))
    settings, profile = await _checked(tree, settings, command.origin, notify)
    described = await _describe_input(session.inputs_folder, command, profile)
    if has_input:
        await session.repl.unload()

    keep_environment(tree)
    before = host.log.last_id(tree.id)
    with host.log.transaction():
        if settings != session.settings:
            session.record(ev.Configured(settings))
        for text in notices:
            session.record(ev.Notice(text))
        for text in described:
            session.record(ev.MessageQueued(f"[New input] {text}", "briefing", "note"))
        if options.get("goal") and command.text:
            session.record(goals.begin(command.text, None, session.account.spent.tokens, None))
        elif session.goal and session.goal.status == "paused":
            goals.set_status(session, "active", None)
        if command.text is not None:
            session.record(ev.MessageQueued(command.text, "person", command.mode))
        elif not session.row.is_open and session.row.status != "done":
            session.record(ev.MessageQueued("[Resumed] Go on from where you were stopped.", "harness"))
        missing = set(tree.root.started.callables) - set(tree.callables.names)
        if tree.root.row.is_paused and not missing:
            tree.root.record(ev.Resumed())
    await asyncio.to_thread(host.log.sync)
    return before


def adopt_environment(tree: Tree, origin: Origin, *, take_keys: bool = False) -> None:
    """A tree keeps the environment that it has. It takes the sender's keys only if its own may be the trouble."""
    root = tree.root.row
    if not tree.environment.variables:
        tree.environment = Environment(origin.env)
    elif root.status in ("paused", "failed") or (take_keys and not root.is_open):
        tree.environment = tree.environment.with_keys_of(origin.env)
        tree.models.reset()


def _check_can_receive(session: Session, command: Send) -> None:
    row = session.row
    if command.text is not None and not command.text.strip():
        raise UsageError("The message is empty.")
    if row.dismissed or row.hidden:
        raise UsageError(
            f"{row.name} was deleted by its parent or left behind by a rewind. Fork it to go on."
        )
    if row.is_open and (command.inputs or command.data is not None):
        raise UsageError(
            f"{row.name} is running, so its context cannot be replaced. Wait for it, or stop it."
        )
    if session.parent and command.options.keys() & {"gate", "max_time", "max_depth", "max_agents"}:
        raise UsageError(f"{row.name} is a child. Set gates and the tree's limits on its root, {row.tree}.")


def _completed(settings: Settings, spent: Amount, *, has_gates: bool) -> tuple[Settings, list[str]]:
    if settings.gate or has_gates:
        settings = replace(settings, autonomous=True)
    if (settings.autonomous or settings.goal) and not settings.has_limit:
        return limits.with_default_limit(settings, spent), [limits.DEFAULT_LIMIT_NOTICE]
    return settings, []


async def _checked(
    tree: Tree, settings: Settings, origin: Origin, notify: Notify
) -> tuple[Settings, Profile]:
    """Make sure that the interpreter and every model named can be used."""
    env = tree.environment.variables
    if settings.python:
        given = Path(settings.python).expanduser()
        found = (
            Path(origin.cwd, given) if "/" in settings.python else shutil.which(given, path=env.get("PATH"))
        )
        settings = replace(settings, python=interpreter(str(found or given)))
        await check_python(interpreter(settings.python))
    tree.host.kernels.warm(settings.python)
    model = await tree.models.open(settings, env, notify)
    others = [with_model(settings, name) for name in (settings.child_model, settings.fallback_model) if name]
    models = [model, *[await tree.models.open(each, env, notify) for each in others if not is_embedded(each)]]
    if settings.max_cost is not None:
        for each in models:
            require_price(each)
    return settings, Profile.of(settings, model)


async def _describe_input(folder: Path, command: Start | Send, profile: Profile) -> list[str]:
    if not command.inputs and command.data is None:
        return []
    return [
        await asyncio.to_thread(context.prepare, folder, command.inputs, command.data, profile.preview_chars)
    ]


def keep_environment(tree: Tree) -> None:
    try:
        tree.environment.save(tree.host.home.environment(tree.id))
    except OSError as error:
        raise StoreError(f"{tree.host.home.path} cannot be written: {error.strerror}.") from error
