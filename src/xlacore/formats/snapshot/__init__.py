"""Snapshots: computations as files that every later version opens."""

from xlacore.formats.snapshot.envelope import MAGIC
from xlacore.formats.snapshot.session_module import SessionModule

__all__ = ["MAGIC", "SessionModule"]
