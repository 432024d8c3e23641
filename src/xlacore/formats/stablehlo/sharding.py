"""Shardy's meshes and shardings: which part of an array each partition of a program holds."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from xlacore.errors import InvalidArgumentError, UnimplementedError
from xlacore.formats.scanner import STRING, unquote
from xlacore.hlo.ops.rules import require
from xlacore.shape import Shape

MAX_PARTITIONS = 4096  # As many as a client can have devices.

_BRACES = rf'\{{(?:{STRING}|[^"{{}}])*+\}}'
_MESH = rf'<\s*+\[(?P<axes>(?:{STRING}|[^"\]])*+)\](?:,\s*+device_ids\s*+=\s*+\[(?P<ids>[\d,\s]*+)\])?\s*+>'
_SHARDING = re.compile(
    rf"<\s*+(?:@(?P<name>[\w$.\-]++)|mesh{_MESH}),\s*+\[(?P<dimensions>(?:{_BRACES}|[\w,\s])*+)\]"
    rf"(?:,\s*+replicated\s*+=\s*+{_BRACES})?"
    rf"(?:,\s*+unreduced\s*+=\s*+(?P<reduction>\w*+)(?P<unreduced>{_BRACES}))?\s*+>"
)
_MESH_AXIS = re.compile(rf"({STRING})\s*+=\s*+(\d{{1,9}})")
_AXIS = re.compile(rf"({STRING})(?::\((\d{{1,9}})\)(\d{{1,9}}))?")


class Axis(NamedTuple):
    """An axis of a mesh, or a factor of one, as a digit of a position in the mesh's row-major order."""

    name: str
    stride: int
    size: int


class Mesh(NamedTuple):
    sizes: tuple[tuple[str, int], ...]
    partitions: tuple[int, ...]  # At each position.

    @staticmethod
    def parse(text: str, partition_count: int) -> Mesh:
        """Reads `<["x"=2, "y"=4], device_ids=[...]>`. One without axes leaves every array whole on every partition."""
        if not (found := re.fullmatch(_MESH, text)):
            raise InvalidArgumentError(f"expected a mesh; got {text:.80}")
        sizes = tuple((unquote(name, mlir=True), int(size)) for name, size in _MESH_AXIS.findall(found["axes"]))
        everyone = tuple(range(partition_count))
        if not sizes:
            return Mesh((), everyone)
        partitions = tuple(map(int, re.findall(r"\d{1,9}", found["ids"] or ""))) or everyone
        fits = math.prod(size for _, size in sizes) == partition_count and tuple(sorted(partitions)) == everyone
        require(fits, "the mesh {:.80} must list each of the module's {} partitions", text, partition_count)
        return Mesh(sizes, partitions)

    def axis(self, name: str, major_size: int = 1, size: int | None = None) -> Axis:
        """With a size, the factor that comes after factors of `major_size` in all."""
        stride = len(self.partitions)
        for candidate, whole in self.sizes:
            if candidate == name:
                size = whole if size is None else size
                require(major_size * size and whole % (major_size * size) == 0, "the axis {} has no such factor", name)
                return Axis(name, stride // (major_size * size), size)
            stride //= whole
        raise InvalidArgumentError(f"the mesh has no axis {name!r}")

    def indices(self, axes: Sequence[Axis]) -> list[int]:
        """For each partition, its place along these axes together, of which the first is the most major."""
        indices = [0] * len(self.partitions)
        for position, partition in enumerate(self.partitions):
            for axis in axes:
                indices[partition] = indices[partition] * axis.size + position // axis.stride % axis.size
        return indices

    def groups(self, axes: Sequence[Axis]) -> list[list[int]]:
        """The partitions that differ only along these axes, each group in the order of `indices`."""
        groups: dict[int, list[int]] = {}
        for position, partition in enumerate(self.partitions):
            first = position - sum(position // axis.stride % axis.size * axis.stride for axis in axes)
            groups.setdefault(first, []).append(partition)
        indices = self.indices(axes)
        return [sorted(group, key=indices.__getitem__) for group in groups.values()]


class Sharding(NamedTuple):
    """Each dimension is cut into tiles along some axes. Along the `unreduced` axes, the array is a sum of terms."""

    mesh: Mesh
    dimensions: tuple[tuple[Axis, ...], ...]
    unreduced: tuple[Axis, ...] = ()

    @staticmethod
    def replicated(rank: int, partition_count: int) -> Sharding:
        return Sharding(Mesh((), tuple(range(partition_count))), ((),) * rank)

    @property
    def tile_counts(self) -> list[int]:
        return [math.prod(axis.size for axis in axes) for axes in self.dimensions]

    @property
    def term_count(self) -> int:
        return math.prod(axis.size for axis in self.unreduced)

    def along(self, names: Collection[str]) -> Sharding:
        """As if the other axes cut nothing."""
        *dimensions, unreduced = (
            tuple(axis for axis in axes if axis.name in names) for axes in (*self.dimensions, self.unreduced)
        )
        return Sharding(self.mesh, tuple(dimensions), unreduced)

    def tile_shape(self, shape: Shape) -> Shape:
        """With the same layout."""
        counts = self.tile_counts
        is_even = len(counts) == shape.rank and not any(map(int.__mod__, shape.dimensions, counts))
        require(is_even, "{} cannot be cut evenly into {} tiles", shape, counts)
        sizes = map(int.__floordiv__, shape.dimensions, counts)
        return Shape.array(shape.element_type, sizes, shape.minor_to_major)

    def starts(self, shape: Shape) -> list[list[int]]:
        """For each dimension, where each partition's tile begins."""
        sizes = self.tile_shape(shape).dimensions
        return [[k * size for k in self.mesh.indices(axes)] for axes, size in zip(self.dimensions, sizes, strict=True)]


def read_shardings(text: str, meshes: Mapping[str, str], partition_count: int) -> list[Sharding]:
    """Each `<@mesh, [{"x"}, {}]>` in the text. `meshes` has the text of each of the module's, by name."""
    shardings = []
    for found in _SHARDING.finditer(text):
        name = found["name"]
        require(name is None or name in meshes, "there is no mesh @{}", name)
        if found["reduction"] not in (None, "", "sum"):
            raise UnimplementedError(f"an array can be an unreduced sum, but not a {found['reduction']}")
        mesh = Mesh.parse(meshes[name] if name else re.findall(f"({_MESH})", found[0])[0][0], partition_count)
        dimensions = tuple(_axes(mesh, listed) for listed in re.findall(_BRACES, found["dimensions"]))
        shardings.append(Sharding(mesh, dimensions, _axes(mesh, found["unreduced"] or "")))
    return shardings


def axis_names(text: str) -> list[str]:
    return [unquote(name, mlir=True) for name, _, _ in _AXIS.findall(text)]


def _axes(mesh: Mesh, text: str) -> tuple[Axis, ...]:
    return tuple(
        mesh.axis(unquote(name, mlir=True), *map(int, filter(None, factor))) for name, *factor in _AXIS.findall(text)
    )
