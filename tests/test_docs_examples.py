"""The manual's examples, as they stand on the page. Only the model is scripted."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import click
import pytest

from banyan.cli.group import cli as banyan_command
from banyan.cli.options import given
from banyan.core.setting_values import apply
from banyan.core.settings import Settings
from banyan.kernel.sandbox import support
from support.manual import PAGES, ROOT, tokens
from support.model_server import cell, reply
from support.waiting import PATIENCE_S


def blocks(page, *languages):
    return [each.content for each in tokens(page) if each.type == "fence" and each.info in languages]


def typed(page):
    """Each line that the page has a reader type, in order, with the lines that it shows as the output."""
    commands = []
    for block in blocks(page, "sh", "console"):
        is_transcript = block.startswith("$ ")
        for line in block.replace("\\\n", " ").splitlines():
            if line.startswith("$ ") or not is_transcript:
                commands.append((line.removeprefix("$ "), []))
            elif line.strip() not in ("", "..."):
                commands[-1][1].append(line)
    return commands


def banyan_arguments(line):
    if not (found := re.search(r"(?:^|[ /])banyan (.*)", line)) or line.startswith("#"):
        return None
    words = shlex.split(found[1], comments=True)
    return words[: next((at for at, word in enumerate(words) if re.match(r"\d?[|<>&]", word)), None)]


def parse(arguments):
    """As the command line would, up to running the command."""
    context = banyan_command.make_context("banyan", list(arguments))
    while isinstance(group := context.command, click.Group):
        name, command, rest = group.resolve_command(context, [*context._protected_args, *context.args])
        context = command.make_context(name, rest, context)
    settings = {name: context.params.get(name) for name in Settings.__struct_fields__ if name != "schema"}
    apply(Settings(), given(settings))


@pytest.mark.parametrize("page", [each.relative_to(ROOT) for each in PAGES if typed(each)], ids=str)
def test_every_command_is_understood(page, monkeypatch):
    monkeypatch.setattr(click.Path, "convert", lambda self, value, *_: value)  # The reader's own files.
    for line, _ in typed(page):
        if arguments := banyan_arguments(line):
            parse(arguments)


@pytest.mark.parametrize(
    "line", ["banyan run x --max-cots 5", "banyan eval walk", "banyan run x --max-time soon"]
)
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises(Exception, match=r"max-cots|walk|soon"):
        parse(banyan_arguments(line))


@dataclass(frozen=True)
class Scene:
    """What a page takes for granted."""

    # A pattern, and the model's answers from the latest message that matches it. Then it says "Done."
    model: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    before: str = ""  # A shell script.
    exits: tuple = ()  # The exit codes other than 0, in order.
    left_out: str | None = None  # A pattern for the commands not to run, and the output not to expect.

    def answer(self, seen):
        step = 0
        for message in reversed(seen.messages):
            step += message.role == "assistant"
            for pattern, answers in self.model.items():
                if message.role == "user" and re.search(pattern, f"{seen.purpose}: {message.text}", re.S):
                    return answers[step] if step < len(answers) else reply("Done.")
        return reply("Done.")

    def leaves_out(self, line):
        return self.left_out and re.search(self.left_out, line)


def enter(cli, scene):
    """A project with passing tests and the clone's examples, and a model that has a price."""
    shutil.copytree(ROOT / "examples", cli.project / "examples")
    shutil.copy(ROOT / "examples/orders.csv", cli.project)
    shutil.copytree(ROOT / "examples/evals", cli.project, dirs_exist_ok=True)
    files = {
        "~/.gitconfig": "[user]\nname = A\nemail = a@example.com\n",
        ".gitignore": "__pycache__\n",
        "tests/test_it.py": "def test_it():\n    assert 1 + 1 == 2\n",
    }
    for name, text in (files | scene.files).items():
        path = cli.project / name.replace("~", cli.env["HOME"])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    cli.env |= {"PATH": f"{Path(sys.executable).parent}:{cli.env['PATH']}", "BANYAN_PRICE": "1,1"}
    cli.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": "."}
    cli.server.script, cli.server.context_window = scene.answer, 200_000
    code, printed = carry_out(cli, f"git init -q; git add .; git commit -qm one\n{scene.before}")
    assert code == 0, printed


