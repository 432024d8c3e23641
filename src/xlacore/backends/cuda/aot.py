"""Compiles a program into PTX, and its launch plan into a C header over NVIDIA's driver API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xlacore.backends.aot import AotCompilationOptions, AotCompilationResult, require_c_name
from xlacore.backends.cuda.architectures import DEFAULT_ARCHITECTURE
from xlacore.backends.cuda.kernels.serial import emit_table_writer
from xlacore.backends.cuda.passes import cuda_passes
from xlacore.backends.cuda.plan import (
    FIRST_ARGUMENT,
    VECTOR_BYTES,
    Batch,
    Constants,
    Launch,
    LaunchPlan,
    Parts,
    Place,
    Repeat,
    Step,
    Switch,
    While,
)
from xlacore.backends.cuda.planning import generate
from xlacore.backends.cuda.ptx import TRIPLE, emit_ptx, target_for
from xlacore.element_type import PRED
from xlacore.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from xlacore.hlo.ir import HloModule
from xlacore.hlo.locations import blame
from xlacore.integer_math import round_up
from xlacore.passes.pass_manager import dump, run_passes
from xlacore.shape import Shape

# The constants are text in the PTX, which the driver has to read each time that it loads it.
MAX_CONSTANT_BYTES = 64 << 20
_WORDS_PER_WRITE = 256  # Half of what a kernel's parameters can hold.

_HEADER = """\
/* The launch plan of {name}, which xlacore compiled to PTX for {architecture}.
 *
 * Load the PTX with cuModuleLoad or cuModuleLoadData, and call {name} with that context current. It queues the work on
 * the stream, and waits only to learn which way a loop or a branch goes. Each call under way needs its own scratch.
 * A call that does not wait can be captured into a graph, which then keeps its buffers' addresses and its seed.
 *
 * Every buffer is device memory that starts at a multiple of {vector} bytes, and has room up to the next such multiple.
 * A shape is row-major, unless braces list its dimensions from the fastest to the slowest.
{buffers}
 */
#ifndef XLACORE_{name}_H
#define XLACORE_{name}_H

#include <cuda.h>
#include <stddef.h>
#include <stdint.h>

{sizes}

#define XLACORE_TRY(call) do {{ CUresult status = (call); if (status != CUDA_SUCCESS) return status; }} while (0)

static inline CUresult {name}_launch(CUmodule module, CUstream stream, const char *kernel, unsigned blocks,
        unsigned threads, uint64_t *words, size_t bytes) {{
    CUfunction function;
    void *extra[] = {{CU_LAUNCH_PARAM_BUFFER_POINTER, words, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END}};
    XLACORE_TRY(cuModuleGetFunction(&function, module, kernel));
    return cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, NULL, extra);
}}

static inline CUresult {name}(CUmodule module, CUstream stream, const CUdeviceptr *arguments,
        const CUdeviceptr *results, CUdeviceptr scratch{seed}) {{
    /* Kernels take the table's address, and for each array a slot of the table (shifted by 40) plus an offset. */
    uint64_t slots[{slots}] = {{0}};
    const CUdeviceptr table = scratch + {table};
    CUdeviceptr constants;
    (void)arguments, (void)results;
    XLACORE_TRY(cuModuleGetGlobal(&constants, NULL, module, "xlacore_constants"));
{fill}
    /* A launch takes its words at once. A copy, once captured, would read this frame after it has gone. */
{steps}
    return CUDA_SUCCESS;
}}

