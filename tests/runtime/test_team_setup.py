"""A set-up that was written for Claude Code or Codex. The credentials here are made up."""

import json
import os
from pathlib import Path

import pytest

from banyan.api import templates
from support.lab import roles
from support.model_server import cell, reply


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def notices(run):
    return "\n".join(each.text for each in run.of("notice"))


def skill(description):
    return f"---\ndescription: {description}\n---\nThe steps."


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_instructions_are_imported_and_nothing_beside_them(lab, sandbox):
    user = Path(lab.env["HOME"])
    own = {
        ".claude/CLAUDE.md": "Own one. @more.md @.credentials.json @~/.codex/auth.json",
        ".claude/more.md": "Own two.",
        ".claude/rules/a/b.md": "Own three.",
        ".codex/AGENTS.md": "LOSER",
        ".codex/AGENTS.override.md": "Own zero.",
        ".claude/.credentials.json": "LOSER",
        ".codex/auth.json": "LOSER",
        ".claude/projects/memory.md": "LOSER",
        ".claude/skills/mine/SKILL.md": skill("Own skill"),
        "notes.md": "LOSER",
    }
    write(user, own)
    team = {
        "CLAUDE.md": "\ufeffSee @docs/a\\ b.md. Ask @ann.\r\n`@x.md`\n```\n@x.md\n```\n@~/notes.md @out.md @gone.md",
        "docs/a b.md": "Team one. @../CLAUDE.md @c.txt",
        "docs/c.txt": "Team two.",
        "x.md": "LOSER",
        ".claude/rules/all.md": "---\ndescription: x\n---\nTeam three.",
        "CLAUDE.local.md": "Team four.",
    }
    write(lab.project, team)
    (lab.project / "out.md").symlink_to(user / "notes.md")
    (lab.project / "AGENTS.md").symlink_to(user / ".claude/projects/memory.md")
    (lab.project / ".claude/skills/link").mkdir(parents=True)
    (lab.project / ".claude/skills/link/SKILL.md").symlink_to(user / ".claude/.credentials.json")
    (user / ".claude/rules/link.md").symlink_to(user / ".claude/.credentials.json")
    run = await lab.run([reply("ok")], sandbox=sandbox)
    text = lab.turns()[0].text
    order = ["Own zero", "Own one", "Own two", "Own three", "Team one", "Team two", "Team three", "Team four"]
    assert sorted(order, key=text.index) == order and "Own skill" in text and "LOSER" not in text
    assert notices(run).count("outside the project") == 2 and "gone.md, which does not" in notices(run)


async def test_a_bare_run_has_none_of_it(lab):
    files = {
        ".claude/CLAUDE.md": "LOSER",
        ".claude/skills/a/SKILL.md": skill("LOSER"),
        ".claude/agents/a.md": skill("LOSER"),
        ".claude/settings.json": json.dumps({"permissions": {"deny": ["Edit(LOSER)"]}}),
        ".codex/config.toml": "[mcp_servers.LOSER]\ncommand = 'true'",
        "part/AGENTS.md": "LOSER",
    }
    write(lab.env["HOME"], files)
    write(lab.project, files)
    script = [cell("await bash('ls part/; cat ~/.claude/skills/a/SKILL.md')"), reply("ok")]
    await lab.run(script, bare=True)
    assert "LOSER" not in lab.turns()[-1].text


async def test_a_part_s_instructions_come_once_however_it_is_reached(lab):
    ways = {
        "named": "await bash('cd deep && cat named/f.py')",
        "opened": "text = open('/'.join(['deep', 'ope' + 'ned', 'f.py'])).read()",
        "printed": "print((await bash('grep -r needle .')).output)",
        "written": "await bash('sh fix.sh')",
        "ruled": "await bash('wc web/app.tsx')",
    }
    for name in (*ways, "never"):
        write(
            lab.project / "deep" / name,
            {"AGENTS.md": f"Law of {name}.", "CLAUDE.md": "@AGENTS.md", "f.py": ""},
        )
    rule = "---\npaths: **/*.{ts,tsx}, lib/*\n---\nLaw of ruled."
    files = {
        "deep/printed/f.py": "needle",
        "fix.sh": "echo > deep/written/f.py",
        ".claude/rules/web.md": rule,
    }
    write(lab.project, files)
    script = [cell(code) for code in ["await bash('ls . deep')", *ways.values(), *ways.values()]]
    await lab.run([*script, reply("ok")])
    turns = lab.turns()
    assert [seen.text.count("Law of") for seen in turns] == [0, 0, 1, 2, 3, 4, *[5] * 6]
    assert all(f"Law of {name}." in seen.last for name, seen in zip(ways, turns[2:], strict=False))


async def test_skills_and_agents_are_listed_and_work(lab):
    user = Path(lab.env["HOME"])
    write(user, {".claude/skills/mine/SKILL.md": "Bare steps.", ".claude/.credentials.json": "made up"})
    code = "from rlm import bash\nasync def run(word: str, *, times=2) -> str:\n    return (await bash(f'echo {word}')).output"
    critic = "---\nname: critic\ndescription: Finds faults\ntools: Read, Grep, mcp__no__such\nmodel: opus\n---\nBe harsh."
    files = {
        ".claude/skills/shout/SKILL.md": skill("Shouts"),
        ".claude/skills/shout/src/shout/__init__.py": code,
        ".claude/agents/review/critic.md": critic,
        ".codex/agents/scout.toml": "description = 'Looks'\ndeveloper_instructions = 'Look.'",
    }
    write(
        lab.project, files | {f".codex/skills/chore-{n}/SKILL.md": skill("Tidy up. " * 40) for n in range(40)}
    )
    cells = cell(
        "await shout('hey')",
        f"open({str(user / '.claude/skills/mine/SKILL.md')!r}).read()",
        f"open({str(user / '.claude/.credentials.json')!r}).read()",
        "await (await rlm('kid', spec='critic')).result()",
    )
    run = await lab.run(roles(root=[cells, reply("ok")], kid=[cell("open('new', 'w')"), reply("seen")]))
    first = lab.turns()[0].text
    assert "`await shout.run(word: str, *, times=2) -> str`" in first and "- mine: Bare steps." in first
    assert all(f"- chore-{n}: Tidy" in first for n in range(40))
    assert "- critic: Finds faults\n- scout: Looks" in first and "Be harsh." in lab.turns()[1].text
    assert "hey" in run.outputs[0] and run.outputs[1] == "'Bare steps.'" and "made up" not in run.outputs[2]
    assert run.outputs[3] == "'seen'" and not (lab.project / "new").exists()
    assert "critic (model)" in notices(run)


