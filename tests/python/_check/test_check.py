"""`ringloader.check()`."""

import dataclasses
import os
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import ringloader
from parity import assert_same, drain
from ringloader._plan.program.collation import Collation

TABLE = data.TensorDataset(torch.arange(40.0).view(20, 2), torch.arange(20))


def check(loader, **options):
    return ringloader.check(loader, seconds=0.01, **options)


@dataclasses.dataclass
class Made(data.Dataset):
    make: object

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return self.make(index)


@pytest.mark.parametrize("cls", [data.DataLoader, ringloader.DataLoader])
@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({}, "native"),
        ({"num_workers": 2, "persistent_workers": True}, "native"),
        ({"num_workers": 1, "collate_fn": list}, "hybrid"),
    ],
)
def test_it_gives_the_path_and_the_ratio_and_leaves_no_trace(dataset, cls, options, path):
    def epoch(is_checked):
        torch.manual_seed(0)
        loader = cls(dataset, 8, True, generator=torch.Generator().manual_seed(1), **options)
        results.append(is_checked and check(loader, batches=3))
        return drain(loader)

    results = []
    assert_same(epoch(True), epoch(False))
    result = results[0]
    assert (result.verdict, result.explanation.path) == ("equal", path)
    assert result.ratio == result.speed / result.stock_speed
    assert "the first 3 batches are stock's, bit for bit" in str(result)


def one_bit(fields):
    fields[0].view(torch.int32)[-1, -1] ^= 1


@pytest.mark.parametrize(
    ("spoil", "finding"),
    [
        (one_bit, "batches[0][0] has other values"),
        (lambda fields: fields.append(fields.pop().int()), "[1] is a Tensor of torch.int32"),
        (lambda fields: fields.insert(0, fields.pop(0).T.contiguous().T), "strides (1, 4)"),
        (lambda fields: fields.pop(), "batches[0] is a list of 1, and not a list of 2"),
        (lambda fields: torch.rand(1), "the global generators[0] has other values"),
        (lambda fields: {}["key"], "batches[0] is a raised KeyError"),
    ],
)
def test_a_planted_difference_is_reported(monkeypatch, spoil, finding):
    def arrange(self, fields):
        spoil(fields)
        return fields

    monkeypatch.setattr(Collation, "arrange", arrange)
    result = check(data.DataLoader(TABLE, 4))
    assert result.verdict == "different"
    assert finding in result.finding


def test_a_stock_that_is_not_repeatable_is_no_difference():
    result = check(data.DataLoader(Made(lambda i: {"index": i, "noise": os.urandom(8)}), 2))
    assert result.verdict == "unknown"
    assert "stock itself is not repeatable" in result.finding
    assert "batches[0]['noise'][0]" in result.finding


def test_a_generator_of_the_datasets_own_is_put_back():
    dataset = Made(lambda _, generator=np.random.default_rng(): generator.random())  # noqa: B008
    assert check(data.DataLoader(dataset, 2)).verdict == "equal"


def test_a_buffer_that_is_filled_again_and_an_object_of_the_users_are_compared():
    buffer = torch.zeros(2)
    dataset = Made(lambda i: Made([buffer.fill_(i), np.array([None, i])]))
    assert check(data.DataLoader(dataset, None)).verdict == "equal"


@pytest.mark.parametrize(
    ("dataset", "finding"),
    [
        (Made(lambda _: threading.Lock()), "whose contents cannot be read"),
        (Made(lambda _: 1 / 0), "stock raises ZeroDivisionError"),
        ([], "it is empty"),
    ],
)
def test_what_has_not_been_compared_is_not_called_equal(dataset, finding):
    result = check(data.DataLoader(dataset, None))
    assert (result.verdict, finding in result.finding) == ("unknown", True)


def test_an_error_that_only_we_raise_is_found_also_behind_the_first_batches(monkeypatch):
    def arrange(self, fields):
        return fields if fields[1] < 3 else 1 / 0

    monkeypatch.setattr(Collation, "arrange", arrange)
    result = check(data.DataLoader(TABLE), batches=1)
    assert result.verdict == "different"
    assert "batches[3] is a raised ZeroDivisionError" in result.finding


def test_a_state_dict_that_raises_does_no_harm():
    class Stateless(Made):
        def state_dict(self):
            raise NotImplementedError

        load_state_dict = state_dict

    assert check(data.DataLoader(Stateless(int))).verdict == "equal"


def test_a_bad_argument_is_named():
    with pytest.raises(TypeError, match="loader should be a DataLoader"):
        check([1])
    with pytest.raises(ValueError, match="batches"):
        check(data.DataLoader(TABLE), batches=0)
