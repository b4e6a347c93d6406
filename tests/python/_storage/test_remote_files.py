"""Images from S3 and HTTP give the batches of the same files on disk, whatever the network does."""

import contextlib
import itertools
import pickle
import shutil
import subprocess
import sys
import threading

import pytest
import torch
import torchvision
from torch.utils import data

from parity import assert_same, compare, drain, epochs, picture, training_chain
from proxy import FAULTS, Proxy, answer
from ringloader import DataLoader
from ringloader.datasets import ImageFolder, ImageList, Storage
from servers import Minio, Nginx, free_port


def on_the_web(dataset, base, **settings):
    urls = [f"{base}/photos/{'/'.join(path.split('/')[-2:])}" for path, _ in dataset.samples]
    return ImageList(urls, dataset.targets, dataset.transform, storage=Storage(**settings))


def run(cls, dataset, program=None, **arguments):
    torch.manual_seed(0)
    loader = cls(dataset, **{"batch_size": 4, "shuffle": True, **arguments})
    return loader, (program or epochs())(loader)


def assert_as_on_disk(remote, local, path="native", program=None, ours=None, **arguments):
    loader, batches = run(DataLoader, remote, program, **arguments, **ours or {})
    assert_same(batches, run(data.DataLoader, local, program and epochs(), **arguments)[1])
    stats = loader.stats()
    assert loader.explain().path == path
    assert stats.native_batches == (stats.batches if path == "native" else 0)
    assert (stats.hybrid_images > 0) == (path == "hybrid")
    return loader


def as_it_comes(samples):
    return data.default_collate(samples)


@pytest.fixture(params=["s3", "web"])
def remote(request, dataset):
    """The photos behind a proxy, and that."""
    proxy = request.getfixturevalue(request.param)
    if request.param == "web":
        return on_the_web(dataset, proxy.url), proxy
    listed = ImageFolder("s3://data/photos", training_chain())
    proxy.requests.clear()
    return listed, proxy


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("path", ["native", "hybrid"])
def test_batches_equal_those_from_disk(remote, dataset, workers, path):
    collate_fn = as_it_comes if path == "hybrid" else None
    assert_as_on_disk(remote[0], dataset, path, num_workers=workers, collate_fn=collate_fn)
    assert len(remote[1].requests) == 2 * 45


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_they_work_under_stock(remote, dataset, context):
    arguments = {"num_workers": int(bool(context)), "multiprocessing_context": context}
    results = [run(data.DataLoader, d, epochs(1), **arguments)[1] for d in (remote[0], dataset)]
    assert_same(*results)


def test_local_paths_work_too(dataset, photos):
    assert ImageFolder(photos).samples == dataset.samples
    assert_as_on_disk(ImageFolder(photos, training_chain()), dataset, num_workers=2)


def test_local_and_remote_files_mix(dataset, s3, web):
    listed = ImageFolder("s3://data/photos", training_chain())
    sources = zip(
        dataset.samples, listed.samples, on_the_web(dataset, web.url).samples, strict=True
    )
    paths = [three[at % 3][0] for at, three in enumerate(sources)]
    mixed = ImageList(paths, dataset.targets, training_chain())
    assert_as_on_disk(
        data.Subset(mixed + listed, range(5, 80)), data.Subset(dataset + dataset, range(5, 80))
    )


@pytest.mark.parametrize("cache", ["index", "pixels"])
def test_the_image_cache_notices_a_changed_file(nginx, own_dataset, tmp_path, cache):
    served = shutil.copytree(own_dataset.root, nginx.root / tmp_path.name / "photos")
    loader = DataLoader(on_the_web(own_dataset, f"{nginx.url}/{tmp_path.name}"), 5, cache=cache)
    drain(loader)
    for root in (served, own_dataset.root):
        picture(24, 24, 99).save(root / "class0" / "00.jpg")
    torch.manual_seed(0)
    assert_same(
        [drain(loader)],
        run(data.DataLoader, own_dataset, epochs(1), batch_size=5, shuffle=False)[1],
    )
    assert loader.stats().cache_hits > 20


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.filterwarnings("ignore:ringloader skipped")
def test_odd_and_bad_files_behave_as_on_disk(nginx, own_dataset, tmp_path, workers, on_error):
    files = [own_dataset.root / "class0" / f"{number:02}.jpg" for number in (0, 6, 9, 15, 18)]
    picture(30, 40).save(files[0], "TIFF")
    picture(30, 40).convert("CMYK").save(files[1])
    whole = files[2].read_bytes()
    files[2].write_bytes(whole[:-200])
    files[3].write_bytes(whole[:-200] + b"\xff\xd9")  # That shows only after the draws.
    files[4].unlink()
    shutil.copytree(own_dataset.root, nginx.root / tmp_path.name / "photos")
    remote = on_the_web(own_dataset, f"{nginx.url}/{tmp_path.name}")
    ours, batches = run(DataLoader, remote, num_workers=workers, on_error=on_error)
    local, expected = run(DataLoader, own_dataset, num_workers=workers, on_error=on_error)
    assert_same(batches, expected)
    assert ours.stats().fallback_files == local.stats().fallback_files > 0
    assert ours.stats().skipped == (4 if on_error == "skip" else 0)


