"""The requests behind `rlm.harness`, subagent specs and skills."""

from datetime import UTC, datetime
from typing import Annotated, Any, get_args

from msgspec import Meta
from msgspec.structs import replace

from banyan.core import events as ev
from banyan.core.errors import UsageError
from banyan.core.lessons import Body, Edit, Kind, Lesson, Scope
from banyan.core.text import listing
from banyan.learning import editing
from banyan.runtime.lessons import writing
from banyan.runtime.lessons.skill_checks import source_of
from banyan.runtime.setup.team.roles import Role
from banyan.runtime.state.tree import Session


def spec_named(session: Session, name: str) -> Lesson | Role:
    """A person's file comes before a lesson, which an agent may have written."""
    tree, specs = session.tree, session.visible("subagent")
    if role := next((each for each in tree.roles if each.name == name), None):
        # It was written for another program, and may name tools that are not here.
        lacking = tree.tools.lacking(role.spec.tools or (), session.started.tools)
        tools = role.spec.tools and tuple(each for each in role.spec.tools if each not in lacking)
        return role._replace(spec=replace(role.spec, tools=tools))
    if not (spec := next((each for each in specs if name in (each.name, each.title, each.id)), None)):
        names = [*(each.name for each in tree.roles), *(each.name for each in specs)]
        raise UsageError(f"There is no subagent spec {name!r}. There are: {listing(names) or 'none'}.")
    return spec


async def write_request(session: Session, edit: Edit) -> Any:
    edit = replace(edit, evidence=edit.evidence or tuple(filter(None, [session.cell])))
    [version] = await writing.write_for(session, "agent", [edit], "written in a cell", session.cell)
    return _entry(version)


async def list_request(
    session: Session, kind: Kind | None = None, name: str | None = None, scope: Scope | None = None
) -> Any:
    kinds = [kind] if kind else get_args(Kind)
    found = [each for one in kinds for each in session.visible(one, name) if scope in (None, each.scope)]
    return await _handed_over(session, found)


async def search_request(
    session: Session, query: str, limit: Annotated[int, Meta(ge=0)] = 10, kind: Kind | None = None
) -> Any:
    is_off = session.tree.root.settings.learn == "off"
    return await _handed_over(
        session, [] if is_off else session.host.lessons.search(session.viewer, query, limit, kind)
    )


async def record_request(
    session: Session,
    trigger: str,
    changes: tuple[str, ...],
    evidence: str = "",
    outcome: str = "",
    id: str | None = None,
) -> Any:
    note = "\n".join(filter(None, (evidence, outcome)))
    event = await session.persist(
        ev.Refined(id or editing.new_refinement(), trigger, changes, note, cause=session.cell)
    )
    return _refinement(event) | {"evidence": evidence, "outcome": outcome}


async def refinements_request(session: Session) -> Any:
    newest_first = list(session.host.log.branch(session.id, ev.Refined))
    return [_refinement(each) for each in reversed(newest_first) if each.refinement]


async def source_request(session: Session, module: str) -> Any:
    if skill := _skill(session, module):
        return source_of(skill)
    found = next((each for each in session.skill_files if each.package and each.module == module), None)
    return found and {"version": "on disk", "code": None, "path": str(found.package)}


async def call_request(session: Session, module: str, version: str, is_first: bool) -> Any:
    """Returns the skill's source if the kernel's is out of date."""
    if not (source := await source_request(session, module)):
        raise UsageError(f"The skill {module} has been withdrawn. Do not use it.")
    if is_first:
        await _note_call(session, module, failed=False)
    return source if source["version"] != version else None


async def failed_request(session: Session, module: str) -> None:
    await _note_call(session, module, failed=True)


async def _note_call(session: Session, module: str, *, failed: bool) -> None:
    skill = _skill(session, module)
    await session.persist(
        ev.SkillCalled(module, skill.id if skill else None, failed=failed, cause=session.cell)
    )


def _skill(session: Session, module: str) -> Lesson | None:
    return next((each for each in session.visible("skill") if each.code and each.module == module), None)


async def _handed_over(session: Session, lessons: list[Lesson]) -> list[dict[str, Any]]:
    """What a cell reads counts as seen, so a revert can trace it."""
    if lessons:
        await session.persist(ev.Consulted(tuple(each.id for each in lessons), cause=session.cell))
    return [_entry(each) for each in lessons]


def _iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def _entry(lesson: Lesson) -> dict[str, Any]:
    fields = (*Body.__struct_fields__, "kind", "version", "status", "refinement")
    return {name: getattr(lesson, name) for name in fields} | {
        "id": lesson.name,
        "scope": "local" if lesson.scope == "session" else lesson.scope,
        "module": lesson.module if lesson.kind == "skill" else None,
        "source": lesson.author,
        "created_at": _iso(lesson.created_at),
        "updated_at": _iso(lesson.updated_at),
    }


def _refinement(event: ev.Refined) -> dict[str, Any]:
    return {
        "id": event.refinement,
        "trigger": event.trigger,
        "changes": event.changes,
        "created_at": _iso(event.at),
    }
