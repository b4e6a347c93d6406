"""`fetch_threads` and `interleave`, for the user's own code that waits on I/O."""

import gc
import itertools
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import pyarrow.parquet
import pytest
import requests
import torch
from torch.utils import data

import ringloader
from parity import assert_same, compare, drain, epochs
from places import CHECKOUT
from ringloader import DataLoader, interleave


class Meeting(data.Dataset):
    """The first calls in each process return only once that many are under way together."""

    def __init__(self, calls, bad=()):
        self.calls, self.bad, self.meetings = calls, bad, {}

    def __len__(self):
        return 96

    def __getitem__(self, index):
        new = threading.Barrier(self.calls, timeout=30), itertools.count()
        barrier, count = self.meetings.setdefault(os.getpid(), new)
        if next(count) < self.calls:
            barrier.wait()
        if index in self.bad:
            raise OSError(f"sample {index} is bad")
        return torch.tensor(index)


class InBatches(Meeting):
    def __getitems__(self, indices):
        return list(self[indices])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("cls", "arguments"),
    [
        (Meeting, {"batch_size": 16}),
        (Meeting, {"batch_size": 3}),
        (Meeting, {"batch_size": None}),
        (Meeting, {"batch_size": None, "sampler": data.BatchSampler(range(96), 5, False)}),
        (InBatches, {"batch_size": 4}),
    ],
)
def test_that_many_calls_are_in_flight_and_the_order_is_kept(cls, arguments, workers):
    arguments = {**arguments, "num_workers": workers, "persistent_workers": workers > 0}
    theirs = epochs()(data.DataLoader(cls(1), **arguments))
    assert_same(epochs()(DataLoader(cls(8), fetch_threads=8, **arguments)), theirs)


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_errors_and_breaks_are_as_under_stock(context):
    def program(loader):
        return [drain(loader, limit=3), drain(loader)]

    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": context}
    arguments = {"batch_size": 5, "shuffle": True, **(workers if context else {})}
    compare(Meeting(1, (3, 50)), program, path="python", ours={"fetch_threads": 7}, **arguments)


@pytest.mark.parametrize("workers", [0, 1])
def test_bad_samples_can_be_skipped(workers):
    loader = DataLoader(
        Meeting(4, (3, 50)), 6, num_workers=workers, fetch_threads=4, on_error="skip"
    )
    with pytest.warns(RuntimeWarning, match="skipped sample"):
        assert torch.cat(list(loader)).tolist() == [n for n in range(96) if n not in (3, 50)]


@pytest.mark.parametrize("workers", [0, 1])
def test_transforms_stay_native_and_no_draw_is_repeated(dataset, workers):
    dataset.samples = [dataset.samples[15]] * 96
    dataset.transform.transforms[0].scale = (0.01, 1)
    loader = DataLoader(dataset, 32, num_workers=workers, fetch_threads=8, collate_fn=list)
    images = [image.numpy().tobytes() for batch in loader for image, _ in batch]
    assert loader.stats().hybrid_images == 96
    assert len(set(images)) > 92


def test_a_bad_fetch_threads_is_named():
    with pytest.raises(ValueError, match="fetch_threads should be 1 to 1024, but got 0"):
        DataLoader(range(3), fetch_threads=0)
    with pytest.raises(ValueError, match="fetch_threads needs a map-style dataset"):
        DataLoader(FromS3([]), fetch_threads=2)
    assert ringloader.convert(data.DataLoader(range(3)), fetch_threads=5).fetch_threads == 5


# interleave


def in_turn(*loaders):
    rounds = itertools.zip_longest(*loaders)
    return [batch for batches in rounds for batch in batches if batch is not None]


def test_interleave_takes_turns_on_every_path(dataset):
    results = []
    for cls, mix in [(data.DataLoader, in_turn), (DataLoader, interleave)]:
        torch.manual_seed(0)
        loaders = [
            cls(dataset, 4, shuffle=True),
            cls(Meeting(1), 40, shuffle=True),
            cls(dataset, 7, shuffle=True, num_workers=2),
            cls(dataset, 9, num_workers=1, collate_fn=list),
            [],
            [1, 2],
        ]
        results.append([list(mix(*loaders)) for _ in range(2)])
    assert_same(*results)
    assert len(interleave(*loaders)) == len(results[1][0])


def test_interleave_runs_loaders_without_workers_at_once():
    barrier = threading.Barrier(4, timeout=30)

    class Together(data.IterableDataset):
        def __iter__(self):
            return (barrier.wait() * 0 + number for number in range(3))

    batches = interleave(*(DataLoader(Together(), None) for _ in range(4)))
    assert list(batches) == [0] * 4 + [1] * 4 + [2] * 4


