"""From a module to a program: by loading code that was stored for the same content, or else by compiling."""

from __future__ import annotations

import functools
import importlib.util
import sys
import time

from xlacore import log, progress
from xlacore._ext.graphs import without_collection
from xlacore._ext.pool import DefaultFloatMode
from xlacore.backends.compiler import Compiler
from xlacore.backends.loader import loader_for
from xlacore.backends.platform import Platform
from xlacore.errors import UnimplementedError
from xlacore.forking import no_fork
from xlacore.hlo.custom_calls import find_custom_call
from xlacore.hlo.ir import HloComputation, HloModule
from xlacore.hlo.large_constants import withhold
from xlacore.hlo.locations import blame
from xlacore.hlo.outline import DeferredComputation, outline_of
from xlacore.limits import check_region_depth
from xlacore.service.packing import pack, unpack, with_numbered_origins
from xlacore.service.program import Program
from xlacore.service.store import Store, digest
from xlacore.shape import ProgramShape

_LEAST_SECONDS_FOR_DISK = 0.02  # Writing an entry takes a tenth of this.


class Toolchain:
    """One platform's compiler and loader. The compiler is imported only when something has to be compiled."""

    def __init__(self, platform: Platform, store: Store) -> None:
        self.platform = platform
        self.store = store
        with no_fork():
            self.loader = loader_for(platform.id)
        if self.loader is None:
            Compiler.get_for_platform(platform)  # So that a platform without one fails now.

    @property
    def compiler(self) -> Compiler:
        return Compiler.get_for_platform(self.platform)

    def key(self, module: HloModule) -> bytes | None:
        """Of all that the module's code depends on; None if the code is not to be looked up."""
        options = module.config.debug_options
        watches_compiler = options.dump_to is not None or options.verify_passes
        if not self.store.is_on or watches_compiler or (loader := self.loader) is None:
            return None
        with no_fork():
            circumstances = (self.platform.name, loader.target(options), loader.tuning(), module.config, _has_scipy())
            return digest(repr(circumstances).encode(), outline_of(module.entry).fingerprint)

    def build(self, module: HloModule, key: bytes | None) -> tuple[Program, bool]:
        """The program, and whether its code was in the store under the key."""
        try:
            return self._build(module, key)
        finally:
            progress.report(None)

    def _build(self, module: HloModule, key: bytes | None) -> tuple[Program, bool]:
        start = time.perf_counter()
        with no_fork(), DefaultFloatMode():  # Constants are folded on this thread.
            self._check_custom_calls(module)
            found = None if key is None else self.store.get(key)
            if found is not None and (program := self.load(module, found.data)):
                log.info("%s: cache hit %s, loaded in %.3f s", module.name, found.place, time.perf_counter() - start)
                return program, True
            program, read_constants = without_collection(self._compile, module)
            seconds = time.perf_counter() - start
            program.compile_time_ms = seconds * 1e3
            if key is None or program.code is None:
                outcome = "not cached"
            elif read_constants:
                outcome = "not cached, since its code holds a large constant"
            else:
                outcome = f"cache miss, kept {self.store.put(key, program.code, seconds >= _LEAST_SECONDS_FOR_DISK)}"
        log.info("%s: compiled in %.3f s; %s", module.name, seconds, outcome)
        return program, False

    def load(self, module: HloModule, code: bytes) -> Program | None:
        """The program, from this build's code for the loader's target; None if it does not fit this process."""
        with no_fork():
            self._check_custom_calls(module)
            loader = self.loader
            signature, nesting, generated = unpack(code, module)
            if loader is None or not loader.fits(generated):
                return None
            check_region_depth(nesting)
            return Program(module, loader.load(self._deferred_passes(module, signature), generated), code)

    def _compile(self, module: HloModule) -> tuple[Program, bool]:
        """The program, and whether the compiler read any of its large constants."""
        compiler, loader = self.compiler, self.loader
        if loader is None:
            return Program(module, compiler.compile(module), None), False
        source = module
        if isinstance(module.entry, DeferredComputation):
            source = HloModule(module.name, module.entry.built(), module.config)
        outline, reads = outline_of(source.entry), set[int]()
        shown = withhold(source, outline.constants, reads) if outline.constants else source
        optimized = compiler.run_hlo_passes(with_numbered_origins(shown) if module.config.profile_kernels else shown)
        signature = optimized.entry.program_shape
        code = pack((signature, optimized.entry.nesting, compiler.generate_code(optimized)), outline)
        if outline.constants:
            optimized = self._deferred_passes(module, signature)
        # From the bytes, which puts the constants back, and gives just what another process would get.
        return Program(module, loader.load(optimized, unpack(code, source)[-1]), code), bool(reads)

    def _deferred_passes(self, module: HloModule, signature: ProgramShape) -> HloModule:
        """The optimised module, which is wanted only for reading."""
        entry = DeferredComputation(functools.partial(_run_passes, self.platform, module), module.entry.name, signature)
        return HloModule(module.name, entry, module.config)

    def _check_custom_calls(self, module: HloModule) -> None:
        for target in outline_of(module.entry).custom_calls:
            try:
                find_custom_call(target, self.platform.name)
            except UnimplementedError as error:
                calls = (i for i in module.instructions() if i.opcode == "custom-call" and i["target"] == target)
                raise blame(error, next(calls).origin) from None


def _run_passes(platform: Platform, module: HloModule) -> HloComputation:
    with no_fork(), DefaultFloatMode():
        return Compiler.get_for_platform(platform).run_hlo_passes(module).entry


def _has_scipy() -> bool:
    """Without it, other code stands in for LAPACK. Importing it to find out would take longer than most compiles."""
    return sys.modules["scipy"] is not None if "scipy" in sys.modules else _can_find_scipy()


@functools.cache
def _can_find_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None
