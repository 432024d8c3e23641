import re

import jax
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax._src.lib import _jax, xla_client
from support.arrays import edge_values
from support.platforms import client_for
from support.texts import DATA, STABLEHLO

import xlacore as xc
from xlacore.formats.hlo_text import parse_hlo, print_hlo
from xlacore.formats.stablehlo import parse_stablehlo
from xlacore.hlo.values import leaves_of

F32, TRUTH = "tensor<f32>", "tensor<i1>"


def run(text, *arguments):
    client = client_for("interpreter")
    return client.compile(client.load_stablehlo(text))(*arguments)


def function(parameters, body, result_type):
    return f"func.func @main({parameters}) -> {result_type} {{\n{body}\nreturn %r : {result_type}\n}}"


def constant(value, type_text):
    return run(function("", f"%r = stablehlo.constant dense<{value}> : tensor<{type_text}>", f"tensor<{type_text}>"))


def reprinted(text, **options):
    with mlir.make_ir_context():
        return mlir.ir.Module.parse(text).operation.get_asm(**options)


@pytest.mark.parametrize("name", [name for name in STABLEHLO if name != "effects"])
def test_a_program_and_xlas_hlo_for_it_agree_with_jaxlib(name):
    text, client, generator = STABLEHLO[name], client_for("interpreter"), np.random.default_rng(0)
    computation = client.load_stablehlo(text)
    arguments = [
        (
            generator.uniform(-2, 2, p.dimensions)
            if p.element_type.is_float
            else generator.integers(0, 2, p.dimensions)
        ).astype(p.dtype)
        for p in client.get_computation_shape(computation).parameters
    ]
    device = jax.devices("cpu")[0]
    with jax.enable_x64():
        expected = device.client.compile_and_load(text, [device]).execute(
            [jax.device_put(x, device) for x in arguments]
        )
    hlo = _jax.mlir.mlir_module_to_xla_computation(text).as_hlo_text(print_large_constants=True)
    for loaded in (computation, client.load_hlo(hlo)):
        for actual, wanted in zip(
            leaves_of(client.compile(loaded)(*arguments)), map(np.asarray, expected), strict=True
        ):
            if wanted.dtype.kind in "fc":
                np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("name", STABLEHLO)
def test_every_form_gives_the_same_program(name):
    canonical = reprinted(STABLEHLO[name])

    def hlo(text):  # The forms differ in the names that they give.
        return re.sub(r"%\w+\.", "%", print_hlo(parse_stablehlo(text)))

    generic = reprinted(canonical, print_generic_op_form=True, enable_debug_info=True)
    assert '"func.func"' in generic
    assert hlo(canonical) == hlo(generic) == hlo(reprinted(canonical, enable_debug_info=True, use_local_scope=True))
    assert hlo(canonical) == hlo(" ".join(canonical.split()))


@pytest.mark.parametrize("name", STABLEHLO)
def test_its_hlo_reads_back_and_jaxlib_parses_it(name):
    printed = print_hlo(parse_stablehlo(STABLEHLO[name]))
    assert print_hlo(parse_hlo(printed)) == printed
    assert xla_client.hlo.hlo_module_from_text(printed).name == name


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda t: t.replace("\n", "\r"),
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: t.encode("utf-8-sig"),
    ],
)
def test_a_file_as_it_really_comes(save):
    assert run(save((DATA / "jax_as_saved.mlir").read_text()), np.float32([5, 6])).tolist() == [8, 16]


@pytest.mark.parametrize(
    ("value", "type_text", "expected"),
    [
        ("[255, -128, 0x10]", "3xi8", [-1, -128, 16]),
        ("18446744073709551615", "2xui64", [2**64 - 1] * 2),
        ("[[true], [false]]", "2x1xi1", [[True], [False]]),
        ('"0x0501"', "9xi1", [True, False, True, False, False, False, False, False, True]),
        ('"0x010001"', "3xi1", [True, False, True]),
        ('"0xFF"', "20xi1", [True] * 20),
        ('"0x803F"', "2xbf16", [1, 1]),
        ("[0xFC00, 6.5504e4, 1]", "3xf16", [-np.inf, 65504, 1]),
        ("[(1.0, -2.0), (0x7F800000, 0.5)]", "2xcomplex<f32>", [1 - 2j, complex(np.inf, 0.5)]),
        ("(1.0,2.0)", "2xcomplex<f64>", [1 + 2j] * 2),
        ("", "2x0xf32", [[], []]),
    ],
)
def test_constants(value, type_text, expected):
    assert constant(value, type_text).tolist() == expected


