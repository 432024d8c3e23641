import dataclasses
import re
import shutil
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib import xla_client
from support.arrays import ELEMENT_TYPES, assert_matches, edge_values
from support.platforms import client_for
from support.random_programs import random_program
from support.texts import DATA, STABLEHLO

import xlacore as xc
from xlacore.formats.graphviz import print_graph
from xlacore.formats.hlo_text import parse_hlo, print_hlo
from xlacore.formats.stablehlo import parse_stablehlo
from xlacore.hlo.compose import constant, parameter
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.ops import DEFINITIONS, make

HOSTILE = 'a "b"\\\n} μ &lt; <i>'


def module_of(root, *parameters, name="m"):
    return HloModule(name, HloComputation.reaching(name, parameters, root))


def described(computation):
    """Everything about a computation but its name."""

    def plain(value):
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        return described(value) if isinstance(value, HloComputation) else value

    places = {instruction: k for k, instruction in enumerate(computation.instructions)}
    return places[computation.root], [
        (i.opcode, i.shape, [places[x] for x in i.operands], {name: plain(v) for name, v in i.attributes.items()})
        for i in computation.instructions
    ]


def assert_round_trips(module):
    text = print_hlo(module)
    again = parse_hlo(text)
    assert described(again.entry) == described(module.entry)
    assert print_hlo(again) == text
    return xla_client.hlo.hlo_module_from_text(text)


@pytest.mark.parametrize("seed", range(0, 120, 30))
def test_random_programs_round_trip(seed):
    for each in range(seed, seed + 30):
        assert_round_trips(HloModule("m", random_program(each, 25).computation.hlo))


@pytest.mark.parametrize("name", STABLEHLO)
def test_imported_programs_round_trip(name):
    assert_round_trips(parse_stablehlo(STABLEHLO[name]))


def test_every_op_without_attributes_or_with_flags_round_trips():
    parameters = [parameter(k, shape) for k, shape in enumerate(["f32[2,2]", "s32[2,2]", "f32[2]", "s32[2]"])]
    x, n, v, m = parameters
    results, missing, mixed = [], [], ([x, v], [x, x, v], [x, v, v, v], [v, m, m, x])
    for name, definition in DEFINITIONS.items():
        flags = {key: True for key, attribute in definition.attributes.items() if attribute.kind.name == "BOOL"}
        if definition.internal or definition.arity is None or len(flags) < len(definition.attributes):
            continue
        for operands in ([x] * definition.arity, [n] * definition.arity, *mixed):
            try:
                results.append(make(name, *operands, **flags))
                break
            except xc.InvalidArgumentError:
                pass
        else:
            missing.append(name)
    assert set(missing) == {"select", "outfeed"}
    assert_round_trips(module_of(make("tuple", *results), *parameters))


@pytest.mark.parametrize("element_type", ELEMENT_TYPES, ids=str)
def test_constants_keep_every_bit(element_type):
    noise = np.random.default_rng(0).integers(0, 2 if element_type.kind == "b" else 256, 6 * 2048, np.uint8)
    values = [
        edge_values(element_type),
        noise.view(element_type.dtype).reshape(2, 3, -1),
        np.ones((2, 0, 3), element_type.dtype),
    ]
    parsed = assert_round_trips(module_of(make("tuple", *map(constant, [*values, values[0][-1]]))))
    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True
    reprinted = parse_hlo(parsed.to_string(options)).entry.root.operands[1]["literal"]
    with np.errstate(invalid="ignore"):
        numbers = values[1] == values[1]  # XLA changes a complex number with a NaN in it.
    assert_matches(reprinted[numbers], values[1][numbers])


@pytest.mark.parametrize("name", [HOSTILE, "", "f32", "ROOT", "3", "parameter", "x.1"])
def test_names_and_users_text_stay_text(name):
    x = make("parameter", number=0, shape="f32[2,3]{0,1}", name=name, donated=True)
    calls = [
        make("custom-call", x, target=target, shape="f32[]", backend_config=HOSTILE)
        for target in (HOSTILE, "Sharding", "xlacore.erfc")
    ]
    assert_round_trips(module_of(make("tuple", make("trace", x, tag=name), *calls), x, name=name))


@pytest.mark.parametrize("save", [str, lambda t: "\ufeff" + t.replace("\n", "\r\n")])
def test_a_file_as_it_really_comes(save):
    client = client_for("interpreter")
    computation = client.load_hlo(save((DATA / "xla_as_saved.hlo").read_text()))
    assert client.get_computation_shape(computation).parameter_names == ("x",)
    assert client.compile(computation)(np.float32([5, 6])).tolist() == [8, 16]


