"""Tests for a real GPU. `make test-gpu` runs them."""

import pytest
import torch

from delivered import CASES, LARGE, make, stocks_batches
from parity import assert_same
from ringloader import DataLoader

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.parametrize("case", CASES),
]

DELAY = 40_000_000  # Cycles: about 20 ms.


def on_cpu(batches):
    torch.cuda.synchronize()
    return [[field.cpu() for field in batch] for batch in batches]


def test_batches_are_pinned_in_place(case, photos):
    loader = make(DataLoader, case, photos, pin_memory=True)
    batches = list(loader)
    assert all(field.is_pinned() for batch in batches for field in batch)
    assert "in place" in str(loader.explain())
    large = [batch for batch in batches if batch[0].nbytes >= LARGE]
    assert loader._ringloader._resources[1].ring.pinned >= len(large) > 0


def test_a_delayed_copy_whose_source_was_dropped_gets_its_own_batch(case, photos):
    expected, arrived, stream = stocks_batches(case, photos), [], torch.cuda.Stream()
    loader = make(DataLoader, case, photos, pin_memory=True)
    for _ in range(2):
        for batch in loader:
            with torch.cuda.stream(stream):
                torch.cuda._sleep(DELAY)
                batch = [field.to("cuda", non_blocking=True) for field in batch]
            arrived.append(batch)
    assert_same(on_cpu(arrived), expected)


def test_device_delivers_stocks_batches_to_a_busy_stream(case, photos):
    expected, arrived = stocks_batches(case, photos), []
    loader = make(DataLoader, case, photos, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(2):
            for batch in loader:
                assert all(field.is_cuda for field in batch)
                torch.cuda._sleep(DELAY)
                arrived.append([field.clone() for field in batch])
    assert_same(on_cpu(arrived), expected)


def test_a_graph_can_be_captured_while_batches_are_dropped(case, photos):
    iterator = iter(make(DataLoader, case, photos, pin_memory=True))
    batch, total, graph = next(iterator), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del batch
        total += 1
    graph.replay()
    assert total.item() == 1
    assert next(iterator)[0].is_pinned()
