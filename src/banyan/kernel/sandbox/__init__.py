"""The host's side of the sandbox: what this system can enforce, and how a grant is put to it."""

from banyan.kernel.sandbox.denials import explain_denial
from banyan.kernel.sandbox.scratch import scratch_environment
from banyan.kernel.sandbox.system import Support, support

__all__ = ["Support", "explain_denial", "scratch_environment", "support"]
