"""Tests for a real GPU. They need only pytest and the package, so that they can travel."""

import threading

import pytest
import torch

from delivered import CASES, LARGE, make, stocks_batches
from image_files import write_photos
from parity import assert_same
from ringloader import DataLoader

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
pytestmark = pytest.mark.parametrize("case", CASES)

DELAY = 40_000_000  # Cycles: about 20 ms.


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


def on_cpu(batches):
    torch.cuda.synchronize()
    return [[field.cpu() for field in batch] for batch in batches]


@needs_gpu
def test_batches_are_pinned_in_place(case, photos):
    loader = make(DataLoader, case, photos, pin_memory=True)
    batches = list(loader)
    assert all(field.is_pinned() for batch in batches for field in batch)
    assert "in place" in str(loader.explain())
    large = [batch for batch in batches if batch[0].nbytes >= LARGE]
    assert loader._ringloader._resources[1].ring.pinned >= len(large) > 0


@needs_gpu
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


@needs_gpu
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


@needs_gpu
def test_a_graph_can_be_captured_while_batches_are_dropped(case, photos):
    iterator = iter(make(DataLoader, case, photos, pin_memory=True))
    batch, total, graph = next(iterator), torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del batch
        total += 1
    graph.replay()
    assert total.item() == 1
    assert next(iterator)[0].is_pinned()


@needs_gpu
def test_a_graph_can_be_captured_while_another_thread_loads(case, photos):
    iterator, arrived = iter(make(DataLoader, case, photos, pin_memory=True)), []
    arrived.append([field.clone() for field in next(iterator)])
    total, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    thread = threading.Thread(target=lambda: arrived.extend(iterator))
    # In the default mode, stock's own pinning on another thread can break a capture too.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        total += 1
        thread.start()
        thread.join()
    graph.replay()
    assert total.item() == 1
    assert_same(on_cpu(arrived), stocks_batches(case, photos, epochs=1))


def trained_weights(loader, device):
    """Of a model whose kernels are deterministic."""
    model = torch.nn.Linear(3 * 48 * 48, 45)
    for weights in model.parameters():
        weights.data.normal_(0, 0.01, generator=torch.Generator().manual_seed(2))
    optimiser = torch.optim.SGD(model.to(device).parameters(), 0.01)
    torch.manual_seed(0)
    for _ in range(2):
        for batch in loader:
            images, labels = (field.to(device, non_blocking=True) for field in batch)
            wanted = torch.nn.functional.one_hot(labels, 45)
            (model(images.flatten(1)).tanh() - wanted).square().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
    assert model.weight.isfinite().all()
    return [weights.detach().cpu() for weights in model.parameters()]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_training_reaches_stocks_weights(case, photos, device):
    pins = device == "cuda"
    stock = make(torch.utils.data.DataLoader, case, photos, pin_memory=pins)
    expected = trained_weights(stock, device)
    for options in ({"pin_memory": pins}, {"device": device}):
        assert_same(trained_weights(make(DataLoader, case, photos, **options), device), expected)
