"""Changes to files: under their cells, on the review screen, and in a rewind."""

from support.folders import contents, repository
from support.lab import Latch, blocks_until, roles
from support.model_server import cell, reply

LINES = "".join(f"line {number}\n" for number in range(1, 31))
TWO_HUNKS = "%%bash\nsed -i 's/^line 2$/second/; s/^line 28$/late/' a; echo fresh > new"


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


async def test_each_change_is_shown_once_and_an_ignored_file_only_by_name(lab, at_terminal):
    repository(lab.project, {"a": "old\n", ".gitignore": ".env\n", ".env": "KEY=1\n"})
    code = (
        "pass\nawait edit('a', 'old', 'newer'); await edit('.env', '1', 'secret')\n"
        "open('[b]\\x1b\"é\\n', 'w').write('odd\\x1b[2J\\n')"
    )
    lab.server.script = [cell(code), reply("Done.")]
    async with at_terminal(lab) as person:
        await person.finishes("Go", "Done.", "1 + newer", r'[b]\x1b"é', r"1 + odd\x1b[2J", ".env (modified)")
        assert person.screen.count("+ newer") == 1 and "secret" not in person.screen
        assert person.screen.index("pass") < person.screen.index("+ newer") < person.screen.index("Done.")


async def test_an_edit_that_no_checkpoint_covers_is_shown_by_its_own_word(lab, at_terminal):
    (lab.project / "a").write_text("old\n")
    run = await lab.run([cell("await edit('a', 'old', 'newer')"), reply("Done.")], checkpoint_limit=0)
    async with at_terminal(lab, session=run.session.id) as person:
        await person.sees("  a +1 -1", "1 + newer")


async def test_childrens_changes_are_in_their_parents_view_and_their_own(lab, at_terminal):
    repository(lab.project, {"a": "a\n"})
    lab.server.script = roles(
        root=[
            cell("pass\nawait (await rlm('near', name='near')).result()"),
            cell("pass\nawait (await rlm('far', name='far', worktree=True)).result()"),
            reply("All done."),
        ],
        near=[cell("%%bash\necho close | rev > one"), reply("ok")],
        far=[cell("%%bash\necho away | rev > two"), reply("ok")],
    )
    both = "near: one added", "1 + esolc", "far: two added", "1 + yawa"
    async with at_terminal(lab, size=(100, 50)) as person:
        await person.finishes("root", "All done.", *both)
        root = person.chat.session
        await person.does("/resume near", "  one added", "1 + esolc", without=["yawa"])
        await person.does("/resume far", "  two added", "1 + yawa", without=["esolc"])
        await person.does(f"/resume {root}", *both)
        await person.does("/fork copy", "─ copy ─", *both)


async def test_a_hunk_and_a_file_are_taken_back_and_a_conflict_needs_a_choice(lab, at_terminal):
    repository(lab.project, {"a": LINES})
    run, file = await lab.run([cell(TWO_HUNKS), reply("Done.")]), lab.project / "a"
    async with at_terminal(lab, session=run.session.id, size=(80, 24)) as person:
        await person.does("/diff", "2 files · +3 -2", "hunk 1 of 2", "+ second")
        person.press("right", "x")
        await person.sees("Take back the hunk at line 28 of a?")
        await person.does("", "Took back the hunk", "hunk 1 of 1", "+2 -1", without=["+ late"])
        assert file.read_text() == LINES.replace("line 2\n", "second\n")

        person.press("right")
        await person.sees("+ fresh")
        person.press("u")
        await person.sees("Take back new?")
        await person.does("", "Took back new.", "1 file ·")
        assert not (lab.project / "new").exists()
        person.press("r")
        await person.sees("Put back what")
        await person.does("", "2 files ·")
        assert (lab.project / "new").read_text() == "fresh\n"

        replace_in(file, "second", "mine")
        person.press("u")
        await person.sees("Someone has since changed the same part of a")
        await person.does("", without=["Someone"])
        assert "mine" in file.read_text()
        person.press("u")
        await person.sees("Someone")
        person.press("down")
        await person.does("", "Took back a.")
        assert file.read_text() == LINES


async def test_a_key_that_comes_while_the_review_reloads_stays_in_its_file(lab, at_terminal):
    repository(lab.project, {"a": LINES})
    run = await lab.run([cell(TWO_HUNKS), reply("Done.")])
    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("/diff", "hunk 1 of 2", "+ second")
        await person.app.screen._load()  # As whenever the agent has changed a file.
        person.press("right", "x")
        await person.sees("Take back", "esc cancel")
        assert "Take back the hunk at line 28 of a?" in person.screen


