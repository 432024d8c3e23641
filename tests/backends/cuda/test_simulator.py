"""The simulator finds the faults that a GPU would punish, or hide."""

import struct

import pytest
from support.gpu import machine

from xlacore.backends.cuda.kernels.entry import Entry
from xlacore.backends.cuda.ptx import target_for
from xlacore.codegen.addressing import evaluate
from xlacore.codegen.function import Module
from xlacore.element_type import S64


def race(entry, memory, thread):
    shared = entry.shared(S64, 64)
    (shared + thread).store(thread)
    (memory + thread).store((shared + (thread ^ 32)).load())


def divergence(entry, memory, thread):
    with entry.when(thread < 40):
        entry.barrier()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda entry, memory, thread: (memory + thread + 1).store(thread), "illegal access"),
        (lambda entry, memory, thread: (memory + 1).store(thread.spread(2), alignment=16), "misaligned"),
        (lambda entry, memory, thread: (entry.shared(S64, 62) + thread).store(thread), "illegal access"),
        (race, "races"),
        (divergence, "diverge"),
    ],
)
def test_planted_faults_are_found(body, message):
    module = Module(target_for("sm_90"))
    entry = Entry(module, "planted", 0, 64)
    body(entry, entry.global_pointer(entry.parameters[0]).to(S64), evaluate(entry, entry.thread))
    address = machine.allocate(64 * 8, 0)
    with pytest.raises(machine.Fault, match=message):
        machine.load_kernels(module.text())[entry.name].run(1, 64, struct.pack("Q", address))
    machine.free(address)
