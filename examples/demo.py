"""Compares ringloader with the stock loader, and then trains a small network through it."""

import argparse
import itertools
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from photographs import write_image_folder
from torch import nn
from torch.utils.data import Subset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from tqdm import tqdm

import ringloader

BATCH_SIZE = 32
COMPARED_IMAGES = 512
TRAINING_SECONDS = 15

TRANSFORM = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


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


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = [nn.AvgPool2d(4)]
    for before, after in itertools.pairwise((3, 16, 32, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def train(dataset: ImageFolder) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)  # On a CPU, the network shares the cores with the loader.
    torch.manual_seed(0)
    model = small_network(len(dataset.classes)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    loader = make_loader(ringloader.DataLoader, dataset)

    losses = []
    start = time.monotonic()
    with tqdm(desc="training", total=TRAINING_SECONDS, bar_format="{l_bar}{bar}{postfix}") as bar:
        for images, labels in itertools.chain.from_iterable(itertools.repeat(loader)):
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
            bar.set_postfix(loss=f"{losses[-1]:.2f}", refresh=False)
            elapsed = min(time.monotonic() - start, TRAINING_SECONDS)
            bar.update(elapsed - bar.n)
            if elapsed == TRAINING_SECONDS:
                break
    last = losses[-10:]
    print(
        f"the loss went from {losses[0]:.2f} to {sum(last) / len(last):.2f} in {len(losses)} steps"
    )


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
