"""Runs an elementwise lowering over arrays, for any target that this machine can execute."""

import ctypes

import numpy as np

from xlacore.backends.cpu.linking import LoadedCode
from xlacore.codegen.elementwise import apply_computation, apply_opcode
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.llvm import emit_object, host_target
from xlacore.codegen.target import Target
from xlacore.element_type import S64, U8, ElementType
from xlacore.hlo.compose import parameter
from xlacore.hlo.ir import HloComputation
from xlacore.hlo.ops import make
from xlacore.hlo.ops.arithmetic import make_complex
from xlacore.hlo.term import Term
from xlacore.passes.expand.complex import split_complex
from xlacore.shape import Shape

_V3 = frozenset({"sse4.1", "avx", "avx2", "fma", "f16c"})
TARGETS = {"host": host_target()}
if host_target().is_x86:
    TARGETS["x86-64"] = Target(host_target().triple, "x86-64")
    if host_target().features >= _V3:
        TARGETS["x86-64-v3"] = Target(host_target().triple, "x86-64-v3", _V3)


class Kernel:
    """`emit(*values)` gives a value or a list of them, over arrays of the given types."""

    def __init__(self, emit, dtypes, target=None, lanes=None):
        types = [ElementType.of(dtype) for dtype in dtypes]
        self.module = Module(target or host_target())
        self.lanes = lanes or self.module.target.vector_bytes // max(4, types[0].itemsize)
        function = self.module.function("f", [S64, PointerTo(U8), *map(PointerTo, types)], prefix="")
        count, output, *inputs = function.parameters
        with function.loop(0, count, self.lanes) as i:
            results = emit(*[(pointer + i).load(self.lanes) for pointer in inputs])
            self.is_single = not isinstance(results, list)
            results = [results] if self.is_single else results
            for number, result in enumerate(results):
                ((output + count * (8 * number)).to(result.type) + i).store(result.spread(self.lanes))
        self.result_dtypes = [result.type.dtype for result in results]
        self.code = None

    def __call__(self, *arrays):
        self.code = self.code or LoadedCode([emit_object(self.module.text(), self.module.target)], "f", {})
        size = len(arrays[0])
        count = -(-size // self.lanes) * self.lanes
        inputs = [np.resize(array, count) for array in arrays]
        output = np.empty((len(self.result_dtypes), 8 * count), np.uint8)
        entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (2 + len(inputs)))(self.code.address)
        entry(count, *[array.ctypes.data for array in (output, *inputs)])
        results = [row.view(dtype)[:size] for row, dtype in zip(output, self.result_dtypes, strict=True)]
        return results[0] if self.is_single else results


def run_opcode(opcode, *arrays, target=None, lanes=None, **attributes):
    def emit(*values):
        return apply_opcode(opcode, *values, **attributes)

    return Kernel(emit, [array.dtype for array in arrays], target, lanes)(*arrays)


def run_complex_opcode(opcode, *arrays, target=None):
    """Through the op's expansion into real ones."""
    parts = [part for array in arrays for part in (array.real, array.imag)]
    parameters = [parameter(number, Shape.array(part.dtype, ())) for number, part in enumerate(parts)]
    result = Term(make(opcode, *(make("complex", *parameters[k : k + 2]) for k in range(0, len(parts), 2))))
    root = make("tuple", result.apply("real").instruction, result.apply("imag").instruction)
    computation = split_complex(HloComputation.reaching(opcode, parameters, root))
    kernel = Kernel(lambda *values: apply_computation(computation, values), [part.dtype for part in parts], target)
    real, imag = kernel(*parts)
    return make_complex(real, imag) if result.element_type.is_complex else real
