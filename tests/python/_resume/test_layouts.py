"""Resuming with other ranks, workers or batches."""

import itertools
import json
import random
import subprocess
import sys
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

import ringloader
from image_files import encoded
from parity import assert_same, drain, training_chain
from places import TESTS
from resumable import Counting, Noisy, Positioned, seeded
from ringloader import DataLoader
from ringloader._storage import shares
from ringloader.datasets import TarShards
from servers import free_port
from tar_files import archive

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COUNTS = [31, 4, 0, 42, 20]
LENGTH = sum(COUNTS)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("shards"), itertools.count()
    for shard, count in enumerate(COUNTS):
        pairs = (
            [(f"{n}.jpg", encoded("JPEG", size=(8, 8))), (f"{n}.cls", b"%d" % n)]
            for n in itertools.islice(numbers, count)
        )
        (folder / f"{shard}.tar").write_bytes(archive(itertools.chain(*pairs)))
    return str(folder / "{0..4}.tar")


def by_sampler(kind):
    def make(shards, rank, ranks, size, workers):
        dataset = data.TensorDataset(torch.arange(LENGTH))
        if ranks == 1 and kind != "distributed":
            generator = seeded() if kind == "own generator" else None
            return DataLoader(
                dataset, size, kind != "in order", num_workers=workers, generator=generator
            )
        sampler = data.DistributedSampler(dataset, ranks, rank, seed=5)
        sampler.set_epoch(3)
        generator = seeded() if kind == "own generator" else None
        return DataLoader(dataset, size, sampler=sampler, num_workers=workers, generator=generator)

    return make


def by_shards(**options):
    def make(shards, rank, ranks, size, workers):
        dataset = TarShards(shards, training_chain(4), rank=rank, world_size=ranks, **options)
        dataset.set_epoch(3)
        return DataLoader(dataset, size, num_workers=workers)

    return make


MAKERS = {
    **{kind: by_sampler(kind) for kind in ("distributed", "shuffled", "own generator", "in order")},
    "shards": by_shards(counts=COUNTS),
    "shuffled shards": by_shards(counts=COUNTS, shuffle=9, seed=2),
    "uncounted shards": by_shards(shuffle=9, seed=2),
}


@pytest.mark.parametrize("kind", MAKERS)
@pytest.mark.parametrize("seed", range(6))
def test_each_sample_comes_once_whatever_the_layouts(shards, monkeypatch, kind, seed):
    """Each layout starts from the first rank's state alone."""
    choose, state, seen, padding = random.Random(seed), None, Counter(), 0
    ranks, size, workers = 1, 3, 2
    for steps in (*choose.choices(range(5), k=4), None):
        if state is not None or seed % 2:
            ranks = choose.choice([ranks, *range(1, 5)])
            size, workers = choose.choice([size, 1, 2, 4]), choose.choice([workers, 0, 3])
        monkeypatch.setenv("WORLD_SIZE", str(ranks))
        counts, states, padding = set(), [], padding + ranks - 1
        for rank in range(ranks):
            monkeypatch.setenv("RANK", str(rank))
            torch.manual_seed(0)
            loader = MAKERS[kind](shards, rank, ranks, size, workers)
            if state is not None:
                loader.load_state_dict(json.loads(state))
            batches = drain(loader, limit=steps)
            assert loader.explain().path == "native"
            seen.update(number for batch in batches for number in batch[-1].tolist())
            counts.add(len(batches))
            states.append(json.dumps(loader.state_dict()))
        assert len(counts) == 1
        state = states[0]
        if steps not in counts:
            break
    assert seen.keys() == set(range(LENGTH))
    assert seen.total() - LENGTH <= (padding if "shards" in kind else ranks - 1)


@pytest.mark.parametrize("kind", ["shuffled", "shuffled shards"])
def test_the_rest_of_an_epoch_resumes_exactly_and_the_next_is_whole(shards, kind):
    drain(first := MAKERS[kind](shards, 0, 1, 4, 2), limit=5)
    whole, part, resumed = (MAKERS[kind](shards, 0, 1, 3, 3) for _ in range(3))
    for loader in (whole, part):
        loader.load_state_dict(first.state_dict())
    expected, begun = drain(whole), drain(part, limit=4)
    resumed.load_state_dict(part.state_dict())
    assert_same(begun + drain(resumed), expected)
    assert sum(len(batch[-1]) for batch in resumed) == LENGTH


@pytest.mark.parametrize(("before", "after"), [(0, 2), (3, 0), (2, 3)])
def test_other_workers_give_the_same_indices_with_any_sampler(before, after):
    def make(workers):
        return DataLoader(Noisy(), 3, sampler=Counting(), num_workers=workers)

    expected = [batch[0] for batch in make(0)]
    drain(loader := make(before), limit=2)
    (resumed := make(after)).load_state_dict(loader.state_dict())
    assert_same([batch[0] for batch in resumed], expected[2:])


