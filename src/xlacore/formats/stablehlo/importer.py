"""Turns a module's operations into HLO computations."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xlacore._ext.graphs import set_origins, without_collection
from xlacore.element_type import S32
from xlacore.errors import InvalidArgumentError, UnimplementedError, XlaError
from xlacore.formats import closed_over
from xlacore.formats.foreign import Meanings
from xlacore.formats.mlir.open_shapes import Type, admit_all, parameter_shape
from xlacore.formats.mlir.syntax import Operation, Reader, Region
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.scanner import as_text
from xlacore.formats.stablehlo import arrays, collectives, custom_call, effects, elementwise, linear, manual, regions
from xlacore.formats.stablehlo.application import Application, Outline, Spread
from xlacore.formats.stablehlo.origins import Reprint, origin_finder
from xlacore.formats.stablehlo.sharding import MAX_PARTITIONS
from xlacore.formats.stablehlo.sizes import folded, is_known, value_of
from xlacore.hlo import compose
from xlacore.hlo.compose import unpack, variadic
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, post_order
from xlacore.hlo.locations import blame
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple, require
from xlacore.hlo.tokens import shape_without_tokens, without_tokens
from xlacore.limits import MAX_INSTRUCTIONS, check_region_depth
from xlacore.shape import TOKEN_SHAPE, Dimensions, Shape

_TRANSLATIONS = {
    name: translation
    for family in (arrays, collectives, custom_call, effects, elementwise, linear, manual, regions)
    for name, translation in family.TRANSLATIONS.items()
}
_DIALECTS = frozenset({"stablehlo", "chlo", "mhlo", "sdy", "func", ""})
_LAYOUT = re.compile(r"\{[\d, ]*(?::.*)?\}")


class Declared(NamedTuple):
    """A parameter or result of the entry as the text has it: with its layout, and possibly a token."""

    shape: Shape
    attributes: Dictionary
    donated: bool


class Imported(NamedTuple):
    module: HloModule
    parameters: Sequence[Declared]
    results: Sequence[Declared]


def parse_stablehlo(text: str | bytes, custom_calls: Meanings | None = None, path: str | None = None) -> HloModule:
    """The module's `@main`, or else its only public function, with all that it calls.

    `custom_calls` gives the meaning of targets that only the caller knows. If the text has no locations, its ops
    get their own lines in the file at `path`.
    """
    return import_stablehlo(text, custom_calls, path=path).module


def import_stablehlo(
    text: str | bytes,
    custom_calls: Meanings | None = None,
    outline: Outline | None = None,
    *,
    path: str | None = None,
    reprint: Reprint | None = None,
    sizes: Sequence[Dimensions] = (),
    platform_index: int | None = None,
) -> Imported:
    """`parse_stablehlo`, for a caller that needs what the text says about the signature, or has `Spread.outline`.

    `sizes` has the dimensions of each array that the entry takes, of which only those that the text leaves open are
    read. `platform_index` takes the place of the first parameter, in a JAX export for several platforms.
    """
    reader = Reader(as_text(text))

    def build() -> Imported:
        return _Module(reader, custom_calls or {}, outline, path, reprint).build(sizes, platform_index)

    return without_collection(build)


class _Given(NamedTuple):
    """What a function is translated for: each parameter's shape, and its value where that may be a size."""

    shapes: Sequence[Shape]
    known: Sequence[Instruction | None]

    @property
    def key(self) -> Hashable:
        return tuple(self.shapes), tuple(x and value_of(x).tobytes() for x in self.known)


