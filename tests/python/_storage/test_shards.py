"""`TarShards`, with the webdataset package as the oracle for the format."""

import gzip
import io
import json
import random
import tarfile

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

from parity import assert_same, compare, drain, training_chain
from resuming import check_resuming
from ringloader import DataLoader, _core
from ringloader._storage import archives
from ringloader.datasets import Storage, TarShards

COUNTS = [13, 4, 0, 21, 7]


def archive(members, form=tarfile.GNU_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as tar:
        for name, contents in members:
            info = tarfile.TarInfo(name)
            info.size, info.type = len(contents or ""), b"5" if contents is None else b"0"
            tar.addfile(info, io.BytesIO(contents or b""))
    return file.getvalue()


@pytest.fixture(scope="module")
def shards(photos, tmp_path_factory):
    """The pattern of five shards. A sample's cls is its number."""
    folder, files = tmp_path_factory.mktemp("shards"), enumerate(sorted(photos.glob("*/*")))
    for shard, count in enumerate(COUNTS):
        members = [("folder", None), ("README", b"no sample"), ("__meta__/a.txt", b"nor this")]
        for _, (number, path) in zip(range(count), files, strict=False):
            key, array = f"{'é' * 40}.d/{'long' * (number % 3 * 9)}{number}", io.BytesIO()
            np.save(array, np.arange(3) * number)
            members += [
                (key + path.suffix, path.read_bytes()),
                (f"{key}.cls", b"%d\n" % number),
                (f"{key}.TXT", f"naïve {number}".encode()),
                (f"{key}.meta.json", json.dumps({"n": [number]}).encode()),
                (f"{key}.npy", array.getvalue()),
                (f"{key}.bin", bytes(number)),
            ]
        form = [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT][shard % 3]
        (folder / f"part-{shard:03}.tar").write_bytes(archive(members, form))
    return str(folder / "part-{000..004}.tar")


@pytest.fixture
def on_s3(s3, minio, shards, monkeypatch):
    minio.upload(shards.rpartition("/")[0], "data", "shards")
    monkeypatch.setattr(archives, "PART_BYTES", 7000)
    return "s3://data/shards/part-{000..004}.tar"


def numbers(pattern, **options):
    return TarShards(pattern, fields=["cls"], **options)


def epoch(dataset, **arguments):
    return [batch[0].tolist() for batch in data.DataLoader(dataset, 4, **arguments)]


def test_samples_are_webdatasets(shards):
    theirs = list(webdataset.WebDataset(shards, shardshuffle=False).decode("pil"))
    for sample in theirs:
        sample.pop("__local_path__", None)
    ours = list(TarShards(shards, fields=None))
    assert len(ours) == 45
    assert_same(*([dict(sorted(sample.items())) for sample in each] for each in (ours, theirs)))


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_equal_stocks_with_native_transforms(shards, workers):
    dataset = TarShards(shards, training_chain(), fields=("jpg;png;webp", "cls", "txt"), shuffle=9)
    loader, _ = compare(dataset, path="hybrid", batch_size=4, num_workers=workers)
    assert loader.stats().decoded_files == 90


@pytest.mark.parametrize("faults", [0, 0.05])
def test_remote_shards_equal_local_ones(shards, on_s3, s3, faults):
    s3.fail_at_random(faults)
    results = []
    for pattern in (shards, on_s3):
        torch.manual_seed(0)
        results.append(drain(DataLoader(TarShards(pattern, training_chain()), 4, num_workers=2)))
    assert_same(*results)
    assert len(s3.requests) > 40
    assert (s3.faults > 0) == (faults > 0)


def test_a_server_may_ignore_ranges_and_a_shard_may_be_gzipped(shards, nginx, monkeypatch):
    monkeypatch.setattr(archives, "PART_BYTES", 3000)
    with open(shards.replace("{000..004}", "000"), "rb") as file:
        (nginx.root / "a.tgz").write_bytes(gzip.compress(file.read()) + bytes(5000))
    both = numbers(f"{nginx.url}/{{,whole/}}a.tgz")
    assert list(both) == [(number,) for number in range(13)] * 2


def test_remote_shards_are_cached(on_s3, s3, tmp_path):
    dataset = numbers(on_s3, storage=Storage(cache_dir=tmp_path))
    first, asked = list(dataset), len(s3.requests)
    assert (list(dataset), len(s3.requests)) == (first, asked)


def test_a_shard_that_is_replaced_while_it_is_read_is_an_error(minio, s3, monkeypatch):
    monkeypatch.setattr(archives, "PART_BYTES", 2048)
    old, new = (archive((f"{n}.cls", word) for n in range(99)) for word in (b"1", b"2"))
    minio.put("data", {"replaced.tar": old})
    samples = iter(numbers("s3://data/replaced.tar"))
    assert next(samples) == (1,)
    minio.put("data", {"replaced.tar": new})
    with pytest.raises(OSError, match=r"s3://data/replaced.tar: it has changed while it was read"):
        list(samples)


@pytest.mark.parametrize("persistent", [False, True])
def test_each_epoch_has_every_sample_once_in_a_new_order(shards, persistent):
    loader = DataLoader(numbers(shards, shuffle=8), 4, num_workers=2, persistent_workers=persistent)
    orders = [torch.cat([batch[0] for batch in loader]).tolist() for _ in range(3)]
    assert all(sorted(order) == list(range(45)) for order in orders)
    assert len(set(map(tuple, orders))) == 3


def test_a_seed_and_the_epoch_decide_the_order(shards):
    dataset = numbers(shards, shuffle=1, seed=3)
    loader = DataLoader(dataset, 45, num_workers=1, persistent_workers=True)
    orders = []
    for number in (0, 1, 0):
        dataset.set_epoch(number)
        orders += [batch[0].tolist() for batch in loader]
    assert orders[0] == orders[2] != orders[1]


@pytest.mark.parametrize(("world_size", "workers"), [(2, 0), (2, 2), (7, 2), (50, 0)])
def test_all_ranks_get_as_many_batches_and_together_every_sample(shards, world_size, workers):
    shares = []
    for rank in range(world_size):
        torch.manual_seed(rank)
        dataset = numbers(shards, shuffle=5, rank=rank, world_size=world_size)
        assert dataset.counts == COUNTS
        dataset.set_epoch(2)
        shares.append(epoch(dataset, num_workers=workers))
    assert len({tuple(map(len, share)) for share in shares}) == 1
    seen = [number for share in shares for batch in share for number in batch]
    assert set(seen) == set(range(45))
    assert len(seen) == len(dataset) * world_size < 45 + world_size


def test_the_rank_comes_from_torchruns_variables(shards, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert list(numbers(shards, counts=COUNTS)) == [(number,) for number in range(15, 30)]


@pytest.mark.parametrize("count", [12, 14])
def test_a_wrong_count_is_an_error(shards, count):
    with pytest.raises(
        ValueError, match=f"part-000.tar: it has 13 samples, but counts says {count}"
    ):
        list(numbers(shards, counts=[count, *COUNTS[1:]]))


@pytest.mark.parametrize("zipped", [False, True])
def test_a_shard_cut_anywhere_is_an_error_and_gives_no_partial_sample(tmp_path, zipped):
    whole = archive((f"{n}.{kind}", b"1" * 300) for n in range(3) for kind in ("txt", "bin"))
    end, path = 12 * 512 + 511, tmp_path / "cut.tar"
    if zipped:
        whole = gzip.compress(whole)
    for length in range(len(whole)) if zipped else [*range(0, end, 128), end]:
        path.write_bytes(whole[:length])
        seen = []
        with pytest.raises(OSError, match=r"cut.tar: .*truncated"):
            seen.extend(TarShards(path, fields=("txt", "bin")))
        assert set(seen) <= {("1" * 300, b"1" * 300)}


def test_a_truncated_remote_shard_is_named(s3, minio):
    minio.put("data", {"cut.tar": archive([("a.bin", bytes(5000))])[:3000], "empty.tar": b""})
    with pytest.raises(
        OSError, match=r"s3://data/cut.tar: it is truncated: .* 3000 bytes, inside a"
    ):
        list(TarShards("s3://data/cut.tar"))
    with pytest.raises(OSError, match=r"s3://data/empty.tar: it is truncated"):
        list(TarShards("s3://data/empty.tar"))
    with pytest.raises(FileNotFoundError, match=r"s3://data/absent.tar: HTTP 404"):
        list(TarShards("s3://data/absent.tar"))


def with_a_link():
    link = tarfile.TarInfo("a.cls")
    link.type = tarfile.SYMTYPE
    return link.tobuf() + bytes(1024)


def pickled():
    np.save(file := io.BytesIO(), np.array([{}]))
    return archive([("a.npy", file.getvalue())])


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"<html>" * 200, "it is not a tar archive"),
        (
            archive([("a.bin", bytes(2001))]),
            "a.bin has 2001 bytes, which is over the limit, max_bytes",
        ),
        (archive([("a.cls", b"1")]) * 2, "there is more behind the archive's end marker"),
        (
            archive([("a.cls", b"1"), ("b.cls", b"2")]).replace(b"b.cls", b"c.cls"),
            "header is damaged",
        ),
        (archive([("a.cls", b"1"), ("a.cls", b"2")]), "it holds a.cls twice"),
        (archive([("a.cls", b"cat")]), r"\(a.cls\): invalid literal"),
        (archive([("a.jpg", b"cat")]), r"\(a.jpg\): cannot identify image"),
        (archive([("a.txt", b"cat")]), r"\(a\): it has no cls;jpg;npy, only txt"),
        (with_a_link(), "a.cls is a link"),
        (pickled(), "allow_pickle"),
    ],
    ids=range(10),
)
def test_a_bad_shard_is_named_with_the_cause(tmp_path, contents, words):
    (tmp_path / "bad.tar").write_bytes(contents)
    with pytest.raises((OSError, ValueError), match=f"bad.tar.*{words}"):
        list(
            TarShards(tmp_path / "bad.tar", fields=["cls;jpg;npy"], storage=Storage(max_bytes=2000))
        )


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.text("ab é.", min_size=1, max_size=300), st.integers(0, 1100))),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.integers(1, 3000),
)
def test_the_reader_gives_what_tarfile_wrote_in_any_pieces(files, form, step):
    members = [(name, random.Random(size).randbytes(size)) for name, size in files]
    whole, reader = archive(members, form), _core.TarReader(1100)
    pieces = (whole[start : start + step] for start in range(0, len(whole), step))
    assert [member for piece in pieces for member in reader.members_in(piece)] == members
    assert reader.flaw_at_end() is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shuffle": True}, "shuffle should be a buffer's length"),
        ({"fields": "jpg"}, "fields should be a tuple"),
        ({"rank": 1}, "given together"),
        ({"rank": 2, "world_size": 2}, "rank should be"),
        ({"counts": [1]}, "for each of 5 shards"),
    ],
)
def test_a_bad_argument_is_named(shards, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        TarShards(shards, **options)


@pytest.mark.parametrize("workers", [{}, {"num_workers": 2, "persistent_workers": True}], ids=str)
def test_a_loader_resumes_without_decoding_what_it_skips(shards, workers):
    def make(cls):
        return cls(TarShards(shards, training_chain(), shuffle=5), 4, **workers)

    check_resuming(make, "hybrid")
    drain(loader := DataLoader(TarShards(shards, training_chain()), 4), limit=10)
    loader.load_state_dict(loader.state_dict())
    before = loader.stats().hybrid_images
    assert len(list(loader)) == 2
    assert loader.stats().hybrid_images - before <= 4 + 5
