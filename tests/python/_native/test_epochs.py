"""Whole epochs equal stock's, and leave the generators as stock leaves them."""

import itertools
import random
import threading

import numpy as np
import pytest
import torch
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from parity import compare, drain, epochs, training_chain
from ringloader import DataLoader

WORKERS = [(0, False), *itertools.product((1, 3, 10), (False, True))]


def seed_from_base(worker_id):
    seed = torch.initial_seed() % 2**32
    np.random.seed(seed)
    random.seed(seed)


def reseed_torch(worker_id):
    info = data.get_worker_info()
    torch.manual_seed(np.random.randint(2**31) + random.getrandbits(30) + info.seed % 7 + worker_id)
    torch.rand(info.num_workers)


def model_draws(loader, step):
    torch.randn(step)


@pytest.mark.parametrize(("workers", "persistent"), WORKERS)
@pytest.mark.parametrize("with_generator", [False, True])
def test_epochs_equal_stock_while_the_model_draws(dataset, workers, persistent, with_generator):
    loader, _ = compare(
        dataset,
        epochs(3, between=model_draws),
        batch_size=2,
        shuffle=True,
        num_workers=workers,
        persistent_workers=persistent,
        generator=torch.Generator().manual_seed(5) if with_generator else None,
    )
    assert loader.stats().native_batches == 3 * 23
    assert loader.stats().fallback_files == 0


@pytest.mark.parametrize(("workers", "persistent"), WORKERS)
def test_a_seeding_worker_init_fn_stays_native(dataset, workers, persistent):
    options = {"num_workers": workers, "persistent_workers": persistent}
    compare(dataset, batch_size=4, shuffle=True, worker_init_fn=reseed_torch, **options)


def test_the_recipe_from_the_reproducibility_notes(dataset):
    generator = torch.Generator().manual_seed(0)
    compare(
        dataset, batch_size=4, num_workers=2, worker_init_fn=seed_from_base, generator=generator
    )


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("workers", [0, 3])
def test_the_thread_count_changes_nothing(dataset, threads, workers):
    compare(dataset, batch_size=7, shuffle=True, num_workers=workers, ours={"num_threads": threads})


@pytest.mark.parametrize(("workers", "persistent"), WORKERS[:5])
def test_epochs_after_an_early_break(dataset, workers, persistent):
    compare(
        dataset,
        lambda loader: [drain(loader, limit=limit) for limit in (2, 0, None, 14, None)],
        batch_size=3,
        shuffle=True,
        num_workers=workers,
        persistent_workers=persistent,
        generator=torch.Generator().manual_seed(1),
    )


@pytest.mark.parametrize("workers", [0, 2])
def test_two_live_iterators(dataset, workers):
    def interleave(loader):
        return list(zip(iter(loader), iter(loader), strict=True))

    compare(dataset, interleave, batch_size=5, shuffle=True, num_workers=workers)


@pytest.mark.parametrize(
    "options",
    [
        {"drop_last": True},
        {"prefetch_factor": 1},
        {"prefetch_factor": 5, "timeout": 60},
        {"multiprocessing_context": "spawn", "persistent_workers": True},
    ],
    ids=str,
)
def test_other_arguments(dataset, options):
    compare(dataset, batch_size=4, shuffle=True, num_workers=2, **options)


class EagerFeedbackSampler:
    """Draws from the global generator when it is started, and again for each batch."""

    def __iter__(self):
        first = torch.randint(45, (1,)).item()
        return ([first, *torch.randint(45, (3,)).tolist()] for _ in range(9))


class EndlessSampler:
    def __iter__(self):
        return itertools.cycle(range(45))


