"""`device=`, against a stand-in for the driver."""

import collections
import dataclasses
import os
import pickle
import time

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.utils import data
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import ringloader
from delivered import CASES, Opaque, make, stocks_batches, table
from parity import assert_same, compare, drain, epochs, training_chain
from ringloader import DataLoader
from ringloader._runtime.delivery import pinning


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("driver_is_old", [False, True])
def test_batches_come_by_a_side_stream_that_the_trainers_follows(
    gpu, case, photos, driver_is_old, monkeypatch
):
    expected, arrived = stocks_batches(case, photos), []
    if driver_is_old:
        monkeypatch.setattr(pinning, "DRIVER", "libm.so.6")
    loader = make(DataLoader, case, photos, device="cuda")
    for _ in range(2):
        for batch in loader:
            for field in batch:
                assert field.sent.from_pinned
                assert field.sent.stream is not gpu.trainers_stream
                assert gpu.is_safe_to_use(field)
            arrived.append(batch)
    gpu.catch_up()
    assert_same(arrived, expected)
    assert len(gpu.sent) == 2 * len(expected)
    assert "by a side stream" in str(loader.explain())


@pytest.mark.parametrize("case", ["files", "tensors", "hybrid", "python"])
def test_the_next_batch_is_copied_ahead_and_not_waited_for(gpu, case, photos):
    loader, ahead = make(DataLoader, case, photos, device="cuda"), set()
    for _ in range(20):  # Whether the next batch is ready in time depends on the machine.
        for number, _batch in enumerate(loader, loader.stats().batches + 1):
            assert gpu.trainers_stream.copies == 2 * number
            ahead.add(len(gpu.sent) // 2 - number)
            time.sleep(0.01)
        if 1 in ahead:
            break
    assert ahead == {0, 1}


def _ending(dtype, *rest):
    normalize = v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.7])
    floats = [v2.ToDtype(dtype, scale=True), normalize] if dtype.is_floating_point else []
    return v2.Compose([v2.RandomResizedCrop(20), v2.ToImage(), *floats, *rest])


