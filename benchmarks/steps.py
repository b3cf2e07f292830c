"""The harness's own time for a step: reading the reply, the log, the ledger, a cell, and the next request.

The model is a loopback server that sends a fixed reply without parsing the request. The sandbox, snapshots
and durability are on; automatic refinement, which would take some of the replies, is off.
Each figure is the time between two requests, so it includes that server.
"""

import json
import multiprocessing
import socket
import statistics
import tempfile
import time
import timeit
from itertools import pairwise
from multiprocessing.connection import Connection

import banyan

STEPS = 1000


def response(step: int) -> bytes:
    function = {"name": "ipython", "arguments": json.dumps({"code": f"n = {step} + 1; n"})}
    call = {"tool_calls": [{"index": 0, "id": f"call_{step}", "function": function}]}
    choice = {"index": 0, "delta": call if step < STEPS else {"content": "done"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 1000 + 50 * step, "completion_tokens": 20}
    body = f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n"
    return f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def serve(listener: socket.socket, results: Connection) -> None:
    arrivals: list[float] = []
    responses = [response(step) for step in range(STEPS + 1)]
    while len(arrivals) <= STEPS:
        connection, _ = listener.accept()
        with connection, connection.makefile("rb") as reader:
            while len(arrivals) <= STEPS and (request_line := reader.readline()):
                headers = dict(line.lower().split(b":", 1) for line in iter(reader.readline, b"\r\n"))
                if not request_line.startswith(b"POST"):
                    connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                reader.read(int(headers[b"content-length"]))
                arrivals.append(time.perf_counter())
                connection.sendall(responses[len(arrivals) - 1])
    results.send(arrivals)


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as project:
        multiprocessing.Process(target=serve, args=(listener, theirs), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        result = banyan.run(
            "Count.", model="scripted", base_url=url, context_window="1M", refine_every=0, cwd=project
        )
    assert result.answer == "done", result
    yardstick_ms = min(timeit.repeat("sum(range(10**6))", number=1, repeat=10)) * 1000
    print(f"the machine's speed just now: sum(range(10**6)) takes {yardstick_ms:.0f} ms")
    # The first step also starts the kernel.
    steps_ms = [(later - earlier) * 1000 for earlier, later in pairwise(ours.recv())][1:]
    for title, part in (
        ("all steps", steps_ms),
        ("first 100", steps_ms[:100]),
        ("last 100", steps_ms[-100:]),
    ):
        print(f"{title}: median {statistics.median(part):.2f} ms, mean {statistics.fmean(part):.2f} ms")


if __name__ == "__main__":
    main()