class _Module:
    def __init__(
        self, reader: Reader, custom_calls: Meanings, outline: Outline | None, path: str | None, reprint: Reprint | None
    ) -> None:
        self.reader = reader
        operations: Sequence[Operation] = reader.read_file()
        self.origin_of = origin_finder(reader, path, reprint)
        self.has_other_source = reader.has_locations or reprint is not None  # Errors name the text's own line anyway.
        self.custom_calls = custom_calls
        self.attributes = Dictionary()
        while len(operations) == 1 and operations[0].form.name == "builtin.module" and operations[0].regions:
            self.attributes, operations = operations[0].form.attributes, operations[0].regions[0].operations
        self.depth = 0
        counts = [self.attributes.of(int, f"mhlo.num_{name}", default=1) for name in ("replicas", "partitions")]
        if counts[1] != 1 and not (min(counts) > 0 and counts[0] * counts[1] <= MAX_PARTITIONS):
            reader.fail(
                f"replicas and partitions make from 1 to {MAX_PARTITIONS} devices; got {counts[0]} by {counts[1]}"
            )
        self.spread = Spread(counts[0], counts[1], {}, outline)
        # For each form, by identity: operand shapes that it was checked with, and the instruction that it gave.
        # This and a function are translated apart for manual computations, whose nested ones are not outlined.
        self.translated: dict[tuple[int, bool], tuple[list[Shape], Instruction]] = {}
        self._definitions: dict[str, Operation] = {}
        self._functions: dict[tuple[str, bool, Hashable], HloComputation] = {}
        self._callers: set[str] = set()  # The functions that are being translated.
        self.has_open_sizes = reader.has_open_sizes
        self.operation_count = 0
        for operation in operations:
            kind, name = operation.form.name, str(operation.form.attributes.get("sym_name"))
            if kind == "func.func":
                if self._definitions.setdefault(name, operation) is not operation:
                    reader.fail(f"the function @{name} is defined twice", operation.position)
            elif kind.startswith("vhlo."):
                reader.fail("this is VHLO; convert it with `stablehlo-translate --deserialize`", operation.position)
            elif kind == "sdy.mesh":
                self.spread.meshes[name] = str(operation.form.attributes.get("mesh")).removeprefix("#sdy.mesh")
            else:
                reader.fail(f"expected a function; got {kind}", operation.position)

    def build(self, sizes: Sequence[Dimensions], platform_index: int | None) -> Imported:
        public = [n for n, f in self._definitions.items() if f.form.attributes.get("sym_visibility") != "private"]
        if "main" not in self._definitions and len(public) != 1:
            self.reader.fail(f"expected a function @main, or one public function; got {len(public)} public ones")
        name = "main" if "main" in self._definitions else public[0]
        definition = self._definitions[name]
        bound = [] if platform_index is None else [compose.scalar(platform_index, S32)]
        self.has_open_sizes |= bool(bound)
        if not self.has_open_sizes:  # Every function has one translation, so none need recurse through a call.
            for callee in post_order([name], self._callees)[:-1]:
                self.function(callee)
        attributes, remaining = definition.form.attributes, iter(sizes)
        types = [each for body in definition.regions[:1] for each in body.arguments.values()][len(bound) :]
        numbers = itertools.accumulate([each is not TOKEN_SHAPE for each in types], initial=0)
        shapes = [parameter_shape(each, number, remaining) for each, number in zip(types, numbers, strict=False)]
        with self._translating(name):
            parameters = _declared([*(x.shape for x in bound), *shapes], attributes, "arg_attrs")[len(bound) :]
            entry, returned = self._translate(name, parameters, [None] * len(parameters), bound)
        entry = without_tokens(entry)
        try:
            results = _declared(returned, attributes, "res_attrs")
            layout = shape_without_tokens(bare_or_tuple([result.shape for result in results]))
            if not layout.is_row_major:
                entry = HloComputation(entry.name, entry.instructions, entry.root, layout)
        except XlaError as error:
            self.reader.reraise(error, definition.position)
        return Imported(HloModule(str(self.attributes.get("sym_name", name)), entry), parameters, results)

    def _callees(self, name: str) -> list[str]:
        """The functions that one calls, from any of its regions."""
        callees, pending = [], list(self._definitions[name].regions)
        for region in pending:
            for operation in region.operations:
                pending += operation.regions
                if operation.form.name in ("call", "func.call"):
                    callees += [str(operation.form.attributes.get(key)) for key in ("$symbol", "callee")]
        return [callee for callee in callees if callee in self._definitions]

    def function(self, name: str, operands: Sequence[Instruction] | None = None) -> HloComputation:
        """With open sizes, it is translated again for operands of other shapes, or with other values of a size."""
        given = None
        if self.has_open_sizes and operands is not None:
            given = _Given([x.shape for x in operands], [x if is_known(x) else None for x in operands])
        key = name, self.spread.is_manual, given and given.key
        if key not in self._functions:
            with self._translating(name) as body:
                shapes, known = given or (body.argument_shapes, [None] * len(body.arguments))
                self._functions[key], _ = self._translate(name, _declared(shapes, Dictionary(), "arg_attrs"), known)
        return self._functions[key]

    @contextlib.contextmanager
    def _translating(self, name: str) -> Iterator[Region]:
        if name in self._callers:
            raise UnimplementedError(f"recursion is not supported: @{name} calls itself")
        require(name in self._definitions, "there is no function @{}", name)
        definition = self._definitions[name]
        self._callers.add(name)
        try:
            require(definition.regions, "the function has no body")
            yield definition.regions[0]
        except XlaError as error:
            self.reader.reraise(error, definition.position, f"@{name}: ")
        self._callers.remove(name)

    def _translate(
        self,
        name: str,
        declared: Sequence[Declared],
        known: Sequence[Instruction | None],
        bound: Sequence[Instruction] = (),
    ) -> tuple[HloComputation, list[Shape]]:
        """The computation and its results' shapes. It has no parameters for its first arguments, which are `bound`."""
        definition = self._definitions[name]
        body, attributes = definition.regions[0], definition.form.attributes
        names = list(body.arguments)[len(bound) :]
        require(len(declared) == len(names), "the function takes {} argument(s); got {}", len(names), len(declared))
        parameters = [
            make(
                "parameter",
                number=number,
                shape=shape,
                name=f"{closed_over.NAME_PREFIX}{number}" if mark.get("jax.const") else argument[1:],
                donated=donated,
            )
            for number, (argument, (shape, mark, donated)) in enumerate(zip(names, declared, strict=True))
        ]
        arguments = [*bound, *(value or parameter for value, parameter in zip(known, parameters, strict=True))]
        results, recorded = _Block(self, {}).run(body, arguments, {})
        if "$results" in attributes:
            _check_types("the function returns", results, attributes["$results"])
        return HloComputation.reaching(name, parameters, variadic(results), recorded), [x.shape for x in results]


