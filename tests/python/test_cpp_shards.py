"""The C++ loader's shards and states."""

import functools
import gzip
import lzma
import random
import shutil
import tarfile
from collections import Counter

import pytest
import torch
from torch.utils import data

from cpp_loader import run_cpp
from image_files import encoded
from parity import assert_same, training_chain
from places import TESTS
from ringloader.datasets import TarShards
from tar_files import archive

LENGTH = 45


@pytest.fixture
def from_cpp(build, tmp_path):
    return functools.partial(run_cpp, build, tmp_path)


def members_of(numbers):
    for n in numbers:
        format = "PNG" if n % 4 else "JPEG"
        yield f"a/{n}.{format}", encoded(format, size=(20 + n, 24))
        yield f"a/._{n}.jpg", b""
        yield f"a/{n}.cls", f"{n}\r\n".encode("utf-8-sig")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for shard in range(3):
        whole = archive(members_of(range(15 * shard, 15 * shard + 15)))
        packed = gzip.compress(whole[:999]) + gzip.compress(whole[999:]) + bytes(9)
        (folder / f"{shard + 8:02}.tar").write_bytes(packed if shard == 1 else whole)
    return str(folder / "{08..10}.tar")


@pytest.mark.parametrize(("rank", "world_size", "shuffle"), [(0, 1, 0), (0, 1, 1), (3, 4, 1)])
def test_shards_give_pythons_batches(from_cpp, shards, rank, world_size, shuffle):
    place, expected = {"rank": rank, "world_size": world_size, "seed": 5}, []
    dataset = TarShards(shards, training_chain(), shuffle=7 * shuffle, counts=15, **place)
    generator = torch.Generator().manual_seed(5 + rank)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        expected += data.DataLoader(dataset, 4, num_workers=1, generator=generator)
    assert_same(from_cpp(shards, "training", batch_size=4, shuffle=shuffle, **place), expected)


def test_remote_shards_are_the_same_and_a_resumed_epoch_skips_some(from_cpp, shards, s3, minio):
    folder = shards.rpartition("/")[0]
    minio.upload(folder, "data", "cpp-shards")
    run = functools.partial(from_cpp, chain="training", batch_size=4, count=15, epochs=1)
    expected, url = run(shards), "s3://data/cpp-shards/{08..10}.tar"
    assert_same(run(url, steps=8), expected[:8])
    s3.requests.clear()
    assert_same(run(url), expected[8:])
    assert [request.target.rpartition("/")[2] for request in s3.requests] == ["10.tar"]


GOOD = [*members_of([0])]
FLAWS = {
    "0.tar (1.jpg): the file is empty": [("1.jpg", b""), ("1.cls", b"1")],
    "0.tar (1.cls): it holds no integer": [("1.jpg", encoded("JPEG")), ("1.cls", b"cat")],
    "0.tar (1): it has no cls": [("1.jpg", encoded("JPEG"))],
}


@pytest.mark.parametrize("words", FLAWS)
def test_a_bad_sample_is_named_or_skipped(from_cpp, tmp_path, words):
    (shard := tmp_path / "0.tar").write_bytes(archive(FLAWS[words] + GOOD))
    assert words in from_cpp(shard, "training", batch_size=2, epochs=1)[0]
    assert from_cpp(shard, "training", batch_size=2, epochs=1, skip=True)[0][1].tolist() == [0]


def test_an_unlabelled_sample_with_another_kind_of_image_is_named(from_cpp, tmp_path):
    members = [("0.bmp", encoded("BMP")), ("1.jpg", encoded("JPEG")), ("notes.txt", b"")]
    (shard := tmp_path / "unlabelled.tar").write_bytes(archive(members))
    error, _ = from_cpp(shard, "training", batch_size=1, epochs=1)
    assert "(0): it has no jpg" in error


BROKEN = {
    "truncated": archive(GOOD)[:1000],
    "gzip stream cannot be read": gzip.compress(archive(GOOD))[:-4],
    "compressed with xz": lzma.compress(archive(GOOD)),
    "is a link": archive([("1.jpg", (tarfile.SYMTYPE, "0.jpg"))]),
    "it has more samples, but counts says 1": archive(members_of([0, 1])),
    "no member that ends in": archive([("0.txt", b"")]),
    "No such file": None,
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_shard_is_named(from_cpp, tmp_path, words):
    shard = tmp_path / "0.tar"
    if BROKEN[words] is not None:
        shard.write_bytes(BROKEN[words])
    (error,) = from_cpp(shard, "training", count=1, epochs=1, skip=True)
    assert error.startswith(f"{shard}: ")
    assert words in error


@pytest.mark.parametrize("source", ["pictures", "shards"])
@pytest.mark.parametrize("steps", [4, 7])
def test_a_state_resumes_exactly(from_cpp, shards, source, steps):
    source = shards if source == "shards" else source
    run = functools.partial(from_cpp, source, "choices", batch_size=7, shuffle=True, streams=3)
    whole = run()
    assert_same(run(steps=steps) + run(steps=2) + run(threads=1), whole)


def test_a_state_of_format_1_loads(from_cpp, tmp_path):
    run = functools.partial(from_cpp, "pictures", "choices", batch_size=7, shuffle=True, streams=3)
    whole = run()
    shutil.copy(TESTS / "fixtures" / "cpp-state-1.txt", tmp_path / "batches.state")
    assert_same(run(), whole[11:])


@pytest.mark.parametrize("source", ["pictures", "shards"])
@pytest.mark.parametrize("first_ranks", [1, 3])
def test_each_sample_comes_once_on_other_ranks(from_cpp, shards, tmp_path, source, first_ranks):
    """Each layout starts from the first rank's state alone."""
    source, file = shards if source == "shards" else source, tmp_path / "batches.state"
    seen, choose, state = Counter(), random.Random(first_ranks), ""
    for ranks, steps in [(first_ranks, 2), (2, 2), (2, 1), (4 - first_ranks, 0)]:
        options = {"world_size": ranks, "batch_size": choose.randint(1, 3), "steps": steps}
        for rank in reversed(range(ranks)):
            file.write_text(state)
            batches = from_cpp(source, "training", rank=rank, shuffle=True, epochs=1, **options)
            seen.update(number for _, numbers in batches for number in numbers.tolist())
        state = file.read_text()
    assert seen.keys() == set(range(LENGTH))
    assert seen.total() - LENGTH <= 5


def test_a_shuffle_over_many_small_shards_is_pythons(from_cpp, tmp_path):
    for n in range(40):
        (tmp_path / f"{n}.tar").write_bytes(archive(members_of([n, n + 40, n + 80])))
    pattern, generator = str(tmp_path / "{0..39}.tar"), torch.Generator().manual_seed(0)
    dataset = TarShards(pattern, training_chain(), shuffle=100, seed=0)
    expected = list(data.DataLoader(dataset, 16, num_workers=1, generator=generator))
    ours = from_cpp(pattern, "training", batch_size=16, shuffle=True, epochs=1, buffer=100)
    assert_same(ours, expected)
