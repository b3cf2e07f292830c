"""A run in a checkout of its own, merging it, and what a child's branch holds."""

import os
import shutil
import venv
from pathlib import Path

import pytest

import banyan
from banyan.core import commands
from banyan.core.changes import Difference, Merged, Undone
from banyan.core.errors import UsageError
from support.folders import contents, git, repository, write
from support.lab import blocks_until, roles, until
from support.model_server import cell, reply

LINES = "".join(f"line {number}\n" for number in range(30))
IDENTITY = "export GIT_{AUTHOR,COMMITTER}_{NAME=A,EMAIL=a@example.com}"


def bash(command):
    return cell(f"%%bash\n{IDENTITY}\n{command}")


async def does(lab, command, after=None, **options):
    script = [bash(command), reply("ok")]
    run = await (lab.go_on(after, script) if after else lab.run(script, worktree=True, **options))
    assert all(each.status == "ok" for each in run.of("cell_ended")), run.outputs
    return run


async def merge(lab, run, **options):
    origin = commands.Origin(str(lab.project), lab.env)
    return await lab.runtime._execute(commands.Merge(run.session.id, origin, **options), Merged)


def started(run):
    return run.of("session_started")[0]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


async def test_it_starts_from_the_working_files_and_merges_around_the_persons_edits(lab):
    repository(lab.project, {"a": LINES, "staged": "0", "gone": "x", "old/b": "b", ".gitignore": ".env\n"})
    write(lab.project, {"staged": "1", "new": LINES, ".env": "A=1\n"})
    git(lab.project, "add", "staged")
    (lab.project / "gone").unlink()
    (lab.project / "a").chmod(0o600)
    before, index = contents(lab.project), (lab.project / ".git/index").read_bytes()
    run = await does(
        lab,
        "cat staged .env; ls; sed -i 's/line 2$/two/' a new; chmod +x a; rm -r old; mkdir d; ln -s ../a d/l\n"
        f"touch {lab.project}/stray 2>/dev/null; true",
    )
    assert run.outputs[0].split() == ["1A=1", "a", "new", "old", "staged"]
    assert contents(lab.project) == before and (lab.project / ".git/index").read_bytes() == index

    edit(lab.project / "a", "line 20\n", "twenty\n")
    before = contents(lab.project)
    planned = await merge(lab, run, dry_run=True)
    assert contents(lab.project) == before
    merged = await merge(lab, run)
    assert merged == planned and [each.path for each in merged.files] == ["a", "d/l", "new", "old/b"]
    two = LINES.replace("line 2\n", "two\n")
    after = contents(lab.project)
    assert after["a"] == (0o100700, two.replace("line 20\n", "twenty\n").encode())
    assert (after["new"][1], after["d/l"][1], "old" in after) == (two.encode(), "../a", False)
    assert (lab.project / ".git/index").read_bytes() == index
    assert git(lab.project, "log", "--format=%s") == "start\n"


async def test_two_tickets_merge_in_turn_and_a_merge_can_be_repeated(lab):
    repository(lab.project, {"a": LINES})
    one = await does(lab, "sed -i 's/line 2$/two/' a; echo 1 > extra")
    other = await does(lab, "sed -i 's/line 20$/twenty/' a; git commit -qam mine")
    await merge(lab, one)
    await merge(lab, other)
    (lab.project / "extra").unlink()
    assert not (await merge(lab, one)).files
    await does(lab, "sed -i 's/two/zwei/' a", after=one)
    await merge(lab, one)
    assert set(contents(lab.project)) == {"a"}
    assert (lab.project / "a").read_text() == LINES.replace("line 2\n", "zwei\n").replace("line 20", "twenty")
    await banyan.Session(lab.runtime, other.session.id).undo()
    await merge(lab, other)
    assert (lab.project / "a").read_text() == LINES.replace("line 2\n", "zwei\n")


