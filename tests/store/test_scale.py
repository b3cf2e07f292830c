from banyan.core import commands, events
from banyan.core.usage import Usage
from support.model_server import reply


async def test_d6_listing_attaching_and_usage_do_not_read_a_large_transcript(lab):
    session = (await lab.run([reply("ok")])).session.id
    service = lab.runtime._service

    async def work_for_a_client():
        """In SQLite's own instructions, which unlike time are the same on every run."""
        steps = []
        service.host.log.db.set_progress_handler(lambda: steps.append(1), 10)
        for command in (commands.List(), commands.Show(session), commands.Spending(session)):
            await lab.runtime._execute(command, object)
        [tail] = [batch async for batch in service.watch(commands.Watch(session, tail=5, until="now"))]
        service.host.log.db.set_progress_handler(None, 0)
        assert len(tail) == 5
        return len(steps)

    before = await work_for_a_client()
    live = service._scheduler.session(session)
    with service.host.log.transaction():
        for _ in range(2000):
            call = live.record(events.CallStarted("turn", "scripted", Usage()))
            live.record(events.CallEnded("turn", "ok", Usage(10, 0, 1), cause=call.id))
            live.record(events.CellEnded("call", "ok", "x" * 20_000))
    assert await work_for_a_client() < 2 * before
    assert (await lab.runtime._execute(commands.Spending(session), object)).output_tokens >= 2000