def test_a_subclass_keeps_its_own_getitem(s3):
    class Negated(ImageFolder):
        def __getitem__(self, index):
            image, target = super().__getitem__(index)
            return image, -target

    _, batches = compare(Negated("s3://data/photos", training_chain()), epochs(1), batch_size=45)
    assert set(batches[0][0][1].tolist()) == {0, -1, -2}


def test_samples_that_change_in_mid_epoch_are_seen_without_workers(dataset, web):
    def reverse(loader, count):
        if count == 2:
            loader.dataset.samples.reverse()

    compare(on_the_web(dataset, web.url), epochs(between=reverse), batch_size=4)


# How much is in flight.


def hold_until(proxy, count):
    """No answer goes out until that many requests are in flight."""
    enough = threading.Event()

    def rule(request):
        if proxy.in_flight >= count or not enough.wait(20):
            enough.set()

    proxy.rule = rule


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("sampler", ["sequential", "random", "distributed"])
def test_requests_in_flight_do_not_depend_on_the_arguments(remote, workers, sampler):
    dataset, proxy = remote
    hold_until(proxy, 30)
    order = {"shuffle": sampler == "random"}
    if sampler == "distributed":
        order = {"sampler": data.DistributedSampler(dataset, 1, 0)}
    assert len(drain(DataLoader(dataset, 1, num_workers=workers, **order))) == 45
    assert proxy.most_in_flight >= 30


def test_a_batch_is_fetched_at_once_under_stock(remote):
    hold_until(remote[1], 15)
    drain(data.DataLoader(remote[0], 15))
    assert remote[1].most_in_flight == 15


def test_connections_are_kept(dataset, web):
    drain(
        DataLoader(
            data.ConcatDataset([on_the_web(dataset, web.url)] * 20), 1, sampler=iter(range(900))
        )
    )
    assert (len(web.requests), web.connections) == (900, 1)


@pytest.mark.parametrize("buffer_bytes", [0, 3000])
def test_a_small_buffer_holds_requests_back_but_never_stalls(dataset, web, buffer_bytes):
    remote = on_the_web(dataset, web.url, buffer_bytes=buffer_bytes)
    assert_as_on_disk(remote, dataset, num_workers=3)
    web.delay, web.rule = 0.02, lambda request: in_flight.append(web.in_flight)
    in_flight = []
    drain(DataLoader(data.ConcatDataset([remote] * 2), 1, num_workers=1))
    assert max(in_flight[-40:]) < 12  # The first 32 start before any size is known.


def test_stats_name_storage_when_the_network_is_slow(dataset, web):
    web.delay = 0.3
    loader = DataLoader(on_the_web(dataset, web.url), 9, num_workers=1)
    drain(loader)
    assert loader.stats().bottleneck == "storage"
    assert "cache_dir" in loader.stats().advice


# Faults.


@pytest.mark.parametrize("path", ["native", "hybrid"])
def test_failing_requests_lose_and_repeat_nothing(remote, dataset, path):
    remote[1].fail_at_random(0.05)
    collate_fn = as_it_comes if path == "hybrid" else None
    many = [data.ConcatDataset([each] * 6) for each in (remote[0], dataset)]
    assert_as_on_disk(*many, path, num_workers=2, collate_fn=collate_fn)
    assert remote[1].faults > 10


@pytest.mark.parametrize("fault", [*FAULTS, "stall"])
def test_each_fault_is_retried(dataset, web, fault):
    faults = [fault] * (1 if fault == "stall" else 3)
    web.rule = lambda request: faults.pop() if faults else None
    remote = on_the_web(dataset, web.url, timeout=1)
    assert_same(remote.loader(remote.samples[0][0]), dataset.loader(dataset.samples[0][0]))
    assert not faults


