"""Pinning, against a stand-in for the driver. tests/gpu has the tests for a real one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils import data

from delivered import CASES, LARGE, Opaque, make, stocks_batches, table
from parity import assert_same
from ringloader import DataLoader
from ringloader._runtime.delivery import pinning

EACH_CASE = pytest.mark.parametrize("case", CASES)


def train(gpu, loader, epochs=2, lag=4):
    """Drops each batch as soon as its copy is queued. Returns what reached the device."""
    arrived = []
    for _ in range(epochs):
        for batch in loader:
            assert all(field.is_pinned() for field in batch)
            batch = [field.to("cuda", non_blocking=True) for field in batch]
            arrived.append(batch)
            if len(arrived) % lag == 0:
                gpu.catch_up()
    gpu.catch_up()
    return arrived


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is an accelerator")
@EACH_CASE
def test_without_an_accelerator_it_warns_as_stock_does_and_works(case, photos):
    expected = stocks_batches(case, photos, 1)
    with pytest.warns(UserWarning, match="no accelerator is found"):
        assert_same(list(make(DataLoader, case, photos, pin_memory=True)), expected)


@EACH_CASE
def test_late_copies_get_their_own_batch_and_nothing_large_is_copied(gpu, case, photos):
    expected = stocks_batches(case, photos)
    loader = make(DataLoader, case, photos, pin_memory=True)
    assert_same(train(gpu, loader), expected)
    assert max(size for size, _ in gpu.copied_to_pin) < LARGE
    assert gpu.calls("cuMemHostRegister_v2") < len(expected) - 5
    assert "in place" in str(loader.explain())


@EACH_CASE
def test_without_the_fence_late_copies_get_later_batches(gpu, case, photos):
    expected = stocks_batches(case, photos)
    gpu.driver.stand_in_drop_fences()
    arrived = train(gpu, make(DataLoader, case, photos, pin_memory=True), lag=15)
    assert not all(torch.equal(a[0], b[0]) for a, b in zip(arrived, expected, strict=True))


@EACH_CASE
@pytest.mark.parametrize("call", ["cuMemHostRegister_v2", "cuCtxRecordEvent"])
@pytest.mark.parametrize("from_the_start", [True, False])
def test_after_a_failure_it_copies_and_loses_nothing(gpu, case, photos, call, from_the_start):
    expected = stocks_batches(case, photos)
    if from_the_start:
        gpu.driver.stand_in_fail(call.encode())
    loader = make(DataLoader, case, photos, pin_memory=True)
    arrived = train(gpu, loader, 1, lag=1)
    gpu.driver.stand_in_fail(call.encode())
    assert_same(arrived + train(gpu, loader, 1, lag=15), expected)
    assert f"by copying to torch's pinned memory, since {call} failed" in str(loader.explain())


@pytest.mark.parametrize("case", ["tensors", "python"])
def test_with_an_old_driver_a_thread_copies_as_under_stock(gpu, case, photos, monkeypatch):
    expected = stocks_batches(case, photos)
    monkeypatch.setattr(pinning, "DRIVER", "libm.so.6")
    loader = make(DataLoader, case, photos, pin_memory=True)
    assert_same(train(gpu, loader), expected)
    here = [thread for _, thread in gpu.copied_to_pin if thread is threading.current_thread()]
    assert len(here) <= 4 < len(gpu.copied_to_pin)  # The two fields of each epoch's first batch.
    assert "older than 12.5" in str(loader.explain())


def test_it_copies_if_torch_does_not_see_registered_memory(gpu, photos, monkeypatch):
    monkeypatch.setattr(gpu.driver, "stand_in_is_pinned", lambda address: False)
    expected = stocks_batches("files", photos)
    loader = make(DataLoader, "files", photos, pin_memory=True)
    assert_same(train(gpu, loader), expected)
    assert gpu.calls("cuMemHostRegister_v2") == 1
    assert "torch ignores memory" in str(loader.explain())


def test_the_driver_is_left_alone_while_a_graph_is_captured(gpu, photos):
    expected = stocks_batches("files", photos, 1)
    loader = make(DataLoader, "files", photos, pin_memory=True)
    arrived = []
    for number, batch in enumerate(loader):
        assert batch[0].is_pinned()
        arrived.append([field.clone() for field in batch])
        gpu.capture(5 <= number < 10)
    assert_same(arrived, expected)


def test_explain_does_not_initialise_cuda(gpu, photos, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    assert "first iter()" in str(make(DataLoader, "files", photos, pin_memory=True).explain())
    assert gpu.calls("cuMemHostRegister_v2") == 0


def shifted(samples):
    tokens = data.default_collate(samples)[0].flatten(1)
    return {"inputs": tokens[:, :-1], "labels": tokens[:, 1:], "all": tokens, "again": tokens}


class Packed:
    def __init__(self, samples):
        self.fields = shifted(samples)

    def pin_memory(self):
        self.fields = {name: field.pin_memory() for name, field in self.fields.items()}
        return self


@pytest.mark.parametrize("collate", [shifted, Packed])
def test_fields_that_shared_memory_arrive_apart_as_under_stock(gpu, collate):
    results = []
    for cls in (data.DataLoader, DataLoader):
        gpu.copied_to_pin.clear()
        batches = list(cls(Opaque(table()), 5, num_workers=1, collate_fn=collate, pin_memory=True))
        results.append([getattr(batch, "fields", batch) for batch in batches])
        for fields in results[-1]:
            assert all(field.is_pinned() for field in fields.values())
            for number, field in enumerate(fields.values()):
                field += number
    assert_same(results[1], results[0])
    assert len(gpu.copied_to_pin) == 4 * len(batches)


class HalfPinned:
    def __init__(self, samples):
        self.pinned = self.plain = data.default_collate(samples)[0]

    def pin_memory(self):
        self.array, self.pinned = self.plain.numpy(), self.pinned.pin_memory()
        return self


def test_a_pinned_field_shares_no_memory_with_one_that_is_not(gpu):
    options = {"num_workers": 1, "collate_fn": HalfPinned, "pin_memory": True}
    for batch in DataLoader(Opaque(table()), 5, **options):
        assert batch.pinned.zero_().is_pinned()
        assert batch.plain.any()
        assert batch.array.any()


@pytest.mark.parametrize("case", ["files", "tensors", "python"])
@pytest.mark.parametrize("options", [{"pin_memory": True}, {"device": "cuda"}], ids=str)
@pytest.mark.parametrize("begins_here", [False, True])
def test_a_prefetching_thread_leaves_the_driver_alone(gpu, case, photos, options, begins_here):
    """The stand-in counts a call from that thread as a fault: the trainer might be capturing."""
    expected, loader = stocks_batches(case, photos, 1), make(DataLoader, case, photos, **options)
    batches = iter(loader) if begins_here else loader
    arrived = [[f.to("cuda") for f in next(batches)] for _ in range(3 * begins_here)]
    with ThreadPoolExecutor(1) as thread:
        arrived += thread.submit(lambda: [[f.to("cuda") for f in b] for b in batches]).result()
    gpu.catch_up()
    assert_same(arrived, expected)


def test_a_capture_of_torchs_on_another_thread_keeps_the_driver_out(gpu, photos):
    expected = stocks_batches("files", photos, 1)
    graph, arrived = torch.cuda.CUDAGraph(), []
    for number, batch in enumerate(make(DataLoader, "files", photos, pin_memory=True)):
        arrived.append([field.clone() for field in batch])
        if action := {4: graph.capture_begin, 9: graph.capture_end}.get(number):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(action).result()
    assert_same(arrived, expected)


def test_after_a_failure_in_mid_epoch_a_thread_copies(gpu, photos):
    batches = iter(make(DataLoader, "tensors", photos, pin_memory=True))
    kept = [next(batches)]
    gpu.driver.stand_in_fail(b"cuMemHostRegister_v2")
    kept += batches
    threads = [thread for size, thread in gpu.copied_to_pin if size >= LARGE]
    assert (len(threads), threads.count(threading.current_thread())) == (14, 1)


def test_a_held_pinned_batch_serves_as_a_dataset_for_workers(gpu, photos):
    images, labels = next(iter(make(DataLoader, "files", photos, pin_memory=True)))
    inner = DataLoader(Opaque(data.TensorDataset(images, labels)), 3, num_workers=1)
    assert_same(list(inner), [[images, labels]])
    images += 1
    on_device = images.to("cuda", non_blocking=True)
    gpu.catch_up()
    assert torch.equal(on_device, images)


def test_a_deleted_loaders_slots_are_unpinned_by_the_next_one(gpu, photos):
    train(gpu, make(DataLoader, "tensors", photos, pin_memory=True))
    registered = gpu.calls("cuMemHostRegister_v2")
    list(DataLoader(data.TensorDataset(torch.arange(4)), pin_memory=True))
    assert gpu.calls("cuMemHostUnregister") >= registered > 1
