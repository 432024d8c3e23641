"""The computations that a service knows, each with its versions."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from xlacore._ext.interrupts import shielded
from xlacore._ext.monitor import Lock
from xlacore.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, ResourceExhaustedError
from xlacore.hlo.config import HloModuleConfig
from xlacore.hlo.ir import HloComputation, HloModule, Instruction, operands_of, post_order
from xlacore.limits import MAX_INSTRUCTIONS
from xlacore.service.store import Store

if TYPE_CHECKING:
    from xlacore.formats.snapshot import SessionModule

_numbers = itertools.count(1)  # Shared, so that no tracker mistakes another's handle for its own.


class ComputationHandle(int):
    """A computation's number. Holding the handle keeps the computation alive; `int(handle)` does not."""

    _computation: UserComputation


class VersionedComputationHandle(NamedTuple):
    """One version of a tracked computation."""

    handle: ComputationHandle
    version: int


class UserComputation:
    """An append-only list of instructions. A version, numbered from 1, is a prefix of it and a root."""

    tracker: ComputationTracker

    def __init__(self, name: str) -> None:
        self.name = name
        self.number = next(_numbers)
        self.instructions: list[Instruction] = []
        # Operands that were never appended are found when a version is made.
        self.append = self.instructions.append
        self._lock = Lock()
        self._versions: list[tuple[int, Instruction]] = []
        # Callers embed these, so each version has just one for as long as anything uses it.
        self._built: weakref.WeakValueDictionary[int, HloComputation] = shielded(weakref.WeakValueDictionary())
        self._latest: HloComputation | None = None

    @property
    def handle(self) -> ComputationHandle:
        handle = ComputationHandle(self.number)  # A stored one would make a cycle, and delay the freeing.
        handle._computation = self
        return handle

    @property
    def version(self) -> int:
        """The latest version; 0 before the first."""
        return len(self._versions)

    def commit(self, root: Instruction) -> int:
        """Fixes all that was appended so far, with this root, as a version. With nothing new it is the latest one."""
        with self._lock:
            length = len(self.instructions)
            if not self._versions or self._versions[-1] != (length, root):
                self._add_version(length, self._assemble(length, root))
            return len(self._versions)

    def at(self, version: int) -> HloComputation:
        """That version, with its unreachable instructions."""
        computation = self._built.get(version)
        if computation is not None:  # Without the lock, which a forked child might find held for ever.
            return computation
        with self._lock:
            if version not in range(1, self.version + 1):
                raise NotFoundError(
                    f"the computation {self.name!r} has no version {version}; its latest is {self.version}"
                )
            return self._built.setdefault(version, self._assemble(*self._versions[version - 1]))

    def _add_version(self, length: int, computation: HloComputation) -> None:
        self._versions.append((length, computation.root))
        self._latest = self._built[len(self._versions)] = computation

    def _assemble(self, length: int, root: Instruction) -> HloComputation:
        if length > MAX_INSTRUCTIONS:
            raise ResourceExhaustedError(
                f"{self.name}: a program has at most {MAX_INSTRUCTIONS} instructions; got {length}"
            )
        return HloComputation(self.name, post_order([*self.instructions[:length], root], operands_of), root)

    def __repr__(self) -> str:
        return (
            f"<computation {self.number} {self.name!r}: version {self.version}, {len(self.instructions)} instructions>"
        )


class _Adopted(UserComputation):
    """Its version 1 is a module's entry. That may be deferred, so it is read only to make further versions."""

    def __init__(self, module: HloModule) -> None:
        super().__init__(module.name)
        del self.instructions, self.append
        self._first = self._latest = self._built[1] = module.entry  # It stays built, so needs no length or root.
        self._versions.append(None)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name not in ("instructions", "append"):
            raise AttributeError(name)
        self._versions[0] = (len(self._first.instructions), self._first.root)
        self.append = vars(self).setdefault("instructions", list(self._first.instructions)).append
        return getattr(self, name)


class ComputationTracker:
    """Finds computations by handle. It keeps none of them alive, and is thread-safe.

    `platform` and `runs_here` name the kind of client into which its computations are unpickled.
    """

    def __init__(self, platform: str = "cpu", runs_here: bool = True) -> None:
        self.platform, self.runs_here = platform, runs_here
        self.store = Store()  # Of its client's texts and code.
        self._computations: weakref.WeakValueDictionary[int, UserComputation] = shielded(weakref.WeakValueDictionary())
        self.closed = False  # Set when its client is destroyed.

    def close(self) -> None:
        self.closed = True
        self.store.clear()

    def new_computation(self, name: str) -> ComputationHandle:
        return self._track(UserComputation(name))

    def adopt(self, module: HloModule) -> ComputationHandle:
        """A fresh computation, named as the module, whose version 1 is the module's entry."""
        return self._track(_Adopted(module))

    def resolve(self, handle: int) -> UserComputation:
        computation = self._computations.get(handle) if isinstance(handle, int) else None
        if computation is None:
            raise NotFoundError(f"this service has no computation with the handle {handle!r}")
        return computation

    def resolve_any(self, handle: int) -> UserComputation:
        """As `resolve`, also for the handles of other live clients, since a computation is tied to no platform."""
        computation = handle._computation if isinstance(handle, ComputationHandle) else self.resolve(handle)
        if computation.tracker.closed:
            raise FailedPreconditionError(
                f"the computation {computation.name!r} belongs to a client that was destroyed"
            )
        return computation

    def build_hlo_module(
        self,
        versioned_handle: VersionedComputationHandle,
        config: HloModuleConfig | None = None,
        include_unreachable_instructions: bool = True,
    ) -> HloModule:
        if not isinstance(versioned_handle, tuple) or len(versioned_handle) != 2:
            raise InvalidArgumentError(f"expected a VersionedComputationHandle; got {versioned_handle!r:.80}")
        handle, version = versioned_handle
        computation = self.resolve(handle)
        module = HloModule(computation.name, computation.at(version), config or HloModuleConfig())
        return module if include_unreachable_instructions else module.rewritten(kept=_reachable)

    def snapshot_computation(self, handle: int) -> SessionModule:
        """The latest version, with everything that it calls."""
        from xlacore.formats.snapshot import SessionModule

        computation = self.resolve(handle)
        if not computation.version:
            raise FailedPreconditionError(f"the computation {computation.name!r} has not been built yet")
        return SessionModule(HloModule(computation.name, computation.at(computation.version)))

    def load_session_module(self, module: SessionModule) -> ComputationHandle:
        from xlacore.formats.snapshot import SessionModule

        if not isinstance(module, SessionModule):
            raise InvalidArgumentError(
                f"expected a SessionModule, as from SessionModule.load or from_bytes; got {type(module).__name__}"
            )
        return self.adopt(module.hlo_module)

    def _track(self, computation: UserComputation) -> ComputationHandle:
        self._computations[computation.number] = computation
        computation.tracker = self
        return computation.handle

    def __repr__(self) -> str:
        return f"<ComputationTracker of {len(self._computations)} computations>"

    def __str__(self) -> str:
        live = [computation for ref in self._computations.valuerefs() if (computation := ref()) is not None]
        return "\n".join([f"ComputationTracker: {len(live)} computations", *(f"  {each!r}" for each in live)])


def _reachable(computation: HloComputation) -> list[Instruction]:
    """The parameters, the effects, the root and what these use, in their order."""
    live = set(post_order([*computation.parameters, *computation.effects, computation.root], operands_of))
    return [instruction for instruction in computation.instructions if instruction in live]
