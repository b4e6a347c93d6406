"""Made-up datasets never get a native batch, or an exception, that differs from stock's."""

import importlib.util
import os
import random
import sys
import warnings

import numpy as np
import pytest
import torch

import ringloader
from parity import assert_same, drain
from random_datasets import make_up

GROUPS, PER_GROUP = int(os.environ.get("RINGLOADER_TEST_GROUPS", 4)), 40


def run(cls, module, arguments):
    torch.manual_seed(0), np.random.seed(0), random.seed(0)
    dataset = module.Own()
    loader = cls(dataset, **arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        epochs = [drain(loader) for _ in range(1 if arguments["num_workers"] else 3)]
    kept = {name: value for name, value in vars(dataset).items() if name not in ("table", "floats")}
    draws = torch.get_rng_state(), np.random.random(), random.random()
    return loader, (epochs, kept, draws)


def compare_made_up(folder, seed, workers):
    (path := folder / f"made_up_{seed}.py").write_text(make_up(seed))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    arguments = {"batch_size": 1 + seed % 3, "shuffle": True, "num_workers": workers}
    if "default_collate" not in path.read_text() or seed % 2:
        arguments["collate_fn"] = module.collate
    _, expected = run(torch.utils.data.DataLoader, module, arguments)
    loader, result = run(ringloader.DataLoader, module, arguments)
    try:
        assert_same(result, expected)
    except AssertionError:
        print(f"Seed {seed}:", path.read_text(), loader.explain(), file=sys.stderr)
        raise
    return loader.stats().native_batches > 0


@pytest.mark.sanitized
@pytest.mark.parametrize("group", range(GROUPS))
def test_made_up_datasets_equal_stock(tmp_path, group):
    seeds = range(group * PER_GROUP, (group + 1) * PER_GROUP)
    assert sum(compare_made_up(tmp_path, seed, 0) for seed in seeds) > PER_GROUP / 2


@pytest.mark.parametrize("group", range(GROUPS // 2))
def test_made_up_datasets_equal_stock_with_workers(tmp_path, group):
    seeds = range(10**6 + group * PER_GROUP, 10**6 + (group + 1) * PER_GROUP)
    assert sum(compare_made_up(tmp_path, seed, 2) for seed in seeds) > PER_GROUP / 2
