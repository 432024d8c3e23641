"""The PTX itself, which needs no device."""

import re
import shutil
import subprocess

import pytest
from support.arrays import ELEMENT_TYPES
from support.elementwise_cases import elementwise_program
from support.gpu.cases import ADD, CASES, MAX, program_of
from support.platforms import build
from support.random_programs import structural_program

import xlacore as xc
from xlacore import ops
from xlacore.backends.cuda.architectures import ARCHITECTURES
from xlacore.hlo.ir import HloModule


def module_of(computation, architecture="sm_90"):
    return HloModule("test", computation.hlo, xc.HloModuleConfig(debug_options=xc.DebugOptions(cpu=architecture)))


def ptx_of(computation, architecture="sm_90"):
    return xc.Compiler.get_for_platform("cuda").show(module_of(computation, architecture), "asm")


def check(computation, folder, architecture="sm_90"):
    """The assembler would fuse a multiplication and an addition unless both name their rounding."""
    ptx = ptx_of(computation, architecture)
    assert f".target {architecture}" in ptx
    inexact = r"\b(?:add|sub|mul)\.(?:b?f16|f32|f64)|\.approx|\.ftz|\.full|\b(?:atom|red)\S*\.b?f\d+|\.extern"
    assert re.findall(inexact + r"|\b(?:neg|abs)\.b?f", ptx) == []
    if shutil.which("ptxas"):
        (folder / "test.ptx").write_text(ptx)
        command = ["ptxas", "-O0", "--warning-as-error", f"-arch={architecture}", "test.ptx"]
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if "is not defined for option 'gpu-name'" in finished.stderr:
            pytest.skip(f"this ptxas does not know {architecture}")
        assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_every_op_assembles_and_rounds_once(element_type, tmp_path):
    for table in (elementwise_program, structural_program):
        check(table(element_type).computation, tmp_path)


@pytest.mark.parametrize("family", CASES)
def test_every_schedule_assembles(family, tmp_path):
    check(program_of(family).computation, tmp_path)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture(architecture, tmp_path):
    def program(x, at):
        numbers, add = ops.ScatterDimensionNumbers([], [0], [0], 1), build(ops.add, "s64[]", "s64[]")
        halves = ops.exp(x.astype("bf16")).astype("f16") * 3
        return [halves, ops.reduce(ops.max(x, 0), 0, MAX, [1]), ops.scatter(at, at, at, add, numbers)]

    check(build(program, "f32[400,400]", "s64[50]"), tmp_path, architecture)


def test_arrays_of_more_than_2_to_the_32_elements(tmp_path):
    def program(x):
        return [ops.transpose(x, (1, 0)) + 1, ops.reduce(x, 0, ADD, [0]), ops.sort(ops.reshape(x, (70_001**2,)))]

    check(build(program, "f32[70001,70001]"), tmp_path)


def test_each_kind_of_kernel_uses_its_mechanism():
    shape = "f32[1024,1024]"
    pointwise = ptx_of(build(lambda x, y: x * y + 1, shape, shape))
    assert (pointwise.count("ld.global.v4"), pointwise.count("st.global.v4")) == (2, 1)
    assert "shfl.sync" in ptx_of(build(lambda x: ops.reduce(x, 0, ADD, [1]), shape))
    assert "shfl.sync" in ptx_of(build(lambda x: ops.reduce(x, 0, ADD, [0]), "f32[1024,16]"))
    assert "ld.shared" in ptx_of(build(lambda x: ops.transpose(x, (1, 0)), shape))
    assert ptx_of(build(lambda x: ops.exp(x - ops.reduce(x, 0, MAX, [1])[:, None]), shape)).count(".entry") == 1


def test_only_generated_kernels_have_schedules_to_try():
    compiler = xc.Compiler.get_for_platform("cuda")
    for function, shape, is_generated in (
        (ops.exp, "f32[512,512]", True),
        (ops.sort, "f32[512,512]", True),
        (lambda x: x @ x, "s32[512,512]", True),
        (lambda x: x @ x, "f32[512,512]", False),
        (lambda x: x, "f32[512,512]", False),
    ):
        root = build(function, shape).hlo.root
        configs = compiler.compute_backend_configs(root, 0)
        assert (len(set(configs)) > 2) == is_generated
        assert compiler.compute_default_backend_config(root, 0) == (configs[0] if is_generated else None)


def test_every_stage_is_shown_and_an_unknown_architecture_is_refused():
    compiler, computation = xc.Compiler.get_for_platform("cuda"), build(lambda x: -x, "f32[100]")
    for stage, word in {"hlo": "negate", "optimized": "fusion", "llvm": "ptx_kernel", "dot": "digraph"}.items():
        assert word in compiler.show(module_of(computation), stage)
    with pytest.raises(xc.InvalidArgumentError, match="sm_80.*got 'sm_1'"):
        ptx_of(computation, "sm_1")
