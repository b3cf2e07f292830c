from support import crash


def test_random_kills_lose_nothing_and_repeat_nothing(cli):
    faults, counts = crash.run(cli, kills=15, seed=1)
    assert faults == []
    assert counts["cell_started"] > 10
    assert counts["kills"]["daemon"] > 0
