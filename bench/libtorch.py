"""The C++ loader, against torch::data and against our Python front end."""

import subprocess
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import ringloader
from inputs import BATCH_SIZE, TRAINING, linked
from measure import CORES, Row, best_of, race_all, require_path

PROGRAM = Path(__file__).parents[1] / "build" / "dev" / "bench" / "cpp" / "loader_benchmarks"


class InCpp:
    """A loader in a process of its own, which sleeps between its turns."""

    def __init__(self, source: object, batch_size: int, workers: int | str) -> None:
        command = [PROGRAM, str(source), str(batch_size), str(workers)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        weakref.finalize(self, self._process.communicate)

    def epoch_seconds(self, at_least: float) -> float:
        self._process.stdin.write(f"{at_least}\n")
        return float(self._process.stdout.readline())


def cpp(source: Path, scratch: Path) -> Iterator[Row]:
    root = linked(source, scratch / "originals")
    cases = [("training chain", root, BATCH_SIZE, ImageFolder(root, TRAINING))]
    for rows, columns, batch_size in [(600, 2, 100), (200_000, 64, 1024)]:
        table = TensorDataset(torch.rand(rows, columns), torch.arange(rows))
        cases.append((f"{rows:,} x {columns} table", f"{rows}x{columns}", batch_size, table))
    for name, argument, batch_size, dataset in cases:
        make = partial(InCpp, argument, batch_size)
        counts = sorted({0, CORES, 2 * CORES})
        setting, peer = best_of({f"torch::data, {n} workers": partial(make, n) for n in counts})
        python = ringloader.DataLoader(dataset, batch_size, True, num_workers=2, cache=None)
        peers = {setting: peer, "ringloader in Python": python}
        yield from race_all(f"C++: {name}", len(dataset), peers, make("ours"), path=None)
        require_path(python)