def _declared(shapes: Sequence[Shape], attributes: Dictionary, key: str) -> list[Declared]:
    marks = [mark for mark in attributes.of(list, key, default=[]) if isinstance(mark, Dictionary)]
    if len(marks) != len(shapes):
        marks = [Dictionary()] * len(shapes)
    return [
        Declared(_with_layout(shape, mark), mark, "tf.aliasing_output" in mark or bool(mark.get("jax.buffer_donor")))
        for shape, mark in zip(shapes, marks, strict=True)
    ]


def _with_layout(shape: Shape, mark: Dictionary) -> Shape:
    layout = mark.get("mhlo.layout_mode")
    named = shape.is_array and isinstance(layout, str) and _LAYOUT.fullmatch(layout)
    return Shape.parse(f"{shape}{layout}") if named else shape


def _check_types(subject: str, values: Sequence[Instruction], declared: Sequence[Type]) -> None:
    shapes = [value.shape for value in values]
    if shapes != list(declared) and not admit_all(declared, shapes):
        actual, expected = (", ".join(map(str, listed)) or "nothing" for listed in (shapes, declared))
        raise InvalidArgumentError(f"{subject} {actual:.300}, but the text declares {expected:.300}")


class _Block:
    """Translates the operations of one region, in order."""

    def __init__(self, module: _Module, values: dict[str, Instruction]) -> None:
        self._module = module
        self.values = values
        self.custom_calls = module.custom_calls
        self.spread = module.spread
        self.has_open_sizes = module.has_open_sizes
        self.effects: list[Instruction] = []

    def function(self, name: str, operands: Sequence[Instruction] | None = None) -> HloComputation:
        return self._module.function(name, operands)

    def run(
        self, region: Region, arguments: Sequence[Instruction], captured: dict[str, Instruction]
    ) -> tuple[Sequence[Instruction], list[Instruction]]:
        module = self._module
        check_region_depth(module.depth)
        _check_types("the region is given", arguments, list(region.arguments.values()))
        ends_well = region.operations and region.operations[-1].form.name.endswith("return")
        require(ends_well, "a region must end with a return")
        block = _Block(module, captured | dict(zip(region.arguments, arguments, strict=True)))
        module.operation_count += len(region.operations)
        if module.has_open_sizes and module.operation_count > MAX_INSTRUCTIONS:
            module.reader.refuse_size()
        module.depth += 1
        try:
            for operation in region.operations[:-1]:
                block._translate(operation)
            operation = region.operations[-1]
            results = block._operands(operation)
            _check_types("the operands are", results, operation.form.operand_types or ())
        except XlaError as error:
            name = operation.form.name
            repeated = str(error).startswith(f"{name.rpartition('.')[2].replace('_', '-')}: ")
            if module.origin_of and module.has_other_source:
                blame(error, module.origin_of(operation))
            module.reader.reraise(error, operation.position, "" if repeated else f"{name}: ")
        module.depth -= 1
        return results, block.effects

    def _operands(self, operation: Operation) -> tuple[Instruction, ...]:
        try:
            return tuple([self.values[name] for name in operation.operands])
        except KeyError as error:
            raise InvalidArgumentError(f"{error.args[0]} is not defined here") from None

    def _translate(self, operation: Operation) -> None:
        form, operands = operation.form, self._operands(operation)
        shapes = [operand.shape for operand in operands]
        key = id(form), self.spread.is_manual
        known, origin_of = self._module.translated.get(key), self._module.origin_of
        if known and known[0] == shapes and len(operation.results) == 1:
            results: Sequence[Instruction] = (known[1].with_operands(operands) if operands else known[1],)
            if origin_of and results[0] is not known[1]:
                results[0].origin = origin_of(operation)
        else:
            dialect, _, name = form.name.rpartition(".")
            if name not in _TRANSLATIONS or (dialect not in _DIALECTS and form.name != "arith.constant"):
                raise UnimplementedError("this operation is not supported")
            if form.operand_types is not None:
                _check_types("the operands are", operands, form.operand_types)
            effect_count = len(self.effects)
            result = _TRANSLATIONS[name](Application(name, operation, operands, self))
            results = unpack(result, len(form.result_types))
            _check_types("the result is", results, form.result_types)
            if origin_of:
                set_origins(result, origin := origin_of(operation))
                for other in (*results, *self.effects[effect_count:]):
                    if other is not result:
                        set_origins(other, origin)
            if result.has_effect:
                self.effects.append(result)
            elif self.has_open_sizes:  # The same form may mean another op for other values.
                results = [folded(result, operands)] if len(results) == 1 else results
            elif len(results) == 1 and not operation.regions and (result.operands == operands or not operands):
                self._module.translated[key] = shapes, result
        for name, value in zip(operation.results, results, strict=False):
            if name in self.values:
                raise InvalidArgumentError(f"{name} is defined twice")
            self.values[name] = value
