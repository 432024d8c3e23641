import ctypes

import numpy as np
import pytest

from xlacore.codegen import values
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.llvm import LoadedCode, emit_object, host_target
from xlacore.codegen.memory import Variable
from xlacore.element_type import F32, S32, ElementType


def run(emit, *arrays):
    module = Module(host_target())
    function = module.function("f", [PointerTo(ElementType.of(a.dtype)) for a in arrays], prefix="")
    emit(function, *function.parameters)
    code = LoadedCode([emit_object(module.text(), module.target)], "f", {})
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(code.address)(*[a.ctypes.data for a in arrays])
    return module.text()


@pytest.mark.parametrize(("dtype", "size"), [("f4", 16), ("f4", 4), ("f4", 2), ("f8", 8), ("i1", 16), ("i2", 16)])
def test_a_square_of_vectors_is_transposed(dtype, size):
    square = np.arange(size * size).astype(dtype).reshape(size, size)
    result = np.zeros_like(square)

    def emit(function, source, destination):
        for row, vector in enumerate(values.transpose([(source + row * size).load(size) for row in range(size)])):
            (destination + row * size).store(vector)

    run(emit, square, result)
    np.testing.assert_array_equal(result, square.T)


def test_masked_loop_with_a_variable_and_a_hoisted_load():
    source, result = np.arange(40, dtype=np.float32), np.zeros(41, np.float32)

    def emit(function, source, destination):
        source = source.read_only()
        count = Variable(function.constant(0, F32))
        with function.loop(0, 37, 8) as i:
            mask = function.lane_numbers(8) < (37 - i).cast(S32)
            backwards = source.gather(39 - (function.lane_numbers(8) + i.cast(S32)), mask)
            (destination + i).store((source + i).load(8, mask) * (source + 2).load() + backwards, mask)
            for odd in function.cases((i & 8) != 0, 2):
                count.set(count.get() + (10 if odd else 1))
        (destination + 40).store(count.get())

    text = run(emit, source, result)
    np.testing.assert_array_equal(result, [*(source * 2 + source[::-1])[:37], 0, 0, 0, 23])
    assert text.index("load float") < text.index("phi")
