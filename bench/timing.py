"""Times alternatives side by side, so that a noisy machine slows them alike."""

import json
import math
import os
import pathlib
import statistics
import time
import timeit

RESULTS = pathlib.Path(__file__).parent / "results"
# No benchmark uses the user's cache, and a compile that one times is never a hit.
os.environ["XLACORE_CACHE_DIR"] = ""
os.environ["XLACORE_COLD_COMPILES"] = "1"


def in_turn(statements, names=None, *, seconds=0.02, rounds=5, pause=0):
    """The median seconds per run of each statement or callable. They take turns, about `seconds` at a time.

    A `pause` before each turn lets the threads of the last one stop spinning.
    """
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    counts = []
    for timer in timers:
        timer.timeit(1)
        count = 1
        while (elapsed := timer.timeit(count)) < seconds / 8:
            count *= 4
        counts.append(max(round(count * seconds / elapsed), 1))
    samples = [
        [time.sleep(pause) or timer.timeit(n) / n for timer, n in zip(timers, counts, strict=True)]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def timed(function):
    """The function's result, and the seconds that the one call took."""
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def format_seconds(seconds):
    power = min(max(math.floor(math.log(seconds, 1000)), -3), 0)
    return f"{seconds / 1000**power:.3g} {['s', 'ms', 'µs', 'ns'][-power]}"


def print_summary(ratios):
    """Of each case's ratio, by its name."""
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    slowest = min(ratios, key=ratios.get)
    print(f"geometric mean {mean:.2f}×; median {median:.2f}×; least {ratios[slowest]:.2f}× ({slowest})")


def save(name, results):
    """Writes bench/results/NAME.json."""
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