@pytest.mark.parametrize(
    "change",
    [{"batch_size": 4}, {"num_workers": 2}, {"dataset": Noisy(9)}, {"generator": None}],
    ids=lambda change: next(iter(change)),
)
def test_a_state_from_between_two_epochs_always_loads(change):
    arguments = {"dataset": Noisy(), "batch_size": 3, "shuffle": True, "generator": seeded()}
    drain(loader := DataLoader(**arguments))
    (resumed := DataLoader(**arguments | change)).load_state_dict(loader.state_dict())
    assert sum(len(batch[0]) for batch in resumed) == len(resumed.dataset)


@pytest.mark.parametrize(
    ("arguments", "change", "words"),
    [
        ({"dataset": Noisy(), "sampler": Counting()}, {"batch_size": 4}, "usual samplers"),
        ({"dataset": Positioned()}, {"num_workers": 1}, "num_workers = 0, which is now 1"),
    ],
)
def test_what_cannot_be_divided_anew_is_refused(arguments, change, words):
    drain(loader := DataLoader(batch_size=3, **arguments), limit=2)
    with pytest.raises(ValueError, match=words):
        DataLoader(**{"batch_size": 3, **arguments, **change}).load_state_dict(loader.state_dict())


@pytest.mark.parametrize(
    "change",
    [{"shuffle": 8}, {"seed": 3}, {"counts": [*COUNTS[:4], 19]}],
    ids=lambda change: next(iter(change)),
)
def test_shards_in_another_order_are_refused(shards, change):
    options = {"counts": COUNTS, "shuffle": 9, "seed": 2}
    drain(loader := by_shards(**options)(shards, 0, 1, 4, 0), limit=2)
    with pytest.raises(ValueError, match=next(iter(change))):
        by_shards(**options | change)(shards, 0, 1, 4, 0).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("kind", ["distributed", "shuffled shards"])
def test_a_rank_that_only_its_arguments_know_loads_the_first_ranks_state(shards, kind):
    drain(first := MAKERS[kind](shards, 0, 2, 4, 0), limit=2)
    (second := MAKERS[kind](shards, 1, 2, 4, 0)).load_state_dict(first.state_dict())
    expected = [batch[-1] for batch in MAKERS[kind](shards, 1, 2, 4, 0)][2:]
    assert_same([batch[-1] for batch in second], expected)


def test_a_state_from_before_the_first_batch_loads_with_other_workers(shards):
    iter(loader := MAKERS["uncounted shards"](shards, 0, 1, 4, 0))
    (resumed := MAKERS["uncounted shards"](shards, 0, 1, 4, 2)).load_state_dict(loader.state_dict())
    assert sorted(torch.cat([labels for _, labels in resumed]).tolist()) == [*range(LENGTH)]


def test_a_batch_sampler_goes_on_with_other_ranks_and_sizes():
    dataset, seen, state = data.TensorDataset(torch.arange(24)), [], None
    for ranks, size, steps in [(2, 3, 2), (1, 2, 1), (1, 4, None)]:
        for rank in reversed(range(ranks)):
            batches = data.BatchSampler(data.DistributedSampler(dataset, ranks, rank), size, False)
            loader = DataLoader(dataset, batch_sampler=batches)
            if state is not None:
                loader.load_state_dict(state)
            seen += [number for (batch,) in drain(loader, limit=steps) for number in batch.tolist()]
        state = loader.state_dict()
    assert sorted(seen) == [*range(24)]


def test_unseeded_shards_of_one_rank_warn(shards):
    drain(loader := by_shards(counts=COUNTS, shuffle=9)(shards, 0, 2, 4, 0), limit=2)
    with pytest.warns(RuntimeWarning, match="Give TarShards a seed"):
        by_shards(counts=COUNTS, shuffle=9)(shards, 0, 3, 4, 0).load_state_dict(loader.state_dict())


@settings(max_examples=200)
@given(st.integers(0, 80), st.integers(0, 70), st.integers(0, 40))
def test_what_a_shuffle_owes_is_known_without_running_it(count, total, length):
    order = list(shares.shuffled(iter(range(total)), length, random.Random(1)))
    owed, read = shares.owed_after(count, total, length, random.Random(1))
    assert owed | set(range(read, total)) == set(order[count:])


def test_stock_loaders_resume_through_functions_under_install(request):
    loader, resumed = (data.DataLoader(Noisy(), 3, True, num_workers=2) for _ in range(2))
    with pytest.raises(TypeError, match=r"install\(\) has to be in force"):
        ringloader.state_dict(loader)
    request.addfinalizer(ringloader.uninstall)
    ringloader.install()
    next(iterator := iter(loader))
    ringloader.load_state_dict(resumed, ringloader.state_dict(loader))
    assert_same(list(resumed), list(iter(iterator.__next__, None)))


def test_a_real_job_that_is_killed_and_resized_trains_on_each_sample_once(shards, tmp_path):
    command = [
        sys.executable,
        TESTS / "killed_job.py",
        shards,
        tmp_path,
        "--kills=1",
        "--most-ranks=2",
        f"--port={free_port()}",
    ]
    subprocess.run(command, check=True, timeout=300)
