"""Runs each case of cases.py on both sides in turn, and prints a Markdown table."""

import os
import statistics
import sys

import numpy as np
import scipy
import sklearn

from cases import CASES
from race import PATIENCE, distance, quickest, seconds

ROUNDS = int(os.environ.get("ROUNDS", 15))


def milliseconds(seconds):
    return np.format_float_positional(1e3 * seconds, 3, unique=False, fractional=False, trim="-")


def main():
    sklearn.set_config(assume_finite=True)
    print(f"NumPy {np.__version__}, SciPy {scipy.__version__}, scikit-learn {sklearn.__version__}, ", end="")
    print(f"{len(os.sched_getaffinity(0))} threads, medians of {ROUNDS} rounds\n")
    print("| case | peer | ours, ms | peer, ms | ratio | ratio of best times | our digits | peer's digits | its best way |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name, peer_name, make in CASES:
        if sys.argv[1:] and not any(word in f"{name} | {peer_name}" for word in sys.argv[1:]):
            continue
        ours, ways, agreement, *reference = make(np.random.default_rng(0))
        peer = quickest(ways if isinstance(ways, dict) else {"": ways})
        digits = "- | -"
        if agreement is not None:
            answers = ours(), peer.job()
            gap = distance(*answers)
            assert gap <= agreement, f"{name}: the answers differ by {gap:.0e}"
            exact = reference[0]() if reference else None
            if reference:
                digits = " | ".join(f"{-np.log10(max(distance(x, exact), 1e-16)):.1f}" for x in answers)
        rounds = []
        while len(rounds) < ROUNDS and (len(rounds) < 3 or sum(map(sum, rounds)) < PATIENCE):
            rounds.append((seconds(ours), peer.seconds()))
        times = list(zip(*rounds))
        our_time, peer_time = map(statistics.median, times)
        print(
            f"| {name} | {peer_name} | {milliseconds(our_time)} | {milliseconds(peer_time)} | {peer_time / our_time:.2f} "
            f"| {min(times[1]) / min(times[0]):.2f} | {digits} | {peer.name} <!-- threaded: {', '.join(peer.threaded) or 'none'} --> |",
            flush=True,
        )


if __name__ == "__main__":
    main()
