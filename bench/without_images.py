"""Text, tables, time series and the like, as people write them."""

import os
import re
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import ringloader
from census import CENSUS
from census.cases import word_tokenizer
from in_memory import stock
from measure import CORES, Row, best_of, race_all

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
SLOW_FIELDS, FEW_BATCHES, FEW_SAMPLES = ("audio", "points"), 6, 64


def at_best(name: str, dataset: Any, batch_size: int, collate_fn: Any) -> tuple[Row, str]:
    """Both loaders get the worker count that is best for stock. It also returns our path."""
    make = partial(stock, dataset, batch_size, collate_fn=collate_fn)
    setting, peer = best_of({f"{n} workers": partial(make, n) for n in (0, CORES)})
    ours = ringloader.convert(make(peer.num_workers))
    (row,) = race_all(name, len(dataset), {setting: peer}, ours, rounds=5, path=None)
    stats = ours.stats()
    return row, "native" if stats.native_batches >= stats.batches else ours.explain().path


def census(source: Path, scratch: Path) -> Iterator[Row]:
    """The variable CASES, a regular expression, picks some by their names.

    BATCH_SIZE takes the place of each one's own, and shortens the epoch to fit.
    """
    native, count = [], 0
    for name, make in CENSUS.items():
        if not re.search(os.environ.get("CASES", ""), name):
            continue
        dataset, batch_size, collate_fn = make(scratch)
        if chosen := int(os.environ.get("BATCH_SIZE", 0)):
            batch_size = chosen
        if chosen or name.startswith(SLOW_FIELDS):
            samples = min(max(FEW_BATCHES * batch_size, FEW_SAMPLES), len(dataset))
            dataset = torch.utils.data.Subset(dataset, range(samples))
        row, path = at_best(name, dataset, batch_size, collate_fn)
        row.peer_setting += f"; {path}"
        native += [row.ratio] * (path == "native")
        count += 1
        yield row
    mean = statistics.geometric_mean(native or [1])
    yield Row(f"{len(native)} of {count} are native", "ratio", 1, mean, mean, "geometric mean")


def arrow(source: Path, scratch: Path) -> Iterator[Row]:
    import datasets
    from transformers import DataCollatorWithPadding

    rng = np.random.default_rng(0)
    ids = [rng.integers(1, 30_000, count).tolist() for count in rng.integers(8, 128, 10_000)]
    columns = {"input_ids": ids, "label": rng.integers(0, 2, len(ids))}
    columns["attention_mask"] = [[1] * len(row) for row in ids]
    datasets.disable_progress_bars()
    datasets.Dataset.from_dict(columns).save_to_disk(scratch / "tokens")
    table = datasets.load_from_disk(scratch / "tokens").shuffle(seed=0)
    collator = DataCollatorWithPadding(word_tokenizer())
    for form in ("torch", "numpy", None):
        name = f"tokenised Arrow data, format {form}"
        row, path = at_best(name, table.with_format(form), 32, collator)
        if path != "native":
            raise RuntimeError(f"{name} is meant for the native path, but was {path}")
        yield row