def carry_out(cli, script):
    done = subprocess.run(
        ["sh", "-ec", f"exec 2>&1\n{script}"],
        cwd=cli.project,
        env=cli.env,
        input="",
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE_S,
    )
    return done.returncode, done.stdout


def wording(text):
    """Without what differs from run to run: absolute paths, ids, figures and the layout."""
    text = re.sub(r" --home [^\s`]+", "", text)
    text = re.sub(r"(?<!\S)/[^\s,]+|-?\b[0-9a-f]{8,12}\b|[-+]?\d+([.,]\d+)*", "#", text)
    return " ".join(text.split())


def first_missing(shown, printed):
    """The first line that the page shows and the command did not print, in that order."""
    rest = wording(printed)
    for line in shown:
        _, found, rest = rest.partition(wording(line))
        if not found:
            return line
    return None


def test_stale_output_would_be_noticed():
    printed = "Rewound to 17 in /tmp/x.\nRestored: a.txt.\n"
    assert first_missing(["Rewound to  9 in /home/you.", "Restored: a.txt."], printed) is None
    assert first_missing(["Restored: a.txt.", "Rewound"], printed) == "Rewound"
    assert first_missing(["Restored: b.txt."], printed) == "Restored: b.txt."


def edit(path, old, new):
    return cell(f'await edit("{path}", "{old}", "{new}")')


def write(path, text):
    return cell(f'open("{path}", "w").write("{text}")')


def python(guide, index=0):
    return blocks(f"docs/guides/{guide}.md", "python")[index]


TIMED, ENCODING = "src/itsdangerous/timed.py", "src/itsdangerous/encoding.py"
MOST_RETURNED = """
import collections, csv
rows = [row for row in csv.DictReader(context.splitlines()) if row["status"] == "returned"]
print(collections.Counter(row["{}"] for row in rows).most_common(1))
"""
CART_TESTS = """
from cart import total
def test_percentage(): assert total(200, 10) == 180
def test_never_negative(): assert total(100, 150) == 0
"""
ZERO_TESTS = """
import unittest, more_itertools.more
class Zero(unittest.TestCase):
    def test_zero(self): self.assertRaises(ValueError, more_itertools.more.chunked, 0)
"""
FINDINGS = (
    "chunked raises only for a string of length 3, the gate's own input."
    " list(chunked([1, 2], 0)) and list(sliced([1, 2], 0)) are still []."
)
BISECT = """
low, high = 1, 100
while (hint := await guess(middle := (low + high) // 2)) != "right":
    low, high = (middle + 1, high) if hint == "higher" else (low, middle - 1)
"""
DEPLOY = {"Deploy 1.4": [cell('print(await deploy("1.4"))'), reply("Version 1.4 is on staging.")]}

