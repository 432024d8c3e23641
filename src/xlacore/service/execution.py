"""One execution of a program, with all of its replicas."""

from __future__ import annotations

import atexit
import functools
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from xlacore._ext.call import discard_all, fresh_seed
from xlacore._ext.monitor import Bell
from xlacore._ext.native import Cancellation
from xlacore.backends.devices import Buffer
from xlacore.backends.executable import KernelTime, Run, Timeline
from xlacore.errors import CancelledError, ResourceExhaustedError
from xlacore.forking import renew_after_fork
from xlacore.hlo.environment import RunEnvironment
from xlacore.service.allocations import Allocations
from xlacore.service.arguments import Arguments
from xlacore.service.crew import Crew
from xlacore.service.handles import DeviceHandle
from xlacore.service.links import Links
from xlacore.service.profile import ExecutionProfile
from xlacore.service.program import Program

# How long to wait for cancelled work. Only a custom call or a call of LAPACK takes this long.
_STOP_SECONDS = 5.0


class Execution:
    """Checked and ready when made. Either `run` it on this thread, or `start` it on its own and `wait`.

    Each replica has a thread, which sleeps while it is blocked, so replicas may outnumber the cores.
    """

    def __init__(
        self,
        program: Program,
        arguments: Arguments,
        allocations: Allocations,
        links: Links,
        device: DeviceHandle,
        cancellation: Cancellation,
        seed: int,
    ) -> None:
        self.program = program
        self.device = device
        self.cancellation = Cancellation(cancellation)
        self.compiled_now = False
        self.user_data: object = None  # For each replica's environment.
        self.crew: Crew | None = None  # Lends the threads. Without one, they end with the execution.
        self.created_ns = self._started_ns = self._finished_ns = time.perf_counter_ns()
        self.arguments = arguments
        self._allocations = allocations
        self._links = links
        self._seed = seed or (fresh_seed() if program.executable.uses_seed else 0)
        self._results: list[list[Buffer]] = [[]] * len(device.ordinals)
        self._errors: list[BaseException] = []
        self._kernel_times: Iterable[KernelTime] | None = None
        self._timeline: Timeline | None = None
        self._unfinished = set(range(len(device.ordinals)))
        self._watchers: list[Bell] = []
        self._threads: list[threading.Thread] = []

    @property
    def done(self) -> bool:
        return not self._unfinished

    @property
    def failed(self) -> bool:
        return bool(self._errors)

    @property
    def in_background(self) -> bool:
        return len(self._threads) == len(self.device.ordinals)

    def run(self, wait: bool = True) -> None:
        first, *others = self._begin()
        try:
            self._spawn(others, 1)
            self._run_replica(0, first, wait)
            if others:
                self.wait(None)
        except BaseException:
            self.cancellation.cancel("the caller was interrupted")
            raise
        finally:
            running.discard(self)

    def start(self) -> None:
        self._spawn(self._begin(), 0)

    def wait(self, timeout: float | None, caller: Cancellation | None = None) -> bool:
        """Whether it ended in time. Interrupting the wait cancels it."""
        return wait_for([self], lambda: self.done, timeout, caller)

    def take_results(self) -> list[Buffer]:
        """Every replica's leaves, or the first error that is more than a consequence of another."""
        results, errors = self._results, self._errors
        self._results, self._errors = [], []  # A traceback that led back here would be a cycle.
        try:
            if errors:
                raise next((error for error in errors if not isinstance(error, CancelledError)), errors[0])
        finally:
            del errors
        if self.cancellation.parent is not None:
            self.cancellation.parent.check()  # A reset frees a device's data, and so this too.
        return results[0] if len(results) == 1 else [buffer for leaves in results for buffer in leaves]

    def fill(self, profile: ExecutionProfile | None, transfer_ns: int = 0) -> None:
        if profile is None:
            return
        profile.compilation_cache_hit = not self.compiled_now
        profile.compile_time_ms = self.program.compile_time_ms if self.compiled_now else 0.0
        profile.compute_time_ns = self._finished_ns - self._started_ns
        profile.compute_and_transfer_time_ns = self._finished_ns - self.created_ns + transfer_ns
        profile.executable_size_in_bytes = self.program.executable.size_in_bytes
        profile.flop_count = self.program.flop_count
        # A program that has no timed parts is one kernel.
        self._kernel_times = list(self._kernel_times or ())
        kernels = self._kernel_times or [KernelTime(self.program.module.name, 1, profile.compute_time_ns)]
        profile.set_kernels(kernels, self._timeline)

    def abandon(self) -> None:
        """Ends it in a forked child, which has none of its threads."""
        self.cancellation.cancel("the execution stayed behind in the parent process")
        self._errors.append(CancelledError("the execution stayed behind in the parent process"))
        self._unfinished.clear()

    def _begin(self) -> Sequence[RunEnvironment]:
        environments = self._links.environments(self.program.module, self.device.handle, self._seed, self.cancellation)
        for environment in environments:
            environment.user_data = self.user_data
        running.add(self)
        self._started_ns = time.perf_counter_ns()
        return environments

    def _spawn(self, environments: Sequence[RunEnvironment], first: int) -> None:
        for index, environment in enumerate(environments, first):
            work = functools.partial(self._run_replica, index, environment, True)
            try:
                (self.crew.start if self.crew else self._start_thread)(work)
            except RuntimeError as error:
                self._fail(ResourceExhaustedError(f"cannot start a thread for the execution: {error}"))
                work()

    def _start_thread(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, name=f"xlacore {self.program.module.name}", daemon=True))
        self._threads[-1].start()

    def _run_replica(self, index: int, environment: RunEnvironment, wait: bool) -> None:
        arguments, allocations = self.arguments, self._allocations
        consume = functools.partial(discard_all, allocations.handles, arguments.donated_handles)
        try:
            with environment:
                self.cancellation.check()
                run = Run(
                    allocations.devices, self.device.ordinals[index], environment, self.cancellation,
                    arguments.reusable[index], consume, wait,
                )  # fmt: skip
                self._results[index] = self.program.executable.execute(arguments.leaves[index], run)
            consume()
            if index == 0:
                self._kernel_times, self._timeline = run.kernel_times, run.timeline
        except MemoryError as error:
            self._fail(error if isinstance(error, ResourceExhaustedError) else ResourceExhaustedError(str(error)))
        except BaseException as error:
            self._fail(error)
        finally:
            arguments.leaves[index] = []
            self._finished_ns = time.perf_counter_ns()
            self._unfinished.discard(index)
            if not self._unfinished:
                running.discard(self)
            for watcher in self._watchers[:]:
                watcher.ring()

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self.cancellation.cancel("another replica failed")


