"""A loader never makes another thread's random draws repeat, and shares its threads."""

import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

from delivered import Opaque, collate
from parity import assert_same, drain, picture, training_chain
from ringloader import DataLoader
from ringloader._plan.vision import selfcheck


def both_generators():
    flips = v1.RandomChoice([v1.RandomHorizontalFlip(), v1.RandomVerticalFlip()])
    return v1.Compose([flips, training_chain()])


def beside_a_model(load):
    """Returns what `load` returns on another thread, while this one draws as dropout would."""
    draws = []
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(load)
        while not result.done() or len(draws) < 100:
            draws += [*torch.randint(2**62, (4,)).tolist(), random.getrandbits(64)]
            time.sleep(0)
    assert len(set(draws)) == len(draws)
    return result.result()


class Unlucky(data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.002)
        return 1 // (index % 4)


@pytest.mark.parametrize("collate_fn", [None, collate], ids=["native", "hybrid"])
def test_without_workers(photos, collate_fn):
    loader = DataLoader(ImageFolder(photos, both_generators()), 5, collate_fn=collate_fn)
    selfcheck._flaw.cache_clear()  # It draws too.
    assert len(beside_a_model(lambda: [b for _ in range(4) for b in loader])) == 36
    stats = loader.stats()
    assert (stats.native_batches, stats.hybrid_images) == ((0, 180) if collate_fn else (36, 0))


@pytest.mark.filterwarnings("ignore:ringloader skipped")
def test_skipping():
    loader = DataLoader(Opaque(Unlucky()), 4, on_error="skip")
    assert len(beside_a_model(lambda: list(loader))) == loader.stats().skipped == 10


def test_a_shuffle_by_the_global_generator():
    loader = DataLoader(range(50_000), 5000, True, generator=torch.default_generator)
    for epoch in beside_a_model(lambda: [list(loader) for _ in range(5)]):
        assert torch.equal(torch.cat(epoch).sort().values, torch.arange(50_000))


def test_batches_that_are_made_sample_by_sample_keep_the_workers_draws(photos):
    dataset = ImageFolder(photos, both_generators())
    batches = [[n, n + 1, *([99] if n % 2 else [])] for n in range(30)]

    def load(cls):
        return drain(
            cls(dataset, batch_sampler=batches, num_workers=2, generator=torch.Generator())
        )

    assert_same(beside_a_model(lambda: load(DataLoader)), load(data.DataLoader))


def test_resuming(dataset):
    loader = DataLoader(range(300_000), 100, shuffle=True, num_workers=1)
    batches = iter(loader)
    next(batches)
    state, expected = loader.state_dict(), next(batches)

    def resume():
        loader.load_state_dict(state)
        return next(iter(loader))

    assert_same(beside_a_model(lambda: [resume() for _ in range(10)]), [expected] * 10)


def test_two_loaders_on_two_threads_get_different_draws(tmp_path):
    (tmp_path / "a").mkdir()
    picture(300, 300).save(tmp_path / "a" / "0.png")
    dataset, together = ImageFolder(tmp_path, training_chain()), threading.Barrier(2)

    def load(_):
        batches = iter(DataLoader(dataset, 16, sampler=[0] * 160, cache=None))
        return [together.wait() * 0 or next(batches)[0].numpy().tobytes() for _ in range(10)]

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(load, range(2))
    assert len({*first, *second}) == 20


@pytest.mark.parametrize("persistent", [False, True])
def test_idle_loaders_and_kept_iterators_add_no_thread_or_descriptor(own_dataset, persistent):
    def usage():
        for thread in threading.enumerate():
            if thread.name == "ringloader-fallback":
                thread.join(60)
        return [len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd")]

    Image.new("CMYK", (30, 30)).save(own_dataset.samples[0][0], "JPEG")  # Pillow decodes it.
    kept, before = [], None
    for number in range(61):
        for dataset in (data.Subset(own_dataset, range(4)), torch.zeros(4, 50_000)):
            kept.append(iter(DataLoader(dataset, 2, num_workers=1, persistent_workers=persistent)))
            next(kept[-1])
        before = before or usage()
        assert number < 60 or usage()[1] <= before[1] + 2
    assert usage()[0] <= before[0] + 32  # So many may read ahead, for all loaders.
