"""Shards from the servers of network.py, beside other readers of shards."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import ringloader
from inputs import TRAINING, linked
from measure import Row, race_all
from network import (
    BATCH_SIZE,
    FILES,
    ROUNDS,
    SHARDS,
    as_sample,
    at_its_best,
    served,
    with_workers,
    write_shards,
)

WORKERS = (2, 4, 8)
SHARD_BYTES = 9 << 20  # About that of a tar shard.


def ours(folder: str) -> Any:
    from ringloader.datasets import TarShards

    dataset = TarShards(f"{folder}/{{00..{SHARDS - 1}}}.tar", TRAINING, shuffle=100)
    return with_workers(ringloader.DataLoader, dataset, 2, cache=None)


def as_record(sample: tuple[str, int]) -> dict[str, Any]:
    return {"image": Path(sample[0]).read_bytes(), "label": sample[1]}


def from_record(record: dict[str, Any]) -> tuple[Any, int]:
    return as_sample(record["image"]), record["label"]


def write_litdata(local: ImageFolder, folder: Path) -> None:
    import litdata

    litdata.optimize(
        as_record,
        local.samples,
        output_dir=str(folder),
        chunk_bytes=SHARD_BYTES,
        num_workers=1,
        start_method="fork",
    )


def write_mosaic(local: ImageFolder, folder: Path) -> None:
    import streaming

    columns = {"image": "bytes", "label": "int"}
    with streaming.MDSWriter(out=str(folder), columns=columns, size_limit=SHARD_BYTES) as writer:
        for sample in local.samples:
            writer.write(as_record(sample))


def write_tar(local: ImageFolder, folder: Path) -> None:
    folder.mkdir()
    write_shards(local, folder)


def shards(source: Path, scratch: Path) -> Iterator[Row]:
    os.environ.update(LITDATA_DISABLE_VERSION_CHECK="1", HF_HUB_OFFLINE="1")
    import litdata
    import streaming
    import webdataset

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    class Mosaic(streaming.StreamingDataset):
        def get_item(self, *arguments: Any) -> tuple[Any, int]:
            return from_record(super().get_item(*arguments))

    local = ImageFolder(linked(source, scratch / "unconverted", FILES))
    seconds = {}
    for name, write in {"tar": write_tar, "LitData": write_litdata, "Mosaic": write_mosaic}.items():
        start = time.perf_counter()
        write(local, scratch / name)
        seconds[name] = time.perf_counter() - start
    for name in ("LitData", "Mosaic"):
        pair = seconds[name], seconds["tar"]
        yield Row("writing the shards", "s", *pair, pair[0] / pair[1], name)

    with served(source, scratch, *(scratch / name for name in seconds)) as (_, url):
        theirs = webdataset.WebDataset(f"{url}/{{00..{SHARDS - 1}}}.tar", shardshuffle=SHARDS)
        theirs = theirs.shuffle(100).decode("pil").to_tuple("jpg", "cls").map_tuple(TRAINING, None)
        peers = at_its_best("webdataset", theirs, WORKERS)
        yield from race_all("tar shards over HTTP", FILES, peers, ours(url), ROUNDS)

        # These two read no HTTP. After the warm-up they read their own copies on the local disk.
        endpoint = os.environ["S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
        theirs = litdata.StreamingDataset(
            "s3://data/LitData",
            str(scratch / "LitData's"),
            shuffle=True,
            transform=from_record,
            storage_options={"endpoint_url": endpoint},
        )
        peers = at_its_best("LitData", theirs, WORKERS)
        for workers in WORKERS:  # A dataset of Mosaic's serves one loader.
            folder = str(scratch / f"Mosaic's {workers}")
            theirs = Mosaic(
                remote="s3://data/Mosaic", local=folder, shuffle=True, batch_size=BATCH_SIZE
            )
            peers[f"Mosaic, {workers} workers"] = with_workers(DataLoader, theirs, workers)
        yield from race_all("shards on S3", FILES, peers, ours("s3://data/tar"), ROUNDS)
