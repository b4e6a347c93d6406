"""With a torch that it does not know, a loader is plain stock. The checks themselves do no harm."""

import gc
import multiprocessing
import random

import pytest
import torch
from torch.utils import data
from torch.utils.data._utils import collate

from parity import compare, drain
from ringloader import DataLoader, Ray
from ringloader._compat.loader import torch_DataLoader
from ringloader._ray.remote_dataset import RemoteDataset


@pytest.fixture
def unknown_torch(monkeypatch):
    monkeypatch.setitem(vars(torch_DataLoader), "flaw", "torch is unknown")


def test_persistent_workers_stay_until_the_iterator_is_dropped(unknown_torch):
    def program(loader):
        epochs = [drain(loader)]
        loader.dataset[0] = 9
        epochs.append(drain(loader))
        loader._iterator._shutdown_workers()
        loader._iterator = None
        return *epochs, drain(loader), len(iter(loader)._workers)

    options = {"num_workers": 1, "persistent_workers": True, "batch_size": 2}
    loader, result = compare([1, 2], program, path="python", **options)
    assert [epoch[0].tolist() for epoch in result[:3]] == [[1, 2], [1, 2], [9, 2]]
    assert loader.explain().reasons == ("torch is unknown",)


def test_bad_samples_are_still_skipped(unknown_torch):
    loader = DataLoader({0: 5, 2: 7}, batch_sampler=[[0, 1, 2]], on_error="skip")
    with pytest.warns(RuntimeWarning, match="sample 1"):
        assert [batch.tolist() for batch in loader] == [[5, 7]]


def test_remote_is_not_dropped_in_silence(unknown_torch):
    with pytest.warns(RuntimeWarning, match="remote= cannot be used, since torch is unknown"):
        assert len(list(DataLoader(range(3), remote=Ray(1)))) == 3
    with pytest.raises(RuntimeError, match="torch is unknown"):
        iter(DataLoader(RemoteDataset(list, "", 3), remote=Ray(1)))


def test_the_check_runs_no_collate_function_of_the_users(monkeypatch):
    monkeypatch.delitem(vars(torch_DataLoader), "flaw", raising=False)
    for kind in (int, torch.Tensor):
        monkeypatch.setitem(collate.default_collate_fn_map, kind, None)
    assert torch_DataLoader.flaw is None


def change_the_dataset(worker_id):
    data.get_worker_info().dataset.tensors[0].add_(random.random())


def test_a_fallback_leaves_no_cycle_that_keeps_workers_alive():
    dataset = data.TensorDataset(torch.zeros(9))
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        iterator = iter(DataLoader(dataset, num_workers=2, worker_init_fn=change_the_dataset))
        assert len(set(multiprocessing.active_children()) - before) == 2
        del iterator
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()
