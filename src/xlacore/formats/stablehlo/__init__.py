"""The importer of StableHLO text, with the CHLO, func and sdy dialects that come with it."""

from xlacore.formats.stablehlo.importer import parse_stablehlo

__all__ = ["parse_stablehlo"]