async def test_a_conflict_changes_nothing_and_markers_keep_both_sides(lab):
    repository(lab.project, {"a": LINES, "bin": b"\0", "mine": "0", "theirs": "0"})
    run = await does(lab, "sed -i 's/line 2$/two/' a; echo 1 | tee fine both theirs >> bin; rm mine")
    write(lab.project, {"a": LINES.replace("line 2\n", "deux\n"), "bin": b"\0\0", "both": "2\n", "mine": "2"})
    (lab.project / "theirs").unlink()
    before, conflicts = contents(lab.project), ("a", "bin", "both", "mine", "theirs")
    assert (await merge(lab, run)).conflicts == conflicts and contents(lab.project) == before
    assert (await merge(lab, run, markers=True)).marked == conflicts
    after = {name: data for name, (_, data) in contents(lab.project).items()}
    assert b"<<<<<<< yours\ndeux\n=======\ntwo\n>>>>>>> the run's\n" in after.pop("a")
    assert b"2\n=======\n1\n" in after.pop("both")
    assert after == {"bin": b"\0\0", "bin.theirs": b"\x001\n", "fine": b"1\n", "mine": b"2", "theirs": b"1\n"}


async def test_the_agent_can_resolve_a_conflict_by_merging_with_git(lab):
    repository(lab.project, {"a": "0\n"})
    run = await does(lab, "echo 1 > a")
    write(lab.project, {"a": "2\n"})
    git(lab.project, "commit", "-qam", "mine")
    assert (await merge(lab, run)).conflicts
    await does(lab, "git merge main; echo 3 > a", after=run)
    assert not (await merge(lab, run)).conflicts and (lab.project / "a").read_text() == "3\n"


async def test_a_reset_in_the_checkout_does_not_take_the_persons_uncommitted_work(lab):
    repository(lab.project, {"a": "0"})
    write(lab.project, {"a": "1", "notes": "mine"})
    await merge(lab, await does(lab, "git reset -q --hard main; printf 2 > b"))
    overlapping = await does(lab, "git reset -q --hard main; printf 3 > a")
    assert (await merge(lab, overlapping)).conflicts == ("a",)
    assert {name: data for name, (_, data) in contents(lab.project).items()} == {
        "a": b"1",
        "notes": b"mine",
        "b": b"2",
    }


async def test_a_rebase_keeps_the_start_and_a_new_private_file_stays_private(lab):
    repository(lab.project, {"a": "0"})
    write(lab.project, {"notes": "mine\n", "b": "b"})
    git(lab.project, "add", "b")
    run = await does(lab, "echo more >> notes; echo 1 > key; chmod 600 key")
    git(lab.project, "commit", "-qm", "b")
    await does(lab, "git rebase -q main; chmod 600 key", after=run)
    assert [each.path for each in (await merge(lab, run)).files] == ["key", "notes"]
    assert contents(lab.project)["key"] == (0o100600, b"1\n")
    assert (lab.project / "notes").read_text() == "mine\nmore\n"


async def test_a_file_can_become_a_folder_and_odd_names_are_merged(lab):
    repository(lab.project, {"a": "0", "d/e/f": "0", "[x]*": "0"})
    run = await does(lab, "rm -r a d; mkdir a; echo 1 | tee a/b d '[x]*' $'caf\\xe9\\n' > ./-n")
    await merge(lab, run)
    theirs = contents(started(run).cwd)
    del theirs[".git"]
    assert contents(lab.project) == theirs and len(theirs) == 6


@pytest.mark.at_home("A tree on another machine cannot be moved.")
async def test_it_follows_a_renamed_project(lab):
    repository(lab.project, {"a": "0"})
    run = await does(lab, "printf 1 > a")
    lab.project = lab.project.rename(lab.project.with_name("renamed"))
    with pytest.raises(UsageError, match="is gone"):
        await merge(lab, run)
    origin = commands.Origin(str(lab.project), lab.env)
    await lab.runtime._execute(commands.Move(run.session.id, origin), type(None))
    await merge(lab, await does(lab, "printf 2 >> a", after=run))
    assert (lab.project / "a").read_text() == "12"


async def test_it_has_the_projects_lessons_and_environment(lab):
    repository(lab.project, {"src/ours.py": "VALUE = 0", ".gitignore": ".venv/"})
    venv.create(lab.project / ".venv", symlinks=True)
    write(next((lab.project / ".venv/lib").glob("*/site-packages")), {"ours.pth": str(lab.project / "src")})
    gate = ".venv/bin/python -c 'import ours; assert ours.VALUE == 11'"
    run = await does(lab, "echo VALUE = 11 > src/ours.py; git status -s", gate=[gate], gate_attempts=1)
    assert (run.result.status, run.outputs[0].strip()) == ("done", "M src/ours.py")
    assert lab.runtime._service.scheduler.tree(run.session.id).project == str(lab.project)


