"""Cases again, beside the work that they cannot avoid."""

import numpy as np
import tikhonov_peers as ours
from inverse import Case, Race

# The name of a case, the rows and columns of its Gram matrix with y, and the bytes that are read a second time.
# In single precision an instruction does twice the work, which counts here as half the rows.
LEAST_WORK = [
    ("1,000,000×20", 1_000_000, 21, 0),
    ("f32 1,000,000×20", 1_000_000, 21, 0),
    ("f32 100,000×100", 50_000, 101, 40_000_000),
    ("`Ridge` 100,000×100", 100_000, 101, 0),
    ("wide `Ridge::tuned` 500×100,000, no statistics", 100_000, 500, 400_000_000),
]


def beside_limits(cases: list[Case]) -> list[Case]:
    def limit(name: str, rows: int, columns: int, size: int) -> Case:
        def make(rng: np.random.Generator) -> Race:
            job, again = next(case[2] for case in cases if case[0] == name)(rng)[0], np.ones(size, np.uint8)
            return job, lambda: ours.least_work(rows * columns * (columns + 1) // 2, again), None

        return name, "the least work", make

    # The Rust peers time themselves, without a pause.
    cases = [case for case in cases if case[1] not in ("ndarray-linalg", "faer")]
    return [limit(*row) for row in LEAST_WORK]
