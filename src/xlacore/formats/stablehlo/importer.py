"""Turns a module's operations into HLO computations."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from xlacore._ext.graphs import set_origins, without_collection
from xlacore.errors import InvalidArgumentError, UnimplementedError, XlaError
from xlacore.formats import closed_over
from xlacore.formats.foreign import Meanings
from xlacore.formats.mlir.syntax import Operation, Reader, Region
from xlacore.formats.mlir.values import Dictionary
from xlacore.formats.scanner import as_text
from xlacore.formats.stablehlo import arrays, collectives, custom_call, effects, elementwise, linear, manual, regions
from xlacore.formats.stablehlo.application import Application, Outline, Spread
from xlacore.formats.stablehlo.origins import Reprint, origin_finder
from xlacore.formats.stablehlo.sharding import MAX_PARTITIONS
from xlacore.hlo.compose import unpack, variadic
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, post_order
from xlacore.hlo.locations import blame
from xlacore.hlo.ops import make
from xlacore.hlo.ops.rules import bare_or_tuple, require
from xlacore.hlo.tokens import shape_without_tokens, without_tokens
from xlacore.limits import check_region_depth
from xlacore.shape import Shape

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
) -> Imported:
    """`parse_stablehlo`, for a caller that needs what the text says about the signature, or has `Spread.outline`."""
    reader = Reader(as_text(text))
    return without_collection(lambda: _Module(reader, custom_calls or {}, outline, path, reprint).build())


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
        self._functions: dict[tuple[str, bool], HloComputation | None] = {}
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

    def build(self) -> Imported:
        public = [n for n, f in self._definitions.items() if f.form.attributes.get("sym_visibility") != "private"]
        if "main" not in self._definitions and len(public) != 1:
            self.reader.fail(f"expected a function @main, or one public function; got {len(public)} public ones")
        name = "main" if "main" in self._definitions else public[0]
        definition = self._definitions[name]
        for callee in post_order([name], self._callees)[:-1]:  # So that no translation recurses through a call.
            self.function(callee)
        entry = without_tokens(self.function(name, is_entry=True))
        body, attributes = definition.regions[0], definition.form.attributes
        try:
            parameters = _declared(list(body.arguments.values()), attributes, "arg_attrs")
            results = _declared(body.operations[-1].form.operand_types or (), attributes, "res_attrs")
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

    def function(self, name: str, is_entry: bool = False) -> HloComputation:
        key = name, self.spread.is_manual
        if key in self._functions:
            if (done := self._functions[key]) is None:
                raise UnimplementedError(f"recursion is not supported: @{name} calls itself")
            return done
        require(name in self._definitions, "there is no function @{}", name)
        definition = self._definitions[name]
        self._functions[key] = None
        try:
            computation = self._functions[key] = self._translate(name, definition, is_entry)
        except XlaError as error:
            self.reader.reraise(error, definition.position, f"@{name}: ")
        return computation

    def _translate(self, name: str, definition: Operation, is_entry: bool) -> HloComputation:
        require(definition.regions, "the function has no body")
        body, attributes = definition.regions[0], definition.form.attributes
        declared = _declared(list(body.arguments.values()), attributes if is_entry else Dictionary(), "arg_attrs")
        parameters = [
            make(
                "parameter",
                number=number,
                shape=shape,
                name=f"{closed_over.NAME_PREFIX}{number}" if mark.get("jax.const") else argument[1:],
                donated=donated,
            )
            for number, (argument, (shape, mark, donated)) in enumerate(zip(body.arguments, declared, strict=True))
        ]
        results, recorded = _Block(self, {}).run(body, parameters, {})
        if "$results" in attributes:
            _check_types("the function returns", results, attributes["$results"])
        return HloComputation.reaching(name, parameters, variadic(results), recorded)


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


def _check_types(subject: str, values: Sequence[Instruction], declared: Sequence[Shape]) -> None:
    shapes = [value.shape for value in values]
    if shapes != list(declared):
        actual, expected = (", ".join(map(str, listed)) or "nothing" for listed in (shapes, declared))
        raise InvalidArgumentError(f"{subject} {actual:.300}, but the text declares {expected:.300}")


class _Block:
    """Translates the operations of one region, in order."""

    def __init__(self, module: _Module, values: dict[str, Instruction]) -> None:
        self._module = module
        self.values = values
        self.custom_calls = module.custom_calls
        self.spread = module.spread
        self.effects: list[Instruction] = []

    def function(self, name: str) -> HloComputation:
        return self._module.function(name)

    def run(
        self, region: Region, arguments: Sequence[Instruction], captured: dict[str, Instruction]
    ) -> tuple[Sequence[Instruction], list[Instruction]]:
        module = self._module
        check_region_depth(module.depth)
        _check_types("the region is given", arguments, list(region.arguments.values()))
        ends_well = region.operations and region.operations[-1].form.name.endswith("return")
        require(ends_well, "a region must end with a return")
        block = _Block(module, captured | dict(zip(region.arguments, arguments, strict=True)))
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
            elif len(results) == 1 and not operation.regions and (result.operands == operands or not operands):
                self._module.translated[key] = shapes, result
        for name, value in zip(operation.results, results, strict=False):
            if name in self.values:
                raise InvalidArgumentError(f"{name} is defined twice")
            self.values[name] = value
