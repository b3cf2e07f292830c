"""The job's entry. It prints a function's result as JSON, or fails with git's message."""

import json
import os
import sys

from . import checkouts, gathering, merging
from .git import Git, GitError

_FUNCTIONS = vars(checkouts) | vars(gathering) | vars(merging)


def main(function: str, arguments: str) -> None:
    """Call a public function of the other modules, with arguments that are given as JSON."""
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        os.environ.pop(name, None)
    os.environ |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_EDITOR": "true"}
    try:
        if not all(Git(".").maybe("config", each) for each in ("user.name", "user.email")):
            for role in ("AUTHOR", "COMMITTER"):
                os.environ.setdefault(f"GIT_{role}_NAME", "Banyan")
                os.environ.setdefault(f"GIT_{role}_EMAIL", "banyan@localhost")
        print(json.dumps(_FUNCTIONS[function](**json.loads(arguments))))
    except (GitError, OSError) as error:
        sys.exit(str(error))
