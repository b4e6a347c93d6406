"""S3 and HTTP, from real servers on loopback with 30 ms added to each request."""

import contextlib
import functools
import io
import os
import random
import ssl
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils import data
from torchvision.datasets import ImageFolder

import ringloader
from inputs import TRAINING, linked
from measure import Row, epoch_seconds, race_all

HELPERS = Path(__file__).parents[1] / "tests" / "python"
FILES, BATCH_SIZE, SHARDS, DELAY, ROUNDS = 1280, 32, 16, 0.03, 3
MANY_WORKERS = (8, 16, 32)


@contextlib.contextmanager
def served(source: Path, scratch: Path, *others: Path) -> Iterator[tuple[ImageFolder, str]]:
    """The same files on disk, in the bucket "data" and under the URL that it gives.

    The bucket also gets the `others`, which are folders.
    """
    sys.path.append(str(HELPERS))
    import servers

    os.environ.update(servers.offline_environment())
    local = ImageFolder(linked(source, scratch / "network", FILES), TRAINING)
    with contextlib.ExitStack() as stack:
        folder = scratch / f"servers-{time.time_ns()}"
        minio, nginx = (
            stack.enter_context(cls(folder / cls.name)) for cls in (servers.Minio, servers.Nginx)
        )
        minio.upload(local.root, "data", "images")
        for other in others:
            minio.upload(other, "data", other.name)
        (nginx.root / "images").symlink_to(local.root)
        (nginx.root / "row").write_bytes(bytes(4096))
        write_shards(local, nginx.root)
        urls = []
        for server in (minio, nginx):
            command = [sys.executable, HELPERS / "proxy.py", str(server.port), str(DELAY)]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            proxy = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(proxy.kill)
            urls.append(proxy.stdout.readline().strip())
        os.environ["AWS_ENDPOINT_URL"] = urls[0]
        yield local, urls[1]


def write_shards(local: ImageFolder, folder: Path) -> None:
    samples = random.Random(0).sample(local.samples, FILES)
    for shard in range(SHARDS):
        with tarfile.open(folder / f"{shard:02}.tar", "w") as tar:
            for number, (path, label) in enumerate(samples[shard::SHARDS]):
                for ending, body in [("jpg", Path(path).read_bytes()), ("cls", b"%d" % label)]:
                    info = tarfile.TarInfo(f"{shard}-{number}.{ending}")
                    info.size = len(body)
                    tar.addfile(info, io.BytesIO(body))


def keys_of(local: ImageFolder) -> list[tuple[str, int]]:
    return [(f"images/{os.path.relpath(path, local.root)}", y) for path, y in local.samples]


@functools.cache
def clients(pid: int) -> tuple[Any, Any]:
    """Each process has its own, with connections that are kept."""
    import boto3
    import botocore.config
    import urllib3

    s3 = boto3.Session().client("s3", config=botocore.config.Config(max_pool_connections=128))
    trusted = ssl.create_default_context()  # Or each connection would read the authorities.
    return s3, urllib3.PoolManager(maxsize=128, ssl_context=trusted)


def read(key: str, web: str | None = None) -> bytes:
    s3, http = clients(os.getpid())
    if web is not None:
        return http.request("GET", f"{web}/{key}").data
    return s3.get_object(Bucket="data", Key=key)["Body"].read()


def as_sample(body: bytes) -> torch.Tensor:
    return TRAINING(Image.open(io.BytesIO(body)).convert("RGB"))


class Handwritten(data.Dataset[Any]):
    def __init__(self, keys: list[tuple[str, int]], web: str | None = None) -> None:
        self.keys, self.web, self.transform = keys, web, TRAINING

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        key, label = self.keys[index]
        return self.transform(Image.open(io.BytesIO(read(key, self.web))).convert("RGB")), label


def with_workers(cls: Any, dataset: Any, workers: int, **more: Any) -> Any:
    shuffle = not isinstance(dataset, data.IterableDataset)
    return cls(dataset, BATCH_SIZE, shuffle, num_workers=workers, persistent_workers=True, **more)


def four_stock_loaders(keys: list[tuple[str, int]], web: str | None = None) -> Iterable[Any]:
    loaders = (with_workers(data.DataLoader, Handwritten(keys[at::4], web), 2) for at in range(4))
    return ringloader.interleave(*loaders)


def at_its_best(name: str, dataset: Any, counts: Iterable[int]) -> dict[str, Any]:
    """An epoch is long here, so each count gets one after its warm-up."""
    seconds = {}
    for workers in counts:
        loader = with_workers(data.DataLoader, dataset, workers)
        seconds[workers] = [epoch_seconds(loader, 0) for _ in range(2)][1]
        loader._iterator._shutdown_workers()
    best = min(seconds, key=seconds.__getitem__)
    return {f"{name}, {best} workers": with_workers(data.DataLoader, dataset, best)}


def cpu_per_sample(name: str, local: Any, remote: Any) -> Row:
    def milliseconds(loader: Any) -> float:
        start = time.process_time()
        epoch_seconds(loader, 0)
        return 1e3 * (time.process_time() - start) / FILES

    pairs = [(milliseconds(local), milliseconds(remote)) for _ in range(10)][1:]
    ratio = statistics.median(here / there for here, there in pairs)
    medians = map(statistics.median, zip(*pairs, strict=True))
    return Row(f"{name}: CPU for a sample", "ms", *medians, ratio, "ringloader on local files")


def connector(keys: list[tuple[str, int]]) -> Any:
    from s3torchconnector import S3ClientConfig, S3MapDataset

    labels = dict(keys)
    return S3MapDataset.from_prefix(
        "s3://data/images/",
        region=os.environ["AWS_DEFAULT_REGION"],
        endpoint=os.environ["AWS_ENDPOINT_URL"],
        transform=lambda file: (as_sample(file.read()), labels[file.key]),
        s3client_config=S3ClientConfig(force_path_style=True),
    )