def test_what_jax_writes_and_xla_dumps(tmp_path):
    def function(x, key):
        steps = jax.lax.scan(lambda c, row: (c + row, c.max()), x[0], jax.numpy.sort(x))[1]
        return jax.numpy.linalg.solve(x, steps), jax.random.normal(key, (2,)), jax.lax.top_k(x, 2)[0]

    x, key = np.random.default_rng(0).random((3, 3), np.float32), jax.random.key(1)
    lowered = jax.jit(function).lower(x, key)
    expected = lowered.compile({"xla_dump_to": str(tmp_path)})(x, key)
    (dump,) = tmp_path.glob("*before_optimizations.txt")
    client = client_for("interpreter")
    for text in (lowered.as_text("hlo"), lowered.as_text("hlo", debug_info=True), dump.read_text()):
        results = client.compile(client.load_hlo(text))(x, np.asarray(jax.random.key_data(key)))
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-4)


def attention(x):
    heads = x.reshape(2, 3, 2, 2)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", heads, heads)), heads).var()


OPTIMISED = {
    "transpose": lambda x: jnp.sin(x.reshape(2, 3, 4).transpose(2, 0, 1)).reshape(4, 6) + 1,
    "attention": jax.grad(attention),
    "pooling": jax.grad(lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (2, 2), (2, 2), "VALID").sum()),
    "scan": lambda x: jax.lax.scan(lambda c, row: (c + row, c * row), x[0], x)[1],
    "switch": lambda x: jax.lax.switch(x[0, :3].argmax(), [lambda: x.T, lambda: x.T + 1, lambda: -x.T]),
    "sort": lambda x: jnp.argsort(x, 0) + jax.lax.top_k(x.T, 1)[1].T,
    "scatter": lambda x: x.at[:, x[0].argsort()[:3]].add(x[:, ::2]),
    "solve": lambda x: jnp.linalg.solve(x[:, :4] + 4 * jnp.eye(4), x[:, 4:]),
    "view": lambda x: x.T.view(jnp.uint8),
}


@pytest.mark.parametrize("name", OPTIMISED)
def test_what_xla_has_optimised(name):
    x = np.random.default_rng(0).standard_normal((4, 6), np.float32)
    compiled = jax.jit(OPTIMISED[name]).lower(x).compile()
    inline = xla_client.hlo.HloPrintOptions.canonical()
    inline.print_large_constants = inline.print_backend_config = True
    client = client_for("cpu")
    for text in (compiled.as_text(), xla_client.hlo.hlo_module_from_text(compiled.as_text()).to_string(inline)):
        np.testing.assert_allclose(client.compile(client.load_hlo(text))(x), compiled(x), 1e-5, 1e-6)


@pytest.mark.parametrize("source", ["s32[2,3,4]{2,1,0}", "s32[2,3,4]{0,2,1}", "s32[2,3,4]{1,0,2}"])
@pytest.mark.parametrize(
    "target", ["s32[4,6]{1,0}", "s32[4,2,3]{1,2,0}", "s32[3,4,2]{2,0,1}", "u32[24]", "s8[8,12]{0,1}", "s64[3,4]{0,1}"]
)
def test_a_bitcast_reads_the_same_memory(source, target):
    def over(memory, shape):
        return np.ndarray(shape.dimensions, shape.dtype, memory, 0, np.multiply(shape.strides, shape.dtype.itemsize))

    memory, client = np.random.default_rng(0).bytes(96), client_for("interpreter")
    x, expected = over(memory, xc.Shape.parse(source)), over(memory, xc.Shape.parse(target))
    for operand in ("x", "t#1"):
        text = f"""e {{ s = s32[] constant(0)  x = {source} parameter(0)  t = (s32[], {source}) tuple(s, x)
                        y = {target} bitcast({operand}) }}"""
        assert_matches(client.compile(client.load_hlo(text))(x), expected)


def test_computations_written_in_place():
    client = client_for("interpreter")
    computation = client.load_hlo("""e {
        x = f32[2,2] parameter(0)
        y = f32[2] fusion(x), calls={
            x = f32[2,2] parameter(0)
            z = f32[] constant(1)
            y = f32[2] reduce(x, z), to_apply={ x = f32[] parameter(0) y = f32[] parameter(1) z = f32[] add(x, y) },
                dimensions={0}
        }, kind=kLoop
    }""")
    assert client.compile(computation)(np.float32([[1, 2], [3, 4]])).tolist() == [5, 7]
    with pytest.raises(xc.InvalidArgumentError, match="nest at most 256"):
        parse_hlo("e { " + "y = f32[] call(), to_apply={ " * 10_000)


