"""Builds programs from functions over ops, and compares a platform with the interpreter."""

from dataclasses import dataclass, field
from typing import NamedTuple
from unittest import mock

import llvmlite.binding
import numpy as np
from support.arrays import assert_matches

import xlacore as xc
from xlacore.backends.cpu import passes
from xlacore.backends.cuda.passes import cuda_passes
from xlacore.passes.fusion import FusionPolicy

# Values of `DebugOptions.cpu` whose code this host can run, oldest last.
_FEATURES = llvmlite.binding.get_host_cpu_features()
PROCESSORS = [None, *(cpu for cpu, feature in (("x86-64-v3", "avx2"), ("x86-64", "sse2")) if _FEATURES.get(feature))]


_CUDA_PASSES = {each.name for each in cuda_passes(lambda _: False)}


def _tiny_caches(**choices):
    return FusionPolicy(**choices | {"large_bytes": 256, "far_bytes": 256, "overlapped_tile_bytes": 16384})


def hide_clients(monkeypatch):
    """For a test that destroys the clients: those that other tests have made must outlive it."""
    for kind in ("local", "compile_only"):
        monkeypatch.setattr(f"xlacore.client.library._instances.{kind}", {})


def client_for(platform):
    return xc.ClientLibrary.get_or_create_local_client(platform)


def build(function, *shapes, name="test"):
    """The computation of a function over one parameter of each shape. A list or tuple of results becomes a tuple."""
    builder = xc.ComputationBuilder(client_for("interpreter"), name)
    result = function(*(builder.parameter(number, shape) for number, shape in enumerate(shapes)))
    return builder.build(xc.ops.tuple(*result) if isinstance(result, list | tuple) else result)


def reducer(function, *types):
    """The computation of a function over two scalars of each type: the totals, then the terms."""
    return build(function, *(f"{xc.ElementType.of(t)}[]" for t in types * 2))


def counted_loop(steps, step, *state):
    """The last state of a loop in which `step(k, *state)` gives the next."""
    shape = xc.Shape.tuple("s32[]", *(x.shape for x in state))
    body = build(lambda s: [s[0] + 1, *step(s[0], *(s[k + 1] for k in range(len(state))))], shape)
    final = xc.ops.while_(build(lambda s: s[0] < steps, shape), body, xc.ops.tuple(np.int32(0), *state))
    return [final[k + 1] for k in range(len(state))]


def run(platform, function, *arguments, seed=0):
    """The function's value, with the arguments passed as parameters."""
    return client_for(platform).compile(build(function, *map(xc.Shape.of, arguments)))(*arguments, seed=seed)


def interpret(function, *arguments, seed=0):
    return run("interpreter", function, *arguments, seed=seed)


class Output(NamedTuple):
    """How one result may differ from the interpreter's; see `support.arrays.mismatches`."""

    name: str
    ulps: float = 0
    scaled: bool = False
    inputs: tuple = ()


@dataclass
class Program:
    """A computation that gives a tuple, with arguments for it."""

    computation: xc.Computation
    arguments: list
    outputs: list[Output]
    donate: list[int] = field(default_factory=list)
    result_layout: xc.Shape | None = None
    disable_passes: tuple[str, ...] = ()
    counts_as_large: bool = False  # Whether the CPU fuses its arrays as it does those beyond the caches.

    def expected(self):
        return client_for("interpreter").compile(self.computation)(*self.arguments, seed=1)

    def check(self, platform, **debug_options):
        """Asserts that the platform agrees with the interpreter, and leaves the arguments as they were."""
        client = client_for(platform)
        skipped = tuple(name for name in self.disable_passes if platform != "cuda" or name in _CUDA_PASSES)
        with mock.patch.object(passes, "FusionPolicy", _tiny_caches if self.counts_as_large else FusionPolicy):
            executable = client.compile(
                self.computation,
                donate=self.donate,
                result_layout=self.result_layout,
                debug_options=xc.DebugOptions(disable_passes=skipped, **debug_options),
            )
        data = [client.transfer_to_server(argument) for argument in self.arguments]
        self.assert_results(client.transfer(executable.run(data, seed=1)))
        for number, argument in enumerate(self.arguments):
            if number not in self.donate:
                assert_matches(
                    client.transfer(data[number]), np.asarray(argument), name=f"argument {number} afterwards"
                )

    def assert_results(self, results):
        failures = []
        for actual, expected, output in zip(results, self.expected(), self.outputs, strict=True):
            try:
                assert_matches(actual, expected, output.ulps, output.scaled, output.name, output.inputs)
            except AssertionError as failure:
                failures.append(str(failure))
        assert not failures, "\n".join(failures)
