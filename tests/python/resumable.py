"""Datasets and samplers that keep a place or draw, for the tests of resuming."""

import random

import numpy as np
import torch
from torch.utils import data
from torchvision import transforms
from torchvision.datasets import CIFAR10

WORKERS = {
    "no workers": {},
    "workers": {"num_workers": 3},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


def draws():
    return torch.rand(()).item(), random.gauss(0, 1), float(np.random.normal())


class Noisy(data.Dataset):
    def __init__(self, length=22, bad=None):
        self.length, self.bad, self.rng, self.loaded = length, bad, np.random.default_rng(5), []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.loaded.append(index)
        if index == self.bad:
            raise KeyError(index)
        return index, *draws(), self.rng.random()


def small_pictures():
    dataset = CIFAR10.__new__(CIFAR10)
    dataset.data = np.random.default_rng(0).integers(0, 256, (200, 32, 32, 3), np.uint8)
    dataset.targets, dataset.target_transform = list(range(200)), None
    choice = transforms.RandomChoice(
        [transforms.RandomCrop(32, 4), transforms.RandomVerticalFlip()]
    )
    dataset.transform = transforms.Compose([choice, transforms.ToTensor()])
    return dataset


class Eager(data.Sampler):
    """It draws in `iter()`, from NumPy and from a generator of its own."""

    def __init__(self):
        self.own = random.Random(3)

    def __iter__(self):
        return iter([self.own.choice([i, 0]) for i in np.random.permutation(22).tolist()])


class Counting(data.Sampler):
    """Its position goes back to 0 at the end, and its order depends on a counter of its own."""

    def __init__(self):
        self.round = self.position = 0

    def __iter__(self):
        for index in random.Random(self.round).sample(range(22), 22)[self.position :]:
            self.position += 1
            yield index
        self.round, self.position = self.round + 1, 0

    def state_dict(self):
        return {"at": (self.round, self.position)}

    def load_state_dict(self, state):
        self.round, self.position = state["at"]


def seeded():
    return torch.Generator().manual_seed(9)


class Stream(data.IterableDataset):
    """Workers get shares of different lengths."""

    def share(self):
        info = data.get_worker_info()
        return range(100 * info.id, 100 * info.id + 6 + 7 * info.id) if info else range(17)

    def __iter__(self):
        share = list(self.share())
        random.shuffle(share)
        return ((item, np.random.random()) for item in share)


class Positioned(Stream):
    """Its count of passes would be lost in a replay."""

    position = passes = 0

    def __iter__(self):
        for item in self.share()[self.position :]:
            self.position += 1
            yield item + 1000 * self.passes, *draws()
        self.position, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"position": np.int64(self.position), "passes": self.passes}

    def load_state_dict(self, state):
        self.position, self.passes = int(state["position"]), state["passes"]
