import ctypes

import numpy as np
import pytest

from xlacore.backends.cpu.linking import LoadedCode
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Module, PointerTo
from xlacore.codegen.llvm import emit_object, host_target
from xlacore.codegen.transposing import store_transposed
from xlacore.element_type import F32, PRED, S32, S64, ElementType
from xlacore.errors import InternalError


def run(emit, *arrays):
    module = Module(host_target())
    function = module.function("f", [PointerTo(ElementType.of(a.dtype)) for a in arrays], prefix="")
    emit(function, *function.parameters)
    code = LoadedCode([emit_object(module.text(), module.target)], "f", {})
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(code.address)(*[a.ctypes.data for a in arrays])
    return module.text()


@pytest.mark.parametrize(("dtype", "size"), [("f4", 16), ("f4", 4), ("f4", 2), ("f8", 8), ("i1", 16), ("i2", 16)])
def test_a_register_tile_is_transposed(dtype, size):
    square = np.arange(size * size).astype(dtype).reshape(size, size)
    result = np.zeros_like(square)

    def emit(function, source, destination):
        store_transposed([(source + row * size).load(size) for row in range(size)], destination, size)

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


def test_variables_pass_through_nested_loops_branches_and_exits():
    def collatz_steps(n):
        return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)

    result = np.zeros(3, np.int64)

    def emit(function, destination):
        longest, record, previous = (Variable(function.constant(0, S64)) for _ in range(3))
        with function.loop(1, 30) as start:
            n, steps = Variable(start), Variable(start.like(0))
            with function.forever() as leave:
                leave.when(n.get() == 1)
                for odd in function.cases((n.get() & 1) != 0, 2):
                    n.set(n.get() * 3 + 1 if odd else n.get() >> 1)
                steps.set(steps.get() + 1)
            with function.when(steps.get() > longest.get()):
                previous.set(record.get())
                longest.set(steps.get())
                record.set(start)
        for number, variable in enumerate((longest, record, previous)):
            (destination + number).store(variable.get())

    assert "alloca" not in run(emit, result)
    assert result.tolist() == [collatz_steps(27), 27, max(range(1, 27), key=collatz_steps)]


def test_a_variable_ends_with_its_scope():
    function = Module(host_target()).function("f", [PRED])
    with function.when(function.parameters[0]):
        variable = Variable(function.constant(0, S32))
    with pytest.raises(InternalError, match="outside the scope"):
        variable.get()