def files(source: Path, scratch: Path) -> Iterator[Row]:
    from ringloader import datasets

    ours: Callable[..., Any] = functools.partial(with_workers, ringloader.DataLoader, cache=None)
    with served(source, scratch) as (local, url):
        keys = keys_of(local)
        on_s3 = datasets.ImageFolder("s3://data/images", TRAINING)
        on_web = datasets.ImageList([f"{url}/{key}" for key, _ in keys], local.targets, TRAINING)
        for name, dataset, web in [("S3", on_s3, None), ("HTTP", on_web, url)]:
            yield cpu_per_sample(name, ours(local, 2), ours(dataset, 2))
            peers = {"four stock loaders, 2 workers each": four_stock_loaders(keys, web)}
            peers |= at_its_best("stock", Handwritten(keys, web), MANY_WORKERS)
            yield from race_all(name, FILES, peers, ours(dataset, 2), ROUNDS)
            del peers  # So many workers take gigabytes.
        peers = at_its_best("s3torchconnector", connector(keys), MANY_WORKERS)
        yield from race_all("S3", FILES, peers, ours(on_s3, 2), ROUNDS)
        del peers


def https(source: Path, scratch: Path) -> Iterator[Row]:
    """No delay is added, and the server ends each connection after 16 requests."""
    import certifi

    from ringloader import datasets

    sys.path.append(str(HELPERS))
    import servers

    local = ImageFolder(linked(source, scratch / "network", FILES), TRAINING)
    with servers.Nginx(scratch / "secure") as nginx:
        (nginx.root / "images").symlink_to(local.root)
        bundle = scratch / "authorities.pem"  # As many as a system has.
        bundle.write_text(Path(certifi.where()).read_text() + nginx.ca_bundle.read_text())
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"):
            os.environ.pop(name, None)
        os.environ.update(servers.offline_environment(), SSL_CERT_FILE=str(bundle))
        keys, url = keys_of(local), f"{nginx.secure_url}/brief"
        dataset = datasets.ImageList([f"{url}/{key}" for key, _ in keys], local.targets, TRAINING)
        ours = functools.partial(with_workers, ringloader.DataLoader, workers=2, cache=None)
        yield cpu_per_sample("HTTPS", ours(local), ours(dataset))
        peers = at_its_best("stock", Handwritten(keys, url), (2, 4, 8))
        yield from race_all("HTTPS", FILES, peers, ours(dataset), ROUNDS)


class WithItsOwnThreads(data.IterableDataset[bytes]):
    def __init__(self, names: list[str], fetch: Callable[[str], bytes]) -> None:
        self.names, self.fetch = names, fetch

    def __iter__(self) -> Iterator[bytes]:
        with ThreadPoolExecutor(2) as threads:
            for start in range(0, len(self.names), 2):
                yield from threads.map(self.fetch, self.names[start : start + 2])


def read_signed(url: str) -> bytes:
    response = clients(os.getpid())[1].request("GET", url)
    if response.status != 200:
        raise RuntimeError(f"{url} gave status {response.status}")
    return response.data


class OneRequestABatch(data.Dataset[torch.Tensor]):
    def __init__(self, web: str) -> None:
        self.web = web

    def __getitem__(self, indices: list[int]) -> torch.Tensor:
        return torch.frombuffer(bytearray(read(f"row?{indices[0]}", self.web)), dtype=torch.float)


def lengths(bodies: list[bytes]) -> torch.Tensor:
    return torch.tensor([len(body) for body in bodies])


def interleaved(client: str, names: list[str], fetch: Callable[[str], bytes]) -> list[Row]:
    def streaming(share: list[str]) -> Any:
        dataset = WithItsOwnThreads(share, fetch)
        return with_workers(ringloader.DataLoader, dataset, 1, collate_fn=lengths)

    mixed = ringloader.interleave(*(streaming(names[at::4]) for at in range(4)))
    peers = {"one of them": streaming(names)}
    return race_all(f"four S3 streams, {client}", len(names), peers, mixed, ROUNDS, None)


def waiting(source: Path, scratch: Path) -> Iterator[Row]:
    """The user's own code."""
    with served(source, scratch) as (local, url):
        keys = keys_of(local)
        threaded = with_workers(ringloader.DataLoader, Handwritten(keys), 2, fetch_threads=16)
        peers = {"four stock loaders, 2 workers each": four_stock_loaders(keys)}
        yield from race_all("boto3, fetch_threads=16", FILES, peers, threaded, ROUNDS, "hybrid")

        # boto3 takes milliseconds of CPU for a request, so four streams may run short of cores.
        names = [key for key, _ in keys[:384]]
        sign = clients(os.getpid())[0].generate_presigned_url
        signed = [sign("get_object", {"Bucket": "data", "Key": name}) for name in names]
        yield from interleaved("presigned URLs", signed, read_signed)
        yield from interleaved("boto3", names, read)

        batches = data.BatchSampler(range(4 * FILES), BATCH_SIZE, drop_last=False)
        arguments = {"sampler": batches, "num_workers": 2, "persistent_workers": True}
        stock = data.DataLoader(OneRequestABatch(url), None, **arguments)
        threaded = ringloader.DataLoader(OneRequestABatch(url), None, **arguments, fetch_threads=16)
        name, peers = "a request a batch, fetch_threads=16", {"stock, the same 2 workers": stock}
        yield from race_all(name, 4 * FILES, peers, threaded, ROUNDS, "python")
