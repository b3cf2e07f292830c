"""The lines around the editor: what the agent is doing, what is queued, its children, and what it has cost."""

import time
from collections import Counter
from collections.abc import Iterable

from rich.text import Text
from textual.strip import Strip

from banyan.core.results import AgentView
from banyan.core.text import one_line
from banyan.core.units import format_duration
from banyan.tui import look
from banyan.tui.chat import Chat
from banyan.tui.look import MUTED, WARNING, plain

TICK_S = 0.25
_SPINNER = "⠋⠙⠸⠴⠦⠇"
_MOST_QUEUED = 3
_STUCK_AFTER_S = 30


def is_moving(chat: Chat) -> bool:
    """Whether something on the screen changes with the clock."""
    is_working = chat.agent and (
        chat.agent.condition == "running" or (chat.is_at_work and chat.story.running)
    )
    return bool(is_working or chat.sending or chat.errands or chat.shells or chat.is_leaving)


def census(agents: Iterable[AgentView]) -> Text:
    counts = Counter(each.condition for each in agents)
    return Text("  ").join(
        Text(f"{mark} {counts[condition]:,} {condition.replace('_', ' ')}", style)
        for condition, (mark, style) in look.CONDITIONS.items()
        if counts[condition]
    )


def above_editor(chat: Chat, width: int) -> list[Strip]:
    queued = chat.story.fold.queued
    rows = _activity(chat, width)
    if len(queued) > _MOST_QUEUED:
        rows.append(look.line(Text(f"  … {len(queued) - _MOST_QUEUED} more queued", MUTED), width))
    for message in queued[-_MOST_QUEUED:]:
        when = Text("  after this turn: " if message.mode == "follow_up" else "  at the next step: ", MUTED)
        hint = look.hints([("↑", "takes it back")] if message is queued[-1] else [], width)
        rows.append(look.line(when + plain(one_line(message.text, width)), width, hint))
    names = " / ".join(each.name for each in chat.roster.lineage(chat.agent.id)) if chat.agent else ""
    title = plain(f" {one_line(names, width - 8)} " if names else "")
    return [
        *rows,
        look.line(Text.assemble(("─" * (width - title.cell_len - 2), MUTED), title, ("──", MUTED)), width),
    ]


