"""Commands that keep a session going, stop it, or have it learn."""

import re

from banyan.core import commands as c
from banyan.core.display import table
from banyan.core.errors import UsageError
from banyan.core.lessons import Lesson, Trail
from banyan.core.results import ScheduleView
from banyan.core.text import counted, listing, one_line
from banyan.core.units import parse_count
from banyan.tui.blocks import Card
from banyan.tui.chat import Chat
from banyan.tui.slash.registry import SlashCommands, first_word
from banyan.views.wording import moment

commands = SlashCommands()

# Taken as an instruction, any of these would set the agent to work at the person's cost.
_SHOW = ("", "status", "list", "show", "help")
_END = ("clear", "cancel", "off", "stop", "none")


@commands.add("goal", "[--budget N] TEXT", ("status", "pause", "resume", "clear"))
async def _goal(chat: Chat, arguments: str) -> None:
    """Work until a goal is met; or pause, resume, clear it"""
    word = arguments.lower()
    if word in _SHOW:
        await chat.inspector.update()
        if not (goal := chat.inspector.detail and chat.inspector.detail.goal):
            return chat.say("There is no goal. Set one with /goal TEXT.")
        most = "" if goal["token_budget"] is None else f" of {goal['token_budget']:,}"
        title = f"Goal: {goal['status'].replace('_', ' ')}, {goal['tokens_used']:,}{most} tokens so far"
        return chat.show(Card(title, [goal["objective"]]))
    if word in ("pause", "resume", *_END):
        origin = chat.link.origin
        change = c.SetGoal(
            chat.session,
            origin,
            "paused" if word == "pause" else "active" if word == "resume" else "complete",
        )
        return await chat.link.do(change)
    if budgeted := re.fullmatch(r"--budget[=\s]+(\S+)\s+(.+)", arguments, re.DOTALL):
        return await chat.send(budgeted[2], goal_budget=parse_count(budgeted[1]))
    if re.search(r"\A--|\s--budget[=\s]+\d\S*\Z", arguments):
        raise UsageError("Give the budget and then the goal, as in /goal --budget 200k Fix the build.")
    await chat.send(arguments, goal=True)


@commands.add("gate", "[COMMAND|off]", ("off",))
async def _gate(chat: Chat, command: str) -> None:
    """Go on after each turn until a command passes"""
    gates = (await chat.inspector.update()).gate
    if command.lower() in _END:
        await chat.configure(gate=[], autonomous=False)
    elif command.lower() not in _SHOW:
        await chat.configure(gate=list(dict.fromkeys([*gates, command])))
    gates = (await chat.inspector.update()).gate
    chat.say(f"Work ends only when this passes: {'; '.join(gates)}" if gates else "There is no gate.")


@commands.add("autonomous", "[on|off]", ("on", "off", "status"))
async def _autonomous(chat: Chat, switch: str) -> None:
    """Go on after each turn until a limit is reached"""
    if switch.lower() not in _SHOW:
        await chat.configure(autonomous=switch)
    chat.say(f"Autonomous mode is {'on' if (await chat.inspector.update()).autonomous else 'off'}.")


@commands.add("heartbeat heartbeats", "[5m TEXT|cancel]", ("list", "cancel"))
async def _heartbeat(chat: Chat, arguments: str) -> None:
    """Send an instruction at an interval; list or cancel those"""
    word, rest = first_word(arguments.removeprefix("every "))
    beats = await chat.link.ask(c.ListSchedules(chat.session), list[ScheduleView])
    if word.lower() in _SHOW and not rest:
        rows = [
            [
                each.id,
                each.when,
                "held" if each.held else moment(each.next_at or 0),
                one_line(each.instruction, 60),
            ]
            for each in beats
        ]
        chat.show(Card("Heartbeats", [table(rows) or "There are none. Add one with /heartbeat 5m TEXT."]))
    elif word.lower() in _END and " " not in rest:
        if not (rest or beats):
            raise UsageError("There is no heartbeat.")
        for key in [rest] if rest else [each.id for each in beats if each.session == chat.session]:
            await chat.link.do(c.CancelSchedule(key))
    elif word.lower() in ("pause", "resume") and not rest:
        raise UsageError("/heartbeat cancel ends the heartbeats, and /heartbeat 5m TEXT adds one.")
    elif re.fullmatch(r"[\d.]+", word):  # "10 minutes" would be every ten seconds.
        raise UsageError(f"Give the interval with its unit, as in /heartbeat {word}m TEXT.")
    else:
        when, instruction = (word, rest) if word[0].isdigit() else ("5m", arguments)
        await chat.link.do(c.AddSchedule(chat.session, instruction, when, chat.link.origin))


@commands.add("compact", "[FOCUS]")
async def _compact(chat: Chat, instructions: str) -> None:
    """Summarise the history, to free the context"""
    compacting = chat.link.ask(c.Compact(chat.session, chat.link.origin, instructions), bool)
    if not await chat.wait_for("Compacting", compacting):
        chat.say("It will compact before its next step.")


@commands.add("refine", "[--global] [TEXT]", ("--global", "revert"))
async def _refine(chat: Chat, arguments: str) -> None:
    """Propose lessons from this work; or revert ID"""
    is_global = first_word(arguments)[0] == "--global"
    arguments = first_word(arguments)[1] if is_global else arguments
    if revert := re.fullmatch(r"(?:revert|rollback)(?:\s+(\S+))?", arguments):
        if not revert[1]:
            raise UsageError("Give the refinement's id, or revert it in /lessons.")
        trail = await chat.link.ask(c.Revert(revert[1]), Trail)
        return chat.say(f"Reverted: {listing(each.title for each in trail.reverted) or 'nothing'}.")
    refining = chat.link.ask(c.Refine(chat.session, chat.link.origin, arguments, is_global), list[Lesson])
    written = await chat.wait_for("Refining", refining)
    chat.say(
        f"{counted(len(written), 'lesson')} written: see /lessons."
        if written
        else "Nothing was worth keeping."
    )


@commands.add("lessons")
async def _lessons(chat: Chat, _: str) -> None:
    """Review lessons: read, approve, reject, revert"""
    from banyan.tui.lessons import LessonsScreen

    chat.screen.app.push_screen(LessonsScreen(chat))


@commands.add("stop")
async def _stop(chat: Chat, _: str) -> None:
    """Stop this agent, its children and their jobs"""
    await chat.wait_for("Stopping", chat.link.do(c.Stop(chat.session)))


@commands.add("continue")
async def _continue(chat: Chat, _: str) -> None:
    """Go on with stopped or paused work"""
    await chat.link.do(c.Send(chat.session, None, chat.link.origin))


@commands.add("restart")
async def _restart(chat: Chat, _: str) -> None:
    """Restart the kernel from its last snapshot"""
    await chat.wait_for("Restarting the kernel", chat.link.do(c.RestartKernel(chat.session)))
    chat.say("The next cell starts in a new kernel.")
