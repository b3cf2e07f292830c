"""The reader of a model's stream."""

import json
from contextlib import aclosing, suppress

import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from banyan.core.errors import ProviderError
from banyan.core.messages import UserMessage
from banyan.core.usage import Tokens
from banyan.models.catalog import open_provider
from banyan.models.provider import ModelSpec, Reply, Request
from banyan.models.streams import EventSplitter
from support.model_server import raw_stream
from support.properties import cut, examples, integers, mostly


def record(**fields):
    return mostly(st.fixed_dictionaries({}, optional={name: mostly(each) for name, each in fields.items()}))


words = st.sampled_from(["", "a", "{", '{"code": "1"}', "}", "\ud83d", "\ude00", "ipython"])
call = record(index=st.integers(0, 2), id=words, function=record(name=words, arguments=words))
delta = record(
    content=words | st.lists(record(text=words), max_size=2),
    reasoning_content=words,
    tool_calls=st.lists(call, max_size=2),
)
usage = record(
    prompt_tokens=integers,
    completion_tokens=integers,
    total_tokens=integers,
    prompt_tokens_details=record(cached_tokens=integers, cache_write_tokens=integers),
)
choice = record(delta=delta, finish_reason=st.sampled_from([None, "stop", "length"]))
chunk = mostly(
    record(choices=st.lists(choice, min_size=1, max_size=1), usage=usage),
    record(
        error=record(message=words, code=integers, type=words),
        timings=record(cache_n=integers, prompt_n=integers, predicted_n=integers),
    ),
)
frames = mostly(chunk.map(lambda each: f"data: {json.dumps(each)}\n\n".encode()), st.binary(min_size=1))


@examples(100)
@given(
    st.lists(st.text(min_size=1).map(lambda text: json.dumps(text, ensure_ascii=False).encode())),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from([b"data:", b"data: ", b": ping\nevent: x\ndata: "]),
    st.lists(st.integers(0)),
    st.booleans(),
)
def test_events_do_not_depend_on_where_the_bytes_are_cut(events, end, lead, places, ends_early):
    stream, splitter = b"".join(lead + event + end * 2 for event in events), EventSplitter()
    found = [
        each
        for piece in cut(stream.rstrip() if ends_early else stream, places)
        for each in splitter.feed(piece)
    ]
    assert found + splitter.finish() == events


@examples(200)
@given(st.lists(frames, max_size=4))
@example([b'data: {"usage": {"prompt_tokens": -5, "completion_tokens": 1.5}}\n\n'])
@example([b'data: {"choices": [{"finish_reason": [1]}]}\n\n'])
@example([b'data: {"x":' + b"[" * 100_000 + b"\n\n"])
async def test_any_stream_gives_a_reply_that_can_be_stored_or_a_provider_error(server, stream):
    server.script = [raw_stream(*stream, "[DONE]")]
    provider = await open_provider(ModelSpec("scripted", server.url, context_window=9000), {}, print)
    async with aclosing(provider):
        with suppress(ProviderError):
            request = Request("turn", "", [UserMessage("Hello")], max_output_tokens=9)
            reply = await provider.complete(request, lambda kind, text: text.encode())
            assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply) == reply
            # A negative count would refund the budget, and SQLite's integers have 64 bits.
            assert all(0 <= count < 2**53 for count in msgspec.structs.astuple(reply.tokens or Tokens()))