def test_a_response_that_is_cut_anywhere_in_its_head_is_retried(dataset, web):
    remote = on_the_web(dataset, web.url)
    expected, faults = dataset.loader(dataset.samples[0][0]), []
    web.rule = lambda request: faults.pop() if faults else None
    for length in [*range(1, 20), *range(20, 220, 9)]:
        web.head_bytes = lambda response, length=length: length
        faults.append("cut head")
        assert_same(remote.loader(remote.samples[0][0]), expected, length)
        assert not faults


def test_many_hosts_leave_the_user_descriptors(nginx):
    script = """
import resource
from ringloader.datasets import ImageList
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
dataset = ImageList([url + "/photos/class0/00.jpg" for url in input().split()])
assert len([dataset[at] for at in range(len(dataset))]) == 80
files = [open("/dev/null") for _ in range(10)]
"""
    with contextlib.ExitStack() as stack:
        urls = " ".join(stack.enter_context(Proxy(nginx.port)).url for _ in range(80))
        subprocess.run([sys.executable, "-c", script], input=urls, text=True, check=True)


@pytest.mark.parametrize("cls", [Minio, Nginx])
def test_an_epoch_outlasts_a_restart_of_the_server(cls, dataset, tmp_path, request):
    request.getfixturevalue(cls.name)  # It skips the test if the program is missing.
    with cls(tmp_path) as server:
        if cls is Minio:
            server.upload(dataset.root, "data", "photos")
            storage = Storage(endpoint_url=server.url)
            remote = ImageFolder("s3://data/photos", training_chain(), storage=storage)
        else:
            shutil.copytree(dataset.root, server.root / "photos")
            remote = on_the_web(dataset, server.url)
        starter = threading.Timer(0.5, server.start)

        def restart(loader, count):
            if count == 2 and not starter.ident:
                server.kill()
                starter.start()

        many = [data.ConcatDataset([each] * 12) for each in (remote, dataset)]
        try:
            assert_as_on_disk(*many, program=epochs(between=restart), num_workers=2)
        finally:
            starter.join()


# Errors.


def error_of(url, cls=DataLoader, **settings):
    dataset = ImageList([url], transform=training_chain(), storage=Storage(**settings))
    with pytest.raises(OSError) as caught:  # noqa: PT011
        list(cls(dataset))
    return f"{caught.type.__name__}: {caught.value}"


@pytest.mark.parametrize("cls", [DataLoader, data.DataLoader])
@pytest.mark.parametrize(
    ("path", "kind", "cause"),
    [
        ("/forbidden/a.jpg", "PermissionError", "HTTP 403 Forbidden"),
        ("/photos/a.jpg", "FileNotFoundError", "HTTP 404 Not Found"),
        ("/ready", "UnidentifiedImageError", "cannot identify image file"),
    ],
)
def test_an_error_names_the_url_and_the_cause_without_a_retry(web, cls, path, kind, cause):
    message = error_of(web.url + path, cls)
    assert message.startswith(f"{kind}: {web.url}{path}")
    assert cause in message
    assert len(web.requests) == 1


def test_a_wrong_address_is_given_up_early():
    message = error_of(url := f"http://127.0.0.1:{free_port()}/a.jpg")
    assert message.startswith(f"ConnectionError: {url} (sample 0): ")
    assert "connect" in message
    assert "the last of 3 tries" in message


def test_an_address_that_only_hangs_up_is_given_up_early(web):
    web.rule = lambda request: "reset"
    assert "the last of 5 tries" in error_of(web.url)


def test_retries_and_the_deadline_end_a_lasting_fault(web):
    web.rule = lambda request: "503"
    assert "HTTP 503 Service Unavailable, at the last of 3 tries" in error_of(web.url, retries=2)
    assert len(web.requests) == 3
    web.rule = lambda request: answer(429, Retry_After=3600)
    assert "the deadline has come" in error_of(web.url)
    web.rule = lambda request: "stall"
    assert error_of(web.url, deadline=0.3).startswith("TimeoutError")


@pytest.mark.parametrize("location", ["", "/chunked"])
def test_a_response_past_the_limit_is_refused(nginx, dataset, location):
    assert_as_on_disk(on_the_web(dataset, nginx.url + location), dataset)
    message = error_of(f"{nginx.url}{location}/photos/class0/00.jpg", max_bytes=300)
    assert "00.jpg (sample 0): the response is longer than the limit, max_bytes=300" in message


