"""Speed from few small samples to many large ones. As a script, it plots the JSON results."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.data import TensorDataset

import ringloader
from in_memory import stock
from measure import CORES, Row, race_all

BATCH_SIZE = 64
MOST_BYTES = 1 << 30
COUNTS = [100, 1_000, 10_000, 100_000]
PHOTOGRAPH = 3 * 224 * 224 * 4
# Threads take over from the calling thread at 2 KiB a sample.
SAMPLE_BYTES = [8, 64, 512, 1 << 10, 2 << 10, 4 << 10, 8 << 10, 32 << 10, 128 << 10, PHOTOGRAPH]
BATCH_SIZES, SAMPLES_IN_BATCHES = [1, 4, 16, 64, 256, 1024], 4096
PEERS = {"stock, no workers": 0, f"stock, {CORES} persistent workers": CORES}


def _points() -> list[tuple[int, int]]:
    by_count = [(n, size) for size in (8, 512) for n in COUNTS if n * size <= MOST_BYTES]
    by_size = [(n, size) for n in (100, 1_000) for size in SAMPLE_BYTES]
    return list(dict.fromkeys(by_count + by_size))


def sizes(source: Path, scratch: Path) -> Iterator[Row]:
    for count, size in _points():
        dataset = TensorDataset(torch.rand(count, size // 4), torch.randint(10, (count,)))
        peers = {name: stock(dataset, BATCH_SIZE, workers) for name, workers in PEERS.items()}
        ours = ringloader.DataLoader(dataset, BATCH_SIZE, True, num_workers=CORES)
        yield from race_all(f"{count:,} samples of {size:,} bytes", count, peers, ours, rounds=3)
    yield from _by_batch_size()


def _by_batch_size() -> Iterator[Row]:
    tokens = [torch.randint(30_000, (128,)) for _ in range(SAMPLES_IN_BATCHES)]
    for size in BATCH_SIZES:
        peers = {name: stock(tokens, size, workers) for name, workers in PEERS.items()}
        ours = ringloader.DataLoader(tokens, size, True, num_workers=CORES)
        yield from race_all(
            f"token lists in batches of {size:,}", len(tokens), peers, ours, rounds=3
        )


def plot(results: Path, picture: Path) -> None:
    from matplotlib.figure import Figure

    speeds: dict[str, dict[tuple[int, ...], float]] = {"ringloader": {}}
    for row in json.loads(results.read_text())["rows"]:
        by_size = re.fullmatch(r"([\d,]+) samples of ([\d,]+) bytes", row["name"])
        if match := by_size or re.fullmatch(r"token lists in batches of ([\d,]+)()", row["name"]):
            point = tuple(int(number.replace(",", "") or 0) for number in match.groups())
            speeds["ringloader"][point] = row["ours"]
            speeds.setdefault(row["peer_setting"], {})[point] = row["peer"]

    figure = Figure(figsize=(12, 3.4), layout="constrained")
    panels = [
        ("8 bytes a sample", "samples in the dataset", 0, 8),
        ("512 bytes a sample", "samples in the dataset", 0, 512),
        ("1,000 samples", "bytes a sample, up to a photograph", 1, 1_000),
        ("a list of token tensors", "batch size", 0, 0),
    ]
    for axes, (title, label, axis, fixed) in zip(
        figure.subplots(1, 4, sharey=True), panels, strict=True
    ):
        for name, series in speeds.items():
            line = sorted(
                (at[axis], speed) for at, speed in series.items() if at[1 - axis] == fixed
            )
            axes.loglog(*zip(*line, strict=True), "o-", markersize=3, label=name)
        axes.set(title=title, xlabel=label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("samples per second")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    plot(*map(Path, sys.argv[1:]))
