"""A sharded array on devices that share memory: from each device's tile to the whole, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlacore._ext.copying import copy_array
from xlacore.errors import UnimplementedError
from xlacore.formats.stablehlo.sharding import Mesh, Sharding
from xlacore.jax.plugin.options import messages
from xlacore.literal import Array, array_type, copy_as, default_pool
from xlacore.shape import Shape


class Tiles:
    """Where each partition's part of an array lies."""

    def __init__(self, shape: Shape, sharding: Sharding) -> None:
        self.whole, self.tile = shape, sharding.tile_shape(shape)
        self.sharding = sharding
        starts, terms = sharding.starts(shape), sharding.mesh.indices(sharding.unreduced)
        # Each partition's term of the sum, and its first element.
        self.places = [(term, tuple(each[p] for each in starts)) for p, term in enumerate(terms)]
        holders_of: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        for partition, place in sorted(enumerate(self.places), key=lambda pair: pair[1]):
            holders_of.setdefault(place, []).append(partition)
        # For each distinct tile: its term, its index in the array, and the partitions that hold it.
        self._parts: list[tuple[int, Any, list[int]]] = [
            (term, (*(slice(k, k + size) for k, size in zip(start, self.tile.dimensions, strict=True)), ...), holders)
            for (term, start), holders in holders_of.items()
        ]

    def split(self, whole: Array) -> list[Array]:
        """Each partition's tile, read-only: a view where that is dense. Of a sum, the first term is all."""
        tiles = [whole] * len(self.places)
        for term, index, holders in self._parts:
            tile = np.zeros_like(whole[index]) if term else whole[index]
            if not array_type(self.tile).can_read_in_place(tile):
                tile = copy_as(tile, self.tile, default_pool())
            tile.flags.writeable = False
            for partition in holders:
                tiles[partition] = tile
        return tiles

    def join(self, tiles: Sequence[Array], whole: Array | None = None) -> Array:
        """The array, in `whole` if that is given. Otherwise it may be in the tiles' own memory."""
        if whole is None:
            if self._are_views(tiles, origin := tiles[0].base):
                return origin  # type: ignore[return-value]
            if len(self._parts) == 1:
                return tiles[0]
            whole = array_type(self.whole).empty()
        for term, index, holders in self._parts:
            if term:
                with np.errstate(all="ignore"):
                    whole[index] += tiles[holders[0]]
            else:
                copy_array(whole[index], tiles[holders[0]], default_pool())
        return whole

    def _are_views(self, tiles: Sequence[Array], origin: object) -> bool:
        """Whether they are just what `split` made of that array, as when one call's result goes to the next."""
        if not (isinstance(origin, np.ndarray) and array_type(self.whole).can_read_in_place(origin)):
            return False
        return len(self._parts) == 1 or all(
            not term and tiles[holders[0]].__array_interface__ == _read_only(origin[index]).__array_interface__
            for term, index, holders in self._parts
        )


def op_sharding(sharding: Sharding) -> bytes:
    """XLA's message for it."""
    kinds = messages.OpSharding
    tile_count = math.prod([*sharding.tile_counts, sharding.term_count])
    if tile_count == 1:
        return b""  # Replicated, which is the default.
    message = kinds(kind=kinds.TILED, tile_counts=sharding.tile_counts)
    copies = len(sharding.mesh.partitions) // tile_count
    for count, kind in ((sharding.term_count, kinds.UNREDUCED), (copies, kinds.REPLICATED)):
        if count > 1:
            message.tile_counts.append(count)
            message.last_tile_kinds.append(kind)
    indices = [sharding.mesh.indices(axes) for axes in (*sharding.dimensions, sharding.unreduced)]
    message.tile_devices.extend(sorted(sharding.mesh.partitions, key=lambda p: [each[p] for each in indices]))
    return bytes(message.SerializeToString())


def from_hlo(hlo_sharding: Any, rank: int, partition_count: int) -> Sharding:
    """One of jaxlib's, on a mesh with an axis for each dimension, and perhaps a last one for the copies."""
    if hlo_sharding.is_replicated():
        return Sharding.replicated(rank, partition_count)
    if not hlo_sharding.is_tiled() or hlo_sharding.subgroup_types():
        raise UnimplementedError(f"a sharding must tile or replicate an array; got {hlo_sharding}")
    sizes = tuple((str(axis), size) for axis, size in enumerate(hlo_sharding.tile_assignment_dimensions()))
    mesh = Mesh(sizes, tuple(hlo_sharding.tile_assignment_devices()))
    return Sharding(mesh, tuple((mesh.axis(name),) for name, _ in sizes[:rank]))


def _read_only(view: Array) -> Array:
    view.flags.writeable = False
    return view
