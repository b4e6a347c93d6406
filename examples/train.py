"""Trains a small network on an image folder, on a GPU if there is one."""

import argparse
import itertools
import time
from pathlib import Path

import torch
from torch import nn
from torchvision import transforms
from torchvision.datasets import ImageFolder

from ringloader import DataLoader

STEPS_IN_A_LINE = 20

TRANSFORM = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def small_network(classes: int) -> nn.Module:
    layers: list[nn.Module] = [nn.AvgPool2d(4)]
    for before, after in itertools.pairwise((3, 16, 32, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def train(dataset: ImageFolder, steps: int = 400, seconds: float = 15) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = DataLoader(dataset, batch_size=32, shuffle=True, num_workers=4, device=device)

    torch.set_num_threads(1)  # On a CPU, the network shares the cores with the loader.
    torch.manual_seed(0)
    model = small_network(len(dataset.classes)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)

    total, deadline = 0.0, time.monotonic() + seconds
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, (images, labels) in enumerate(batches, 1):
        loss = nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        total += loss.item()
        if step % STEPS_IN_A_LINE == 0:
            print(f"step {step:4}  loss {total / STEPS_IN_A_LINE:.3f}", flush=True)
            total = 0.0
        if step >= steps or time.monotonic() > deadline:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with one folder of images for each class")
    parser.add_argument("steps", type=int, nargs="?", default=400)
    arguments = parser.parse_args()
    train(ImageFolder(arguments.folder, TRANSFORM), arguments.steps, seconds=30)