def _activity(chat: Chat, width: int) -> list[Strip]:
    agent, cell, now = chat.agent, chat.story.running, time.time()
    spinner = Text(f"{_SPINNER[int(now / TICK_S) % len(_SPINNER)]} ", look.ACCENT)

    def row(mark: Text, text: str, *keys: tuple[str, str], style: str = MUTED) -> list[Strip]:
        return [look.line(Text.assemble(mark, plain(text, style)), width, look.hints(keys, width * 2 // 3))]

    alarm = Text("! ", WARNING)
    if chat.roster.problem:
        return look.wrap(
            plain(f"{chat.roster.problem} Waiting for it; a message starts it.", WARNING), width, alarm
        )
    if chat.is_leaving:
        awaited = "message is sent" if chat.sending else "command is done"
        return row(spinner, chat.story.progress or f"Leaving once your {awaited}", ("ctrl+d", "leave now"))
    if chat.shells:
        return row(spinner, "Running your command", ("esc", "kill it"))
    if chat.errands:
        return row(spinner, chat.errands[-1], ("esc", "stop waiting"))
    if chat.sending and not chat.is_at_work:
        text = chat.story.progress or f"Sending: {one_line(chat.sending[0], width)}"
        return row(spinner, text) if chat.conversation else row(spinner, text, ("esc", "cancel"))
    if (asked := chat.approval) and asked.kind == "plan":
        return row(
            alarm,
            "Carry out this plan?",
            ("y enter", "approve"),
            ("or", "say what to change"),
            style=f"bold {WARNING}",
        )
    if asked := chat.approval:
        keys = ("y enter", "approve"), ("n [reason] enter", "deny")
        return row(alarm, f"Approve {asked.tool}?", *keys, style=f"bold {WARNING}")
    if not agent:
        return []
    if agent.condition == "needs_you" and (detail := chat.inspector.detail) and detail.question:
        return row(
            alarm,
            f"Needs you: {one_line(detail.question.question, width)}",
            ("enter", "answer"),
            style=f"bold {WARNING}",
        )
    if agent.condition == "needs_you":
        return look.wrap(
            plain(f"{chat.reworded(agent.activity)} A message or /continue resumes it.", WARNING),
            width,
            alarm,
        )
    if agent.condition == "waiting":
        return row(Text("◐ ", look.INFO), f"Waiting {agent.activity}", ("/stop", "ends it all"))
    if agent.condition != "running":
        return []
    if cell and now - cell.heard_at > _STUCK_AFTER_S:
        silence = f"No output for {format_duration(int(now - cell.heard_at))}. Wait, or:"
        return row(spinner, silence, ("esc", "interrupt"), ("/restart", "the kernel"), style=WARNING)
    doing = "Running a cell" if cell else "Writing" if chat.story.is_writing else agent.activity
    doing = chat.story.progress or doing[:1].upper() + doing[1:]
    return row(spinner, doing, ("esc", "interrupt"))


def children_strip(chat: Chat, width: int) -> list[Strip]:
    tree = chat.agent.tree if chat.agent else None
    counts = census(chat.roster.below(chat.agent.id)) if chat.agent else Text()
    roots = (each for each in chat.roster.roots if each.id != tree)
    if elsewhere := sum(each.condition == "needs_you" for each in roots):
        counts = Text("  ").join(
            [*filter(None, [counts]), Text(f"! {elsewhere} elsewhere needs you", WARNING)]
        )
    return [look.line(counts, width, look.hints([("←", "agents")], width))] if counts else []


def status_line(chat: Chat, width: int, keys: list[tuple[str, str]]) -> Strip:
    """Keys get the room that the facts leave."""
    facts = _facts(chat)
    room = width - look.dotted(facts).cell_len
    if room < 0:  # The model's name gives way before the figures do.
        facts[0].truncate(max(facts[0].cell_len + room, 8), overflow="ellipsis")
    return look.line(look.dotted(facts), width, look.hints(keys, room - 3))


def _facts(chat: Chat) -> list[Text]:
    settings, context, detail = chat.inspector.settings, chat.inspector.context, chat.inspector.detail
    if not settings:
        return [Text()]
    model = settings.model or (context.model if context else settings.base_url) or ""
    facts = [plain(f"{model} {settings.thinking or ''}".strip())]
    if context and context.window:
        facts.append(_gauge(f"context {context.tokens / context.window:.0%}", context.tokens, context.window))
    used = chat.roster.total(chat.agent.id if chat.agent else "")
    if chat.agent or settings.max_tokens is not None:
        most = "" if settings.max_tokens is None else f"/{look.compact(settings.max_tokens)}"
        facts.append(_gauge(f"{look.compact(used.tokens)}{most} tok", used.tokens, settings.max_tokens))
    if used.cost_usd or settings.max_cost is not None:
        most = "" if settings.max_cost is None else f"/{look.dollars(settings.max_cost)}"
        facts.append(_gauge(f"{look.dollars(used.cost_usd)}{most}", used.cost_usd or 0, settings.max_cost))
    if chat.agent and chat.agent.parent:
        whole = chat.roster.total(chat.agent.tree)
        facts.append(
            Text(f"tree {look.dollars(whole.cost_usd or None) or look.compact(whole.tokens)}", MUTED)
        )
    sandbox = detail.sandbox if detail else settings.sandbox or "workspace"
    if settings.plan and (not detail or sandbox.startswith("read-only until")):
        facts.append(Text("plan first", look.INFO))
    else:
        facts.append(Text("no sandbox", WARNING) if sandbox.startswith("off") else Text(sandbox, MUTED))
    if (goal := detail and detail.goal) and goal["status"] != "complete":
        facts.append(plain(f"goal {goal['status'].replace('_', ' ')}", look.INFO))
    if (plan := detail and detail.plan) and plan.done < len(plan.steps):
        facts.append(Text(f"plan {plan.done}/{len(plan.steps)}", look.INFO))
    if settings.gate or settings.autonomous:
        facts.append(Text("gated" if settings.gate else "autonomous", look.INFO))
    return facts


def _gauge(text: str, used: float, most: float | None) -> Text:
    return Text(text, f"bold {WARNING}" if most is not None and used >= 0.8 * most else MUTED)
