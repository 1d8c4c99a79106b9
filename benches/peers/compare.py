"""Runs each case of cases.py on both sides in turn, and prints a Markdown table."""

import os
import statistics
import sys
import time

import numpy as np
import scipy
import sklearn

from cases import CASES

ROUNDS = int(os.environ.get("ROUNDS", 15))
# OpenBLAS's threads spin for a while after a call, and would slow whatever runs next.
PAUSE = 0.2
# A case that has taken this many seconds stops, after at least three rounds.
PATIENCE = 30


def seconds(job):
    getattr(job, "prepare", lambda: None)()
    time.sleep(PAUSE)
    start = time.perf_counter()
    job()
    if hasattr(job, "own_time"):
        return job.own_time
    return (time.perf_counter() - start) / getattr(job, "repeats", 1)


def distance(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def milliseconds(seconds):
    return np.format_float_positional(1e3 * seconds, 3, unique=False, fractional=False, trim="-")


def main():
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}, scikit-learn {sklearn.__version__}, ", end="")
    print(f"{len(os.sched_getaffinity(0))} threads, medians of {ROUNDS} rounds\n")
    print("| case | peer | ours, ms | peer, ms | ratio | ratio of best times | our digits | peer's digits |")
    print("|---|---|---|---|---|---|---|---|")
    for name, peer_name, make in CASES:
        if sys.argv[1:] and not any(word in f"{name} | {peer_name}" for word in sys.argv[1:]):
            continue
        ours, peer, agreement, *reference = make(np.random.default_rng(0))
        digits = "- | -"
        if agreement is not None:
            answers = ours(), peer()
            gap = distance(*answers)
            assert gap <= agreement, f"{name}: the answers differ by {gap:.0e}"
            exact = reference[0]() if reference else None
            if reference:
                digits = " | ".join(f"{-np.log10(max(distance(x, exact), 1e-16)):.1f}" for x in answers)
        rounds = []
        while len(rounds) < ROUNDS and (len(rounds) < 3 or sum(map(sum, rounds)) < PATIENCE):
            rounds.append((seconds(ours), seconds(peer)))
        times = list(zip(*rounds))
        our_time, peer_time = map(statistics.median, times)
        print(
            f"| {name} | {peer_name} | {milliseconds(our_time)} | {milliseconds(peer_time)} | {peer_time / our_time:.2f} "
            f"| {min(times[1]) / min(times[0]):.2f} | {digits} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
