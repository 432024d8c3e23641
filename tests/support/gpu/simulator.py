"""Puts the simulator in place of a GPU, where there is none.

    python tests/support/gpu/simulator.py SCRIPT [ARGUMENT ...]

runs any script with the cuda platform simulated.
"""

import contextlib
import importlib.machinery
import runpy
import sys
import types
from pathlib import Path
from unittest import mock

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])

from support.gpu import driver, libraries, machine, packages

from xlacore.backends.cuda import runtime
from xlacore.backends.cuda.ptx import keeping_nans
from xlacore.backends.cuda.runtime import driver as real_driver
from xlacore.backends.cuda.runtime.memory import MemoryPool
from xlacore.codegen import llvm
from xlacore.integer_math import round_up

_gpus = {}  # They outlive each use of the simulator, as real ones outlive clients.


def _module(name, members=None):
    module = types.ModuleType(name)
    vars(module).update(members or {}, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module


def _remembering(emit_assembly):
    def emit(text, target, *level):
        assembly = emit_assembly(text, target, *level)
        driver.sources[keeping_nans(assembly)] = text
        return assembly

    return emit


def _guarding(allocate):
    """A block from the pool is as good as new: it holds rubbish, and ends where its buffer's last vector does."""

    def guarded(pool, nbytes):
        buffer = allocate(pool, nbytes)
        address = buffer.address
        with pool.gpu:
            driver.streams[pool.gpu.stream.handle].add(lambda: machine.renew(address, round_up(nbytes, 16)))
        return buffer

    return guarded


@contextlib.contextmanager
def simulated_gpu():
    members = {
        "pycuda": None,
        "pycuda.driver": packages.PYCUDA,
        "cuda.bindings.driver": packages.BINDINGS,
        "cuda.pathfinder": None,
    }
    with contextlib.ExitStack() as stack:
        for name, module in members.items():
            previous = sys.modules.get(name)
            sys.modules[name] = _module(name, module)
            stack.callback(sys.modules.update if previous else sys.modules.pop, {name: previous} if previous else name)
        for target, name, replacement in (
            (real_driver, "_gpus", _gpus),
            (importlib.import_module(f"{runtime.__name__}.libraries"), "_library", lambda _: libraries.LIBRARY),
            (llvm, "emit_assembly", _remembering(llvm.emit_assembly)),
            (MemoryPool, "allocate", _guarding(MemoryPool.allocate)),
        ):
            stack.enter_context(mock.patch.object(target, name, replacement))
        for cached in (real_driver._start, real_driver.capabilities):
            cached.cache_clear()
            stack.callback(cached.cache_clear)
        yield


def is_simulated():
    return real_driver._gpus is _gpus


@contextlib.contextmanager
def any_gpu():
    """The real GPU if there is one, and else the simulator. Either way there are many devices."""
    if is_simulated() or real_driver.unavailable_reason():
        with contextlib.nullcontext() if is_simulated() else simulated_gpu():
            yield
        return
    cuda, present = sys.modules["pycuda.driver"], real_driver.capabilities()
    device = cuda.Device
    with (
        mock.patch.object(cuda, "Device", lambda ordinal: device(ordinal % len(present))),
        mock.patch.object(real_driver, "capabilities", lambda: (present * driver.DEVICES)[: driver.DEVICES]),
    ):
        yield


if __name__ == "__main__":
    del sys.argv[0]
    sys.path.insert(0, str(Path(sys.argv[0]).parent))
    with simulated_gpu():
        runpy.run_path(sys.argv[0], run_name="__main__")
