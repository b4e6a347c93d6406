"""A `worker_init_fn` that only seeds costs no process, and any other runs once."""

import functools
import multiprocessing.process
import os
import random

import numpy as np
import pytest
import torch
from lightning.fabric.utilities.seed import pl_worker_init_function
from torch.utils import data

from parity import compare, compare_whole, drain
from ringloader import DataLoader
from ringloader._plan import seeding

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
    options = {"num_workers": 2, "worker_init_fn": negate}
    loader, _ = compare(torch.rand(4), path="python", explains_late=True, **options)
    assert "changes the dataset" in loader.explain().reasons[0]
    compare_whole(torch.rand(4), num_workers=2, worker_init_fn=lambda _: torch.rand(1))
    large = DataLoader(torch.zeros(5 << 20), num_workers=2, worker_init_fn=negate)
    assert "might change the dataset" in large.explain().reasons[0]


@pytest.mark.parametrize("effect", ["none", "change", "error"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_function_runs_once_for_each_worker_and_never_in_explain(dataset, effect, on_error):
    tickets, taken = multiprocessing.SimpleQueue(), multiprocessing.SimpleQueue()

    def take_a_ticket(worker_id):
        taken.put(ticket := tickets.get())
        torch.manual_seed(5)
        if effect == "change":
            data.get_worker_info().dataset.transform.transforms.pop()
        assert effect != "error" or ticket % 2

    for ticket in range(8):
        tickets.put(ticket)
    options = {"num_workers": 2, "worker_init_fn": take_a_ticket, "ours": {"on_error": on_error}}
    if effect == "error":
        loader = DataLoader(dataset, 8, on_error=options.pop("ours")["on_error"], **options)
        assert [AssertionError in drain(loader) for _ in range(4)] == [True] * 4
    else:
        path = "native" if effect == "none" else "hybrid"
        compare(dataset, path=path, explains_late=True, batch_size=8, **options)
    assert sorted(taken.get() for _ in range(8)) == list(range(8))
    assert taken.empty()


def test_a_function_may_wait_for_what_the_trainer_does_after_iter(monkeypatch):
    monkeypatch.setattr(seeding, "_PATIENCE_SECONDS", 0.1)
    go_on = multiprocessing.Event()
    batches = iter(DataLoader(range(4), 2, num_workers=2, worker_init_fn=lambda _: go_on.wait()))
    go_on.set()
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3]]


def test_a_function_that_ends_its_process_is_reported():
    with pytest.raises(RuntimeError, match="exited unexpectedly, with status 3"):
        list(DataLoader(range(4), num_workers=1, worker_init_fn=lambda _: os._exit(3)))