async def test_a_second_run_in_a_busy_folder_is_warned(lab, caplog):
    repository(lab.project, {"a": "0"})
    script = roles(slow=[bash(blocks_until("go")), reply("ok")], root=[reply("ok")])
    first = await lab.start(script, "slow", name="first")
    await lab.run(script, worktree=True)
    assert "--worktree" not in caplog.text
    await lab.run(script)
    assert "worked in by first" in caplog.text and "--worktree" in caplog.text
    (lab.project / "go").touch()
    await lab.finish(first)


async def test_a_merge_writes_files_as_git_would_check_them_out(lab):
    repository(lab.project, {".gitattributes": "*.bat eol=crlf\n", "a.bat": b"1\r\n2\r\n"})
    await merge(lab, await does(lab, r"printf '3\r\n' >> a.bat"))
    assert (lab.project / "a.bat").read_bytes() == b"1\r\n2\r\n3\r\n"


async def test_gates_hidden_files_diff_and_undo_work_from_a_subfolder(lab):
    repository(lab.project, {"AGENTS.md": "Be brief.", "top": "0", "pkg/a": "0", "pkg/tests/t": "t"})
    write(lab.project, {"pkg/held/check": "grep -q 1 a"})
    write(lab.project.parent, {"AGENTS.md": "From above."})
    options = {"gate": ["sh held/check"], "hide": ["held"], "protect": [f"{lab.project}/pkg/tests"]}
    script = "cat held/check; git show HEAD:./held/check; echo 1 | tee a b ../top; true"
    run = await does(lab, script, cwd=lab.project / "pkg", **options)
    assert run.result.status == "done" and "grep" not in run.outputs[0]
    assert list(run.of("protected")[0].files) == ["tests/t"]
    assert all(each in run.of("message_queued")[0].text for each in ("Be brief.", "From above."))
    where = {"paths": ("b",), "cwd": str(lab.project / "pkg")}
    found = await lab.runtime._execute(commands.Diff(run.session.id, **where), Difference)
    assert [each.path for each in found.files] == ["b"]
    await lab.runtime._execute(commands.Undo(run.session.id, **where), Undone)
    assert [each.path for each in (await merge(lab, run)).files] == ["pkg/a", "top"]
    listed = await lab.runtime._execute(commands.List(cwd=str(lab.project / "pkg")), list)
    assert len(listed) == 1


async def test_merging_a_run_that_failed_its_gate_warns(lab):
    repository(lab.project, {"a": "0"})
    run = await does(lab, "echo 1 > a", gate=["false"], gate_attempts=1)
    assert "did not end as done" in (await merge(lab, run)).notes[0]


@pytest.mark.parametrize(
    ("work", "is_merged", "stays"),
    [("echo 1 > a", True, False), ("echo 1 > a", False, True), ("echo 1 > results.log", True, True)],
)
async def test_deleting_removes_the_checkout_only_if_nothing_is_lost(lab, work, is_merged, stays):
    repository(lab.project, {"a": "0", ".gitignore": "*.log\n"})
    write(lab.project, {"copied.log": "x"})
    run = await does(lab, work)
    if is_merged:
        await merge(lab, run)
    await lab.runtime._execute(commands.Delete(run.session.id), type(None))
    assert os.path.exists(started(run).cwd) == ("banyan" in git(lab.project, "for-each-ref")) == stays


async def test_work_is_merged_after_its_checkout_is_gone(lab):
    repository(lab.project, {"a": "0"})
    run = await does(lab, "printf 1 > a")
    shutil.rmtree(started(run).cwd)
    await merge(lab, run)
    assert (lab.project / "a").read_text() == "1"


async def test_a_checkout_that_lost_its_repository_is_not_taken_for_unchanged(lab):
    repository(lab.project, {"a": "0"})
    run = await does(lab, "printf 1 > a; rm .git; git init -q")
    session = banyan.Session(lab.runtime, run.session.id)
    with pytest.raises(UsageError, match="git worktree repair"):
        await session.merge()
    shutil.rmtree(f"{started(run).cwd}/.git")
    git(lab.project, "worktree", "repair")
    await session.merge()
    assert (lab.project / "a").read_text() == "1"


