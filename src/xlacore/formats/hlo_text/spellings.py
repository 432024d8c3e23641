"""Where HLO's text differs from the ops' schemas. Each difference is given once, for both directions.

An attribute that is not mentioned here is a field of the same name, written as its kind says.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from xlacore.errors import InvalidArgumentError
from xlacore.formats import foreign
from xlacore.formats.hlo_text.fields import Line, write_field
from xlacore.hlo.definition import Kind
from xlacore.hlo.ir import Instruction
from xlacore.hlo.ops.contraction import CONVOLUTION_LAYOUTS
from xlacore.hlo.ops.rules import require

# The elementwise ops that every version of XLA reads, and the other ops that none does. An instruction that
# `is_native` rejects is written as a custom call, as a new elementwise op then is.
_ELEMENTWISE_IN_HLO = frozenset({
    "abs", "acos", "acosh", "add", "and", "asin", "asinh", "atan2", "atanh", "cbrt", "ceil", "clamp", "compare",
    "complex", "convert", "copy", "cosh", "cosine", "count-leading-zeros", "divide", "erf", "exponential",
    "exponential-minus-one", "floor", "imag", "is-finite", "log", "log-plus-one", "logistic", "maximum", "minimum",
    "multiply", "negate", "not", "or", "popcnt", "power", "real", "reduce-precision", "remainder", "round-nearest-afz",
    "round-nearest-even", "rsqrt", "select", "shift-left", "shift-right-arithmetic", "shift-right-logical", "sign",
    "sine", "sinh", "sqrt", "subtract", "tan", "tanh", "xor",
})  # fmt: skip
_OTHERS_NOT_IN_HLO = frozenset({
    "trace", "lu", "qr", "householder-product", "eigh", "eig", "schur", "svd", "pivoted-qr", "hessenberg",
    "tridiagonal", "tridiagonal-solve", "csr-dot", "householder-multiply",
})  # fmt: skip
OWN_PREFIX = "xlacore."


def is_native(instruction: Instruction) -> bool:
    """Whether HLO's own spelling can express this instruction."""
    if instruction.definition.elementwise and instruction.opcode not in _ELEMENTWISE_IN_HLO:
        return False
    match instruction.opcode:
        case "pad":
            return bool(instruction.shape.rank)
        case "convolution":
            return instruction.shape.rank <= 12  # A spatial dimension's label is one digit.
        case "all-to-all":
            return instruction["split_dimension"] == instruction["concat_dimension"] and bool(
                instruction["replica_groups"]
            )
        case "custom-call":
            return not (instruction["target"].startswith(OWN_PREFIX) or foreign.is_known(instruction["target"]))
    return instruction.opcode not in _OTHERS_NOT_IN_HLO


class Spelling(NamedTuple):
    """How some of an op's attributes are written and read."""

    names: tuple[str, ...]
    write: Callable[[Instruction], Mapping[str, str]]
    read: Callable[[Line], Sequence[Any]]


def _implied(name: str, read: Callable[[Line], Any]) -> Spelling:
    return Spelling((name,), lambda _: {}, lambda line: [read(line)])


def _renamed(name: str, key: str, kind: Kind, default: Any = None) -> Spelling:
    return Spelling(
        (name,),
        lambda i: {} if i[name] == default else {key: write_field(kind, i[name])},
        lambda line: [line.read(key, kind, default)],
    )


def _word(name: str, key: str, words: Mapping[Any, str] | None = None, default: Any = None) -> Spelling:
    """A value written without quotes: as `words` says, or else as it is."""
    values = {word: value for value, word in (words or {}).items()}

    def read(line: Line) -> list[Any]:
        word = line.read(key, default=None if default is None else "")
        return [values.get(word, word or default)]

    return Spelling((name,), lambda i: {} if i[name] == default else {key: (words or {}).get(i[name], i[name])}, read)


def _one_dimension(*names: str) -> Spelling:
    def read(line: Line) -> Sequence[int]:
        listed: list[int] = line.read("dimensions", Kind.INTS)
        require(len(listed) == 1, "dimensions must name one dimension; got {}", listed)
        return listed * len(names)

    return Spelling(names, lambda i: {"dimensions": f"{{{i[names[0]]}}}"}, read)


def _element(line: Line, index: int) -> Any:
    require(index < len(line.shape.elements), "the result must be a tuple of two; got {}", line.shape)
    return line.shape.elements[index]


def _read_precision(line: Line) -> list[str]:
    return [foreign.stricter(re.findall(r"\w+", line.read("operand_precision", default="").upper()))]


