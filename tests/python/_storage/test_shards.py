"""`TarShards`, with the webdataset package as the oracle for the format."""

import gzip
import http.server
import io
import itertools
import json
import re
import tarfile
import threading
import time
import uuid

import numpy as np
import pytest
import torch
import webdataset
from PIL import UnidentifiedImageError
from torch.utils import data

from image_files import encoded
from parity import assert_same, compare, drain, epochs, training_chain
from resuming import check_resuming
from ringloader import DataLoader
from ringloader._storage import archives
from ringloader.datasets import Storage, TarShards
from tar_files import archive

COUNTS = [13, 4, 0, 21, 7]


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


WORKERS = [{}, {"num_workers": 3}, {"num_workers": 2, "persistent_workers": True}]


def own_collate(samples):
    return data.default_collate(samples)


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize("counts", [None, COUNTS])
@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_equal_stocks_on_the_native_path(shards, workers, counts, drop_last):
    fields = ("txt", "jpg;png;webp", "cls", "npy", "meta.json", "bin")
    dataset = TarShards(shards, training_chain(), fields=fields, shuffle=9, counts=counts)

    def program(loader):
        return [drain(loader, limit=1), *epochs()(loader)]

    loader, _ = compare(dataset, program, batch_size=4, drop_last=drop_last, **workers)
    assert loader.stats().fallback_files == 0


@pytest.mark.sanitized
def test_several_views_are_native_and_the_cache_serves_them(shards):
    chain = training_chain()
    dataset = TarShards(shards, lambda image: {"a": chain(image), "b": [chain(image)]})
    loader, _ = compare(dataset, ours={"cache": "pixels"}, batch_size=4, num_workers=2)
    assert loader.stats().cache_hits == 45


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, {"collate_fn": own_collate}),
        ({"fields": ("jpg;png;webp", "jpg;png;webp")}, {}),
        ({}, {"num_workers": 1, "worker_init_fn": print}),
    ],
)
def test_other_code_takes_the_hybrid_path(shards, options, arguments):
    dataset = TarShards(shards, training_chain(), **options)
    compare(dataset, path="hybrid", batch_size=4, **arguments)


@pytest.fixture
def flawed(tmp_path):
    """Two shards of 20 samples, with bad ones at 5, 6, 11 and 27."""
    members = {}
    for number in range(40):
        kind = {3: "GIF", 9: "BMP"}.get(number, "JPEG")
        members |= {f"{number}.jpg": encoded(kind), f"{number}.cls": b"%d" % number}
    members |= {"5.jpg": b"<html>", "6.cls": b"cat", "27.jpg": members["27.jpg"][:700]}
    del members["11.cls"]
    for shard in range(2):
        own = (item for item in members.items() if int(item[0][:-4]) // 20 == shard)
        (tmp_path / f"{shard}.tar").write_bytes(archive(own))
    return str(tmp_path / "{0,1}.tar")


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_a_bad_sample_ends_its_workers_pass_as_under_stock(flawed, workers):
    dataset = TarShards(flawed, training_chain())
    _, events = compare(dataset, batch_size=2, is_partly_native=True, **workers)
    assert UnidentifiedImageError in events[1]


@pytest.mark.parametrize("workers", WORKERS[:2], ids=str)
def test_bad_samples_can_be_skipped_and_the_batches_stay_as_many(flawed, workers):
    results = []
    for path, collate_fn in [("native", None), ("hybrid", own_collate)]:
        torch.manual_seed(0)
        dataset = TarShards(flawed, training_chain(), counts=20)
        loader = DataLoader(dataset, 4, on_error="skip", collate_fn=collate_fn, **workers)
        with pytest.warns(RuntimeWarning) as caught:
            results.append(list(loader))
        named = set(re.findall(r"[01].tar \((\d+)", str([str(each.message) for each in caught])))
        assert (named, loader.stats().skipped) == ({"5", "6", "11", "27"}, 4)
        assert (len(results[-1]), loader.explain().path) == (len(loader), path)
    assert_same(*results)
    labels = torch.cat([labels for _, labels in results[0]]).tolist()
    assert sorted(labels) == sorted(set(range(40)) - {5, 6, 11, 27})


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("size", "workers"), [(4, 0), (4, 3), (7, 2), (None, 2)])
def test_the_length_is_the_number_of_batches(shards, size, workers, drop_last):
    dataset = numbers(shards, counts=COUNTS, rank=1, world_size=2)
    loader = DataLoader(dataset, size, num_workers=workers, drop_last=drop_last and bool(size))
    assert len(loader) == len(list(loader))


