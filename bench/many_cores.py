"""Predicts each program's speed-up on more cores than this machine has, and checks the prediction on those it has.

    python bench/many_cores.py [--set programs|npbench-S|npbench-M] [--limits] [NAME ...]

For each number of cores, the program is scheduled for them and profiled on one thread. A kernel's measured time is
divided among its sections by their estimates. A section then takes as many rounds of tasks as its threads need, and
the measured cost of sharing a job once for each doubling of them. Everything outside kernels stays serial.
Bandwidth is not modelled, so a program that is bound by memory will gain less than this says.
"""

import argparse
import math
import statistics
from typing import NamedTuple
from unittest import mock

import numpy as np
import outside_sets
import timing

import xlacore as xc
from xlacore import host
from xlacore.backends.cpu import compiler
from xlacore.backends.cpu.inspection import schedule_of, timed_kernels
from xlacore.backends.cpu.schedule import Section
from xlacore.backends.cpu.targets import jit_machine
from xlacore.hlo.ir import HloModule

PREDICTED_CORES = (16, 64)
LONG_SECONDS = 0.005  # A shorter program is left out of the summary.


class Kernel(NamedTuple):
    name: str
    calls: int
    seconds: float  # Of all calls, on one thread.
    sections: tuple[Section, ...]

    def predicted(self, cores, sharing_seconds):
        total, seconds = sum(section.cycles for section in self.sections), 0
        for section in self.sections:
            own = self.seconds * section.cycles / total if total else self.seconds / len(self.sections)
            threads = min(cores, section.threads)
            seconds += own * math.ceil(section.tasks / threads) / section.tasks
            seconds += self.calls * sharing_seconds * math.log2(threads)
        return seconds


def client_with(threads):
    xc.ClientLibrary.destroy_local_instances()
    return xc.ClientLibrary.get_or_create_local_client(
        xc.LocalClientOptions("cpu", intra_op_parallelism_threads=threads)
    )


def run_seconds(client, computation, arguments):
    executable, on_device = client.compile(computation), list(map(client.transfer_to_server, arguments))
    return timing.in_turn([lambda: executable.run(on_device)], rounds=3)[0]


def sharing_seconds():
    """What two threads add to half of one's time, on a kernel that is just long enough to be shared."""
    steps, seconds = 1000, []
    for threads in (1, 2):
        client = client_with(threads)
        b = xc.ComputationBuilder(client, "step")
        state = b.parameter(0, "(s32[], f32[32768])")
        step = b.build(xc.ops.tuple(state[0] + 1, state[1] + 1))
        b = xc.ComputationBuilder(client, "proceeds")
        proceeds = b.build(b.parameter(0, state.shape)[0] < steps)
        b = xc.ComputationBuilder(client, "loop")
        loop = b.build(xc.ops.while_(proceeds, step, xc.ops.tuple(np.int32(0), b.parameter(0, state[1].shape))))
        seconds.append(run_seconds(client, loop, [np.zeros(32768, np.float32)]) / steps)
    return seconds[1] - seconds[0] / 2


def profiled(text, arguments, cores):
    """Its kernels and its whole time on one thread, when it is scheduled for so many cores."""
    client, machine = client_with(1), jit_machine(None)._replace(cores=cores)
    computation, on_device = client.load_stablehlo(text), list(map(client.transfer_to_server, arguments))
    with mock.patch.object(compiler, "jit_machine", lambda _: machine):
        optimized = xc.Compiler.get_for_platform("cpu").run_hlo_passes(HloModule("predicted", computation.hlo))
        whole = run_seconds(client, computation, arguments)
        for _ in range(2):
            client.execute(computation, on_device, profile=(profile := xc.ExecutionProfile(per_kernel=True)))
    instructions, kernels = timed_kernels(optimized, machine), []
    for timed in (timed for timed in profile.kernels if timed.calls):
        schedule = schedule_of(instructions[int(timed.name.split()[0].rpartition(".")[2])], machine)
        seconds = whole * timed.time_ns / profile.compute_time_ns  # The timers lengthen a profiled run.
        kernels.append(Kernel(timed.name, timed.calls, seconds, schedule.sections if schedule else (Section(1, 0),)))
    return kernels, whole


def measure(text, arguments, sharing, shows_limits):
    own = host.usable_cores()
    client = client_with(own)
    seconds = {"measured": run_seconds(client, client.load_stablehlo(text), arguments)}
    for cores in (own, *PREDICTED_CORES):
        kernels, whole = profiled(text, arguments, cores)
        seconds.setdefault(1, whole)
        outside = whole - sum(kernel.seconds for kernel in kernels)
        seconds[cores] = outside + sum(kernel.predicted(cores, sharing) for kernel in kernels)
        if shows_limits and cores == PREDICTED_CORES[0]:
            print(f"  {outside / seconds[cores]:4.0%} outside kernels")
            for k in sorted(kernels, key=lambda k: k.seconds / cores - k.predicted(cores, sharing))[:6]:
                share, threads = k.predicted(cores, sharing) / seconds[cores], [s.threads for s in k.sections]
                print(f"  {share:4.0%} {k.calls:6} of {k.seconds / k.calls * 1e6:8.1f} µs on {threads}: {k.name:.70}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--set", default="programs", choices=outside_sets.SETS)
    parser.add_argument("--limits", action="store_true", help="print the kernels that hold each program back")
    options = parser.parse_args()
    own, sharing, results = host.usable_cores(), sharing_seconds(), {}
    print(f"sharing a job costs {timing.format_seconds(sharing)}; speed-ups over one core:")
    columns = ("measured", own, *PREDICTED_CORES)
    print(f"{'':28}{'one core':>10}{f'on {own}':>10}", *(f"predicted {cores:2}" for cores in columns[1:]))
    for name, load in outside_sets.cases(options.set).items():
        if not options.names or name in options.names:
            row = results[name] = measure(*load(), sharing, options.limits)
            measured, *predicted = (row[1] / row[column] for column in columns)
            print(f"{name:28}{timing.format_seconds(row[1]):>10}{measured:9.2f}×", *(f"{x:11.2f}×" for x in predicted))
    long = {name: row for name, row in results.items() if row["measured"] > LONG_SECONDS}
    for cores in PREDICTED_CORES if long else ():
        print(f"predicted on {cores} cores for the {len(long)} longer programs: ", end="")
        timing.print_summary({name: row[1] / row[cores] for name, row in long.items()})
    errors = [abs(row[own] / row["measured"] - 1) for row in results.values()]
    print(f"error of the prediction on {own} cores: median {statistics.median(errors):.0%}, worst {max(errors):.0%}")
    timing.save(f"many_cores_{options.set}", results)


if __name__ == "__main__":
    main()
