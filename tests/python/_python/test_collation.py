"""`default_collate` on the python path, where small samples are stacked natively."""

import collections
import os

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.utils import data
from torchvision import tv_tensors

from parity import assert_same, compare
from ringloader import DataLoader
from ringloader._compat.loader import collate
from ringloader._python import caller, collation
from ringloader._python.collation import Collation

Pair = collections.namedtuple("Pair", "left right")


def interleaved(number):
    return torch.arange(61.0 * 53 * 3).view(61, 53, 3).permute(2, 0, 1) + number


LEAVES = [
    lambda i: i,
    lambda i: i << 62,
    lambda i: i / 3,
    lambda i: i > 1,
    lambda i: i if i else 0.5,
    lambda i: i if i else True,
    str,
    lambda i: None,
    lambda i: bytes(i),
    *(np.float16, np.float32, np.float64, np.int8, np.uint16, np.uint64, np.bool_, np.complex64),
    lambda i: np.array(i),
    lambda i: np.full((2, 3), i, np.uint8).T,
    lambda i: np.arange(4.0)[::-1] + 0 if i else np.arange(4.0)[::-1],
    lambda i: np.full(3, i, ">f4"),
    lambda i: np.full(2, i, np.float32 if i else np.float64),
    lambda i: np.zeros(i),
    lambda i: np.zeros(0),
    lambda i: np.array(["a"]),
    lambda i: np.full(9000, i),
    torch.tensor,
    lambda i: torch.arange(24.0).view(2, 3, 4).permute(2, 0, 1) + i,
    lambda i: torch.full((2, 3, 2, 2), i).contiguous(memory_format=torch.channels_last),
    lambda i: torch.full((2,), i, dtype=torch.bfloat16),
    lambda i: torch.ones(2, requires_grad=i == 1),
    lambda i: torch.ones(2) if i else np.ones(2, np.float32),
    lambda i: torch.full((1,), i * 1j).conj().imag,
    lambda i: torch.ones(2).to_sparse(),
    lambda i: torch.nn.Parameter(torch.ones(2), False),
    lambda i: torch.full((9000,), i / 2),
    lambda i: [0] * i,
    lambda i: np.zeros(1, "u1,f4")["f1"],
    lambda i: np.uint16(0x7D01 + i).view(np.float16),
    lambda i: np.uint32(0x7F800001 + i).view(np.float32),
    interleaved,
    lambda i: interleaved(i).contiguous() if i == 1 else interleaved(i),
    lambda i: tv_tensors.Image(interleaved(i)),
    lambda i: tv_tensors.Image(interleaved(i)) if i else interleaved(i),
]
CONTAINERS = [
    tuple,
    list,
    lambda fields: dict(enumerate(fields)),
    lambda fields: collections.OrderedDict(enumerate(fields)),
    lambda fields: Pair(fields[0], fields[-1]),
]


@pytest.fixture(autouse=True)
def _without_earlier_refusals():
    collation._proof.refusal = None
    assert collation.is_unchanged()


def joined(container, makers):
    return lambda i: container([make(i) for make in makers])


MAKERS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.builds(
        joined, st.sampled_from(CONTAINERS), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=4,
)


def outcome(function, samples):
    try:
        return function(samples)
    except Exception as error:
        return type(error), str(error)


def assert_collates_as_torch(make, count, smallest):
    samples = [make(i) for i in range(count)]
    ours = Collation(torch.UntypedStorage, smallest)
    assert_same(outcome(ours, samples), outcome(data.default_collate, samples))


@pytest.mark.parametrize("smallest", [1, 1 << 20])
def test_each_kind_of_field_gives_torchs_batch_or_its_error(smallest):
    for make in LEAVES:
        assert_collates_as_torch(make, 1, smallest)
        assert_collates_as_torch(make, 3, smallest)


def test_images_stay_images_where_the_user_has_asked_for_that():
    with tv_tensors.set_return_type("TVTensor"):
        assert_collates_as_torch(lambda i: tv_tensors.Image(interleaved(i)), 2, 1)


@settings(max_examples=200)
@given(MAKERS, st.integers(1, 4), st.sampled_from([1, 1 << 20]))
def test_nested_samples_give_torchs_batch_or_its_error(make, count, smallest):
    assert_collates_as_torch(make, count, smallest)


class Rows(data.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):  # The tracer gives up on it.
        return os.getpid() and {"x": np.full(3, index), "y": (index, index / 3, torch.rand(2))}


@pytest.mark.parametrize("workers", [0, 1])
def test_small_samples_do_not_reach_torch_and_the_batch_can_grow(monkeypatch, workers):
    monkeypatch.setattr(Collation, "_by_torch", lambda *_: "by torch")
    _, batches = compare(Rows(), path="python", batch_size=3, num_workers=workers)
    assert workers or batches[0][0]["x"].untyped_storage().resizable()


def test_an_iterator_that_a_worker_inherits_makes_large_batches(monkeypatch):
    class Outer(data.IterableDataset):
        def __init__(self):
            self.inner = iter(DataLoader(Rows(), 3))

        def __iter__(self):
            return (batch["x"] for batch in self.inner)

    monkeypatch.setattr(caller, "_SMALLEST_IN_RING", 1)
    batches = [*data.DataLoader(Outer(), None, num_workers=1)]
    assert torch.cat(batches)[:, 0].tolist() == [*range(7)]


@pytest.mark.parametrize("rule", [(float, collate.collate_int_fn), (tuple, collate.collate_str_fn)])
@pytest.mark.parametrize("dataset", [Rows(), [(i, i / 3) for i in range(7)]])
def test_a_rule_of_torchs_for_another_type_is_followed(monkeypatch, dataset, rule):
    compare(dataset, path="python" if type(dataset) is Rows else "native", batch_size=3)
    monkeypatch.setitem(collate.default_collate_fn_map, *rule)
    compare(dataset, path="python", batch_size=3)


@pytest.mark.parametrize("make", [data.TensorDataset, list])
def test_a_batch_keeps_its_tangent(make):
    plain = DataLoader(make(torch.rand(6, 3)), 2)
    with forward_ad.dual_level():
        dataset = make(forward_ad.make_dual(torch.rand(6, 3), torch.rand(6, 3)))
        ours, theirs = (
            [[*forward_ad.unpack_dual(batch if make is list else batch[0])] for batch in loader]
            for loader in (DataLoader(dataset, 2), data.DataLoader(dataset, 2))
        )
        assert "forward-mode" in str(plain.explain())
    assert theirs[0][1] is not None
    assert_same(ours, theirs)
    assert plain.explain().path == "native"
