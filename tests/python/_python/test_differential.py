"""Random arguments, sample structures and datasets, on the python path against stock."""

import collections
import dataclasses
import random

import numpy as np
import pytest
import torch
from torch.utils import data

from parity import compare, drain

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    content: object


LEAVES = [
    lambda i: torch.rand(3),
    lambda i: torch.randn(90, 100),
    lambda i: torch.randint(9, (4, 300, 30), dtype=torch.int16).permute(2, 0, 1),
    lambda i: torch.rand(2, 3).bfloat16(),
    lambda i: torch.rand(5000, 8)[:, 2],
    lambda i: torch.rand(1 + i % 3),
    lambda i: torch.rand(3000 * (1 + i)),
    lambda i: torch.empty(0, 2),
    lambda i: np.random.rand(2, 2),
    lambda i: np.random.rand(120, 100).T,
    lambda i: np.float32(np.random.rand()),
    lambda i: random.random(),
    lambda i: random.randrange(100),
    lambda i: str(random.random()) * random.choice([1, 3000]),
    lambda i: random.randbytes(4),
    lambda i: (
        ((info := data.get_worker_info()) and (info.id, info.num_workers, info.seed % 99)) or 0
    ),
]


def random_structure(rng, depth=0):
    if depth == 2 or rng.random() < 0.3:
        return rng.choice(LEAVES)
    parts = [random_structure(rng, depth + 1) for _ in range(rng.randint(2, 3))]
    build = rng.choice(
        [
            tuple,
            list,
            lambda items: dict(zip("abc", items, strict=False)),
            lambda items: collections.OrderedDict(enumerate(items)),
            lambda items: Pair(*items[:2]),
        ]
    )
    return lambda i: build([part(i) for part in parts])


class Samples:
    def __init__(self, make, length, bad):
        self.make, self.length, self.bad, self.calls = make, length, bad, 0

    def sample(self, index):
        self.calls += 1
        if index == self.bad:
            raise KeyError(index)
        return self.make(int(index)), self.calls


class Mapped(Samples, data.Dataset):
    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.sample(index)


class Batched(Mapped):
    def __getitems__(self, indices):
        return [self.sample(index) for index in reversed(indices)]


class Streamed(Samples, data.IterableDataset):
    def __iter__(self):
        return map(self.sample, range(self.length))


class Sharded(Streamed):
    def __iter__(self):
        info = data.get_worker_info()
        first, step = (info.id, info.num_workers) if info else (0, 1)
        return map(self.sample, range(first, self.length, step))


def reseed(worker_id):
    torch.manual_seed(np.random.randint(99) + worker_id)
    data.get_worker_info().dataset.calls = 100 * worker_id


COLLATE_FUNCTIONS = [
    None,
    None,
    lambda batch: batch,
    lambda batch: Box([data.default_collate([batch]), torch.rand(1), np.random.rand()]),
]


@pytest.mark.parametrize("seed", range(120))
def test_a_random_loader_equals_stock(seed):
    rng = random.Random(seed)
    cls = rng.choice([Mapped, Mapped, Batched, Streamed, Sharded])
    length = rng.randint(1, 14)
    recipe = random_structure(rng), length, rng.choice([None, None, length // 2])
    workers = rng.choice([0, 1, 2, 3])
    arguments = {
        "batch_size": rng.choice([None, 1, 2, 5]),
        "num_workers": workers,
        "collate_fn": rng.choice(COLLATE_FUNCTIONS),
        "generator": rng.choice([None, torch.Generator().manual_seed(seed)]),
    }
    arguments["drop_last"] = arguments["batch_size"] is not None and rng.random() < 0.3
    arguments["shuffle"] = issubclass(cls, Mapped) and rng.random() < 0.7
    if workers:
        arguments["prefetch_factor"] = rng.choice([None, 1, 4])
        arguments["persistent_workers"] = rng.random() < 0.5
        arguments["worker_init_fn"] = rng.choice([None, reseed])
        arguments["timeout"] = rng.choice([0, 60])
    limits = [rng.choice([None, None, 1]) for _ in range(2)]

    def program(loader):
        return [drain(loader, lambda *_: torch.rand(1), limit) for limit in [*limits, None]]

    compare(lambda: cls(*recipe), program, path="python", seed=seed, **arguments)