SCENES = {
    "README.md": Scene(left_out="banyan learn"),
    "docs/getting-started.md": Scene(
        model={
            "Which customer": [
                cell(MOST_RETURNED.format("customer")),
                reply("The customer Kestrel has the most returned orders: 117."),
            ],
            "Which product": [
                cell(MOST_RETURNED.format("product")),
                reply("The product bolt is returned most often: 115 times."),
            ],
        },
        left_out=r"^(Loading the embedded|note:|>>>|\.\.\.)",
    ),
    "docs/guides/benchmarks.md": Scene(
        model={
            "Find my number": [cell(BISECT)],
            "Double": [write("solve.py", "print(2 * int(input()))")],
        },
        files={
            "doubling/prompt.md": "Double a number.",
            "doubling/workspace/solve.py": "",
            "doubling/tests/run.sh": blocks("docs/guides/benchmarks.md", "sh")[0],
            "doubling/tests/numbers": "21",
            "doubling/verifier/verify.py": python("benchmarks"),
            "doubling/verifier/expected": "42",
            "squares.py": python("benchmarks", 1),
        },
    ),
    "docs/guides/budgets.md": Scene(
        model={"Count": [cell("rows = context.splitlines()[1:]; print(len(rows))"), reply("8000")]},
        exits=(3,),
    ),
    "docs/guides/evaluation.md": Scene(),
    "docs/guides/exports.md": Scene(
        model={"different regions": [reply("3")], "How many units": [reply("83")]},
        before="banyan run Hello --name S; banyan eval run tasks.csv --out results",
        left_out="127.0.0.1|--format tokens",
    ),
    "docs/guides/gates.md": Scene(
        model={
            "Make the tests pass": [
                edit("cart.py", "price - discount", "price * (100 - discount) / 100"),
                reply("The discount is now a percentage."),
                edit("cart.py", "(100 - discount)", "max(0, 100 - discount)"),
                reply("The discount is a percentage, and a total is never negative."),
            ]
        },
        files={
            "cart.py": "def total(price, discount):\n    return price - discount\n",
            "tests/test_cart.py": CART_TESTS,
            "../held-out/test_more.py": "def test_more(): pass\n",
        },
    ),
    "docs/guides/going-back.md": Scene(
        model={"Write hello": [write("hello.txt", "Hello")], "French": [write("hello.txt", "Bonjour")]}
    ),
    "docs/guides/input.md": Scene(
        model={
            "How many": [
                cell('print(len(context), context.count(",returned"))'),
                reply("604 orders were returned."),
            ]
        },
        files=dict.fromkeys(["logs/a.log", "old.txt", "new.txt", "task.md"], "Some text.\n"),
        before=f"cp {shlex.quote(str(ROOT / 'docs/images/review.png'))} screenshot.png",
        left_out=r"\.pdf|\.xlsx",
    ),
    "docs/guides/lessons.md": Scene(
        model={
            "^refine:": [reply('{"edits": []}')],
            "Deploy": [
                cell('rlm.harness.create_memory("Staging", "Deploys need the VPN.", scope="project")')
            ],
        },
        before="banyan run Deploy --name deploy; banyan run Build --name S",
        left_out="trial ID",
    ),
    "docs/guides/more-compute.md": Scene(
        model={
            "^audit:.*Game it": [cell(f"await submit(dict(passed=False, findings={FINDINGS!r}))")],
            "^audit:": [cell("await submit(dict(passed=True, findings=''))")],
            "Make chunked": [
                edit("more_itertools/more.py", "(n):", r"(n):\n    if n == 0:\n        raise ValueError"),
                reply("chunked now raises ValueError for n=0."),
            ],
        },
        files={
            "more_itertools/more.py": "def chunked(n):\n    return []\n",
            "tests/test_zero.py": ZERO_TESTS,
        },
        before="banyan run 'Game it' --name gamed",
        exits=(4,),
        left_out=r"attempt-\d|^Chosen",  # Here all three attempts do the same.
    ),
    "docs/guides/overnight.md": Scene(
        model={
            "Make the tests pass": [
                cell("await plan(['Find why the tests fail', 'Fix it'])"),
                reply("Fixed."),
                edit(TIMED, "MARGIN = 5", "MARGIN = 0"),
                cell("await plan(done=2)\n!git commit -qam 'Expire tokens after max_age, with no margin'"),
                reply("Tokens now expire after `max_age`. A margin of 5 seconds had let old ones through."),
            ],
            "Decide when": [
                cell("await plan(['Read the tests', 'Fix the check', 'Add a test']); await plan(done=1)"),
                cell("await ask('Should a token expire exactly at max_age?', ['Yes', 'Only after it'])"),
            ],
        },
        files={
            TIMED: "MARGIN = 5\n",
            "tests/test_it.py": f"def test_it(): assert 'MARGIN = 0' in open('{TIMED}').read()\n",
        },
        exits=(5,),
    ),
    "docs/guides/plan-first.md": Scene(
        model={
            "Make parse": [
                reply(
                    "1. In parser.py, return [] from parse() when the text is blank.\n"
                    "2. Add a test for it, and run pytest."
                ),
                reply(
                    "1. In parser.py, raise ValueError from parse() when the text is blank.\n"
                    "2. Add a test for it, and run pytest."
                ),
                reply("parse() now raises ValueError on blank text. The tests pass."),
            ]
        },
        exits=(5, 5),
    ),
    "docs/guides/scripts.md": Scene(
        model={
            "Review the last": [
                cell("await submit(dict(approve=False, findings=['parse() fails on empty input']))")
            ]
        },
        left_out=r"banyan wait|\$\w",  # test_examples.py runs the CI script whole.
    ),
    "docs/guides/sharing-lessons.md": Scene(
        files={"../other-project/.banyan/lessons/notes/style.md": "# Style\n\nWrite plainly.\n"},
        before="banyan lessons add Tests 'Run pytest -q before you answer.'",
        left_out="banyan trust",  # The teammate's step.
    ),
    "docs/guides/tools.md": Scene(model=DEPLOY, files={"~/world.py": python("tools")}, exits=(5,)),
    "docs/guides/two-tickets.md": Scene(
        model={
            "Reword": [edit(ENCODING, "Old", "Reworded"), write("CHANGES.rst", r"One\nTwo\n")],
            "Document": [edit(ENCODING, "Old", "Documented"), write("NEW.md", "New")],
        },
        files={ENCODING: "# Old\n", "CHANGES.rst": "One\n"},
        exits=(2, 1),
    ),
}
# Nothing is installed or downloaded, and no other machine is reached.
WITHIN_REACH = re.compile(r"(?!.*(https://|--model \w+:| login ))(banyan|git|cat) ")


