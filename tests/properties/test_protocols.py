"""The host's ends of a kernel's socket and of the daemon's. Each test makes its own socket."""

import asyncio
import json
import socket

import msgspec
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec import inspect

from banyan.core.errors import KernelError
from banyan.core.version import VERSION
from banyan.daemon import protocol
from banyan.daemon.schema import PUBLIC
from banyan.guest import wire
from banyan.guest.wire import Kind
from banyan.kernel.channel import Channel
from banyan.store.home import Home
from support.lab import PATIENCE_S
from support.model_server import reply
from support.properties import cut, examples, integers, json_values, mostly

DEEP = b"[" * 100_000


def frame(kind, number, body):
    return wire.header(kind, number, len(body)) + body


bodies = mostly(
    json_values.map(lambda value: json.dumps(["echo", {"x": value}]).encode()), st.binary() | st.just(DEEP)
)
frames = st.builds(frame, mostly(st.sampled_from(Kind), st.integers(0, 255)), st.integers(0, 3), bodies)
oversized = st.just(wire.HEADER.pack(wire.MAGIC, Kind.CALL, 1, 2**63))


async def open_channel():
    async def echo(name, payload):
        return payload

    ours, theirs = socket.socketpair()
    lost = asyncio.get_running_loop().create_future()
    channel = Channel(ours, echo, lost.set_result)
    await channel.open()
    return channel, lost, *await asyncio.open_unix_connection(sock=theirs)


@examples(150)
@given(st.lists(mostly(frames, st.binary() | oversized), max_size=6))
async def test_whatever_a_kernel_writes_the_host_sees_it_end_and_no_call_hangs(written):
    channel, lost, _, writer = await open_channel()
    call = channel.call("run")
    writer.write(b"".join(written))
    writer.write_eof()
    await asyncio.wait_for(lost, PATIENCE_S)
    channel.close("It died.")
    writer.transport.abort()
    assert call.done() and isinstance(call.exception(), KernelError | None)


@examples(60)
@given(st.lists(bodies, max_size=5), st.lists(st.integers(0), max_size=5))
async def test_each_request_of_a_kernel_gets_its_own_answer(requests, places):
    channel, lost, reader, writer = await open_channel()
    for piece in cut(b"".join(frame(Kind.CALL, *each) for each in enumerate(requests)), places):
        writer.write(piece)
        await asyncio.sleep(0)
    answers = {}
    for _ in requests:
        _, kind, number, size = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
        answers[number] = kind, json.loads(await reader.readexactly(size))
    for number, body in enumerate(requests):
        if body.startswith(b'["echo"'):
            assert answers[number] == (Kind.RESULT, json.loads(body)[1])
        else:
            assert answers[number][0] == Kind.ERROR
    assert not lost.done()
    channel.close("The test is over.")
    writer.transport.abort()


# No generated value may choose a model, an address, a path or code to run, or wait for ever.
LEFT_OUT = {"origin", "inputs", "path", "since", "until", "options", "code", "check"}
texts = st.sampled_from(
    ["", " ", "\0", "1h", "9" * 30 + "d", "* * * * *", "0001-01-01", "UTC", '"*(', "é" * 300]
)
numbers = st.sampled_from(
    ["max_steps", "max_tokens", "max_time", "max_cost", "max_depth", "context_window", "price"]
)
options = st.dictionaries(numbers, texts | json_values, max_size=1)


def values(kind):
    match kind:
        case inspect.UnionType():
            return st.one_of(*map(values, kind.types))
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
        case inspect.StructType():
            fields = [each for each in kind.fields if each.name not in LEFT_OUT]
            drawn = {
                f.name: mostly(st.just("root") if f.name == "session" else values(f.type)) for f in fields
            }
            required = {each.name: drawn.pop(each.name) for each in fields if each.required}
            tag = {kind.tag_field: st.just(kind.tag)} if kind.tag else {}
            if any(each.name == "options" for each in kind.fields):
                required["options"] = options
            return st.fixed_dictionaries(required | tag, optional=drawn)
        case inspect.VarTupleType():
            return st.lists(values(kind.item_type), max_size=2)
    plain = {inspect.IntType: integers, inspect.StrType: texts, inspect.BoolType: st.booleans()}
    return plain.get(type(kind), st.none())


names = sorted(PUBLIC.keys() - {"examine", "import", "cancel"})
commands = st.one_of([values(inspect.type_info(PUBLIC[name])) for name in names])


@examples(200)
@given(mostly(commands, st.binary() | json_values.map(lambda value: json.dumps(value).encode())))
@example(DEEP)
@example({"command": "watch", "session": "root", "tail": -1})
@example({"command": "history", "session": "root", "limit": 2**63})
async def test_the_daemon_answers_any_request_without_a_fault_of_its_own(lab, request_):
    if "root" not in [each.name for each in await lab.runtime.sessions()]:
        await lab.run(lambda seen: reply("ok"), name="root")
    address = protocol.read_address(Home(lab.home))
    if isinstance(line := request_, dict):
        env = lab.env | {"BANYAN_BASE_URL": lab.server.url, "BANYAN_MODEL": "scripted"}
        fixed = {"origin": {"cwd": str(lab.project), "env": env}, "until": "now"}
        envelope = {"protocol": protocol.PROTOCOL, "version": VERSION, "token": address.token}
        line = json.dumps(envelope | {"command": line | fixed}).encode()
    reader, writer = await asyncio.open_unix_connection(address.socket)
    writer.write(line + b"\n")
    answer = await asyncio.wait_for(reader.read(), PATIENCE_S)
    *_, last = (msgspec.json.decode(each, type=protocol.Reply) for each in answer.splitlines())
    writer.close()
    assert isinstance(last, protocol.Done) or not last.message.startswith("Banyan failed")
