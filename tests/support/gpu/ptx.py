"""PTX translated to C by the rules of NVIDIA's manual, so that the simulator can run what LLVM made of the kernels.

Where the manual lets a NaN be any, it is the one that the hardware gives, with every bit but the sign set.
"""

import ctypes
import re
import subprocess
import tempfile
import types
from pathlib import Path

_PRELUDE = """
#include <math.h>
#include <stdint.h>
typedef uint64_t u64; typedef uint32_t u32; typedef uint16_t u16; typedef uint8_t u8;
typedef int64_t s64; typedef int32_t s32; typedef int16_t s16; typedef int8_t s8;
typedef unsigned __int128 u128; typedef __int128 s128;
#define SHARED (1ull << 62)
void *sim_access(u64, u64, u64, int); int sim_thread(void), sim_block(void); void sim_barrier(int);
u32 sim_shuffle(u32, u32, u32, u32);
#define FLOAT(name, real, word) \\
    static real name(u64 b) { return (union { word b; real x; }){b}.x; } \\
    static u64 of_##name(real x) { return x != x ? (word)-1 >> 1 : (union { real x; word b; }){x}.b; }
FLOAT(f32, float, u32) FLOAT(f64, double, u64)
static float f16(u64 b) {
    int e = b >> 10 & 31, m = b & 1023;
    return (b & 0x8000 ? -1 : 1) * (e == 31 ? (m ? NAN : INFINITY) : e ? ldexp(m + 1024, e - 25) : ldexp(m, -24));
}
static u64 of_f16(double x) {
    double a = fmin(fabs(x), 65536);
    int e = ilogb(fmax(a, 0x1p-14));
    return x != x ? 0x7FFF : !!signbit(x) << 15 | (e + 14 << 10) + (int)rint(ldexp(a, 10 - e));
}
static float bf16(u64 b) { return f32(b << 16); }
static u64 of_bf16(float x) { u64 b = of_f32(x); return x != x ? 0x7FFF : (b + 0x7FFF + (b >> 16 & 1)) >> 16; }
static double greater(double a, double b) { return a == b ? (signbit(a) ? b : a) : fmax(a, b); }
static s128 saturated(double x, s128 low, s128 high, s128 nan) {
    return x != x ? nan : x <= low ? low : x >= high ? high : (s128)x;
}
"""
_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%", "and": "&", "or": "|", "xor": "^"}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_SPECIAL = {"%tid.x": "sim_thread()", "%ctaid.x": "sim_block()"}
_FUNCTION = re.compile(r"\.(entry|func)\s+(\([^)]*\))?\s*(\w+)\s*\(([^)]*)\)[^{;]*(?:;|\{(.*?)\n\})", re.S)


def _bits(kind):
    return 8 if kind == "pred" else int(kind.lstrip("bfsu"))


def _is_float(kind):
    return "f" in kind


def _read(operand, kind):
    if _is_float(kind):
        return f"{kind}({operand})"
    return f"({'s' if kind[0] == 's' else 'u'}{_bits(kind)})({operand}{' & 1' * (kind == 'pred')})"


def _access(space, address, size, kind):
    address = address.strip("[]")
    if "param" in space:
        return f"(void *)&{address}"
    return f"sim_access({'SHARED + ' * ('shared' in space)}(u64)({address}), {size}, {size}, {kind})"


def _convert(modifiers, x):
    *rounding, to, given = modifiers
    x = _read(x, given)
    if rounding and rounding[0] in _ROUNDINGS:
        x = f"{_ROUNDINGS[rounding[0]]}({x})"
    if _is_float(to):
        return f"of_{to}({x})"
    if _is_float(given):
        half = f"((s128)1 << {_bits(to) - 1})"
        limits = f"-{half}, {half} - 1" if to[0] == "s" else f"0, 2 * {half} - 1"
        x = f"saturated({x}, {limits}, {half if given == 'f64' or _bits(to) == 64 else 0})"
    return _read(x, to)


def _compare(relation, a, b, kind):
    unordered = f"({a} != {a} || {b} != {b})" if _is_float(kind) else "0"
    if relation in ("nan", "num"):
        return "!" * (relation == "num") + unordered
    return f"{unordered} ? {int(relation.endswith('u'))} : {a} {_RELATIONS[relation[:2]]} {b}"