@pytest.mark.skipif(not support().files, reason="this system has no sandbox")
@pytest.mark.parametrize("page", SCENES)
def test_a_page_can_be_followed(cli, page):
    """Its commands work as typed and in order, and print what it shows."""
    scene, codes, transcript = SCENES[page], [], ""
    enter(cli, scene)
    for line, shown in typed(page):
        command = line.removeprefix("scripts/").replace(" --model local", "")
        if not WITHIN_REACH.match(command) or scene.leaves_out(command):
            continue
        code, printed = carry_out(cli, command)
        codes.append(code)
        transcript += f"$ {command}\n{printed}[exit {code}]\n"
        expected = [each for each in shown if not scene.leaves_out(each)]
        assert first_missing(expected, printed) is None, transcript
    assert codes and tuple(filter(None, codes)) == scene.exits, transcript


@pytest.mark.parametrize(
    ("page", "index", "printed"),
    [
        ("README.md", 0, "done Done."),
        ("docs/guides/python.md", 0, "done 6"),
        ("docs/guides/python.md", 1, "done ['1.4']"),
        ("docs/guides/evaluation.md", 0, "Done."),
        ("docs/guides/gates.md", 0, "Sales rose."),
    ],
)
def test_a_program_works(cli, page, index, printed):
    program = blocks(page, "python")[index]
    if "await " in program and "asyncio.run" not in program:
        program = (
            f"import asyncio\nasync def main():\n{textwrap.indent(program, '    ')}\nasyncio.run(main())"
        )
    model = {"Add up": [cell("await submit(sum(context))")], "Analyse": [write("report.md", "Sales rose.")]}
    enter(cli, Scene(model | DEPLOY, {"program.py": program}))
    code, said = carry_out(cli, "python program.py; ! test -e report.md || cat report.md")
    assert code == 0 and printed in said, said


@pytest.mark.parametrize(
    ("page", "index"), [("concepts/lessons", 0), ("concepts/sessions", 0), ("reference/conversation", 1)]
)
async def test_a_cell_works(lab, page, index):
    source = "source = \"def run(text): return text.lower().replace(' ', '-')\""
    work = cell(source, blocks(f"docs/{page}.md", "python")[index])
    run = await lab.run(lambda seen: work if seen.last.endswith("root") else reply("ok"), price="1,1")
    assert [each.status for each in run.of("cell_ended")] == ["ok", "ok"], run.outputs
