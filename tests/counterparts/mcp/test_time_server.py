import sys
from pathlib import Path

from support.model_server import cell, reply


def test_the_reference_time_server_is_added_and_called(cli):
    cli("mcp", "add", "time", "--", Path(sys.executable).with_name("mcp-server-time"))
    assert "convert_time" in cli("mcp", "get", "time", "--tools")[0]
    cells = cell(
        "help(mcp.time)",
        "print(await mcp.time.convert_time('UTC', '12:00', target_timezone='Asia/Kolkata'))",
        "await mcp.time.get_current_time('Nowhere/Land')",
    )
    session = cli.detach([cells, reply("ok")])
    cli("wait", session)
    helped, converted, refused = (each["output"] for each in cli.events(session, "cell_ended"))
    assert "get_current_time(timezone: str)" in helped
    assert "T17:30:00+05:30" in converted
    assert "McpToolError" in refused and "Nowhere/Land" in refused