@pytest.mark.parametrize(
    ("chains", "sent"),
    [
        ([_ending(torch.float32)], torch.uint8),
        ([_ending(torch.bfloat16)], torch.uint8),
        ([_ending(torch.float64)] * 2, torch.uint8),
        ([v2.Compose([v2.Grayscale(), v2.Resize((9, 9)), v2.PILToTensor()])], torch.uint8),
        ([_ending(torch.float32, v2.RandomErasing(1, value=[1, 2, 3]))], torch.int16),
        ([_ending(torch.float16, v2.RandomErasing(1))], torch.float16),
        ([_ending(torch.float32), training_chain(20)], torch.float32),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_images_travel_as_bytes_and_get_their_values_there(gpu, photos, chains, sent, workers):
    dataset = data.ConcatDataset([ImageFolder(photos, chain) for chain in chains])
    program = epochs(1, between=lambda *_: gpu.catch_up())
    compare(dataset, program, ours={"device": "cuda"}, batch_size=16, num_workers=workers)
    assert {tensor.dtype for tensor in gpu.sent if tensor.ndim == 4} == {sent}


class Watched(data.Sampler):
    """Draws from the global generator as it is pulled."""

    def __iter__(self):
        return (int(torch.randint(46, ())) for _ in range(60))


@pytest.mark.parametrize("path", ["native", "python"])
@pytest.mark.parametrize("persistent", [False, True])
def test_looking_ahead_moves_no_draw_and_no_error(gpu, path, persistent):
    def step(loader, number):
        time.sleep(0.002)
        gpu.catch_up()
        torch.rand(number)

    def program(loader):
        return [drain(loader, step, limit=3), *epochs(between=step)(loader)]

    dataset = table() if path == "native" else Opaque(table())
    options = {"batch_size": 4, "num_workers": 2, "persistent_workers": persistent}
    _, events = compare(
        lambda: dataset, program, path=path, ours={"device": "cuda"}, sampler=Watched(), **options
    )
    assert IndexError in events[1] + events[2]


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Record:
    value: torch.Tensor
    name: str


class Movable:
    def __init__(self, value):
        self.value = value

    def to(self, device):
        return Movable(self.value.to(device))


def everything(samples):
    one = torch.ones(2)
    return {
        "tuple": (one, "text", 3),
        "named": Point(one, [one]),
        "record": Record(one, "name"),
        "ordered": collections.OrderedDict(one=one),
        "movable": Movable(one),
        "packed": pack_sequence([one]),
    }


def test_every_tensor_moves_and_containers_keep_their_type():
    (batch,) = DataLoader([0], collate_fn=everything, device="meta")
    assert [type(part) for part in batch.values()] == [type(p) for p in everything(()).values()]
    tensors = batch["tuple"][0], batch["named"].y[0], batch["record"].value, batch["ordered"]["one"]
    assert all(tensor.is_meta for tensor in (*tensors, batch["movable"].value))
    assert batch["tuple"][1:] == ("text", 3)
    assert batch["packed"].data.is_meta
    assert batch["packed"].batch_sizes.is_cpu


def test_an_object_moves_itself_on_the_trainers_stream(gpu):
    (batch,) = DataLoader(
        [0], collate_fn=lambda _: [Movable(torch.ones(2)), torch.ones(2)], device="cuda"
    )
    assert batch[0].value.sent.stream is gpu.trainers_stream
    assert batch[1].sent.stream is not gpu.trainers_stream
    assert gpu.is_safe_to_use(batch[1])


class OnlyPinnable:
    def __init__(self, samples):
        self.value = torch.ones(2)

    def pin_memory(self):
        self.value = self.value.pin_memory()
        return self


def test_an_object_that_cannot_move_is_pinned_with_a_warning(gpu):
    with pytest.warns(RuntimeWarning, match="OnlyPinnable has no `to` method"):
        (batch,) = DataLoader([0], collate_fn=OnlyPinnable, device="cuda")
    assert batch.value.is_pinned()


def test_no_batch_is_delivered_or_lost_during_a_capture(gpu):
    iterator = iter(DataLoader(table(), 3, num_workers=1, device="cuda"))
    next(iterator)
    gpu.capture(True)
    with pytest.raises(RuntimeError, match="while a CUDA graph is being captured"):
        next(iterator)
    gpu.capture(False)
    assert len(list(iterator)) == 14


def test_inference_mode_does_not_reach_the_next_batch(gpu):
    iterator = iter(DataLoader(table(), 3, num_workers=1, device="cuda"))
    with torch.inference_mode():
        next(iterator)
    assert not next(iterator)[0].is_inference()


def test_a_death_that_looking_ahead_meets_is_raised_without_waiting(gpu):
    class Dying(Opaque):
        def __getitem__(self, index):
            return os._exit(3) if index == 2 else super().__getitem__(index)

    iterator = iter(DataLoader(Dying(table()), num_workers=1, timeout=3600, device="cuda"))
    next(iterator)
    iterator._workers[0].join()
    next(iterator)
    with pytest.raises(RuntimeError, match="exited unexpectedly, with status 3"):
        next(iterator)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_cpu_as_device_changes_nothing(dataset, workers):
    compare(dataset, ours={"device": "cpu"}, batch_size=8, num_workers=workers)


def test_a_bad_device_is_named(dataset):
    with pytest.raises(ValueError, match=r"device should be one such as .* but got 'gpu'"):
        DataLoader(dataset, device="gpu")
    with pytest.raises(TypeError, match=r"device should be one such as .* but got 1\.5"):
        DataLoader(dataset, device=1.5)
    with pytest.raises(RuntimeError, match='device="cuda:99" was given, but torch finds'):
        iter(DataLoader(dataset, device="cuda:99"))


def test_the_device_survives_conversion_and_pickling_and_can_change(dataset):
    loader = ringloader.convert(data.DataLoader(dataset, 9), device="meta")
    assert next(iter(pickle.loads(pickle.dumps(loader))))[0].is_meta
    loader.device = None
    assert next(iter(loader))[0].is_cpu


def test_a_device_attribute_of_the_users_own_is_left_alone(dataset):
    class Tagged(DataLoader):
        def __init__(self, dataset):
            self.device = "meta"
            super().__init__(dataset, 9)

    loader = Tagged(dataset)
    assert next(iter(loader))[0].is_cpu
    assert loader.device == "meta"
