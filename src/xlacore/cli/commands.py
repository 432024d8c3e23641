"""What each command does."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from xlacore import disk_cache, progress
from xlacore._ext.pool import DefaultFloatMode
from xlacore.backends.aot import AotCompilationOptions
from xlacore.backends.compiler import Compiler
from xlacore.backends.platform import Platform
from xlacore.cli import libraries
from xlacore.cli.arrays import Given, as_arguments, read_arrays, write_results
from xlacore.cli.outputs import check_object, check_results, check_trace
from xlacore.client.compile_only import AotComputationInstance
from xlacore.client.library import ClientLibrary
from xlacore.errors import InvalidArgumentError, XlaError
from xlacore.formats.arguments import as_shapes, require_takes, sizes_of
from xlacore.formats.files import atomic_write
from xlacore.formats.programs import parse_program
from xlacore.hlo.ir import HloModule
from xlacore.hlo.outline import outline_of
from xlacore.hlo.values import leaves_of
from xlacore.host import default_threads, usable_cores
from xlacore.service.profile import ExecutionProfile
from xlacore.service.signature import make_module
from xlacore.service.store import Store
from xlacore.service.texts import read_text
from xlacore.shape import Dimensions, Shape

_BENCH_SECONDS = 0.5
_BENCH_RUNS = range(3, 10_000)
# Nothing here could be at the other end of these, so the program would wait for ever.
_NEED_A_PARTNER = frozenset({"infeed", "outfeed", "send", "recv"})


@contextlib.contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except XlaError as error:
        raise type(error)(f"{path}: {error}") from None


def _read(options: argparse.Namespace, given: Sequence[Given] = ()) -> HloModule:
    """The program. Its symbolic sizes are those of --shape, or else those of the given arrays."""
    path, shapes = options.program, as_shapes(options.shape)

    def parse_file(data: bytes, sizes: Sequence[Dimensions]) -> HloModule:
        return parse_program(data, str(path), sizes)

    progress.report(progress.Activity.READING)
    with _about(path):
        sizes = sizes_of(shapes) or tuple(each.array.shape for each in given)
        module = read_text(Store(), parse_file, path.read_bytes(), sizes)
        if shapes:
            require_takes(module.entry.program_shape, shapes)
    return module


def _read_runnable(options: argparse.Namespace, given: Sequence[Given]) -> HloModule:
    path, module = options.program, _read(options, given)
    if used := _NEED_A_PARTNER & outline_of(module.entry).opcodes:
        raise InvalidArgumentError(
            f"{path}: a program with {min(used)} needs a client at the other end; run it from Python"
        )
    return module


def run(options: argparse.Namespace) -> None:
    given = read_arrays(options.arguments)
    module = _read_runnable(options, given)
    client = ClientLibrary.get_or_create_local_client(options.platform)
    computation = client.load_module(module)
    signature = client.get_computation_shape(computation)
    arguments = as_arguments(signature, given, options.random, options.seed)
    if options.output:
        check_results(options.output, len(list(signature.result.leaves())), [options.program, *options.arguments])
    if options.trace:
        check_trace(options.trace, [options.program, *options.arguments])
    profile = ExecutionProfile(per_kernel=True) if options.profile or options.trace else None
    with _about(options.program):
        results = list(
            leaves_of(client.execute_and_transfer(computation, arguments, seed=options.seed, profile=profile))
        )
    if options.output:
        write_results(options.output, results)
    else:
        for number, result in enumerate(results):
            print(f"result {number}: {Shape.of(result)}")
            print(np.array2string(np.asarray(result), separator=", ", floatmode="unique"))
    if options.profile:
        print(profile, file=sys.stderr)
    if profile and options.trace:
        profile.save_trace(options.trace)


def bench(options: argparse.Namespace) -> None:
    if options.trace:
        check_trace(options.trace, [options.program, *options.arguments])
    client = ClientLibrary.get_or_create_local_client(options.platform)
    Compiler.get_for_platform(client.platform)  # Its imports are no part of compiling.
    given = read_arrays(options.arguments)
    start, compilations = time.perf_counter(), client.stub.compile_cache.compilations
    computation = client.load_module(_read_runnable(options, given))
    read = time.perf_counter()
    with _about(options.program):
        executable = client.compile(computation, donate=())
    compiled, was_cached = time.perf_counter(), client.stub.compile_cache.compilations == compilations
    literals = as_arguments(executable.program_shape, given, random=True, seed=options.seed)
    arguments = [client.transfer_to_server(literal) for literal in literals]
    executable.run(arguments, seed=options.seed)
    times: list[float] = []
    deadline = time.perf_counter() + _BENCH_SECONDS
    while len(times) < _BENCH_RUNS.start or (len(times) < _BENCH_RUNS.stop and time.perf_counter() < deadline):
        before = time.perf_counter()
        executable.run(arguments, seed=options.seed)
        times.append(time.perf_counter() - before)
    profile = ExecutionProfile(per_kernel=True)
    for _ in range(2):  # The first run has cold caches.
        executable.run(arguments, seed=options.seed, profile=profile)
    median = statistics.median(times)
    print(f"{computation.name} on {client.platform}")
    origin = " from the cache" if was_cached else ""
    print(f"compile: {_duration(compiled - start)}{origin}, of which reading {_duration(read - start)}")
    rate = profile.flop_count / median / 1e9
    print(f"run: median {_duration(median)}, best {_duration(min(times))} of {len(times)}, {rate:.3g} GFLOP/s")
    if profile.kernels:
        print(profile.kernel_table())
    if options.trace:
        profile.save_trace(options.trace)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def show(options: argparse.Namespace) -> None:
    module = _read(options)
    compiler = Compiler.get_for_platform(Platform.get(options.platform))
    module = make_module(module.name, module.entry, result_layout=module.config.result_layout, donate=None)
    with _about(options.program), DefaultFloatMode():
        text = compiler.show(module, options.stage)
    progress.report(None)
    print(text.rstrip("\n"))


def compile_object(options: argparse.Namespace) -> None:
    output: Path = options.output
    # An object is for the CPU unless something else is asked for, whatever this machine has.
    client = ClientLibrary.get_or_create_compile_only_client(options.platform or "cpu")
    header_path = check_object(output, client.platform.name, [options.program])
    instance = AotComputationInstance(client.load_module(_read(options)), header_path.name.removesuffix(".h"))
    target = AotCompilationOptions(options.triple, options.cpu, options.features, options.relocation_model)
    (result,) = client.compile_ahead_of_time([instance], target)
    is_library = client.platform.name == "cpu" and output.suffix in libraries.SUFFIXES
    data = libraries.library(output, result.object_file_data) if is_library else result.object_file_data
    with atomic_write(output) as object_file, atomic_write(header_path) as header:
        object_file.write(data)
        header.write(result.header.encode())
        object_file.flush()  # If the disk is full, neither file is replaced.


def cache(options: argparse.Namespace) -> None:
    if (folder := disk_cache.folder()) is None:
        print("the disk cache is off, since XLACORE_CACHE_DIR is empty")
        return
    capacity, before = disk_cache.capacity(), disk_cache.usage(folder)
    print(f"folder: {folder}")
    if options.clear:
        disk_cache.clear(folder)
        print(f"removed: {before.entries} entries, {_size(before.size)}")
    else:
        print(f"entries: {before.entries}\nsize: {_size(before.size)} of {_size(capacity)}")


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} bytes"


def devices(_: argparse.Namespace) -> None:
    for name in Platform.names():
        try:
            platform = Platform.get(name)
            reason = platform.unavailable_reason()
        except Exception as error:  # Another package's platform may fail in any way.
            reason = str(error)
        if reason is not None:
            print(f"{name}: unavailable: {reason}")
            continue
        print(f"{name}: available{f', {usable_cores()} cores, {default_threads()} threads' * (name == 'cpu')}")
        for line in platform.describe_devices():
            print(f"  {line}")
