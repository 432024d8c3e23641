"""The importer of StableHLO text, with the CHLO, func and sdy dialects that come with it."""

from xlacore.formats.stablehlo.importer import Declared, Imported, import_stablehlo, parse_stablehlo

__all__ = ["Declared", "Imported", "import_stablehlo", "parse_stablehlo"]