def test_the_epoch_can_be_set_through_the_sampler(shards):
    loader, orders = DataLoader(numbers(shards, shuffle=9, seed=1), 45), []
    for number in (0, 1, 0):
        loader.sampler.set_epoch(number)
        orders += [batch[0].tolist() for batch in loader]
    assert orders[0] == orders[2] != orders[1]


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


@pytest.mark.parametrize("workers", WORKERS, ids=str)
@pytest.mark.parametrize(("path", "counts"), [("native", None), ("hybrid", COUNTS)])
def test_a_loader_resumes_exactly(shards, workers, path, counts):
    def make(cls):
        dataset = TarShards(shards, training_chain(), shuffle=5, counts=counts)
        return cls(dataset, 4, collate_fn=own_collate if path == "hybrid" else None, **workers)

    check_resuming(make, path, cuts=[1, 7, 11, 12, 13, 14, 15, 19])


@pytest.mark.parametrize("counts", [None, COUNTS])
def test_a_loader_that_resumes_does_not_download_what_it_skips(on_s3, s3, counts):
    def make():
        return DataLoader(numbers(on_s3, shuffle=2, seed=1, counts=counts), 4)

    expected, whole = drain(make()), len(s3.requests)
    drain(loader := make(), limit=10)
    (resumed := make()).load_state_dict(loader.state_dict())
    del loader
    time.sleep(0.2)  # Until what it had fetched ahead has been counted.
    before = len(s3.requests)
    assert_same(drain(resumed), expected[10:])
    assert len(s3.requests) - before < whole / 3


def test_a_shard_that_has_changed_since_the_state_was_saved_is_named(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(archive((f"{n}.cls", b"1") for n in range(9)))
    drain(loader := DataLoader(numbers(path), 2), limit=2)
    path.write_bytes(archive((f"{n}.cls", b"1") for n in range(1, 9)))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(OSError, match=r"a.tar: 3 is no longer where the state has it"):
        list(loader)


class Hub(http.server.BaseHTTPRequestHandler):
    """It redirects to addresses that serve `uses` ranges each, after `refusals` for its quota."""

    def do_GET(self):
        server, body = self.server, b""
        if self.path == "/resolve/0.tar" and server.refusals:
            server.refusals -= 1
            status, headers = 429, {"RateLimit": '"resolvers";r=0;t=1'}
        elif self.path == "/resolve/0.tar":
            server.left[target := f"/cdn/{uuid.uuid4()}"] = server.uses
            status, headers = 302, {"Location": target}
        elif server.left[self.path] <= 0:
            status, headers = 403, {}
        else:
            server.left[self.path] -= 1
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            status, body = 206, server.shard[first : last + 1]
            headers = {"Content-Range": f"bytes {first}-{last}/{len(server.shard)}"}
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("uses", "refusals"), [(99, 0), (20, 0), (99, 1)])
def test_a_shard_is_resolved_once_unless_its_address_expires(monkeypatch, uses, refusals):
    monkeypatch.setattr(archives, "PART_BYTES", 2048)
    monkeypatch.setattr(http.server.HTTPServer, "request_queue_size", 64)
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.shard = archive((f"{n}.cls", b"%d" % n) for n in range(79))
        server.left, server.uses, server.refusals = {}, uses, refusals
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/resolve/0.tar"
        start, storage = time.monotonic(), Storage(retries=1, deadline=0.9 if refusals else 60)
        assert list(numbers(url, storage=storage)) == [(n,) for n in range(79)]
        server.shutdown()
    assert (len(server.left) == 1) == (uses == 99)
    assert time.monotonic() - start >= refusals  # It has waited for the quota, past its deadline.


@pytest.mark.filterwarnings("ignore:ringloader skipped")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate_fn", [None, own_collate])
def test_a_last_batch_of_one_bad_sample_gets_the_first_good_one(tmp_path, collate_fn, workers):
    files = [b"", *[encoded("JPEG")] * 3, b""]
    pairs = ([(f"{n}.jpg", file), (f"{n}.cls", b"%d" % n)] for n, file in enumerate(files))
    (shard := tmp_path / "0.tar").write_bytes(archive(itertools.chain(*pairs)))
    options = {"on_error": "skip", "collate_fn": collate_fn, "num_workers": workers}
    loader = DataLoader(TarShards(shard, training_chain()), 4, **options)
    assert [labels.tolist() for _, labels in loader] == [[1, 2, 3], [1]]
    assert (loader.explain().path == "native") == (collate_fn is None)