def test_interleave_goes_on_after_an_error_and_ends_its_threads():
    mixed = iter(interleave(DataLoader(Meeting(1, (1,)), None), itertools.count(10)))
    assert [next(mixed), next(mixed)] == [0, 10]
    with pytest.raises(OSError, match="sample 1 is bad"):
        next(mixed)
    assert [next(mixed), next(mixed)] == [11, 2]
    threads = [thread for thread in threading.enumerate() if thread.name == "ringloader-turn"]
    del mixed
    gc.collect()
    for thread in threads:
        thread.join(30)
    assert len(threads) >= 2
    assert not any(thread.is_alive() for thread in threads)


def test_interleave_names_a_bad_argument():
    with pytest.raises(TypeError, match="argument 1 should be a loader"):
        interleave([], 3)
    with pytest.raises(TypeError, match=r"interleave\(\*loaders\)"):
        interleave([DataLoader(range(3))])


# Two reports, in their own shape.


class FromS3(data.IterableDataset):
    def __init__(self, keys):
        self.keys = keys

    def __iter__(self):
        client = boto3.Session().client("s3")

        def read(key):
            return client.get_object(Bucket="data", Key=key)["Body"].read()

        with ThreadPoolExecutor(2) as threads:
            for start in range(0, len(self.keys), 2):
                yield from threads.map(read, self.keys[start : start + 2])


def lengths(files):
    return torch.tensor([len(file) for file in files])


@pytest.mark.parametrize("workers", [0, 1])
def test_streams_from_s3_with_their_own_threads(s3, photos, workers):
    keys = [f"photos/{path.relative_to(photos)}" for path in sorted(photos.glob("*/*"))]

    def four(cls):
        return [
            cls(FromS3(keys[at::4]), 4, num_workers=workers, collate_fn=lengths) for at in range(4)
        ]

    expected = in_turn(*four(data.DataLoader))
    s3.delay, loaders = 0.5, four(DataLoader)
    assert_same(list(interleave(*loaders)), expected)
    assert s3.most_in_flight > 4
    assert loaders[0].stats().bottleneck == "storage"
    assert "interleave()" in loaders[0].stats().advice


class OneRequestABatch(data.Dataset):
    def __init__(self, url):
        self.url = url

    def __len__(self):
        return 40

    def __getitem__(self, indices):
        rows = requests.get(self.url, params={"rows": indices}, timeout=30).json()
        return torch.tensor([rows[index] for index in indices])


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("workers", [0, 1])
def test_one_http_request_for_each_list_of_indices(nginx, web, workers, batch_size):
    (nginx.root / "rows").write_text(str([[row, -row] for row in range(40)]))
    dataset, web.delay = OneRequestABatch(f"{web.url}/rows"), 0.1
    sampler = data.BatchSampler(data.RandomSampler(dataset), 5, drop_last=False)
    arguments = {"sampler": sampler, "batch_size": batch_size, "num_workers": workers}
    loader, _ = compare(dataset, epochs(1), path="python", **arguments)
    assert (loader.stats().bottleneck, web.most_in_flight) == ("storage", 1)
    assert "fetch_threads" in loader.stats().advice
    compare(dataset, epochs(1), path="python", ours={"fetch_threads": 8}, **arguments)
    assert web.most_in_flight > 1


def test_the_parquet_example_reads_every_row(s3, minio, tmp_path):
    for part in range(5):
        table = pyarrow.table({"x": [0.5] * 30, "y": range(30 * part, 30 * part + 30)})
        pyarrow.parquet.write_table(table, tmp_path / f"{part}.parquet", row_group_size=8)
    minio.upload(tmp_path, "data", "tables")
    example = CHECKOUT / "examples" / "parquet.py"
    command = [sys.executable, example, "s3://data/tables", "--batch-size=4"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"150 rows; sums: x 75, y {sum(range(150)):,}" in printed


class Faulty:
    """A batch sampler that gives generators, and then raises."""

    def __iter__(self):
        yield from ((index for index in (start, start + 1)) for start in range(0, 10, 2))
        raise KeyError


def test_fetch_threads_leave_a_samplers_error_at_its_place():
    options = {"batch_sampler": Faulty(), "collate_fn": list, "ours": {"fetch_threads": 8}}
    _, (epoch, _) = compare([*range(10)], path="python", **options)
    assert epoch[4:] == [[8, 9], KeyError]
