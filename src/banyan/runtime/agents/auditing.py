"""Starting an auditor. It is given the task, the claim and the diff, and nothing else that the worker wrote."""

import json
from typing import get_args

from msgspec.structs import replace

from banyan.agent.profile import Profile
from banyan.agent.prompts import render
from banyan.agent.speakers import block_quoted
from banyan.agent.summary import fit
from banyan.changes import patches
from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.lessons import Kind
from banyan.core.settings import LIMITS, Settings
from banyan.core.text import as_text, listing
from banyan.kernel.images import MAX_PER_CELL
from banyan.models.naming import with_model
from banyan.runtime.control import audits, gates, scrutiny
from banyan.runtime.control.gate_kinds import gates_for
from banyan.runtime.setup import names, project
from banyan.runtime.state.tree import Session
from banyan.runtime.work import answers, checkpointing, model_calls, recorded
from banyan.store.home import write_private

_MOST_STEPS = 100
_MOST_TOKENS_A_PART = 20_000


async def start(root: Session, model: str | None = None) -> Session:
    auditor, settings, cause = names.new_id(), _settings(root.settings, model), root.transcript.last_event
    access = root.access.of_auditor(auditor)
    profile = Profile.of(settings, await model_calls.model_for(root, settings))
    paragraphs = await project.brief_on_machine(
        root.cwd, access, root.tree.home_access, settings, profile, lambda warning: None
    )
    if root.has_input:
        paragraphs.append("`context` holds the input that came with the task.")
    requests, room = _requests(root), min(profile.window // 6, _MOST_TOKENS_A_PART)
    task = render(
        "audit",
        task=fit("\n\n".join(str(each.text) for each in requests), room),
        claim=block_quoted(fit(_claim(root), room)),
        gates=listing(each.name for each in gates_for(root)) or "None.",
        warnings="\n".join(await scrutiny.warnings(root)) or "None.",
        diff=await _diff(root, auditor, 3 * room),
    )
    images = tuple(image for each in requests for image in each.images)[-MAX_PER_CELL:]

    def record() -> None:
        name = f"audit-{len(root.host.tables.on_duty(root.id, 'audit')) + 1}"
        first = ev.SessionStarted(name, root.id, str(root.cwd), settings, tools=(), duty="audit", cause=cause)
        started = root.tree.record(auditor, replace(first, machine=access.placement))
        if paragraphs:
            root.tree.record(
                auditor, ev.MessageQueued("\n\n".join(paragraphs), "briefing", "note", cause=started.id)
            )
        root.tree.record(auditor, ev.MessageQueued(task, "parent", images=images, cause=started.id))

    await root.commit(record)
    return root.tree.session(auditor)


def _settings(root: Settings, model: str | None) -> Settings:
    """It takes no lessons and no instruction files, since the worker could have written those."""
    settings = with_model(root, model or root.audit_model)
    return replace(
        settings,
        **dict.fromkeys(LIMITS) | {"max_steps": _MOST_STEPS},
        **dict.fromkeys(("system_prompt", "append_system_prompt", "fresh_start")),
        profile=settings.profile if settings.profile in ("full", "small") else None,
        without=tuple(dict.fromkeys([*root.without, "children", "messaging", "refinement", *get_args(Kind)])),
        bare=True,
        sandbox="read-only",
        autonomous=True,
        goal=False,
        schema=json.dumps(audits.SCHEMA),
        gate=(),
        gate_attempts=gates.CHILD_ATTEMPTS,
        protect=(),
    )


def _requests(root: Session) -> list[ev.MessageQueued]:
    """All that the person has said, oldest first."""
    log = root.host.log
    read = (item for each in log.branch(root.id, ev.Delivered) for item in reversed(each.items))
    found = (log.get(root.id, item.message) for item in read if item.source in ("person", "parent"))
    return [each for each in found if isinstance(each, ev.MessageQueued)][::-1]


def _claim(root: Session) -> str:
    settled = root.host.log.latest(root.id, ev.Settled)
    answer = settled.answer if settled and not root.row.is_open else answers.so_far(root, or_output=False)
    return str(as_text(answer)) or "(none)"


async def _diff(root: Session, auditor: str, most_bytes: int) -> str:
    await checkpointing.catch_up(root)
    try:
        found = await recorded.difference(root)
    except UsageError as error:
        return str(error)
    shown = patches.cut(found.patch, most_bytes)
    lines = [block_quoted(shown.decode(errors="replace")) if shown else "None is on record."]
    if found.patch:
        path = root.home.session_folder(root.id, auditor) / "work.diff"
        await root.machine.work(write_private, path, found.patch)
        lines += [f"That is only the start, of {len(found.files):,} files."] if shown != found.patch else []
        lines.append(
            f"The whole diff is in {path}. In a copy, `git apply -R` of it gives the files as they were."
        )
    if unshown := [*found.ignored, *(each for each in found.files if not each.is_saved)]:
        lines.append(
            f"Also changed, but ignored by git or too large: {listing((each.path for each in unshown), 50)}."
        )
    return "\n".join(lines)