@pytest.mark.parametrize("name", ["i64", "ui64", "i8"])
def test_the_high_half_of_a_product(name):
    values, tensor = edge_values(xc.ElementType.of(name.replace("ui", "u").replace("i", "s"))), f"tensor<64x{name}>"
    x, y = np.random.default_rng(0).choice(values, (2, 64))
    text = function(f"%x: {tensor}, %y: {tensor}", f"%r = chlo.mulhi %x, %y : {tensor}, {tensor} -> {tensor}", tensor)
    assert run(text, x, y).tolist() == [int(a) * int(b) >> 8 * x.itemsize for a, b in zip(x, y, strict=True)]


def test_a_huge_splat_takes_no_memory():
    shape = "tensor<1000000x1000000xf64>"
    root = parse_stablehlo(function("", f"%r = stablehlo.constant dense<1.0> : {shape}", shape)).entry.root
    assert (root.opcode, root.operands[0].shape.rank) == ("broadcast", 0)


def test_the_signature_has_layouts_and_donations_but_no_tokens():
    matrix, token = "tensor<2x3xf32>", "!stablehlo.token"
    entry = parse_stablehlo(f"""
        func.func @only(%t: {token}, %a: {matrix} {{mhlo.layout_mode = "{{0,1}}", tf.aliasing_output = 1 : i32}},
                        %b: {F32} {{jax.buffer_donor = true}}, %c: tuple<{token}, {F32}, {TRUTH}>)
            -> ({token}, {matrix} {{mhlo.layout_mode = "{{0,1}}"}}) {{
          return %t, %a : {token}, {matrix}
        }}""").entry
    assert str(entry.program_shape) == "(a: f32[2,3]{0,1}, b: f32[], c: (f32[], pred[])) -> f32[2,3]{0,1}"
    assert [parameter["donated"] for parameter in entry.parameters] == [True, True, False]


def test_effects_keep_their_order_though_nothing_uses_them():
    seen = []
    xc.register_custom_call("note", lambda backend_config: seen.append(backend_config), takes_config=True)

    def note(text):
        return f'stablehlo.custom_call @note() {{has_side_effect = true, backend_config = "{text}"}} : () -> ()'

    run(
        f"""
        func.func @main(%p: {TRUTH}) {{
          {note("a")}
          "stablehlo.if"(%p) ({{ {note("b")} stablehlo.return }}, {{ stablehlo.return }}) : ({TRUTH}) -> ()
          call @f() : () -> ()
          call @f() : () -> ()
          {note("a")}
          return
        }}
        func.func private @f() {{ {note("c")} return }}""",
        np.True_,
    )
    assert seen == list("abcca")


_SCALED_SUM = f"""^bb0(%a: {F32}, %b: {F32}):
    %0 = stablehlo.multiply %b, %s : {F32}
    %1 = stablehlo.add %a, %0 : {F32}
    stablehlo.return %1 : {F32}"""
_VECTOR = "tensor<3xf32>"