SAMPLERS = {
    "weighted": {"sampler": data.WeightedRandomSampler(range(1, 46), 20), "batch_size": 4},
    "replacement": {"sampler": data.RandomSampler(range(45), True, 50), "batch_size": 8},
    "tensor indices": {"sampler": data.SubsetRandomSampler(torch.arange(9, 30)), "batch_size": 4},
    "numpy indices": {"sampler": np.arange(40, 3, -2), "batch_size": 4},
    "negative indices": {"sampler": [-1, -45, 0, 44], "batch_size": 2},
    "endless": {"sampler": EndlessSampler(), "batch_size": 8},
    "eager batches": {"batch_sampler": EagerFeedbackSampler()},
    "uneven batches": {"batch_sampler": [[1], (2, 2, 2), range(30), torch.tensor([4, 3])]},
    "bad indices": {"batch_sampler": [[1, 2], [3, 45], [4], [5, "a"], [], [6, 1.0], [True], [7]]},
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("workers", [0, 2])
def test_any_sampler(dataset, name, workers):
    compare(dataset, epochs(between=model_draws, limit=12), num_workers=workers, **SAMPLERS[name])


@pytest.mark.parametrize("rank", [0, 1])
def test_distributed_sampler(dataset, rank):
    def program(loader):
        return [loader.sampler.set_epoch(epoch) or drain(loader) for epoch in range(3)]

    sampler = data.DistributedSampler(dataset, num_replicas=2, rank=rank)
    compare(dataset, program, sampler=sampler, batch_size=4, num_workers=2)


def wrapped(dataset, other):
    split = data.random_split(dataset, [30, 15], torch.Generator().manual_seed(0))
    both = data.ConcatDataset([dataset, other])
    return {
        "random_split": split[0],
        "range": data.Subset(dataset, range(5, 40, 3)),
        "tensor of array": data.Subset(
            data.Subset(dataset, np.arange(40)), torch.tensor([3, -1, 8])
        ),
        "out of range": data.Subset(data.Subset(dataset, [1, 2, 99, 4, 5]), [0, 1, 2, 3, 7, 4]),
        "two transforms": both,
        "nested": data.ConcatDataset([split[1], data.Subset(both, [0, 50, -1, 89, -90]), both]),
    }


@pytest.mark.parametrize(
    "name", ["random_split", "range", "tensor of array", "out of range", "two transforms", "nested"]
)
@pytest.mark.parametrize("workers", [0, 2])
def test_subsets_and_concatenations(dataset, photos, name, workers):
    other = ImageFolder(photos, v1.Compose([v1.Resize(20), v1.CenterCrop(16), v1.ToTensor()]))
    compare(wrapped(dataset, other)[name], batch_size=2, shuffle=True, num_workers=workers)


@pytest.mark.parametrize("target", [0.5, "cat", True, np.int64(3), np.float32(2)], ids=repr)
def test_targets_collate_as_under_stock(dataset, target):
    dataset.samples = [(path, target) for path, _ in dataset.samples]
    compare(dataset, batch_size=8, num_workers=1)


CHANGES = {
    "transform": lambda dataset: setattr(dataset, "transform", training_chain(12)),
    "size": lambda dataset: setattr(dataset.transform.transforms[0], "size", (9, 9)),
    "step": lambda dataset: dataset.transform.transforms.insert(1, v1.RandomVerticalFlip()),
    "mean": lambda dataset: dataset.transform.transforms[-1].mean.__setitem__(0, 0.1),
    "order": lambda dataset: dataset.samples.reverse(),
    "labels": lambda dataset: setattr(dataset, "samples", [(p, 7) for p, _ in dataset.samples]),
    "growth": lambda dataset: dataset.samples.extend(dataset.samples[:9]),
    "lambda": lambda dataset: dataset.transform.transforms.append(lambda x: -x),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_change_in_mid_epoch_is_seen_when_stock_sees_it(dataset, change, workers, persistent):
    def change_once(loader, step):
        if step == 2:
            CHANGES[change](loader.dataset)

    compare(
        dataset,
        lambda loader: [drain(loader, change_once), drain(loader)],
        is_partly_native=change == "lambda",
        batch_size=4,
        num_workers=workers,
        persistent_workers=persistent,
    )


def test_workers_keep_their_working_directory(photos, tmp_path, monkeypatch):
    def program(loader):
        monkeypatch.chdir(photos)
        return drain(loader, lambda *_: monkeypatch.chdir(tmp_path))

    monkeypatch.chdir(photos)
    _, batches = compare(ImageFolder(".", training_chain()), program, batch_size=2, num_workers=1)
    assert all(isinstance(batch, list) for batch in batches)


@pytest.mark.parametrize("workers", [0, 10])
@pytest.mark.parametrize("validating", [False, True])
@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
def test_real_photographs(real_data, workers, validating):
    chain = training_chain(224)
    if validating:
        chain.transforms[:2] = [v1.Resize(256), v1.CenterCrop(224)]
    loader, _ = compare(
        ImageFolder(real_data / "imagenet-250", chain),
        batch_size=64,
        shuffle=True,
        num_workers=workers,
        pin_memory=True,
    )
    assert loader.stats().fallback_files == 0


def test_workers_do_not_see_a_default_device_that_is_set_later(dataset):
    iterator = iter(DataLoader(dataset, 4, num_workers=1))
    with torch.device("meta"):
        assert [field.device.type for field in next(iterator)] == ["cpu", "cpu"]


def test_persistent_workers_that_were_shut_down_raise(dataset):
    loader = DataLoader(dataset, 4, num_workers=2, persistent_workers=True)
    iter(loader)._shutdown_workers()
    with pytest.raises(ValueError, match="shut down"):
        iter(loader)


def test_a_transform_may_carry_what_cannot_be_copied(photos):
    def make():
        dataset = ImageFolder(photos, training_chain())
        dataset.transform.lock = threading.Lock()
        return dataset

    compare(make, batch_sampler=[[0, 1], [45], [2]], num_workers=1)