def _float(name, modifiers, a, b=None, c=None):
    suffix = "f" * (modifiers[-1] == "f32")
    if name in ("min", "max"):
        extreme = f"greater({a}, {b})" if name == "max" else f"-greater(-{a}, -{b})"
        return f"{a} != {a} || {b} != {b} ? NAN : {extreme}" if "NaN" in modifiers else extreme
    others = {"neg": f"-{a}", "abs": f"fabs({a})", "rcp": f"1 / {a}", "sqrt": f"sqrt{suffix}({a})"}
    return f"fma{suffix}({a}, {b}, {c})" if name == "fma" else others.get(name) or f"{a} {_OPERATORS[name]} {b}"


def _integer(name, modifiers, raw):
    kind = modifiers[-1]
    bits, (a, b, c) = _bits(kind), (_read(x, kind) for x in [*raw, "0", "0"][:3])
    count = f"(u32){raw[-1]}"
    if name in ("mul", "mad"):
        product = f"(u128){a} * (u128){b} >> {bits * ('hi' in modifiers)}"
        return f"({product}) + {raw[2]}" if name == "mad" else product
    if name in ("div", "rem"):
        return f"{b} ? (s128){a} {_OPERATORS[name]} {b} : 0xCD"
    if name in _OPERATORS:
        return f"(u64){a} {_OPERATORS[name]} {b}"
    if name == "bfe":
        return f"({kind[0]}128)((u128){a} << (128 - {b} - {c})) >> (128 - {c})"
    if name == "shf" and "wrap" in modifiers:
        return f"((u64){b} << 32 | {a}) " + (f"<< {c} % 32 >> 32" if "l" in modifiers else f">> {c} % 32")
    if name == "prmt" and len(modifiers) == 1:
        byte = f"(((u64){b} << 32 | {a}) >> 8 * ({c} >> 4 * K & 7) & 255)"
        choice = f"({c} >> 4 * K & 8 ? ({byte} >> 7) * 255 : {byte}) << 8 * K"
        return " | ".join(choice.replace("K", str(k)) for k in range(4))
    return {
        "neg": f"-(u64){a}",
        "not": f"~{a}",
        "abs": f"{a} < 0 ? -(u64){a} : {a}",
        "min": f"{a} < {b} ? {a} : {b}",
        "max": f"{a} > {b} ? {a} : {b}",
        "shl": f"{count} < {bits} ? (u64){a} << {count} : 0",
        "shr": f"(s128){a} >> ({count} < {bits} ? {count} : {bits})",
        "popc": f"__builtin_popcountll({a})",
        "clz": f"{a} ? __builtin_clzll({a}) - {64 - bits} : {bits}",
    }[name]