def test_tls_is_verified(nginx, dataset):
    assert "certificate" in error_of(f"{nginx.secure_url}/photos/class0/00.jpg")
    by_name = nginx.secure_url.replace("127.0.0.1", "localhost")
    assert "localhost'" in error_of(f"{by_name}/ready", ca_bundle=nginx.ca_bundle)
    assert "less safe" in error_of(f"{nginx.secure_url}/downgrade", ca_bundle=nginx.ca_bundle)
    assert_as_on_disk(on_the_web(dataset, nginx.secure_url, ca_bundle=nginx.ca_bundle), dataset)


@pytest.mark.parametrize("way", ["ca_bundle", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR"])
def test_a_folder_of_authorities_is_trusted(nginx, tmp_path, monkeypatch, way):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    settings = {way: tmp_path} if way == "ca_bundle" else monkeypatch.setenv(way, str(tmp_path))
    url = f"{nginx.secure_url}/photos/class0/00.jpg"
    assert "certificate" in error_of(url, **settings or {})
    shutil.copy(nginx.ca_bundle, tmp_path)
    subprocess.run(["openssl", "rehash", tmp_path], check=True)
    assert ImageList([url], storage=Storage(**settings or {}))[0][0].size == (24, 24)


def test_secrets_in_a_url_stay_out_of_errors(web):
    url = web.url.replace("//", "//me:hunter2@") + "/a.jpg?id=7&X-Amz-Signature=hunter2"
    for cls in (DataLoader, data.DataLoader):
        message = error_of(url, cls)
        assert f"{web.url}/a.jpg?id=7&X-Amz-Signature=..." in message
        assert "hunter2" not in message


def test_headers_follow_a_redirect_only_on_the_same_host(dataset, web, nginx):
    with Proxy(nginx.port) as other:
        steps = {"/a": "/b", "/b": f"{other.url}/photos/class0/00.jpg", "/loop": "/loop"}
        web.rule = lambda request: answer(302, Location=steps[request.target])
        storage = Storage(headers={"Authorization": "Bearer hunter2"})
        image, _ = ImageList([f"{web.url}/a"], storage=storage)[0]
    assert_same(image, dataset.loader(dataset.samples[0][0]))
    sent = [request.headers.get("authorization") for request in web.requests + other.requests]
    assert sent == ["Bearer hunter2", "Bearer hunter2", None]
    assert "hunter2" not in repr(storage)
    assert "redirects over and over" in error_of(f"{web.url}/loop")
    web.rule = lambda request: answer(302, Location=f"file://{dataset.samples[0][0]}")
    assert "less safe" in error_of(web.url)


def test_a_url_may_hold_spaces_and_accents(nginx, photos):
    shutil.copy(photos / "class0" / "00.jpg", nginx.root / "é ö.jpg")
    images = ImageList([f"{nginx.url}/é ö.jpg", f"{nginx.url}/%C3%A9%20%C3%B6.jpg"])
    expected = torchvision.datasets.folder.pil_loader(photos / "class0" / "00.jpg")
    assert_same(list(pickle.loads(pickle.dumps(images))), [(expected, 0), (expected, 1)])


def test_a_break_leaves_requests_behind_without_harm(remote, dataset):
    remote[1].delay = 0.02
    for persistent in (False, True):
        loader = DataLoader(remote[0], 2, num_workers=2, persistent_workers=persistent)
        assert [len(list(itertools.islice(loader, 2))) for _ in range(5)] == [2] * 5
    assert_as_on_disk(remote[0], dataset, num_workers=2)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Storage(endpoint_url="minio:9000"), "endpoint_url should begin with http"),
        (lambda: Storage(region="a/b"), "region should be"),
        (lambda: Storage(timeout=0), "timeout should be above 0"),
        (lambda: Storage(retries=1.5), "retries should be an integer"),
        (lambda: Storage(cache_bytes="1G"), "cache_bytes should be an integer"),
        (lambda: Storage(headers={"a": "b\r\nc: d"}), "headers should hold no line break"),
        (lambda: Storage(cache_dir="/dev/null/a"), "cache_dir /dev/null/a: Not a directory"),
        (lambda: ImageList("a.jpg"), "paths should be a list"),
        (lambda: ImageList(["a.jpg"], [1, 2]), "1 paths, but 2 targets"),
        (lambda: ImageList([None]), r"paths\[0\] should be"),
        (lambda: ImageFolder("http://127.0.0.1/a"), "cannot be listed"),
        (lambda: ImageFolder(".", storage={}), "storage should be a Storage"),
    ],
)
def test_a_bad_argument_is_named(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
