"""A scripted model on loopback, for testing what you build on Handrail without a key.

It shows that the harness works. It says nothing about how a real model would do.
"""

from handrail.testing._script import Call, Fault, Reply, call
from handrail.testing._server import ScriptedModel

__all__ = ["Call", "Fault", "Reply", "ScriptedModel", "call"]
