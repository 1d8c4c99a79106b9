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


def seconds(job):
    time.sleep(PAUSE)
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main():
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}, scikit-learn {sklearn.__version__}, ", end="")
    print(f"{len(os.sched_getaffinity(0))} threads, medians of {ROUNDS} rounds\n")
    print("| case | peer | ours, ms | peer, ms | ratio | ratio of best times | answers differ by |")
    print("|---|---|---|---|---|---|---|")
    for name, peer_name, make in CASES:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        ours, peer, agreement = make(np.random.default_rng(0))
        difference = "-"
        if agreement is not None:
            found, expected = ours(), peer()
            gap = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            assert gap <= agreement, f"{name}: the answers differ by {gap:.0e}"
            difference = f"{gap:.0e}"
        times = list(zip(*[(seconds(ours), seconds(peer)) for _ in range(ROUNDS)]))
        our_time, peer_time = map(statistics.median, times)
        print(
            f"| {name} | {peer_name} | {1e3 * our_time:.1f} | {1e3 * peer_time:.1f} | {peer_time / our_time:.2f} "
            f"| {min(times[1]) / min(times[0]):.2f} | {difference} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