def _write_precision(instruction: Instruction) -> dict[str, str]:
    word = instruction["precision"].lower()
    return {} if word == "default" else {"operand_precision": f"{{{word},{word}}}"}


def _read_rows(text: str, widths: Sequence[int], within: str = "_") -> list[list[int]]:
    """Reads `1_2x3_4`: a row of numbers for each dimension."""
    try:
        rows = [list(map(int, row.split(within))) for row in text.split("x")] if text else []
    except ValueError:
        rows = [[]]
    require(
        all(len(row) in widths for row in rows), "expected {} numbers for each dimension; got {:.60}", widths[0], text
    )
    return rows


def _write_rows(*columns: Sequence[int]) -> str:
    return "x".join("_".join(map(str, row)) for row in zip(*columns, strict=True))


def _read_slice(line: Line) -> list[list[int]]:
    rows = _read_rows("x".join(re.findall(r"\[([^\[\]]*+)\]", line.read("slice"))), (2, 3), ":")
    return [[[*row, 1][k] for row in rows] for k in range(3)]


def _write_slice(instruction: Instruction) -> dict[str, str]:
    rows = zip(instruction["starts"], instruction["limits"], instruction["strides"], strict=True)
    return {"slice": f"{{{', '.join(f'[{a}:{b}]' if step == 1 else f'[{a}:{b}:{step}]' for a, b, step in rows)}}}"}


def _read_padding(line: Line) -> list[list[int]]:
    rows = _read_rows(line.read("padding"), (2, 3))
    return [[[*row, 0][k] for row in rows] for k in range(3)]


def _window(**keys: tuple[str, ...]) -> Spelling:
    """`keys` gives the attributes behind each part of `window={size=2x2 stride=2x2 pad=0_1x0_1}`."""
    keys = {"stride": ("window_strides",), "pad": ("padding_low", "padding_high"), **keys}
    defaults = {"pad": 0, "rhs_reversal": 0}

    def write(i: Instruction) -> dict[str, str]:
        kernel = i.operands[1].shape.dimensions
        sizes = i["window_dimensions"] if "size" in keys else [kernel[d] for d in i["kernel_dimensions"][2:]]
        parts = [f"size={_write_rows(sizes)}"] + [
            f"{key}={_write_rows(*(i[name] for name in names))}"
            for key, names in keys.items()
            if key != "size" and any(value != defaults.get(key, 1) for name in names for value in i[name])
        ]
        return {"window": f"{{{' '.join(parts)}}}"} if sizes else {}

    def read(line: Line) -> list[list[int]]:
        parts = dict(part.partition("=")[::2] for part in line.read("window", default="").strip("{}").split())
        rank, columns = len(_read_rows(parts.get("size", ""), (1,))), []
        for key, names in keys.items():
            rows = _read_rows(parts.get(key, ""), (len(names),)) or [[defaults.get(key, 1)] * 2] * rank
            columns += [[row[k] for row in rows] for k in range(len(names))]
        for key in parts.keys() - keys.keys() - {"size"}:
            require(_read_rows(parts[key], (1,)) == [[defaults.get(key, 1)]] * rank, "its window takes no {}", key)
        return columns

    return Spelling(tuple(name for names in keys.values() for name in names), write, read)


def _write_labels(instruction: Instruction) -> dict[str, str]:
    labels = [
        "".join(label for _, label in sorted(zip(instruction[name], f"{letters}0123456789", strict=False)))
        for name, letters in zip(CONVOLUTION_LAYOUTS, ("bf", "oi", "bf"), strict=True)
    ]
    return {"dim_labels": "{}_{}->{}".format(*labels)}


def _read_labels(line: Line) -> list[list[int]]:
    labels = re.split("_|->", line.read("dim_labels"))
    if len(labels) != 3:
        raise InvalidArgumentError(f"expected dim_labels such as b01f_01io->b01f; got {line.read('dim_labels'):.60}")
    return foreign.convolution_dimensions(labels)


def _read_group_size(line: Line) -> list[int]:
    groups, (dimension,) = line.read("replica_groups", Kind.INT_LISTS, []), _DIMENSION.read(line)
    return [foreign.group_size(groups, line.operand().shape, line.shape, dimension)]


def _read_split_count(line: Line) -> int:
    groups, count = line.read("replica_groups", Kind.INT_LISTS, []), line.module_fields.get("replica_count", "1")
    return len(groups[0]) if groups else int(count) if re.fullmatch(r"[0-9]{1,9}", count) else 0


