"""Lets one thread's long stretch of work see a cancel, whatever loops it is made of."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

from xlacore.backends.cpu.abi import Status, poll
from xlacore.backends.cpu.schedule import STRETCH_CYCLES
from xlacore.codegen.flow import Variable
from xlacore.codegen.function import Exit, Function, Module, PointerTo
from xlacore.codegen.memory import Pointer
from xlacore.codegen.values import Value, minimum
from xlacore.element_type import S64, ElementType
from xlacore.integer_math import ceil_div

_POLL_INSTRUCTIONS = 4_000_000  # About a millisecond, and still under a second if every load misses the caches.
_COUNTED_STEPS = 1024  # A loop is counted once in so many steps, which leaves its own code as it was.
_LEAST_COUNTED = 1024  # A loop of fewer instructions in all is counted with the one around it.
_CALL_INSTRUCTIONS = 1024  # A guess, since another function's loops are out of sight.


class PollingFunction(Function):
    """A function without a result that can return early on a cancel. If it `may_leave`, its caller must poll too."""

    def __init__(
        self, module: Module, name: str, parameters: Sequence[ElementType | PointerTo], linkage: str = "internal"
    ) -> None:
        super().__init__(module, module.unique(name) if linkage == "internal" else name, parameters, None, linkage)
        module.functions[self.name] = self
        self.may_leave = False
        self._budget: Variable | None = None  # The instructions left until the next poll, inside `polling`.
        self._repeated = 0  # Beyond `size`, the instructions that uncounted loops and calls run.

    def leave_if_cancelled(self) -> None:
        assert self.context is not None
        self.may_leave = True
        with self.when(poll(self.context()) != Status.OK, unlikely=True):
            self.return_()

    @contextmanager
    def polling(self, cycles: float) -> Iterator[None]:
        """Surrounds code of so many cycles. Beyond a stretch, its loops count their instructions, and poll."""
        if cycles > STRETCH_CYCLES:
            with self.outermost():
                self._budget = Variable(self.constant(_POLL_INSTRUCTIONS, S64))
        yield
        self._budget = None

    def loop(  # type: ignore[override]
        self, start: Value | int, stop: Value | int, step: int = 1, at_least_once: bool = False
    ) -> AbstractContextManager[Value]:
        if self._budget is None:
            return super().loop(start, stop, step, at_least_once)
        first, last = (bound if isinstance(bound, Value) else self.constant(bound, S64) for bound in (start, stop))
        if first.constant is not None and last.constant is not None:
            steps = ceil_div(last.constant - first.constant, step)
            if 0 < steps <= _COUNTED_STEPS:
                return self._short_loop(first, last, step, steps)
        return self._long_loop(first, last, step, at_least_once)

    def forever(self) -> AbstractContextManager[Exit]:  # type: ignore[override]
        return super().forever() if self._budget is None else self._counted_forever()

    def call(self, callee: str | Pointer, *arguments: Value | Pointer) -> None:
        super().call(callee, *arguments)
        if not (isinstance(callee, str) and callee.startswith("llvm.")):
            self._repeated += _CALL_INSTRUCTIONS

    @contextmanager
    def _short_loop(self, first: Value, last: Value, step: int, steps: int) -> Iterator[Value]:
        before = self._instructions()
        with super().loop(first, last, step, at_least_once=True) as counter:
            yield counter
        each = self._instructions() - before
        if steps > 1 and each * steps >= _LEAST_COUNTED:
            self._count(first.like(each * steps), before)
        else:
            self._repeated += each * (steps - 1)

    @contextmanager
    def _long_loop(self, first: Value, last: Value, step: int, at_least_once: bool) -> Iterator[Value]:
        with (
            nullcontext() if at_least_once else self.when(first < last),
            super().loop(first, last, step * _COUNTED_STEPS, at_least_once=True) as begin,
        ):
            end, before = minimum(begin + step * _COUNTED_STEPS, last), self._instructions()
            with super().loop(begin, end, step, at_least_once=True) as counter:
                yield counter
            self._count((end - begin) * ceil_div(self._instructions() - before, step), before)

    @contextmanager
    def _counted_forever(self) -> Iterator[Exit]:
        before = self._instructions()
        with super().forever() as leave:
            yield leave
            self._count(self.constant(self._instructions() - before, S64), before)

    def _instructions(self) -> int:
        """A running total, whose growth estimates what the code emitted meanwhile runs without counting it."""
        return self.size + self._repeated

    def _count(self, instructions: Value, since: int) -> None:
        """Takes from the budget the instructions of all the code since that total."""
        budget = self._budget
        assert budget is not None
        budget.set(budget.get() - instructions)
        with self.when(budget.get() < 0, unlikely=True):
            budget.set(self.constant(_POLL_INSTRUCTIONS, S64))
            self.leave_if_cancelled()
        self._repeated = since - self.size
