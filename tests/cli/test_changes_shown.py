from support.folders import repository
from support.lab import roles
from support.model_server import cell, reply


def test_run_and_log_show_each_change_and_who_made_it(cli):
    repository(cli.project, {"a": "old\n", ".gitignore": ".env\n"})
    cli.server.script = roles(
        root=[
            cell("await edit('a', 'old', 'newer')"),
            cell("await (await rlm('child', name='kid')).result()"),
            reply("Done."),
        ],
        child=[
            cell("open('b', 'w').write('x\\x1b[2J\\n'); open('.env', 'w').write('sec' + 'ret')"),
            reply("ok"),
        ],
    )
    progress, log = cli("run", "root", "--name", "job")[1], cli("log", "job")[0]
    assert progress.count("+newer") == log.count("+newer") == 1 and "  kid: b added, +1 -0" in progress
    assert "job  changed 1 file\n       a +1 -1" in log and "kid  changed 1 file" in log
    for shown in (progress, log):
        assert shown.count("+x\\x1b[2J") == 1 and ".env (added)" in shown and "secret" not in shown


def test_a_worktrees_closing_commit_is_not_shown_as_a_change(cli):
    repository(cli.project, {"a": "old\n"})
    cli.server.script = roles(root=[cell("await bash('echo new > a; git branch side')"), reply("Done.")])
    progress = cli("run", "root", "--worktree", "--name", "job")[1]
    for shown in (progress, "".join(cli("diff", "job", "--stat"))):
        assert "In the repository itself: the branch side (added)." in shown and "(modified)" not in shown


def test_the_advice_after_a_refused_merge_is_aimed_at_the_same_home(cli):
    repository(cli.project, {"a": "old\n"})
    session = cli.detach([cell("open('a', 'w').write('theirs')"), reply("ok")], "--worktree")
    cli("wait", session)
    (cli.project / "a").write_text("mine")
    assert f"banyan merge {session} --markers --home {cli.home}" in cli("merge", session, code=2)[1]