def wait_for(
    executions: Sequence[Execution],
    ready: Callable[[], bool],
    timeout: float | None,
    caller: Cancellation | None = None,
) -> bool:
    """Sleeps until `ready()`, which is asked whenever a replica ends.

    Ctrl-C, or a cancel of the caller, ends the wait and cancels the executions.
    """
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    bell = Bell()
    for execution in executions:
        execution._watchers.append(bell)
    try:
        while not ready():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            bell.wait(left, caller)
            if caller is not None:
                caller.check()
        return True
    except (KeyboardInterrupt, CancelledError):
        for execution in executions:
            execution.cancellation.cancel("the wait for the execution was interrupted")
        raise
    finally:
        for execution in executions:
            execution._watchers.remove(bell)


def stop(executions: Iterable[Execution], reason: str) -> None:
    """Cancels them, and waits for their threads to end."""
    executions = list(executions)
    for execution in executions:
        execution.cancellation.cancel(reason)
    if wait_for(executions, lambda: all(execution.done for execution in executions), _STOP_SECONDS):
        for thread in (thread for execution in executions for thread in execution._threads):
            if thread.is_alive():
                thread.join()


class _Running:
    """The executions of every service that have begun and not ended."""

    def __init__(self) -> None:
        self._executions: set[Execution] = set()
        self.add, self.discard = self._executions.add, self._executions.discard
        renew_after_fork(self)
        atexit.register(lambda: stop((e for e in self._executions.copy() if e.in_background), "Python is exiting"))

    def under(self, cancellations: Sequence[Cancellation]) -> list[Execution]:
        return [execution for execution in self._executions.copy() if execution.cancellation.parent in cancellations]

    def after_fork(self) -> None:
        while self._executions:
            self._executions.pop().abandon()


running = _Running()