@pytest.mark.parametrize(
    ("body", "result_type", "expected"),
    [
        (
            f'"stablehlo.reduce"(%x, %s) ({{ {_SCALED_SUM} }}) {{dimensions = array<i64: 0>}} : ({_VECTOR}, {F32})',
            F32,
            -14,
        ),
        (
            f'"stablehlo.reduce_window"(%x, %s) ({{ {_SCALED_SUM} }}) '
            f"{{window_dimensions = dense<1> : tensor<1xi64>}} : ({_VECTOR}, {F32})",
            _VECTOR,
            [-4, -8, -6],
        ),
        (f'"stablehlo.map"(%x, %x) ({{ {_SCALED_SUM} }}) : ({_VECTOR}, {_VECTOR})', _VECTOR, [-1, -3, -2]),
        (
            f'"stablehlo.scatter"(%x, %i, %s) ({{ {_SCALED_SUM} }}) {{scatter_dimension_numbers = #stablehlo.scatter<'
            f"inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>}} : ({_VECTOR}, tensor<1xi32>, {F32})",
            _VECTOR,
            [1, 7, 2],
        ),
        (
            f'"stablehlo.sort"(%x) ({{ ^bb0(%a: {F32}, %b: {F32}): %0 = stablehlo.multiply %a, %s : {F32} '
            f"%1 = stablehlo.multiply %b, %s : {F32} %2 = stablehlo.compare LT, %0, %1 : ({F32}, {F32}) -> {TRUTH} "
            f"stablehlo.return %2 : {TRUTH} }}) : ({_VECTOR})",
            _VECTOR,
            [3, 2, 1],
        ),
        (
            '"stablehlo.reduce"(%x, %s) ({ ^bb0(%a: tensor<f64>, %b: tensor<f64>): '
            "%0 = stablehlo.add %a, %b : tensor<f64> "
            f"stablehlo.return %0 : tensor<f64> }}) {{dimensions = array<i64: 0>}} : ({_VECTOR}, {F32})",
            "tensor<f64>",
            4,
        ),
        (f"stablehlo.dynamic_reshape %x, %two : ({_VECTOR}, tensor<2xi32>)", "tensor<1x3xf32>", [[1, 3, 2]]),
        (
            f"stablehlo.dynamic_pad %x, %s, %one, %one, %one : ({_VECTOR}, {F32}{', tensor<1xi32>' * 3})",
            "tensor<7xf32>",
            [-2, 1, -2, 3, -2, 2, -2],
        ),
        (
            f"stablehlo.real_dynamic_slice %x, %i, %i, %one : ({_VECTOR}{', tensor<1xi32>' * 3})",
            "tensor<2xf32>",
            [3, 2],
        ),
        (f'stablehlo.unary_einsum %x, config = "i->" : ({_VECTOR})', F32, 6),
    ],
    ids=lambda value: str(value)[:30],
)
def test_captures_promotion_and_static_uses_of_dynamic_ops(body, result_type, expected):
    constants = (
        "%one = stablehlo.constant dense<1> : tensor<1xi32> %two = stablehlo.constant dense<[1, 3]> : tensor<2xi32>"
    )
    text = function(
        f"%x: {_VECTOR}, %s: {F32}, %i: tensor<1xi32>", f"{constants}\n%r = {body} -> {result_type}", result_type
    )
    assert run(text, np.float32([1, 3, 2]), np.float32(-2), np.int32([1])).tolist() == expected


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("stablehlo.abs %y : tensor<2xf32>", xc.InvalidArgumentError, "column 6: stablehlo.abs: %y is not defined"),
        ("stablehlo.abs %x : tensor<3xf32>", xc.InvalidArgumentError, r"is f32\[2\], but the text declares f32\[3\]"),
        ("stablehlo.add %x : tensor<2xf32>", xc.InvalidArgumentError, "add: takes 2 operand"),
        ("stablehlo.abs %x ; tensor<2xf32>", xc.InvalidArgumentError, "column 23: expected .*; got '; tensor"),
        ("stablehlo.reverse %x : tensor<2xf32>", xc.InvalidArgumentError, "dimensions is missing"),
        ("stablehlo.constant dense<[1.0]> : tensor<2xf32>", xc.InvalidArgumentError, r"do not make up f32\[2\]"),
        ("stablehlo.constant dense<256> : tensor<2xi8>", xc.InvalidArgumentError, "is no s8"),
        (
            "stablehlo.constant dense_resource<__elided__> : tensor<2xf32>",
            xc.InvalidArgumentError,
            "elided.*jax.export",
        ),
        ("stablehlo.frobnicate %x : tensor<2xf32>", xc.UnimplementedError, "stablehlo.frobnicate"),
        ("tosa.abs %x : tensor<2xf32>", xc.UnimplementedError, "tosa.abs"),
        ("stablehlo.iota dim = 0 : tensor<?xf32>", xc.InvalidArgumentError, "at least 1 operand"),
        ("stablehlo.custom_call @own(%x) : (tensor<2xf32>) -> tensor<?xf32>", xc.UnimplementedError, "concrete ones"),
        ("stablehlo.abs %x : (tensor<2xf32>) -> tensor<?x?xf32>", xc.InvalidArgumentError, r"declares f32\[\?,\?\]"),
        ("stablehlo.abs %x : tensor<2xtf32>", xc.UnimplementedError, "tf32"),
        ("stablehlo.abs %x : tensor<2xi3>", xc.UnimplementedError, "i3"),
        ("stablehlo.abs %x : tensor<2x!quant.uniform<i8:f32, 0.5:16>>", xc.UnimplementedError, "quantized"),
        ("stablehlo.custom_call @lapack_sgels_ffi() : () -> tensor<2xf32>", xc.UnimplementedError, "lapack_sgels_ffi"),
    ],
)
def test_an_error_names_its_cause_and_place(line, error, message):
    with pytest.raises(error, match=f"^line 2, .*{message}"):
        parse_stablehlo(function("%x: tensor<2xf32>", f"%r = {line}", "tensor<2xf32>"))