def test_tokens_leave_the_signature_and_aliases_donate():
    entry = parse_hlo("""
        HloModule m, input_output_alias={ {1}: (1, {}, may-alias) }
        ENTRY e { t = token[] parameter(0)  x = f32[2] parameter(1)  o = token[] outfeed(x, t)
                  ROOT r = (token[], f32[2]) tuple(o, x) }""").entry
    assert str(entry.program_shape) == "(x: f32[2]) -> f32[2]"
    assert entry.parameters[0]["donated"]
    assert [effect.opcode for effect in entry.effects] == ["outfeed"]


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ("type=FLOAT", [0, 0, 0, 0]),
        ("type=TOTALORDER", [1, 1, 1, 0]),
        ("order=TOTAL", [1, 1, 1, 0]),
        ("order=WEAK", [0, 1, 0, 1]),
    ],
)
def test_every_spelling_of_a_comparisons_order(order, expected):
    client = client_for("interpreter")
    text = f"e {{ x = f32[4] parameter(0) y = f32[4] parameter(1) r = pred[4] compare(x, y), direction=LT, {order} }}"
    x, y = np.float32([[-0.0, np.inf, -np.nan, 1], [0.0, np.nan, np.nan, -np.nan]])
    assert client.compile(client.load_hlo(text))(x, y).tolist() == expected


def test_compact_replica_groups():
    text = "e { x = f32[1] parameter(0) y = f32[2] all-gather(x), dimensions={0}, replica_groups=[2,2]<=[2,2]T(1,0) }"
    assert parse_hlo(text).entry.root["replica_groups"] == ((0, 2), (1, 3))


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("f32[2] abs(z)", xc.InvalidArgumentError, "column 12: abs: the operand z is not defined"),
        ("f32[3] abs(x)", xc.InvalidArgumentError, r"is f32\[2\], but the text declares f32\[3\]"),
        ("f32[2] reverse(x), dimensions=0", xc.InvalidArgumentError, "dimensions must be a sequence of integers"),
        ("f32[2] call(x), to_apply=f", xc.InvalidArgumentError, "computation f is not defined"),
        ("f32[2] call(x), to_apply={ y = f32[2] abs(x) }", xc.InvalidArgumentError, "abs: the operand x is not"),
        ("f32[3] bitcast(x)", xc.InvalidArgumentError, r"as many bytes as f32\[3\]"),
        ("f32[1,2]{1,0:T(8,128)} bitcast(x)", xc.UnimplementedError, "tiled layouts"),
        ("f32[20] constant({...})", xc.InvalidArgumentError, "elided.*xla_dump_large_constants"),
        ("f32[2] stochastic-convert(x, x)", xc.UnimplementedError, "stochastic-convert"),
        ("pred[2] compare(x, x), direction=LT, order=PECULIAR", xc.UnimplementedError, "PECULIAR"),
        ("f32[2] undefined()", xc.UnimplementedError, "undefined"),
        ("f32[<=2] abs(x)", xc.UnimplementedError, "dynamic"),
        ("s3[2] convert(x)", xc.InvalidArgumentError, "s3"),
    ],
)
def test_an_error_names_its_cause_and_place(line, error, message):
    with pytest.raises(error, match=f"^line 3, .*{message}"):
        parse_hlo(f"e {{\nx = f32[2] parameter(0)\ny = {line}\n}}")


def test_a_graph_has_every_instruction_and_escapes_names():
    module = parse_stablehlo(STABLEHLO["control"])
    assert len(re.findall("fillcolor", print_graph(module))) == len(list(module.instructions()))
    x = parameter(0, "f32[]", HOSTILE)
    graph = print_graph(module_of(make("negate", x), x, name=HOSTILE))
    assert "μ" in graph
    assert "μ" not in re.sub(r'"(?:[^"\\\n]|\\.)*"', "", graph)
    if shutil.which("dot"):
        assert "&amp;lt; &lt;i&gt;" in subprocess.check_output(["dot", "-Tsvg"], input=graph, text=True)


def test_a_new_elementwise_op_needs_no_spelling(monkeypatch):
    monkeypatch.setitem(DEFINITIONS, "truncate", dataclasses.replace(DEFINITIONS["floor"], name="truncate"))
    x = make("parameter", number=0, shape="f32[2]")
    assert "xlacore.truncate" in assert_round_trips(module_of(make("truncate", x), x)).to_string()
