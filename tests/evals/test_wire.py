import json

import pytest

from banyan.core.usage import Tokens
from banyan.evals.running.wire import reported


@pytest.mark.parametrize(
    ("usage", "tokens"),
    [
        (
            {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 30}},
            Tokens(70, 30, 7),
        ),
        (
            {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 30}},
            Tokens(70, 30, 7),
        ),
        (
            {
                "input_tokens": 5,
                "output_tokens": 7,
                "cache_read_input_tokens": 30,
                "cache_creation_input_tokens": 20,
            },
            Tokens(25, 30, 7, 20),
        ),
        ({"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 150}, Tokens(100, 0, 50)),
        ({"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 99}}, Tokens(0, 10, 0)),
        ({"prompt_tokens": 10, "completion_tokens": -500, "prompt_tokens_details": [1]}, Tokens(10)),
        ({"prompt_tokens": -100, "completion_tokens": 7}, None),
        ({"prompt_tokens": 2**70, "completion_tokens": 7}, None),
        ({"prompt_tokens": "many"}, None),
    ],
)
def test_the_proxy_books_only_usage_that_could_be_true(usage, tokens):
    assert reported(json.dumps({"usage": usage}).encode()).tokens == tokens
