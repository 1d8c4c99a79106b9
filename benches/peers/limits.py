"""The work that some cases cannot avoid, beside our time and beside the peer's."""

from functools import partial

import numpy as np
import tikhonov_peers as ours
from race import Case, Race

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
    def limit(name: str, rows: int, columns: int, size: int, against_peer: bool) -> Case:
        _, peer_name, make_race = next(case for case in cases if case[0] == name)

        def make(rng: np.random.Generator) -> Race:
            (job, peer, *_), again = make_race(rng), np.ones(size, np.uint8)
            least = partial(ours.least_work, rows * columns * (columns + 1) // 2, again)
            return (least, peer, None) if against_peer else (job, least, None)

        return (f"the least work of {name}", peer_name, make) if against_peer else (name, "the least work", make)

    # The Rust peers time themselves, without a pause.
    cases = [case for case in cases if case[1] not in ("ndarray-linalg", "faer")]
    return [limit(*row, against_peer) for row in LEAST_WORK for against_peer in (False, True)]
