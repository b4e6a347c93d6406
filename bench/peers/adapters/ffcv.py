"""FFCV, from a .beton file."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from ffcv import transforms
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from torchvision.datasets import ImageFolder

from peers.job import MEAN, SIZE, STD, Epoch, Job


def _whole(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    return 0, 0, height, width


class _WholeImageDecoder(RandomResizedCropRGBImageDecoder):
    @property
    def get_crop_generator(self) -> Callable[..., tuple[int, int, int, int]]:
        return _whole


def convert(job: Job, **image_options: Any) -> None:
    fields = {"image": RGBImageField(**image_options), "label": IntField()}
    # An image must fit in one page, and the default of 8 MiB is too small for large raw ones.
    writer = DatasetWriter(
        f"{job.converted}.beton", fields, 1 << 26, num_workers=len(os.sched_getaffinity(0))
    )
    writer.from_indexed_dataset(ImageFolder(job.root))


def build(job: Job, workers: int) -> Epoch:
    size = (SIZE, SIZE)
    augment = [RandomResizedCropRGBImageDecoder(size), transforms.RandomHorizontalFlip()]
    images = [
        *(augment if job.training else [_WholeImageDecoder(size)]),
        transforms.NormalizeImage(255 * np.array(MEAN), 255 * np.array(STD), np.float32),
        transforms.ToTensor(),
        transforms.ToTorchImage(),
    ]
    loader = Loader(
        f"{job.converted}.beton",
        job.batch_size,
        num_workers=workers,
        os_cache=True,
        order=OrderOption.RANDOM if job.training else OrderOption.SEQUENTIAL,
        pipelines={"image": images, "label": [IntDecoder(), transforms.ToTensor()]},
    )
    return lambda: loader
