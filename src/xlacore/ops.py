"""Every operation, as a function that adds it to the builder of its operands.

Names are XLA's, in snake case. Those without an operand take the builder first.
"""

from xlacore.client.ops.control import *  # noqa: F403
from xlacore.client.ops.effects import *  # noqa: F403
from xlacore.client.ops.elementwise import *  # noqa: F403
from xlacore.client.ops.linalg import *  # noqa: F403
from xlacore.client.ops.movement import *  # noqa: F403
from xlacore.client.ops.reduction import *  # noqa: F403

__all__ = [name for name in dir() if not name.startswith("_")]  # `help` lists only these, or what is defined here.