_SHAPE = _implied("shape", lambda line: line.shape)
_SIZES = _implied("sizes", lambda line: line.shape.dimensions)
_ELEMENT_TYPE = _implied("element_type", lambda line: line.shape.element_type)
_DIMENSION = _one_dimension("dimension")
_PRECISION = Spelling(("precision",), _write_precision, _read_precision)
_PRODUCT = (
    _ELEMENT_TYPE,
    *(_renamed(f"{side}_contracting_dims", f"{side}_contracting_dims", Kind.INTS, []) for side in ("lhs", "rhs")),
    _PRECISION,
)
_GROUP_SIZE = Spelling(("group_size",), lambda _: {}, _read_group_size)

SPELLINGS: dict[str, tuple[Spelling, ...]] = {
    "iota": (_SHAPE, _renamed("dimension", "iota_dimension", Kind.INT)),
    "convert": (_ELEMENT_TYPE,),
    "bitcast-convert": (_ELEMENT_TYPE,),
    "compare": (_word("direction", "direction"), _word("total_order", "type", {True: "TOTALORDER"}, False)),
    "broadcast": (_SIZES,),
    "reshape": (_SIZES,),
    "slice": (Spelling(("starts", "limits", "strides"), _write_slice, _read_slice),),
    "pad": (
        Spelling(
            ("low", "high", "interior"),
            lambda i: {"padding": _write_rows(i["low"], i["high"], *[i["interior"]] * any(i["interior"]))},
            _read_padding,
        ),
    ),
    "concatenate": (_DIMENSION,),
    "dynamic-slice": (_renamed("sizes", "dynamic_slice_sizes", Kind.INTS),),
    "reduce": (
        Spelling(
            ("dimensions",),
            lambda i: {"dimensions": write_field(Kind.INTS, i["dimensions"])},
            lambda line: [sorted(line.read("dimensions", Kind.INTS))],
        ),
    ),
    "reduce-window": (
        _window(size=("window_dimensions",), lhs_dilate=("base_dilations",), rhs_dilate=("window_dilations",)),
    ),
    "select-and-scatter": (_window(size=("window_dimensions",)),),
    "sort": (_DIMENSION,),
    "map": (Spelling((), lambda i: {"dimensions": write_field(Kind.INTS, range(i.shape.rank))}, lambda _: []),),
    "dot": (*_PRODUCT, _word("algorithm", "algorithm", {"": "unset"}, "")),
    "ragged-dot": _PRODUCT,
    "convolution": (
        _ELEMENT_TYPE,
        _window(lhs_dilate=("lhs_dilation",), rhs_dilate=("rhs_dilation",), rhs_reversal=("window_reversal",)),
        Spelling(CONVOLUTION_LAYOUTS, _write_labels, _read_labels),
        _PRECISION,
    ),
    "cholesky": (_renamed("lower", "lower", Kind.BOOL, False),),
    "triangular-solve": (
        *(_renamed(name, name, Kind.BOOL, False) for name in ("left_side", "lower", "unit_diagonal")),
        _word("transpose_a", "transpose_a"),
    ),
    "fft": (_word("fft_type", "fft_type"),),
    "rng": (_SHAPE, _word("distribution", "distribution", {"uniform": "rng_uniform", "normal": "rng_normal"})),
    "rng-bit-generator": (
        _implied("shape", lambda line: _element(line, 1)),
        _word("algorithm", "algorithm", {name: f"rng_{name.lower()}" for name in ("DEFAULT", "THREE_FRY", "PHILOX")}),
    ),
    "infeed": (_implied("shape", lambda line: _element(line, 0)),),
    "outfeed": (Spelling((), lambda i: {"outfeed_shape": str(i.operands[0].shape)}, lambda _: []),),
    "recv": (_implied("shape", lambda line: _element(line, 0)),),
    "custom-call": (
        _SHAPE,
        _renamed("target", "custom_call_target", Kind.STRING),
        _renamed("has_side_effect", "custom_call_has_side_effect", Kind.BOOL, False),
    ),
    "all-gather": (_DIMENSION, _GROUP_SIZE),
    "reduce-scatter": (_DIMENSION, _GROUP_SIZE),
    "all-to-all": (_one_dimension("split_dimension", "concat_dimension"), _implied("split_count", _read_split_count)),
    "collective-broadcast": (_renamed("replica_groups", "replica_groups", Kind.INT_LISTS, []),),
    "undefined": (_SHAPE,),
}

# XLA's parser insists on these, even where they have their default.
ALWAYS_WRITTEN = frozenset({"replica_groups", "largest"})