async def test_the_review_follows_a_running_agent_and_shows_one_turn(lab, at_terminal):
    run, held = await lab.run([cell("%%bash\necho 1 > first"), reply("One.")]), Latch()
    lab.server.script = [
        cell(f"%%bash\n{blocks_until('../go')}; echo 2 > second"),
        held.holding(reply("Two.")),
    ]
    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("More", "until")
        await person.does("/diff", "still at work", "first added")
        (lab.root / "go").touch()
        await person.sees("second added")
        person.press("u")
        await person.sees("The agent is still at work.")
        held.open()
        person.press("t")
        await person.sees("Turn 2")
        person.press("down", "down")
        await person.does("", "as turn 2 made them", "second added", without=["first added"])


async def test_undo_reaches_the_first_message_and_keeps_the_briefing(lab, at_terminal):
    repository(lab.project, {"a": LINES, "AGENTS.md": "Use tabs.\n"})
    start = contents(lab.project)
    lab.server.script = [cell(TWO_HUNKS), reply("Done."), reply("Afresh."), reply("Third.")]
    async with at_terminal(lab) as person:
        await person.finishes("Mistaken", "Done.")
        replace_in(lab.project / "a", "second", "mine")
        await person.does("/undo", "Rewind to before")
        await person.does("", "Restore the files too", without=["Fork"])
        await person.does("", "The files conflict", "same part of a.", without=["--force"])
        person.press("down")
        await person.does("", "Restored: a.", "Removed: new.", "> Mistaken", without=["Done."])
        assert contents(lab.project) == start and not person.chat.story.fold.queued
        person.press("ctrl+c")
        await person.finishes("Better", "Afresh.")

        await person.does("/undo", "Rewind to before")
        await person.does("", "Restore the files too")
        await person.does("", "> Better", without=["Afresh."])
        person.press("ctrl+c")
        await person.does("/fork copy", "─ copy ─")
        await person.finishes("Best", "Third.")
    for seen, task in zip(lab.turns()[-2:], ("Better", "Best"), strict=True):
        [message] = seen.messages
        assert (
            message.text.count("Use tabs.") == 1 and task in message.text and "Mistaken" not in message.text
        )


async def test_a_childs_note_of_progress_is_in_the_agents_view(lab, at_terminal):
    lab.server.script = roles(
        root=[cell("await (await rlm('child', name='kid')).result()"), reply("Done.")],
        child=[
            cell(f"await rlm.progress_note('half' + 'way'); await bash('{blocks_until('go')}')"),
            reply("ok"),
        ],
    )
    async with at_terminal(lab) as person:
        await person.does("root", "1 running")
        person.press("left")
        await person.sees("Agents", "halfway")
        (lab.project / "go").touch()


async def test_a_success_says_how_far_it_was_checked_and_the_report_has_the_rest(lab, at_terminal):
    repository(lab.project, {"tests/test_a.py": "def test_a(): pass\n"})
    lab.server.script = [cell("%%bash\necho 1 > a"), reply("One."), cell("%%bash\nrm tests/*"), reply("Two.")]
    async with at_terminal(lab) as person:
        await person.finishes("Go", "Done, unchecked  /diff shows the changes")
        await person.does("/gate true", "true")
        await person.finishes("More", "Done, gates passed, 1 warning")
        await person.does("/report", "done, gates passed", "It says  Two.", "Next     /diff")


async def test_a_hunk_is_taken_back_in_a_subfolder_of_a_repository(lab, at_terminal):
    repository(lab.project, {"a": "top\n", "sub/a": LINES})
    run = await lab.run([cell(TWO_HUNKS), reply("Done.")], cwd=lab.project / "sub")
    async with at_terminal(lab, session=run.session.id) as person:
        await person.does("/diff 1", "hunk 1 of 2")
        for line in (2, 28):
            person.press("x")
            await person.sees(f"Take back the hunk at line {line} of a?")
            await person.does(
                "", f"Took back the hunk at line {line}", "hunk 1 of 2" if line == 2 else "hunk 2 of 2"
            )
            person.press("right")
    assert (lab.project / "sub/a").read_text() == LINES


async def test_the_winners_conversation_is_shown_and_another_can_be_picked_and_audited(lab, at_terminal):
    def script(seen):
        if seen.purpose == "audit":
            return (
                reply("ok") if seen.step else cell("submit({'passed': False, 'findings': 'Too ' + 'short.'})")
            )
        name = seen.body["model"]
        return reply(f"Work of {name}.") if seen.step else cell(f"open('{name}', 'w').close()")

    run = await lab.run(script, attempt_model=["a", "b"], gate="test -e a", gate_attempts=1)
    async with at_terminal(lab, session=run.session.id, size=(100, 50)) as person:
        await person.sees("open('a'", "Work of a.", "Chose attempt-1", without=["Work of b."])
        await person.does("/pick 2", "open('b'", "Work of b.", without=["Work of a."])
        await person.does("/audit", "Too short.", "with your next message")
