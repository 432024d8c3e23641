"""Runs random programs for a while, and minimises each that a platform gets wrong or crashes on.

`make fuzz` runs it under guard pages. The seeds are fresh ones, unless `--first` names the first.
Each failure is saved as SEED.hlo, with its arguments in SEED.pickle for `--replay`.
"""

import argparse
import multiprocessing
import pickle
import random
import re
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from support import shared_pass_programs
from support.chain_programs import FAMILIES, chain_program
from support.entangled_programs import entangled_program
from support.platforms import PROCESSORS, Output, client_for
from support.random_programs import random_program

import xlacore as xc
from xlacore.hlo import compose
from xlacore.hlo.evaluator import Evaluator
from xlacore.hlo.ir import HloComputation, HloModule, operands_of, post_order
from xlacore.hlo.ops import make

_FORK = multiprocessing.get_context("fork")
_PATIENCE = 60  # Seconds, for one program.
_FAMILIES = ["mixed", "entangled", *shared_pass_programs.FAMILIES, *FAMILIES]


def failure_of(program, platform, cpu):
    """None, or the kind of the failure and its description. A child process takes any crash."""
    reader, writer = _FORK.Pipe(duplex=False)

    def attempt():
        try:
            program.check(platform, cpu=cpu, verify_passes=True)
            writer.send(None)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            writer.send(
                ("mismatch", str(error)) if frame.name == "assert_results" else (place, traceback.format_exc(-5))
            )

    child = _FORK.Process(target=attempt)
    child.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(_PATIENCE) else ("timeout", "")
    except EOFError:
        child.join()
        return f"exit code {child.exitcode}", ""
    finally:
        child.kill()
        child.join()


def _rebuilt(program, results, outputs, replacements):
    """The program with other results, and with some instructions replaced by parameters of the given values."""
    old, new, arguments, donate = program.computation.hlo, {}, [], []
    values = dict(zip(old.parameters, program.arguments, strict=True)) | replacements
    for instruction in post_order(results, lambda i: () if i in values else operands_of(i)):
        if instruction in values:
            is_parameter = instruction.opcode == "parameter"
            donate += [len(arguments)] * (is_parameter and instruction["number"] in program.donate)
            new[instruction] = compose.parameter(len(arguments), xc.Shape.of(values[instruction]))
            arguments.append(values[instruction])
        else:
            new[instruction] = instruction.with_operands(new[operand] for operand in instruction.operands)
    root = make("tuple", *(new[result] for result in results))
    tracker = client_for("interpreter").computation_tracker
    handle = tracker.adopt(HloModule("minimised", HloComputation("minimised", [*new.values(), root], root)))
    layout = None
    if program.result_layout is not None and set(results) <= set(old.root.operands):
        layout = xc.Shape.tuple(
            *(program.result_layout.elements[old.root.operands.index(result)] for result in results)
        )
    parts = {"arguments": arguments, "outputs": outputs, "donate": donate, "result_layout": layout}
    return replace(program, computation=xc.Computation(tracker, handle, 1), **parts)


def _simpler(program):
    """Programs with fewer results, fewer options or fewer instructions."""
    hlo, outputs = program.computation.hlo, program.outputs
    results = hlo.root.operands
    if len(results) > 1:
        half = len(results) // 2
        yield from (_rebuilt(program, results[part], outputs[part], {}) for part in (slice(half), slice(half, None)))
        for n in range(len(results)):
            yield _rebuilt(program, results[:n] + results[n + 1 :], outputs[:n] + outputs[n + 1 :], {})
    if program.donate or program.result_layout is not None:
        yield replace(program, donate=[], result_layout=None)
    if program.disable_passes:
        yield replace(program, disable_passes=program.disable_passes[1:])
        yield replace(program, disable_passes=program.disable_passes[:-1])
    inner = [i for i in reversed(hlo.instructions) if i.operands and i.shape.is_array and i not in results]
    everything = make("tuple", *inner)
    values = Evaluator().run(HloComputation("values", [*hlo.instructions, everything], everything), program.arguments)
    if len(results) == 1:
        for operand in results[0].operands:
            if operand.operands and not operand.definition.transcendental:
                yield _rebuilt(program, [operand], [Output(repr(operand), *outputs[0][1:3])], {})
    for instruction, value in zip(inner, values, strict=True):
        yield _rebuilt(program, results, outputs, {instruction: np.array(value, order="C")})


