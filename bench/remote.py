"""Batches from Ray's actors and from RPCDataloader's workers, on the same cores."""

import contextlib
import operator
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
from torchvision.datasets import ImageFolder

import ringloader
from inputs import TRAINING, linked
from measure import CORES, Row, best_of, epoch_seconds, require_path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "python"))

FILES, BATCH_SIZES, ROUNDS = 1280, (64, 32), 5


@contextlib.contextmanager
def rpc_workers(count: int) -> Iterator[list[str]]:
    from servers import free_port

    ports = [free_port() for _ in range(count)]
    with contextlib.ExitStack() as stack:
        for port in ports:
            command = [sys.executable, "-m", "rpcdataloader.launch", "--host=127.0.0.1"]
            worker = stack.enter_context(subprocess.Popen([*command, f"--port={port}"]))
            stack.callback(worker.kill)
        for port in ports:
            while not any(c.laddr.port == port for c in psutil.net_connections("tcp")):
                time.sleep(0.1)
        yield [f"127.0.0.1:{port}" for port in ports]


def costs(loader: Any, beside: list[psutil.Process], makers: list[psutil.Process]) -> list[float]:
    """For a sample: seconds, bytes, and CPU seconds of the trainer, its node and the workers."""
    sides = [psutil.Process()], [psutil.Process(), *beside], makers

    def counters() -> list[float]:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        used = (sum(sum(p.cpu_times()[:2]) for p in side) for side in sides)
        return [time.perf_counter(), sent, *used]

    before = counters()
    epoch_seconds(loader, 0)
    return [(end - start) / FILES for start, end in zip(before, counters(), strict=True)]


def remote(source: Path, scratch: Path) -> Iterator[Row]:
    root = str(linked(source, scratch / "remote", FILES))
    for size in BATCH_SIZES:
        yield from in_batches_of(size, root)


def in_batches_of(size: int, root: str) -> Iterator[Row]:
    from rpcdataloader import RPCDataloader, RPCDataset

    from clusters import cluster_of, processes_of

    with rpc_workers(2 * CORES) as addresses:
        workers = psutil.Process().children()

        def theirs(count: int) -> Callable[[], Any]:
            return lambda: RPCDataloader(
                RPCDataset(addresses[:count], ImageFolder, root, TRAINING), size, True
            )

        counts = CORES, 2 * CORES
        setting, peer = best_of({f"RPCDataloader, {n} workers": theirs(n) for n in counts})
        with cluster_of(-(-CORES // 2), max(CORES // 2, 1)) as cluster:
            options = {"persistent_workers": True, "cache": None, "remote": ringloader.Ray(CORES)}
            ours = ringloader.DataLoader(ImageFolder(root, TRAINING), size, True, **options)
            epoch_seconds(ours, 0)
            sides = [
                (peer, [], workers),
                (ours, processes_of(cluster.head_node), processes_of(*cluster.worker_nodes)),
            ]
            rounds = [[costs(*side) for side in sides] for _ in range(ROUNDS)]
            require_path(ours)
            ours._iterator._shutdown_workers()
        del peer, sides

    kinds = [
        (f"remote: batches of {size}", "samples/s", lambda seconds: 1 / seconds),
        ("remote: bytes for a sample", "kB", lambda count: count / 1e3),
        ("remote: the trainer's CPU for a sample", "ms", lambda seconds: seconds * 1e3),
        ("remote: the same with Ray's daemons", "ms", lambda seconds: seconds * 1e3),
        ("remote: the workers' CPU for a sample", "ms", lambda seconds: seconds * 1e3),
    ]
    for at, (name, unit, shown) in enumerate(kinds):
        columns = [[pair[side][at] for pair in rounds] for side in range(2)]
        ratio = statistics.median(map(operator.truediv, *columns))
        yield Row(name, unit, *(shown(statistics.median(c)) for c in columns), ratio, setting)
