"""Asking a Chat server for a call's token ids and log-probabilities, and reading them.

vLLM streams them beside the text. SGLang sends the ids after the last chunk. llama.cpp's stream leaves tokens
out, so its reply is asked for whole, and its prompt's ids come from its own template and tokenizer.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated

import msgspec

from banyan.core.events import TokenId
from banyan.core.usage import Tokens
from banyan.models.chat.messages import Json
from banyan.models.provider import Sample

GIVE_IDS_LAST = ("sglang", "llamacpp")
"""To hang up on these servers would lose the ids."""

_VLLM_FIELDS = {"logprobs": True, "return_token_ids": True}
_OTHERS_FIELDS: dict[str, Json] = {
    "sglang": {"logprobs": True, "return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True},
    "llamacpp": {
        "stream": False,
        "n_probs": 1,
        "post_sampling_probs": False,
        "return_tokens": True,
        "verbose": True,
        "response_fields": ["tokens"],
    },
}
_Ids = Annotated[list[TokenId], msgspec.Meta(min_length=1)]
_LEAST_LOGPROB = -9999  # vLLM writes this, and llama.cpp less, for a probability that it does not have.


def token_fields(software: str) -> Json:
    """Trainers' servers and gateways follow vLLM."""
    return _OTHERS_FIELDS.get(software, _VLLM_FIELDS)


class SampleBuilder:
    def __init__(self, temperature: float | None) -> None:
        self.tokenized: object = None
        """The prompt's ids, if they were asked for apart from the call."""
        self._prompt: object = None
        self._temperature = temperature
        self._completion: list[object] = []
        self._entries: list[Json] = []

    def add(self, chunk: Json) -> None:
        sglang, llama_cpp = chunk.get("sglext") or {}, chunk.get("__verbose") or {}
        self._prompt = chunk.get("prompt_token_ids") or sglang.get("input_ids") or self._prompt
        self._completion += (sglang.get("output_ids") or [llama_cpp.get("tokens") or ()])[0]
        for choice in (chunk.get("choices") or ())[:1]:
            self._completion += choice.get("token_ids") or ()
            self._entries += (choice.get("logprobs") or {}).get("content") or ()

    def sample(self, counted: Tokens | None, *, is_cut: bool) -> Sample | str:
        """The call's tokens, or why they are missing or cannot be believed."""
        try:
            prompt = msgspec.convert(self._prompt or self.tokenized, _Ids)
            completion = msgspec.convert(self._completion, _Ids)
        except msgspec.ValidationError:
            return "it returned no token ids"
        if counted and not self._prompt and len(prompt) != (read := counted.input + counted.cached):
            return f"it counted {read:,} tokens in the prompt, and gave {len(prompt):,} ids"
        if counted and len(completion) < counted.output:
            return f"it counted {counted.output:,} tokens in the reply, and gave {len(completion):,} ids"
        if self._entries and all("id" in entry for entry in self._entries):
            logprobs = _placed(self._entries, completion)
        elif len(self._entries) == len(completion):
            logprobs = [_logprob(entry) for entry in self._entries]
        else:
            return f"it returned {len(self._entries):,} log-probabilities for {len(completion):,} tokens"
        return Sample(prompt, completion, logprobs, self._temperature, is_cut)


def _logprob(entry: Json) -> float | None:
    value = entry.get("logprob")
    return float(value) if isinstance(value, int | float) and _LEAST_LOGPROB < value < 1 else None


def _placed(entries: Sequence[Json], ids: Sequence[int]) -> list[float | None]:
    """llama.cpp has no entry for a token that ends inside a character. Only a sure match is kept."""
    wanted, places = [entry["id"] for entry in entries], list(enumerate(ids))
    earliest, latest = _matches(wanted, places), _matches(wanted[::-1], places[::-1])[::-1]
    logprobs: list[float | None] = [None] * len(ids)
    for entry, first, last in zip(entries, earliest, latest, strict=True):
        # A token from a draft model has no alternatives, and a placeholder for its probability.
        if first is not None and first == last and entry.get("top_logprobs"):
            logprobs[first] = _logprob(entry)
    return logprobs


def _matches(wanted: Sequence[int], places: Iterable[tuple[int, int]]) -> list[int | None]:
    rest = iter(places)
    return [next((place for place, token in rest if token == each), None) for each in wanted]