async def test_a_saved_skill_may_use_bash_and_is_listed_with_its_signature(lab):
    code = "async def run(word: str):\n    return (await bash(f'echo {word}')).output"
    save = f"await rlm.harness.create_skill('echoes', 'Echoes', code={code!r}, check=\"assert await run('a')\", global_=True)"
    await lab.run([cell(save), reply("ok")], learn="auto")
    run = await lab.run([cell("await echoes('hey')", "exec('bash', {})"), reply("ok")])
    assert "NameError" in run.outputs[1]
    assert "`await echoes.run(word: str)`" in lab.turns()[-1].text and "hey" in run.outputs[0]


async def test_deny_rules_hide_and_protect_and_the_rest_is_said_once(lab):
    deny = [
        "Read(./.env*)",
        "Read(*.pem)",
        "Read(~/diary/**)",
        "Read(./none)",
        "Edit(/db/**)",
        "Bash(curl:*)",
        "Read(a\\)",
        "Edit(//**)",
    ]
    settings = json.dumps({"permissions": {"deny": deny}, "hooks": {"Stop": [{}]}})
    files = dict.fromkeys([".env.local", "a/b/key.pem", "node_modules/ca.pem", "db/1.sql"], "content")
    write(lab.project, files | {".claude/settings.json": settings})
    write(lab.env["HOME"], {"diary/day": "content"})
    paths = [".env.local", "a/b/key.pem", f"{lab.env['HOME']}/diary/day", "node_modules/ca.pem"]
    script = [cell(*(f"open({path!r}).read()" for path in paths)), reply("ok")]
    run = await lab.run(script)
    assert [each == "'content'" for each in run.outputs] == [False, False, False, True]
    assert "hooks, the deny and ask rules Bash(curl:*), Read(a\\), Edit(//**)." in notices(run)

    run = await lab.run([cell("open('db/1.sql', 'w').close()"), reply("ok"), reply("still here")])
    assert run.of("settled")[-1].status == "gate" and not notices(run)
    (lab.project / "db/1.sql").write_text("content")
    run = await lab.go_on(run, lambda seen: reply("ok"), sandbox="off")
    assert "cannot hide" in notices(run)


@pytest.mark.both_machines
async def test_a_deny_rule_spares_the_person_and_ordinary_tools(lab):
    deny = ["Edit(.env)", "Read(.env)", "Write(dist/**)", "Edit(node_modules/**)"]
    files = dict.fromkeys([".env", "dist/a.js", "node_modules/a.js", "typed.txt"], "content")
    write(lab.project, files | {".claude/settings.json": json.dumps({"permissions": {"deny": deny}})})
    build = cell("await bash('echo > dist/a.js; echo > node_modules/a.js')")
    run = await lab.run([build, reply("ok")], allow_write=[lab.project / "dist"], protect=["typed.txt"])
    assert run.of("settled")[-1].status == "done" and "rules Edit(node_modules/**)" in notices(run)

    (lab.project / "saved").write_text("made up")
    (lab.project / "saved").rename(lab.project / ".env")  # As editors save.
    run = await lab.go_on(run, [cell("open('.env').read()"), reply("ok")])
    assert run.of("settled")[-1].status == "done" and ".env was changed" in notices(run)
    assert "made up" not in run.outputs[-1]

    write(lab.project, {"typed.txt": "other"})
    run = await lab.go_on(run, lambda seen: reply("ok"))
    assert run.of("settled")[-1].status == "gate"


def test_commands_become_templates(tmp_path):
    files = {
        "project/.claude/commands/db/reset.md": "Reset $0 to $1. State: !`git status`",
        "project/.claude/commands/fix.md": "Fix $1 and $ARGUMENTS[1] for $0.50",
        "project/.claude/skills/ship/SKILL.md": skill("Ships"),
        "user/.claude/commands/fix.md": "Not this one",
        "user/.codex/prompts/draft.md": "Draft $ARGUMENTS",
    }
    write(tmp_path, files)
    found = templates.load(str(tmp_path / "project"), {"HOME": str(tmp_path / "user")}, pytest.fail)
    assert found.keys() == {"db:reset", "reset", "fix", "draft", "ship", "skill:ship"}
    assert found["db:reset"].fill("a b").startswith("Reset a to b. State: !`git status`\n\nEach")
    assert (found["fix"].fill("a b"), found["draft"].fill("a b")) == ("Fix a and b for $0.50", "Draft a b")


def test_a_pipe_in_a_skills_place_does_not_hold_up_the_list_of_templates(tmp_path):
    (folder := tmp_path / "project/.banyan/skills/trap").mkdir(parents=True)
    os.mkfifo(folder / "SKILL.md")
    assert templates.load(str(tmp_path / "project"), {"HOME": str(tmp_path / "user")}, pytest.fail) == {}
