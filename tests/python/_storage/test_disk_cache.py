"""`Storage(cache_dir=...)`."""

import multiprocessing
import os
import pickle
import random
import shutil
import signal
import time

import pytest

from places import TESTS
from proxy import answer
from ringloader.datasets import Storage

FIXTURES = TESTS / "fixtures"


@pytest.fixture
def files(nginx, web, tmp_path):
    """Forty URLs, each with its 20,000 bytes."""
    folder, generator = nginx.root / tmp_path.name, random.Random(0)
    folder.mkdir()
    for number in range(40):
        (folder / str(number)).write_bytes(generator.randbytes(20_000))
    return {f"{web.url}/{folder.name}/{path.name}": path for path in sorted(folder.iterdir())}


def read(storage, url):
    connection = storage._connection_for(url)
    return connection.finish(connection.start(url), url).body()


def read_all(storage, files):
    assert all(read(storage, url) == path.read_bytes() for url, path in files.items())


def kept(folder):
    return list(folder.glob("ringloader-1/*/*"))


def statuses(web):
    found, web.requests = [request.status for request in web.requests], []
    return found


def test_a_run_asks_once_for_each_file_and_a_later_run_only_whether_it_changed(
    files, web, tmp_path
):
    storage = Storage(cache_dir=tmp_path)
    read_all(storage, files)
    read_all(storage, files)
    assert statuses(web) == [200] * 40
    next(iter(files.values())).write_bytes(b"new")
    later = pickle.loads(pickle.dumps(storage))
    read_all(later, files)
    read_all(later, files)
    assert statuses(web) == [200] + [304] * 39


def test_a_full_cache_keeps_what_it_has_and_a_later_run_evicts(files, web, tmp_path):
    storage = Storage(cache_dir=tmp_path, cache_bytes=205_000)
    read_all(storage, files)
    read_all(storage, files)
    assert len(statuses(web)) == 40 + 30
    rest = dict(list(files.items())[30:])
    later = Storage(cache_dir=tmp_path, cache_bytes=205_000)
    read_all(later, rest)
    read_all(later, rest)
    assert statuses(web) == [200] * 10
    assert len(kept(tmp_path)) == 10


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "grow"])
def test_a_damaged_file_is_fetched_again(files, web, tmp_path, damage):
    read_all(storage := Storage(cache_dir=tmp_path), files)
    for number, path in enumerate(kept(tmp_path)):
        data = bytearray(path.read_bytes())
        data[number * 7] ^= 1
        path.write_bytes({"flip": data, "cut": data[:-9], "empty": b"", "grow": data * 2}[damage])
    (tmp_path / "ringloader-1" / "ledger").write_bytes(b"")
    read_all(storage, files)
    read_all(storage, files)
    assert statuses(web) == [200] * 80


def test_a_folder_that_vanishes_only_costs_requests(files, tmp_path):
    read_all(storage := Storage(cache_dir=tmp_path / "cache"), files)
    shutil.rmtree(tmp_path / "cache")
    read_all(storage, files)


def test_no_secret_of_a_url_is_stored(files, tmp_path):
    read(Storage(cache_dir=tmp_path), f"{next(iter(files))}?token=hunter2")
    (path,) = kept(tmp_path)
    assert b"hunter2" not in path.read_bytes()


def churn(files, folder, seed, has_read):
    """Each run is a new one with other files, so it writes and evicts all the time."""
    generator = random.Random(seed)
    while True:
        storage = Storage(cache_dir=folder, cache_bytes=205_000)
        read_all(storage, dict(generator.sample(list(files.items()), 8)))
        has_read.value = 1


def test_ranks_share_it_and_may_be_killed_at_any_time(files, web, tmp_path):
    context = multiprocessing.get_context("fork")
    for round_ in range(12):
        flags = [context.RawValue("i") for _ in range(3)]
        ranks = [
            context.Process(target=churn, args=(files, tmp_path, 3 * round_ + at, flag))
            for at, flag in enumerate(flags)
        ]
        for rank in ranks:
            rank.start()
        while not all(flag.value for flag in flags) and all(rank.is_alive() for rank in ranks):
            time.sleep(0.01)
        for rank in ranks:
            rank.kill()
            rank.join()
        assert [rank.exitcode for rank in ranks] == [-signal.SIGKILL] * 3
        assert sum(path.stat().st_size for path in kept(tmp_path)) <= 205_000

    drafts = tmp_path / "ringloader-1" / "new"
    (drafts / "of-a-killed-writer").write_bytes(bytes(9000))
    read_all(storage := Storage(cache_dir=tmp_path, cache_bytes=205_000), files)
    assert (len(kept(tmp_path)), os.listdir(drafts)) == (10, [])
    statuses(web)
    read_all(storage, files)
    assert len(statuses(web)) == 30


def test_a_cache_of_format_1_opens(web, tmp_path, monkeypatch):
    """Its one file is known by a URL that is only ever reached through the proxy."""
    folder = shutil.copytree(FIXTURES / "disk-cache-1", tmp_path / "cache")
    monkeypatch.setenv("http_proxy", web.url)
    monkeypatch.setenv("no_proxy", "")
    web.rule = lambda sent: answer(304 if sent.headers.get("if-none-match") == '"one"' else 404)
    assert read(Storage(cache_dir=folder), "http://127.0.0.1:1/a.txt") == b"kept since format 1"


def test_a_new_folder_is_private_and_one_that_exists_keeps_its_permissions(tmp_path):
    (old := tmp_path / "old" / "ringloader-1").mkdir(parents=True)
    old.chmod(0o775)
    for folder in (tmp_path / "a" / "new", tmp_path, old.parent):
        Storage(cache_dir=folder)
    made = [tmp_path / "a" / "new", tmp_path / "ringloader-1", old]
    assert [path.stat().st_mode & 0o777 for path in made] == [0o700, 0o700, 0o775]