async def test_a_run_that_cannot_start_leaves_no_checkout(lab):
    with pytest.raises(UsageError, match="needs a git repository"):
        await lab.run([], worktree=True)
    repository(lab.project, {"a": "0"})
    with pytest.raises(UsageError, match="can be protected"):
        await lab.run([], worktree=True, protect=["../x"])
    assert "banyan" not in git(lab.project, "for-each-ref") + git(lab.project, "branch")
    assert len(git(lab.project, "worktree", "list").splitlines()) == 1


CONFLICT = (
    "git switch -qc side; echo s > a; git commit -qam s; git switch -q -; echo 1 > a; git commit -qam m"
)
WORK = "echo 1 > a; echo 1 > new"
COMMITTED = f"{WORK}; git add -A; git commit -qm work"


@pytest.mark.parametrize(
    "command",
    [
        f"git switch -qc other; {WORK}",
        f"git switch -q --detach; {COMMITTED}",
        f"git switch -qc other; {COMMITTED}; git switch -q -",
        f"git switch -q --detach; {COMMITTED}; git switch -q $own",
        f"{COMMITTED}; git switch -q --detach HEAD^",
        f"{WORK}; git stash -qu",
        f"git switch -q --detach; {WORK}; git stash -qu; touch -t 202001010000 $(git rev-parse --git-path ORIG_HEAD)",
        f"{CONFLICT}; git merge side; echo 1 > new",
        f"{CONFLICT}; git merge side; {WORK}",
        f"{CONFLICT}; git rebase side; echo 1 > new; git add new",
        f"{CONFLICT}; git cherry-pick side; echo 1 > new",
        f"{COMMITTED}; git switch -q --detach main; git branch -D $own",
        f"{COMMITTED}; git update-ref -d refs/heads/$own",
    ],
)
async def test_a_childs_branch_holds_its_work_whatever_it_did_with_git(lab, command):
    repository(lab.project, {"a": "0\n"})
    write(lab.project, {"a": "the person's\n"})
    git(lab.project, "stash")
    parent = "c = await rlm('child', name='child', worktree=True); print(c.branch, await c.result())"
    child = [
        bash(f"own=$(git branch --show-current); {command}"),
        cell("submit(__import__('os').getcwd())"),
        reply("done"),
    ]
    run = await lab.run(roles(root=[cell(parent), reply("ok"), reply("ok")], child=child))
    branch, cwd = run.outputs[0].split()
    assert git(lab.project, "show", f"{branch}:a", f"{branch}:new") == "1\n1\n"
    assert git(cwd, "status", "-sb") == f"## {branch}\n"


async def test_what_other_checkouts_do_to_branches_meanwhile_is_not_the_runs(lab):
    repository(lab.project, {"a": "a"})
    git(lab.project, "branch", "--move", "trunk")
    git(lab.project, "branch", "old")
    deleted = await does(lab, "true")
    work = f"git branch | grep 'ol[d]' | xargs git branch -D; touch begun; {blocks_until('go')}; echo trunk"
    script = roles(slow=[bash(work), reply("ok")], quick=[reply("ok")])
    session = await lab.start(script, "slow", worktree=True)
    checkout = Path((await lab.first(session, "session_started")).cwd)
    await until((checkout / "begun").exists)
    await lab.run(script, "quick", worktree=True)
    await lab.runtime._execute(commands.Delete(deleted.session.id), type(None))
    git(lab.project, "branch", "mine")
    git(lab.project, "commit", "--allow-empty", "-m", "The person's")
    (checkout / "go").touch()
    run = await lab.finish(session)
    found = await lab.runtime._execute(commands.Diff(session.id), Difference)
    branches = {each.path.removeprefix(".git/refs/heads/") for each in found.git} - {".git/HEAD"}
    assert branches == {"old", started(run).branch}
    report = await run.session.report()
    assert report.warnings == ("Branches deleted: old.",)
    assert [each.subject for each in report.commits] == ["Work of slow"]

    await does(lab, "git update-ref refs/heads/trunk HEAD", after=run)
    found = await lab.runtime._execute(commands.Diff(session.id), Difference)
    assert ".git/refs/heads/trunk" in [each.path for each in found.git]
