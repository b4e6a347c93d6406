"""TurboLoader's fused path, from a tar of the files or from a .tbl of resized pixels."""

import itertools
import os
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import turboloader

from peers.job import SIZE, Epoch, Job


def convert(job: Job, stored_size: int | None = None) -> None:
    archive = f"{job.converted}.tar"
    with tarfile.open(archive, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
        for number, (path, _) in enumerate(job.samples):
            tar.add(path, f"{number:08}.jpg")
    if stored_size is not None:
        turboloader.preprocess_to_tbl(archive, f"{job.converted}.tbl", image_size=stored_size)
        os.remove(archive)


def build(job: Job, suffix: str, **options: Any) -> Epoch:
    loader = turboloader.DataLoader(
        job.converted + suffix,
        batch_size=job.batch_size,
        image_size=SIZE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        shuffle=job.training,
        train_aug=job.training,
        **options,
    )
    labels = np.array([label for _, label in job.samples])
    numbers = itertools.count()

    def epoch() -> Iterator[Any]:
        loader.set_epoch(next(numbers))
        for images, meta in loader:
            if meta.get("decode_failures"):
                raise RuntimeError("it could not decode some files, and gave zeros for them")
            yield images, labels[meta["indices"]]

    return epoch
