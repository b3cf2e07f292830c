import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import banyan
from support.lab import roles
from support.model_server import cell, reply
from support.web import serving


@pytest.fixture
def spans(lab):
    """What an OTLP/HTTP receiver has been sent."""
    received = []

    def answer(request, body):
        if (request.path, request.headers["x-team"]) == ("/v1/traces", "figs"):
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                received.extend(span for scope in resource.scope_spans for span in scope.spans)
        return 200, b"", {"content-type": "application/x-protobuf"}

    with serving(answer) as url:
        lab.env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=figs"}
        yield received


def about(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def outline(spans, parent=b""):
    below = sorted(
        (each for each in spans if each.parent_span_id == parent), key=lambda each: each.start_time_unix_nano
    )
    return [
        line
        for each in below
        for line in (each.name, *(f"  {inner}" for inner in outline(spans, each.span_id)))
    ]


async def test_spans_nest_as_the_work_did_and_hold_no_content(lab, spans):
    def look(word: str) -> str:
        return word

    code = "await look('private'); await llm('private'); await (await rlm('child private')).result()"
    script = roles(
        root=[cell(code, "private"), reply("private")], child=reply("private"), llm=reply("private")
    )
    await lab.run(script, tools=[look], name="untraced")
    run = await lab.run(script, "root private", tools=[look], name="boss", trace=True)
    await lab.close()

    assert outline(spans) == [
        "invoke_agent boss",
        "  chat scripted",
        "  execute_tool ipython",
        "    execute_tool look",
        "    chat scripted",
        "    invoke_agent",
        "      chat scripted",
        "  execute_tool ipython",
        "  chat scripted",
    ]
    assert len({each.trace_id for each in spans}) == 1
    assert not any(b"private" in each.SerializeToString() for each in spans)
    assert [about(each)["error.type"] for each in spans if each.status.code == 2] == ["error"]
    used = sum(about(each).get("gen_ai.usage.output_tokens", 0) for each in spans)
    assert used == run.result.usage.output_tokens > 0


async def test_content_and_an_outer_trace_are_opt_in(lab, spans):
    lab.env["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    lab.env["TRACEPARENT"] = f"00-{'ab' * 16}-{'cd' * 8}-01"
    await lab.run([cell("6 * 7"), reply("forty-two")], trace=True)
    await lab.close()
    seen = {key: value for each in spans for key, value in about(each).items()}
    assert seen["gen_ai.tool.call.result"].strip() == "42" and "forty-two" in seen["gen_ai.output.messages"]
    assert {each.trace_id.hex() for each in spans} == {"ab" * 16}


async def test_a_collector_that_cannot_work_is_refused_before_the_run(lab):
    lab.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    with pytest.raises(banyan.UsageError, match="over HTTP"):
        await lab.start([], trace=True)


async def test_opentelemetrys_own_switch_turns_tracing_off(lab, spans):
    await lab.run([reply("ok")], "go", name="on", trace=True)
    lab.env["OTEL_SDK_DISABLED"] = "true"
    await lab.run([reply("ok")], "go", name="off", trace=True)
    await lab.close()
    assert outline(spans) == ["invoke_agent on", "  chat scripted"]
