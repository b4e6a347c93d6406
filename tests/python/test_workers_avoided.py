"""A `worker_init_fn` that only seeds costs no process, and costly workers draw a warning."""

import functools
import itertools
import multiprocessing.process
import random
import warnings

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from torch.utils import data

from parity import compare, compare_whole
from ringloader import DataLoader, _startup

SEED = 7


def from_the_notes(worker_id):
    worker_seed = torch.initial_seed() % 2**32
    np.random.seed(worker_seed)
    random.seed(worker_seed)


def everything(worker_id, rank=0):
    info = data.get_worker_info()
    seed = SEED + info.num_workers * rank + info.id
    torch.manual_seed(seed - 100)
    torch.cuda.manual_seed_all(seed)
    torch.manual_seed(torch.initial_seed() // 3 + info.seed % 5)
    np.random.seed()


SEEDERS = {
    "from the notes": from_the_notes,
    "lambda": lambda worker_id: np.random.seed(SEED + worker_id),
    "torch's own": torch.manual_seed,
    "partial": functools.partial(everything, rank=3),
    "Lightning": functools.partial(pl_worker_init_function, rank=1),
}


@pytest.mark.parametrize("name", SEEDERS)
def test_a_function_that_only_seeds_needs_no_process(dataset, name, monkeypatch):
    options = {"batch_size": 8, "num_workers": 3, "worker_init_fn": SEEDERS[name]}
    compare_whole(dataset, **options)
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    before = torch.initial_seed(), random.getstate(), np.random.get_state()[1].tolist()
    for source in (dataset, torch.rand(45)):
        assert len(list(DataLoader(source, **options))) == 6
    assert before == (torch.initial_seed(), random.getstate(), np.random.get_state()[1].tolist())


def test_a_seed_that_is_out_of_range_raises_as_under_stock():
    def seed(worker_id):
        np.random.seed(-worker_id)

    _, result = compare(torch.rand(4), path="python", num_workers=2, worker_init_fn=seed)
    assert ValueError in result[0]


def negate(worker_id):
    array = data.get_worker_info().dataset.numpy()
    array *= -1


def test_a_function_that_changes_a_tensor_gets_real_workers():
    compare(torch.rand(4), path="python", num_workers=2, worker_init_fn=negate)
    compare_whole(torch.rand(4), num_workers=2, worker_init_fn=lambda _: torch.rand(1))
    large = DataLoader(torch.zeros(5 << 20), num_workers=2, worker_init_fn=negate)
    assert "might change the dataset" in large.explain().reasons[0]


def workers_with_clock(monkeypatch, seconds_to_start, **options):
    """Every reading of the clock takes a millisecond."""
    ticks = itertools.count()
    monkeypatch.setattr(
        _startup, "_clock", lambda: (n := next(ticks)) / 1000 + seconds_to_start * min(n, 1)
    )
    return DataLoader(range(8), num_workers=2, collate_fn=list, **options)


def test_workers_that_take_most_of_an_epoch_to_start_draw_one_warning(monkeypatch):
    loader = workers_with_clock(monkeypatch, 1)
    with pytest.warns(UserWarning, match="persistent_workers=True or num_workers=0") as warned:
        assert list(loader) == list(loader)
    assert sum("Starting" in str(warning.message) for warning in warned) == 1


@pytest.mark.parametrize(("seconds", "persistent"), [(0, False), (1, True)])
def test_other_workers_draw_none(monkeypatch, seconds, persistent):
    loader = workers_with_clock(monkeypatch, seconds, persistent_workers=persistent)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Starting")
        assert len(list(loader)) == 8
    if persistent:
        loader._iterator._shutdown_workers()
