"""What a case is, and how a peer gets its best method, layout, tolerance and thread count."""

import time
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

Job = Callable[[], Any]
# The ways in which a peer can do one job, by name.
Ways = dict[str, Job]
# Our call, the peer's, and how closely their answers must agree.
Race = tuple[Job, Job | Ways, float | None]
Case = tuple[str, str, Callable[[np.random.Generator], Race]]

# OpenBLAS's threads spin for a while after a call, and would slow whatever runs next.
PAUSE = 0.2
# Timing stops after this many seconds, once it has its least number of rounds.
PATIENCE = 30
TOLERANCES = tuple(np.logspace(-2, -16, 57))


def seconds(job: Any) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    job()
    if hasattr(job, "own_time"):
        return job.own_time
    return (time.perf_counter() - start) / getattr(job, "repeats", 1)


def distance(found: Any, expected: Any) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def as_accurate(peer: Callable[[Any], Any], exact: Any, error: float, settings: Sequence[Any] = TOLERANCES) -> Job:
    """The peer at the first of its `settings` that reaches `error`. One that stalls need only come near its own best."""

    def quietly(setting: Any) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return peer(setting)

    goal = max(error, 2 * distance(quietly(settings[-1]), exact))
    first = bisect_left(settings, True, key=lambda setting: distance(quietly(setting), exact) <= goal)
    print(f"<!-- the peer's setting is {settings[first]:.2g}, for an error of {goal:.0e} -->")
    return partial(quietly, settings[first])


def in_each_layout(a: Any, methods: dict[str, Callable[..., Any]]) -> Ways:
    """Each method on its own copy of A, in each layout. The copies are made before the timing."""
    layouts = {"rows": np.array(a, order="C"), "columns": np.array(a, order="F")}
    return {f"{name}, by {layout}".removeprefix(", "): partial(method, copy) for name, method in methods.items() for layout, copy in layouts.items()}


@cache
def pools() -> dict[str, ThreadpoolController]:
    """NumPy, SciPy, scikit-learn and the system each have a pool of threads, and idle ones spin on the others' cores."""
    everything = ThreadpoolController()
    paths = [pool["filepath"] for pool in everything.info()]
    return {Path(path).parent.name: everything.select(filepath=path) for path in paths}


class Entry(NamedTuple):
    """One way of the peer, and the pools that may use every core."""

    name: str
    job: Job
    threaded: tuple[str, ...]

    @contextmanager
    def threads(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, pool in pools().items():
                if name not in self.threaded:
                    stack.enter_context(pool.limit(limits=1))
            yield

    def seconds(self) -> float:
        with self.threads():
            return seconds(self.job)


def quickest(ways: Ways) -> Entry:
    """Tries each way with no pool threaded, each alone, and all. Those near the best are tried again."""
    every = tuple(pools())

    def heats(entries: list[Entry], margins: list[float]) -> list[Entry]:
        best, start = dict.fromkeys(entries, np.inf), time.perf_counter()
        for margin in margins:
            best = {entry: min(earlier, entry.seconds()) for entry, earlier in best.items()}
            best = {entry: taken for entry, taken in best.items() if taken <= margin * min(best.values())}
            if time.perf_counter() - start > PATIENCE:
                break
        return sorted(best, key=best.__getitem__)

    # Threads cannot make up for more than the number of cores, so a slow way is dropped on one thread.
    contenders = heats([Entry(name, job, ()) for name, job in ways.items()], [5, 2.5])
    choices = [(), *((name,) for name in every), every]
    return heats([entry._replace(threaded=choice) for entry in contenders for choice in choices], [1.6, 1.25, 1.1, 1.05, 1])[0]
