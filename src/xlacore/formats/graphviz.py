"""Draws a module in Graphviz's DOT language: a box for each computation, and a node for each instruction."""

from __future__ import annotations

import os
import shutil
import subprocess

from xlacore.formats.hlo_text.literals import write_literal
from xlacore.formats.hlo_text.printer import native_fields
from xlacore.hlo.ir import HloModule, Instruction
from xlacore.hlo.locations import Location, locations_of, summarize

_MAX_LINE = 80
_MAX_SHOWN_ELEMENTS = 8
_MAX_DRAWN_NODES = 500  # Laying out more takes seconds, each time that a cell shows the program.


def draw_graph(module: HloModule) -> str | None:
    """As SVG; None without Graphviz's `dot`, or if the graph is too large to read."""
    if (dot := shutil.which("dot")) is None or sum(1 for _ in module.instructions()) > _MAX_DRAWN_NODES:
        return None
    return subprocess.check_output([dot, "-Tsvg"], input=print_graph(module), encoding="utf-8")


def print_graph(module: HloModule) -> str:
    lines = [f"digraph {_label(module.name)} {{", 'node [shape=box, style="rounded,filled", fontname=Helvetica];']
    roots = {}
    # Equal kernels share these, so only each fusion itself knows its lines.
    shared = {instruction["computation"] for instruction in module.instructions() if instruction.opcode == "fusion"}
    for number, computation in enumerate(module.computations):
        # Computations may share instructions, so each has its own nodes.
        nodes = {instruction: f"n{number}_{k}" for k, instruction in enumerate(computation.instructions)}
        roots[computation] = nodes[computation.root]
        lines.append(f"subgraph cluster_{number} {{ label={_label(computation.name)};")
        for instruction, node in nodes.items():
            border = ", penwidth=3" if instruction is computation.root else ""
            label = _label(*_describe(instruction), *(() if computation in shared else _source(instruction)))
            lines.append(f"  {node} [label={label}, fillcolor={_color(instruction)}{border}];")
        lines.append("}")
        for instruction, node in nodes.items():
            for k, operand in enumerate(instruction.operands):
                lines.append(f"{nodes[operand]} -> {node}{f' [label={k}]' * (len(instruction.operands) > 1)};")
            lines += [f"{roots[callee]} -> {node} [style=dashed];" for callee in instruction.called]
    return "\n".join([*lines, "}", ""])


def _describe(instruction: Instruction) -> list[str]:
    if instruction.opcode == "parameter":
        return [f"parameter {instruction['number']} {instruction['name']}", str(instruction["shape"])]
    if instruction.opcode == "constant":
        small = max(instruction.shape.size, *instruction.shape.dimensions, 0) <= _MAX_SHOWN_ELEMENTS
        details = [write_literal(instruction["literal"])] if small else []
    else:
        details = [f"{key}={text}" for key, text in native_fields(instruction, lambda callee: callee.name).items()]
    return [instruction.opcode, str(instruction.shape), *details]


def _source(instruction: Instruction) -> list[str]:
    """Without folders, which would fill the box."""
    locations = [Location(os.path.basename(file), line) for file, line in locations_of(instruction)]
    return [summarize(locations)] if locations else []


def _color(instruction: Instruction) -> str:
    if instruction.has_effect:
        return "lightpink"
    if instruction.called:
        return "khaki"
    return {"parameter": "lightblue", "constant": "gray90"}.get(instruction.opcode, "white")


def _label(*lines: str) -> str:
    """A quoted string in which nothing but the breaks between `lines` has a meaning to Graphviz."""
    shortened = (line if len(line) <= _MAX_LINE else line[: _MAX_LINE - 3] + "..." for line in lines)
    escaped = ("".join(map(_escape, line)) for line in shortened)
    return '"' + "\\n".join(escaped) + '"'


def _escape(character: str) -> str:
    return {"\\": "\\\\", '"': '\\"', "&": "&amp;"}.get(character, character if character.isprintable() else "?")