#undef XLACORE_TRY
#endif
"""


@dataclass(frozen=True, repr=False)
class PtxCompilationResult(AotCompilationResult):
    """`object_file_data` is the PTX, and `header` carries out the `launch_plan`."""

    launch_plan: LaunchPlan

    @property
    def ptx(self) -> str:
        return self.object_file_data.decode()


def _no_library(_: str) -> bool:
    return False


def compile_ptx(module: HloModule, options: AotCompilationOptions) -> PtxCompilationResult:
    require_c_name("the entry point", module.name)
    if options.triple not in (None, TRIPLE) or options.features or options.relocation_model:
        raise InvalidArgumentError(
            f"the cuda platform's triple is {TRIPLE}, and it takes no features or relocation model; got {options}"
        )
    target = target_for(options.cpu or DEFAULT_ARCHITECTURE)
    optimized = run_passes(module, cuda_passes(_no_library, standalone=True))
    for instruction in optimized.instructions():
        if instruction.definition.on_host:
            what = (
                f"custom-call {instruction['target']!r}" if instruction.opcode == "custom-call" else instruction.opcode
            )
            refusal = UnimplementedError(
                f"{module.name}: {what} needs the host, so it cannot be compiled ahead of time"
            )
            raise blame(refusal, instruction.origin)
    code, plan = generate(optimized, target, _no_library)
    slots = FIRST_ARGUMENT + len(optimized.entry.parameters) + len(optimized.entry.root.shape.elements)
    writers = {
        written: emit_table_writer(code, len(written)).name
        for written in (range(slots)[first:][:_WORDS_PER_WRITE] for first in range(0, slots, _WORDS_PER_WRITE))
    }
    ptx = emit_ptx(code) + _define_constants(plan.constants)
    if module.config.debug_options.dump_to is not None:
        dump(module, "ll", code.text())
        dump(module, "ptx", ptx)

    config = optimized.config
    assert config.argument_layouts is not None and config.result_layout is not None
    arguments = [leaf for layout in config.argument_layouts for leaf in layout.leaves()]
    results = list(config.result_layout.leaves())
    table = round_up(plan.scratch_size, VECTOR_BYTES)
    scratch_size = table + 8 * slots
    header = _header(module.name, target.cpu, plan, arguments, results, table, writers, scratch_size)
    sizes = tuple([shape.nbytes for shape in (*arguments, *results)])
    return PtxCompilationResult(ptx.encode(), header, sizes, scratch_size, plan)


def _define_constants(constants: Constants) -> str:
    if constants.size > MAX_CONSTANT_BYTES:
        raise ResourceExhaustedError(
            f"PTX holds at most {MAX_CONSTANT_BYTES} bytes of constants; got {constants.size}. Pass some as arguments"
        )
    block = np.zeros(max(constants.size, VECTOR_BYTES), np.uint8)
    for offset, array in constants.arrays:
        block[offset : offset + array.nbytes] = array.reshape(-1).view(np.uint8)
    lines = ",\n".join([f"{low:#x}, {high:#x}" for low, high in block.view("<u8").reshape(-1, 2).tolist()])
    return f"\n.visible .global .align 256 .b64 xlacore_constants[{block.size // 8}] = {{\n{lines}\n}};\n"


def _header(
    name: str,
    architecture: str,
    plan: LaunchPlan,
    arguments: Sequence[Shape],
    results: Sequence[Shape],
    table: int,
    writers: Mapping[range, str],
    scratch_size: int,
) -> str:
    buffers = [
        (role, k, shape)
        for role, shapes in (("argument", arguments), ("result", results))
        for k, shape in enumerate(shapes)
    ]
    notes = {("result", k): f", which may be arguments[{number}]" for k, number in plan.aliases.items()}
    sizes = {f"{role.upper()}_{k}": shape.nbytes for role, k, shape in buffers} | {"SCRATCH": scratch_size}
    words = [
        "scratch",
        "constants",
        "seed" if plan.uses_seed else "0",
        "0",
        *(f"{role}s[{k}]" for role, k, _ in buffers),
    ]
    lines: list[str] = []
    for written, kernel in writers.items():
        lines += _launch(
            name, kernel, 1, 1, [f"table + {8 * written.start}", *(f"slots[{k}]" for k in written)], "    "
        )
    return _HEADER.format(
        name=name,
        architecture=architecture,
        vector=VECTOR_BYTES,
        buffers="\n".join(f" *   {role}s[{k}]: {shape}{notes.get((role, k), '')}" for role, k, shape in buffers),
        sizes="\n".join(f"#define {name.upper()}_{what}_BYTES {size}" for what, size in sizes.items()),
        seed=", uint64_t seed" if plan.uses_seed else "",
        slots=len(words),
        table=table,
        fill="\n".join(f"    slots[{slot}] = {word};" for slot, word in enumerate(words)),
        steps="\n".join([*lines, *_statements(name, plan.steps, 1)]),
    )


def _launch(name: str, kernel: str, blocks: int, threads: int, words: Sequence[str], indent: str) -> Iterator[str]:
    yield f"{indent}{{ uint64_t w[] = {{{', '.join(words)}}};"
    yield f'{indent}  XLACORE_TRY({name}_launch(module, stream, "{kernel}", {blocks}, {threads}, w, sizeof w)); }}'


def _statements(name: str, steps: Sequence[Step], depth: int) -> Iterator[str]:
    indent = "    " * depth

    def read(variable: str, place: Place) -> Iterator[str]:
        source = f"slots[{place.slot}] + {place.offset}"
        yield f"{indent}    XLACORE_TRY(cuMemcpyDtoHAsync(&{variable}, {source}, sizeof {variable}, stream));"
        yield f"{indent}    XLACORE_TRY(cuStreamSynchronize(stream));"

    def issue(launch: Launch, indent: str, *more: str) -> Iterator[str]:
        words = ["table", *map(hex, launch.arguments), *more]
        return _launch(name, launch.kernel, launch.blocks, launch.threads, words, indent)

    for step in steps:
        if isinstance(step, Batch):
            for launch in step.steps:
                assert isinstance(launch, Launch)
                yield from issue(launch, indent)
            continue
        if isinstance(step, Parts):
            yield f"{indent}for (uint64_t part = 0; part < {step.count}u; part++) {{"
            yield from issue(step.launch, f"{indent}    ", "part")
        elif isinstance(step, Repeat):
            yield f"{indent}for (uint64_t step{depth} = 0; step{depth} < {step.count}u; step{depth}++) {{"
            yield from _statements(name, step.body, depth + 1)
        elif isinstance(step, While):
            yield f"{indent}for (;;) {{\n{indent}    uint8_t proceeds{depth};"
            yield from read(f"proceeds{depth}", step.predicate)
            yield f"{indent}    if (!proceeds{depth}) break;"
            yield from _statements(name, step.body, depth + 1)
        else:
            assert isinstance(step, Switch)
            is_pred, selector = step.selector_type is PRED, f"selector{depth}"
            yield f"{indent}{{\n{indent}    {'uint8_t' if is_pred else 'int32_t'} {selector};"
            yield from read(selector, step.selector)
            yield f"{indent}    switch ({'!' * is_pred}{selector}) {{"
            for number, branch in enumerate(step.branches, 1):
                yield f"{indent}    {'default' if number == len(step.branches) else f'case {number - 1}'}:"
                yield from _statements(name, branch, depth + 2)
                yield f"{indent}        break;"
            yield f"{indent}    }}"
        yield f"{indent}}}"
