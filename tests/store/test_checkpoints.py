import asyncio

from banyan.store.checkpoints import Checkpoints


async def test_saves_that_overlap_take_turns_even_if_one_was_abandoned(tmp_path):
    (project := tmp_path / "project").mkdir()

    def store():
        return Checkpoints(tmp_path / "store", project, 10**9)

    for version in range(3):
        for number in range(300):
            (project / str(number)).write_text(f"{version} {number}")
        abandoned = asyncio.create_task(store().save())
        await asyncio.sleep(0)
        abandoned.cancel()
        [tree] = set(await asyncio.gather(*(store().save() for _ in range(4))))
    await store().copy_out(tree, copy := tmp_path / "copy")
    assert {each.name: each.read_text() for each in copy.iterdir()} == {str(n): f"2 {n}" for n in range(300)}
