"""Compares ringloader with the stock loader, and then trains a small network through it."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from photographs import write_image_folder
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder
from tqdm import tqdm
from train import TRANSFORM, train

import ringloader

BATCH_SIZE = 32
COMPARED_IMAGES = 512


def make_loader(cls: Any, dataset: Any) -> Any:
    workers = min(len(os.sched_getaffinity(0)), 16)
    generator = torch.Generator().manual_seed(0)
    options = {"shuffle": True, "persistent_workers": True, "generator": generator}
    return cls(dataset, BATCH_SIZE, num_workers=workers, **options)


def images_per_second(loader: Any, label: str) -> float:
    start = time.perf_counter()
    count = sum(len(labels) for _, labels in tqdm(loader, label, leave=False))
    return count / (time.perf_counter() - start)


def compare(dataset: ImageFolder) -> bool:
    step = -(-len(dataset) // COMPARED_IMAGES)
    some = Subset(dataset, range(0, len(dataset), step))
    stock = make_loader(torch.utils.data.DataLoader, some)
    ours = make_loader(ringloader.DataLoader, some)
    print(ours.explain())

    pairs = tqdm(zip(stock, ours, strict=True), "comparing", len(ours), leave=False)
    verdicts = [all(map(torch.equal, theirs, mine)) for theirs, mine in pairs]
    slow, fast = images_per_second(stock, "stock"), images_per_second(ours, "ringloader")
    print(f"stock       {slow:7,.0f} images/s")
    print(f"ringloader  {fast:7,.0f} images/s, {fast / slow:.1f} times as fast")
    print(f"{sum(verdicts)} of {len(verdicts)} batches were equal, bit for bit")
    return all(verdicts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with one folder of images per class")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = arguments.data or write_image_folder(Path(scratch))
        try:
            dataset = ImageFolder(root, TRANSFORM)
        except OSError as error:
            parser.error(f"--data needs a folder with one folder of images per class: {error}")
        if not compare(dataset):
            sys.exit("Some batches differed from stock's. That is a bug in ringloader.")
        train(dataset)


if __name__ == "__main__":
    main()
