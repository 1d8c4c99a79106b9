"""Peers that run in R."""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np


def run_r(script: str, table: Any, threads: int = 1) -> Any:
    """The numbers that `script` leaves in `result`. It finds the `table` in the data frame `data`, with columns X1, X2 and so on."""
    load = f'data <- data.frame(matrix(readBin("data", "double", file.size("data") / 8), ncol = {table.shape[1]}))'
    with tempfile.TemporaryDirectory() as folder:
        table.T.tofile(Path(folder, "data"))
        Path(folder, "script.R").write_text(f'{load}\n{script}\nwriteBin(as.double(result), "result")')
        subprocess.check_call(["Rscript", "script.R"], cwd=folder, env=os.environ | {"OPENBLAS_NUM_THREADS": str(threads)})
        return np.fromfile(Path(folder, "result"))


class InR:
    """R's own clock times the second of two runs of `call`. The answer is the expression `answer` in its value `fit`."""

    def __init__(self, library: str, call: str, answer: str, table: Any, threads: int = 1) -> None:
        self.table, self.threads, self.own_time = table, threads, 0.0
        self.script = f"""
            suppressMessages(library({library}))
            for (run in 1:2) {{ set.seed(1); time <- system.time(fit <- {call}) }}
            result <- c(time[["elapsed"]], {answer})
        """

    def __call__(self) -> Any:
        result = run_r(self.script, self.table, self.threads)
        self.own_time = result[0]
        return result[1:]
