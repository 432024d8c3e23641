"""Sample programs in both text formats, and the check and the mutations that their fuzzers share."""

import re
from pathlib import Path

from xlacore.errors import XlaError
from xlacore.formats.graphviz import print_graph
from xlacore.formats.hlo_text import parse_hlo, print_hlo
from xlacore.formats.stablehlo import import_stablehlo, parse_stablehlo
from xlacore.hlo.verifier import verify

DATA = Path(__file__).parents[1] / "formats" / "data"
STABLEHLO = {re.search(r"module @(\w+)", t)[1]: t for t in (DATA / "programs.mlir").read_text().split("// -----\n")}
PARSERS = {
    "stablehlo": parse_stablehlo,
    "symbolic": lambda text: import_stablehlo(text, sizes=[(7, 4)]).module,
    "hlo": parse_hlo,
}

_TOKEN = re.compile(r"%[\w.#-]+|\d+|[\w.]+|\s+|.")
_NUMBERS = ("0", "1", "2", "3", "-1", "33", "65536", "4294967296", "9223372036854775807", "9" * 30, "0x7F", "1.5")


def samples(kind):
    """The fuzzers' starting points."""
    if kind == "symbolic":
        from support import exports  # Only these need JAX.

        return exports.texts()
    if kind == "stablehlo":
        return [*STABLEHLO.values(), *(path.read_text() for path in sorted(DATA.glob("*_as_saved.mlir")))]
    printed = [print_hlo(parse_stablehlo(text)) for text in STABLEHLO.values()]
    return [*printed, *(path.read_text() for path in sorted(DATA.glob("*.hlo")))]


def check(kind, text):
    """Any text is refused with an XlaError, or gives a valid module that prints. Returns whether it was accepted."""
    try:
        module = PARSERS[kind](text)
    except XlaError:
        return False
    verify(module)
    print_graph(module)
    printed = print_hlo(module)
    assert print_hlo(parse_hlo(printed)) == printed
    return True


def mutated(text, donor, rng):
    """Changes a few whole tokens, which gets further into a parser than changing bytes does."""
    tokens, others = _TOKEN.findall(text) or [""], _TOKEN.findall(donor)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, source = rng.randrange(len(tokens)), rng.randrange(len(others))
        alike = [other for other in others if other[0].isalpha() == tokens[at][:1].isalpha() and other[0] != " "]
        match rng.randrange(6):
            case 0:
                tokens[at : at + rng.choice((1, 2, 3, 5, 9, 20))] = [""]
            case 1:
                tokens[at:at] = others[source : source + rng.choice((1, 2, 3, 5, 9, 20))]
            case 2 | 3:
                numbers = [k for k, token in enumerate(tokens) if token.isdigit()]
                tokens[rng.choice(numbers or [at])] = rng.choice(_NUMBERS)
            case 4:
                tokens[at] = rng.choice(alike or others)
            case 5:  # One op's name on another's operands and attributes.
                names = [
                    [k for k, t in enumerate(ts[:-1]) if t.startswith(("stablehlo.", "chlo.")) or ts[k + 1] == "("]
                    for ts in (tokens, others)
                ]
                if all(names):
                    tokens[rng.choice(names[0])] = others[rng.choice(names[1])]
    return "".join(tokens)
