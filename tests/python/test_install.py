"""`install()` and `convert()`."""

import copy
import pickle

import pytest
import torch
from torch.utils import data

import ringloader
from parity import assert_same, drain


class Doubling(data.DataLoader):
    def __iter__(self):
        return (2 * batch for batch in super().__iter__())


class OwnIterator(data.DataLoader):
    def _get_iterator(self):
        return iter([1])


def seeded(loader):
    torch.manual_seed(0)
    return drain(loader)


@pytest.mark.parametrize("cls", [data.DataLoader, Doubling])
def test_install_reaches_loaders_that_exist_and_uninstall_undoes_it(cls):
    members = dict(vars(data.DataLoader))
    loader = cls(torch.rand(9), 2, shuffle=True, num_workers=1)
    loader.on_error = loader.num_threads = "the user's own"
    expected = seeded(loader)
    ringloader.install()
    ringloader.install()
    try:
        assert_same(seeded(loader), expected)
        assert (loader.explain().path, loader.stats().native_batches) == ("native", 5)
        assert list(OwnIterator([])) == [1]
    finally:
        ringloader.uninstall()
    ringloader.uninstall()
    assert dict(vars(data.DataLoader)) == members
    assert type(iter(data.DataLoader([]))).__module__.startswith("torch.")


@pytest.mark.parametrize("cls", [data.DataLoader, Doubling, ringloader.DataLoader])
def test_convert_keeps_the_arguments_and_the_behaviour(cls):
    loader = cls(torch.rand(9), 2, shuffle=True, drop_last=True, num_workers=2)
    before = dict(vars(loader))
    converted = ringloader.convert(loader, num_threads=3)
    assert vars(loader).keys() == before.keys()
    assert isinstance(converted, cls)
    assert isinstance(converted, ringloader.DataLoader)
    for twin in (converted, copy.deepcopy(converted), pickle.loads(pickle.dumps(converted))):
        assert_same(seeded(twin), seeded(loader))
        assert (twin.num_threads, twin.on_error, twin.stats().native_batches) == (3, "raise", 4)


def test_what_cannot_be_converted_is_named():
    with pytest.raises(TypeError, match="got a list"):
        ringloader.convert([])
    with pytest.raises(TypeError, match="OwnIterator makes its own"):
        ringloader.convert(OwnIterator([]))
    with pytest.raises(ValueError, match="on_error"):
        ringloader.convert(data.DataLoader([]), on_error="ignore")
