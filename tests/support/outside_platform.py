"""A platform as another package would add it, through public names. Its memory is opaque to the host."""

import numpy as np

import xlacore as xc
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.values import from_leaves, leaves_of


class Tape:
    def __init__(self, array):
        self.text = np.asarray(array, array.dtype.newbyteorder("=")).tobytes().hex()

    def play(self, shape):
        return np.frombuffer(bytes.fromhex(self.text), shape.dtype).reshape(shape.dimensions)


class TapeDrives(xc.Devices):
    def put(self, array, shape, ordinal):
        return Tape(array)

    def read(self, buffer, shape, destination):
        destination[...] = buffer.play(shape)

    def memory_stats(self):
        return dict.fromkeys(["bytes_in_use", "peak_bytes_in_use", "bytes_cached", "bytes_limit"], 0)


class TapeExecutable(xc.Executable):
    def execute(self, arguments, run):
        return self.launch(arguments, environment=run.environment)

    def direct_launcher(self, devices, ordinal):
        return None if self.module.entry.has_effect else self.launch

    def launch(self, arguments, donated=(), consume=None, seed=0, replica_id=0, wait=True, environment=None):
        if consume:
            consume()
        parameters = xc.Shape.tuple(*self.program_shape.parameters)
        values = from_leaves(parameters, map(Tape.play, arguments, parameters.leaves()))
        return [Tape(leaf) for leaf in leaves_of(Evaluator(environment).run(self.module.entry, values))]


class TapeCompiler(xc.Compiler):
    platform_id = "tape"

    def run_hlo_passes(self, module):
        return module

    def run_backend(self, module):
        return TapeExecutable(module)


class TapePlatform(xc.Platform):
    def device_count(self):
        return 2

    def open_devices(self, ordinals, pool):
        return TapeDrives(pool)


PLATFORM = TapePlatform("tape")
xc.Compiler.register_compiler_factory(PLATFORM.id, TapeCompiler)