def minimised(program, failure, platform, cpu, seconds):
    deadline = time.monotonic() + seconds
    while True:
        for candidate in _simpler(program):
            if time.monotonic() > deadline:
                return program, failure
            found = failure_of(candidate, platform, cpu)
            if found and found[0] == failure[0]:
                program, failure = candidate, found
                break
        else:
            return program, failure


def save(path, program, failure, cpu):
    text = program.computation.to_hlo_text()
    options = (
        f"cpu={cpu} skipped={program.disable_passes} donate={program.donate} result_layout={program.result_layout}"
    )
    notes = "".join(f"// {line}\n" for line in [failure[0], options, *failure[1].splitlines()])
    path.with_suffix(".hlo").write_text(notes + text)
    path.with_suffix(".pickle").write_bytes(pickle.dumps((replace(program, computation=None), cpu)))
    print(f"{path}.hlo\n{notes}" + re.sub(r"(constant\(.{60}).+", r"\1...", text)[:3000], flush=True)


def replay(path, platform):
    program, cpu = pickle.loads(path.with_suffix(".pickle").read_bytes())
    program.computation = client_for("interpreter").load_hlo(path.with_suffix(".hlo").read_text())
    program.check(platform, cpu=cpu, verify_passes=True)
    print("passes")


def _case(seed, options):
    choose = random.Random(seed)
    cpu = choose.choice(PROCESSORS) if options.platform == "cpu" else None
    family = options.family or choose.choice(["mixed"] * len(FAMILIES) + _FAMILIES)
    if family == "mixed":
        return random_program(seed, choose.randint(1, options.steps), options.elements), cpu
    if family in shared_pass_programs.FAMILIES:
        return shared_pass_programs.FAMILIES[family](seed), cpu
    return entangled_program(seed) if family == "entangled" else chain_program(family, seed), cpu


def _has_more(current, deadline, options):
    return time.monotonic() < deadline and current.value < options.first + options.programs


def _run_until_failure(current, deadline, options):
    while _has_more(current, deadline, options):
        signal.alarm(_PATIENCE)
        program, cpu = _case(current.value, options)
        try:
            program.check(options.platform, cpu=cpu, verify_passes=True)
        except Exception:
            sys.exit(1)
        current.value += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=3600, help="the longest that it runs")
    parser.add_argument("--programs", type=int, default=20_000, help="the most that it runs")
    parser.add_argument("--first", type=int, default=random.randrange(2**31), help="the first seed")
    parser.add_argument("--family", choices=_FAMILIES, help="by default, all of them")
    parser.add_argument("--steps", type=int, default=20, help="the most steps in a mixed program")
    parser.add_argument("--elements", type=int, help="about the most elements in an array; by default it varies")
    parser.add_argument("--platform", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("failures"))
    parser.add_argument("--replay", type=Path, help="a saved failure to run again")
    options = parser.parse_args()
    if options.replay:
        return replay(options.replay, options.platform)
    options.out.mkdir(exist_ok=True)
    deadline, kinds, failed = time.monotonic() + options.seconds, set(), 0
    for seed in range(3):  # Children inherit what these import.
        client_for(options.platform).compile(random_program(seed, 8).computation)
    current = _FORK.Value("q", options.first, lock=False)
    print(f"from seed {options.first}", flush=True)
    while _has_more(current, deadline, options):
        child = _FORK.Process(target=_run_until_failure, args=(current, deadline, options))
        child.start()
        child.join()
        if child.exitcode:
            failed += 1
            program, cpu = _case(current.value, options)
            failure = failure_of(program, options.platform, cpu)
            if failure is None:
                print(f"seed {current.value} failed once, with the exit code {child.exitcode}", flush=True)
            elif failure[0] not in kinds or " at " not in failure[0]:  # One example of each exception is enough.
                kinds.add(failure[0])
                save(options.out / str(current.value), *minimised(program, failure, options.platform, cpu, 20), cpu)
            current.value += 1
    print(f"{failed} of {current.value - options.first} programs failed")
    return min(failed, 1)


if __name__ == "__main__":
    sys.exit(main())
