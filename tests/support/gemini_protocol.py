"""Gemini's streamGenerateContent."""

import base64
import json

from support.script import SeenMessage, halves, require, sign

BASE = ""
PATH = r"/v1beta/models/[^/]+:streamGenerateContent"
NAMED_EVENTS = False
KEEPALIVE = b"\r\n"
PLACEHOLDER = "skip_thought_signature_validator"


def read(seen):
    body = seen.body
    require(seen.headers.get("x-goog-api-key"), "no x-goog-api-key header")
    seen.system = "\n".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", []))
    seen.max_output_tokens = body.get("generationConfig", {}).get("maxOutputTokens")
    awaited = []
    for content in body["contents"]:
        parts = content["parts"]
        require(parts, "a turn has no parts")
        require(all(part.get("text") != "" or "thoughtSignature" in part for part in parts), "an empty part")
        answered = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        require(answered == awaited, f"{len(awaited)} calls are followed by {len(answered)} responses")
        awaited = [part["functionCall"]["name"] for part in parts if "functionCall" in part]
        (_read_model if content["role"] == "model" else _read_user)(parts, seen)
    require(not awaited, "calls without a response")


def _read_model(parts, seen):
    calls = [part for part in parts if "functionCall" in part]
    require(not calls or "thoughtSignature" in calls[0], "Function call is missing a thought_signature")
    for part in parts:
        if "thoughtSignature" in part:
            signature = base64.urlsafe_b64decode(part["thoughtSignature"]).decode(errors="replace")
            require(signature in (PLACEHOLDER, _signature(part, seen)), "Corrupted thought signature")
    text = "".join(part.get("text", "") for part in parts if not part.get("thought"))
    seen.messages.append(SeenMessage("assistant", text, (), tuple(c["functionCall"]["args"] for c in calls)))


def _read_user(parts, seen):
    for part in parts:
        if "functionResponse" in part:
            values = part["functionResponse"]["response"].values()
            seen.messages.append(SeenMessage("tool", "\n".join(map(str, values))))
        elif "inlineData" in part:
            image = base64.b64encode(base64.urlsafe_b64decode(part["inlineData"]["data"])).decode()
            seen.messages.append(SeenMessage("user", "", (image,)))
        else:
            seen.messages.append(SeenMessage("user", part["text"]))


def _signature(part, seen):
    arguments = part.get("functionCall", {}).get("args")
    return sign(json.dumps(arguments, sort_keys=True), seen.headers["x-goog-api-key"])


def _chunk(parts, **candidate):
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"content": content, "index": 0, **candidate}], "modelVersion": "scripted"}


def events(answer, seen, serial):
    for piece in halves(answer.reasoning or ""):
        yield _chunk([{"text": piece, "thought": True}])
    for piece in halves(answer.text):
        yield _chunk([{"text": piece}])
    for index, arguments in enumerate(answer.calls):
        try:
            part = {"functionCall": {"name": "ipython", "args": json.loads(arguments)}}
        except ValueError:  # Gemini never sends half a call
            break
        if index == 0:
            part["thoughtSignature"] = base64.b64encode(_signature(part, seen).encode()).decode()
        yield _chunk([part])
    fresh, cached, output = answer.usage
    thoughts = output // 2 if answer.reasoning else 0
    usage = {
        "promptTokenCount": fresh + cached,
        "cachedContentTokenCount": cached,
        "candidatesTokenCount": output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": fresh + cached + output,
    }
    reason = {None: "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}.get(answer.stop, answer.stop)
    yield {**_chunk([{"text": ""}], finishReason=reason), "usageMetadata": usage}


def refusal(reason):
    return {"error": {"code": 400, "message": reason, "status": "INVALID_ARGUMENT"}}


def overflow(prompt_tokens, window):
    return refusal(
        f"The input token count ({prompt_tokens}) exceeds the maximum number of tokens allowed ({window})."
    )
