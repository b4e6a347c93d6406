"""The stock loader, with Pillow or with v2 transforms on uint8 tensors."""

from functools import partial

import torch
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

from inputs import TRAINING
from peers.job import MEAN, SIZE, STD, Epoch, Job


def with_pillow(job: Job) -> ImageFolder:
    whole = transforms.Compose(
        [transforms.Resize((SIZE, SIZE)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    )
    return ImageFolder(job.root, TRAINING if job.training else whole)


def with_tensors(job: Job) -> ImageFolder:
    augment = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
    geometry = augment if job.training else [v2.Resize((SIZE, SIZE))]
    chain = v2.Compose([*geometry, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return ImageFolder(job.root, chain, loader=partial(decode_image, mode=ImageReadMode.RGB))


def build(job: Job, workers: int, tensors: bool = False) -> Epoch:
    loader = torch.utils.data.DataLoader(
        with_tensors(job) if tensors else with_pillow(job),
        job.batch_size,
        shuffle=job.training,
        num_workers=workers,
        persistent_workers=True,
    )
    return lambda: loader
