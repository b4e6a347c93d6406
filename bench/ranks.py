"""The cache of four ranks. As a script under torchrun, it is one of them."""

import itertools
import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import torch.distributed as dist
from torch.utils.data import DistributedSampler
from torchvision.datasets import ImageFolder

import ringloader
from inputs import BATCH_SIZE, TRAINING, copied
from measure import Row, require_path

RANKS, EPOCHS = 4, 12  # Enough to fill the cache.


def _train(root: str, scope: str, results: str) -> None:
    dist.init_process_group("gloo")
    dataset = ImageFolder(root, TRAINING)
    sampler = DistributedSampler(dataset)
    options = {"sampler": sampler, "num_workers": 2, "cache_scope": scope}
    loader, hits = ringloader.DataLoader(dataset, BATCH_SIZE, **options), []
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for _ in loader:
            dist.barrier()
        hits.append(loader.stats().cache_hits)
    require_path(loader)
    maps = Path("/proc/self/smaps").read_text().split("/memfd:ringloader")[1:]
    fields = [dict(itertools.pairwise(text[:600].split())) for text in maps]
    cache = max(fields, key=lambda field: int(field["Size:"]))  # The rings are smaller.
    figures = {"hits": hits[1] - hits[0], "kB": int(cache["Pss:"])}
    Path(results, f"{dist.get_rank()}.json").write_text(json.dumps(figures))
    dist.barrier()
    dist.destroy_process_group()


def _totals(root: Path, scope: str, results: Path, ranks: int = RANKS) -> dict[str, int]:
    results.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = [f"--nproc-per-node={ranks}", f"--master-port={free.getsockname()[1]}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, __file__]
    subprocess.run([*command, root, scope, results], check=True)
    each = [json.loads(path.read_text()) for path in results.iterdir()]
    return {name: sum(figures[name] for figures in each) for name in each[0]}


def ranks(source: Path, scratch: Path) -> Iterator[Row]:
    root = copied(source, scratch / "distinct")
    apart, shared = (_totals(root, scope, scratch / scope) for scope in ("process", "job"))
    files, peer = len(ImageFolder(root)), 'cache_scope="process"'
    hits = [100 * totals["hits"] / files for totals in (apart, shared)]
    yield Row("four ranks, hits in epoch 2", "%", *hits, hits[1] / hits[0], peer, "auto")
    alone = _totals(root, "job", scratch / "one", ranks=1)
    sizes = [totals["kB"] * 1024 / 1e6 for totals in (alone, shared)]
    yield Row(
        f"four ranks, cache after {EPOCHS} epochs",
        "MB",
        *sizes,
        sizes[0] / sizes[1],
        "one rank",
        "auto",
    )


if __name__ == "__main__":
    _train(*sys.argv[1:])