def test_what_jax_exports():
    def function(x):
        return jax.lax.top_k(jax.lax.erf(x) + jax.numpy.arcsinh(x), 2)

    x = np.linspace(-1, 1, 5, dtype=np.float32)
    for actual, expected in zip(
        run(jax.export.export(jax.jit(function))(x).mlir_module(), x), function(x), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-6)


def test_a_long_chain_needs_no_recursion_and_its_repeated_form_is_read_once():
    body = "\n".join(f"%{k + 1} = stablehlo.negate %{k} : {F32}" for k in range(20_000)).replace("%20000", "%r")
    instructions = parse_stablehlo(function(f"%0: {F32}", body, F32)).entry.instructions
    assert len(instructions) == 20_001
    assert len({id(instruction.attributes) for instruction in instructions[1:]}) == 1


def test_lines_that_look_alike_keep_their_own_meaning():
    text = f"""func.func @main(%a: {F32}, %b: {F32}) -> ({F32}, {F32}, {F32}) {{
        %0 = stablehlo.subtract %a, %a : {F32}
        %1 = stablehlo.subtract %b, %a : {F32}
        %2 = stablehlo.reduce(%a init: %a) applies stablehlo.maximum across dimensions = [] : ({F32}, {F32}) -> {F32}
        %3 = chlo.square %1 : {F32}
        %4 = chlo.square %3 : {F32}
            -> {F32}
        return %1, %2, %4 : {F32}, {F32}, {F32}
    }}"""
    assert run(text, np.float32(1), np.float32(3)) == (2, 1, 16)
    with pytest.raises(xc.InvalidArgumentError, match="line 3.*takes 2 operand"):
        parse_stablehlo(text.replace("%b, %a :", "%b :"))


@pytest.mark.parametrize("is_reverse", [False, True])
@pytest.mark.parametrize("platform", ["interpreter", "cpu"])
def test_scans(platform, is_reverse):
    row, whole, flag = "tensor<2xi32>", "tensor<2x3xi32>", str(is_reverse).lower()
    client = xc.ClientLibrary.get_or_create_local_client(platform)
    program = client.load_stablehlo(f"""
    func.func @main(%x: {whole}, %first: {row}) -> ({whole}, {row}, {whole}, {row}) {{
      %0:2 = chlo.scan(%x, %x) inits (%first) dimension=1 attributes {{is_reverse = {flag}}} {{
      ^bb0(%a: {row}, %b: {row}, %carry: {row}):
        %scaled = stablehlo.multiply %carry, %first : {row}
        %next = stablehlo.subtract %scaled, %b : {row}
        stablehlo.return %carry, %next : {row}, {row}
      }} : ({whole}, {whole}, {row}) -> ({whole}, {row})
      %1:2 = chlo.scan(%x) inits (%first) dimension=1 attributes {{is_associative = true, is_reverse = {flag}}} {{
      ^bb0(%a: {row}, %carry: {row}):
        %next = stablehlo.multiply %a, %carry : {row}
        stablehlo.return %next, %next : {row}, {row}
      }} : ({whole}, {row}) -> ({whole}, {row})
      return %0#0, %0#1, %1#0, %1#1 : {whole}, {row}, {whole}, {row}
    }}""")
    order = -1 if is_reverse else 1
    before, last, products, product = client.compile(program)(
        np.int32([[1, 2, 3], [4, 5, 6]])[:, ::order], np.int32([2, 10])
    )
    assert (before[:, ::order].tolist(), last.tolist()) == ([[2, 3, 4], [10, 96, 955]], [5, 9544])
    assert (products[:, ::order].tolist(), product.tolist()) == ([[2, 4, 12], [40, 200, 1200]], [12, 1200])
