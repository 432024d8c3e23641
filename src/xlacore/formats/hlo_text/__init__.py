"""XLA's HLO text, in both directions."""

from xlacore.formats.hlo_text.parser import parse_hlo
from xlacore.formats.hlo_text.printer import print_hlo

__all__ = ["parse_hlo", "print_hlo"]
