"""From the second epoch on, the fields of a list's items are gathered from packed copies."""

import numpy as np
import pytest
import torch
from torch.utils import data

from parity import compare, drain, epochs
from ringloader._compat.tensors import EXCHANGE_API
from ringloader._plan.program import packing

pytestmark = [
    pytest.mark.skipif(EXCHANGE_API is None, reason="this torch cannot describe a tensor"),
    pytest.mark.usefixtures("without_scripts"),
]

ITEMS = {
    "pairs": lambda n: (torch.rand(3, 2), n),
    "records": lambda n: {"x": np.full(4, n, np.float16), "y": [n / 2, n % 2 == 0], "z": str(n)},
    "tensors": lambda n: torch.tensor(n, dtype=torch.bfloat16),
}


@pytest.fixture
def packed(monkeypatch):
    """Whether each try to pack a field has worked."""
    results, pack = [], packing._pack

    def noted(*arguments):
        results.append((array := pack(*arguments)) is not None)
        return array

    monkeypatch.setattr(packing, "_pack", noted)
    return results


@pytest.mark.parametrize("item", ITEMS)
@pytest.mark.parametrize("persistent", [False, True])
def test_batches_equal_stocks_also_after_a_change(item, persistent, packed):
    def program(loader):
        before = epochs(3)(loader)
        loader.dataset.dataset[5] = ITEMS[item](77)
        return before, epochs(3)(loader)

    def make():
        return data.Subset([ITEMS[item](n) for n in range(20)], range(-10, 10))

    compare(make, program, batch_size=6, shuffle=True, num_workers=1, persistent_workers=persistent)
    assert set(packed) == {True}


@pytest.mark.parametrize("odd", [(torch.zeros(3), 1), (torch.zeros(2), 0.5), (torch.zeros(2),)])
def test_one_odd_item_spoils_only_its_own_batch(odd, packed):
    items = [(torch.rand(2), n) for n in range(19)] + [odd]
    compare(items, epochs(3), batch_size=4, num_workers=1, is_partly_native=True)
    assert False in packed


def test_an_index_past_the_end_raises(packed):
    items, sampler = [(torch.rand(2), n) for n in range(8)], [*range(8), *range(9)]
    _, batches = compare(items, drain, sampler=sampler, num_workers=1, is_partly_native=True)
    assert batches[-1] is IndexError
    assert packed == [True, True]


def test_dicts_in_mixed_orders_keep_them(packed):
    items = [{"a": n, "b": -n} if n < 4 else {"b": -n, "a": n} for n in range(8)]

    def program(loader):
        return [[list(batch) for batch in loader] for _ in range(4)]

    _, orders = compare(items, program, batch_size=4, num_workers=1, is_partly_native=True)
    assert orders[-1] == [["a", "b"], ["b", "a"]]
    assert True not in packed