def _statement(text):
    if guarded := re.match(r"@(!?)(\w+)\s+(.*)", text, re.S):
        return f"if ({guarded[1]}({guarded[2]} & 1)) {{ {_statement(guarded[3])} }}"
    opcode, rest = [*text.split(None, 1), ""][:2]
    name, *modifiers = opcode.split(".")
    if name == "call":
        result, callee, arguments = re.fullmatch(r"(?:\((\w+)\),)?\s*(\w+),\s*(\(.*\))", rest, re.S).groups()
        return f"{f'{result} = ' if result else ''}{callee}{arguments};"
    if name in ("ret", "bra", "bar"):
        return {"ret": "return func_retval0;", "bra": f"goto {rest};", "bar": "sim_barrier(0);"}[name]
    (target, *raw), kind = re.findall(r"\{[^}]*\}|\[[^\]]*\]|[^,\s]+", rest), modifiers[-1]
    size = _bits(kind) // 8
    if name in ("ld", "st"):
        registers, address = (target, raw[0]) if name == "ld" else (raw[0], target)
        registers = registers.strip("{}").split(",")
        memory = _access(modifiers, address, size * len(registers), int(name == "st"))
        form = "{} = at[{}];" if name == "ld" else "at[{1}] = {0};"
        moves = " ".join(form.format(register, k) for k, register in enumerate(registers))
        return f"{{ {'s' if kind[0] == 's' else 'u'}{8 * size} *at = {memory}; {moves} }}"
    if name == "atom":
        new = _integer(modifiers[-2], modifiers, [target, raw[1]])
        return f"{{ u{8 * size} *at = {_access(modifiers, raw[0], size, 2)}; {target} = *at; *at = {new}; }}"
    if name == "mov" and "{" in rest:
        parts = (target if "{" in target else raw[0]).strip("{}").split(",")
        bits = _bits(kind) // len(parts)
        if "{" in target:
            return " ".join(f"{part} = {raw[0]} >> {bits * k};" for k, part in enumerate(parts))
        value = " | ".join(f"(u64)(u{bits}){part} << {bits * k}" for k, part in enumerate(parts))
    elif name == "mov":
        value = f"(u64){raw[0]}"
    elif name == "cvta":
        value = f"{raw[0]} {'-' if 'to' in modifiers else '+'} {'SHARED' if 'shared' in modifiers else 0}"
    elif name == "cvt":
        value = _convert(modifiers, *raw)
    elif name == "selp":
        value = f"{raw[2]} & 1 ? {raw[0]} : {raw[1]}"
    elif name == "shfl":
        value = f"sim_shuffle({raw[3]}, {raw[0]}, {raw[1]}, {raw[2]})"
    elif name == "copysign":
        value = f"{raw[0]} & 1ull << {_bits(kind) - 1} | {raw[1]} & (1ull << {_bits(kind) - 1}) - 1"
    elif name == "setp":
        value = _compare(modifiers[0], *(_read(x, kind) for x in raw), kind)
    elif _is_float(kind):
        value = f"of_{kind}({_float(name, modifiers, *(_read(x, kind) for x in raw))})"
    else:
        value = _integer(name, modifiers, raw)
    return f"{target} = {value};"


def _declaration(text):
    """Each register is 64 bits wide here, and is cut to size where it is read."""
    words = text.split()
    if words[0] == ".shared":
        return f"u64 {words[-1].partition('[')[0]} = 0;"
    if words[0] == ".local":
        return f"_Alignas(64) u8 {words[-1]};"
    name, _, count = words[-1].rstrip(">").partition("<")
    return f"u64 {', '.join(f'{name}{k}' for k in range(int(count))) if count else name};"


def _to_c(ptx):
    ptx = re.sub(r"//.*|\.pragma.*", "", ptx)
    for name, call in _SPECIAL.items():
        ptx = ptx.replace(name, call)
    ptx = re.sub(r"\b0[fd]([0-9A-F]{8,16})\b", r"0x\1ull", ptx).replace("%", "_").replace("$", "_")
    ptx = re.sub(r"(?<!\w)(-?\d+)(?=[,;\]}])(?!.*\];?\s*=)", r"\1ull", ptx)
    lines, cases = [_PRELUDE, "static u64 _;"], []
    lines += [f"static _Alignas(64) u8 {table}" for table in re.findall(r"^\.global .*? \.b8 (.*)", ptx, re.M)]
    for role, _, name, parameters, body in _FUNCTION.findall(ptx):
        names = re.findall(r"\w+_param_\d+", parameters)
        lines.append(f"static u64 {name}({', '.join(f'u64 {x}' for x in names)})")
        lines.append("{ u64 func_retval0;" if body else ";")
        for mark, text in re.findall(r"\s*(?:([{}]|\w+:)|([^;]+);)", body.rstrip()):
            lines.append(f"{mark};" if mark else _declaration(text) if text[0] == "." else _statement(text))
        lines.append("}" if body else "")
        if role == "entry":
            cases.append(f"case {len(cases)}: {name}({', '.join(f'words[{k}]' for k in range(len(names)))}); break;")
    return "\n".join([*lines, "void dispatch(s64 number, u64 *words) { switch (number) {", *cases, "} }"])


def load(ptx, machine):
    """Code that calls a kernel by its number. `machine` is the library that has the simulator's routines."""
    ctypes.CDLL(machine._name, ctypes.RTLD_GLOBAL)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = ["cc", "-w", "-shared", "-fPIC", "-ffp-contract=off", "-x", "c", "-", "-lm", "-o", path]
        subprocess.run(command, input=_to_c(ptx), text=True, check=True)
        library = ctypes.CDLL(str(path))
    return types.SimpleNamespace(address=ctypes.cast(library.dispatch, ctypes.c_void_p).value)
