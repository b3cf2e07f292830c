"""The smallest other harness: one model call, through the proxy that meters it.

banyan eval run examples/evals/tasks.csv --arm repl --arm "other=python3 $PWD/examples/evals/one_call.py"
"""

import json
import os
import urllib.request
from pathlib import Path

prompt = "\n\n".join(
    Path(os.environ[name]).read_text() for name in ("PROMPT_FILE", "CONTEXT") if os.environ[name]
)
body = {"model": os.environ["MODEL"], "messages": [{"role": "user", "content": prompt}], "stream": True}
request = urllib.request.Request(
    f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json.dumps(body).encode()
)
with urllib.request.urlopen(request) as response:
    for line in response:
        if line.startswith(b"data: {"):
            for choice in json.loads(line[5:])["choices"]:
                print(choice["delta"].get("content") or "", end="")
print()
