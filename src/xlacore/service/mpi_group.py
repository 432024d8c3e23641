"""The collectives of one group of ranks.

MPI only moves the bytes. Reductions are folded by the same code, and in the same order, as those of
local replicas, so the results are equal bit for bit, for every type and reducer.
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from xlacore._ext.native import Cancellation
from xlacore.hlo.environment import Collective
from xlacore.literal import Array

_ROLL_CALL_BYTES = 512  # A word of eight bytes, and room for small operands.
_GATHERED_BYTES = 128 << 10  # Up to this, one step in which every rank gets all operands beats two steps.
_SEGMENT_BYTES = 1 << 20  # What a rank folds in one round: small enough to be still in cache when it is sent on.
_MESSAGE_BYTES = 1 << 30  # The most that one call moves. Before MPI 4, counts and offsets are 32-bit integers.
_SPIN_SECONDS = 0.002
_LONGEST_SLEEP = 0.005


class Group:
    """Each collective starts with a roll call. That is the only wait for a late rank, so it sleeps and can be
    cancelled, and it shows whether all have come for the same thing."""

    def __init__(self, communicator: Any) -> None:
        self.communicator = communicator
        self.rank: int = communicator.rank
        self.size: int = communicator.size
        self._said = np.zeros(_ROLL_CALL_BYTES, np.uint8)
        self._heard = np.zeros((self.size, _ROLL_CALL_BYTES), np.uint8)
        self._own_word, self._words = self._said[:8].view(np.uint64), self._heard.view(np.uint64)[:, 0]
        self._request: Any = None
        self._arrivals = np.empty(0, np.uint8)

    def fits_roll_call(self, operands: Sequence[Array]) -> bool:
        return sum([operand.nbytes for operand in operands]) <= _ROLL_CALL_BYTES - 16

    def begin_roll_call(self, word: int, operands: Sequence[Array] = ()) -> None:
        self._own_word[0] = word
        for operand, place in zip(operands, _carve(self._said[16:], operands), strict=True):
            place[...] = operand
        self._request = self.communicator.Iallgather(self._said, self._heard)

    def end_roll_call(self, cancellation: Cancellation | None) -> list[int]:
        """Every rank's word."""
        start = time.monotonic()
        while not self._request.Test():
            waited = time.monotonic() - start
            if waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 32, _LONGEST_SLEEP))
                if cancellation is not None:
                    cancellation.check()
        words: list[int] = self._words.tolist()
        return words

    def operands_from_roll_call(self, own: Sequence[Array]) -> list[list[Array]]:
        return [_carve(row, own) for row in self._heard[:, 16:]]

    def run(self, collective: Collective, destinations: Sequence[Array] | None) -> Any:
        """A collective for which all ranks are present."""
        instruction = collective.instruction
        results = destinations or [np.empty(leaf.dimensions, leaf.dtype) for leaf in instruction.shape.leaves()]
        operand, result = collective.operands[0], results[0]
        match instruction.opcode:
            case "all-reduce":
                self._all_reduce(collective.operands, results, collective.fold)
            case "reduce-scatter":
                collective.fold(self._all_to_all(operand, instruction["dimension"]), result)
            case "all-to-all":
                pieces = self._all_to_all(operand, instruction["split_dimension"])
                np.concatenate(pieces, instruction["concat_dimension"], out=result)
            case "all-gather" if instruction["dimension"] == 0:
                self._all_gather_into(operand, result)
            case "all-gather":
                np.concatenate(self._all_gather(operand), instruction["dimension"], out=result)
            case "collective-permute":
                self._permute(operand, result, instruction["source_target_pairs"])
            case "collective-broadcast" if self.size > 1:
                if self.rank == 0:
                    result[...] = operand
                for part in _parts(result):
                    _finish(self.communicator.Ibcast(part))
            case _:
                return collective.combine([collective.operands])[0]
        return tuple(results) if instruction.shape.is_tuple else result

    def _all_gather(self, operand: Array) -> list[Array]:
        gathered = np.empty((self.size, *operand.shape), operand.dtype)
        self._all_gather_into(operand, gathered)
        return list(gathered)

    def _all_gather_into(self, operand: Array, gathered: Array) -> None:
        if gathered.nbytes <= _MESSAGE_BYTES:
            _finish(self.communicator.Iallgather(_bytes(operand), _bytes(gathered)))
        else:
            self._exchange(enumerate([_bytes(operand)] * self.size), enumerate(gathered.reshape(self.size, -1)))

    def _all_to_all(self, operand: Array, dimension: int) -> list[Array]:
        split = (
            *operand.shape[:dimension],
            self.size,
            operand.shape[dimension] // self.size,
            *operand.shape[dimension + 1 :],
        )
        pieces = np.moveaxis(operand.reshape(split), dimension, 0)
        received = np.empty(pieces.shape, pieces.dtype)
        if received.nbytes <= _MESSAGE_BYTES:
            _finish(self.communicator.Ialltoall(_bytes(pieces), _bytes(received)))
        else:
            self._exchange(enumerate(pieces), enumerate(received))
        return list(received)

    def _permute(self, operand: Array, result: Array, pairs: Sequence[Sequence[int]]) -> None:
        receives = [(source, result) for source, target in pairs if target == self.rank]
        if not receives:
            result[...] = 0
        self._exchange([(target, operand) for source, target in pairs if source == self.rank], receives)

    def _exchange(self, sends: Iterable[tuple[int, Array]], receives: Iterable[tuple[int, Array]]) -> None:
        """Moves arrays of any size to and from ranks. Messages between two ranks keep their order."""
        requests = [self.communicator.Irecv(part, rank) for rank, array in receives for part in _parts(array)]
        requests += [self.communicator.Isend(part, rank) for rank, array in sends for part in _parts(array)]
        for request in requests:
            _finish(request)

    def _all_reduce(self, operands: Sequence[Array], results: Sequence[Array], fold: Callable[..., Any]) -> None:
        if len(operands) == 1:
            self._all_reduce_flat(np.ravel(operands[0]), results[0].reshape(-1), fold)
            return
        packed = np.concatenate(operands, axis=None)
        reduced = np.empty_like(packed)
        self._all_reduce_flat(packed, reduced, fold)
        for result, part in zip(results, _carve(_bytes(reduced), results), strict=True):
            result[...] = part

    def _all_reduce_flat(self, operand: Array, result: Array, fold: Callable[..., Any]) -> None:
        if operand.nbytes * self.size <= _GATHERED_BYTES:
            fold(self._all_gather(operand), result)
            return
        step = max(_SEGMENT_BYTES // operand.itemsize, self.size) * min(self.size, 8)
        for start in range(0, operand.size, step):
            self._all_reduce_segment(operand[start : start + step], result[start : start + step], fold)

    def _all_reduce_segment(self, operand: Array, result: Array, fold: Callable[..., Any]) -> None:
        """Each rank collects one share from all, folds it, and hands it to all."""
        bounds = [operand.size * rank // self.size * operand.itemsize for rank in range(self.size + 1)]
        offsets, sizes = bounds[:-1], [end - begin for begin, end in itertools.pairwise(bounds)]
        own_size = sizes[self.rank]
        own = slice(bounds[self.rank] // operand.itemsize, bounds[self.rank + 1] // operand.itemsize)
        if self._arrivals.size < own_size * self.size:
            self._arrivals = np.empty(own_size * self.size, np.uint8)
        arrivals = self._arrivals[: own_size * self.size].reshape(self.size, own_size)
        sent, received = list(sizes), [own_size] * self.size
        sent[self.rank] = received[self.rank] = 0
        places = [own_size * rank for rank in range(self.size)]
        _finish(self.communicator.Ialltoallv([_bytes(operand), (sent, offsets)], [arrivals, (received, places)]))
        shares = list(arrivals.view(operand.dtype))
        shares[self.rank] = operand[own]
        fold(shares, result[own])
        _finish(self.communicator.Iallgatherv(MPI.IN_PLACE, [_bytes(result), (sizes, offsets)]))


def _finish(request: Any) -> None:
    """MPI's own wait would keep the core from a rank that shares it."""
    while not request.Test():
        os.sched_yield()


def _bytes(array: Array) -> Array:
    """The elements in row-major order: a view, if they already lie so."""
    return np.ravel(array).view(np.uint8)


def _parts(array: Array) -> list[Array]:
    """Its bytes, in as many messages as they need."""
    whole = _bytes(array)
    return [whole[start : start + _MESSAGE_BYTES] for start in range(0, whole.size, _MESSAGE_BYTES)]


def _carve(memory: Array, like: Sequence[Array]) -> list[Array]:
    """Consecutive pieces of memory, as arrays of the same shapes and types as others."""
    pieces, offset = [], 0
    for array in like:
        pieces.append(np.ndarray(array.shape, array.dtype, memory, offset))
        offset += array.nbytes
    return pieces
